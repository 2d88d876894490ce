"""What the trials found in one given call, as findings and as text."""

import inspect
import linecache
from collections.abc import Sequence
from dataclasses import replace

from autograd_lint.errors import AutogradError
from autograd_lint.evidence import locations
from autograd_lint.evidence.diagnosis import finding
from autograd_lint.evidence.method import method_of
from autograd_lint.evidence.paths import shown
from autograd_lint.findings import Finding
from autograd_lint.text import inert, plural
from autograd_lint.torch_compat.dispatch import functions_of_operator
from autograd_lint.trials.api.given import GivenCall
from autograd_lint.trials.faults import Fault

# pytest leaves these frames out of tracebacks.
__tracebackhide__ = True


def conclude(given: GivenCall, faults: Sequence[Fault], gaps: Sequence[str]) -> bool:
    """Return True if nothing is wrong and everything was checked. Otherwise raise an AutogradError that says what."""
    title = inert(given.title)
    if faults:
        unchecked = [inert(f"Not checked: {deviation}") for deviation in gaps]
        error = AutogradError(
            "\n".join([f"{title}: {plural(len(faults), 'finding')}", *map(fault_text, faults), *unchecked])
        )
        error.findings = [finding_of(given, fault) for fault in faults]
        raise error
    if gaps:
        raise AutogradError(f"{title} could not be checked: {inert('; '.join(gaps))}")
    return True


def finding_of(given: GivenCall, fault: Fault) -> Finding:
    """Return a fault as a finding: at the line that a replay named, or else at the method that is wrong."""
    message = f"{given.title}: {fault.text}" + (f" (in a call with {fault.call})" if fault.call else "")
    methods = [getattr(owner, fault.method) for owner in ([given.owner] if given.owner else given.functions)]
    if parts := functions_of_operator(given.function):
        methods = [parts[2 if fault.method == "backward" else 0]]
    # Of several Functions in a call, any may be the cause.
    candidates = [*methods, given.written[0]] if len(methods) == 1 else [given.written[0], *methods]
    codes = [method_of(inspect.unwrap(one)) for one in candidates if callable(one)]
    definitions = [place for code in codes if code for place in locations.definition(code, "defined here")]
    found = finding(fault.code, message, [*fault.spots, *definitions], fault.help)
    return replace(found, reproduce=fault.script, subject=fault.subject_in(given.title))


def fault_text(fault: Fault) -> str:
    """Return a fault as lines of text, with the user's control characters escaped."""
    lines = [f"{fault.code} {fault.text}"]
    if fault.call:
        lines.append(f"  in the call with {fault.call}")
    for spot in fault.spots:
        lines.append(
            f"  {shown(spot.path)}:{spot.line}  {linecache.getline(spot.path, spot.line).strip()}  <- {spot.message}"
        )
    lines.append(f"  help: {fault.help}")
    if fault.script:
        lines.append(f"  reproduce: python {shown(fault.script)}")
    if fault.smallest_call:
        lines += ["  smallest call:", *(f"    {line}" for line in fault.smallest_call)]
    return "\n".join(map(inert, lines))
