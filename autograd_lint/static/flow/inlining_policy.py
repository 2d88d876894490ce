"""This module decides which helpers to inline for their effects on the tensors and options that they are given.

A short helper is always inlined. A launcher or a long helper needs one of the reasons here, which rest on its effect
summary. So a rule that looks for a new effect in launchers must add it to the summary, and a reason here.
"""

import re
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import libcst as cst

from autograd_lint.static.flow.events import OptionGiven, OptionOmitted
from autograd_lint.static.flow.predicates import input_index
from autograd_lint.static.flow.state import AbstractState
from autograd_lint.static.flow.values import (
    NON_TENSOR_KINDS,
    AbstractValue,
    Const,
    Ref,
    Seq,
    Symbolic,
    ValueKind,
    is_none,
    leaves,
    options,
)
from autograd_lint.static.source.decorators import may_copy_arguments
from autograd_lint.static.source.scopes import Scope
from autograd_lint.static.summaries.effects import EffectSummary, LauncherOption, defaults_of

# In statements.
_SHORT, _MODERATE = 8, 16
_FORWARD, _BACKWARD = re.compile(r"forward|fwd|fw\b"), re.compile(r"backward|bwd|bw\b")


@dataclass
class _Call:
    helper: Scope
    effects: EffectSummary
    arguments: dict[str, AbstractValue]
    # What could not be placed on a parameter. It is not empty if there may be any such.
    unplaced: list[AbstractValue]

    def passed(self, names: Collection[Hashable]) -> list[AbstractValue]:
        return [value for name, value in self.arguments.items() if name in names] + self.unplaced if names else []


def should_inline(
    state: AbstractState, helper: Scope, given: AbstractValue, keywords: dict[str, AbstractValue], node: cst.Call
) -> bool:
    """Return whether to inline a call of the helper. `keywords` has the key "**" where a `**` hides some."""
    head = given.head if isinstance(given, Seq) else []
    is_placed = isinstance(given, Seq) and len(given.items) == len(head) <= len(helper.parameters)
    unplaced: list[AbstractValue] = (
        [] if is_placed and "**" not in keywords else [_beyond(given, len(helper.parameters))]
    )
    arguments = dict(zip(helper.parameters, head, strict=False)) | keywords
    call = _Call(helper, state.summaries.effects(helper), arguments, unplaced)
    if _is_short_and_given_data(call):
        return True
    if state.for_call:
        # Of all these faults, only a None can be one call's own.
        return _may_give_none(state, call) or _may_dereference_none(state, call)
    if state.phase == "forward":
        _note_given_options(state, call, node)
    elif state.phase == "backward" and _may_lose_option(state, call, node):
        return True
    return any(reason(state, call) for reason in _REASONS)


@contextmanager
def isolated(state: AbstractState) -> Iterator[None]:
    """Keep what an inlined launcher allows or asserts, and its cost in steps, from bearing on the Function that calls
    it.
    """
    tested, start = dict(state.facts.none_tested), state.pc
    with state.conds.own_budget():
        yield
    if state.phase == "forward":
        state.facts.none_tested_by_launchers |= state.facts.none_tested.keys() - tested.keys()
    state.facts.none_tested = tested
    if state.pc:
        state.pc = start


def _beyond(given: AbstractValue, count: int) -> AbstractValue:
    return Seq("tuple", given.items[min(count, len(given.head)) :]) if isinstance(given, Seq) else given


def _is_short_and_given_data(call: _Call) -> bool:
    """Return whether the helper is short and is given data.

    Any rule can find its fault there without a reason of its own.
    """
    if call.effects.launches or len(call.helper.statements) > _SHORT:
        return False
    given = (leaf for value in (*call.arguments.values(), *call.unplaced) for leaf in leaves(value))
    return not all(isinstance(leaf, Ref) for leaf in given)


def _may_hold_fault(state: AbstractState, call: _Call) -> bool:
    return call.effects.may_hold_fault or (call.effects.may_hold_fault_in_backward and state.phase == "backward")


def _may_be_miscounted(state: AbstractState, call: _Call) -> bool:
    return bool(call.effects.miscounted) or call.helper in state.summaries.effects(state.frame.scope).miscounted


def _may_edit_shared(state: AbstractState, call: _Call) -> bool:
    # In long Python code, what looks like an edit is mostly one of a list or a number.
    names = call.effects.edited if len(call.helper.statements) <= _MODERATE else call.effects.overwritten
    return _are_shared(state, call.passed(names))


def _may_give_edited_view(state: AbstractState, call: _Call) -> bool:
    """Return whether the helper may return a view of its argument, to a caller that edits something that it
    was given.
    """
    if call.effects.launches or len(call.helper.statements) > _MODERATE:
        return False
    if not any(isinstance(alias, str) for alias in state.summaries.effects(state.frame.scope).edited):
        return False
    return _are_shared(state, call.passed(frozenset().union(*call.effects.results.values())))


def _are_shared(state: AbstractState, values: list[AbstractValue]) -> bool:
    """Return whether code outside this method holds any of them."""
    tensors = (tensor for tensor in _storages(values) if tensor.kind not in NON_TENSOR_KINDS)
    return any(tensor.parameter or (tensor.phase == "forward" and state.phase != "forward") for tensor in tensors)


def _may_leave_unfilled(state: AbstractState, call: _Call) -> bool:
    return any(tensor.history == [] for tensor in _storages(call.passed(call.effects.unfilled)))


def _may_give_none(state: AbstractState, call: _Call) -> bool:
    """Return whether the helper may return a None that is then used as a tensor."""
    needed = call.effects.needed | state.summaries.effects(state.frame.scope).needed_by.get(call.helper, set())
    if not needed <= call.arguments.keys() and call.helper in state.summaries.effects(state.frame.scope).needed_by:
        return True
    return any(_may_be_off(state, option) for value in call.passed(needed) for _, option in options(value))


def _may_dereference_none(state: AbstractState, call: _Call) -> bool:
    """Return whether the helper uses as a tensor an input that may be None."""
    if not call.effects.launches and len(call.helper.statements) > _MODERATE:
        return False
    used = (value for name, value in call.arguments.items() if name in call.effects.dereferenced)
    return any(
        is_none(option) or (isinstance(option, Symbolic) and option.parameter is not None and option.parameter.optional)
        for value in used
        for _, option in options(value)
        if option in state.inputs
    )


def _may_be_off(state: AbstractState, value: AbstractValue) -> bool:
    if not isinstance(value, Symbolic):
        return isinstance(value, Const) and not value.value
    parameter = value.parameter
    if parameter is None:
        return value.truth is not None
    return parameter.optional or parameter in state.facts.none_tested or value.kind is not ValueKind.TENSOR


def _may_ignore_gradient(state: AbstractState, call: _Call) -> bool:
    """Return whether a kernel may read at most one element of grad_output. Then forward's launcher matters too."""
    if state.phase == "forward" and call.effects.launches and state.backward:
        return not state.summaries.effects(state.backward).read_as_scalar.isdisjoint(state.backward.parameters[1:])
    return any(map(_is_gradient, _storages(call.passed(call.effects.read_as_scalar))))


def _may_assume_layout(state: AbstractState, call: _Call) -> bool:
    # A short helper may be what makes sure of the layout.
    if state.phase != "backward" or not state.summaries.effects(state.frames[0].scope).launches:
        return False
    if not call.effects.launches and len(call.helper.statements) > _SHORT:
        return False
    if not any(map(_is_gradient, _storages([*call.arguments.values(), *call.unplaced], past_copies=False))):
        return False
    return not any(
        may_copy_arguments(state.resolver, scope) for scope in (call.helper, *(frame.scope for frame in state.frames))
    )


def _may_assume_layout_of_input(state: AbstractState, call: _Call) -> bool:
    # If backward's kernels read what was saved, it matters too what forward's launcher checks or copies.
    if not call.effects.launches or any(may_copy_arguments(state.resolver, frame.scope) for frame in state.frames):
        return False
    read: Collection[Hashable] = call.effects.read_strided
    if (
        state.phase == "forward"
        and state.backward
        and state.summaries.effects(state.backward).read_strided & {*state.backward.parameters[:1]}
    ):
        read = call.arguments.keys()
    tensors = _storages(call.passed(read), past_copies=False)
    return any(input_index(tensor) is not None for tensor in tensors) and not may_copy_arguments(
        state.resolver, call.helper
    )


_REASONS = (
    _may_hold_fault,
    _may_be_miscounted,
    _may_edit_shared,
    _may_give_edited_view,
    _may_leave_unfilled,
    _may_give_none,
    _may_dereference_none,
    _may_ignore_gradient,
    _may_assume_layout,
    _may_assume_layout_of_input,
)


def _is_gradient(value: Symbolic) -> bool:
    return value.parameter is not None and value.parameter.role == "gradient"


def _storages(values: list[AbstractValue], *, past_copies: bool = True) -> Iterator[Symbolic]:
    for leaf in (leaf for value in values for leaf in leaves(value)):
        if isinstance(leaf, Symbolic):
            yield leaf
            if leaf.base is not None and (past_copies or leaf.made_by != "contiguous"):
                yield from _storages([leaf.base], past_copies=past_copies)


def _note_given_options(state: AbstractState, call: _Call, node: cst.Call) -> None:
    for name in filter(call.effects.changes.__contains__, call.arguments):
        reached = [LauncherOption(call.helper, name), *sorted(call.effects.becomes.get(name, ()), key=_by_name)]
        for _, value in options(call.arguments[name]):
            if isinstance(value, Symbolic) and value.parameter:
                state.options_given += [OptionGiven(state.site(node), state.pc, option, value) for option in reached]


def _may_lose_option(state: AbstractState, call: _Call, node: cst.Call) -> bool:
    changes, is_lost = call.effects.changes, False
    for name in defaults_of(call.helper):
        option = LauncherOption(call.helper, name)
        if (
            name in changes
            and name not in call.arguments
            and not call.unplaced
            and (given := _counterpart(state, option))
        ):
            passed = tuple(call.arguments.values())
            state.options_omitted.append(
                OptionOmitted(state.site(node), state.pc, option, given, frozenset(changes[name]), passed)
            )
            state.emit(state.options_omitted[-1])
            is_lost = True
    # Within a call that omits an option, the way to its kernels is followed.
    entered = {frame.caller.node for frame in state.frames if frame.caller}
    sought = {kernel for event in state.options_omitted if event.site.node in entered for kernel in event.kernels}
    is_on_way = any(not sought.isdisjoint(kernels) for kernels in changes.values())
    return is_lost or is_on_way or any(_counterpart(state, option) for option in call.effects.omitted)


def _counterpart(state: AbstractState, option: LauncherOption) -> OptionGiven | None:
    """Return the call in which forward gives the option to this launcher, or to the one that this one
    differentiates.
    """
    launcher = option.launcher
    same_name = [given for given in state.options_given if given.option.name == option.name]
    renamed = [g for g in state.options_given if g.input_name == option.name and g.option.name not in launcher.bindings]
    for given in same_name + renamed:
        if _stem(given.option.launcher.name) == _stem(launcher.name):
            return given
    if not _BACKWARD.search(launcher.name) or any(
        _stem(g.option.launcher.name) == _stem(launcher.name) for g in state.options_given
    ):
        return None
    # Between launchers of unlike names, only what is optional on both sides is taken for the same option.
    pairs = (given for given in same_name if option.name in defaults_of(given.option.launcher))
    return next((given for given in pairs if _FORWARD.search(given.option.launcher.name)), None)


@lru_cache(maxsize=256)
def _stem(name: str) -> str:
    return _BACKWARD.sub("", _FORWARD.sub("", name)).replace("_", "")


def _by_name(option: LauncherOption) -> tuple[str, str]:
    return option.launcher.name, option.name
