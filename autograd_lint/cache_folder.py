"""The folder in the working directory that holds the linter's cache and the scripts that reproduce findings."""

from contextlib import suppress
from pathlib import Path

CACHE_FOLDER = ".autograd_lint_cache"
# They keep git and backup tools out of it.
_MARKS = {".gitignore": b"*\n", "CACHEDIR.TAG": b"Signature: 8a477f597d28d172789f06886806bc55\n"}


def make_cache_folder(parent: Path, inner: str = "") -> Path:
    """Make the cache folder, and a folder inside it if one is named, and return the innermost."""
    (folder := parent / CACHE_FOLDER).mkdir(exist_ok=True)
    for name, content in _MARKS.items():
        with suppress(FileExistsError), (folder / name).open("xb") as mark:
            mark.write(content)
    (folder / inner).mkdir(exist_ok=True)
    return folder / inner
