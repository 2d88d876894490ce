"""In-place edits of what a Function was only lent: its inputs, its incoming gradients, and what it saved."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from autograd_lint.findings import Finding
from autograd_lint.runtime import source, spots
from autograd_lint.runtime.call import Call
from autograd_lint.runtime.diagnosis import Hazard, finding
from autograd_lint.runtime.subject import Method
from autograd_lint.runtime.tensors import Tracked, aliases, attribute_of, is_tensor, revive, version

# An edit that replaces the old contents without reading them, as with a scratch buffer.
_OVERWRITE = re.compile(r"\.(copy|zero|fill)_\(|\bout\s*=|\[(:|\.\.\.)\]\s*=[^=]")
# It moves the version, and changes no value.
_RESHAPE = re.compile(r"\.(as_strided|set|squeeze|t|transpose|unsqueeze)_\(")


def _only_reshapes(method: Method, name: str) -> bool:
    edits = [spot for spot in spots.edits(method, [attribute_of(name)], "edited") if spot.note == "edited"]
    return bool(edits) and all(_RESHAPE.search(source.line_of(spot.path, spot.line)) for spot in edits)


def undeclared_edits(call: Call, ctx: Any, args: Sequence[Any], edited: list[int], outputs: Any) -> Iterator[Hazard]:
    dirty = [tensor for tensor in ctx.dirty_tensors or () if is_tensor(tensor)]
    for position in () if "mark_dirty" in call.discarded else edited:
        tensor = args[position]
        returned = any(is_tensor(output) and aliases(output, tensor) for output in outputs)
        if returned and not any(aliases(marked, tensor) for marked in dirty):
            yield Hazard(("AGL404", call.subject.key, position), partial(_not_marked_dirty, call, position))


def _not_marked_dirty(call: Call, position: int) -> Finding | None:
    forward, name = call.subject.forward, call.name_of(position)
    if _only_reshapes(forward, name):
        return None
    message = (
        f"{forward.title} edits its input `{name}` in place and returns it without ctx.mark_dirty, "
        "so later uses of the caller's tensor bypass backward"
    )
    places = [*spots.edits(forward, [attribute_of(name)])[:2], *spots.returns(forward, "returned here")[:1]]
    advice = f"call `ctx.mark_dirty({name})`, or edit a copy: `{name} = {name}.clone()`"
    return finding("AGL404", message, [*places, *spots.called(call)], advice)


def edited_gradients(call: Call, grads: Sequence[Any], changed: list[int]) -> Iterator[Hazard]:
    for output in changed:
        twins = [other for other in changed if other != output and aliases(grads[other], grads[output])]
        yield Hazard(("AGL405", call.subject.key, output), partial(_edited_by_its_own_name, call, output, twins))


def _edited_by_its_own_name(call: Call, output: int, twins: list[int]) -> Finding | None:
    """`twins` are the other outputs that were given the same tensor as their gradient."""
    backward = call.subject.backward
    edited = {name for name, _ in spots.all_edits(backward)}
    own, *others = (backward.parameter(call.parameter_for(index)) for index in (output, *twins))
    if own not in edited and not edited.isdisjoint(others):
        return None
    return None if _only_reshapes(backward, own) else edited_gradient(call, output)


def edited_gradient(call: Call, output: int, failed: Sequence[spots.Spot] = ()) -> Finding:
    backward = call.subject.backward
    name = backward.parameter(call.parameter_for(output))
    message = (
        f"{backward.title} edits the incoming gradient `{name}` in place; "
        "other branches of the graph may share it, and after a sum all its elements are one"
    )
    places = [*failed, *spots.edits(backward, [attribute_of(name)], "edited here")[:3]] or spots.definition(backward)
    advice = f"compute a new tensor, or start with `{name} = {name}.clone()`"
    return finding("AGL405", message, [*places, *spots.called(call)], advice)


def edited_saved(call: Call, tracked: Sequence[Tracked], results: Sequence[Any]) -> Iterator[Hazard]:
    """`tracked` are saved tensors, labelled by position, and tensors kept on ctx, labelled by path."""
    for label, reference, seen in tracked:
        if (tensor := revive(reference)) is None or version(tensor) == seen:
            continue
        is_saved = isinstance(label, int)
        call.edited_saved |= is_saved
        returned = any(is_tensor(result) and aliases(result, tensor) for result in results)
        # A trainable input, or an output, belongs to the caller.
        harmful = returned or (is_saved and tensor.requires_grad)
        names = _names_of(call, label, tensor)
        yield Hazard(("AGL209", call.subject.key, label, harmful), partial(_edited_saved, call, label, names, harmful))


def _names_of(call: Call, label: int | str, tensor: Tensor) -> list[str]:
    local = [name for name, value in call.frame.f_locals.items() if value is tensor] if call.frame else []
    return local if isinstance(label, int) else [f"{call.subject.backward.ctx_name}.{label}", *local]


def _edited_saved(call: Call, label: int | str, names: list[str], harmful: bool) -> Finding | None:
    backward = call.subject.backward
    places = spots.edits(backward, names, "edited here")
    if proven := source.static_finding(backward, "AGL209"):
        places = [*spots.on_lines(backward, [proven.line]), *places]
    elif not harmful or (places and _only_overwrites(source.line_of(backward.path, places[0].line), names)):
        return None
    name = names[0] if names else f"ctx.saved_tensors[{label}]"
    return saved_mutation(call, name, places[:3], is_saved=isinstance(label, int))


def _only_overwrites(line: str, names: list[str]) -> bool:
    mentions = sum(len(re.findall(rf"(?<![\w.]){re.escape(name)}\b", line.partition("#")[0])) for name in names)
    return bool(_OVERWRITE.search(line)) and mentions <= 1


def through_data(call: Call, method: Method, codes: Sequence[str]) -> Iterator[Hazard]:
    """An edit of `tensor.data` leaves the version as it was, so only the source can show one."""
    if "data" in method.names:
        for code in codes:
            yield Hazard((code, call.subject.key, "data"), partial(_edited_data, call, method, code))


def _edited_data(call: Call, method: Method, code: str) -> Finding | None:
    proven = source.static_finding(method, code)
    if proven is None or ".data" not in source.line_of(proven.path, proven.line):
        return None
    return finding(code, proven.message, [spots.Spot(proven.path, proven.line), *spots.called(call)], proven.help)


def _any_edits(backward: Method) -> list[spots.Spot]:
    return [spot for name, spot in spots.all_edits(backward, "edited here") if name not in backward.parameters]


def saved_mutation(call: Call, name: str | None, places: list[spots.Spot], *, is_saved: bool) -> Finding:
    backward = call.subject.backward
    harm = "a second backward raises" if is_saved else "a second backward starts from the edited values"
    what = f"`{name}`, which" if name else "a tensor that"
    message = (
        f"{backward.title} edits in place {what} forward {'saved' if is_saved else 'kept on ctx'}: "
        f"{harm}, and whoever else holds the tensor sees it change"
    )
    places = places or _any_edits(backward)[:3] or spots.definition(backward)
    advice = "compute a new tensor: `a * b` for `a.mul_(b)` or `a *= b`"
    return finding("AGL209", message, [*places, *spots.saved(call), *spots.called(call)], advice)
