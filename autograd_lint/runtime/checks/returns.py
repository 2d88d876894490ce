"""Why torch rejected what backward or jvp returned. torch judges; this only explains."""

import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from torch import Tensor

from autograd_lint.findings import Finding
from autograd_lint.runtime import bytecode, graph, source, spots
from autograd_lint.runtime.call import Call, Returned
from autograd_lint.runtime.diagnosis import a, counted, finding, quoted
from autograd_lint.runtime.subject import Method

if TYPE_CHECKING:
    from autograd_lint.static.outline import ReturnOutline

_NONE = type(None)
# How torch says that the number or the types of the entries are wrong.
MALFORMED = (
    r"incorrect number of gradients|expected Variable or None|gradient different than None at position"
    r"|non-None gradient for an input that was not passed|same structure as the inputs"
)
_MISMATCH = re.compile(r"returned an invalid gradient at index (\d+) - (.*)")


def statements(method: Method, returned: Returned) -> "list[ReturnOutline]":
    """The return statements that can have given this result; just one, where the frame was seen."""
    outline = source.outline(method)
    every = list(outline.returns) if outline else []
    fitting = [statement for statement in every if _fits(statement, returned)] or every
    line = returned.site and bytecode.step_at(returned.site).line
    return [statement for statement in fitting if statement.line == line] or fitting


def _fits(statement: "ReturnOutline", returned: Returned) -> bool:
    if statement.implicit:
        return returned.whole is _NONE
    if statement.slots is None:
        return True
    if len(statement.slots) != len(returned.entries):
        return False
    pairs = zip(statement.slots, returned.entries, strict=True)
    return all(kind is _NONE for slot, kind in pairs if slot.is_none)


def places(
    call: Call, slot: int | None = None, method: Method | None = None, note: str = "or returned here"
) -> list[spots.Spot]:
    """The return statement, then where one of its entries was made, then the call of apply."""
    method = method or call.subject.backward
    returned = call.returned or Returned(tuple, (), None)
    found = statements(method, returned)
    first = spots.on_lines(method, [statement.line for statement in found[:3]], note)
    made: list[int] = []
    if slot is not None and found and found[0].slots and slot < len(found[0].slots):
        made = list(found[0].slots[slot].made_at[:2])
    first = first or spots.at(returned.site, note) or spots.returns(method, note)[:3]
    return [*first, *spots.on_lines(method, made, "made here"), *spots.called(call)]


def malformed(call: Call, needed: int) -> Finding | None:
    """`needed` is the number of arguments, as the user counts them."""
    return None if call.returned is None else next(_malformations(call, call.returned, needed), None)


def _malformations(call: Call, returned: Returned, needed: int) -> Iterator[Finding]:
    subject, entries = call.subject, returned.entries
    title = subject.backward.title
    takes_lists = subject.kind == "operator with lists"
    if returned.whole is _NONE and (missing := missing_return(call, needed)):
        yield missing
    if subject.backward.code.co_flags & inspect.CO_GENERATOR:
        where = [*spots.definition(subject.backward), *spots.called(call)]
        yield finding("AGL103", f"{title} is a generator, so it returns no gradients", where, "return a tuple of them")
    if issubclass(returned.whole, list | dict | Iterator) and not (takes_lists and needed == 1):
        what = a(returned.whole) + (f" of {returned.length}" if returned.length is not None else "")
        message = f"{title} returns {what}, which torch counts as one gradient; only a tuple has one for each input"
        advice = (
            "return a tuple, in the order of the inputs"
            if issubclass(returned.whole, dict)
            else "return `tuple(...)` of it"
        )
        yield finding("AGL103", message, places(call, 0), advice)
    for slot, kind in enumerate(entries):
        if issubclass(kind, tuple | list | Iterator) and not takes_lists:
            yield _nested(call, slot, needed)
    if len(entries) < needed:
        yield _too_few(call, entries, needed)
    if any(kind is not _NONE for kind in entries[needed:]) or (subject.is_operator and len(entries) > needed):
        yield too_many(call, entries, needed)
    if takes_lists:
        message = f"{title} returns gradients in another structure than the operator's arguments"
        yield finding("AGL104", message, places(call), "return a list of the same length for each list of tensors")
    for slot, kind in enumerate(entries[:needed]):
        name = subject.parameter(slot)
        if kind is not _NONE and not issubclass(kind, Tensor):
            message = f"{title} returns {a(kind)} for `{name}`, but a gradient is a tensor or None"
            yield finding("AGL106", message, places(call, slot), _for_a_non_tensor(kind, name))
        elif kind is not _NONE and call.argument_types and not issubclass(call.argument_types[slot], Tensor):
            given = a(call.argument_types[slot])
            message = f"{title} returns a gradient for `{name}`, which in this call is {given}, not a tensor"
            advice = f"return `None` for `{name}`" + (f" unless `ctx.needs_input_grad[{slot}]`" * (given == "None"))
            yield _with_table(finding("AGL107", message, places(call, slot), advice), call, needed)


def _for_a_non_tensor(kind: type, name: str) -> str:
    if kind.__module__ == "numpy":
        return "convert it with `torch.from_numpy(...)` or `torch.as_tensor(...)`"
    if issubclass(kind, BuiltinFunctionType | FunctionType | MethodType):
        return "call it: the parentheses are missing"
    return f"return `None` for `{name}` if it has no gradient, or else a tensor of its shape"


def missing_return(call: Call, needed: int) -> Finding | None:
    """backward gave None. Was that because it ran off its end?"""
    backward = call.subject.backward
    found = statements(backward, call.returned or Returned(_NONE, (_NONE,), None))
    # With one input, a bare `return` may well mean None.
    implicit = [s.line for s in found if s.implicit or (needed > 1 and _code_on(backward, s.line) == "return")]
    # Another return that may have given the None leaves the matter open.
    explicit = any(s.line not in implicit and s.may_be_none for s in found)
    if found and (not implicit or explicit):
        return None
    if not found and (needed == 1 or not bytecode.returns_only_none(backward.code)):
        return None
    if needed == 1 and _code_on(backward, implicit[0]) in ("pass", "..."):
        return None
    names = quoted([call.subject.parameter(index) for index in range(needed)])
    message = f"{backward.title} ends without returning a value, so there is no gradient for {names}"
    where = [*spots.on_lines(backward, implicit), *spots.definition(backward, "the method"), *spots.called(call)]
    return finding("AGL105", message, where, "return one gradient for each input; write `return None` if none is meant")


def _code_on(method: Method, line: int) -> str:
    return source.line_of(method.path, line).partition("#")[0].strip()


def _nested(call: Call, slot: int, needed: int) -> Finding:
    assert call.returned is not None
    entries = call.returned.entries
    name = call.subject.parameter(slot)
    message = f"{call.subject.backward.title} returns {a(entries[slot])} in the slot of `{name}`, where one tensor goes"
    advice = (
        "spread it with a star, as in `return None, *grads`"
        if len(entries) < needed
        else "take the tensor out of it, as in `(grad,) = ...`, or remove a stray comma where it is made"
    )
    if slot < len(call.argument_types) and issubclass(call.argument_types[slot], list | tuple):
        advice = f"pass `*{name}` to apply and spread these too; or decorate the class with `@autograd_lint.nested`"
    return finding("AGL104", message, places(call, slot), advice)


def _too_few(call: Call, entries: Sequence[type], needed: int) -> Finding:
    subject = call.subject
    skipped = _skipped_slots(call, entries, needed)
    last = [subject.parameter(index) for index in range(len(entries) + len(skipped), needed)]
    given = "the operator is given" if subject.is_operator else "apply is given"
    if subject.has_setup:
        given = "forward takes"
    message = (
        f"{subject.backward.title} returns {counted(len(entries), 'gradient')}, but {given} "
        f"{counted(needed, 'argument')}; none is returned for {quoted(skipped + last)}"
    )
    where = [*places(call), *spots.definition(subject.forward, "the parameters")]
    steps = [f"insert `None` in the place of {quoted(skipped)}"] if skipped else []
    steps += [f"add an entry for {quoted(last)}: `None`, if there is no gradient"] if last else []
    return _with_table(finding("AGL101", message, where, "; ".join(steps)), call, needed)


def _skipped_slots(call: Call, entries: Sequence[type], needed: int) -> list[str]:
    """The arguments that are no tensors, if a None for each would bring every gradient to a tensor's slot."""
    types, skipped = call.argument_types[:needed], list[int]()
    for index, kind in enumerate(entries):
        while issubclass(kind, Tensor) and (slot := index + len(skipped)) < len(types):
            if types[slot] is _NONE or issubclass(types[slot], Tensor | list | tuple):
                break
            skipped.append(slot)
    return list(map(call.subject.parameter, skipped)) if len(entries) + len(skipped) <= len(types) else []


def too_many(call: Call, entries: Sequence[type], needed: int, tolerated: bool = False) -> Finding:
    subject = call.subject
    message = f"{subject.backward.title} returns {counted(len(entries), 'gradient')} for {counted(needed, 'argument')}"
    advice = "return exactly one entry for each argument, in order"
    if dropped := dropped_defaults(call, needed):
        message += dropped
        advice = "return None for it, unless `ctx.needs_input_grad` has a flag for it and that is set"
    elif tolerated:
        message += ", which torch rejects from 2.14"
    elif entries[0] is _NONE and len(entries) == needed + 1 and not subject.is_operator:
        advice += "; ctx has none"
    where = [*places(call), *spots.definition(subject.forward, "the parameters")]
    return _with_table(finding("AGL102", message, where, advice, "warning" if tolerated else None), call, needed)


def dropped_defaults(call: Call, count: int) -> str:
    """The end of a sentence, if an operator has more arguments than the `count` that autograd was given."""
    if not (names := call.subject.operator_arguments[count:]):
        return ""
    return f": the dispatcher has dropped {quoted(names)}, as it does a last argument that equals its default"


def _with_table(found: Finding, call: Call, needed: int) -> Finding:
    assert call.returned is not None
    cells = ["None" if kind is _NONE else kind.__name__ for kind in call.returned.entries]
    candidates = statements(call.subject.backward, call.returned)
    if len(candidates) == 1:
        texts = [slot.text for slot in candidates[0].slots or ()] or [candidates[0].text] * (
            call.returned.whole is Tensor
        )
        if len(texts) == len(cells):
            cells = [text if 0 < len(text) <= 24 else cell for text, cell in zip(texts, cells, strict=True)]
    width = max(needed, len(cells))
    names = [call.subject.parameter(index) if index < needed else "(none)" for index in range(width)]
    table = (("input", *names), ("returns", *cells, *["(missing)"] * (width - len(cells))))
    return replace(found, table=table) if width <= 16 else found


def _tensor_inputs(call: Call) -> list[int]:
    """torch's shape errors and next_functions count only these."""
    return [index for index, kind in enumerate(call.argument_types) if issubclass(kind, Tensor)]


def is_leaf(call: Call, ctx: Any, index: int) -> bool:
    """Of an input that requires a gradient."""
    edges = dict(zip(_tensor_inputs(call), ctx.next_functions, strict=False))
    return index not in edges or bool(graph.leaves([edges[index][0]]))


def is_wanted(call: Call, ctx: Any, index: int) -> bool:
    """Of an input that requires a gradient, which a pass with `inputs=` may still have no use for."""
    edges = dict(zip(_tensor_inputs(call), ctx.next_functions, strict=False))
    return index not in edges or graph.is_wanted(edges[index][0])


def complex_for_real(call: Call, ctx: Any, entries: dict[int, Any]) -> tuple[int, ...]:
    """The slots with a complex gradient, but for those whose input is known to be complex too."""
    slots = [index for index, entry in entries.items() if entry is not None and entry.dtype.is_complex]
    edges = dict(zip(_tensor_inputs(call), ctx.next_functions, strict=False)) if len(slots) > 1 else {}
    return tuple(index for index in slots if index not in edges or not graph.is_complex(*edges[index]))


def mismatch(call: Call, text: str) -> Finding | None:
    """A shape, device or dtype that torch rejects."""
    if "isFloatingType(grad.scalar_type())" in text and call.complex_slots:
        index, problem, advice = call.complex_slots[0], "a complex gradient", "return its `.real` part"
        detail = "which is real"
    elif (match := _MISMATCH.search(text)) and call.argument_types:
        inputs = _tensor_inputs(call)
        if int(match[1]) >= len(inputs) or not _misfits(call, index := inputs[int(match[1])]):
            return None
        problem, detail, advice = _described(match[2])
    else:
        return None
    name = f"`{call.name_of(index)}`" if call.subject.mapped else "an input"
    message = f"{call.subject.backward.title} returns {problem} for {name}, {detail}"
    return finding("AGL111", message, places(call, call.slot_of(index)), advice)


def _misfits(call: Call, index: int) -> bool:
    """Another call of the same Function may have returned a sound gradient on another thread."""
    given, returned = call.argument_placements[index : index + 1], call.result_placements[index : index + 1]
    return given != returned or None in given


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


def tangents(call: Call, returned: Returned) -> Finding | None:
    """What jvp gave back does not fit the outputs."""
    jvp, expected, got = call.subject.jvp, len(call.output_ids), len(returned.entries)
    where = [*places(call, method=jvp), *spots.returns(call.subject.forward, "the outputs")[:1]]
    advice = "return a tuple with exactly one tangent for each output; `torch.zeros_like(...)` where it is zero"
    if returned.whole is _NONE:
        return finding("AGL105", f"{jvp.title} returns no tangent", where, advice)
    if issubclass(returned.whole, list):
        return finding("AGL103", f"{jvp.title} returns a list, which torch counts as one tangent", where, advice)
    if got != expected:
        message = f"{jvp.title} returns {counted(got, 'tangent')}, but forward returns {counted(expected, 'output')}"
        return finding("AGL102" if got > expected else "AGL101", message, where, advice)
    for output, (kind, given) in enumerate(zip(returned.entries, call.output_types, strict=True), 1):
        if issubclass(given, Tensor) and not issubclass(kind, Tensor):
            message = f"{jvp.title} returns {a(kind)} for output {output}, but its tangent is a tensor"
            return finding("AGL106", message, where, advice)
    return None
