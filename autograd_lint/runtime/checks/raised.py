"""This module defines what a check is given about an exception that leaves a method of a Function."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from autograd_lint.evidence import bytecode, locations
from autograd_lint.evidence.bytecode import CodeSite
from autograd_lint.evidence.method import MethodCode
from autograd_lint.evidence.tracebacks import ErrorInfo, TracebackEntry
from autograd_lint.findings import Location
from autograd_lint.runtime.capture.call import Call


@dataclass
class MethodError(ErrorInfo):
    """An exception that is leaving forward, setup_context, backward or jvp, together with the call that it ends."""

    call: Call
    ctx: Any
    method: MethodCode
    # What the method was given, as torch counts: inputs, gradients or tangents.
    given: Sequence[Any]

    @cached_property
    def failure(self) -> TracebackEntry | None:
        """Return the method's own entry in the traceback, or None if the method never started or has returned."""
        return self.within(self.method.code)

    @property
    def site(self) -> CodeSite | None:
        return self.failure.site if self.failure else None

    def failed(self, note: str = "") -> list[Location]:
        """Locate the line that failed, and then the method's own line if the first is in a helper."""
        return [*locations.at(self.deepest_site, note), *locations.at(self.site, note or "called from here")]

    def failed_within(self) -> list[Location]:
        """Locate the method's own line first, for a fault where that is the line to change."""
        return [*locations.at(self.site), *locations.at(self.deepest_site, "it fails here")]

    def follows_test_of(self, *attributes: str) -> bool:
        """Return whether the error is an `assert` or a `raise` just after a test of one of these attributes."""
        if (site := self.deepest_site) is None or (failed := bytecode.instruction_at(site)).kind != "RAISE_VARARGS":
            return False
        lines = (failed.line,) if isinstance(self.error, AssertionError) else (failed.line - 1, failed.line)
        return any(
            instruction.value in attributes and instruction.line in lines
            for instruction in bytecode.instructions(site[0])
        )

    def unbindable(self, method: MethodCode) -> bool:
        """Return whether Python refused to call a method with the arguments that it was given."""
        pattern = rf"\b{re.escape(method.code.co_name)}\(\) (takes|missing|got) "
        return bool(method.defined and self.says(pattern, TypeError) and not self.within(method.code))
