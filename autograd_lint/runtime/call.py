"""The record of one call of apply. It lives as long as the call's ctx, and holds no tensor."""

import weakref
from collections.abc import Container, Mapping, Sequence
from types import FrameType, MappingProxyType
from typing import Any, NamedTuple

from autograd_lint.runtime.bytecode import Site
from autograd_lint.runtime.paths import is_plumbing
from autograd_lint.runtime.subject import Subject
from autograd_lint.runtime.tensors import Tracked


class Returned(NamedTuple):
    """What backward or jvp gave back, before torch validates it."""

    whole: type
    # The type of each entry; of the value itself, where it is no tuple.
    entries: Sequence[type]
    site: Site | None
    # The length of a returned list.
    length: int | None = None


class KeptInput(NamedTuple):
    """An input that is kept on ctx, or whose memory is."""

    position: int
    # At the end of forward.
    version: int | None
    itself: bool


class Call:
    # Most fields are set on few calls, so their defaults live on the class.

    # Where apply was called. None for a graph that was built before the debug mode was on.
    site: Site | None = None
    # Whether torch records a graph for this call.
    recording = False
    autocast = False
    # Whether nobody wants to hear of this call's silent hazards.
    quiet = False
    argument_types: Sequence[type] = ()
    # Under `@nested`, how the arguments and outputs were flattened.
    layout: Any = None
    # Identities at the end of forward, when all were alive together. They are only compared with each other.
    argument_ids: Sequence[int] = ()
    output_ids: Sequence[int] = ()
    saved_ids: Sequence[int] = ()
    output_types: Sequence[type] = ()
    # Where each of save_for_backward, save_for_forward and mark_* was last called.
    ctx_calls: dict[str, Site]
    # Where one of those calls was discarded by a later one.
    discarded: Mapping[str, Site] = MappingProxyType({})
    # The Python attributes that the saved tensors had.
    saved_attributes: tuple[Container[str], ...] = ()
    ctx_attributes: tuple[str, ...] = ()
    # By its path on ctx.
    kept_inputs: Mapping[str, KeptInput] = MappingProxyType({})
    # Whether ctx has an attribute that may hold a tensor, or be called.
    keeps_objects = False
    # Of each gradient that the current backward was given: None, or whether it has a history.
    incoming: Sequence[bool | None] = ()

    # While backward or jvp runs: its frame, where it read saved_tensors, and what it got each time.
    frame: FrameType | None = None
    reads: list[Site] | None = None
    # The identity of each entry of the last read; and, if edits are looked for, a weak hold on each tensor read.
    unpacked_ids: Sequence[int] | None = None
    unpacked: list[Tracked] | None = None
    # Afterwards: the fields of a Returned.
    _returned: tuple[Any, ...] | None = None
    complex_slots: tuple[int, ...] = ()
    # The shape and device of each plain tensor.
    argument_placements: Sequence[object] = ()
    result_placements: Sequence[object] = ()
    edited_saved = False
    input_count = 0

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.ctx_calls = {}

    def name_of(self, index: int) -> str:
        """The user's name for one of the inputs that torch sees."""
        return str(self.layout.input_paths()[index]) if self.layout else self.subject.parameter(index)

    def slot_of(self, index: int) -> int:
        """Which of the user's arguments one of torch's inputs is, or lies in."""
        return int(self.layout.input_slots()[index]) if self.layout else index

    def parameter_for(self, output: int) -> int:
        """Which of backward's parameters is given the gradient of one of torch's outputs."""
        return int(self.layout.output_slots()[output]) if self.layout else output

    def note_result(self, result: Any, strip: bool = False) -> tuple[Any, ...]:
        """It returns the entries. `strip`: torch.library has made a tuple of the result, with an entry of its own."""
        if strip:
            result = result[0] if len(result) == 2 else result[:-1]
        site = None if (frame := self.frame) is None else (frame.f_code, frame.f_lasti)
        if isinstance(result, tuple):
            self._returned = type(result), [*map(type, result)], site
            return result
        self._returned = type(result), (type(result),), site, len(result) if type(result) is list else None
        return (result,)

    @property
    def returned(self) -> Returned | None:
        return None if self._returned is None else Returned(*self._returned)

    def end_backward(self) -> None:
        self.frame = self.reads = self.unpacked = None


# By a weak reference to ctx. A record is not an attribute of ctx, where the user's code would meet it in vars(ctx).
# None marks a call that is not to be watched.
RECORDS: "dict[weakref.ref[Any], Call | None]" = {}
# The callback of each such reference.
forget = RECORDS.pop


def record_of(ctx: object) -> Call | None:
    return RECORDS.get(weakref.ref(ctx))


def users_site(frame: FrameType | None) -> Site | None:
    """Where the nearest frame of the user's stands, from this one outwards."""
    while frame is not None:
        if not is_plumbing((code := frame.f_code).co_filename):
            return code, frame.f_lasti
        frame = frame.f_back
    return None
