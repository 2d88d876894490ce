"""What a Triton kernel assumes of the incoming gradient and of its own flags: AGL109, AGL406 and AGL407."""

from collections.abc import Iterator
from dataclasses import dataclass

from autograd_lint.static.checks.problems import Problem
from autograd_lint.static.checks.registry import of_model
from autograd_lint.static.flow.conditions import Cond
from autograd_lint.static.flow.events import Launched, Used
from autograd_lint.static.flow.values import Const, Opaque, Value, entries_of, options, sources_of
from autograd_lint.static.kernels.flags import all_of
from autograd_lint.static.kernels.summary import Access, parameters_in
from autograd_lint.static.model import Model

_ABOUT_LAYOUT = (".stride", ".is_contiguous", ".data_ptr", ".storage_offset")
_ABOUT_SIZE = (".ndim", ".dim", ".shape", ".size", ".numel", ".nelement", ".ndimension")


@dataclass(frozen=True)
class _Read:
    launch: Launched
    access: Access
    gradient: Opaque
    when: Cond
    # No `.contiguous()` came between.
    keeps_layout: bool

    @property
    def name(self) -> str:
        return self.gradient.parameter.name if self.gradient.parameter else ""


def _gradient_reads(model: Model) -> Iterator[_Read]:
    for launch in model.backward.of(Launched):
        for pointer, argument in launch.arguments.items():
            for when, gradient, keeps_layout in _gradients_in(model, argument, launch.when):
                for access in launch.kernel.through(pointer):
                    here = model.conds.both(when, model.holds_when(launch, all_of((access.when, access.mask))))
                    if access.kind == "load" and model.paths.plausible(here):
                        yield _Read(launch, access, gradient, here, keeps_layout and not launch.may_get_copies)


def _gradients_in(model: Model, value: Value, when: Cond) -> Iterator[tuple[Cond, Opaque, bool]]:
    for cond, option in model.paths.alternatives(value, when):
        if isinstance(option, Opaque) and option in model.gradients:
            yield cond, option, True
        elif isinstance(option, Opaque) and option.base is not None:
            for inner, gradient, keeps_layout in _gradients_in(model, option.base, cond):
                yield inner, gradient, keeps_layout and option.made_by not in ("contiguous", "descriptor", "as_strided")


def _questions(model: Model, gradient: Opaque, topics: tuple[str, ...]) -> list[Used]:
    """What backward asks about the gradient, or about a view of it."""
    uses = (use for use in model.backward.of(Used) if use.how in topics)
    return [use for use in uses if any(tensor is gradient for _, tensor in model.storages(use.value, use.when))]


@of_model("AGL407")
def gradient_strides(model: Model) -> Iterator[Problem]:
    reported: set[Opaque] = set()
    for read in _gradient_reads(model):
        if read.gradient in reported or not read.keeps_layout or read.access.is_one_element:
            continue
        if not _may_have_many(model, read) or not (assumption := _assumed_layout(model, read)):
            continue
        if not model.paths.credible(read.when, read.launch.when):
            continue
        reported.add(read.gradient)
        message = (
            f"{model.title('backward')} gives the incoming gradient `{read.name}` to a kernel that {assumption}; "
            "after a sum, a transpose or a concatenation it has other strides"
        )
        advice = "call `.contiguous()` on it first, or give the kernel all its strides"
        place = (read.access.line, f"`{read.launch.kernel.name}` reads through `{read.access.pointer}` here")
        yield Problem("AGL407", read.launch.site, message, advice, [place])


def _may_have_many(model: Model, read: _Read) -> bool:
    """A whole sum or mean is one number, whose gradient has no layout."""
    outputs = [output for _, output in _outputs_for(model, read)]
    return not outputs or not all(o.made_by in ("sum", "mean") and len(o.operands) == 1 for o in outputs)


def _assumed_layout(model: Model, read: _Read) -> str:
    """In words; empty if the kernel may be told the gradient's layout, or backward may have made sure of it."""
    numbers = [read.launch.arguments.get(name) for name in sorted(parameters_in(read.access.offset))]
    strides = [o for value in numbers if value for _, o in options(value) if _is_stride(o) and isinstance(o, Opaque)]
    own = [s for s in strides if any(t is read.gradient for _, t in model.storages(s.operands[0], read.when))]
    launches = model.backward.of(Launched)
    handed_on = {
        o.site.node
        for launch in launches
        for value in launch.arguments.values()
        for _, o in options(value)
        if isinstance(o, Opaque) and o.site and _is_stride(o)
    }
    tests = [use for use in _questions(model, read.gradient, _ABOUT_LAYOUT) if use.within not in handed_on]
    if own:
        is_told = any(_is_last_stride(stride) for stride in own)
        return "takes its last stride to be 1" if read.access.steps_by_one and not tests and not is_told else ""
    # A number that was computed from the gradient may be one of its strides.
    if read.gradient.parameter in sources_of(*filter(None, numbers)) or (read.launch.has_more and not all(numbers)):
        return ""
    if not all(use.within in model.facts.last_strides for use in tests):
        return ""
    if strides and strides[0].site:
        return f"steps through it by `{strides[0].site.text}`"
    return "" if tests else "takes it to be contiguous"


def _is_stride(value: Value) -> bool:
    return isinstance(value, Opaque) and value.made_by == "stride" and len(value.operands) == 2


def _is_last_stride(stride: Opaque) -> bool:
    return isinstance(stride.operands[1], Const) and stride.operands[1].value == -1


def _outputs_for(model: Model, read: _Read) -> Iterator[tuple[Cond, Opaque]]:
    """What the output may be that the gradient belongs to."""
    index = read.gradient.parameter.index if read.gradient.parameter else None
    for when, outputs in model.paths.alternatives(model.outputs, read.when):
        entries = entries_of(outputs)
        if entries and index is not None and index < len(entries.head):
            for cond, output in model.paths.alternatives(entries.head[index], when):
                if isinstance(output, Opaque):
                    yield cond, output


@of_model("AGL406")
def one_element_of_gradient(model: Model) -> Iterator[Problem]:
    reads = list(_gradient_reads(model))
    for read in reads:
        others = model.conds.any(r.when for r in reads if r.gradient is read.gradient and not r.access.is_one_element)
        argument = read.launch.arguments[read.access.pointer]
        is_part = any(isinstance(o, Opaque) and o.base is not None and not o.made_by for _, o in options(argument))
        if not read.access.is_one_element or is_part or _questions(model, read.gradient, _ABOUT_SIZE):
            continue
        for when, output in _outputs_for(model, read):
            store = _spread_store(model, output, when)
            if store and model.paths.credible(model.conds.without(when, others), read.launch.when):
                message = (
                    f"{model.title('backward')} gives the incoming gradient `{read.name}` to a kernel that reads only "
                    "its first element, although the output can have many"
                )
                advice = "load the element that belongs to each row, or reduce the output inside forward"
                related = [
                    (read.access.line, f"`{read.launch.kernel.name}` reads one element here"),
                    (store.line, "the output's elements are written here"),
                ]
                yield Problem("AGL406", read.launch.site, message, advice, related)
                return


def _spread_store(model: Model, output: Opaque, when: Cond) -> Access | None:
    """A store of forward that writes different elements of this very tensor."""
    for launch in model.forward.of(Launched):
        for access in launch.kernel.accesses:
            argument = launch.arguments.get(access.pointer)
            if argument and access.kind != "load" and not access.is_one_element:
                here = model.conds.all((when, launch.when, model.holds_when(launch, access.when)))
                if any(option is output for _, option in model.paths.alternatives(argument, here)):
                    return access
    return None


@of_model("AGL109")
def unbound_in_kernel(model: Model) -> Iterator[Problem]:
    reported = set()
    for launch in model.backward.of(Launched):
        for local in launch.kernel.unbound:
            when = model.conds.both(launch.when, model.holds_when(launch, local.when))
            if launch.kernel.name not in reported and model.paths.credible(when, launch.when):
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
                yield Problem("AGL109", launch.site, message, advice, related)
