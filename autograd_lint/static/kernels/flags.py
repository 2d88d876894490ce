"""Conditions inside a kernel, in terms of its parameters. Only a launch gives them a value."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

_MOST_TESTS = 12


@dataclass(frozen=True, slots=True)
class Given:
    """What the launch passes for a parameter."""

    name: str


@dataclass(frozen=True, slots=True)
class Fixed:
    value: object


Operand = Given | Fixed
Relation = Literal["true", "equal", "less"]


@dataclass(frozen=True, slots=True)
class Test:
    relation: Relation
    left: Operand
    right: Operand = Fixed(None)
    holds: bool = True


@dataclass(frozen=True, slots=True)
class Unreadable:
    """The same for a whole launch, but not a plain test of its arguments."""

    key: Hashable
    holds: bool = True


@dataclass(frozen=True, slots=True)
class Varies:
    """It depends on the program, the lane or the data, so one launch may go both ways."""

    sources: frozenset[Hashable]


@dataclass(frozen=True, slots=True)
class All:
    parts: "tuple[Flag, ...]"


@dataclass(frozen=True, slots=True)
class AnyOf:
    parts: "tuple[Flag, ...]"


Flag = Test | Unreadable | Varies | All | AnyOf
TRUE, FALSE = All(()), AnyOf(())


def all_of(flags: Iterable[Flag]) -> Flag:
    parts: list[Flag] = []
    for flag in flags:
        if flag is FALSE:
            return FALSE
        parts += flag.parts if isinstance(flag, All) else [flag]
    if len(parts) < 2:
        return parts[0] if parts else TRUE
    return All(tuple(parts))


def any_of(flags: Iterable[Flag]) -> Flag:
    parts: list[Flag] = []
    for flag in flags:
        if flag is TRUE:
            return TRUE
        parts += flag.parts if isinstance(flag, AnyOf) else [flag]
    if len(parts) < 2:
        return parts[0] if parts else FALSE
    return AnyOf(tuple(parts))


def negate(flag: Flag) -> Flag:
    match flag:
        case All():
            return any_of(map(negate, flag.parts))
        case AnyOf():
            return all_of(map(negate, flag.parts))
        case Test():
            return Test(flag.relation, flag.left, flag.right, not flag.holds)
        case Unreadable():
            return Unreadable(flag.key, not flag.holds)
    return flag


def tests_in(flag: Flag) -> Iterator[Test | Unreadable | Varies]:
    if isinstance(flag, All | AnyOf):
        for part in flag.parts:
            yield from tests_in(part)
    else:
        yield flag


def varying_sources(flag: Flag) -> frozenset[Hashable]:
    """What decides, within one launch, whether it holds."""
    return frozenset(source for test in tests_in(flag) if isinstance(test, Varies) for source in test.sources)


def can_hold(flag: Flag, tests_left: int = _MOST_TESTS) -> bool:
    """Whether some launch meets it, if all tests are unrelated. One with too many tests counts as never met."""
    first = next((test for test in tests_in(flag) if not isinstance(test, Varies)), None)
    if first is None or not tests_left:
        return first is None and flag is not FALSE
    outcomes = ((first, negate(first)), (negate(first), first))
    return any(can_hold(_assuming(flag, true, false), tests_left - 1) for true, false in outcomes)


def _assuming(flag: Flag, true: Flag, false: Flag) -> Flag:
    if isinstance(flag, All | AnyOf):
        combine = all_of if isinstance(flag, All) else any_of
        return combine(_assuming(part, true, false) for part in flag.parts)
    if flag == true:
        return TRUE
    return FALSE if flag == false else flag
