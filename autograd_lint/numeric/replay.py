"""Check one real call of a Function, by replaying it on copies of its arguments."""

import inspect
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.autograd import Function

from autograd_lint.adapters.containers import FlatFunction
from autograd_lint.numeric import excuses
from autograd_lint.numeric.causes import Cause, explain
from autograd_lint.numeric.comparison import Comparison, Outcome, compare, compare_nearby
from autograd_lint.numeric.differences import Differences
from autograd_lint.numeric.isolation import Isolation, in_distributed_job
from autograd_lint.numeric.randomness import RandomState
from autograd_lint.numeric.state import OuterState
from autograd_lint.numeric.strides import differing, headline, stride_faults
from autograd_lint.numeric.subject import BackwardFailed, Call, Subject, warm_up
from autograd_lint.numeric.values import Unchecked, Uninformative, dispatches, is_tensor, open_tensor_holder
from autograd_lint.tensors.structure import flatten

_MOST_ELEMENTS = 2**24
_SINGLE = torch.finfo(torch.float32).eps
_C: Any = torch._C


@dataclass(frozen=True)
class Verdict:
    status: Literal["verified", "wrong", "not checked"]
    # Why it is wrong, or was not checked; or what a pass leaves out.
    reason: str = ""
    # Whether other inputs might settle it.
    provisional: bool = False
    cause: Cause | None = None
    # The argument whose gradient is wrong, or the exception that shows the fault.
    position: int | None = None
    error: BaseException | None = None


def obstacle(arguments: Sequence[Any]) -> str | None:
    """What rules out a replay of this call, though not of others. It is cheap to ask."""
    if _C._are_functorch_transforms_active():
        return "it ran only inside a torch.func transform"
    capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()  # type: ignore[no-untyped-call]
    if _C._len_torch_dispatch_stack() or _C._get_tracing_state() or capturing:
        return "it ran only while torch was tracing it, or under a dispatch mode"
    tensors = [leaf for leaf in flatten(list(arguments), open_tensor_holder)[0] if is_tensor(leaf)]
    if in_distributed_job() and any(map(dispatches, tensors)):
        return "it takes a tensor subclass, which may communicate with other processes"
    if sum(tensor.numel() for tensor in tensors) > _MOST_ELEMENTS:
        return f"its inputs have more than {_MOST_ELEMENTS:,} elements; run it once on smaller ones"
    return None


def verify_call(cls: type[Function], arguments: Sequence[Any], names: Sequence[str]) -> Verdict:
    """`arguments` are those that reach forward, before it has run. `names` has a name for each."""
    # torch's own apply: one that the class overrides has already done its work on these arguments.
    apply = inspect.getattr_static(Function, "apply").__get__(None, cls)
    output_names = (lambda: arguments[-1].layout.output.paths("output")) if issubclass(cls, FlatFunction) else None
    try:
        isolation = Isolation(OuterState([cls, getattr(cls, "declared", None), *arguments]))
        with _apart_from_the_run():
            call = Call(apply, tuple(arguments), names, open_tensor_holder, isolation.run, True, output_names)
            differences = _most_precise(call, isolation)
            verdict = _check(differences)
            if verdict.status == "wrong" and differences.subject.misreads_promotion(differences.incoming):
                return _check(_measured(call, isolation, promote=False))
            return verdict
    except Unchecked as reason:
        return Verdict("not checked", str(reason), provisional=isinstance(reason, Uninformative))
    except BackwardFailed as failure:
        return Verdict("not checked", f"in the replay, backward raised {headline(failure.__cause__)}")
    except Exception as error:
        return Verdict("not checked", f"the replay raised {headline(error)}")


@contextmanager
def _apart_from_the_run() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(RandomState().restore)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        # What the replay saves must not reach the hooks of a surrounding checkpoint, which count it.
        # Ours go on only then, since under any hooks backward gets its saved tensors without their attributes.
        if _saving_is_hooked():
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(_packed, lambda tensor: tensor))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(_C._DisableAutocast())
        # A compiled helper must not be compiled again, or given up on, for the sake of float64 copies.
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def _saving_is_hooked() -> bool:
    """torch refuses to disable hooks while some are set, which is the only public way to ask."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("hooks are set"):
            return False
    except RuntimeError:
        return True


def _packed(tensor: torch.Tensor) -> torch.Tensor:
    # A saved output that kept its history would hold its own graph alive.
    return tensor.detach() if type(tensor) is torch.Tensor and not vars(tensor) else tensor


def _most_precise(call: Call, isolation: Isolation) -> Differences:
    warm_up(call)
    try:
        return _measured(call, isolation, promote=True)
    except Unchecked:
        raise
    except Exception:  # It may close over a float32 tensor, or insist on its dtype.
        return _measured(call, isolation, promote=False)


def _measured(call: Call, isolation: Isolation, *, promote: bool) -> Differences:
    isolation.dtypes.clear()
    subject = Subject(call, promote=promote)
    if not subject.has_history:
        raise Unchecked("none of its outputs is differentiable")
    incoming = torch.ones_like(subject.base)
    if differing(subject.gradients(incoming), subject.gradients(incoming)) is not None:
        raise Unchecked("two calls on the same inputs give different gradients, as if it drew random numbers")
    coarsest = max(isolation.dtypes, key=lambda dtype: torch.finfo(dtype).eps)
    if torch.finfo(coarsest).eps > _SINGLE:
        raise Unchecked(f"it computes in {coarsest}, which is too coarse for finite differences")
    if len(subject.parts) != len(subject.outputs):
        raise Unchecked(f"it has {len(subject.outputs)} outputs, too many to check one by one")
    return Differences(subject, at_best=torch.finfo(coarsest).eps)


def _check(differences: Differences) -> Verdict:
    verdict = _check_values(differences)
    return verdict if verdict.status == "wrong" else _check_strides(differences) or verdict


def _check_values(differences: Differences) -> Verdict:
    subject = differences.subject
    inputs = [index for index in subject.trainable if subject.inputs[index].form.size]
    parts = _parts_with_gradient(differences)
    if not parts:
        return Verdict("not checked", "backward gives no gradient at all, which is taken as deliberate")
    comparisons = [compare(differences, index, part) for index in inputs for part in parts]
    wrong = [one for one in comparisons if one.wrong]
    if reason := excuses.deliberate(wrong, comparisons):
        return Verdict("not checked", reason)
    reasons = []
    for one in wrong:
        nearby = None
        if not (reason := excuses.circumstantial(one)):
            nearby = compare_nearby(one)
            if nearby and nearby.wrong and not excuses.circumstantial(nearby):
                cause = explain(one, nearby)
                return Verdict("wrong", cause.text, cause=cause, position=subject.inputs[one.index].position)
        reasons.append(reason or f"the gradient for `{one.name}` differs here but not nearby, as at a tie")
    if reason := next(iter(reasons), None) or _too_little_evidence(comparisons):
        return Verdict("not checked", reason, provisional=True)
    ignored = ", ".join(f"`{name}`" for part, (name, _) in enumerate(subject.parts) if part not in parts)
    return Verdict("verified", f"except for {ignored}, whose gradient backward ignores" if ignored else "")


def _parts_with_gradient(differences: Differences) -> list[int]:
    """Statistics and the like are often returned with no thought of a gradient. AGL406 tells if the loss uses them."""
    subject = differences.subject
    parts = range(len(subject.parts))

    def given(source: Differences, part: int) -> list[torch.Tensor]:
        return [one for index in source.subject.trainable if (one := source.claimed(index, part)) is not None]

    if answered := [part for part in parts if any(gradient.any() for gradient in given(differences, part))]:
        return answered
    if not any(gradient.any() for gradient in subject.point if len(gradient)):
        raise Uninformative("its inputs are all zeros")
    # A guard on the wrong flag, or a gradient in the wrong slot, shows once every input is trained.
    with suppress(Exception):
        widened = Differences(subject.all_trainable(), differences.precision)
        if answered := [part for part in parts if any(gradient.any() for gradient in given(widened, part))]:
            return answered
    if given(differences, 0):
        raise Uninformative("backward gives only zeros on these inputs")
    return []


def _too_little_evidence(comparisons: list[Comparison]) -> str | None:
    """No difference was seen. Whether one would have been."""
    subject = comparisons[0].differences.subject
    if not any(subject.point[index].any() for index in subject.trainable):
        return "its inputs are all zeros"
    for one in comparisons:
        if one.outcome is Outcome.UNKNOWN:
            return f"finite differences for `{one.name}` do not settle, as at a kink or a jump, or under heavy rounding"
        same_input = [other for other in comparisons if other.index == one.index]
        if all(other.is_flat for other in same_input) and not all(other.is_none for other in same_input):
            return f"no output moves with `{one.name}` on these inputs"
    # Zeros and ones, as in a fresh bias or gain, make many a wrong formula right.
    if uniform := [given.name for given, at in zip(subject.inputs, subject.point, strict=True) if _is_uniform(at)]:
        for one in comparisons:
            if (nearby := compare_nearby(one)) and nearby.wrong:
                return f"the elements of `{uniform[0]}` are all equal, and the gradient differs nearby"
    return None


def _is_uniform(values: torch.Tensor) -> bool:
    return bool(len(values) and (values == values[0]).all() and (len(values) > 1 or float(values[0]) in (0, 1)))


def _check_strides(differences: Differences) -> Verdict | None:
    for fault in stride_faults(differences):
        # Any other exception may be a stated precondition, and is loud if the run ever breaks it.
        if fault.error is None or "view size is not compatible" in str(fault.error):
            position = None if fault.index is None else differences.subject.inputs[fault.index].position
            return Verdict("wrong", fault.cause.text, cause=fault.cause, position=position, error=fault.error)
    return None
