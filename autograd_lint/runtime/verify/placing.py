"""From a trial's fault to a finding, with the lines to change."""

from collections.abc import Sequence

from autograd_lint.evidence import locations, source
from autograd_lint.evidence.diagnosis import finding
from autograd_lint.evidence.method import MethodCode
from autograd_lint.findings import Finding, Location
from autograd_lint.runtime.capture.call import Call
from autograd_lint.runtime.capture.function import FunctionInfo
from autograd_lint.trials.faults import Fault


def is_reported(fault: Fault, function: FunctionInfo, findings: Sequence[Finding]) -> bool:
    """Whether the running program has shown this fault, or its cause, already."""
    codes = {fault.code}
    if fault.is_missing_gradient:
        codes |= {"AGL112", "AGL406"}
    if fault.code == "AGL606":
        codes.add("AGL209")
    methods = (function.forward, function.setup, function.backward, function.jvp)
    titles = tuple(method.title for method in methods)
    paths = {method.path for method in methods}
    return any(one.code in codes and one.path in paths and one.message.startswith(titles) for one in findings)


def finding_of(fault: Fault, call: Call) -> Finding:
    function = call.function
    method: MethodCode = getattr(function, fault.method, function.forward)
    if not method.defined:
        method = function.backward
    places = list(fault.spots)
    if fault.code == "AGL212":
        places += call.saved()
        places += [
            spot for name in call.ctx_attributes for spot in locations.stored(function.filler, name, "kept here")
        ]
    if fault.code == "AGL603" and fault.position is not None:
        places += locations.uses(function.forward, function.parameter(fault.position), "used here")[:1]
    if fault.method == "backward":
        places += _lines_of_gradient(method, None if function.nested else fault.position)
    places += locations.definition(method) if fault.method == "vmap" else locations.returns(method, "returned here")[:2]
    if fault.involves_saving:
        places += call.saved()
    if fault.text.startswith(f"{fault.method} ") and method.title.endswith(f".{fault.method}"):
        message = method.title + fault.text.removeprefix(fault.method)
    else:
        message = f"{function.name if fault.method == 'vmap' else method.title}: {fault.text}"
    if fault.call:
        message += f" (in a call with {fault.call})"
    advice = f"{fault.help}; if it is deliberate, add `# noqa: AGL601`" if fault.code == "AGL601" else fault.help
    return finding(fault.code, message, [*places, *call.called()], advice)


def _lines_of_gradient(backward: MethodCode, slot: int | None) -> list[Location]:
    """Where the values that can stand in a slot are made, and where they are returned; the last first."""
    made: set[int] = set()
    returned = set()
    for entry in source.returns(backward):
        if slot is not None and entry.slots and slot < len(entry.slots):
            made.update(entry.slots[slot].made_at)
            returned.add(entry.line)
    return [
        *locations.on_lines(backward, sorted(made, reverse=True)[:2], "the gradient is computed here"),
        *locations.on_lines(backward, sorted(returned, reverse=True)[:1], "returned here"),
    ]
