"""A derived call, as a set of changes to the call that the search starts from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.text import joined
from autograd_lint.trials.case import Case
from autograd_lint.trials.search import pasting, resizing
from autograd_lint.trials.search.values import NewTensor, ValueEdit

# An integer argument is taken for a size only above this, since smaller ones are mostly dimensions.
LARGEST_DIMENSION = 4
# A dimension of an input: the input's number, and the dimension's.
Axis = tuple[int, int]


@dataclass(frozen=True)
class Variant:
    """How a derived call differs from the first one."""

    # Dimensions of equal extent move together: from the old extent to the new one.
    sizes: Mapping[int, int] = field(default_factory=dict)
    # These dimensions are then doubled, and others of the same extent are not.
    doubled: tuple[Axis, ...] = ()
    # By position.
    options: Mapping[int, Any] = field(default_factory=dict)
    edits: tuple[ValueEdit, ...] = ()
    # If it is not 0, the arguments are those that `pasting` writes out with this limit.
    pasted: int = 0

    def __or__(self, other: "Variant") -> "Variant":
        """Return the variant that makes both sets of changes. Where they disagree, the second decides."""
        return Variant(
            dict(sorted({**self.sizes, **other.sizes}.items())),
            other.doubled or self.doubled,
            dict(sorted({**self.options, **other.options}.items())),
            other.edits or self.edits,
        )

    def simpler(self) -> Iterator["Variant"]:
        """Yield the variants that make one change less."""
        for edit in self.edits:
            yield replace(self, edits=tuple(one for one in self.edits if one != edit))
        if self.doubled:
            yield replace(self, doubled=())
        yield from map(self.without_option, self.options)
        for extent in self.sizes:
            yield replace(self, sizes={old: new for old, new in self.sizes.items() if old != extent})

    def without_option(self, position: int) -> "Variant":
        return replace(self, options={other: value for other, value in self.options.items() if other != position})


def shape_of(case: Case, index: int, variant: Variant) -> tuple[int, ...]:
    """Return the shape that an input has in a variant."""
    tensor = case.inputs[index].original
    if tensor.numel() == 1:
        return tuple(tensor.shape)
    moved = (variant.sizes.get(extent, extent) for extent in tensor.shape)
    return tuple(extent * (2 if (index, dim) in variant.doubled else 1) for dim, extent in enumerate(moved))


def element_count(case: Case, variant: Variant) -> int:
    """Return how many elements the inputs have in a variant."""
    return sum(torch.Size(shape_of(case, index, variant)).numel() for index in range(len(case.inputs)))


def derived_case(case: Case, variant: Variant) -> Case:
    """Return the call that a variant stands for."""
    twins = {id(given.original): _tensor(case, index, variant) for index, given in enumerate(case.inputs)}

    def moved(value: Any) -> Any:
        if type(value) is int and value > LARGEST_DIMENSION:
            return variant.sizes.get(value, value)
        if type(value) in (tuple, list, torch.Size) and all(type(entry) is int for entry in value):
            return type(value)(map(moved, value))
        return twins.get(id(value), value)

    arguments = []
    for position, (argument, (leaves, structure)) in enumerate(zip(case.arguments, case.parts, strict=True)):
        if position in variant.options:
            argument = variant.options[position]
            if isinstance(argument, NewTensor):
                argument = argument.made(tuple(variant.sizes.get(one, one) for one in argument.shape), position)
        elif (entries := list(map(moved, leaves))) and any(a is not b for a, b in zip(entries, leaves, strict=True)):
            argument = structure.fill(iter(entries))
        arguments.append(argument)
    derived = replace(case, arguments=tuple(arguments), recorded_results=None, is_derived=True)
    if variant.pasted:
        derived = replace(derived, arguments=pasting.recipe(derived, variant.pasted).arguments)
    if case.direct is None:
        return derived
    direct = [twins[id(given.original)] for given in case.inputs if given.is_direct]
    return replace(derived, direct=frozenset(map(id, (*direct, *filter(is_tensor, derived.arguments)))))


def _tensor(case: Case, index: int, variant: Variant) -> Tensor:
    original, shape = case.inputs[index].original, shape_of(case, index, variant)
    edits = [edit for edit in variant.edits if edit.target == index]
    if not resizing.is_replaceable(case.inputs[index]) or not original.numel():
        return original
    is_resized = shape != original.shape or (bool(variant.sizes) and resizing.is_integer(original))
    if not is_resized and not edits:
        return original
    values = original.detach().cpu()
    if is_resized:
        values = resizing.resized(original, shape, variant.sizes, resizing.all_extents(case), seed=index)
    for edit in edits:
        values = edit.applied(values)
    values = values.to(original.device)
    if isinstance(original, Parameter):
        return Parameter(values, original.requires_grad)
    return values.requires_grad_(original.requires_grad)


def repeats_an_index(case: Case, variant: Variant) -> bool:
    """Return whether a variant has an index twice where the first call had none twice."""
    distinct = [index for index, given in enumerate(case.inputs) if resizing.are_distinct(given.original)]
    changed = [index for index in distinct if all(edit.target != index for edit in variant.edits)]
    return not all(resizing.are_distinct(_tensor(case, index, variant)) for index in changed)


def describe_values(case: Case, variant: Variant) -> str:
    """Describe the changes that a call's shapes and options do not show."""
    words = [edit.change.value.format(name=case.inputs[edit.target].name, number=edit.number) for edit in variant.edits]
    return joined(words) if words else ""


def describe(case: Case, variant: Variant) -> str:
    """Describe all the changes, as in "reduction='none' and a size of 33 in `x.shape[0]`"."""
    words = [_option(case.names[position], value) for position, value in variant.options.items()]
    words += [f"a size of {new} in {_dimension(case, old)}" for old, new in variant.sizes.items() if new != old]
    if variant.doubled:
        axes = [f"`{case.inputs[index].name}.shape[{dim}]`" for index, dim in variant.doubled]
        words.append(f"twice the size in {joined(axes)}")
    words += filter(None, [describe_values(case, variant)])
    return joined(words) if words else "the same arguments"


def _dimension(case: Case, extent: int) -> str:
    places = ((given.name, dim, size) for given in case.inputs for dim, size in enumerate(given.original.shape))
    return next(f"`{name}.shape[{dim}]`" for name, dim, size in places if size == extent)


def _option(name: str, value: Any) -> str:
    if isinstance(value, NewTensor):
        return f"a tensor for `{name}`"
    return f"{name}={value}" if isinstance(value, Enum) else f"{name}={value!r:.24}"
