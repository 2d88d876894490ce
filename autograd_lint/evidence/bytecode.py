"""Facts that the interpreter already holds about a function, so that they are known even without its source."""

import dis
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

from autograd_lint.rules.torch_names import CAST_LIKE, CUT_THE_GRAPH, METADATA, SHAPED_LIKE

# A code object and the offset of one of its instructions. It holds no frame, and is cheap to record.
Site = tuple[CodeType, int]
# First line and column, then last line and column. Columns count bytes from 0.
Span = tuple[tuple[int, int], tuple[int, int]]

_NEW = frozenset(name for name in SHAPED_LIKE if name.startswith("new_"))
_KINDS = {
    "LOAD_ATTR": "attribute",
    "LOAD_METHOD": "attribute",
    "LOAD_SUPER_ATTR": "attribute",
    "STORE_ATTR": "store attribute",
    "LOAD_CONST": "constant",
    "LOAD_SMALL_INT": "constant",
    "BINARY_SUBSCR": "index",
    "UNPACK_SEQUENCE": "unpack",
    "UNPACK_EX": "unpack",
    "RETURN_VALUE": "return",
    **dict.fromkeys(("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_CHECK"), "load"),
    **dict.fromkeys(("STORE_FAST", "STORE_DEREF", "STORE_NAME"), "store"),
}


class Step(NamedTuple):
    """One instruction, in terms that are the same in every version of Python."""

    kind: str
    value: object
    offset: int
    line: int
    span: Span | None


@lru_cache(maxsize=512)
def steps(code: CodeType) -> tuple[Step, ...]:
    lines = {offset: line for start, end, line in code.co_lines() for offset in range(start, end, 2)}
    found = []
    for instruction in dis.get_instructions(code):
        line = lines.get(instruction.offset) or code.co_firstlineno
        for index, (kind, value) in enumerate(_meanings(instruction)):
            # Where one instruction does two things, its span is that of the first.
            found.append(Step(kind, value, instruction.offset, line, None if index else _span(instruction)))
    return tuple(found)


def _meanings(instruction: dis.Instruction) -> Iterator[tuple[str, object]]:
    name = instruction.opname.replace("_BORROW", "")
    if name.count("_FAST") == 2:
        first, second, _ = name.split("_FAST")
        yield from zip((first.lower(), second[1:].lower()), instruction.argval, strict=True)
    elif name == "RETURN_CONST":
        yield from (("constant", instruction.argval), ("return", None))
    elif name == "BINARY_OP" and instruction.argrepr == "[]":
        yield "index", None
    elif name.startswith("INPLACE_") or (name == "BINARY_OP" and instruction.argrepr.endswith("=")):
        yield "augment", None
    elif name not in ("EXTENDED_ARG", "NOP", "PUSH_NULL"):
        yield _KINDS.get(name, name), instruction.argval


def _span(instruction: dis.Instruction) -> Span | None:
    # Python 3.10 records lines only.
    line, end_line, column, end_column = getattr(instruction, "positions", None) or (None,) * 4
    if line is None or end_line is None or column is None or end_column is None:
        return None
    return (line, column), (end_line, end_column)


def step_at(site: Site) -> Step:
    code, offset = site
    return next((step for step in reversed(steps(code)) if step.offset <= offset), steps(code)[0])


# Not cached: code objects of different files can be equal.
def bound_whole(code: CodeType, attribute: str) -> dict[str, Site]:
    """The names that `name = something.attribute` binds, and where."""
    return {
        str(after.value): (code, after.offset)
        for step, after in pairwise(steps(code))
        if (step.kind, step.value, after.kind) == ("attribute", attribute, "store")
    }


def augmented(code: CodeType) -> list[tuple[str, Site]]:
    """The local names that statements such as `name *= 2` assign, and where."""
    return [
        (str(after.value), (code, step.offset))
        for step, after in pairwise(steps(code))
        if (step.kind, after.kind) == ("augment", "store")
    ]


@lru_cache(maxsize=512)
def returns_only_none(code: CodeType) -> bool:
    before = [step for step, after in pairwise(steps(code)) if after.kind == "return"]
    return bool(before) and all(step.kind == "constant" and step.value is None for step in before)


@lru_cache(maxsize=512)
def names_in(code: CodeType) -> frozenset[str]:
    """Every attribute and global that it, or a function nested in it, names."""
    nested = (names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*nested)


class Operand(NamedTuple):
    """A name and the attributes read from it, such as ("ctx", "scale")."""

    chain: tuple[str, ...]
    # The offset of the instruction that indexes it by a constant or a name.
    indexed_at: int | None

    @property
    def indexed(self) -> bool:
        return self.indexed_at is not None


def operands(site: Site) -> list[Operand]:
    """The names in the expression that an instruction completes. Before Python 3.11, those on its line."""
    failed, every = step_at(site), steps(site[0])
    if failed.kind == "unpack":
        # Its own span is the targets; the value is what came just before.
        failed = every[every.index(failed) - 1]
    found = []
    for index, step in enumerate(every):
        if step.kind != "load" or step.offset > failed.offset:
            continue
        end = index + 1
        while every[end].kind == "attribute":
            end += 1
        # Where a line breaks before the dot, Python starts the span of the attribute, and of its call, at the name.
        if any(_within(part, failed) for part in every[index:end]):
            indexed = end + 1 < len(every) and every[end + 1].kind == "index"
            chain = tuple(str(part.value) for part in every[index:end])
            found.append(Operand(chain, every[end + 1].offset if indexed else None))
    return found


@lru_cache(maxsize=512)
def called_names(code: CodeType) -> frozenset[str]:
    """The bare names whose values it calls."""
    called = (operands((code, step.offset))[:1] for step in steps(code) if step.kind.startswith("CALL"))
    return frozenset(first.chain[0] for found in called for first in found if first == Operand(first.chain[:1], None))


def _within(step: Step, outer: Step) -> bool:
    if step.span is None or outer.span is None:
        return step.line == outer.line
    return outer.span[0] <= step.span[0] and step.span[1] <= outer.span[1]


def subscripted(site: Site) -> tuple[str, ...]:
    """The name that an instruction indexes or unpacks, such as ("ctx", "saved_tensors"). Empty if it is no name."""
    step, found = step_at(site), operands(site)
    if step.kind == "index" and step.span is None:
        # Without columns, the last name that is indexed before it.
        found = [operand for operand in found if operand.indexed][-1:]
    elif step.kind == "unpack" and step.span is None:
        found = found[-1:]
    if not found or step.kind not in ("index", "unpack"):
        return ()
    # In `saved[0].shape[4]`, what failed is not `saved`.
    return found[0].chain if found[0].indexed_at in (None, step.offset) else (*found[0].chain, "[...]")


def _is_metadata(step: Step) -> bool:
    return step.kind == "attribute" and (step.value in METADATA or step.value in _NEW)


def _takes_a_template(step: Step) -> bool:
    return step.kind == "attribute" and (step.value in CAST_LIKE or step.value in SHAPED_LIKE - _NEW)


def parts_read(code: CodeType, name: str) -> frozenset[str] | None:
    """The parts of a parameter whose values are read, such as `.scale` and `[0]`. None if it is used whole.

    Every Function is asked this, so it must not need the linter, which cannot read code that has no source.
    """
    if name in code.co_cellvars or "locals" in code.co_names:
        return None
    every, parts, branched = (*steps(code), *steps(code)[-1:] * 3), set(), False
    for index, step in enumerate(steps(code)):
        branched |= "JUMP" in step.kind or step.kind == "FOR_ITER"
        if step[:2] == ("store", name) and not branched:
            break
        first, second, third = every[index + 1 : index + 4]
        if step[:2] != ("load", name) or _takes_a_template(every[index - 1]) or _is_metadata(first):
            continue
        if first.kind == "attribute":
            part, following = f".{first.value}", second
        elif (first.kind, second.kind) == ("constant", "index") and type(first.value) in (int, str):
            part, following = f"[{first.value!r}]", third
        else:
            return None
        if not _is_metadata(following):
            parts.add(part)
    return frozenset(parts)


def only_stores(code: CodeType, name: str, owner: str) -> bool:
    """Return whether a function does nothing with a parameter but `owner.attribute = name`."""
    every = steps(code)
    uses = [every[index + 1 : index + 3] for index, step in enumerate(every) if step[:2] == ("load", name)]
    return name not in code.co_cellvars and all(
        use[0][:2] == ("load", owner)
        and use[1].kind == "store attribute"
        and not reads_attribute(code, str(use[1].value))
        for use in uses
    )


def only_uses_attributes(code: CodeType, name: str) -> bool:
    """Return whether a function only reads and sets the attributes of a variable, and never passes it on."""
    uses = (after for step, after in pairwise(steps(code)) if step[:2] == ("load", name))
    return name not in code.co_cellvars and all(after.kind.endswith("attribute") for after in uses)


def reads_attribute(code: CodeType, attribute: str) -> bool:
    """Whether it, or a function nested in it, may read an attribute for more than its shape, dtype or device."""
    if any(step[:2] == ("attribute", attribute) and not _is_metadata(after) for step, after in pairwise(steps(code))):
        return True
    return any(reads_attribute(inner, attribute) for inner in code.co_consts if isinstance(inner, CodeType))


def sets_attribute(code: CodeType, attribute: str) -> bool:
    """Return whether a function, or one nested in it, assigns an attribute of this name."""
    if attribute in code.co_names and any(step[:2] == ("store attribute", attribute) for step in steps(code)):
        return True
    return any(sets_attribute(inner, attribute) for inner in code.co_consts if isinstance(inner, CodeType))


@lru_cache(maxsize=512)
def touches_grad(code: CodeType) -> bool:
    """Whether it reads or sets some tensor's `.grad`."""
    return any(
        step.kind.endswith("attribute") and step.value == "grad" and before.value not in ("autograd", "ctx", "func")
        for before, step in pairwise(steps(code))
    )


def flows(origin: Site, target: Site) -> bool:
    """Whether the result of one call goes, by way of names, into a later call of the same function."""
    if origin[0] is not target[0] or origin[1] >= target[1]:
        return False
    names: set[object] = set()
    carried = True
    for step, after in pairwise(steps(origin[0])):
        if not origin[1] < step.offset < target[1]:
            continue
        if step.kind == "store":
            names = names | {step.value} if carried else names - {step.value}
            carried = carried and after.kind == "store"
        elif step.kind.startswith("POP_") or (step.kind == "attribute" and step.value in CUT_THE_GRAPH):
            carried = False
        elif step.kind == "load" and step.value in names:
            carried = True
    return carried
