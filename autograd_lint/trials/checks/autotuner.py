"""No result may depend on Triton's autotuner: neither on its benchmark runs, nor on the configuration that wins."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from autograd_lint.findings import Location
from autograd_lint.interpreter.trace import AccessKind
from autograd_lint.interpreter.tuning import Choice, TunedKernel, Tuning
from autograd_lint.trials.checks.kernel_memory import invalid_accesses
from autograd_lint.trials.data.results import ResultKey, pair
from autograd_lint.trials.errors import Inapplicable, Raised
from autograd_lint.trials.faults import Fault, joined, raising
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.kernels import KernelWatch
from autograd_lint.trials.replaying.replayer import PLAIN
from autograd_lint.trials.reporting.kernel_lines import first_difference

_MOST_CHOICES = 8


def try_autotuner(baseline: Baseline) -> Fault | None:
    """Replay with benchmark runs, and under other configurations. All kernels vary at once until a result changes."""
    if not baseline.replayer.kernels.tuning.launched:
        raise Inapplicable
    usual = KernelWatch()
    baseline.result(PLAIN, usual.during)
    return joined([*_benchmark_faults(baseline, usual.tuning.launched), *_choice_faults(baseline, usual)])


def _changed(baseline: Baseline, watch: KernelWatch) -> ResultKey | None:
    return baseline.differing(baseline.result(PLAIN, watch.during))


def _benchmark_faults(baseline: Baseline, kernels: dict[object, TunedKernel]) -> Iterator[Fault]:
    if _changed(baseline, KernelWatch(Tuning(benchmarked=set(kernels)))) is None:
        return
    for tuner, kernel in kernels.items():
        watch = KernelWatch(Tuning(benchmarked={tuner}), logs=True)
        if (slot := _changed(baseline, watch)) is not None:
            updates = _updates_in_place(watch, kernel)
            listed = ", ".join(f'"{name}"' for name in updates) or "..."
            text = f"changes when the autotuner benchmarks `{kernel.name}`, as it does on the first call with each key"
            advice = f"add `restore_value=[{listed}]`, or `reset_to_zero=[{listed}]` for what starts as zeros"
            spots = (Location(*kernel.decorator), *updates.values())
            yield replace(baseline.fault("AGL611", slot, text, advice), spots=spots, subject=f"{kernel.name} repeated")


def _updates_in_place(watch: KernelWatch, kernel: TunedKernel) -> dict[str, Location]:
    """Return the unprotected arguments that an interpreted kernel both reads and writes, each with a line."""
    accesses = [one.access for trace in watch.traces.values() for one in trace.log]
    own = [access for access in accesses if access.launch.kernel == kernel.name]
    read = {access.argument.start for access in own if access.kind is not AccessKind.STORE}
    return {
        access.argument.name: Location(*access.where, f"each run updates `{access.argument.name}` here")
        for access in reversed(own)
        if access.kind is not AccessKind.LOAD
        and access.argument.start in read
        and access.argument.name not in kernel.protected
    }


def _choice_faults(baseline: Baseline, usual: KernelWatch) -> Iterator[Fault]:
    kernels = usual.tuning.launched
    waiting = {tuner: _other_choices(kernel) for tuner, kernel in kernels.items()}
    known = {fault.key for fault in invalid_accesses(usual)}
    while chosen := {tuner: choices.pop(0) for tuner, choices in waiting.items() if choices}:
        together = KernelWatch(Tuning(chosen))
        with suppress(Raised):
            if _changed(baseline, together) is None and all(one.key in known for one in invalid_accesses(together)):
                continue
        for tuner, choice in chosen.items():
            if faults := [one for one in _under(baseline, tuner, kernels[tuner], choice) if one.key not in known]:
                waiting[tuner].clear()
                yield from faults


def _under(baseline: Baseline, tuner: object, kernel: TunedKernel, choice: Choice) -> list[Fault]:
    """Return what goes wrong when one kernel has this configuration."""
    watch = KernelWatch(Tuning({tuner: choice}))
    names = [name for name in {**kernel.used, **choice} if kernel.used.get(name) != choice.get(name)]
    before, after = (", ".join(f"{name}={one.get(name)}" for name in names) for one in (kernel.used, choice))
    winning = f"when the autotuner chooses {after} for `{kernel.name}`"
    advice = "make the kernel and its grid right for every configuration, or remove or prune this one"
    decorator = Location(*kernel.decorator, "the configurations are given here")
    try:
        result = baseline.result(PLAIN, watch.during)
    except Raised as failure:
        fault = raising(Fault("AGL611", f"{failure} {winning}", advice, failure.method, subject=kernel.name), failure)
        return [replace(fault, spots=(*fault.spots, decorator))]
    faults = [
        replace(fault, text=f"{fault.text}, {winning}", spots=(*fault.spots, decorator))
        for fault in invalid_accesses(watch)
    ]
    if (slot := baseline.differing(result)) is not None and not _draws_by_block(baseline, slot):
        fault = baseline.fault("AGL611", slot, f"changes {winning}, in place of {before}", advice)
        place = first_difference(*pair(result, baseline.plain, slot))
        faults.append(replace(fault, spots=(decorator,), subject=kernel.name, element=(slot, place)))
    return faults


def _draws_by_block(baseline: Baseline, slot: ResultKey) -> bool:
    """A forward that draws random numbers may rightly deal them out by block."""
    return slot.kind == "output" and baseline.warmup.forward_draws


def _other_choices(kernel: TunedKernel) -> list[Choice]:
    """Return configurations to try, so that each value of each parameter comes up as early as it can."""
    left = [choice for choice in reversed(kernel.choices) if choice != kernel.used]
    seen, picked = set(map(repr, kernel.used.items())), list[Choice]()
    while left and len(picked) < _MOST_CHOICES - 1:
        best = max(left, key=lambda choice: len(set(map(repr, choice.items())) - seen))
        left.remove(best)
        picked.append(best)
        seen |= set(map(repr, best.items()))
    return picked
