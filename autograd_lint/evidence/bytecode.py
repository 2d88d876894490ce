"""This module reads facts about a function from its bytecode, so that they are known even without its source."""

import dis
from collections.abc import Iterator
from enum import Enum
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

from autograd_lint.rules.torch_names import CAST_LIKE, CUT_THE_GRAPH, METADATA, SHAPED_LIKE

# A code object and the offset of one of its instructions. It holds no frame, and is cheap to record.
CodeSite = tuple[CodeType, int]
# First line and column, then last line and column. Columns count bytes from 0.
SourceRange = tuple[tuple[int, int], tuple[int, int]]


class Op(str, Enum):
    """An operation for which Python's versions have different opcodes. Any other keeps the name of its opcode."""

    LOAD = "LOAD"
    STORE = "STORE"
    LOAD_ATTR = "LOAD_ATTR"
    STORE_ATTR = "STORE_ATTR"
    LOAD_CONST = "LOAD_CONST"
    INDEX = "INDEX"
    UNPACK = "UNPACK"
    AUGMENT = "AUGMENT"
    RETURN = "RETURN"


_NEW = frozenset(name for name in SHAPED_LIKE if name.startswith("new_"))
_KINDS = {
    "LOAD_ATTR": Op.LOAD_ATTR,
    "LOAD_METHOD": Op.LOAD_ATTR,
    "LOAD_SUPER_ATTR": Op.LOAD_ATTR,
    "STORE_ATTR": Op.STORE_ATTR,
    "LOAD_CONST": Op.LOAD_CONST,
    "LOAD_SMALL_INT": Op.LOAD_CONST,
    "BINARY_SUBSCR": Op.INDEX,
    "UNPACK_SEQUENCE": Op.UNPACK,
    "UNPACK_EX": Op.UNPACK,
    "RETURN_VALUE": Op.RETURN,
    **dict.fromkeys(("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_CHECK"), Op.LOAD),
    **dict.fromkeys(("STORE_FAST", "STORE_DEREF", "STORE_NAME"), Op.STORE),
}


class Instruction(NamedTuple):
    """One instruction, in terms that are the same in every version of Python."""

    kind: str
    value: object
    offset: int
    line: int
    span: SourceRange | None


@lru_cache(maxsize=512)
def instructions(code: CodeType) -> tuple[Instruction, ...]:
    lines = {offset: line for start, end, line in code.co_lines() for offset in range(start, end, 2)}
    found = []
    for raw in dis.get_instructions(code):
        line = lines.get(raw.offset) or code.co_firstlineno
        for index, (kind, value) in enumerate(_meanings(raw)):
            # Where one instruction does two things, its span is that of the first.
            found.append(Instruction(kind, value, raw.offset, line, None if index else _span(raw)))
    return tuple(found)


def _meanings(raw: dis.Instruction) -> Iterator[tuple[str, object]]:
    name = raw.opname.replace("_BORROW", "")
    if name.count("_FAST") == 2:
        first, second, _ = name.split("_FAST")
        yield from zip((Op[first], Op[second[1:]]), raw.argval, strict=True)
    elif name == "RETURN_CONST":
        yield from ((Op.LOAD_CONST, raw.argval), (Op.RETURN, None))
    elif name == "BINARY_OP" and raw.argrepr == "[]":
        yield Op.INDEX, None
    elif name.startswith("INPLACE_") or (name == "BINARY_OP" and raw.argrepr.endswith("=")):
        yield Op.AUGMENT, None
    elif name not in ("EXTENDED_ARG", "NOP", "PUSH_NULL"):
        yield _KINDS.get(name, name), raw.argval


def _span(raw: dis.Instruction) -> SourceRange | None:
    # Python 3.10 records lines only.
    line, end_line, column, end_column = getattr(raw, "positions", None) or (None,) * 4
    if line is None or end_line is None or column is None or end_column is None:
        return None
    return (line, column), (end_line, end_column)


def instruction_at(site: CodeSite) -> Instruction:
    code, offset = site
    return next(
        (instruction for instruction in reversed(instructions(code)) if instruction.offset <= offset),
        instructions(code)[0],
    )


# Not cached: code objects of different files can be equal.
def bound_whole(code: CodeType, attribute: str) -> dict[str, CodeSite]:
    """Return the names that `name = something.attribute` binds, and where."""
    return {
        str(after.value): (code, after.offset)
        for instruction, after in pairwise(instructions(code))
        if (instruction.kind, instruction.value, after.kind) == (Op.LOAD_ATTR, attribute, Op.STORE)
    }


def augmented(code: CodeType) -> list[tuple[str, CodeSite]]:
    """Return the local names that statements such as `name *= 2` assign, and where."""
    return [
        (str(after.value), (code, instruction.offset))
        for instruction, after in pairwise(instructions(code))
        if (instruction.kind, after.kind) == (Op.AUGMENT, Op.STORE)
    ]


@lru_cache(maxsize=512)
def returns_only_none(code: CodeType) -> bool:
    before = [instruction for instruction, after in pairwise(instructions(code)) if after.kind == Op.RETURN]
    return bool(before) and all(
        instruction.kind == Op.LOAD_CONST and instruction.value is None for instruction in before
    )


@lru_cache(maxsize=512)
def names_in(code: CodeType) -> frozenset[str]:
    """Return every attribute and global that a function, or one nested in it, names."""
    nested = (names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*nested)


class LoadedName(NamedTuple):
    """A name and the attributes read from it, such as ("ctx", "scale")."""

    chain: tuple[str, ...]
    # The offset of the instruction that indexes it by a constant or a name.
    indexed_at: int | None

    @property
    def indexed(self) -> bool:
        return self.indexed_at is not None


def operands(site: CodeSite) -> list[LoadedName]:
    """Return the names in the expression that an instruction completes. Before Python 3.11, those on its line."""
    failed, every = instruction_at(site), instructions(site[0])
    if failed.kind == Op.UNPACK:
        # Its own span is the targets; the value is what came just before.
        failed = every[every.index(failed) - 1]
    found = []
    for index, instruction in enumerate(every):
        if instruction.kind != Op.LOAD or instruction.offset > failed.offset:
            continue
        end = index + 1
        while every[end].kind == Op.LOAD_ATTR:
            end += 1
        # Where a line breaks before the dot, Python starts the span of the attribute, and of its call, at the name.
        if any(_within(part, failed) for part in every[index:end]):
            indexed = end + 1 < len(every) and every[end + 1].kind == Op.INDEX
            chain = tuple(str(part.value) for part in every[index:end])
            found.append(LoadedName(chain, every[end + 1].offset if indexed else None))
    return found


@lru_cache(maxsize=512)
def called_names(code: CodeType) -> frozenset[str]:
    """Return the bare names whose values a function calls."""
    called = (
        operands((code, instruction.offset))[:1]
        for instruction in instructions(code)
        if instruction.kind.startswith("CALL")
    )
    return frozenset(
        first.chain[0] for found in called for first in found if first == LoadedName(first.chain[:1], None)
    )


def _within(instruction: Instruction, outer: Instruction) -> bool:
    if instruction.span is None or outer.span is None:
        return instruction.line == outer.line
    return outer.span[0] <= instruction.span[0] and instruction.span[1] <= outer.span[1]


def subscripted(site: CodeSite) -> tuple[str, ...]:
    """Return the name that an instruction indexes or unpacks, such as ("ctx", "saved_tensors").

    Empty if it is no name.
    """
    instruction, found = instruction_at(site), operands(site)
    if instruction.kind == Op.INDEX and instruction.span is None:
        # Without columns, the last name that is indexed before it.
        found = [operand for operand in found if operand.indexed][-1:]
    elif instruction.kind == Op.UNPACK and instruction.span is None:
        found = found[-1:]
    if not found or instruction.kind not in (Op.INDEX, Op.UNPACK):
        return ()
    # In `saved[0].shape[4]`, what failed is not `saved`.
    return found[0].chain if found[0].indexed_at in (None, instruction.offset) else (*found[0].chain, "[...]")


def _is_metadata(instruction: Instruction) -> bool:
    return instruction.kind == Op.LOAD_ATTR and (instruction.value in METADATA or instruction.value in _NEW)


def _takes_a_template(instruction: Instruction) -> bool:
    return instruction.kind == Op.LOAD_ATTR and (
        instruction.value in CAST_LIKE or instruction.value in SHAPED_LIKE - _NEW
    )


def parts_read(code: CodeType, name: str) -> frozenset[str] | None:
    """Return the parts of a parameter whose values are read, such as `.scale` and `[0]`. None if it is used whole.

    Every Function is asked this, so it must not need the linter, which cannot read code that has no source.
    """
    if name in code.co_cellvars or "locals" in code.co_names:
        return None
    every, parts, branched = (*instructions(code), *instructions(code)[-1:] * 3), set(), False
    for index, instruction in enumerate(instructions(code)):
        branched |= "JUMP" in instruction.kind or instruction.kind == "FOR_ITER"
        if instruction[:2] == (Op.STORE, name) and not branched:
            break
        first, second, third = every[index + 1 : index + 4]
        if instruction[:2] != (Op.LOAD, name) or _takes_a_template(every[index - 1]) or _is_metadata(first):
            continue
        if first.kind == Op.LOAD_ATTR:
            part, following = f".{first.value}", second
        elif (first.kind, second.kind) == (Op.LOAD_CONST, Op.INDEX) and type(first.value) in (int, str):
            part, following = f"[{first.value!r}]", third
        else:
            return None
        if not _is_metadata(following):
            parts.add(part)
    return frozenset(parts)


def only_stores(code: CodeType, name: str, owner: str) -> bool:
    """Return whether a function does nothing with a parameter but `owner.attribute = name`."""
    every = instructions(code)
    uses = [
        every[index + 1 : index + 3] for index, instruction in enumerate(every) if instruction[:2] == (Op.LOAD, name)
    ]
    return name not in code.co_cellvars and all(
        use[0][:2] == (Op.LOAD, owner) and use[1].kind == Op.STORE_ATTR and not reads_attribute(code, str(use[1].value))
        for use in uses
    )


def only_uses_attributes(code: CodeType, name: str) -> bool:
    """Return whether a function only reads and sets the attributes of a variable, and never passes it on."""
    uses = (after for instruction, after in pairwise(instructions(code)) if instruction[:2] == (Op.LOAD, name))
    return name not in code.co_cellvars and all(after.kind in (Op.LOAD_ATTR, Op.STORE_ATTR) for after in uses)


def reads_attribute(code: CodeType, attribute: str) -> bool:
    """Return whether a function, or one nested in it, may read more of an attribute than its metadata."""
    if any(
        instruction[:2] == (Op.LOAD_ATTR, attribute) and not _is_metadata(after)
        for instruction, after in pairwise(instructions(code))
    ):
        return True
    return any(reads_attribute(inner, attribute) for inner in code.co_consts if isinstance(inner, CodeType))


def sets_attribute(code: CodeType, attribute: str) -> bool:
    """Return whether a function, or one nested in it, assigns an attribute of this name."""
    if attribute in code.co_names and any(
        instruction[:2] == (Op.STORE_ATTR, attribute) for instruction in instructions(code)
    ):
        return True
    return any(sets_attribute(inner, attribute) for inner in code.co_consts if isinstance(inner, CodeType))


@lru_cache(maxsize=512)
def touches_grad(code: CodeType) -> bool:
    """Return whether a function reads or sets some tensor's `.grad`."""
    return any(
        instruction.kind in (Op.LOAD_ATTR, Op.STORE_ATTR)
        and instruction.value == "grad"
        and before.value not in ("autograd", "ctx", "func")
        for before, instruction in pairwise(instructions(code))
    )


def flows(origin: CodeSite, target: CodeSite) -> bool:
    """Return whether the result of one call goes, by way of names, into a later call of the same function."""
    if origin[0] is not target[0] or origin[1] >= target[1]:
        return False
    names: set[object] = set()
    carried = True
    for instruction, after in pairwise(instructions(origin[0])):
        if not origin[1] < instruction.offset < target[1]:
            continue
        if instruction.kind == Op.STORE:
            names = names | {instruction.value} if carried else names - {instruction.value}
            carried = carried and after.kind == Op.STORE
        elif instruction.kind.startswith("POP_") or (
            instruction.kind == Op.LOAD_ATTR and instruction.value in CUT_THE_GRAPH
        ):
            carried = False
        elif instruction.kind == Op.LOAD and instruction.value in names:
            carried = True
    return carried
