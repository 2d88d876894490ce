"""Whose code a file is: torch's, this package's, an installed library's, or the user's own."""

import os
import sys
import sysconfig
from functools import cache

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


def is_ours(path: str) -> bool:
    return path.startswith(_PACKAGE)


@cache
def is_plumbing(path: str) -> bool:
    """Whether it is part of torch, of Python or of this package, and so never the place to change."""
    in_python = path.startswith((_STANDARD_LIBRARY, "<frozen ")) and not _is_installed(path)
    return in_python or is_ours(path) or path.startswith(os.path.join(sys.modules["torch"].__path__[0], ""))


@cache
def is_library(path: str) -> bool:
    return _is_installed(path) or is_plumbing(path)


def _is_installed(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))


def shown(path: str) -> str:
    """The path as a person would type it from the working directory."""
    try:
        return path.removeprefix(os.path.join(os.getcwd(), ""))
    except FileNotFoundError:
        return path
