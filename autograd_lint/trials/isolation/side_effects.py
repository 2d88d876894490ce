"""A dispatch mode that sees every operator of a replay, and notes those that reach outside it."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from autograd_lint.torch_compat.dispatch import OperatorMode, is_torchs_own, memory_of, schema_of

COMMUNICATES = "it communicates; call autograd_lint.verify(..., group=...) on every rank"
# Batch norm updates these without declaring it.
_RUNNING_STATISTICS = ("running_mean", "running_var")


def tensors_in(*values: object) -> list[Tensor]:
    """Return the tensors among an operator's arguments, which are at most one list deep."""
    flat = (item for value in values for item in (value if isinstance(value, list | tuple) else (value,)))
    return [item for item in flat if isinstance(item, Tensor)]


def results_in(result: object) -> list[Tensor]:
    return tensors_in(*result) if isinstance(result, tuple) else tensors_in(result)


def communicates(operator: Any) -> bool:
    return "c10d" in operator.namespace


@cache
def _writable(operator: Any) -> list[str]:
    formals = schema_of(operator).arguments
    declared = [formal.name for formal in formals if formal.alias_info is not None and formal.alias_info.is_write]
    return declared + [formal.name for formal in formals if formal.name in _RUNNING_STATISTICS]


def named_arguments(operator: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    defaults = {formal.name: formal.default_value for formal in schema_of(operator).arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def written_by(operator: Any, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    if not (names := _writable(operator)):
        return []
    arguments = named_arguments(operator, args, kwargs)
    if not arguments.get("training", True):
        names = [name for name in names if name not in _RUNNING_STATISTICS]
    return tensors_in(*(arguments[name] for name in names))


class SideEffectMode(OperatorMode):
    """Notes each use of a tensor that is not the replay's own, which are its copies and what it allocates."""

    def __init__(
        self, on_use: Callable[[Tensor], None], on_write: Callable[[Tensor], None], on_foreign: Callable[[Any], None]
    ) -> None:
        """The callbacks hear of an outside tensor that is trained or written to, and of an operator not of torch."""
        super().__init__()
        # The floating-point types that operators have produced.
        self.dtypes: set[torch.dtype] = set()
        self.operators = 0
        # Whether one has run with gradients on, since this was last cleared.
        self.records_graph = False
        self._on_use, self._on_write, self._on_foreign = on_use, on_write, on_foreign
        self._own: set[int] = set()

    def own(self, tensors: Iterable[Tensor]) -> None:
        self._own.update(map(memory_of, tensors))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = tensors_in(*args, *kwargs.values())
        # torch.tensor(...) allocates before it reaches the dispatcher.
        if func is torch.ops.aten.lift_fresh.default:
            self.own(given)
        if not is_torchs_own(func):
            self._on_foreign(func)
        for tensor in given:
            if tensor.requires_grad and memory_of(tensor) not in self._own:
                self._on_use(tensor)
        for tensor in written_by(func, args, kwargs):
            if memory_of(tensor) not in self._own:
                self._on_write(tensor)
        self.operators += 1
        self.records_graph |= torch.is_grad_enabled()
        result = self.run(func, args, kwargs)
        made = results_in(result)
        self._own |= set(map(memory_of, made)) - set(map(memory_of, given))
        self.dtypes.update(tensor.dtype for tensor in made if tensor.is_floating_point() or tensor.is_complex())
        return result
