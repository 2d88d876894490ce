"""A backward may fill `.grad` itself only for a parameter. Another tensor may be computed, and then loses it."""

from torch.nn import Parameter

from autograd_lint.trials.errors import Inapplicable
from autograd_lint.trials.faults import Fault, joined
from autograd_lint.trials.replaying.baseline import Baseline


def try_non_leaf(baseline: Baseline) -> Fault | None:
    """Report each tensor inside an argument whose gradient stopped at the non-leaf copy that replays pass for it."""
    inputs = [baseline.inputs[index] for index in sorted(baseline.replayer.stranded)]
    if not (hidden := [one for one in inputs if not one.is_direct and not isinstance(one.original, Parameter)]):
        raise Inapplicable
    return joined(
        Fault(
            "AGL414",
            f"backward sets `{given.name}.grad` itself, and that goes no further when `{given.name}` is computed "
            "from other tensors",
            "give the tensor to apply as an argument of its own, and return its gradient",
            subject=given.name,
        )
        for given in hidden
    )
