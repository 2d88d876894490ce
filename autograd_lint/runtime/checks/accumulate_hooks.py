"""This module checks AGL704: a post-accumulate hook takes its argument for the gradient.

A hook may rightly use the parameter's values, as for a running average. So it is reported only if it also shows that
it wanted the gradient: it names its argument after one, or it throws the real one away unread.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType
from typing import Any

from autograd_lint.evidence import bytecode, locations
from autograd_lint.evidence.bytecode import Op
from autograd_lint.evidence.diagnosis import worded
from autograd_lint.evidence.method import MethodCode
from autograd_lint.findings import Finding, Location
from autograd_lint.rules import torch_names, wording
from autograd_lint.runtime.capture.events import HookRegistered
from autograd_lint.runtime.checks.registry import DeferredFinding, after

_NAMES_A_GRADIENT = re.compile(r"_?(g|(\w+_)?grad(ient)?s?(_out(put)?|_in(put)?)?)")


@after(HookRegistered, "AGL704")
def hook_ignores_gradient(hooked: HookRegistered) -> Iterator[DeferredFinding]:
    if hooked.is_post_accumulate and (found := _receiver(hooked.hook)):
        yield DeferredFinding(partial(_finding, *found, hooked.place), (found, hooked.place))


def _receiver(hook: Any) -> tuple[CodeType, str] | None:
    """Return the code of a hook, and the name of the parameter to which torch passes the tensor."""
    bound = 0
    while type(hook) in (partial, MethodType):
        hook, bound = (hook.func, bound + len(hook.args)) if type(hook) is partial else (hook.__func__, bound + 1)
    if type(hook) is not FunctionType or bound >= hook.__code__.co_argcount:
        return None
    return hook.__code__, hook.__code__.co_varnames[bound]


def _finding(code: CodeType, name: str, registered: Location) -> Finding | None:
    if not (lines := _lines_that_misuse(code, name)):
        return None
    hook = MethodCode(code.co_name, code)
    places = [*locations.on_lines(hook, lines[:1]), replace(registered, message="registered here")]
    return worded(wording.hook_ignores_gradient(hook.title, name), places)


def _lines_that_misuse(code: CodeType, name: str) -> list[int]:
    every = bytecode.instructions(code)
    reads_gradient = any(
        instruction.kind in (Op.LOAD_ATTR, Op.LOAD_CONST) and "grad" in str(instruction.value) for instruction in every
    )
    if reads_gradient or name in code.co_cellvars or any(instruction[:2] == (Op.STORE, name) for instruction in every):
        return []
    calls = [
        bytecode.operands((code, instruction.offset)) for instruction in every if instruction.kind.startswith("CALL")
    ]
    # Any other code may read `.grad`, as an optimizer's step does.
    opaque = [operands for operands in calls if not operands or not _is_torchs(operands[0].chain)]
    if any(operand.chain == (name,) for operands in opaque for operand in operands[1:]):
        return []
    discards = any(instruction[:2] == (Op.STORE_ATTR, "grad") for instruction in every)
    if not _NAMES_A_GRADIENT.fullmatch(name) and (opaque or not discards):
        return []
    return [
        instruction.line
        for instruction, following in pairwise(every)
        if instruction[:2] == (Op.LOAD, name) and _uses_values(following)
    ]


def _is_torchs(callee: tuple[str, ...]) -> bool:
    return callee[0] == "torch" or (len(callee) > 1 and torch_names.is_tensor_member(callee[-1]))


def _uses_values(following: bytecode.Instruction) -> bool:
    """Judge a load of the tensor by the next instruction. As a key, or to be given an attribute, it is not read."""
    if following.kind == Op.LOAD_ATTR:
        return torch_names.is_tensor_member(str(following.value)) and following.value not in torch_names.METADATA
    return following.kind not in (Op.INDEX, Op.STORE_ATTR, "STORE_SUBSCR", "COPY", "DUP_TOP_TWO", "IS_OP")
