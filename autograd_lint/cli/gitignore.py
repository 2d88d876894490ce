"""The .gitignore files that apply in a folder, carried down a walk."""

import os
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class GitIgnore(NamedTuple):
    # Each file's patterns, with the way from its folder to this one. The innermost comes first, and decides.
    layers: tuple[tuple["GitIgnoreSpec", str], ...] = ()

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
            if name in names and (spec := _read(Path(folder, file))):
                layers = ((spec, ""), *layers)
        return GitIgnore(layers)

    def entering(self, name: str) -> "GitIgnore":
        return GitIgnore(tuple((spec, f"{way}{name}/") for spec, way in self.layers))

    def ignores(self, name: str, is_folder: bool) -> bool:
        for spec, way in self.layers:
            verdict = spec.check_file(way + name + "/" * is_folder).include
            if verdict is not None:
                return verdict
        return False


def _read(file: Path) -> "GitIgnoreSpec | None":
    try:
        text = file.read_text("utf-8-sig", "surrogateescape")
    except OSError:
        return None
    lines = [line for line in text.split("\n") if line and not line.startswith("#")]
    if not lines:
        return None
    from pathspec import GitIgnoreSpec

    patterns: list[Any] = []
    for line in lines:
        # git passes over a malformed pattern.
        with suppress(ValueError):
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return GitIgnoreSpec(patterns)
