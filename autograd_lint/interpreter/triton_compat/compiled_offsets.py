"""Find 32-bit offsets that wrap in a launch on a real GPU, by evaluating the kernel's Triton IR for a few lanes.

Only integer arithmetic on the launch's arguments, program ids, ranges and loop indices is evaluated. A value that
comes from memory is unknown. Nothing is compiled or launched, and no tensor is read.
"""

import operator
import random
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from autograd_lint.interpreter.trace import (
    AccessKind,
    KernelArgument,
    KernelLaunch,
    KernelLine,
    MemoryAccess,
    OffsetOverflow,
    running_line,
)

_SAMPLES = 32
_STATEMENT = re.compile(r"(\s*)(?:(%[\w.$-]+)(?::\d+)? = )?([\w.]+|\^\w+|\} else)(.*)")
_NAME = re.compile(r"%[\w.$#-]+")
_ACCESSES = {"tt.load": AccessKind.LOAD, "tt.store": AccessKind.STORE, "tt.atomic_rmw": AccessKind.ATOMIC}
_COPIES = {"tt.splat", "tt.broadcast", "tt.expand_dims", "tt.reshape", "tt.trans", "arith.extsi", "arith.trunci"}
# These build an offset, so they pass its unwrapped value on.
_LINEAR: dict[str, Callable[[int, int], int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.shli": lambda value, bits: value << bits % 64,
}
_OTHER: dict[str, Callable[[int, int], int]] = {
    "arith.divsi": lambda a, b: abs(a) // abs(b) * (-1 if a * b < 0 else 1) if b else 0,
    "arith.remsi": lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1) if b else 0,
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    **{f"arith.cmpi s{name}": getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
    **{f"arith.cmpi {name}": getattr(operator, name) for name in ("eq", "ne")},
}


class _Integer(NamedTuple):
    """An integer of one lane, or the offset of a pointer into `argument`."""

    value: int
    unwrapped: int
    # The location of the operation at which the two first differed.
    wrapped_at: str = ""
    argument: KernelArgument | None = None


def _is_huge(value: Any) -> bool:
    if not hasattr(value, "untyped_storage") or value.untyped_storage().nbytes() <= 2**31:
        return False
    return bool(sum((size - 1) * step for size, step in zip(value.shape, value.stride(), strict=True)) >= 2**31)


def overflow_in_launch(
    kernel: Any, compiled: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> OffsetOverflow | None:
    """Check a call of `JITFunction.run`, which returned `compiled`. It costs little unless a tensor is huge."""
    if kwargs.get("warmup") or not any(map(_is_huge, (*args, *kwargs.values()))) or not hasattr(compiled, "asm"):
        return None
    named = {parameter.name: parameter.default for parameter in kernel.params}
    named |= {**dict(zip(kernel.arg_names, args, strict=False)), **kwargs}
    grid = kwargs["grid"](named) if callable(kwargs["grid"]) else kwargs["grid"]
    passed = {name: named[name] for name, kind in compiled.src.signature.items() if kind != "constexpr"}
    return find_overflow(
        compiled.asm["ttir"], passed, grid, KernelLaunch(kernel.__name__, running_line(launching=True))
    )


def find_overflow(
    ttir: str, arguments: Mapping[str, Any], grid: Sequence[int], launch: KernelLaunch
) -> OffsetOverflow | None:
    """Return an access to a huge tensor whose offset wraps. `arguments` are those that the IR's function takes."""
    header, _, body = ttir.partition("tt.func public")[2].partition("\n")
    parameters = _NAME.findall(header)
    # A tuple or a descriptor becomes several parameters.
    if len(parameters) != len(arguments) or not all(grid):
        return None
    known: dict[str, _Integer | None] = {}
    for parameter, (name, value) in zip(parameters, arguments.items(), strict=True):
        if isinstance(value, int):
            known[parameter] = _Integer(value, value)
        elif _is_huge(value):
            storage = value.untyped_storage()
            argument = KernelArgument(name, value.data_ptr(), storage.data_ptr(), storage.nbytes(), tuple(value.shape))
            known[parameter] = _Integer(0, 0, argument=argument)
    statements = [
        match.groups("") for match in map(_STATEMENT.match, body.partition("tt.func")[0].splitlines()) if match
    ]
    for seed in range(_SAMPLES):
        lane = _Lane(known, grid, seed)
        if found := lane.run(statements):
            kind, location, pointer = found
            where, wrapped_at = (_line_of(ttir, one) or launch.where for one in (location, pointer.wrapped_at))
            assert pointer.argument is not None
            access = MemoryAccess(kind, where, launch, lane.program[: len(grid)], pointer.argument)
            return OffsetOverflow(access, pointer.unwrapped, wrapped_at)
    return None


class _Lane:
    """One lane of one program, in one iteration of each loop. The last of each is the likeliest to be chosen."""

    def __init__(self, known: Mapping[str, _Integer | None], grid: Sequence[int], seed: int) -> None:
        self._values, self._random = dict(known), random.Random(seed)
        self._grid = (*grid, 1, 1)[:3]
        self.program = tuple(self._pick(range(extent)) if seed % 2 else extent - 1 for extent in self._grid)

    def _pick(self, options: range) -> int:
        return self._random.choice([options[0], options[-1], options[-1], self._random.choice(options)])

    def run(self, statements: Sequence[tuple[str, ...]]) -> tuple[AccessKind, str, _Integer] | None:
        """Return the kind, location and pointer of the first access whose offset has wrapped."""
        skipped_depth, target_block, is_on_known_path, conditions = None, "", True, {}
        for indent, result, name, rest in statements:
            if (target_block and name != target_block) or (skipped_depth is not None and len(indent) > skipped_depth):
                continue
            skipped_depth, target_block = None, ""
            operands = [self._values.get(operand) for operand in _NAME.findall(rest)]
            first = operands[0] if operands else None
            if name in ("scf.if", "} else"):
                if name == "scf.if":
                    conditions[indent] = first
                if (condition := conditions.get(indent)) and bool(condition.value) != (name == "scf.if"):
                    skipped_depth = len(indent)
            elif name == "cf.cond_br":
                # After a branch on an unknown value, the blocks of both sides are evaluated in turn.
                is_on_known_path = first is not None
                target_block = re.findall(r"\^\w+", rest)[not first.value] if first else ""
            elif name == "tt.return" and is_on_known_path:
                return None
            elif name == "scf.for":
                skipped_depth = None if self._enter_loop(_NAME.findall(rest), operands) else len(indent)
            elif name in _ACCESSES and first and first.argument and first.value != first.unwrapped:
                mask = operands[1 if name == "tt.load" else 2 :][:1]
                if not (mask and mask[0] and not mask[0].value):
                    return _ACCESSES[name], _location(rest), first
            if result:
                self._values[result] = self._evaluate(name, rest, operands)
        return None

    def _enter_loop(self, names: list[str], operands: list[_Integer | None]) -> bool:
        """Choose an iteration, and return False if there is none. Carried values keep their initial ones."""
        start, stop, step = operands[1:4]
        self._values.update(zip(names[4::2], operands[5::2], strict=True))
        self._values[names[0]] = start
        if start and stop and step and step.value:
            if not (indices := range(start.value, stop.value, step.value)):
                return False
            index = self._pick(indices)
            self._values[names[0]] = _Integer(index, index)
        return True

    def _evaluate(self, name: str, rest: str, operands: list[_Integer | None]) -> _Integer | None:
        if name == "arith.cmpi":
            name += rest.partition(",")[0]
        if (value := self._source(name, rest)) is not None:
            return _Integer(value, value)
        left, right = (*operands, None, None)[:2]
        if left is None:
            return None
        if name == "tt.addptr":
            right = right or _Integer(0, 0)
            sums = left.value + right.value, left.unwrapped + right.unwrapped
            return _Integer(*sums, left.wrapped_at or right.wrapped_at, left.argument)
        if name in _COPIES:
            return left if left.argument else _wrapped(left, rest)
        if right is not None and name in _LINEAR:
            results = _LINEAR[name](left.value, right.value), _LINEAR[name](left.unwrapped, right.unwrapped)
            return _wrapped(_Integer(*results, left.wrapped_at or right.wrapped_at), rest)
        if right is not None and name in _OTHER:
            value = int(_OTHER[name](left.value, right.value))
            return _Integer(value, value)
        return None

    def _source(self, name: str, rest: str) -> int | None:
        if name == "arith.constant" and (match := re.match(r" (?:dense<)?(-?\d+|true|false)>? ", rest)):
            return int({"true": "1", "false": "0"}.get(match[1], match[1]))
        if name in ("tt.get_program_id", "tt.get_num_programs"):
            return (self.program if name == "tt.get_program_id" else self._grid)["xyz".index(rest.split()[0])]
        if name == "tt.make_range":
            bounds = dict(re.findall(r"(start|end) = (\d+)", rest))
            return self._pick(range(int(bounds["start"]), int(bounds["end"])))
        return None


def _wrapped(integer: _Integer, rest: str) -> _Integer:
    """Return it as the type at the end of its statement holds it."""
    if -(2**31) <= integer.value < 2**31 or not re.search(r"i32>?(?: loc\(.*)?$", rest):
        return integer
    value = (integer.value + 2**31) % 2**32 - 2**31
    return _Integer(value, integer.unwrapped, integer.wrapped_at or _location(rest))


def _location(rest: str) -> str:
    return rest.partition(" loc(")[2]


def _line_of(ttir: str, location: str) -> KernelLine | None:
    """Follow a location through names and call sites to the innermost file and line."""
    while not (match := re.match(r'"((?:[^"\\]|\\.)*)":(\d+)', location)):
        alias = re.search(r"#loc\d*", location)
        if not (definition := alias and re.search(rf"^{alias[0]} = loc\((.*)\)$", ttir, re.MULTILINE)):
            return None
        location = definition[1]
    # MLIR writes each byte that is not printable ASCII as a backslash and two hex digits.
    path = re.sub(rb"\\([0-9A-F]{2})", lambda escape: bytes.fromhex(escape[1].decode()), match[1].encode())
    return KernelLine(path.decode(errors="replace"), int(match[2]))
