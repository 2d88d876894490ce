"""This module works out which paths can really be taken.

The abstract interpreter treats all facts as independent, so it admits paths that no program takes: `use_bias` set while
`bias` is None, say. A fault on such a path would be a false report. These questions ask for more than that a path
exists.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial

from autograd_lint.static.flow.conditions import ALWAYS, NEVER, Atom, Cond
from autograd_lint.static.flow.state import AbstractState
from autograd_lint.static.flow.values import AbstractValue, is_tensor, options


class Paths:
    """Paths answers whether a condition can hold in a real run. A question that is too hard never yields a finding."""

    def __init__(self, state: AbstractState, assumed: Cond) -> None:
        self.conds = state.conds
        self._assumed, self._unlikely = assumed, state.unlikely
        self._checks = [(check, self.conds.support(check)) for check in state.deferred_checks]
        self._checks_about: dict[frozenset[int], Cond] = {}
        self._tensors = {
            index
            for index, value in enumerate(state.inputs)
            if is_tensor(value) or value in state.facts.tensor_evidence
        }

    @cached_property
    def _feasible(self) -> Cond:
        """Return the condition for the paths that real programs take, or NEVER if it is too hard to tell."""
        guesses, feasible = self.conds.guesses, self._assumed
        for unlikely in self._unlikely:
            feasible = self.conds.without(feasible, unlikely)
            if self.conds.guesses != guesses:
                return NEVER
        return feasible

    @property
    def are_too_hard(self) -> bool:
        """Return whether the paths are too complex for any fault that only some of them have to be reported."""
        return not self._feasible

    def _checked(self, cond: Cond, related: Cond = ALWAYS) -> Cond:
        """Apply the deferred argument checks, each as far as it speaks of the atoms in these conditions."""
        if not self._checks:
            return cond
        atoms = frozenset(self.conds.support(cond) | self.conds.support(related))
        if atoms not in self._checks_about:
            guesses = self.conds.guesses
            relevant = ((check, support - atoms) for check, support in self._checks if not atoms.isdisjoint(support))
            passing = self.conds.all(self.conds.forget(check, others.__contains__) for check, others in relevant)
            if self.conds.guesses != guesses:
                return self.conds.both(cond, passing)
            self._checks_about[atoms] = passing
        return self.conds.both(cond, self._checks_about[atoms])

    def _meets(self, conds: Iterable[Cond], paths: Cond) -> bool | None:
        guesses = self.conds.guesses
        found = self.conds.meet(self._checked(self.conds.all(conds)), paths)
        return found if self.conds.guesses == guesses else None

    def possible(self, *conds: Cond) -> bool:
        """Return whether the conditions do not exclude each other. That is too little to report a fault on."""
        return bool(self._meets(conds, self._assumed))

    def excluded(self, *conds: Cond) -> bool:
        """Return whether the conditions cannot hold together.

        If that is too hard to tell, neither this nor `possible` holds.
        """
        return self._meets(conds, self._assumed) is False

    def feasible(self, *conds: Cond) -> bool:
        return self.possible(*conds) and bool(self._meets(conds, self._feasible))

    def implies(self, cond: Cond, consequence: Cond) -> bool:
        exception = cond, self.conds.negate(consequence)
        return self.excluded(*exception) or (bool(self._feasible) and self._meets(exception, self._feasible) is False)

    def alternatives(self, value: AbstractValue, when: Cond) -> Iterator[tuple[Cond, AbstractValue]]:
        """Yield the options that the value can have under `when`, each with its whole condition."""
        for cond, option in options(value):
            if not self.excluded(cond, when):
                yield self.conds.both(cond, when), option

    def forced(self, bad: Cond, among: Cond, is_free: Callable[[int, Atom], bool]) -> bool:
        """Return whether the free facts can be chosen so that every path `among` those is bad, whatever the
        others are.
        """
        conds, guesses = self.conds, self.conds.guesses
        among = conds.both(self._checked(conds.either(among, bad), bad), self._feasible)

        def hidden(number: int) -> bool:
            return not is_free(number, conds.atoms[number])

        reached = conds.forget(conds.both(among, bad), hidden)
        unavoidable = reached and conds.without(reached, conds.forget(conds.without(among, bad), hidden))
        return unavoidable != NEVER and conds.guesses == guesses

    def forced_by_needs_grad(self, bad: Cond, among: Cond) -> bool:
        """Return whether it takes no more than some choice of the inputs that need a gradient."""
        return self.forced(bad, among, lambda _, atom: atom.kind == "needs")

    def follows_from_absence(self, bad: Cond, among: Cond) -> bool:
        """Return whether it takes no more than a choice of which inputs are None, and which need a gradient."""
        return self.reachable(bad, among) and self.forced(bad, among, lambda _, atom: atom.kind in ("needs", "none"))

    def together(self, first: Cond, second: Cond) -> bool:
        """Return whether one run can meet both.

        Two unrelated tests may exclude each other in ways that cannot be seen.
        """
        if first == second:
            return self.reachable(first, first)
        if not self.feasible(first, second):
            return False
        if self.implies(first, second) or self.implies(second, first):
            return True
        both, either = self.conds.both(first, second), self.conds.either(first, second)
        return self.forced(both, either, lambda _, atom: atom.kind in ("needs", "none", "hidden"))

    def certain_or_reachable(self, bad: Cond, among: Cond) -> bool:
        """Return whether every path `among` those is bad, or a caller can surely choose one that is."""
        return self.excluded(among, self.conds.negate(bad)) or self.reachable(bad, among)

    def reachable(self, bad: Cond, among: Cond) -> bool:
        """Return whether one choice that a caller surely has is enough to lead to `bad`.

        The choices are: which inputs need a gradient, what one input is, and the outcome of one test.
        """
        if bad == among:
            return bool(bad) and not self.implies(bad, NEVER)
        if not self.feasible(bad):
            return False
        guesses = self.conds.guesses
        if self.forced_by_needs_grad(bad, among):
            return True
        for number in sorted(self.conds.support(bad)):
            if self.conds.guesses != guesses:
                break
            if self.conds.atoms[number].kind != "hidden" and self.forced(bad, among, partial(self._goes_with, number)):
                return True
        return False

    def follows_from_special_case(self, bad: Cond, among: Cond) -> bool:
        """Return whether it takes just one comparison of an input with a constant, such as `x.numel() == 0`."""
        cases = (
            n
            for n in self.conds.support(bad)
            if self.conds.atoms[n].kind == "equals" and self.conds.atoms[n].depends_on
        )
        return any(self.forced(bad, among, partial(_is, case)) for case in cases)

    def _goes_with(self, chosen: int, number: int, atom: Atom) -> bool:
        """Return whether choosing one atom lets a caller choose the other too.

        With an input, the caller chooses the facts about it, and the shapes and types of the other inputs.
        """
        subject = self.conds.atoms[chosen].input
        if subject is None:
            return number == chosen
        if atom.input is not None or not atom.depends_on or subject in atom.depends_on:
            return atom.input == subject
        return atom.kind == "other" or (atom.kind in ("truth", "equals") and atom.depends_on <= self._tensors)


def _is(chosen: int, number: int, _: Atom) -> bool:
    return number == chosen
