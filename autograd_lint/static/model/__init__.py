"""This package gives checks a read-only view of a Function and its callers, once they have been evaluated."""

from autograd_lint.static.model.model import Model, ReturnedValue

__all__ = ["Model", "ReturnedValue"]
