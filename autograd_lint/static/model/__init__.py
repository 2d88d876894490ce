"""What a Function takes, saves, reads and returns, path by path."""

from autograd_lint.static.model.function import Model, Result
from autograd_lint.static.model.interface import Interface

__all__ = ["Interface", "Model", "Result"]
