"""This module builds a finding, and the text, the exception and the note that carry one."""

import linecache
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from types import BuiltinFunctionType

from autograd_lint.errors import autograd_error
from autograd_lint.evidence.paths import is_framework, shown
from autograd_lint.findings import Finding, Location, Severity
from autograd_lint.rules import RULES
from autograd_lint.rules.wording import Wording
from autograd_lint.text import inert, table, with_article

CALLED_HERE = " was called here"


def finding(
    code: str, message: str, places: Sequence[Location], help: str, severity: Severity | None = None
) -> Finding:
    """Build a finding. The first location in the user's code is the line to change, and the others are related."""
    unique: dict[tuple[str, int], Location] = {}
    for location in places:
        if not is_framework(location.path):
            unique.setdefault((location.path, location.line), location)
    first, *others = unique.values() or [Location("<unknown>", 1)]
    text = linecache.getline(first.path, first.line)
    column = len(text) - len(text.lstrip()) + 1 if text.strip() else 1
    related = tuple(Location(location.path, location.line, location.message or "involved here") for location in others)
    rule = RULES[code]
    return Finding(code, rule.name, severity or rule.severity, first.path, first.line, column, message, related, help)


def worded(words: Wording, places: Sequence[Location]) -> Finding:
    return finding(words.code, words.message, places, words.help, words.severity)


def a(kind: type) -> str:
    """Return the name of a type with its article, such as `an int`."""
    if kind is type(None):
        return "None"
    return with_article("method" if kind is BuiltinFunctionType else kind.__name__)


def rank() -> int | None:
    """Return this process's rank in a distributed job, or None if it is in none."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    given = os.environ.get("RANK", "")
    return int(given) if given.isdecimal() and "WORLD_SIZE" in os.environ else None


def render(found: Finding) -> str:
    lines = [f"{found.code} {found.message}"]
    for place in (Location(found.path, found.line, ""), *found.related):
        text = linecache.getline(place.path, place.line).strip()
        if place.message.endswith(CALLED_HERE) or not text:
            text = place.message
        elif place.message:
            text = f"{text}  <- {place.message}"
        lines.append(f"  {shown(place.path)}:{place.line}  {text}".rstrip())
    lines += table(found.table, indent="    ")
    if found.help:
        lines.append(f"  help: {found.help}")
    if found.reproduce:
        lines.append(f"  reproduce: python {shown(found.reproduce)}")
    return "\n".join(inert(line.expandtabs(4)) for line in lines)


def as_error(found: Finding, original: Exception) -> Exception:
    """Return an AutogradError that is also of the original's type, and quotes it, so that handlers keep working."""
    error = autograd_error(type(original), f"{render(found)}\n  torch said: {original}")
    vars(error).update(vars(original))
    for name in {"name", "obj"} & set(dir(original)):
        setattr(error, name, getattr(original, name))
    vars(error)["findings"] = [found]
    error.__cause__ = original
    return error


def add_note(error: BaseException, note: str) -> None:
    # As BaseException.add_note does from Python 3.11.
    notes = vars(error).setdefault("__notes__", [])
    if (note := inert(note)) not in notes:
        notes.append(note)


def say(text: str) -> None:
    """Write to the real standard error. The program may have pointed `sys.stderr` at a log of its own."""
    if sys.__stderr__ is not None:
        with suppress(OSError, ValueError):
            sys.__stderr__.write(f"{text}\n")
            sys.__stderr__.flush()
