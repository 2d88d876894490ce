"""This module keeps the files that are open in the editor, and their reports."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from autograd_lint import settings, static
from autograd_lint.linting.baselines import with_baseline
from autograd_lint.linting.checking import check, unreadable
from autograd_lint.linting.documents import Document
from autograd_lint.linting.repairs import repair
from autograd_lint.linting.reports import FileReport
from autograd_lint.linting.workspace import open_project
from autograd_lint.static.source.modules import UnreadableError


@dataclass
class Buffer:
    """A Buffer is one open file, with the text that the editor last sent and its report."""

    uri: str
    path: str
    version: int
    document: Document
    # The rules that the settings choose for it, and the report for them. None until it is checked.
    codes: frozenset[str] = frozenset()
    report: FileReport | None = None
    settings_error: str = ""
    # The path of its baseline, and when that was last written.
    baseline: tuple[str | None, int] = (None, 0)


class Buffers(dict[str, Buffer]):
    """Buffers maps the URI of each open file to its Buffer."""

    # The folder that the editor has open.
    root: str | None = None

    def project(self) -> static.Project:
        """Return the project as it is now. An open file counts with its unsaved text."""
        return open_project({Path(buffer.path): buffer.document.text for buffer in self.values()}, self.root)

    def refresh(self, buffer: Buffer, project: static.Project) -> bool:
        """Check it, unless its text, its settings and every file that it depends on are as they were."""
        codes, baseline, error = _settings_for(buffer.path)
        same_settings = (codes, baseline, error) == (buffer.codes, buffer.baseline, buffer.settings_error)
        before = buffer.report
        if before and same_settings and before.is_reusable and project.is_current(before.lookups):
            return False
        buffer.codes, buffer.baseline, buffer.settings_error = codes, baseline, error
        buffer.report = check(project, buffer.path, buffer.document, codes) if codes else FileReport(buffer.path)
        try:
            buffer.report = with_baseline(buffer.report, baseline[0])
        except settings.SettingsError as failure:
            error = f"this project: {failure}"
        if error:
            complaint = unreadable(buffer.path, UnreadableError(error), codes).findings[0]
            buffer.report.findings.insert(0, replace(complaint, message=f"cannot use the settings in {error}"))
        return not before or (before.findings, before.lookups) != (buffer.report.findings, buffer.report.lookups)

    def repaired(self, buffer: Buffer) -> str | None:
        """Return the text with every certain repair made, if there is any."""
        if not (buffer.report and any(finding.fix for finding in buffer.report.findings)):
            return None
        try:
            change = repair(self.project(), buffer.report, buffer.codes).change
        except (ValueError, UnreadableError):
            return None
        return change[1].decode() if change else None


def _settings_for(path: str) -> tuple[frozenset[str], tuple[str | None, int], str]:
    """Return the rules for a file, its baseline, and any error in its settings.

    An editor opens whatever the user looks at, so `exclude` applies, as under `--force-exclude`.
    """
    try:
        chosen = settings.load(Path(path))
    except settings.SettingsError as error:
        return settings.Settings().codes, (None, 0), str(error)
    written = 0
    with suppress(OSError):
        written = os.stat(chosen.baseline).st_mtime_ns if chosen.baseline else 0
    return frozenset() if chosen.excludes(path) else chosen.codes_for(path), (chosen.baseline, written), ""
