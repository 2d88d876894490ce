"""torch's process-wide switches and devices, read in one process and set in another."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, reduce
from importlib import import_module
from types import ModuleType
from typing import Any

import torch

# Attributes under `torch.backends`, and pairs of a getter and a setter under `torch`.
_ATTRIBUTES = (
    *("cudnn.enabled", "cudnn.deterministic", "cudnn.allow_tf32", "mkldnn.enabled"),
    *("cuda.matmul.allow_fp16_reduced_precision_reduction", "cuda.matmul.allow_bf16_reduced_precision_reduction"),
)
_ACCESSORS = {
    "get_float32_matmul_precision": "set_float32_matmul_precision",
    "get_deterministic_debug_mode": "set_deterministic_debug_mode",
    "get_num_threads": "set_num_threads",
    "backends.cuda.flash_sdp_enabled": "backends.cuda.enable_flash_sdp",
    "backends.cuda.mem_efficient_sdp_enabled": "backends.cuda.enable_mem_efficient_sdp",
    "backends.cuda.math_sdp_enabled": "backends.cuda.enable_math_sdp",
}
_COLLECTIVES = ("all", "barrier", "broadcast", "gather", "monitored", "recv", "reduce", "scatter", "send")


def _under_torch(path: str) -> Any:
    return reduce(getattr, path.split("."), torch)


def switches() -> dict[str, Any]:
    """Return the settings that choose torch's kernels and their precision."""
    found = {}
    for name in (*_ATTRIBUTES, *_ACCESSORS):
        # torch refuses to read TF32 through its older interface once the newer one has set it.
        with suppress(AttributeError, RuntimeError):
            found[name] = _under_torch(name)() if name in _ACCESSORS else _under_torch(f"backends.{name}")
    return found


def set_switches(wanted: Mapping[str, Any]) -> None:
    """Set what `switches` returned in another process."""
    present = switches()
    for name, value in wanted.items():
        if present.get(name) == value:
            continue
        if name in _ACCESSORS:
            _under_torch(_ACCESSORS[name])(value)
        else:
            owner, _, attribute = name.rpartition(".")
            setattr(_under_torch(f"backends.{owner}"), attribute, value)


def default_device() -> torch.device | None:
    """Return the device of the innermost `with torch.device(...)` or `set_default_device`, if there is one."""
    modes = torch.overrides._get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    return next((mode.device for mode in reversed(modes) if type(mode).__name__ == "DeviceContext"), None)


def device_modules() -> tuple[str, ...]:
    """Return the modules whose import gives torch a device of another vendor's, such as `torch_npu`."""
    name = torch._C._get_privateuse1_backend_name()
    return _holders(backend) if isinstance(backend := vars(torch).get(name), ModuleType) else ()


@cache
def _holders(backend: ModuleType) -> tuple[str, ...]:
    modules = [(name, module) for name, module in list(sys.modules.items()) if type(module) is ModuleType]
    others = [(name, module) for name, module in modules if name.partition(".")[0] not in ("torch", "__main__")]
    return tuple(name for name, module in others if any(held is backend for held in vars(module).values()))[:1]


def join_fake_group(rank: int, size: int, refuse: Callable[..., object]) -> None:
    """Make `torch.distributed` answer as on one rank of a job, in which every collective calls `refuse`."""
    import_module("torch.testing._internal.distributed.fake_pg")
    torch.distributed.init_process_group(
        "fake", rank=rank, world_size=size, store=vars(torch.distributed)["HashStore"]()
    )
    for cls in type(torch.distributed.group.WORLD).__mro__:
        for name in [name for name in vars(cls) if name.replace("_", "").startswith(_COLLECTIVES)]:
            if not name.startswith("__"):
                setattr(cls, name, refuse)
