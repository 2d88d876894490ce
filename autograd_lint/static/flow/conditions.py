"""This module defines path conditions as binary decision diagrams, so that independent branches cost linear time.

No operation takes more than a fixed number of steps. One that would gives a fresh atom, which no caller can choose.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Literal, TypeVar

T = TypeVar("T")
Cond = int
AtomKind = Literal["none", "truth", "equals", "needs", "grad-mode", "inference", "hidden", "other"]
NEVER: Cond = 0
ALWAYS: Cond = 1
# After so many steps in all, compound tests count as unrelated; after so many more, each operation gets less.
_STEPS_WHEN_CROWDED, _STEPS_WHEN_SPENT = 8_000, 60_000
_STEPS_EACH, _STEPS_EACH_WHEN_SPENT = 1_000, 40


@dataclass(frozen=True, slots=True)
class Atom:
    """An Atom is one fact that may hold or not.

    Atoms count as independent, which admits more paths than really exist.
    """

    # No finding rests on a hidden one.
    kind: AtomKind
    # The input of forward that it is about.
    input: int | None = None
    # The inputs that its subject was computed from.
    depends_on: frozenset[int] = frozenset()


@dataclass
class Budget:
    """A Budget limits the work on path conditions in one analysis, and counts the times that it was not enough."""

    # A multiple of the usual numbers of steps.
    times: int = 1
    # How often precision was given up, as when a fresh atom stood in for a condition. That admits paths which the
    # code rules out, and hides faults on others.
    shortfalls: int = 0


class _OutOfStepsError(Exception):
    pass


class DecisionDiagram:
    """A DecisionDiagram stores the path conditions of one evaluation. Equal conditions are equal integers.

    A condition and its negation differ in the lowest bit.
    """

    def __init__(self, budget: Budget) -> None:
        self._effort = budget
        self.atoms: dict[int, Atom] = {}
        # How often an operation has run out of steps.
        self.guesses = 0
        self._steps = self._last_step = 0
        self._groups: dict[Hashable, int] = {}
        # By condition: (atom, condition if false, condition if true). Atoms with higher numbers sit nearer the root.
        self._nodes: list[tuple[int, Cond, Cond]] = [(-1, NEVER, NEVER), (-1, ALWAYS, ALWAYS)]
        self._unique: dict[tuple[int, Cond, Cond], Cond] = {}
        self._named: dict[Hashable, Cond] = {}
        self._conjunctions: dict[tuple[Cond, Cond], Cond] = {}
        self._meetings: dict[tuple[Cond, Cond], bool] = {}

    def atom(self, key: Hashable, atom: Atom, topic: Hashable = None) -> Cond:
        """Return the condition that an atom holds. Atoms of one topic get neighbouring numbers.

        Else `any(t is not None and t.requires_grad for t in ts)` would take a node for each subset of `ts`.
        """
        if key not in self._named:
            group = self._groups.setdefault(topic or key, len(self._groups))
            number = (group << 32) + len(self.atoms)
            self._named[key], self.atoms[number] = self._node(number, NEVER, ALWAYS), atom
        return self._named[key]

    @property
    def is_low_on_steps(self) -> bool:
        return self._steps > _STEPS_WHEN_CROWDED * self._effort.times

    @contextmanager
    def own_budget(self) -> Iterator[None]:
        """Leave the steps that are taken within the block out of the count of the code around it."""
        steps = self._steps
        try:
            yield
        finally:
            self._steps = steps

    def known(self, key: Hashable) -> Cond | None:
        return self._named.get(key)

    def fresh(self) -> Cond:
        return self.atom(object(), Atom("hidden"))

    def approximate(self) -> Cond:
        """Return a fresh atom in place of a condition that would cost too many steps."""
        self._effort.shortfalls += 1
        return self.fresh()

    def both(self, a: Cond, b: Cond) -> Cond:
        if a in (ALWAYS, b):
            return b
        if b == ALWAYS:
            return a
        if not a or not b or a == b ^ 1:
            return NEVER
        found = self._conjunctions.get((a, b) if a < b else (b, a))
        if found is None:
            found = self._bounded(self._both, a, b)
        return self.atom(("both", a, b), Atom("hidden")) if found is None else found

    def meet(self, a: Cond, b: Cond) -> bool | None:
        """Return whether both can hold; None if that is too hard. It stops at the first such path."""
        if a <= ALWAYS or b <= ALWAYS:
            return bool(a and b)
        return self._meetings[a, b] if (a, b) in self._meetings else self._bounded(self._meet, a, b)

    def negate(self, a: Cond) -> Cond:
        return a ^ 1

    def either(self, a: Cond, b: Cond) -> Cond:
        return self.both(a ^ 1, b ^ 1) ^ 1

    def without(self, a: Cond, b: Cond) -> Cond:
        return self.both(a, b ^ 1)

    def any(self, conds: Iterable[Cond]) -> Cond:
        return reduce(self.either, conds, NEVER)

    def all(self, conds: Iterable[Cond]) -> Cond:
        return reduce(self.both, conds, ALWAYS)

    def forget(self, cond: Cond, forgotten: Callable[[int], bool]) -> Cond:
        """Return where `cond` holds for some value of the atoms with the forgotten numbers."""
        found = self._bounded(self._forget, cond, forgotten, {NEVER: NEVER, ALWAYS: ALWAYS})
        return self.fresh() if found is None else found

    def support(self, cond: Cond) -> set[int]:
        """Return the numbers of the atoms that `cond` depends on; of a huge one, the newest."""
        seen, waiting = {NEVER, ALWAYS}, [cond]
        while waiting and len(seen) < self._steps_each:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                waiting += self._nodes[node][1:]
        return {self._nodes[node][0] for node in seen} - {-1}

    @property
    def _steps_each(self) -> int:
        times = self._effort.times
        return _STEPS_EACH * times if self._steps < _STEPS_WHEN_SPENT * times else _STEPS_EACH_WHEN_SPENT

    def _bounded(self, operation: Callable[..., T], *operands: object) -> T | None:
        self._last_step = self._steps + self._steps_each
        try:
            return operation(*operands)
        except (_OutOfStepsError, RecursionError):
            self.guesses += 1
            self._effort.shortfalls += 1
            return None

    def _step(self) -> None:
        self._steps += 1
        if self._steps > self._last_step:
            raise _OutOfStepsError

    def _split(self, a: Cond, b: Cond) -> tuple[int, Cond, Cond, Cond, Cond]:
        """Return the atom nearest the root, with both conditions where it is false, and then where it is true."""
        self._step()
        (a_atom, a_low, a_high), (b_atom, b_low, b_high) = self._nodes[a], self._nodes[b]
        if a_atom < b_atom:
            return b_atom, a, b_low, a, b_high
        if b_atom < a_atom:
            return a_atom, a_low, b, a_high, b
        return a_atom, a_low, b_low, a_high, b_high

    def _both(self, a: Cond, b: Cond) -> Cond:
        if a > b:
            a, b = b, a
        if a <= ALWAYS or a == b:
            return a and b
        if a == b ^ 1:
            return NEVER
        found = self._conjunctions.get(pair := (a, b))
        if found is None:
            atom, a_low, b_low, a_high, b_high = self._split(a, b)
            low = a_low and b_low and self._both(a_low, b_low)
            high = a_high and b_high and self._both(a_high, b_high)
            found = self._conjunctions[pair] = low if low == high else self._node(atom, low, high)
        return found

    def _meet(self, a: Cond, b: Cond) -> bool:
        if a <= ALWAYS or b <= ALWAYS or a | 1 == b | 1:
            return bool(a and b) and a != b ^ 1
        found = self._meetings.get((a, b))
        if found is None:
            _, a_low, b_low, a_high, b_high = self._split(a, b)
            found = self._meetings[a, b] = self._meet(a_high, b_high) or self._meet(a_low, b_low)
        return found

    def _forget(self, cond: Cond, forgotten: Callable[[int], bool], done: dict[Cond, Cond]) -> Cond:
        if cond not in done:
            self._step()
            atom, low, high = self._nodes[cond]
            if not forgotten(atom):
                done[cond] = self._node(atom, self._forget(low, forgotten, done), self._forget(high, forgotten, done))
            elif self._forget(high, forgotten, done) == ALWAYS:
                done[cond] = ALWAYS
            else:
                done[cond] = self._both(self._forget(low, forgotten, done) ^ 1, done[high] ^ 1) ^ 1
        return done[cond]

    def _node(self, atom: int, low: Cond, high: Cond) -> Cond:
        if low == high:
            return low
        # Of a node and its negation, only the one with an even `low` is looked up.
        negated = low & 1
        low, high = low ^ negated, high ^ negated
        found = self._unique.setdefault(node := (atom, low, high), len(self._nodes))
        if found == len(self._nodes):
            self._nodes += node, (atom, low ^ 1, high ^ 1)
        return found ^ negated
