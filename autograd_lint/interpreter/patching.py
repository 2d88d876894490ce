"""Replace functions of torch and Triton for the rest of the process."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def around(owner: Any, *names: str) -> Callable[[F], F]:
    """Replace each attribute by the decorated function, which gets the original as its first argument.

    A name that this version of the library lacks is passed over.
    """

    def decorate(replacement: F) -> F:
        for name in names:
            if (original := getattr(owner, name, None)) is not None:
                replace(owner, name, _bound(replacement, original))
        return replacement

    return decorate


def replace(owner: Any, name: str, function: Any) -> None:
    """Set an attribute to a function, named so that pickle finds it there."""
    if inspect.ismodule(owner):
        function.__module__, function.__qualname__ = owner.__name__, name
    elif inspect.isclass(owner):
        function.__module__, function.__qualname__ = owner.__module__, f"{owner.__qualname__}.{name}"
    setattr(owner, name, function)


def _bound(replacement: Callable[..., Any], original: Any) -> Callable[..., Any]:
    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    return patched
