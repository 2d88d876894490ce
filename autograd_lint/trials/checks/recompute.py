"""Where backward runs forward's work again, to differentiate it, the second run must be like the first."""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor

from autograd_lint.findings import Location
from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.torch_compat.dispatch import OperatorMode, memory_of
from autograd_lint.trials.case import dtype_name
from autograd_lint.trials.data.results import excerpt
from autograd_lint.trials.data.values import is_ordinary, on_host, same_values
from autograd_lint.trials.faults import Fault, running_lines
from autograd_lint.trials.isolation.side_effects import results_in, tensors_in, written_by
from autograd_lint.trials.replaying.allocations import PathAndLine
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.draws import REDRAWN_ADVICE, draws
from autograd_lint.trials.replaying.replayer import PLAIN


class _Step(NamedTuple):
    """One operator that ran."""

    # The user's lines that led to it, the outermost first.
    lines: tuple[PathAndLine, ...]
    dtype: torch.dtype | None
    # An excerpt of its result, if it drew random numbers.
    drawn: Tensor | None


class _Trace(OperatorMode):
    """A dispatch mode that records the operators of forward, and those that backward runs with gradients on."""

    def __init__(self) -> None:
        super().__init__()
        # By method; then by operator and the shapes of its arguments.
        self.steps: dict[str, dict[object, list[_Step]]] = defaultdict(lambda: defaultdict(list))
        # By method; then by memory, with a tensor that keeps the address taken.
        self.writes: dict[str, dict[int, tuple[Tensor, tuple[PathAndLine, ...]]]] = defaultdict(dict)
        self._made: set[int] = set()
        self._method = ""

    def during(self, method: str) -> "_Trace":
        self._method = method
        return self

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = tensors_in(*args, *kwargs.values())
        result = self.run(func, args, kwargs)
        made = results_in(result)
        self._made |= set(map(memory_of, made)) - set(map(memory_of, given))
        if made and (self._method == "forward" or torch.is_grad_enabled()):
            lines = running_lines()
            drawn = on_host(excerpt(made[0])) if draws(func, args, kwargs) and is_ordinary(made[0]) else None
            step = _Step(lines, made[0].dtype if is_inexact(made[0]) else None, drawn)
            self.steps[self._method][func, tuple(tensor.shape for tensor in given)].append(step)
            for tensor in written_by(func, args, kwargs):
                if memory_of(tensor) not in self._made and not tensor.requires_grad:
                    self.writes[self._method].setdefault(memory_of(tensor), (tensor, lines))
        return result


def try_recompute(baseline: Baseline) -> Fault | None:
    if not baseline.warmup.recomputes:
        return None
    trace = _Trace()
    baseline.result(PLAIN, trace.during)
    for operation, repeats in trace.steps["backward"].items():
        if firsts := trace.steps["forward"].get(operation):
            for repeat in repeats:
                if fault := _redrawn(firsts, repeat) or _recast(baseline, firsts, repeat):
                    return fault
    for memory, (_, lines) in trace.writes["backward"].items():
        if memory in trace.writes["forward"]:
            text = (
                "backward runs forward's work again and repeats its side effects: "
                "a buffer, such as a running statistic, is updated twice in each step"
            )
            advice = "switch the update off for the second run, as with `track_running_stats = False`"
            return Fault("AGL607", text, advice, spots=_spots(lines))
    return None


def _redrawn(firsts: list[_Step], repeat: _Step) -> Fault | None:
    drawn = [first.drawn for first in firsts if first.drawn is not None]
    if repeat.drawn is None or not drawn or any(same_values(repeat.drawn.to(one.dtype), one) for one in drawn):
        return None
    text = "backward runs forward's work again with other random numbers, so it differentiates another function"
    return Fault("AGL607", text, REDRAWN_ADVICE, spots=_spots(repeat.lines))


def _recast(baseline: Baseline, firsts: list[_Step], repeat: _Step) -> Fault | None:
    # The same line of the same block, below the two methods' own: other formulas may choose their precision.
    dtypes = {first.dtype for first in firsts if first.lines[1:][-1:] == repeat.lines[1:][-1:]}
    lowered = dtypes & set(baseline.case.ambient.autocast.values())
    if not lowered or repeat.dtype is None or repeat.dtype in dtypes:
        return None
    text = (
        f"backward runs forward's work again in {dtype_name(repeat.dtype)}, "
        f"where forward ran under autocast in {dtype_name(next(filter(None, lowered)))}"
    )
    advice = "decorate the two with `torch.amp.custom_fwd` and `custom_bwd`, or enter the same autocast in backward"
    return Fault("AGL607", text, advice, spots=_spots(repeat.lines))


def _spots(lines: tuple[PathAndLine, ...]) -> tuple[Location, ...]:
    return tuple(Location(path, line, "run again through here") for path, line in lines[:3])
