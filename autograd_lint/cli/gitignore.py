"""The .gitignore files that apply in a folder, carried down a walk.

wcmatch reads the globs. pathspec 1.1 and dulwich 1.2 would do the whole job, but silently lose files that git keeps:
under `*`, `!*/`, `!*.py`, and under `src/*/`. Here a pattern speaks only for the entry that it matches, as in git.
"""

import os
import re
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple


class _Line(NamedTuple):
    regex: re.Pattern[str]
    ignoring: bool
    folders_only: bool
    # Without a slash, a glob is matched against the name alone.
    anchored: bool


class GitIgnore(NamedTuple):
    # Each file's patterns, with the way from its folder to this one. The innermost comes first, and decides.
    layers: tuple[tuple[list[_Line], str], ...] = ()

    @classmethod
    def above(cls, folder: str) -> "GitIgnore":
        """What a named folder inherits from the top of its repository, or else from the working directory."""
        start = Path(os.path.abspath(folder))
        chain = [start, *start.parents]
        top = next((path for path in chain if os.path.exists(path / ".git")), Path.cwd())
        ignore = cls()
        for child in reversed(chain[: chain.index(top)] if top in chain else []):
            ignore = ignore.within(
                str(child.parent), (".git", ".gitignore") if child.parent == top else (".gitignore",)
            )
            if ignore.ignores(child.name, is_folder=True):
                # It was named all the same, so that these patterns do not speak for it.
                return cls()
            ignore = ignore.entering(child.name)
        return ignore

    def within(self, folder: str, names: Container[str]) -> "GitIgnore":
        """With the folder's own patterns added. A repository inside another starts afresh."""
        layers = () if ".git" in names else self.layers
        for name, file in ((".git", ".git/info/exclude"), (".gitignore", ".gitignore")):
            if name in names and (patterns := _read(Path(folder, file))):
                layers = ((patterns, ""), *layers)
        return GitIgnore(layers)

    def entering(self, name: str) -> "GitIgnore":
        return GitIgnore(tuple((patterns, f"{way}{name}/") for patterns, way in self.layers))

    def ignores(self, name: str, is_folder: bool) -> bool:
        for patterns, way in self.layers:
            for regex, ignoring, folders_only, anchored in patterns:
                if (is_folder or not folders_only) and regex.match(way + name if anchored else name):
                    return ignoring
        return False


def _read(file: Path) -> list[_Line]:
    """The last line comes first, since the last that matches decides."""
    from wcmatch import glob

    try:
        text = file.read_text("utf-8-sig", "surrogateescape")
    except OSError:
        return []
    patterns = []
    for written in reversed(text.split("\n")):
        line = re.sub(r"(?<!\\) +$", "", written)
        body = line.removeprefix("!").removesuffix("/")
        if body.strip("/") and not line.startswith("#"):
            (regex,), _ = glob.translate(body.removeprefix("/"), flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX)
            patterns.append(_Line(re.compile(regex), not line.startswith("!"), line.endswith("/"), "/" in body))
    return patterns
