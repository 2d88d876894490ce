"""A second derivative that is really taken through a backward which autograd cannot differentiate.

Gradients being on in backward proves nothing. So such a backward only leaves a mark on the gradients that it helped
to make, and the finding comes when a later pass differentiates one of those with respect to the Function's inputs.
"""

import weakref
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from autograd_lint.findings import Finding
from autograd_lint.runtime import graph, source, spots, usage
from autograd_lint.runtime.bytecode import Site
from autograd_lint.runtime.call import Call
from autograd_lint.runtime.diagnosis import Hazard, finding
from autograd_lint.runtime.evidence import Escaped
from autograd_lint.runtime.graph import Pass
from autograd_lint.runtime.tensors import attribute_of, is_inexact, is_tensor, kept_on, readable, revive
from autograd_lint.static.smoothness import Varies, trace

_KEY = "autograd_lint.incomplete"
_ONCE = once_differentiable(lambda ctx: None).__code__
# A backward that names these makes arrangements of its own for a second derivative.
_TAKES_CARE = frozenset({"apply", "is_grad_enabled", "enable_grad", "set_grad_enabled"})


class _Whole(Enum):
    """Why all of a backward is a constant."""

    ONCE_DIFFERENTIABLE = auto()
    NO_HISTORY = auto()


# A position in saved_tensors, a path on ctx, or backward itself.
_Culprit = int | str | _Whole


@dataclass(eq=False)
class _Mark:
    call: Call
    culprit: _Culprit
    leaves: set[int]
    # Where the first derivative was asked for.
    site: Site | None

    def explain(self) -> Finding:
        call, subject = self.call, self.call.subject
        lead = f"a second derivative is taken through {subject.name}, and loses a term:"
        if self.culprit is _Whole.NO_HISTORY:
            places = spots.returns(subject.backward, "returned here")[:3]
            message = f"{lead} its backward works outside autograd, and returns gradients without history"
            advice = "compute them without `no_grad`, `detach` or numpy; wrap a kernel in a second Function"
        elif self.culprit is _Whole.ONCE_DIFFERENTIABLE:
            places = spots.decorator(subject.backward, "once_differentiable") or spots.definition(subject.backward)
            message = f"{lead} its backward is once_differentiable"
            advice = "remove the decorator, and write backward in differentiable operations on saved inputs and outputs"
        else:
            kept = f"`ctx.{self.culprit}`" if isinstance(self.culprit, str) else f"`ctx.saved_tensors[{self.culprit}]`"
            places = spots.saved(call)
            if isinstance(self.culprit, str):
                places = spots.stored(subject.filler, attribute_of(self.culprit))
            places += spots.definition(subject.backward, "used in backward")
            message = f"{lead} {kept} was computed in forward, where it has no history"
            advice = "save the inputs and compute it again in backward, or return it as an output too"
        return finding("AGL410", message, [*places, *spots.called(call)], advice)


class SecondOrder:
    def __init__(self) -> None:
        self.marks: weakref.WeakSet[_Mark] = weakref.WeakSet()
        # Backwards of the passes under way, which cannot be differentiated.
        self.pending: list[tuple[weakref.ref[Any], Call, _Culprit]] = []
        # If the last pass made a gradient with no graph at all, there was nothing to leave this mark on.
        self.constant: _Mark | None = None
        self._culprits: dict[Hashable, list[_Culprit]] = {}

    def after_backward(self, call: Call, ctx: Any, results: Sequence[Any]) -> None:
        """backward has run with gradients on."""
        once = _is_once_differentiable(ctx._forward_cls.backward) or call.subject.backward_entry is _ONCE
        if not once and _TAKES_CARE & call.subject.backward.names:
            return
        held: dict[int | str, Any] = {label: revive(reference) for label, reference, _ in call.unpacked or ()}
        held |= dict(kept_on(ctx))
        held = {label: tensor for label, tensor in held.items() if tensor is not None and is_inexact(tensor)}
        made = {label: tensor for label, tensor in held.items() if _is_intermediate(call, label, tensor)}
        tracked = {label for label, tensor in held.items() if label not in made and tensor.requires_grad}
        culprit: _Culprit | None
        if once:
            differentiable = any(call.incoming)
            matters = differentiable or self._first_culprit(call, ctx, made, tracked) is not None
            culprit = _Whole.ONCE_DIFFERENTIABLE if matters else None
        elif _drops_history(call, ctx.needs_input_grad, results, tracked):
            culprit = _Whole.NO_HISTORY
        else:
            culprit = self._first_culprit(call, ctx, made, set())
        if culprit is not None:
            self.pending.append((weakref.ref(ctx), call, culprit))

    def _first_culprit(
        self, call: Call, ctx: Any, made: dict[int | str, Tensor], tracked: set[int | str]
    ) -> _Culprit | None:
        if not made and not tracked:
            return None
        key = (
            call.subject.key,
            ctx.needs_input_grad,
            tuple(made),
            frozenset(tracked),
            all(map(readable, made.values())),
        )
        if key not in self._culprits:
            self._culprits[key] = _culprits(call, ctx.needs_input_grad, made, tracked)
        return next(iter(self._culprits[key]), None)

    def after_pass(self, run: Pass, results: Any) -> None:
        """Mark the gradients that a pass with create_graph has made."""
        nodes = graph.reachable(map(graph.node_of, run.roots))
        # One mark stands for all the calls of a Function, so that the graph is walked once for each.
        groups: dict[Hashable, list[tuple[Any, Call, _Culprit]]] = {}
        pending, self.pending = self.pending, []
        for reference, call, culprit in pending:
            if (ctx := reference()) in nodes:
                groups.setdefault((call.subject.key, culprit), []).append((ctx, call, culprit))
            elif ctx is not None:
                self.pending.append((reference, call, culprit))
        for group in groups.values():
            nodes_below = graph.reachable(ctx for ctx, _, _ in group)
            below = graph.leaves(nodes_below)
            mark = _Mark(group[0][1], group[0][2], set(map(id, below)), run.site)
            if run.accumulates:
                made = [leaf.grad for leaf in below]
            else:
                made = [
                    result
                    for target, result in zip(run.targets, results, strict=True)
                    if id(target) in mark.leaves or graph.node_of(target) in nodes_below
                ]
            for gradient in made:
                if is_tensor(gradient) and gradient.grad_fn is not None:
                    gradient.grad_fn.metadata.setdefault(_KEY, []).append(mark)
                    self.marks.add(mark)
                elif is_tensor(gradient):
                    self.constant = mark

    def _met(self, run: Pass) -> list[_Mark]:
        nodes = graph.reachable(map(graph.node_of, run.roots))
        met = [mark for node in nodes for mark in node.metadata.get(_KEY, ())]
        # Where the graph cannot show that this pass differentiates the gradient, the caller's code can.
        if (mark := self.constant) and mark.site and run.site and usage.flows(mark.site, run.site):
            met.append(mark)
        return met

    def taken(self, run: Pass) -> Iterator[Hazard]:
        below = graph.leaves(graph.reachable(map(graph.node_of, run.targets)))
        wanted = {*map(id, run.targets), *map(id, below)}
        for mark in self._met(run):
            if not run.targets or wanted & mark.leaves:
                yield Hazard(("AGL410", mark.call.subject.key, mark.culprit), mark.explain)

    def refused(self, escaped: Escaped, run: Pass) -> Finding | None:
        if self.constant and escaped.deepest is None and escaped.says("does not require grad and does not have a"):
            return self.constant.explain()
        if escaped.says("marked with @once_differentiable|not have been used in the graph") and self.marks:
            return next((hazard.explain() for hazard in self.taken(run)), None)
        return None


def _is_once_differentiable(function: Any) -> bool:
    while function is not None:
        if getattr(function, "__code__", None) is _ONCE:
            return True
        function = getattr(function, "__wrapped__", None)
    return False


def _is_intermediate(call: Call, label: int | str, tensor: Tensor) -> bool:
    if tensor.grad_fn is not None:
        return False
    if isinstance(label, str):
        return label not in call.kept_inputs or not call.kept_inputs[label].itself
    return label < len(call.saved_ids) and call.saved_ids[label] not in (*call.argument_ids, *call.output_ids)


def _drops_history(call: Call, flags: Sequence[bool], results: Sequence[Any], tracked: set[int | str]) -> bool:
    """Whether no result has a history, though they are made from tensors that have one."""
    given = [result for result, needed in zip(results, flags, strict=False) if needed and is_tensor(result)]
    # Zeros are the right answer for a flat function.
    if any(result.requires_grad for result in given) or all(readable(one) and not one.any() for one in given):
        return False
    backward = call.subject.backward
    if all(call.incoming):
        varies = _result_varies(call, {*backward.parameters, *filter(None, [backward.rest])})
        return varies is Varies.YES or (varies is Varies.PERHAPS and all(map(readable, given)))
    # The source also shows the gradients of frozen inputs, which this call did not compute.
    frozen = any(issubclass(kind, Tensor) and not flag for kind, flag in zip(call.argument_types, flags, strict=False))
    return not frozen and any(_result_varies(call, {_expression(call, label)}) is Varies.YES for label in tracked)


def _expression(call: Call, label: int | str) -> str:
    path = attribute_of(label) if isinstance(label, str) else f"saved_tensors[{label}]"
    return f"{call.subject.backward.ctx_name}.{path}"


def _result_varies(call: Call, roots: set[str]) -> Varies | None:
    """None without backward's source."""
    backward = call.subject.backward
    return _traced_result(source.text_of(backward.path), backward.code.co_firstlineno, frozenset(roots))


@lru_cache(maxsize=256)
def _traced_result(text: str, line: int, roots: frozenset[str]) -> Varies | None:
    use = trace(text, line, set(roots))
    return None if use is None else use.result


def _culprits(call: Call, flags: Sequence[bool], made: dict[int | str, Tensor], tracked: set[int | str]) -> list[Any]:
    """Those of the tensors that vary smoothly with a trainable input, and on which the result of backward does too."""
    subject = call.subject
    filler = subject.filler
    inputs = {attribute_of(call.name_of(index)) for index, needed in enumerate(flags) if needed}
    roots = inputs if filler is subject.forward else set(filler.parameters)
    origin = trace(source.text_of(filler.path), filler.code.co_firstlineno, roots)
    varying = list(tracked)
    for label, tensor in made.items():
        verdict = Varies.PERHAPS if origin is None else origin.kept(filler.ctx_name, label)
        if verdict is Varies.YES or (verdict is Varies.PERHAPS and not _may_be_a_mask(tensor)):
            varying.append(label)
    return [label for label in varying if _result_varies(call, {_expression(call, label)}) is not Varies.NO]


def _may_be_a_mask(tensor: Tensor) -> bool:
    """Zeros and one other magnitude, as a mask, a sign or a dropout pattern has."""
    if not readable(tensor):
        return True
    sizes: list[float] = torch.unique(tensor.detach().abs().float()).tolist()
    return sizes == [1.0] or (len(sizes) <= 2 and 0.0 in sizes)
