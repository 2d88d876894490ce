"""These checks explain what a torch.func transform needs of a Function and does not get."""

from collections.abc import Iterator
from functools import partial

from torch.autograd import Function

from autograd_lint.evidence import locations
from autograd_lint.evidence.bytecode import CodeSite
from autograd_lint.evidence.diagnosis import finding
from autograd_lint.evidence.method import MethodCode
from autograd_lint.evidence.tracebacks import ErrorInfo
from autograd_lint.findings import Finding, Location
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.call import Call
from autograd_lint.runtime.capture.events import ForwardEvent
from autograd_lint.runtime.checks.escaped_errors import called, functions_in
from autograd_lint.runtime.checks.raised import MethodError
from autograd_lint.runtime.checks.registry import DERIVATIVES, DeferredFinding, after, error_escaping, error_in
from autograd_lint.tensors.containers import tensors_inside
from autograd_lint.tensors.predicates import PLAIN, is_tensor
from autograd_lint.torch_compat import internals
from autograd_lint.torch_compat.functions import Origin

# What torch says when vmap meets an operation that it cannot batch.
_UNBATCHABLE = r"\bvmap\b|Batching rule|BatchedTensor|doesn't have storage|[Cc]annot access (data pointer|storage)"


@error_escaping("AGL312")
def no_setup_context(escaped: ErrorInfo) -> Finding | None:
    if not escaped.says("it must override the setup_context", RuntimeError):
        return None
    for _, function in functions_in(escaped):
        if function.is_operator:
            message = (
                f"{function.name} is differentiated under a torch.func transform, which cannot use a formula that "
                "was given to register_autograd, whatever its setup_context"
            )
            advice = (
                "call the operator from the forward of an autograd.Function that has a setup_context and this "
                "backward, and apply that; or use `torch.autograd.grad`"
            )
            places = [*locations.at(escaped.deepest_site), *locations.definition(function.backward, "its formula")]
            return finding("AGL312", message, places, advice)
        if not function.has_setup:
            message = f"{function.name} is used under a torch.func transform, which needs a setup_context"
            advice = "let forward take only the inputs, and fill ctx in `setup_context(ctx, inputs, output)`"
            places = [
                *locations.definition(function.forward),
                *locations.class_line(function.forward, "no setup_context"),
            ]
            return finding("AGL312", message, [*places, *called(escaped, function)], advice)
    return None


@error_escaping("AGL312")
def no_vmap_rule(escaped: ErrorInfo) -> Finding | None:
    unbindable = escaped.says(r"\.vmap\(\) (takes|missing)", TypeError)
    if not unbindable and not escaped.says("tried to vmap over|vmap staticmethod|with vmap, you must", RuntimeError):
        return None
    for cls, function in functions_in(escaped):
        forward = function.forward
        rule = locations.class_member(cls, "vmap", "its vmap rule") if cls.vmap is not Function.vmap else []
        if rule and cls.generate_vmap_rule:
            problem, advice = "has both generate_vmap_rule and a vmap of its own", "keep one of them"
        elif unbindable:
            problem = "has a vmap whose parameters do not fit"
            advice = f"write `def vmap({', '.join(['info', 'in_dims', *forward.parameters])})`"
        elif rule:
            problem, advice = "has a vmap that does not return what torch needs", "return `(output, out_dims)`"
        else:
            problem = "is used under vmap, but has no rule for it"
            advice = "set `generate_vmap_rule = True` if it uses only torch operations; otherwise define `vmap`"
        places = [*_generating(forward), *rule, *locations.class_line(forward), *locations.definition(forward)]
        return finding("AGL312", f"{function.name} {problem}", [*places, *called(escaped, function)], advice)
    return None


@error_in(["forward", *DERIVATIVES], "AGL312")
def unbatchable(raised: MethodError) -> Finding | None:
    call, method = raised.call, raised.method
    if raised.failure and raised.says(
        r"call Tensor.requires_grad_\(\).*transform|backward\(\) called inside a functorch"
    ):
        message = f"{method.title} runs an autograd pass of its own, which torch.func does not allow within a transform"
        return call.finding(Wording("AGL312", message, "use `torch.func.vjp` for it"), *raised.failed_within())
    # For a random operation torch names the remedy itself, which is an option of vmap.
    if not raised.says(_UNBATCHABLE, RuntimeError) or raised.says("randomness"):
        return None
    if call.function.origin is Origin.VMAPPED:
        return _generated_rule(call, raised.deepest_site)
    wrapped = any(is_tensor(given) and internals.is_transformed(given) for given in raised.given)
    if not raised.failure or method is call.function.forward or not wrapped:
        return None
    message = f"{method.title} is given tensors that a transform has wrapped, and does what cannot work on those"
    advice = "use torch operations only; or move this work into a Function of its own, with a vmap rule, and apply that"
    return call.finding(Wording("AGL312", message, advice), *raised.failed_within())


@after(ForwardEvent, "AGL312", needs=lambda forward: forward.returns_objects, errors=True)
def leaked_batched_tensor(forward: ForwardEvent) -> Iterator[DeferredFinding]:
    if forward.call.function.origin is Origin.VMAPPED:
        wrappers = [output for output in forward.outputs if is_tensor(output) and type(output) not in PLAIN]
        if any(internals.is_batched(inner) for wrapper in wrappers for _, inner in tensors_inside(wrapper)):
            yield DeferredFinding(partial(_generated_rule, forward.call, None), error=_UNBATCHABLE)


def _generating(forward: MethodCode) -> list[Location]:
    return locations.in_class(forward, "generate_vmap_rule")


def _generated_rule(call: Call, failed: CodeSite | None) -> Finding:
    """Explain a failure of generate_vmap_rule. If no line failed, forward has wrapped one of vmap's batched tensors."""
    forward = call.function.forward
    reason = "it does what cannot be batched" if failed else "it keeps a batched tensor inside a tensor subclass"
    advice = "define `vmap(info, in_dims, ...)` in its place" + ("" if failed else "; or use `autograd_lint.wrap`")
    places = _generating(forward) or locations.definition(forward)
    places += locations.at(failed, "it fails here") or locations.returns(forward, "returned here")[:1]
    message = f"generate_vmap_rule cannot work for {call.function.name}: {reason}"
    return call.finding(Wording("AGL312", message, advice), *places)
