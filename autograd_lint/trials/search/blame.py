"""Deciding whether a fault in a derived call is the author's. Nobody made that call, so it may break a contract."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from autograd_lint.tensors.predicates import is_inexact, is_tensor
from autograd_lint.trials.checks import Trial
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.outcomes import CallReport
from autograd_lint.trials.search.parameters import Declaration, speaks_of_detaching, states_a_condition
from autograd_lint.trials.search.proposals import named_choices, thresholds_on_values
from autograd_lint.trials.search.resizing import all_extents, is_normalised, is_replaceable
from autograd_lint.trials.search.runner import Probe, Response, Summary
from autograd_lint.trials.search.session import Failure, Session
from autograd_lint.trials.search.values import Change, Filling, NewTensor, ValueEdit
from autograd_lint.trials.search.variants import Variant
from autograd_lint.trials.tracing.operands import Kind
from autograd_lint.trials.tracing.source import ComparisonKind, called_name, function_around
from autograd_lint.verdicts import Line

# Functions of torch's whose indices are distinct whatever they are given.
_GIVE_DISTINCT_INDICES = frozenset({"topk", "argsort", "sort", "unique", "nonzero", "argwhere", "multinomial"})


class Doubt(NamedTuple):
    """Why a failure may be no fault."""

    reason: str
    # Whether the call is legal, and the question is what the author meant.
    is_about_intent: bool = False


class Blame:
    """Knows what the function and its caller say about legal calls, and measures what they do not say."""

    def __init__(self, session: Session, declarations: list[Declaration], caller: Line | None) -> None:
        self._session, self._case, self._declarations, self._caller = session, session.case, declarations, caller

    def doubt(self, failure: Failure, trials: list[Trial]) -> Doubt | None:
        """Return why a failure may be no fault, or None. Its variant must need every one of its changes to fail."""
        variant, fault = failure
        probe = self._session.probe(variant)
        if probe.response is Response.UNSUPPORTED:
            return Doubt(probe.error)
        # torch's operators check shapes, and a kernel takes any. A test has asked for other sizes.
        is_reshaped = variant.doubled or (variant.sizes and self._caller is not None)
        if is_reshaped and probe.forward_has_kernels and probe.response is Response.BACKWARD_FAILED:
            return Doubt(f"{probe.error}, so it may not be meant for these shapes")
        doubts = [self._about_option(failure, position, trials) for position in variant.options]
        doubts += [self._about_size(variant, fault, extent) for extent in variant.sizes]
        doubts.append(self._about_values(variant, fault) if variant.edits else None)
        doubts.append(self._about_dependent(variant) if not fault.is_loud else None)
        if reason := next(filter(None, doubts), None):
            return Doubt(reason)
        intents = [self._may_be_meant(failure, position, trials) for position in variant.options]
        intents += [self._may_be_clipped(variant, fault), self._may_be_a_surrogate(failure, trials)]
        return next((Doubt(reason, is_about_intent=True) for reason in intents if reason), None)

    def is_illegal(self, failure: Failure) -> bool:
        """Return whether the call is outside the domain, has shapes that do not fit, or lacks a tensor."""
        variant, fault = failure
        probe = self._session.probe(variant)
        is_other_number = variant.edits or float in map(type, variant.options.values())
        # A wider dtype may show that the outputs should have been numbers.
        is_overflow = (fault.code, fault.method) == ("AGL113", "forward") and not probe.has_finite_gradients
        if is_other_number and not probe.is_finite and not is_overflow:
            return True
        if variant.doubled and not self.is_consistent(variant, replace(variant, doubled=())):
            return True
        if any(size == 1 and self._is_fixed(variant, extent) for extent, size in variant.sizes.items()):
            return True
        if any(self._is_unknown_choice(variant, position) for position in variant.options):
            return True
        dropped = [position for position in variant.options if is_tensor(self._case.arguments[position])]
        may_be_needed = not all(map(self._is_optional, dropped))
        return (bool(dropped) and not probe.is_in_bounds) or (may_be_needed and fault.is_loud)

    def _is_unknown_choice(self, variant: Variant, position: int) -> bool:
        """Return whether a string that the code never names only falls into the branch of another."""
        old, new, declared = self._case.arguments[position], variant.options[position], self._declarations[position]
        if type(old) is not str or type(new) is not str:
            return False
        probe = self._session.probe(variant)
        named = [old, *declared.choices, *([declared.default] if type(declared.default) is str else [])]
        named += [*named_choices(old, self._session.probe(Variant())), *named_choices(new, probe)]
        others = (self._session.probe(variant | Variant(options={position: one})) for one in named)
        return new not in named and any(_are_alike(probe.outputs, other.outputs) for other in others)

    def _is_fixed(self, variant: Variant, extent: int) -> bool:
        """Return whether forward takes no other size than the given one, and 1 only because torch broadcasts it."""
        others = (variant | Variant(sizes={extent: size}) for size in (extent + 1, 2 * extent))
        return not any(self._session.probe(other).is_accepted for other in others)

    def _is_optional(self, position: int) -> bool:
        """forward takes None for a tensor that it only saves or passes on, and that does not make it optional."""
        hints = self._session.probe(Variant()).hints
        asks = any(hint.constant is None and hint.subject.kind is Kind.FLOAT_TENSOR for hint in hints)
        is_trained = self._case.arguments[position].requires_grad
        return self._declarations[position].is_optional or (is_trained and (asks or self._caller is None))

    def is_consistent(self, variant: Variant, before: Variant) -> bool:
        """Return whether forward takes a call, stays in bounds, and reads as much of them as before."""
        probe = self._session.probe(variant)
        if not probe.is_accepted or not probe.is_in_bounds:
            return False
        ignored = self._session.ignored_edges(variant)
        return not ignored or ignored <= self._session.ignored_edges(before)

    @cached_property
    def _callers_code(self) -> list[ast.AST]:
        function = function_around(*self._caller) if self._caller else None
        return list(ast.walk(function)) if function else []

    @cached_property
    def may_repeat_indices(self) -> bool:
        """Whether the indices are distinct only by chance. A test that calls `verify` has chosen them."""
        names = {called_name(node) for node in self._callers_code if isinstance(node, ast.Call)}
        return self._caller is not None and names.isdisjoint(_GIVE_DISTINCT_INDICES)

    def _is_restricted(self, name: str) -> bool:
        """Return whether the documentation restricts an argument, or the caller checks a variable of its name."""
        checks = [node.test for node in self._callers_code if _is_check(node)]  # type: ignore[attr-defined]
        is_checked = any(getattr(part, "id", None) == name for check in checks for part in ast.walk(check))
        return is_checked or states_a_condition(self._case, name)

    def _about_option(self, failure: Failure, position: int, trials: list[Trial]) -> str | None:
        variant, fault = failure
        name, old, new = self._case.names[position], self._case.arguments[position], variant.options[position]
        before = variant.without_option(position)
        probe, earlier = self._session.probe(variant), self._session.probe(before)
        if probe.response is Response.UNBOUND or is_tensor(old):
            return None
        if isinstance(new, NewTensor):
            return self._about_new_tensor(failure, position, trials)
        if not probe.is_in_bounds and earlier.is_in_bounds:
            return f"forward accesses memory out of bounds, so `{name}` may call for other shapes"
        if fault.is_hazard and isinstance(new, bool):
            return f"`{name}` may ask for that: {fault.text}"
        if self._is_restricted(name) and not isinstance(new, str) and new not in self._declarations[position].choices:
            return f"`{name}` has conditions that this call may not meet"
        may_be_a_size = type(old) is int and (old in all_extents(self._case) or fault.method == "forward")
        if may_be_a_size and not self.is_consistent(variant, before):
            return f"`{name}` may have to agree with a size"
        if type(new) is int and fault.is_loud and new <= 0 and not self._is_compared(probe, new):
            return f"`{name}` may have to be positive"
        if isinstance(new, bool | str | Enum) and (other := self._given_in_other_form(failure, trials)):
            return f"`{name}` may call for {other}"
        return None

    def _given_in_other_form(self, failure: Failure, trials: list[Trial]) -> str | None:
        """An option can turn probabilities into log-probabilities. Return the form in which they pass, if any."""
        if failure.variant.edits or failure.fault.is_hazard:
            return None
        for index, given in enumerate(self._case.inputs):
            if is_replaceable(given) and is_normalised(given.original):
                change = Change.LOGARITHMS if given.original.min() >= 0 else Change.EXPONENTIALS
                other = failure.variant | Variant(edits=(ValueEdit(index, change),))
                if self._session.probe(other).is_finite and self._report(other, failure, trials).has_right_derivative:
                    return change.value.format(name=given.name)
        return None

    def _report(self, variant: Variant, failure: Failure, trials: list[Trial]) -> CallReport:
        """Put another call through the trial that has failed."""
        return self._session.judge(variant, [trial for trial in trials if trial.name == failure.fault.trial])

    def _may_be_meant(self, failure: Failure, position: int, trials: list[Trial]) -> str | None:
        probe, earlier = map(self._session.probe, (failure.variant, failure.variant.without_option(position)))
        name, fault = self._case.names[position], failure.fault
        is_about_gradient = fault.code in ("AGL601", "AGL406") and not fault.is_loud and self._case.reference is None
        if is_tensor(self._case.arguments[position]) or not is_about_gradient:
            return None
        is_number_or_choice = not isinstance(failure.variant.options[position], NewTensor)
        if is_number_or_choice and (probe.detaching - earlier.detaching or speaks_of_detaching(self._case, name)):
            return f"`{name}` detaches or rounds a value, which may be deliberate"
        if _steers_only_the_gradient(probe, earlier) and not self._is_a_block_size(failure, position, trials):
            return f"`{name}` changes the gradient and not the output, which may be deliberate"
        if self._stops_a_solver_early(failure.variant, position):
            return f"`{name}` ends forward's iteration before it converges, and backward may assume that it has"
        return None

    def _stops_a_solver_early(self, variant: Variant, position: int) -> bool:
        """Return whether a count or a tolerance cuts a loop short, whose result a stricter one would not change."""
        old, new = self._case.arguments[position], variant.options[position]
        if type(old) not in (int, float) or type(new) is not type(old):
            return False
        probe, earlier = map(self._session.probe, (variant, variant.without_option(position)))
        if probe.iterations >= earlier.iterations or _are_alike(probe.outputs, earlier.outputs):
            return False
        stricter = self._session.probe(variant | Variant(options={position: 2 * old if new < old else old / 2}))
        # A window that already covers its sequence is no solver, and adds no iterations as it grows.
        is_bounded = earlier.forward_has_kernels and stricter.iterations == earlier.iterations
        return not is_bounded and _are_alike(earlier.outputs, stricter.outputs)

    def _may_be_a_surrogate(self, failure: Failure, trials: list[Trial]) -> str | None:
        """A few elements, or extreme ones, can hide the steps of a forward that an option makes round."""
        variant, fault = failure
        options = Variant(options=variant.options)
        if not variant.options or variant == options or fault.code != "AGL601" or fault.is_loud:
            return None
        report = self._report(options, failure, trials)
        return next(iter(report.gaps), None) if report.was_replayed else None

    @staticmethod
    def _is_compared(probe: Probe, value: int) -> bool:
        return any(hint.subject.value == value and hint.method == "forward" for hint in probe.hints)

    def _is_a_block_size(self, failure: Failure, position: int, trials: list[Trial]) -> bool:
        """Return whether a smaller number gives the right gradient, as it would not if the option truncated it."""
        value = failure.variant.options[position]
        if type(value) is not int or value < 2:
            return False
        smallest = failure.variant | Variant(options={position: 1})
        is_new = self._case.arguments[position] != 1 and self._session.probe(smallest).response is Response.ACCEPTED
        return is_new and self._session.shows(smallest, failure.fault, trials) is None

    def _about_dependent(self, variant: Variant) -> str | None:
        """An argument that only backward uses, such as a transposed weight, may have to follow one that was changed."""
        first = self._session.probe(Variant())
        if float in map(type, variant.options.values()):
            for position, value in enumerate(self._case.arguments):
                if type(value) is float and position not in variant.options:
                    other = self._session.probe(Variant(options={position: 1.5 * value + 0.1}))
                    if _are_alike(first.outputs, other.outputs) and not _are_alike(first.gradients, other.gradients):
                        return f"only backward uses `{self._case.names[position]}`, which may have to agree with it"
        constants = [one for one in self._case.inputs if is_inexact(one.original) and not one.trains]
        if (variant.edits or variant.sizes or variant.doubled) and constants:
            ignored = self._session.ignored_edges(Variant())
            for given in constants:
                edges = [(dim, end) for dim, size in enumerate(given.original.shape) if size > 1 for end in (0, -1)]
                if edges and all((given.name, *edge) in ignored for edge in edges):
                    return f"forward does not use `{given.name}`, which may have to agree with another input"
        return None

    def _about_new_tensor(self, failure: Failure, position: int, trials: list[Trial]) -> str | None:
        variant, fault = failure
        name, tensor, probe = self._case.names[position], variant.options[position], self._session.probe(variant)
        is_too_large = probe.forward_has_kernels and (name, None, -1) in self._session.ignored_edges(variant, position)
        if fault.is_loud or fault.code == "AGL609" or is_too_large or self._is_restricted(name):
            return f"the tensor that was made up for `{name}` may not suit it"
        if tensor.filling is Filling.FRACTIONS and not tensor.trains and self._case.reference is None:
            mask = variant | Variant(options={position: tensor._replace(filling=Filling.ZEROS_AND_ONES)})
            if self._session.shows(mask, fault, trials) is None:
                return f"`{name}` may have to be a mask"
        return None

    def _about_size(self, variant: Variant, fault: Fault, extent: int) -> str | None:
        before = replace(variant, sizes={old: new for old, new in variant.sizes.items() if old != extent})
        if self._caller_rounds_sizes and variant.sizes[extent] % extent:
            return "its caller may see to it that sizes are multiples of a block"
        if self.is_consistent(variant, before):
            return None
        if fault.method != "forward" and self._session.probe(variant).is_in_bounds:
            return "forward leaves out a part of its inputs, so it may not be meant for these shapes"
        # forward itself goes wrong. That is a fault where the size is free, and not where another must follow it.
        others = [before | Variant(sizes={extent: size}) for size in (2 * extent, extent // 2) if size > 1]
        if any(self.is_consistent(other, before) for other in others):
            return None
        return f"forward does not fit these shapes, so the size {extent} may be tied to another"

    @cached_property
    def _caller_rounds_sizes(self) -> bool:
        names = {called_name(node) for node in self._callers_code if isinstance(node, ast.Call)}
        checks = [node.test for node in self._callers_code if isinstance(node, ast.Assert | ast.If)]
        tests_a_remainder = any(isinstance(part, ast.Mod | ast.BitAnd) for test in checks for part in ast.walk(test))
        has_remainder = any(isinstance(node, ast.Mod | ast.FloorDiv) for node in self._callers_code)
        is_function = isinstance(next(iter(self._callers_code), None), ast.FunctionDef)
        return is_function and (tests_a_remainder or ("pad" in names and has_remainder))

    def _about_values(self, variant: Variant, fault: Fault) -> str | None:
        before, probe = replace(variant, edits=()), self._session.probe(variant)
        if not probe.is_in_bounds:
            return "these values make forward access memory out of bounds"
        for index, change, _ in variant.edits:
            name = self._case.inputs[index].name
            if self._is_restricted(name) and change is not Change.MARKER:
                return f"`{name}` has conditions that these values may not meet"
            if change is Change.REPEAT and self._overwrites(variant, before, index):
                return f"forward drops an element at a repeated index, so `{name}` may have to be distinct"
        return None

    def _may_be_clipped(self, variant: Variant, fault: Fault) -> str | None:
        probe = self._session.probe(variant)
        edits = [edit for edit in variant.edits if is_inexact(self._case.inputs[edit.target].original)]
        if not edits or fault.code != "AGL601" or fault.is_loud or self._case.reference is not None:
            return None
        if bounds := set(thresholds_on_values(probe, "backward")) - set(thresholds_on_values(probe, "forward")):
            return f"only backward has the bound {min(bounds):g}, which may limit the gradient on purpose"
        epsilons = [hint for hint in probe.hints if hint.relation is ComparisonKind.EPSILON]
        are_small = any(change is Change.ZERO_ROW or (change is Change.PEAK and peak < 1) for _, change, peak in edits)
        if are_small and {hint.method for hint in epsilons} == {"backward"}:
            return f"only backward adds {epsilons[0].constant:g}, which may limit the gradient on purpose"
        return None

    def _overwrites(self, variant: Variant, before: Variant, index: int) -> bool:
        """Return whether forward no longer reads an end of a tensor that has an entry for each index."""
        count = self._case.inputs[index].original.shape[-1]
        shapes = {given.name: given.original.shape for given in self._case.inputs}
        dropped = self._session.ignored_edges(variant) - self._session.ignored_edges(before)
        return any(name in shapes and dim is not None and shapes[name][dim] == count for name, dim, _ in dropped)


def _is_check(node: ast.AST) -> bool:
    return isinstance(node, ast.Assert) or (isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise))


def _steers_only_the_gradient(probe: Probe, earlier: Probe) -> bool:
    """An option that changes what is saved chooses another way to the same gradient, unless it drops one."""
    if not probe.outputs or not _are_alike(probe.outputs, earlier.outputs):
        return False
    return not earlier.inputs_with_gradient <= probe.inputs_with_gradient or sorted(probe.saved) == sorted(
        earlier.saved
    )


def _are_alike(these: Sequence[Summary], those: Sequence[Summary]) -> bool:
    return len(these) == len(those) and all(map(Summary.is_like, these, those))
