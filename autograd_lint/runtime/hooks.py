"""What the hooks remember on each thread, between one of torch's steps and the next."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import methodcaller
from typing import Any
from weakref import ref

ABSENT = object()


def class_attribute(name: str, cls: Any) -> Any:
    """What `getattr(cls, name)` gives without the property on the metaclass."""
    for base in cls.__mro__:
        if (found := base.__dict__.get(name, ABSENT)) is not ABSENT:
            if type(found) is staticmethod:
                return found.__func__
            bind = getattr(type(found), "__get__", None)
            return found if bind is None else bind(found, None, cls)
    raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")


class _Thread(threading.local):
    # The ctx that has just been made, by which instruction of which frame, and whether gradients were on.
    starting: tuple[ref[Any], object, bool] | None = None
    # Whether the pass that is about to reach the engine is watched already.
    passing = False
    suspended = False
    # Answers the next lookup of setup_context, and no other.
    setup_lookup: Callable[[Any], Any]

    def __init__(self) -> None:
        self.take_lookup = partial(vars(self).pop, "setup_lookup", partial(class_attribute, "setup_context"))

    # `thread(cls)` looks up setup_context. torch crashes if the lookup after forward raises, as any Python code
    # does on Ctrl-C, so this leads to `setup_lookup` through builtins alone.
    __call__: Any = property(methodcaller("take_lookup"))


thread = _Thread()


@contextmanager
def suspended() -> Iterator[None]:
    """Leave unwatched what this thread applies meanwhile, and its backward on whichever thread that runs."""
    before, thread.suspended = thread.suspended, True
    try:
        yield
    finally:
        thread.suspended = before


def is_suspended() -> bool:
    return thread.suspended
