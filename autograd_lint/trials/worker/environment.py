"""What a process must set up to be like the program's at the time of a call."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType
from typing import Any

import torch

from autograd_lint import interpreter
from autograd_lint.evidence.paths import is_library
from autograd_lint.torch_compat import backends, operators
from autograd_lint.trials.isolation.side_effects import COMMUNICATES
from autograd_lint.trials.sandbox.audit import refuse
from autograd_lint.trials.serialization import names
from autograd_lint.trials.serialization.imports import ModuleFile, use_files

# pytest and the shell change these all the time, and no library reads them once and for all.
_PASSING_VARIABLES = ("PYTEST_", "COLUMNS", "LINES")


@dataclass(frozen=True)
class Environment:
    """The process-wide state of a program: where it imports from, its variables, and torch's global switches."""

    variables: Mapping[str, str]
    directory: str
    search_path: tuple[str, ...]
    argv: tuple[str, ...]
    # The user's own modules, by name.
    modules: Mapping[str, ModuleFile]
    # The modules that provide a device which torch itself does not have.
    device_modules: tuple[str, ...]
    operator_libraries: tuple[str, ...]
    switches: Mapping[str, Any]
    # The rank and the world size, in a distributed job.
    rank: tuple[int, int] | None
    is_interpreted: bool

    @classmethod
    def present(cls) -> "Environment":
        distributed = torch.distributed
        is_in_job = distributed.is_available() and distributed.is_initialized()
        directory = os.sep
        with suppress(FileNotFoundError):  # The program has removed it.
            directory = os.getcwd()
        return cls(
            {name: value for name, value in os.environ.items() if not name.startswith(_PASSING_VARIABLES)},
            directory,
            tuple(os.path.join(directory, entry) for entry in map(os.fspath, sys.path)),
            tuple(sys.argv),
            _users_modules(),
            backends.device_modules(),
            tuple(operators.loaded_libraries()),
            backends.switches(),
            (distributed.get_rank(), distributed.get_world_size()) if is_in_job else None,
            interpreter.is_installed(),
        )

    def can_follow(self, earlier: "Environment", imported: Mapping[str, ModuleFile]) -> bool:
        """Return whether a worker that began with `earlier`, and may have imported these modules, can serve this."""
        is_alike = all(
            getattr(self, name) == getattr(earlier, name)
            for name in ("variables", "device_modules", "rank", "is_interpreted")
        )
        return is_alike and all(imported.get(name, file) == file for name, file in self.modules.items())

    def enter(self) -> None:
        """Make this process like the program's. The variables must have been set when it started."""
        with suppress(OSError):
            os.chdir(self.directory)
        sys.path[:], sys.argv[:] = self.search_path, self.argv
        use_files(self.modules)
        for module in self.device_modules:
            names.resolve(module)
        for library in set(self.operator_libraries).difference(operators.loaded_libraries()):
            with suppress(OSError):  # Then the calls that use its operators say so.
                torch.ops.load_library(library)
        backends.set_switches(self.switches)
        if self.rank is not None and not torch.distributed.is_initialized():
            backends.join_fake_group(*self.rank, lambda *args, **kwargs: refuse(COMMUNICATES))

    def changed_file(self, paths: frozenset[str]) -> str | None:
        """Return one of these files if it is a module's and has changed since the call, so that it would be misread."""
        files = (file for file in self.modules.values() if file.path in paths)
        return next((file.path for file in files if _modified(file.path) != file.modified), None)


def _users_modules() -> dict[str, ModuleFile]:
    found = {}
    for name, module in list(sys.modules.items()):
        if type(module) is not ModuleType or name.partition(".")[0] in ("torch", "numpy", "triton", "autograd_lint"):
            continue
        namespace = vars(module)
        path, folders = namespace.get("__file__"), namespace.get("__path__")
        if path is None and folders is None:
            continue
        folders = None if folders is None else tuple(folders)
        if _is_users(path or next(iter(folders or ()), "")) and names.is_importable(name):
            found[name] = ModuleFile(path, folders, _modified(path))
    return found


@lru_cache(maxsize=16384)
def _is_users(path: object) -> bool:
    return isinstance(path, str) and not is_library(path) and not path.startswith(sys.base_exec_prefix + os.sep + "lib")


def _modified(path: str | None) -> int:
    try:
        return os.stat(path).st_mtime_ns if path else 0
    except OSError:
        return 0
