"""These checks look at what the caller does with the outputs of apply."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from torch.autograd.function import BackwardCFunction

from autograd_lint.evidence import bytecode, locations, source
from autograd_lint.evidence.bytecode import CodeSite, Op
from autograd_lint.evidence.diagnosis import finding, worded
from autograd_lint.evidence.tracebacks import ErrorInfo, NamedValue
from autograd_lint.findings import Finding
from autograd_lint.rules import wording
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.call import Call, record_of
from autograd_lint.runtime.capture.events import BackwardEvent, ForwardEvent
from autograd_lint.runtime.checks.escaped_errors import functions_in
from autograd_lint.runtime.checks.registry import DeferredFinding, after, error_escaping
from autograd_lint.runtime.checks.saved_errors import TUPLE_FOR_TENSOR, WRONG_LENGTH
from autograd_lint.tensors.containers import tensors_inside
from autograd_lint.tensors.predicates import PLAIN, aliases, is_tensor
from autograd_lint.tensors.weak_refs import WeakTensorRef
from autograd_lint.text import plural
from autograd_lint.torch_compat import internals
from autograd_lint.torch_compat.functions import Origin


@error_escaping("AGL314")
def tuple_as_tensor(escaped: ErrorInfo) -> Finding | None:
    if not escaped.says(TUPLE_FOR_TENSOR, (TypeError, AttributeError)):
        return None
    for name, value, indexed in [*escaped.values(), NamedValue("", getattr(escaped.error, "obj", None), False)]:
        # Within backward, such a tuple is the saved one.
        if not indexed and (call := _call_that_gave(value)) and not escaped.within(call.function.backward.code):
            words = wording.output_count(
                call.function.name, len(value), f"uses {f'`{name}`' if name else 'it'} as a tensor"
            )
            places = [*call.called(), *locations.at(escaped.deepest_site, "used here")]
            return worded(words, [*places, *locations.returns(call.function.forward, "the outputs")[:2]])
    return None


def _call_that_gave(value: Any) -> Call | None:
    nodes = [entry.grad_fn for entry in value if is_tensor(entry)] if type(value) is tuple else []
    calls = [record_of(node) for node in nodes if isinstance(node, BackwardCFunction)]
    call = calls[0] if calls else None
    is_whole = call is not None and len(call.output_ids) == len(value) > 1 and len(set(calls)) == 1
    return call if call and is_whole and call.function.origin is Origin.PLAIN else None


@error_escaping("AGL314")
def wrong_number_unpacked(escaped: ErrorInfo) -> Finding | None:
    match, site = escaped.says(rf"{WRONG_LENGTH}(, got (\d+))?", ValueError), escaped.deepest_site
    if (
        not match
        or site is None
        or bytecode.instruction_at(site).kind != Op.UNPACK
        or not (operands := bytecode.operands(site))
    ):
        return None
    misuse, source_name = f"unpacks {match[1] or ''}{plural(int(match[2]), 'value')}", ".".join(operands[0].chain)
    values = [named.value for named in escaped.values() if named.name == source_name]
    if values and len(operands) == 1 and (call := _call_that_gave(values[0])):
        if escaped.within(call.function.backward.code):
            return None
        function, counts = call.function, {len(values[0])}
    elif operands[0].chain[-1] == "apply" or (values and getattr(values[0], "__name__", "") == "apply"):
        if not (found := next(functions_in(escaped), None)):
            return None
        function = found[1]
        # Unpacking a lone tensor splits it, and is no matter of this rule.
        counts = {len(statement.slots or ()) for statement in source.returns(function.forward)} - {0, 1, int(match[2])}
        counts &= {int(match[4])} if match[4] else counts
    else:
        return None
    if len(counts) != 1:
        return None
    places = [*locations.at(site), *locations.returns(function.forward, "the outputs")[:2]]
    return worded(wording.output_count(function.name, counts.pop(), misuse), places)


@after(ForwardEvent, "AGL412", verifying=True)
def result_discarded(forward: ForwardEvent) -> Iterator[DeferredFinding]:
    if forward.call.recording and (site := forward.call.site) is not None and not forward.edited:
        yield DeferredFinding(partial(_discarded, site), site)


def _discarded(site: CodeSite) -> Finding | None:
    """Report a discarded result, if the linter proves that forward has no effect of its own."""
    instruction = bytecode.instruction_at(site)
    following = next(
        (
            other
            for other in bytecode.instructions(site[0])
            if other.offset > instruction.offset and "CALL" not in other.kind
        ),
        instruction,
    )
    proven = source.static_findings(site[0].co_filename, "AGL412") if following.kind == "POP_TOP" else []
    return next(
        (
            finding("AGL412", found.message, locations.at(site), found.help)
            for found in proven
            if found.line == instruction.line
        ),
        None,
    )


@after(
    ForwardEvent, "AGL505", needs=lambda forward: forward.returns_objects or forward.call.function.forward.leaves_torch
)
def note_hidden_aliases(forward: ForwardEvent) -> None:
    call = forward.call
    if not call.recording or not call.function.direct:
        return
    for output in forward.outputs:
        # A wrapper subclass has a version counter of its own, and the memory of the tensors inside it.
        inside = tensors_inside(output) if is_tensor(output) and type(output) not in PLAIN else ()
        starts = {internals.start_of(output), *(internals.start_of(inner) for _, inner in inside)} - {0}
        for position, given in enumerate(forward.given):
            if internals.start_of(given) in starts and not aliases(output, given):
                call.hidden_aliases += ((position, WeakTensorRef(given), WeakTensorRef(output)),)


@after(BackwardEvent, "AGL505", needs=lambda backward: backward.call.hidden_aliases)
def hidden_alias_edited(backward: BackwardEvent) -> Iterator[DeferredFinding]:
    for position, given, output in backward.call.hidden_aliases:
        # Where autograd knows that they share memory, as after `detach`, an edit moves both versions.
        input_edited, output_edited = given.edited() is not None, output.edited() is not None
        if input_edited != output_edited and given.get() is not None and output.get() is not None:
            yield DeferredFinding(partial(_hidden_alias, backward.call, position, input_edited), position)


def _hidden_alias(call: Call, position: int, input_edited: bool) -> Finding:
    forward, name = call.function.forward, f"`{call.name_of(position)}`"
    edited, other = (name, "the output") if input_edited else ("the output", name)
    message = (
        f"{forward.title} returns a tensor on the memory of {name}, which autograd cannot see; "
        f"{edited} was then edited in place, which changed {other} too, for every backward that has saved it"
    )
    return call.finding(
        Wording("AGL505", message, "return a `.clone()` of it"), *locations.returns(forward, "returned here")
    )
