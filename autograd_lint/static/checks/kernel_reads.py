"""These checks cover what a Triton kernel assumes of the size of grad_output and of its own flags: AGL109 and
AGL406.
"""

from collections.abc import Iterator

from autograd_lint.static.checks.loads import kernel_loads, outputs_for, questions_about
from autograd_lint.static.checks.node_findings import NodeFinding
from autograd_lint.static.checks.registry import of_model
from autograd_lint.static.flow.conditions import Cond
from autograd_lint.static.flow.events import Launched
from autograd_lint.static.flow.values import Symbolic, options
from autograd_lint.static.kernels.summary import Access
from autograd_lint.static.model import Model

_ABOUT_SIZE = (".ndim", ".dim", ".shape", ".size", ".numel", ".nelement", ".ndimension")


@of_model("AGL406")
def one_element_of_gradient(model: Model) -> Iterator[NodeFinding]:
    reads = list(kernel_loads(model, model.backward, model.gradients))
    for read in reads:
        others = model.conds.any(r.when for r in reads if r.tensor is read.tensor and not r.access.is_one_element)
        argument = read.launch.arguments[read.access.pointer]
        is_part = any(isinstance(o, Symbolic) and o.base is not None and not o.made_by for _, o in options(argument))
        if (
            not read.access.is_one_element
            or is_part
            or questions_about(model, model.backward, read.tensor, _ABOUT_SIZE)
        ):
            continue
        for when, output in outputs_for(model, read):
            store = _spread_store(model, output, when)
            if store and model.paths.reachable(model.conds.without(when, others), read.launch.when):
                message = (
                    f"{model.title('backward')} gives the incoming gradient `{read.name}` to a kernel that reads only "
                    "its first element, although the output can have many"
                )
                advice = "load the element that belongs to each row, or reduce the output inside forward"
                related = [
                    (read.access.line, f"`{read.launch.kernel.name}` reads one element here"),
                    (store.line, "the output's elements are written here"),
                ]
                yield NodeFinding("AGL406", read.launch.site, message, advice, related)
                return


def _spread_store(model: Model, output: Symbolic, when: Cond) -> Access | None:
    """Return a store of forward that writes different elements of this very tensor."""
    for launch in model.forward.of(Launched):
        for access in launch.kernel.accesses:
            argument = launch.arguments.get(access.pointer)
            if argument and access.kind != "load" and not access.is_one_element:
                here = model.conds.all((when, launch.when, model.holds_when(launch, access.when)))
                if any(option is output for _, option in model.paths.alternatives(argument, here)):
                    return access
    return None


@of_model("AGL109")
def unbound_in_kernel(model: Model) -> Iterator[NodeFinding]:
    reported = set()
    for launch in model.backward.of(Launched):
        for local in launch.kernel.unbound:
            when = model.conds.both(launch.when, model.holds_when(launch, local.when))
            if launch.kernel.name not in reported and model.paths.reachable(when, launch.when):
                reported.add(launch.kernel.name)
                message = (
                    f"{model.title('backward')} launches `{launch.kernel.name}` with flags under which it uses "
                    f"`{local.name}` without setting it, so the kernel does not compile"
                )
                advice = f"set `{local.name}` in the other branch too, or use it only under the same flag"
                related = [
                    (local.read, f"`{local.name}` is used here"),
                    (local.bound, "it is set only under this test"),
                ]
                yield NodeFinding("AGL109", launch.site, message, advice, related)
