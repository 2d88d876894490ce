"""Errors that torch raises before a Function starts or after it has ended, diagnosed as they leave the debug mode."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

from torch.autograd import Function
from torch.autograd.function import BackwardCFunction

from autograd_lint.findings import Finding
from autograd_lint.runtime import bytecode, source, spots
from autograd_lint.runtime.bytecode import Site
from autograd_lint.runtime.call import RECORDS, Call, record_of
from autograd_lint.runtime.checks import signature_errors
from autograd_lint.runtime.diagnosis import finding, quoted
from autograd_lint.runtime.evidence import Escaped, Named
from autograd_lint.runtime.subject import Subject, subject_of
from autograd_lint.runtime.tensors import is_tensor, members

_KEYWORDS = r"keyword|multiple values for argument"
_BINDING = r"missing (a )?required|missing \d+ required|too many positional"
_NEEDS_SETUP = "it must override the setup_context"
_VMAP_RULE = r"You tried to vmap over|vmap staticmethod|with vmap, you must"
# What torch says when vmap meets an operation that it cannot batch.
UNBATCHABLE = r"\bvmap\b|Batching rule|BatchedTensor|doesn't have storage|[Cc]annot access (data pointer|storage)"


def explain(escaped: Escaped) -> Finding | None:
    if escaped.deepest is None:
        return None
    checks = (
        _legacy_call,
        _instance_as_result,
        _no_device_type,
        _refused_arguments,
        _saved_as_returned,
        _transform,
        _edited_view,
    )
    return next(filter(None, (check(escaped) for check in checks)), None)


def _classes(escaped: Escaped) -> Iterator[Any]:
    """The Functions that the failing call may have been to: from torch's frames, else from the names on the line."""
    assert escaped.deepest is not None
    values = [escaped.torch_local(name) for name in ("autograd_function", "cls", "self")]
    values += [named.value for named in escaped.deepest.values()]
    # As in `table[name](x)`, where the table leaves no doubt.
    entries = [entry for named in escaped.deepest.values() if named.indexed for _, entry in members(named.value)]
    values += entries * (len(entries) == 1)
    # A callable that was handed to torch, as in `vmap(Fn.apply)` or `checkpoint(Fn.apply, x)`.
    values += [escaped.torch_local(name) for name in ("func", "function", "fn")]
    for value in values:
        if inspect.isroutine(value):
            value = getattr(value, "__self__", None)
        cls = value if isinstance(value, type) else type(value)
        if issubclass(cls, Function) and cls is not Function:
            yield cls


def _subjects(escaped: Escaped) -> list[tuple[Any, Subject]]:
    return [(cls, subject) for cls in _classes(escaped) if (subject := subject_of(cls))]


def _called(escaped: Escaped, subject: Subject) -> list[spots.Spot]:
    return spots.call_of(escaped.deepest_site, f"{subject.name}.apply")


def _legacy_call(escaped: Escaped) -> Finding | None:
    if not escaped.says("Legacy autograd function with non-static forward", RuntimeError):
        return None
    name = type(escaped.torch_local("self")).__name__
    message = f"an instance of {name} is called, but a Function is used through its class"
    advice = f"write `{name}.apply(...)`, and pass what the constructor took as arguments"
    return finding("AGL308", message, spots.at(escaped.deepest_site), advice)


def _instance_as_result(escaped: Escaped) -> Finding | None:
    """`Fn(x)` makes an instance and raises nothing, until that is taken for a tensor."""
    assert escaped.deepest is not None
    code = escaped.deepest.frame.f_code
    for name, value, _ in [*escaped.deepest.values(), Named("", getattr(escaped.error, "obj", None), False)]:
        kind = type(value)
        blamed = issubclass(kind, Function) and escaped.says(rf"\b{kind.__name__}\b", (AttributeError, TypeError))
        if blamed and not escaped.deepest.mentions("apply"):
            message = f"an instance of {kind.__name__}, which has computed nothing, is used as a tensor"
            made = [spot for site in bytecode.find(code, "store", name) for spot in spots.at(site)]
            proven = [] if made else source.static_findings(code.co_filename, "AGL308")
            made += [spots.Spot(found.path, found.line) for found in proven if kind.__name__ in found.message]
            places = [*made[-1:], *spots.at(escaped.deepest_site, "used here")]
            return finding("AGL308", message, places, f"write `{kind.__name__}.apply(...)`")
    return None


def _no_device_type(escaped: Escaped) -> Finding | None:
    if not (match := escaped.says(r"^(custom_[fb]wd)\(\) missing .*'device_type'", TypeError)):
        return None
    message = f"torch.amp.{match[1]} is used without the device_type that it needs"
    return finding("AGL311", message, spots.at(escaped.deepest_site), f'write `@{match[1]}(device_type="cuda")`')


def _saved_as_returned(escaped: Escaped) -> Finding | None:
    if not escaped.says("input that has been returned as-is as output is being saved", RuntimeError):
        return None
    for _, subject in _subjects(escaped):
        setup, forward = subject.setup, subject.forward
        message = f"{setup.title} saves an input that forward returned unchanged, which torch does not allow"
        places = [*spots.reads(setup, "save_for_backward"), *spots.returns(forward, "returned here")[:2]]
        advice = "return a view from forward, as in `x.view_as(x)`"
        return finding("AGL303", message, [*places, *_called(escaped, subject)], advice)
    return None


def _refused_arguments(escaped: Escaped) -> Finding | None:
    assert escaped.deepest is not None
    if not escaped.says(f"{_KEYWORDS}|{_BINDING}", TypeError):
        return None
    below = [entry.frame.f_code.co_name for entry in escaped.trace[escaped.trace.index(escaped.deepest) + 1 :]]
    in_apply = "apply" in below
    # Python names the function that it could not call. torch names apply or forward, or none.
    blamed = re.match(r"(?:[\w<>]+\.)*(\w+)\(\)", escaped.text)
    if blamed and blamed[1] not in ("apply", "forward", "decorate_fwd", "wrapper"):
        return None
    if not in_apply and not blamed and "_bind" not in below:
        return None
    for _, subject in _subjects(escaped):
        if blamed and "." in blamed[0] and blamed[1] == "forward" and not in_apply:
            owner = blamed[0].split(".")[-2]
            if owner != subject.name or escaped.deepest.mentions("forward"):
                continue
        called = _called(escaped, subject)
        if found := signature_errors.ctx_beside_setup(subject, called):
            return found
        if escaped.says(_KEYWORDS):
            only = signature_errors.keyword_only(subject, called)
            return only or _keywords(escaped, subject, called)
        if subject.has_setup:
            given = escaped.torch_local("args")
            return signature_errors.argument_count(subject, None if given is None else len(given), called)
        return _keywords(escaped, subject, called)
    return None


def _keywords(escaped: Escaped, subject: Subject, called: list[spots.Spot]) -> Finding:
    message = f"{subject.name}.apply is given keywords that torch cannot pass on to forward"
    advice = f"pass every argument by position, leaving none out: {quoted(subject.forward.parameters)}"
    return finding("AGL307", message, [*called, *spots.definition(subject.forward, "the parameters")], advice)


def _transform(escaped: Escaped) -> Finding | None:
    needs_setup = escaped.says(_NEEDS_SETUP, RuntimeError)
    unbindable = escaped.says(r"\.vmap\(\) (takes|missing)", TypeError)
    if not needs_setup and not unbindable and not escaped.says(_VMAP_RULE, RuntimeError):
        return None
    for cls, subject in _subjects(escaped):
        forward, called = subject.forward, _called(escaped, subject)
        if needs_setup and subject.is_operator:
            message = (
                f"{subject.name} is differentiated under a torch.func transform, which cannot use a formula that "
                "was given to register_autograd, whatever its setup_context"
            )
            advice = (
                "call the operator from the forward of an autograd.Function that has a setup_context and this "
                "backward, and apply that; or use `torch.autograd.grad`"
            )
            places = [*spots.at(escaped.deepest_site), *spots.definition(subject.backward, "its formula")]
            return finding("AGL312", message, places, advice)
        if needs_setup and not subject.has_setup:
            message = f"{subject.name} is used under a torch.func transform, which needs a setup_context"
            advice = "let forward take only the inputs, and fill ctx in `setup_context(ctx, inputs, output)`"
            places = [*spots.definition(forward), *spots.class_line(forward, "no setup_context"), *called]
            return finding("AGL312", message, places, advice)
        if needs_setup:
            continue
        rule = spots.class_member(cls, "vmap", "its vmap rule") if cls.vmap is not Function.vmap else []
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
        places = [*spots.class_setting(forward, "generate_vmap_rule"), *rule, *spots.class_line(forward)]
        return finding("AGL312", f"{subject.name} {problem}", [*places, *spots.definition(forward), *called], advice)
    return None


def generated_rule(call: Call, failed: Site | None) -> Finding:
    """With no line that failed, forward has returned a wrapper around one of vmap's batched tensors."""
    forward = call.subject.forward
    reason = "it does what cannot be batched" if failed else "it keeps a batched tensor inside a tensor subclass"
    message = f"generate_vmap_rule cannot work for {call.subject.name}: {reason}"
    places = spots.class_setting(forward, "generate_vmap_rule") or spots.definition(forward)
    places += spots.at(failed, "it fails here") or spots.returns(forward, "returned here")[:1]
    advice = "define `vmap(info, in_dims, ...)` in its place" + ("" if failed else "; or use `autograd_lint.wrap`")
    return finding("AGL312", message, [*places, *spots.called(call)], advice)


def _maker_of_the_view(escaped: Escaped, name: str) -> Call | None:
    assert escaped.deepest is not None
    custom = "custom Function" in escaped.text
    alive = [call for call in list(RECORDS.values()) if call and call.subject.name == name]
    found = [call for call in alive if custom or len(call.output_ids) > 1]
    # An output that had no name is gone by now, and its record with it.
    found = found or [Call(subject) for _, subject in _subjects(escaped) if subject.name == name]
    # Of `y[0] = 0`, torch names the indexing.
    nodes = [named.value.grad_fn for named in escaped.deepest.values() if custom and is_tensor(named.value)]
    found = found or [call for node in nodes if isinstance(node, BackwardCFunction) and (call := record_of(node))][:1]
    return found[-1] if found else None


def _edited_view(escaped: Escaped) -> Finding | None:
    match = escaped.says(r"Output (\d+) of (\w+?)(Backward\d*)? is a view and (is being|its base .* has been) modified")
    if not match or (call := _maker_of_the_view(escaped, match[2])) is None:
        return None
    forward, direct = call.subject.forward, match[4] == "is being"
    output = f"output {int(match[1]) + 1}" if match[2] == call.subject.name else "an output"
    edited = "is edited in place" if direct else "is used after the tensor that it views was edited in place"
    message = (
        f"{output} of {call.subject.name} {edited}, "
        "but it is a view, or an input returned as it came, and torch cannot keep the custom backward"
    )
    places = [*spots.at(escaped.deepest_site), *spots.returns(forward, "the view is returned here")[:2]]
    advice = "compute a new tensor here, as in `y = y + b`; or return a `.clone()` from forward"
    return finding("AGL411", message, [*places, *spots.called(call)], advice)
