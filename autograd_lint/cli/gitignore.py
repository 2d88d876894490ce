"""The .gitignore files that apply in a folder, carried down a walk.

pathspec 1.1 judges whole paths, and a walk that asks it about folders silently loses files that git keeps: it ignores
`src/` under `*`, `!*/`, `!*.py`, and `build/` under `build/**`, `!build/a.py`. It also raises on lines that git passes
over, such as `!`. Here a pattern speaks only for the entry that it matches, and the tests hold that to git itself.
"""

import os
import re
import warnings
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

_GLOB_PART = re.compile(r"(?<![^/])\*\*(?:/|$)|\*|\[[!^]?\]?[^\]]*\]|\\.|.")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*[^/]", "*": "[^/]*", "?": "[^/]"}


class _Patterns(NamedTuple):
    # One group for each line, the last line first, since the last that matches decides.
    regex: re.Pattern[str]
    ignoring: tuple[bool, ...]


class GitIgnore(NamedTuple):
    # Each file's patterns, with the way from its folder to this one. The innermost comes first, and decides.
    layers: tuple[tuple[_Patterns, str], ...] = ()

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
            if match := patterns.regex.fullmatch(way + name + "/" * is_folder):
                return patterns.ignoring[(match.lastindex or 0) - 1]
        return False


def _read(file: Path) -> _Patterns | None:
    try:
        text = file.read_text("utf-8-sig", "surrogateescape")
    except OSError:
        return None
    lines = [re.sub(r"(?<!\\) +$", "", line) for line in reversed(text.split("\n")) if not line.startswith("#")]
    lines = [line for line in lines if line.strip("!/")]
    if not lines:
        return None
    with warnings.catch_warnings():
        # Such as `[[]`, which re may one day take for a nested set.
        warnings.simplefilter("ignore")
        regex = re.compile("|".join(f"({_translate(line.removeprefix('!'))})" for line in lines), re.DOTALL)
    return _Patterns(regex, tuple(not line.startswith("!") for line in lines))


def _translate(pattern: str) -> str:
    """A regular expression for paths from the pattern's folder, where the path of a folder ends in a slash."""
    glob = pattern.removesuffix("/")
    body = "".join(map(_translate_part, _GLOB_PART.findall(glob.removeprefix("/"))))
    return ("" if "/" in glob else "(?:.*/)?") + f"(?=[^/]){body}(?<!/)" + ("/" if pattern.endswith("/") else "/?")


def _translate_part(part: str) -> str:
    if part in _WILDCARDS:
        return _WILDCARDS[part]
    if not part.startswith("[") or part == "[":
        return re.escape(part[-1])
    characters = "(?!/)" + re.sub(r"^\[!", "[^", part)
    try:
        re.compile(characters)
    except re.error:
        return "(?!)"
    return characters
