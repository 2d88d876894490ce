"""Exceptions from backward or jvp that come of how it reads saved_tensors and needs_input_grad."""

from autograd_lint.findings import Finding
from autograd_lint.runtime import bytecode, source, spots
from autograd_lint.runtime.checks import grad_mode, returns
from autograd_lint.runtime.checks.context import replaced_call
from autograd_lint.runtime.checks.edits import saved_mutation
from autograd_lint.runtime.diagnosis import counted, finding, quoted
from autograd_lint.runtime.evidence import Failure, Named, Raised
from autograd_lint.runtime.tensors import is_tensor

# How Python and torch say that they met a tuple in place of a tensor.
TUPLE_FOR_TENSOR = (
    r"\b(tuple|list)\b|only integer tensors of a single element|can't multiply sequence|only one element tensors"
)
WRONG_LENGTH = r"values to unpack \(expected (at least )?(\d+)"


def explain(raised: Raised) -> Finding | None:
    checks = (
        _called,
        _read_twice,
        _edited_earlier,
        _flag_index,
        _read_too_early,
        _count,
        not_unpacked,
    )
    return next(filter(None, (check(raised) for check in checks)), None) if raised.deepest else None


def _saved_tuples(raised: Raised, failure: Failure) -> list[Named]:
    """The names in the failing expression that stand for ctx.saved_tensors, or a slice or multiple of it."""
    whole = bytecode.bound_whole(failure.frame.f_code, "saved_tensors")
    unpacked = set(raised.call.unpacked_ids or ())
    found = [
        named
        for named in failure.values()
        if type(named.value) in (tuple, list)
        and (named.name in whole or (any(map(is_tensor, named.value)) and set(map(id, named.value)) <= unpacked))
    ]
    direct = [operand for operand in bytecode.operands(failure.site) if "saved_tensors" in operand.chain[1:]]
    return found + [Named(f"{operand.chain[0]}.saved_tensors", None, operand.indexed) for operand in direct]


def _called(raised: Raised) -> Finding | None:
    assert raised.deepest is not None
    if raised.says("'tuple' object is not callable", TypeError):
        ctx = raised.method.ctx_name
        for name, advice in (("saved_tensors", ""), ("needs_input_grad", "[index]")):
            if raised.deepest.mentions(name):
                message = f"{raised.method.title} calls ctx.{name}, which is a tuple"
                places = [*raised.failed(), *spots.called(raised.call)]
                return finding("AGL204", message, places, f"write `{ctx}.{name}{advice}`, without parentheses")
    return None


def _read_twice(raised: Raised) -> Finding | None:
    reads = raised.call.reads or []
    match = raised.says(r"(already unpacked once)|can only be accessed once|clear_saved_tensors_on_access")
    if not match or len(reads) < 2:
        return None
    rule = "non-reentrant checkpointing" if match[1] else "clear_saved_tensors_on_access"
    how = "in a loop" if reads[0] == reads[-1] else "twice"
    message = f"{raised.method.title} reads ctx.saved_tensors {how}, but {rule} allows one read"
    places = [*spots.at(reads[-1]), *spots.at(reads[0], "first read here"), *spots.called(raised.call)]
    return finding("AGL208", message, places, f"read it once: `saved = {raised.method.ctx_name}.saved_tensors`")


def _edited_earlier(raised: Raised) -> Finding | None:
    if (
        raised.call.edited_saved
        and raised.says("modified by an inplace operation")
        and raised.call.unpacked_ids is None
    ):
        return saved_mutation(raised.call, None, [], is_saved=True)
    return None


def _flag_index(raised: Raised) -> Finding | None:
    assert raised.deepest is not None
    failure, call = raised.deepest, raised.call
    if not raised.says("tuple index out of range", IndexError) and not raised.says(WRONG_LENGTH, ValueError):
        return None
    flags = bytecode.bound_whole(failure.frame.f_code, "needs_input_grad")
    chain = bytecode.subscripted(failure.site)
    if not chain or not (chain[-1] == "needs_input_grad" or chain[-1] in flags):
        return None
    count = len(call.layout.inputs) if call.layout else len(raised.ctx.needs_input_grad) - call.subject.hidden
    names = quoted([call.subject.parameter(index) for index in range(count)])
    message = f"{raised.method.title} expects more or fewer than the {counted(count, 'flag')} of ctx.needs_input_grad"
    if isinstance(raised.error, IndexError):
        message = f"{raised.method.title} indexes past the {counted(count, 'flag')} of ctx.needs_input_grad"
    advice = f"there is one flag for each argument of this call, from 0 and without ctx: {names}"
    if dropped := returns.dropped_defaults(call, count):
        message += dropped
        advice = "test `len(ctx.needs_input_grad)` before reading its flag, or remove the default"
    return finding("AGL215", message, [*raised.failed(), *spots.called(call)], advice)


def _read_too_early(raised: Raised) -> Finding | None:
    assert raised.deepest is not None
    empty = raised.says(r"to unpack \(expected .*got 0\)|tuple index out of range", (ValueError, IndexError))
    if raised.call.reads is not None or not empty or not raised.deepest.mentions("saved_tensors"):
        return None
    message = f"{raised.method.title} reads ctx.saved_tensors, which is empty until forward has returned"
    return finding("AGL205", message, [*raised.failed(), *spots.called(raised.call)], "use the tensors themselves")


def _count(raised: Raised) -> Finding | None:
    assert raised.deepest is not None
    call, failure = raised.call, raised.deepest
    unpacking = raised.says(WRONG_LENGTH, ValueError)
    spread = raised.says(r"\(\) (takes .* positional|missing \d+ required positional)", TypeError) and _spreads(failure)
    if call.unpacked_ids is None or not (unpacking or spread or raised.says("tuple index out of range", IndexError)):
        return None
    target = ".".join(bytecode.subscripted(failure.site))
    if not any(named.name == target or not target for named in _saved_tuples(raised, failure)):
        return None
    if not call.unpacked_ids:
        return _never_saved(raised)
    saving = "save_for_forward" if raised.method is call.subject.jvp else "save_for_backward"
    if saving in call.discarded:
        failed = raised.failed("too few arrive here")
        return replaced_call(call, saving, call.discarded[saving], call.ctx_calls[saving], failed)
    use = f"unpacks {unpacking[1] or ''}{unpacking[2]} from" if unpacking else "indexes past the end of"
    use = "calls a function that expects another number from" if spread else use
    message = (
        f"{raised.method.title} {use} ctx.saved_tensors, but ctx.{saving} was given "
        f"{counted(len(call.unpacked_ids), 'tensor')}"
    )
    saved = spots.at(call.ctx_calls.get(saving), "saved here")
    outline = source.outline(call.subject.filler)
    names = [m.details for m in outline.ctx_calls if saved and m.line == saved[0].line] if outline else []
    advice = "unpack exactly what was saved, in the same order"
    if spread:
        advice = "unpack it by name, and pass what the function takes"
    elif names and all(map(str.isidentifier, names[0])):
        targets = ", ".join(names[0]) if len(names[0]) > 1 else f"({names[0][0]},)"
        advice = f"write `{targets} = {raised.method.ctx_name}.saved_tensors`, or save what is missing"
    bound = spots.at(bytecode.bound_whole(raised.method.code, "saved_tensors").get(target), "the whole tuple")
    return finding("AGL202", message, [*raised.failed(), *bound, *saved, *spots.called(call)], advice)


def _spreads(failure: Failure) -> bool:
    return bytecode.step_at(failure.site).kind == "CALL_FUNCTION_EX"


def _never_saved(raised: Raised) -> Finding:
    call, filler = raised.call, raised.call.subject.filler
    saving, other = "save_for_backward", "save_for_forward"
    if raised.method is call.subject.jvp:
        saving, other = other, saving
    failed = raised.failed("read here")
    skipped = spots.reads(filler, saving, "not reached")
    advice = f"call `ctx.{saving}(...)` in {filler.title if filler.defined else 'a setup_context'}"
    if assigned := spots.stored(filler, saving):
        reason, places = f"ctx.{saving} was assigned to, not called", [*assigned, *failed]
        advice = f"write `ctx.{saving}(...)`"
    elif astray := [spot for spot in skipped if f"{call.subject.name}.{saving}" in source.line_of(*spot[:2])]:
        reason, places = f"{saving} was called on the class", [*astray, *failed]
        advice = f"write `{filler.ctx_name}.{saving}(...)`"
    elif other in call.ctx_calls:
        reason, places = f"only ctx.{other} was called", [*failed, *spots.at(call.ctx_calls[other], "saved here")]
    elif skipped and (cause := grad_mode.cause(call, f"this call did not reach ctx.{saving}", failed)):
        return cause
    elif skipped:
        reason, places = f"this call did not reach ctx.{saving}", [*failed, *skipped[:2]]
        advice = "save on every path that backward follows; test `ctx.needs_input_grad` to learn whether it will"
    else:
        reason, places = "nothing was saved", [*failed, *spots.definition(filler, "nothing is saved here")]
    message = f"{raised.method.title} reads ctx.saved_tensors, which is empty: {reason}"
    return finding("AGL205", message, [*places, *spots.called(call)], advice)


def not_unpacked(raised: Raised) -> Finding | None:
    call = raised.call
    if call.unpacked_ids is None or raised.deepest is None:
        return None
    if not raised.says(TUPLE_FOR_TENSOR, (TypeError, AttributeError, RuntimeError, ValueError)):
        return None
    if raised.says(r"^\w*(cat|concat|concatenate|stack)\(\)"):
        # It takes a tuple, so something else is wrong with the call.
        return None
    misused = [named for named in _saved_tuples(raised, raised.deepest) if not named.indexed]
    # A string or a tuple of indices shows that the tuple was taken for a tensor even where it is indexed.
    if not misused and raised.says("tuple indices must be"):
        misused = _saved_tuples(raised, raised.deepest)
    if not misused:
        return None
    if not call.unpacked_ids:
        return _never_saved(raised)
    name, count = misused[0].name, len(call.unpacked_ids)
    bindings = bytecode.bound_whole(raised.method.code, "saved_tensors")
    origin = name if name in bindings else next(iter(bindings), None) if "." not in name else None
    # A helper knows it by another name.
    own = raised.failure and [named.name for named in _saved_tuples(raised, raised.failure) if named.name in bindings]
    if own and name not in bindings:
        name = origin = own[0]
    what = (
        "it is" if "." in name else "it is ctx.saved_tensors," if origin == name else "it comes of ctx.saved_tensors,"
    )
    message = f"{raised.method.title} uses `{name}` as a tensor, but {what} a tuple of {counted(count, 'tensor')}"
    if type(misused[0].value) is list:
        message = f"{raised.method.title} uses `{name}` as a tensor, but it is a list made from ctx.saved_tensors"
        places = [*spots.bound(raised.method, name)[:1], *raised.failed("used here"), *spots.called(call)]
        return finding("AGL201", message, places, f"take the tensor out of it: `{name}[0]`")
    targets = f"({origin or 'x'},)" if count == 1 else ", ".join([origin or "x", *["_"] * (count - 1)])
    binding = spots.at(bindings[origin]) if origin else spots.bound(raised.method, name)[:1]
    advice = f"write `{targets} = {raised.method.ctx_name}.saved_tensors`"
    return finding("AGL201", message, [*binding, *raised.failed("used here"), *spots.called(call)], advice)
