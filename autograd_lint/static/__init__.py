"""Source to findings. Nothing here imports torch or runs the user's code, and libcst loads only for autograd code."""

from autograd_lint.static.gate import may_hold_autograd
from autograd_lint.static.project import Checked, Project

__all__ = ["Checked", "Project", "may_hold_autograd"]
