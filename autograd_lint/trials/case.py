"""One call that is put through the trials, and its tensors."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from autograd_lint.tensors.predicates import is_inexact, is_tensor
from autograd_lint.tensors.structure import Structure, flatten
from autograd_lint.torch_compat.dispatch import has_vmap_rule, operator_of
from autograd_lint.trials.data.holders import open_holder
from autograd_lint.trials.data.strides import Strides, dense, essential, misalignment
from autograd_lint.trials.data.values import is_ordinary, plain
from autograd_lint.trials.isolation.ambient_state import AmbientState

_ARGUMENTS_SHOWN = 12


@dataclass(eq=False)
class Input:
    """A tensor among the arguments, or inside one."""

    name: str
    original: Tensor
    # Which argument it is, or is inside.
    position: int
    is_inside: bool
    # Whether autograd knows it as an input. A Function's apply does not look inside its arguments.
    is_direct: bool
    belongs_to_module: bool
    # Whether it is an argument and also inside another, as a parameter is that is passed beside its Module.
    is_held_too: bool = False
    # Whether the function reaches it by itself, as a Module reaches its parameters, and it is in no argument.
    is_captured: bool = False

    @cached_property
    def values(self) -> Tensor:
        return plain(self.original)

    @property
    def strides(self) -> Strides:
        return self.values.stride()

    @property
    def offset(self) -> int:
        """How many elements past an aligned address it begins."""
        return misalignment(self.values) if is_ordinary(self.original) else 0

    @property
    def is_dense(self) -> bool:
        shape = self.values.shape
        return essential(shape, self.strides) == essential(shape, dense(shape))

    @cached_property
    def trains(self) -> bool:
        return self.original.requires_grad and is_inexact(self.original)


@dataclass
class RecordedResults:
    """What a real call returned, in excerpts, and what its backward was given.

    Outputs and inputs go by their number.
    """

    outputs: dict[int, Tensor] = field(default_factory=dict)
    # None until backward has run.
    grad_outputs: dict[int, Tensor] | None = None
    backward_ambient: AmbientState | None = None
    gradients: dict[int, Tensor] = field(default_factory=dict)


@dataclass(eq=False)
class Case:
    """A function with the arguments and the ambient state of one call, and what else is known about that call."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    names: Sequence[str]
    ambient: AmbientState
    # The ids of the tensors that autograd knows as inputs. None: all of them.
    direct: frozenset[int] | None = None
    recorded_results: RecordedResults | None = None
    # The positions of arguments whose caller sees to it that they are contiguous.
    kept_dense: frozenset[int] = frozenset()
    # backward's name for the gradient of each output.
    grad_output_names: Mapping[int, str] = field(default_factory=dict)
    # Which of "jvp" and "vmap" are worth trying.
    rules: frozenset[str] = frozenset()
    reference: Callable[..., Any] | None = None
    # By position, a label shared by the inputs that are one input on several ranks. A trial varies those together.
    rank_groups: Mapping[int, int] = field(default_factory=dict)
    # Whether we made it up, so that it may lie outside the function's domain.
    is_derived: bool = False
    # Whether it is a smaller call that stands for a large one.
    is_sliced: bool = False
    # Whether a gradient may be meant to differ from the derivative.
    allows_surrogates: bool = True
    # The last arguments are passed by these keywords.
    keywords: tuple[str, ...] = ()
    # The tensors that the function reaches by itself, by name. They are the very objects that it uses.
    captured: Mapping[str, Tensor] = field(default_factory=dict)
    # For a call that stands for a group of ranks: their number, and the arguments' names as the source has them.
    ranks: int = 0
    source_names: Mapping[str, str] = field(default_factory=dict)

    def call(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        """Call a function with arguments like the case's own, the last of them by keyword."""
        count = len(arguments) - len(self.keywords)
        return function(*arguments[:count], **dict(zip(self.keywords, arguments[count:], strict=True)))

    @cached_property
    def devices(self) -> set[torch.device]:
        """The devices of the call's own tensors."""
        return {given.original.device for given in self.inputs}

    @property
    def on_accelerator(self) -> bool:
        # The tensors of a group pass through the host.
        devices = self.ambient.devices if self.ranks else self.devices
        return any(device.type not in ("cpu", "meta") for device in devices)

    @cached_property
    def parts(self) -> list[tuple[list[Any], Structure]]:
        """The leaves and the structure of each argument."""
        return [flatten(argument, open_holder) for argument in self.arguments]

    @cached_property
    def inputs(self) -> list[Input]:
        """The tensors of the call. One that is passed twice is one input, named after its plainest place."""
        found: dict[int, Input] = {}
        for position, (leaves, structure) in enumerate(self.parts):
            for leaf, path in zip(leaves, structure.paths(self.names[position]), strict=True):
                known = found.get(id(leaf))
                if is_tensor(leaf) and (known is None or (known.is_inside and structure.is_leaf)):
                    name = attribute_path(path)
                    is_direct = self.direct is None or id(leaf) in self.direct
                    found[id(leaf)] = Input(name, leaf, position, not structure.is_leaf, is_direct, name != path)
                if known is not None and known.is_inside == structure.is_leaf:
                    found[id(leaf)].is_held_too = True
        for position, (name, tensor) in enumerate(self.captured.items(), len(self.arguments)):
            found.setdefault(id(tensor), Input(name, tensor, position, False, True, False, is_captured=True))
        return list(found.values())

    def describe(self) -> str:
        return describe_call(self.names, self.arguments, self.ambient)


def attribute_path(path: str) -> str:
    """Shorten a path through a Module's private dicts to the attributes that its author would write."""
    return re.sub(r"\._(?:parameters|buffers|modules)\['(\w+)'\]", r".\1", path)


def rules_of(owner: Any) -> frozenset[str]:
    """Return which of jvp and vmap a class or an operator has. Any other function may lead to a class that has them."""
    if isinstance(owner, type):
        return frozenset(name for name in ("jvp", "vmap") if getattr(owner, name) is not getattr(Function, name))
    if (operator := operator_of(owner)) is not None:
        return frozenset({"vmap"} if has_vmap_rule(operator) else ())
    return frozenset({"jvp", "vmap"})


def describe_call(names: Sequence[str], arguments: Sequence[Any], ambient: AmbientState) -> str:
    """Describe a call by its dtypes, shapes and options, as in `x=float16[3, 5], bias=None, causal=True`."""
    words = [f"{name}={_described(value)}" for name, value in zip(names, arguments, strict=True)]
    if len(words) > _ARGUMENTS_SHOWN:
        words[_ARGUMENTS_SHOWN:] = ["..."]
    return ", ".join([*words, *(f"autocast to {dtype_name(dtype)}" for dtype in set(ambient.autocast.values()))])


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _described(value: Any) -> str:
    if is_tensor(value):
        text = f"{dtype_name(value.dtype)}{list(value.shape)}"
        if is_ordinary(value) and not value.is_contiguous():
            text = f"strided {text}"
        return f"frozen {text}" if is_inexact(value) and not value.requires_grad else text
    if type(value) in (bool, int, float, str, type(None), torch.dtype):
        return f"{value!r:.24}"
    return f"<{type(value).__name__}>"
