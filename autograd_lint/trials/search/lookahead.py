"""Using idle cores: forks of the worker take the next steps of a search early, and hand back what their calls gave.

The search itself still takes every step in order, so it finds the same on any number of cores.
"""

import faulthandler
import os
import pickle
import signal
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import IO, Any, TypeVar

import torch

from autograd_lint.trials.checks import Trial
from autograd_lint.trials.outcomes import CallReport
from autograd_lint.trials.sandbox import linux
from autograd_lint.trials.search.runner import Edge, Probe, Runner
from autograd_lint.trials.search.variants import Variant

_Value = TypeVar("_Value")
# Each fork takes memory of its own. One that runs longer than this is given up, and the search takes its step itself.
_MOST_FORKS, _SECONDS = 6, 60


def idle_cores() -> int:
    """Return how many cores nothing else has used lately."""
    cores = len(os.sched_getaffinity(0))
    return max(0, min(cores - 1, round(cores - os.getloadavg()[0]), _MOST_FORKS))


class Lookahead:
    """A runner that answers from what its forks have run, and otherwise asks the runner that it wraps."""

    def __init__(self, runner: Runner, forks: int) -> None:
        self._runner, self._most, self.is_confined = runner, forks, runner.is_confined
        self._results: dict[str, Any] = {}
        # By step, the process that takes it early and the pipe from that.
        self._forks: dict[int, tuple[int, IO[bytes]]] = {}
        self.is_fork = False

    def probe(self, variant: Variant) -> tuple[Probe, int]:
        return self._result(f"probe {variant}", lambda: self._runner.probe(variant))

    def judge(self, variant: Variant, trials: Sequence[Trial]) -> tuple[CallReport, int]:
        checks = [(trial.name, getattr(trial.check, "keywords", None)) for trial in trials]
        return self._result(f"judge {variant} {checks}", lambda: self._runner.judge(variant, trials))

    def ignored_edges(self, variant: Variant, position: int | None) -> tuple[frozenset[Edge], int]:
        return self._result(f"ignored {variant} {position}", lambda: self._runner.ignored_edges(variant, position))

    def _result(self, key: str, run: Callable[[], _Value]) -> _Value:
        if key not in self._results:
            self._results[key] = run()
        result: _Value = self._results[key]
        return result

    def prepare(self, present: int, coming: Iterable[tuple[int, Callable[[], object]]]) -> None:
        """Start forks on the coming steps, and wait for the one that has taken the present step. Steps have numbers."""
        for number, step in coming:
            if number not in self._forks and len(self._forks.keys() - {present}) < self._most:
                with suppress(OSError):  # The system has no room for another process.
                    self._start(number, step)
        if present in self._forks:
            process, pipe = self._forks.pop(present)
            with pipe:
                data = pipe.read()
            if os.waitpid(process, 0)[1] == 0:
                self._results |= pickle.loads(data)
            else:
                self._most = 0

    def close(self) -> None:
        """Wait for the forks whose steps were never taken. The worker may send no signal."""
        for _, pipe in self._forks.values():
            pipe.close()
        for process, _ in self._forks.values():
            os.waitpid(process, 0)
        self._forks.clear()

    def _start(self, number: int, step: Callable[[], object]) -> None:
        reading, writing = os.pipe()
        if process := os.fork():
            os.close(writing)
            self._forks[number] = process, os.fdopen(reading, "rb")
            return
        status = 1
        try:
            self.is_fork, known = True, set(self._results)
            os.close(reading)
            for _, other in self._forks.values():
                other.close()
            linux.end_with_parent()
            faulthandler.disable()
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_SECONDS)
            # The threads of OpenMP do not survive a fork.
            torch.set_num_threads(1)
            step()
            with os.fdopen(writing, "wb") as pipe:
                pickle.dump({key: result for key, result in self._results.items() if key not in known}, pipe)
            status = 0
        finally:
            os._exit(status)
