"""What a trial found. It holds only text and numbers, so that it can leave the process of the replay."""

import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from autograd_lint.evidence.paths import is_framework, is_library
from autograd_lint.findings import Location
from autograd_lint.trials.data.results import ResultKey
from autograd_lint.trials.errors import Raised


@dataclass(frozen=True)
class Fault:
    """One thing that a trial found wrong in a call."""

    code: str
    text: str
    help: str
    method: Literal["forward", "backward", "jvp", "vmap"] = "backward"
    # The argument that it is about.
    position: int | None = None
    # The lines that the replay could name, the one to change first.
    spots: tuple[Location, ...] = ()
    # Whether the line that saves tensors is worth showing.
    involves_saving: bool = False
    is_missing_gradient: bool = False
    # Whether its text says more than that one element is wrong: a factor, a sign or a region.
    names_cause: bool = False
    # Whether it is an exception; and that exception, until the fault leaves its trial.
    is_loud: bool = False
    error: BaseException | None = None
    # Whether that exception has left the device unusable, so that nothing more can be tried in this process.
    is_fatal: bool = False
    # The trial that found it, and the kind of call that shows it.
    trial: str = ""
    call: str = ""
    # The result or the input that it is about, which tells two faults of one rule apart.
    subject: str = ""
    # Whether the call's own results are right, and the harm is to other code: a leak, or a write in place.
    is_hazard: bool = False
    # Lines of Python that make the smallest call that shows it, if that was searched for.
    smallest_call: tuple[str, ...] = ()
    # A result that is wrong, and the place in it of a wrong element, in row-major order.
    element: tuple[ResultKey, int] | None = None
    # The path of the script that shows it again.
    script: str | None = None
    # What the same trial found for the call's other inputs.
    others: tuple["Fault", ...] = ()

    @property
    def all(self) -> tuple["Fault", ...]:
        """This fault, and the others that its trial found."""
        return (replace(self, others=()), *self.others)

    @property
    def key(self) -> tuple[str, str, str]:
        """What two reports of the same fault share, whichever call showed it."""
        return self.code, self.method, self.subject

    def subject_in(self, function: str) -> str:
        """Return the `subject` of its finding, given the name of the Function."""
        return f"{function}: {self.method} {self.subject}".rstrip()

    def labelled(self, trial: str, call: str) -> "Fault":
        """Return it ready to leave its trial: with the trial's name and the call, and without the exception."""
        first, *others = (replace(one, error=None, trial=trial, call=one.call or call) for one in self.all)
        return replace(first, others=tuple(others))


def joined(faults: Iterable[Fault | None]) -> Fault | None:
    """Return the first fault, carrying those of the others that are not the same again; None if there is none.

    It stops asking for more after a fatal one.
    """
    distinct: dict[object, Fault] = {}
    for fault in filter(None, faults):
        for one in fault.all:
            distinct.setdefault(one.key, one)
        if fault.is_fatal:
            break
    kept = list(distinct.values())
    return replace(kept[0], others=tuple(kept[1:])) if kept else None


def raising(fault: Fault, failure: Raised) -> Fault:
    """Return the fault with the exception of the user's code that shows it, and that exception's lines."""
    error = failure.__cause__
    return replace(fault, spots=_raised_at(error), is_loud=True, error=error, is_fatal=failure.is_fatal)


def running_lines() -> tuple[tuple[str, int], ...]:
    """Return the lines of the user's that the present replay is running, the outermost first."""
    lines = []
    for frame, line in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == "autograd_lint.trials.replaying.replayer":
            break
        if not is_framework(frame.f_code.co_filename):
            lines.append((frame.f_code.co_filename, line))
    return tuple(reversed(lines))


def _raised_at(error: BaseException | None) -> tuple[Location, ...]:
    """Return the lines that an exception came through: the innermost first, and the user's before a library's."""
    frames = reversed(list(traceback.walk_tb(error.__traceback__ if error else None)))
    spots = [Location(frame.f_code.co_filename, line, "raised through here") for frame, line in frames]
    spots = [spot for spot in spots if not is_framework(spot.path)]
    return tuple([spot for spot in spots if not is_library(spot.path)] or spots[::-1])[:3]
