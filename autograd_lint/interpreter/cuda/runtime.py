"""Stand in for `torch.cuda` and `torch.accelerator`: device queries, streams and events."""

import time
from collections import defaultdict
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import torch

from autograd_lint.interpreter import gpu_model
from autograd_lint.interpreter.cuda.callers import always, answer, is_program
from autograd_lint.interpreter.errors import NotInterpretable
from autograd_lint.interpreter.patching import around

_PROPERTIES = SimpleNamespace(
    name=gpu_model.NAME,
    major=gpu_model.CAPABILITY[0],
    minor=gpu_model.CAPABILITY[1],
    multi_processor_count=gpu_model.MULTIPROCESSORS,
    total_memory=gpu_model.MEMORY,
    warp_size=gpu_model.WARP_SIZE,
    shared_memory_per_block=48 * 1024,
    shared_memory_per_block_optin=gpu_model.SHARED_MEMORY,
    shared_memory_per_multiprocessor=gpu_model.SHARED_MEMORY + 1024,
    regs_per_multiprocessor=gpu_model.REGISTERS,
    max_threads_per_block=1024,
    max_threads_per_multi_processor=2048,
    L2_cache_size=40 * 2**20,
    is_integrated=0,
    is_multi_gpu_board=0,
    gcnArchName=gpu_model.NAME,
    uuid="00000000-0000-0000-0000-000000000000",
)
_WITHOUT_EFFECT = (
    "init",
    "synchronize",
    "set_device",
    "set_device_index",
    "set_stream",
    "empty_cache",
    "ipc_collect",
    "reset_peak_memory_stats",
    "reset_max_memory_allocated",
    "reset_accumulated_memory_stats",
    "set_per_process_memory_fraction",
    "set_sync_debug_mode",
)


class InterpretedEvent:
    """A CUDA event. Work is done by the time its launch returns, so an event only notes the time."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        self._time = time.perf_counter()

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end_event: "InterpretedEvent") -> float:
        return 1000 * (end_event._time - self._time)

    query = always(True)
    wait = synchronize = always(None)


class InterpretedStream(nullcontext[Any]):
    """A CUDA stream. All streams are the same queue, and it is always empty."""

    cuda_stream = stream_id = device_index = priority = 0
    device = torch.device("cuda", 0)

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(self)

    def record_event(self, event: InterpretedEvent | None = None) -> InterpretedEvent:
        event = event or InterpretedEvent()
        event.record()
        return event

    query = always(True)
    wait_event = wait_stream = synchronize = always(None)


class _Selection(nullcontext[None]):
    """The context that selects a device or a stream, of which there is only one."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()


class _Version(ModuleType):
    @property
    def cuda(self) -> Any:
        return vars(self)["cuda"] or (gpu_model.CUDA_VERSION if is_program() else None)

    @cuda.setter
    def cuda(self, value: object) -> None:
        vars(self)["cuda"] = value


def patch() -> None:
    """Patch the functions and classes of `torch.cuda`, and their twins in `torch.accelerator`."""
    cuda: Any = torch.cuda
    stream = InterpretedStream()
    for module in (cuda, getattr(torch, "accelerator", None)):
        # torch must leave a real GPU alone too, or it would mix that GPU's tensors with ours.
        answer(module, "is_available", always(True), always(False))
        answer(module, "device_count", always(1), always(0))
        answer(module, "is_initialized", always(True))
        answer(module, "current_accelerator", always(torch.device("cuda")))
        for name in ("current_device", "current_device_index"):
            answer(module, name, always(0))
        for name in ("current_stream", "default_stream"):
            answer(module, name, always(stream))
        for name in ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"):
            answer(module, name, always(0))
        answer(module, "memory_summary", always(""))
        answer(module, "memory_stats", lambda device=None: defaultdict(int))
        answer(module, "get_memory_info", always((gpu_model.MEMORY, gpu_model.MEMORY)))
        for name in _WITHOUT_EFFECT:
            answer(module, name, always(None))
    for name, value in {
        "get_device_properties": _PROPERTIES,
        "get_device_name": gpu_model.NAME,
        "get_device_capability": gpu_model.CAPABILITY,
        "get_arch_list": ["sm_{}{}".format(*gpu_model.CAPABILITY)],
        "is_bf16_supported": True,
        "is_tf32_supported": True,
        "is_current_stream_capturing": False,
        "mem_get_info": (gpu_model.MEMORY, gpu_model.MEMORY),
    }.items():
        answer(cuda, name, always(value))
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        setattr(cuda.nvtx, name, always(0))
    answer(cuda, "stream", _Selection)
    cuda.device = cuda.device_of = _Selection
    cuda.Stream = cuda.ExternalStream = InterpretedStream
    cuda.Event = InterpretedEvent
    # torch's own code gets the real classes, from which it derives others.
    for name, stand_in in (("Stream", InterpretedStream), ("Event", InterpretedEvent)):
        if real := getattr(torch, name, None):
            setattr(torch, name, _for_the_program(real, stand_in))
    torch._C._cuda_getCurrentRawStream = always(InterpretedStream.cuda_stream)
    for name in ("graph", "make_graphed_callables"):
        answer(cuda, name, _refuse_graphs)
    cuda.CUDAGraph = type("CUDAGraph", (), {"__init__": _refuse_graphs})
    torch.version.__class__ = _Version
    _patch_options()
    _patch_process_groups()


def _refuse_graphs(*args: object, **kwargs: object) -> NoReturn:
    raise NotInterpretable("CUDA graphs cannot be interpreted")


def _for_the_program(real: Any, stand_in: type) -> Any:
    """Return a subclass of `real` that gives the program a `stand_in` when it is called."""

    class Either(type(real)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real | stand_in) if cls is both else bool(super().__instancecheck__(instance))

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, real) if cls is both else bool(super().__subclasscheck__(other))

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            create = super().__call__ if cls is not both else stand_in if is_program() else real
            return create(*args, **kwargs)

    both = Either(real.__name__, (real,), {"__module__": "torch"})
    return both


def _patch_options() -> None:
    """Accept the options that choose how a GPU does something, and that the CPU would refuse."""

    @around(torch.optim.Optimizer, "add_param_group")
    def not_for_graphs(original: Any, optimizer: Any, param_group: dict[str, Any]) -> None:
        original(optimizer, param_group)
        if optimizer.param_groups[-1].get("capturable"):
            optimizer.param_groups[-1]["capturable"] = False

    @around(torch._C, "_set_sdp_use_math")
    def keep_plain_attention(original: Any, enabled: bool) -> None:
        original(True)

    @around(torch.profiler.profile, "__init__")
    def profile_the_cpu(original: Any, profiler: Any, /, *args: Any, **kwargs: Any) -> None:
        original(profiler, *args, **kwargs)
        profiler.activities = {torch.profiler.ProfilerActivity.CPU}


def _patch_process_groups() -> None:
    @around(torch.distributed, "init_process_group")
    def over_gloo(original: Any, backend: str | None = None, *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("device_id", None)
        return original("gloo" if backend is None or "nccl" in backend else backend, *args, **kwargs)

    @around(torch.nn.parallel.DistributedDataParallel, "__init__")
    def on_cpu(original: Any, wrapper: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        # Its first two options name GPUs.
        kwargs.pop("device_ids", None)
        kwargs.pop("output_device", None)
        original(wrapper, module, *(None for _ in args[:2]), *args[2:], **kwargs)
