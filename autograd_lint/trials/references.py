"""The plain torch functions that users have declared their Functions to stand for."""

from collections.abc import Callable
from typing import Any

from torch.autograd import Function

from autograd_lint.text import with_article
from autograd_lint.torch_compat.dispatch import operator_of

_references: dict[object, Callable[..., Any]] = {}


def register_reference(function: Any, reference: Callable[..., Any]) -> None:
    """Declare the plain torch function that a Function, or an operator of `torch.library`, stands for.

    From then on, the trials compare the Function's outputs and gradients with the reference's, in place of finite
    differences. `reference` takes the arguments of `apply`. For a surrogate gradient, it returns
    `smooth + (step - smooth).detach()`. A subclass needs a reference of its own. A second call replaces the first.
    """
    if (key := _key(function)) is None:
        raise TypeError(
            "register_reference takes a subclass of torch.autograd.Function or an operator first, "
            f"not {with_article(type(function).__name__)}"
        )
    if not callable(reference):
        raise TypeError(f"the reference must be a function, not {with_article(type(reference).__name__)}")
    if _key(reference) is key:
        raise ValueError("a Function cannot be its own reference, since the two would always agree")
    if isinstance(reference, type) and issubclass(reference, Function):
        reference = reference.apply
    _references[key] = reference


def reference_of(function: Any) -> Callable[..., Any] | None:
    """Return the reference of a Function, of its `apply` or of an operator, if one is registered."""
    return _references.get(_key(function)) if _references else None


def _key(function: Any) -> object:
    owner = (
        function.__self__
        if getattr(function, "__name__", "") == "apply" and hasattr(function, "__self__")
        else function
    )
    return owner if isinstance(owner, type) and issubclass(owner, Function) else operator_of(function)
