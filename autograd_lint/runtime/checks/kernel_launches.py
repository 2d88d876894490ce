"""This module checks AGL413: a Triton kernel is launched on trainable tensors where autograd does not record it.

Such a launch is fine for a statistic or a log. So it is only noted, and is reported once a backward pass shows both
that the loss uses its result and that a gradient is lost.
"""

import traceback
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

from torch import Tensor
from torch.nn import Module

from autograd_lint.evidence import locations, source
from autograd_lint.evidence.bytecode import CodeSite
from autograd_lint.evidence.diagnosis import finding
from autograd_lint.evidence.method import MethodCode, method_of
from autograd_lint.evidence.paths import users_site
from autograd_lint.evidence.tracebacks import ErrorInfo
from autograd_lint.findings import Finding
from autograd_lint.runtime.capture.events import BackwardPass, KernelLaunched
from autograd_lint.runtime.capture.hooks_importlib_bootstrap import is_in_forward
from autograd_lint.runtime.checks.registry import DeferredFinding, after, before, check_state, error_of
from autograd_lint.tensors import graph
from autograd_lint.tensors.predicates import PLAIN, is_inexact
from autograd_lint.tensors.weak_refs import WeakTensorRef
from autograd_lint.torch_compat import functions, internals, modes

# Each one walks the graph, so only this many launches from one line are noted.
_MOST_NOTED = 64


@dataclass
class _Launch:
    """The record of a launch, kept until the next backward pass. It keeps no tensor and no graph alive."""

    kernel: MethodCode
    site: CodeSite
    # By the kernel's parameter, the trainable leaves from which the tensor that it read was computed.
    leaves: dict[str, list[WeakTensorRef]]
    # The bases of the tensors without history that it wrote.
    results: list[WeakTensorRef]
    # The sequence numbers of the nodes whose outputs it overwrote.
    overwritten: set[int]
    # The outermost Module in whose forward it ran, unless it wrote only a statistic.
    model: weakref.ref[Module] | None
    # The sequence number of the first node made after it.
    next_node: int

    def reaches_the_loss(self, saved: set[int], numbers: set[int], reached: set[int]) -> bool:
        """Judge by a graph: the identities of its saved tensors, its sequence numbers and the identities of its leaves.

        A graph keeps no trace of a constant that it need not save. So it also counts that the launch was a step of a
        model's forward which the graph goes on from.
        """
        results = [result for reference in self.results if (result := reference.get()) is not None]
        # A result that has since been made a leaf is one whose gradient the program passes on by hand.
        if any(result.requires_grad for result in results):
            return False
        model = self.model() if self.model and self.next_node in numbers else None
        is_trained = model is not None and not reached.isdisjoint(map(id, Module.parameters(model)))
        return is_trained or not saved.isdisjoint(map(id, results))

    def lost(self, reached: set[int]) -> str | None:
        """Return a parameter behind which lies a leaf that is not among those with the given identities."""
        for name, leaves in self.leaves.items():
            if any((leaf := reference.get()) is not None and id(leaf) not in reached for reference in leaves):
                return name
        return None


_noted: Counter[CodeSite] = check_state(Counter())
_launches: list[_Launch] = check_state([])
_confirmed: list[DeferredFinding] = check_state([])


@after(KernelLaunched, "AGL413")
def note_launch(launch: KernelLaunched) -> None:
    if not any(type(value) in PLAIN and value.requires_grad for value in (*launch.args, *launch.kwargs.values())):
        return
    if (site := users_site(launch.caller)) is None or _noted[site] >= _MOST_NOTED or modes.is_in_pass():
        return
    _noted[site] += 1
    frames = [frame for frame, _ in traceback.walk_stack(launch.caller)]
    if any(is_in_forward(frame) or functions.calls_an_operator(frame) for frame in frames):
        return
    if (kernel := _python_function_of(launch.kernel)) is None:
        return
    arguments = dict(zip(kernel.parameters, launch.args, strict=False)) | launch.kwargs
    tensors = {name: value for name, value in arguments.items() if type(value) in PLAIN and is_inexact(value)}
    loaded, stored = source.kernel_accesses(kernel)
    read = {name: tensor for name, tensor in tensors.items() if name in loaded and tensor.requires_grad}
    written = [internals.root_of(tensor) for name, tensor in tensors.items() if name in stored]
    if read and written:
        leaves = {name: [WeakTensorRef(leaf) for leaf in _leaves_behind(tensor)] for name, tensor in read.items()}
        results = [WeakTensorRef(tensor) for tensor in written if not tensor.requires_grad]
        overwritten = {internals.sequence_number(tensor.grad_fn) for tensor in written if tensor.grad_fn is not None}
        is_statistic = all(
            tensors[name].dim() < max(one.dim() for one in read.values()) or tensors[name].numel() == 1
            for name in tensors.keys() & stored
        )
        model = None if is_statistic else _outermost_module(frames)
        _launches.append(_Launch(kernel, site, leaves, results, overwritten, model, internals.next_sequence_number()))


def _outermost_module(frames: list[FrameType]) -> weakref.ref[Module] | None:
    owners = (frame.f_locals.get("self") for frame in reversed(frames) if frame.f_code.co_name == "forward")
    return next((weakref.ref(owner) for owner in owners if isinstance(owner, Module)), None)


def _python_function_of(kernel: Any) -> MethodCode | None:
    """Look under `triton.autotune`, `triton.heuristics` and `triton.jit`."""
    while hasattr(kernel, "fn"):
        kernel = kernel.fn
    return method_of(kernel)


def _leaves_behind(tensor: Tensor) -> list[Tensor]:
    return [tensor] if tensor.grad_fn is None else graph.leaves(graph.behind([tensor]))


@before(BackwardPass, "AGL413")
def look_for_results_in_the_graph(run: BackwardPass) -> None:
    """Look before the pass, which frees what the graph has saved."""
    if not _launches or not (nodes := graph.behind(run.roots)):
        return
    launches, _launches[:] = list(_launches), []
    saved = {id(internals.root_of(tensor)) for node in nodes for tensor in internals.saved_inputs(node)}
    numbers, reached = set(map(internals.sequence_number, nodes)), set(map(id, graph.leaves(nodes)))
    for launch in launches:
        if not numbers.isdisjoint(launch.overwritten):
            harm = "it overwrites a tensor in the graph, and backward goes on as if that had not happened"
            _confirmed.append(DeferredFinding(partial(_finding, launch, next(iter(launch.leaves)), harm), launch.site))
        elif not run.targets and (name := launch.lost(reached)) and launch.reaches_the_loss(saved, numbers, reached):
            harm = f"the loss uses its result, and no gradient flows back to `{name}`"
            _confirmed.append(DeferredFinding(partial(_finding, launch, name, harm), launch.site))


@after(BackwardPass, "AGL413", needs=lambda _: _confirmed)
def report_launches(run: BackwardPass) -> Iterator[DeferredFinding]:
    while _confirmed:
        yield _confirmed.pop(0)


@error_of(BackwardPass, "AGL413")
def loss_without_history(run: BackwardPass, escaped: ErrorInfo) -> Finding | None:
    if not _launches or escaped.deepest or not escaped.says("does not require grad and does not have a grad_fn"):
        return None
    launch, _launches[:] = _launches[-1], []
    return _finding(launch, next(iter(launch.leaves)), "its result has no history, and neither has the loss")


def _finding(launch: _Launch, name: str, harm: str) -> Finding:
    message = (
        f"the kernel `{launch.kernel.title}` is launched outside any Function, though its `{name}` requires a "
        f"gradient: {harm}"
    )
    advice = (
        "launch it in the forward of a Function, or in a `torch.library.custom_op`, and give that a backward; "
        "if no gradient is meant to pass, launch it under `torch.no_grad()`"
    )
    return finding(
        "AGL413", message, [*locations.at(launch.site), *locations.definition(launch.kernel, "the kernel")], advice
    )
