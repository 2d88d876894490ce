"""This module counts the calls of each Function, and the program's own backward passes."""

import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch

from autograd_lint.evidence.paths import is_framework, is_library, source_of
from autograd_lint.runtime.capture.events import BackwardPass, HookEvent, Observer
from autograd_lint.runtime.capture.function import FunctionInfo, describe
from autograd_lint.runtime.capture.hooks_importlib_bootstrap import is_in_forward
from autograd_lint.runtime.reporter import Reporter
from autograd_lint.runtime.run_data import CheckScope, FunctionStats
from autograd_lint.runtime.watch import Watch
from autograd_lint.torch_compat.compiler import are_fake
from autograd_lint.torch_compat.modes import is_in_pass, is_in_transform


class CallCounter:
    """The counter of calls, which keeps each Function's statistics in every open watch."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def count(self, function: FunctionInfo, *, backward: bool) -> None:
        for watch in self._reporter.watches:
            activity = watch.functions.get(function.identity) or self._activity(watch, function)
            if backward:
                activity.backward_calls += 1
            else:
                activity.calls += 1
            # A process that is killed keeps what it last saved. Saving at each doubling costs next to nothing.
            if activity.backward_calls == 1 if backward else activity.calls.bit_count() == 1:
                watch.on_progress()

    def skip(self, cls: Any) -> None:
        if cls.__module__.partition(".")[0] == "torch":
            for watch in self._reporter.watches:
                if watch.libraries:
                    add_once(
                        watch, watch.unwatched, f"{cls.__name__} is part of torch, whose own Functions are not watched"
                    )

    def inlined(self, cls: Any) -> None:
        if function := describe(cls):
            for watch in self._reporter.watches:
                self._activity(watch, function).inlined = True
                watch.on_progress()

    def verified(self, classes: Sequence[type]) -> None:
        """Count a call of `autograd_lint.verify` that has passed, whose replays no hook has seen."""
        for function in filter(None, map(describe, classes)):
            for watch in self._reporter.watches:
                activity = self._activity(watch, function)
                activity.calls += 1
                activity.backward_calls += 1
                activity.verify_passes += 1
                watch.on_progress()

    def _activity(self, watch: Watch, function: FunctionInfo) -> FunctionStats:
        code = (function.forward if is_framework(function.backward.path) else function.backward).code
        fresh = FunctionStats(
            function.name, source_of(code.co_filename), code.co_firstlineno, self._scope(watch, function)
        )
        fresh.subclass_path = function.subclass_path and source_of(function.subclass_path)
        return watch.functions.setdefault(function.identity, fresh)

    def _scope(self, watch: Watch, function: FunctionInfo) -> CheckScope:
        paths = [path for path in (function.forward.path, function.backward.path) if not is_framework(path)]
        heard = [path for path in paths if not self._reporter.is_silenced(path)]
        if paths and not heard:
            return CheckScope.NOTHING
        return CheckScope.ERRORS if all(map(is_library, heard)) and not watch.libraries else CheckScope.ALL


def add_once(watch: Watch, sentences: list[str], sentence: str) -> None:
    """Add a sentence to one of the lists that a watch shows with its summary."""
    if sentence not in sentences:
        sentences.append(sentence)
        watch.on_progress()


class StepCounter(Observer):
    """The observer that calls `on_step` after each backward pass that is a training step, for `--steps`."""

    def __init__(self, on_step: Callable[[], Callable[[], None] | None]) -> None:
        self._on_step = on_step

    def after(self, event: HookEvent) -> None:
        if isinstance(event, BackwardPass) and _is_step(event):
            event.afterwards = self._on_step()


def _is_step(run: BackwardPass) -> bool:
    """Return whether a pass is the program's own, and not a part of computing a loss, another pass or a batch."""
    # torch.func creates a graph whether or not anything more is differentiated.
    if run.creates_graph and not run.accumulates and not is_in_transform():
        return False
    if is_in_pass() or are_fake(run.roots) or torch.utils.data.get_worker_info() is not None:
        return False
    callers = traceback.walk_stack(sys._getframe())
    return not any(is_in_forward(frame) for frame, _ in callers)
