"""This module acts when the program imports a module.

It never imports the module first, since what the program sets beforehand must take effect.
"""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


@contextmanager
def when_imported(name: str, action: Callable[[], object]) -> Iterator[None]:
    finder = _Finder(name, action)
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        finder.withdraw()


class _Finder:
    """A finder on `sys.meta_path` that runs an action once a module has been executed, and then removes itself."""

    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self._name = name
        self._action = action
        self._searching = False
        self._loading = 0

    def withdraw(self) -> None:
        # A new list, since an import may be iterating over this one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        # Watching torch needs this package's modules, so it must wait for one that is itself importing torch.
        awaited = name == self._name or (self._name == "torch" and name.startswith("autograd_lint."))
        if not awaited or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            self._loading += 1
            try:
                execute(module)
            finally:
                self._loading -= 1
            if not self._loading and self._name in sys.modules and self in sys.meta_path:
                self.withdraw()
                self._action()

        # Libraries also look for a module without importing it, so the finder stays until it has really loaded.
        loader.exec_module = exec_module
        return spec


@contextmanager
def replaced(module: str, attribute: str, wrap: Callable[[Any], object]) -> Iterator[None]:
    """Wrap a function or a `Class.method` of a module, once the program has imported that."""
    made: list[tuple[Any, str, object, object]] = []

    def replace() -> None:
        holder, _, name = attribute.rpartition(".")
        owner = getattr(sys.modules[module], holder, None) if holder else sys.modules[module]
        # These are private, and a version that lacks one must still be able to import its module.
        if owner is None or (original := getattr(owner, name, None)) is None:
            return
        setattr(owner, name, wrapper := wrap(original))
        made.append((owner, name, original, wrapper))

    try:
        with when_imported(module, replace):
            yield
    finally:
        for owner, name, original, wrapper in made:
            # What the program has put there since is the program's.
            if getattr(owner, name) is wrapper:
                setattr(owner, name, original)
