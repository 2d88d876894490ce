"""This module evaluates calls in a kernel: of Triton's language, of methods, and of other kernels."""

import ast
from dataclasses import replace

from autograd_lint.static.kernels.conditions import KernelConstant
from autograd_lint.static.kernels.decorators import dotted_name, is_kernel
from autograd_lint.static.kernels.indices import Index
from autograd_lint.static.kernels.state import KernelFrame, KernelState
from autograd_lint.static.kernels.summary import KernelAccessKind, Marker, ProgramId
from autograd_lint.static.kernels.values import UNKNOWN, KernelValue, added, as_condition, computed, either
from autograd_lint.static.source.scopes import Scope, name_of
from autograd_lint.static.source.symbols import Member

_MOST_FRAMES = 8
_LANES = KernelValue(frozenset([Marker.LANE]))
_HELPER = KernelValue(frozenset([Marker.HELPER, Marker.NONLINEAR]))
_NONLINEAR = KernelValue(frozenset([Marker.NONLINEAR]))
_COMBINING = {f"atomic_{name}" for name in ("add", "max", "min", "and", "or", "xor")}
# These give their first argument in another type or shape.
_KEEPING = {
    "to", "cast", "multiple_of", "max_contiguous", "max_constancy", "broadcast_to", "expand_dims", "reshape", "view",
    "trans", "permute", "ravel", "constexpr",
}  # fmt: skip
_UNREADABLE = {"inline_asm_elementwise", "extern_elementwise", "atomic_cas", "atomic_xchg"}


class _Arguments:
    def __init__(self, positional: list[KernelValue], named: dict[str | None, KernelValue]) -> None:
        self.positional, self.named = positional, named

    def get(self, index: int, name: str) -> KernelValue | None:
        return self.positional[index] if index < len(self.positional) else self.named.get(name)

    def value(self, index: int, name: str) -> KernelValue:
        return self.get(index, name) or UNKNOWN

    def mask(self, index: int) -> KernelValue | None:
        mask = self.get(index, "mask")
        return None if mask and mask.exact == KernelConstant(None) else mask

    @property
    def all(self) -> list[KernelValue]:
        return [*self.positional, *self.named.values()]


def call(state: KernelState, node: ast.Call) -> KernelValue:
    function, scope = node.func, state.frame.scope
    positional = [state.evaluate(argument) for argument in node.args]
    given = _Arguments(positional, {keyword.arg: state.evaluate(keyword.value) for keyword in node.keywords})
    root = function
    while isinstance(root, ast.Attribute):
        root = root.value
    if not isinstance(root, ast.Name) or root.id in state.frame.variables:
        if isinstance(function, ast.Attribute):
            return _method(state, node, state.evaluate(function.value), function.attr, given)
        return state.escape(given.all)
    library, _, name = dotted_name(scope, function).rpartition(".")
    if library in ("triton.language", "triton.language.core"):
        return _language(state, node, name, given)
    if library in ("builtins", "math", "triton") or library.endswith((".math", ".libdevice")):
        return computed([*given.all, _NONLINEAR])
    # A helper that gets no pointer touches no memory. It is read if it is at hand and gets a flag.
    gets_flag = not library and any(value.exact for value in given.all)
    if not gets_flag and not any(value.pointers or value.items for value in given.all):
        return computed([*given.all, _HELPER])
    callee = state.resolver.expression(scope, function, deep=True)
    if isinstance(callee, Member) and (found := state.resolver.member(callee.owner, callee.name)):
        callee, state.reads_other_files = found[1], True
    state.reads_other_files |= not isinstance(callee, Scope) or callee.module is not scope.module
    spread = None in given.named or any(isinstance(argument, ast.Starred) for argument in node.args)
    if isinstance(callee, Scope) and is_kernel(callee) and not spread:
        return _enter(state, callee, given)
    return state.escape(given.all)


def _language(state: KernelState, node: ast.Call, name: str, given: _Arguments) -> KernelValue:
    if name == "load":
        return state.access("load", node, given.value(0, "pointer"), given.value(2, "other"), given.mask(1))
    if name == "store" or name in _COMBINING:
        kind: KernelAccessKind = "store" if name == "store" else "add"
        stored = given.get(1, "value") or given.value(1, "val")
        return state.access(kind, node, given.value(0, "pointer"), stored, given.mask(2))
    if name in _KEEPING:
        return _cast(given.value(0, "input"), node)
    match name:
        case "program_id":
            axis = given.value(0, "axis").exact
            program = ProgramId(axis.value if isinstance(axis, KernelConstant) else None)
            return KernelValue(frozenset([program]), known_index=Index.variable(program, bits=32))
        case "arange":
            state.tile_sizes |= computed(given.all).sources
            return KernelValue(_LANES.sources, known_index=Index.lanes(*(bound.index.value for bound in given.all)))
        case "zeros" | "full":
            state.tile_sizes |= given.value(0, "shape").sources
            return KernelValue(given.value(1, "value").sources)
        case "make_block_ptr":
            state.tile_sizes |= given.value(4, "block_shape").sources
            return _block(given, given.value(3, "offsets"))
        case "make_tensor_descriptor" | "_experimental_make_tensor_descriptor":
            state.tile_sizes |= given.value(3, "block_shape").sources
            return _block(given, UNKNOWN)
        case "advance":
            return added(given.value(0, "base"), given.value(1, "offsets"))
        case "load_tensor_descriptor" | "_experimental_descriptor_load":
            return _method(state, node, given.value(0, "desc"), "load", _Arguments(given.positional[1:2], given.named))
        case "store_tensor_descriptor":
            return _method(state, node, given.value(0, "desc"), "store", _Arguments(given.positional[1:], given.named))
        case "where" if given.value(1, "x").pointers and given.value(2, "y").pointers:
            return either(*(given.value(index, part) for index, part in enumerate(("condition", "x", "y"))))
        case "static_assert":
            state.guard = (*state.guard, as_condition(given.value(0, "cond")))
    if name in _UNREADABLE or name.startswith("_"):
        return state.escape(given.all)
    return computed([*given.all, _NONLINEAR])


def _cast(value: KernelValue, node: ast.Call) -> KernelValue:
    """Return the value after a cast or reshape. A type that is not written out may have 64 bits."""
    if name_of(node.func) not in ("to", "cast") or (node.args and name_of(node.args[-1]).endswith("int32")):
        return value
    return replace(value, known_index=value.index._replace(bits=64))


def _block(given: _Arguments, offsets: KernelValue) -> KernelValue:
    """Return a block pointer or a descriptor. A stride of 1 steps through memory as a bare `arange` does."""
    strides = given.value(2, "strides")
    address = added(given.value(0, "base"), computed([given.value(1, "shape"), strides, offsets, _LANES, _NONLINEAR]))
    is_dense = any(stride.exact == KernelConstant(1) for stride in strides.items or ())
    return added(address, _LANES) if is_dense else address


def _method(state: KernelState, node: ast.Call, owner: KernelValue, name: str, given: _Arguments) -> KernelValue:
    if name in _KEEPING:
        return _cast(owner, node)
    if name == "advance":
        return added(owner, computed(given.all))
    if name in ("load", "gather") and owner.pointers:
        return state.access("load", node, added(owner, computed([*given.all, _LANES, _NONLINEAR])), UNKNOWN, None)
    if name in ("store", "scatter") or name in _COMBINING:
        # A descriptor takes offsets and a value, and a pointer a value and a mask.
        address = added(owner, computed([given.value(0, "offsets"), _LANES, _NONLINEAR]))
        return state.access("add" if name in _COMBINING else "store", node, address, computed(given.all), None)
    return state.escape([owner, *given.all]) if owner.pointers else computed([owner, *given.all, _NONLINEAR])


def _enter(state: KernelState, callee: Scope, given: _Arguments) -> KernelValue:
    assert isinstance(callee.node, ast.FunctionDef)
    frames = [*state.callers, state.frame]
    if len(frames) >= _MOST_FRAMES or callee.node.args.vararg or any(frame.scope is callee for frame in frames):
        return state.escape(given.all)
    variables = dict.fromkeys(callee.parameters, UNKNOWN)
    variables |= {
        name: KernelValue(exact=KernelConstant(value)) for name, value in constant_defaults(callee.node).items()
    }
    variables |= zip(callee.parameters, given.positional, strict=False)
    variables |= {name: value for name, value in given.named.items() if name}
    guard, frame = state.guard, KernelFrame(callee, variables)
    state.callers.append(state.frame)
    state.frame = frame
    state.execute(callee.node.body)
    state.frame, state.guard = state.callers.pop(), guard
    if not frame.results:
        return UNKNOWN
    *earlier, (_, result) = frame.results
    # Which of its results it gives may rest on any argument.
    deciding = computed(value for value in given.all if value.exact)
    for when, value in reversed(earlier):
        result = either(replace(deciding, exact=when), value, result)
    return result


def constant_defaults(function: ast.FunctionDef) -> dict[str, object]:
    parameters = [*function.args.posonlyargs, *function.args.args]
    pairs = zip(reversed(parameters), reversed(function.args.defaults), strict=False)
    return {parameter.arg: default.value for parameter, default in pairs if isinstance(default, ast.Constant)}
