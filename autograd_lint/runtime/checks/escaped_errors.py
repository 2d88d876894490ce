"""These checks explain errors that torch raises before a Function starts or after it has ended."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

from torch.autograd import Function
from torch.autograd.function import BackwardCFunction

from autograd_lint.evidence import locations, source
from autograd_lint.evidence.diagnosis import worded
from autograd_lint.evidence.method import MethodCode
from autograd_lint.evidence.tracebacks import ErrorInfo, NamedValue
from autograd_lint.findings import Finding, Location
from autograd_lint.rules import wording
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.call import RECORDS, Call, record_of
from autograd_lint.runtime.capture.function import FunctionInfo, describe
from autograd_lint.runtime.checks import signature_errors
from autograd_lint.runtime.checks.registry import error_escaping
from autograd_lint.tensors.containers import members
from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.text import listing
from autograd_lint.torch_compat.frames import TorchLocal

_KEYWORDS = r"keyword|multiple values for argument"
_BINDING = r"missing (a )?required|missing \d+ required|too many positional"
_CLASSES = (
    TorchLocal.TRANSFORMED_FUNCTION,
    TorchLocal.FUNCTION_CLASS,
    TorchLocal.INSTANCE,
    TorchLocal.GENERATED_FUNCTION,
)
_CALLABLES = (TorchLocal.TRANSFORMED_CALLABLE, TorchLocal.CHECKPOINTED_CALLABLE, TorchLocal.RECOMPUTED_CALLABLE)


def functions_in(escaped: ErrorInfo) -> Iterator[tuple[Any, FunctionInfo]]:
    """Yield the Functions that may have been called: first from torch's frames, then from the names on the line."""
    values = [escaped.torch_local(name) for name in _CLASSES]
    values += [named.value for named in escaped.values()]
    # As in `table[name](x)`, where the table leaves no doubt.
    entries = [entry for named in escaped.values() if named.indexed for _, entry in members(named.value)]
    if len(entries) == 1:
        values += entries
    # A callable that was handed to torch, as in `vmap(Fn.apply)` or `checkpoint(Fn.apply, x)`.
    values += [escaped.torch_local(name) for name in _CALLABLES]
    for value in values:
        owner = getattr(value, "__self__", None) if inspect.isroutine(value) else value
        cls = owner if isinstance(owner, type) else type(owner)
        if issubclass(cls, Function) and cls is not Function and (function := describe(cls)):
            yield cls, function


def called(escaped: ErrorInfo, function: FunctionInfo) -> list[Location]:
    return locations.call_of(escaped.deepest_site, f"{function.name}.apply")


@error_escaping("AGL308")
def instance_called(escaped: ErrorInfo) -> Finding | None:
    if not escaped.says("Legacy autograd function with non-static forward", RuntimeError):
        return None
    return worded(
        wording.instance_called(type(escaped.torch_local(TorchLocal.INSTANCE)).__name__),
        locations.at(escaped.deepest_site),
    )


@error_escaping("AGL308")
def instance_as_result(escaped: ErrorInfo) -> Finding | None:
    """Explain `Fn(x)`, which makes an instance and raises nothing until that is used as a tensor."""
    assert escaped.deepest is not None
    code = escaped.deepest.frame.f_code
    for name, value, _ in [*escaped.values(), NamedValue("", getattr(escaped.error, "obj", None), False)]:
        kind = type(value)
        blamed = issubclass(kind, Function) and escaped.says(rf"\b{kind.__name__}\b", (AttributeError, TypeError))
        if blamed and not escaped.mentions("apply"):
            made = locations.bound(MethodCode("", code), name)
            proven = [] if made else source.static_findings(code.co_filename, "AGL308")
            made += [Location(found.path, found.line) for found in proven if kind.__name__ in found.message]
            places = [*made[-1:], *locations.at(escaped.deepest_site, "used here")]
            return worded(wording.instance_as_result(kind.__name__), places)
    return None


@error_escaping("AGL303")
def saved_as_returned(escaped: ErrorInfo) -> Finding | None:
    if not escaped.says("input that has been returned as-is as output is being saved", RuntimeError):
        return None
    for _, function in functions_in(escaped):
        places = (
            locations.reads(function.setup, "save_for_backward")
            + locations.returns(function.forward, "returned here")[:2]
        )
        return worded(wording.returned_input_saved(function.setup.title, ""), [*places, *called(escaped, function)])
    return None


@error_escaping("AGL302", "AGL305", "AGL307")
def refused_arguments(escaped: ErrorInfo) -> Finding | None:
    if escaped.deepest is None or not escaped.says(f"{_KEYWORDS}|{_BINDING}", TypeError):
        return None
    below = [entry.frame.f_code.co_name for entry in escaped.trace[escaped.trace.index(escaped.deepest) + 1 :]]
    # Python names the function that it could not call. torch names apply or forward, or none.
    blamed = re.match(r"(?:[\w<>]+\.)*(\w+)\(\)", escaped.text)
    if blamed and blamed[1] not in ("apply", "forward", "decorate_fwd", "wrapper"):
        return None
    if not blamed and "apply" not in below and "_bind" not in below:
        return None
    for _, function in functions_in(escaped):
        names_a_forward = blamed and "." in blamed[0] and blamed[1] == "forward" and "apply" not in below
        if blamed and names_a_forward and (blamed[0].split(".")[-2] != function.name or escaped.mentions("forward")):
            continue
        call = called(escaped, function)
        if found := signature_errors.ctx_beside_setup(function, call):
            return found
        if escaped.says(_KEYWORDS):
            return signature_errors.keyword_only(function, call) or _keywords(function, call)
        if function.has_setup:
            given = escaped.torch_local(TorchLocal.ARGUMENTS)
            return signature_errors.argument_count(function, None if given is None else len(given), call)
        return _keywords(function, call)
    return None


def _keywords(function: FunctionInfo, call: list[Location]) -> Finding:
    advice = f"pass every argument by position, leaving none out: {listing(function.forward.parameters)}"
    words = wording.refused_keyword(function.name, "", "torch cannot pass it on to forward", advice)
    return worded(words, [*call, *locations.definition(function.forward, "the parameters")])


def _maker_of_the_view(escaped: ErrorInfo, name: str) -> Call | None:
    custom = "custom Function" in escaped.text
    alive = [call for call in list(RECORDS.values()) if call and call.function.name == name]
    found = [call for call in alive if custom or len(call.output_ids) > 1]
    # An output that had no name is gone by now, and its record with it.
    found = found or [Call(function) for _, function in functions_in(escaped) if function.name == name]
    # Of `y[0] = 0`, torch names the indexing.
    nodes = [named.value.grad_fn for named in escaped.values() if custom and is_tensor(named.value)]
    found = found or [call for node in nodes if isinstance(node, BackwardCFunction) and (call := record_of(node))][:1]
    return found[-1] if found else None


@error_escaping("AGL411")
def edited_view(escaped: ErrorInfo) -> Finding | None:
    match = escaped.says(r"Output (\d+) of (\w+?)(Backward\d*)? is a view and (is being|its base .* has been) modified")
    if not match or (call := _maker_of_the_view(escaped, match[2])) is None:
        return None
    function, direct = call.function, match[4] == "is being"
    output = f"output {int(match[1]) + 1}" if match[2] == function.name else "an output"
    edited = "is edited in place" if direct else "is used after the tensor that it views was edited in place"
    message = (
        f"{output} of {function.name} {edited}, "
        "but it is a view, or an input returned as it came, and torch cannot keep the custom backward"
    )
    advice = "compute a new tensor here, as in `y = y + b`; or return a `.clone()` from forward"
    places = [
        *locations.at(escaped.deepest_site),
        *locations.returns(function.forward, "the view is returned here")[:2],
    ]
    return call.finding(Wording("AGL411", message, advice), *places)
