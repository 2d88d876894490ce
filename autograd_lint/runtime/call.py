"""The record of one call of apply. It lives as long as the call's ctx, and holds no tensor."""

import weakref
from collections.abc import Container, Sequence
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

from autograd_lint.runtime.bytecode import Site
from autograd_lint.runtime.paths import is_plumbing
from autograd_lint.runtime.subject import Subject
from autograd_lint.runtime.tensors import Tracked


class Returned(NamedTuple):
    """What backward or jvp gave back, before torch validates it."""

    whole: type
    # The type of each entry; of the value itself, where it is no tuple.
    entries: tuple[type, ...]
    site: Site | None
    # The length of a returned list.
    length: int | None = None


class Call:
    # Most fields are set on few calls, so their defaults live on the class.

    # Where apply was called. None for a graph that was built before the debug mode was on.
    site: Site | None = None
    # Whether torch records a graph for this call.
    recording = False
    autocast = False
    # Whether nobody wants to hear of this call's silent hazards.
    quiet = False
    argument_types: tuple[type, ...] = ()
    # Under `@nested`, how the arguments and outputs were flattened.
    layout: Any = None
    # Identities at the end of forward, when all were alive together. They are only compared with each other.
    argument_ids: tuple[int, ...] = ()
    output_ids: tuple[int, ...] = ()
    saved_ids: tuple[int, ...] = ()
    output_types: tuple[type, ...] = ()
    complex_inputs: tuple[int, ...] = ()
    # Where each of save_for_backward, save_for_forward and mark_* was last called.
    ctx_calls: dict[str, Site]
    # Where a call of save_for_backward was discarded by a later one.
    discarded_save: Site | None = None
    # The Python attributes that the saved tensors had.
    saved_attributes: tuple[Container[str], ...] = ()
    ctx_attributes: tuple[str, ...] = ()
    # Inputs kept on ctx: the path to each, its position, and its version at the end of forward.
    kept_inputs: dict[str, tuple[int, int | None]] | None = None
    keeps_tensors = False
    # Which outputs the current backward pass has a gradient for, where that was worth finding out.
    used_outputs: tuple[bool, ...] | None = None

    # While backward or jvp runs: its frame, where it read saved_tensors, and what it got each time.
    frame: FrameType | None = None
    reads: list[Site] | None = None
    # The result of the last read: the identity of each entry, and a weak hold on each tensor, by its position.
    unpacked_ids: tuple[int, ...] | None = None
    unpacked: Sequence[Tracked] = ()
    # Afterwards.
    returned: Returned | None = None
    complex_slots: tuple[int, ...] = ()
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

    def end_backward(self) -> None:
        self.frame = self.reads = None
        self.unpacked = ()


# By id(ctx). A record is not an attribute of ctx, where the user's code would meet it in vars(ctx).
# None marks a call that is not to be watched.
RECORDS: dict[int, Call | None] = {}
_anchors: dict[int, "weakref.ref[Any]"] = {}


def remember(ctx: object, call: Call | None) -> None:
    key = id(ctx)
    RECORDS[key] = call
    _anchors[key] = weakref.ref(ctx, partial(forget, key))


def forget(key: int, _: object, records: dict[int, Any] = RECORDS, anchors: dict[int, Any] = _anchors) -> None:
    # The tables are bound as defaults because this may run while the interpreter clears this module.
    records.pop(key, None)
    anchors.pop(key, None)


def users_frame(frame: FrameType | None) -> FrameType | None:
    """The nearest frame, from this one outwards, that is neither torch's nor this package's."""
    while frame is not None and is_plumbing(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def users_site(frame: FrameType | None) -> Site | None:
    frame = users_frame(frame)
    return None if frame is None else (frame.f_code, frame.f_lasti)
