"""Compare bytes before and after: a raw kernel moves no version counter, so torch never learns of its writes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from torch import Tensor

from autograd_lint.findings import Location
from autograd_lint.torch_compat.internals import version
from autograd_lint.trials import overwrites
from autograd_lint.trials.bench import Bench
from autograd_lint.trials.faults import Fault, joined
from autograd_lint.trials.replay import PLAIN, Surrounding
from autograd_lint.trials.values import is_ordinary, own_values, same_values
from autograd_lint.trials.write_finder import WriteFinder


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
_Scene = Callable[[Bench, list[_Watched], list[Surrounding]], list[_Watched]]


def _overwritten(watched: list[_Watched]) -> list[_Watched]:
    return [one for one in watched if one.is_overwritten]


def _try(bench: Bench, scene: _Scene) -> Fault | None:
    faults = [one.fault(version(one.tensor) == one.version) for one in scene(bench, [], [])]
    return joined(replace(fault, spots=_lines_that_write(bench, scene, fault)) for fault in faults)


def _lines_that_write(bench: Bench, scene: _Scene, fault: Fault) -> tuple[Location, ...]:
    watched: list[_Watched] = []
    finder = WriteFinder(lambda: any(one.fault(False).key == fault.key and one.is_overwritten for one in watched))
    scene(bench, watched, [finder.during])
    return finder.spots


def _forward_scene(bench: Bench, watched: list[_Watched], around: list[Surrounding]) -> list[_Watched]:
    with bench.replayer.replay(*around) as replay:
        copies = replay.copies(PLAIN)
        for index in bench.trainable:
            if (given := bench.inputs[index]).is_direct:
                watched += _watch(copies[index].passed, partial(overwrites.of_input, given.name, given.position))
        histories = [one.tensor.grad_fn for one in watched]
        replay.forward(PLAIN, copies)
        # An edit that autograd knows of, as by mark_dirty, gives the tensor another history.
        undeclared = [one for one, history in zip(watched, histories, strict=True) if one.tensor.grad_fn is history]
        return _overwritten(undeclared)


def _incoming_scene(bench: Bench, watched: list[_Watched], around: list[Surrounding]) -> list[_Watched]:
    with bench.replayer.replay(*around) as replay:
        forward = replay.forward(PLAIN)
        incoming = replay.incoming(forward, bench.seeds)
        for number, gradient in incoming.items():
            watched += _watch(gradient, partial(overwrites.of_incoming, bench.incoming_name(number)))
        replay.backward(forward, incoming)
        return _overwritten(watched)


def _saved_scene(bench: Bench, watched: list[_Watched], around: list[Surrounding]) -> list[_Watched]:
    with bench.replayer.replay(*around) as replay:
        forward = replay.forward(PLAIN)
        for index in bench.trainable:
            given, passed = bench.inputs[index], forward.copies[index].passed
            # What forward has overwritten already is its scratch space, and one fault.
            if given.is_direct and is_ordinary(passed) and same_values(own_values(passed), given.values):
                watched += _watch(passed, partial(overwrites.of_saved, f"input `{given.name}`"))
        for number in bench.seeds:
            watched += _watch(forward.outputs[number], partial(overwrites.of_saved, f"`{forward.names[number]}`"))
        replay.backward(forward, replay.incoming(forward, bench.seeds))
        return _overwritten(watched)


def try_inputs(bench: Bench) -> Fault | None:
    return _try(bench, _forward_scene)


def try_incoming(bench: Bench) -> Fault | None:
    return _try(bench, _incoming_scene)


def try_saved(bench: Bench) -> Fault | None:
    return _try(bench, _saved_scene)
