"""What happens at each moment of a call. The common case is decided here in a few comparisons; checks do the rest."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from autograd_lint.findings import Finding
from autograd_lint.runtime.call import RECORDS, Call, Returned, remember, users_site
from autograd_lint.runtime.checks import containers, context, edits, escaped_errors, gradients, rejections, returns
from autograd_lint.runtime.checks.rejections import Suspicion
from autograd_lint.runtime.checks.second_order import SecondOrder
from autograd_lint.runtime.diagnosis import Hazard
from autograd_lint.runtime.paths import is_library
from autograd_lint.runtime.reporter import Reporter
from autograd_lint.runtime.subject import Subject, backward_entry, subject_of
from autograd_lint.runtime.tensors import (
    PLAIN,
    PLAIN_OR_ATOM,
    Tracked,
    is_inexact,
    is_tensor,
    kept_on,
    members,
    track,
    version,
)

_C: Any = torch._C
_NONE = type(None)
_SAVEABLE = PLAIN | {_NONE}
# The position and version of each trainable input, and the tensors that the other arguments hold.
BeforeForward = tuple[list[tuple[int, int | None]], list[containers.Held] | None]
# The version of each incoming gradient, and the tensors kept on ctx.
BeforeBackward = tuple[list[int | None], Sequence[Tracked]]


class Watcher:
    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter
        self.second_order = SecondOrder()
        self.suspicions: deque[Suspicion] = deque(maxlen=8)
        # On each thread, the call whose backward returned last: the one that torch is about to judge.
        self.returning: dict[int, Call] = {}
        # Given the class, the record and forward's arguments before each call, when --verify is on.
        self.verify: Callable[[Any, Call, tuple[Any, ...]], None] | None = None
        self.libraries = False
        self._finds_nan = "AGL113" in reporter.settings.codes
        self._subjects: dict[int, tuple[Subject | None, weakref.ref[Any]]] = {}

    def forget_subjects(self) -> None:
        self._subjects.clear()

    def subject(self, cls: Any) -> Subject | None:
        if (known := self._subjects.get(id(cls))) is not None:
            subject = known[0]
            if subject is None or subject.backward_entry is backward_entry(cls, subject.kind):
                return subject
        subject = subject_of(cls)
        self._subjects[id(cls)] = subject, weakref.ref(cls, partial(self._subjects.pop, id(cls)))
        if subject and subject.kind == "plain" and not subject.nested:
            self.reporter.hazards([Hazard(("apply", subject.key), partial(gradients.apply_returns_nothing, cls))])
        return subject

    def before_forward(
        self, cls: Any, ctx: Any, given: tuple[Any, ...], grad_mode: bool, caller: FrameType | None
    ) -> tuple[Call, tuple[Any, ...], BeforeForward] | None:
        if (subject := self.subject(cls)) is None:
            return None
        args = given if subject.has_setup else given[1:]
        call = Call(subject)
        call.site = site = users_site(caller)
        call.argument_types = types = tuple(map(type, args))
        call.argument_ids = tuple(map(id, args))
        call.quiet = subject.in_library and not self.libraries and (site is None or is_library(site[0].co_filename))
        if subject.nested:
            call.layout = args[-1].layout
        remember(ctx, call)
        if subject.counts:
            for watch in self.reporter.watches:
                watch.calls += 1
                watch.functions.add(subject.identity)
        versions: list[tuple[int, int | None]] = []
        held = None
        if grad_mode:
            for position, needed in enumerate(ctx.needs_input_grad):
                if needed:
                    versions.append((position, version(args[position])))
                    if args[position].dtype.is_complex:
                        call.complex_inputs += (position,)
            call.recording = bool(versions)
            call.autocast = _C._is_any_autocast_enabled()
            if not PLAIN_OR_ATOM.issuperset(types) and subject.kind == "plain" and not call.quiet:
                held = containers.held_by(args[: len(args) - subject.hidden])
        if self.verify is not None:
            self.verify(cls, call, given)
        return call, args, (versions, held)

    def ctx_called(self, call: Call, name: str, earlier: object, tensors: tuple[Any, ...], caller: FrameType) -> None:
        if (site := users_site(caller)) is not None:
            if earlier is not None:
                self.reporter.hazards(context.repeated_call(call, name, earlier, tensors, site))
            call.ctx_calls[name] = site

    def after_forward(
        self, call: Call, ctx: Any, args: tuple[Any, ...], output: Any, before: BeforeForward
    ) -> Exception | None:
        """After setup_context, if there is one. It returns the exception to raise, if torch is about to raise one."""
        subject, (versions, held) = call.subject, before
        outputs = output if isinstance(output, tuple) else (output,)
        call.output_ids = tuple(map(id, outputs))
        call.output_types = types = tuple(map(type, outputs))
        saved = ctx.to_save
        ordinary = saved is None or (type(saved) is tuple and _SAVEABLE.issuperset(map(type, saved)))
        if not ordinary or ctx.dirty_tensors is not None or ctx.non_differentiable is not None:  # noqa: SIM102
            if suspicion := rejections.suspect(call, ctx, outputs):
                return self._suspect(suspicion, call)
        if subject.kind == "vmapped" and not PLAIN_OR_ATOM.issuperset(types[:-1]):
            self._suspect_leak(call, outputs)
        if call.recording:
            if saved:
                _note_saved(call, saved, ordinary)
            if attributes := ctx.__dict__:
                call.ctx_attributes = tuple(attributes)
                if "apply" in attributes:
                    self._suspect(Suspicion("not callable", partial(rejections.reserved_name, call, "apply")), call)
            if len(outputs) > 1 and subject.ignores_a_gradient and subject.mapped and not call.quiet:
                ctx.register_prehook(partial(_note_used_outputs, call))
        if call.quiet or not subject.direct:
            return None
        report = self.reporter.hazards
        if held is not None:
            report(containers.hidden_inputs(call, args[: len(args) - subject.hidden], held, outputs))
        if not call.recording:
            return None
        if edited := [position for position, seen in versions if version(args[position]) != seen]:
            report(edits.undeclared_edits(call, ctx, args, edited, outputs))
        if held or call.ctx_attributes or not PLAIN_OR_ATOM.issuperset(types):
            constant = set(map(id, ctx.non_differentiable or ()))
            live = [t for t in outputs if is_tensor(t) and is_inexact(t) and id(t) not in constant]
            report(context.kept_tensors(call, ctx, args, live))
            if held:
                report(containers.stored_outputs(call, args, held, live))
            if subject.kind == "plain":
                report(containers.hidden_outputs(call, output, outputs, live))
        return None

    def _suspect(self, suspicion: Suspicion, call: Call) -> Exception | None:
        if error := rejections.rehearse(suspicion, call.recording):
            return self.reporter.error(suspicion.explain(), error)
        self.suspicions.append(suspicion._replace(mistake=None))
        return None

    def _suspect_leak(self, call: Call, outputs: Sequence[Any]) -> None:
        inner = [member for output in outputs if is_tensor(output) for _, member in members(output)]
        if any(is_tensor(member) and _C._functorch.is_batchedtensor(member) for member in inner):
            self.suspicions.append(
                Suspicion(escaped_errors.UNBATCHABLE, partial(escaped_errors.generated_rule, call, None))
            )

    def before_backward(self, ctx: Any, grads: tuple[Any, ...]) -> tuple[Call, BeforeBackward] | None:
        if (call := RECORDS.get(id(ctx))) is None:
            if id(ctx) in RECORDS or (subject := self.subject(ctx._forward_cls)) is None:
                return None
            # Its graph was built before the debug mode was on.
            call = Call(subject)
            call.layout = vars(ctx).get("_nested_layout")
            call.quiet = subject.in_library and not self.libraries
        elif call.subject.backward_entry is not backward_entry(ctx._forward_cls, call.subject.kind):
            call.subject = self.subject(ctx._forward_cls) or call.subject
        if call.site is None:
            remember(ctx, call)
        call.reads, call.unpacked_ids = [], None
        kept = [track(path, tensor) for path, tensor in kept_on(ctx)] if call.keeps_tensors else ()
        return call, ([None if grad is None else version(grad) for grad in grads], kept)

    def saved_read(self, call: Call, tensors: tuple[Any, ...], frame: FrameType) -> None:
        # The frame holds only what backward has not let go of, and afterwards tells which `return` it took.
        if frame.f_code is call.subject.backward.code:
            call.frame = frame
        call.unpacked_ids = tuple(map(id, tensors))
        if not call.quiet:
            call.unpacked = [*call.unpacked, *(track(n, t) for n, t in enumerate(tensors) if t is not None)]

    def after_backward(self, call: Call, ctx: Any, grads: tuple[Any, ...], result: Any, before: BeforeBackward) -> None:
        subject, (versions, kept) = call.subject, before
        results = note_returned(call, result, strip=subject.kind == "operator")
        self.returning[threading.get_ident()] = call
        report, key = self.reporter.hazards, subject.key
        silent = not call.quiet and subject.mapped
        flags = ctx.needs_input_grad
        call.input_count = len(flags)
        absent = []
        for index, (entry, needed) in enumerate(zip(results, flags, strict=False)):
            if entry is None:
                if needed:
                    absent.append(index)
            elif not isinstance(entry, Tensor):
                return
            elif needed and not entry.dtype.is_floating_point:
                if entry.dtype.is_complex:
                    call.complex_slots += (index,)
                elif silent:
                    report(
                        [Hazard(("AGL111", key, index), partial(gradients.integer_gradient, call, index, entry.dtype))]
                    )
        if not silent:
            return
        for output, seen in enumerate(versions):
            if seen is not None and version(grads[output]) != seen:
                report([Hazard(("AGL405", key, output), partial(edits.edited_gradient, call, output))])
        if call.unpacked or kept:
            report(edits.edited_saved(call, [*call.unpacked, *kept], results))
        if call.kept_inputs:
            report(context.inputs_on_ctx(call, ctx, kept, context.edited_since_forward(call, kept)))
        if call.unpacked_ids is not None and len(call.unpacked_ids) == 1:
            report(gradients.saved_as_tensor(call))
        needed = len(flags) - (subject.kind == "operator")
        if len(results) != needed:
            # torch is about to raise, unless the surplus is all None.
            if len(results) < needed or any(entry is not None for entry in results[needed:]):
                return
            if subject.is_operator and len(results) > len(subject.operator_arguments):
                entries, count = tuple(map(type, results)), len(subject.operator_arguments)
                report([Hazard(("AGL102", key), partial(returns.too_many, call, entries, count, tolerated=True))])
        if absent:
            report(gradients.missing(call, absent, grads, results))
        if subject.ignores_a_gradient:
            report(gradients.ignored(call, grads, results))
        if self._finds_nan and subject.direct:
            report(gradients.not_finite(call, grads, results))
        if torch.is_grad_enabled() and subject.direct and call.site:
            self.second_order.after_backward(call, ctx, grads)

    def after_jvp(self, call: Call, result: Any) -> None:
        results = note_returned(call, result)
        if len(results) != len(call.output_ids) or isinstance(result, list):
            explain: Callable[[], Finding | None] = partial(returns.tangent_count, call, len(call.output_ids))
            self.suspicions.append(Suspicion("number of forward gradients|expected Variable or None", explain))


def note_returned(call: Call, result: Any, strip: bool = False) -> tuple[Any, ...]:
    """`strip`: torch.library has made a tuple of the result, and added an entry of its own."""
    if strip:
        result = result[0] if len(result) == 2 else result[:-1]
    results = result if isinstance(result, tuple) else (result,)
    site = None if call.frame is None else (call.frame.f_code, call.frame.f_lasti)
    call.returned = Returned(
        type(result), tuple(map(type, results)), site, len(result) if type(result) is list else None
    )
    return results


def _note_saved(call: Call, saved: tuple[Any, ...], plain: bool) -> None:
    call.saved_ids = tuple(map(id, saved))
    for tensor in saved:
        if tensor is not None and (tensor.__dict__ or not plain):
            classes = [base for base in type(tensor).__mro__ if base not in Tensor.__mro__]
            call.saved_attributes = (*call.saved_attributes, tuple(vars(tensor)), *map(vars, classes))


def _note_used_outputs(call: Call, grads: tuple[Any, ...]) -> None:
    """A node's pre-hook sees None for an unused output, where backward is given zeros."""
    call.used_outputs = tuple(grad is not None for grad in grads)
