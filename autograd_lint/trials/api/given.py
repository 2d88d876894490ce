"""The call that a test gives to `verify` or `gradcheck`."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from autograd_lint.adapters.containers import parameter_names
from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.tensors.structure import flatten
from autograd_lint.torch_compat.dispatch import operator_of, schema_of
from autograd_lint.torch_compat.modes import suspended
from autograd_lint.trials.api.captured import find_captured
from autograd_lint.trials.case import Case, rules_of
from autograd_lint.trials.data.holders import open_holder
from autograd_lint.trials.errors import ForwardRaised, Inconclusive
from autograd_lint.trials.isolation.ambient_state import AmbientState
from autograd_lint.trials.isolation.isolator import Isolator
from autograd_lint.trials.replaying.replayer import Replayer
from autograd_lint.trials.replaying.warmup import warm_up
from autograd_lint.trials.search.parameters import declaring_function, owner_of


class GivenCall(NamedTuple):
    """A function with its arguments. Those that are passed by keyword come last."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: tuple[str, ...] = ()
    # These two are empty until `traced` has run the call: the tensors that the function reaches by itself,
    # by name, and the custom Functions in its graph.
    captured: Mapping[str, Tensor] = {}
    functions: tuple[type, ...] = ()

    @classmethod
    def of(cls, tool: str, fn: Any, inputs: Any, kwargs: Any = None) -> "GivenCall":
        """Read the arguments of `tool`, and raise TypeError for any that it cannot take."""
        if isinstance(fn, type) and issubclass(fn, Function):
            fn = fn.apply
        if not callable(fn):
            raise TypeError(f"{tool} takes a function and its inputs, but was given a {type(fn).__name__} first")
        kwargs = {} if kwargs is None else kwargs
        if not isinstance(kwargs, Mapping) or not all(isinstance(name, str) for name in kwargs):
            raise TypeError(f"kwargs must be a dict from names to arguments, not {kwargs!r:.60}")
        positional = tuple(inputs) if isinstance(inputs, tuple | list | Iterator) else (inputs,)
        return cls(fn, (*positional, *kwargs.values()), tuple(kwargs))

    def traced(self) -> "GivenCall":
        """Run the call in this process, to find all that it trains. An exception of its forward passes unchanged."""
        case, isolator = self.case(), Isolator()
        try:
            with suppress(Inconclusive), suspended(), isolator.entered(case.ambient.devices):
                replayer = Replayer(case, isolator)
                # Its backward runs too, so that later replays find its caches filled.
                warm_up(replayer)
                captured, functions = find_captured(replayer)
                return self._replace(captured=captured, functions=tuple(functions))
        except ForwardRaised as failure:
            error = failure.__cause__ or failure
        else:
            return self
        raise error

    @property
    def owner(self) -> Any:
        """The Function, if the function is its apply."""
        return owner_of(self.function)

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
        return declaring_function(self.function)

    @property
    def names(self) -> list[str]:
        count = len(self.arguments) - len(self.keywords)
        if (operator := operator_of(self.function)) is not None:
            declared = [argument.name for argument in schema_of(operator).arguments]
            if len(declared) >= count:
                return [*declared[:count], *self.keywords]
        function, skipped = self.written
        return [*parameter_names(function, count, skipped), *self.keywords]

    def case(self, *, reference: Callable[..., Any] | None = None, is_derived: bool = False) -> Case:
        devices = [leaf.device for leaf in flatten(list(self.arguments), open_holder)[0] if is_tensor(leaf)]
        return Case(
            self.function,
            self.arguments,
            self.names,
            AmbientState([*devices, *(tensor.device for tensor in self.captured.values())]),
            grad_output_names=self._grad_output_names(),
            rules=rules_of(self.owner or self.function),
            reference=reference,
            is_derived=is_derived,
            keywords=self.keywords,
            captured=self.captured,
        )

    def _grad_output_names(self) -> dict[int, str]:
        if self.owner is None or getattr(self.owner, "boxed_grads_call", False):
            return {}
        names = list(inspect.signature(self.owner.backward).parameters.values())[1:]
        return {number: name.name for number, name in enumerate(names) if name.kind is name.POSITIONAL_OR_KEYWORD}
