"""A test of the grad mode that the linter knows to mislead, as the cause of a fault that has really happened."""

from collections.abc import Sequence

from autograd_lint.findings import Finding
from autograd_lint.runtime import source, spots
from autograd_lint.runtime.call import Call
from autograd_lint.runtime.diagnosis import finding


def cause(call: Call, effect: str, places: Sequence[spots.Spot]) -> Finding | None:
    """`effect` and `places` say what was seen."""
    for method in (call.subject.filler, call.subject.backward):
        if {"is_grad_enabled", "requires_grad"} & method.names and (proven := source.static_finding(method, "AGL408")):
            where = [spots.Spot(proven.path, proven.line), *places, *spots.called(call)]
            return finding("AGL408", f"{proven.message}; so {effect}", where, proven.help)
    return None
