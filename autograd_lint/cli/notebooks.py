"""A Jupyter notebook as one module: its code cells in order, with IPython's own syntax taken out."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from autograd_lint.cli.documents import UnreadableError, apply_edits, parse_error, refuse_if_too_long, split_lines
from autograd_lint.findings import Edit

# Cell magics whose body is Python that runs in the notebook's own namespace.
_PYTHON_CELL_MAGICS = frozenset({"capture", "debug", "prun", "time", "timeit"})
_CELL_MAGIC = re.compile(r"(?:\s*#.*\n)*\s*%%(\w+)")
_IPYTHON_LINE = re.compile(
    r"""(?P<kept>\s*(?:[\w.,()\[\]*\s]+=\s*(?=[%!]))?)
    (?: [%!?] | [/,;]\w | [\w.*]+\?\??\s*$
      | (?:cat|cd|conda|cp|env|ll|load_ext|ls|matplotlib|mkdir|mv|pip|rm|run|time|timeit|uv)\s+[^\s=(] )""",
    re.VERBOSE,
)
# Each one costs another parse of its cell.
_MOST_MAGICS = 500
_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')


class _Cell(NamedTuple):
    # Counted from 1 over cells of every kind, as the notebook shows them.
    number: int
    first_line: int
    lines: list[str]


class Notebook:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._cells: list[_Cell] = []
        self.lines: list[str] = []
        self.set_aside: list[tuple[int, str]] = []
        code: list[str] = []
        cells = _code_cells(data)
        refuse_if_too_long(sum(len(source) for _, source in cells))
        for number, source in cells:
            lines = split_lines(source)
            # The line before each cell can open a block, since IPython allows a whole cell to be indented.
            cell = _Cell(number, len(self.lines) + 2, lines)
            python, parses = _as_python(lines)
            if not parses:
                self.set_aside.append((cell.first_line - 1, "".join(python)))
            code += python if parses else ["\n"] * len(python)
            self.lines += ["\n", *lines]
            self._cells.append(cell)
        self.text = "".join(code)

    def locate(self, line: int) -> tuple[int | None, int]:
        cell = self._cell_at(line)
        return cell.number, max(line - cell.first_line + 1, 1)

    def edited(self, edits: Iterable[Edit]) -> bytes:
        """Only the changed strings are written anew: outputs, metadata and the layout of the JSON stay as they are."""
        by_number: dict[int, list[Edit]] = defaultdict(list)
        for edit in edits:
            by_number[self._cell_at(edit.line).number].append(edit)
        raw = self._data.decode("utf-8")
        notebook = json.loads(self._data)
        spans = _source_spans(raw, notebook["cells"])
        for cell in reversed(self._cells):
            if cell.number in by_number:
                start, end = spans[cell.number]
                source = apply_edits(cell.lines, by_number[cell.number], cell.first_line)
                written = _respelt(raw[start:end], source, ascii_only=self._data.isascii())
                raw = raw[:start] + written + raw[end:]
                notebook["cells"][cell.number - 1]["source"] = json.loads(written)
        data = raw.encode("utf-8")
        if json.dumps(json.loads(data)) != json.dumps(notebook):
            raise ValueError("the cell could not be told apart from the notebook's other data")
        return data

    def _cell_at(self, line: int) -> _Cell:
        return self._cells[max(bisect_right(self._cells, line + 1, key=lambda cell: cell.first_line) - 1, 0)]


def _code_cells(data: bytes) -> list[tuple[int, str]]:
    try:
        notebook = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"the notebook is not valid JSON: {error}") from error
    try:
        metadata = notebook.get("metadata") or {}
        kernel, details = metadata.get("kernelspec") or {}, metadata.get("language_info") or {}
        if "python" not in (details.get("name") or kernel.get("language") or "python").lower():
            return []
        cells = list(enumerate(notebook["cells"], 1))
        for number, cell in cells:
            if cell["cell_type"] not in ("code", "markdown", "raw"):
                raise UnreadableError(f"cell {number} has the unknown type {cell['cell_type']!r}")
        return [(number, "".join(cell["source"])) for number, cell in cells if cell["cell_type"] == "code"]
    except (AttributeError, KeyError, TypeError) as error:
        raise UnreadableError("the file is not a notebook of format 4; open it in Jupyter and save it") from error


def _as_python(cell: list[str]) -> tuple[list[str], bool]:
    """A heading line and one line of Python for each of the cell's, and whether they parse."""
    lines = ["\n", *(line.rstrip("\r\n") + "\n" for line in cell)]
    if magic := _CELL_MAGIC.match("".join(lines)):
        if magic[1] not in _PYTHON_CELL_MAGICS:
            return ["\n"] * len(lines), True
        lines[magic[0].count("\n")] = "\n"
    if next((line for line in lines if line.strip()[:1] not in ("", "#")), "").startswith((" ", "\t")):
        lines[0] = "if True:\n"
    # Only a line that Python rejects is IPython's: `% 2` may continue an expression, and `!` may be in a string.
    for _ in range(_MOST_MAGICS + 1):
        if not (error := parse_error("".join(lines))):
            return lines, True
        index = (getattr(error, "lineno", None) or 0) - 1
        if not 0 <= index < len(lines):
            return lines, False
        while lines[index - 1].endswith("\\\n") and index > 1:
            index -= 1
        if not (escape := _IPYTHON_LINE.match(lines[index])):
            return lines, False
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


def _source_spans(raw: str, cells: list[dict[str, Any]]) -> dict[int, tuple[int, int]]:
    """Where each cell's source stands in the JSON text."""
    spans = {}
    keys = re.finditer(r'(?<!\\)"source"\s*:\s*', raw)
    for number, cell in enumerate(cells, 1):
        if "source" not in cell:
            continue
        for key in keys:
            value, end = json.JSONDecoder().raw_decode(raw, key.end())
            if value == cell["source"]:
                spans[number] = key.end(), end
                break
        else:
            raise ValueError(f"the source of cell {number} was not found in the notebook's text")
    return spans


def _respelt(old: str, source: str, ascii_only: bool) -> str:
    """The source as JSON in the manner of `old`, which is one string or a list of lines."""
    strings = list(_JSON_STRING.finditer(old))
    spelling = {json.loads(string[0]): string[0] for string in strings}
    opening, closing = old[: strings[0].start()], old[strings[-1].end() :]
    separator = old[strings[0].end() : strings[1].start()] if len(strings) > 1 else "," + opening[1:]
    parts = split_lines(source) if opening else [source]
    spelt = [spelling.get(part) or json.dumps(part, ensure_ascii=ascii_only) for part in parts]
    return opening + separator.join(spelt) + closing
