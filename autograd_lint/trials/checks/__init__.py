"""The trials. Each changes one thing in a call, and compares the results with those of the baseline.

A check returns a fault, or None for a pass. It raises Inconclusive if it cannot tell, and Inapplicable if the call has
nothing for it to vary.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from autograd_lint.trials.checks import (
    autotuner,
    compiled,
    derivative,
    frozen,
    kernel_memory,
    layout,
    non_leaf,
    other_rules,
    poison,
    precision,
    recompute,
    reference,
    release,
    state,
    surrogate,
    upstream,
    written_bytes,
)
from autograd_lint.trials.errors import Inconclusive, Raised, TooLarge
from autograd_lint.trials.faults import Fault, joined
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.reporting.kernel_lines import located


class Trial(NamedTuple):
    """One check of a call, with the facts that schedulers and verdicts need about it."""

    name: str
    code: str
    check: Callable[[Baseline], Fault | None]
    # What it checks, as the subject of "... was not checked".
    subject: str
    # Whether it compares replays only with each other, so that it holds although they differ from the real call.
    stands_alone: bool = False
    # Whether other values can change its result, so that later calls of one kind are worth trying.
    depends_on_data: bool = False
    # Faults that would show in this trial too. The cause comes first.
    explained_by: tuple[str, ...] = ()
    # What it changes in the call, if any caller may do the same. A crash in such a trial is the trial's finding.
    varies: str = ""
    # Whether its fault leaves the call's own results right, and harms other code: a leak, or a write in place.
    is_hazard: bool = False
    # Whether it is run for every distinct call. These are the trials whose result can change with a size, so they
    # also see a large call at its full size. The others are settled by a smaller call where there is one.
    is_cheap: bool = False
    # Whether its pass means that the gradient is right.
    checks_derivative: bool = False
    # Whether its fault can leave NaN in a real call.
    causes_nan: bool = False
    # Whether it looks inside one process, so that each rank of a group runs it by itself.
    is_local: bool = False
    # Whether it compiles the function, which is too slow to repeat for many sizes.
    compiles: bool = False
    # Whether it applies exactly where the call launches an interpreted kernel.
    interprets: bool = False

    def run(self, baseline: Baseline) -> Fault | None:
        """Run the check, on a smaller call if that settles it, and note its faults for the trials that follow."""
        smaller = None if self.is_cheap else baseline.smaller
        fault = self._at_full_size(baseline) if smaller is None else self._on_smaller(baseline, smaller)
        faults = [located(baseline, one) for one in (fault.all if fault else ())]
        faults = [replace(one, is_hazard=one.is_hazard or self.is_hazard) for one in faults]
        baseline.faults += faults
        return joined(faults)

    def _at_full_size(self, baseline: Baseline) -> Fault | None:
        # Padded layouts double the size of every tensor.
        baseline.require_memory(1 if self.is_cheap else 2)
        return self.check(baseline)

    def _on_smaller(self, baseline: Baseline, smaller: Baseline) -> Fault | None:
        try:
            fault = self.check(smaller)
        except (Raised, Inconclusive):
            return self._at_full_size(baseline)
        if fault is None:
            return None
        if not fault.is_fatal:
            # Slicing can break a promise of the caller's, such as that some indices are a permutation.
            with suppress(TooLarge):
                return self._at_full_size(baseline)
        return fault.labelled(self.name, smaller.case.describe())


# In the order of causes.
TRIALS = (
    Trial(
        "kernel bounds",
        "AGL609",
        kernel_memory.try_bounds,
        "the bounds of a kernel's loads and stores",
        interprets=True,
        depends_on_data=True,
        is_cheap=True,
        causes_nan=True,
        is_local=True,
    ),
    Trial(
        "kernel races",
        "AGL610",
        kernel_memory.try_races,
        "the order of a kernel's programs",
        interprets=True,
        stands_alone=True,
        is_local=True,
        depends_on_data=True,
        is_cheap=True,
    ),
    Trial(
        "autotuner",
        "AGL611",
        autotuner.try_autotuner,
        "the autotuner's choice",
        stands_alone=True,
        varies="another configuration of the autotuner",
        is_local=True,
        is_cheap=True,
    ),
    Trial(
        "unwritten memory",
        "AGL602",
        poison.try_poison,
        "the use of uninitialised memory",
        stands_alone=True,
        depends_on_data=True,
        varies="other contents in uninitialised memory",
        is_cheap=True,
        causes_nan=True,
    ),
    Trial("inputs' bytes", "AGL404", written_bytes.try_inputs, "writing to inputs", stands_alone=True, is_hazard=True),
    Trial(
        "incoming gradients' bytes",
        "AGL405",
        written_bytes.try_grad_outputs,
        "writing to grad_output",
        stands_alone=True,
        is_hazard=True,
    ),
    Trial(
        "saved tensors' bytes",
        "AGL209",
        written_bytes.try_saved,
        "writing to saved tensors",
        stands_alone=True,
        is_hazard=True,
    ),
    Trial(
        "input layouts",
        "AGL603",
        layout.try_inputs,
        "a non-contiguous input",
        stands_alone=True,
        varies="a non-contiguous input",
        causes_nan=True,
    ),
    Trial(
        "gradient layouts",
        "AGL407",
        layout.try_grad_outputs,
        "a non-contiguous grad_output",
        stands_alone=True,
        varies="a non-contiguous gradient",
        causes_nan=True,
    ),
    Trial(
        "recomputation",
        "AGL607",
        recompute.try_recompute,
        "recomputation in backward",
        stands_alone=True,
        is_local=True,
    ),
    Trial("frozen inputs", "AGL604", frozen.try_frozen, "freezing an input", varies="a frozen input"),
    Trial(
        "shared state",
        "AGL606",
        state.try_state,
        "state shared between calls",
        stands_alone=True,
        explained_by=("AGL209", "AGL607"),
    ),
    Trial("upstream gradient", "AGL406", upstream.try_upstream, "the use of grad_output"),
    Trial(
        "release", "AGL212", release.try_release, "freeing the graph", stands_alone=True, is_hazard=True, is_local=True
    ),
    Trial("non-leaf inputs", "AGL414", non_leaf.try_non_leaf, "an input that is computed", is_hazard=True),
    Trial("finite results", "AGL113", precision.try_finite, "the absence of NaN", depends_on_data=True, is_cheap=True),
    Trial("precision", "AGL605", precision.try_precision, "the rounding error", depends_on_data=True, is_cheap=True),
    Trial(
        "reference",
        "AGL601",
        reference.try_reference,
        "agreement with the reference",
        explained_by=("AGL406", "AGL607", "AGL610"),
        is_cheap=True,
        checks_derivative=True,
    ),
    Trial(
        "derivative",
        "AGL601",
        derivative.try_derivative,
        "the derivative",
        depends_on_data=True,
        explained_by=("AGL406", "AGL607", "AGL610"),
        is_cheap=True,
        checks_derivative=True,
    ),
    Trial(
        "surrogate direction",
        "AGL613",
        surrogate.try_direction,
        "the direction of the surrogate gradient",
        explained_by=("AGL406",),
    ),
    Trial("jvp", "AGL601", other_rules.try_jvp, "the jvp rule", explained_by=("AGL406",)),
    Trial("vmap rule", "AGL601", other_rules.try_vmap, "the vmap rule"),
)
# Only `explore` runs these.
COMPILED_TRIALS = (
    Trial("torch.compile", "AGL608", compiled.try_compile, "torch.compile", compiles=True),
    Trial("opcheck", "AGL608", compiled.try_opcheck, "torch.library.opcheck", compiles=True),
)
