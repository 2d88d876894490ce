"""Check a Function's other rules: `jvp` against backward, by a dot product, and a `vmap` rule against a loop."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.tensors.structure import flatten
from autograd_lint.torch_compat.dispatch import operator_of
from autograd_lint.torch_compat.functions import operator_behind
from autograd_lint.trials.bench import Bench
from autograd_lint.trials.case import rules_of
from autograd_lint.trials.copies import Copy
from autograd_lint.trials.differences.properties import properties_of
from autograd_lint.trials.errors import ForwardRaised, Inapplicable
from autograd_lint.trials.faults import Fault, joined
from autograd_lint.trials.holders import open_holder
from autograd_lint.trials.replay import PLAIN, Variation
from autograd_lint.trials.results import Result, Slot, norm, numbers, tolerance
from autograd_lint.trials.strides import dense, laid_out
from autograd_lint.trials.values import copied, is_ordinary, is_packed, uniform


def _movable(bench: Bench) -> list[int]:
    direct = [n for n in bench.trainable if bench.inputs[n].is_direct and not is_packed(bench.inputs[n].values.dtype)]
    return [n for n in direct if n not in bench.replayer.borrowed and is_ordinary(bench.inputs[n].original)]


def _has_rule(bench: Bench, rule: str) -> bool:
    """Return whether the call leads to a rule that its author wrote. Those of torch's own operators are not tried."""
    if operator_of(bench.case.function) is not None or rule not in bench.case.rules:
        return rule in bench.case.rules
    # An operator's vmap rule leaves no trace in the graph, beyond the Function that stands for its backward.
    return any(rule in rules_of(one) or (rule == "vmap" and operator_behind(one)) for one in bench.survey.functions)


def try_jvp(bench: Bench) -> Fault | None:
    """Compare the derivative along one direction by jvp with that by backward."""
    if not _has_rule(bench, "jvp"):
        raise Inapplicable
    faults = []
    for index in _movable(bench):
        # Beside a backward that is wrong, a right jvp disagrees.
        if not bench.is_reported(Slot("gradient", index), "AGL601", "AGL113"):
            # It may have no rule for this input, which is loud.
            with suppress(ForwardRaised):
                faults.append(_try_tangents(bench, index))
    if not faults:
        raise Inapplicable
    return joined(faults)


def _try_tangents(bench: Bench, index: int) -> Fault | None:
    values = bench.inputs[index].values
    tangent = (uniform(values.shape, index, values) + 0.5).to(values.dtype)
    if (disagreement := _disagreement(bench, index, tangent)) is None:
        return None
    # For a symmetric input, say, the two need to agree only along the directions that keep it so.
    wide = values.to(torch.promote_types(values.dtype, torch.float32))
    for _, project in properties_of(wide):
        if _disagreement(bench, index, project(tangent.to(wide.dtype)).to(values.dtype)) is None:
            return None
    return _jvp_fault(bench, index, tangent, *disagreement)


def _disagreement(bench: Bench, index: int, tangent: Tensor) -> tuple[float, float] | None:
    """Return the derivative along a tangent by jvp and by backward, if they differ."""
    pushed = _pushed(bench, index, tangent)
    gradient = bench.plain.get(Slot("gradient", index), torch.zeros_like(tangent))
    backward_terms = numbers(gradient) * numbers(tangent)
    forward_terms = [numbers(bench.seeds[n]) * numbers(pushed[n]).nan_to_num() for n in pushed]
    by_jvp, by_backward = sum(float(terms.sum()) for terms in forward_terms), float(backward_terms.sum())
    allowed = 4 * tolerance(bench.coarsest) * (math.hypot(*map(norm, forward_terms)) + norm(backward_terms))
    if abs(by_jvp - by_backward) > allowed + _noise(bench, index) * norm(tangent):
        return by_jvp, by_backward
    return None


def _noise(bench: Bench, index: int) -> float:
    noise = bench.noise(bench.seeds).get(Slot("gradient", index))
    return 8 * noise.largest if noise else 0.0


def _pushed(bench: Bench, index: int, tangent: Tensor) -> dict[int, Tensor]:
    """Return the tangent of each differentiable output."""
    with bench.replayer.replay() as replay, forward_ad.dual_level():
        copies = replay.copies(PLAIN)
        primal = copies[index].passed
        placed = laid_out(tangent.to(primal.device), dense(tangent.shape))
        dual = forward_ad.make_dual(primal, placed)
        copies[index] = Copy(copies[index].leaf, dual)
        replay.own([placed, dual])
        outputs = replay.forward(PLAIN, copies).outputs
        found = {number: forward_ad.unpack_dual(outputs[number]).tangent for number in bench.seeds}
        return {n: torch.zeros_like(bench.seeds[n]) if one is None else copied(one) for n, one in found.items()}


def _jvp_fault(bench: Bench, index: int, tangent: Tensor, by_jvp: float, by_backward: float) -> Fault:
    given = bench.inputs[index]
    if any(map(norm, _pushed(bench, index, torch.zeros_like(tangent)).values())):
        text = f"jvp is not multiplied by the tangent of `{given.name}`: its result is not zero when that is"
        return Fault(
            "AGL406", text, "multiply every term by its input's tangent", "jvp", given.position, subject=given.name
        )
    text = (
        f"jvp disagrees with backward for `{given.name}`: along one direction the derivative is {by_jvp:.6g} by jvp, "
        f"and {by_backward:.6g} by backward"
    )
    advice = "jvp multiplies the tangent by the Jacobian, and backward multiplies the gradient by its transpose"
    return Fault("AGL601", text, advice, "jvp", given.position, subject=given.name)


def try_vmap(bench: Bench) -> Fault | None:
    chosen = [index for index in _movable(bench) if index in bench.shrunk.values]
    if not _has_rule(bench, "vmap") or not chosen or bench.survey.forward_draws:
        raise Inapplicable
    tried = False
    for dims in _batchings(bench, chosen):
        # It may have no rule for this batching, which is loud.
        with suppress(ForwardRaised):
            second = Variation(values={index: bench.shrunk.values[index] for index in dims})
            loop = [bench.replayer.result(variation, None) for variation in (PLAIN, second)]
            batched = _batched(bench, dims, second)
            tried = True
            for member, expected in enumerate(loop):
                found = {slot: tensor[member] for slot, tensor in batched.items() if len(tensor) > member}
                if (slot := bench.differing(found, expected)) is not None:
                    along = ", ".join(f"`{bench.inputs[n].name}` along dimension {dim}" for n, dim in dims.items())
                    text = f"vmap gives other values in {bench.name(slot)} than a loop does, when it maps {along}"
                    advice = "use `in_dims` to move each batch dimension, and return where the output's ends up"
                    return Fault("AGL601", text, advice, "vmap")
    if not tried:
        raise Inapplicable
    return None


def _batchings(bench: Bench, chosen: list[int]) -> Iterator[dict[int, int]]:
    """Yield ways to batch the call, each as the batch dimension of the inputs that have one."""
    yield dict.fromkeys(chosen, 0)
    for index in chosen:
        yield {index: bench.inputs[index].values.dim()}


def _batched(bench: Bench, dims: Mapping[int, int], second: Variation) -> Result:
    with bench.replayer.replay() as replay:
        firsts, seconds = ([copy.passed for copy in replay.copies(one)] for one in (PLAIN, second))
        batches = [torch.stack([firsts[index], seconds[index]], dim) for index, dim in dims.items()]
        replay.own(batches)

        def member(*tensors: Tensor) -> list[Any]:
            swapped = dict(zip(dims, tensors, strict=True))
            arguments = replay.arguments([swapped.get(n, one) for n, one in enumerate(firsts)])
            returned = bench.case.call(bench.case.function, arguments)
            return list(filter(is_tensor, flatten(returned, open_holder)[0]))

        mapped = Variation(function=lambda *_, **__: torch.func.vmap(member, tuple(dims.values()))(*batches))
        return replay.result(mapped, None)
