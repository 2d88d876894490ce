"""Write a call as Python that makes it again."""

import re
from enum import Enum
from typing import Any, NamedTuple

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import PLAIN, is_inexact, is_tensor
from autograd_lint.trials.case import Case
from autograd_lint.trials.data.values import is_ordinary
from autograd_lint.trials.isolation.ambient_state import RandomState

_LITERALS = (bool, int, float, str, type(None), torch.dtype)
# A tensor of more elements is written out only if random ones do not show the fault.
LIMITS = (16, 256)


class Recipe(NamedTuple):
    """Lines of Python that make the arguments of a call."""

    lines: list[str]
    # What they give.
    arguments: tuple[Any, ...]


def recipe(case: Case, longest: int) -> Recipe:
    """Write a call as Python, with random values for tensors above `longest` elements, which may hide its fault."""
    lines, texts, namespace = ["torch.manual_seed(0)"], [], dict[str, Any](torch=torch)
    for name, argument in zip(case.names, case.arguments, strict=True):
        variable, text = re.sub(r"\W+", "_", name).strip("_"), _written(argument, longest)
        if text is None:
            namespace[variable] = argument
            lines.append(f"# {variable}: {argument if isinstance(argument, Enum) else 'as in the given call'}")
        elif type(argument) not in _LITERALS:
            lines.append(f"{variable} = {text}")
        texts.append(str(text) if type(argument) in _LITERALS else variable)
    count = len(texts) - len(case.keywords)
    call = [f"inputs = ({', '.join(texts[:count])}{',' if count == 1 else ''})"]
    if case.keywords:
        entries = (f"{name!r}: {text}" for name, text in zip(case.keywords, texts[count:], strict=True))
        call.append(f"kwargs = {{{', '.join(entries)}}}")
    state = RandomState(case.ambient.devices)
    try:
        exec("\n".join(lines).replace("torch.manual_seed", "torch.default_generator.manual_seed"), namespace)
    finally:
        state.restore()
    if not any("torch.rand" in line for line in lines):
        del lines[0]
    return Recipe([*lines, *call], tuple(eval(text, namespace) for text in texts))


def _written(value: Any, longest: int) -> str | None:
    if is_tensor(value):
        return _tensor(value, longest) if type(value) in PLAIN and is_ordinary(value) else None
    if type(value) in _LITERALS:
        return repr(value) if isinstance(value, str) else _numbers(value)
    if type(value) in (list, tuple):
        entries = [_written(entry, longest) for entry in value]
        if None not in entries:
            text = ", ".join(map(str, entries))
            return f"[{text}]" if type(value) is list else f"({text}{',' if len(entries) == 1 else ''})"
    return None


def _numbers(value: object) -> str:
    return re.sub(r"\b(inf|nan)\b", r"torch.\1", repr(value))


def _tensor(tensor: Tensor, longest: int) -> str:
    shape, values = tuple(tensor.shape), tensor.detach().cpu()
    dtype = "" if tensor.dtype in (torch.float32, torch.int64, torch.bool) else f", dtype={tensor.dtype}"
    if 0 < tensor.numel() <= longest and (longest == LIMITS[-1] or not tensor.requires_grad):
        text = f"torch.tensor({_numbers(values.tolist())}{dtype})"
    elif tensor.dtype is torch.bool:
        text = f"(torch.rand({shape}) < {float(values.float().mean()):.2f})"
    elif is_inexact(tensor):
        is_positive = not tensor.is_complex() and bool((values >= 0).all())
        text = f"torch.{'rand' if is_positive else 'randn'}({shape}{dtype})"
    else:
        low, high = (int(values.min()), int(values.max())) if tensor.numel() else (0, 0)
        text = f"torch.randint({low}, {high + 1}, {shape}{dtype})"
    if tensor.device.type != "cpu":
        text += f'.to("{tensor.device}")'
    return f"{text}.requires_grad_()" if tensor.requires_grad else text
