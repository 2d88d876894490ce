"""An interpreted kernel must stay inside its tensors, and its results must not depend on the order of its programs."""

from contextlib import suppress
from dataclasses import replace
from typing import Literal

from autograd_lint.findings import Location
from autograd_lint.interpreter.diagnoses import diagnose, launched_at, made_at, program_of
from autograd_lint.interpreter.trace import AccessKind, Conflict, ProgramOrder
from autograd_lint.trials.errors import Impossible, Inapplicable
from autograd_lint.trials.faults import Fault, joined
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.kernels import KernelWatch
from autograd_lint.trials.replaying.replayer import PLAIN

_Method = Literal["forward", "backward"]
_METHODS: tuple[_Method, ...] = ("forward", "backward")
_ORDERS = {
    ProgramOrder.SIMULTANEOUS: "run at the same time",
    ProgramOrder.REVERSED: "run in another order",
}


def try_bounds(baseline: Baseline) -> Fault | None:
    """Report each line that leaves its tensor, or whose offset wraps, in the unchanged call."""
    standing = baseline.replayer.kernels
    if not standing.is_interpreted:
        raise Inapplicable
    if not any(trace.invalid for trace in standing.traces.values()):
        return None
    # What the standing watch has seen may come of another trial's variation.
    watch = KernelWatch()
    baseline.result(PLAIN, watch.during)
    return joined(invalid_accesses(watch))


def invalid_accesses(watch: KernelWatch) -> list[Fault]:
    """Return a fault for each line whose access was not carried out."""
    faults = []
    for method in _METHODS:
        for where, invalid in watch.traces[method].invalid.items():
            code, text, advice, spots = diagnose(invalid)
            faults.append(Fault(code, text, advice, method, spots=spots, subject=f"{where.path}:{where.line}"))
    return faults


def try_races(baseline: Baseline) -> Fault | None:
    """Find programs that touch the same element, and report them if another order changes a result."""
    if not baseline.replayer.kernels.is_interpreted:
        raise Inapplicable
    watch = KernelWatch(finds_conflicts=True)
    baseline.result(PLAIN, watch.during)
    suspects: dict[object, tuple[_Method, Conflict]] = {}
    for method in _METHODS:
        for conflict in watch.traces[method].conflicts.values():
            suspects.setdefault((method, conflict.later.launch, conflict.later.argument.name), (method, conflict))
    # Reversing a launch shows each of its races at once, so it decides only where the other order found none.
    faults: dict[object, Fault] = {}
    for order in _ORDERS:
        settled = {fault.subject for fault in faults.values()}
        for key, (method, conflict) in suspects.items():
            if order is ProgramOrder.REVERSED and _subject(conflict) in settled:
                continue
            if fault := _confirmed(baseline, method, conflict, order):
                faults[key] = fault
                settled.add(fault.subject)
    return joined(faults.values())


def _subject(conflict: Conflict) -> str:
    return conflict.later.launch.kernel


def _confirmed(baseline: Baseline, method: _Method, conflict: Conflict, order: ProgramOrder) -> Fault | None:
    watch = KernelWatch()
    watch.traces[method].reorder = conflict, order
    # A program that waits for an earlier one cannot run first, and that is no race.
    with suppress(Impossible):
        if (slot := baseline.differing(baseline.result(PLAIN, watch.during))) is not None:
            text = f"changes when the programs of `{_subject(conflict)}` {_ORDERS[order]}: {_describe(conflict)}"
            fault = baseline.fault("AGL610", slot, text, _advice(conflict))
            return replace(fault, method=method, position=None, spots=_spots(conflict), subject=_subject(conflict))
    return None


def _describe(conflict: Conflict) -> str:
    earlier, later, element = conflict
    other = " with another value" if earlier.kind is later.kind else ""
    return (
        f"{program_of(later)} {later.kind.value} element {element:,} of `{later.argument.name}`, "
        f"which {program_of(earlier)} {earlier.kind.value}{other}"
    )


def _spots(conflict: Conflict) -> tuple[Location, ...]:
    accesses = sorted(conflict[:2], key=lambda access: access.kind is not AccessKind.STORE)
    spots = (spot for one in accesses for spot in made_at(one, f"{program_of(one)} {one.kind.value} it here"))
    return (*spots, launched_at(conflict.later))


def _advice(conflict: Conflict) -> str:
    kinds = {conflict.earlier.kind, conflict.later.kind}
    if AccessKind.ATOMIC in kinds:
        return "clear or read the tensor in another launch than the one that updates it"
    if AccessKind.LOAD in kinds:
        return "add with `tl.atomic_add`, or load from a tensor that this launch does not store to"
    return "give each program elements of its own, or combine their values with `tl.atomic_add`"
