"""These checks find a second derivative that is taken through a backward which autograd cannot differentiate.

Gradients being on in backward proves nothing. So such a backward only leaves a mark on the gradients that it helped
to make, and the finding comes when a later pass differentiates one of those with respect to the Function's inputs.
"""

import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor

from autograd_lint.evidence import bytecode, locations, source
from autograd_lint.evidence.bytecode import CodeSite
from autograd_lint.evidence.tracebacks import ErrorInfo
from autograd_lint.findings import Finding
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.call import Call
from autograd_lint.runtime.capture.events import BackwardEvent, BackwardPass
from autograd_lint.runtime.checks.raised import MethodError
from autograd_lint.runtime.checks.registry import DeferredFinding, after, check_state, error_in, error_of
from autograd_lint.tensors import graph
from autograd_lint.tensors.containers import attribute_of
from autograd_lint.tensors.predicates import is_inexact, is_tensor, readable
from autograd_lint.torch_compat import functions

_KEY = "autograd_lint.incomplete"
# A backward that names these makes arrangements of its own for a second derivative.
_TAKES_CARE = frozenset({"apply", "is_grad_enabled", "enable_grad", "set_grad_enabled"})


class _Whole(Enum):
    """A reason why the whole result of a backward is a constant to autograd."""

    ONCE_DIFFERENTIABLE = auto()
    NO_HISTORY = auto()


# A position in saved_tensors, or a path on ctx.
_Label = int | str
_Culprit = _Label | _Whole


@dataclass(eq=False)
class _Mark:
    """A note on a gradient's node, which says that a backward that cannot be differentiated helped to make it."""

    call: Call
    culprit: _Culprit
    leaves: set[int]
    # Where the first derivative was asked for.
    site: CodeSite | None

    def explain(self) -> Finding:
        call, function = self.call, self.call.function
        if self.culprit is _Whole.NO_HISTORY:
            places = locations.returns(function.backward, "returned here")[:3]
            reason = "its backward works outside autograd, and returns gradients without history"
            advice = "compute them without `no_grad`, `detach` or numpy; wrap a kernel in a second Function"
        elif self.culprit is _Whole.ONCE_DIFFERENTIABLE:
            places = locations.decorator(function.backward, "once_differentiable") or locations.definition(
                function.backward
            )
            reason = "its backward is once_differentiable"
            advice = "remove the decorator, and write backward in differentiable operations on saved inputs and outputs"
        else:
            kept, places = f"saved_tensors[{self.culprit}]", call.saved()
            if isinstance(self.culprit, str):
                kept, places = self.culprit, locations.stored(function.filler, attribute_of(self.culprit))
            places += locations.definition(function.backward, "used in backward")
            reason = f"`ctx.{kept}` was computed in forward, where it has no history"
            advice = "save the inputs and compute it again in backward, or return it as an output too"
        message = f"a second derivative is taken through {function.name}, and loses a term: {reason}"
        return call.finding(Wording("AGL410", message, advice), *places)


_alive: set[weakref.ref[_Mark]] = check_state(set())
# Backwards of the passes under way, which cannot be differentiated.
_pending: list[tuple[weakref.ref[Any], Call, _Culprit]] = check_state([])
# If the last pass made a gradient with no graph at all, there was nothing to leave its mark on.
_homeless: list[_Mark] = check_state([])
_culprits: dict[Hashable, _Label | None] = check_state({})


@after(BackwardEvent, "AGL410", needs=lambda backward: backward.grad_mode)
def note_incomplete_backward(backward: BackwardEvent) -> None:
    call, function, ctx = backward.call, backward.call.function, backward.ctx
    # torch.func has gradients on for a first derivative too, and its passes are not seen.
    if not (backward.grad_mode and function.direct and function.mapped and call.argument_ids):
        return
    once = functions.is_once_differentiable(functions.backward_of(functions.class_of(ctx), function.origin))
    if not once and _TAKES_CARE & function.backward.names:
        return
    saved_refs: dict[_Label, Any] = {label: reference.get() for label, reference in backward.saved_refs}
    saved_refs = {label: tensor for label, tensor in saved_refs.items() if is_inexact(tensor)}
    made = {label: tensor for label, tensor in saved_refs.items() if _is_intermediate(call, label, tensor)}
    tracked = [label for label, tensor in saved_refs.items() if label not in made and tensor.requires_grad]
    culprit: _Culprit | None
    if once:
        matters = any(backward.histories) or _culprit(backward, made, tracked) is not None
        culprit = _Whole.ONCE_DIFFERENTIABLE if matters else None
    else:
        culprit = _Whole.NO_HISTORY if _drops_history(backward, tracked) else _culprit(backward, made, [])
    if culprit is not None:
        _pending.append((weakref.ref(ctx), call, culprit))


@after(BackwardPass, "AGL410", needs=lambda _: _alive)
def second_derivative(run: BackwardPass) -> list[DeferredFinding]:
    return [DeferredFinding(mark.explain, (mark.call.function.key, mark.culprit)) for mark in _met(run)]


@after(BackwardPass, "AGL410", needs=lambda _: _homeless)
def second_derivative_of_a_constant(run: BackwardPass) -> list[DeferredFinding]:
    met = second_derivative(run)
    _homeless.clear()
    return list(met or ())


@after(BackwardPass, "AGL410", needs=lambda _: _pending)
def mark_gradients(run: BackwardPass) -> None:
    if run.creates_graph:
        _leave_marks(run)


@error_of(BackwardPass, "AGL410")
def refused_second_derivative(run: BackwardPass, escaped: ErrorInfo) -> Finding | None:
    if _homeless and escaped.deepest is None and escaped.says("does not require grad and does not have a"):
        return _homeless[0].explain()
    if _alive and escaped.says("marked with @once_differentiable|not have been used in the graph"):
        return next((mark.explain() for mark in _met(run)), None)
    return None


@error_in(["backward"], "AGL410")
def leaves_torch(raised: MethodError) -> Finding | None:
    refused = raised.says(
        r"numpy\(\) on Tensor that requires grad|export tensors that require grad|functions with out="
    )
    if not refused or not raised.call.running.grad_mode or not raised.failure:
        return None
    message = (
        f"{raised.method.title} works outside autograd, but create_graph asks for a backward that can be "
        "differentiated; `.detach()` would end the error, and silently lose a term of the second derivative"
    )
    advice = (
        "put this step into a Function of its own, and apply that here; "
        "if no second derivative is ever taken, decorate backward with `once_differentiable`"
    )
    return raised.call.finding(Wording("AGL410", message, advice), *raised.failed_within())


def _leave_marks(run: BackwardPass) -> None:
    """Mark the gradients of a pass. One mark stands for all calls of a Function, so its graph is walked only once."""
    nodes, groups = graph.behind(run.roots), dict[Hashable, list[tuple[Any, Call, _Culprit]]]()
    pending, _pending[:] = list(_pending), []
    for reference, call, culprit in pending:
        if (ctx := reference()) in nodes:
            groups.setdefault((call.function.key, culprit), []).append((ctx, call, culprit))
        elif ctx is not None:
            _pending.append((reference, call, culprit))
    for group in groups.values():
        below = graph.reachable(ctx for ctx, _, _ in group)
        mark = _Mark(group[0][1], group[0][2], set(map(id, graph.leaves(below))), run.site)
        if run.accumulates:
            made = [leaf.grad for leaf in graph.leaves(below)]
        else:
            pairs = zip(run.targets, run.result, strict=True)
            made = [result for target, result in pairs if id(target) in mark.leaves or graph.node_of(target) in below]
        for gradient in filter(is_tensor, made):
            if gradient.grad_fn is None:
                _homeless[:] = [mark]
            else:
                gradient.grad_fn.metadata.setdefault(_KEY, []).append(mark)
                _alive.add(weakref.ref(mark, _alive.discard))


def _met(run: BackwardPass) -> list[_Mark]:
    """Return the marks of the gradients that a pass differentiates, with respect to inputs of their Functions."""
    met = [mark for node in graph.behind(run.roots) for mark in node.metadata.get(_KEY, ())]
    # Where the graph cannot show that this pass differentiates the gradient, the caller's code can.
    met += [mark for mark in _homeless if mark.site and run.site and bytecode.flows(mark.site, run.site)]
    wanted = set(map(id, (*run.targets, *graph.leaves(graph.behind(run.targets)))))
    return [mark for mark in met if not run.targets or wanted & mark.leaves]


def _is_intermediate(call: Call, label: _Label, tensor: Tensor) -> bool:
    if tensor.grad_fn is not None:
        return False
    if isinstance(label, str):
        return label not in call.kept_inputs or not call.kept_inputs[label].itself
    return label < len(call.saved_ids) and call.saved_ids[label] not in (*call.argument_ids, *call.output_ids)


def _drops_history(backward: BackwardEvent, tracked: list[_Label]) -> bool:
    """Return whether no result has a history, though they are made from tensors that have one."""
    call, method = backward.call, backward.call.function.backward
    given = [result for result in backward.wanted.values() if result is not None]
    # Zeros are the right answer for a flat function.
    if any(result.requires_grad for result in given) or all(readable(one) and not one.any() for one in given):
        return False
    if (result := source.dependence(method, saved=len(call.saved_ids))) is None:
        return False
    if all(backward.histories):
        names = {*method.parameters, method.rest or ""}
        return result.is_certain_of(names) or (result.on(names) and all(map(readable, given)))
    # The source also shows the gradients of frozen inputs, which this call did not compute.
    frozen = sum(issubclass(kind, Tensor) for kind in call.argument_types) > len(backward.wanted)
    return not frozen and result.is_certain_of({_expression(label) for label in tracked})


def _expression(label: _Label) -> str:
    return f"ctx.{attribute_of(label)}" if isinstance(label, str) else f"ctx.saved_tensors[{label}]"


def _culprit(backward: BackwardEvent, made: dict[_Label, Tensor], tracked: list[_Label]) -> _Label | None:
    """Return the first of the tensors that varies smoothly with a trainable input, as the result of backward does with
    it.
    """
    call = backward.call
    key = (call.function.key, tuple(backward.wanted), tuple(made), tuple(tracked), all(map(readable, made.values())))
    if (made or tracked) and key not in _culprits:
        varying = [*tracked, *(label for label, tensor in made.items() if _varies(backward, label, tensor))]
        result = source.dependence(call.function.backward, saved=len(call.saved_ids))
        _culprits[key] = next((label for label in varying if result is None or result.on({_expression(label)})), None)
    return _culprits.get(key)


def _varies(backward: BackwardEvent, label: _Label, tensor: Tensor) -> bool:
    call, filler = backward.call, backward.call.function.filler
    inputs = set(filler.parameters)
    if filler is call.function.forward:
        inputs = {attribute_of(call.name_of(index)) for index in backward.wanted}
    origin = source.dependence(filler, attribute_of(label) if isinstance(label, str) else label)
    if origin is not None and (origin.is_certain_of(inputs) or not origin.on(inputs)):
        return origin.on(inputs)
    if not readable(tensor):
        return False
    # A mask, a sign or a dropout pattern has zeros and one other magnitude.
    sizes: list[float] = torch.unique(tensor.detach().abs().float()).tolist()
    return not (sizes == [1.0] or (len(sizes) <= 2 and 0.0 in sizes))
