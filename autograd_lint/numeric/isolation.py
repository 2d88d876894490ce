"""Watch every operator of a replay, and stop before one that the real run would feel."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from autograd_lint.numeric.state import OuterState
from autograd_lint.numeric.values import Unchecked

_SECONDS = 60
# Batch norm updates these without declaring it.
_RUNNING_STATISTICS = ("running_mean", "running_var")


def in_distributed_job() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _memory(tensor: Tensor) -> int:
    """What a tensor shares with its views."""
    with torch._C.DisableTorchFunction():
        return int(tensor.untyped_storage()._cdata) if tensor.layout is torch.strided else id(tensor)


def _tensors(*values: object) -> list[Tensor]:
    """An operator's arguments and results nest no deeper than this."""
    flat = (item for value in values for item in (value if isinstance(value, list | tuple) else (value,)))
    return [item for item in flat if isinstance(item, Tensor)]


@cache
def _is_harmless(operator: Any) -> bool:
    """Most operators neither write nor draw, whatever their arguments."""
    formals = operator._schema.arguments
    return operator.namespace == "aten" and not _is_seeded(operator) and not any(map(_may_be_written, formals))


def _is_seeded(operator: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags


def _may_be_written(formal: Any) -> bool:
    return formal.name in _RUNNING_STATISTICS or (formal.alias_info is not None and formal.alias_info.is_write)


def _draws(operator: Any, arguments: dict[str, Any]) -> bool:
    # Attention and its like carry the tag even when their dropout is off.
    switches = [name for name in ("dropout_p", "dropout", "train", "training") if name in arguments]
    return _is_seeded(operator) and all(arguments[name] is None or arguments[name] for name in switches)


class Isolation(TorchDispatchMode):
    def __init__(self, state: OuterState) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # The floating-point types that operators have produced.
        self.dtypes: set[torch.dtype] = set()
        self._state = state
        self._own: set[int] = set()
        self._refusal: str | None = None
        self._deadline = time.monotonic() + _SECONDS

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise torch imports its compiler, which takes seconds, only to keep it out of this class.
        return False

    @contextmanager
    def run(self, copies: list[Tensor]) -> Iterator[None]:
        """One forward, and perhaps a backward. It may write to the copies, and to what it allocates itself."""
        if time.monotonic() > self._deadline:
            raise Unchecked(f"replaying it takes more than {_SECONDS} seconds")
        self._own, self._refusal = set(map(_memory, copies)), None
        try:
            with self:
                yield
        finally:
            self._state.restore()
            # Also when the Function has caught the refusal, or turned it into another exception.
            if self._refusal:
                raise Unchecked(self._refusal)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = _tensors(*args, *kwargs.values())
        # torch.tensor(...) allocates before it reaches the dispatcher.
        if func is torch.ops.aten.lift_fresh.default:
            self._own.update(map(_memory, given))
        if refusal := self._objection(func, args, kwargs, given):
            self._refusal = refusal
            raise Unchecked(refusal)
        result = func(*args, **kwargs)
        made = _tensors(*result) if isinstance(result, tuple) else _tensors(result)
        self._own |= set(map(_memory, made)) - set(map(_memory, given))
        self.dtypes.update(tensor.dtype for tensor in made if tensor.is_floating_point() or tensor.is_complex())
        return result

    def _objection(self, operator: Any, args: Any, kwargs: dict[str, Any], given: list[Tensor]) -> str | None:
        if any(tensor.requires_grad and _memory(tensor) not in self._own for tensor in given):
            return "it uses a trainable tensor that is not among its arguments"
        if _is_harmless(operator):
            return None
        if "c10d" in operator.namespace:
            return "it communicates with other processes"
        if operator.namespace not in ("aten", "prim", "prims", "profiler") and in_distributed_job():
            return f"`{operator}` may communicate with other processes"
        formals = operator._schema.arguments
        arguments = {formal.name: formal.default_value for formal in formals}
        arguments |= dict(zip(arguments, args, strict=False)) | kwargs
        if _draws(operator, arguments):
            return "it draws random numbers"
        for formal in filter(_may_be_written, formals):
            only_read = formal.name in _RUNNING_STATISTICS and not arguments.get("training", True)
            if not only_read and not self._own.issuperset(map(_memory, _tensors(arguments[formal.name]))):
                return "it writes to a tensor that is not among its arguments"
        return None
