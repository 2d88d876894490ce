"""What holds whenever backward runs."""

from typing import TYPE_CHECKING

from autograd_lint.static.flow.conditions import ALWAYS, NEVER, Cond
from autograd_lint.static.flow.predicates import needs_grad_when, none_when
from autograd_lint.static.flow.values import (
    Opaque,
    Seq,
    Value,
    is_none,
    non_tensor_label,
    options,
)

if TYPE_CHECKING:
    from autograd_lint.static.model.function import Model


def graph_is_recorded(model: "Model") -> Cond:
    """Where forward finishes with an output through which backward can be reached."""
    conds, constant = model.conds, model.marked("mark_non_differentiable")
    recorded = conds.without(model.m.pc, conds.known("inference") or NEVER)

    def carries_gradient(value: Value) -> Cond:
        if is_none(value) or (isinstance(value, Opaque) and value.integral):
            return NEVER
        if non_tensor_label(value) and not (
            model.definition.nested or model.definition.library or isinstance(value, Opaque)
        ):
            return NEVER
        marked = conds.any(when for when, leaf in constant if leaf is value)
        # A test that no input decides, such as one for another framework, is taken to lead to the mark.
        return conds.negate(conds.forget(marked, lambda number: not conds.atoms[number].depends_on))

    differentiable = NEVER
    for cond, output in options(model.outputs):
        for member in output.members if isinstance(output, Seq) and output.kind == "tuple" else [output]:
            carries = conds.any(conds.both(inner, carries_gradient(option)) for inner, option in options(member))
            differentiable = conds.either(differentiable, conds.both(cond, carries))
    return conds.both(recorded, differentiable)


def assumptions(model: "Model") -> Cond:
    """backward runs only if some input needs a gradient, and an input is None only if the code allows for it."""
    m, conds = model.m, model.conds
    assumed = ALWAYS
    for value in m.inputs:
        if isinstance(value, Opaque) and value.parameter and not model.allows_none(value.parameter):
            assumed = conds.without(assumed, none_when(m, value))
    for gradient in model.gradients:
        if no_output := model.output_is_none_when(gradient):
            assumed = conds.both(assumed, conds.either(conds.negate(no_output), none_when(m, gradient)))
    # Code that tests one of several gradients may count on another being there.
    if len(model.gradients) > 1 and any(gradient.parameter in m.none_tested for gradient in model.gradients):
        assumed = conds.without(assumed, conds.all(none_when(m, gradient) for gradient in model.gradients))
    if model.rest or not model.backward.events:
        return assumed
    indices = range(len(m.inputs))
    trainable = [index for index in indices if model.gets_gradient(index) or model.looks_learned(index)] or indices
    return conds.both(assumed, conds.any(needs_grad_when(m, m.inputs[index], index) for index in trainable))
