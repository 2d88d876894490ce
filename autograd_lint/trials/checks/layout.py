"""Give the same values in other memory layouts. torch's own checks pass only contiguous ones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.trials.allocations import Roomy
from autograd_lint.trials.bench import Bench
from autograd_lint.trials.case import Input
from autograd_lint.trials.draws import SameDraws
from autograd_lint.trials.errors import BackwardRaised, Inapplicable, Raised, headline
from autograd_lint.trials.faults import Fault, joined, raising
from autograd_lint.trials.nearby import is_uniform, spread_out
from autograd_lint.trials.replay import OPERATORS_IN_A_REPLAY, Surrounding, Variation
from autograd_lint.trials.results import Seeds, Slot
from autograd_lint.trials.strides import (
    DENSE,
    EXPANDED,
    REARRANGED,
    ROOM,
    Layout,
    Strides,
    dense,
    essential,
    unexpanded,
)
from autograd_lint.trials.values import as_bits, is_ordinary, is_packed


def _distinct(layouts: Iterable[Layout], shape: torch.Size, usual: Strides) -> Iterator[tuple[Layout, Strides]]:
    seen = {essential(shape, usual)}
    for layout in layouts:
        if shape.numel() > 1 and (strides := layout.strides(shape)) and essential(shape, strides) not in seen:
            seen.add(essential(shape, strides))
            yield layout, strides


def try_inputs(bench: Bench) -> Fault | None:
    """Give each input in turn every other layout."""
    # All ranks get the same layout, lest a collective refuse it on one while the others wait.
    together: dict[int, list[int]] = defaultdict(list)
    for index, given in enumerate(bench.inputs):
        if _may_be_strided(bench, given):
            together[bench.case.fellows.get(given.position, index)].append(index)
    if not together:
        raise Inapplicable
    return joined(_try_input(bench, indices) for indices in together.values())


def _try_input(bench: Bench, indices: list[int]) -> Fault | None:
    given = bench.inputs[indices[0]]
    # Equal elements look the same in any order.
    is_numeric = is_inexact(given.values) and not is_packed(given.values.dtype)
    spread = {n: spread_out(bench.inputs[n]) for n in indices if is_numeric and is_uniform(bench.inputs[n])}
    for layout, _ in _distinct((DENSE, *REARRANGED), given.values.shape, given.strides):
        strides = {index: layout.strides(bench.inputs[index].values.shape) for index in indices}
        try:
            slot = bench.changed_by(partial(_with_input_strides, bench, strides, spread))
        except Raised as failure:
            # The caller chooses the layout, so forward may turn it down. Once it has accepted, backward may not.
            if (failure.method == "forward" and failure.is_refusal) or _raises_anyway(bench, spread, failure):
                continue
            fault = _input_fault(bench, given, layout, f"{failure.method} raises", failure.method)
            return raising(replace(fault, text=f"{fault.text}: {_first_sentence(failure)}"), failure)
        if slot is not None:
            return _input_fault(bench, given, layout, f"{bench.name(slot)} changes", slot.method)
    return None


def _raises_anyway(bench: Bench, values: dict[int, Tensor], failure: Raised) -> bool:
    """Return whether it is the values that we chose, and not their layout, that the function cannot take."""
    if not values or failure.is_fatal:
        return False
    try:
        bench.result(Variation(values=values))
    except Raised:
        return True
    return False


def _first_sentence(failure: Raised) -> str:
    return headline(failure.__cause__).partition(" (at least")[0]


def _may_be_strided(bench: Bench, given: Input) -> bool:
    if not given.is_direct or given.position in bench.case.kept_dense or not is_ordinary(given.original):
        return False
    if given.belongs_to_module or given.is_held_too or given.is_captured or given.values.numel() < 2:
        return False
    if is_inexact(given.values) or bench.replayer.enclosure.is_isolated:
        return True
    # A kernel that misreads offsets finds a negative length, and can end this process.
    values = as_bits(given.values)
    return values.dim() > 1 or not bool((values[1:] >= values[:-1]).all())


def _with_input_strides(
    bench: Bench, strides: dict[int, Strides], values: dict[int, Tensor], base: Variation
) -> Slot | None:
    if values:
        base = replace(base, values={**base.values, **values})
    return _differing(bench, base, replace(base, strides=strides, room=ROOM), bench.seeds)


def _differing(bench: Bench, base: Variation, varied: Variation, seeds: Seeds) -> Slot | None:
    replayer = bench.replayer
    # It is slow for a long chain of torch's own operators, and a process of our own can do without.
    is_spared = replayer.enclosure.is_isolated and replayer.operators > OPERATORS_IN_A_REPLAY
    around: list[Surrounding] = [] if is_spared else [Roomy(ROOM).during]
    if bench.survey.forward_draws or bench.survey.backward_draws or bench.draws_privately:
        same = SameDraws()
        expected = bench.result(base, same.during, seeds=seeds)
        same.repeat()
        around.append(same.during)
    else:
        expected = bench.unvaried(base) if seeds is bench.seeds else bench.result(base, seeds=seeds)
    return bench.differing(bench.result(varied, *around, seeds=seeds), expected, seeds)


def _input_fault(
    bench: Bench, given: Input, layout: Layout, what: str, method: Literal["forward", "backward"]
) -> Fault:
    situation = f"when `{given.name}` is {layout.text}"
    if layout is DENSE:
        situation = f"with the strides of `{given.name}`, {given.strides}: a contiguous copy gives other values"
    name = bench.case.source_names.get(given.name, given.name)
    advice = (
        f"begin forward with `{name} = {name}.contiguous()` and save that, or give the kernel the strides "
        "of every tensor; `empty_like` and `zeros_like` keep a transposed layout"
    )
    return Fault("AGL603", f"{what} {situation}", advice, method, given.position, subject=given.name)


def try_incoming(bench: Bench) -> Fault | None:
    """Give the gradient of each output in turn every other layout."""
    count, ranks = len(bench.survey.names), max(bench.case.ranks, 1)
    per_rank = count // ranks if count % ranks == 0 else count
    together: dict[int, list[int]] = defaultdict(list)
    for number, seed in bench.seeds.items():
        if seed.numel() > 1:
            together[number % per_rank].append(number)
    if not together:
        raise Inapplicable
    return joined(_try_incoming(bench, numbers) for numbers in together.values())


def _try_incoming(bench: Bench, numbers: list[int]) -> Fault | None:
    # Outputs that are not finite must keep their weight of zero.
    # And an expanded gradient goes wrong in a backward that writes to it, which is one fault.
    may_expand = all(as_bits(bench.seeds[number]).all() for number in numbers) and "AGL405" not in bench.found
    shape = bench.seeds[numbers[0]].shape
    layouts = _distinct((*REARRANGED, *EXPANDED) if may_expand else REARRANGED, shape, dense(shape))
    return next(filter(None, (_with_incoming_layout(bench, numbers, layout) for layout, _ in layouts)), None)


def _with_incoming_layout(bench: Bench, numbers: list[int], layout: Layout) -> Fault | None:
    seeds: Seeds = bench.seeds
    strides = {number: layout.strides(seeds[number].shape) for number in numbers}
    if layout in EXPANDED:
        seeds = {**seeds, **{n: unexpanded(seeds[n], strides[n]).expand(seeds[n].shape) for n in numbers}}

    def change(base: Variation) -> Slot | None:
        return _differing(bench, base, replace(base, incoming_strides=strides, room=ROOM), seeds)

    name, subject = bench.case.incoming_names.get(numbers[0], "grad"), bench.incoming_name(numbers[0])
    which = subject.removeprefix("the incoming gradient").strip()
    situation = f"only for a non-contiguous incoming gradient ({f'{which}, ' if which else ''}{layout.text})"
    advice = f"begin backward with `{name} = {name}.contiguous()`"
    try:
        slot = bench.changed_by(change)
    except BackwardRaised as failure:
        # Nobody chooses this layout, so backward may not refuse it.
        text = f"backward raises {situation}: {_first_sentence(failure)}"
        return raising(Fault("AGL407", text, advice, subject=subject), failure)
    if slot is None:
        return None
    text = f"{bench.name(slot)} is wrong {situation}"
    return Fault("AGL407", text, advice, position=bench.position(slot), subject=subject)
