"""`autograd_lint.verify`, which puts one call from a test through all the trials."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from autograd_lint.trials.api.distributed.group import Group
from autograd_lint.trials.api.explore import Explorer
from autograd_lint.trials.api.given import GivenCall
from autograd_lint.trials.api.placement import CallJudge
from autograd_lint.trials.api.report import conclude
from autograd_lint.trials.checks import COMPILED_TRIALS, TRIALS, Trial
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.references import reference_of
from autograd_lint.verdicts import verify_listeners

# pytest leaves these frames out of tracebacks.
__tracebackhide__ = True


def verify(
    fn: Callable[..., Any],
    inputs: Any,
    *,
    kwargs: Mapping[str, Any] | None = None,
    reference: Callable[..., Any] | None = None,
    explore: bool = False,
    group: Any = None,
    replicated: Collection[int | str] = (),
) -> bool:
    """Put `fn(*inputs, **kwargs)` through every trial: derivative, layouts, frozen inputs, precision and more.

    Returns True, or raises an AutogradError with every finding, or with the reason why it could not check.
    True covers all that the call trains, also a Module's parameters and tensors that `fn` reaches by closure.
    The error's `findings` are the findings as data.

    `reference` is a plain torch function with the same arguments. It replaces finite differences.
    By default it is the one that `register_reference` was given.
    `explore` also tries other sizes and options, and torch.compile, and reports the smallest call that fails.
    `group` is the process group of a function that communicates. Every rank of it calls verify.
    `replicated` lists what is the same on all ranks, and so counts once: positions of inputs, and "output".
    """

    def read_arguments() -> GivenCall:
        if reference is not None and not callable(reference):
            raise TypeError(f"reference must be a function with the same arguments, not a {type(reference).__name__}")
        if not isinstance(explore, bool):
            raise TypeError(f"explore must be True or False, not a {type(explore).__name__}")
        return GivenCall.of("verify", fn, inputs, kwargs)

    if reference is None:
        reference = reference_of(fn)
    if group is not None:
        ranks = Group(group, replicated)
        given = ranks.all_or_none(read_arguments)
        ranks.require_fitting(given)
        explorer = Explorer(given, partial(ranks.judge, given, reference), ranks.leaders)
        return _pass_or_raise(given, *_search(explorer, given, TRIALS, explore=explore))
    if replicated:
        raise ValueError("replicated says what all ranks share, so it needs a group")
    given = read_arguments().traced()
    with closing(CallJudge(given, reference)) as judge:
        trials = (*TRIALS, *COMPILED_TRIALS) if explore else TRIALS
        faults, gaps = _search(Explorer(given, judge.judge), given, trials, explore=explore)
        return _pass_or_raise(given, list(map(judge.with_script, faults)), gaps)


def _search(
    explorer: Explorer, given: GivenCall, trials: Sequence[Trial], *, explore: bool
) -> tuple[list[Fault], list[str]]:
    report = explorer.judge(given.arguments, trials, False)
    return explorer.explore(report) if explore else (report.faults, report.gaps)


def _pass_or_raise(given: GivenCall, faults: Sequence[Fault], gaps: Sequence[str]) -> bool:
    conclude(given, faults, gaps)
    for listener in list(verify_listeners):
        listener(given.functions or ([given.owner] if given.owner else []))
    return True
