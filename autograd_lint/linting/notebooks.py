"""This module reads a Jupyter notebook as one module: its code cells in order, without IPython's own syntax."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from autograd_lint.findings import Edit, Finding
from autograd_lint.linting.documents import (
    Document,
    Splice,
    refuse_if_too_long,
    spliced,
    splices,
    split_lines,
)
from autograd_lint.linting.ipython import as_python, holds_python, prompt_widths
from autograd_lint.static import may_hold_autograd
from autograd_lint.static.source.modules import UnreadableError

_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')
_JSON_CHARACTER = re.compile(r"(?i)\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|.")


class _Cell(NamedTuple):
    # Counted from 1 over cells of every kind, as the notebook shows them.
    number: int
    first_line: int
    lines: list[str]


class Notebook(Document):
    """A Notebook presents its code cells as one text, and maps lines and edits of that text back to the cells."""

    def __init__(self, data: bytes) -> None:
        super().__init__("", data)
        self._cells: list[_Cell] = []
        self.lines = []
        # The width of the pasted prompt, for each line of a cell that has any.
        self._prompts: dict[int, int] = {}
        code: list[str] = []
        cells = self._python_cells()
        refuse_if_too_long(sum(len(source) for _, source in cells))
        for number, source in cells:
            lines = split_lines(source)
            # The line before each cell can open a block, since IPython allows a whole cell to be indented.
            cell = _Cell(number, len(self.lines) + 2, lines)
            widths = prompt_widths(lines)
            if any(widths):
                self._prompts.update(enumerate(widths, cell.first_line))
            python, parses = as_python([line[width:] for line, width in zip(lines, widths, strict=True)])
            if not parses:
                self.set_aside.append((cell.first_line - 1, "".join(python)))
                self._pass_over(source)
            code += python if parses else ["\n"] * len(python)
            self.lines += ["\n", *lines]
            self._cells.append(cell)
        self.text = "".join(code)

    def locate(self, line: int) -> tuple[int | None, int]:
        cell = self._cell_at(line)
        return cell.number, max(line - cell.first_line + 1, 1)

    def placed(self, finding: Finding) -> Finding:
        if finding.line not in self._prompts:
            return finding
        end = finding.end and (finding.end[0], finding.end[1] + self._prompts.get(finding.end[0], 0))
        # A repair would have to write prompts.
        return replace(finding, column=finding.column + self._prompts[finding.line], end=end, fix=())

    def edited(self, edits: Sequence[Edit]) -> bytes:
        """Return the notebook with these edits.

        Only the changed code is written anew: outputs, metadata and the layout of the JSON stay as they are.
        """
        if any(edit.line in self._prompts for edit in edits):
            raise ValueError("the repair reaches into a cell with pasted prompts")
        by_number: dict[int, list[Edit]] = defaultdict(list)
        for edit in edits:
            by_number[self._cell_at(edit.line).number].append(edit)
        raw = self.data.decode("utf-8")
        notebook = json.loads(self.data)
        spans = _source_spans(raw, notebook["cells"])
        for cell in reversed(self._cells):
            if cell.number in by_number:
                start, end = spans[cell.number]
                changes = splices(cell.lines, by_number[cell.number], cell.first_line)
                written = spliced(raw[start:end], _in_json(raw[start:end], changes, self.data.isascii()))
                if "".join(json.loads(written)) != spliced("".join(cell.lines), changes):
                    raise ValueError("the repair could not be written as JSON; please report this as a bug")
                raw = raw[:start] + written + raw[end:]
                notebook["cells"][cell.number - 1]["source"] = json.loads(written)
        data = raw.encode("utf-8")
        if json.dumps(json.loads(data)) != json.dumps(notebook):
            raise ValueError("the cell could not be told apart from the notebook's other data")
        return data

    def _cell_at(self, line: int) -> _Cell:
        return self._cells[max(bisect_right(self._cells, line + 1, key=lambda cell: cell.first_line) - 1, 0)]

    def _python_cells(self) -> list[tuple[int, str]]:
        try:
            notebook = json.loads(self.data)
        except (ValueError, RecursionError) as error:
            raise UnreadableError(f"the notebook is not valid JSON: {error}") from error
        cells = []
        try:
            if not _is_python(notebook.get("metadata") or {}):
                self.is_python = False
                return []
            for number, cell in enumerate(notebook["cells"], 1):
                if cell["cell_type"] == "code":
                    source = "".join(cell["source"])
                    if holds_python(source):
                        cells.append((number, source))
                    else:
                        self._pass_over(source)
                elif cell["cell_type"] not in ("markdown", "raw"):
                    # A later minor version of the format may add types.
                    self.unread_cells += 1
        except (AttributeError, KeyError, TypeError) as error:
            raise UnreadableError("the file is not a notebook of format 4; open it in Jupyter and save it") from error
        return cells

    def _pass_over(self, source: str) -> None:
        if may_hold_autograd(source.encode(errors="replace")):
            self.unread_cells += 1


def _is_python(metadata: dict[str, Any]) -> bool:
    # Kernels such as PySpark and Sage have names of their own, and say in other fields that they run Python.
    kernel, details = metadata.get("kernelspec") or {}, metadata.get("language_info") or {}
    language = details.get("name") or kernel.get("language") or "python"
    return re.search(r"(?i)python|pyspark|\.py\b", f"{language} {details}") is not None


def _source_spans(raw: str, cells: list[dict[str, Any]]) -> dict[int, tuple[int, int]]:
    """Return where each cell's source stands in the JSON text."""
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


def _in_json(raw: str, changes: list[Splice], ascii_only: bool) -> list[Splice]:
    """Return changes to a source as changes to its JSON, which is one string or a list of lines."""
    strings = list(_JSON_STRING.finditer(raw))
    offsets = [
        character.start()
        for string in strings
        for character in _JSON_CHARACTER.finditer(raw, string.start() + 1, string.end() - 1)
    ]
    offsets.append(strings[-1].end() - 1)
    # What stands before each string, such as a line end and an indent. A new line is set off as its neighbour is.
    margins = [raw[1 : strings[0].start()], *(raw[a.end() : b.start()] for a, b in pairwise(strings))]
    found = []
    for start, end, text in changes:
        spelt = []
        for line in split_lines(text):
            spelt.append(json.dumps(line, ensure_ascii=ascii_only)[1:-1])
            if raw.startswith("[") and line.endswith(("\n", "\r")):
                following = bisect_right(strings, offsets[start], key=re.Match.start)
                margin = margins[min(following, len(strings) - 1)]
                spelt.append(f'"{margin}"' if "," in margin else f'",{margin}"')
        found.append(Splice(offsets[start], offsets[end], "".join(spelt)))
    return found
