"""This module takes nested containers apart and puts them together again.

torch's pytree does not serve: it is private, stops at dataclasses and ParameterList, and copies even containers that
hold no tensor, so that what forward appends to a list of its caller's would be lost.
"""

import dataclasses
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

import torch

from autograd_lint.tensors.containers import ContainerKind, attributes_of, form_of, step_to

Entries = dict[Any, Any]


class ContainerLevel(NamedTuple):
    """One level of a container. `make` builds a like container from other entries, and holds none of these."""

    form: ContainerKind
    entries: Entries
    make: Callable[[Entries], Any]


@dataclasses.dataclass(frozen=True)
class Structure:
    """The shape of a value, without its contents. Its leaves are the tensors, and the largest parts that hold none."""

    type: type
    holds_tensor: bool
    form: ContainerKind | None = None
    children: dict[Any, "Structure"] = dataclasses.field(default_factory=dict)
    make: Callable[[Entries], Any] = dict

    @property
    def is_leaf(self) -> bool:
        return self.form is None or not self.holds_tensor

    def fill(self, leaves: Iterator[Any]) -> Any:
        """Return the value with these leaves."""
        if self.is_leaf:
            return next(leaves)
        return self.make({key: child.fill(leaves) for key, child in self.children.items()})

    def mirror(self, leaves: Iterator[Any], blank: object) -> Any:
        """Build the value as `fill` does, with `blank` for all that is no tensor, so that the two can be zipped."""
        if self.is_leaf:
            leaf = next(leaves)
            return leaf if self.holds_tensor else self._blanked(blank)
        return self.make({key: child.mirror(leaves, blank) for key, child in self.children.items()})

    def _blanked(self, blank: object) -> Any:
        if self.form is None:
            return blank
        return self.make({key: child._blanked(blank) for key, child in self.children.items()})

    def step(self, key: object) -> str:
        return step_to(self.type, self.form, key)

    def paths(self, name: str) -> list[str]:
        """Return an expression for each leaf, given one for the whole."""
        if self.is_leaf:
            return [name]
        return [path for key, child in self.children.items() for path in child.paths(name + self.step(key))]


def with_attributes(blank: Any, attributes: Entries) -> Any:
    for name, value in attributes.items():
        object.__setattr__(blank, name, value)
    return blank


def open_object(value: object) -> ContainerLevel:
    """Open an object by its attributes. Copies skip `__init__`, which may take other arguments or reject a gradient."""
    cls = type(value)
    allocate: Any = next(base.__new__ for base in cls.__mro__ if isinstance(base.__new__, BuiltinFunctionType))
    return ContainerLevel("record", attributes_of(value), lambda entries: with_attributes(allocate(cls), entries))


def _open_own_dict(value: dict[Any, Any]) -> ContainerLevel:
    """Open a subclass of dict, whose constructor may take anything, and whose items are often attributes too."""
    cls, attributes = type(value), attributes_of(value)
    base: Any = next(base for base in (OrderedDict, defaultdict, dict) if isinstance(value, base))
    if isinstance(value, defaultdict):
        attributes["default_factory"] = value.default_factory
    is_own_namespace = bool(cls.__dictoffset__) and vars(value) is value
    mirrored = [name for name, held in attributes.items() if name in value and value[name] is held]
    others = {name: held for name, held in attributes.items() if name not in mirrored}

    def make(entries: Entries) -> Any:
        made = with_attributes(base.__new__(cls), others | {name: entries[name] for name in mirrored})
        for key, entry in entries.items():
            base.__setitem__(made, key, entry)
        return with_attributes(made, {"__dict__": made} if is_own_namespace else {})

    return ContainerLevel("mapping", dict(value), make)


def open_container(value: Any) -> ContainerLevel | None:
    cls: Any = type(value)
    match form_of(cls):
        case "record" if isinstance(value, dict):
            # Only its constructor keeps the items and the fields in step.
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(cls) if field.init}
            return ContainerLevel("record", fields, lambda entries: cls(**entries))
        case "record":
            return open_object(value)
        case "mapping" if isinstance(value, torch.nn.ParameterDict):
            return open_container(dict(value.items()))
        case "mapping" if isinstance(value, dict) and isinstance(cls.__init__, FunctionType):
            return _open_own_dict(value)
        case "mapping":
            return ContainerLevel(
                "mapping", dict(value), partial(cls, value.default_factory) if cls is defaultdict else cls
            )
        case "sequence":
            from_items = list if isinstance(value, torch.nn.ParameterList) else getattr(cls, "_make", cls)
            return ContainerLevel(
                "sequence", dict(enumerate(value)), lambda entries: from_items(list(entries.values()))
            )
    return None


def flatten(
    value: object,
    opener: Callable[[object], ContainerLevel | None] = open_container,
    enclosing: tuple[int, ...] = (),
) -> tuple[list[Any], Structure]:
    opened = None if id(value) in enclosing else opener(value)
    if opened is None:
        return [value], Structure(type(value), issubclass(type(value), torch.Tensor))
    leaves, children = [], {}
    for key, entry in opened.entries.items():
        entry_leaves, children[key] = flatten(entry, opener, (*enclosing, id(value)))
        leaves += entry_leaves
    holds_tensor = any(child.holds_tensor for child in children.values())
    return leaves if holds_tensor else [value], Structure(type(value), holds_tensor, opened.form, children, opened.make)
