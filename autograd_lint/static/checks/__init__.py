"""Small functions from the evaluator's events to problems, one file a topic."""

from collections.abc import Iterator

from autograd_lint.static.call_sites import User
from autograd_lint.static.checks import (
    absent_values,
    amp,
    apply_calls,
    counts,
    ctx_state,
    lost_gradients,
    missing_returns,
    mutation,
    saved_calls,
    saved_items,
    saved_reads,
    setup_context,
    signatures,
    slots,
    subclasses,
)
from autograd_lint.static.checks.signatures import backward_on_module
from autograd_lint.static.checks.subclasses import inner_tensor_read
from autograd_lint.static.checks.subject import Subject
from autograd_lint.static.model import Model
from autograd_lint.static.problems import Problem

__all__ = ["backward_on_module", "inner_tensor_read", "of_calls_elsewhere", "of_function", "of_user"]

_OF_MODEL = (
    slots.not_a_tuple,
    slots.nested_gradient,
    slots.gradient_for_non_tensor,
    slots.out_of_order,
    counts.too_many,
    counts.jvp_count,
    missing_returns.missing_return,
    absent_values.unbound,
    absent_values.none_dereference,
    saved_reads.not_unpacked,
    saved_items.count,
    saved_items.order,
    saved_reads.called,
    saved_calls.non_tensor,
    saved_calls.replaced,
    saved_reads.read_twice,
    ctx_state.unset_attribute,
    ctx_state.reserved_name,
    ctx_state.tensors_on_ctx,
    ctx_state.state_on_class,
    ctx_state.needs_index,
    ctx_state.needs_unpacked,
    ctx_state.wrong_guard,
    signatures.backward_parameters,
    setup_context.parameters,
    signatures.missing_backward,
    amp.decorators,
    mutation.saved_mutated,
    mutation.mark_dirty,
    mutation.dirty_not_returned,
    mutation.grad_output_mutated,
    lost_gradients.container_output,
    lost_gradients.grad_output_ignored,
    lost_gradients.grad_mode,
    lost_gradients.flag_of_copy,
    lost_gradients.inner_graph,
)
# These also look at the calls.
_OF_SUBJECT = (
    counts.too_few,
    counts.too_few_for_any_rest,
    counts.strict_counts,
    slots.non_tensor_gradient,
    apply_calls.of_applications,
)
# What can be wrong for one call only.
_OF_CALL = (
    counts.too_many,
    slots.gradient_for_non_tensor,
    absent_values.none_dereference,
    saved_calls.non_tensor,
    ctx_state.needs_index,
)
# A subclass may supply what these miss, or take and return other values than its base does.
_UP_TO_SUBCLASSES = {"AGL101", "AGL102", "AGL205", "AGL210", "AGL301", "AGL304"}
# At one statement, each of these is the reason for the other.
_CAUSES = {"AGL101": {"AGL103", "AGL104"}, "AGL107": {"AGL102"}}


def of_function(subject: Subject) -> list[Problem]:
    if subject.is_template:
        return []
    if misfit := list(signatures.forward_signature(subject)):
        # Every parameter is shifted, so anything else would be an echo of this.
        return misfit
    problems = [problem for check in _OF_MODEL for problem in check(subject.model)]
    problems += (problem for check in _OF_SUBJECT for problem in check(subject))
    for application, model in subject.models_of_calls():
        problems += (subject.with_call(problem, application) for problem in _of_call(subject, model))
    if (subject.subclassed or subject.definition.is_abstract) and not subject.calls:
        problems = [problem for problem in problems if problem.code not in _UP_TO_SUBCLASSES]
    found = {(problem.code, problem.site.node) for problem in problems}
    return [p for p in problems if not any((cause, p.site.node) in found for cause in _CAUSES.get(p.code, ()))]


def _of_call(subject: Subject, model: Model) -> list[Problem]:
    return [*counts.too_few_for_call(subject, model), *(problem for check in _OF_CALL for problem in check(model))]


def of_calls_elsewhere(subject: Subject) -> Iterator[Problem]:
    """For a Function of another file: what only this file's calls show, reported at those calls."""
    if subject.is_template or any(signatures.forward_signature(subject)):
        return
    yield from apply_calls.of_applications(subject)
    for application, model in subject.models_of_calls():
        if problems := _of_call(subject, model):
            general = (*counts.too_few(subject), *(p for check in _OF_CALL for p in check(subject.model)))
            known = {(problem.code, problem.site.node) for problem in general}
            yield from (subject.at_call(p, application) for p in problems if (p.code, p.site.node) not in known)


def of_user(user: User) -> Iterator[Problem]:
    yield from apply_calls.misuse(user)
    yield from subclasses.cuts_graph(user)
    yield from subclasses.non_leaf_grad(user)
