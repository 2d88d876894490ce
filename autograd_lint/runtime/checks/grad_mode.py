"""This module names a misleading test of the grad mode (AGL408) as the cause of a fault that has happened."""

from collections.abc import Sequence

from autograd_lint.evidence import source
from autograd_lint.findings import Finding, Location
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.call import Call


def cause(call: Call, effect: str, places: Sequence[Location]) -> Finding | None:
    """Return an AGL408 finding if the linter proves one in this Function. `effect` and `places` say what was seen."""
    for method in (call.function.filler, call.function.backward):
        if {"is_grad_enabled", "requires_grad"} & method.names and (proven := source.static_finding(method, "AGL408")):
            words = Wording("AGL408", f"{proven.message}; so {effect}", proven.help)
            return call.finding(words, Location(proven.path, proven.line), *places)
    return None
