"""Running the trials of a run's Functions one after the other, and reporting each result as soon as it is known."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from autograd_lint.errors import AutogradWarning
from autograd_lint.pictures import TrialDetails
from autograd_lint.runtime.reporter import Reporter
from autograd_lint.runtime.verify.placing import finding_of, is_reported
from autograd_lint.runtime.watch import Voice, Watch, place_of
from autograd_lint.text import inert
from autograd_lint.trials.drawing.details import details_of
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.recording.history import FunctionHistory, RecordedCall
from autograd_lint.trials.recording.schedule import FunctionTrials
from autograd_lint.trials.recording.verdict import judge
from autograd_lint.trials.reproduction.saving import save_script
from autograd_lint.verdicts import Verdict

_ERASE_LINE = "\r\x1b[K"


class RunJudge:
    """Gives each Function its verdict. It can be asked again, and then tries only the calls that are new."""

    def __init__(self, reporter: Reporter, watch: Watch) -> None:
        self._reporter, self._watch = reporter, watch
        self._trials: dict[str, FunctionTrials] = {}
        # For each fault that has been dealt with, by its Function and its key: whether the user has silenced it.
        self._silenced: dict[tuple[str, object], bool] = {}
        self._lock = threading.RLock()
        # What ended the replays early.
        self.interruption: KeyboardInterrupt | None = None

    def judge(self, histories: Sequence[FunctionHistory]) -> dict[str, Verdict]:
        """Return the verdicts by identity. After a Ctrl-C, a program that is still running gets that instead."""
        verdicts, self.interruption = {}, None
        with self._lock:
            for number, history in enumerate(histories, 1):
                trials = self._trials.setdefault(
                    history.identity, FunctionTrials(history, explores=self._watch.explore)
                )
                trials.history = history
                if trials.has_waiting:
                    self._replay(trials, f"{history.source.name} ({number} of {len(histories)})")
                verdicts[history.identity] = verdict = self._conclude(trials)
                self._watch.on_verdict(history.identity, verdict)
        if self.interruption is not None and self._watch.voice is Voice.RAISES:
            raise self.interruption
        return verdicts

    def details(self, identity: str) -> TrialDetails | None:
        """Return what the HTML report shows of a Function that has been judged. Its pictures take more replays."""
        if (trials := self._trials.get(identity)) is None or self.interruption is not None:
            return None
        faults = [(one, call.file) for one, call in trials.faults if call and not self._silenced[identity, one.key]]
        try:
            with self._guard():
                return details_of([(call.file, one) for runs in trials.runs.values() for call, one in runs], faults)
        except KeyboardInterrupt as interruption:
            self.interruption = interruption
        return None

    def _replay(self, trials: FunctionTrials, title: str) -> None:
        trials.is_interrupted = True
        if self.interruption is None:
            try:
                with self._guard(), self._progress(title):
                    trials.replay()
            except KeyboardInterrupt as interruption:
                self.interruption = interruption

    @contextmanager
    def _progress(self, title: str) -> Iterator[None]:
        stream = sys.__stderr__
        if stream is None or not stream.isatty() or self._watch.voice is Voice.RAISES:
            yield
            return
        print(inert(f"autograd_lint: replaying {title}"), end="", file=stream, flush=True)
        try:
            yield
        finally:
            print(_ERASE_LINE, end="", file=stream, flush=True)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """A crash of ours costs one Function's trials, or one finding."""
        try:
            yield
        except AutogradWarning:  # The user has asked for warnings to be errors.
            raise
        except Exception as error:
            self._reporter.fault(error)

    def _conclude(self, trials: FunctionTrials) -> Verdict:
        history = trials.history
        for text in trials.internal_faults:
            self._reporter.own_up(text)
        # Only what the running program showed counts as reported, so that one fault of the trials hides no other.
        known = [listed.json for listed in list(self._watch.listed.values()) if not listed.is_replayed]
        for fault, call in trials.faults:
            if (key := (history.identity, fault.key)) not in self._silenced:
                self._silenced[key] = False
                with self._guard():
                    if not is_reported(fault, history.source, known):
                        self._silenced[key] = not self._report(fault, history, call)
        return judge(trials, lambda fault: self._silenced[history.identity, fault.key])

    def _report(self, fault: Fault, history: FunctionHistory, call: RecordedCall | None) -> bool:
        """Return False if the user has silenced the finding."""
        origin = call.origin if call else history.source.first_call
        finding = self._reporter.admitted(finding_of(fault, history.source, origin), verifying=True)
        if finding is None:
            return False
        if call is not None and self.interruption is None:
            script = save_script(self._reporter.working_directory, history.source.name, fault, call.file)
            finding = replace(finding, reproduce=script)
        self._reporter.warn(finding)
        if listed := self._watch.listed.get(place_of(finding)):
            listed.is_replayed, listed.tests = True, [origin.test] if call and origin.test else []
        return True
