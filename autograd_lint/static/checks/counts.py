"""How many gradients backward returns: AGL101, AGL102, AGL105, AGL901 and AGL902."""

from collections.abc import Iterator
from functools import partial

import libcst as cst

from autograd_lint.static import fixes
from autograd_lint.static.checks.entries import entry_text, misplaced, returned_site, slot_table
from autograd_lint.static.checks.slots import collection_label, is_present, spread_entry
from autograd_lint.static.checks.subject import Subject
from autograd_lint.static.flow.conditions import ALWAYS, Atom
from autograd_lint.static.flow.events import Returned, Tested
from autograd_lint.static.flow.interpreter import Interpreter
from autograd_lint.static.flow.predicates import none_when
from autograd_lint.static.flow.values import NON_TENSOR_KINDS, Const, Kind, Opaque, Seq, is_none, options
from autograd_lint.static.model import Model, Result, entries_of
from autograd_lint.static.paths import Paths
from autograd_lint.static.problems import Fix, Problem, listing, plural


def _counted(model: Model) -> Iterator[tuple[Result, int]]:
    """Results of known length, without those that another rule explains better."""
    if model.definition.library and model.has_tensor_lists is None:
        return
    for result in model.results:
        if result.count is not None and result.event.explicit:
            if not collection_label(model, result.value) and spread_entry(model, result) is None:
                yield result, result.count


def _is_certain(model: Model, result: Result, wrong: list[Result]) -> bool:
    """Where one `return` can give several lengths, some may belong to paths that cannot be taken."""
    bad = model.conds.any(other.when for other in wrong if other.event is result.event)
    return not model.paths.possible(model.conds.without(result.event.when, bad)) or model.paths.credible(
        bad, result.event.when
    )


def too_few(subject: Subject) -> Iterator[Problem]:
    model = subject.model
    short = [result for result, count in _counted(model) if count < model.least]
    for result in short:
        if _is_certain(model, result, short):
            yield _too_few(subject, model, result, model.least)
    for result, count in _counted(model):
        if model.least <= count < len(model.m.inputs) and subject.signature and not model.definition.library:
            # It is right if the remaining parameters are left out, unless their defaults cannot lead here.
            defaulted = subject.model_for([Opaque() for _ in range(count)])
            if not any(other.event.site.node is result.event.site.node for other in defaulted.results):
                yield _too_few(subject, model, result, count + 1)


def too_few_for_call(subject: Subject, model: Model) -> Iterator[Problem]:
    short = [result for result, count in _counted(model) if count < model.least]
    optional = set(range(subject.model.least, model.least))

    def is_free(_: int, atom: Atom) -> bool:
        # What the call passes for an optional parameter may be just what keeps it off this path.
        return not atom.depends_on & optional or (atom.kind in ("none", "needs") and atom.input is not None)

    for result in short:
        if _is_certain(model, result, short) and model.paths.forced(
            result.when, model.completes(model.backward), is_free
        ):
            yield _too_few(subject, model, result, model.least)


def _too_few(subject: Subject, model: Model, result: Result, needed: int) -> Problem:
    count = result.count or 0
    missing = [model.input_name(index) for index in range(count, needed)]
    receiver = "the operator takes" if model.definition.library else "apply is given"
    least = "" if needed == model.most else "at least "
    message = f"{model.title('backward')} returns {plural(count, 'gradient')}, but {receiver} {least}{plural(needed, 'argument')}"
    fix = _padding(subject, model, result, needed)
    advice = f"add `None` for {listing(missing)}"
    if misplaced(model, result):
        advice = "return one entry for each argument, in their order, with `None` where there is no gradient"
    else:
        message += f"; none is returned for {listing(missing)}"
        advice = advice if fix else f"return a gradient for {listing(missing)}, or `None` where none is needed"
    related = [(model.node_of("forward"), f"forward takes {listing(missing)}")]
    return Problem("AGL101", result.event.site, message, advice, related, slot_table(model, result, needed), fix)


def _padding(subject: Subject, model: Model, result: Result, needed: int) -> Fix | None:
    """Adding None is certain only if it cannot be hiding a gradient that is missing or out of place."""
    site, entries = returned_site(result), result.entries
    if site is None or entries is None or not entries.items or misplaced(model, result):
        return None
    if isinstance(result.value, Seq) and not isinstance(site.node, cst.Tuple):
        return None
    if len([other for other in model.results if other.event is result.event]) > 1 and isinstance(result.value, Seq):
        return None
    for index, entry in enumerate(entries.head):
        absent = all(is_none(option) for _, option in options(entry))
        if model.looks_learned(index) and not model.gets_gradient(index) if absent else _is_setting(subject, index):
            return None
    if not all(_is_setting(subject, index) for index in range(entries.least, needed)):
        return None
    return partial(fixes.append_entries, site, needed - entries.least)


def _is_setting(subject: Subject, index: int) -> bool:
    """Whether an input is certainly a flag, a size or the like, and so never a trainable tensor."""
    model, signature = subject.model, subject.model.signature
    if signature is None or index >= len(signature.positional):
        return False
    value = model.m.inputs[index]
    if not isinstance(value, Opaque) or value.varies or value.kind is Kind.TENSOR or value in model.m.tensor_evidence:
        return False
    if value.kind in NON_TENSOR_KINDS:
        return value.kind is not Kind.SEQUENCE
    match signature.positional[index].default:
        case (
            cst.Name("True" | "False")
            | cst.SimpleString()
            | cst.Integer()
            | cst.UnaryOperation(expression=cst.Integer())
        ):
            return True
    if any(event.value is value for _, trace in model.traces for event in trace.of(Tested)):
        return True
    passed = [arguments[index] for call in subject.calls if len(arguments := call.arguments(signature) or []) > index]
    return bool(passed) and all(isinstance(v, Const) and isinstance(v.value, bool | str) for v in passed)


def too_many(model: Model) -> Iterator[Problem]:
    most = model.most
    if most is None or (model.definition.library and model.has_tensor_lists is None):
        return
    for result in model.results:
        surplus = result.entries.head[most:] if result.entries and spread_entry(model, result) is None else []
        if not surplus or not _is_certain(
            model, result, [r for r in model.results if r.entries and r.entries.least > most]
        ):
            continue
        given = f"{'the operator takes' if model.definition.library else 'apply is given'} {plural(most, 'argument')}"
        table = slot_table(model, result, most)
        for offset, entry in enumerate(surplus):
            present = model.conds.any(
                when for when, o in model.paths.alternatives(entry, result.when) if is_present(model, o)
            )
            if model.paths.credible(present, result.when):
                text = entry_text(result, most + offset)
                message = f"{model.title('backward')} returns `{text}` in position {most + offset + 1}, but {given}"
                advice = "return one entry for each argument of apply, in their order; ctx does not count"
                yield Problem(
                    "AGL102", result.event.site, message, advice, [(model.node_of("forward"), "the inputs")], table
                )
                break
        else:
            if model.definition.library and all(map(is_none, surplus)):
                message = f"{model.title('backward')} returns {plural(len(surplus), 'surplus None')}, but {given}"
                advice = "remove the surplus: torch rejects it from 2.14 on; keyword-only arguments get no entry"
                yield Problem(
                    "AGL102",
                    result.event.site,
                    message,
                    advice,
                    table=table,
                    severity="error" if model.has_tensor_lists else "warning",
                )


def jvp_count(model: Model) -> Iterator[Problem]:
    counts = {
        entries.least if (entries := entries_of(o)) and entries.closed else None for _, o in options(model.outputs)
    }
    outputs = counts.pop() if len(counts) == 1 else None
    for result in model.results_of(model.jvp) if outputs is not None and not model.definition.nested else ():
        if (
            outputs
            and result.count not in (None, outputs)
            and result.event.explicit
            and result.value is result.event.value
        ):
            message = f"{model.title('jvp')} returns {plural(result.count or 0, 'tangent')}, but forward has {plural(outputs, 'output')}"
            code = "AGL102" if (result.count or 0) > outputs else "AGL101"
            yield Problem(code, result.event.site, message, "return exactly one tangent for each output of forward")


def missing_return(model: Model) -> Iterator[Problem]:
    traces = [("backward", model.backward), ("jvp", model.jvp)]
    for name, trace in traces:
        for event in trace.of(Returned):
            if event.explicit or (model.least <= 1 and name == "backward" and _is_deliberate(model, event)):
                continue
            written = isinstance(event.site.node, cst.Return)
            if (
                model.paths.possible(event.when)
                if written
                else model.paths.credible(event.when, model.completes(trace))
            ):
                effect = "so its input silently gets no gradient" if model.most == 1 else "which torch rejects"
                where = "returns nothing here" if written else "can end without returning"
                advice = "return one gradient for each argument of apply; write `None` where there is to be none"
                yield Problem(
                    "AGL105",
                    event.site,
                    f"{model.title(name)} {where}, {effect}",
                    advice,
                    [(trace.site, f"{name} starts here")],
                )
    yield from _apply_returns_nothing(model)


def _is_deliberate(model: Model, event: Returned) -> bool:
    """With one input, returning nothing is legal. It is meant where there is no gradient, or an inner pass made it."""
    nothing_comes_in = model.conds.all(none_when(model.m, gradient) for gradient in model.gradients)
    match event.site.node:
        case cst.Expr(value=cst.Call(func=cst.Attribute(attr=cst.Name("backward")))):
            return True
    return model.paths.implies(event.when, nothing_comes_in)


def _apply_returns_nothing(model: Model) -> Iterator[Problem]:
    method = model.method("apply")
    if not method or not method.scope or ".apply(" not in method.scope.text:
        return
    m = Interpreter(model.m.resolver, model.m.parser)
    returns = m.run_function(method.scope, [])[0].of(Returned)
    for event in returns:
        if not event.explicit and Paths(m, ALWAYS).credible(event.when, m.pc):
            yield Problem(
                "AGL105",
                event.site,
                f"{model.name}.apply can end without returning the outputs",
                "write `return super().apply(...)`",
            )


def strict_counts(subject: Subject) -> Iterator[Problem]:
    model = subject.model
    most = model.most
    if most is None or model.definition.library:
        return
    passed = max(
        (len((subject.signature and call.arguments(subject.signature)) or []) for call in subject.calls), default=0
    )
    for result, count in _counted(model):
        table = slot_table(model, result, most)
        if max(model.least, passed) <= count < most:
            missing = listing([model.input_name(index) for index in range(count, most)])
            message = f"{model.title('backward')} returns no entry for {missing}, so it fails once a caller passes that"
            yield Problem(
                "AGL901",
                result.event.site,
                message,
                f"add an entry for {missing}",
                table=table,
                fix=_padding(subject, model, result, most),
            )
        elif result.entries and count > most > 0 and all(map(is_none, result.entries.head[most:])):
            site = returned_site(result)
            plain = (
                site
                and isinstance(site.node, cst.Tuple)
                and len(site.node.elements) == count
                and not misplaced(model, result)
            )
            plain = (
                plain
                and site
                and not any(isinstance(e, cst.StarredElement) for e in getattr(site.node, "elements", ()))
            )
            fix = partial(fixes.drop_entries, site, most) if site and plain and not subject.subclassed else None
            message = f"{model.title('backward')} returns {plural(count - most, 'surplus None')}, which can hide a shifted gradient"
            yield Problem(
                "AGL902", result.event.site, message, f"return exactly {plural(most, 'value')}", table=table, fix=fix
            )
