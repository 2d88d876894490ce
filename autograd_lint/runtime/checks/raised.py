"""An exception on its way out of one method of a Function."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from autograd_lint.evidence import bytecode, spots
from autograd_lint.evidence.bytecode import Site
from autograd_lint.evidence.diagnosis import Spot
from autograd_lint.evidence.method import Method
from autograd_lint.evidence.tracebacks import Escaped, Failure
from autograd_lint.runtime.capture.call import Call


@dataclass
class Raised(Escaped):
    call: Call
    ctx: Any
    method: Method
    # What the method was given, as torch counts: inputs, gradients or tangents.
    given: Sequence[Any]

    @cached_property
    def failure(self) -> Failure | None:
        """The method's own line that failed. None if it never started, or has returned."""
        return self.within(self.method.code)

    @property
    def site(self) -> Site | None:
        return self.failure.site if self.failure else None

    def failed(self, note: str = "") -> list[Spot]:
        """The line that failed, then the method's own line if that was in a helper."""
        return [*spots.at(self.deepest_site, note), *spots.at(self.site, note or "called from here")]

    def failed_within(self) -> list[Spot]:
        """The other way round, where the method's own line is the one to change."""
        return [*spots.at(self.site), *spots.at(self.deepest_site, "it fails here")]

    def follows_test_of(self, *attributes: str) -> bool:
        """Whether it is an `assert` or a `raise` that a test of one of these has just led to."""
        if (site := self.deepest_site) is None or (failed := bytecode.step_at(site)).kind != "RAISE_VARARGS":
            return False
        lines = (failed.line,) if isinstance(self.error, AssertionError) else (failed.line - 1, failed.line)
        return any(step.value in attributes and step.line in lines for step in bytecode.steps(site[0]))

    def unbindable(self, method: Method) -> bool:
        """Whether Python refused to call a method with the arguments that it was given."""
        pattern = rf"\b{re.escape(method.code.co_name)}\(\) (takes|missing|got) "
        return bool(method.defined and self.says(pattern, TypeError) and not self.within(method.code))
