"""This module checks AGL414: backward assigns `.grad` of a non-leaf tensor, which autograd never passes on."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from torch import Tensor
from torch.nn import Module

from autograd_lint.evidence import locations
from autograd_lint.evidence.method import MethodCode
from autograd_lint.findings import Finding
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.call import Call
from autograd_lint.runtime.capture.events import BackwardEvent
from autograd_lint.runtime.checks.registry import DeferredFinding, after
from autograd_lint.tensors.containers import members
from autograd_lint.tensors.predicates import PLAIN
from autograd_lint.torch_compat import functions, internals

# These bound the search for tensors in the objects that backward can reach.
_DEPTH, _MOST_TENSORS = 3, 256


@after(BackwardEvent, "AGL414", needs=lambda backward: backward.call.function.backward.sets_grad)
def grad_set_on_non_leaf(backward: BackwardEvent) -> Iterator[DeferredFinding]:
    call, method = backward.call, backward.call.function.backward
    # A backward that starts a pass of its own may send the gradient on from there.
    if not method.sets_grad or not call.function.direct or "backward" in method.names:
        return
    served = {identity for identity, one in zip(call.argument_ids, backward.results, strict=False) if one is not None}
    for name, tensor in islice(_reachable(backward), _MOST_TENSORS):
        is_unretained = tensor.grad_fn is not None and not tensor.retains_grad
        if is_unretained and id(tensor) not in served and internals.has_grad(tensor):
            yield DeferredFinding(partial(_finding, call, name))
            return


def _reachable(backward: BackwardEvent) -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors that backward can have reached, each with an expression for it."""
    function, ctx = backward.call.function, backward.ctx.__dict__
    # The frame is known if backward has read saved_tensors.
    roots = dict(backward.frame.f_locals) if backward.frame else {}
    roots.pop(function.backward.ctx_name, None)
    roots |= functions.closure_of(functions.backward_of(functions.class_of(backward.ctx), function.origin))
    roots |= {f"ctx.{name}": value for name, value in ctx.items()}
    roots |= {f"ctx.saved_tensors[{label}]": one.get() for label, one in backward.saved_refs if isinstance(label, int)}
    for name, value in roots.items():
        yield from _tensors_in(name, value, _DEPTH)


def _tensors_in(path: str, value: Any, depth: int) -> Iterator[tuple[str, Tensor]]:
    if type(value) in PLAIN:
        yield path, value
    elif depth:
        children = Module.named_children(value) if issubclass(type(value), Module) else ()
        for inner, member in (*members(value, path), *((f"{path}.{name}", child) for name, child in children)):
            yield from _tensors_in(inner, member, depth - 1)


def _finding(call: Call, name: str) -> Finding:
    method = call.function.backward
    message = (
        f"{method.title} sets `.grad` of `{name}`, which is not a leaf in this call: "
        "autograd does not pass that on, so whatever it was computed from gets no gradient by this way"
    )
    advice = "pass the tensor to apply as an argument, and return its gradient from backward"
    places = [
        place for code in (method.code, *method.helpers) for place in locations.stored(MethodCode("", code), "grad")
    ]
    return call.finding(
        Wording("AGL414", message, advice), *places[:3], *locations.definition(method, "in this backward")
    )
