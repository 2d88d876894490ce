"""Path conditions as binary decision diagrams, so that independent branches cost linear time and none is forgotten."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Literal

Cond = int
AtomKind = Literal["none", "truth", "equals", "needs", "grad-mode", "inference", "hidden", "other"]
NEVER: Cond = 0
ALWAYS: Cond = 1
_MOST_STEPS = 400_000
_STEPS_WHEN_CROWDED = 8_000


class TooComplexError(Exception):
    """The code is past a limit of the analysis."""


@dataclass(frozen=True, slots=True)
class Atom:
    """One fact that may hold or not. Atoms count as independent, which admits more paths than really exist."""

    # No finding rests on a hidden one.
    kind: AtomKind
    # The input of forward that it is about.
    input: int | None = None
    # The inputs that its subject was computed from.
    depends_on: frozenset[int] = frozenset()


class Conditions:
    def __init__(self) -> None:
        self.atoms: dict[int, Atom] = {}
        self._groups: dict[Hashable, int] = {}
        # (atom, condition if false, condition if true). Atoms with higher numbers sit nearer the root.
        self._nodes: list[tuple[int, Cond, Cond]] = [(-1, NEVER, NEVER), (-1, ALWAYS, ALWAYS)]
        self._unique: dict[tuple[int, Cond, Cond], Cond] = {}
        self._named: dict[Hashable, Cond] = {}
        self._conjunctions: dict[tuple[Cond, Cond], Cond] = {}
        self._meetings: dict[tuple[Cond, Cond], bool] = {}
        self._negations: dict[Cond, Cond] = {NEVER: ALWAYS, ALWAYS: NEVER}

    def atom(self, key: Hashable, atom: Atom, topic: Hashable = None) -> Cond:
        """Atoms of one topic get neighbouring numbers.

        Else `any(t is not None and t.requires_grad for t in ts)` would take a node for each subset of `ts`.
        """
        if key not in self._named:
            group = self._groups.setdefault(topic or key, len(self._groups))
            number = (group << 32) + len(self.atoms)
            self._named[key], self.atoms[number] = self._node(number, NEVER, ALWAYS), atom
        return self._named[key]

    @property
    def is_crowded(self) -> bool:
        return len(self._conjunctions) > _STEPS_WHEN_CROWDED

    def known(self, key: Hashable) -> Cond | None:
        return self._named.get(key)

    def fresh(self) -> Cond:
        return self.atom(object(), Atom("hidden"))

    def both(self, a: Cond, b: Cond) -> Cond:
        if a > b:
            a, b = b, a
        if a <= ALWAYS or a == b:
            return a and b
        found = self._conjunctions.get((a, b))
        if found is None:
            if len(self._conjunctions) > _MOST_STEPS:
                raise TooComplexError("its conditions are too entangled")
            (a_atom, a_low, a_high), (b_atom, b_low, b_high) = self._nodes[a], self._nodes[b]
            if a_atom < b_atom:
                a_low = a_high = a
            elif b_atom < a_atom:
                b_low = b_high = b
            found = self._node(max(a_atom, b_atom), self.both(a_low, b_low), self.both(a_high, b_high))
            self._conjunctions[a, b] = found
        return found

    def meet(self, a: Cond, b: Cond) -> bool:
        """Whether both can hold. It stops at the first such path, where `both` would build them all."""
        if a <= ALWAYS or b <= ALWAYS or a == b:
            return bool(a and b)
        found = self._meetings.get((a, b))
        if found is None:
            if len(self._meetings) > _MOST_STEPS:
                raise TooComplexError("its conditions are too entangled")
            (a_atom, a_low, a_high), (b_atom, b_low, b_high) = self._nodes[a], self._nodes[b]
            if a_atom < b_atom:
                a_low = a_high = a
            elif b_atom < a_atom:
                b_low = b_high = b
            found = self._meetings[a, b] = self.meet(a_high, b_high) or self.meet(a_low, b_low)
        return found

    def negate(self, a: Cond) -> Cond:
        found = self._negations.get(a)
        if found is None:
            atom, low, high = self._nodes[a]
            found = self._negations[a] = self._node(atom, self.negate(low), self.negate(high))
            self._negations[found] = a
        return found

    def either(self, a: Cond, b: Cond) -> Cond:
        if NEVER in (a, b):
            return a or b
        return self.negate(self.both(self.negate(a), self.negate(b)))

    def without(self, a: Cond, b: Cond) -> Cond:
        return self.both(a, self.negate(b))

    def any(self, conds: Iterable[Cond]) -> Cond:
        return reduce(self.either, conds, NEVER)

    def all(self, conds: Iterable[Cond]) -> Cond:
        return reduce(self.both, conds, ALWAYS)

    def forget(self, cond: Cond, forgotten: Callable[[int], bool]) -> Cond:
        """Where `cond` holds for some value of the atoms with the forgotten numbers."""
        done = {NEVER: NEVER, ALWAYS: ALWAYS}

        def visit(node: Cond) -> Cond:
            if node not in done:
                atom, low, high = self._nodes[node]
                low, high = visit(low), visit(high)
                done[node] = self.either(low, high) if forgotten(atom) else self._node(atom, low, high)
            return done[node]

        return visit(cond)

    def support(self, cond: Cond) -> set[int]:
        """The numbers of the atoms that `cond` depends on."""
        seen, waiting = {NEVER, ALWAYS}, [cond]
        while waiting:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                waiting += self._nodes[node][1:]
        return {self._nodes[node][0] for node in seen} - {-1}

    def _node(self, atom: int, low: Cond, high: Cond) -> Cond:
        if low == high:
            return low
        node = (atom, low, high)
        found = self._unique.get(node)
        if found is None:
            found = self._unique[node] = len(self._nodes)
            self._nodes.append(node)
        return found
