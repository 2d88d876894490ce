"""This module finds whether a file imports a name such as `scale = Scale.apply`, though it shows no sign of autograd
itself.

Every file of a project is asked this, so it goes by the text of import statements, and remembers the answers.
"""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from autograd_lint.digests import digest_of
from autograd_lint.static.source.loader import NEVER_READ, Loader

_FROM = re.compile(rb"from ([\w.]+) import *(\((?:[^)#]+|#.*\n)*|(?:.*\\\r?\n)*.*)")
# `import` at the start of a line. The engine finds a literal start fastest, so the rest is looked for behind it.
_IMPORT = re.compile(rb"port(?<![^\n]import)(?<=import) (\w[\w.]*)(?: as (\w+))?")
_UNINDENTED_STAR = re.compile(rb"^from ([\w.]+) import *\*", re.MULTILINE)
_ALIAS = re.compile(
    rb"^[ \t]*(\w+)(?::[^=\n]*)? *=(?:[\s(\\]|#.*\n)*(?:[\w.]*partial\()?[\w.\s]+\.apply\b(?!\()", re.MULTILINE
)
_APPLY_NOT_CALLED = re.compile(rb"pply\b(?<=\.apply)(?!\()")
_WORD = re.compile(rb"\w+|\*")
_BOUND = re.compile(rb"(\w+|\*)(?:[\s\\]+as[\s\\]+(\w+))?")
_COMMENT = re.compile(rb"#.*")
_OUTSIDE = {name.encode() for name in NEVER_READ}


@dataclass(frozen=True)
class _Exports:
    folder: str
    aliases: frozenset[bytes]
    # Each module that it imports from, with the text of the names.
    imports: list[tuple[bytes, bytes]]
    is_package: bool

    @cached_property
    def origins(self) -> dict[bytes, list[tuple[bytes, bytes]]]:
        """Map each name that an import binds, and `*`, to its modules and to what it is called in each."""
        origins: dict[bytes, list[tuple[bytes, bytes]]] = {}
        for dotted, names in self.imports:
            for original, renamed in _BOUND.findall(_COMMENT.sub(b"", names)):
                origins.setdefault(renamed or original, []).append((dotted, original))
        return origins


class AliasDependencies(NamedTuple):
    """AliasDependencies is what was learnt of the file system: each folder's import roots, where names led, and the
    files that were read.
    """

    roots: dict[str, list[str]]
    files: list[tuple[str, str, str]]
    digests: dict[str, str]


class ApplyAliases:
    """ApplyAliases tells from import statements alone whether a file imports an alias of some Function's apply."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._files: dict[tuple[str, bytes], str] = {}
        self._roots: dict[str, list[str]] = {}
        self._holders: dict[tuple[str, bytes], list[str]] = {}
        self._exports: dict[str, _Exports] = {}
        self._answers: dict[tuple[str, bytes], bool] = {}
        self._digests: dict[str, str] = {}
        # Most files are both asked about and imported, so their statements are kept, by the digest of the text.
        self._statements: dict[str, list[tuple[bytes, bytes]]] = {}

    def dependencies(self) -> AliasDependencies:
        """Return all that the answers so far rest on, beside the text of the file that each is about."""
        files = [(folder, os.fsdecode(name), file) for (folder, name), file in self._files.items()]
        return AliasDependencies(self._roots, files, self._digests)

    def are_current(self, dependencies: AliasDependencies) -> bool:
        """Return whether the file system still gives these answers.

        If it does, they become part of this object's own.
        """
        return (
            all(self._roots_of(folder) == roots for folder, roots in dependencies.roots.items())
            and all(self._at(folder, os.fsencode(name)) == file for folder, name, file in dependencies.files)
            and all(self._digest(file) == digest for file, digest in dependencies.digests.items())
        )

    def _digest(self, file: str) -> str:
        if file not in self._digests:
            self._digests[file] = digest_of(self._loader.peek(file))
        return self._digests[file]

    def are_imported_by(self, path: str, data: bytes) -> bool:
        folder = os.path.dirname(os.path.abspath(path))
        for dotted, names in self._statements_in(data, digest_of(data)):
            if (file := self._file(folder, dotted)) and self._gives(file, names):
                return True
        for dotted, name in _IMPORT.findall(data):
            if file := self._file(folder, dotted):
                attributes = re.findall(re.escape(name or dotted) + rb"\.(\w+)", data)
                if self._gives(file, b" ".join(sorted(set(attributes)))):
                    return True
        return False

    def _statements_in(self, data: bytes, digest: str) -> list[tuple[bytes, bytes]]:
        """Return each `from` import that may lead into the project: the module, and the text of the names."""
        if digest not in self._statements:
            found = ((dotted, names.strip()) for dotted, names in _FROM.findall(data))
            self._statements[digest] = [pair for pair in found if pair[0].partition(b".")[0] not in _OUTSIDE]
        return self._statements[digest]

    def _file(self, folder: str, dotted: bytes) -> str:
        """Find the file of an import as `Loader.locate` does, but with strings alone and with answers that folders
        share.
        """
        name = dotted.lstrip(b".")
        if name != dotted:
            return self._at(folder.rsplit(os.sep, len(dotted) - len(name) - 1)[0], name)
        top = name.partition(b".")[0]
        if top not in _OUTSIDE:
            for root in self._roots_with(folder, top):
                if file := self._at(root, name):
                    return file
        return ""

    def _roots_with(self, folder: str, top: bytes) -> list[str]:
        if (folder, top) not in self._holders:
            self._holders[folder, top] = [root for root in self._roots_of(folder) if self._at(root, top)]
        return self._holders[folder, top]

    def _roots_of(self, folder: str) -> list[str]:
        if folder not in self._roots:
            self._roots[folder] = list(map(str, self._loader.import_roots(Path(folder))))
        return self._roots[folder]

    def _at(self, folder: str, name: bytes) -> str:
        if (file := self._files.get((folder, name))) is None:
            place = os.sep.join([folder, *os.fsdecode(name).split(".")]) if name else folder
            if not self._loader.is_file(file := f"{place}.py"):
                if not self._loader.is_folder(place):
                    file = ""
                elif not self._loader.is_file(file := f"{place}{os.sep}__init__.py"):
                    file = place
            self._files[folder, name] = file
        return file

    def _gives(self, file: str, names: bytes) -> bool:
        if (answer := self._answers.get(key := (file, names))) is None:
            self._answers[key] = False
            exports = self._exports_of(file)
            answer = self._answers[key] = any(self._has(exports, name) for name in _WORD.findall(names))
        return answer

    def _has(self, exports: _Exports, name: bytes) -> bool:
        """Return whether the name is an alias there, or a module that defines one. `*` stands for any."""
        if name in exports.aliases or (name == b"*" and exports.aliases):
            return True
        if name == b"*":
            sources = exports.imports
        else:
            stars = [(dotted, name) for dotted, _ in exports.origins.get(b"*", [])]
            sources = exports.origins.get(name, []) + stars
        for dotted, wanted in sources:
            if (source := self._file(exports.folder, dotted)) and self._gives(source, wanted):
                return True
        inner = exports.is_package and name.islower() and self._at(exports.folder, name)
        return bool(inner and self._exports_of(inner).aliases)

    def _exports_of(self, file: str) -> _Exports:
        if file not in self._exports:
            data = self._loader.peek(file)
            self._digests.setdefault(file, digest := digest_of(data))
            aliases = _ALIAS.findall(data) if _APPLY_NOT_CALLED.search(data) else []
            # A lazy package lists all that it has under TYPE_CHECKING, which can be thousands of files.
            is_lazy = file.endswith("__init__.py") and b"\nif TYPE_CHECKING:" in data
            unconditional = _UNINDENTED_STAR.findall(data) if is_lazy else []
            imports = [
                (dotted, names)
                for dotted, names in self._statements_in(data, digest)
                if names != b"*" or not is_lazy or dotted in unconditional
            ]
            folder, name = file.rsplit(os.sep, 1) if file.endswith(".py") else (file, "__init__.py")
            self._exports[file] = _Exports(folder, frozenset(aliases), imports, name == "__init__.py")
        return self._exports[file]
