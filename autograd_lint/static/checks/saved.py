"""Saving tensors and getting them back: AGL201 to AGL208."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import combinations

import libcst as cst

from autograd_lint.findings import Edit
from autograd_lint.static import fixes
from autograd_lint.static.flow import context
from autograd_lint.static.flow.conditions import Cond
from autograd_lint.static.flow.events import (
    Assigned,
    CtxCalled,
    CtxStored,
    Event,
    Indexed,
    Returned,
    SavedRead,
    Unpacked,
    Used,
)
from autograd_lint.static.flow.interpreter import Trace
from autograd_lint.static.flow.sequences import fits
from autograd_lint.static.flow.syntax import Site, code_of, quote, subject_name
from autograd_lint.static.flow.values import (
    Opaque,
    Seq,
    SeqRole,
    Value,
    is_none,
    leaves,
    non_tensor_label,
    options,
    site_of,
)
from autograd_lint.static.model import Model
from autograd_lint.static.problems import Fix, Problem, listing, plural

_TUPLE_METHODS = (".count", ".index", "call")


def with_role(model: Model, value: Value, when: Cond, role: SeqRole) -> list[tuple[Cond, Seq]]:
    """The value's options, if every one of them is the tuple with that role."""
    found = list(model.paths.alternatives(value, when)) if not isinstance(value, Opaque) else []
    tuples = [(cond, option) for cond, option in found if isinstance(option, Seq) and option.role == role]
    return tuples if len(tuples) == len(found) else []


def used_as_tensor(event: Used) -> bool:
    return event.how not in _TUPLE_METHODS and not event.how.startswith(".__")


def has_room(event: Unpacked | Indexed, seq: Seq) -> bool:
    if isinstance(event, Indexed):
        return not seq.closed or -seq.least <= event.index < seq.least
    elements = _targets(event)
    return fits(seq, len(elements), any(isinstance(element, cst.StarredElement) for element in elements))


def demand(event: Unpacked | Indexed) -> str:
    if isinstance(event, Indexed):
        return f"reads item {event.index}"
    starred = sum(isinstance(element, cst.StarredElement) for element in _targets(event))
    return f"unpacks {'at least ' * starred}{plural(len(_targets(event)) - starred, 'value')}"


def _targets(event: Unpacked) -> "list[cst.BaseElement]":
    assert isinstance(event.site.node, cst.Tuple | cst.List)
    return list(event.site.node.elements)


def _saved_names(seq: Seq) -> list[str]:
    """The arguments of the call that saved it, if each is one item."""
    node = seq.saved_by.node if seq.saved_by else None
    if not isinstance(node, cst.Call) or any(argument.star for argument in node.args):
        return []
    return [quote(argument.value) for argument in node.args]


def not_unpacked(model: Model) -> Iterator[Problem]:
    for name, trace in model.traces:
        misused: dict[cst.CSTNode, Used] = {}
        for use in trace.of(Used):
            if used_as_tensor(use) and (tuples := with_role(model, use.value, use.when, "saved")) and tuples[0][1].site:
                misused.setdefault(tuples[0][1].site.node, use)
        for read in trace.of(SavedRead):
            tuples = [
                seq for _, seq in with_role(model, read.value, read.when, "saved") if seq.saved_by or not seq.closed
            ]
            binding = _binding(trace, read)
            single = bool(tuples) and all(seq.closed and seq.least == 1 for seq in tuples)
            as_tuple = read.site.node in model.m.used_as_sequence
            size = (
                f" of {plural(tuples[0].least, 'tensor')}"
                if len({(s.closed, s.least) for s in tuples}) == 1 and tuples[0].closed
                else ""
            )
            source, saves = read.site.text, [(seq.saved_by, "saved here") for seq in tuples]
            advice = (
                f"write `({binding.name},) = {source}`"
                if binding and single
                else f"take the tensor out: `{source}[0]`"
                if single
                else "unpack it into one name for each saved tensor"
            )
            fix = _unpacking_fix(read, binding) if single and not as_tuple else None
            if tuples and (use := misused.get(read.site.node)):
                subject = (
                    f"`{binding.name}` as a tensor, but it is {source},"
                    if binding
                    else f"{source} as a tensor, but it is"
                )
                message = f"{model.title(name)} uses {subject} a tuple{size}"
                yield Problem(
                    "AGL201",
                    read.site,
                    message,
                    advice,
                    [(use.site, f"used as a tensor in `{quote(use.within)}`"), *saves],
                    fix=fix,
                )
            elif (
                binding
                and single
                and not as_tuple
                and all(_bears_name(seq, binding.name) for seq in tuples)
                and _is_read(model, name, binding.name)
            ):
                message = f"{model.title(name)} binds `{binding.name}` to {source}, a tuple{size}, and never takes the tensor out"
                yield Problem("AGL201", read.site, message, advice, saves, severity="warning")


def _binding(trace: Trace, read: SavedRead) -> Assigned | None:
    for event in trace.of(Assigned):
        node = event.site.node
        if isinstance(node, cst.Assign | cst.AnnAssign) and node.value is read.site.node and event.value is read.value:
            return event
    return None


def _bears_name(seq: Seq, name: str) -> bool:
    node = seq.saved_by.node if seq.saved_by else None
    return (
        isinstance(node, cst.Call)
        and len(node.args) == 1
        and not node.args[0].star
        and subject_name(node.args[0].value) == name
    )


def _is_read(model: Model, method_name: str, name: str) -> bool:
    method = model.method(method_name)
    return bool(method and method.scope and len(re.findall(rf"(?<![\w.]){re.escape(name)}\b", method.scope.text)) > 1)


def _unpacking_fix(read: SavedRead, binding: Assigned | None) -> Fix:
    match binding and binding.site.node:
        case cst.Assign(targets=[only]):
            return partial(fixes.surround, read.site.at(only.target), "(", ",)")
    return partial(fixes.surround, read.site, "", "[0]")


def count(model: Model) -> Iterator[Problem]:
    if any(problem.message.count("save_for_") for problem in replaced(model)):
        return
    for name, trace in model.traces:
        for event in trace.events:
            if not isinstance(event, Unpacked | Indexed | Used) or not (
                tuples := with_role(model, event.value, event.when, "saved")
            ):
                continue
            saves = [(cond, seq) for cond, seq in tuples if seq.saved_by or not seq.closed]
            if not saves:
                if used_as_tensor(event) if isinstance(event, Used) else not has_room(event, tuples[0][1]):
                    yield _never_saved(model, name, tuples[0][1].site or event.site)
            elif not isinstance(event, Used):
                wrong = [(cond, seq) for cond, seq in saves if not has_room(event, seq)]
                bad = model.conds.any(cond for cond, _ in wrong)
                if wrong and (len(wrong) == len(saves) or model.paths.credible(bad, model.completes(trace))):
                    yield _miscounted(model, name, event, [seq for _, seq in wrong], len(wrong) == len(saves))


def _miscounted(model: Model, name: str, event: Unpacked | Indexed, wrong: list[Seq], always: bool) -> Problem:
    sizes = " or ".join(dict.fromkeys(f"{'' if seq.closed else 'at least '}{seq.least}" for seq in wrong))
    holder = "this slice has" if wrong[0].partial else "forward saves" if always else "on one path forward saves"
    message = f"{model.title(name)} {demand(event)} of the saved tensors, but {holder} {sizes}"
    table: tuple[tuple[str, ...], ...] = ()
    if isinstance(event, Unpacked) and not wrong[0].partial and (names := _saved_names(wrong[0])):
        table = ("saved", *names), ("unpacked", *(quote(element.value) for element in _targets(event)))
    related = [
        (seq.saved_by, f"{plural(seq.least, 'tensor')} saved here" if not seq.partial else "saved here")
        for seq in wrong
    ]
    return Problem(
        "AGL202", event.site, message, "unpack exactly what was saved; a saved None keeps its place", related, table
    )


def _never_saved(model: Model, name: str, read: Site) -> Problem:
    wanted = "save_for_forward" if name == "jvp" else "save_for_backward"
    filler = "setup_context" if model.split_style else "forward"
    for _, trace in model.traces:
        for store in trace.of(CtxStored):
            if store.name == wanted:
                message = f"{model.name} assigns to `ctx.{wanted}` instead of calling it, so nothing is saved"
                return Problem("AGL205", store.site, message, f"call it: `ctx.{wanted}(...)`", [(read, "read here")])
    saves = [
        event for _, trace in model.traces for event in trace.of(CtxCalled) if event.method in context.SAVING_METHODS
    ]
    related = [(event.site, f"{event.method} is called here") for event in saves] or [
        (model.node_of(filler), "nothing is saved here")
    ]
    if name == filler:
        message = f"{model.title(name)} reads {read.text}, which is empty until forward has returned"
        return Problem("AGL205", read, message, "use the tensors themselves", related)
    lack = f"{filler} does not call {wanted}" + " on the paths that lead here" * any(e.method == wanted for e in saves)
    return Problem(
        "AGL205",
        read,
        f"{model.title(name)} reads {read.text}, but {lack}",
        f"call `ctx.{wanted}(...)` in {filler}",
        related,
    )


def order(model: Model) -> Iterator[Problem]:
    calls = {event.site.node: event for _, trace in model.traces for event in trace.of(CtxCalled)}
    for name, trace in model.traces:
        for event in trace.of(Unpacked):
            targets = [quote(element.value) for element in _targets(event)]
            tuples = [
                seq
                for _, seq in with_role(model, event.value, event.when, "saved")
                if seq.closed and seq.least == len(targets)
            ]
            orders = []
            for seq in tuples:
                node = seq.saved_by.node if seq.saved_by else None
                whole = calls[node].arguments if node in calls else None
                plain = isinstance(whole, Seq) and isinstance(node, cst.Call) and _saved_names(seq)
                labels = (
                    {id(item): _label(a.value) for item, a in zip(whole.items, node.args, strict=True)}
                    if plain and isinstance(whole, Seq) and isinstance(node, cst.Call)
                    else {}
                )
                names = (
                    [_label(a.value) for a in node.args]
                    if plain and isinstance(node, cst.Call) and not seq.partial
                    else [labels.get(id(item), "") for item in seq.items]
                )
                orders.append(
                    (
                        names,
                        [
                            t
                            for t, s in zip(targets, names, strict=True)
                            if t != s and t != "_" and t in names and s in targets
                        ],
                    )
                )
            if orders and all(moved for _, moved in orders):
                names, moved = orders[0]
                message = f"{model.title(name)} unpacks {listing(moved)} in another order than they were saved"
                table = ("saved", *names), ("unpacked", *targets)
                yield Problem(
                    "AGL203",
                    event.site,
                    message,
                    "unpack them in the order of the save",
                    [(tuples[0].saved_by, "saved here")],
                    table,
                )


def _label(node: cst.BaseExpression) -> str:
    match node:
        case cst.Call(func=cst.Attribute(attr=cst.Name("detach" | "clone" | "contiguous"))) | cst.Name() | cst.IfExp():
            return subject_name(node)
    return quote(node)


def called(model: Model) -> Iterator[Problem]:
    for name, trace in model.traces:
        for event in trace.of(Used):
            call = event.within
            if (
                event.how == "call"
                and isinstance(event.value, Seq)
                and event.value.role in ("saved", "needs")
                and isinstance(call, cst.Call)
            ):
                index = f"[{code_of(call.args[0].value)}]" if len(call.args) == 1 else ""
                certain = not call.lpar and (
                    not call.args or (bool(index) and isinstance(call.args[0].value, cst.Integer))
                )
                site = event.site.at(call)
                fix = partial(_replace_arguments, event.site, site, index) if certain else None
                message = f"{model.title(name)} calls {event.site.text}, which is a tuple and not a method"
                yield Problem("AGL204", site, message, f"write `{event.site.text}{index}`", fix=fix)


def _replace_arguments(function: Site, call: Site, text: str) -> list[Edit]:
    return [fixes.between(function.end, call.end, text)] if function.end[0] == call.end[0] else []


def non_tensor(model: Model) -> Iterator[Problem]:
    for name, trace in model.traces[:2]:
        for event in trace.of(CtxCalled):
            node, saving = cst.ensure_type(event.site.node, cst.Call), event.method in context.SAVING_METHODS
            for when, arguments in model.paths.alternatives(
                event.arguments, model.conds.both(event.when, model.recorded)
            ):
                if not isinstance(arguments, Seq) or event.method == "set_materialize_grads":
                    continue
                plain = not any(argument.star for argument in node.args) and len(node.args) == len(arguments.items)
                for index, member in enumerate(arguments.members):
                    wrong = [
                        (c, o)
                        for c, o in model.paths.alternatives(member, when)
                        if non_tensor_label(o) or (is_none(o) and not saving)
                    ]
                    bad = model.conds.any(cond for cond, _ in wrong)
                    if not wrong or not (bad == when or model.paths.credible(bad, model.completes(trace))):
                        continue
                    value, site = wrong[0][1], event.site.at(node.args[index].value) if plain else event.site
                    text, label = f"`{site.text}`" if plain else "an item", non_tensor_label(value) or "None"
                    spread = isinstance(value, Seq) and any(not non_tensor_label(leaf) for leaf in leaves(value))
                    advice = (
                        f"spread it: `*{site.text}`"
                        if spread and plain
                        else "keep it as an attribute of ctx instead"
                        if saving
                        else "pass only tensors"
                    )
                    message = f"{model.title(name)} passes {text}, {label}, to {event.method}, which takes only tensors"
                    yield Problem("AGL206", site, message, advice, [(site_of(value), "made here")])


def _together(model: Model, first: Event, second: Event) -> bool:
    """Whether one run can reach both. Two unrelated tests may exclude each other in ways that cannot be seen."""
    paths, conds = model.paths, model.conds
    if not paths.plausible(first.when, second.when):
        return False
    if paths.implies(first.when, second.when) or paths.implies(second.when, first.when):
        return True
    both, either = conds.both(first.when, second.when), conds.either(first.when, second.when)
    return paths.forced(both, either, lambda _, atom: atom.kind in ("needs", "none", "unrepeatable"))


def replaced(model: Model) -> Iterator[Problem]:
    for name, trace in model.traces[:2]:
        for first, second in combinations(trace.of(CtxCalled), 2):
            if (
                first.method != second.method
                or first.method == "set_materialize_grads"
                or not _together(model, first, second)
            ):
                continue
            kept = set(leaves(second.arguments))
            lost = [leaf for leaf in leaves(first.arguments) if leaf not in kept and not is_none(leaf)]
            repeats = (
                isinstance(second.arguments, Seq)
                and not second.arguments.closed
                and first.site.node is not second.site.node
            )
            if lost and not repeats and not _only_last_is_wanted(model, first, second):
                message = f"{model.title(name)} calls {second.method} again, which discards what the earlier call gave"
                yield Problem(
                    "AGL207",
                    second.site,
                    message,
                    "pass all the tensors in one call",
                    [(first.site, "the earlier call")],
                )


def _only_last_is_wanted(model: Model, first: CtxCalled, second: CtxCalled) -> bool:
    """backward unpacks just what the later call saved, so it replaces a default or a parent's choice."""
    if first.site.node is second.site.node:
        return False
    for event in (*model.backward.of(Unpacked), *model.jvp.of(Unpacked)):
        for _, seq in with_role(model, event.value, event.when, "saved"):
            if (
                seq.saved_by
                and seq.saved_by.node is second.site.node
                and seq.closed
                and seq.least == len(_targets(event))
            ):
                return True
    return False


def read_twice(model: Model) -> Iterator[Problem]:
    reads = [
        r for r in model.backward.of(SavedRead) if any(isinstance(s, Seq) and s.items for _, s in options(r.value))
    ]
    pair = next(((a, b) for index, b in enumerate(reads) for a in reads[:index] if _together(model, a, b)), None)
    if pair is None:
        return
    first, second = pair
    how = "in a loop" if first.site.node is second.site.node and first.site.caller is second.site.caller else "twice"
    effect = (
        "since clear_saved_tensors_on_access is set"
        if model.definition.clears_saved
        else "under non-reentrant checkpointing"
    )
    message = f"{model.title('backward')} reads {second.site.text} {how}, which raises {effect}"
    related = [(read.site, "also read here") for read in (first, *reads) if read.site.node is not second.site.node]
    yield Problem(
        "AGL208", second.site, message, "read it once, into a local variable", related, fix=_read_once(model, reads)
    )


def _read_once(model: Model, reads: list[SavedRead]) -> Fix | None:
    method, sites = model.method("backward"), {read.site.node: read.site for read in reads}
    text = method.scope.text if method and method.scope else ""
    source, statement = reads[0].site.text, reads[0].statement
    local = next(
        (name for name in ("saved", "saved_tensors_", "all_saved") if not re.search(rf"\b{name}\b", text)), None
    )
    everywhere = len(re.findall(r"\.\s*saved_(?:tensors|variables)\b(?!\s*\()", text)) == len(sites)
    if (
        not local
        or not statement
        or not everywhere
        or any(site.caller or site.text != source for site in sites.values())
    ):
        return None
    if not method or not method.scope or source.partition(".")[0] not in method.scope.parameters:
        return None
    # Reading can raise, so it must not be added to a path that did without.
    events = model.backward.events
    later = [e.when for e in events[events.index(reads[0]) :] if isinstance(e, Returned)]
    if not model.paths.implies(model.conds.any(later), model.conds.any(read.when for read in reads)):
        return None

    def edits() -> list[Edit]:
        head = fixes.insert_line_before(reads[0].site.at(statement), f"{local} = {source}")
        return head and [*head, *(edit for site in sites.values() for edit in fixes.replace(site, local))]

    return edits
