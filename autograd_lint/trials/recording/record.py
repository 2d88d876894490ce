"""One real call, kept in host memory: its arguments, its conditions, and what it gave and was given."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.tensors.structure import Structure, flatten
from autograd_lint.torch_compat.internals import version
from autograd_lint.trials import overwrites
from autograd_lint.trials.case import Case, Witness, describe_call
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.holders import open_holder
from autograd_lint.trials.isolation.conditions import Conditions
from autograd_lint.trials.results import excerpt
from autograd_lint.trials.snapshots import Snapshot, footprint
from autograd_lint.trials.values import is_ordinary, on_host, own_values, same_values


@dataclass(frozen=True)
class Invocation:
    """How to make a call again, in the terms of its author. It holds none of the call's tensors."""

    function: Callable[..., Any]
    # The class or operator, from which the state that it can reach is found.
    owner: object
    names: Sequence[str]
    # backward's parameter for each of the entries that forward returns.
    incoming_names: Mapping[int, str]
    rules: frozenset[str]
    # It reads source, so it is asked only for a replay.
    kept_dense: Callable[[], frozenset[int]]


class Draft:
    """The arguments of a call, taken apart, to see whether a record of them is affordable."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.arguments = arguments
        self.parts = [flatten(argument, open_holder) for argument in arguments]
        # In the order of a case's inputs.
        self.tensors = {id(leaf): leaf for leaves, _ in self.parts for leaf in leaves if is_tensor(leaf)}
        self.size = sum(map(footprint, self.tensors.values()))


class Record:
    def __init__(self, invocation: Invocation, draft: Draft, seen: Sequence[Any]) -> None:
        """`seen` are the arguments as autograd sees them: flat, and in the order of backward's results."""
        self._invocation = invocation
        self._snapshots = {key: Snapshot(tensor) for key, tensor in draft.tensors.items()}
        self._parts: list[tuple[list[Any], Structure]] = [
            ([self._snapshots[id(leaf)] if is_tensor(leaf) else _as_it_is(leaf) for leaf in leaves], structure)
            for leaves, structure in draft.parts
        ]
        self._seen_ids = [id(argument) if is_tensor(argument) else None for argument in seen]
        self._versions = [_version(argument) for argument in seen]
        self._shapes = [argument.shape if is_tensor(argument) else None for argument in seen]
        self.conditions = Conditions(tensor.device for tensor in draft.tensors.values())
        self._description = describe_call(invocation.names, draft.arguments, self.conditions)
        self._witness = Witness()
        # For each entry that forward returned, its number among the tensors of the result.
        self._output_numbers: list[int | None] = []
        self._incoming: list[tuple[int, Tensor, Tensor, int | None]] = []
        self._awaits_results = False
        self.size = draft.size
        self.seconds = 0.0
        self._started = time.perf_counter()

    @property
    def roots(self) -> list[object]:
        leaves = [leaf for leaves, _ in self._parts for leaf in leaves if not isinstance(leaf, Snapshot)]
        return [self._invocation.owner, *leaves]

    def after_forward(self, seen: Sequence[Any], output: Any, dirty: Collection[int]) -> Fault | None:
        """`dirty` has the ids of the inputs whose edit is declared."""
        self.seconds = time.perf_counter() - self._started
        tensors = list(filter(is_tensor, flatten(output, open_holder)[0]))
        for number, tensor in enumerate(tensors):
            if is_ordinary(tensor):
                self._witness.outputs[number] = on_host(excerpt(own_values(tensor)))
        start = 0
        for entry in output if isinstance(output, tuple) else (output,):
            self._output_numbers.append(start if is_tensor(entry) else None)
            start += sum(map(is_tensor, flatten(entry, open_holder)[0]))
        for argument, earlier in zip(seen, self._versions, strict=True):
            if id(argument) in self._snapshots and argument.requires_grad and id(argument) not in dirty:  # noqa: SIM102
                if _is_overwritten(argument, self._snapshots[id(argument)].values):
                    return self._overwritten_input(id(argument), unseen=_version(argument) == earlier)
        return None

    def _overwritten_input(self, key: int, *, unseen: bool) -> Fault:
        places = [
            (path, position)
            for position, (leaves, structure) in enumerate(self._parts)
            for leaf, path in zip(leaves, structure.paths(self._invocation.names[position]), strict=True)
            if leaf is self._snapshots[key]
        ]
        return replace(overwrites.of_input(*places[0], unseen), call=self._description)

    def before_backward(self, incoming: Sequence[Any], *, may_hold: bool) -> None:
        """Of the first pass only. `may_hold`: the gradients live until backward ends, whatever it does."""
        if self._witness.backward_conditions is not None:
            return
        self._witness.backward_conditions = Conditions(self.conditions.devices)
        self._started = time.perf_counter()
        given = [(entry, one) for entry, one in enumerate(incoming[: len(self._output_numbers)]) if is_tensor(one)]
        if not all(is_ordinary(gradient) for _, gradient in given):
            return
        self._witness.incoming = {}
        for entry, gradient in given:
            values = on_host(own_values(gradient))
            if (number := self._output_numbers[entry]) is not None and values.any():
                self._witness.incoming[number] = values
                self.size += footprint(values)
            if may_hold:
                self._incoming.append((entry, gradient, values, _version(gradient)))
        self._awaits_results = True

    def after_backward(self, results: Sequence[Any]) -> Fault | None:
        """With no results, if it raised."""
        incoming, self._incoming = self._incoming, []
        if self._awaits_results:
            self._awaits_results = False
            self.seconds += time.perf_counter() - self._started
            numbers = {key: number for number, key in enumerate(self._snapshots)}
            for key, shape, result in zip(self._seen_ids, self._shapes, results, strict=False):
                # The engine sums the gradients of a tensor that is passed twice, and one that was broadcast.
                is_final = is_tensor(result) and self._seen_ids.count(key) == 1 and result.shape == shape
                if is_final and key in numbers and is_ordinary(result):
                    self._witness.gradients[numbers[key]] = on_host(excerpt(own_values(result)))
        for entry, gradient, before, earlier in incoming:
            if _is_overwritten(gradient, before):
                name = self._invocation.incoming_names.get(entry)
                described = f"the incoming gradient `{name}`" if name else "the incoming gradient"
                return replace(overwrites.of_incoming(described, _version(gradient) == earlier), call=self._description)
        return None

    def case(self) -> Case:
        invocation = self._invocation
        tensors = {key: snapshot.restore() for key, snapshot in self._snapshots.items()}
        restored = {id(snapshot): tensors[key] for key, snapshot in self._snapshots.items()}
        numbers = enumerate(self._output_numbers)
        names = {number: invocation.incoming_names.get(entry, "") for entry, number in numbers if number is not None}
        return Case(
            invocation.function,
            tuple(shape.fill(restored.get(id(leaf), leaf) for leaf in leaves) for leaves, shape in self._parts),
            invocation.names,
            self.conditions,
            direct=frozenset(id(tensors[key]) for key in self._seen_ids if key in tensors),
            former_ids={id(tensor): key for key, tensor in tensors.items()},
            witness=self._witness,
            kept_dense=invocation.kept_dense(),
            incoming_names={number: name for number, name in names.items() if name},
            rules=invocation.rules,
        )


def _as_it_is(value: Any) -> Any:
    """An argument without tensors, safe from what the program does to it later where that is cheap."""
    if type(value) is torch.Generator:
        return torch.Generator(value.device).set_state(value.get_state())
    return value.copy() if type(value) in (list, dict, set) else value


def _version(value: Any) -> int | None:
    return version(value) if is_tensor(value) else None


def _is_overwritten(tensor: Tensor, before: Tensor | None) -> bool:
    if before is None or not is_ordinary(tensor) or (tensor.shape, tensor.dtype) != (before.shape, before.dtype):
        return False
    # Another process may be training it too.
    if tensor.device.type == "cpu" and tensor.is_shared():
        return False
    return not same_values(own_values(tensor).cpu(), before)
