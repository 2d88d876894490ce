"""These checks cover code that takes a memory layout for granted: that of grad_output (AGL407), or that of an input
(AGL603).
"""

from collections.abc import Iterator

from autograd_lint.static.checks.loads import KernelLoad, kernel_loads, outputs_at, outputs_for, questions_about
from autograd_lint.static.checks.node_findings import NodeFinding, Related
from autograd_lint.static.checks.registry import of_function, of_model
from autograd_lint.static.flow.events import Launched, MethodTrace, Viewed
from autograd_lint.static.flow.sequences import whole_number
from autograd_lint.static.flow.values import UNBOUND, AbstractValue, Const, Seq, Symbolic, options, sources_of
from autograd_lint.static.kernels.summary import Marker, parameters_in
from autograd_lint.static.kernels.unwritten import programs_in
from autograd_lint.static.model.function import Function
from autograd_lint.static.model.model import Model
from autograd_lint.static.source.decorators import may_copy_arguments

_ABOUT_LAYOUT = (".stride", ".is_contiguous", ".data_ptr", ".storage_offset")
_MENTIONS_LAYOUT = ("contiguous", "is_contiguous", "stride")


@of_model("AGL407")
def gradient_strides(model: Model) -> Iterator[NodeFinding]:
    reported: set[Symbolic] = set()
    for read in kernel_loads(model, model.backward, model.gradients):
        if read.tensor in reported or not read.keeps_layout or read.access.is_one_element:
            continue
        if not _may_have_many(model, read) or not (assumption := _assumed_layout(model, model.backward, read)):
            continue
        if not model.paths.reachable(read.when, read.launch.when):
            continue
        reported.add(read.tensor)
        message = (
            f"{model.title('backward')} gives the incoming gradient `{read.name}` to a kernel that {assumption}; "
            "after a sum, a transpose or a concatenation it has other strides"
        )
        advice = "call `.contiguous()` on it first, or give the kernel all its strides"
        place = (read.access.line, f"`{read.launch.kernel.name}` reads through `{read.access.pointer}` here")
        yield NodeFinding("AGL407", read.launch.site, message, advice, [place])


@of_model("AGL407")
def gradient_viewed(model: Model) -> Iterator[NodeFinding]:
    backward = model.method("backward")
    if not backward or not backward.scope or may_copy_arguments(model.resolver, backward.scope):
        return
    unasked = [g for g in model.gradients if not questions_about(model, model.backward, g, _ABOUT_LAYOUT)]
    views = [
        view.site
        for view in model.backward.of(Viewed)
        if view.tensor in unasked and _merges_dimensions(model, view) and model.paths.feasible(view.when)
    ]
    if views:
        message = (
            f"{model.title('backward')} merges dimensions of the incoming gradient in `{views[0].text}`, which "
            "raises if the caller has transposed or permuted the output"
        )
        related = [(site, "the same here") for site in views[1:]]
        yield NodeFinding("AGL407", views[0], message, "use `reshape` in place of `view`", related)


def _merges_dimensions(model: Model, view: Viewed) -> bool:
    # `view(-1, n)` is written for a tensor with more dimensions, unless the Function shows that it has just two.
    numbers = [whole_number(size) for size in view.sizes]
    if len(numbers) != 2 or numbers[1] == 1 or not (numbers[0] == -1 or _is_product_of_sizes(view.sizes[0])):
        return False
    index = view.tensor.parameter.index if view.tensor.parameter else None
    outputs = [output for _, output in outputs_at(model, index, view.when)]
    return not outputs or not all(map(_is_at_most_a_matrix, outputs))


def _is_product_of_sizes(size: AbstractValue) -> bool:
    if not isinstance(size, Symbolic) or not size.is_size or size.made_by != "mul":
        return False
    return not any(isinstance(part, Const) for part in size.operands)


def _is_at_most_a_matrix(tensor: Symbolic) -> bool:
    if tensor.made_by in ("mm", "addmm", "mv", "outer", "t"):
        return True
    if tensor.made_by in ("empty", "zeros", "ones"):
        given = tensor.operands
    elif tensor.made_by in ("view", "reshape", "new_empty", "new_zeros"):
        given = tensor.operands[1:]
    else:
        return False
    if len(given) == 1 and isinstance(given[0], Seq):
        return given[0].closed and given[0].least <= 2
    return len(given) == 2


@of_function("AGL603")
def input_strides(function: Function) -> Iterator[NodeFinding]:
    """Report the inputs that a kernel reads without their strides.

    They are mended in one place, so they are one finding.
    """
    if not function.signature or _caller_may_ensure_layout(function):
        return
    model, found = function.model, dict[Symbolic, tuple[str, KernelLoad, str]]()
    inputs = [value for index, value in enumerate(model.inputs) if model.gets_gradient(index)]
    for method, trace in (("forward", model.forward), ("backward", model.backward)):
        for read in kernel_loads(model, trace, inputs):
            if read.tensor in found or not read.keeps_layout or not _reads_matrix(model, read):
                continue
            if method == "backward" and _forward_may_refuse(model, read.tensor):
                continue
            assumption = _assumed_layout(model, trace, read)
            if assumption and model.paths.reachable(read.when, read.launch.when):
                found[read.tensor] = method, read, assumption
    for method, read, assumption in list(found.values())[:1]:
        message = (
            f"{model.title(method)} gives the input `{read.name}` to a kernel that {assumption}; "
            "a transposed or sliced tensor has other strides"
        )
        advice = "call `.contiguous()` on it in forward, before it is saved, or give the kernel all its strides"
        related: Related = [
            (
                other.access.line,
                f"`{other.launch.kernel.name}` reads `{other.name}` through `{other.access.pointer}` here",
            )
            for _, other, _ in found.values()
        ]
        yield NodeFinding("AGL603", read.launch.site, message, advice, related)


def _caller_may_ensure_layout(function: Function) -> bool:
    forward = function.definition.methods["forward"].scope
    callers = [call.caller.scope for call in function.calls]
    if function.definition.library and forward:
        callers = [scope for scope, _ in forward.root.calls(forward.name)]
    return any(may_copy_arguments(function.resolver, scope) for scope in filter(None, (forward, *callers))) or any(
        scope.mentions(*_MENTIONS_LAYOUT) for scope in callers if scope.is_function
    )


def _reads_matrix(model: Model, read: KernelLoad) -> bool:
    """Return whether the input may well have several dimensions, and comes as it is on every path.

    A vector, such as a norm's weight, is contiguous in practice, and so is the result of `flatten`.
    """
    launch, access = read.launch, read.access
    views = [tensor for _, tensor in model.storages(launch.arguments[access.pointer], launch.when)]
    if Marker.LANE not in access.offset or any(map(_is_usually_dense, views)):
        return False
    counts = (value for value in launch.arguments.values() if isinstance(value, Symbolic) and value.made_by == "numel")
    sizes = (launch.arguments.get(name, UNBOUND) for name in parameters_in(access.offset) - launch.kernel.tile_sizes)
    has_rows = any(whole_number(size) != 1 for size in sizes) and programs_in(access.offset)
    return bool(has_rows) or any(count.operands[0] is read.tensor for count in counts)


def _is_usually_dense(view: Symbolic) -> bool:
    is_flat = view.made_by in ("view", "reshape") and [whole_number(size) for size in view.operands[1:]] == [-1]
    return is_flat or view.made_by in ("contiguous", "flatten", "ravel")


def _forward_may_refuse(model: Model, tensor: Symbolic) -> bool:
    """Return whether forward looks at the layout, other than in a launcher that makes a copy for itself."""
    asked = questions_about(model, model.forward, tensor, (".is_contiguous", ".stride", ".view"))
    copiers = {use.site.caller for use in questions_about(model, model.forward, tensor, (".contiguous",))} - {None}
    return any(use.site.caller not in copiers for use in asked)


def _may_have_many(model: Model, read: KernelLoad) -> bool:
    # A whole sum or mean is one number, whose gradient has no layout.
    outputs = [output for _, output in outputs_for(model, read)]
    return not outputs or not all(o.made_by in ("sum", "mean") and len(o.operands) == 1 for o in outputs)


def _assumed_layout(model: Model, trace: MethodTrace, read: KernelLoad) -> str:
    """Describe what the kernel assumes, or return nothing if it may be told the layout or the method tests it."""
    numbers = [read.launch.arguments.get(name) for name in sorted(parameters_in(read.access.offset))]
    strides = [o for value in numbers if value for _, o in options(value) if _is_stride(o) and isinstance(o, Symbolic)]
    own = [s for s in strides if any(t is read.tensor for _, t in model.storages(s.operands[0], read.when))]
    launches = trace.of(Launched)
    handed_on = {
        o.site.node
        for launch in launches
        for value in launch.arguments.values()
        for _, o in options(value)
        if isinstance(o, Symbolic) and o.site and _is_stride(o)
    }
    tests = [use for use in questions_about(model, trace, read.tensor, _ABOUT_LAYOUT) if use.within not in handed_on]
    if own:
        is_told = any(_is_last_stride(stride) for stride in own)
        return "takes its last stride to be 1" if read.access.steps_by_one and not tests and not is_told else ""
    # A number that was computed from the tensor may be one of its strides.
    if any(_may_be_stride_of(number, read.tensor) for number in numbers if number) or (
        read.launch.has_more and not all(numbers)
    ):
        return ""
    if not all(use.within in model.facts.last_strides for use in tests):
        return ""
    if strides and strides[0].site:
        return f"steps through it by `{strides[0].site.text}`"
    return "" if tests else "takes it to be contiguous"


def _may_be_stride_of(number: AbstractValue, tensor: Symbolic) -> bool:
    # The sizes of an input count among the sources of a number, and those of a gradient do not.
    others = (o for _, o in options(number) if not _is_stride(o) and not (isinstance(o, Symbolic) and o.is_size))
    return tensor.parameter in sources_of(*others)


def _is_stride(value: AbstractValue) -> bool:
    return isinstance(value, Symbolic) and value.made_by == "stride" and len(value.operands) == 2


def _is_last_stride(stride: Symbolic) -> bool:
    return isinstance(stride.operands[1], Const) and stride.operands[1].value == -1
