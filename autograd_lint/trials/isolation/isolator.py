"""What keeps one replay from affecting the next, and, in the caller's own process, from affecting the caller."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn, Protocol

import torch
from torch import Tensor

from autograd_lint.torch_compat.dispatch import eager_only
from autograd_lint.trials.errors import Refused
from autograd_lint.trials.isolation.ambient_state import RandomState
from autograd_lint.trials.isolation.kept_tensors import KeptTensors
from autograd_lint.trials.isolation.side_effects import COMMUNICATES, SideEffectMode, communicates
from autograd_lint.trials.sandbox.audit import reporting_refusals


class ResettableState(Protocol):
    """Python objects whose state can be put back, and the tensors among them."""

    # Each puts one object back, and says whether it had changed. `generators` are those of random generators.
    undoers: list[Callable[[], bool]]
    generators: set[Callable[[], bool]]
    tensors: list[Tensor]


class Isolator:
    """Puts back the random state and the tensors that replays write to. In the worker, it resets Python state too."""

    def __init__(self, *, may_communicate: bool = False) -> None:
        # Whether this is the worker, where nothing that a replay does reaches the program.
        self.is_isolated = False
        # Whether the last replay that was looked at changed anything outside its arguments, or a generator there.
        self.changes_state = self.draws_privately = False
        # The trainable tensors outside the arguments that replays have used, by id.
        self.used: dict[int, Tensor] = {}
        self.may_communicate = may_communicate
        self._state: ResettableState | None = None
        self._tensors = KeptTensors()
        self._usual_undoers: list[Callable[[], bool]] = []
        self._refusal: str | None = None

    @contextmanager
    def entered(self, devices: Iterable[torch.device]) -> Iterator[None]:
        """Enclose all the replays of a call. Afterwards the random state and the written tensors are as they were."""
        with ExitStack() as stack:
            stack.callback(RandomState(devices).restore)
            stack.callback(self.restore, thoroughly=True)
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            yield

    @contextmanager
    def isolated(self, state: ResettableState) -> Iterator[None]:
        """In the worker, also reset after each replay its copy of the program's Python state."""
        self.is_isolated = True
        self._state = state
        self._tensors.keep_reachable(self._state.tensors)
        # On one thread, the modes and the watchdog see backward too.
        with reporting_refusals(self.refuse), torch.autograd.set_multithreading_enabled(False), eager_only():
            yield

    def side_effect_mode(self) -> SideEffectMode:
        return SideEffectMode(self._note_use, self._tensors.keep, self._note_foreign)

    def refuse(self, reason: str) -> NoReturn:
        self._refusal = reason
        raise Refused(reason)

    def raise_refusal(self) -> None:
        """Raise the last refusal again, since the Function may have caught it or turned it into another exception."""
        reason, self._refusal = self._refusal, None
        if reason:
            raise Refused(reason)

    def restore(self, *, thoroughly: bool) -> None:
        """Undo a replay's changes. Looking at everything is slow, so most undo only what earlier ones changed."""
        undoers = self._usual_undoers
        if thoroughly:
            undoers = [*(self._state.undoers if self._state else ()), *self._tensors.undoers]
        with torch.no_grad():
            needed = [undo for undo in undoers if undo()]
        if thoroughly:
            self._usual_undoers = list(dict.fromkeys([*self._usual_undoers, *needed]))
            self.changes_state = bool(needed)
            self.draws_privately = self._state is not None and not self._state.generators.isdisjoint(needed)

    def _note_use(self, tensor: Tensor) -> None:
        self.used[id(tensor)] = tensor

    def _note_foreign(self, operator: Any) -> None:
        if communicates(operator) and not self.may_communicate:
            self.refuse(COMMUNICATES)
