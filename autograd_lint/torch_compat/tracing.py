"""This module knows what torch.compile does with a Function or an operator while it traces."""

import sys
from collections.abc import Callable, Iterator, Sequence
from traceback import FrameSummary
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from autograd_lint.torch_compat.functions import closure_of
from autograd_lint.torch_compat.internals import is_transformed
from autograd_lint.torch_compat.modes import transforms

_unpack_dual: Any = forward_ad.unpack_dual


class FakeImplementation(NamedTuple):
    """The fake implementation of an operator, from which the compiler learns what it returns."""

    operator: str
    parameters: list[str]
    keywords: list[str]
    # Either may be None.
    function: Any
    kernel: Any


def fakes() -> Iterator[FakeImplementation]:
    """Yield the fake implementations of all operators that were given one, or were made by `custom_op`."""
    if (registry := sys.modules.get("torch._library.simple_registry")) is None:
        return
    made = getattr(sys.modules.get("torch._library.custom_ops"), "OPDEFS", {})
    for name, entry in list(registry.singleton._data.items()):
        registered = getattr(getattr(entry, "fake_impl", None), "kernel", None)
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        operator = getattr(getattr(getattr(torch.ops, namespace), packet, None), overload or "default", None)
        if registered is None or operator is None:
            continue
        function, kernel = closure_of(registered.func).get("func", registered.func), None
        if name in made:
            function, kernel = made[name]._abstract_fn, made[name]._init_fn
        parameters = [argument.name for argument in operator._schema.arguments if not argument.kwarg_only]
        keywords = [argument.name for argument in operator._schema.arguments if argument.kwarg_only]
        yield FakeImplementation(name, parameters, keywords, function, kernel)


def is_from_compiler(error: BaseException) -> bool:
    return type(error).__module__.startswith(("torch._dynamo.", "torch._inductor."))


def is_compiler(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("torch._dynamo.")


def traced_stack(error: BaseException) -> Sequence[FrameSummary]:
    """Return the lines that dynamo was reading when it gave up, outermost first."""
    return getattr(error, "real_stack", None) or ()


def bypassed_rules(arguments: Sequence[Any]) -> list[str]:
    """Return the methods that torch.func would call for a call of apply that dynamo has just traced, and dynamo will
    not.
    """
    if not transforms() and forward_ad._current_level < 0:
        return []
    values = [argument.as_proxy().node.meta.get("example_value") for argument in arguments if _is_tensor(argument)]
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    active = set(transforms()) if any(map(is_transformed, tensors)) else set()
    if not active and any(_unpack_dual(tensor).tangent is not None for tensor in tensors):
        active = {"Jvp"}
    # Where it sees no input that requires a gradient, it takes forward for ordinary code.
    if torch.is_grad_enabled() and any(_is_tensor(one) and one.requires_grad is not False for one in arguments):
        active.discard("Grad")
    return [rule for key, rule in (("Grad", "backward"), ("Jvp", "jvp"), ("Vmap", "vmap")) if key in active]


def _is_tensor(variable: Any) -> bool:
    return isinstance(variable, sys.modules["torch._dynamo.variables"].TensorVariable)


def place_of(translator: Any) -> tuple[str, int]:
    """Return the innermost line of the user's that dynamo is at.

    Under `vmap(Fn.apply)` the very innermost is torch's.
    """
    while getattr(translator, "parent", None) and translator.f_globals.get("__name__", "").startswith("torch."):
        translator = translator.parent
    return translator.f_code.co_filename, translator.lineno


def when_compiled(translator: Any, action: Callable[[], object]) -> None:
    """Run an action once this trace has been compiled, and never if dynamo gives it up."""
    translator.output.add_graph_finalizer(lambda graph: action())
