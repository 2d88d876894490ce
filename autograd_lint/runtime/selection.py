"""This module decides which rules apply to each file of a running program."""

import os
from collections.abc import Mapping
from pathlib import Path

from autograd_lint import settings
from autograd_lint.evidence.paths import source_of
from autograd_lint.settings import Settings, SettingsError


class Selection:
    """The rules that are selected for each file. As for the linter, they are those of the nearest settings."""

    def __init__(self, start: str = ".", flags: Mapping[str, object] | None = None) -> None:
        """Load the settings of `start`, the script or folder that the user named.

        They serve the files that have none.
        """
        self.start = os.path.abspath(start)
        self._flags = flags or {}
        self.working_directory = os.getcwd()
        self._by_folder: dict[str, Settings] = {}
        self.default = self._adjusted(settings.load(Path(self.start)))
        # Settings that the program came upon too late to be refused.
        self.unreadable: list[str] = []

    def wants(self, code: str, path: str) -> bool:
        return code in self.codes_for(path)

    def codes_for(self, path: str, verifying: bool = False) -> frozenset[str]:
        path = os.path.join(self.working_directory, source_of(path))
        chosen = self._in_folder(os.path.dirname(path))
        return frozenset() if chosen.excludes(path) else chosen.codes_for(path, verifying)

    def _in_folder(self, folder: str) -> Settings:
        if folder not in self._by_folder:
            parent = os.path.dirname(folder)
            self._by_folder[folder] = self._own(folder) or (
                self.default if parent == folder else self._in_folder(parent)
            )
        return self._by_folder[folder]

    def _own(self, folder: str) -> Settings | None:
        try:
            found = settings.read(folder)
        except SettingsError as error:
            self.unreadable.append(str(error))
            return None
        return found and self._adjusted(found)

    def _adjusted(self, found: Settings) -> Settings:
        return found.updated(self._flags, self.working_directory).sparing(self.start)
