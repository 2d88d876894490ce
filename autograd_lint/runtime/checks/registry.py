"""This module holds the decorators with which a check declares its rules and says when it runs.

Every module of this package is imported, so a check needs no other registration.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

from autograd_lint.evidence.tracebacks import ErrorInfo
from autograd_lint.findings import Finding
from autograd_lint.runtime.capture.events import HookEvent
from autograd_lint.runtime.checks.raised import MethodError

M = TypeVar("M", bound=HookEvent)
T = TypeVar("T")
# "inner": any of them, for an error that has come out of another Function within it.
MethodName = Literal["forward", "setup", "backward", "jvp", "inner"]
DERIVATIVES: tuple[MethodName, ...] = ("backward", "jvp")
METHODS: tuple[MethodName, ...] = ("forward", "setup", *DERIVATIVES)


class DeferredFinding(NamedTuple):
    """A possible finding that is worked out only once for each Function and key, since that may read source."""

    # It gives None if, on a closer look, there is no fault.
    explain: Callable[[], Finding | None]
    key: Hashable = None
    # If set, it is kept, and reported only when torch raises an error that says this. `explain` may hold no tensor.
    error: str = ""
    # Makes the same mistake on another ctx, so that torch's error can be had at once.
    mistake: Callable[[Any], None] | None = None


@dataclass(slots=True)
class RuntimeCheck:
    """A registered check: its function, the rules that it may report, and when it runs."""

    codes: frozenset[str]
    when: object
    run: Callable[..., Any]
    # Whether it also looks at the calls whose silent faults nobody wants to hear of, since it foresees an error.
    errors: bool = False
    # Whether it is asked only after the more particular checks.
    fallback: bool = False
    needs: Callable[[Any], object] | None = None
    # Whether it runs only under --verify.
    verifying: bool = False


CHECKS: list[RuntimeCheck] = []
CHECK_STATE: list[Any] = []
EventCheck = Callable[[M], Iterable[DeferredFinding] | None]
MethodErrorCheck = Callable[[MethodError], Finding | None]
UncaughtErrorCheck = Callable[[ErrorInfo], Finding | None]
EventErrorCheck = Callable[[M, ErrorInfo], Finding | None]


def _register(codes: tuple[str, ...], whens: Iterable[object], **options: Any) -> Callable[[T], T]:
    def register(run: Any) -> Any:
        CHECKS.extend(RuntimeCheck(frozenset(codes), when, run, **options) for when in whens)
        return run

    return register


def before(event: type[M], *codes: str) -> Callable[[Callable[[M], None]], Callable[[M], None]]:
    """Register a function that runs before each event of one type, and only takes notes for a later check."""
    return _register(codes, [("before", event)])


def after(
    event: type[M], *codes: str, needs: Callable[[M], object] | None = None, **options: bool
) -> Callable[[EventCheck[M]], EventCheck[M]]:
    """Register a check that runs after each event of one type.

    The check is skipped where `needs` is false for the event. That only saves time: the check must give the same
    findings without it, which a test holds.
    """
    return _register(codes, [event], needs=needs, **options)


def error_of(event: type[M], *codes: str) -> Callable[[EventErrorCheck[M]], EventErrorCheck[M]]:
    """Register a check of an error from a backward pass or from gradcheck. The first check with a finding wins."""
    return _register(codes, [("raised", event)])


def error_in(
    methods: Iterable[MethodName], *codes: str, fallback: bool = False
) -> Callable[[MethodErrorCheck], MethodErrorCheck]:
    """Register a check of an exception that is leaving one of these methods of a Function."""
    return _register(codes, methods, fallback=fallback)


def error_escaping(*codes: str, fallback: bool = False) -> Callable[[UncaughtErrorCheck], UncaughtErrorCheck]:
    """Register a check of an error from the user's own code that is leaving `debug()`, a program or a test."""
    return _register(codes, ["escaping"], fallback=fallback)


def check_state(container: T) -> T:
    """Register a container in which checks keep state between events. It is emptied when the debug mode starts."""
    CHECK_STATE.append(container)
    return container
