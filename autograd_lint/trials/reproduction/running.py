"""What a script that reproduces a finding calls. The trial runs in the script's own process, for a debugger to see."""

import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from autograd_lint.errors import AutogradError
from autograd_lint.text import inert
from autograd_lint.trials.case import Case
from autograd_lint.trials.checks import COMPILED_TRIALS, TRIALS
from autograd_lint.trials.outcomes import BASELINE, Ending, Outcome, run_trials
from autograd_lint.trials.reproduction.edits import Edits
from autograd_lint.trials.serialization.records import loaded_case
from autograd_lint.trials.worker.tasks import replayer_of


class LoadedCall:
    """A recorded call, with the present code of its Function: `call.function(*call.arguments)` makes it again."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self.function, self.arguments = case.function, case.arguments

    def check(self, trial: str, subject: str = "") -> None:
        """Run one trial, and raise an AutogradError if it cannot tell, or finds a fault in `subject` or in the call."""
        outcomes: dict[str, Outcome | None] = {}
        chosen = [one for one in (*TRIALS, *COMPILED_TRIALS) if one.name == trial]
        with replayer_of(self._case, lambda cost: None) as replayer:
            run_trials(replayer, chosen, set(), outcomes.__setitem__)
        for name, outcome in outcomes.items():
            assert outcome is not None
            faults = outcome.fault.all if outcome.fault else ()
            if own := [one for one in faults if name == BASELINE or not subject or one.subject in (subject, "")]:
                lines = [line for fault in own for line in (f"{fault.code} {fault.text}", f"  help: {fault.help}")]
                raise AutogradError("\n".join(map(inert, lines)))
            for fault in faults:
                print(inert(f"Another fault remains: {fault.code} {fault.text}"), file=sys.stderr)
            is_settled = outcome.ending in (Ending.PASSED, Ending.INAPPLICABLE, Ending.FAULT)
            if not is_settled and (name == BASELINE or outcome.ending is not Ending.IMPOSSIBLE):
                raise AutogradError(inert(f"the call could not be checked: {outcome.text}"))
        print("The trial no longer finds this fault.", file=sys.stderr)


@contextmanager
def load_call(path: str | Path) -> Iterator[LoadedCall]:
    """Load the record beside a script, and make this process like the program's. Like any pickle, it can run code."""
    with open(path, "rb") as file:
        environment, digests = pickle.load(file)
        environment.enter()
        edits = Edits(digests)
        with loaded_case(file, edits) as case:
            edits.update_globals()
            if isinstance(owner := getattr(case.function, "__self__", None), type):
                edits.renew(owner)
            # The mended Function is not to give what the faulty one gave.
            recorded_results = case.recorded_results and replace(case.recorded_results, outputs={}, gradients={})
            yield LoadedCall(replace(case, recorded_results=recorded_results))
