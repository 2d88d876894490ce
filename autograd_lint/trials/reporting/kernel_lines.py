"""Name the line inside an interpreted kernel that is behind a wrong or unwritten element of a result."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

from torch import Tensor

from autograd_lint.findings import Location
from autograd_lint.interpreter.diagnoses import launched_at, made_at, program_of
from autograd_lint.interpreter.history import AccessHistory
from autograd_lint.interpreter.trace import AccessKind, MemoryAccess
from autograd_lint.tensors.structure import flatten
from autograd_lint.torch_compat.dispatch import OperatorMode
from autograd_lint.trials.data.results import ResultKey, element, numbers
from autograd_lint.trials.data.values import is_ordinary
from autograd_lint.trials.errors import Inconclusive, Raised
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.replaying.allocations import FillEmptyMode, PathAndLine
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.kernels import KernelWatch
from autograd_lint.trials.replaying.replayer import PLAIN, ModeFactory

_MOST_LINES = 3
_LOST_UPDATE_ADVICE = "these stores overlap: add with `tl.atomic_add`, or sum the terms first and store them once"


def first_difference(found: Tensor, expected: Tensor) -> int:
    """Return the place, in row-major order, of the element at which two results are furthest apart."""
    if found.shape != expected.shape or not found.numel():
        return 0
    other = numbers(expected)
    one = numbers(found).to(other)
    equal = (one == other) | (one.isnan() & other.isnan())
    return int((one - other).abs().nan_to_num(math.inf).masked_fill(equal, 0).argmax())


def located(baseline: Baseline, fault: Fault) -> Fault:
    """Add the stores that wrote the fault's wrong element, if interpreted kernels did."""
    # A fault that names its call is about a smaller one.
    if fault.element is None or fault.call or not baseline.replayer.kernels.is_interpreted:
        return fault
    slot, place = fault.element
    sources = _Sources()
    if (traced := _traced(baseline, slot, sources.during)) is None:
        return fault
    history, result = traced
    if not history.is_written(_start(result)):
        writers = [access for start in sources.upstream(_start(result), history) for access in history.writers(start)]
        spots = [Location(*one.where, f"`{one.launch.kernel}` stores what it is made of") for one in writers]
        return replace(fault, spots=(*fault.spots, *spots[:_MOST_LINES]))
    text, spots = _story(history, result, place)
    address = _address(result, place)
    overlaps = _overwritten(history.of(address)) or history.lanes_of_last_store(address) > 1
    advice = _LOST_UPDATE_ADVICE if overlaps else fault.help
    return replace(fault, text=f"{fault.text}; {text}", help=advice, spots=(*fault.spots, *spots))


def stores_to(watch: KernelWatch, tensor: Tensor) -> tuple[Location, ...]:
    """Return the launch that wrote to a tensor's storage, which is where to pass another tensor, and its stores."""
    history = AccessHistory(list(watch.traces.values()))
    if not _has_addresses(tensor) or not history.is_written(_start(tensor)):
        return ()
    writers = history.writers(_start(tensor))[:_MOST_LINES]
    stores = (Location(*one.where, f"written here, as `{one.argument.name}`") for one in writers)
    return (launched_at(writers[0]), *stores)


def unwritten(
    baseline: Baseline, fault: Fault, slot: ResultKey, place: int, poison: float, line: PathAndLine | None
) -> Fault:
    """Add which element of the tensor allocated at `line` no store wrote, and which load or store came nearest."""
    filling = FillEmptyMode(poison, line)
    # Each with its version counter.
    buffers: list[tuple[Tensor, int]] = []
    filling.on_filled = lambda tensor: buffers.extend([(tensor, tensor._version)] if _has_addresses(tensor) else [])
    if (traced := _traced(baseline, slot, filling.during)) is None:
        return fault
    history, result = traced
    for text, spots in _unwritten_stories(history, buffers, poison, result, place):
        return replace(fault, text=f"{fault.text}: {text}", spots=(*fault.spots, *spots))
    return fault


def _unwritten_stories(
    history: AccessHistory, buffers: list[tuple[Tensor, int]], poison: float, result: Tensor, place: int
) -> Iterator[tuple[str, list[Location]]]:
    """Yield explanations, the most direct first."""
    is_buffer = any(_start(buffer) == _start(result) for buffer, _ in buffers)
    if is_buffer and history.is_written(_start(result)) and not history.of(_address(result, place)):
        yield _story(history, result, place)
    for buffer, version in buffers:
        # What torch wrote is not in the history.
        if buffer._version == version and (early := history.first_unwritten_read(_start(buffer))):
            access, address = early
            index = (address - access.argument.address) // buffer.element_size()
            text = f"{_who(access)} {access.kind.value} element {index:,} of `{access.argument.name}` before any store"
            yield text, [*made_at(access, "read here")]
    for buffer, _ in buffers:
        values = numbers(buffer)
        if history.is_written(_start(buffer)) and (left := values.isnan() | (values == poison)).any():
            yield _story(history, buffer, int(left.int().argmax()))


def _story(history: AccessHistory, tensor: Tensor, place: int) -> tuple[str, list[Location]]:
    """Say who wrote one element of a tensor that some store has written to."""
    address, name = _address(tensor, place), element("element ", tensor.shape, place).strip()
    accesses = history.of(address)
    writes = [access for access in accesses if access.kind is not AccessKind.LOAD]
    if not writes:
        nearest, distance = history.nearest_write(_start(tensor), address)
        deviation = f"{abs(distance) // tensor.element_size():,} {'after' if distance > 0 else 'before'} it"
        text = f"no store writes {name} of `{nearest.argument.name}`, and {_who(nearest)} comes nearest, {deviation}"
        return text, [*made_at(nearest, "the nearest store")]
    last = writes[-1]
    text = f"{name} of `{last.argument.name}` was last written by {_who(last)}"
    spots = [*made_at(last, "the last store to that element")]
    if (lanes := history.lanes_of_last_store(address)) > 1:
        text += f", which stores to it from {lanes} lanes at once, so that only one of their values is kept"
    if lost := _overwritten(accesses):
        line = (lost.called_at or lost.where).line
        text += f", and what line {line} had stored there was overwritten without being loaded"
        spots += made_at(lost, "this value is lost")
    spots += [spot for access in reversed(writes[:-1]) for spot in made_at(access, "written here before")]
    firsts: dict[tuple[str, int], Location] = {}
    for spot in spots:
        firsts.setdefault((spot.path, spot.line), spot)
    return text, list(firsts.values())[:_MOST_LINES]


def _overwritten(accesses: list[MemoryAccess]) -> MemoryAccess | None:
    """Return the last store of an update that the next store to its element replaced unseen.

    A store that no load comes before only clears the element.
    """
    first_load = next((place for place, one in enumerate(accesses) if one.kind is AccessKind.LOAD), len(accesses))
    later = accesses[first_load:]
    lost = [one for one, following in pairwise(later) if one.kind is following.kind is AccessKind.STORE]
    return lost[-1] if lost else None


def _who(access: MemoryAccess) -> str:
    return f"{program_of(access)} of `{access.launch.kernel}`"


def _traced(baseline: Baseline, slot: ResultKey, make_mode: ModeFactory) -> tuple[AccessHistory, Tensor] | None:
    """Replay with a log of all accesses, and return it with the very tensor that was given for a result."""
    watch = KernelWatch(logs=True)
    with suppress(Raised, Inconclusive), baseline.replayer.replay(watch.during, make_mode) as replay:
        forward = replay.forward(PLAIN)
        result: Tensor | None
        if slot.kind == "output":
            result = forward.outputs[slot.number]
        else:
            result = replay.backward(forward, replay.prepare(forward, baseline.grad_outputs)).get(slot.number)
        history = AccessHistory(list(watch.traces.values()))
        if result is not None and _has_addresses(result) and history.is_complete:
            return history, result
    return None


def _has_addresses(tensor: Tensor) -> bool:
    return is_ordinary(tensor) and tensor.device.type == "cpu" and not tensor.is_complex() and tensor.numel() > 0


def _start(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _address(tensor: Tensor, place: int) -> int:
    offset = 0
    for extent, stride in reversed(list(zip(tensor.shape, tensor.stride(), strict=True))):
        place, index = divmod(place, extent)
        offset += index * stride
    return tensor.data_ptr() + offset * tensor.element_size()


class _Sources(OperatorMode):
    """Notes which storages each of torch's operators computed its results from, as when partial sums are added."""

    def __init__(self) -> None:
        super().__init__()
        self._inputs: dict[int, list[int]] = {}
        # While they live, no other tensor gets their addresses.
        self._kept: list[Tensor] = []

    def during(self, method: str) -> "_Sources":
        return self

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = self.run(func, args, kwargs)
        given, made = (
            [leaf for leaf in flatten(value)[0] if isinstance(leaf, Tensor) and _has_addresses(leaf)]
            for value in (list(args), [result])
        )
        self._kept += [*given, *made]
        # These take only a shape from their argument.
        if not func.overloadpacket.__name__.startswith("new_") and not func.overloadpacket.__name__.endswith("_like"):
            for tensor in made:
                self._inputs.setdefault(_start(tensor), []).extend(map(_start, given))
        return result

    def upstream(self, start: int, history: AccessHistory) -> list[int]:
        """Return the nearest storages that a kernel wrote, among those that this one was computed from."""
        queue = [start]
        for storage in queue:
            if not history.is_written(storage):
                queue += dict.fromkeys(one for one in self._inputs.get(storage, ()) if one not in queue)
        return [storage for storage in queue if history.is_written(storage)]
