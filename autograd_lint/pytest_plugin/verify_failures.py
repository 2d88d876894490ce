"""The verdict of a Function for which a test's call of `verify` has findings."""

import os
from collections import defaultdict
from collections.abc import Iterable

from autograd_lint.evidence.paths import source_of
from autograd_lint.runtime.run_data import FunctionStats, RunData
from autograd_lint.verdicts import Status, Verdict


def mark_failed_in_verify(functions: Iterable[FunctionStats], data: RunData) -> None:
    """Give the verdict "wrong" to the Functions that `verify` found fault with, whatever their other calls showed."""
    paths: dict[str, set[str]] = defaultdict(set)
    for listed in data.findings.values():
        if listed.raised and listed.is_replayed:
            name = listed.json["message"].partition(": ")[0]
            paths[name] |= {_real(place["path"]) for place in (listed.json, *listed.json["related"])}
    for function in functions:
        is_wrong = function.verdict is not None and function.verdict.status is Status.WRONG
        if not is_wrong and _real(function.path) in paths[function.name]:
            function.verdict = Verdict(Status.WRONG, "a test's call of `verify` failed")
            # No hook sees the calls that `verify` makes.
            function.calls, function.backward_calls = function.calls or 1, function.backward_calls or 1


def _real(path: str) -> str:
    return os.path.realpath(source_of(path))
