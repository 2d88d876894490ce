"""This module converts findings, repairs and hints to the protocol's types."""

import re

from lsprotocol import types
from pygls.uris import from_fs_path
from pygls.workspace import PositionCodec

from autograd_lint.findings import Edit, Finding, Location
from autograd_lint.linting.documents import splices
from autograd_lint.lsp.buffers import Buffer
from autograd_lint.noqa import Noqa
from autograd_lint.rules import RULES
from autograd_lint.rules.explanation import facts, page
from autograd_lint.text import inert, table

SOURCE = "autograd-lint"
FIX_ALL = f"{types.CodeActionKind.SourceFixAll.value}.{SOURCE}"
_SEVERITIES = {"error": types.DiagnosticSeverity.Error, "warning": types.DiagnosticSeverity.Warning}


class View:
    """A View converts the findings of one buffer.

    Ours count characters from 1, and the client's count its own units from 0.
    """

    def __init__(self, buffer: Buffer, codec: PositionCodec, takes_versions: bool) -> None:
        self._buffer, self._codec, self._takes_versions = buffer, codec, takes_versions
        self._findings = buffer.report.findings if buffer.report else []

    def diagnostics(self) -> list[types.Diagnostic]:
        return [self._diagnostic(finding) for finding in self._findings]

    def quick_fixes(self, chosen: types.Range) -> list[types.CodeAction]:
        """Return the actions for the findings on the chosen lines: first the repairs, then the comments that silence
        them.
        """
        repairs, comments = [], []
        noqa = Noqa(self._buffer.document.text)
        for finding in self._findings:
            place = self._range_of(finding)
            if place.end.line < chosen.start.line or chosen.end.line < place.start.line:
                continue
            if finding.fix:
                repairs.append(self._action(f"{finding.code}: {finding.help or 'repair this'}", finding, finding.fix))
                repairs[-1].is_preferred = True
            if finding.code != "AGL001" and (edit := noqa.edit_to_silence(finding.code, finding.line)):
                comments.append(self._action(f"{finding.code}: silence on this line with noqa", finding, (edit,)))
        return repairs + comments

    def fix_all(self, repaired: str) -> types.CodeAction:
        everything = types.Range(types.Position(0, 0), self.position(len(self._buffer.document.lines) + 1, 1))
        edit = self._workspace_edit([types.TextEdit(everything, repaired)])
        return types.CodeAction(f"{SOURCE}: make all certain repairs", kind=FIX_ALL, edit=edit)

    def hover(self, position: types.Position) -> types.Hover | None:
        """Return the page of each rule that is reported here, or whose code is written here."""
        places = [(finding.code, self._range_of(finding)) for finding in self._findings]
        line = position.line + 1
        for code in re.finditer(r"\bAGL\d{3}\b", self._line(line)):
            places.append((code[0], self._range(line, code.start() + 1, line, code.end() + 1)))
        here = [code for code, place in places if code in RULES and place.start <= position <= place.end]
        rules = [RULES[code] for code in dict.fromkeys(here)]
        if not rules:
            return None
        pages = [f"# {rule.code} {rule.name}\n\n{facts(rule)}\n\n{page(rule)}" for rule in rules]
        return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, "\n---\n\n".join(pages)))

    def position(self, line: int, column: int) -> types.Position:
        lines = self._buffer.document.lines
        if lines and line > len(lines) and not lines[-1].endswith(("\n", "\r")):
            line, column = len(lines), len(lines[-1]) + 1
        text = self._line(line)
        # The engine does not count a byte order mark.
        if line == 1 and column > 1 and text.startswith("\ufeff"):
            column += 1
        return types.Position(line - 1, self._codec.client_num_units(text[: column - 1]))

    def _line(self, number: int) -> str:
        return "".join(self._buffer.document.lines[number - 1 : number]).rstrip("\r\n")

    def _range(self, line: int, column: int, end_line: int, end_column: int) -> types.Range:
        return types.Range(self.position(line, column), self.position(end_line, end_column))

    def _range_of(self, finding: Finding) -> types.Range:
        end = finding.end or (finding.line, len(self._line(finding.line)) + 1)
        return self._range(finding.line, finding.column, *end)

    def _diagnostic(self, finding: Finding) -> types.Diagnostic:
        lines = [inert(finding.message), *table(finding.table)]
        if finding.help:
            lines.append(f"help: {inert(finding.help)}")
        return types.Diagnostic(
            self._range_of(finding),
            "\n".join(lines),
            severity=_SEVERITIES[finding.severity],
            code=finding.code,
            source=SOURCE,
            related_information=[self._related(place) for place in finding.related],
        )

    def _related(self, place: Location) -> types.DiagnosticRelatedInformation:
        uri = self._buffer.uri if place.path == self._buffer.path else from_fs_path(place.path) or place.path
        start = types.Position(place.line - 1, 0)
        return types.DiagnosticRelatedInformation(types.Location(uri, types.Range(start, start)), inert(place.message))

    def _workspace_edit(self, edits: list[types.TextEdit]) -> types.WorkspaceEdit:
        # With the version of the text, a client refuses an edit that arrives after the user has typed on.
        if not self._takes_versions:
            return types.WorkspaceEdit(changes={self._buffer.uri: edits})
        document = types.OptionalVersionedTextDocumentIdentifier(self._buffer.uri, self._buffer.version)
        return types.WorkspaceEdit(document_changes=[types.TextDocumentEdit(document, edits)])

    def _action(self, title: str, finding: Finding, edits: tuple[Edit, ...]) -> types.CodeAction:
        changes = []
        for edit in edits:
            (splice,) = splices(self._buffer.document.lines, [edit])
            changes.append(
                types.TextEdit(self._range(edit.line, edit.column, edit.end_line, edit.end_column), splice.text)
            )
        return types.CodeAction(
            inert(title),
            kind=types.CodeActionKind.QuickFix,
            diagnostics=[self._diagnostic(finding)],
            edit=self._workspace_edit(changes),
        )
