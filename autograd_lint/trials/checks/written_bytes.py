"""Compare bytes before and after: a raw kernel moves no version counter, so torch never learns of its writes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from torch import Tensor

from autograd_lint.findings import Location
from autograd_lint.torch_compat.internals import version
from autograd_lint.trials.data.values import is_ordinary, own_values, same_values
from autograd_lint.trials.faults import Fault, joined
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.kernels import KernelWatch
from autograd_lint.trials.replaying.replayer import PLAIN, ModeFactory
from autograd_lint.trials.reporting import overwrites
from autograd_lint.trials.reporting.kernel_lines import stores_to
from autograd_lint.trials.reporting.write_finder import WriteFinder


class _Watched(NamedTuple):
    tensor: Tensor
    memory: Tensor
    before: Tensor
    version: int | None
    fault: Callable[[bool], Fault]

    @property
    def is_overwritten(self) -> bool:
        # Giving a tensor other memory, or freeing it, is no write.
        return is_ordinary(self.memory) and not same_values(self.memory, self.before)


def _watch(tensor: Tensor, fault: Callable[[bool], Fault]) -> list[_Watched]:
    if not is_ordinary(tensor):
        return []
    return [_Watched(tensor, own_values(tensor), own_values(tensor).clone(), version(tensor), fault)]


# Runs a replay, and gives what it overwrote. It puts what it watches into the list before the user's code runs.
_Scene = Callable[[Baseline, list[_Watched], list[ModeFactory]], list[_Watched]]


def _overwritten(watched: list[_Watched]) -> list[_Watched]:
    return [one for one in watched if one.is_overwritten]


def _try(baseline: Baseline, scene: _Scene) -> Fault | None:
    faults = [one.fault(version(one.tensor) == one.version) for one in scene(baseline, [], [])]
    return joined(replace(fault, spots=_lines_that_write(baseline, scene, fault)) for fault in faults)


def _lines_that_write(baseline: Baseline, scene: _Scene, fault: Fault) -> tuple[Location, ...]:
    watched: list[_Watched] = []
    if baseline.replayer.kernels.is_interpreted:
        kernels = KernelWatch(logs=True)
        overwritten = [one for one in scene(baseline, [], [kernels.during]) if one.fault(False).key == fault.key]
        if overwritten and (stores := stores_to(kernels, overwritten[0].memory)):
            return stores
    finder = WriteFinder(lambda: any(one.fault(False).key == fault.key and one.is_overwritten for one in watched))
    scene(baseline, watched, [finder.during])
    return finder.spots


def _forward_scene(baseline: Baseline, watched: list[_Watched], around: list[ModeFactory]) -> list[_Watched]:
    with baseline.replayer.replay(*around) as replay:
        copies = replay.copies(PLAIN)
        for index in baseline.trainable:
            if (given := baseline.inputs[index]).is_direct:
                watched += _watch(copies[index].passed, partial(overwrites.of_input, given.name, given.position))
        histories = [one.tensor.grad_fn for one in watched]
        replay.forward(PLAIN, copies)
        # An edit that autograd knows of, as by mark_dirty, gives the tensor another history.
        undeclared = [one for one, history in zip(watched, histories, strict=True) if one.tensor.grad_fn is history]
        return _overwritten(undeclared)


def _grad_output_scene(baseline: Baseline, watched: list[_Watched], around: list[ModeFactory]) -> list[_Watched]:
    with baseline.replayer.replay(*around) as replay:
        forward = replay.forward(PLAIN)
        grads = replay.prepare(forward, baseline.grad_outputs)
        for number, gradient in grads.items():
            watched += _watch(gradient, partial(overwrites.of_grad_output, baseline.grad_output_name(number)))
        replay.backward(forward, grads)
        return _overwritten(watched)


def _saved_scene(baseline: Baseline, watched: list[_Watched], around: list[ModeFactory]) -> list[_Watched]:
    with baseline.replayer.replay(*around) as replay:
        forward = replay.forward(PLAIN)
        for index in baseline.trainable:
            given, passed = baseline.inputs[index], forward.copies[index].passed
            # What forward has overwritten already is its scratch space, and one fault.
            if given.is_direct and is_ordinary(passed) and same_values(own_values(passed), given.values):
                watched += _watch(passed, partial(overwrites.of_saved, f"input `{given.name}`"))
        for number in baseline.grad_outputs:
            watched += _watch(forward.outputs[number], partial(overwrites.of_saved, f"`{forward.names[number]}`"))
        replay.backward(forward, replay.prepare(forward, baseline.grad_outputs))
        return _overwritten(watched)


def try_inputs(baseline: Baseline) -> Fault | None:
    return _try(baseline, _forward_scene)


def try_grad_outputs(baseline: Baseline) -> Fault | None:
    return _try(baseline, _grad_output_scene)


def try_saved(baseline: Baseline) -> Fault | None:
    return _try(baseline, _saved_scene)
