"""This module defines `@nested`, for Functions that take and return containers of tensors.

torch never calls the decorated class. Its `apply` flattens the arguments and calls a generated twin, a `FlatFunction`
of the same name, whose methods rebuild the containers and call the user's. To the debug mode:

- `issubclass(cls, FlatFunction)` recognises the twin, and `cls.declared` is the user's class, unchanged.
- The twin's arguments are the leaves and then one `FlatCall`. `flat_call.layout.input_paths()` names the leaves, as in
  `weights[0]`, and `input_slots()` gives the position of the argument that each came from. Likewise `output_slots()`.
- The twin always returns a tuple of leaves from forward, and the right number of gradients from backward.
"""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import torch
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from autograd_lint.adapters.alignment import StructureMismatchError, align_slots, spread_dims
from autograd_lint.errors import AutogradError
from autograd_lint.tensors.structure import Structure, flatten
from autograd_lint.torch_compat.functions import ONCE_DIFFERENTIABLE, has_setup_context, is_boxed
from autograd_lint.torch_compat.modes import uncompiled

FunctionClass = TypeVar("FunctionClass", bound=type[Function])


def nested(cls: FunctionClass) -> FunctionClass:
    """Let a Function take and return lists, tuples, dicts and dataclasses of tensors.

    backward is given, and returns, gradients in the same structure; one None covers a whole container.
    `ctx.needs_input_grad` has that structure too. Subclasses inherit the behaviour.
    """
    if not (isinstance(cls, type) and issubclass(cls, Function)) or cls is Function:
        raise TypeError(f"@nested decorates a subclass of torch.autograd.Function, not {cls!r}")
    if not issubclass(cls, NestedFunction):
        # A base just above Function, so that an `apply` of the user's own reaches it through super().
        bases = [NestedFunction if base is Function else base for base in cls.__bases__]
        cls.__bases__ = tuple(bases) if NestedFunction in bases else (*bases, NestedFunction)
    return cls


def parameter_names(function: Callable[..., Any], count: int, skip: int = 0) -> list[str]:
    """Return names for `count` positional arguments, which follow `skip` others."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][skip:]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "inputs")
    return [*names, *(f"{rest}[{index}]" for index in range(count - len(names)))][:count]


@dataclass
class CallStructure:
    """The structures of the arguments and the output of one call. It lives on ctx, so it must hold no values."""

    declared: Any
    inputs: list[Structure]
    output: Structure

    @property
    def outputs(self) -> list[Structure]:
        """Return the structure of each output. As in torch, only a tuple counts as several."""
        return list(self.output.children.values()) if self.output_is_tuple else [self.output]

    @property
    def output_is_tuple(self) -> bool:
        return issubclass(self.output.type, tuple) and not self.output.is_leaf

    def input_names(self) -> list[str]:
        return parameter_names(self.declared.forward, len(self.inputs), skip=not has_setup_context(self.declared))

    def input_paths(self) -> list[str]:
        return [path for slot, name in zip(self.inputs, self.input_names(), strict=True) for path in slot.paths(name)]

    def input_slots(self) -> list[int]:
        return [position for position, slot in enumerate(self.inputs) for _ in slot.paths("")]

    def output_slots(self) -> list[int]:
        return [position for position, slot in enumerate(self.outputs) for _ in slot.paths("")]


class FlatCall:
    """The flattened arguments of one call. It is passed after the leaves, and brings the output's structure back."""

    def __init__(self, declared: Any, arguments: tuple[Any, ...]) -> None:
        parts = [flatten(argument) for argument in arguments]
        self.leaves = [leaf for leaves, _ in parts for leaf in leaves]
        self.layout = CallStructure(declared, [structure for _, structure in parts], Structure(type(None), False))
        self._arguments = arguments

    def arguments(self, leaves: Sequence[Any]) -> tuple[Any, ...]:
        """Return the caller's own containers, unless a transform has replaced the tensors."""
        if all(given is original for given, original in zip(leaves, self.leaves, strict=True)):
            return self._arguments
        remaining = iter(leaves)
        return tuple(slot.fill(remaining) for slot in self.layout.inputs)

    def flatten_output(self, output: object) -> tuple[Any, ...]:
        leaves, self.layout.output = flatten(output)
        return tuple(leaves)


class _Context:
    """A proxy of ctx whose `needs_input_grad` has the structure of the arguments. Older torch cannot assign that."""

    __slots__ = ("__ctx",)

    def __init__(self, ctx: Any) -> None:
        object.__setattr__(self, "_Context__ctx", ctx)

    @property
    def needs_input_grad(self) -> tuple[Any, ...]:
        return _mirror(self.__ctx._nested_layout.inputs, self.__ctx.needs_input_grad, False)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__ctx, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.__ctx, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__ctx, name)


def _mirror(slots: list[Structure], leaves: Sequence[Any], blank: object = None) -> tuple[Any, ...]:
    remaining = iter(leaves)
    return tuple(slot.mirror(remaining, blank) for slot in slots)


class NestedFunction(Function):
    """The base class that `@nested` adds, whose `apply` flattens the arguments."""

    _flat: ClassVar[Any]

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        # Once torch.compile is loaded it would trace into the flattening, and fail. Until then, do not load it.
        return (_apply_uncompiled if "torch._dynamo" in sys.modules else _apply)(cls, args, kwargs)


class FlatFunction(Function):
    """The base class of the Functions that `@nested` generates, which take and return only leaves."""

    declared: ClassVar[Any]


def _apply(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if "_flat" not in vars(cls):
        cls._flat = _flat_twin(cls)
    flat_call = FlatCall(cls, _positional(cls, args, kwargs))
    leaves = cls._flat.apply(*flat_call.leaves, flat_call)
    return flat_call.layout.output.fill(iter(leaves))


_apply_uncompiled = uncompiled(_apply)


def _positional(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Make every keyword a position, as torch does. Defaults count as arguments only beside setup_context."""
    fills_defaults = has_setup_context(cls)
    if not kwargs and not fills_defaults:
        return args
    ctx = () if fills_defaults else (None,)
    try:
        bound = inspect.signature(cls.forward).bind(*ctx, *args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{cls.__name__}.apply: {error}") from None
    if fills_defaults:
        bound.apply_defaults()
    if stranded := [name for name in bound.kwargs if name in kwargs]:
        raise TypeError(f"{cls.__name__}.apply cannot pass `{stranded[0]}` by keyword; make it the next positional one")
    return bound.args[len(ctx) :]


def _flat_twin(cls: Any) -> type[FlatFunction]:
    def forward_with_ctx(ctx: Any, *flat: Any) -> tuple[Any, ...]:
        flat_call: FlatCall = flat[-1]
        ctx._nested_layout = flat_call.layout
        return flat_call.flatten_output(cls.forward(_Context(ctx), *flat_call.arguments(flat[:-1])))

    def forward(*flat: Any) -> tuple[Any, ...]:
        flat_call: FlatCall = flat[-1]
        return flat_call.flatten_output(cls.forward(*flat_call.arguments(flat[:-1])))

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        flat_call: FlatCall = inputs[-1]
        ctx._nested_layout = flat_call.layout
        cls.setup_context(_Context(ctx), flat_call.arguments(inputs[:-1]), flat_call.layout.output.fill(iter(output)))

    def jvp(ctx: Any, *tangents: Any) -> tuple[Any, ...]:
        layout: CallStructure = ctx._nested_layout
        result = cls.jvp(_Context(ctx), *_mirror(layout.inputs, tangents))
        names = [f"output[{n}]" for n in range(len(layout.outputs))] if layout.output_is_tuple else ["output"]
        try:
            return tuple(align_slots(result, layout.outputs, names, "output"))
        except StructureMismatchError as mismatch:
            raise AutogradError(f"{cls.__name__}.jvp {mismatch}") from None

    def vmap(info: Any, in_dims: tuple[Any, ...], *flat: Any) -> tuple[Any, Any]:
        flat_call: FlatCall = flat[-1]
        output, out_dims = cls.vmap(info, _mirror(flat_call.layout.inputs, in_dims), *flat_call.arguments(flat[:-1]))
        leaves = flat_call.flatten_output(output)
        try:
            return leaves, tuple(spread_dims(out_dims, flat_call.layout.output))
        except StructureMismatchError as mismatch:
            raise AutogradError(f"{cls.__name__}.vmap {mismatch}") from None

    methods: dict[str, Any] = {"forward": forward_with_ctx}
    if has_setup_context(cls):
        methods = {"forward": forward, "setup_context": setup_context}
    for name, method in (("jvp", jvp), ("vmap", vmap)):
        if getattr(cls, name) is not getattr(Function, name):
            methods[name] = method
    for name in ("backward", "vjp"):
        if getattr(cls, name) is not getattr(Function, name):
            methods[name] = _flat_backward(cls, name)
    namespace: dict[str, Any] = {name: staticmethod(method) for name, method in methods.items()}
    for name in ("__module__", "__qualname__", "generate_vmap_rule", "clear_saved_tensors_on_access"):
        namespace[name] = getattr(cls, name, False)
    return type(cls.__name__, (FlatFunction,), {**namespace, "declared": cls})


def _flat_backward(cls: Any, name: str) -> Callable[..., Any]:
    # once_differentiable handles only flat results, so it moves from the user's method to this one.
    once = getattr(getattr(cls, name), "__code__", None) is ONCE_DIFFERENTIABLE
    boxed = is_boxed(cls)

    def backward(ctx: Any, *flat_gradients: torch.Tensor | None) -> tuple[Any, ...]:
        layout: CallStructure = ctx._nested_layout
        method = getattr(cls, name).__wrapped__ if once else getattr(cls, name)
        gradients = _mirror(layout.outputs, flat_gradients)
        result = method(_Context(ctx), *([list(gradients)] if boxed else gradients))
        try:
            return *align_slots(result, layout.inputs, layout.input_names(), "argument of apply"), None
        except StructureMismatchError as mismatch:
            raise AutogradError(f"{cls.__name__}.{name} {mismatch}") from None

    return once_differentiable(backward) if once else backward
