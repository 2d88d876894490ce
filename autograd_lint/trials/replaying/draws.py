"""Tell which operators draw random numbers, and give a replay the same ones or others."""

import random
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from autograd_lint.torch_compat.dispatch import OperatorMode
from autograd_lint.trials.data.values import is_ordinary
from autograd_lint.trials.isolation.side_effects import named_arguments, results_in

REDRAWN_ADVICE = (
    "keep `torch.get_rng_state()`, and the device's, before forward draws; set it in backward, "
    "inside `torch.random.fork_rng()`"
)


def switch_stream(devices: Iterable[torch.device], number: int) -> None:
    """Make the global generators give other numbers than they would have given. Each `number` gives its own."""
    random.seed(number)
    torch.default_generator.manual_seed(2**40 + number)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(number)
    for device in devices:
        if device.type not in ("cpu", "meta"):
            # Not every device can be seeded alone, but a draw moves any of them on.
            for _ in range(number):
                torch.empty(1, device=device).uniform_()


def draws(operator: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in operator.tags:
        return False
    # Attention and its like carry the tag even when their dropout is off.
    arguments = named_arguments(operator, args, kwargs)
    switches = [arguments[name] for name in ("dropout_p", "dropout", "train", "training") if name in arguments]
    return all(switch is None or switch for switch in switches)


class SameDrawsMode(OperatorMode):
    """A dispatch mode that gives a second replay the first one's random numbers, whatever the memory layout."""

    def __init__(self) -> None:
        super().__init__()
        self._drawn: list[Tensor] = []
        self._again: Iterator[Tensor] | None = None

    def during(self, method: str) -> "SameDrawsMode":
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
