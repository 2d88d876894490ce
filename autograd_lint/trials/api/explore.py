"""Try the derived calls, and shrink each failure to the smallest call that still shows it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.trials.api import variants
from autograd_lint.trials.api.given import GivenCall
from autograd_lint.trials.api.pasting import recipes
from autograd_lint.trials.api.report import CallReport
from autograd_lint.trials.api.variants import Variant
from autograd_lint.trials.case import describe_call
from autograd_lint.trials.checks import COMPILED_TRIALS, TRIALS, Trial
from autograd_lint.trials.faults import Fault

# Given the arguments, the trials, and whether the call is derived.
Judge = Callable[[Sequence[Any], Sequence[Trial], bool], CallReport]


def _own(plan: Any) -> Any:
    return plan


class Explorer:
    """Derives further calls from a given one, and has a judge try each."""

    def __init__(self, given: GivenCall, judge: Judge, agree: Callable[[Any], Any] = _own) -> None:
        """Set up the search.

        `agree` returns the first rank's value on every rank of a group, so that all follow one plan.
        """
        self.judge = judge
        self._given = variants.with_defaults(given)
        self._agree = agree

    def explore(self, first: CallReport) -> tuple[list[Fault], list[str]]:
        """Return the faults of the given call and of the derived ones, and what could not be checked.

        `first` is the report on the given call.
        """
        gaps = list(first.gaps)
        found = {fault.key: self._smallest(Variant(), fault) for fault in first.faults}
        has_lost = False
        for variant in self._agree(self._plan()):
            # The cause comes first, here too.
            codes = {fault.code for fault in found.values()}
            trials = [one for one in TRIALS if one.code not in codes and codes.isdisjoint(one.explained_by)]
            if variant.is_too_large:
                sizes = ", ".join(f"{old} to {new}" for old, new in variant.sizes.items())
                gaps.append(f"no dimension was changed from {sizes}, since that call is too large: give a smaller one")
            if variant.is_too_large or not self._is_legal(variant):
                continue
            trials = [trial for trial in trials if trial.is_cheap or not variant.is_long]
            report = self.judge(self._arguments(variant), trials, True)
            for fault in report.faults:
                if fault.key not in found and not self._is_unwarranted(variant, fault):
                    found[fault.key] = self._smallest(variant, fault)
            call = describe_call(self._given.names, self._arguments(variant), self._given.case().ambient)
            if report.loss and not has_lost:
                has_lost = True
                gaps.append(f"in the call with {call}, {report.loss}: if that call is illegal, raise an error")
            # A size that we made up may have nothing to measure, but an option is the author's own.
            elif not gaps and (report.is_unusable or (report.was_replayed and not variant.sizes)):
                gaps += [f"in the call with {call}: {deviation}" for deviation in report.gaps]
        # Each rank has written the call from its own values.
        return self._agree(list(found.values())), self._agree(gaps)

    def _plan(self) -> list[Variant]:
        options, sizes = list(variants.options(self._given)), list(variants.sizes(self._given))
        # An option can have a kernel of its own, which needs a ragged size too.
        ragged = {extent: extent + 1 for extent in variants.extents(self._given)}
        return [*options, *sizes, *(replace(option, sizes=ragged) for option in options if ragged)]

    def _arguments(self, variant: Variant) -> tuple[Any, ...]:
        return variants.arguments_of(self._given, variant)

    def _is_legal(self, variant: Variant) -> bool:
        """Return whether a variant may be tried.

        The given indices may be distinct by chance, or because they must be.
        """
        return not self._agree(variants.repeats_an_index(self._given, variant)) or self._takes_repeats

    @cached_property
    def _takes_repeats(self) -> bool:
        trials = [trial for trial in TRIALS if trial.is_cheap]
        report = self.judge(variants.with_a_repeated_index(self._given), trials, True)
        return report.was_replayed and not report.faults and not report.loss

    def _is_unwarranted(self, variant: Variant, fault: Fault) -> bool:
        """Return whether the fault comes only from our passing None.

        forward takes None for a tensor that it only saves, and that does not make the tensor optional.
        """
        dropped = [position for position in variant.options if is_tensor(self._given.arguments[position])]
        if not fault.is_loud or all(variants.declares_optional(self._given, position) for position in dropped):
            return False
        return not any(self._given.arguments[position].requires_grad for position in dropped)

    def _shows(self, arguments: Sequence[Any], fault: Fault) -> Fault | None:
        trials = [trial for trial in (*TRIALS, *COMPILED_TRIALS) if trial.name == fault.trial]
        faults = self.judge(arguments, trials, True).faults
        return next((one for one in faults if (one.key, one.is_loud) == (fault.key, fault.is_loud)), None)

    def _smallest(self, variant: Variant, fault: Fault) -> Fault:
        compiles = any(trial.compiles for trial in COMPILED_TRIALS if trial.name == fault.trial)
        extents = [] if compiles else self._agree(variants.extents(self._given))
        for extent in extents:
            variant, fault = self._shrunk(variant, fault, extent)
        for position in list(variant.options):
            simpler = replace(variant, options={n: value for n, value in variant.options.items() if n != position})
            if again := self._shows(self._arguments(simpler), fault):
                variant, fault = simpler, again
        for recipe in recipes(self._given, self._arguments(variant)):
            if again := self._shows(recipe.arguments, fault):
                return replace(again, smallest_call=tuple(recipe.lines))
        return fault

    def _shrunk(self, variant: Variant, fault: Fault, extent: int) -> tuple[Variant, Fault]:
        """Shrink one extent: try small sizes and those just past a block, and then bisect."""
        failing, passing = variant.sizes.get(extent, extent), 0

        def fails_at(size: int) -> bool:
            nonlocal variant, fault, failing, passing
            smaller = replace(variant, sizes={**variant.sizes, extent: size})
            again = self._shows(self._arguments(smaller), fault) if self._is_legal(smaller) else None
            if again:
                variant, fault, failing = smaller, again, size
            else:
                passing = size
            return again is not None

        for size in (1, 2, 3, 4, *(2**power + 1 for power in range(2, failing.bit_length()))):
            if size >= failing or fails_at(size):
                break
        # Large calls are slow, and their exact size says little.
        while failing - passing > (1 if failing <= 64 else failing // 4):
            fails_at((failing + passing) // 2)
        return variant, fault
