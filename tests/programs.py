"""Run a small program under real torch, in this process, so that torch is imported only once."""

import runpy
import sys
import warnings
from pathlib import Path

import pytest


def failure_of(script: Path) -> Exception | None:
    """What `python script` would raise, or None. Modules beside the script are forgotten afterwards."""
    folder = str(script.parent)
    before = set(sys.modules)
    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, folder)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            runpy.run_path(str(script), run_name="__main__")
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "triton":
            pytest.skip("Triton is not installed; it is built only for Linux")
        return error
    finally:
        # Triton's cache would keep the program's globals. Some are gigabytes of address space, and stop a later fork.
        if interpreter := sys.modules.get("triton.runtime.interpreter"):
            interpreter.InterpretedFunction.rewritten_fn.clear()
        sys.dont_write_bytecode = wrote_bytecode
        sys.path.remove(folder)
        sys.path_importer_cache.pop(folder, None)
        for name in set(sys.modules) - before:
            if str(vars(sys.modules[name]).get("__file__")).startswith(folder):
                del sys.modules[name]
    return None
