"""From a program that has ended to its test file."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from autograd_lint.evidence.paths import shown
from autograd_lint.testwriter.catalogue import Catalogue
from autograd_lint.testwriter.rendering import render_tests
from autograd_lint.testwriter.search import FoundCall, find_call
from autograd_lint.testwriter.subjects import Subject, subjects_of
from autograd_lint.text import inert, plural
from autograd_lint.trials.recording.history import FunctionHistory
from autograd_lint.trials.recording.store import RecordStore
from autograd_lint.trials.worker import client

_MOST_RECORDS = 3


class NothingToTest(Exception):
    """No test file is written. The text says why."""


def write_tests(path: Path, results: Path, *, made_calls: bool) -> str:
    """Write the tests of the program whose results are in a folder, and return a line that says what to do next."""
    if (catalogue := Catalogue.read(results)) is None:
        raise NothingToTest("the program never imported torch, or ended before its Functions could be listed")
    if not (subjects := subjects_of(catalogue, path.parent, made_calls=made_calls)):
        raise NothingToTest("the program's own modules define no Function")
    histories = RecordStore(results).histories()
    try:
        tests = [(subject, _call_of(subject, catalogue, path, histories)) for subject in subjects]
    finally:
        client.stop()
    # The first entry of ours is the working folder, which pytest's own path lacks.
    usual = {os.path.realpath(entry) for entry in (str(path.parent), *sys.path[1:])}
    roots = {subject.root: None for subject, call in tests if not call.skip_reason}
    text = render_tests(tests, path.parent, [root for root in roots if os.path.realpath(root) not in usual])
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    skipped = sum(bool(call.skip_reason) for _, call in tests)
    note = f" ({skipped} skipped, each with its reason)" if skipped else ""
    flag = "--autograd-lint-interpret " * catalogue.environment.is_interpreted
    return inert(f"Wrote {plural(len(tests), 'test')}{note}. Next: pytest {flag}{shown(str(path))}")


def _call_of(subject: Subject, catalogue: Catalogue, path: Path, histories: Sequence[FunctionHistory]) -> FoundCall:
    found: FoundCall | None = None
    try:
        for message in client.run(catalogue.environment, find_call, subject, path, _records_of(subject, histories)):
            found = message
    except client.WorkerLost as loss:
        return found or FoundCall(skip_reason=f"a call that was tried {loss}")
    except client.WorkerUnavailable as error:
        raise NothingToTest(str(error)) from error
    assert found is not None
    return found


def _records_of(subject: Subject, histories: Sequence[FunctionHistory]) -> list[Path]:
    """Return records of a Function's real calls. A subclass has its base's code, and an operator a namespace."""
    named = [one for one in histories if one.source.name.rpartition(":")[2] == subject.name]
    here = [one for one in named if os.path.realpath(one.source.forward.path) == os.path.realpath(subject.module.path)]
    chosen = here or (named if len(named) == 1 and repr(subject.module.path) in named[0].identity else [])
    return [call.file.path for history in chosen for call in history.records][:_MOST_RECORDS]
