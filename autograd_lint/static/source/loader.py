"""Finds and reads the other files of a project, on demand."""

import os
from importlib.util import decode_source
from pathlib import Path

from autograd_lint.static.source.modules import Module, UnreadableError
from autograd_lint.static.source.scopes import Scope

# A syntax tree takes about 1 KB a line, so only the most recently used ones stay in memory.
_TREES_KEPT = 48


class Loader:
    def __init__(self) -> None:
        self._modules: dict[Path, Module | None] = {}
        self._scopes: dict[Module, Scope | None] = {}
        self._located: dict[tuple[Path, str, int], Path | None] = {}
        self._roots: dict[Path, list[Path]] = {}

    def read(self, path: Path) -> Module | None:
        if path not in self._modules:
            try:
                self._modules[path] = Module(path, "" if path.is_dir() else decode_source(path.read_bytes()))
            except (OSError, SyntaxError, ValueError, LookupError):
                self._modules[path] = None
        return self._modules[path]

    def under_check(self, path: Path, text: str) -> Scope:
        """The text may be unsaved, so it stands for the file only if the file has the same text."""
        while len(self._scopes) > _TREES_KEPT:
            if oldest := self._scopes.pop(next(iter(self._scopes))):
                oldest.release()
        module, on_disk = Module(path, text), self.read(path)
        scope = self.scope(on_disk) if on_disk and on_disk.text == module.text else None
        return scope or Scope(module.parse(), module, None)

    def scope(self, module: Module) -> Scope | None:
        try:
            scope = self._scopes.pop(module) if module in self._scopes else Scope(module.parse(), module, None)
        except UnreadableError:
            scope = None
        self._scopes[module] = scope
        return scope

    def locate(self, folder: Path, dotted: str, level: int) -> Path | None:
        """The file, or the folder of a namespace package, that an import in `folder` names."""
        key = (folder, dotted, level)
        if key not in self._located:
            roots = [folder, *folder.parents][level - 1 : level] if level else self._import_roots(folder)
            places = [os.path.join(root, *dotted.split(".")).rstrip(os.sep) for root in roots]
            files = (file for place in places for file in (os.path.join(place, "__init__.py"), f"{place}.py"))
            found = next(filter(os.path.isfile, files), None) or next(filter(os.path.isdir, places), None)
            self._located[key] = Path(found) if found else None
        return self._located[key]

    def _import_roots(self, folder: Path) -> list[Path]:
        """Folders that may be on sys.path: those around the file that are no package, and their `src`."""
        if folder not in self._roots:
            outer = [] if folder == folder.parent else self._import_roots(folder.parent)
            own = [] if (folder / "__init__.py").is_file() else list(filter(Path.is_dir, (folder, folder / "src")))
            self._roots[folder] = own + outer
        return self._roots[folder]
