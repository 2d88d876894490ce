"""This package finds faults in source by abstract interpretation. It never imports torch or runs the user's code."""

from typing import TYPE_CHECKING

from autograd_lint.static.prefilter import may_hold_autograd
from autograd_lint.static.results import FileResult, UncheckedFunction

if TYPE_CHECKING:
    from autograd_lint.static.project import Project

__all__ = ["FileResult", "Project", "UncheckedFunction", "may_hold_autograd"]


def __getattr__(name: str) -> object:
    """Import Project on first use, since flake8 on a project without autograd code needs only the prefilter."""
    if name != "Project":
        raise AttributeError(name)
    from autograd_lint.static.project import Project

    return Project
