"""These checks cover names without a value, and None where a tensor is needed: AGL109 and AGL110."""

from collections.abc import Iterator

from autograd_lint.rules import wording
from autograd_lint.static.checks.node_findings import NodeFinding
from autograd_lint.static.checks.registry import of_call, of_model
from autograd_lint.static.flow.conditions import ALWAYS, NEVER, Cond
from autograd_lint.static.flow.events import Assigned, CtxCalled, Launched, UnboundRead, Used
from autograd_lint.static.flow.values import (
    AbstractValue,
    Const,
    Parameter,
    Symbolic,
    entries_of,
    is_none,
    options,
    site_of,
)
from autograd_lint.static.model import Model
from autograd_lint.static.model.caller import may_be_no_tensor


@of_model("AGL109")
def unbound(model: Model) -> Iterator[NodeFinding]:
    for name, trace in (("backward", model.backward), ("jvp", model.jvp)):
        reported = set()
        for event in trace.of(UnboundRead):
            if event.name in reported or event.site.caller:
                continue
            if model.paths.reachable(model.conds.both(event.when, event.missing), trace.completes):
                reported.add(event.name)
                bindings = [e.site for e in trace.of(Assigned) if e.name == event.name and not e.site.caller]
                related = [(site, "it is set only here") for site in bindings[:1]]
                yield NodeFinding.of(wording.unbound(model.title(name), event.name), event.site, related)


@of_model("AGL110")
@of_call("AGL110")
def none_dereference(model: Model) -> Iterator[NodeFinding]:
    conds = model.conds
    switch = next((e for e in model.events(CtxCalled) if e.method == "set_materialize_grads"), None)
    # Where an earlier use has already raised, a later one is never reached.
    failed = _forward_kernel_rejects_none(model)
    for name, trace in model.traces:
        for event in trace.of(Used):
            if event.how in ("equality", ".__class__"):
                continue
            bad, origin, cause = NEVER, None, ""
            for cond, option in options(event.value):
                absent, why = _absent_when(model, option, name)
                if absent and (here := conds.without(conds.all((cond, absent, event.when)), failed)):
                    bad, cause = conds.either(bad, here), cause or why
                    origin = origin or (switch.site if switch and option in model.gradients else site_of(option))
            if not bad:
                continue
            failed = conds.either(failed, bad)
            # If one call passes None, any test on the way may be what tells it from the others.
            # So may any test within a helper, for a None that it has from its own default or made itself.
            is_helpers_own = origin is not None and origin.caller is not None and origin.caller is event.site.caller
            is_special = is_helpers_own or _is_passed_none(model, event)
            happens = model.paths.forced_by_needs_grad if is_special else model.paths.reachable
            if model.for_call and not is_special:
                # The caller may pass None under just the test that keeps it from here.
                happens = model.paths.follows_from_absence
            if _is_reportable(model, event, name) and happens(bad, trace.completes):
                related = [(origin, "None comes from here") if origin else (model.node_of("forward"), "the inputs")]
                yield NodeFinding.of(wording.none_used(model.title(name), event.site.text, cause), event.site, related)


def _forward_kernel_rejects_none(model: Model) -> Cond:
    """Return where forward gives a kernel None for a pointer that it uses, so that the launch fails."""
    return model.conds.any(
        model.conds.all((launch.when, model.none_when(argument), model.holds_when(launch, access.when)))
        for launch in model.forward.of(Launched)
        for pointer, argument in launch.arguments.items()
        if isinstance(argument, Symbolic) and argument.parameter and model.allows_none(argument.parameter)
        for access in launch.kernel.through(pointer)[:1]
    )


def _absent_when(model: Model, value: AbstractValue, method: str) -> tuple[Cond, str]:
    if is_none(value):
        return ALWAYS, "it is None on some paths"
    if not isinstance(value, Symbolic) or not value.parameter or value.parameter.index is None:
        return NEVER, ""
    if value.parameter.role == "input" and model.allows_none(value.parameter):
        return model.none_when(value), f"apply may be given None for `{value.parameter.name}`"
    if not value.nullable or value not in model.gradients or method != "backward":
        return NEVER, ""
    if no_output := model.output_is_none_when(value):
        return model.conds.both(no_output, model.none_when(value)), "it is None when forward returns None in its place"
    switched_off = (w for w, v in model.marked("set_materialize_grads") if isinstance(v, Const) and not v.value)
    absent = (
        NEVER
        if _alone_is_differentiable(model)
        else model.conds.both(model.conds.any(switched_off), model.none_when(value))
    )
    return absent, wording.UNMATERIALIZED


def _alone_is_differentiable(model: Model) -> bool:
    """Return whether all outputs but one are marked, so that backward runs for the sake of that one."""
    marked = {leaf for _, leaf in model.marked("mark_non_differentiable")}
    counts = [entries.least for _, output in options(model.outputs) if (entries := entries_of(output))]
    return bool(marked) and max(counts, default=0) <= len(marked) + 1


def _is_reportable(model: Model, event: Used, method: str) -> bool:
    # forward fails at once on a None that it does not support. That is a fault only if it sets out to support it.
    if method in ("backward", "jvp"):
        return True
    parameters = [o.parameter for _, o in options(event.value) if isinstance(o, Symbolic) and o.parameter]
    allowed = [parameter for parameter in parameters if not _is_required(model, parameter)]
    tested = {parameter for parameter in allowed if model.facts.none_tested.get(parameter) in ("forward", method)}
    if event.site.caller:
        # A helper may serve other callers too, so here the Function's own signature must allow None.
        tested = {p for p in allowed if p.optional and (p in tested or p in model.facts.none_tested_by_launchers)}
    return _is_passed_none(model, event) or bool(tested)


def _is_required(model: Model, parameter: Parameter) -> bool:
    # A test for None further down may be a leftover, where the file has calls and none shows a None.
    if not parameter.optional and model.calls.rows and parameter.index is not None:
        return not any(map(may_be_no_tensor, model.calls.passed(parameter.index)))
    return parameter.annotated and (model.for_call or not parameter.optional)


def _is_passed_none(model: Model, event: Used) -> bool:
    return any(is_none(option) and option in model.inputs for _, option in options(event.value))
