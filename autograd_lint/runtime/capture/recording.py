"""This module updates the record of a call at each of its steps, and then tells the observers."""

from collections.abc import Callable
from functools import partial
from threading import get_ident
from types import FrameType
from typing import Any, Protocol, TypeVar
from weakref import ref

import torch
from torch import Tensor

from autograd_lint.errors import AutogradWarning
from autograd_lint.evidence.bytecode import CodeSite
from autograd_lint.evidence.paths import is_library, users_site
from autograd_lint.runtime.capture import notes
from autograd_lint.runtime.capture.call import (
    RECORDS,
    RETURNING,
    Call,
    keep_record,
    record_of,
)
from autograd_lint.runtime.capture.events import (
    BackwardEvent,
    CallerSeen,
    DerivativeEvent,
    ForwardEvent,
    FunctionSeen,
    HookEvent,
    JvpEvent,
    Observer,
)
from autograd_lint.runtime.capture.function import FunctionInfo, describe
from autograd_lint.tensors.containers import kept_on
from autograd_lint.tensors.predicates import PLAIN, PLAIN_OR_ATOM, is_tensor
from autograd_lint.tensors.weak_refs import WeakTensorRef
from autograd_lint.torch_compat.functions import (
    Origin,
    class_of,
    marked_dirty,
    marked_non_differentiable,
    saved_for_forward,
    to_be_saved,
)
from autograd_lint.torch_compat.internals import versions
from autograd_lint.torch_compat.modes import is_autocasting

# pytest leaves these frames out of tracebacks.
__tracebackhide__ = True

M = TypeVar("M", bound=HookEvent)


class CountsCalls(Protocol):
    """The interface through which `Capture` has calls counted."""

    def count(self, function: FunctionInfo, *, backward: bool) -> None:
        """Count one call of apply, or of backward."""

    def skip(self, cls: Any) -> None:
        """Note that a Function has run which is not watched, since it is torch's own or this package's."""


class Capture:
    """The recorder of calls, which builds each event and passes it to the observers.

    `Hooks` calls its methods under the guard. A crash of one observer never reaches the program or the other observers.
    """

    def __init__(self, counter: CountsCalls, on_fault: Callable[[Exception], None]) -> None:
        self.observers: tuple[Observer, ...] = ()
        # Whether silent faults in installed libraries are of interest.
        self.libraries = False
        self.verifying = False
        self.passes = 0
        self._counter = counter
        self._on_fault = on_fault
        self._callers: set[str] = set()
        self._functions: dict[int, tuple[FunctionInfo | None, ref[Any]]] = {}

    def absorb(self, error: Exception) -> None:
        if isinstance(error, AutogradWarning):
            # The user has asked for warnings to be errors.
            raise error
        self._on_fault(error)

    def begin(self, event: M) -> M:
        for observer in self.observers:
            try:
                observer.before(event)
            except Exception as fault:
                self.absorb(fault)
        return event

    def end(self, event: HookEvent, error: BaseException | None = None) -> Exception | None:
        replacement = None
        for observer in self.observers:
            try:
                answer = observer.after(event) if error is None else observer.raised(event, error)
                replacement = answer or replacement
            except Exception as fault:
                self.absorb(fault)
        return replacement

    def forget_functions(self) -> None:
        self._functions.clear()
        self._callers.clear()

    def _function(self, cls: Any) -> FunctionInfo | None:
        function, known = self._functions.get(id(cls), (None, None))
        if known is None or not (function is None or function.is_current(cls)):
            function = describe(cls)
            self._functions[id(cls)] = function, ref(cls, partial(self._functions.pop, id(cls)))
            if function is not None:
                self.end(FunctionSeen(cls, function))
            else:
                self._counter.skip(cls)
        return function

    def before_forward(self, cls: Any, ctx: Any, args: Any, grad_mode: bool, caller: FrameType) -> ForwardEvent | None:
        known = self._functions.get(id(cls))
        if (function := self._function(cls) if known is None else known[0]) is None:
            return None
        if (site := users_site(caller)) is not None and site[0].co_filename not in self._callers:
            self.end(CallerSeen(site[0].co_filename))
            self._callers.add(site[0].co_filename)
        keep_record(ctx, call := Call(function))
        call.site = site
        if function.in_library:
            call.quiet = not self.libraries and (site is None or is_library(site[0].co_filename))
        if function.nested:
            call.layout = args[-1].layout
        if grad_mode and True in ctx.needs_input_grad:
            call.recording, call.autocast = True, is_autocasting()
        has_objects = notes.note_arguments(call, args)
        forward = ForwardEvent(call, ctx, args)
        if grad_mode:
            forward.grad_mode, forward.versions = True, versions(args)
            if has_objects and function.origin is Origin.PLAIN and not call.quiet:
                forward.takes_objects, forward.held = True, notes.held_by(args[: len(args) - function.hidden])
        if function.counts:
            self._counter.count(function, backward=False)
        return self.begin(forward)

    def ctx_called_again(self, call: Call, name: str, earlier: Any, tensors: Any, site: CodeSite) -> None:
        if isinstance(earlier, tuple) and {id(one) for one in earlier if one is not None} - set(map(id, tensors)):
            call.discarded = {**call.discarded, name: (call.ctx_calls[name], site)}

    def after_forward(self, forward: ForwardEvent) -> Exception | None:
        call, ctx, output = forward.call, forward.ctx, forward.output
        if type(output) is Tensor:
            forward.outputs, call.output_types, call.output_ids = (output,), (Tensor,), (id(output),)
        else:
            forward.outputs = outputs = output if isinstance(output, tuple) else (output,)
            call.output_types, call.output_ids = [*map(type, outputs)], [*map(id, outputs)]
            if not PLAIN_OR_ATOM.issuperset(call.output_types):
                forward.returns_objects = True
        if forward.versions and (now := versions(forward.given)) != forward.versions:
            forward.edited = notes.edited_since(forward.versions, now)
        if not (marked_dirty(ctx) is marked_non_differentiable(ctx) is saved_for_forward(ctx) is None):
            forward.fills_more = True
        if type(saved := to_be_saved(ctx)) is tuple:
            identities: list[int] = []
            for entry in saved:
                identities.append(id(entry))
                if entry is not None and (type(entry) not in PLAIN or entry.__dict__):
                    notes.note_unusual_saved(forward, entry)
            call.saved_ids = identities
        elif saved is not None:
            forward.fills_more = True
        if ctx.__dict__:
            call.ctx_attributes = tuple(ctx.__dict__)
            if call.recording and call.function.direct and not call.quiet:
                forward.kept = kept_on(ctx)
                call.kept_inputs = notes.kept_inputs(forward)
        return self.end(forward)

    def before_backward(self, ctx: Any, grads: Any, boxed: bool) -> BackwardEvent | None:
        call, cls = RECORDS.get(ref(ctx)), class_of(ctx)
        if call is None or not call.function.is_current(cls):
            if (call is None and ref(ctx) in RECORDS) or (function := self._function(cls)) is None:
                return None
            call = call or self._record_late(ctx, function)
            call.function = function
        self._counter.count(call.function, backward=True)
        call.running = backward = BackwardEvent(call, ctx, grads)
        call.unpacked_ids, backward.versions = None, versions(grads)
        if torch.is_grad_enabled():
            backward.grad_mode = True
        if boxed:
            backward.boxed = backward.histories
            backward.given = [WeakTensorRef(grad) if is_tensor(grad) else None for grad in grads]
        if ctx.__dict__ and not call.quiet:
            backward.saved_refs = [(path, WeakTensorRef(tensor)) for path, tensor in kept_on(ctx).items()]
        return self.begin(backward)

    def _record_late(self, ctx: Any, function: FunctionInfo) -> Call:
        """Make a record for a node that was built before the debug mode was on."""
        keep_record(ctx, call := Call(function))
        call.layout = vars(ctx).get("_nested_layout")
        call.quiet = function.in_library and not self.libraries
        return call

    def before_jvp(self, ctx: Any, tangents: Any, boxed: bool) -> JvpEvent | None:
        if (call := record_of(ctx)) is None:
            return None
        call.running, call.unpacked_ids = (jvp := JvpEvent(call, ctx, tangents)), None
        return self.begin(jvp)

    def saved_read(self, running: DerivativeEvent, tensors: tuple[Any, ...], frame: FrameType) -> None:
        call = running.call
        if frame.f_code is call.function.backward.code:
            running.frame = frame
        identities: list[int] = []
        running.saved_refs = saved_refs = [*running.saved_refs]
        for tensor in tensors:
            if tensor is not None and not call.quiet:
                saved_refs.append((len(identities), WeakTensorRef(tensor)))
            identities.append(id(tensor))
        call.unpacked_ids = identities

    def after_derivative(self, running: DerivativeEvent) -> Exception | None:
        call, flags = running.call, running.ctx.needs_input_grad
        from_operator = call.function.origin is Origin.OPERATOR
        returned = notes.note_result(running, running.result, from_operator)
        call.input_count = len(flags)
        if type(running) is BackwardEvent:
            if (now := versions(running.given if running.boxed is None else running.grads)) != running.versions:
                running.edited = notes.edited_since(running.versions, now)
            for _, reference in running.saved_refs:
                if reference.edited() is not None:
                    running.has_edited_saved = True
            notes.note_wanted(running, flags[:-1] if from_operator else flags, returned.metadata)
            RETURNING.pop(thread := get_ident(), None)
            RETURNING[thread] = call
        return self.end(running)
