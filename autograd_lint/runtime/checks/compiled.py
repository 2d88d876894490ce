"""These checks find what goes wrong only under torch.compile, which traces a Function instead of running it."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from torch.autograd import Function

from autograd_lint.evidence import locations, source
from autograd_lint.evidence.diagnosis import finding, worded
from autograd_lint.evidence.method import MethodCode
from autograd_lint.evidence.paths import is_framework
from autograd_lint.evidence.tracebacks import ErrorInfo
from autograd_lint.findings import Finding, Location
from autograd_lint.rules import wording
from autograd_lint.runtime.capture.events import FunctionInlined
from autograd_lint.runtime.capture.function import FunctionInfo, describe
from autograd_lint.runtime.checks.registry import DeferredFinding, after, error_escaping
from autograd_lint.torch_compat import tracing
from autograd_lint.torch_compat.frames import TorchLocal
from autograd_lint.torch_compat.tracing import FakeImplementation

_OWN_OPERATOR = (
    "move that work into a `torch.library.custom_op` with a `register_fake`, which the compiler does not trace"
)
_EAGER = "if it fails uncompiled too, `autograd-lint run --eager` says why"


@after(FunctionInlined, "AGL608")
def skipped_rule(compiled: FunctionInlined) -> Iterator[DeferredFinding]:
    name = compiled.function.name
    for rule in compiled.bypassed:
        if getattr(compiled.cls, rule) is not getattr(Function, rule):
            done = "batches" if rule == "vmap" else "differentiates"
            message = f"under torch.compile, {name}.{rule} is skipped: the transform {done} the code of forward instead"
            advice = "leave this call out of the compiled region, or put it in a function with `torch.compiler.disable`"
            places = [
                replace(compiled.place, message="compiled here"),
                *locations.class_member(compiled.cls, rule, "never runs"),
            ]
            yield DeferredFinding(partial(finding, "AGL608", message, places, advice), (compiled.place, rule))


def _causes(error: BaseException | None) -> list[ErrorInfo]:
    """Return an error and the chain of its causes, since the compiler hides the first error behind its own."""
    found: list[ErrorInfo] = []
    while isinstance(error, Exception) and all(error is not known.error for known in found):
        found.append(ErrorInfo(error))
        error = error.__cause__ or error.__context__
    return found


def _traced(escaped: ErrorInfo) -> list[Location]:
    """Return the user's lines that the compiler was at, innermost first."""
    frames = reversed(tracing.traced_stack(escaped.error))
    return [
        Location(frame.filename, frame.lineno or 1, "traced here")
        for frame in frames
        if not is_framework(frame.filename)
    ]


def _compiled_call(escaped: ErrorInfo) -> list[Location]:
    """Return the last of the user's lines before the compiler took over."""
    before = takewhile(lambda entry: not tracing.is_compiler(entry.frame), escaped.trace)
    sites = [entry.site for entry in before if not is_framework(entry.frame.f_code.co_filename)]
    return locations.at(sites[-1] if sites else None, "the compiled call")


def _all_functions(base: Any = Function) -> Iterator[tuple[Any, FunctionInfo]]:
    for cls in base.__subclasses__():
        if function := describe(cls):
            yield cls, function
        yield from _all_functions(cls)


@error_escaping("AGL608", fallback=True)
def untraceable_function(escaped: ErrorInfo) -> Finding | None:
    if not tracing.is_from_compiler(escaped.error):
        return None
    traced, compiled_call = _traced(escaped), _compiled_call(escaped)
    if match := escaped.says("Unsupported custom (jvp|vjp)"):
        return _unsupported_rule(match[1], traced)
    # An operator's backward is really run, on tensors without data.
    ran = [
        location
        for cause in _causes(escaped.error)
        for entry in reversed(cause.trace)
        for location in locations.at(entry.site)
    ]
    reason = str(_causes(escaped.error)[-1].error).strip().partition("\n")[0]
    for _, function in _all_functions():
        for method in (function.forward, function.setup, function.backward):
            inside = [
                location
                for location in (*traced, *ran)
                if method.defined and method.spans(location.path, location.line)
            ]
            if inside:
                message = f"torch.compile cannot trace {method.title}: {reason}"
                advice = _OWN_OPERATOR if function.is_operator else f"{_OWN_OPERATOR}; or allow a graph break"
                return finding("AGL608", message, [inside[0], *traced, *compiled_call], f"{_EAGER}. If not, {advice}")
    if escaped.says(r"Higher Order Operator: autograd\.Function|ApplyTemplateBackward"):
        message = f"torch.compile fails on a Function that this code applies: {reason}"
        return finding("AGL608", message, [*traced, *compiled_call], f"{_EAGER}. If not, allow a graph break")
    return None


def _unsupported_rule(rule: str, traced: list[Location]) -> Finding | None:
    having = [cls for cls, _ in _all_functions() if getattr(cls, rule) is not getattr(Function, rule)]
    statements = source.statements_on(traced[0].path, traced[0].line) if traced else []
    names = source.names_in(statements[-1]) if statements else set()
    candidates = [cls for cls in having if cls.__name__ in names] or having
    if len({cls.__qualname__ for cls in candidates}) != 1:
        return None
    cls = candidates[-1]
    message = f"torch.compile cannot trace {cls.__name__}, because it defines {rule}"
    advice = (
        "rename it to `backward`"
        if rule == "vjp"
        else "move jvp to a subclass, and apply that only outside compiled code"
    )
    return finding("AGL608", message, [*locations.class_member(cls, rule), *traced], advice)


@error_escaping("AGL608")
def second_derivative_of_compiled_code(escaped: ErrorInfo) -> Finding | None:
    if not escaped.says("aot_autograd does not currently support double backward", RuntimeError):
        return None
    message = "a second derivative is taken through compiled code, whose backward torch cannot differentiate"
    advice = 'run the part that is differentiated twice uncompiled, or compile it with `backend="eager"`'
    return finding("AGL608", message, locations.at(escaped.deepest_site), advice)


@error_escaping("AGL315", "AGL608")
def failing_fake(escaped: ErrorInfo) -> Finding | None:
    causes = _causes(escaped.error)
    frames = [entry for cause in causes for entry in cause.trace]
    if not any("fake" in cause.text for cause in causes) and not any("fake" in e.frame.f_code.co_name for e in frames):
        return None
    text, used = (
        " ".join(cause.text for cause in causes),
        [*_traced(escaped), *locations.at(escaped.deepest_site, "called here")],
    )
    if match := re.search(
        r"does not support running with fake tensors.*unsupported operator: (\w+)\.(\w+)", text, re.S
    ):
        return _no_fake(f"{match[1]}::{match[2]}", used)
    for fake in tracing.fakes():
        code = getattr(inspect.unwrap(fake.function), "__code__", None)
        is_named = re.search(rf"(?<![\w.]){re.escape(fake.operator).replace('::', '(::|[.])')}\b", text)
        failed = [
            location
            for entry in frames
            if entry.frame.f_code is code
            for location in locations.at(entry.site, "it fails here")
        ]
        if code is None and is_named and "no fake impl" in text and fake.kernel:
            return _no_fake(fake.operator, [*locations.definition(MethodCode("", fake.kernel.__code__)), *used])
        if code is None or is_framework(code.co_filename):
            continue
        refused = f"{fake.function.__qualname__}() " in text and (
            is_named or escaped.torch_local(TorchLocal.INSTANCE) is not None
        )
        if (failed or is_named or refused) and (
            found := _fake_fault(fake, MethodCode(code.co_name, code), causes[-1], failed, used)
        ):
            return found
    return None


def _no_fake(operator: str, places: list[Location]) -> Finding | None:
    message = f"{operator} has no fake, from which torch.compile would learn the shapes that it returns"
    advice = "give it one with `register_fake`, returning `torch.empty_like(...)` or the like for each output"
    return None if operator.startswith("aten::") else finding("AGL608", message, places, advice)


def _fake_fault(
    fake: FakeImplementation, method: MethodCode, cause: ErrorInfo, failed: list[Location], used: list[Location]
) -> Finding | None:
    places = [*locations.definition(method, "the fake"), *failed, *used]
    try:
        inspect.signature(fake.function).bind(*fake.parameters, **dict.fromkeys(fake.keywords))
    except TypeError:
        problem = f"takes ({', '.join(inspect.signature(fake.function).parameters)}), which its arguments do not fit"
        return worded(
            wording.fake_signature(method.title, fake.operator, problem, fake.parameters + fake.keywords), places
        )
    if proven := source.static_finding(method, "AGL315"):
        return finding("AGL315", proven.message, places, proven.help)
    # Of a TypeError, the compiler keeps no traceback.
    if not failed and not (isinstance(cause.error, TypeError) and not cause.trace):
        return None
    message = f"{method.title}, the fake of {fake.operator}, raises: {cause.text.strip().partition(chr(10))[0]}"
    advice = "a fake is given tensors without data: use only their shapes, dtypes and devices, and run no kernel"
    return finding("AGL608", message, [*failed, *places], advice)
