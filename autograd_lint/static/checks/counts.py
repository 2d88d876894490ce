"""These checks cover how many gradients backward returns: AGL101, AGL102, AGL901 and AGL902."""

from collections.abc import Iterator
from functools import partial

from autograd_lint.findings import Severity
from autograd_lint.rules import wording
from autograd_lint.static.checks.entries import quoted_entry, slot_table
from autograd_lint.static.checks.node_findings import NodeFinding
from autograd_lint.static.checks.registry import of_call, of_function, of_model
from autograd_lint.static.checks.repairs import looks_shifted, padding
from autograd_lint.static.checks.slots import collection_label, spread_entry
from autograd_lint.static.flow.conditions import Atom
from autograd_lint.static.flow.values import AbstractValue, Symbolic, ValueKind, entries_of, is_none, options, site_of
from autograd_lint.static.model import Model, ReturnedValue
from autograd_lint.static.model.function import Function
from autograd_lint.text import listing, plural


def _is_nested(model: Model, result: ReturnedValue) -> bool:
    return bool(collection_label(model, result.value)) or spread_entry(model, result) is not None


def _counted(model: Model) -> Iterator[tuple[ReturnedValue, int]]:
    """Yield results of known length, without those that another rule explains better."""
    if model.definition.library and model.has_tensor_lists is None:
        return
    nested = {result.event for result in model.results if _is_nested(model, result)}
    for result in model.results_for_torch:
        is_object = isinstance(result.value, Symbolic) and result.value.kind is ValueKind.OTHER
        if result.count is not None and result.event.explicit and result.event not in nested and not is_object:
            yield result, result.count


def _is_certain(model: Model, result: ReturnedValue, wrong: list[ReturnedValue]) -> bool:
    # Where one `return` can give several lengths, some may belong to paths that cannot be taken.
    bad = model.conds.any(other.when for other in wrong if other.event is result.event)
    return model.paths.certain_or_reachable(bad, result.event.when)


@of_function("AGL101", subclass_may_mend=True)
def too_few(function: Function) -> Iterator[NodeFinding]:
    model = function.model
    short = [result for result, count in _counted(model) if count < model.least]
    for result in short:
        if _is_certain(model, result, short):
            yield _too_few(model, result, model.least)
    for result, count in _counted(model):
        if model.least <= count < len(model.inputs) and function.signature and not model.definition.library:
            # It is right if the remaining parameters are left out, unless their defaults cannot lead here.
            defaulted = function.model_for([Symbolic() for _ in range(count)])
            if not any(other.event.site.node is result.event.site.node for other in defaulted.results):
                yield _too_few(model, result, count + 1)


@of_function("AGL101", subclass_may_mend=True)
def too_few_for_any_rest(function: Function) -> Iterator[NodeFinding]:
    """Report a backward for `*args` whose result is as much too short for two further arguments as for three."""
    model = function.model
    growing = any(r.entries and not r.entries.closed and r.entries.least < model.least for r in model.results)
    if not growing or not model.rest or not function.signature:
        return
    two, three = (function.model_for([None] * (len(model.inputs) + extra)) for extra in (2, 3))
    lacking = {(result.event.site.node, three.least - count) for result, count in _counted(three)}
    for result, count in _counted(two):
        if (
            count < two.least
            and (result.event.site.node, two.least - count) in lacking
            and _is_certain(two, result, [result])
        ):
            fewer = plural(two.least - count, "gradient")
            message = f"{model.title('backward')} returns {fewer} too few, whatever the number of `*args`"
            advice = f"return entries for {listing(function.signature.names)}, and then one for each further argument"
            related = [(model.node_of("forward"), "the inputs")]
            yield NodeFinding("AGL101", result.event.site, message, advice, related, slot_table(two, result, two.least))


@of_call("AGL101", subclass_may_mend=True)
def too_few_for_call(model: Model) -> Iterator[NodeFinding]:
    if any(collection_label(model, result.value) for result in model.results_of(model.forward)):
        # This call may get a list from forward, and then backward never runs. AGL402 reports that.
        return
    short = [result for result, count in _counted(model) if count < model.least]
    optional = set(range(model.general.least, model.least))

    def is_free(tested: set[int], number: int, atom: Atom) -> bool:
        if number not in tested and atom.kind != "needs":
            # It could only make another path raise, and so leave this one as the last that completes.
            return False
        # What the call passes for an optional parameter may be just what keeps it off this path.
        return not atom.depends_on & optional or (atom.kind in ("none", "needs") and atom.input is not None)

    for result in short:
        choices = partial(is_free, model.conds.support(result.when))
        if _is_certain(model, result, short) and model.paths.forced(result.when, model.backward.completes, choices):
            yield _too_few(model, result, model.least)


def _given(model: Model, count: int, *, at_least: bool = False) -> str:
    return wording.arguments_given(count, operator=model.definition.library, at_least=at_least)


def _too_few(model: Model, result: ReturnedValue, needed: int) -> NodeFinding:
    title, count, given = (
        model.title("backward"),
        result.count or 0,
        _given(model, needed, at_least=needed != model.most),
    )
    if is_none(result.value) and (origin := site_of(result.value)) and origin.caller:
        message, related = f"{title} can return a lone None, but {given}", [(origin, "it can end here with None")]
        advice = "make the function that it calls return the gradients on every path"
        return NodeFinding("AGL101", result.event.site, message, advice, related)
    missing = [] if looks_shifted(model, result) else [model.input_name(index) for index in range(count, needed)]
    words, fix = wording.too_few_gradients(title, count, given, missing), padding(model, result, needed)
    if fix:
        words = words._replace(help=f"add `None` for {listing(missing)}")
    forward = (model.node_of("forward"), f"forward takes {listing(missing)}" if missing else "the inputs")
    return NodeFinding.of(words, result.event.site, [forward], slot_table(model, result, needed), fix)


@of_model("AGL102", subclass_may_mend=True)
@of_call("AGL102", subclass_may_mend=True)
def too_many(model: Model) -> Iterator[NodeFinding]:
    most = model.most
    if most is None or (model.definition.library and model.has_tensor_lists is None):
        return
    long = [result for result in model.results_for_torch if result.entries and result.entries.least > most]
    for result in long:
        # For one call, a test on the way may be what keeps it from here.
        reached = not model.for_call or model.paths.reachable(result.when, model.backward.completes)
        if reached and result.entries and spread_entry(model, result) is None and _is_certain(model, result, long):
            yield from _surplus(model, result, most, result.entries.head[most:])


def _surplus(model: Model, result: ReturnedValue, most: int, surplus: list[AbstractValue]) -> Iterator[NodeFinding]:
    title, site = model.title("backward"), result.event.site
    for index, entry in enumerate(surplus, most):
        present = (when for when, option in model.paths.alternatives(entry, result.when) if model.is_present(option))
        left_out = model.inputs[index : index + 1]
        raised_before = model.conds.any(map(model.dereferenced_as_none, left_out))
        if model.paths.reachable(model.conds.without(model.conds.any(present), raised_before), result.when):
            words = wording.too_many_gradients(title, quoted_entry(result, index), index, _given(model, most))
            yield NodeFinding.of(
                words, site, [(model.node_of("forward"), "the inputs")], slot_table(model, result, most)
            )
            return
    if model.definition.library and surplus and all(map(is_none, surplus)):
        severity: Severity = "error" if model.has_tensor_lists else "warning"
        words = wording.surplus_nones(title, len(surplus), _given(model, most), severity)
        yield NodeFinding.of(words, site, table=slot_table(model, result, most))


@of_model("AGL101", "AGL102", subclass_may_mend=True)
def jvp_count(model: Model) -> Iterator[NodeFinding]:
    forms = [entries_of(output) for _, output in options(model.outputs)]
    counts = {entries.least if entries and entries.closed else None for entries in forms}
    outputs = counts.pop() if len(counts) == 1 and not model.definition.nested else None
    for result in model.results_of(model.jvp):
        count, always = result.count, result.event.explicit and result.value is result.event.value
        if outputs and count is not None and count != outputs and always and not _is_nested(model, result):
            yield NodeFinding.of(wording.tangent_count(model.title("jvp"), count, outputs), result.event.site)


@of_model("AGL901", "AGL902")
def strict_counts(model: Model) -> Iterator[NodeFinding]:
    most = model.most
    if most is None or model.definition.library:
        return
    for result, count in _counted(model):
        title, site = model.title("backward"), result.event.site
        if max((model.least, *map(len, model.calls.rows))) <= count < most:
            missing = listing([model.input_name(index) for index in range(count, most)])
            message = f"{title} returns no entry for {missing}, so it fails once a caller passes that"
            table, fix = slot_table(model, result, most), padding(model, result, most)
            yield NodeFinding("AGL901", site, message, f"add an entry for {missing}", table=table, fix=fix)
        elif result.entries and count > most > 0 and all(map(is_none, result.entries.head[most:])):
            message = f"{title} returns {plural(count - most, 'surplus None')}, which can hide a shifted gradient"
            table = slot_table(model, result, most)
            yield NodeFinding("AGL902", site, message, f"return exactly {plural(most, 'value')}", table=table)
