"""`verify`."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from autograd_lint.errors import AutogradError
from autograd_lint.text import plural
from autograd_lint.trials.api.explore import Explorer
from autograd_lint.trials.api.given import Given
from autograd_lint.trials.api.group import Group
from autograd_lint.trials.api.report import Report, fault_text
from autograd_lint.trials.case import Case
from autograd_lint.trials.checks import COMPILED_TRIALS, TRIALS, Trial
from autograd_lint.trials.errors import ForwardRaised, Unchecked
from autograd_lint.trials.isolation.enclosure import Enclosure, Venue
from autograd_lint.trials.replay import Replayer
from autograd_lint.trials.schedule import Job, Schedule
from autograd_lint.trials.survey import survey


def verify(
    fn: Callable[..., Any],
    inputs: Any,
    *,
    reference: Callable[..., Any] | None = None,
    explore: bool = False,
    group: Any = None,
    replicated: Collection[int | str] = (),
) -> bool:
    """Put `fn(*inputs)` through every trial: derivative, layouts, frozen inputs, unwritten memory, precision and more.

    Returns True, or raises an AutogradError with every finding, or with the reason why it could not check.

    `reference` is a plain torch function with the same arguments. It replaces finite differences.
    `explore` also tries other sizes and options, and torch.compile, and reports the smallest call that fails.
    `group` is the process group of a function that communicates. Every rank of it calls verify.
    `replicated` lists what is the same on all ranks, and so counts once: positions of inputs, and "output".
    """

    def read_arguments() -> Given:
        if reference is not None and not callable(reference):
            raise TypeError(f"reference must be a function with the same arguments, not a {type(reference).__name__}")
        if not isinstance(explore, bool):
            raise TypeError(f"explore must be True or False, not a {type(explore).__name__}")
        return Given.of("verify", fn, inputs)

    if group is None:
        if replicated:
            raise ValueError("replicated says what all ranks share, so it needs a group")
        given = read_arguments()
        _call_once(given, explore=explore)
        explorer = Explorer(given, partial(_judge, given, reference))
        trials = (*TRIALS, *COMPILED_TRIALS) if explore else TRIALS
    else:
        ranks = Group(group, replicated)
        given = ranks.all_or_none(read_arguments)
        ranks.require_fitting(given)
        explorer = Explorer(given, partial(ranks.judge, given, reference), ranks.leaders)
        trials = TRIALS
    report = explorer.judge(given.arguments, trials, False)
    findings, gaps = explorer.explore(report) if explore else ([*map(fault_text, report.faults)], report.gaps)
    if findings:
        unchecked = [f"Not checked: {gap}" for gap in gaps]
        raise AutogradError("\n".join([f"{given.title}: {plural(len(findings), 'finding')}", *findings, *unchecked]))
    if gaps:
        raise AutogradError(f"{given.title} could not be checked: {'; '.join(gaps)}")
    return True


def _call_once(given: Given, *, explore: bool) -> None:
    """Here and not in a child, so that its caches stay filled, and its own exception reaches the caller."""
    if explore:
        # It takes seconds, which each child would spend again.
        import torch._dynamo  # noqa: F401

    case, enclosure = given.case(), Enclosure()
    try:
        with suppress(Unchecked), enclosure.entered(case.conditions.devices):
            survey(Replayer(case, enclosure))
    except ForwardRaised as failure:
        error = failure.__cause__ or failure
    else:
        return
    raise error


def _judge(
    given: Given, reference: Callable[..., Any] | None, arguments: Sequence[Any], trials: Sequence[Trial], derived: bool
) -> Report:
    case: Case = replace(given._replace(arguments=tuple(arguments)).case(), reference=reference, is_derived=derived)
    tensors = {id(one.original) for one in case.inputs}
    roots = [
        given.function,
        reference,
        *(leaf for leaves, _ in case.parts for leaf in leaves if id(leaf) not in tensors),
    ]
    job = Job(lambda: case, case.conditions, roots, trials)
    Schedule([job], Venue.TEST).run()
    return Report.of(job.outcomes)
