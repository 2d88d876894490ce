"""This module decides whose code a file is: torch's, this package's, an installed library's, or the user's own."""

import filecmp
import json
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from urllib.parse import urlparse

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Spelled as frames spell it. sysconfig gives another case on Windows, and another link under Homebrew.
_STANDARD_LIBRARY = os.path.dirname(threading.__file__) + os.sep
_SITE_FOLDERS = ("site-packages", "dist-packages")
_BUILD_FILES = ("pyproject.toml", "setup.cfg", "setup.py")

# The folders at and above where the user works that hold a project.
_projects: list[Path] = []


def work_in(*places: str) -> None:
    """Take the projects that these files and folders lie in for the user's own, wherever they are installed."""
    folders = dict.fromkeys(folder for place in places for folder in (Path(place), *Path(place).parents))
    _projects[:] = [folder for folder in folders if any(os.path.isfile(folder / name) for name in _BUILD_FILES)]
    for remembered in (is_library, source_of, _source_folders):
        remembered.cache_clear()


def is_ours(path: str) -> bool:
    return path.startswith(_PACKAGE)


@cache
def is_framework(path: str) -> bool:
    """Return whether a file is part of torch, of Python or of this package, and so is never the place to change."""
    in_python = path.startswith((_STANDARD_LIBRARY, "<frozen ")) and not _is_installed(path)
    return in_python or is_ours(path) or path.startswith(os.path.join(sys.modules["torch"].__path__[0], ""))


@cache
def is_library(path: str) -> bool:
    return is_framework(path) or _is_installed(source_of(path))


@cache
def source_of(path: str) -> str:
    """Return the project's file that an installed one is a copy of, as under tox, or else the path itself."""
    installed = Path(path)
    site = next((folder for folder in installed.parents if folder.name in _SITE_FOLDERS), None)
    if site is None:
        return path
    module = installed.relative_to(site)
    for folder in _source_folders(site):
        with suppress(OSError):
            # A lone `utils.py` is too common a name to go by.
            if (folder / module).is_file() and (len(module.parts) > 1 or filecmp.cmp(path, folder / module)):
                return str(folder / module)
    return path


@cache
def _source_folders(site: Path) -> list[Path]:
    """Return where the user's packages may lie: in a project, or in a folder of it such as `src`."""
    folders = []
    for project in [*_projects, *_subprojects_installed_in(site)]:
        with suppress(OSError):
            folders += [project, *sorted(filter(os.path.isdir, project.iterdir()))]
    return [folder for folder in folders if not _is_installed(str(folder))]


def _subprojects_installed_in(site: Path) -> list[Path]:
    """Return the folders of the user's projects that were installed, as by `pip install packages/kernels`."""
    # This import is slow, and few runs get here.
    from urllib.request import url2pathname

    found = []
    for record in site.glob("*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError, KeyError):
            origin = Path(url2pathname(urlparse(json.loads(record.read_bytes())["url"]).path))
            if any(project in origin.parents for project in _projects):
                found.append(origin)
    return found


def _is_installed(path: str) -> bool:
    return any(part in _SITE_FOLDERS for part in path.split(os.sep))


def users_site(frame: FrameType | None) -> tuple[CodeType, int] | None:
    """Return where the nearest frame of the user's stands, from this one outwards."""
    while frame is not None:
        if not is_framework((code := frame.f_code).co_filename):
            return code, frame.f_lasti
        frame = frame.f_back
    return None


def shown(path: str) -> str:
    """Return the path relative to the working directory, or a notebook cell's name, such as `Cell In[3]`."""
    shell = sys.modules["IPython"].get_ipython() if hasattr(sys.modules.get("IPython"), "get_ipython") else None
    # IPython has named its cells since version 8.5.
    if shell and hasattr(shell.compile, "format_code_name") and (name := shell.compile.format_code_name(path)):
        return " ".join(name)
    try:
        return path.removeprefix(os.path.join(os.getcwd(), ""))
    except FileNotFoundError:
        return path
