"""Which operators draw random numbers, and giving two replays the same ones."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from autograd_lint.torch_compat.dispatch import OperatorMode
from autograd_lint.trials.isolation.fence import named_arguments, results_in
from autograd_lint.trials.values import is_ordinary


def draws(operator: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in operator.tags:
        return False
    # Attention and its like carry the tag even when their dropout is off.
    arguments = named_arguments(operator, args, kwargs)
    switches = [arguments[name] for name in ("dropout_p", "dropout", "train", "training") if name in arguments]
    return all(switch is None or switch for switch in switches)


class SameDraws(OperatorMode):
    """torch deals its numbers out in the order of memory. Here a second replay gets the first one's, by index."""

    def __init__(self) -> None:
        super().__init__()
        self._drawn: list[Tensor] = []
        self._again: Iterator[Tensor] | None = None

    def during(self, method: str) -> "SameDraws":
        return self

    def repeat(self) -> None:
        self._again = iter(self._drawn)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = self.run(func, args, kwargs)
        if draws(func, args, kwargs or {}):
            for made in filter(is_ordinary, results_in(result)):
                if self._again is None:
                    self._drawn.append(made.clone())
                elif (earlier := next(self._again, None)) is not None and earlier.shape == made.shape:
                    made.copy_(earlier)
        return result
