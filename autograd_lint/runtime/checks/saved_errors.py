"""These checks find faults in how backward or jvp reads saved_tensors and needs_input_grad."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from autograd_lint.evidence import bytecode, locations, source
from autograd_lint.evidence.tracebacks import NamedValue, TracebackEntry
from autograd_lint.findings import Finding, Location
from autograd_lint.rules import torch_names, wording
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.call import Call
from autograd_lint.runtime.capture.events import BackwardEvent
from autograd_lint.runtime.checks import grad_mode
from autograd_lint.runtime.checks.context import replaced_call
from autograd_lint.runtime.checks.raised import MethodError
from autograd_lint.runtime.checks.registry import DERIVATIVES, METHODS, DeferredFinding, after, error_in
from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.text import listing, plural

# How Python and torch say that they met a tuple in place of a tensor.
TUPLE_FOR_TENSOR = (
    r"\b(tuple|list)\b|only integer tensors of a single element|can't multiply sequence|only one element tensors"
)
WRONG_LENGTH = r"values to unpack \(expected (at least )?(\d+)"


def _saved_tuples(raised: MethodError, failure: TracebackEntry) -> list[NamedValue]:
    """Return the names in the failing expression that stand for ctx.saved_tensors, or a slice or multiple of it."""
    whole = bytecode.bound_whole(failure.frame.f_code, "saved_tensors")
    unpacked = set(raised.call.unpacked_ids or ())
    found = [
        named
        for named in failure.values()
        if type(named.value) in (tuple, list)
        and (named.name in whole or (any(map(is_tensor, named.value)) and set(map(id, named.value)) <= unpacked))
    ]
    direct = [operand for operand in bytecode.operands(failure.site) if "saved_tensors" in operand.chain[1:]]
    return found + [NamedValue(f"{operand.chain[0]}.saved_tensors", None, operand.indexed) for operand in direct]


@error_in(METHODS, "AGL204")
def tuple_called(raised: MethodError) -> Finding | None:
    for name, index in (("saved_tensors", ""), ("needs_input_grad", "[index]")):
        if raised.says("'tuple' object is not callable", TypeError) and raised.mentions(name):
            words = wording.tuple_called(raised.method.title, f"{raised.method.ctx_name}.{name}", index)
            return raised.call.finding(words, *raised.failed())
    return None


@error_in(DERIVATIVES, "AGL208")
def read_twice(raised: MethodError) -> Finding | None:
    reads = raised.call.running.reads
    match = raised.says(r"(already unpacked once)|can only be accessed once|clear_saved_tensors_on_access")
    if not match or len(reads) < 2:
        return None
    words = wording.saved_read_twice(raised.method.title, in_loop=reads[0] == reads[-1], clears_saved=not match[1])
    return raised.call.finding(words, *locations.at(reads[-1]), *locations.at(reads[0], "first read here"))


@error_in(METHODS, "AGL215")
def flag_index(raised: MethodError) -> Finding | None:
    failure, call = raised.deepest, raised.call
    unpacking = raised.says(WRONG_LENGTH, ValueError)
    if failure is None or not (unpacking or raised.says("tuple index out of range", IndexError)):
        return None
    chain = bytecode.subscripted(failure.site)
    flags = ("needs_input_grad", *bytecode.bound_whole(failure.frame.f_code, "needs_input_grad"))
    if not chain or chain[-1] not in flags:
        return None
    count = len(call.layout.inputs) if call.layout else len(raised.ctx.needs_input_grad) - call.function.hidden
    words = wording.flag_count(raised.method.title, _demand(unpacking), count)
    advice = f"{words.help}: {listing([call.function.parameter(index) for index in range(count)])}"
    if dropped := dropped_defaults(call, count):
        advice = "test `len(ctx.needs_input_grad)` before reading its flag, or remove the default"
    return call.finding(Wording(words.code, words.message + dropped, advice), *raised.failed())


def _demand(unpacking: re.Match[str] | None) -> str:
    return f"unpacks {unpacking[1] or ''}{plural(int(unpacking[2]), 'value')}" if unpacking else "indexes past the end"


def dropped_defaults(call: Call, count: int) -> str:
    """Return the end of a sentence, if an operator has more arguments than the `count` that autograd was given."""
    if not (names := call.function.operator_arguments[count:]):
        return ""
    return f": the dispatcher has dropped {listing(names)}, as it does a last argument that equals its default"


@error_in(["forward", "setup"], "AGL205")
def read_too_early(raised: MethodError) -> Finding | None:
    empty = raised.says(r"to unpack \(expected .*got 0\)|tuple index out of range", (ValueError, IndexError))
    if not empty or not raised.mentions("saved_tensors"):
        return None
    return raised.call.finding(wording.saved_read_too_early(raised.method.title), *raised.failed())


@error_in(DERIVATIVES, "AGL202", "AGL205", "AGL207", "AGL408")
def wrong_count(raised: MethodError) -> Finding | None:
    call, failure = raised.call, raised.deepest
    if call.unpacked_ids is None or failure is None:
        return None
    unpacking = raised.says(WRONG_LENGTH, ValueError)
    unbindable = raised.says(r"\(\) (takes .* positional|missing \d+ required positional)", TypeError)
    spread = unbindable and bytecode.instruction_at(failure.site).kind == "CALL_FUNCTION_EX"
    if not (unpacking or spread or raised.says("tuple index out of range", IndexError)):
        return None
    target = ".".join(bytecode.subscripted(failure.site))
    if not any(named.name == target or not target for named in _saved_tuples(raised, failure)):
        return None
    if not call.unpacked_ids:
        return _never_saved(raised)
    saving = "save_for_forward" if raised.method is call.function.jvp else "save_for_backward"
    if saving in call.discarded:
        return replaced_call(call, saving, *raised.failed("too few arrive here"))
    demand = "calls a function that expects another number" if spread else _demand(unpacking)
    supply = f"ctx.{saving} was given {plural(len(call.unpacked_ids), 'tensor')}"
    words, saved = wording.saved_count(raised.method.title, demand, supply), call.saved(saving)
    names = source.ctx_call_arguments(call.function.filler, saved[0].line) if saved else ()
    if spread:
        words = words._replace(help="unpack it by name, and pass what the function takes")
    elif names and all(map(str.isidentifier, names)):
        targets = ", ".join(names) if len(names) > 1 else f"({names[0]},)"
        unpacking_them = f"{targets} = {raised.method.ctx_name}.saved_tensors"
        words = words._replace(help=f"write `{unpacking_them}`, or save what is missing")
    bound = locations.at(raised.method.binds_saved.get(target), "the whole tuple")
    return call.finding(words, *raised.failed(), *bound, *saved)


def _never_saved(raised: MethodError) -> Finding:
    call, filler = raised.call, raised.call.function.filler
    saving, other = torch_names.SAVING_METHODS
    if raised.method is call.function.jvp:
        saving, other = other, saving
    failed, skipped = raised.failed("read here"), locations.reads(filler, saving, "not reached")
    if assigned := locations.stored(filler, saving):
        return call.finding(wording.save_assigned(call.function.name, saving), *assigned, *failed)
    pairs = pairwise(bytecode.instructions(filler.code))
    on_class = [
        instruction.line
        for owner, instruction in pairs
        if (owner.value, instruction.value) == (call.function.name, saving)
    ]
    if astray := locations.on_lines(filler, on_class, "not reached"):
        message = f"{filler.title} calls {saving} on the class, so nothing is saved"
        return call.finding(Wording("AGL205", message, f"write `{filler.ctx_name}.{saving}(...)`"), *astray, *failed)
    where = filler.title if filler.defined else "setup_context"
    words = wording.never_saved(raised.method.title, where, saving, on_some_paths=bool(skipped))
    if skipped:
        advice = "save on every path that backward follows; test `ctx.needs_input_grad` to learn whether it will"
        cause = grad_mode.cause(call, f"this call did not reach ctx.{saving}", failed)
        return cause or call.finding(words._replace(help=advice), *failed, *skipped[:2])
    return call.finding(words, *failed, *(call.saved(other) or locations.definition(filler, "nothing is saved here")))


@error_in([*DERIVATIVES, "inner"], "AGL201", "AGL205", "AGL408")
def not_unpacked(raised: MethodError) -> Finding | None:
    call, method = raised.call, raised.method
    if call.unpacked_ids is None or raised.deepest is None:
        return None
    # These take a tuple, so something else is wrong with a call of them.
    joining = raised.says(r"^\w*(cat|concat|concatenate|stack)\(\)")
    if joining or not raised.says(TUPLE_FOR_TENSOR, (TypeError, AttributeError, RuntimeError, ValueError)):
        return None
    misused = [named for named in _saved_tuples(raised, raised.deepest) if not named.indexed]
    # A string or a tuple of indices shows that the tuple was taken for a tensor even where it is indexed.
    if not misused and raised.says("tuple indices must be"):
        misused = _saved_tuples(raised, raised.deepest)
    if not misused:
        return None
    if not call.unpacked_ids:
        return _never_saved(raised)
    name, failed = misused[0].name, raised.failed("used here")
    if type(misused[0].value) is list:
        message = f"{method.title} uses `{name}` as a tensor, but it is a list made from ctx.saved_tensors"
        words = Wording("AGL201", message, f"take the tensor out of it: `{name}[0]`")
        return call.finding(words, *locations.bound(method, name)[:1], *failed)
    bindings = method.binds_saved
    # A helper knows it by another name, and so does what is made from it.
    own = [named.name for named in _saved_tuples(raised, raised.failure or raised.deepest) if named.name in bindings]
    if "." not in name and name not in bindings:
        name = next(iter([*own, *bindings]), name)
    binding = locations.at(bindings.get(name)) or locations.bound(method, name)[:1]
    saved = f"{method.ctx_name}.saved_tensors"
    words = wording.saved_as_tensor(method.title, "" if "." in name else name, len(call.unpacked_ids), saved)
    if "." not in name and name not in bindings:
        words = words._replace(message=f"{method.title} uses `{name}` as a tensor, but it is a tuple cut from {saved}")
    return call.finding(words, *binding, *failed)


@after(BackwardEvent, "AGL201", needs=lambda backward: backward.call.function.backward.binds_saved)
def silent_tuple(backward: BackwardEvent) -> Iterator[DeferredFinding]:
    """Report a tuple of one saved tensor that is used as a tensor and raises nothing, as in `mask == 0`."""
    if backward.wanted and len(backward.call.unpacked_ids or ()) == 1 and backward.call.function.mapped:
        yield DeferredFinding(partial(saved_as_tensor, backward.call))


def saved_as_tensor(call: Call) -> Finding | None:
    backward = call.function.backward
    bindings = backward.binds_saved
    if len(call.unpacked_ids or ()) != 1 or not bindings or not (proven := source.static_finding(backward, "AGL201")):
        return None
    name, site = next(iter(bindings.items()))
    words = wording.saved_as_tensor(backward.title, name, 1, f"{backward.ctx_name}.saved_tensors")
    related = [Location(place.path, place.line, place.message) for place in proven.related]
    return call.finding(words._replace(severity=proven.severity), *locations.at(site), *related[:3])
