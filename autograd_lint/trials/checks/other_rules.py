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
from autograd_lint.trials.case import rules_of
from autograd_lint.trials.data.holders import open_holder
from autograd_lint.trials.data.results import ResultKey, Results, norm, numbers, tolerance
from autograd_lint.trials.data.strides import dense, laid_out
from autograd_lint.trials.data.values import copied, is_ordinary, is_packed, uniform
from autograd_lint.trials.differences.properties import properties_of
from autograd_lint.trials.errors import ForwardRaised, Inapplicable
from autograd_lint.trials.faults import Fault, joined
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.copies import Copy
from autograd_lint.trials.replaying.replayer import PLAIN, Variation


def _movable(baseline: Baseline) -> list[int]:
    direct = [
        n for n in baseline.trainable if baseline.inputs[n].is_direct and not is_packed(baseline.inputs[n].values.dtype)
    ]
    return [n for n in direct if n not in baseline.replayer.borrowed and is_ordinary(baseline.inputs[n].original)]


def _has_rule(baseline: Baseline, rule: str) -> bool:
    """Return whether the call leads to a rule that its author wrote. Those of torch's own operators are not tried."""
    if operator_of(baseline.case.function) is not None or rule not in baseline.case.rules:
        return rule in baseline.case.rules
    # An operator's vmap rule leaves no trace in the graph, beyond the Function that stands for its backward.
    return any(rule in rules_of(one) or (rule == "vmap" and operator_behind(one)) for one in baseline.warmup.functions)


def try_jvp(baseline: Baseline) -> Fault | None:
    """Compare the derivative along one direction by jvp with that by backward."""
    if not _has_rule(baseline, "jvp"):
        raise Inapplicable
    faults = []
    for index in _movable(baseline):
        # Beside a backward that is wrong, a right jvp disagrees.
        if not baseline.is_reported(ResultKey("gradient", index), "AGL601", "AGL113"):
            # It may have no rule for this input, which is loud.
            with suppress(ForwardRaised):
                faults.append(_try_tangents(baseline, index))
    if not faults:
        raise Inapplicable
    return joined(faults)


def _try_tangents(baseline: Baseline, index: int) -> Fault | None:
    values = baseline.inputs[index].values
    tangent = (uniform(values.shape, index, values) + 0.5).to(values.dtype)
    if (disagreement := _disagreement(baseline, index, tangent)) is None:
        return None
    # For a symmetric input, say, the two need to agree only along the directions that keep it so.
    wide = values.to(torch.promote_types(values.dtype, torch.float32))
    for _, project in properties_of(wide):
        if _disagreement(baseline, index, project(tangent.to(wide.dtype)).to(values.dtype)) is None:
            return None
    return _jvp_fault(baseline, index, tangent, *disagreement)


def _disagreement(baseline: Baseline, index: int, tangent: Tensor) -> tuple[float, float] | None:
    """Return the derivative along a tangent by jvp and by backward, if they differ."""
    pushed = _pushed(baseline, index, tangent)
    gradient = baseline.plain.get(ResultKey("gradient", index), torch.zeros_like(tangent))
    backward_terms = numbers(gradient) * numbers(tangent)
    forward_terms = [numbers(baseline.grad_outputs[n]) * numbers(pushed[n]).nan_to_num() for n in pushed]
    by_jvp, by_backward = sum(float(terms.sum()) for terms in forward_terms), float(backward_terms.sum())
    allowed = 4 * tolerance(baseline.coarsest) * (math.hypot(*map(norm, forward_terms)) + norm(backward_terms))
    if abs(by_jvp - by_backward) > allowed + _noise(baseline, index) * norm(tangent):
        return by_jvp, by_backward
    return None


def _noise(baseline: Baseline, index: int) -> float:
    noise = baseline.noise(baseline.grad_outputs).get(ResultKey("gradient", index))
    return 8 * noise.largest if noise else 0.0


def _pushed(baseline: Baseline, index: int, tangent: Tensor) -> dict[int, Tensor]:
    """Return the tangent of each differentiable output."""
    with baseline.replayer.replay() as replay, forward_ad.dual_level():
        copies = replay.copies(PLAIN)
        primal = copies[index].passed
        placed = laid_out(tangent.to(primal.device), dense(tangent.shape))
        dual = forward_ad.make_dual(primal, placed)
        copies[index] = Copy(copies[index].leaf, dual)
        replay.own([placed, dual])
        outputs = replay.forward(PLAIN, copies).outputs
        found = {number: forward_ad.unpack_dual(outputs[number]).tangent for number in baseline.grad_outputs}
        return {
            n: torch.zeros_like(baseline.grad_outputs[n]) if one is None else copied(one) for n, one in found.items()
        }


def _jvp_fault(baseline: Baseline, index: int, tangent: Tensor, by_jvp: float, by_backward: float) -> Fault:
    given = baseline.inputs[index]
    if any(map(norm, _pushed(baseline, index, torch.zeros_like(tangent)).values())):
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


def try_vmap(baseline: Baseline) -> Fault | None:
    chosen = [index for index in _movable(baseline) if index in baseline.shrunk.values]
    if not _has_rule(baseline, "vmap") or not chosen or baseline.warmup.forward_draws:
        raise Inapplicable
    tried = False
    for dims in _batchings(baseline, chosen):
        # It may have no rule for this batching, which is loud.
        with suppress(ForwardRaised):
            second = Variation(values={index: baseline.shrunk.values[index] for index in dims})
            loop = [baseline.replayer.result(variation, None) for variation in (PLAIN, second)]
            batched = _batched(baseline, dims, second)
            tried = True
            for member, expected in enumerate(loop):
                found = {slot: tensor[member] for slot, tensor in batched.items() if len(tensor) > member}
                if (slot := baseline.differing(found, expected)) is not None:
                    along = ", ".join(f"`{baseline.inputs[n].name}` along dimension {dim}" for n, dim in dims.items())
                    text = f"vmap gives other values in {baseline.name(slot)} than a loop does, when it maps {along}"
                    advice = "use `in_dims` to move each batch dimension, and return where the output's ends up"
                    return Fault("AGL601", text, advice, "vmap")
    if not tried:
        raise Inapplicable
    return None


def _batchings(baseline: Baseline, chosen: list[int]) -> Iterator[dict[int, int]]:
    """Yield ways to batch the call, each as the batch dimension of the inputs that have one."""
    yield dict.fromkeys(chosen, 0)
    for index in chosen:
        yield {index: baseline.inputs[index].values.dim()}


def _batched(baseline: Baseline, dims: Mapping[int, int], second: Variation) -> Results:
    with baseline.replayer.replay() as replay:
        firsts, seconds = ([copy.passed for copy in replay.copies(one)] for one in (PLAIN, second))
        batches = [torch.stack([firsts[index], seconds[index]], dim) for index, dim in dims.items()]
        replay.own(batches)

        def member(*tensors: Tensor) -> list[Any]:
            swapped = dict(zip(dims, tensors, strict=True))
            arguments = replay.arguments([swapped.get(n, one) for n, one in enumerate(firsts)])
            returned = baseline.case.call(baseline.case.function, arguments)
            return list(filter(is_tensor, flatten(returned, open_holder)[0]))

        mapped = Variation(function=lambda *_, **__: torch.func.vmap(member, tuple(dims.values()))(*batches))
        return replay.result(mapped, None)
