"""This module evaluates calls that make something other than a tensor: arrays, named tuples and dataclasses."""

from dataclasses import replace

from autograd_lint.rules import torch_names
from autograd_lint.static.flow.arguments import Arguments, unknown_call
from autograd_lint.static.flow.state import AbstractState
from autograd_lint.static.flow.values import (
    AbstractValue,
    Const,
    Ref,
    Seq,
    Symbolic,
    ValueKind,
)
from autograd_lint.static.source.definitions import derives_from
from autograd_lint.static.source.queries import count_fields, is_dataclass
from autograd_lint.static.source.scopes import Scope
from autograd_lint.static.source.symbols import NamedTupleClass


def gives_array(name: str, call: Arguments) -> bool:
    """Return whether a function of NumPy surely gives an array. Given a tensor, it may return a tensor."""
    operands = call.given or []
    arrays = [value for value in operands if isinstance(value, Symbolic) and value.kind is ValueKind.ARRAY]
    others = [value for value in operands if value not in arrays and not isinstance(value, Const)]
    return bool(arrays) and not others and name.removeprefix("numpy.") in torch_names.OPERATIONS


def record(state: AbstractState, cls: NamedTupleClass | Scope, call: Arguments) -> AbstractValue | None:
    """Return an instance of a named tuple or a dataclass."""
    fields = cls.fields if isinstance(cls, NamedTupleClass) else count_fields(cls)
    if isinstance(cls, NamedTupleClass) or derives_from(state.resolver, cls, {"typing.NamedTuple"}):
        given = call.given or []
        rest = [state.unknown(call.node, *call.operands) for _ in range(fields - len(given))]
        if rest:
            state.escape(Seq("tuple", tuple(call.operands)))
        return Seq("tuple", (*given, *rest), state.site(call.node))
    if is_dataclass(cls) and state.resolver.mro(cls) == [cls]:
        return replace(unknown_call(state, Ref(cls), "", call), kind=ValueKind.OTHER, nullable=False)
    return None
