"""Which methods cannot edit a tensor in place, so that no call of them needs its tensors' versions compared."""

import dis
import math
from types import CodeType, FunctionType, ModuleType

import torch

_HARMLESS_BUILTINS = frozenset({"abs", "bool", "float", "int", "isinstance", "len", "max", "min", "range", "tuple"})
# These edit, pass on keywords that cannot be seen, or reach other code.
_OPAQUE_INSTRUCTIONS = ("INPLACE_", "STORE_SUBSCR", "STORE_SLICE", "DICT_MERGE", "IMPORT_", "LOAD_DEREF")


def only_computes(function: FunctionType) -> bool:
    """Whether it uses nothing but its arguments, operators, and the out-of-place functions of `torch` and `math`."""
    if not all(default is None or type(default) in (bool, int, float, str) for default in function.__defaults__ or ()):
        return False
    return all(_is_harmless(instruction, function) for instruction in dis.get_instructions(function))


def _is_harmless(instruction: dis.Instruction, function: FunctionType) -> bool:
    value = instruction.argval
    if instruction.opname == "LOAD_GLOBAL":
        found = function.__globals__.get(value)
        return found is torch or found is math or (found is None and value in _HARMLESS_BUILTINS)
    if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        in_place = value.startswith("_") or value.endswith("_") or value == "backward"
        return not in_place and not isinstance(vars(torch).get(value), ModuleType)
    if instruction.opname == "BINARY_OP":
        return not instruction.argrepr.endswith("=")
    if instruction.opcode in dis.hasconst:
        assert instruction.arg is not None
        constant = function.__code__.co_consts[instruction.arg]
        return not isinstance(constant, CodeType) and not (isinstance(constant, tuple) and "out" in constant)
    return not instruction.opname.startswith(_OPAQUE_INSTRUCTIONS)
