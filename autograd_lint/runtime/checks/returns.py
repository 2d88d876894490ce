"""These checks explain why torch has rejected what backward returned. torch decides, and they only explain."""

import ast
import inspect
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import TYPE_CHECKING

from torch import Tensor

from autograd_lint.evidence import bytecode, locations, source
from autograd_lint.evidence.diagnosis import a, worded
from autograd_lint.evidence.method import MethodCode
from autograd_lint.evidence.tracebacks import ErrorInfo
from autograd_lint.findings import Finding, Location, Severity
from autograd_lint.rules import wording
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.call import RETURNING, Call, RawResult
from autograd_lint.runtime.capture.events import BackwardEvent, BackwardPass, FunctionSeen
from autograd_lint.runtime.capture.notes import note_result
from autograd_lint.runtime.checks.raised import MethodError
from autograd_lint.runtime.checks.registry import DeferredFinding, after, error_in, error_of
from autograd_lint.runtime.checks.saved_errors import dropped_defaults, saved_as_tensor
from autograd_lint.text import listing, plural
from autograd_lint.torch_compat import functions
from autograd_lint.torch_compat.frames import TorchLocal
from autograd_lint.torch_compat.functions import Origin

if TYPE_CHECKING:
    from autograd_lint.static.outline import ReturnOutline

_NONE = type(None)
_CODES = ("AGL101", "AGL102", "AGL103", "AGL104", "AGL105", "AGL106", "AGL107")
# How torch says that the number or the types of the entries are wrong.
_MALFORMED = (
    r"incorrect number of gradients|expected Variable or None|gradient different than None at position"
    r"|non-None gradient for an input that was not passed|same structure as the inputs"
)


@error_of(BackwardPass, *_CODES, "AGL111", "AGL201")
def rejected_result(run: BackwardPass, escaped: ErrorInfo) -> Finding | None:
    """Explain a rejected result. torch validates it on backward's thread, which on a device is not the caller's."""
    named = re.search(r"[Ff]unction (\w+Backward)\b", escaped.text)
    if escaped.deepest is not None:
        return None
    for thread in (threading.get_ident(), *reversed(RETURNING.copy())):
        call = RETURNING.get(thread)
        if call is None or call.returned is None or (named and named[1] != call.function.node_name):
            continue
        if escaped.says(_MALFORMED):
            found = saved_as_tensor(call) if tuple in call.returned.entries else None
            found = found or _malformed(call, call.returned, call.input_count - call.function.hidden)
        else:
            found = _mismatch(call, call.returned, escaped.text)
        if found:
            RETURNING.pop(thread, None)
            return found
    return None


@error_in(["backward"], *_CODES)
def rejected_by_operator(raised: MethodError) -> Finding | None:
    """Explain a result that torch.library has rejected itself, before the engine could."""
    call = raised.call
    if not call.function.is_operator or raised.failure or not raised.says(_MALFORMED):
        return None
    listed = raised.torch_local(TorchLocal.OPERATOR_GRADIENTS)
    note_result(
        call.running, raised.torch_local(TorchLocal.OPERATOR_RESULT) if listed is None else listed, listed is not None
    )
    needed = len(raised.ctx.needs_input_grad) - 1
    if call.function.origin is Origin.OPERATOR_WITH_LISTS:
        needed = functions.unflattened_count(raised.ctx)
    return _malformed(call, call.returned, needed) if call.returned else None


@after(BackwardEvent, "AGL102", needs=lambda backward: backward.call.function.is_operator)
def surplus_nones(backward: BackwardEvent) -> Iterator[DeferredFinding]:
    call, count = backward.call, len(backward.call.function.operator_arguments)
    if call.function.origin is Origin.OPERATOR and backward.wanted and len(backward.results) > count:
        yield DeferredFinding(partial(_too_many, call, [*map(type, backward.results)], count, "warning"))


@after(FunctionSeen, "AGL105")
def apply_returns_nothing(seen: FunctionSeen) -> Iterator[DeferredFinding]:
    code = getattr(getattr(seen.cls.apply, "__func__", seen.cls.apply), "__code__", None)
    if code is not None and seen.function.origin is Origin.PLAIN and bytecode.returns_only_none(code):
        override = MethodCode("apply", code)
        places = [*locations.reads(override, "apply"), *locations.definition(override, "the override")]
        yield DeferredFinding(
            partial(worded, wording.apply_returns_nothing(seen.cls.__name__), places), seen.function.key
        )


def _statements(method: MethodCode, returned: RawResult) -> "list[ReturnOutline]":
    """Return the return statements that can have given this result; just one, where the frame was seen."""
    every = list(source.returns(method))
    fitting = [statement for statement in every if _fits(statement, returned)] or every
    line = returned.site and bytecode.instruction_at(returned.site).line
    return [statement for statement in fitting if statement.line == line] or fitting


def _fits(statement: "ReturnOutline", returned: RawResult) -> bool:
    if statement.implicit:
        return returned.whole is _NONE
    if statement.slots is None:
        return True
    pairs = zip(statement.slots, returned.entries, strict=False)
    return len(statement.slots) == len(returned.entries) and all(kind is _NONE for slot, kind in pairs if slot.is_none)


def places(call: Call, slot: int | None = None, jvp: bool = False, note: str = "or returned here") -> list[Location]:
    """Locate the return statement, and then the lines where one of its entries was made."""
    method = call.function.jvp if jvp else call.function.backward
    returned = call.returned or RawResult(tuple, ())
    found = _statements(method, returned)
    first = locations.on_lines(method, [statement.line for statement in found[:3]], note)
    made: Sequence[int] = ()
    if slot is not None and found and found[0].slots and slot < len(found[0].slots):
        made = found[0].slots[slot].made_at[:2]
    first = first or locations.at(returned.site, note) or locations.returns(method, note)[:3]
    return [*first, *locations.on_lines(method, made, "made here")]


def _malformed(call: Call, returned: RawResult, needed: int) -> Finding | None:
    """Explain a result with the wrong number or types of entries. `needed` counts the user's arguments."""
    function, entries, title = call.function, returned.entries, call.function.backward.title
    takes_lists = function.origin is Origin.OPERATOR_WITH_LISTS
    if returned.whole is _NONE and (missing := missing_return(call, needed)):
        return missing
    if function.backward.code.co_flags & inspect.CO_GENERATOR:
        return call.finding(wording.not_a_tuple(title, "a generator"), *locations.definition(function.backward))
    if issubclass(returned.whole, list | dict | Iterator) and not (takes_lists and needed == 1):
        advice = "return `tuple(...)` of it"
        if issubclass(returned.whole, dict):
            advice = "return a tuple, in the order of the inputs"
        return call.finding(wording.not_a_tuple(title, a(returned.whole))._replace(help=advice), *places(call, 0))
    for slot, kind in enumerate(entries):
        if issubclass(kind, tuple | list | Iterator) and not takes_lists:
            return _nested(call, entries, slot, needed)
    if len(entries) < needed:
        return _too_few(call, entries, needed)
    if any(kind is not _NONE for kind in entries[needed:]) or (function.is_operator and len(entries) > needed):
        return _too_many(call, entries, needed, "error")
    if takes_lists:
        message = f"{title} returns gradients in another structure than the operator's arguments"
        advice = "return a list of the same length for each list of tensors"
        return call.finding(Wording("AGL104", message, advice), *places(call))
    for slot, kind in enumerate(entries[:needed]):
        name = function.parameter(slot)
        if kind is not _NONE and not issubclass(kind, Tensor):
            return call.finding(_non_tensor(title, kind, name), *places(call, slot))
        if kind is not _NONE and call.argument_types and not issubclass(call.argument_types[slot], Tensor):
            state = f"in this call is {a(call.argument_types[slot])}"
            return _with_table(
                call, needed, wording.gradient_for_non_tensor(title, name, slot, state), places(call, slot)
            )
    return None


def _non_tensor(title: str, kind: type, name: str) -> Wording:
    words = wording.non_tensor_gradient(title, a(kind), f"the gradient of `{name}`")
    if kind.__module__ == "numpy":
        return words._replace(help="convert it with `torch.from_numpy(...)` or `torch.as_tensor(...)`")
    if issubclass(kind, BuiltinFunctionType | FunctionType | MethodType):
        return words._replace(help="call it: the parentheses are missing")
    return words


def missing_return(call: Call, needed: int) -> Finding | None:
    """Report a backward that gave None because it ran off its end."""
    backward = call.function.backward
    found = _statements(backward, call.returned or RawResult(_NONE, (_NONE,)))
    # With one input, a bare `return` may well mean None.
    implicit = [s.line for s in found if s.implicit or (needed > 1 and _is_bare_return(backward, s.line))]
    # Another return that may have given the None leaves the matter open.
    if found and (not implicit or any(s.line not in implicit and s.may_be_none for s in found)):
        return None
    if not found and (needed == 1 or not bytecode.returns_only_none(backward.code)):
        return None
    if needed == 1 and _is_placeholder(backward, implicit[0]):
        return None
    where = [*locations.on_lines(backward, implicit), *locations.definition(backward, "the method")]
    return call.finding(wording.missing_return(backward.title, needed), *where)


def _is_bare_return(method: MethodCode, line: int) -> bool:
    return any(isinstance(node, ast.Return) and not node.value for node in source.statements_on(method.path, line))


def _is_placeholder(method: MethodCode, line: int) -> bool:
    match source.statements_on(method.path, line):
        case [*_, ast.Pass()]:
            return True
        case [*_, ast.Expr(value=ast.Constant(value=value))]:
            return value is ...
    return False


def _nested(call: Call, entries: Sequence[type], slot: int, needed: int) -> Finding:
    name = call.function.parameter(slot)
    advice = "take the tensor out of it, as in `(grad,) = ...`, or remove a stray comma where it is made"
    if slot < len(call.argument_types) and issubclass(call.argument_types[slot], list | tuple):
        advice = f"pass `*{name}` to apply and spread these too; or decorate the class with `@autograd_lint.nested`"
    elif len(entries) < needed:
        advice = "spread it with a star, as in `return None, *grads`"
    words = wording.nested_gradient(call.function.backward.title, a(entries[slot]), f"the gradient of `{name}`", advice)
    return call.finding(words, *places(call, slot))


def _too_few(call: Call, entries: Sequence[type], needed: int) -> Finding:
    function, skipped = call.function, _skipped_slots(call, entries, needed)
    last = [function.parameter(index) for index in range(len(entries) + len(skipped), needed)]
    given = wording.arguments_given(needed, operator=function.is_operator)
    if function.has_setup:
        given = f"forward takes {plural(needed, 'argument')}"
    words = wording.too_few_gradients(function.backward.title, len(entries), given, skipped + last)
    if skipped:
        advice = f"insert `None` in the place of {listing(skipped)}"
        words = words._replace(help=f"{advice}; add an entry for {listing(last)}" if last else advice)
    return _with_table(call, needed, words, [*places(call), *locations.definition(function.forward, "the parameters")])


def _skipped_slots(call: Call, entries: Sequence[type], needed: int) -> list[str]:
    """Return the arguments that are no tensors, if a None for each would bring every gradient to a tensor's slot."""
    types, skipped = call.argument_types[:needed], list[int]()
    for index, kind in enumerate(entries):
        while issubclass(kind, Tensor) and (slot := index + len(skipped)) < len(types):
            if types[slot] is _NONE or issubclass(types[slot], Tensor | list | tuple):
                break
            skipped.append(slot)
    return list(map(call.function.parameter, skipped)) if len(entries) + len(skipped) <= len(types) else []


def _too_many(call: Call, entries: Sequence[type], needed: int, severity: Severity) -> Finding:
    function, title = call.function, call.function.backward.title
    given = wording.arguments_given(needed, operator=function.is_operator)
    if dropped := dropped_defaults(call, needed):
        given = f"autograd is given {plural(needed, 'argument')}{dropped}"
    words = wording.surplus_nones(title, len(entries) - needed, given, severity)
    if surplus := [index for index in range(needed, len(entries)) if entries[index] is not _NONE]:
        words = wording.too_many_gradients(title, a(entries[surplus[0]]), surplus[0], given)
    if dropped:
        words = words._replace(help="return None for it, unless `ctx.needs_input_grad` has a flag for it that is set")
    return _with_table(call, needed, words, [*places(call), *locations.definition(function.forward, "the parameters")])


def _with_table(call: Call, needed: int, words: Wording, where: list[Location]) -> Finding:
    assert call.returned is not None
    cells = ["None" if kind is _NONE else kind.__name__ for kind in call.returned.entries]
    match _statements(call.function.backward, call.returned):
        case [only] if only.slots and len(only.slots) == len(cells):
            cells = [slot.text or cell for slot, cell in zip(only.slots, cells, strict=True)]
        case [only] if call.returned.whole is Tensor and not only.slots:
            cells = [only.text or "Tensor"]
    table = wording.slot_table([call.function.parameter(index) for index in range(needed)], cells)
    return replace(call.finding(words, *where), table=table)


def tensor_inputs(call: Call) -> list[int]:
    """Return the positions of the tensor arguments, which are all that next_functions and torch's errors count."""
    return [index for index, kind in enumerate(call.argument_types) if issubclass(kind, Tensor)]


def _mismatch(call: Call, returned: RawResult, text: str) -> Finding | None:
    """Explain a shape, device or dtype that torch has rejected, if this call is the one that returned it."""
    match = re.search(r"returned an invalid gradient at index (\d+) - (.*)", text)
    for number, index in enumerate(tensor_inputs(call)):
        given, got = call.argument_metadata.get(index), returned.metadata.get(index)
        if given is None or got is None:
            continue
        if "isFloatingType(grad.scalar_type())" in text and got[0].is_complex and given[0].is_floating_point:
            problem, detail, advice = "a complex gradient", "which is real", "return its `.real` part"
        elif match and number == int(match[1]) and (got != given or got[1] is None or "got [" not in text):
            problem, detail, advice = _described(match[2])
        else:
            continue
        name = f"`{call.name_of(index)}`" if call.function.mapped else "an input"
        message = f"{call.function.backward.title} returns {problem} for {name}, {detail}"
        return call.finding(Wording("AGL111", message, advice), *places(call, call.slot_of(index)))
    return None


def _described(complaint: str) -> tuple[str, str, str]:
    if match := re.search(r"got \[(.*?)\] but expected shape compatible with \[(.*?)\]", complaint):
        got, expected = match[1], match[2]
        advice = "return the input's shape: sum over what forward broadcast, and check the order of the entries"
        if got.split(", ")[::-1] == expected.split(", "):
            advice = "it is transposed; return the input's shape"
        elif len(got.split()) < len(expected.split()):
            advice = "return the input's shape: expand over what forward reduced, and check the order of the entries"
        return f"a gradient of shape [{got}]", f"which has shape [{expected}]", advice
    if match := re.search(r"expected (?:type|device) (.*?) but got (.*)", complaint):
        advice = "make it from the incoming gradient, as in `grad.new_zeros(...)`, or move it with `.to(...)`"
        return f"a gradient on {match[2]}", f"which is on {match[1]}", advice
    return "a gradient", f"which torch rejects: {complaint}", "return a tensor like the input"
