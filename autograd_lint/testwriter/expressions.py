"""Python source for the arguments of a small call that is like a real one."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from autograd_lint import interpreter
from autograd_lint.tensors.predicates import PLAIN, is_inexact, is_tensor
from autograd_lint.testwriter.subjects import quoted
from autograd_lint.trials.case import Case
from autograd_lint.trials.data.results import excerpt
from autograd_lint.trials.data.values import is_ordinary
from autograd_lint.trials.serialization.names import is_framework, name_of

# A dimension up to this long is kept, and a constant of up to so many elements is written out.
_SHORT = 8
_MOST_ENTRIES = 32


class Unwritable(Exception):
    """An argument has no expression. The text names its type."""


def smaller_calls(case: Case) -> Iterator[list[str]]:
    """Yield the arguments of a recorded call as source, the smallest first, since forward may refuse small sizes."""
    shapes = [given.original.shape for given in case.inputs]
    long = {extent for shape in shapes for extent in shape if extent > _SHORT}
    # Offsets that end at a length are right only for that length.
    counters = [one.original for one in case.inputs if not is_inexact(one.original) and one.original.numel()]
    long -= {int(tensor.max()) for tensor in counters if is_ordinary(tensor)}
    leading = long - {shape[-1] for shape in shapes if len(shape) > 1}
    taken = {extent for shape in shapes for extent in shape}
    for extents, step in ((long, 1), (leading, 1), (long, 16), (set(), 1)):
        sizes = (size for size in range(max(3, step), 1000, step) if size not in taken)
        moves = {old: min(old, new) for old, new in zip(sorted(extents), sizes, strict=False)}
        yield [expression(argument, moves) for argument in case.arguments]


def expression(value: Any, moves: Mapping[int, int] = {}) -> str:
    """Return source for a value like this one, with each size in `moves` replaced, or raise Unwritable."""
    kind = type(value)
    if is_tensor(value) and kind in PLAIN and is_ordinary(value):
        return _tensor(value, moves)
    if kind is int:
        return str(moves.get(value, value))
    if kind is float and not math.isfinite(value):
        return f'float("{value}")'
    if kind in (bool, float, type(None), torch.dtype):
        return repr(value)
    if kind in (str, torch.device):
        return quoted(value) if kind is str else f'torch.device("{value}")'
    if kind in (list, tuple, torch.Size) and len(value) <= _MOST_ENTRIES:
        entries = ", ".join(expression(entry, moves) for entry in value)
        return f"[{entries}]" if kind is list else f"({entries}{',' * (len(value) == 1)})"
    if kind is dict and len(value) <= _MOST_ENTRIES:
        return "{" + ", ".join(f"{expression(key)}: {expression(one, moves)}" for key, one in value.items()) + "}"
    if callable(value) and getattr(torch, short_name := getattr(value, "__name__", ""), None) is value:
        return f"torch.{short_name}"
    if callable(value) and (name := name_of(value)) and name[0].startswith("torch.") and is_framework(name[0]):
        return ".".join(name)
    raise Unwritable(kind.__name__)


def _tensor(tensor: Tensor, moves: Mapping[int, int]) -> str:
    shape = [moves.get(extent, extent) for extent in tensor.shape]
    sizes, values = ", ".join(map(str, shape)) or "()", tensor.detach()
    is_usual = tensor.dtype in (torch.float32, torch.int64, torch.bool)
    # The interpreter keeps a program's CUDA tensors on the CPU, and the test must also run on a GPU.
    place = "cuda" if interpreter.is_installed() else tensor.device.type
    device = "" if place == "cpu" else f', device="{place}"'
    options = ("" if is_usual else f", dtype={tensor.dtype}") + device
    is_constant = not tensor.requires_grad and shape == list(tensor.shape) and 0 < tensor.numel() <= _SHORT
    if is_constant and not tensor.is_complex() and (is_inexact(tensor) or not moves):
        return f"torch.tensor({expression(_rounded(values.tolist()))}{options})"
    if not tensor.numel():
        text = f"torch.empty({sizes}{options})"
    elif tensor.dtype is torch.bool:
        return f"torch.rand({sizes}{options}) < {float(values.float().mean()):.2g}"
    elif not is_inexact(tensor):
        return _integers(values, tuple(shape), moves, options)
    else:
        text = _floats(values, sizes, options, device)
    if not tensor.requires_grad:
        return text
    is_one_call = text.count("(") == 1 + (not shape) and text.endswith(")")
    return f"{text[:-1]}, requires_grad=True)" if is_one_call else f"({text}).requires_grad_()"


def _rounded(values: Any) -> Any:
    if isinstance(values, list):
        return list(map(_rounded, values))
    return float(f"{values:.6g}") if isinstance(values, float) else values


def _integers(values: Tensor, shape: tuple[int, ...], moves: Mapping[int, int], options: str) -> str:
    low, high = int(values.min()), int(values.max())
    if values.dim() == 1 and (low, high) == (0, len(values) - 1) and len(torch.unique(values)) == len(values):
        return f"torch.randperm({shape[0]}{options})"
    # They may index any dimension that is longer.
    limit = min([high + 1, *(new for old, new in moves.items() if old > high)])
    if values.numel() <= _MOST_ENTRIES and shape == values.shape and limit > high:
        return f"torch.tensor({values.tolist()}{options})"
    # A negative index is a mark, such as -100 for a label to ignore.
    low = max(low, 0) if values.dtype is torch.int64 and high > 0 else low
    return f"torch.randint({min(low, limit - 1)}, {limit}, {shape}{options})"


def _floats(values: Tensor, sizes: str, options: str, device: str) -> str:
    """Return a random tensor that keeps the properties which a Function may rely on."""
    normal, uniform = f"torch.randn({sizes}{options})", f"torch.rand({sizes}{options})"
    if values.is_complex():
        return normal
    if values.dtype.itemsize == 1:
        return f"torch.randn({sizes}{device}).to({values.dtype})"
    sample = excerpt(values).float().cpu()
    sample = sample[sample.isfinite()]
    if len(sample) < 2:
        return f"{uniform} + 0.5" if bool((sample > 0).all()) else normal
    low, high, levels = float(sample.min()), float(sample.max()), torch.unique(sample).tolist()
    if levels in ([0, 1], [-1, 1]):
        return f"{normal}.sign()" if low else f"{uniform}.round()"
    if values.dim() and values.shape[-1] > 1:
        rows = values.reshape(-1, values.shape[-1])[:_MOST_ENTRIES].float()
        for name, shares in (("softmax", rows), ("log_softmax", rows.exp())):
            if bool((shares >= 0).all() and ((shares.sum(-1) - 1).abs() < 1e-2).all()) and len(levels) > 2:
                return f"{normal}.{name}(-1)"
    is_square = values.dim() > 1 and values.shape[-1] == values.shape[-2] > 1
    if is_square and len(levels) > 2 and torch.allclose(values, values.mT, rtol=1e-4, atol=1e-6):
        return f"(lambda a: a @ a.mT + torch.eye({sizes.rpartition(', ')[2]}{options}))({normal})"
    if len(levels) == 1:
        # A fresh bias or gain would hide many a wrong formula.
        return f"{uniform} + 0.5" if low > 0 else normal
    if low >= 0 and high <= 1:
        return uniform if low < 0.2 else f"{uniform} * {high - low:.2g} + {low:.2g}"
    if low > 0 or high < 0:
        near, far = sorted((low, high), key=abs)
        return f"{uniform} * {far - near:.2g} + {near:.2g}"
    if low >= -1 and high <= 1:
        return f"{normal}.tanh()"
    spread = float(sample.std())
    text = normal if 0.4 < spread < 2.5 else f"{normal} * {spread:.2g}"
    return f"({text}).abs()" if low == 0 else text
