"""Backward passes, and walks over the autograd graph. Only rare checks walk it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from autograd_lint.runtime.bytecode import Site
from autograd_lint.runtime.tensors import is_tensor


@dataclass
class Pass:
    """One run of the engine. It lasts no longer than the run, and so may hold tensors."""

    roots: tuple[Any, ...]
    keeps_graph: bool
    creates_graph: bool
    # Empty: every leaf.
    targets: tuple[Any, ...]
    # `backward` adds to `.grad`; `autograd.grad` returns.
    accumulates: bool
    site: Site | None
    # What the check on non-leaf inputs saw beforehand.
    retained: Any = ()


def node_of(value: Any) -> Any:
    """The node behind a tensor or a GradientEdge. None for a leaf tensor."""
    return value.grad_fn if is_tensor(value) else getattr(value, "node", None)


def is_complex(node: Any, output: int) -> bool:
    """Whether the tensor at an edge is known to be complex. Older torch tells only of a leaf."""
    if hasattr(node, "_input_metadata"):
        return bool(node._input_metadata[output].dtype.is_complex)
    return any(leaf.is_complex() for leaf in leaves([node]))


def is_wanted(node: Any) -> bool:
    """Whether the pass under way has a use for the gradient that flows into a node."""
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:
        # It refuses a leaf that autograd.grad was asked for, and a backward that is called by hand.
        return True


def reachable(starts: Iterable[Any], stop: object = None) -> set[Any]:
    """The nodes from these towards the leaves, going no further than `stop`."""
    found: set[Any] = set()
    waiting = list(starts)
    while waiting:
        if (node := waiting.pop()) is not None and node not in found:
            found.add(node)
            if node is not stop:
                waiting += [following for following, _ in node.next_functions]
    return found


def leaves(nodes: Iterable[Any]) -> list[Any]:
    return [node.variable for node in nodes if type(node).__name__ == "AccumulateGrad"]
