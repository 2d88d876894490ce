"""A Triton driver that answers questions about the GPU, and stands in for compiled kernels."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import interpreter

from autograd_lint.interpreter import gpu_model
from autograd_lint.interpreter.patching import around


class _Driver:
    utils = SimpleNamespace(
        get_device_properties=lambda device=0: {
            "multiprocessor_count": gpu_model.MULTIPROCESSORS,
            "max_shared_mem": gpu_model.SHARED_MEMORY,
            "max_num_regs": gpu_model.REGISTERS,
            "warpSize": gpu_model.WARP_SIZE,
            "sm_clock_rate": 1_410_000,
            "mem_clock_rate": 1_215_000,
            "mem_bus_width": 5120,
        }
    )

    def get_current_target(self) -> Any:
        major, minor = gpu_model.CAPABILITY
        return GPUTarget("cuda", 10 * major + minor, gpu_model.WARP_SIZE)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return gpu_model.CAPABILITY

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        import torch

        return SimpleNamespace(Event=torch.cuda.Event, synchronize=lambda *args: None)

    def get_benchmarker(self) -> Any:
        return triton.testing.do_bench

    def get_empty_cache_for_benchmark(self) -> None:
        return None

    def clear_cache(self, cache: object) -> None:
        return None


class _Compiled:
    """What a launch and `kernel.warmup` return. Launchers read its resources to size a grid, and may then launch it."""

    n_regs, n_spills, n_max_threads = 32, 0, 1024
    metadata = SimpleNamespace(shared=1024, num_warps=4)

    def __init__(self, kernel: Any, keywords: dict[str, Any]) -> None:
        self._kernel, self._keywords = kernel, keywords

    def _init_handles(self) -> None:
        return None

    def __getitem__(self, grid: Any) -> Any:
        def launch(*args: Any, stream: object = None) -> None:
            given = self._kernel.arg_names[: len(args)]
            self._kernel[grid](*args, **{name: value for name, value in self._keywords.items() if name not in given})

        return launch


def patch() -> None:
    """Make the driver the active one, and let launches and warm-ups return a kernel."""
    triton.runtime.driver.set_active(_Driver())
    interpreter.InterpretedFunction.warmup = lambda kernel, *args, grid, **keywords: _Compiled(kernel, keywords)

    @around(interpreter.InterpretedFunction, "__init__")
    def define(original: Any, kernel: Any, /, *args: Any, **kwargs: Any) -> None:
        original(kernel, *args, **kwargs)
        # In some releases `run` belongs to the instance.
        kernel.run = partial(_run, kernel, kernel.run)

    # Some releases launch without `run`.
    interpreter.InterpretedFunction.__getitem__ = lambda kernel, grid: partial(kernel.run, grid=grid, warmup=False)


def _run(kernel: Any, original: Any, /, *args: Any, grid: Any, warmup: bool = False, **keywords: Any) -> _Compiled:
    if not warmup:
        original(*args, grid=grid, warmup=False, **keywords)
    return _Compiled(kernel, keywords)
