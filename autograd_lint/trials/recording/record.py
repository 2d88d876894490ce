"""Writing one real call to its record: the arguments before forward runs, and the results as they come."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.tensors.structure import flatten
from autograd_lint.torch_compat.internals import version
from autograd_lint.trials.case import Case, RecordedResults
from autograd_lint.trials.data.holders import open_holder
from autograd_lint.trials.data.results import excerpt
from autograd_lint.trials.data.values import as_bits, is_ordinary, on_host, own_values
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.isolation.ambient_state import AmbientState
from autograd_lint.trials.reporting import overwrites
from autograd_lint.trials.serialization.pickling import RecordTooLarge
from autograd_lint.trials.serialization.records import append_results, write_case
from autograd_lint.trials.serialization.tensors import digest, stored_size
from autograd_lint.trials.worker.environment import Environment
from autograd_lint.trials.worker.supervision import RecordFile

# Excerpts are small, and are written even when the budget has just run out.
_EXCERPT_BYTES = 2**24


@dataclass(frozen=True)
class Invocation:
    """A call in the terms of its author, which can differ from how autograd sees it."""

    function: Callable[..., Any]
    arguments: Sequence[Any]
    names: Sequence[str]
    # The arguments as autograd sees them: flat, and in the order of backward's results.
    seen: Sequence[Any]
    # backward's parameter for each of the entries that forward returns.
    grad_output_names: Mapping[int, str]
    rules: frozenset[str]
    # The positions of the arguments that the caller makes contiguous. It reads source, so only the worker calls it.
    kept_dense: Callable[[], frozenset[int]]
    reference: Callable[..., Any] | None = None


class RecordWriter:
    """The record of a call that is under way. Between its steps it holds none of the program's objects."""

    def __init__(self, invocation: Invocation, path: Path, room: int, environment: Environment) -> None:
        """Write the call's case. Raise RecordTooLarge if that takes more than `room` bytes."""
        seen, arguments = invocation.seen, tuple(invocation.arguments)
        devices = {leaf.device for leaf in flatten(arguments, open_holder)[0] if is_tensor(leaf)}
        case = Case(
            invocation.function,
            arguments,
            invocation.names,
            AmbientState(devices),
            direct=frozenset(id(argument) for argument in seen if is_tensor(argument)),
            recorded_results=RecordedResults(),
            rules=invocation.rules,
            reference=invocation.reference,
        )
        if sum(stored_size(given.original) for given in case.inputs) > room:
            raise RecordTooLarge
        try:
            with path.open("xb") as file:
                sources = write_case(file, case, room, kept_dense=invocation.kept_dense)
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        self.file = RecordFile(path, environment, sources, case.describe())
        self._devices, self._grad_output_names = case.ambient.devices, invocation.grad_output_names
        # A collective may still be filling a buffer, so there only a replay can show who wrote to it.
        self._sees_writes = not case.ambient.is_distributed
        # By id: the number, name and position of each input.
        self._inputs = {id(one.original): (n, one.name, one.position) for n, one in enumerate(case.inputs)}
        self._seen = [(id(one), one.shape) if is_tensor(one) and not one.is_nested else None for one in seen]
        self._before = [self._contents(one) if is_tensor(one) and one.requires_grad else None for one in seen]
        # For each entry that forward returned, its number among the tensors of the result.
        self._output_numbers: list[int | None] = []
        self._incoming: list[tuple[int, Tensor, tuple[str, int | None] | None]] = []
        self._has_backward = self._awaits_gradients = False
        self._started = time.perf_counter()

    def after_forward(self, seen: Sequence[Any], output: Any, dirty: Collection[int]) -> Fault | None:
        """Add forward's results, and report an input that it overwrote. `dirty` has the ids of those it declared."""
        tensors = list(filter(is_tensor, flatten(output, open_holder)[0]))
        outputs = {number: on_host(excerpt(own_values(one))) for number, one in enumerate(tensors) if is_ordinary(one)}
        self.file.seconds = time.perf_counter() - self._started
        start = 0
        for entry in output if isinstance(output, tuple) else (output,):
            self._output_numbers.append(start if is_tensor(entry) else None)
            start += sum(map(is_tensor, flatten(entry, open_holder)[0]))
        numbered = [(number, self._grad_output_names.get(entry)) for entry, number in enumerate(self._output_numbers)]
        names = {number: name for number, name in numbered if number is not None and name}
        self._append(_EXCERPT_BYTES, outputs=outputs, grad_output_names=names)
        for argument, before in zip(seen, self._before, strict=True):
            if id(argument) in self._inputs and id(argument) not in dirty and self._is_overwritten(argument, before):
                _, name, position = self._inputs[id(argument)]
                return self._in_this_call(overwrites.of_input(name, position, _is_unseen(argument, before)))
        return None

    def before_backward(self, incoming: Sequence[Any], room: int, *, may_hold: bool) -> None:
        """Add the gradients of the first pass. `may_hold` says that they live until backward ends in any case."""
        if self._has_backward:
            return
        self._has_backward = True
        self._append(_EXCERPT_BYTES, backward_ambient=AmbientState(self._devices))
        given = [(entry, one) for entry, one in enumerate(incoming[: len(self._output_numbers)]) if is_tensor(one)]
        if all(is_ordinary(gradient) for _, gradient in given):
            numbered = [(self._output_numbers[entry], own_values(gradient)) for entry, gradient in given]
            used = {number: values for number, values in numbered if number is not None and as_bits(values).any()}
            self._awaits_gradients = self._append(room, grad_outputs=used)
            self._incoming = [(entry, one, self._contents(one)) for entry, one in given] if may_hold else []
        self._started = time.perf_counter()

    def after_backward(self, results: Sequence[Any]) -> Fault | None:
        """Add backward's results, which are none if it raised, and report a gradient that it overwrote."""
        incoming, self._incoming = self._incoming, []
        if self._awaits_gradients:
            self._awaits_gradients, gradients = False, {}
            for seen, result in zip(self._seen, results, strict=False):
                # The engine sums the gradients of a tensor that is passed twice, and one that was broadcast.
                is_final = seen and self._seen.count(seen) == 1 and is_tensor(result) and result.shape == seen[1]
                if seen and is_final and seen[0] in self._inputs and is_ordinary(result):
                    gradients[self._inputs[seen[0]][0]] = on_host(excerpt(own_values(result)))
            self.file.seconds += time.perf_counter() - self._started
            self._append(_EXCERPT_BYTES, gradients=gradients)
        for entry, gradient, before in incoming:
            if self._is_overwritten(gradient, before):
                name = self._grad_output_names.get(entry)
                described = f"the incoming gradient `{name}`" if name else "the incoming gradient"
                return self._in_this_call(overwrites.of_grad_output(described, _is_unseen(gradient, before)))
        return None

    def _append(self, room: int, **results: Any) -> bool:
        with suppress(RecordTooLarge, OSError):
            append_results(self.file.path, room, **results)
            return True
        return False

    def _in_this_call(self, fault: Fault) -> Fault:
        return replace(fault, call=self.file.description)

    def _contents(self, tensor: Tensor) -> tuple[str, int | None] | None:
        # Another process may be training a tensor in shared memory too.
        if not (self._sees_writes and is_ordinary(tensor)) or (tensor.device.type == "cpu" and tensor.is_shared()):
            return None
        return digest(tensor), version(tensor)

    def _is_overwritten(self, tensor: Tensor, before: tuple[str, int | None] | None) -> bool:
        return before is not None and (now := self._contents(tensor)) is not None and now[0] != before[0]


def _is_unseen(tensor: Tensor, before: tuple[str, int | None] | None) -> bool:
    """Return whether a write has left the version counter as it was."""
    return before is not None and version(tensor) == before[1]
