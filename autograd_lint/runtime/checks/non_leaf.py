"""What `backward(inputs=[non_leaf])` leaves behind: it retains the gradient for good, and runs the tensor's node."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from autograd_lint.findings import Finding
from autograd_lint.runtime import graph, spots
from autograd_lint.runtime.bytecode import Site
from autograd_lint.runtime.diagnosis import Hazard, finding
from autograd_lint.runtime.evidence import Escaped
from autograd_lint.runtime.graph import Pass
from autograd_lint.runtime.tensors import Hold, is_tensor, revive, version

_KEY = "autograd_lint.named"
_ADVICE = "use `torch.autograd.grad(loss, [tensor])`, which has no lasting effect"


@dataclass(eq=False)
class _Named:
    """A non-leaf that a pass named. The tensor's node holds this note, so both go together."""

    site: Site | None
    # None if the user had already asked for its gradient to be retained.
    tensor: Hold | None = None
    # If the pass freed the graph: the nodes between its roots and the tensor.
    freed_above: set[int] | None = None


class NonLeafInputs:
    def __init__(self) -> None:
        self.notes: weakref.WeakSet[_Named] = weakref.WeakSet()

    def before(self, run: Pass) -> None:
        named = {(graph.node_of(target), target.output_nr) for target in run.targets}
        run.retained = [
            (note, tensor, _state(tensor))
            for note in list(self.notes)
            if note.tensor and (tensor := revive(note.tensor)) is not None
            if tensor.grad is not None and (tensor.grad_fn, tensor.output_nr) not in named
        ]
        for target in run.targets if run.accumulates else ():
            if is_tensor(target) and (node := target.grad_fn) is not None:
                # One note for each line, however often it runs.
                note = node.metadata.setdefault(_KEY, {}).setdefault((run.site, target.output_nr), _Named(run.site))
                if not target.retains_grad:
                    note.tensor = Hold(target)
                if not run.keeps_graph:
                    note.freed_above = _above(run, node)
                self.notes.add(note)

    def after(self, run: Pass) -> Iterator[Hazard]:
        for note, tensor, state in run.retained:
            if _state(tensor) != state:
                yield Hazard(("AGL507", note.site), partial(_changed, note.site, run.site))

    def freed(self, escaped: Escaped, run: Pass) -> Finding | None:
        if not self.notes or not escaped.says("backward through the graph a second time"):
            return None
        for node in graph.reachable(map(graph.node_of, run.roots)):
            for note in node.metadata.get(_KEY, {}).values():
                # Had this pass met a node that the other one needed, it would have failed in any case.
                if note.site != run.site and note.freed_above is not None and not note.freed_above & _above(run, node):
                    message = (
                        f"backward(inputs=...) named a non-leaf tensor, so it also ran that tensor's own {node.name()} "
                        "and freed what it had saved, which a later pass needs"
                    )
                    places = [*spots.at(note.site), *spots.at(run.site, "the later pass")]
                    return finding("AGL507", message, places, _ADVICE)
        return None


def _state(tensor: Tensor) -> tuple[int, int | None]:
    return (0, None) if tensor.grad is None else (tensor.grad._cdata, version(tensor.grad))


def _above(run: Pass, node: Any) -> set[int]:
    nodes = graph.reachable(map(graph.node_of, run.roots), stop=node)
    return {other._sequence_nr() for other in nodes if other is not node and other.next_functions}


def _changed(named: Site | None, later: Site | None) -> Finding:
    message = (
        "backward(inputs=...) named a non-leaf tensor, which turns on retain_grad for good: "
        "a later pass that does not name the tensor has changed its .grad"
    )
    return finding("AGL507", message, [*spots.at(named), *spots.at(later, "the later pass")], _ADVICE)
