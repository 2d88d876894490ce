"""Checking files in several processes, where there is enough autograd code for that to win by the clock."""

import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from mmap import mmap
from typing import TYPE_CHECKING, NamedTuple

from autograd_lint import static
from autograd_lint.linting.cache import Cache
from autograd_lint.linting.checking import check_bytes
from autograd_lint.linting.reports import Report

if TYPE_CHECKING:
    from multiprocessing.synchronize import Lock

# About a second's work. With less, a process spends its gain on reading the same imports as the others.
_BYTES_FOR_A_PROCESS = 300_000
_MOST_PROCESSES = 8
_JOBS_IN_A_TURN = 4


class Job(NamedTuple):
    path: str
    data: bytes
    codes: frozenset[str]

    def run(self, project: static.Project, cache: Cache | None) -> Report:
        report = check_bytes(project, *self)
        if cache:
            cache.put(report, self.data, self.codes)
        return report


def run_all(jobs: list[Job], project: static.Project, cache: Cache | None) -> Iterator[tuple[int, Report]]:
    """The index of each job with its report, in any order."""
    left = dict(enumerate(jobs))
    if (processes := _processes_for(jobs)) > 1:
        from concurrent.futures import BrokenExecutor

        # Where processes cannot be had, or one is killed, the rest is done here.
        with suppress(OSError, NotImplementedError, BrokenExecutor):
            for index, report in _in_processes(jobs, processes, project, cache):
                del left[index]
                yield index, report
    for index, job in left.items():
        yield index, job.run(project, cache)


def _processes_for(jobs: list[Job]) -> int:
    # A spawned process would import everything again, with the linted project first on its path. Forking is safe
    # only on Linux, and only without threads.
    if sys.platform != "linux" or threading.active_count() > 1:
        return 1
    worthwhile = sum(len(job.data) for job in jobs) // _BYTES_FOR_A_PROCESS
    return min(worthwhile, len(jobs), len(os.sched_getaffinity(0)), _MOST_PROCESSES)


def _in_processes(
    jobs: list[Job], processes: int, project: static.Project, cache: Cache | None
) -> Iterator[tuple[int, Report]]:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import active_children, get_context

    # Once, and not in each process.
    import_module("autograd_lint.static.analysis")
    context, others = get_context("fork"), set(active_children())
    worker = _Worker(jobs, project, cache, mmap(-1, len(jobs)), context.Lock())
    with ProcessPoolExecutor(processes, context, _start_worker, (worker,)) as pool:
        try:
            for turn in [pool.submit(_work) for _ in range(0, len(jobs), _JOBS_IN_A_TURN)]:
                yield from turn.result()
        except BaseException:
            # The pool would wait for all the work to be done.
            for child in set(active_children()) - others:
                child.kill()
            raise


@dataclass
class _Worker:
    jobs: list[Job]
    project: static.Project
    cache: Cache | None
    # Shared by all: 1 for each job that one of them has taken.
    taken: mmap
    lock: "Lock"
    next_job: int = 0

    def take(self) -> int | None:
        """Neighbouring files import the same modules, so it goes straight on. If it cannot, it halves what is left."""
        with self.lock:
            if self.next_job == len(self.jobs) or self.taken[self.next_job]:
                stretches = [free.span() for free in re.finditer(b"\0+", self.taken)]
                if not stretches:
                    return None
                self.next_job = sum(max(stretches, key=lambda span: span[1] - span[0])) // 2
            self.taken[self.next_job] = 1
        self.next_job += 1
        return self.next_job - 1

    def turn(self) -> list[tuple[int, Report]]:
        indices = islice(iter(self.take, None), _JOBS_IN_A_TURN)
        return [(index, self.jobs[index].run(self.project, self.cache)) for index in indices]


_worker: _Worker


def _start_worker(worker: _Worker) -> None:
    global _worker
    _worker = worker
    # Ctrl-C reaches every process. Only the command answers it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _work() -> list[tuple[int, Report]]:
    return _worker.turn()
