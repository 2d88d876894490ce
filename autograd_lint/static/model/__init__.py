"""What checks read: a Function and the code that calls it, once the evaluator has run them."""

from autograd_lint.static.model.model import Model, Result

__all__ = ["Model", "Result"]
