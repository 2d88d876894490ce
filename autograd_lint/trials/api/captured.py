"""Find the trainable tensors that a function reaches by itself: a Module's parameters, and those in a closure.

A Module's buffers and frozen parameters are taken too, so that a replay in a wider dtype can promote all of it.
"""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from autograd_lint.errors import AutogradError
from autograd_lint.evidence.paths import is_framework
from autograd_lint.tensors.predicates import is_inexact, is_tensor
from autograd_lint.tensors.structure import flatten
from autograd_lint.torch_compat.dispatch import OperatorMode
from autograd_lint.torch_compat.modes import is_forward_mode_on
from autograd_lint.trials.case import attribute_path
from autograd_lint.trials.data.holders import open_holder
from autograd_lint.trials.data.values import is_ordinary
from autograd_lint.trials.isolation.side_effects import tensors_in
from autograd_lint.trials.replaying.graph import functions_in, nodes_behind
from autograd_lint.trials.replaying.replayer import PLAIN, Replayer

# Names are looked for through this many functions that call one another.
_DEPTH = 3


class _UsesMode(OperatorMode):
    """A dispatch mode that collects the ids of the tensors that operators are given."""

    def __init__(self) -> None:
        super().__init__()
        self.anywhere: set[int] = set()
        # Those that the forward of a custom Function computes with, without detaching them first.
        self.inside_function: set[int] = set()

    def during(self, method: str) -> "_UsesMode":
        return self

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Unlike `no_grad`, a Function switches forward-mode AD off too.
        is_inside = not is_forward_mode_on() and not torch.is_inference_mode_enabled()
        ids = set(map(id, tensors_in(*args, *(kwargs or {}).values())))
        self.anywhere |= ids
        if is_inside and func.overloadpacket is not torch.ops.aten.detach:
            self.inside_function |= ids
        return self.run(func, args, kwargs)


def find_captured(replayer: Replayer) -> tuple[dict[str, Tensor], list[type]]:
    """Return those tensors by name, and the custom Functions in the call's graph."""
    uses = _UsesMode()
    with replayer.replay(uses.during, thorough=True) as replay:
        first = replay.forward(PLAIN)
    with replayer.replay() as replay:
        second = replay.forward(PLAIN)
    # The nodes that two calls share were there before them.
    older = set(nodes_behind(first.outputs)) & set(nodes_behind(second.outputs))
    nodes = nodes_behind(first.outputs, ends=older)
    named = list(_named_tensors(replayer.case.function, "", _DEPTH))
    known = [*replayer.isolator.used.values(), *(tensor for _, tensor in named)]
    found = []
    for node in filter(older.__contains__, nodes):
        made = [node.variable] if hasattr(node, "variable") else [one for one in known if one.grad_fn is node]
        if not made:
            raise _out_of_reach(f"a result of {node.name()} that was computed before the call")
        found += made
    # These are not in the graph, so they are trained only if the Function's backward sees to it.
    found += [
        tensor for key, tensor in replayer.isolator.used.items() if key in uses.inside_function and tensor.is_leaf
    ]
    found += [one for _, one in named if id(one) in uses.anywhere and not one.requires_grad and is_ordinary(one)]
    given = {id(one.original) for one in replayer.inputs}
    tensors = {id(tensor): tensor for tensor in found if id(tensor) not in given and is_inexact(tensor)}
    names = {id(tensor): name for name, tensor in reversed(named)}
    order = {id(tensor): place for place, (_, tensor) in enumerate(named)}
    captured: dict[str, Tensor] = {}
    for key in sorted(tensors, key=lambda key: order.get(key, len(order))):
        name = names.get(key, f"<captured tensor of shape {list(tensors[key].shape)}>")
        if name in captured or name in replayer.case.names:
            name = f"{name} (captured, {len(captured) + 1})"
        captured[name] = tensors[key]
    _require_independent(captured)
    return captured, functions_in(node for node in nodes if node not in older)


def _require_independent(captured: dict[str, Tensor]) -> None:
    """Raise if one tensor was computed from another, since a replay gives each values of its own."""
    for name, tensor in captured.items():
        if not is_ordinary(tensor):
            raise _out_of_reach(f"`{name}`, which is no ordinary tensor")
        for node in nodes_behind([tensor])[1:]:
            if any(one.grad_fn is node or getattr(node, "variable", None) is one for one in captured.values()):
                raise _out_of_reach(f"both `{name}` and a tensor that it was computed from")


def _out_of_reach(what: str) -> AutogradError:
    return AutogradError(f"The call could not be checked: it trains {what}; make that an argument of the function")


def _named_tensors(value: Any, name: str, depth: int) -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors that a value leads to, if they are trainable or a Module's, each with an expression for it."""
    if isinstance(owner := getattr(value, "__self__", None), type) and issubclass(owner, Function):
        yield from _named_tensors(owner.forward, name, depth)
    elif inspect.ismethod(value):
        yield from _named_tensors(value.__self__, name or "self", depth)
        yield from _named_tensors(value.__func__, name, depth)
    elif isinstance(value, partial):
        for inner, held in [
            ("", value.func),
            *value.keywords.items(),
            *((f"args[{n}]", one) for n, one in enumerate(value.args)),
        ]:
            yield from _named_tensors(held, inner, depth)
    elif inspect.isfunction(value):
        if depth and not is_framework(value.__code__.co_filename):
            with suppress(ValueError):  # A variable of the closure is not bound yet.
                variables = inspect.getclosurevars(value)
                for inner, held in {**variables.globals, **variables.nonlocals}.items():
                    yield from _named_tensors(held, inner, depth - 1)
    else:
        leaves, structure = flatten(value, open_holder)
        for leaf, path in zip(leaves, structure.paths(name), strict=True):
            if is_tensor(leaf) and (leaf.requires_grad or attribute_path(path) != path):
                yield attribute_path(path).removeprefix("."), leaf
