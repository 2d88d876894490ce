"""These checks find tensors that autograd cannot see, because they go in or come out inside another object."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import GeneratorType, MethodType
from typing import Any

from torch import Tensor
from torch.nn import Module

from autograd_lint.evidence import bytecode, locations, source
from autograd_lint.evidence.diagnosis import a, worded
from autograd_lint.evidence.tracebacks import ErrorInfo
from autograd_lint.findings import Finding
from autograd_lint.rules import wording
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.call import Call
from autograd_lint.runtime.capture.events import BackwardPass, ContainedTensor, ForwardEvent
from autograd_lint.runtime.capture.function import FunctionInfo
from autograd_lint.runtime.checks.registry import DeferredFinding, after, check_state, error_of
from autograd_lint.tensors.containers import attributes_of, contents, form_of, is_container, tensors_in, tensors_inside
from autograd_lint.tensors.predicates import PLAIN, PLAIN_OR_ATOM, is_inexact, is_tensor, is_tensor_like
from autograd_lint.text import listing
from autograd_lint.torch_compat.functions import Origin, closure_of

# In place of a path, for a Module that a callable reaches.
_BEHIND = "()"


# Since the last pass, the last call that made no graph although a container held trainable tensors.
_graphless: list[Callable[[], Finding]] = check_state([])


def passes_gradients_itself(function: FunctionInfo) -> bool:
    """Return whether backward runs a pass of its own or sets gradients by hand, and so reaches past its inputs."""
    return bool({"backward", "main_grad"} & function.backward.names) or bytecode.touches_grad(function.backward.code)


@after(ForwardEvent, "AGL401", "AGL403", "AGL501", needs=lambda forward: forward.takes_objects)
def hidden_inputs(forward: ForwardEvent) -> Iterator[DeferredFinding]:
    call, function = forward.call, forward.call.function
    if not forward.takes_objects:
        return
    differentiable = any(is_inexact(tensor) for _, tensor in tensors_in(forward.output))
    if not differentiable or not function.backward.defined or (call.recording and passes_gradients_itself(function)):
        return
    for position, argument in enumerate(forward.args[: len(forward.args) - function.hidden]):
        if type(argument) not in PLAIN_OR_ATOM and (explain := _hidden_in(forward, position)):
            yield DeferredFinding(explain, (call.site, position, explain.func))


def _hidden_in(forward: ForwardEvent, position: int) -> partial[Any] | None:
    call, argument = forward.call, forward.args[position]
    parts = None if call.layout else call.function.forward.parts_read(position)
    trainable = [entry.path for entry in forward.held if entry.position == position and entry.trainable]
    named = [path for path in trainable if any(_leads_to(part, path) for part in parts or ())]
    used = trainable if _may_use_any(argument, parts) else named
    if trainable and is_container(argument):
        if not call.recording:
            _graphless[:] = [partial(_container_input, call, position, trainable)]
        # What forward only keeps for backward has no part in the output, and so loses no gradient.
        if used and call.recording and not call.layout and call.function.forward.only_keeps(position):
            used = []
        return partial(_container_input if used else _unread_container, call, position, used or trainable)
    if used and (is_tensor_like(argument) or (is_tensor(argument) and not argument.requires_grad)):
        return partial(_tensor_like_input, call, position, used)
    # Any other object, a Module above all, holds much that forward has no use for.
    if named and not (is_tensor(argument) or issubclass(type(argument), Module)):
        return partial(_container_input, call, position, named)
    if not call.recording and (path := _trainable_module(argument, parts)) is not None:
        return partial(_hidden_parameters, call, position, path)
    return None


@after(BackwardPass, "AGL401", needs=lambda _: _graphless)
def forget_graphless(run: BackwardPass) -> None:
    _graphless.clear()


@error_of(BackwardPass, "AGL401")
def no_graph(run: BackwardPass, escaped: ErrorInfo) -> Finding | None:
    explain = _graphless.pop() if _graphless else None
    fits = escaped.deepest is None and escaped.says("does not require grad and does not have a grad_fn")
    return explain() if explain and fits else None


def _leads_to(part: str, path: str) -> bool:
    return path == part or path.startswith((f"{part}.", f"{part}["))


def _may_use_any(argument: object, parts: frozenset[str] | None) -> bool:
    """Return whether forward does more with an argument than to pick entries of it by name, or add to it."""
    if parts is None:
        return True
    fields = {f".{name}" for name in (*attributes_of(argument), *getattr(type(argument), "_fields", ()))}
    keyed = type(argument) in (list, tuple, dict)
    return not all(part in fields or part == ".append" or (keyed and re.match(r"\[[^-]", part)) for part in parts)


def _trainable_module(argument: object, parts: frozenset[str] | None) -> str | None:
    if issubclass(type(argument), Module) and not _may_use_any(argument, parts):
        # Its parameters and submodules are not among its plain attributes.
        return None
    for path, leaf in contents(argument):
        # A callable may have one as its owner, or in its closure.
        modules: list[Any] = [leaf.__self__] if type(leaf) is MethodType else [leaf, *closure_of(leaf).values()]
        for module in modules:
            if issubclass(type(module), Module) and any(p.requires_grad for p in Module.parameters(module)):
                return path if module is leaf else _BEHIND
    return None


def _at_the_call(call: Call, name: str, words: Wording) -> Finding:
    return worded(words, [*call.called(), *locations.definition(call.function.forward, f"`{name}` is received here")])


def _unread_container(call: Call, position: int, paths: list[str]) -> Finding | None:
    """Report a container whose values forward does not use, but only if backward returns a gradient for it."""
    results = [statement.slots or () for statement in source.returns(call.function.backward)]
    meant = any(position < len(slots) and not slots[position].is_none for slots in results)
    return _container_input(call, position, paths) if meant else None


def _container_input(call: Call, position: int, paths: list[str]) -> Finding:
    name, kind = call.name_of(position), call.argument_types[position]
    words = wording.container_input(call.function.name, name, a(kind), [name + path for path in paths])
    spread = f"`*{name}`" if issubclass(kind, list | tuple | GeneratorType) else f"`{name}{paths[0]}`"
    advice = f"pass each tensor as an argument of its own, as in {spread}, and return a gradient for each"
    return _at_the_call(call, name, words._replace(help=advice + _or_nested(call, kind)))


def _or_nested(call: Call, kind: type) -> str:
    if call.function.nested:
        return "; or keep them in a list, tuple, dict or dataclass, which `@autograd_lint.nested` looks into"
    container = "" if form_of(kind) else "keep them in a list, dict or dataclass, and "
    return f"; or {container}decorate {call.function.name} with `@autograd_lint.nested`"


def _tensor_like_input(call: Call, position: int, paths: list[str]) -> Finding:
    name, kind = call.name_of(position), call.argument_types[position]
    reason = "which itself requires no gradient" if issubclass(kind, Tensor) else "and apply ignores __torch_function__"
    message = (
        f"{call.function.name}.apply is given {a(kind)} as `{name}`, {reason}: "
        f"no gradient reaches {listing([name + path for path in paths])}"
    )
    advice = f"pass `{name}{paths[0]}` itself to apply, and wrap the result afterwards"
    return _at_the_call(call, name, Wording("AGL501", message, advice))


def _hidden_parameters(call: Call, position: int, path: str) -> Finding:
    name = call.name_of(position)
    owner, module = (f"that `{name}` uses", "module") if path == _BEHIND else (f"of `{name}{path}`", name + path)
    message = (
        f"no input of {call.function.name}.apply requires a gradient, so backward will not run, "
        f"and the trainable parameters {owner} get none"
    )
    advice = f"pass `*{module}.parameters()` to apply as well, and return their gradients from backward"
    return _at_the_call(call, name, Wording("AGL403", message, advice))


@after(ForwardEvent, "AGL505", needs=lambda forward: forward.held)
def stored_outputs(forward: ForwardEvent) -> Iterator[DeferredFinding]:
    for entry in forward.held:
        if forward.call.recording and entry.identity in forward.call.output_ids:
            # An identity alone might be that of a tensor which forward has freed.
            still_held = {id(tensor) for _, tensor in tensors_inside(forward.args[entry.position])}
            if entry.identity in still_held & set(map(id, forward.differentiable)):
                yield DeferredFinding(partial(_stored_output, forward.call, entry), entry.position)


def _stored_output(call: Call, entry: ContainedTensor) -> Finding:
    forward, name = call.function.forward, call.name_of(entry.position)
    message = (
        f"{forward.title} returns `{name}{entry.path}`, a tensor that its argument goes on holding; "
        "apply gives that very object a grad_fn, so later uses of it join this graph"
    )
    advice = f"return `{name}{entry.path}.detach()`"
    if issubclass(call.argument_types[entry.position], Tensor):
        advice += f'; or use `autograd_lint.unwrap({name}, "{entry.path[1:]}")`'
    return call.finding(Wording("AGL505", message, advice), *locations.returns(forward, "returned here"))


@after(ForwardEvent, "AGL402", needs=lambda forward: forward.returns_objects)
def hidden_outputs(forward: ForwardEvent) -> Iterator[DeferredFinding]:
    call, function = forward.call, forward.call.function
    if not call.recording or function.origin is not Origin.PLAIN or not function.backward.defined:
        return
    for position, entry in enumerate(forward.outputs):
        if not (is_container(entry) or is_tensor_like(entry)):
            continue
        inside = [tensor for _, tensor in tensors_in(entry) if is_inexact(tensor) and tensor.grad_fn is None]
        if any(id(tensor) not in call.argument_ids or tensor.requires_grad for tensor in inside):
            real, where = forward.differentiable, None if entry is forward.output else position
            ignored = bool(real) and not function.backward.reads(call.parameter_for(position))
            if isinstance(entry, list | tuple) and _is_activation(inside[0], real):
                ignored = False
            yield DeferredFinding(partial(_container_output, call, type(entry), where, ignored), where)


def _is_activation(tensor: Tensor, outputs: Sequence[Tensor]) -> bool:
    """Return whether it is as large as a real output, as a recurrent state is and a statistic is not."""
    plain = all(type(one) in PLAIN and not one.is_nested for one in (tensor, *outputs))
    return plain and tensor.dim() > 0 and any(tensor.shape == output.shape for output in outputs)


def _container_output(call: Call, kind: type, position: int | None, ignored: bool) -> Finding | None:
    forward = call.function.forward
    # Beside a real output, a container whose gradient backward ignores is likely a report of statistics.
    if ignored and source.static_finding(forward, "AGL402") is None:
        return None
    words = wording.container_output(forward.title, a(kind) + ("" if position is None else f" (output {position + 1})"))
    advice = "return every tensor at the top level of one tuple" + _or_nested(call, kind)
    return call.finding(words._replace(help=advice), *locations.returns(forward, "returned here"))
