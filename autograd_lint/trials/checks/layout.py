"""Give the same values in other memory layouts. torch's own checks pass only contiguous ones."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.trials.allocations import Roomy
from autograd_lint.trials.bench import Bench
from autograd_lint.trials.case import Input
from autograd_lint.trials.draws import SameDraws
from autograd_lint.trials.errors import BackwardRaised, Inapplicable, Raised, Uninformative, headline
from autograd_lint.trials.faults import Fault, raising
from autograd_lint.trials.isolation.enclosure import Venue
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
from autograd_lint.trials.values import is_ordinary


def _distinct(layouts: Iterable[Layout], shape: torch.Size, usual: Strides) -> Iterator[tuple[Layout, Strides]]:
    seen = {essential(shape, usual)}
    for layout in layouts:
        if shape.numel() > 1 and (strides := layout.strides(shape)) and essential(shape, strides) not in seen:
            seen.add(essential(shape, strides))
            yield layout, strides


def try_inputs(bench: Bench) -> Fault | None:
    chosen = [index for index, given in enumerate(bench.inputs) if _may_be_strided(bench, given)]
    if not chosen:
        raise Inapplicable
    # Equal elements look the same in any order.
    uniform = [index for index in chosen if is_inexact(bench.inputs[index].values) and is_uniform(bench.inputs[index])]
    confined = bench.case.conditions.on_accelerator
    for index in chosen:
        given = bench.inputs[index]
        spread = {index: spread_out(given)} if index in uniform and not confined else {}
        for layout, strides in _distinct((DENSE, *REARRANGED), given.values.shape, given.strides):
            # Its caller chooses the layout, so it may refuse one.
            with suppress(Raised):
                if (
                    slot := bench.changed_by(partial(_with_input_strides, bench, {index: strides}, spread))
                ) is not None:
                    return _input_fault(bench, given, layout, slot)
    if uniform and confined:
        raise Uninformative(f"the elements of `{bench.inputs[uniform[0]].name}` are all equal")
    return None


def _may_be_strided(bench: Bench, given: Input) -> bool:
    if not given.is_direct or given.position in bench.case.kept_dense or not is_ordinary(given.original):
        return False
    if given.belongs_to_module or given.is_held_too or given.values.numel() < 2:
        return False
    if is_inexact(given.values) or bench.replayer.enclosure.venue is Venue.CHILD:
        return True
    # A kernel that misreads offsets finds a negative length, and can end this process.
    return given.values.dim() > 1 or not bool((given.values[1:] >= given.values[:-1]).all())


def _with_input_strides(
    bench: Bench, strides: dict[int, Strides], values: dict[int, Tensor], base: Variation
) -> Slot | None:
    if values:
        base = replace(base, values={**base.values, **values})
    return _differing(bench, base, replace(base, strides=strides, room=ROOM), bench.seeds)


def _differing(bench: Bench, base: Variation, varied: Variation, seeds: Seeds) -> Slot | None:
    replayer = bench.replayer
    # It is slow for a long chain of torch's own operators, and a child can do without.
    is_spared = replayer.enclosure.venue is Venue.CHILD and replayer.operators > OPERATORS_IN_A_REPLAY
    around: list[Surrounding] = [] if is_spared else [Roomy(ROOM).during]
    if bench.survey.forward_draws or bench.survey.backward_draws or bench.draws_privately:
        same = SameDraws()
        expected = bench.result(base, same.during, seeds=seeds)
        same.repeat()
        around.append(same.during)
    else:
        expected = bench.unvaried(base) if seeds is bench.seeds else bench.result(base, seeds=seeds)
    return bench.differing(bench.result(varied, *around, seeds=seeds), expected, seeds)


def _input_fault(bench: Bench, given: Input, layout: Layout, slot: Slot) -> Fault:
    situation = f"when `{given.name}` is {layout.text}"
    if layout is DENSE:
        situation = f"with the strides of `{given.name}`, {given.strides}: a contiguous copy gives other values"
    advice = (
        f"begin forward with `{given.name} = {given.name}.contiguous()` and save that, or give the kernel the strides "
        "of every tensor; `empty_like` and `zeros_like` keep a transposed layout"
    )
    return Fault("AGL603", f"{bench.name(slot)} changes {situation}", advice, slot.method, given.position)


def try_incoming(bench: Bench) -> Fault | None:
    chosen = [number for number, seed in bench.seeds.items() if seed.numel() > 1]
    if not chosen:
        raise Inapplicable
    for number in chosen:
        seed = bench.seeds[number]
        # Outputs that are not finite must keep their weight of zero.
        # And an expanded gradient goes wrong in a backward that writes to it, which is one fault.
        layouts = (*REARRANGED, *EXPANDED) if seed.all() and "AGL405" not in bench.found else REARRANGED
        for layout, strides in _distinct(layouts, seed.shape, dense(seed.shape)):
            if fault := _with_incoming_layout(bench, number, layout, strides):
                return fault
    return None


def _with_incoming_layout(bench: Bench, number: int, layout: Layout, strides: Strides) -> Fault | None:
    seeds: Seeds = bench.seeds
    if layout in EXPANDED:
        seeds = {**seeds, number: unexpanded(seeds[number], strides).expand(seeds[number].shape)}

    def change(base: Variation) -> Slot | None:
        return _differing(bench, base, replace(base, incoming_strides={number: strides}, room=ROOM), seeds)

    name = bench.case.incoming_names.get(number, "grad")
    which = bench.incoming_name(number).removeprefix("the incoming gradient").strip()
    situation = f"only for a non-contiguous incoming gradient ({f'{which}, ' if which else ''}{layout.text})"
    advice = f"begin backward with `{name} = {name}.contiguous()`"
    try:
        slot = bench.changed_by(change)
    except BackwardRaised as failure:
        # Nobody chooses this layout, so backward may not refuse it.
        said = headline(failure.__cause__).partition(" (at least")[0]
        return raising(Fault("AGL407", f"backward raises {situation}: {said}", advice), failure)
    if slot is None:
        return None
    return Fault("AGL407", f"{bench.name(slot)} is wrong {situation}", advice, position=bench.position(slot))
