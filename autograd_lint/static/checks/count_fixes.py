"""When adding or dropping a None is certain to be right."""

from functools import partial

import libcst as cst

from autograd_lint.static import fixes
from autograd_lint.static.checks.entries import misplaced, returned_site
from autograd_lint.static.checks.subject import Subject
from autograd_lint.static.flow.events import Tested
from autograd_lint.static.flow.syntax import Site
from autograd_lint.static.flow.values import (
    NON_TENSOR_KINDS,
    Const,
    Kind,
    Opaque,
    Seq,
    is_none,
    is_tensor,
    options,
    sources_of,
)
from autograd_lint.static.model import Model, Result
from autograd_lint.static.problems import Fix


def padding(subject: Subject, model: Model, result: Result, needed: int) -> Fix | None:
    """Adding None is certain only if it cannot be hiding a gradient that is missing or out of place."""
    site, entries = returned_site(result), result.entries
    if site is None or entries is None or not entries.items or looks_shifted(subject, model, result):
        return None
    forms = sum(other.event is result.event for other in model.results)
    if isinstance(result.value, Seq) and (forms > 1 or not isinstance(site.node, cst.Tuple)):
        return None
    if any(model.looks_learned(index) and not model.gets_gradient(index) for index in range(entries.least)):
        return None
    if not all(is_setting(subject, index) for index in range(entries.least, needed)):
        return None
    return partial(fixes.append_entries, site, needed - entries.least)


def looks_shifted(subject: Subject, model: Model, result: Result) -> bool:
    """Whether some gradient is in a slot that cannot be its own, so that what is missing is not at the end."""
    inputs, used = subject.model.m.inputs, sources_of(subject.model.outputs)
    entries = result.entries.head[: len(inputs)] if result.entries else []
    filled = [index for index, entry in enumerate(entries) if not all(is_none(o) for _, o in options(entry))]
    return bool(misplaced(model, result)) or any(
        is_setting(subject, index, numbers=True) or (bool(used) and not used & sources_of(inputs[index]))
        for index in filled
    )


def is_setting(subject: Subject, index: int, *, numbers: bool = False) -> bool:
    """Whether an input is certainly a flag, a size or the like, and so never a trainable tensor.

    A float in the known calls may be a tensor in another, so it counts only with `numbers` or a float default.
    """
    model, signature = subject.model, subject.model.signature
    if signature is None or index >= len(signature.positional):
        return False
    value, default = model.m.inputs[index], signature.positional[index].default
    passed = [arguments[index] for call in subject.calls if len(arguments := call.arguments(signature) or []) > index]
    tensor = value in model.m.tensor_evidence or any(is_tensor(o) for v in (value, *passed) for _, o in options(v))
    if not isinstance(value, Opaque) or value.varies or tensor:
        return False
    if value.kind in NON_TENSOR_KINDS:
        return value.kind is not Kind.SEQUENCE
    match default:
        case (
            cst.Name("True" | "False")
            | cst.SimpleString()
            | cst.Integer()
            | cst.UnaryOperation(expression=cst.Integer())
        ):
            return True
    if any(event.value is value for _, trace in model.traces for event in trace.of(Tested)):
        return True
    literals = (str, int, float) if numbers or isinstance(default, cst.Float) else (str, int)
    known = bool(passed) or (bool(subject.calls) and isinstance(default, cst.Float))
    return known and all(isinstance(v, Const) and isinstance(v.value, literals) for v in passed)


def zero_to_none(subject: Subject, site: Site | None, index: int) -> Fix | None:
    """For a trainable tensor, None would hide a gradient that is yet to be written."""
    zero = site and isinstance(site.node, cst.Integer | cst.Float) and not site.node.evaluated_value
    return partial(fixes.replace, site, "None") if site and zero and is_setting(subject, index, numbers=True) else None


def trimming(subject: Subject, result: Result, kept: int) -> Fix | None:
    site = returned_site(result)
    if not site or not isinstance(site.node, cst.Tuple) or subject.subclassed or misplaced(subject.model, result):
        return None
    starred = any(isinstance(element, cst.StarredElement) for element in site.node.elements)
    return None if starred else partial(fixes.drop_entries, site, kept)
