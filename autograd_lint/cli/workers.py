"""This module checks files in several processes, where there is enough autograd code for that to save time."""

import math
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
from autograd_lint.linting.reports import FileReport

# About a second's work. With less, a process spends its gain on reading the same imports as the others.
_BYTES_FOR_A_PROCESS = 300_000
_MOST_PROCESSES = 8
# Neighbouring files import the same modules, so a process gets runs of them. More runs spread the work more evenly.
_CHUNKS_FOR_A_PROCESS = 3


class LintJob(NamedTuple):
    """A LintJob is one file to check, with its content and the rules that apply to it."""

    path: str
    data: bytes
    codes: frozenset[str]

    def run(self, project: static.Project, cache: Cache | None) -> FileReport:
        report = check_bytes(project, *self)
        if cache:
            cache.put(report, self.data, self.codes)
        return report


def run_all(jobs: list[LintJob], project: static.Project, cache: Cache | None) -> Iterator[tuple[int, FileReport]]:
    """Yield the index of each job with its report, in any order."""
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


def _processes_for(jobs: list[LintJob]) -> int:
    # A spawned process would import everything again, with the linted project first on its path. Forking is safe
    # only on Linux, and only without threads.
    if sys.platform != "linux" or threading.active_count() > 1:
        return 1
    worthwhile = sum(len(job.data) for job in jobs) // _BYTES_FOR_A_PROCESS
    return min(worthwhile, len(jobs), len(os.sched_getaffinity(0)), _MOST_PROCESSES)


def _in_processes(
    jobs: list[LintJob], processes: int, project: static.Project, cache: Cache | None
) -> Iterator[tuple[int, FileReport]]:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import active_children, get_context

    # Once, and not in each process.
    import_module("autograd_lint.static.analysis")
    context, others = get_context("fork"), set(active_children())
    chunk = math.ceil(len(jobs) / (processes * _CHUNKS_FOR_A_PROCESS))
    with ProcessPoolExecutor(processes, context, _start_worker, (project, cache)) as pool:
        try:
            yield from enumerate(pool.map(_work, jobs, chunksize=chunk))
        except BaseException:
            # The pool would wait for all the work to be done.
            for child in set(active_children()) - others:
                child.kill()
            raise


# In a worker process: the project and the cache of the command that forked it.
_inherited: tuple[static.Project, Cache | None]


def _start_worker(project: static.Project, cache: Cache | None) -> None:
    global _inherited
    _inherited = project, cache
    # Ctrl-C reaches every process. Only the command answers it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _work(job: LintJob) -> FileReport:
    return job.run(*_inherited)
