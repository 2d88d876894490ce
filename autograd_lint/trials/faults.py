"""What a trial found. It holds only text and numbers, so that it can leave the process of the replay."""

import sys
import traceback
from dataclasses import dataclass, replace
from typing import Literal

from autograd_lint.evidence.diagnosis import Spot
from autograd_lint.evidence.paths import is_library, is_plumbing
from autograd_lint.trials.errors import Raised


@dataclass(frozen=True)
class Fault:
    code: str
    text: str
    help: str
    method: Literal["forward", "backward", "jvp", "vmap"] = "backward"
    # The argument that it is about.
    position: int | None = None
    # The lines that the replay could name, the one to change first.
    spots: tuple[Spot, ...] = ()
    # Whether the line that saves tensors is worth showing.
    involves_saving: bool = False
    is_missing_gradient: bool = False
    # Whether it is an exception; and that exception, until the fault leaves its trial.
    is_loud: bool = False
    error: BaseException | None = None
    # The trial that found it, and the kind of call that shows it.
    trial: str = ""
    call: str = ""


def raising(fault: Fault, failure: Raised) -> Fault:
    """The fault, as shown by an exception of the user's code."""
    return replace(fault, spots=_raised_at(failure.__cause__), is_loud=True, error=failure.__cause__)


def running_lines() -> tuple[tuple[str, int], ...]:
    """The lines of the user's that the present replay is running, the outermost first."""
    lines = []
    for frame, line in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == "autograd_lint.trials.replay":
            break
        if not is_plumbing(frame.f_code.co_filename):
            lines.append((frame.f_code.co_filename, line))
    return tuple(reversed(lines))


def _raised_at(error: BaseException | None) -> tuple[Spot, ...]:
    """The lines that an exception came through: the innermost first, and the user's own before a library's."""
    frames = reversed(list(traceback.walk_tb(error.__traceback__ if error else None)))
    spots = [Spot(frame.f_code.co_filename, line, "raised through here") for frame, line in frames]
    spots = [spot for spot in spots if not is_plumbing(spot.path)]
    return tuple([spot for spot in spots if not is_library(spot.path)] or spots[::-1])[:3]
