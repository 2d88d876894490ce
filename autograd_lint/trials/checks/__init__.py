"""The trials, one in each file. A trial gives a fault, or None for a pass; it raises Unchecked or Inapplicable."""

from collections.abc import Callable
from typing import NamedTuple

from autograd_lint.trials.bench import Bench
from autograd_lint.trials.checks import (
    compiled,
    derivative,
    frozen,
    layout,
    other_rules,
    poison,
    precision,
    recompute,
    reference,
    release,
    state,
    upstream,
    written_bytes,
)
from autograd_lint.trials.faults import Fault


class Trial(NamedTuple):
    name: str
    code: str
    run: Callable[[Bench], Fault | None]
    # Whether it compares replays only with each other, so that it holds although the program's state has moved on.
    stands_alone: bool = False
    # Whether other values can change its result, so that later calls of one kind are worth trying.
    depends_on_data: bool = False
    # Faults that would show in this trial too. The cause comes first.
    explained_by: tuple[str, ...] = ()
    # What it changes in the call, if any caller may do the same. A crash in such a trial is the trial's finding.
    varies: str = ""


# In the order of causes.
TRIALS = (
    Trial(
        "unwritten memory",
        "AGL602",
        poison.try_poison,
        stands_alone=True,
        depends_on_data=True,
        varies="other contents in uninitialised memory",
    ),
    Trial("inputs' bytes", "AGL404", written_bytes.try_inputs, stands_alone=True),
    Trial("incoming gradients' bytes", "AGL405", written_bytes.try_incoming, stands_alone=True),
    Trial("saved tensors' bytes", "AGL209", written_bytes.try_saved, stands_alone=True),
    Trial("input layouts", "AGL603", layout.try_inputs, stands_alone=True, varies="a non-contiguous input"),
    Trial("gradient layouts", "AGL407", layout.try_incoming, stands_alone=True, varies="a non-contiguous gradient"),
    Trial("recomputation", "AGL607", recompute.try_recompute, stands_alone=True),
    Trial("frozen inputs", "AGL604", frozen.try_frozen, varies="a frozen input"),
    Trial("shared state", "AGL606", state.try_state, stands_alone=True, explained_by=("AGL209", "AGL607")),
    Trial("upstream gradient", "AGL406", upstream.try_upstream),
    Trial("release", "AGL212", release.try_release, stands_alone=True),
    Trial("finite results", "AGL113", precision.try_finite, depends_on_data=True),
    Trial("precision", "AGL605", precision.try_precision, depends_on_data=True, explained_by=("AGL113",)),
    Trial("reference", "AGL601", reference.try_reference, explained_by=("AGL406", "AGL607", "AGL113", "AGL605")),
    Trial(
        "derivative",
        "AGL601",
        derivative.try_derivative,
        depends_on_data=True,
        explained_by=("AGL406", "AGL607", "AGL113"),
    ),
    Trial("jvp", "AGL601", other_rules.try_jvp, explained_by=("AGL406",)),
    Trial("vmap rule", "AGL601", other_rules.try_vmap),
)
# Only `explore` makes these.
COMPILED_TRIALS = (
    Trial("torch.compile", "AGL608", compiled.try_compile),
    Trial("opcheck", "AGL608", compiled.try_opcheck),
)
