"""These checks cover kernels that reach outside a tensor (AGL609, AGL905), or whose updates the autotuner repeats
(AGL611).
"""

from collections.abc import Iterator

from autograd_lint.static.checks.node_findings import NodeFinding
from autograd_lint.static.checks.registry import of_model
from autograd_lint.static.flow.events import Called, Launched, MethodTrace
from autograd_lint.static.flow.values import UNBOUND, Symbolic, are_equal
from autograd_lint.static.kernels.conditions import all_of
from autograd_lint.static.kernels.hazards import MissingMask, missing_masks, repeated_updates
from autograd_lint.static.kernels.summary import Access, KernelSummary
from autograd_lint.static.model.model import Model
from autograd_lint.static.source.scopes import Scope
from autograd_lint.static.syntax.nodes import Site


@of_model("AGL609")
def unmasked_access(model: Model) -> Iterator[NodeFinding]:
    reported = set()
    for method, trace in model.traces:
        for launch in trace.of(Launched):
            for missing in missing_masks(launch.kernel):
                access = missing.access
                if launch.kernel.name in reported or not _may_overrun(model, launch, missing):
                    continue
                if _is_reached(model, launch, access):
                    reported.add(launch.kernel.name)
                    verb = "loads from" if access.kind == "load" else "writes to"
                    message = (
                        f"{model.title(method)} launches `{launch.kernel.name}`, which {verb} `{access.pointer}` "
                        f"without the mask on `{missing.limit}` that it has for `{missing.masked.pointer}`"
                    )
                    related = [(access.line, "no mask here"), (missing.masked.line, "the same lanes are masked here")]
                    yield NodeFinding("AGL609", launch.site, message, "give it the same mask", related)


def _may_overrun(model: Model, launch: Launched, missing: MissingMask) -> bool:
    """Return whether the limit is a tensor's size that the block need not divide, and the tensor has no padding."""
    limit, tensor = (launch.arguments.get(name) for name in (missing.limit, missing.access.pointer))
    if not isinstance(limit, Symbolic) or not limit.is_size or tensor is None or model.facts.takes_remainder:
        return False
    if any(are_equal(limit, launch.arguments.get(name, UNBOUND)) for name in launch.kernel.tile_sizes):
        return False
    storages = (storage for _, storage in model.storages(tensor, launch.when))
    return missing.has_same_offsets or any(s.parameter or s.made_by.endswith("_like") for s in storages)


def _is_reached(model: Model, launch: Launched, access: Access) -> bool:
    reached = model.conds.both(launch.when, model.holds_when(launch, all_of((access.when, access.mask))))
    return model.paths.reachable(reached, launch.when)


@of_model("AGL611")
def update_repeated_by_autotuner(model: Model) -> Iterator[NodeFinding]:
    reported = set()
    for method, trace in model.traces:
        for launch in trace.of(Launched):
            kernel = launch.kernel
            for write, read in repeated_updates(kernel):
                tensor = launch.arguments.get(write.pointer)
                is_same = read == write.pointer or (
                    isinstance(tensor, Symbolic) and tensor is launch.arguments.get(read)
                )
                if kernel.name in reported or not is_same or not _is_reached(model, launch, write):
                    continue
                if not all(_is_reached(model, launch, first) for first in kernel.through(read)[:1]):
                    continue
                reported.add(kernel.name)
                message = (
                    f"{model.title(method)} launches the autotuned `{kernel.name}`, which updates `{write.pointer}` "
                    "in place; every benchmark run of the autotuner updates it again"
                )
                advice = f'give `triton.autotune` the argument `restore_value=["{write.pointer}"]`'
                if isinstance(tensor, Symbolic) and tensor.made_by in ("zeros", "zeros_like", "new_zeros"):
                    advice = advice.replace("restore_value", "reset_to_zero")
                yield NodeFinding("AGL611", launch.site, message, advice, [(write.line, "it is updated here")])


@of_model("AGL905")
def narrow_offsets(model: Model) -> Iterator[NodeFinding]:
    """Report offsets in 32 bits.

    This needs no argument of a launch, so it also covers launchers that were not inlined.
    """
    reported = set()
    for method, trace in model.traces:
        for site, kernel in _kernels_launched(model, trace):
            narrow = [access for access in kernel.accesses if access.position.may_overflow]
            if narrow and kernel.name not in reported:
                reported.add(kernel.name)
                message = (
                    f"{model.title(method)} launches `{kernel.name}`, which computes an offset into "
                    f"`{narrow[0].pointer}` in 32 bits; it overflows past 2**31 elements"
                )
                advice = "widen the program's number before it is multiplied: `tl.program_id(0).to(tl.int64)`"
                yield NodeFinding("AGL905", site, message, advice, [(narrow[0].line, "the offset is used here")])


def _kernels_launched(model: Model, trace: MethodTrace) -> Iterator[tuple[Site, KernelSummary]]:
    yield from ((launch.site, launch.kernel) for launch in trace.of(Launched))
    summaries = model.codebase.summaries
    for call in trace.of(Called):
        if isinstance(call.callee, Scope):
            for scope in sorted(summaries.effects(call.callee).kernels, key=lambda kernel: (kernel.name, kernel.line)):
                yield call.site, summaries.kernel(scope)
