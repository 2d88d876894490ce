"""Begin watching when the program imports torch, so that what it sets beforehand, such as OMP_NUM_THREADS, counts."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


@contextmanager
def when_torch_loads(action: Callable[[], object]) -> Iterator[None]:
    finder = _Finder(action)
    if "torch" in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        finder.withdraw()


class _Finder:
    def __init__(self, action: Callable[[], object]) -> None:
        self._action = action
        self._searching = False
        self._loading = 0

    def withdraw(self) -> None:
        # A new list, since an import may be iterating over this one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        # The action needs this package's modules, so it must wait for one that is itself importing torch.
        if not (name == "torch" or name.startswith("autograd_lint.")) or self._searching:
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
            del loader.exec_module
            self._loading += 1
            try:
                execute(module)
            finally:
                self._loading -= 1
            if not self._loading and "torch" in sys.modules and self in sys.meta_path:
                self.withdraw()
                self._action()

        # Libraries also look for torch without importing it, so the finder stays until it has really loaded.
        loader.exec_module = exec_module
        return spec
