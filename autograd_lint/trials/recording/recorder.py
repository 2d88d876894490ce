"""What is done at each step of a real call. Whatever a verdict depends on is saved at once."""

import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from autograd_lint.torch_compat.dispatch import is_traced
from autograd_lint.torch_compat.modes import is_in_transform
from autograd_lint.trials.checks.precision import NOT_FINITE_ADVICE
from autograd_lint.trials.errors import ForwardRaised, Inconclusive, headline, is_out_of_memory
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.recording.history import FunctionHistory, RecordedCall
from autograd_lint.trials.recording.non_finite import Backlog, Totals, is_on_host, not_finite, totals
from autograd_lint.trials.recording.record import Invocation, RecordWriter
from autograd_lint.trials.recording.sampling import Sampler
from autograd_lint.trials.recording.signatures import CallSignature, layer_of, signature_of
from autograd_lint.trials.recording.store import RecordStore
from autograd_lint.trials.serialization.pickling import RecordTooLarge
from autograd_lint.trials.worker.environment import Environment

# The shares of the store's budget at which repeats and further distinct calls stop, so that a Function that comes
# late still has room for its first.
_SHARE_OF_REPEATS, _SHARE_OF_DISTINCT = 0.25, 0.75


class FunctionRecorder:
    """Records the calls of one Function in one process."""

    def __init__(self, history: FunctionHistory, store: RecordStore) -> None:
        self.history, self.store, self.backlog = history, store, Backlog()
        self._sampler = Sampler(history.budget)
        self._environment: Environment | None = None
        self._lock = threading.RLock()
        self.save()

    def save(self) -> None:
        # With a full disk, the verdict says that the process ended before its calls were saved.
        with self._lock, suppress(OSError):
            self.store.save(self.history)

    def finish(self) -> None:
        """Look at the results that are still on an accelerator, and save the final counts."""
        self.backlog.clear()
        self.history.has_unread_results = False
        self.save()

    def note(self, **facts: object) -> None:
        """Set fields of the history that are not set yet."""
        if new := {name: value for name, value in facts.items() if not getattr(self.history, name)}:
            vars(self.history).update(new)
            self.save()

    def observe(self, fault: Fault | None, call: RecordedCall | None) -> None:
        """Keep a fault that a real call has shown."""
        if fault is not None and fault.code not in {*self.history.unwanted, *self.history.observed}:
            with self._lock:
                self.history.observed[fault.code] = fault, call
            self.save()

    def read_later(self, reading: Callable[[], None]) -> None:
        self.note(has_unread_results=True)
        self.backlog.add(reading)

    def begin(
        self, arguments: Sequence[Any], context: Hashable, invocation: Callable[[], Invocation]
    ) -> "ActiveCall | None":
        """Take note of a call that needs a gradient. `context` is what tells calls apart besides their arguments."""
        if is_in_transform() or is_traced():
            where = "inside a torch.func transform" if is_in_transform() else "while traced, or under a dispatch mode"
            self.note(obstacle=f"it ran {where}")
            return None
        signature, history = signature_of(arguments, context), self.history
        with self._lock:
            history.calls += 1
            is_wanted = self._sampler.wants(signature, layer_of(arguments)) and not self.store.is_closed
            is_new = signature not in history.distinct and signature in self._sampler.counts
            if is_new:
                history.distinct.add(signature)
        if is_wanted:
            return ActiveCall(self, signature, self._write(signature, invocation()))
        if is_new:
            self.note(why_unrecorded="there were too many, so the extremes and a spread were chosen")
            if len(history.distinct).bit_count() == 1:
                self.save()
        return ActiveCall(self, signature, None)

    def forget(self, signature: CallSignature) -> None:
        """Take back a call that forward has turned down on purpose, as in a test of its checks on arguments."""
        with self._lock:
            self.history.calls -= 1
            if self._sampler.forget(signature):
                self.history.distinct.discard(signature)

    def add(self, call: RecordedCall) -> None:
        with self._lock:
            self._sampler.note_record(call.signature)
            self.history.records.append(call)
        self.save()

    def _write(self, signature: CallSignature, invocation: Invocation) -> RecordWriter | None:
        is_repeat = self._sampler.is_recorded(signature)
        share = _SHARE_OF_REPEATS if is_repeat else _SHARE_OF_DISTINCT if self.history.records else 1
        # One object serves all the records for which nothing has changed, and is saved once.
        if (environment := Environment.present()) != self._environment or self._environment is None:
            self._environment = environment
        try:
            return RecordWriter(invocation, self.store.new_path(), self.store.room(share), self._environment)
        except RecordTooLarge:
            reason = f"its record does not fit on the disk, or in the {self.store.budget / 2**30:g} GiB for all records"
        except (Inconclusive, OSError) as error:
            reason = str(error) if isinstance(error, Inconclusive) else f"its record could not be written: {error}"
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            reason = "there was no memory to record it"
        if not is_repeat:
            self.note(why_unrecorded=reason)
        return None


class ActiveCall:
    """One real call, from its forward until its graph is freed. It holds none of the program's tensors."""

    def __init__(self, recorder: FunctionRecorder, signature: CallSignature, writer: RecordWriter | None) -> None:
        self._recorder, self._signature, self._writer = recorder, signature, writer
        self._recorded = None if writer is None else RecordedCall(writer.file, signature)
        self._outputs: Totals = None
        self._boxed_totals: Totals = None

    def ended_early(self, method: str, error: BaseException | None) -> None:
        """Take note that a method raised `error`, or was only interrupted if that is None."""
        refusal = ForwardRaised()
        refusal.__cause__ = error
        if method == "forward" and refusal.is_deliberate:
            self._recorder.forget(self._signature)
        elif error is not None:
            self._recorder.note(anomaly=f"in a real call, {method} raised {headline(error)}")
        if self._writer is not None:
            self._writer.after_backward(())
            self._writer = None

    def after_forward(
        self,
        seen: Sequence[Any],
        output: Any,
        dirty: Collection[int],
        constant: Collection[int],
        origin: Callable[[], object],
    ) -> None:
        """Take note of forward's results, given the ids of the tensors it marked dirty and non-differentiable."""
        if self._writer is not None and self._recorded is not None:
            fault = self._writer.after_forward(seen, output, dirty)
            self._recorded.origin = origin()
            self._recorder.add(self._recorded)
            self._recorder.observe(fault, self._recorded)
        outputs = output if isinstance(output, tuple) else (output,)
        self._outputs = totals([None if id(one) in constant else one for one in outputs])
        if is_on_host(self._outputs):
            self._read_outputs()
            # No sum stays behind, for a test that counts the live tensors to find.
            self._outputs = None if self._outputs is None or not_finite(self._outputs) else {}
        else:
            self._recorder.read_later(self._read_outputs)

    def _read_outputs(self) -> None:
        if "NaN" in not_finite(self._outputs).values():
            self._recorder.note(anomaly="a real call gave NaN")

    def before_backward(self, incoming: Sequence[Any], *, is_boxed: bool) -> None:
        if is_in_transform() or is_traced():
            return
        if torch.is_grad_enabled():
            self._recorder.note(is_differentiated_twice=True)
        if self._writer is not None and not self._recorder.store.is_closed:
            with suppress(OSError):
                self._writer.before_backward(incoming, self._recorder.store.room(), may_hold=not is_boxed)
        # A boxed backward frees them as it goes.
        self._boxed_totals = totals(incoming) if is_boxed else None

    def after_backward(
        self, incoming: Sequence[Any] | None, results: Sequence[Any], name: Callable[[int], str]
    ) -> None:
        """Take note of backward's results, with None for a frozen input. `incoming` is None if they were boxed."""
        if self._writer is not None:
            self._recorder.observe(self._writer.after_backward(results), self._recorded)
            self._writer = None
            # For the time that backward took.
            self._recorder.save()
        boxed, self._boxed_totals = self._boxed_totals, None
        if is_in_transform() or is_traced() or self._outputs is None:
            return
        gradients = totals(results)
        if is_on_host(gradients) and not not_finite(gradients):
            return
        reading = partial(self._read_gradients, boxed if incoming is None else totals(incoming), gradients, name)
        if is_on_host(gradients):
            reading()
        else:
            self._recorder.read_later(reading)

    def _read_gradients(self, incoming: Totals, gradients: Totals, name: Callable[[int], str]) -> None:
        spoilt = not_finite(gradients)
        if not spoilt or incoming is None or not_finite(incoming) or not_finite(self._outputs):
            return
        position, what = next(iter(spoilt.items()))
        text = f"the gradient for `{name(position)}` had {what} in a real call, where the incoming gradient was finite"
        self._recorder.observe(Fault("AGL113", text, NOT_FINITE_ADVICE, position=position), self._recorded)
