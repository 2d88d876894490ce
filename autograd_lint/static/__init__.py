"""Source to findings. Nothing here imports torch or runs the user's code, and libcst loads only where it must."""

from typing import TYPE_CHECKING

from autograd_lint.static.prefilter import may_hold_autograd
from autograd_lint.static.results import FileResult, UncheckedFunction

if TYPE_CHECKING:
    from autograd_lint.static.project import Project

__all__ = ["FileResult", "Project", "UncheckedFunction", "may_hold_autograd"]


def __getattr__(name: str) -> object:
    """flake8 on a project without autograd code needs the gate alone."""
    if name != "Project":
        raise AttributeError(name)
    from autograd_lint.static.project import Project

    return Project
