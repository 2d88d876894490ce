"""A closer look at a call that the Watcher found out of the ordinary: which checks apply to it."""

import linecache
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from autograd_lint.findings import Finding
from autograd_lint.runtime.bytecode import Site
from autograd_lint.runtime.call import Call
from autograd_lint.runtime.checks import (
    containers,
    context,
    dropped,
    edits,
    escaped_errors,
    gradients,
    rejections,
    returns,
)
from autograd_lint.runtime.checks.rejections import Suspicion
from autograd_lint.runtime.checks.second_order import SecondOrder
from autograd_lint.runtime.diagnosis import Hazard
from autograd_lint.runtime.guard import Guard
from autograd_lint.runtime.reporter import Reporter
from autograd_lint.runtime.subject import Subject
from autograd_lint.runtime.tensors import (
    PLAIN,
    Tracked,
    is_inexact,
    is_tensor,
    kept_on,
    members,
    track,
    versions,
)

_C: Any = torch._C
# The version of each input; and the tensors that the other arguments hold.
BeforeForward = tuple[list[int | None], list[containers.Held] | None]
# The version of each incoming gradient; and the tensors kept on ctx.
BeforeBackward = tuple[list[int | None], Sequence[Tracked]]


class Inspector:
    def __init__(self, reporter: Reporter, guard: Guard) -> None:
        self._reporter = reporter
        # A check does its work as its hazards are drawn, so each has the guard to itself.
        self._report = partial(guard.run, reporter.hazards)
        self._guarded = guard.run
        # The last call that hid trainable tensors from autograd, and so made no graph.
        self.graphless: Callable[[], Finding] | None = None
        self.second_order = SecondOrder()
        self.suspicions: deque[Suspicion] = deque(maxlen=8)

    def first_sight(self, cls: Any, subject: Subject) -> None:
        # The class may come of a file that was edited and loaded again.
        linecache.checkcache(subject.backward.path)
        subject.finds_nan = self._reporter.wants("AGL113", subject.backward.path)
        if subject.kind == "plain" and not subject.nested:
            self._report([Hazard(("apply", subject.key), partial(gradients.apply_returns_nothing, cls))])

    def repeated_call(self, call: Call, name: str, earlier: object, tensors: tuple[Any, ...], site: Site) -> None:
        self._report(context.repeated_call(call, name, earlier, tensors, site))

    def held(self, call: Call, args: tuple[Any, ...]) -> list[containers.Held] | None:
        subject = call.subject
        return containers.held_by(args[: len(args) - subject.hidden]) if subject.kind == "plain" else None

    def after_forward(
        self, call: Call, ctx: Any, args: tuple[Any, ...], output: Any, before: BeforeForward | None, usual: bool
    ) -> Exception | None:
        """`usual`: only an edit or a held tensor can be amiss. It returns the exception to raise, if torch will."""
        subject, (earlier, held) = call.subject, before or ((), None)
        states = enumerate(zip(earlier, versions(args), ctx.needs_input_grad, strict=False))
        edited = [position for position, (then, now, trainable) in states if trainable and then != now]
        if earlier and call.recording:
            self._report(edits.through_data(call, subject.forward, ("AGL404",)))
        if usual and held is None and not edited:
            return None
        outputs = output if isinstance(output, tuple) else (output,)
        if suspicion := rejections.suspect(call, ctx, outputs):
            error = rejections.rehearse(suspicion, call.recording)
            if error and (diagnosis := self._reporter.error(suspicion.explain(), error)):
                return diagnosis
            self.suspicions.append(suspicion._replace(mistake=None))
            return None
        if subject.kind == "vmapped" and _leaks_a_batched_tensor(outputs):
            explain = partial(escaped_errors.generated_rule, call, None)
            self.suspicions.append(Suspicion(escaped_errors.UNBATCHABLE, explain))
        if call.recording:
            _note_saved_attributes(call, ctx.to_save or ())
            if "apply" in call.ctx_attributes:
                self.suspicions.append(Suspicion("not callable", partial(rejections.reserved_name, call, "apply")))
        if subject.direct and not call.quiet:
            self._forward_hazards(call, ctx, args, output, held, edited)
        return None

    def _forward_hazards(
        self, call: Call, ctx: Any, args: Any, output: Any, held: list[containers.Held] | None, edited: list[int]
    ) -> None:
        subject = call.subject
        outputs = output if isinstance(output, tuple) else (output,)
        if held is not None:
            self._report(containers.hidden_inputs(call, args[: len(args) - subject.hidden], held, outputs))
        if not call.recording:
            self.graphless = containers.first_hidden(call, args, held or []) or self.graphless
            return
        self._report(edits.undeclared_edits(call, ctx, args, edited, outputs))
        constant = set(map(id, ctx.non_differentiable or ()))
        live = [t for t in outputs if is_tensor(t) and is_inexact(t) and id(t) not in constant]
        self._report(context.kept_tensors(call, ctx, args, live))
        if held:
            self._report(containers.stored_outputs(call, args, held, live))
        if subject.kind == "plain":
            self._report(containers.hidden_outputs(call, output, outputs, live))

    def kept(self, ctx: Any) -> list[Tracked]:
        return [track(path, tensor) for path, tensor in kept_on(ctx)]

    def after_backward(
        self, call: Call, ctx: Any, grads: Any, results: tuple[Any, ...], before: BeforeBackward | None, usual: bool
    ) -> None:
        """`usual`: there is nothing to say of the results."""
        if before is not None and call.subject.mapped:
            self._edits_in_backward(call, ctx, grads, results, before)
            if torch.is_grad_enabled() and call.subject.direct and call.argument_ids:
                self._guarded(self.second_order.after_backward, call, ctx, results)
        if not usual:
            self._results(call, ctx, grads, results)

    def _results(self, call: Call, ctx: Any, grads: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        pairs = list(zip(results, ctx.needs_input_grad, strict=False))
        if not all(entry is None or is_tensor(entry) for entry, _ in pairs):
            return
        given = {index: entry for index, (entry, needed) in enumerate(pairs) if needed}
        call.complex_slots = returns.complex_for_real(call, ctx, given)
        if call.quiet or not call.subject.mapped:
            return
        self._report(gradients.integers(call, given))
        self._report(gradients.saved_as_tensor(call))
        subject = call.subject
        needed = call.input_count - (subject.kind == "operator")
        if len(results) < needed or any(entry is not None for entry in results[needed:]):
            # torch is about to raise.
            return
        if subject.is_operator and len(results) > (count := len(subject.operator_arguments)):
            explain = partial(returns.too_many, call, tuple(map(type, results)), count, tolerated=True)
            self._report([Hazard(("AGL102", subject.key), explain)])
        if absent := [index for index, entry in given.items() if entry is None]:
            self._report(dropped.missing(call, ctx, absent, results))
        if subject.ignores_a_gradient:
            self._report(gradients.ignored(call, ctx.needs_input_grad, grads, results))
        if subject.finds_nan and subject.direct:
            self._report(gradients.not_finite(call, grads, results))

    def _edits_in_backward(
        self, call: Call, ctx: Any, grads: tuple[Any, ...], results: tuple[Any, ...], before: BeforeBackward
    ) -> None:
        earlier, kept = before
        changed = [output for output, now in enumerate(versions(grads)) if now not in (None, earlier[output])]
        self._report(edits.edited_gradients(call, grads, changed))
        self._report(edits.through_data(call, call.subject.backward, ("AGL209", "AGL405")))
        # What backward has taken off ctx is its own, unless the caller lent it.
        shared = {*call.kept_inputs, *dict(kept_on(ctx))}
        staying = [entry for entry in kept if entry[0] in shared]
        self._report(edits.edited_saved(call, [*(call.unpacked or ()), *staying], results))
        if call.kept_inputs:
            self._report(context.inputs_on_ctx(call, ctx, kept, context.edited_since_forward(call, kept)))

    def after_jvp(self, call: Call, result: Any) -> None:
        entries = call.note_result(result)
        if call.returned and (len(entries) != len(call.output_ids) or not all(map(is_tensor, entries))):
            pattern = r"number of forward gradients|expected Variable or None|new_grad_base|new_grad\.defined"
            self.suspicions.append(Suspicion(pattern, partial(returns.tangents, call, call.returned)))


def _leaks_a_batched_tensor(outputs: Sequence[Any]) -> bool:
    wrappers = [output for output in outputs if is_tensor(output) and type(output) not in PLAIN]
    inner = [member for wrapper in wrappers for _, member in members(wrapper)]
    return any(is_tensor(member) and _C._functorch.is_batchedtensor(member) for member in inner)


def _note_saved_attributes(call: Call, saved: tuple[Any, ...]) -> None:
    for tensor in saved:
        if tensor is not None and (tensor.__dict__ or type(tensor) not in PLAIN):
            classes = [base for base in type(tensor).__mro__ if base not in Tensor.__mro__]
            call.saved_attributes = (*call.saved_attributes, tuple(vars(tensor)), *map(vars, classes))
