"""How to make a watched call again, in the terms in which its author wrote it."""

import inspect
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from torch.autograd import Function

from autograd_lint.adapters.containers import NestedFunction
from autograd_lint.evidence.callers import Callers
from autograd_lint.runtime.capture.events import ForwardEvent
from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.torch_compat.functions import operator_call
from autograd_lint.trials.case import rules_of
from autograd_lint.trials.recording.record import Invocation
from autograd_lint.trials.references import reference_of


def invocation_of(forward: ForwardEvent, flags: Sequence[bool] | None) -> Invocation:
    """Describe a call. `flags` say which arguments need a gradient, where the tensors themselves do not."""
    function, cls, seen = forward.call.function, forward.cls, forward.args
    if flags is not None:
        pairs = zip(seen, flags, strict=True)
        seen = tuple(one.detach().requires_grad_(flag) if is_tensor(one) else one for one, flag in pairs)
    owner: Any = cls
    arguments: Sequence[Any] = seen
    keywords: dict[str, Any] = {}
    if function.is_operator:
        owner, arguments, keywords = operator_call(cls, seen)
        again: Any = partial(owner, **keywords)
    elif function.nested:
        owner, arguments = cls.declared, seen[-1].arguments(seen[:-1])
        again = inspect.getattr_static(NestedFunction, "apply").__get__(None, owner)
    else:
        # torch's own apply: one that the class overrides has already done its work on these arguments.
        again = inspect.getattr_static(Function, "apply").__get__(None, cls)
    names = [function.parameter(position) for position in range(len(arguments))]
    backward = function.backward
    is_flat = function.mapped and not function.nested and backward.defined
    grad_output_names = dict(enumerate(backward.parameters)) if is_flat else {}
    kept_dense = partial(Callers(sys._getframe(), forward.call.site).keep_contiguous, names)
    if (reference := reference_of(owner)) and keywords:
        reference = partial(reference, **keywords)
    return Invocation(again, arguments, names, seen, grad_output_names, rules_of(owner), kept_dense, reference)
