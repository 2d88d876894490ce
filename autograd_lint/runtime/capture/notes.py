"""This module extracts the facts that events and call records keep from arguments, outputs and gradients."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from autograd_lint.runtime.capture.call import Call, KeptInput, Metadata, RawResult
from autograd_lint.runtime.capture.events import BackwardEvent, ContainedTensor, DerivativeEvent, ForwardEvent
from autograd_lint.tensors.containers import tensors_inside
from autograd_lint.tensors.predicates import ATOMS, PLAIN, PLAIN_OR_ATOM, is_tensor, shares_memory
from autograd_lint.torch_compat.functions import marked_dirty
from autograd_lint.torch_compat.internals import version


def note_result(running: DerivativeEvent, result: Any, from_operator: bool) -> RawResult:
    """Record what backward or jvp has returned, without the entry that torch.library adds for an operator."""
    if from_operator:
        result = result[0] if len(result) == 2 else result[:-1]
    running.results = entries = result if isinstance(result, tuple) else (result,)
    site = None if (frame := running.frame) is None else (frame.f_code, frame.f_lasti)
    running.call.returned = returned = RawResult(type(result), [*map(type, entries)], site, {})
    return returned


def note_unusual_saved(forward: ForwardEvent, entry: object) -> None:
    if is_tensor(entry):
        classes = [base for base in type(entry).__mro__ if base not in Tensor.__mro__]
        forward.call.saved_attributes += (tuple(vars(entry)), *map(vars, classes))
    else:
        forward.fills_more = True


def edited_since(earlier: Sequence[int | None], now: Sequence[int | None]) -> list[int]:
    return [index for index, then in enumerate(earlier) if now[index] not in (None, then)]


def note_arguments(call: Call, args: Sequence[Any]) -> bool:
    """Record the types and shapes of the arguments, and return whether one of them may hold tensors."""
    types: list[type] = []
    identities, metadata, has_objects = [], {}, False
    for value in args:
        plain = (kind := type(value)) in PLAIN
        if not plain and kind not in ATOMS:
            has_objects = True
        if call.recording and (plain or (kind not in ATOMS and is_tensor(value))):
            metadata[len(types)] = value.dtype, value.shape if plain and not value.is_nested else None
        types.append(kind)
        identities.append(id(value))
    call.argument_types, call.argument_ids, call.argument_metadata = types, identities, metadata
    return has_objects


def note_wanted(backward: BackwardEvent, flags: Sequence[bool], metadata: dict[int, Metadata]) -> None:
    wanted: dict[int, Tensor | None] = {}
    count = len(flags)
    for index, entry in enumerate(backward.results):
        if entry is None:
            if index < count and flags[index]:
                wanted[index] = None
                backward.absent += (index,)
        elif index >= count or not ((plain := type(entry) in PLAIN) or is_tensor(entry)):
            return
        elif flags[index]:
            wanted[index], dtype = entry, entry.dtype
            metadata[index] = dtype, entry.shape if plain and not entry.is_nested else None
            if not (dtype.is_floating_point or dtype.is_complex):
                backward.integral += (index,)
    if len(backward.results) >= count:
        backward.wanted = wanted


def held_by(args: Sequence[Any]) -> list[ContainedTensor]:
    direct = set(map(id, args))
    return [
        ContainedTensor(position, path, id(tensor), tensor.requires_grad)
        for position, argument in enumerate(args)
        if type(argument) not in PLAIN_OR_ATOM
        for path, tensor in tensors_inside(argument)
        if id(tensor) not in direct
    ]


def kept_inputs(forward: ForwardEvent) -> dict[str, KeptInput]:
    dirty = set(map(id, marked_dirty(forward.ctx) or ()))
    inputs = [(position, given) for position, given in enumerate(forward.args) if id(given) not in dirty]
    found = {}
    for path, tensor in forward.kept.items():
        same = [position for position, given in inputs if given is tensor]
        if sharing := same or [position for position, given in inputs if shares_memory(given, tensor)]:
            found[path] = KeptInput(sharing[0], version(tensor), itself=bool(same))
    return found
