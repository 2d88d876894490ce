"""What happens when something is raised, and around whole backward passes."""

import re
import threading
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from autograd_lint.errors import AutogradError, AutogradWarning
from autograd_lint.findings import Finding
from autograd_lint.runtime import spots
from autograd_lint.runtime.call import Call, users_site
from autograd_lint.runtime.checks import (
    attribute_errors,
    escaped_errors,
    gradcheck_inputs,
    gradients,
    method_errors,
    returns,
    saved_errors,
    signature_errors,
    subclasses,
)
from autograd_lint.runtime.checks.non_leaf import NonLeafInputs
from autograd_lint.runtime.evidence import Escaped, Raised
from autograd_lint.runtime.graph import Pass
from autograd_lint.runtime.guard import Guard
from autograd_lint.runtime.inspector import Inspector
from autograd_lint.runtime.paths import is_library, shown
from autograd_lint.runtime.subject import Method
from autograd_lint.runtime.watcher import Watcher

Check = Callable[[Raised], Finding | None]
_PASS_PARAMETERS = (
    "tensors",
    "grad_tensors",
    "keep_graph",
    "create_graph",
    "inputs",
    "allow_unreachable",
    "accumulate_grad",
)


def _operator_result(raised: Raised) -> Finding | None:
    """torch.library judges the result of backward itself, before the engine can."""
    call = raised.call
    if not call.subject.is_operator or raised.failure or not raised.says(returns.MALFORMED):
        return None
    listed = raised.torch_local("grad_inputs")
    call.note_result(raised.torch_local("result") if listed is None else listed, strip=listed is not None)
    needed = len(raised.ctx.needs_input_grad) - 1
    if call.subject.kind == "operator with lists":
        needed = raised.ctx._pt_metadata.input_spec.num_children - 1
    return returns.malformed(call, needed)


def _tuple_came_of_saved(call: Call) -> Finding | None:
    if call.returned is None or tuple not in call.returned.entries:
        return None
    return next((hazard.explain() for hazard in gradients.saved_as_tensor(call)), None)


_ON_CTX: tuple[Check, ...] = (attribute_errors.unwritable_attribute, attribute_errors.unset_attribute)
_IN_FORWARD = (
    signature_errors.in_forward,
    *_ON_CTX,
    saved_errors.explain,
    method_errors.optional_input,
    method_errors.inner_graph,
    method_errors.unbatchable,
)
_IN_SETUP = (signature_errors.in_setup, *_ON_CTX)
_IN_JVP = (
    signature_errors.missing_method,
    signature_errors.gradient_parameters,
    saved_errors.explain,
    attribute_errors.lost_from_saved,
    *_ON_CTX,
    attribute_errors.consumed_field,
    method_errors.unbound_name,
    method_errors.none_used,
    method_errors.inner_graph,
    method_errors.unbatchable,
)
_IN_BACKWARD = (*_IN_JVP, _operator_result, method_errors.autocast, method_errors.gradient_layout)


class Explainer:
    """Each method that takes an error returns the exception to raise in its place, or None."""

    def __init__(self, watcher: Watcher, guard: Guard) -> None:
        self._guarded = guard.run
        self._watcher = watcher
        self._reporter = watcher.reporter
        self._inspector: Inspector = watcher.inspector
        self._non_leaf = NonLeafInputs()
        # Whether an earlier pass may have left something that an ordinary one can meet.
        self.wary = False

    def forward_raised(self, error: Exception, call: Call, ctx: Any, args: Any) -> Exception | None:
        return self._raised(error, call, ctx, call.subject.forward, args, _IN_FORWARD)

    def setup_raised(self, error: Exception, call: Call, ctx: Any, inputs: Any) -> Exception | None:
        return self._raised(error, call, ctx, call.subject.setup, inputs, _IN_SETUP)

    def jvp_raised(self, error: Exception, call: Call, ctx: Any, tangents: Any) -> Exception | None:
        return self._raised(error, call, ctx, call.subject.jvp, tangents, _IN_JVP)

    def backward_raised(self, error: Exception, call: Call, ctx: Any, grads: Any) -> Exception | None:
        return self._raised(error, call, ctx, call.subject.backward, grads, _IN_BACKWARD)

    def _raised(
        self, error: Exception, call: Call, ctx: Any, method: Method, given: Any, checks: Iterable[Check]
    ) -> Exception | None:
        # Checkpointing ends a recomputation by raising, in a program that is quite correct.
        if isinstance(error, AutogradError | AutogradWarning) or type(error).__name__ == "_StopRecomputationError":
            return None
        if self._reporter.has_met(error):
            # It comes from a Function within this one, and was no fault of that, unless in what it was given.
            checks = [saved_errors.not_unpacked]
        raised = Raised(error, call, ctx, method, tuple(given))
        if diagnosis := self._reporter.error(
            next(filter(None, (self._guarded(check, raised) for check in checks)), None), error
        ):
            return diagnosis
        where = "".join(f"; apply was called at {shown(spot.path)}:{spot.line}" for spot in spots.at(call.site))
        self._reporter.note(error, f"autograd_lint: raised in {method.title}{where}")
        return None

    def escaped(self, error: Exception) -> Exception | None:
        """An exception is leaving `debug()`, a program or a test."""
        if isinstance(error, AutogradError | AutogradWarning):
            return None
        escaped = Escaped(error)
        return self._reporter.error(self._suspected(escaped) or escaped_errors.explain(escaped), error)

    def _suspected(self, escaped: Escaped) -> Finding | None:
        suspicions = self._inspector.suspicions
        for suspicion in list(suspicions)[::-1]:
            if re.search(suspicion.pattern, escaped.text):
                suspicions.remove(suspicion)
                return suspicion.explain()
        return None

    def before_pass(self, args: tuple[Any, ...], kwargs: dict[str, Any], caller: FrameType) -> Pass | None:
        """None for an ordinary pass, of which nothing needs to be known."""
        second_order = self._inspector.second_order
        self.wary = len(args) <= 4 or bool(args[3] or args[4] or self._non_leaf.notes or second_order.marks)
        if not self.wary and second_order.constant is None:
            return None
        given = dict(zip(_PASS_PARAMETERS, args, strict=False)) | kwargs
        run = Pass(
            roots=tuple(given["tensors"]),
            keeps_graph=given["keep_graph"],
            creates_graph=given["create_graph"],
            targets=tuple(given.get("inputs") or ()),
            accumulates=given.get("accumulate_grad", False),
            site=users_site(caller),
        )
        self._non_leaf.before(run)
        return run

    def after_pass(self, run: Pass, result: Any) -> None:
        second_order = self._inspector.second_order
        self._reporter.hazards(self._non_leaf.after(run))
        if second_order.marks or second_order.constant:
            self._reporter.hazards(second_order.taken(run))
        second_order.constant = None
        if second_order.pending and run.creates_graph:
            second_order.after_pass(run, result)

    def pass_ended(self) -> None:
        """Without an error, so that nothing which led up to it is to blame for a later one."""
        self._watcher.returning.pop(threading.get_ident(), None)
        self._inspector.graphless = None

    def pass_raised(self, error: Exception, run: Pass | None) -> Exception | None:
        if isinstance(error, AutogradError | AutogradWarning):
            return None
        escaped = Escaped(error)
        found = self._rejected(escaped) or self._suspected(escaped)
        if escaped.deepest is None and escaped.says("does not require grad and does not have a grad_fn"):
            graphless, self._inspector.graphless = self._inspector.graphless, None
            found = found or (graphless() if graphless else None)
        if run is not None:
            found = found or self._non_leaf.freed(escaped, run) or self._inspector.second_order.refused(escaped, run)
        return self._reporter.error(found, error)

    def _rejected(self, escaped: Escaped) -> Finding | None:
        """torch judges a result at once, and on the same thread; but on a device, that is not the caller's thread."""
        returning = self._watcher.returning.copy()
        for thread in (threading.get_ident(), *reversed(returning)):
            call = returning.get(thread)
            if escaped.deepest is not None or call is None or call.returned is None:
                continue
            named = re.search(r"[Ff]unction (\w+)", escaped.text)
            if named and named[1].endswith("Backward") and named[1] != call.subject.node_name:
                continue
            found = returns.mismatch(call, escaped.text)
            if escaped.says(returns.MALFORMED):
                found = _tuple_came_of_saved(call) or returns.malformed(call, call.input_count - call.subject.hidden)
            if found:
                self._watcher.returning.pop(thread, None)
                return found
        return None

    def gradcheck_ended(self, error: Exception | None, given: dict[str, Any], caller: FrameType) -> Exception | None:
        # Only the check's own verdict is in doubt, not an exception from the function under test.
        if error is not None and (isinstance(error, AutogradError) or Escaped(error).deepest):
            return None
        site = users_site(caller)
        if (found := gradcheck_inputs.unsound(given["inputs"], given["eps"], site, error)) is None:
            return None
        if error is None:
            self._reporter.warn(found)
            return None
        return self._reporter.error(found, error)

    def subclass_made(self, constructor: str, made: Any, args: Any, caller: FrameType) -> None:
        if self._watcher.libraries or not is_library(caller.f_code.co_filename):
            self._reporter.hazards(subclasses.cut_history(constructor, made, args, caller))
