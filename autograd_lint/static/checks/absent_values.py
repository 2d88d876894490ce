"""Names without a value, and None where a tensor is needed: AGL109 and AGL110."""

from collections.abc import Iterator

from autograd_lint.static.flow.conditions import ALWAYS, NEVER, Cond
from autograd_lint.static.flow.events import Assigned, CtxCalled, UnboundRead, Used
from autograd_lint.static.flow.predicates import none_when
from autograd_lint.static.flow.values import Const, Opaque, Value, is_none, options, site_of
from autograd_lint.static.model import Model, allows_none
from autograd_lint.static.problems import Problem


def unbound(model: Model) -> Iterator[Problem]:
    for name, trace in (("backward", model.backward), ("jvp", model.jvp)):
        reported = set()
        for event in trace.of(UnboundRead):
            if event.name in reported or event.site.caller:
                continue
            if model.paths.credible(model.conds.both(event.when, event.missing), model.completes(trace)):
                reported.add(event.name)
                bindings = [e.site for e in trace.of(Assigned) if e.name == event.name and not e.site.caller]
                message = f"{model.title(name)} uses `{event.name}`, which has no value on some paths"
                advice = f"set `{event.name} = None` before the branch, and use it only where it is not None"
                yield Problem(
                    "AGL109", event.site, message, advice, [(site, "it is set only here") for site in bindings[:1]]
                )


def none_dereference(model: Model) -> Iterator[Problem]:
    conds = model.conds
    switch = next((e for _, t in model.traces for e in t.of(CtxCalled) if e.method == "set_materialize_grads"), None)
    # Where an earlier use has already raised, a later one is never reached.
    failed: Cond = NEVER
    for name, trace in model.traces:
        for event in trace.of(Used):
            if event.how in ("equality", ".__class__"):
                continue
            bad, origin, cause = NEVER, None, ""
            for cond, option in options(event.value):
                absent, why = _absent_when(model, option, name)
                if here := conds.without(conds.all((cond, absent, event.when)), failed):
                    bad, cause = conds.either(bad, here), cause or why
                    origin = origin or (switch.site if switch and option in model.gradients else site_of(option))
            if not bad:
                continue
            failed = conds.either(failed, bad)
            if _is_reportable(model, event, name) and model.paths.credible(bad, model.completes(trace)):
                text = event.site.text
                message = f"{model.title(name)} uses `{text}` as a tensor, but {cause}"
                yield Problem(
                    "AGL110",
                    event.site,
                    message,
                    f"test `{text} is not None` first",
                    [(origin, "None comes from here")],
                )


def _absent_when(model: Model, value: Value, method: str) -> tuple[Cond, str]:
    if is_none(value):
        return none_when(model.m, value), "it is None on some paths"
    if not isinstance(value, Opaque) or not value.parameter or value.parameter.index is None:
        return NEVER, ""
    if value.parameter.role == "input" and allows_none(model, value.parameter):
        return none_when(model.m, value), f"`{value.parameter.name}` may be None"
    if value in model.gradients and method == "backward":
        switched_off = (w for w, v in model.marked("set_materialize_grads") if isinstance(v, Const) and not v.value)
        others = [g for g in model.gradients if g is not value and g.parameter in model.m.none_tested]
        # Code that tests another gradient may count on one of them being there.
        another_arrives = (
            model.conds.negate(model.conds.all(none_when(model.m, g) for g in others)) if others else ALWAYS
        )
        absent = model.conds.all((none_when(model.m, value), model.conds.any(switched_off), another_arrives))
        return absent, "it is None when its output is unused, since gradients are not materialized"
    return NEVER, ""


def _is_reportable(model: Model, event: Used, method: str) -> bool:
    """In forward, a default of None alone proves nothing: every caller may pass a value."""
    if method in ("backward", "jvp") or model.for_call:
        return True
    parameters = [o.parameter for _, o in options(event.value) if isinstance(o, Opaque) and o.parameter]
    return any(parameter in model.m.none_tested for parameter in parameters)
