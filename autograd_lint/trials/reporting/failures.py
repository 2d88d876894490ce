"""Describe a backward that raises on a call as it was given."""

import re

from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.trials.errors import BackwardRaised, headline
from autograd_lint.trials.faults import Fault, raising
from autograd_lint.trials.replaying.baseline import Baseline


def refused_shapes(message: str) -> list[list[int]]:
    """Return the shape of a gradient that torch has refused, and the shape that it expected; or nothing."""
    found = re.search(r"got (\[.*?\]) but expected shape compatible with (\[.*?\])", message)
    return [[int(extent) for extent in re.findall(r"\d+", shape)] for shape in found.groups()] if found else []


def backward_failure(baseline: Baseline, failure: BackwardRaised) -> Fault:
    """Return the fault. If torch refused a gradient of the wrong shape, name the usual causes."""
    error = failure.__cause__
    if shapes := refused_shapes(str(error)):
        got, expected = shapes
        floats = [given for given in baseline.inputs if is_inexact(given.original)]
        victims = [given.name for given in floats if list(given.original.shape) == expected]
        owners = [given.name for given in floats if list(given.original.shape) == got]
        if victims:
            gradient = f"the gradient for `{'` or `'.join(victims)}` has shape {got}, not {expected}"
            guesses = [f"swapped with that for `{owners[0]}`"] if owners else []
            if len(got) > 1 and [*got[:-2], got[-1], got[-2]] == expected:
                guesses.append("transposed")
            text = f"{gradient}, so it looks {' or '.join(guesses)}" if guesses else gradient
            advice = "return one gradient for each argument, in its order and its shape"
            return raising(Fault("AGL601", text, advice), failure)
    advice = "`with autograd_lint.debug():` names the line to change"
    return raising(Fault("AGL601", f"backward raises {headline(error)}", advice), failure)
