"""What is noted at each step of a call, before the observers are told. All of it runs under the guard."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import FrameType
from typing import Any, TypeVar
from weakref import ref

import torch
from torch import Tensor

from autograd_lint.errors import AutogradWarning
from autograd_lint.evidence.bytecode import Site
from autograd_lint.evidence.paths import is_library, users_site
from autograd_lint.runtime.capture.call import RECORDS, Call, KeptInput, Metadata, Returned, keep_record, record_of
from autograd_lint.runtime.capture.function import FunctionInfo, describe
from autograd_lint.runtime.capture.moments import Backward, Derivative, FirstSight, Forward, Held, Jvp, Moment, Observer
from autograd_lint.tensors.containers import kept_on, tensors_inside
from autograd_lint.tensors.holds import Hold
from autograd_lint.tensors.predicates import PLAIN, PLAIN_OR_ATOM, is_tensor, shares_memory
from autograd_lint.torch_compat.functions import class_of
from autograd_lint.torch_compat.internals import version, versions
from autograd_lint.torch_compat.modes import is_autocasting

# pytest leaves these frames out of tracebacks.
__tracebackhide__ = True

M = TypeVar("M", bound=Moment)


class Capture:
    def __init__(self, on_fault: Callable[[Exception], None]) -> None:
        self.observers: tuple[Observer, ...] = ()
        # Whether silent faults in installed libraries are of interest.
        self.libraries = False
        self.verifying = False
        self.passes = 0
        self._on_fault = on_fault
        self._functions: dict[int, tuple[FunctionInfo | None, ref[Any]]] = {}

    def absorb(self, error: Exception) -> None:
        if isinstance(error, AutogradWarning):
            # The user has asked for warnings to be errors.
            raise error
        self._on_fault(error)

    def begin(self, moment: M) -> M:
        for observer in self.observers:
            try:
                observer.before(moment)
            except Exception as fault:
                self.absorb(fault)
        return moment

    def end(self, moment: Moment, error: BaseException | None = None) -> Exception | None:
        replacement = None
        for observer in self.observers:
            try:
                answer = observer.after(moment) if error is None else observer.raised(moment, error)
                replacement = answer or replacement
            except Exception as fault:
                self.absorb(fault)
        return replacement

    def forget_functions(self) -> None:
        self._functions.clear()

    def _function(self, cls: Any) -> FunctionInfo | None:
        function, known = self._functions.get(id(cls), (None, None))
        if known is None or not (function is None or function.is_current(cls)):
            function = describe(cls)
            self._functions[id(cls)] = function, ref(cls, partial(self._functions.pop, id(cls)))
            if function is not None:
                self.end(FirstSight(cls, function))
        return function

    def before_forward(self, cls: Any, ctx: Any, args: Any, grad_mode: bool, caller: FrameType) -> Forward | None:
        known = self._functions.get(id(cls))
        if (function := self._function(cls) if known is None else known[0]) is None:
            return None
        keep_record(ctx, call := Call(function))
        call.site = site = users_site(caller)
        if function.in_library:
            call.quiet = not self.libraries and (site is None or is_library(site[0].co_filename))
        if function.nested:
            call.layout = args[-1].layout
        call.argument_types, call.argument_ids = [*map(type, args)], [*map(id, args)]
        forward = Forward(call, ctx, args)
        if grad_mode:
            forward.grad_mode, forward.versions = True, versions(args)
            if True in ctx.needs_input_grad:
                call.recording, call.autocast, call.argument_metadata = True, is_autocasting(), _metadata(args)
            if not PLAIN_OR_ATOM.issuperset(call.argument_types) and function.origin == "plain" and not call.quiet:
                forward.takes_objects, forward.held = True, _held_by(args[: len(args) - function.hidden])
        return self.begin(forward)

    def ctx_called_again(self, call: Call, name: str, earlier: Any, tensors: Any, site: Site) -> None:
        if isinstance(earlier, tuple) and {id(one) for one in earlier if one is not None} - set(map(id, tensors)):
            call.discarded = {**call.discarded, name: (call.ctx_calls[name], site)}

    def after_forward(self, forward: Forward) -> Exception | None:
        call, ctx, output = forward.call, forward.ctx, forward.output
        forward.outputs = outputs = output if isinstance(output, tuple) else (output,)
        call.output_types, call.output_ids = [*map(type, outputs)], [*map(id, outputs)]
        forward.returns_objects = not PLAIN_OR_ATOM.issuperset(call.output_types)
        if forward.versions and (now := versions(forward.given)) != forward.versions:
            forward.edited = _edited(forward.versions, now)
        if not (ctx.dirty_tensors is ctx.non_differentiable is ctx.saved_for_forward is None):
            forward.fills_more = True
        if type(saved := ctx.to_save) is tuple:
            call.saved_ids = [*map(id, saved)]
            for entry in saved:
                if entry is not None and (type(entry) not in PLAIN or entry.__dict__):
                    _note_unusual_saved(forward, entry)
        elif saved is not None:
            forward.fills_more = True
        if ctx.__dict__:
            call.ctx_attributes = tuple(ctx.__dict__)
            if call.recording and call.function.direct and not call.quiet:
                forward.kept = kept_on(ctx)
                call.kept_inputs = _kept_inputs(forward)
        return self.end(forward)

    def before_backward(self, ctx: Any, grads: Any, boxed: bool) -> Backward | None:
        call, cls = RECORDS.get(ref(ctx)), class_of(ctx)
        if call is None or not call.function.is_current(cls):
            if (call is None and ref(ctx) in RECORDS) or (function := self._function(cls)) is None:
                return None
            call = call or self._record_late(ctx, function)
            call.function = function
        call.running = backward = Backward(call, ctx, grads)
        call.unpacked_ids, backward.versions, backward.grad_mode = None, versions(grads), torch.is_grad_enabled()
        if boxed:
            backward.boxed = backward.histories
            backward.given = [Hold(grad) if is_tensor(grad) else None for grad in grads]
        if ctx.__dict__ and not call.quiet:
            backward.lent = tuple((path, Hold(tensor)) for path, tensor in kept_on(ctx).items())
        return self.begin(backward)

    def _record_late(self, ctx: Any, function: FunctionInfo) -> Call:
        """For a graph that was built before the debug mode was on."""
        keep_record(ctx, call := Call(function))
        call.layout = vars(ctx).get("_nested_layout")
        call.quiet = function.in_library and not self.libraries
        return call

    def before_jvp(self, ctx: Any, tangents: Any, boxed: bool) -> Jvp | None:
        if (call := record_of(ctx)) is None:
            return None
        call.running, call.unpacked_ids = (jvp := Jvp(call, ctx, tangents)), None
        return self.begin(jvp)

    def saved_read(self, running: Derivative, tensors: tuple[Any, ...], frame: FrameType) -> None:
        call = running.call
        if frame.f_code is call.function.backward.code:
            running.frame = frame
        call.unpacked_ids = [*map(id, tensors)]
        if not call.quiet:
            for position, tensor in enumerate(tensors):
                if tensor is not None:
                    running.lent += ((position, Hold(tensor)),)

    def after_derivative(self, running: Derivative) -> Exception | None:
        call, flags = running.call, running.ctx.needs_input_grad
        from_operator = call.function.origin == "operator"
        note_result(running, running.result, from_operator)
        call.input_count = len(flags)
        if type(running) is Backward:
            if (now := versions(running.given if running.boxed is None else running.grads)) != running.versions:
                running.edited = _edited(running.versions, now)
            for _, hold in running.lent:
                running.edited_lent |= hold.edited() is not None
            _note_wanted(running, flags[:-1] if from_operator else flags)
        return self.end(running)


def note_result(running: Derivative, result: Any, from_operator: bool) -> None:
    """torch.library makes a tuple of the result, with an entry of its own."""
    if from_operator:
        result = result[0] if len(result) == 2 else result[:-1]
    running.results = entries = result if isinstance(result, tuple) else (result,)
    site = None if (frame := running.frame) is None else (frame.f_code, frame.f_lasti)
    running.call.returned = Returned(type(result), [*map(type, entries)], site, _metadata(entries))


def _note_unusual_saved(forward: Forward, entry: object) -> None:
    if is_tensor(entry):
        classes = [base for base in type(entry).__mro__ if base not in Tensor.__mro__]
        forward.call.saved_attributes += (tuple(vars(entry)), *map(vars, classes))
    else:
        forward.fills_more = True


def _edited(earlier: Sequence[int | None], now: Sequence[int | None]) -> list[int]:
    return [index for index, then in enumerate(earlier) if now[index] not in (None, then)]


def _metadata(values: Iterable[Any]) -> list[Metadata]:
    found: list[Metadata] = []
    for value in values:
        if type(value) in PLAIN and not value.is_nested:
            found.append((value.dtype, value.shape))
        else:
            # A subclass may compute its shape in code of its own.
            found.append((value.dtype, None) if is_tensor(value) else None)
    return found


def _note_wanted(backward: Backward, flags: Sequence[bool]) -> None:
    wanted, count = {}, len(flags)
    for index, entry in enumerate(backward.results):
        if entry is not None and (index >= count or not (type(entry) is Tensor or is_tensor(entry))):
            return
        if index < count and flags[index]:
            wanted[index] = entry
            if entry is None:
                backward.absent += (index,)
            elif not (entry.dtype.is_floating_point or entry.dtype.is_complex):
                backward.integral += (index,)
    if len(backward.results) >= count:
        backward.wanted = wanted


def _held_by(args: Sequence[Any]) -> list[Held]:
    direct = set(map(id, args))
    return [
        Held(position, path, id(tensor), tensor.requires_grad)
        for position, argument in enumerate(args)
        if type(argument) not in PLAIN_OR_ATOM
        for path, tensor in tensors_inside(argument)
        if id(tensor) not in direct
    ]


def _kept_inputs(forward: Forward) -> dict[str, KeptInput]:
    dirty = set(map(id, forward.ctx.dirty_tensors or ()))
    inputs = [(position, given) for position, given in enumerate(forward.args) if id(given) not in dirty]
    found = {}
    for path, tensor in forward.kept.items():
        same = [position for position, given in inputs if given is tensor]
        if sharing := same or [position for position, given in inputs if shares_memory(given, tensor)]:
            found[path] = KeptInput(sharing[0], version(tensor), itself=bool(same))
    return found
