"""The check of AGL704: a post-accumulate hook takes its argument for the gradient, although it is the parameter.

A hook may rightly use the parameter's values, as for a running average. So it is reported only if it also shows that
it wanted the gradient: it names its argument after one, or it throws the real one away unread.
"""

import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType
from typing import Any

from autograd_lint.evidence import bytecode, spots
from autograd_lint.evidence.diagnosis import Spot, worded
from autograd_lint.evidence.method import Method
from autograd_lint.findings import Finding
from autograd_lint.rules import torch_names, wording
from autograd_lint.runtime.capture.moments import Hooked
from autograd_lint.runtime.checks.registry import Suspicion, after

_NAMES_A_GRADIENT = re.compile(r"_?(g|(\w+_)?grad(ient)?s?(_out(put)?|_in(put)?)?)")


@after(Hooked, "AGL704")
def hook_ignores_gradient(hooked: Hooked) -> Iterator[Suspicion]:
    if hooked.is_post_accumulate and (found := _receiver(hooked.hook)):
        yield Suspicion(partial(_finding, *found, hooked.place), (found, hooked.place))


def _receiver(hook: Any) -> tuple[CodeType, str] | None:
    """Return the code of a hook, and the name of the parameter to which torch passes the tensor."""
    bound = 0
    while type(hook) in (partial, MethodType):
        hook, bound = (hook.func, bound + len(hook.args)) if type(hook) is partial else (hook.__func__, bound + 1)
    if type(hook) is not FunctionType or bound >= hook.__code__.co_argcount:
        return None
    return hook.__code__, hook.__code__.co_varnames[bound]


def _finding(code: CodeType, name: str, registered: Spot) -> Finding | None:
    if not (lines := _lines_that_misuse(code, name)):
        return None
    hook = Method(code.co_name, code)
    places = [*spots.on_lines(hook, lines[:1]), registered._replace(note="registered here")]
    return worded(wording.hook_ignores_gradient(hook.title, name), places)


def _lines_that_misuse(code: CodeType, name: str) -> list[int]:
    steps = bytecode.steps(code)
    reads_gradient = any(step.kind in ("attribute", "constant") and "grad" in str(step.value) for step in steps)
    if reads_gradient or name in code.co_cellvars or any(step[:2] == ("store", name) for step in steps):
        return []
    calls = [bytecode.operands((code, step.offset)) for step in steps if step.kind.startswith("CALL")]
    # Any other code may read `.grad`, as an optimizer's step does.
    opaque = [operands for operands in calls if not operands or not _is_torchs(operands[0].chain)]
    if any(operand.chain == (name,) for operands in opaque for operand in operands[1:]):
        return []
    discards = any(step[:2] == ("store attribute", "grad") for step in steps)
    if not _NAMES_A_GRADIENT.fullmatch(name) and (opaque or not discards):
        return []
    return [step.line for step, following in pairwise(steps) if step[:2] == ("load", name) and _uses_values(following)]


def _is_torchs(callee: tuple[str, ...]) -> bool:
    return callee[0] == "torch" or (len(callee) > 1 and torch_names.is_tensor_member(callee[-1]))


def _uses_values(following: bytecode.Step) -> bool:
    """Judge a load of the tensor by the next instruction. As a key, or to be given an attribute, it is not read."""
    if following.kind == "attribute":
        return torch_names.is_tensor_member(str(following.value)) and following.value not in torch_names.METADATA
    return following.kind not in ("index", "store attribute", "STORE_SUBSCR", "COPY", "DUP_TOP_TWO", "IS_OP")
