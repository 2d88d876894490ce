"""Run a step on every rank of a group, so that none is left waiting in a collective when another fails."""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torch import distributed

from autograd_lint.torch_compat.dispatch import OperatorMode, outside_modes
from autograd_lint.trials.errors import Inconclusive
from autograd_lint.trials.isolation.side_effects import communicates, tensors_in

_POINT_TO_POINT = ("send", "recv_", "recv_any_source_")
# All ranks must give these tensors of one size.
_UNIFORM = (
    *("allreduce_", "broadcast_", "reduce_", "all_reduce", "all_reduce_"),
    *("_allgather_base_", "_reduce_scatter_base_", "all_gather_into_tensor", "reduce_scatter_tensor"),
)
# For each group without gloo, a gloo group of the same ranks.
_SIDE_GROUPS: "WeakKeyDictionary[Any, Any]" = WeakKeyDictionary()


class Abandoned(Inconclusive):
    """Another rank will not join this collective."""


class StepResult(NamedTuple):
    """How a rank's step ended."""

    value: Any = None
    # The class's name and the text of its exception.
    error: tuple[str, str] | None = None


class Ranks:
    """The ranks of a process group, as one of them sees the others."""

    def __init__(self, group: Any) -> None:
        if not (distributed.is_available() and distributed.is_initialized()):
            raise ValueError("group needs torch.distributed: call init_process_group on every rank first")
        if not isinstance(group, distributed.ProcessGroup):
            raise TypeError(f"group must be a process group, such as torch.distributed.group.WORLD, not {group!r}")
        self._group = _side_group(group)
        self.rank, self.size = distributed.get_rank(group), distributed.get_world_size(group)
        self._is_abandoned = False
        # How many forwards and backwards this rank has begun in the present step.
        self._turn = 0

    def exchange(self, value: Any) -> list[Any]:
        """Send a value to all ranks, and return the values of all."""
        values: list[Any] = [None] * self.size
        with outside_modes():
            distributed.all_gather_object(values, value, self._group)
        return values

    def step(self, work: Callable[[], Any]) -> tuple[list[StepResult], Exception | None]:
        """Run `work`. Return how it ended on each rank, and its exception on this one."""
        self._is_abandoned, self._turn, failure = False, 0, None
        try:
            ending = StepResult(work())
        except Exception as error:
            ending, failure = StepResult(error=(type(error).__name__, str(error))), error
        # A rank that is about to communicate hears this in place of our readiness, gives up, and comes here too.
        while True:
            endings = self.exchange(ending)
            if all(isinstance(one, StepResult) for one in endings):
                return endings, failure

    def during(self, method: str) -> OperatorMode:
        self._turn += 1
        return _Handshakes(self)

    def shake_hands(self, intent: object) -> None:
        if self._is_abandoned or any(other != [self._turn, intent] for other in self.exchange([self._turn, intent])):
            self._is_abandoned = True
            raise Abandoned("the ranks do not all make the same collectives")


def _side_group(group: Any) -> Any:
    """Return a group for our own messages. NCCL would hold one back inside a batch of sends and receives."""
    if "gloo" in distributed.get_backend(group) or not distributed.is_gloo_available():
        return group
    if group not in _SIDE_GROUPS:
        ranks = distributed.get_process_group_ranks(group)
        _SIDE_GROUPS[group] = distributed.new_group(ranks, backend="gloo", use_local_synchronization=True)
    return _SIDE_GROUPS[group]


def _agreed_sizes(name: str, args: Any, rank: int) -> object:
    """Return what must be the same on all ranks for a collective not to abort the process, or fail on only one."""
    tensors = tensors_in(*args)
    if name == "allgather_":
        # Each rank lists the parts of all, and its own must be as listed.
        outputs = [one for listed in args[0] for one in listed]
        return [one.numel() for one in outputs], all(
            one.numel() == args[1][0].numel() for one in outputs[rank : rank + 1]
        )
    if name == "alltoall_base_":
        has_splits = any(isinstance(one, list) and one for one in args)
        return [(one.is_contiguous(), has_splits or one.numel()) for one in tensors]
    return [(one.numel(), one.dtype) for one in tensors] if name in _UNIFORM else None


class _Handshakes(OperatorMode):
    """A dispatch mode in which all ranks confirm, before each collective, that they are about to make it."""

    def __init__(self, ranks: Ranks) -> None:
        super().__init__()
        self._ranks = ranks

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if communicates(func):
            name = func.overloadpacket.__name__
            if name not in _POINT_TO_POINT:
                self._ranks.shake_hands([name, _agreed_sizes(name, args, self._ranks.rank)])
            # Among more than two, the ranks that are not addressed have no such step to wait at.
            elif self._ranks.size == 2:
                self._ranks.shake_hands(["message"])
        return self.run(func, args, kwargs)
