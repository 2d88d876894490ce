"""When adding or dropping a None is certain to be right."""

from functools import partial

import libcst as cst

from autograd_lint.static import fixes
from autograd_lint.static.checks.entries import misplaced, returned_site
from autograd_lint.static.checks.subject import Subject
from autograd_lint.static.flow.events import Tested
from autograd_lint.static.flow.values import NON_TENSOR_KINDS, Const, Kind, Opaque, Seq, is_none, options
from autograd_lint.static.model import Model, Result
from autograd_lint.static.problems import Fix


def padding(subject: Subject, model: Model, result: Result, needed: int) -> Fix | None:
    """Adding None is certain only if it cannot be hiding a gradient that is missing or out of place."""
    site, entries = returned_site(result), result.entries
    if site is None or entries is None or not entries.items or misplaced(model, result):
        return None
    if isinstance(result.value, Seq) and not isinstance(site.node, cst.Tuple):
        return None
    if len([other for other in model.results if other.event is result.event]) > 1 and isinstance(result.value, Seq):
        return None
    for index, entry in enumerate(entries.head):
        absent = all(is_none(option) for _, option in options(entry))
        if model.looks_learned(index) and not model.gets_gradient(index) if absent else _is_setting(subject, index):
            return None
    if not all(_is_setting(subject, index) for index in range(entries.least, needed)):
        return None
    return partial(fixes.append_entries, site, needed - entries.least)


def _is_setting(subject: Subject, index: int) -> bool:
    """Whether an input is certainly a flag, a size or the like, and so never a trainable tensor."""
    model, signature = subject.model, subject.model.signature
    if signature is None or index >= len(signature.positional):
        return False
    value = model.m.inputs[index]
    if not isinstance(value, Opaque) or value.varies or value.kind is Kind.TENSOR or value in model.m.tensor_evidence:
        return False
    if value.kind in NON_TENSOR_KINDS:
        return value.kind is not Kind.SEQUENCE
    match signature.positional[index].default:
        case (
            cst.Name("True" | "False")
            | cst.SimpleString()
            | cst.Integer()
            | cst.UnaryOperation(expression=cst.Integer())
        ):
            return True
    if any(event.value is value for _, trace in model.traces for event in trace.of(Tested)):
        return True
    passed = [arguments[index] for call in subject.calls if len(arguments := call.arguments(signature) or []) > index]
    # A number may be a trainable tensor in some other call, unless the default says that it is a number too.
    literals = (bool, str, int, float) if isinstance(signature.positional[index].default, cst.Float) else (bool, str)
    known = bool(passed) or (bool(subject.calls) and float in literals)
    return known and all(isinstance(v, Const) and isinstance(v.value, literals) for v in passed)


def trimming(subject: Subject, result: Result, kept: int) -> Fix | None:
    site = returned_site(result)
    if not site or not isinstance(site.node, cst.Tuple) or subject.subclassed or misplaced(subject.model, result):
        return None
    starred = any(isinstance(element, cst.StarredElement) for element in site.node.elements)
    return None if starred else partial(fixes.drop_entries, site, kept)
