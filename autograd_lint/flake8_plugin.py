"""This module is the flake8 plugin.

flake8 loads it for every project, so it loads the engine only for a file that may need it.
"""

import ast
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from autograd_lint import static

Violation = tuple[int, int, str, type["Plugin"]]


class Plugin:
    """flake8 makes one Plugin for each file, and gets the linter's findings from `run`."""

    # flake8 fills these parameters by name. Asking for `tree` makes it call the plugin once a file.
    def __init__(self, tree: ast.AST, lines: list[str], filename: str, options: Namespace) -> None:
        self._lines = lines
        self._filename = filename
        self._options = options

    @staticmethod
    def parse_options(options: Namespace) -> None:
        """Select E902 and E999 along with AGL001.

        flake8 calls no plugin for a file that it cannot read or parse, so its own codes must stand for AGL001.
        """
        selected = [*(options.select or ()), *(options.extend_select or ())]
        ignored = (*(options.ignore or ()), *(options.extend_ignore or ()))
        if options.select and any(code.startswith("AGL") for code in selected) and not "AGL001".startswith(ignored):
            unread = [code for code in ("E902", "E999") if not code.startswith(ignored)]
            options.extend_select = [*(options.extend_select or ()), *unread]

    def run(self) -> Iterator[Violation]:
        # An exception here would cost the user every finding of every plugin.
        try:
            source = "".join(self._lines)
            data = source.encode("utf-8", "replace")
            if static.may_hold_autograd(data) or static.Project().imports_alias(self._filename, data):
                yield from self._check(source)
        except Exception as error:
            yield self._violation(1, 1, f"AGL002 the file was not analysed: internal error {error!r}")

    def _check(self, source: str) -> Iterator[Violation]:
        from autograd_lint.linting.baselines import with_baseline
        from autograd_lint.linting.checking import check
        from autograd_lint.linting.documents import Document
        from autograd_lint.noqa import Noqa
        from autograd_lint.rules import DEFAULT_CODES
        from autograd_lint.settings import Settings, SettingsError, load, switched_on

        path, options = self._filename, self._options
        try:
            settings = load(Path(path))
        except SettingsError as error:
            yield self._violation(1, 1, f"AGL001 cannot use the settings in {error}")
            settings = Settings()
        # As for the command, what is named is checked. Standard input is named by its label.
        named = [path if name == "-" else name for name in options.filenames or ()]
        if settings.excludes(path) and all(settings.sparing(name).excludes(path) for name in named or ["."]):
            return
        # flake8 drops what its own settings leave out, but it cannot know which rules are off until selected.
        selected = [*(options.select or ()), *(options.extend_select or ())]
        optional = {code for prefix in selected for code in switched_on(prefix)} - DEFAULT_CODES
        settings = replace(settings, codes=settings.codes | optional)
        # A new project for each file: nothing tells a plugin when one run ends, and files change between runs.
        report = check(static.Project(), path, Document(source), settings.codes_for(path), noqa=False)
        if settings.baseline:
            # A finding that flake8 is about to drop must not use up an entry.
            comments, found = Noqa("" if options.disable_noqa else source), report.findings
            report.findings = [finding for finding in found if not comments.silences(finding.code, finding.line)]
            try:
                report = with_baseline(report, settings.baseline)
            except SettingsError as error:
                yield self._violation(1, 1, f"AGL001 {error}")
        for finding in report.findings:
            yield self._violation(finding.line, finding.column, f"{finding.code} {finding.message}")

    def _violation(self, line: int, column: int, text: str) -> Violation:
        from autograd_lint.text import inert

        return line, column - 1, inert(text), type(self)
