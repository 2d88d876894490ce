"""What the trials need of torch's dispatcher."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_flatten

_C: Any = torch._C
_TORCHS_OWN = frozenset({"aten", "prim", "prims", "profiler"})


class OperatorMode(TorchDispatchMode):
    """A dispatch mode that sees every ordinary operator, and lets higher-order operators pass unseen."""

    supports_higher_order_operators = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if (handler := vars(cls).get("__torch_dispatch__")) is None:
            return

        def dispatch(self: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            # `torch.cond`, `flex_attention` and `wrap_triton` have no schema for a handler to read.
            if isinstance(func, torch._ops.HigherOrderOperator):
                return func(*args, **(kwargs or {}))
            return handler(self, func, types, args, kwargs)

        cls.__torch_dispatch__ = dispatch  # type: ignore[method-assign]

    def __init__(self) -> None:
        super().__init__()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise torch imports its compiler, which takes seconds, only to keep it out of this class.
        return False

    def run(self, operator: Any, args: Any, kwargs: dict[str, Any] | None) -> Any:
        """Run an operator for the handler, so that the mode also sees what a custom operator is made of."""
        kwargs = kwargs or {}
        # `redispatch` came with torch 2.4.
        if is_torchs_own(operator) or "c10d" in operator.namespace or not hasattr(operator, "redispatch"):
            return operator(*args, **kwargs)
        tensors = [leaf for leaf in tree_flatten((args, kwargs))[0] if isinstance(leaf, Tensor)]
        if not tensors or any(type(one) not in (Tensor, Parameter) or one.layout != torch.strided for one in tensors):
            return operator(*args, **kwargs)
        device = max((tensor.device.type for tensor in tensors), key=lambda kind: kind != "cpu")
        key = getattr(_C.DispatchKey, _C._dispatch_key_for_device(device))
        with self:
            return operator.redispatch(_C.DispatchKeySet(key), *args, **kwargs)


def is_torchs_own(operator: Any) -> bool:
    return operator.namespace in _TORCHS_OWN


def active_modes() -> list[object]:
    """Return the dispatch modes that are on, the outermost first."""
    return list(_get_current_dispatch_mode_stack())


def outside_modes() -> AbstractContextManager[object]:
    return _disable_current_modes()


def memory_of(tensor: Tensor) -> int:
    """Return an identity of the memory that a tensor shares with its views."""
    with _C.DisableTorchFunction():
        try:
            return int(tensor.untyped_storage()._cdata)
        except (RuntimeError, NotImplementedError):  # Sparse tensors, and the wrappers of torch.func.
            return id(tensor)


def version_restorer(tensor: Tensor) -> Callable[[], object]:
    """Return a function that sets a tensor's version counter back to what it is now."""
    preserving = torch.autograd.grad_mode._unsafe_preserve_version_counter(tensor)
    return lambda: preserving.__exit__(None, None, None)


def eager_only() -> AbstractContextManager[object]:
    if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
        return torch.compiler.set_stance("force_eager")  # type: ignore[no-any-return]
    return nullcontext()


@contextmanager
def compiling_allowed() -> Iterator[None]:
    """Let dynamo compile, however often it has compiled the same code. Past its limits it would quietly run eagerly."""
    config = import_module("torch._dynamo").config
    limits = [name for name in ("cache_size_limit", "accumulated_cache_size_limit") if hasattr(config, name)]
    with ExitStack() as stack:
        stack.enter_context(config.patch(dict.fromkeys(limits, sys.maxsize)))
        if hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("default"))
        yield


def schema_of(operator: Any) -> Any:
    return operator._schema


def operator_of(function: Any) -> Any:
    """Return the OpOverload that a callable stands for, if it is an operator."""
    if isinstance(function, torch._ops.OpOverloadPacket):
        overloads = function.overloads()
        return getattr(function, overloads[0]) if len(overloads) == 1 else None
    if type(function).__name__ == "CustomOpDef":
        return function._opoverload
    return function if isinstance(function, torch._ops.OpOverload) else None


def functions_of_operator(function: Any) -> list[object]:
    """Return the Python functions behind an operator of `torch.library.custom_op`, its kernel first."""
    definitions = getattr(sys.modules.get("torch._library.custom_ops"), "OPDEFS", {})
    if (operator := operator_of(function)) is None or (definition := definitions.get(operator._name)) is None:
        return []
    return [definition._init_fn, definition._setup_context_fn, definition._backward_fn, definition._backend_fns]


def has_vmap_rule(operator: Any) -> bool:
    return bool(_C._dispatch_has_kernel_for_dispatch_key(operator.name(), "FuncTorchBatched"))


def is_traced() -> bool:
    """Return whether operators are being recorded, or shown to a dispatch mode."""
    capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    return bool(_C._len_torch_dispatch_stack() or _C._get_tracing_state() or capturing)
