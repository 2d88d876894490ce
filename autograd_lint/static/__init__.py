"""Source to findings. Nothing here imports torch or runs the user's code, and libcst loads only for autograd code."""

from typing import TYPE_CHECKING

from autograd_lint.static.gate import may_hold_autograd

if TYPE_CHECKING:
    from autograd_lint.static.project import Checked, Project

__all__ = ["Checked", "Project", "may_hold_autograd"]


def __getattr__(name: str) -> object:
    """flake8 on a project without autograd code needs the gate alone."""
    if name not in __all__:
        raise AttributeError(name)
    from autograd_lint.static import project

    return getattr(project, name)
