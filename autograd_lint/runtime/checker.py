"""This module runs the selected checks on each event, and hands their findings to the Reporter."""

import importlib
import linecache
import pkgutil
import re
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from autograd_lint.errors import AutogradError, AutogradWarning
from autograd_lint.evidence import locations
from autograd_lint.evidence.paths import shown
from autograd_lint.evidence.tracebacks import ErrorInfo
from autograd_lint.findings import Finding
from autograd_lint.runtime import checks as topics
from autograd_lint.runtime.capture.events import (
    CallerSeen,
    CallEvent,
    DerivativeEvent,
    ForwardEvent,
    FunctionSeen,
    HookEvent,
    JvpEvent,
    Observer,
)
from autograd_lint.runtime.capture.recording import Capture
from autograd_lint.runtime.checks import registry
from autograd_lint.runtime.checks.raised import MethodError
from autograd_lint.runtime.checks.registry import DeferredFinding, RuntimeCheck
from autograd_lint.runtime.counting import add_once
from autograd_lint.runtime.reporter import Reporter
from autograd_lint.text import inert
from autograd_lint.torch_compat.functions import ends_a_recomputation

# pytest leaves these frames out of tracebacks.
__tracebackhide__ = True

for _module in pkgutil.iter_modules(topics.__path__):
    importlib.import_module(f"{topics.__name__}.{_module.name}")


class Checker(Observer):
    """The observer that runs the selected checks. If one crashes, only its own findings are lost.

    `on_select` is given the selected rules whenever they grow, as when a file with other settings is met.
    """

    def __init__(self, reporter: Reporter, capture: Capture, on_select: Callable[[frozenset[str]], None]) -> None:
        self._on_select = on_select
        self._reporter = reporter
        self._absorb = capture.absorb
        # These findings wait for torch's error.
        self._waiting: deque[tuple[RuntimeCheck, DeferredFinding]] = deque(maxlen=8)
        self._paths: set[str] = set()
        self._codes: frozenset[str] = frozenset()
        self._selected: dict[object, list[RuntimeCheck]] = {}
        self._select(reporter.settings.codes)
        for container in registry.CHECK_STATE:
            container.clear()

    def _select(self, codes: frozenset[str]) -> None:
        if not codes <= self._codes:
            self._codes |= codes
            self.reselect()

    def reselect(self) -> None:
        verifying = any(watch.verify for watch in self._reporter.watches)
        selected: dict[object, list[RuntimeCheck]] = {}
        for check in sorted(registry.CHECKS, key=lambda one: (one.fallback, not one.errors, one.run.__module__)):
            if check.codes & self._codes and (verifying or not check.verifying):
                selected.setdefault(check.when, []).append(check)
        self._selected = selected
        self._on_select(self._codes)

    def _meet(self, path: str) -> None:
        """Also select the checks that a file's settings ask for.

        The Reporter then filters each finding by its own file.
        """
        if path not in self._paths:
            self._paths.add(path)
            self._select(self._reporter.codes_for(path))

    def before(self, event: HookEvent) -> None:
        for check in self._selected.get(("before", type(event)), ()):
            try:
                check.run(event)
            except Exception as fault:
                self._absorb(fault)

    def after(self, event: HookEvent) -> Exception | None:
        if type(event) is CallerSeen:
            self._meet(event.path)
        elif type(event) is FunctionSeen:
            paths = {event.function.forward.path, event.function.backward.path}
            for path in paths:
                # The class may come of a file that was edited and loaded again.
                linecache.checkcache(path)
                self._meet(path)
        call = event.call if isinstance(event, CallEvent) else None
        quiet = call is not None and call.quiet
        for check in self._selected.get(type(event), ()):
            try:
                if (quiet and not check.errors) or (check.needs is not None and not check.needs(event)):
                    continue
                for deferred in check.run(event) or ():
                    if deferred.error:
                        # torch is about to raise, so nothing else about this event matters.
                        return self._foresee(check, deferred, recording=call is not None and call.recording)
                    key = (check.run, call and call.function.key, deferred.key)
                    self._reporter.suspect(key, partial(_declared, check, deferred.explain))
            except Exception as fault:
                self._absorb(fault)
        return None

    def _foresee(self, check: RuntimeCheck, deferred: DeferredFinding, recording: bool) -> Exception | None:
        error = _rehearse(deferred, recording)
        if error and (replacement := self._reporter.error(_declared(check, deferred.explain), error)):
            return replacement
        self._waiting.append((check, deferred._replace(mistake=None)))
        return None

    def raised(self, event: HookEvent, error: BaseException) -> Exception | None:
        if not isinstance(error, Exception) or not _is_open(error):
            return None
        if isinstance(event, ForwardEvent | DerivativeEvent):
            return self._raised_in_method(event, error)
        escaped = ErrorInfo(error)
        found = self._first(("raised", type(event)), escaped, event, escaped) or self._foreseen(escaped)
        return self._reporter.error(found, error)

    def _raised_in_method(self, event: ForwardEvent | DerivativeEvent, error: Exception) -> Exception | None:
        if isinstance(event, ForwardEvent):
            name, given = "setup" if event.in_setup else "forward", event.args
        else:
            name, given = "jvp" if isinstance(event, JvpEvent) else "backward", tuple(event.grads)
        call = event.call
        raised = MethodError(error, call, event.ctx, getattr(call.function, name), given)
        # An error from a Function within this one was no fault of this, unless in what that was given.
        is_inner = self._reporter.has_met(error)
        found = self._first("inner" if is_inner else name, raised, raised)
        if found is None and not is_inner and isinstance(event, DerivativeEvent):
            (place, *_) = [*locations.at(raised.site), *locations.definition(raised.method)]
            sentence = f"{raised.method.title} ({shown(place.path)}:{place.line}) raised {type(error).__name__}"
            for watch in self._reporter.watches:
                add_once(watch, watch.unexplained, inert(sentence))
        if replacement := self._reporter.error(found, error):
            return replacement
        where = "".join(
            f"; apply was called at {shown(location.path)}:{location.line}" for location in locations.at(call.site)
        )
        self._reporter.note(error, f"autograd_lint: raised in {raised.method.title}{where}")
        return None

    def escaped(self, error: Exception) -> Exception | None:
        """Diagnose an exception that is leaving `debug()`, a program or a test, and return its replacement, if any."""
        if not _is_open(error):
            return None
        escaped = ErrorInfo(error)
        found = self._foreseen(escaped)
        if found is None and escaped.deepest is not None:
            found = self._first("escaping", escaped, escaped)
        return self._reporter.error(found, error)

    def _foreseen(self, escaped: ErrorInfo) -> Finding | None:
        for check, deferred in reversed(self._waiting.copy()):
            if re.search(deferred.error, escaped.text):
                self._waiting.remove((check, deferred))
                return _declared(check, deferred.explain)
        return None

    def _first(self, when: object, escaped: ErrorInfo, *arguments: object) -> Finding | None:
        if escaped.deepest_site is not None:
            self._meet(escaped.deepest_site[0].co_filename)
        for check in self._selected.get(when, ()):
            try:
                if found := _declared(check, partial(check.run, *arguments)):
                    return found
            except Exception as fault:
                self._absorb(fault)
        return None


def _is_open(error: Exception) -> bool:
    """Return whether an exception may still need explaining."""
    return not isinstance(error, AutogradError | AutogradWarning) and not ends_a_recomputation(error)


def _declared(check: RuntimeCheck, explain: Callable[[], Finding | None]) -> Finding | None:
    found = explain()
    assert found is None or found.code in check.codes, f"{check.run.__name__} has not declared {found and found.code}"
    return found


class _Rehearsal(torch.autograd.Function):
    """A Function whose forward makes a given mistake on its ctx, so that torch's error for it can be had."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, mistake: Callable[[Any], None]) -> torch.Tensor:
        mistake(ctx)
        return x.clone()


def _rehearse(deferred: DeferredFinding, recording: bool) -> Exception | None:
    """Provoke torch's error for a mistake at once, so that the diagnosis can be raised from apply itself."""
    if deferred.mistake is None:
        return None
    try:
        with torch.set_grad_enabled(recording):
            _Rehearsal.apply(torch.zeros(1, device="cpu", requires_grad=True), deferred.mistake)  # type: ignore[no-untyped-call]
    except (TypeError, RuntimeError) as error:
        return error.with_traceback(None) if re.search(deferred.error, str(error)) else None
    return None
