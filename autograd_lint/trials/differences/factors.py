"""Name the size or the argument that a gradient's wrong factor is equal to."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.trials.case import Case
from autograd_lint.trials.data.values import is_ordinary

_TOLERANCE = 1e-3


def named_arguments(case: Case) -> dict[str, Any]:
    """Return the numbers and the ordinary tensors of a call, by name."""
    numbers = {name: one for name, one in zip(case.names, case.arguments, strict=True) if type(one) in (int, float)}
    return numbers | {given.name: given.values for given in case.inputs if is_ordinary(given.original)}


def factor_note(factor: float, name: str, arguments: Mapping[str, Any]) -> str:
    """Return a clause such as ", and 3 is `x.shape[0]`", or nothing if the factor equals nothing.

    `name` is the input whose gradient it is. Its sizes are the likeliest.
    """
    size = abs(factor)
    for value in (size, 1 / size):
        meanings = [text for text, other in _quantities(name, arguments) if _is_close(value, other)]
        if meanings:
            return f", and {value:.4g} is {' or '.join(list(dict.fromkeys(meanings))[:2])}"
    return ""


def _is_close(value: float, other: float) -> bool:
    # Near 1, what must match is the distance from 1.
    return abs(value - other) <= _TOLERANCE * min(value, 10 * abs(value - 1))


def _quantities(name: str, arguments: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    numbers = {}
    for key, value in arguments.items():
        if not is_tensor(value) or (value.numel() == 1 and not value.is_complex()):
            numbers[key] = float(value)
    yield from ((f"the value of `{key}`", abs(value)) for key, value in numbers.items())
    # A size that several tensors share is named once.
    sizes: dict[int, str] = {}
    for key, tensor in sorted(arguments.items(), key=lambda item: item[0] != name):
        if is_tensor(tensor):
            for dim, extent in enumerate(tensor.shape):
                sizes.setdefault(extent, f"{key}.shape[{dim}]")
            sizes.setdefault(tensor.numel(), f"{key}.numel()")
            if tensor.dim() > 2:
                sizes.setdefault(tensor.shape[:-1].numel(), f"{key}.shape[:-1].numel()")
                sizes.setdefault(tensor.shape[1:].numel(), f"{key}[0].numel()")
    yield from ((f"`{text}`", size) for size, text in sizes.items())
    for key, value in numbers.items():
        yield f"`1 - {key}`", 1 - value
        yield f"`{key} ** 2`", value * value
    for size, text in sizes.items():
        if size > 4:
            yield f"the square root of `{text}`", math.sqrt(size)
            yield f"`n / (n - 1)` for `n = {text}`", size / (size - 1)
