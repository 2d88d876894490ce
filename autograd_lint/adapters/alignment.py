"""This module matches what a nested Function's method returns with the structure that it must have."""

from typing import Any

import torch

from autograd_lint.tensors.structure import Entries, Structure, flatten, open_container


class StructureMismatchError(Exception):
    """A result does not have the required structure.

    The text continues a sentence that begins with the method's name.
    """


def align_slots(result: object, slots: list[Structure], names: list[str], what: str) -> list[Any]:
    """Return one entry for each leaf of `slots`. As in torch, only a tuple counts as several results."""
    whole = len(slots) == 1 and type(result) is slots[0].type and type(result) is not tuple
    entries = list(result) if isinstance(result, tuple) and not whole else [result]
    if len(entries) < len(slots) or any(entry is not None for entry in entries[len(slots) :]):
        given = f"{len(entries)} values" if len(entries) != 1 else f"1 value ({_describe(entries[0])})"
        expected = ", ".join(f"`{name}`" for name in names)
        hint = ""
        if len(slots) == 1 and slots[0].form == "sequence":
            hint = "; return the entries as one list"
        raise StructureMismatchError(
            f"returns {given}, but must return {len(slots)}, one for each {what}: {expected}{hint}"
        )
    leaves = []
    for entry, slot, name in zip(entries, slots, names, strict=False):
        if slot.form is None and not slot.holds_tensor and entry is not None:
            advice = "return None for it"
            if slot.type.__dictoffset__:  # An object with attributes, unlike a number or a string.
                advice += ", or pass its tensors in a list, tuple, dict or dataclass"
            raise StructureMismatchError(f"returns {_describe(entry)} for `{name}`, which is no tensor; {advice}")
        leaves += _align(entry, slot, name)
    return leaves


def _align(value: object, structure: Structure, path: str) -> list[Any]:
    if value is None:
        return [None] * len(structure.paths(path))
    if not structure.holds_tensor:
        # A gradient made by `dataclasses.replace` carries the other fields along, which does no harm.
        if flatten(value)[1].holds_tensor:
            raise StructureMismatchError(
                f"returns {_describe(value)} for `{path}`, which holds no tensor; return None for it"
            )
        return [None]
    if structure.form is None:
        if not isinstance(value, torch.Tensor):
            raise StructureMismatchError(
                f"returns {_describe(value)} for `{path}`, which is a tensor; return a tensor or None"
            )
        return [value]
    entries = _entries(value, structure, path)
    children = structure.children.items()
    return [leaf for key, child in children for leaf in _align(entries.get(key), child, path + structure.step(key))]


def _entries(value: object, structure: Structure, path: str) -> Entries:
    """Return a container's entries. Lists and tuples match by position, and dicts and dataclasses by key."""
    opened = open_container(value)
    by_position = structure.form == "sequence"
    if (
        opened is None
        or (opened.form == "sequence") != by_position
        or (by_position and len(opened.entries) != len(structure.children))
    ):
        expected = _describe_container(structure.type, len(structure.children), by_position)
        raise StructureMismatchError(
            f"returns {_describe(value)} for `{path}`, which is {expected}; return that structure, or None"
        )
    for key in opened.entries:
        if key not in structure.children:
            known = ", ".join(map(repr, structure.children))
            raise StructureMismatchError(f"returns an entry {key!r} for `{path}`, which has only {known}")
    for key, child in structure.children.items():
        if child.holds_tensor and key not in opened.entries:
            raise StructureMismatchError(
                f"returns no entry for `{path}{structure.step(key)}`; give it None if it has no gradient"
            )
    return opened.entries


def spread_dims(dims: object, structure: Structure) -> list[Any]:
    """Return a vmap rule's `out_dims`, one for each leaf. One number, or None, covers everything below it."""
    if structure.is_leaf:
        return [dims if structure.holds_tensor else None]
    shared = dims is None or isinstance(dims, int)
    entries = dict.fromkeys(structure.children, dims) if shared else _entries(dims, structure, "out_dims")
    return [dim for key, child in structure.children.items() for dim in spread_dims(entries.get(key), child)]


def _describe(value: object) -> str:
    if value is None:
        return "None"
    if isinstance(value, torch.Tensor):
        return "a tensor"
    if opened := open_container(value):
        return _describe_container(type(value), len(opened.entries), opened.form == "sequence")
    return f"a value of type {type(value).__name__}"


def _describe_container(cls: type, length: int, by_position: bool) -> str:
    return f"a {cls.__name__} of {length}" if by_position else f"a {cls.__name__}"
