"""These checks cover forward mode: what jvp returns, and why torch rejects it."""

from collections.abc import Iterator
from functools import partial

from torch import Tensor

from autograd_lint.evidence import locations, source
from autograd_lint.evidence.diagnosis import a, worded
from autograd_lint.evidence.tracebacks import ErrorInfo
from autograd_lint.findings import Finding
from autograd_lint.rules import wording
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.call import Call, RawResult
from autograd_lint.runtime.capture.events import JvpEvent
from autograd_lint.runtime.checks import returns
from autograd_lint.runtime.checks.registry import DeferredFinding, after, check_state, error_escaping
from autograd_lint.tensors.predicates import is_inexact, is_tensor, readable
from autograd_lint.torch_compat import internals, modes

# The call whose jvp returned last. torch judges the result in apply, where no hook can catch the error.
_last: list[Call] = check_state([])
_CODES = ("AGL101", "AGL102", "AGL103", "AGL105", "AGL106", "AGL107", "AGL111")
_MALFORMED = r"number of forward gradients|expected Variable or None|new_grad_base|new_grad\.defined"


@after(JvpEvent, *_CODES, errors=True)
def note_tangents(jvp: JvpEvent) -> Iterator[DeferredFinding]:
    call = jvp.call
    _last[:] = [call]
    if call.returned and (len(jvp.results) != len(call.output_ids) or not all(map(is_tensor, jvp.results))):
        yield DeferredFinding(partial(_malformed, call, call.returned), error=_MALFORMED)


def _finding(call: Call, words: Wording) -> Finding:
    outputs = locations.returns(call.function.forward, "the outputs")[:1]
    return call.finding(words, *returns.places(call, jvp=True), *outputs)


def _malformed(call: Call, returned: RawResult) -> Finding | None:
    title = call.function.jvp.title
    words = wording.tangent_count(title, len(returned.entries), len(call.output_ids))
    if returned.whole is type(None):
        return _finding(call, Wording("AGL105", f"{title} returns no tangent", words.help))
    if issubclass(returned.whole, list):
        return _finding(call, wording.not_a_tuple(title, "a list", "tangent"))
    if len(returned.entries) != len(call.output_ids):
        return _finding(call, words)
    for number, (kind, output) in enumerate(zip(returned.entries, call.output_types, strict=True), 1):
        if issubclass(output, Tensor) and not issubclass(kind, Tensor):
            wrong = wording.non_tensor_gradient(title, a(kind), f"the tangent of output {number}")
            return _finding(call, wrong._replace(help=words.help))
    return None


@error_escaping("AGL107", "AGL111")
def rejected_tangent(escaped: ErrorInfo) -> Finding | None:
    if not _last or not isinstance(escaped.error, RuntimeError):
        return None
    code, title = "AGL111", _last[0].function.jvp.title
    if escaped.says("but the jvp is not returning a view"):
        problem = "a new tangent, but forward returns a view of an input, or the input itself"
        advice = "take the same view of the incoming tangent; to change its values, return a `.clone()` from forward"
    elif escaped.says("not modifying the forward mode gradients inplace|jvp function must return the input's"):
        problem = "a new tangent, but forward edits an input in place"
        advice = "edit that input's tangent in place too, and return it, as in `return tangent.mul_(2)`"
    elif match := escaped.says(r"different size.*Tensor is of size (\[.*?\]).*is of size (\[.*?\])"):
        if escaped.trace[-1].frame.f_code.co_name == "make_dual":
            return None
        problem = f"a tangent of shape {match[2]} for an output of shape {match[1]}"
        advice = "a tangent has the shape of its output: reduce or reshape it as forward does"
    elif match := escaped.says(r"jvp returned a gradient at position (\d+), but .* not a differentiable"):
        code, problem = "AGL107", f"a tangent for output {int(match[1]) + 1}, which is not differentiable"
        advice = "return `None` there"
    else:
        return None
    return _finding(_last.pop(), Wording(code, f"{title} returns {problem}", advice))


@after(JvpEvent, "AGL406", needs=lambda jvp: jvp.call.function.jvp.may_ignore_an_argument)
def ignored_tangents(jvp: JvpEvent) -> Iterator[DeferredFinding]:
    call, method = jvp.call, jvp.call.function.jvp
    given = [index for index, tangent in enumerate(jvp.given) if is_inexact(tangent)]
    if not given or any(method.reads(call.slot_of(index)) for index in given):
        return
    # Zeros are the right answer for a flat function.
    with modes.without_transforms():
        results = [internals.unwrap_transforms(result) for result in jvp.results if is_tensor(result)]
        seen = any(readable(result) and result.any() for result in results)
    if seen:
        name = method.parameter(call.slot_of(given[0]))
        message = f"{method.title} returns a tangent that does not depend on `{name}`, so every direction gets the same"
        yield DeferredFinding(partial(_finding, call, Wording("AGL406", message, f"multiply the slope by `{name}`")))


@after(JvpEvent, "AGL410")
def nested_forward_mode(jvp: JvpEvent) -> Iterator[DeferredFinding]:
    if jvp.saved_refs and modes.transforms().count("Jvp") > 1 and not modes.is_forward_mode_on():
        yield DeferredFinding(partial(_tangent_of_a_tangent, jvp.call, len(jvp.saved_refs)))


def _tangent_of_a_tangent(call: Call, count: int) -> Finding | None:
    method, result = call.function.jvp, source.dependence(call.function.jvp, saved=count)
    if result is None or not result.is_certain_of({f"ctx.saved_tensors[{index}]" for index in range(count)}):
        return None
    message = (
        f"a second derivative is taken through {call.function.name} by forward mode over forward mode, and loses a "
        "term: torch runs jvp with forward mode off"
    )
    advice = "let one of the two be reverse mode, as in `jacfwd(jacrev(f))`"
    return worded(
        Wording("AGL410", message, advice), [*call.called(), *locations.definition(method, "not differentiated")]
    )
