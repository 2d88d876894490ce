"""This module defines the record of one call of apply, and finds it from the call's ctx."""

import weakref
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

from autograd_lint.evidence import locations
from autograd_lint.evidence.bytecode import CodeSite
from autograd_lint.evidence.diagnosis import worded
from autograd_lint.findings import Finding, Location
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.function import FunctionInfo
from autograd_lint.tensors.weak_refs import WeakTensorRef

# The dtype and shape of a tensor. The shape is None for a subclass, which may compute it in code of its own.
Metadata = tuple[Any, Any]


@dataclass(slots=True)
class RawResult:
    """A summary of what backward or jvp returned, taken before torch validates it."""

    whole: type
    # The type of each entry; of the value itself, where it is no tuple.
    entries: Sequence[type]
    site: CodeSite | None = None
    # Of the gradients that torch will look at, by position.
    metadata: dict[int, Metadata] = field(default_factory=dict)


class KeptInput(NamedTuple):
    """An input that forward has kept as an attribute of ctx, itself or as a tensor on the same memory."""

    position: int
    # At the end of forward.
    version: int | None
    itself: bool


class Call:
    """The record of one call of apply.

    It lives as long as the call's ctx, and so must never hold a tensor: that would keep memory alive or close a cycle.
    """

    # Most fields are set on few calls, so their defaults live on the class.

    # Where apply was called. None for a graph that was built before the debug mode was on.
    site: CodeSite | None = None
    # Whether torch records a graph for this call.
    recording = False
    autocast = False
    # Whether nobody wants to hear of this call's silent faults.
    quiet = False
    argument_types: Sequence[type] = ()
    argument_metadata: Mapping[int, Metadata] = MappingProxyType({})
    # Under `@nested`, how the arguments and outputs were flattened.
    layout: Any = None
    # Identities at the end of forward, when all were alive together. They are only compared with each other.
    argument_ids: Sequence[int] = ()
    output_ids: Sequence[int] = ()
    saved_ids: Sequence[int] = ()
    output_types: Sequence[type] = ()
    # Where each of save_for_backward, save_for_forward and mark_* was last called.
    ctx_calls: dict[str, CodeSite]
    # Where one of those calls was discarded by a later one, and where that was.
    discarded: Mapping[str, tuple[CodeSite, CodeSite]] = MappingProxyType({})
    # The Python attributes that the saved tensors had.
    saved_attributes: tuple[Container[str], ...] = ()
    ctx_attributes: tuple[str, ...] = ()
    # By its path on ctx.
    kept_inputs: Mapping[str, KeptInput] = MappingProxyType({})
    # An input, by position, and an output that starts at the same address without being a view of it.
    hidden_aliases: tuple[tuple[int, WeakTensorRef, WeakTensorRef], ...] = ()

    # What each verifier keeps of it. A weak dictionary's callback could swallow a Ctrl-C.
    visits: Mapping[object, Any] = MappingProxyType({})

    # Takes it out of RECORDS when ctx goes.
    finaliser: object = None

    # The event of the backward or jvp that is running.
    running: Any = None
    # Of the last one: the identity of each saved tensor that it read, and its result.
    unpacked_ids: Sequence[int] | None = None
    returned: RawResult | None = None
    edited_saved = False
    input_count = 0

    def __init__(self, function: FunctionInfo) -> None:
        self.function = function
        self.ctx_calls = {}

    def name_of(self, index: int) -> str:
        """Return the user's name for one of the inputs that torch sees."""
        return str(self.layout.input_paths()[index]) if self.layout else self.function.parameter(index)

    def slot_of(self, index: int) -> int:
        """Return which of the user's arguments one of torch's inputs is, or lies in."""
        return int(self.layout.input_slots()[index]) if self.layout else index

    def parameter_for(self, output: int) -> int:
        """Return which of backward's parameters is given the gradient of one of torch's outputs."""
        return int(self.layout.output_slots()[output]) if self.layout else output

    def called(self) -> list[Location]:
        name = self.function.name
        return locations.call_of(self.site, name if self.function.is_operator else f"{name}.apply")

    def saved(self, method: str = "save_for_backward") -> list[Location]:
        return locations.at(self.ctx_calls.get(method), "saved here")

    def finding(self, words: Wording, *places: Location) -> Finding:
        """Build a finding whose last location is this call of apply."""
        return worded(words, [*places, *self.called()])


# By a weak reference to ctx. A record is not an attribute of ctx, where the user's code would meet it in vars(ctx).
# None marks a call that is not to be watched.
RECORDS: "dict[weakref.ref[Any], Call | None]" = {}

# On each thread, the call whose backward returned last: the one that torch is about to judge. The latest is last.
RETURNING: dict[int, Call] = {}


def keep_record(ctx: object, call: Call | None = None) -> None:
    if call is None:
        RECORDS[weakref.ref(ctx, RECORDS.pop)] = None
    else:
        # Python shares a reference that has no callback, so each later look-up finds this very key.
        RECORDS[key := weakref.ref(ctx)] = call
        call.finaliser = weakref.ref(ctx, partial(RECORDS.pop, key))


def record_of(ctx: object) -> Call | None:
    return RECORDS.get(weakref.ref(ctx))
