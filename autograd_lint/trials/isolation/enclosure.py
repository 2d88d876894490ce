"""How far the replays of one Function are kept from the program, and what is undone after each."""

import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from typing import Any, NoReturn

import torch
from torch import Tensor

from autograd_lint.evidence.paths import is_library
from autograd_lint.torch_compat.dispatch import eager_only, functions_of_operator
from autograd_lint.trials.case import Case
from autograd_lint.trials.errors import Refused
from autograd_lint.trials.isolation.conditions import RandomState
from autograd_lint.trials.isolation.fence import COMMUNICATES, Fence, communicates
from autograd_lint.trials.isolation.kept_tensors import KeptTensors
from autograd_lint.trials.isolation.outside import shut_in
from autograd_lint.trials.isolation.python_state import PythonState
from autograd_lint.trials.values import dispatches


class Venue(Enum):
    # A forked child, in which only the next replay could feel a change.
    CHILD = auto()
    # The program's own process, which has not asked for this call to be made again.
    PROGRAM = auto()
    # The process of a test, which has.
    TEST = auto()


class Enclosure:
    def __init__(self, venue: Venue = Venue.TEST, *, may_communicate: bool = False) -> None:
        self.venue = venue
        self.is_isolated = venue is Venue.CHILD
        # Whether the last replay that was looked at changed anything outside its arguments, or a generator there.
        self.changes_state = self.draws_privately = False
        # The trainable tensors of the program's that replays have used, by id.
        self.used: dict[int, Tensor] = {}
        self.may_communicate = may_communicate
        self._state: PythonState | None = None
        self._tensors = KeptTensors()
        self._usual_undoers: list[Callable[[], bool]] = []
        self._refusal: str | None = None
        self._has_peers = False

    @contextmanager
    def entered(self, devices: Iterable[torch.device]) -> Iterator[None]:
        """For all the replays: the caller's random state and the tensors that they write to come back."""
        with ExitStack() as stack:
            stack.callback(RandomState(devices).restore)
            stack.callback(self.restore, thoroughly=True)
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            yield

    @contextmanager
    def sealed(self, roots: Iterable[object], *, minds_threads: bool) -> Iterator[None]:
        """Also keep the Python state that these roots lead to, and the world outside the process."""
        in_child = self.venue is Venue.CHILD
        if minds_threads and not in_child and _other_threads_run():
            raise Refused("another thread of the program is running, and this process cannot fork a replay")
        self._state = PythonState(roots)
        if self._state.obstacle and not in_child:
            raise Refused(f"it can reach {self._state.obstacle}, which a replay in this process would disturb")
        self._tensors.keep_reachable(self._state.tensors)
        with ExitStack() as stack:
            stack.enter_context(shut_in(self.refuse, all_threads=in_child))
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            # A compiled helper must not be compiled again, or given up on, for the sake of other copies.
            stack.enter_context(eager_only())
            # What a replay saves must not reach the hooks of a surrounding checkpoint, which count it.
            # Ours go on only then, since under any hooks backward gets its saved tensors without their attributes.
            if _saving_is_hooked():
                stack.enter_context(torch.autograd.graph.saved_tensors_hooks(_packed, lambda tensor: tensor))
            yield

    def fence(self) -> Fence:
        return Fence(self._note_use, self._note_write, self._note_foreign)

    def refuse(self, reason: str) -> NoReturn:
        self._refusal = reason
        raise Refused(reason)

    def raise_refusal(self) -> None:
        """It stands although the Function has caught it, or turned it into another exception."""
        reason, self._refusal = self._refusal, None
        if reason:
            raise Refused(reason)

    def restore(self, *, thoroughly: bool) -> None:
        """Looking at everything is slow, so most replays undo only what earlier ones have changed."""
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
        if self.venue is Venue.PROGRAM:
            self.refuse("it uses a trainable tensor that is not among its arguments")
        self.used[id(tensor)] = tensor

    def _note_write(self, tensor: Tensor) -> None:
        if self.venue is Venue.PROGRAM:
            self.refuse("it writes to a tensor that is not among its arguments")
        if self.venue is Venue.CHILD and tensor.layout is torch.strided and tensor.is_shared():
            self.refuse("it writes to memory that it shares with other processes")
        self._tensors.keep(tensor)

    def _note_foreign(self, operator: Any) -> None:
        if communicates(operator) and not self.may_communicate:
            self.refuse(COMMUNICATES)
        if self._has_peers and not functions_of_operator(operator):
            self.refuse(f"`{operator}` is native code, which may communicate with other processes")

    def admit(self, case: Case) -> None:
        """In a distributed job, a collective that passes no operator would wait for ranks that never join it."""
        self._has_peers = self.venue is Venue.PROGRAM and case.conditions.is_distributed
        if self._has_peers and any(dispatches(given.original) for given in case.inputs):
            raise Refused("it takes a tensor subclass, which may communicate with other processes")


def _other_threads_run() -> bool:
    """In the user's own code. Undoing a replay's changes would undo theirs too."""
    others = [frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident()]
    return any(not is_library(outer.f_code.co_filename) for frame in others for outer, _ in traceback.walk_stack(frame))


def _saving_is_hooked() -> bool:
    """torch refuses to disable hooks while some are set, which is the only public way to ask."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("hooks are set"):
            return False
    except RuntimeError:
        return True


def _packed(tensor: Tensor) -> Tensor:
    # A saved output that kept its history would hold its own graph alive.
    return tensor.detach() if type(tensor) is Tensor and not vars(tensor) else tensor
