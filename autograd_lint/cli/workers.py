"""Checking files in several processes, where there is enough autograd code for that to win by the clock."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple

from autograd_lint import static
from autograd_lint.linting.cache import Cache
from autograd_lint.linting.checking import check_bytes
from autograd_lint.linting.reports import Report

# About a second's work. With less, a process spends its gain on reading the same imports as the others.
_BYTES_FOR_A_PROCESS = 300_000
_MOST_PROCESSES = 8
_SHARES_FOR_A_PROCESS = 3


class Job(NamedTuple):
    path: str
    data: bytes
    codes: frozenset[str]

    def run(self, project: static.Project, cache: Cache | None) -> Report:
        report = check_bytes(project, *self)
        if cache:
            cache.put(report, self.data, self.codes)
        return report


def run_all(jobs: list[Job], project: static.Project, cache: Cache | None) -> Iterator[Report]:
    """The reports, in the order of the jobs."""
    done = 0
    if (processes := _processes_for(jobs)) > 1:
        from concurrent.futures import BrokenExecutor

        # Where processes cannot be had, or one is killed, the rest is done here.
        with suppress(OSError, NotImplementedError, BrokenExecutor):
            for report in _in_processes(jobs, processes, project, cache):
                done += 1
                yield report
    for job in jobs[done:]:
        yield job.run(project, cache)


def _processes_for(jobs: list[Job]) -> int:
    # A spawned process would import everything again, with the linted project first on its path. Forking is safe
    # only on Linux, and only without threads.
    if sys.platform != "linux" or threading.active_count() > 1:
        return 1
    worthwhile = sum(len(job.data) for job in jobs) // _BYTES_FOR_A_PROCESS
    return min(worthwhile, len(jobs), len(os.sched_getaffinity(0)), _MOST_PROCESSES)


def _in_processes(jobs: list[Job], processes: int, project: static.Project, cache: Cache | None) -> Iterator[Report]:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import active_children, get_context

    # Once, and not in each process.
    import_module("autograd_lint.static.analysis")
    import_module("autograd_lint.static.source.concrete")
    # Neighbouring files import the same modules, so they go to one process.
    size = max(len(jobs) // (processes * _SHARES_FOR_A_PROCESS), 1)
    others = set(active_children())
    with ProcessPoolExecutor(processes, get_context("fork"), _start_worker, (jobs, project, cache)) as pool:
        try:
            shares = [pool.submit(_work, start, start + size) for start in range(0, len(jobs), size)]
            for share in shares:
                yield from share.result()
        except BaseException:
            # The pool would wait for all the work to be done.
            for worker in set(active_children()) - others:
                worker.kill()
            raise


_inherited: tuple[list[Job], static.Project, Cache | None]


def _start_worker(jobs: list[Job], project: static.Project, cache: Cache | None) -> None:
    global _inherited
    _inherited = jobs, project, cache
    # Ctrl-C reaches every process. Only the command answers it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _work(start: int, end: int) -> list[Report]:
    jobs, project, cache = _inherited
    return [job.run(project, cache) for job in jobs[start:end]]
