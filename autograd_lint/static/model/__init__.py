"""What a Function takes, saves, reads and returns, path by path."""

from autograd_lint.static.model.function import Model, Result

__all__ = ["Model", "Result"]
