"""This module works out what git ignores, by git's own answer. Where git is missing or refuses, nothing is ignored."""

import os
import sys
from pathlib import Path

# A hook inherits these, and they would speak for every repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def repository_top(folder: str) -> Path | None:
    start = Path(os.path.realpath(folder))
    return next((path for path in (start, *start.parents) if os.path.exists(path / ".git")), None)


def workspace_path(path: str) -> str:
    """Return the path as GitHub resolves it: from the workspace, or else from the top of the repository."""
    full = Path(os.path.abspath(path))
    for root in (os.environ.get("GITHUB_WORKSPACE"), repository_top("."), Path.cwd()):
        if root and full.is_relative_to(os.path.realpath(root)):
            return full.relative_to(os.path.realpath(root)).as_posix()
    return full.as_posix()


def ignored_in(folder: str) -> frozenset[str]:
    """Return the untracked files and folders below `folder` that git ignores, each joined to it and normalised."""
    if top := repository_top(folder):
        return _ask(folder, top)
    import tempfile

    # An exported tree has .gitignore files too. git reads them for any repository, even an empty one.
    start = Path(os.path.realpath(folder))
    top = Path.cwd() if start.is_relative_to(Path.cwd()) else start
    with tempfile.TemporaryDirectory() as empty:
        _git(empty, "init", "--bare", "--template=")
        return _ask(folder, top, f"--git-dir={empty}", f"--work-tree={top}")


def _ask(folder: str, top: Path, *options: str) -> frozenset[str]:
    listed = _git(folder, *options, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    names = filter(None, listed.split("\0"))
    ignored = frozenset(os.path.normpath(os.path.join(folder, name)) for name in names)
    # A folder that was named is checked although it is ignored, and so is all that is in it.
    inner = os.path.relpath(os.path.realpath(folder), top)
    if ignored and inner != os.curdir and _git(str(top), *options, "check-ignore", "--no-index", f"./{inner}"):
        return frozenset()
    return ignored


def _git(folder: str, *arguments: str) -> str:
    import subprocess

    if not (program := _git_program()):
        return ""
    environment = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    # A repository's `core.fsmonitor` names a program to run, and linting runs nothing of the project's.
    command = [program, "-c", "core.fsmonitor=", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return ""
    return os.fsdecode(done.stdout) if done.returncode == 0 else ""


def _git_program() -> str | None:
    """Look in the absolute folders of PATH alone. Windows, and `shutil.which` there, try the working folder first."""
    name = "git.exe" if sys.platform == "win32" else "git"
    files = (os.path.join(folder, name) for folder in os.get_exec_path() if os.path.isabs(folder))
    return next((file for file in files if os.path.isfile(file) and os.access(file, os.X_OK)), None)
