"""The file of `--verdicts`: each Function, what ran, and its verdict."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from autograd_lint.json_file import JsonFile
from autograd_lint.runtime.run_data import FunctionStats
from autograd_lint.verdicts import Status, Verdict

# Every version of the file has these, and is known by them.
_KEYS = ("name", "path", "line", "forward_calls", "backward_calls", "status", "detail", "complete")


def verdict_file(path: Path) -> JsonFile:
    """Return the file, emptied now, so that a run which is killed leaves no verdicts of an earlier one."""
    file = JsonFile(path, "a file of verdicts", _KEYS, [field.name for field in fields(Verdict)])
    if not file.is_stream:
        file.write([])
    return file


def entry_for(function: FunctionStats, flag_prefix: str) -> dict[str, Any]:
    """Return a Function's object in the file. `flag_prefix` is what the front end's options begin with."""
    reason = f"{flag_prefix}verify was not given" if function.calls else "it never ran"
    verdict = (function.overall_verdict(f"{flag_prefix}eager") or Verdict(Status.NOT_CHECKED, reason)).as_json()
    del verdict["is_cut_short"]
    values = (function.name, function.path, function.line, function.calls, function.backward_calls)
    return dict(zip(_KEYS, values, strict=False)) | verdict
