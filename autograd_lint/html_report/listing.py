"""The source of a Function, with its findings and the lines that no check reached."""

import ast
import linecache
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from autograd_lint.evidence.paths import shown
from autograd_lint.html_report.markup import escaped
from autograd_lint.verdicts import Line

_LONGEST_DEFINITION, _CONTEXT, _LONGEST_LINE = 200, 3, 300


class SourceText:
    """The lines of one file, and where its definitions begin and end."""

    def __init__(self, path: str) -> None:
        self.lines = linecache.getlines(path)

    @cached_property
    def _definitions(self) -> list[range]:
        with suppress(SyntaxError, ValueError, RecursionError):
            nodes = ast.walk(ast.parse("".join(self.lines)))
            found = (one for one in nodes if isinstance(one, ast.ClassDef | ast.FunctionDef))
            return [
                range(min(n.lineno for n in (one, *one.decorator_list)), (one.end_lineno or 0) + 1) for one in found
            ]
        return []

    def around(self, line: int) -> range:
        """Return the outermost definition around a line that is short enough to show, or else its neighbours."""
        fitting = (span for span in self._definitions if line in span and len(span) <= _LONGEST_DEFINITION)
        return max(fitting, key=len, default=range(max(1, line - _CONTEXT), min(len(self.lines), line + _CONTEXT) + 1))


class Listings:
    """Writes source listings, and reads each file once."""

    def __init__(self) -> None:
        self._files: dict[str, SourceText] = {}

    def of(
        self,
        anchors: Iterable[Line],
        codes: Mapping[Line, Sequence[str]],
        states: Mapping[Line, str],
    ) -> str:
        """Return the definitions around some lines. `codes` are the findings' by line, and `states` CSS classes."""
        numbers: dict[str, set[int]] = defaultdict(set)
        for path, line in (*anchors, *codes, *states):
            if path not in self._files:
                self._files[path] = SourceText(path)
            if line not in numbers[path] and line <= len(self._files[path].lines):
                numbers[path].update(self._files[path].around(line))
        return "".join(self._file(path, sorted(lines), codes, states) for path, lines in numbers.items() if lines)

    def _file(
        self,
        path: str,
        numbers: Sequence[int],
        codes: Mapping[Line, Sequence[str]],
        states: Mapping[Line, str],
    ) -> str:
        rows = []
        for before, number in zip((numbers[0] - 1, *numbers), numbers, strict=False):
            if number > before + 1:
                rows.append('<tr class="skipped"><td>…<td>')
            text = self._files[path].lines[number - 1].rstrip().expandtabs(4)
            text = text if len(text) <= _LONGEST_LINE else f"{text[:_LONGEST_LINE]}…"
            state = "flagged" if (path, number) in codes else states.get((path, number), "plain")
            tags = [*codes.get((path, number), ()), *["never checked"] * (states.get((path, number)) == "unchecked")]
            marks = "".join(f'<span class="tag">{escaped(tag)}</span>' for tag in tags)
            rows.append(f'<tr class="{state}"><td>{number}<td>{escaped(text)}{marks}')
        return f'<div class="source"><table><caption>{escaped(shown(path))}</caption>{"".join(rows)}</table></div>'
