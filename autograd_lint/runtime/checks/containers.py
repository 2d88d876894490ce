"""Tensors that autograd cannot see, because they go in or come out inside something else."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import GeneratorType, MethodType
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Module

from autograd_lint.adapters.structure import attributes_of, is_openable
from autograd_lint.findings import Finding
from autograd_lint.runtime import source, spots, usage
from autograd_lint.runtime.call import Call
from autograd_lint.runtime.diagnosis import Hazard, a, finding, quoted
from autograd_lint.runtime.subject import Subject
from autograd_lint.runtime.tensors import (
    PLAIN,
    PLAIN_OR_ATOM,
    closure_of,
    contents,
    is_container,
    is_inexact,
    is_tensor,
    is_tensor_like,
    tensors_in,
    tensors_inside,
)

# In place of a path, for a Module that a callable reaches.
_BEHIND = "()"


class Held(NamedTuple):
    """A tensor inside an argument, as it was before forward."""

    position: int
    path: str
    identity: int
    trainable: bool


def held_by(args: Sequence[Any]) -> list[Held]:
    direct = set(map(id, args))
    return [
        Held(position, path, id(tensor), tensor.requires_grad)
        for position, argument in enumerate(args)
        if type(argument) not in PLAIN_OR_ATOM
        for path, tensor in tensors_inside(argument)
        if id(tensor) not in direct
    ]


def passes_gradients_itself(subject: Subject) -> bool:
    """Whether backward runs a pass of its own or writes gradients by hand, and so reaches more than its inputs."""
    return bool({"backward", "main_grad"} & subject.backward.names) or usage.touches_grad(subject.backward.code)


def hidden_inputs(call: Call, args: Sequence[Any], held: list[Held], outputs: Sequence[Any]) -> Iterator[Hazard]:
    subject = call.subject
    differentiable = any(is_inexact(tensor) for output in outputs for _, tensor in tensors_in(output))
    if not differentiable or not subject.backward.defined or (call.recording and passes_gradients_itself(subject)):
        return
    for position, argument in enumerate(args):
        if type(argument) in PLAIN_OR_ATOM:
            continue
        key, parts = (subject.key, call.site, position), subject.forward.parts_read(call.slot_of(position))
        parts = None if call.layout else parts
        paths = [entry.path for entry in held if entry.position == position and entry.trainable]
        named = [path for path in paths if any(_leads_to(part, path) for part in parts or ())]
        if not _may_use_any(argument, parts):
            if paths and not named and is_container(argument):
                yield Hazard(("AGL401", key), partial(_unread_container, call, position, paths))
            paths = named
        # Any other object, a Module above all, holds much that forward has no use for.
        plain = not (is_tensor(argument) or is_tensor_like(argument) or issubclass(type(argument), Module))
        if paths and (is_container(argument) or (plain and (paths := named))):
            yield Hazard(("AGL401", key), partial(_container_input, call, position, paths))
        elif paths and (is_tensor_like(argument) or (is_tensor(argument) and not argument.requires_grad)):
            yield Hazard(("AGL501", key), partial(_tensor_like_input, call, position, paths))
        elif not call.recording and (path := _trainable_module(argument, parts)) is not None:
            yield Hazard(("AGL403", key), partial(_hidden_parameters, call, position, path))


def _unread_container(call: Call, position: int, paths: list[str]) -> Finding | None:
    """forward has no use for its values. Does backward mean to give it gradients all the same?"""
    outline = source.outline(call.subject.backward)
    slots = [entry.slots for entry in outline.returns if entry.slots] if outline else []
    meant = any(position < len(entries) and not entries[position].is_none for entries in slots)
    return _container_input(call, position, paths) if meant else None


def first_hidden(call: Call, args: Sequence[Any], held: list[Held]) -> Callable[[], Finding] | None:
    for position in {entry.position for entry in held if entry.trainable}:
        if is_container(args[position]):
            paths = [entry.path for entry in held if entry.position == position and entry.trainable]
            return partial(_container_input, call, position, paths)
    return None


def _leads_to(part: str, path: str) -> bool:
    return path == part or path.startswith((f"{part}.", f"{part}["))


def _may_use_any(argument: object, parts: frozenset[str] | None) -> bool:
    """Whether forward does more with an argument than to pick entries of it by name, or add to it."""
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


def _at_the_call(call: Call, name: str) -> list[spots.Spot]:
    return [*spots.called(call), *spots.definition(call.subject.forward, f"`{name}` is received here")]


def _container_input(call: Call, position: int, paths: list[str]) -> Finding:
    name, kind = call.name_of(position), call.argument_types[position]
    message = (
        f"{call.subject.name}.apply is given trainable tensors inside `{name}`, {a(kind)}, where autograd does not "
        f"look: no gradient reaches {quoted([name + path for path in paths])}"
    )
    spread = f"`*{name}`" if issubclass(kind, list | tuple | GeneratorType) else f"`{name}{paths[0]}`"
    advice = f"pass each tensor as an argument of its own, as in {spread}, and return a gradient for each"
    return finding("AGL401", message, _at_the_call(call, name), advice + _or_nested(call, kind))


def _or_nested(call: Call, kind: type) -> str:
    if call.subject.nested:
        return "; or keep them in a list, tuple, dict or dataclass, which `@autograd_lint.nested` looks into"
    container = "" if is_openable(kind) else "keep them in a list, dict or dataclass, and "
    return f"; or {container}decorate {call.subject.name} with `@autograd_lint.nested`"


def _tensor_like_input(call: Call, position: int, paths: list[str]) -> Finding:
    name, kind = call.name_of(position), call.argument_types[position]
    reason = "which itself requires no gradient" if issubclass(kind, Tensor) else "and apply ignores __torch_function__"
    message = (
        f"{call.subject.name}.apply is given {a(kind)} as `{name}`, {reason}: "
        f"no gradient reaches {quoted([name + path for path in paths])}"
    )
    advice = f"pass `{name}{paths[0]}` itself to apply, and wrap the result afterwards"
    return finding("AGL501", message, _at_the_call(call, name), advice)


def _hidden_parameters(call: Call, position: int, path: str) -> Finding:
    name = call.name_of(position)
    owner = f"that `{name}` uses" if path == _BEHIND else f"of `{name}{path}`"
    message = (
        f"no input of {call.subject.name}.apply requires a gradient, so backward will not run, "
        f"and the trainable parameters {owner} get none"
    )
    module = "module" if path == _BEHIND else name + path
    advice = f"pass `*{module}.parameters()` to apply as well, and return their gradients from backward"
    return finding("AGL403", message, _at_the_call(call, name), advice)


def stored_outputs(call: Call, args: Sequence[Any], held: list[Held], live: Sequence[Tensor]) -> Iterator[Hazard]:
    """`live` are the outputs that are about to be given a grad_fn."""
    by_identity = {entry.identity: entry for entry in held}
    for output in live:
        # An identity alone might be that of a tensor which forward has freed.
        if (entry := by_identity.get(id(output))) and any(t is output for _, t in tensors_inside(args[entry.position])):
            yield Hazard(("AGL505", call.subject.key, entry.position), partial(_stored_output, call, entry))


def _stored_output(call: Call, entry: Held) -> Finding:
    forward, name = call.subject.forward, call.name_of(entry.position)
    message = (
        f"{forward.title} returns `{name}{entry.path}`, a tensor that its argument goes on holding; "
        "apply gives that very object a grad_fn, so later uses of it join this graph"
    )
    advice = f"return `{name}{entry.path}.detach()`"
    if issubclass(call.argument_types[entry.position], Tensor):
        advice += f'; or use `autograd_lint.unwrap({name}, "{entry.path[1:]}")`'
    return finding("AGL505", message, [*spots.returns(forward, "returned here"), *spots.called(call)], advice)


def hidden_outputs(call: Call, output: object, outputs: Sequence[Any], live: Sequence[Tensor]) -> Iterator[Hazard]:
    subject = call.subject
    if not subject.backward.defined:
        return
    for position, entry in enumerate(outputs):
        if type(entry) in PLAIN_OR_ATOM or not (is_container(entry) or is_tensor_like(entry)):
            continue
        inside = [tensor for _, tensor in tensors_in(entry) if is_inexact(tensor) and tensor.grad_fn is None]
        if any(id(tensor) not in call.argument_ids or tensor.requires_grad for tensor in inside):
            where = None if entry is output else position
            ignored = bool(live) and not subject.backward.reads(call.parameter_for(position))
            if isinstance(entry, list | tuple) and _is_activation(inside[0], live):
                ignored = False
            yield Hazard(("AGL402", subject.key, where), partial(_container_output, call, type(entry), where, ignored))


def _is_activation(tensor: Tensor, live: Sequence[Tensor]) -> bool:
    """Whether it is as large as a real output, as a recurrent state is and a statistic is not."""
    plain = [output for output in (tensor, *live) if type(output) in PLAIN and not output.is_nested]
    return tensor.dim() > 0 and len(plain) > len(live) and any(tensor.shape == output.shape for output in live)


def _container_output(call: Call, kind: type, position: int | None, ignored: bool) -> Finding | None:
    forward = call.subject.forward
    # Beside a real output, a container whose gradient backward ignores is likely a report of statistics.
    if ignored and source.static_finding(forward, "AGL402") is None:
        return None
    place = "" if position is None else f" (output {position + 1})"
    message = (
        f"{forward.title} returns tensors inside {a(kind)}{place}, where autograd does not look: "
        "they get no grad_fn, and no gradient flows back through them"
    )
    advice = "return every tensor at the top level of one tuple" + _or_nested(call, kind)
    return finding("AGL402", message, [*spots.returns(forward, "returned here"), *spots.called(call)], advice)
