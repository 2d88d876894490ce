"""Give the same values in other memory layouts. torch's own checks pass only contiguous ones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.trials.case import Input
from autograd_lint.trials.data.results import GradOutputs, ResultKey
from autograd_lint.trials.data.strides import (
    DENSE,
    EXPANDED,
    PADDING_FACTOR,
    REARRANGED,
    Layout,
    Strides,
    dense,
    essential,
    unexpanded,
)
from autograd_lint.trials.data.values import as_bits, is_ordinary, is_packed
from autograd_lint.trials.errors import BackwardRaised, Inapplicable, Raised, headline
from autograd_lint.trials.faults import Fault, joined, raising
from autograd_lint.trials.replaying.allocations import PadAllocationsMode
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.draws import SameDrawsMode
from autograd_lint.trials.replaying.perturbations import is_uniform, spread_out
from autograd_lint.trials.replaying.replayer import OPERATORS_IN_A_REPLAY, ModeFactory, Variation


def _distinct(layouts: Iterable[Layout], shape: torch.Size, usual: Strides) -> Iterator[tuple[Layout, Strides]]:
    seen = {essential(shape, usual)}
    for layout in layouts:
        if shape.numel() > 1 and (strides := layout.strides(shape)) and essential(shape, strides) not in seen:
            seen.add(essential(shape, strides))
            yield layout, strides


def try_inputs(baseline: Baseline) -> Fault | None:
    """Give each input in turn every other layout."""
    # All ranks get the same layout, lest a collective refuse it on one while the others wait.
    together: dict[int, list[int]] = defaultdict(list)
    for index, given in enumerate(baseline.inputs):
        if _may_be_strided(baseline, given):
            together[baseline.case.rank_groups.get(given.position, index)].append(index)
    if not together:
        raise Inapplicable
    return joined(_try_input(baseline, indices) for indices in together.values())


def _try_input(baseline: Baseline, indices: list[int]) -> Fault | None:
    given = baseline.inputs[indices[0]]
    # Equal elements look the same in any order.
    is_numeric = is_inexact(given.values) and not is_packed(given.values.dtype)
    spread = {n: spread_out(baseline.inputs[n]) for n in indices if is_numeric and is_uniform(baseline.inputs[n])}
    for layout, _ in _distinct((DENSE, *REARRANGED), given.values.shape, given.strides):
        strides = {index: layout.strides(baseline.inputs[index].values.shape) for index in indices}
        try:
            slot = baseline.changed_by(partial(_with_input_strides, baseline, strides, spread))
        except Raised as failure:
            # The caller chooses the layout, so forward may turn it down. Once it has accepted, backward may not.
            if (failure.method == "forward" and failure.is_refusal) or _raises_anyway(baseline, spread, failure):
                continue
            fault = _input_fault(baseline, given, layout, f"{failure.method} raises", failure.method)
            return raising(replace(fault, text=f"{fault.text}: {_first_sentence(failure)}"), failure)
        if slot is not None:
            return _input_fault(baseline, given, layout, f"{baseline.name(slot)} changes", slot.method)
    return None


def _raises_anyway(baseline: Baseline, values: dict[int, Tensor], failure: Raised) -> bool:
    """Return whether it is the values that we chose, and not their layout, that the function cannot take."""
    if not values or failure.is_fatal:
        return False
    try:
        baseline.result(Variation(values=values))
    except Raised:
        return True
    return False


def _first_sentence(failure: Raised) -> str:
    return headline(failure.__cause__).partition(" (at least")[0]


def _may_be_strided(baseline: Baseline, given: Input) -> bool:
    if not given.is_direct or given.position in baseline.case.kept_dense or not is_ordinary(given.original):
        return False
    if given.belongs_to_module or given.is_held_too or given.is_captured or given.values.numel() < 2:
        return False
    if is_inexact(given.values) or baseline.replayer.isolator.is_isolated:
        return True
    # A kernel that misreads offsets finds a negative length, and can end this process.
    values = as_bits(given.values)
    return values.dim() > 1 or not bool((values[1:] >= values[:-1]).all())


def _with_input_strides(
    baseline: Baseline, strides: dict[int, Strides], values: dict[int, Tensor], base: Variation
) -> ResultKey | None:
    if values:
        base = replace(base, values={**base.values, **values})
    return _differing(baseline, base, replace(base, strides=strides, room=PADDING_FACTOR), baseline.grad_outputs)


def _differing(baseline: Baseline, base: Variation, varied: Variation, grad_outputs: GradOutputs) -> ResultKey | None:
    replayer = baseline.replayer
    # Padding is slow for a long chain of torch's operators, and the worker needs none, since it contains a crash.
    skips_padding = replayer.isolator.is_isolated and replayer.operators > OPERATORS_IN_A_REPLAY
    around: list[ModeFactory] = [] if skips_padding else [PadAllocationsMode(PADDING_FACTOR).during]
    if baseline.warmup.forward_draws or baseline.warmup.backward_draws or baseline.draws_privately:
        same = SameDrawsMode()
        expected = baseline.result(base, same.during, grad_outputs=grad_outputs)
        same.repeat()
        around.append(same.during)
    else:
        expected = (
            baseline.unvaried(base)
            if grad_outputs is baseline.grad_outputs
            else baseline.result(base, grad_outputs=grad_outputs)
        )
    return baseline.differing(baseline.result(varied, *around, grad_outputs=grad_outputs), expected, grad_outputs)


def _input_fault(
    baseline: Baseline, given: Input, layout: Layout, what: str, method: Literal["forward", "backward"]
) -> Fault:
    situation = f"when `{given.name}` is {layout.text}"
    if layout is DENSE:
        situation = f"with the strides of `{given.name}`, {given.strides}: a contiguous copy gives other values"
    name = baseline.case.source_names.get(given.name, given.name)
    advice = (
        f"begin forward with `{name} = {name}.contiguous()` and save that, or give the kernel the strides "
        "of every tensor; `empty_like` and `zeros_like` keep a transposed layout"
    )
    return Fault("AGL603", f"{what} {situation}", advice, method, given.position, subject=given.name)


def try_grad_outputs(baseline: Baseline) -> Fault | None:
    """Give the gradient of each output in turn every other layout."""
    count, ranks = len(baseline.warmup.names), max(baseline.case.ranks, 1)
    per_rank = count // ranks if count % ranks == 0 else count
    together: dict[int, list[int]] = defaultdict(list)
    for number, grad in baseline.grad_outputs.items():
        if grad.numel() > 1:
            together[number % per_rank].append(number)
    if not together:
        raise Inapplicable
    return joined(_try_grad_output(baseline, numbers) for numbers in together.values())


def _try_grad_output(baseline: Baseline, numbers: list[int]) -> Fault | None:
    # Outputs that are not finite must keep their weight of zero.
    # And an expanded gradient goes wrong in a backward that writes to it, which is one fault.
    may_expand = (
        all(as_bits(baseline.grad_outputs[number]).all() for number in numbers) and "AGL405" not in baseline.found
    )
    shape = baseline.grad_outputs[numbers[0]].shape
    layouts = _distinct((*REARRANGED, *EXPANDED) if may_expand else REARRANGED, shape, dense(shape))
    return next(filter(None, (_with_layout(baseline, numbers, layout) for layout, _ in layouts)), None)


def _with_layout(baseline: Baseline, numbers: list[int], layout: Layout) -> Fault | None:
    grad_outputs: GradOutputs = baseline.grad_outputs
    strides = {number: layout.strides(grad_outputs[number].shape) for number in numbers}
    if layout in EXPANDED:
        grad_outputs = {
            **grad_outputs,
            **{n: unexpanded(grad_outputs[n], strides[n]).expand(grad_outputs[n].shape) for n in numbers},
        }

    def change(base: Variation) -> ResultKey | None:
        return _differing(baseline, base, replace(base, grad_output_strides=strides, room=PADDING_FACTOR), grad_outputs)

    name, subject = baseline.case.grad_output_names.get(numbers[0], "grad"), baseline.grad_output_name(numbers[0])
    which = subject.removeprefix("the incoming gradient").strip()
    situation = f"only for a non-contiguous incoming gradient ({f'{which}, ' if which else ''}{layout.text})"
    advice = f"begin backward with `{name} = {name}.contiguous()`"
    try:
        slot = baseline.changed_by(change)
    except BackwardRaised as failure:
        # Nobody chooses this layout, so backward may not refuse it.
        text = f"backward raises {situation}: {_first_sentence(failure)}"
        return raising(Fault("AGL407", text, advice, subject=subject), failure)
    if slot is None:
        return None
    text = f"{baseline.name(slot)} is wrong {situation}"
    return Fault("AGL407", text, advice, position=baseline.position(slot), subject=subject)
