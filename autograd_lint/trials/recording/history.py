"""What a process has seen of one Function, as data that outlives the process."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from autograd_lint.trials.faults import Fault
from autograd_lint.trials.recording.signatures import CallSignature
from autograd_lint.trials.worker.supervision import RecordFile


@dataclass
class RecordedCall:
    """A real call that can be replayed."""

    file: RecordFile
    signature: CallSignature
    # Where the call was made, in whatever form the one who records and reports needs.
    origin: Any = None


@dataclass
class FunctionHistory:
    """The recorded calls of one Function, and what its real calls showed without any replay."""

    # What tells the Function from all others, in every process of a program.
    identity: str
    # Its name and code, in whatever form the one who records and reports needs.
    source: Any
    # The codes that the user has switched off for it, and the factor on its budgets.
    unwanted: frozenset[str] = frozenset()
    budget: float = 1.0
    calls: int = 0
    distinct: set[CallSignature] = field(default_factory=set)
    records: list[RecordedCall] = field(default_factory=list)
    # Why a distinct call that was to be recorded was not, and why some calls could not even be told apart.
    why_unrecorded: str | None = None
    obstacle: str | None = None
    # What else rules out "verified", such as an exception in a real call.
    anomaly: str | None = None
    is_differentiated_twice: bool = False
    # By code, the faults that real calls showed, each with its call if that was recorded.
    observed: dict[str, tuple[Fault, RecordedCall | None]] = field(default_factory=dict)
    # Whether some results on an accelerator have not yet been looked at for NaN.
    has_unread_results: bool = False


def combined(parts: Sequence[FunctionHistory]) -> FunctionHistory:
    """Return the history of one Function in several processes."""

    def first(name: str) -> Any:
        return next(filter(None, (getattr(part, name) for part in parts)), None)

    return replace(
        parts[0],
        calls=sum(part.calls for part in parts),
        distinct=set().union(*(part.distinct for part in parts)),
        records=[record for part in parts for record in part.records],
        observed={code: seen for part in reversed(parts) for code, seen in part.observed.items()},
        why_unrecorded=first("why_unrecorded"),
        obstacle=first("obstacle"),
        anomaly=first("anomaly"),
        is_differentiated_twice=any(part.is_differentiated_twice for part in parts),
        has_unread_results=any(part.has_unread_results for part in parts),
    )
