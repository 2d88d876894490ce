"""This module puts the debug mode together when the first watch begins, and takes it apart after the last."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from autograd_lint.errors import AutogradError
from autograd_lint.evidence import source
from autograd_lint.findings import Location
from autograd_lint.runtime.capture.call import RETURNING, record_of
from autograd_lint.runtime.capture.events import FunctionInlined
from autograd_lint.runtime.capture.function import describe
from autograd_lint.runtime.capture.hooks_importlib_bootstrap import Hooks
from autograd_lint.runtime.capture.recording import Capture
from autograd_lint.runtime.checker import Checker
from autograd_lint.runtime.checks import kernel_memory
from autograd_lint.runtime.counting import CallCounter, StepCounter, add_once
from autograd_lint.runtime.reporter import Reporter
from autograd_lint.runtime.selection import Selection
from autograd_lint.runtime.watch import Watch
from autograd_lint.torch_compat import tracing
from autograd_lint.torch_compat.modes import is_in_transform, suspension
from autograd_lint.torch_compat.patch_table import PatchTarget
from autograd_lint.verdicts import verify_listeners

if TYPE_CHECKING:
    from autograd_lint.runtime.verify.verifier import Verifier


class Installation:
    """The patches, the capture and the observers that all open watches share.

    There is at most one at a time. After the last watch is removed, torch is exactly as it was before.
    """

    def __init__(self, selection: Selection) -> None:
        self._reporter = Reporter(selection)
        self.remarks = self._reporter.remarks
        source.report_crash = self._reporter.fault
        self._counter = CallCounter(self._reporter)
        self._capture = Capture(self._counter, self._reporter.fault)
        self._unwatched: list[str] = []
        self._hooks = Hooks(self._capture, self._inlined, self._missing)
        self._checker = Checker(self._reporter, self._capture, self._hooks.install_for)
        self._verifiers: dict[Watch, Verifier] = {}
        try:
            self._hooks.install()
            _test_hooks()
            # Without the patch that only the test has needed so far.
            self._hooks.remove()
            self._hooks.install()
        except Exception as error:
            self._hooks.remove()
            message = f"the debug mode cannot watch torch {torch.__version__}, and is off: {error}"
            raise AutogradError(message) from error
        # No error from now on is about the test's calls, or those of an earlier installation.
        RETURNING.clear()
        self._kernel_watch = ExitStack()
        self._kernel_watch.enter_context(kernel_memory.watching(self._reporter))
        verify_listeners.append(self._counter.verified)

    def add(self, watch: Watch) -> None:
        if watch.verify:
            from autograd_lint.runtime.verify.verifier import Verifier

            self._verifiers[watch] = verifier = Verifier(self._reporter, watch)
            watch.update = verifier.update
        self._set((*self._reporter.watches, watch))

    def remove(self, watch: Watch) -> bool:
        """End a watch, and return whether it was the last."""
        if verifier := self._verifiers.pop(watch, None):
            verifier.close()
        self._set(tuple(other for other in self._reporter.watches if other is not watch))
        if not self._reporter.watches:
            verify_listeners.remove(self._counter.verified)
            self._hooks.remove()
            self._kernel_watch.close()
        return not self._reporter.watches

    def diagnose(self, error: Exception) -> Exception | None:
        diagnosis: Exception | None = self._hooks.guarded(self._checker.escaped, error)
        return diagnosis

    def _inlined(self, cls: Any, translator: Any, arguments: Sequence[Any]) -> None:
        self._counter.inlined(cls)
        if not suspension.active and (function := describe(cls)) and (rules := tracing.bypassed_rules(arguments)):
            compiled = FunctionInlined(cls, function, Location(*tracing.place_of(translator)), rules)
            tracing.when_compiled(translator, partial(self._hooks.guarded, self._capture.end, compiled))

    def _missing(self, target: PatchTarget) -> None:
        """Have the summary say which rules are off, since this torch or Triton lacks what they need."""
        rules = " and ".join(", ".join(sorted(target.rules)).rsplit(", ", 1)) or "some faults"
        self._unwatched.append(f"{rules} may go unreported: this version has no {target.module}.{target.attribute}")
        self._announce_missing()

    def _announce_missing(self) -> None:
        for watch in self._reporter.watches:
            for sentence in self._unwatched:
                add_once(watch, watch.unwatched, sentence)

    def _set(self, watches: tuple[Watch, ...]) -> None:
        self._reporter.watches = watches
        self._announce_missing()
        self._capture.forget_functions()
        counters = [StepCounter(watch.on_step) for watch in watches if watch.on_step]
        self._capture.observers = (self._checker, *counters, *self._verifiers.values())
        self._checker.reselect()
        self._capture.verifying = any(watch.verify for watch in watches)
        self._capture.libraries = any(watch.libraries for watch in watches)


def _test_hooks() -> None:
    """Raise unless the wrappers see a call, which depends on the order in which torch looks things up.

    No tensor is made, so no device or mode is touched.
    """
    if suspension.active or is_in_transform():
        return
    contexts: list[Any] = []

    def forward(ctx: Any, value: int) -> int:
        contexts.append(ctx)
        return value

    def setup_context(ctx: Any, inputs: object, output: object) -> None:
        contexts.append(ctx)

    with_setup: dict[str, Any] = {"forward": lambda value: value, "setup_context": setup_context}
    for methods in ({"forward": forward}, with_setup):
        members = {name: staticmethod(method) for name, method in (methods | {"backward": forward}).items()}
        probe: Any = type("Probe", (torch.autograd.Function,), {**members, "__module__": "probe"})
        probe.apply(1)
        if (call := record_of(contexts[-1])) is None or not call.output_ids:
            raise RuntimeError("a call of Function.apply went unseen")
        # As the engine would. A real pass would start its threads, after which a forked process can run no other.
        contexts[-1].apply(None)
        if call.returned is None:
            raise RuntimeError("a call of backward went unseen")
