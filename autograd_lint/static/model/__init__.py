"""What checks read: a Function and the code that calls it, once the evaluator has run them."""

from autograd_lint.static.model.model import Model, ReturnedValue

__all__ = ["Model", "ReturnedValue"]
