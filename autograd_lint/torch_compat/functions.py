"""This module knows how torch calls a Function, and the classes that it generates around the user's code."""

from contextlib import suppress
from enum import Enum
from operator import attrgetter
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from torch.autograd import Function
from torch.autograd.function import once_differentiable
from torch.utils._pytree import tree_unflatten

ONCE_DIFFERENTIABLE = once_differentiable(lambda ctx: None).__code__

# The Function that a ctx belongs to.
class_of = attrgetter("_forward_cls")
# What the methods of ctx were given. Each is None if its method was not called, and torch empties it after forward.
to_be_saved = attrgetter("to_save")
saved_for_forward = attrgetter("saved_for_forward")
marked_dirty = attrgetter("dirty_tensors")
marked_non_differentiable = attrgetter("non_differentiable")


class Origin(Enum):
    """The maker of a Function's class: the user, torch.library or torch.func."""

    # The user wrote it.
    PLAIN = "plain"
    # torch.library generated it for an operator. The second kind also flattens lists of tensors.
    OPERATOR = "operator"
    OPERATOR_WITH_LISTS = "operator with lists"
    # torch.func generated it around a plain one.
    TRANSFORMED = "transformed"
    VMAPPED = "vmapped"

    @property
    def is_operator(self) -> bool:
        return self in (Origin.OPERATOR, Origin.OPERATOR_WITH_LISTS)


class Operator(NamedTuple):
    """An operator of torch.library, with the user's functions behind it."""

    name: str
    # Its positional ones.
    arguments: tuple[str, ...]
    # Its forward, setup_context and backward, each of which may be None.
    methods: dict[str, Any]
    takes_lists: bool


def has_setup_context(cls: Any) -> bool:
    return cls.setup_context is not Function.setup_context


def is_boxed(cls: Any) -> bool:
    """Return whether backward is given its gradients in one list, which it may empty as it goes."""
    return getattr(cls, "boxed_grads_call", False) and hasattr(Function, "boxed_grads_call")


def is_once_differentiable(function: Any) -> bool:
    while function is not None:
        if getattr(function, "__code__", None) is ONCE_DIFFERENTIABLE:
            return True
        function = getattr(function, "__wrapped__", None)
    return False


def ends_a_recomputation(error: BaseException) -> bool:
    """Return whether an error is the one with which a checkpoint ends its recomputation, in a correct program."""
    return type(error).__name__ == "_StopRecomputationError"


def calls_an_operator(frame: FrameType) -> bool:
    """Return whether a frame is torch's own, on the way from `torch.ops` or `custom_op` to an operator's kernel."""
    return frame.f_globals.get("__name__") in ("torch._ops", "torch._library.custom_ops")


def closure_of(function: object) -> dict[str, Any]:
    if not isinstance(function, FunctionType):
        return {}
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            found[name] = cell.cell_contents
    return found


def operator_behind(cls: Any) -> Operator | None:
    generated = closure_of(cls.forward)
    takes_lists = "orig_forward" in generated
    if takes_lists:
        generated = closure_of(generated["orig_forward"])
    if "info" not in generated or "op" not in generated:
        return None
    info, schema = generated["info"], generated["op"]._schema
    methods = {
        "forward": getattr(info, "_init_fn", None),
        "setup_context": info._setup_context_fn,
        "backward": info._backward_fn,
    }
    arguments = tuple(argument.name for argument in schema.arguments if not argument.kwarg_only)
    return Operator(schema.name, arguments, methods, takes_lists)


def operator_call(cls: Any, flat: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """Return the operator, arguments and keywords behind a call of the class that torch.library has generated."""
    generated = closure_of(cls.forward)
    if "orig_forward" in generated:
        generated = closure_of(generated["orig_forward"])
        flat = tree_unflatten(list(flat[:-1]), flat[-1].input_spec)
    return generated["op"], tuple(flat[:-1]), flat[-1].keyword_only_args


def backward_of(cls: Any, origin: Origin) -> Any:
    """Return the class's own backward, or the formula that an operator has now."""
    backward = cls.backward
    if origin is Origin.OPERATOR_WITH_LISTS:
        backward = closure_of(backward)["orig_backward"]
    return closure_of(backward)["info"]._backward_fn if origin.is_operator else backward


def unflattened_count(ctx: Any) -> int:
    """Return how many arguments an operator with lists was given."""
    return int(ctx._pt_metadata.input_spec.num_children - 1)


def original_class(cls: Any) -> tuple[Any, Origin]:
    """Return the class that torch.func has generated this one from."""
    origin: Origin = Origin.PLAIN
    while inner := closure_of(cls.forward).get("autograd_function"):
        origin = (
            Origin.VMAPPED if origin is Origin.VMAPPED or "in_dims" in closure_of(cls.forward) else Origin.TRANSFORMED
        )
        cls = inner
    return cls, origin
