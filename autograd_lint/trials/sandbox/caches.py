"""Where kernel compilers keep their caches, so that the worker reuses the kernels that the program compiled."""

import getpass
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType

# The packages in which waiting, running a tool and writing a file are part of compiling or importing.
_COMPILERS = (
    *("importlib", "triton", "torch._dynamo", "torch._inductor", "torch.utils.cpp_extension"),
    *("cupy", "cutlass", "llvmlite", "numba", "tilelang", "tvm"),
)


def is_compiler(frame: FrameType) -> bool:
    """Return whether a frame belongs to a kernel compiler or to Python's import system."""
    module = f"{frame.f_globals.get('__name__')}."
    # The interpreter runs the user's kernel, which may never end.
    return module.startswith(tuple(f"{name}." for name in _COMPILERS)) and ".interpreter." not in module


def prepare(scratch: str, protected: Sequence[str]) -> list[str]:
    """Point each known compiler at its existing cache, or at a new one under `scratch`. Return the existing ones."""
    existing = []
    for variable, default in _defaults().items():
        folder = Path(os.environ.get(variable) or default).expanduser().resolve()
        if folder.is_dir() and not any(Path(path).resolve().is_relative_to(folder) for path in protected):
            existing.append(str(folder))
        else:
            folder = Path(scratch, variable.lower())
        os.environ[variable] = str(folder)
    return existing


def _defaults() -> dict[str, str]:
    user = "user"
    with suppress(KeyError, OSError):  # A container may run under an id that has no name.
        user = getpass.getuser()
    return {
        "TRITON_CACHE_DIR": f"{os.environ.get('TRITON_HOME', '~')}/.triton/cache",
        "TORCHINDUCTOR_CACHE_DIR": f"{tempfile.gettempdir()}/torchinductor_{user}",
        "TORCH_EXTENSIONS_DIR": f"{os.environ.get('XDG_CACHE_HOME', '~/.cache')}/torch_extensions",
        "CUDA_CACHE_PATH": "~/.nv/ComputeCache",
        "CUPY_CACHE_DIR": "~/.cupy/kernel_cache",
        "NUMBA_CACHE_DIR": "~/.cache/numba",
        "TILELANG_CACHE_DIR": "~/.tilelang/cache",
    }
