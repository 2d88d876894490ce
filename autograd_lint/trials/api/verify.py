"""`autograd_lint.verify`, which puts one call from a test through all the trials."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from autograd_lint.trials.api.distributed.group import Group
from autograd_lint.trials.api.distributed.search import search_together
from autograd_lint.trials.api.given import GivenCall
from autograd_lint.trials.api.placement import CallJudge
from autograd_lint.trials.api.report import conclude
from autograd_lint.trials.checks import COMPILED_TRIALS, TRIALS
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.outcomes import CallReport
from autograd_lint.trials.references import reference_of
from autograd_lint.trials.search.engine import Result, Task
from autograd_lint.verdicts import verify_listeners

# A test asks about one function, and so can wait longer than a program that has many.
_BUDGET = 3.0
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
    `explore` also searches other sizes, options and values for the smallest call that fails, and tries torch.compile.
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
        case = given.case(reference=reference)
        report = ranks.judge(case, TRIALS)
        search = partial(search_together, ranks, case)
        return _pass_or_raise(given, *(_explored(report, search) if explore else (report.faults, report.gaps)))
    if replicated:
        raise ValueError("replicated says what all ranks share, so it needs a group")
    given = read_arguments().traced()
    with closing(CallJudge(given, reference)) as judge:
        report = judge.judge((*TRIALS, *COMPILED_TRIALS) if explore else TRIALS)
        if explore:
            return _pass_or_raise(given, *_explored(report, judge.search))
        return _pass_or_raise(given, list(map(judge.with_script, report.faults)), report.gaps)


def _explored(first: CallReport, search: Callable[[Task], tuple[list[Fault], Result]]) -> tuple[list[Fault], list[str]]:
    """Return the faults of the given call and of the derived ones, and what could not be checked."""
    faults, result = search(Task(budget=_BUDGET, faults=tuple(first.faults)))
    # A search that is lost must not lose the faults of the given call.
    found = {fault.key: fault for fault in (*first.faults, *faults)}
    for fault in first.faults:
        # In the smallest call, a wrong region is just one element, which fits a cause such as a factor by chance.
        smallest = found[fault.key]
        if (fault.names_cause or smallest.names_cause) and smallest.text != fault.text:
            found[fault.key] = replace(fault, smallest_call=smallest.smallest_call, script=smallest.script)
    return list(found.values()), first.gaps or [*result.gaps, *result.undecided]


def _pass_or_raise(given: GivenCall, faults: Sequence[Fault], gaps: Sequence[str]) -> bool:
    conclude(given, faults, gaps)
    for listener in list(verify_listeners):
        listener(given.functions or ([given.owner] if given.owner else []))
    return True
