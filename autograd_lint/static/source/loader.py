"""This module finds and reads the other files of a project, on demand.

A check may learn of other files only through `read`, `locate`, `neighbours` and `search_project`. They record what was
asked, which lets the cache and the language server tell when a result is stale.
"""

import os
import stat
import sys
from collections.abc import Mapping
from importlib.util import decode_source
from pathlib import Path
from typing import Protocol

from autograd_lint.static.source.modules import MOST_CHARACTERS, SourceFile, UnreadableError
from autograd_lint.static.source.scopes import Scope

NEVER_READ = {"torch", "autograd_lint", "triton", "numpy", *sys.stdlib_module_names}
# A syntax tree takes about 1 KB a line, so only the most recently used ones stay in memory.
_TREES_KEPT = 96
_MOST_NEIGHBOURS = 200


class ProjectSearch(Protocol):
    """A ProjectSearch is a text search of the whole project around a file.

    Only repairs need one, to find the callers of a backward.
    """

    def fingerprint(self, path: Path) -> str:
        """Return a digest that changes whenever any file of the project does."""

    def sources_with(self, path: Path, word: str) -> Mapping[Path, str] | None:
        """Return the code of each other file that holds the word, or None if the search could not be completed."""


class Loader:
    """A Loader is the engine's only access to the file system. It records each look-up with its answer."""

    def __init__(self, unsaved: Mapping[Path, str] | None = None, search: ProjectSearch | None = None) -> None:
        self._search, self.can_search_project = search, search is not None
        self._unsaved = {os.path.realpath(path): text for path, text in (unsaved or {}).items()}
        self._lookups: dict[str, str] = {}
        self._modules: dict[str, SourceFile | None] = {}
        self._scopes: dict[SourceFile, Scope | None] = {}
        self._searched: dict[Path, SourceFile] = {}
        self._located: dict[str, Path | None] = {}
        self._modes: dict[str, int] = {}
        self._listings: dict[Path, list[str]] = {}
        self._roots: dict[Path, list[Path]] = {}

    def record(self) -> dict[str, str]:
        """Start a new record of look-ups and their answers, and return it."""
        self._lookups = {}
        return self._lookups

    def answer(self, lookup: str) -> str:
        """Return what a recorded look-up gives now."""
        if lookup in self._lookups:
            return self._lookups[lookup]
        path, *imported = lookup.split("\0")
        if imported == ["*"]:
            self.neighbours(Path(path))
        elif imported == ["**"]:
            return self._search.fingerprint(Path(path)) if self._search else ""
        elif imported:
            self.locate(Path(path), imported[0], int(imported[1]))
        else:
            self.read(Path(path))
        return self._lookups[lookup]

    def read(self, path: Path) -> SourceFile | None:
        module = self._module(path)
        self._lookups[str(path)] = module.digest if module else ""
        return module

    def _module(self, path: Path) -> SourceFile | None:
        name = str(path)
        if name not in self._modules:
            try:
                text = self._unsaved_text(path)
                if text is None:
                    text = "" if self.is_folder(name) else decode_source(path.read_bytes())
                self._modules[name] = SourceFile(path, text)
            except (OSError, SyntaxError, ValueError, LookupError):
                self._modules[name] = None
        return self._modules[name]

    def _unsaved_text(self, path: Path | str) -> str | None:
        return self._unsaved.get(os.path.realpath(path)) if self._unsaved else None

    def is_file(self, path: str) -> bool:
        return stat.S_ISREG(self._mode(path)) or self._unsaved_text(path) is not None

    def is_folder(self, path: str) -> bool:
        return stat.S_ISDIR(self._mode(path))

    def _mode(self, path: str) -> int:
        """Return the mode of a path, or 0 if nothing is there. Most folders lack even the first name of an import."""
        if path not in self._modes:
            parent = path.rpartition(os.sep)[0]
            may_exist = os.sep not in parent.lstrip(os.sep) or self._mode(parent)
            try:
                self._modes[path] = may_exist and os.stat(path).st_mode
            except (OSError, ValueError):
                self._modes[path] = 0
        return self._modes[path]

    def peek(self, path: str) -> bytes:
        """Read a file without recording the look-up. Only `ApplyAliases` may, since it keeps its own record."""
        if (text := self._unsaved_text(path)) is not None:
            return text.encode(errors="replace")
        try:
            with open(path, "rb", buffering=0) as file:
                return file.readall() if os.fstat(file.fileno()).st_size <= MOST_CHARACTERS else b""
        except OSError:
            return b""

    def neighbours(self, folder: Path) -> list[Path]:
        """Return the Python files in a folder, unless they are very many."""
        if folder not in self._listings:
            try:
                names = sorted(name for name in os.listdir(folder) if name.endswith(".py"))
            except OSError:
                names = []
            self._listings[folder] = names if len(names) <= _MOST_NEIGHBOURS else []
        self._lookups[f"{folder}\0*"] = " ".join(self._listings[folder])
        return [folder / name for name in self._listings[folder] if self.is_file(os.path.join(folder, name))]

    def search_project(self, path: Path, word: str) -> list[SourceFile] | None:
        """Return the other files in the project of `path` that hold the word, or None if that cannot be told."""
        if self._search is None:
            return None
        self._lookups[f"{path}\0**"] = self._search.fingerprint(path)
        sources = self._search.sources_with(path, word)
        if sources is None:
            return None
        for file in sources.keys() - self._searched.keys():
            self._searched[file] = SourceFile(file, sources[file])
        return [self._searched[file] for file in sources]

    def under_check(self, path: Path, text: str) -> Scope:
        """Return the scope of the file under check.

        Its text may be unsaved, so the file's own tree serves only if they agree.
        """
        while len(self._scopes) > _TREES_KEPT:
            if oldest := self._scopes.pop(next(iter(self._scopes))):
                oldest.release()
        module, on_disk = SourceFile(path, text), self._module(path)
        scope = self.scope(on_disk) if on_disk and on_disk.text == module.text else None
        return scope or Scope(module.parse(), module, None)

    def scope(self, module: SourceFile) -> Scope | None:
        try:
            scope = self._scopes.pop(module) if module in self._scopes else Scope(module.parse(), module, None)
        except UnreadableError:
            scope = None
        self._scopes[module] = scope
        return scope

    def locate(self, folder: Path, dotted: str, level: int) -> Path | None:
        """Return the file, or the folder of a namespace package, that an import in `folder` names."""
        key = f"{folder}\0{dotted}\0{level}"
        if key not in self._located:
            roots = _above(folder, level - 1) if level else self.import_roots(folder)
            places = [os.path.join(root, dotted.replace(".", os.sep)).rstrip(os.sep) for root in roots]
            files = (file for place in places for file in (f"{place}{os.sep}__init__.py", f"{place}.py"))
            found = next(filter(self.is_file, files), None) or next(filter(self.is_folder, places), None)
            if found and not level and self._is_ambiguous(folder, dotted, found, places):
                found = None
            self._located[key] = Path(found) if found else None
        self._lookups[key] = str(self._located[key])
        return self._located[key]

    def _is_ambiguous(self, folder: Path, dotted: str, found: str, places: list[str]) -> bool:
        """Return whether it means another file as a script than as part of its project.

        A package's own name does not.
        """
        if dotted.partition(".")[0] in folder.parts:
            return False
        places = [os.path.join(folder, *dotted.split(".")), *places]
        files = (file for place in places for file in (f"{place}{os.sep}__init__.py", f"{place}.py"))
        return any(os.path.dirname(file) != os.path.dirname(found) and self.is_file(file) for file in files)

    def import_roots(self, folder: Path) -> list[Path]:
        """Return folders that may be on sys.path: those around the file that are no package, and their `src`."""
        if folder not in self._roots:
            outer = [] if folder == folder.parent else self.import_roots(folder.parent)
            own = []
            if not self.is_file(os.path.join(folder, "__init__.py")):
                own = [root for root in (folder, folder / "src") if self.is_folder(str(root))]
            self._roots[folder] = own + outer
        return self._roots[folder]


def _above(folder: Path, levels: int) -> list[Path]:
    """Return the folder so far up, if there is one."""
    return list(folder.parents[levels - 1 : levels]) if levels else [folder]
