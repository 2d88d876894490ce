"""Conditions agree with their truth tables."""

from itertools import product

from generated import seeded
from hypothesis import given
from hypothesis import strategies as st

from autograd_lint.static.flow.conditions import NEVER, Atom, Budget, DecisionDiagram

ROWS = set(product((False, True), repeat=4))
formulas = st.recursive(
    st.integers(0, 3),
    lambda inner: st.tuples(st.sampled_from(["both", "either", "without"]), inner, inner),
    max_leaves=8,
)


def atom(conds, index):
    return conds.atom(index, Atom("other", index), topic=f"topic {index % 2}")


def build(conds, formula):
    """The condition, and the rows in which the formula holds."""
    if isinstance(formula, int):
        return atom(conds, formula), {row for row in ROWS if row[formula]}
    name, (a, a_rows), (b, b_rows) = formula[0], build(conds, formula[1]), build(conds, formula[2])
    return getattr(conds, name)(a, b), {"both": a_rows & b_rows, "either": a_rows | b_rows, "without": a_rows - b_rows}[
        name
    ]


def rows_of(conds, cond):
    def only(row):
        return conds.all(atom(conds, i) if holds else conds.negate(atom(conds, i)) for i, holds in enumerate(row))

    return {row for row in ROWS if conds.both(cond, only(row)) != NEVER}


@seeded
@given(formulas, formulas)
def test_conditions_are_exact_and_canonical(first, second):
    conds = DecisionDiagram(Budget())
    (a, a_rows), (b, b_rows) = build(conds, first), build(conds, second)
    assert rows_of(conds, a) == a_rows
    assert (a == b) == (a_rows == b_rows)
    assert conds.meet(a, b) == bool(a_rows & b_rows)


@seeded
@given(formulas)
def test_forgetting_an_atom_admits_both_of_its_values(formula):
    conds = DecisionDiagram(Budget())
    cond, rows = build(conds, formula)
    without_first = conds.forget(cond, lambda number: conds.atoms[number].input == 0)
    assert rows_of(conds, without_first) == {(first, *row[1:]) for row in rows for first in (False, True)}
