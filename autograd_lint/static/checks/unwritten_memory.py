"""These checks cover results that rest on what `torch.empty` happened to hold: AGL602."""

from collections.abc import Iterator
from dataclasses import replace

from autograd_lint.rules import torch_names
from autograd_lint.static.checks.node_findings import NodeFinding, Related
from autograd_lint.static.checks.registry import of_model
from autograd_lint.static.flow.conditions import NEVER, Cond
from autograd_lint.static.flow.events import Edited, Launched
from autograd_lint.static.flow.sequences import whole_number
from autograd_lint.static.flow.values import (
    ESCAPED,
    UNBOUND,
    WRITTEN,
    AbstractValue,
    Const,
    Seq,
    Symbolic,
    are_equal,
    leaves,
    options,
    sources_of,
)
from autograd_lint.static.kernels.conditions import varying_sources
from autograd_lint.static.kernels.summary import Access, ProgramId, parameters_in
from autograd_lint.static.kernels.unwritten import UnwrittenPart, programs_in, unwritten_part
from autograd_lint.static.model import Model

_ACCUMULATING = {"arithmetic", ".add_", ".sub_", ".addcmul_", ".index_add_", ".scatter_add_"}
_REDUCING = {".sum", ".mean"}


def _finding(model: Model, method: str, buffer: Symbolic, fate: str, related: Related) -> Iterator[NodeFinding]:
    if buffer.site:
        message = f"{model.title(method)} makes an uninitialised tensor with `{buffer.made_by}`, and {fate}"
        advice = f"make it with `{buffer.made_by.replace('empty', 'zeros')}`"
        yield NodeFinding("AGL602", buffer.site, message, advice, related)


@of_model("AGL602")
def added_to(model: Model) -> Iterator[NodeFinding]:
    for method, trace in model.traces:
        for edit in trace.of(Edited):
            buffer = edit.value
            if isinstance(buffer, Symbolic) and buffer.history and model.paths.feasible(edit.when):
                # Any other write may come first at run time, as in the first iteration of a loop.
                steps = buffer.history
                writes = [steps[index - 1] for index, step in enumerate(steps) if step == WRITTEN and index]
                if steps[1:2] == [WRITTEN] and _ACCUMULATING.issuperset(writes):
                    yield from _finding(model, method, buffer, "then adds to it", [(edit.site, "added to here")])


@of_model("AGL602")
def left_by_kernel(model: Model) -> Iterator[NodeFinding]:
    for method, trace in model.traces:
        for launch in trace.of(Launched):
            for buffer, when, gap in _gaps(model, launch):
                if fate := _fate(model, launch, buffer, when, gap):
                    related: Related = [
                        (gap.access.exits[0].line if gap.kind == "exit" else None, "some programs return here"),
                        (gap.access.line, f"`{launch.kernel.name}` reaches it here"),
                        (launch.site, "the launch"),
                    ]
                    yield from _finding(model, method, buffer, fate, related)


@of_model("AGL602")
def grid_rounds_down(model: Model) -> Iterator[NodeFinding]:
    """Report a grid of `n // block` over an empty buffer, unless some `%` may be the test that the block
    divides `n`.
    """
    for method, trace in model.traces if not model.facts.takes_remainder else ():
        for launch in trace.of(Launched):
            for axis, size in enumerate(launch.grid.head if isinstance(launch.grid, Seq) else []):
                if not isinstance(size, Symbolic) or not size.site or not model.paths.feasible(launch.when):
                    continue
                if found := _unwritten_tail(launch, axis, size):
                    fate = f"launches a kernel on `{size.site.text}` blocks, which leaves a partial one unwritten"
                    for finding in _finding(model, method, found, fate, [(launch.site, "the launch")]):
                        yield replace(finding, help="round the grid up with `triton.cdiv`, and mask the last block")


def _unwritten_tail(launch: Launched, axis: int, size: Symbolic) -> Symbolic | None:
    """Return a buffer of which each program writes one block, if the grid is the number of whole blocks in a tensor."""
    if size.made_by != "floor_divide" or getattr(size.operands[0], "made_by", "") not in ("numel", "nelement"):
        return None
    kernel = launch.kernel
    blocks = [name for name in kernel.tile_sizes if are_equal(launch.arguments.get(name, UNBOUND), size.operands[1])]
    for pointer, buffer in launch.arguments.items():
        match kernel.through(pointer):
            case [Access(kind="store", in_loop=False, steps_by_one=True) as store] if isinstance(buffer, Symbolic):
                is_only_write = buffer in launch.blank and (buffer.history or []).count(WRITTEN) == 1
                if is_only_write and any(frozenset([ProgramId(axis), block]) in store.terms for block in blocks):
                    return None if whole_number(size.operands[1]) == 1 else buffer
    return None


def _gaps(model: Model, launch: Launched) -> Iterator[tuple[Symbolic, Cond, UnwrittenPart]]:
    for pointer, argument in launch.arguments.items():
        for when, buffer in model.paths.alternatives(argument, launch.when):
            if (
                isinstance(buffer, Symbolic)
                and buffer in launch.blank
                and (gap := unwritten_part(launch.kernel, pointer))
            ):
                others = (value for name, value in launch.arguments.items() if name != pointer)
                if not any(leaf is buffer for value in others for leaf in leaves(value)):
                    yield buffer, model.conds.both(when, model.holds_when(launch, gap.when)), gap


def _fate(model: Model, launch: Launched, buffer: Symbolic, when: Cond, gap: UnwrittenPart) -> str:
    """Describe how the buffer's initial content gets into a result, or return nothing unless that is sure."""
    steps = buffer.history or []
    if gap.kind == "read":
        # It may be a placeholder for an argument that this launch has no use for.
        is_used = gap.access.pointer not in launch.kernel.written or len(steps) > 1 or _is_result(model, buffer)
        is_sure = is_used and _has_elements(buffer) and model.paths.forced_by_needs_grad(when, launch.when)
        verb = "adds to it" if gap.access.kind == "add" else "reads it"
        return f"a kernel then {verb}" if is_sure else ""
    if steps.count(WRITTEN) != 1 or ESCAPED in steps:
        return ""
    as_gradient = _needed_as_gradient(model, buffer, when)
    if gap.kind == "flag":
        is_sure = model.paths.reachable(as_gradient, launch.when) and _has_elements(buffer)
        return "returns it as a gradient under flags with which the kernel never writes it" if is_sure else ""
    is_used_whole = model.paths.feasible(as_gradient) or (steps[1:] and steps[1] in _REDUCING)
    if not is_used_whole or not model.paths.reachable(when, launch.when):
        return ""
    if gap.kind == "sparse":
        return "a kernel then writes only one element of each row"
    return (
        "some programs of a kernel return before they write their part" if _has_idle_parts(launch, buffer, gap) else ""
    )


def _is_result(model: Model, buffer: Symbolic) -> bool:
    return any(leaf is buffer for value in (model.outputs, *(r.value for r in model.results)) for leaf in leaves(value))


def _needed_as_gradient(model: Model, buffer: Symbolic, when: Cond) -> Cond:
    needed = NEVER
    for result in model.results:
        for index, entry in enumerate(result.head[: len(model.inputs)]):
            for cond, option in model.paths.alternatives(entry, model.conds.both(when, result.when)):
                if isinstance(option, Symbolic) and _is_all_of(option, buffer):
                    needed = model.conds.either(needed, model.conds.both(cond, model.needs_grad_when(index)))
    return needed


def _is_all_of(value: AbstractValue, buffer: Symbolic) -> bool:
    if value is buffer or not isinstance(value, Symbolic):
        return value is buffer
    keeps_all = value.made_by in torch_names.CASTS | torch_names.CAST_LIKE | {"to", "view", "reshape", "sum"}
    return keeps_all and any(_is_all_of(option, buffer) for _, option in options(value.operands[0]))


def _sizes(buffer: Symbolic) -> list[AbstractValue]:
    return [
        leaf for operand in buffer.operands for leaf in (operand.members if isinstance(operand, Seq) else [operand])
    ]


def _has_elements(buffer: Symbolic) -> bool:
    return not all(isinstance(size, Const) and size.value in (0, 1) for size in _sizes(buffer)[-1:])


def _has_idle_parts(launch: Launched, buffer: Symbolic, gap: UnwrittenPart) -> bool:
    """Return whether each program has a part of the buffer, and the grid was not sized by what the kernel tests."""
    test = varying_sources(gap.access.exits[0].when)
    bounds = [launch.arguments.get(name) for name in parameters_in(test)]
    grid = launch.grid.head if isinstance(launch.grid, Seq) else []
    for program in programs_in(test):
        if not isinstance(program.axis, int) or program.axis >= len(grid):
            return False
        count = grid[program.axis]
        if not any(are_equal(count, size) for size in _sizes(buffer)):
            return False
        if any(not bound or are_equal(count, bound) or sources_of(count) & sources_of(bound) for bound in bounds):
            return False
    return True
