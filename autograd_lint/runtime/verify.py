"""`--verify`: check each Function's gradient once, on inputs from the real run, just before its forward."""

import threading
import time
import traceback
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch

from autograd_lint.adapters.containers import FlatFunction
from autograd_lint.evidence import source, spots
from autograd_lint.evidence.diagnosis import Spot, finding
from autograd_lint.findings import Finding
from autograd_lint.numeric.causes import Cause
from autograd_lint.numeric.isolation import in_distributed_job
from autograd_lint.numeric.replay import Verdict, obstacle, verify_call
from autograd_lint.runtime.capture.call import Call
from autograd_lint.runtime.capture.moments import Forward, Moment, Observer
from autograd_lint.runtime.reporter import Reporter
from autograd_lint.torch_compat.modes import suspended

# Uninformative inputs, such as a weight that starts at zero, are tried again on these later calls.
_ATTEMPTS_AT = frozenset({1, 2, 4, 8, 16, 64, 256, 1024, 4096})
_SECONDS_FOR_RETRIES = 10


@dataclass
class _Progress:
    name: str
    verdict: Verdict
    chances: int = 0
    seconds: float = 0
    silenced: bool = False

    def line(self) -> str:
        status = self.verdict.status + " (silenced)" * self.silenced
        separator = ", " if self.verdict.status == "verified" else ": "
        return f"{self.name}: {status}{separator + self.verdict.reason if self.verdict.reason else ''}"


class Verifier(Observer):
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._progress: dict[Hashable, _Progress] = {}
        # A replay undoes its changes to shared state, so two must not overlap.
        self._lock = threading.RLock()

    def verdicts(self) -> list[str]:
        return [progress.line() for progress in list(self._progress.values())]

    def before(self, moment: Moment) -> None:
        if isinstance(moment, Forward):
            self._before_forward(moment.cls, moment.call, moment.args)

    def _before_forward(self, cls: Any, call: Call, arguments: tuple[Any, ...]) -> None:
        subject = call.function
        with self._lock:
            if (progress := self._progress.get(subject.key)) is None:
                progress = self._progress[subject.key] = _Progress(subject.name, _skipped("no call needed a gradient"))
            if not progress.verdict.provisional or not call.recording:
                return
            if reason := self._obstacle(call, arguments):
                if not progress.chances:
                    progress.verdict = _skipped(reason)
                return
            progress.chances += 1
            if progress.chances not in _ATTEMPTS_AT or progress.seconds > _SECONDS_FOR_RETRIES:
                return
            names, slots = _names_and_slots(cls, call, arguments)
            start = time.monotonic()
            with suspended(), torch._C._EnableTorchFunction():
                verdict = verify_call(cls, arguments, names)
            progress.seconds += time.monotonic() - start
            # The exception's frames hold the replay's tensors.
            progress.verdict = Verdict(verdict.status, verdict.reason, verdict.provisional)
        if verdict.cause:
            slot = None if verdict.position is None else slots[verdict.position]
            progress.silenced = not self._reporter.warn(_finding(call, verdict.cause, slot, verdict.error))

    def _obstacle(self, call: Call, arguments: tuple[Any, ...]) -> str | None:
        subject = call.function
        if subject.in_library and not any(watch.libraries for watch in self._reporter.watches):
            return "it belongs to an installed library"
        if not any(self._reporter.wants(code, subject.backward.path) for code in ("AGL601", "AGL407")):
            return "AGL601 and AGL407 are switched off for its file"
        if subject.origin in ("transformed", "vmapped"):
            return "it ran only inside a torch.func transform"
        if subject.is_operator and in_distributed_job():
            return "its kernel may communicate with other processes"
        return obstacle(arguments)


def _skipped(reason: str) -> Verdict:
    return Verdict("not checked", reason, provisional=True)


def _names_and_slots(cls: Any, call: Call, arguments: tuple[Any, ...]) -> tuple[list[str], list[int]]:
    """For each argument that torch sees, the user's name for it, and its slot in what their backward returns."""
    if issubclass(cls, FlatFunction):
        layout = arguments[-1].layout
        return [*layout.input_paths(), ""], layout.input_slots()
    positions = list(range(len(arguments)))
    if call.function.origin == "operator with lists":
        return [f"flattened argument {position + 1}" for position in positions], [-1] * len(arguments)
    return [call.function.parameter(position) for position in positions], positions


def _finding(call: Call, cause: Cause, slot: int | None, error: BaseException | None) -> Finding:
    backward = call.function.backward
    places = []
    if error is not None:
        frames = reversed(list(traceback.walk_tb(error.__traceback__)))
        places = [Spot(frame.f_code.co_filename, line, "raised through here") for frame, line in frames]
    made, returned = _lines_of_gradient(call, slot)
    places += spots.on_lines(backward, made[:2], "the gradient is computed here")
    places += spots.on_lines(backward, returned[:1], "returned here") or spots.returns(backward, "returned here")
    if cause.kind == "swapped":
        places += call.saved()
    code, advice = "AGL601", f"{cause.help}; if it is deliberate, add `# noqa: AGL601`"
    if cause.kind == "strides":
        code, advice = "AGL407", cause.help
        if len(backward.parameters) == 1 and not call.function.nested:
            advice = advice.replace("grad", backward.parameters[0])
    text = cause.text.removeprefix("backward") if cause.text.startswith("backward ") else f": {cause.text}"
    return finding(code, backward.title + text, [*places, *call.called()], advice)


def _lines_of_gradient(call: Call, slot: int | None) -> tuple[list[int], list[int]]:
    """Where the values that can stand in a slot are made, and where they are returned; the last first."""
    outline = source.outline(call.function.backward)
    made: set[int] = set()
    returned = set()
    for entry in outline.returns if outline and slot is not None and slot >= 0 else ():
        if entry.slots and slot is not None and slot < len(entry.slots):
            made.update(entry.slots[slot].made_at)
            returned.add(entry.line)
    return sorted(made, reverse=True), sorted(returned, reverse=True)
