"""Dispatch modes that control the memory which a replay allocates: what it holds at first, and the room behind it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.torch_compat.dispatch import OperatorMode, memory_of
from autograd_lint.trials.data.strides import span, unexpanded
from autograd_lint.trials.data.values import as_bits, is_ordinary
from autograd_lint.trials.faults import running_lines
from autograd_lint.trials.isolation.side_effects import tensors_in

_aten = torch.ops.aten
_UNWRITTEN = {
    *(_aten.empty, _aten.empty_like, _aten.empty_strided, _aten.empty_permuted),
    *(_aten.new_empty, _aten.new_empty_strided),
}
PathAndLine = tuple[str, int]


class FillEmptyMode(OperatorMode):
    """A dispatch mode that fills what `torch.empty` and its kin return.

    Integers get 0 or 1, and so stay valid indices.
    """

    def __init__(self, value: float, only_at: PathAndLine | None = None) -> None:
        super().__init__()
        # The lines that allocate, each with the method that reached it first.
        self.lines: dict[PathAndLine, str] = {}
        self.value, self.only_at = value, only_at
        # Told of each tensor that has been filled with `value`.
        self.on_filled: Callable[[Tensor], None] = lambda tensor: None
        self._method = ""

    def during(self, method: str) -> "FillEmptyMode":
        self._method = method
        return self

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = self.run(func, args, kwargs)
        if func.overloadpacket in _UNWRITTEN and is_ordinary(result) and result.numel():
            line = next(reversed(running_lines()), ("<unknown>", 1))
            self.lines.setdefault(line, self._method)
            value = self.value if self.only_at in (None, line) else 0
            target = unexpanded(as_bits(result), result.stride())
            target.fill_(value if is_inexact(target) else value != 0)
            if self.only_at in (None, line):
                self.on_filled(result)
        return result


class PadAllocationsMode(OperatorMode):
    """A dispatch mode that gives every new tensor spare memory behind it.

    A kernel that steps through its own buffer with the strides of a padded input then stays inside the allocation.
    """

    def __init__(self, room: int) -> None:
        super().__init__()
        self._room = room

    def during(self, method: str) -> "PadAllocationsMode":
        return self

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = self.run(func, args, kwargs)
        # A collective's results are still being written.
        if "c10d" in func.namespace:
            return result
        known = set(map(memory_of, tensors_in(*args, *(kwargs or {}).values())))
        if type(result) in (tuple, list):
            return type(result)(self._padded(one, known) for one in result)
        return self._padded(result, known)

    def _padded(self, result: Any, known: set[int]) -> Any:
        if type(result) is not Tensor or not is_ordinary(result) or not result.dim() or memory_of(result) in known:
            return result
        strides, bits = result.stride(), as_bits(result)
        memory = bits.new_zeros(self._room * max(result.numel(), span(result.shape, strides)))
        padded = memory.as_strided(result.shape, strides)
        unexpanded(padded, strides).copy_(unexpanded(bits, strides))
        return (padded if bits is result else padded.view(result.dtype)).detach()
