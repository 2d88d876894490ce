"""This module defines index arithmetic in a kernel: whether two offsets are the same, and how many bits they have."""

from collections.abc import Hashable
from itertools import count
from typing import NamedTuple

_PRIME = 2**61 - 1
_serial = count()


class Index(NamedTuple):
    """An Index is an integer expression, as a polynomial in the kernel's unknowns that is evaluated at one arbitrary
    point.

    Two expressions are the same polynomial just if their values agree, however they are written.
    """

    value: int
    # The same, with every `tl.arange` taken as 0.
    start: int
    # 64 after a cast; 32 if it is computed from `tl.program_id` without one; else 0.
    bits: int = 0
    # Whether it holds a product in 32 bits of a program's number.
    may_overflow: bool = False

    @classmethod
    def constant(cls, number: int) -> "Index":
        return cls(number % _PRIME, number % _PRIME)

    @classmethod
    def variable(cls, *key: Hashable, bits: int = 0) -> "Index":
        """Return the unknown that the key names, which is the same for all lanes."""
        value = hash(key) % _PRIME
        return cls(value, value, bits)

    @classmethod
    def lanes(cls, *key: Hashable) -> "Index":
        return cls(hash(("lanes", *key)) % _PRIME, 0)

    @classmethod
    def unknown(cls, *, by_lane: bool) -> "Index":
        """Return an expression that equals no other."""
        return cls.lanes(next(_serial)) if by_lane else cls.variable("unknown", next(_serial))

    @property
    def lane_part(self) -> int:
        """Identify the terms that differ between lanes. It is 0 if there are none."""
        return (self.value - self.start) % _PRIME

    def plus(self, other: "Index", sign: int = 1) -> "Index":
        value, start = (self.value + sign * other.value) % _PRIME, (self.start + sign * other.start) % _PRIME
        return Index(value, start, max(self.bits, other.bits), self.may_overflow or other.may_overflow)

    def times(self, other: "Index") -> "Index":
        bits = max(self.bits, other.bits)
        may_overflow = bits == 32 or self.may_overflow or other.may_overflow
        return Index(self.value * other.value % _PRIME, self.start * other.start % _PRIME, bits, may_overflow)


class Bound(NamedTuple):
    """A Bound is one test `index < limit` in a mask, where the index differs between lanes and the limit is a
    parameter.
    """

    lanes: Index
    limit: str
