"""The function and the inputs that a test gives."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.autograd import Function

from autograd_lint.adapters.containers import parameter_names
from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.tensors.structure import flatten
from autograd_lint.torch_compat.dispatch import functions_of_operator, operator_of, schema_of
from autograd_lint.torch_compat.functions import has_setup_context
from autograd_lint.trials.case import Case, rules_of
from autograd_lint.trials.holders import open_holder
from autograd_lint.trials.isolation.conditions import Conditions


class Given(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    @classmethod
    def of(cls, tool: str, fn: Any, inputs: Any) -> "Given":
        if isinstance(fn, type) and issubclass(fn, Function):
            fn = fn.apply
        if not callable(fn):
            raise TypeError(f"{tool} takes a function and its inputs, but was given a {type(fn).__name__} first")
        return cls(fn, tuple(inputs) if isinstance(inputs, tuple | list | Iterator) else (inputs,))

    @property
    def owner(self) -> Any:
        """The Function, if the function is its apply."""
        owner = getattr(self.function, "__self__", None)
        return owner if isinstance(owner, type) and issubclass(owner, Function) else None

    @property
    def title(self) -> str:
        if self.owner is not None:
            return str(self.owner.__name__)
        if isinstance(self.function, torch.nn.Module):
            return type(self.function).__name__
        if (operator := operator_of(self.function)) is not None:
            return str(schema_of(operator).name)
        name = getattr(self.function, "__name__", "<lambda>")
        return "The function" if name == "<lambda>" else name

    @property
    def written(self) -> tuple[Callable[..., Any], int]:
        """The Python function that declares the parameters, and how many of them come before the caller's."""
        if self.owner is not None:
            return self.owner.forward, int(not has_setup_context(self.owner))
        if isinstance(self.function, torch.nn.Module):
            return self.function.forward, 0
        kernel: Any = next(iter(functions_of_operator(self.function)), self.function)
        return kernel, 0

    @property
    def names(self) -> list[str]:
        if (operator := operator_of(self.function)) is not None:
            declared = [argument.name for argument in schema_of(operator).arguments]
            if len(declared) >= len(self.arguments):
                return declared[: len(self.arguments)]
        function, skipped = self.written
        return parameter_names(function, len(self.arguments), skipped)

    def case(self) -> Case:
        devices = [leaf.device for leaf in flatten(list(self.arguments), open_holder)[0] if is_tensor(leaf)]
        return Case(
            self.function,
            self.arguments,
            self.names,
            Conditions(devices),
            incoming_names=self._incoming_names(),
            rules=rules_of(self.owner or self.function),
        )

    def _incoming_names(self) -> dict[int, str]:
        if self.owner is None or getattr(self.owner, "boxed_grads_call", False):
            return {}
        names = list(inspect.signature(self.owner.backward).parameters.values())[1:]
        return {number: name.name for number, name in enumerate(names) if name.kind is name.POSITIONAL_OR_KEYWORD}
