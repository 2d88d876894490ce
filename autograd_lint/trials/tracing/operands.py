"""The value of an operand in a running frame. None of the user's code is run to find it."""

import ast
import inspect
import operator
from collections.abc import Callable
from enum import Enum, auto
from types import FrameType
from typing import Any, NamedTuple

import torch

from autograd_lint.tensors.predicates import PLAIN, is_tensor
from autograd_lint.trials.tracing.source import called_name

Constant = int | float | str
_UNKNOWN = object()
_COLLECTIONS = (tuple, list, set, frozenset, dict, torch.Size)
_MOST_CHOICES = 16
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, power: base**power if abs(power) <= 64 else _UNKNOWN,
    ast.LShift: lambda base, shift: base << shift if shift <= 64 else _UNKNOWN,
}


class Kind(Enum):
    """What an operand is."""

    PYTHON = auto()
    INTEGER_TENSOR = auto()
    FLOAT_TENSOR = auto()
    # The result of a call, as a rule a tensor.
    UNKNOWN = auto()


class OperandValue(NamedTuple):
    """An operand's kind, and its value if that is one number or string. A kernel's scalar is a tensor with a value."""

    kind: Kind
    value: Constant | None = None


def operand_of(node: ast.expr, frame: FrameType) -> OperandValue:
    """Return what an expression is in a frame."""
    return _described(_value(node, frame))


def constants_of(node: ast.expr, frame: FrameType) -> list[Constant]:
    """Return the number or string that an expression is, or those that it holds if it is a short collection."""
    value = _value(node, frame)
    entries = value if type(value) in _COLLECTIONS and len(value) <= _MOST_CHOICES else [value]
    constants = [operand.value for operand in map(_described, entries) if operand.value is not None]
    return sorted(constants, key=repr) if isinstance(value, set | frozenset) else constants


def _is_tritons(value: object, name: str) -> bool:
    return type(value).__name__ == name and type(value).__module__.startswith("triton.")


def _described(value: Any) -> OperandValue:
    if type(value) in (int, float, str):
        return OperandValue(Kind.PYTHON, value)
    if is_tensor(value):
        return OperandValue(Kind.FLOAT_TENSOR if value.dtype.is_floating_point else Kind.INTEGER_TENSOR)
    if _is_tritons(value, "tensor"):
        data = getattr(value.handle, "data", None)
        number = data.item() if data is not None and not value.shape and not value.dtype.is_ptr() else None
        return OperandValue(Kind.FLOAT_TENSOR if value.dtype.is_floating() else Kind.INTEGER_TENSOR, number)
    return OperandValue(Kind.UNKNOWN if value is _UNKNOWN else Kind.PYTHON)


def _value(node: ast.expr, frame: FrameType) -> Any:
    try:
        value = _evaluated(node, frame)
    except (ArithmeticError, LookupError, TypeError, ValueError, RuntimeError):
        return _UNKNOWN
    return value.value if _is_tritons(value, "constexpr") else value


def _evaluated(node: ast.expr, frame: FrameType) -> Any:
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        return frame.f_locals.get(node.id, frame.f_globals.get(node.id, _UNKNOWN))
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return [_value(entry, frame) for entry in node.elts]
    if isinstance(node, ast.Dict):
        return dict.fromkeys(_value(key, frame) for key in node.keys if key)
    if isinstance(node, ast.Attribute):
        return _attribute(_value(node.value, frame), node.attr)
    if isinstance(node, ast.Subscript):
        holder, key = _value(node.value, frame), _value(node.slice, frame)
        return holder[key] if type(holder) in _COLLECTIONS and type(key) in (int, str) else _UNKNOWN
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return -_number(node.operand, frame)
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return _OPERATORS[type(node.op)](_number(node.left, frame), _number(node.right, frame))
    return _result(node, frame) if isinstance(node, ast.Call) else _UNKNOWN


def _number(node: ast.expr, frame: FrameType) -> int | float:
    value = operand_of(node, frame).value
    if not isinstance(value, int | float):
        raise TypeError
    return value


def _attribute(holder: Any, name: str) -> Any:
    if is_tensor(holder):
        return getattr(holder, name) if type(holder) in PLAIN and name in ("shape", "ndim") else _UNKNOWN
    if isinstance(holder, Enum) and name == "value":
        return holder.value
    return inspect.getattr_static(holder, name, _UNKNOWN)


def _result(call: ast.Call, frame: FrameType) -> Any:
    name, arguments = called_name(call), [_value(argument, frame) for argument in call.args]
    if isinstance(call.func, ast.Attribute):
        holder = _value(call.func.value, frame)
        asks_size = type(holder) in PLAIN and name in ("size", "numel", "dim")
        if asks_size or (type(holder) is str and name in ("lower", "upper")):
            return getattr(holder, name)(*arguments)
        if name == "keys":
            return list(holder) if type(holder) is dict else _UNKNOWN
    elif name == "len" and type(arguments[0]) in (*PLAIN, *_COLLECTIONS):
        return len(arguments[0])
    if name in ("int", "float", "constexpr") and len(arguments) == 1 and type(arguments[0]) in (int, float):
        return arguments[0]
    if name == "next_power_of_2":
        return 1 << (int(_number(call.args[0], frame)) - 1).bit_length()
    return _UNKNOWN
