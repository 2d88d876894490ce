"""These checks cover `backward(inputs=[non_leaf])`, which retains the gradient for good and runs the tensor's node."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from autograd_lint.evidence import locations
from autograd_lint.evidence.bytecode import CodeSite
from autograd_lint.evidence.diagnosis import finding
from autograd_lint.evidence.tracebacks import ErrorInfo
from autograd_lint.findings import Finding
from autograd_lint.runtime.capture.events import BackwardPass
from autograd_lint.runtime.checks.registry import DeferredFinding, after, before, check_state, error_of
from autograd_lint.tensors import graph
from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.tensors.weak_refs import WeakTensorRef
from autograd_lint.torch_compat import internals

_KEY = "autograd_lint.named"
_ADVICE = "use `torch.autograd.grad(loss, [tensor])`, which has no lasting effect"


@dataclass(eq=False)
class _Note:
    """A pass has named a non-leaf. The tensor's node holds this, so both go together."""

    site: CodeSite | None
    # None if the user had already asked for its gradient to be retained.
    tensor: WeakTensorRef | None = None
    # If the pass freed the graph: the nodes between its roots and the tensor.
    freed_above: set[int] | None = None


_notes: set[weakref.ref[_Note]] = check_state(set())


@before(BackwardPass, "AGL507")
def note_named_tensors(run: BackwardPass) -> None:
    if _notes:
        named = {(graph.node_of(target), target.output_nr) for target in run.targets}
        run.notes = [
            (note, tensor, _state(tensor))
            for reference in list(_notes)
            if (note := reference()) and note.tensor and (tensor := note.tensor.get()) is not None
            if tensor.grad is not None and (tensor.grad_fn, tensor.output_nr) not in named
        ]
    for target in run.targets:
        if run.accumulates and is_tensor(target) and (node := target.grad_fn) is not None:
            # One note for each line, however often it runs.
            note = node.metadata.setdefault(_KEY, {}).setdefault((run.site, target.output_nr), _Note(run.site))
            if not target.retains_grad:
                note.tensor = WeakTensorRef(target)
            if not run.keeps_graph:
                note.freed_above = _above(run, node)
            _notes.add(weakref.ref(note, _notes.discard))


@after(BackwardPass, "AGL507", needs=lambda run: run.notes)
def changed_gradients(run: BackwardPass) -> Iterator[DeferredFinding]:
    for note, tensor, state in run.notes or ():
        if _state(tensor) != state:
            harm = "a later pass that does not name the tensor has changed its .grad"
            yield DeferredFinding(
                partial(_finding, note, run, f"which turns on retain_grad for good: {harm}"), note.site
            )


@error_of(BackwardPass, "AGL507")
def freed_node(run: BackwardPass, escaped: ErrorInfo) -> Finding | None:
    if not _notes or not escaped.says("backward through the graph a second time"):
        return None
    for node in graph.behind(run.roots):
        for note in node.metadata.get(_KEY, {}).values():
            # Had this pass met a node that the other one needed, it would have failed in any case.
            if note.site != run.site and note.freed_above is not None and not note.freed_above & _above(run, node):
                harm = f"so it also ran that tensor's own {node.name()} and freed what it had saved"
                return _finding(note, run, f"{harm}, which a later pass needs")
    return None


def _state(tensor: Tensor) -> tuple[int, int | None]:
    return (0, None) if tensor.grad is None else (internals.address(tensor.grad), internals.version(tensor.grad))


def _above(run: BackwardPass, node: Any) -> set[int]:
    nodes = graph.behind(run.roots, stop=node)
    return {internals.sequence_number(other) for other in nodes if other is not node and other.next_functions}


def _finding(note: _Note, later: BackwardPass, harm: str) -> Finding:
    places = [*locations.at(note.site), *locations.at(later.site, "the later pass")]
    return finding("AGL507", f"backward(inputs=...) named a non-leaf tensor, {harm}", places, _ADVICE)
