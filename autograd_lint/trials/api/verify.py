"""`verify`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from autograd_lint.trials.api.explore import Explorer
from autograd_lint.trials.api.given import Given
from autograd_lint.trials.api.group import Group
from autograd_lint.trials.api.report import Report, conclude
from autograd_lint.trials.checks import COMPILED_TRIALS, TRIALS, Trial
from autograd_lint.trials.isolation.enclosure import Venue
from autograd_lint.trials.schedule import Job, Schedule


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
    `explore` also tries other sizes and options, and torch.compile, and reports the smallest call that fails.
    `group` is the process group of a function that communicates. Every rank of it calls verify.
    `replicated` lists what is the same on all ranks, and so counts once: positions of inputs, and "output".
    """

    def read_arguments() -> Given:
        if reference is not None and not callable(reference):
            raise TypeError(f"reference must be a function with the same arguments, not a {type(reference).__name__}")
        if not isinstance(explore, bool):
            raise TypeError(f"explore must be True or False, not a {type(explore).__name__}")
        return Given.of("verify", fn, inputs, kwargs)

    if group is None:
        if replicated:
            raise ValueError("replicated says what all ranks share, so it needs a group")
        given = read_arguments().traced()
        if explore:
            # It takes seconds, which each child would spend again.
            import torch._dynamo  # noqa: F401
        explorer = Explorer(given, partial(_judge, given, reference))
        trials = (*TRIALS, *COMPILED_TRIALS) if explore else TRIALS
    else:
        ranks = Group(group, replicated)
        given = ranks.all_or_none(read_arguments)
        ranks.require_fitting(given)
        explorer = Explorer(given, partial(ranks.judge, given, reference), ranks.leaders)
        trials = TRIALS
    report = explorer.judge(given.arguments, trials, False)
    faults, gaps = explorer.explore(report) if explore else (report.faults, report.gaps)
    return conclude(given, faults, gaps)


def _judge(
    given: Given, reference: Callable[..., Any] | None, arguments: Sequence[Any], trials: Sequence[Trial], derived: bool
) -> Report:
    case = given._replace(arguments=tuple(arguments)).case(reference=reference, is_derived=derived)
    tensors = {id(one.original) for one in case.inputs}
    roots = [
        given.function,
        reference,
        *(leaf for leaves, _ in case.parts for leaf in leaves if id(leaf) not in tensors),
    ]
    job = Job(lambda: case, case.conditions, roots, trials)
    Schedule([job], Venue.TEST).run()
    return Report.of(job.outcomes)
