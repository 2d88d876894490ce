"""This module takes IPython's own syntax out of a cell. IPython is slow to import, so only the tests use it."""

import re

from autograd_lint.linting.documents import parse_error

# Cell magics whose body is Python that runs in the notebook's own namespace.
_PYTHON_CELL_MAGICS = frozenset({"capture", "debug", "prun", "time", "timeit"})
_CELL_MAGIC = re.compile(r"(?:\s*#.*\n)*\s*%%(\w+)")
_IPYTHON_LINE = re.compile(
    r"""(?P<kept>\s*(?:[^%!\s].*?=\s*(?=%[%\w]|!(?!=)))?)
    (?: [%!?] | [/,;]\w | .*\?\s*$
      | (?:cat|cd|conda|cp|env|ll|load_ext|ls|matplotlib|mkdir|mv|pip|rm|run|time|timeit|uv)\s+[^\s=(] )""",
    re.VERBOSE,
)
# What starts a pasted session, and the prompts of its lines.
_PROMPTS = (
    (re.compile(r"\s*>>>( |$)"), re.compile(r"[ \t]*(>>>|\.\.\.)( |(?=\r?$))")),
    (re.compile(r"(\[(nav|ins)\] )?In \[\d+\]: "), re.compile(r"(\[(nav|ins)\] )?In \[\d+\]: |[ \t]*\.{3,}: ?")),
)
# Each one costs another parse of its cell.
_MOST_MAGICS = 500


def holds_python(cell: str) -> bool:
    magic = _CELL_MAGIC.match(cell)
    return not magic or magic[1] in _PYTHON_CELL_MAGICS


def prompt_widths(lines: list[str]) -> list[int]:
    """Return the width of the pasted prompt on each line.

    As in IPython, one of the first two lines decides whether a cell is a pasted session.
    """
    first_two = [line.rstrip("\r\n") for line in lines if line.strip()][:2]
    for start, prompt in _PROMPTS:
        if any(map(start.match, first_two)):
            return [match.end() if match else 0 for match in map(prompt.match, lines)]
    return [0] * len(lines)


def as_python(cell: list[str]) -> tuple[list[str], bool]:
    """Return a heading line and one line of Python for each of the cell's, and whether they parse."""
    lines = ["\n", *(line.rstrip("\r\n") + "\n" for line in cell)]
    if magic := _CELL_MAGIC.match("".join(lines)):
        lines[magic[0].count("\n")] = "\n"
    if next((line for line in lines if line.strip()[:1] not in ("", "#")), "").startswith((" ", "\t")):
        lines[0] = "if True:\n"
    # Only a line that Python rejects is IPython's: `% 2` may continue an expression, and `!` may be in a string.
    for _ in range(_MOST_MAGICS + 1):
        if not (error := parse_error("".join(lines), any_version=False)):
            return lines, True
        index = (getattr(error, "lineno", None) or 0) - 1
        if not 0 <= index < len(lines):
            return lines, False
        while lines[index - 1].endswith("\\\n") and index > 1:
            index -= 1
        if not (escape := _IPYTHON_LINE.match(lines[index])):
            return lines, not parse_error("".join(lines))
        _replace_magic(lines, index, escape["kept"])
    return lines, False


def _replace_magic(lines: list[str], index: int, kept: str) -> None:
    # `pass; ` is as wide as `%time `, so the timed statement keeps its columns.
    timed = lines[index].replace("%time ", "pass; ", 1)
    if timed.startswith(kept + "pass; ") and not kept.strip() and not parse_error(timed.lstrip()):
        lines[index] = timed
        return
    last = index
    while lines[last].endswith("\\\n") and last + 1 < len(lines):
        last += 1
    lines[index : last + 1] = [kept + "get_ipython()\n", *["\n"] * (last - index)]
