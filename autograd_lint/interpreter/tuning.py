"""Say how autotuned kernels are to be launched in a block of code, and learn which ones were."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from autograd_lint.interpreter.trace import KernelLine

# The parameters that one configuration sets, such as {"BLOCK": 64}.
Choice = dict[str, Any]


@dataclass
class TunedKernel:
    """An autotuned kernel that has been launched."""

    name: str
    decorator: KernelLine
    # The arguments that are listed in `reset_to_zero` or `restore_value`.
    protected: frozenset[str]
    # The distinct configurations that were left after pruning, and the one of its last launch.
    choices: list[Choice] = field(default_factory=list)
    used: Choice = field(default_factory=dict)


@dataclass
class Tuning:
    """A stand-in for the autotuner's decisions. Kernels go by their `Autotuner` object, whose cache is left alone."""

    # A kernel that is not in here gets its first usable configuration.
    chosen: dict[object, Choice] = field(default_factory=dict)
    # These first run as on a cache miss: several times, with their hooks, on the real arguments.
    benchmarked: set[object] = field(default_factory=set)
    launched: dict[object, TunedKernel] = field(default_factory=dict)


_active: list[Tuning] = []


def active_tuning() -> Tuning | None:
    """Return the innermost tuning."""
    return _active[-1] if _active else None


@contextmanager
def imposed(tuning: Tuning) -> Iterator[None]:
    """Launch autotuned kernels as this tuning says, provided that the autotuner has been hooked."""
    _active.append(tuning)
    try:
        yield
    finally:
        _active[:] = [other for other in _active if other is not tuning]
