"""From a trial's fault to a finding, with the lines to change."""

import linecache
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from autograd_lint.evidence import locations, source
from autograd_lint.evidence.diagnosis import finding
from autograd_lint.evidence.method import MethodCode
from autograd_lint.evidence.paths import is_library
from autograd_lint.findings import Finding, Location
from autograd_lint.runtime.capture.call import Call
from autograd_lint.trials.faults import Fault


@dataclass(frozen=True)
class CallOrigin:
    """The lines that took part in one real call, and the test that made it."""

    called: tuple[Location, ...]
    saved: tuple[Location, ...]
    ctx_attributes: tuple[str, ...]
    test: str | None

    @classmethod
    def of(cls, call: Call, test: str | None) -> "CallOrigin":
        return cls(tuple(call.called()), tuple(call.saved()), tuple(call.ctx_attributes), test)


@dataclass(frozen=True)
class FunctionSource:
    """The code of a Function, as far as another process needs it to name the lines of a finding."""

    name: str
    forward: MethodCode
    setup: MethodCode
    backward: MethodCode
    jvp: MethodCode
    # The method that fills ctx.
    filler: MethodCode
    is_nested: bool
    first_call: CallOrigin
    # The source of the files that exist only in the program's memory, such as a notebook's cells.
    cells: dict[str, list[str]]

    @classmethod
    def of(cls, call: Call) -> "FunctionSource":
        function = call.function
        # The copies have none of the cached properties.
        methods = [replace(getattr(function, name)) for name in ("forward", "setup", "backward", "jvp", "filler")]
        cells = {one.path: linecache.getlines(one.path) for one in methods if not os.path.isfile(one.path)}
        forward, setup, backward, jvp, filler = methods
        return cls(
            function.name, forward, setup, backward, jvp, filler, function.nested, CallOrigin.of(call, None), cells
        )


def is_reported(fault: Fault, function: FunctionSource, findings: Sequence[Mapping[str, Any]]) -> bool:
    """Return whether this fault, or its cause, is among some findings, which are given as JSON."""
    codes = {fault.code}
    if fault.is_missing_gradient:
        codes |= {"AGL112", "AGL406"}
    if fault.code == "AGL606":
        codes.add("AGL209")
    methods = (function.forward, function.setup, function.backward, function.jvp)
    titles = tuple(method.title for method in methods)
    paths = {method.path for method in methods}
    return any(one["code"] in codes and one["path"] in paths and one["message"].startswith(titles) for one in findings)


def finding_of(fault: Fault, function: FunctionSource, call: CallOrigin) -> Finding:
    """Return a fault as a finding, with the line to change first."""
    for path, lines in function.cells.items():
        linecache.cache.setdefault(path, (0, None, lines, path))
    method: MethodCode = getattr(function, fault.method, function.forward)
    if not method.defined:
        method = function.backward
    places = list(fault.spots)
    if fault.code == "AGL212":
        places += call.saved
        places += [
            spot for name in call.ctx_attributes for spot in locations.stored(function.filler, name, "kept here")
        ]
    if fault.code == "AGL603" and fault.position is not None:
        places += locations.uses(function.forward, function.forward.parameter(fault.position), "used here")[:1]
    if fault.method == "backward":
        places += _lines_of_gradient(method, None if function.is_nested else fault.position)
    places += locations.definition(method) if fault.method == "vmap" else locations.returns(method, "returned here")[:2]
    if fault.involves_saving:
        places += call.saved
    # A user's Function that launches a library's kernel is the user's to change.
    places.sort(key=lambda place: is_library(place.path))
    if fault.text.startswith(f"{fault.method} ") and method.title.endswith(f".{fault.method}"):
        message = method.title + fault.text.removeprefix(fault.method)
    else:
        message = f"{function.name if fault.method == 'vmap' else method.title}: {fault.text}"
    if fault.call:
        message += f" (in a call with {fault.call})"
    advice = f"{fault.help}; if it is deliberate, add `# noqa: AGL601`" if fault.code == "AGL601" else fault.help
    subject = fault.subject_in(function.name)
    return replace(finding(fault.code, message, [*places, *call.called], advice), subject=subject)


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
