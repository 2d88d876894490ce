"""`gradcheck`."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.autograd import Function

from autograd_lint.adapters.containers import parameter_names
from autograd_lint.errors import AutogradError
from autograd_lint.numeric.causes import Cause, explain
from autograd_lint.numeric.comparison import Comparison, Outcome, compare, compare_nearby
from autograd_lint.numeric.differences import Differences
from autograd_lint.numeric.randomness import RandomState
from autograd_lint.numeric.strides import differing, headline, stride_faults
from autograd_lint.numeric.subject import BackwardFailed, Call, Subject, warm_up
from autograd_lint.numeric.values import Unchecked, open_anything
from autograd_lint.torch_compat.functions import has_setup_context

# An input is checked element by element while that takes no more work than this, counted in elements copied.
_EXHAUSTIVE_WORK, _WORK_PER_TENSOR = 1_000_000, 2_000


def gradcheck(fn: Callable[..., Any], inputs: Any) -> bool:
    """Check the gradients of `fn(*inputs)` against finite differences.

    Every tensor that requires grad is checked, also inside containers, dataclasses, Modules and Tensor-likes.
    Returns True, or raises an AutogradError that names the input and the cause, or says why it could not be checked.
    """
    if isinstance(fn, type) and issubclass(fn, Function):
        fn = fn.apply
    if not callable(fn):
        raise TypeError(f"gradcheck takes a function and its inputs, but was given a {type(fn).__name__} first")
    arguments = tuple(inputs) if isinstance(inputs, tuple | list | Iterator) else (inputs,)
    title, names = _describe(fn, len(arguments))
    state = RandomState()

    @contextmanager
    def same_random_numbers(copies: object) -> Iterator[None]:
        try:
            yield
        finally:
            state.restore()

    try:
        with torch.inference_mode(False):
            call = Call(fn, arguments, names, open_anything, same_random_numbers)
            differences = _most_precise(call)
            fault = _find_fault(differences)
            if fault and differences.subject.misreads_promotion(differences.incoming):
                fault = _find_fault(Differences(Subject(call, promote=False)))
    except Unchecked as reason:
        raise AutogradError(f"{title} could not be checked: {reason}") from None
    if fault:
        cause, error = fault
        raise AutogradError(f"{title}: {cause.text}\n  help: {cause.help}") from error
    return True


def _describe(fn: Any, count: int) -> tuple[str, list[str]]:
    owner = getattr(fn, "__self__", None)
    if isinstance(owner, type) and issubclass(owner, Function):
        return owner.__name__, parameter_names(owner.forward, count, skip=not has_setup_context(owner))
    if isinstance(fn, torch.nn.Module):
        return type(fn).__name__, parameter_names(fn.forward, count)
    name = getattr(fn, "__name__", "<lambda>")
    return "The function" if name == "<lambda>" else name, parameter_names(fn, count)


def _find_fault(differences: Differences) -> tuple[Cause, BaseException | None] | None:
    subject = differences.subject
    try:
        unknown = None
        for comparison in _comparisons(differences):
            if comparison.wrong:
                return explain(comparison, compare_nearby(comparison)), None
            if comparison.outcome is Outcome.UNKNOWN:
                unknown = unknown or comparison
        if unknown:
            raise Unchecked(
                f"finite differences for `{unknown.name}` do not settle, as at a kink, a jump or the edge of the "
                "domain, or under heavy rounding; try other values"
            )
        if not subject.has_history:
            raise Unchecked("no output requires grad, or moves with the inputs")
        for fault in stride_faults(differences):
            return fault.cause, fault.error
    except BackwardFailed as failure:
        return _backward_failure(subject, failure.__cause__), failure.__cause__
    return _second_pass(differences)


def _most_precise(call: Call) -> Differences:
    """In float64 if the function allows it. One that closes over a float32 tensor may not."""
    warm_up(call)
    with suppress(Exception):
        differences = Differences(Subject(call, promote=True))
        differences.claimed(0, 0)
        return differences
    return Differences(Subject(call, promote=False))


def _comparisons(differences: Differences) -> Iterator[Comparison]:
    subject = differences.subject
    forms = [given.form for given in subject.inputs] + [output.form for output in subject.outputs]
    work = sum(_WORK_PER_TENSOR + form.size for form in forms)
    for index in subject.trainable:
        if size := subject.inputs[index].form.size:
            every_element = size * work * len(subject.trainable) ** 0.5 <= _EXHAUSTIVE_WORK
            for part in range(len(subject.parts)):
                yield compare(differences, index, part, every_element)


def _backward_failure(subject: Subject, error: BaseException | None) -> Cause:
    """torch refuses a gradient of the wrong shape, and its message says enough to name the usual causes."""
    if shapes := re.search(r"got (\[.*?\]) but expected shape compatible with (\[.*?\])", str(error)):
        got, expected = ([int(extent) for extent in re.findall(r"\d+", shape)] for shape in shapes.groups())
        victims = [given.name for given in subject.inputs if list(given.form.shape) == expected]
        owners = [given.name for given in subject.inputs if list(given.form.shape) == got]
        if victims:
            gradient = f"the gradient for `{'` or `'.join(victims)}` has shape {got}, not {expected}"
            guesses = [f"swapped with that for `{owners[0]}`"] if owners else []
            if len(got) > 1 and [*got[:-2], got[-1], got[-2]] == expected:
                guesses.append("transposed")
            text = f"{gradient}, so it looks {' or '.join(guesses)}" if guesses else gradient
            return Cause("value", text, "return one gradient for each argument, in its order and its shape")
    return Cause(
        "value", f"backward raises {headline(error)}", "`with autograd_lint.debug():` names the line to change"
    )


def _second_pass(differences: Differences) -> tuple[Cause, None] | None:
    subject = differences.subject
    # Refusing a second pass is loud, and can be deliberate.
    with suppress(BackwardFailed):
        first, second = (subject.gradients(differences.incoming, passes=passes) for passes in (1, 2))
        if (index := differing(first, second)) is not None:
            text = f"the gradient for `{subject.inputs[index].name}` changes in a second backward pass over one graph"
            return Cause("value", text, "do not edit in place what forward saved or kept on ctx"), None
    return None
