"""This module defines `wrap` and `unwrap`, which pass the gradient unchanged into and out of a wrapper subclass."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd import Function

from autograd_lint.tensors.containers import attributes_of
from autograd_lint.torch_compat.internals import without_subclass

Wrapper = TypeVar("Wrapper", bound=Tensor)


def wrap(make: Callable[[Tensor], Wrapper], tensor: Tensor) -> Wrapper:
    """Return `make(tensor)`, keeping the tensor's history.

    The result must stand for the same values, in the same shape.
    """
    if not callable(make) or not isinstance(tensor, Tensor):
        given = f"{type(make).__name__} and {type(tensor).__name__}"
        raise TypeError(f"wrap takes a constructor and a tensor, but was given {given}")
    return cast(Wrapper, _apply(Wrap, tensor, _Recipe(make)))


def unwrap(wrapper: Tensor, attribute: str) -> Tensor:
    """Return the tensor that `wrapper` keeps as `attribute`, with the wrapper's history.

    A plain tensor stands for itself.
    """
    if not isinstance(wrapper, Tensor) or not isinstance(attribute, str):
        given = f"{type(wrapper).__name__} and {type(attribute).__name__}"
        raise TypeError(f"unwrap takes a tensor and the name of its attribute, but was given {given}")
    return _apply(Unwrap, wrapper, attribute, None)


def _apply(function: Any, *args: object) -> Tensor:
    return cast(Tensor, function.apply(*args))


class _Recipe:
    """A constructor, and what forward learns of its product. Inside a transform, nothing else sees the real object."""

    def __init__(self, make: Callable[[Tensor], Tensor]) -> None:
        self.make = make
        self.product: type = Tensor
        self.attribute: str | None = None


def holding_attribute(wrapper: Tensor, tensor: Tensor) -> str | None:
    """Return the attribute in which `wrapper` keeps `tensor`, or a copy of it."""
    held = {name: value for name, value in attributes_of(wrapper).items() if isinstance(value, Tensor)}
    for name, value in held.items():
        if value is tensor:
            return name
    return next((name for name, value in held.items() if _same_values(value, tensor)), None)


def _same_values(kept: Tensor, given: Tensor) -> bool:
    if kept.shape != given.shape:
        return False
    return kept.is_meta or torch.allclose(kept, given.to(kept), rtol=0, atol=0, equal_nan=True)


def has_own_data(tensor: Tensor) -> bool:
    try:
        return tensor.untyped_storage().data_ptr() != 0 or tensor.numel() == 0
    except RuntimeError:  # Newer torch refuses to give the address of a wrapper's empty storage.
        return False


class Wrap(Function):
    """The Function behind `wrap`: forward builds the wrapper, and backward unwraps the gradient."""

    @staticmethod
    def forward(tensor: Tensor, recipe: _Recipe) -> Tensor:
        inner = tensor.detach()
        wrapper = recipe.make(inner)
        if not isinstance(wrapper, Tensor):
            raise TypeError(f"wrap needs a constructor that returns a tensor, but got a {type(wrapper).__name__}")
        name = type(wrapper).__name__
        if wrapper.shape != tensor.shape:
            raise ValueError(
                f"wrap cannot differentiate a {name} of shape {list(wrapper.shape)} made from a tensor of shape "
                f"{list(tensor.shape)}; write a Function with its own backward"
            )
        recipe.product, recipe.attribute = type(wrapper), holding_attribute(wrapper, inner)
        if recipe.attribute is None and not (has_own_data(wrapper) and _same_values(wrapper, inner)):
            raise ValueError(
                f"wrap cannot differentiate this {name}, which keeps the given values in none of its attributes; "
                "compute before calling wrap, or write a Function with its own backward"
            )
        return wrapper

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, _Recipe], output: Tensor) -> None:
        ctx.recipe = inputs[1]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _apply(Unwrap, grad, ctx.recipe.attribute, ctx.recipe.product), None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: None) -> Tensor:
        return _apply(Wrap, tangent, _Recipe(ctx.recipe.make))

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int, None], tensor: Tensor, recipe: _Recipe) -> tuple[Tensor, int]:
        # A generated rule would hand the constructor a batched tensor, which cannot be kept inside a subclass.
        return _apply(Wrap, tensor, recipe), in_dims[0]


class Unwrap(Function):
    """The Function behind `unwrap`.

    With `only` set, any other type passes through, as a wrapper's gradient may be plain.
    """

    @staticmethod
    def forward(wrapper: Tensor, attribute: str | None, only: type | None) -> Tensor:
        if type(wrapper) in (Tensor, torch.nn.Parameter) or (only and not isinstance(wrapper, only)):
            return wrapper.detach()
        if attribute is None:
            return without_subclass(wrapper)
        inner = getattr(wrapper, attribute)
        described = f"{type(wrapper).__name__}.{attribute}"
        if not isinstance(inner, Tensor):
            raise TypeError(f"unwrap needs a tensor, but {described} is a {type(inner).__name__}")
        # matmul ends with `squeeze_`, which __torch_dispatch__ commonly passes on to the inner tensor alone.
        if [size for size in inner.shape if size != 1] != [size for size in wrapper.shape if size != 1]:
            raise ValueError(
                f"unwrap cannot differentiate {described}: it has shape {list(inner.shape)} and the wrapper has "
                f"{list(wrapper.shape)}. If an in-place operator has reshaped only the inner tensor, let "
                "__torch_dispatch__ end with `return_and_correct_aliasing`; otherwise write a Function with its own "
                "backward"
            )
        # A fresh alias: apply would stamp its grad_fn on the stored tensor itself.
        return inner.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, str | None, type | None], output: Tensor) -> None:
        wrapper, ctx.attribute, ctx.only = inputs
        ctx.shape = wrapper.shape

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad if grad.shape == ctx.shape else grad.reshape(ctx.shape), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return _apply(Unwrap, tangent, ctx.attribute, ctx.only)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[int, None, None], *args: Any) -> tuple[Tensor, int]:
        return _apply(Unwrap, *args), in_dims[0]
