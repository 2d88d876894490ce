"""Walking the autograd graph of a replay."""

from collections.abc import Collection, Iterable
from typing import Any

from torch import Tensor
from torch.autograd.function import BackwardCFunction

from autograd_lint.torch_compat.functions import class_of


def nodes_behind(outputs: Iterable[Tensor], ends: Collection[Any] = ()) -> list[Any]:
    """Return the nodes that a backward from these tensors would reach. It goes no further than those in `ends`."""
    waiting: list[Any] = [output.grad_fn for output in outputs]
    found: dict[Any, None] = {}
    while waiting:
        if (node := waiting.pop()) is not None and node not in found:
            found[node] = None
            if node not in ends:
                waiting += [following for following, _ in node.next_functions]
    return list(found)


def functions_in(nodes: Iterable[Any]) -> list[type]:
    """Return the custom Functions that made any of these nodes."""
    return list(dict.fromkeys(class_of(node) for node in nodes if isinstance(node, BackwardCFunction)))
