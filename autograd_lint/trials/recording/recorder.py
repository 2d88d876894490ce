"""What is done at each moment of a real call."""

import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from autograd_lint.torch_compat.dispatch import is_traced
from autograd_lint.torch_compat.modes import is_in_transform
from autograd_lint.trials.checks.precision import NOT_FINITE_ADVICE
from autograd_lint.trials.errors import Unchecked, headline, is_out_of_memory
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.recording.kinds import Kind, kind_of
from autograd_lint.trials.recording.ledger import Ledger
from autograd_lint.trials.recording.non_finite import Backlog, Totals, is_on_host, not_finite, totals
from autograd_lint.trials.recording.record import Draft, Invocation, Record

# Bytes of host memory for all records. Further kinds stop at half of it and later calls at a quarter, so that a
# Function that comes late still has room for its first.
HOST_BUDGET = 2**32


class Prepared(NamedTuple):
    invocation: Invocation
    # As the invocation takes them; and as autograd sees them, flat and in the order of backward's results.
    arguments: Sequence[Any]
    seen: Sequence[Any]


class Recorder:
    def __init__(self) -> None:
        self.backlog = Backlog()
        self._lock = threading.Lock()
        self._ledgers: set[Ledger] = set()

    def begin(
        self, ledger: Ledger, arguments: Sequence[Any], context: Hashable, prepare: Callable[[], Prepared]
    ) -> "Visit | None":
        """For a call that needs a gradient. `context` is what tells its kind besides the arguments."""
        if is_in_transform() or is_traced():
            where = "inside a torch.func transform" if is_in_transform() else "while traced, or under a dispatch mode"
            ledger.obstacle = f"it ran {where}"
            return None
        kind = kind_of(arguments, context)
        with self._lock:
            is_wanted = ledger.wants(kind)
        return Visit(self, ledger, kind, self._record(ledger, kind, prepare) if is_wanted else None)

    def _record(self, ledger: Ledger, kind: Kind, prepare: Callable[[], Prepared]) -> Record | None:
        invocation, arguments, seen = prepare()
        share = 4 if ledger.has_record(kind) else 2 if ledger.has_record() else 1
        try:
            draft = Draft(arguments)
            used = sum(record.size for one in list(self._ledgers) for _, record in one.waiting)
            if used + draft.size > HOST_BUDGET // share:
                raise Unchecked(f"its copies do not fit in the {HOST_BUDGET // 2**30} GiB of host memory for records")
            record = Record(invocation, draft, seen)
        except Unchecked as reason:
            ledger.unrecorded[kind] = str(reason)
            return None
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            ledger.unrecorded[kind] = "there was no memory for its copies"
            return None
        self._ledgers.add(ledger)
        return record


class Visit:
    """One real call, from its forward until its graph is freed. It holds none of the program's tensors."""

    def __init__(self, recorder: Recorder, ledger: Ledger, kind: Kind, record: Record | None) -> None:
        self._backlog, self._ledger, self._record = recorder.backlog, ledger, record
        self.kind, self.is_recorded = kind, record is not None
        self._outputs: Totals = None
        self._boxed_totals: Totals = None

    def ended_early(self, method: str, error: BaseException | None) -> None:
        """Without an error, if it was only interrupted."""
        if error is not None:
            self._ledger.blemish = f"in a real call, {method} raised {headline(error)}"
        if self._record is not None:
            self._record.after_backward(())
            self._record = None

    def after_forward(
        self, seen: Sequence[Any], output: Any, dirty: Collection[int], constant: Collection[int]
    ) -> None:
        """With the ids of the inputs that are marked dirty, and of the outputs that are marked non-differentiable."""
        if self._record is not None:
            self._witness(self._record.after_forward(seen, output, dirty))
            self._ledger.add(self.kind, self._record)
        outputs = output if isinstance(output, tuple) else (output,)
        self._outputs = totals([None if id(one) in constant else one for one in outputs])
        if is_on_host(self._outputs):
            self._read_outputs()
        else:
            self._backlog.add(self._read_outputs)

    def _read_outputs(self) -> None:
        if "NaN" in not_finite(self._outputs).values():
            self._ledger.blemish = "a real call gave NaN"

    def before_backward(self, incoming: Sequence[Any], *, is_boxed: bool) -> None:
        if is_in_transform() or is_traced():
            return
        self._ledger.is_differentiated_twice |= torch.is_grad_enabled()
        if self._record is not None:
            self._record.before_backward(incoming, may_hold=not is_boxed)
        # A boxed backward frees them as it goes.
        self._boxed_totals = totals(incoming) if is_boxed else None

    def after_backward(
        self, incoming: Sequence[Any] | None, results: Sequence[Any], name: Callable[[int], str]
    ) -> None:
        """`incoming` is None if they were boxed. `results` has None for each input that needs no gradient."""
        if self._record is not None:
            self._witness(self._record.after_backward(results))
            self._record = None
        if is_in_transform() or is_traced() or self._outputs is None:
            return
        gradients = totals(results)
        if is_on_host(gradients) and not not_finite(gradients):
            return
        reading = partial(
            self._read_gradients, self._boxed_totals if incoming is None else totals(incoming), gradients, name
        )
        if is_on_host(gradients):
            reading()
        else:
            self._backlog.add(reading)

    def _read_gradients(self, incoming: Totals, gradients: Totals, name: Callable[[int], str]) -> None:
        spoilt = not_finite(gradients)
        if not spoilt or incoming is None or not_finite(incoming) or not_finite(self._outputs):
            return
        position, what = next(iter(spoilt.items()))
        text = f"the gradient for `{name(position)}` had {what} in a real call, where the incoming gradient was finite"
        self._witness(Fault("AGL113", text, NOT_FINITE_ADVICE, position=position))

    def _witness(self, fault: Fault | None) -> None:
        if fault is not None and fault.code not in self._ledger.unwanted:
            self._ledger.witnessed.setdefault(fault.code, (self.kind, fault))
