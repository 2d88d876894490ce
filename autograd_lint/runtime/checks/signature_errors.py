"""Exceptions that come of a method's signature, or of a method that is missing."""

from difflib import get_close_matches
from itertools import pairwise
from typing import Any

from autograd_lint.findings import Finding
from autograd_lint.runtime import bytecode, spots
from autograd_lint.runtime.checks.saved_errors import TUPLE_FOR_TENSOR, WRONG_LENGTH
from autograd_lint.runtime.diagnosis import counted, finding, quoted
from autograd_lint.runtime.evidence import Failure, Raised
from autograd_lint.runtime.subject import Method, Subject

_CTX_NAMES = frozenset({"self", "_", "context", "c", "cls", "state"})


def _first_is_ctx(forward: Method) -> bool:
    """Going by its name, which is all that there is to go by."""
    bound = forward.skipped - (forward.ctx_index is not None)
    first = forward.code.co_varnames[: forward.code.co_argcount][bound : bound + 1]
    return bool(first) and ("ctx" in first[0].lower() or first[0] in _CTX_NAMES)


def takes(method: Method, noun: str = "") -> str:
    most = len(method.parameters)
    least = max(most - method.defaults, 0)
    lead, number = ("at least ", least) if method.rest else (f"{least} to " * (least < most), most)
    return lead + (counted(number, noun) if noun else str(number))


def ctx_beside_setup(subject: Subject, called: list[spots.Spot]) -> Finding | None:
    if not subject.has_setup or not _first_is_ctx(subject.forward):
        return None
    name = subject.forward.parameters[0]
    message = f"{subject.forward.title} takes `{name}`, but beside setup_context it is given only the inputs"
    places = [*spots.definition(subject.forward), *spots.definition(subject.setup, "setup_context"), *called]
    return finding("AGL302", message, places, f"remove `{name}` from forward, and fill it in setup_context")


def argument_count(subject: Subject, count: int | None, called: list[spots.Spot]) -> Finding:
    forward = subject.forward
    given = "another number of arguments" if count is None else counted(count, "argument")
    message = f"{subject.name}.apply is given {given}, but forward takes {takes(forward)}"
    absent = () if count is None else forward.parameters[count : len(forward.parameters) - forward.defaults]
    advice = (
        f"pass {quoted(absent)} too" if absent else "remove the surplus, or add it to forward and to backward's result"
    )
    return finding("AGL305", message, [*called, *spots.definition(forward, "the parameters")], advice)


def keyword_only(subject: Subject, called: list[spots.Spot]) -> Finding | None:
    code = subject.forward.code
    if not (names := code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]):
        return None
    message = f"{subject.forward.title} has the keyword-only {quoted(names)}, which apply cannot pass on"
    places = [*spots.definition(subject.forward), *called]
    advice = "make it a positional parameter, with an entry in backward's result"
    return finding("AGL302" if subject.has_setup else "AGL307", message, places, advice)


def in_forward(raised: Raised) -> Finding | None:
    call, subject = raised.call, raised.call.subject
    forward, called = subject.forward, spots.called(call)
    if subject.is_operator:
        return in_setup(raised)
    unbindable = raised.unbindable(forward)
    if raised.says("_fwd_used_autocast|'_dtype'", AttributeError) and not raised.failure:
        if subject.has_setup:
            return custom_fwd_beside_setup(raised)
        places = [*spots.decorator(forward, "custom_bwd"), *spots.definition(forward, "forward"), *called]
        return finding("AGL311", f"{forward.title} has custom_bwd", places, "forward takes `custom_fwd`")
    confused = raised.says("has no attribute", AttributeError) and raised.failure and forward.parameters
    if unbindable or (confused and raised.failure and raised.failure.mentions(forward.parameters[0])):  # noqa: SIM102
        if found := ctx_beside_setup(subject, called):
            return found
    if forward.parameters[:1] == ("ctx",) and not subject.has_setup and (unbindable or confused):
        message = f"{forward.title} is given ctx as `{forward.ctx_name}`, so `ctx` receives the first input"
        return finding("AGL302", message, [*spots.definition(forward), *called], _remove_self(forward))
    count = len(call.layout.inputs) if call.layout else len(raised.given)
    if not subject.has_setup and not _first_is_ctx(forward) and forward.code.co_argcount:
        fits_without = unbindable and count == len(forward.parameters) + 1 and not _uses_ctx(forward)
        if fits_without or (raised.failure and raised.says(type(raised.ctx).__name__) and not _uses_ctx(forward)):
            message = f"{forward.title} takes no ctx, so `{forward.ctx_name}` receives it; there is no setup_context"
            advice = "add `ctx` as the first parameter, or define `setup_context(ctx, inputs, output)`"
            if near := _misspelt(raised.ctx._forward_cls, "setup_context"):
                advice = f"rename `{near}` to `setup_context`"
            return finding("AGL302", message, [*spots.definition(forward), *called], advice)
    if unbindable and raised.says("keyword-only"):
        return keyword_only(subject, called)
    if unbindable:
        return argument_count(subject, count, called)
    if raised.says("must implement the forward function", NotImplementedError) and not forward.defined:
        places = [*called, *spots.definition(subject.backward)]
        return finding("AGL302", f"{subject.name} has no forward", places, "define `forward`, and check its spelling")
    return None


def _remove_self(method: Method) -> str:
    if spots.decorator(method, "staticmethod"):
        return f"remove `{method.ctx_name}`: a static method is given none"
    return f"remove `{method.ctx_name}`, and make it a `@staticmethod`"


def _misspelt(cls: type, name: str) -> str | None:
    """A member of the class that was probably meant to have this name."""
    own = [key for base in cls.__mro__ if not base.__module__.startswith("torch.") for key in vars(base)]
    near = get_close_matches(name, own, cutoff=0.7)
    return next((key for key in near if key not in ("forward", "_backward_cls", "vjp")), None)


def _uses_ctx(forward: Method) -> bool:
    """Whether the first parameter is treated as a ctx, whatever its name."""
    return any(
        (step.kind, step.value) == ("load", forward.ctx_name)
        and (after.kind == "store attribute" or after.value in ("save_for_backward", "needs_input_grad"))
        for step, after in pairwise(bytecode.steps(forward.code))
    )


def custom_fwd_beside_setup(raised: Raised) -> Finding:
    subject = raised.call.subject
    message = f"{subject.name} uses custom_fwd beside setup_context, where forward has no ctx to record autocast on"
    places = [*spots.decorator(subject.forward, "custom_fwd"), *spots.decorator(subject.backward, "custom_bwd")]
    places += [*spots.definition(subject.forward), *spots.called(raised.call)]
    return finding("AGL311", message, places, "let forward take ctx, or cast by hand and drop both decorators")


def in_setup(raised: Raised) -> Finding | None:
    call, subject = raised.call, raised.call.subject
    setup, called = subject.setup, spots.called(call)
    if raised.unbindable(setup):
        wanted, reason = "ctx, inputs, output", "torch passes exactly three"
        if subject.is_operator:
            reason = "torch passes them by keyword"
            if raised.torch_local("has_kwarg_only_args"):
                wanted = "ctx, inputs, keyword_only_inputs, output"
        has = ", ".join(setup.code.co_varnames[: setup.code.co_argcount])
        message = f"{setup.title} has the parameters ({has}), but {reason}: ({wanted})"
        advice = f"write `def {setup.code.co_name}({wanted})`"
        return finding("AGL303", message, [*spots.definition(setup), *called], advice)
    failure = raised.within(setup.code)
    if failure is None or failure != raised.deepest or not setup.parameters:
        return None
    if found := _outputs_misread(raised, failure):
        return found
    inputs: Any = failure.frame.f_locals.get("inputs" if subject.is_operator else setup.parameters[0])
    names = [named for named in failure.values() if named.value is inputs]
    if not names or not isinstance(inputs, tuple):
        return None
    parameters = [subject.parameter(index) for index in range(len(inputs))]
    if raised.says(f"{WRONG_LENGTH}|tuple index out of range", (ValueError, IndexError)):
        problem, binding = f"expects another length of `{names[0].name}`", []
    elif raised.says(TUPLE_FOR_TENSOR) and not names[0].indexed:
        problem, binding = f"uses `{names[0].name}` as a tensor", spots.bound(setup, names[0].name)
    else:
        return None
    message = f"{setup.title} {problem}, but it is a tuple of {counted(len(inputs), 'input')}: {quoted(parameters)}"
    targets = ", ".join(parameters) if len(parameters) > 1 else f"({''.join(parameters)},)"
    places = [*binding, *spots.at(failure.site, "used here"), *spots.definition(subject.forward, "the inputs"), *called]
    return finding("AGL303", message, places, f"write `{targets} = {setup.parameters[0]}`")


def _outputs_misread(raised: Raised, failure: Failure) -> Finding | None:
    setup, forward = raised.call.subject.setup, raised.call.subject.forward
    for name, value, indexed in failure.values():
        if name != setup.parameters[-1] or not isinstance(value, tuple):
            continue
        wrong_length = raised.says(WRONG_LENGTH, ValueError) and bytecode.subscripted(failure.site) == (name,)
        if wrong_length or (not indexed and raised.says(TUPLE_FOR_TENSOR)):
            problem = f"expects another length of `{name}`" if wrong_length else f"uses `{name}` as a tensor"
            message = f"{setup.title} {problem}, but it is a tuple of {counted(len(value), 'output')}"
            places = [*spots.at(failure.site), *spots.returns(forward, "the outputs")[:1], *spots.called(raised.call)]
            return finding("AGL303", message, places, "unpack it into one name for each output")
    return None


def gradient_parameters(raised: Raised) -> Finding | None:
    call, method, subject = raised.call, raised.method, raised.call.subject
    if not raised.unbindable(method):
        return None
    outputs = spots.returns(subject.forward, "the outputs")
    if method is subject.jvp:
        count = len(call.layout.inputs) if call.layout else len(raised.given)
        message = f"{method.title} takes {takes(method, 'tangent')}, but apply is given {counted(count, 'argument')}"
        places = [*spots.definition(method), *spots.definition(subject.forward, "the inputs")]
        return finding("AGL301", message, [*places, *spots.called(call)], "give it a parameter for each input")
    if getattr(raised.ctx._forward_cls, "boxed_grads_call", False) and hasattr(raised.ctx, "apply_boxed"):
        message = f"{method.title} takes {takes(method, 'gradient')}, but with boxed_grads_call it is given one list"
        advice = f"write `def {method.code.co_name}(ctx, grads)`, or remove boxed_grads_call"
        return finding("AGL301", message, [*spots.definition(method), *spots.called(call)], advice)
    count = len(call.layout.outputs) if call.layout else len(raised.given) - (subject.kind == "vmapped")
    message = f"{method.title} takes {takes(method, 'gradient')}, but forward returned {counted(count, 'output')}"
    advice = "give it one parameter for each output, also for those that are not tensors or not differentiable"
    if len(method.parameters) == count - 1 and not _first_is_ctx(method):
        advice = "add `ctx` as the first parameter"
    elif method.parameters[:1] == ("ctx",):
        advice = _remove_self(method)
    return finding("AGL301", message, [*spots.definition(method), *outputs[:2], *spots.called(call)], advice)


def missing_method(raised: Raised) -> Finding | None:
    call, subject = raised.call, raised.call.subject
    if raised.failure and raised.method.defined:
        return None
    cls: Any = raised.ctx._forward_cls
    called = spots.called(call)
    if raised.says("Implementing both 'backward' and 'vjp'"):
        places = [*spots.class_member(cls, "vjp"), *spots.definition(subject.backward, "backward"), *called]
        return finding("AGL304", f"{subject.name} has both backward and vjp", places, "keep one of them")
    if raised.says("no autograd formula was registered"):
        message = f"a gradient is needed through {subject.name}, which has no backward"
        places = [*spots.definition(subject.forward), *called]
        return finding("AGL304", message, places, "give it one with `register_autograd`")
    if not (match := raised.says(r"must implement (?:either )?the (backward|jvp)", NotImplementedError)):
        return None
    name = match[1]
    message = (
        f"{'a gradient' if name == 'backward' else 'a tangent'} is needed through {subject.name}, which has no {name}"
    )
    advice, places = f"define `{name}`", []
    if near := _misspelt(cls, name):
        advice, places = f"rename `{near}` to `{name}`", spots.class_member(cls, near)
    elif name == "backward" and subject.backward.code.co_name == "vjp":
        advice, places = (
            "rename `vjp` to `backward`: torch.func knows no other name",
            spots.definition(subject.backward),
        )
    elif places := spots.in_class(subject.forward, rf"def {name}\("):
        advice = "it is indented into another method: move it out"
    places += [*spots.class_line(subject.forward, "the class"), *spots.definition(subject.forward, "forward"), *called]
    return finding("AGL304", message, places, advice)
