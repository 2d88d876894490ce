"""Importing this gives the device "sim": host memory with real values, its own autograd thread and its own generator.

`counter("reads")` counts copies to the host, `counter("limit")` caps its memory, and `counter("no_double")` refuses
float64. It must be imported before any backward, and cannot be unloaded, so its tests have a process of their own.
"""

import ctypes
import os
import types

import torch
from device import build

_library = ctypes.CDLL(str(build.library()))

generator = torch.Generator().manual_seed(1)
_module = types.ModuleType("sim")
vars(_module).update(
    is_available=lambda: True,
    is_initialized=lambda: True,
    _is_in_bad_fork=lambda: False,
    device_count=lambda: 1,
    current_device=lambda: 0,
    manual_seed_all=generator.manual_seed,
    get_rng_state=lambda *device: generator.get_state(),
    set_rng_state=lambda state, *device: generator.set_state(state),
    get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
)
torch.utils.rename_privateuse1_backend("sim")
torch._register_device_module("sim", _module)


def _uniform(tensor, low=0.0, high=1.0, **_):
    drawn = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").uniform_(low, high, generator=generator)
    return tensor.copy_(drawn)


_operators = torch.library.Library("aten", "IMPL")
_operators.impl("uniform_", _uniform, "PrivateUse1")


def counter(name):
    """Read or set its `.value`."""
    return (ctypes.c_int if name == "no_double" else ctypes.c_long).in_dll(_library, f"sim_{name}")


# The worker process has a device of its own.
counter("no_double").value = "SIM_NO_DOUBLE" in os.environ
