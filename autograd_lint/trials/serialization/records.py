"""A call as a file: its case first, and then whatever the real call went on to give and to be given."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import PLAIN
from autograd_lint.torch_compat.dispatch import functions_of_operator
from autograd_lint.trials.case import Case, RecordedResults
from autograd_lint.trials.data.strides import overlaps
from autograd_lint.trials.data.values import is_ordinary
from autograd_lint.trials.errors import Refused
from autograd_lint.trials.sandbox.audit import reporting_refusals
from autograd_lint.trials.serialization import missing, pickling

# These fields of a case hold ids, which mean nothing in another process, or are stored apart.
_NOT_STORED = frozenset({"function", "direct", "recorded_results"})


@dataclass(frozen=True)
class _StoredCase:
    fields: dict[str, Any]
    direct: list[Tensor] | None
    non_leaves: list[Tensor]
    is_real: bool
    kept_dense: Callable[[], frozenset[int]] | None


def write_case(
    file: IO[bytes],
    case: Case,
    limit: int,
    *,
    kept_dense: Callable[[], frozenset[int]] | None = None,
    sampled_above: int | None = None,
) -> frozenset[str]:
    """Write a case in at most `limit` bytes, and return the source files that it leads to.

    `kept_dense` gives the case's field of that name. It reads source, so it is left for the worker to call.
    """
    tensors = [given.original for given in case.inputs]
    stored = _StoredCase(
        {field.name: getattr(case, field.name) for field in fields(case) if field.name not in _NOT_STORED},
        None if case.direct is None else [tensor for tensor in tensors if id(tensor) in case.direct],
        [tensor for tensor in tensors if type(tensor) in PLAIN and not tensor.is_leaf],
        case.recorded_results is not None,
        kept_dense,
    )
    return frozenset(
        pickling.dump(
            file,
            case.function,
            stored,
            limit,
            package=_package_of(case.function),
            inputs=set(map(id, tensors)),
            sampled_above=sampled_above,
        )
    )


def append_results(path: Path, limit: int, **results: Any) -> None:
    """Add fields of the case's `RecordedResults`, or its `grad_output_names`, to a record, if they fit."""
    with path.open("r+b") as file:
        end = file.seek(0, 2)
        tensors = [one for value in results.values() if isinstance(value, dict) for one in value.values()]
        try:
            pickling.dump(file, None, results, limit, inputs=set(map(id, tensors)))
        except BaseException:
            file.truncate(end)
            raise


@contextmanager
def loaded_case(file: IO[bytes], revision: pickling.Revision | None = None) -> Iterator[Case]:
    """Build a case again. Within the block, the user's modules have the state that they had at the call."""
    missing.reasons.clear()
    with ExitStack() as undo:
        try:
            # What an import is refused is that statement's loss, and not the call's.
            with reporting_refusals(lambda reason: None):
                function, stored = pickling.load(file, undo, revision)
        except Exception as error:
            reason = next(iter(missing.reasons), f"the worker process could not load it ({missing.describe(error)})")
            raise Refused(reason) from error
        for tensor in stored.non_leaves:
            _give_history(tensor)
        case = Case(
            function, **stored.fields, direct=None if stored.direct is None else frozenset(map(id, stored.direct))
        )
        if stored.kept_dense is not None:
            case = replace(case, kept_dense=stored.kept_dense())
        yield _with_results(case, file, undo) if stored.is_real else case


def roots_of(case: Case) -> Sequence[object]:
    """Return the objects, other than its inputs, through which a case reaches state that a replay could change."""
    tensors = {id(given.original) for given in case.inputs if not given.is_captured}
    leaves = [leaf for leaves, _ in case.parts for leaf in leaves if id(leaf) not in tensors]
    return [case.function, case.reference, *leaves]


def _with_results(case: Case, file: IO[bytes], undo: ExitStack) -> Case:
    results: dict[str, Any] = {}
    # The program may have been killed in the middle of the last part.
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            results |= pickling.load(file, undo)[1]
    names = results.pop("grad_output_names", case.grad_output_names)
    recorded_results = RecordedResults(**results)
    if recorded_results.grad_outputs is not None:
        recorded_results.grad_outputs = {
            number: values.contiguous() for number, values in recorded_results.grad_outputs.items()
        }
    return replace(case, recorded_results=recorded_results, grad_output_names=names)


def _give_history(tensor: Tensor) -> None:
    """A gradient that backward leaves in `.grad` reaches a leaf's owner, and is lost on any other tensor."""
    if is_ordinary(tensor) and not overlaps(tensor.shape, tensor.stride()):
        with torch.enable_grad():
            leaf = tensor.detach().clone().requires_grad_()
            tensor.requires_grad_(False).copy_(leaf)


def _package_of(function: Any) -> str:
    inner = getattr(function, "func", function)
    owner = next(iter(functions_of_operator(inner)), getattr(inner, "__self__", inner))
    return str(getattr(owner, "__module__", "")).partition(".")[0]
