"""What torch passes to the methods of a Function."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import libcst as cst

from autograd_lint.static.flow.inlining import default_of
from autograd_lint.static.flow.machine import Frame
from autograd_lint.static.flow.predicates import flag, needs_grad_when
from autograd_lint.static.flow.signatures import Signature, kind_of, unknown_argument
from autograd_lint.static.flow.values import (
    Const,
    Kind,
    Opaque,
    Parameter,
    Run,
    Seq,
    Value,
    entries_of,
    options,
)

if TYPE_CHECKING:
    from autograd_lint.static.model.function import Model


def bind_inputs(model: "Model", arguments: Sequence[Value | None] | None) -> None:
    m, signature = model.m, model.signature
    site = model.node_of("forward")
    if signature is None or site is None:
        model.rest = [Run(Opaque())]
        m.needs_input_grad = Seq("tuple", (Run(Opaque(Kind.NUMBER)),), None, "needs")
        return
    fills_defaults = model.split_style and not model.definition.library
    model.least = len(signature.names) if fills_defaults else signature.required
    m.frames.append(Frame(model.definition.scope, site.unit))
    for index, parameter in enumerate(signature.positional):
        value: Value = unknown_argument(parameter, "input", index)
        if arguments is not None:
            value = (
                _as_input(value, arguments[index], parameter) if index < len(arguments) else default_of(m, parameter)
            )
        m.inputs.append(value)
    if signature.rest:
        extra = range(len(signature.names), len(arguments or ()))
        m.inputs += [unknown_argument(signature.rest, "input", index) for index in extra]
        model.rest = [Run(unknown_argument(signature.rest, "input", None))] if arguments is None else []
    if arguments is not None:
        model.least = model.most = len(m.inputs) if fills_defaults else len(arguments)
    flags = [flag(m, needs_grad_when(m, value, i), site.node) for i, value in enumerate(m.inputs[: model.least])]
    more = [] if model.least == model.most else [Run(Opaque(Kind.NUMBER, nullable=False))]
    m.needs_input_grad = Seq("tuple", (*flags, *more), None, "needs")
    m.frames.pop()


def incoming(model: "Model", signature: Signature, name: str) -> list[Value | Run]:
    plain = model.definition.boxed is False and not model.definition.nested
    plain = plain and not (model.definition.library and model.has_tensor_lists is not False)
    gradients = [unknown_argument(p, "gradient", i) for i, p in enumerate(signature.positional)]
    rest = [unknown_argument(signature.rest, "gradient", None)] if signature.rest else []
    outputs = [entries_of(output) for _, output in options(model.outputs)]
    materialized = not model.ctx.escaped and all(
        isinstance(value, Const) and value.value for _, value in model.marked("set_materialize_grads")
    )
    for index, gradient in enumerate([*gradients, *rest]):
        gradient.kind = Kind.TENSOR if plain else Kind.UNKNOWN
        for_tensor = all(
            entries
            and index < len(entries.head)
            and all(_is_present_tensor(o) for _, o in options(entries.head[index]))
            for entries in outputs
        )
        alone = len(gradients) == 1 and not rest
        gradient.nullable = not (name == "backward" and materialized and (for_tensor or alone))
    if name == "backward":
        model.gradients = [*gradients, *rest]
    return [*gradients, *map(Run, rest)]


def _is_present_tensor(value: Value) -> bool:
    return isinstance(value, Opaque) and value.kind in (Kind.TENSOR, Kind.SINGLE) and not value.nullable


def _as_input(unknown: Value, passed: Value | None, parameter: cst.Param) -> Value:
    """`passed` is a constant, an Opaque that tells the kind and whether it can be None, or None for no knowledge."""
    assert isinstance(unknown, Opaque) and unknown.parameter
    if isinstance(passed, Const):
        return passed
    may_be_none = isinstance(passed, Opaque) and passed.nullable
    own = Parameter("input", unknown.parameter.index, parameter.name.value, may_be_none, unknown.parameter.annotated)
    kind = passed.kind if isinstance(passed, Opaque) else Kind.UNKNOWN
    kind = Kind.TENSOR if kind is Kind.UNKNOWN and unknown.kind is Kind.TENSOR else kind
    return Opaque(kind, None, frozenset([own]), passed is None or may_be_none, parameter=own)


def declared_outputs(annotation: str) -> Value:
    fixed = re.fullmatch(r"(?:typing\.)?[tT]uple\[([\w.,]*)\]", annotation)
    kinds = [kind_of(part) for part in (fixed[1].strip(",").split(",") if fixed else [annotation])]
    if Kind.UNKNOWN in kinds or Kind.SEQUENCE in kinds:
        return Opaque()
    outputs = tuple(Opaque(kind, nullable=False, phase="forward") for kind in kinds)
    return Seq("tuple", outputs) if fixed else outputs[0]
