"""This module walks the autograd graph."""

from collections.abc import Iterable
from typing import Any

from autograd_lint.tensors.predicates import is_tensor


def node_of(value: Any) -> Any:
    """Return the node behind a tensor or a GradientEdge, or None for a leaf tensor."""
    return value.grad_fn if is_tensor(value) else getattr(value, "node", None)


def reachable(starts: Iterable[Any], stop: object = None) -> set[Any]:
    """Return the nodes from these towards the leaves, going no further than `stop`."""
    found: set[Any] = set()
    waiting = list(starts)
    while waiting:
        if (node := waiting.pop()) is not None and node not in found:
            found.add(node)
            if node is not stop:
                waiting += [following for following, _ in node.next_functions]
    return found


def behind(values: Iterable[Any], stop: object = None) -> set[Any]:
    """Return the nodes that made these tensors."""
    return reachable(map(node_of, values), stop)


def leaves(nodes: Iterable[Any]) -> list[Any]:
    return [node.variable for node in nodes if type(node).__name__ == "AccumulateGrad"]
