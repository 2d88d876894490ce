"""The function under check, as a map from vectors to a vector. Each run is on fresh copies of its inputs."""

import copy
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from autograd_lint.numeric.copies import Copies
from autograd_lint.numeric.values import Form, Unchecked, disguised, is_inexact, plain, vector
from autograd_lint.tensors.structure import Opened, flatten

_MOST_SEPARATE_OUTPUTS = 16
Layout = Callable[[Tensor], Tensor]


class BackwardFailed(Exception):
    """backward raised this exception's cause."""


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    names: Sequence[str]
    # Decides which objects are searched for tensors.
    opener: Callable[[object], Opened | None]
    # Entered around each run, with the copies that were made for it.
    surroundings: Callable[[list[Tensor]], AbstractContextManager[object]]
    # As for Function.apply: only top-level tensors are inputs. The others are copied all the same.
    top_level_only: bool = False
    # A name for each leaf of the result, where the user knows it in another structure.
    output_names: Callable[[], list[str]] | None = None


@dataclass(frozen=True)
class Input:
    name: str
    original: Tensor
    form: Form
    # Which argument it is, or is inside.
    position: int
    is_inside: bool


@dataclass(frozen=True)
class Output:
    name: str
    form: Form
    # Its number among the leaves of the result, and its places in the vector of all outputs.
    leaf: int
    span: slice


class _Run(NamedTuple):
    # For each input, the tensor to differentiate for, and the one that the function was given.
    leaves: list[Tensor]
    passed: list[Tensor]
    # The leaves of the result.
    results: list[Any]
    names: list[str]


class Subject:
    def __init__(self, call: Call, *, promote: bool) -> None:
        self.call, self._promote = call, promote
        self._arguments = [flatten(argument, call.opener) for argument in call.arguments]
        self.inputs = self._find_inputs()
        self.point = [vector(given.original) for given in self.inputs]
        self.trainable = [index for index, given in enumerate(self.inputs) if given.original.requires_grad]
        # Inputs that the function reaches by closure too. Their own data is swapped for the length of a run.
        self._borrowed: set[int] = set()
        if not any(self.inputs[index].form.size for index in self.trainable):
            raise Unchecked("no input is or holds a floating-point tensor, with elements, that requires grad")
        self.outputs = self._find_outputs()
        self.base = self.values()
        # Outputs are checked one at a time, so that a large one cannot hide a small one.
        self.parts = [(output.name, output.span) for output in self.outputs]
        if len(self.parts) > _MOST_SEPARATE_OUTPUTS:
            self.parts = [("output", slice(0, len(self.base)))]

    def moved(self, point: list[Tensor]) -> "Subject":
        twin = copy.copy(self)
        twin.point = point
        twin.base = twin.values()
        return twin

    def all_trainable(self) -> "Subject":
        """With every floating-point input requiring grad, which shows a gradient that went to the wrong one."""
        twin = copy.copy(self)
        twin.trainable = list(range(len(self.inputs)))
        return twin

    def values(self, index: int | None = None, shift: Tensor | None = None) -> Tensor:
        """The outputs, with one input shifted."""
        point = [at + shift if n == index and shift is not None else at for n, at in enumerate(self.point)]
        with self._run(point) as run:
            return torch.cat([vector(output) for output in self._checked(run.results)])

    def gradients(self, incoming: Tensor, layout: Layout | None = None, passes: int = 1) -> list[Tensor | None]:
        """What the last of several backward passes through one graph gives each input."""
        with self._run(self.point) as (leaves, passed, results, _):
            pairs = [pair for pair in zip(self._checked(results), self.outputs, strict=True) if pair[0].requires_grad]
            found: Sequence[Tensor | None] = [None] * len(self.trainable)
            for remaining in reversed(range(passes if pairs else 0)):
                seeds = [_seed(result, output, incoming, layout) for result, output in pairs]
                try:
                    found = torch.autograd.grad(
                        [result for result, _ in pairs],
                        [leaves[index] for index in self.trainable],
                        seeds,
                        retain_graph=remaining > 0,
                        allow_unused=True,
                    )
                except Unchecked:
                    raise
                except Exception as error:
                    raise BackwardFailed from error
            gradients = {n: vector(one) for n, one in zip(self.trainable, found, strict=True) if one is not None}
            # A backward may fill the `.grad` of a parameter itself, and return None for it.
            for index in set(self.trainable) - gradients.keys() - self._borrowed if self.call.top_level_only else ():
                filled = [one for one in (leaves[index].grad, passed[index].grad) if one is not None]
                if filled and self.inputs[index].original.is_leaf:
                    gradients[index] = vector(filled[0])
        return [gradients.get(index) for index in range(len(self.inputs))]

    def misreads_promotion(self, incoming: Tensor) -> bool:
        """Whether the original dtypes give quite other results, as in a native kernel that never checks them."""
        if all(given.form.dtype == given.original.dtype for given in self.inputs):
            return False
        with suppress(Exception):  # Then the copies are all that can be checked.
            original = Subject(self.call, promote=False)
            results = ([one.base, *one.gradients(incoming)] for one in (self, original))
            return any(map(_far_apart, *results))
        return False

    def _find_inputs(self) -> list[Input]:
        # A tensor that is passed twice stays one tensor.
        found: dict[int, Input] = {}
        for position, (leaves, structure) in enumerate(self._arguments):
            if structure.is_leaf or not self.call.top_level_only:
                for leaf, path in zip(leaves, structure.paths(self.call.names[position]), strict=True):
                    if is_inexact(leaf) and id(leaf) not in found:
                        name = re.sub(r"\._(?:parameters|buffers|modules)\['(\w+)'\]", r".\1", path)
                        form = Form(leaf, promote=self._promote)
                        found[id(leaf)] = Input(name, leaf, form, position, not structure.is_leaf)
        return list(found.values())

    def _find_outputs(self) -> list[Output]:
        with self._run(self.point) as (_, _, results, names):
            inexact = [leaf for leaf, result in enumerate(results) if is_inexact(result) and result.shape.numel()]
            # As in torch's gradcheck, an output without history is taken as meant, unless none has any.
            chosen = [leaf for leaf in inexact if results[leaf].requires_grad] or inexact
            reached = _leaves_behind([results[leaf] for leaf in chosen])
            forms = [Form(results[leaf]) for leaf in chosen]
        self._borrowed = {index for index in self.trainable if id(self.inputs[index].original) in reached}
        if any(self.inputs[index].form.dtype != self.inputs[index].original.dtype for index in self._borrowed):
            raise Unchecked("an input that the function reaches by closure cannot be promoted")
        if not chosen:
            raise Unchecked("no output is or holds a floating-point tensor with elements")
        self.has_history = results[chosen[0]].requires_grad
        outputs, start = [], 0
        for leaf, form in zip(chosen, forms, strict=True):
            outputs.append(Output(names[leaf], form, leaf, slice(start, start + form.size)))
            start += form.size
        return outputs

    def _checked(self, results: list[Any]) -> list[Tensor]:
        for output in self.outputs:
            result = results[output.leaf] if output.leaf < len(results) else None
            if not isinstance(result, Tensor) or result.shape != output.form.shape:
                raise Unchecked(f"the shape of `{output.name}` changes when the inputs move a little")
        return [results[output.leaf] for output in self.outputs]

    @contextmanager
    def _run(self, point: list[Tensor]) -> Iterator[_Run]:
        lent = {index: self.inputs[index].original.data for index in self._borrowed}
        try:
            with torch.enable_grad():
                leaves, copies = [], Copies(promote=self._promote)
                for index, (given, flat) in enumerate(zip(self.inputs, point, strict=True)):
                    if index in lent:
                        given.original.data = given.form.tensor(flat)
                        leaf = copies.made[id(given.original)] = given.original
                    else:
                        leaf = copies.stand_in(given.original, given.form.tensor(flat), index in self.trainable)
                    leaves.append(leaf)
                arguments = [structure.fill(map(copies.of, values)) for values, structure in self._arguments]
                with self.call.surroundings([*leaves, *copies.made.values()]):
                    results, structure = flatten(self.call.function(*arguments), self.call.opener)
                    names = self.call.output_names() if self.call.output_names else structure.paths("output")
                    yield _Run(leaves, [copies.of(given.original) for given in self.inputs], results, names)
                copies.refuse_written_attributes()
        finally:
            for index, data in lent.items():
                self.inputs[index].original.data = data


def warm_up(call: Call) -> None:
    """Run it once in the original dtypes, or a cache that it fills on first use would be left holding float64."""
    with suppress(Exception):  # The check itself will meet the same trouble, and say so.
        subject = Subject(call, promote=False)
        subject.gradients(torch.ones_like(subject.base))


def _far_apart(first: Tensor | None, second: Tensor | None) -> bool:
    """By more than half precision explains."""
    if first is None or second is None:
        return False
    first, second = first.nan_to_num(0, 0, 0), second.nan_to_num(0, 0, 0)
    return bool((first - second).norm() > 0.1 * second.norm())


def _seed(result: Tensor, output: Output, incoming: Tensor, layout: Layout | None) -> Tensor:
    seed = output.form.tensor(incoming[output.span], contiguous=True)
    if result.layout is not torch.strided:
        return disguised(seed * (plain(result) != 0), result)
    seed = layout(seed) if layout else seed
    try:
        return disguised(seed, result)
    except Unchecked:  # A plain gradient is legal for any subclass.
        return seed


def _leaves_behind(results: list[Tensor]) -> set[int]:
    """The ids of the leaf tensors in the graph of these results."""
    leaves = {id(result) for result in results}
    waiting: list[Any] = [result.grad_fn for result in results]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            if type(node).__name__ == "AccumulateGrad":
                leaves.add(id(node.variable))
    return leaves
