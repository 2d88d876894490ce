"""Choosing the call that a search starts from: the given one with its defaults, and small if the function allows."""

from collections.abc import Callable
from dataclasses import replace

from autograd_lint.trials.case import Case
from autograd_lint.trials.search.blame import Blame
from autograd_lint.trials.search.engine import SEARCH_TRIALS
from autograd_lint.trials.search.parameters import with_defaults
from autograd_lint.trials.search.resizing import all_extents, free_extents
from autograd_lint.trials.search.runner import Response, Runner
from autograd_lint.trials.search.session import Session
from autograd_lint.trials.search.variants import LARGEST_DIMENSION, Variant, derived_case, element_count

# A call is made smaller while one replay of it costs more than this, or while it has more elements than that.
_CHEAP, _SMALL = 40, 2**13


def starting_case(case: Case, runner_for: Callable[[Case], Runner], *, may_shrink: bool) -> Case:
    """Return the call to derive others from."""
    full = with_defaults(case)
    # backward may return too few gradients for arguments that no caller passes, which the linter reports.
    if full.names != case.names and runner_for(full).probe(Variant())[0].response is Response.ACCEPTED:
        case = full
    session = Session(case, runner_for(case))
    if not (may_shrink and session.is_confined):
        return case
    variant = _smaller(session)
    if variant.sizes:
        report = session.judge(variant, [trial for trial in SEARCH_TRIALS if trial.is_cheap])
        if report.was_replayed and not report.faults:
            return replace(derived_case(case, variant), is_derived=case.is_derived)
    return case


def _smaller(session: Session) -> Variant:
    """Shrink the longest dimensions first. A size keeps its being a power of two, and stays unlike the others."""
    case, blame, variant = session.case, Blame(session, [], None), Variant()
    for extent in sorted(free_extents(case), reverse=True):
        is_small = element_count(case, variant) <= _SMALL
        if is_small and session.probe(variant).response is Response.ACCEPTED and session.probe(variant).cost <= _CHEAP:
            break
        taken = {*all_extents(case), *variant.sizes.values()}
        sizes = (8, 16, 32, 64, 128) if extent % 16 == 0 else (5, 6, 7, 9, 12, 24)
        for size in (size for size in sizes if LARGEST_DIMENSION < size <= extent // 2 and size not in taken):
            smaller = variant | Variant(sizes={extent: size})
            fits = session.probe(smaller).response is Response.ACCEPTED and session.probe(smaller).is_in_bounds
            # A large call is too slow to find out what it reads.
            if fits and (element_count(case, variant) > 64 * _SMALL or blame.is_consistent(smaller, variant)):
                variant = smaller
                break
    return variant
