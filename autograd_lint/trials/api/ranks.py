"""Run a step on every rank of a group, so that none is left waiting in a collective when another fails."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import distributed

from autograd_lint.torch_compat.dispatch import OperatorMode, outside_modes
from autograd_lint.trials.errors import Unchecked
from autograd_lint.trials.isolation.fence import communicates, tensors_in

_POINT_TO_POINT = ("send", "recv_", "recv_any_source_")
# All ranks must give these tensors of one size.
_UNIFORM = ("allreduce_", "broadcast_", "reduce_", "all_reduce", "all_reduce_")


class Abandoned(Unchecked):
    """Another rank will not join this collective."""


class Ending(NamedTuple):
    """How a rank's step ended."""

    value: Any = None
    # The class's name and the text of its exception.
    error: tuple[str, str] | None = None


class Ranks:
    def __init__(self, group: Any) -> None:
        if not (distributed.is_available() and distributed.is_initialized()):
            raise ValueError("group needs torch.distributed: call init_process_group on every rank first")
        if not isinstance(group, distributed.ProcessGroup):
            raise TypeError(f"group must be a process group, such as torch.distributed.group.WORLD, not {group!r}")
        self._group = group
        self.rank, self.size = distributed.get_rank(group), distributed.get_world_size(group)
        self._is_abandoned = False
        # How many forwards and backwards this rank has begun in the present step.
        self._turn = 0

    def exchange(self, value: Any) -> list[Any]:
        """Every rank's."""
        values: list[Any] = [None] * self.size
        with outside_modes():
            distributed.all_gather_object(values, value, self._group)
        return values

    def step(self, work: Callable[[], Any]) -> tuple[list[Ending], Exception | None]:
        """How `work` ended on each rank, and its exception on this one."""
        self._is_abandoned, self._turn, failure = False, 0, None
        try:
            ending = Ending(work())
        except Exception as error:
            ending, failure = Ending(error=(type(error).__name__, str(error))), error
        # A rank that is about to communicate hears this in place of our readiness, gives up, and comes here too.
        while True:
            endings = self.exchange(ending)
            if all(isinstance(one, Ending) for one in endings):
                return endings, failure

    def during(self, method: str) -> OperatorMode:
        self._turn += 1
        return _Handshakes(self)

    def shake_hands(self, intent: object) -> None:
        if self._is_abandoned or any(other != [self._turn, intent] for other in self.exchange([self._turn, intent])):
            self._is_abandoned = True
            raise Abandoned("the ranks do not all make the same collectives")


class _Handshakes(OperatorMode):
    """Before each collective, all ranks confirm that they are about to make it."""

    def __init__(self, ranks: Ranks) -> None:
        super().__init__()
        self._ranks = ranks

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if communicates(func):
            name = func.overloadpacket.__name__
            if name not in _POINT_TO_POINT:
                sizes = [(one.numel(), one.dtype) for one in tensors_in(*args)] if name in _UNIFORM else None
                self._ranks.shake_hands([name, sizes])
            # Among more than two, the ranks that are not addressed have no such step to wait at.
            elif self._ranks.size == 2:
                self._ranks.shake_hands(["message"])
        return self.run(func, args, kwargs)
