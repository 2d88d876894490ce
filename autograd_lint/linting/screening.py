"""This module works out which files are worth a check.

Most are not, and in a large project even telling so is worth remembering.
"""

import os

from autograd_lint import static
from autograd_lint.digests import digest_of
from autograd_lint.linting.cache import Cache
from autograd_lint.linting.checking import may_hold_autograd
from autograd_lint.static.source.aliases import AliasDependencies

_ENTRY = "screening"
# A run on a few files, such as a hook's, gains nothing, and would displace the entry of the whole project.
_FEWEST_FILES = 200


class CachedPrefilter:
    """A CachedPrefilter tells which files may hold autograd code, and keeps its answers between the runs of a large
    project.
    """

    def __init__(self, project: static.Project, cache: Cache | None, files: int) -> None:
        self._project = project
        self._cache = cache if files >= _FEWEST_FILES else None
        # By a digest of path and content: whether the text shows autograd, and else whether it imports an alias.
        self._shows: dict[str, bool] = {}
        self._imports: dict[str, bool] = {}
        self._seen: set[str] = set()
        self._has_news = False
        if self._cache and (stored := self._cache.load(_ENTRY, os.getcwd())):
            self._shows = stored["shows"]
            if project.aliases.are_current(AliasDependencies(*stored["grounds"])):
                self._imports = stored["imports"]

    def passes(self, path: str, data: bytes) -> bool:
        if not self._cache:
            return may_hold_autograd(path, data) or self._project.imports_alias(path, data)
        digest = digest_of(os.fsencode(path) + b"\0" + data)
        self._seen.add(digest)
        if digest not in self._shows:
            self._shows[digest], self._has_news = may_hold_autograd(path, data), True
        if not self._shows[digest] and digest not in self._imports:
            self._imports[digest], self._has_news = self._project.imports_alias(path, data), True
        return self._shows[digest] or self._imports[digest]

    def save(self) -> None:
        if self._cache and self._has_news:
            stored = {
                "shows": {digest: self._shows[digest] for digest in self._seen},
                "imports": {digest: self._imports[digest] for digest in self._seen & self._imports.keys()},
                "grounds": self._project.aliases.dependencies(),
            }
            self._cache.store(_ENTRY, os.getcwd(), stored)
