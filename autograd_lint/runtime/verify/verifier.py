"""The observer that records calls for the trials. It runs none of the user's code."""

import os
import shutil
import threading
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from autograd_lint.processes import private_folder_name, remove_when_process_ends
from autograd_lint.runtime.capture.call import Call
from autograd_lint.runtime.capture.events import BackwardEvent, ForwardEvent, HookEvent, Observer
from autograd_lint.runtime.reporter import Reporter
from autograd_lint.runtime.verify.invocation import invocation_of
from autograd_lint.runtime.verify.judging import RunJudge
from autograd_lint.runtime.verify.placing import CallOrigin, FunctionSource
from autograd_lint.runtime.watch import Watch
from autograd_lint.torch_compat.functions import Origin, ends_a_recomputation, marked_dirty, marked_non_differentiable
from autograd_lint.torch_compat.operators import noting_registrations
from autograd_lint.trials.checks import TRIALS
from autograd_lint.trials.recording.history import FunctionHistory
from autograd_lint.trials.recording.recorder import FunctionRecorder
from autograd_lint.trials.recording.store import RecordStore


class _Lifted(threading.local):
    """torch.func unwraps the arguments, and calls the Function again on plain tensors that need no gradient."""

    function: Hashable = None
    flags: Sequence[bool] = ()


class Verifier(Observer):
    """Records the calls that one watch sees. It also judges them, unless the watch names a shared folder."""

    def __init__(self, reporter: Reporter, watch: Watch) -> None:
        self._reporter, self._watch = reporter, watch
        self._lifted = _Lifted()
        self._folder = watch.records_folder or private_folder_name()
        self._owner = os.getpid()
        if watch.records_folder is None:
            remove_when_process_ends(self._folder)
        self._stack = ExitStack()
        self._stack.enter_context(noting_registrations())
        self._begin()

    def _begin(self) -> None:
        self._process = os.getpid()
        self._store = RecordStore(self._folder, self._reporter.settings.replay_budget)
        self._judge = RunJudge(self._reporter, self._watch)
        self._recorders: dict[Hashable, FunctionRecorder] = {}
        # The Functions whose calls are not recorded.
        self._exempt: set[Hashable] = set()
        self._lock = threading.RLock()

    def before(self, event: HookEvent) -> None:
        if isinstance(event, ForwardEvent):
            self._before_forward(event)
        elif isinstance(event, BackwardEvent) and (active := event.call.visits.get(self)):
            active.before_backward(event.grads, is_boxed=event.boxed is not None)

    def after(self, event: HookEvent) -> None:
        if not isinstance(event, ForwardEvent | BackwardEvent) or (active := event.call.visits.get(self)) is None:
            return
        ctx = event.ctx
        if isinstance(event, ForwardEvent):
            dirty, constant = (set(map(id, marked(ctx) or ())) for marked in (marked_dirty, marked_non_differentiable))
            origin = partial(CallOrigin.of, event.call, self._watch.test)
            active.after_forward(event.args, event.output, dirty, constant, origin)
        else:
            results: list[Any] = [event.wanted.get(index) for index in range(len(ctx.needs_input_grad))]
            active.after_backward(event.grads if event.boxed is None else None, results, event.call.name_of)

    def raised(self, event: HookEvent, error: BaseException) -> None:
        if isinstance(event, ForwardEvent | BackwardEvent) and (active := event.call.visits.get(self)):
            is_failure = isinstance(error, Exception) and not ends_a_recomputation(error)
            active.ended_early(
                "forward" if isinstance(event, ForwardEvent) else "backward", error if is_failure else None
            )

    def update(self) -> None:
        """Save all that has been seen and, where that is this object's task, run the trials of the new calls."""
        if self._process != os.getpid():
            self._begin()
        for recorder in list(self._recorders.values()):
            recorder.finish()
        if self._watch.records_folder is None and not self._store.is_closed:
            verdicts = self._judge.judge(self._store.histories(of_all_processes=False))
            for identity, function in list(self._watch.functions.items()):
                function.verdict = verdicts.get(repr(identity))

    def close(self) -> None:
        self._stack.close()
        self._store.is_closed = True
        if self._watch.records_folder is None and self._owner == os.getpid():
            shutil.rmtree(self._folder, ignore_errors=True)

    def _before_forward(self, forward: ForwardEvent) -> None:
        call, function = forward.call, forward.call.function
        recorder = self._recorder_for(call)
        if function.identity in self._exempt:
            return
        lifted, self._lifted.function = self._lifted.function == function.key, None
        if function.origin is Origin.TRANSFORMED:
            if call.recording or lifted:
                self._lifted.function = function.key
                self._lifted.flags = forward.ctx.needs_input_grad if call.recording else self._lifted.flags
        elif function.origin is Origin.VMAPPED:
            recorder.note(obstacle="it ran inside torch.func.vmap")
        elif call.recording or lifted:
            flags = tuple(self._lifted.flags) if lifted else None
            own = forward.args[: len(forward.args) - function.hidden]
            # The classes of one factory share their code, and differ by their closures.
            context = id(forward.cls), repr(call.autocast), flags
            if active := recorder.begin(own, context, partial(invocation_of, forward, flags)):
                call.visits = {**call.visits, self: active}

    def _recorder_for(self, call: Call) -> FunctionRecorder:
        if self._process != os.getpid():
            # A forked child keeps an account of its own.
            self._begin()
        identity = call.function.identity
        if identity not in self._recorders:
            with self._lock:
                if identity not in self._recorders:
                    self._recorders[identity] = FunctionRecorder(self._new_history(call), self._store)
        return self._recorders[identity]

    def _new_history(self, call: Call) -> FunctionHistory:
        function, watch = call.function, self._watch
        wanted = self._reporter.codes_for(function.backward.path, verifying=True)
        unwanted = frozenset(trial.code for trial in TRIALS) - wanted
        history = FunctionHistory(
            repr(function.identity), FunctionSource.of(call), unwanted, self._reporter.settings.replay_budget
        )
        if function.in_library and not watch.libraries:
            history.obstacle = f"it belongs to an installed library; {watch.option('libraries')} checks it"
        elif wanted.isdisjoint({"AGL601", "AGL407"}):
            history.obstacle = "AGL601 and AGL407 are switched off for its file"
        if history.obstacle:
            self._exempt.add(function.identity)
        return history
