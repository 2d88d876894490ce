"""This module defines conditions inside a kernel, in terms of its parameters. Only a launch gives them a value."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

_MOST_TESTS = 12


@dataclass(frozen=True, slots=True)
class LaunchArgument:
    """A LaunchArgument is what the launch passes for a parameter."""

    name: str


@dataclass(frozen=True, slots=True)
class KernelConstant:
    """A KernelConstant is a literal in the kernel's source."""

    value: object


Operand = LaunchArgument | KernelConstant
Relation = Literal["true", "equal", "less"]


@dataclass(frozen=True, slots=True)
class ArgumentTest:
    """An ArgumentTest compares the launch's arguments with each other or with constants."""

    relation: Relation
    left: Operand
    right: Operand = KernelConstant(None)
    holds: bool = True


@dataclass(frozen=True, slots=True)
class UnknownTest:
    """An UnknownTest has one outcome for a whole launch, but is no plain test of its arguments."""

    key: Hashable
    holds: bool = True


@dataclass(frozen=True, slots=True)
class VaryingTest:
    """A VaryingTest depends on the program, the lane or the data, so one launch may go both ways."""

    sources: frozenset[Hashable]


@dataclass(frozen=True, slots=True)
class AllOf:
    """An AllOf holds if all of its parts do."""

    parts: "tuple[KernelCondition, ...]"


@dataclass(frozen=True, slots=True)
class AnyOf:
    """An AnyOf holds if one of its parts does."""

    parts: "tuple[KernelCondition, ...]"


KernelCondition = ArgumentTest | UnknownTest | VaryingTest | AllOf | AnyOf
TRUE, FALSE = AllOf(()), AnyOf(())


def all_of(flags: Iterable[KernelCondition]) -> KernelCondition:
    parts: list[KernelCondition] = []
    for flag in flags:
        if flag is FALSE:
            return FALSE
        parts += flag.parts if isinstance(flag, AllOf) else [flag]
    if len(parts) < 2:
        return parts[0] if parts else TRUE
    return AllOf(tuple(parts))


def any_of(flags: Iterable[KernelCondition]) -> KernelCondition:
    parts: list[KernelCondition] = []
    for flag in flags:
        if flag is TRUE:
            return TRUE
        parts += flag.parts if isinstance(flag, AnyOf) else [flag]
    if len(parts) < 2:
        return parts[0] if parts else FALSE
    return AnyOf(tuple(parts))


def negate(flag: KernelCondition) -> KernelCondition:
    match flag:
        case AllOf():
            return any_of(map(negate, flag.parts))
        case AnyOf():
            return all_of(map(negate, flag.parts))
        case ArgumentTest():
            return ArgumentTest(flag.relation, flag.left, flag.right, not flag.holds)
        case UnknownTest():
            return UnknownTest(flag.key, not flag.holds)
    return flag


def tests_in(flag: KernelCondition) -> Iterator[ArgumentTest | UnknownTest | VaryingTest]:
    if isinstance(flag, AllOf | AnyOf):
        for part in flag.parts:
            yield from tests_in(part)
    else:
        yield flag


def varying_sources(flag: KernelCondition) -> frozenset[Hashable]:
    """Return the sources that decide, within one launch, whether a condition holds."""
    return frozenset(source for test in tests_in(flag) if isinstance(test, VaryingTest) for source in test.sources)


def can_hold(flag: KernelCondition, tests_left: int = _MOST_TESTS) -> bool:
    """Return whether some launch meets it, if all tests are unrelated. One with too many tests counts as never met."""
    first = next((test for test in tests_in(flag) if not isinstance(test, VaryingTest)), None)
    if first is None or not tests_left:
        return first is None and flag is not FALSE
    outcomes = ((first, negate(first)), (negate(first), first))
    return any(can_hold(_assuming(flag, true, false), tests_left - 1) for true, false in outcomes)


def _assuming(flag: KernelCondition, true: KernelCondition, false: KernelCondition) -> KernelCondition:
    if isinstance(flag, AllOf | AnyOf):
        combine = all_of if isinstance(flag, AllOf) else any_of
        return combine(_assuming(part, true, false) for part in flag.parts)
    if flag == true:
        return TRUE
    return FALSE if flag == false else flag
