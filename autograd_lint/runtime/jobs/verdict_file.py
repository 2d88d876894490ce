"""The file of `--verdicts`: each Function, what ran, and its verdict."""

from pathlib import Path
from typing import Any

from autograd_lint.json_file import JsonFile
from autograd_lint.runtime.tally import Activity, Judgement

_KEYS = ("name", "path", "line", "forward_calls", "backward_calls", "status", "detail", "complete")


def verdict_file(path: Path) -> JsonFile:
    """It is emptied now, so that a run which is killed leaves no verdicts of an earlier one."""
    file = JsonFile(path, "a file of verdicts", _KEYS)
    if not file.is_stream:
        file.write([])
    return file


def entry_for(function: Activity, flag_prefix: str) -> dict[str, Any]:
    verdict = function.verdict(f"{flag_prefix}eager")
    if verdict is None:
        verdict = Judgement("not checked", f"{flag_prefix}verify was not given" if function.calls else "it never ran")
    values = (function.name, function.path, function.line, function.calls, function.backward_calls)
    return dict(zip(_KEYS, (*values, verdict.status, verdict.detail, verdict.complete), strict=True))
