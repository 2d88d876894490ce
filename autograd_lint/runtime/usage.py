"""What a function does with one of its names, going by its bytecode."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from types import CodeType

from autograd_lint.runtime.bytecode import Site, Step, steps

# Attributes of a tensor that say nothing of its values.
_METADATA = frozenset(
    {"shape", "size", "dtype", "device", "ndim", "dim", "numel", "is_cuda", "requires_grad"}
    | {"layout", "is_sparse", "stride", "ndimension", "nelement", "element_size", "is_contiguous", "is_floating_point"}
    | {"new_empty", "new_full", "new_ones", "new_tensor", "new_zeros"}
)
# Calls whose first argument lends only its shape, dtype or device.
_TAKE_A_TEMPLATE = frozenset(
    {"empty_like", "full_like", "ones_like", "zeros_like", "expand_as", "reshape_as", "type_as", "view_as"}
)
_CUT_THE_GRAPH = frozenset({"data", "detach", "item", "numpy", "tolist"})


def _is_metadata(step: Step) -> bool:
    return step.kind == "attribute" and step.value in _METADATA


def _loads(code: CodeType, name: str) -> Iterator[Sequence[Step]]:
    """For each time that a parameter's value may be read, the next three steps."""
    every, branched = steps(code), False
    for index, step in enumerate(every):
        branched |= "JUMP" in step.kind or step.kind == "FOR_ITER"
        if (step.kind, step.value) == ("store", name) and not branched:
            return
        if (step.kind, step.value) == ("load", name):
            lent = every[index - 1].kind == "attribute" and every[index - 1].value in _TAKE_A_TEMPLATE
            if not lent and not _is_metadata(every[index + 1]):
                yield (*every[index + 1 : index + 4], every[-1], every[-1])[:3]


@lru_cache(maxsize=2048)
def parts_read(code: CodeType, name: str) -> frozenset[str] | None:
    """The parts of a parameter whose values are read, such as `.scale` and `[0]`. None if it is used whole."""
    if name in code.co_cellvars or "locals" in code.co_names:
        return None
    parts = set()
    for first, second, third in _loads(code, name):
        if first.kind == "attribute":
            part, following = f".{first.value}", second
        elif (first.kind, second.kind) == ("constant", "index") and type(first.value) in (int, str):
            part, following = f"[{first.value!r}]", third
        else:
            return None
        if not _is_metadata(following):
            parts.add(part)
    return frozenset(parts)


def reads_attribute(code: CodeType, attribute: str) -> bool:
    """Whether it, or a function nested in it, may read an attribute for more than its shape, dtype or device."""
    return any(
        (step.kind, step.value) == ("attribute", attribute) and not _is_metadata(after)
        for step, after in pairwise(steps(code))
    ) or any(reads_attribute(inner, attribute) for inner in code.co_consts if isinstance(inner, CodeType))


@lru_cache(maxsize=512)
def touches_grad(code: CodeType) -> bool:
    """Whether it reads or sets some tensor's `.grad`."""
    return any(
        step.kind.endswith("attribute") and step.value == "grad" and before.value not in ("autograd", "ctx", "func")
        for before, step in pairwise(steps(code))
    )


def only_as_sequence(code: CodeType, name: str) -> bool:
    """Whether a local name is only ever indexed, unpacked or iterated."""
    every = steps(code)
    loads = [index for index, step in enumerate(every) if (step.kind, step.value) == ("load", name)]
    return bool(loads) and all(
        every[index + 1].kind in ("unpack", "GET_ITER") or (every[index + 2 :][:1] and every[index + 2].kind == "index")
        for index in loads
    )


def flows(origin: Site, target: Site) -> bool:
    """Whether the result of one call goes, by way of names, into a later call of the same function."""
    names: set[object] = set()
    carried = origin[0] is target[0] and origin[1] < target[1]
    for step, after in pairwise(steps(origin[0]) if carried else ()):
        if not origin[1] < step.offset < target[1]:
            continue
        if step.kind == "store":
            (names.add if carried else names.discard)(step.value)
            carried = carried and after.kind == "store"
        elif step.kind.startswith("POP_") or (step.kind == "attribute" and step.value in _CUT_THE_GRAPH):
            carried = False
        elif step.kind == "load" and step.value in names:
            carried = True
    return carried
