"""This module builds the effect summary of a helper: which parameters it may mutate, dereference or leave unwritten.

The analysis is path-insensitive: both branches of every test count.
"""

import ast
from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

from autograd_lint.rules import torch_names
from autograd_lint.static.kernels.decorators import dotted_name, is_kernel
from autograd_lint.static.kernels.hazards import missing_masks, repeated_updates
from autograd_lint.static.kernels.reader import summarise
from autograd_lint.static.kernels.summary import KernelSummary
from autograd_lint.static.kernels.unwritten import unwritten_part
from autograd_lint.static.source.scopes import FunctionNode, Scope
from autograd_lint.static.source.symbols import Member, Resolver
from autograd_lint.static.summaries.effects import (
    KERNEL_WRAPPERS,
    AliasSet,
    EffectSummary,
    LauncherOption,
    MaybeNone,
    defaults_of,
)

_NOTHING: AliasSet = frozenset()
_MOST_DEPTH = 8
_MOST_PARAMETERS = 100


class SummaryCache:
    """A SummaryCache summarises each kernel and helper once for the file under check."""

    def __init__(self, resolver: Resolver) -> None:
        self.resolver = resolver
        self._kernels: dict[Scope, KernelSummary] = {}
        self._effects: dict[Scope, EffectSummary] = {}
        self._depth = 0

    def kernel(self, scope: Scope) -> KernelSummary:
        if scope not in self._kernels:
            self._kernels[scope] = summarise(self.resolver, scope)
        return self._kernels[scope]

    def effects(self, scope: Scope) -> EffectSummary:
        if scope not in self._effects:
            if self._depth == _MOST_DEPTH or not scope.is_function:
                return EffectSummary()
            self._effects[scope] = found = EffectSummary()
            self._depth += 1
            try:
                _SummaryBuilder(self, scope, found).block(scope.node.body)
            finally:
                self._depth -= 1
        return self._effects[scope]


class _Provenance(NamedTuple):
    # What it may be, or be a view of; and the parameters that it was computed from.
    aliases: AliasSet = _NOTHING
    sources: AliasSet = _NOTHING
    items: dict[int | None, AliasSet] | None = None
    # The helper that returned the items.
    helper: Scope | None = None


_UNKNOWN = _Provenance()


def _merged(values: Iterable[_Provenance]) -> _Provenance:
    aliases = sources = _NOTHING
    for value in values:
        if value is not _UNKNOWN:
            aliases, sources = aliases | value.aliases, sources | value.sources
    return _Provenance(aliases, sources) if aliases or sources else _UNKNOWN


def _present(aliases: AliasSet) -> AliasSet:
    return frozenset([alias for alias in aliases if not isinstance(alias, MaybeNone)])


class _SummaryBuilder:
    def __init__(self, summaries: SummaryCache, scope: Scope, found: EffectSummary) -> None:
        assert isinstance(scope.node, FunctionNode)
        self._summaries, self._scope, self._found = summaries, scope, found
        given = scope.node.args
        names = [*scope.parameters, *(p.arg for p in (given.vararg, *given.kwonlyargs) if p)]
        self._variables = {name: _Provenance(frozenset([name]), frozenset([name])) for name in names}
        # Those that get another value, as an option does that only saves computing it.
        self._replaced: set[str] = set()
        # Those that it has made contiguous, or asked whether they are.
        self._dense: set[Hashable] = set()
        # What the enclosing tests ask about.
        self._tested = _UNKNOWN

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.Assign():
                    value = self._value(statement.value)
                    for target in statement.targets:
                        self._assign(target, value)
                case ast.Expr():
                    self._value(statement.value)
                case ast.If():
                    outer, self._tested = self._tested, _merged([self._tested, self._asked(statement.test)])
                    self._either(statement.body, statement.orelse)
                    self._tested = outer
                case ast.Return(value=ast.expr() as result):
                    value = self._value(result)
                    for index, aliases in (value.items or {None: value.aliases}).items():
                        self._found.results[index] = self._found.results.get(index, _NOTHING) | aliases
                case ast.AnnAssign(value=ast.expr() as given):
                    self._assign(statement.target, self._value(given))
                case ast.AugAssign():
                    value = self._used(statement.target)
                    self._found.edited |= value.aliases
                    self._assign(
                        statement.target, _merged([value, _Provenance(sources=self._value(statement.value).sources)])
                    )
                case ast.With():
                    self.block(statement.body)
                case ast.For() | ast.While() | ast.Try():
                    self._either(statement.body, [])

    def _either(self, first: list[ast.stmt], second: list[ast.stmt]) -> None:
        before, self._variables = self._variables, dict(self._variables)
        self.block(first)
        after, self._variables = self._variables, before
        self.block(second)
        if isinstance(first[-1], ast.Return | ast.Raise):
            return
        for name, value in after.items():
            if (other := self._variables.get(name, _UNKNOWN)) is not value:
                both = _merged([value, other])
                self._variables[name] = _Provenance(self._under_tests(both.aliases), both.sources)

    def _asked(self, test: ast.expr) -> _Provenance:
        """Return the variables whose truth or value a test is about."""
        match test:
            case ast.Name():
                return self._variables.get(test.id, _UNKNOWN)
            case ast.Compare(left=inner) | ast.UnaryOp(operand=inner):
                return self._asked(inner)
            case ast.BoolOp():
                return _merged(map(self._asked, test.values))
            case ast.Attribute(value=ast.Name() as owner) | ast.Subscript(value=ast.Attribute(value=owner)):
                # It may be a flag on ctx.
                return self._asked(owner) if getattr(test, "attr", "") not in torch_names.METADATA else _UNKNOWN
        return _UNKNOWN

    def _assign(self, target: ast.expr, value: _Provenance) -> None:
        if isinstance(target, ast.Name):
            if target.id in self._variables and target.id not in value.sources:
                self._replaced.add(target.id)
            self._variables[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            has_star = any(isinstance(part, ast.Starred) for part in target.elts)
            if value.helper and value.items and len(value.items) != len(target.elts) and not has_star:
                self._found.miscounted.add(value.helper)
            for index, part in enumerate(target.elts):
                aliases = value.items.get(index, _NOTHING) if value.items else _present(value.aliases)
                self._assign(part, _Provenance(aliases, value.sources))
        elif isinstance(target, ast.Subscript):
            self._found.edited |= self._used(target.value).aliases

    def _under_tests(self, aliases: AliasSet) -> AliasSet:
        tested = _present(self._tested.aliases)
        return frozenset([a._replace(tested=a.tested | tested) if isinstance(a, MaybeNone) else a for a in aliases])

    def _used(self, node: ast.expr) -> _Provenance:
        """Evaluate an expression that is used in a way that None does not support."""
        value = self._value(node)
        if not value.aliases:
            return value
        self._dereference(value.aliases)
        return _Provenance(_present(value.aliases), value.sources)

    def _dereference(self, aliases: AliasSet) -> None:
        for alias in aliases - self._tested.aliases:
            if not isinstance(alias, MaybeNone):
                self._found.dereferenced.add(alias)
            elif alias.launcher and alias.tested.isdisjoint(self._tested.aliases - {"ctx"}):
                self._found.needed |= alias.tested
                self._found.needed_by[alias.launcher] |= alias.tested_there
                self._found.may_hold_fault |= not alias.tested

    def _value(self, node: ast.expr) -> _Provenance:
        match node:
            case ast.Name():
                return self._variables.get(node.id, _UNKNOWN)
            case ast.Call():
                return self._call(node)
            case ast.Constant():
                return (
                    _Provenance(frozenset([MaybeNone(_present(self._tested.aliases))]))
                    if node.value is None
                    else _UNKNOWN
                )
            case ast.Attribute():
                owner = self._used(node.value)
                return _UNKNOWN if node.attr in torch_names.METADATA else owner
            case ast.Subscript() | ast.Starred():
                return self._used(node.value)
            case ast.Tuple() | ast.List():
                items = [self._value(item) for item in node.elts]
                return _merged(items)._replace(items={index: item.aliases for index, item in enumerate(items)})
            case ast.BinOp():
                return _Provenance(sources=self._used(node.left).sources | self._used(node.right).sources)
            case ast.IfExp():
                outer, test = self._tested, self._asked(node.test)
                self._tested = _merged([outer, test])
                value = _merged([self._value(node.body), self._value(node.orelse), _Provenance(sources=test.sources)])
                self._tested = outer
                return value
            case ast.ListComp() | ast.GeneratorExp():
                return self._value(node.generators[0].iter)
            case ast.Compare() | ast.UnaryOp() | ast.BoolOp():
                return _Provenance(sources=self._asked(node).sources)
        return _UNKNOWN

    def _call(self, node: ast.Call) -> _Provenance:
        function = node.func
        given = [self._value(argument) for argument in node.args]
        named = {keyword.arg or "": self._value(keyword.value) for keyword in node.keywords}
        operands = _merged([*given, *named.values()])
        star = next((index for index, argument in enumerate(node.args) if isinstance(argument, ast.Starred)), None)
        # What comes from a `*` on may land on any later parameter.
        placed = given if star is None else given[:star] + [_merged(given[star:])] * _MOST_PARAMETERS
        if isinstance(function, ast.Subscript):
            for kernel in self._kernels(function.value):
                self._launch(kernel, dict(zip(kernel.parameters, placed, strict=False)) | named)
                self._found.may_hold_fault |= self._rounds_down(function.slice)
            return _UNKNOWN
        if operands is not _UNKNOWN and (callee := self._function(function)):
            arguments = dict(zip(_names_taken(callee), placed, strict=False)) | named
            unseen = dict.fromkeys(callee.parameters, _UNKNOWN) if "" in named else {}
            return self._helper(callee, unseen | arguments)
        if getattr(function, "attr", "") not in torch_names.SHAPED_LIKE:
            # Other code may fill an uninitialised tensor.
            self._found.edited.update(alias for alias in operands.aliases if isinstance(alias, ast.Call))
        if not isinstance(function, ast.Attribute):
            return _Provenance(sources=operands.sources)
        name, owner = function.attr, self._used(function.value)
        if name in ("contiguous", "is_contiguous"):
            self._dense |= owner.aliases
        if name in torch_names.UNINITIALISED:
            return _Provenance(frozenset([node]))
        if name in torch_names.METADATA or name in torch_names.SHAPED_LIKE:
            return _UNKNOWN
        subject = given[0] if given and owner is _UNKNOWN else owner
        is_edit = torch_names.is_in_place(name)
        if name in torch_names.COLLECTIVES:
            self._found.edited |= named.get(torch_names.COLLECTIVES[name], subject).aliases
        self._found.edited |= (subject if is_edit else named.get("out", _UNKNOWN)).aliases
        is_view = is_edit or name in torch_names.VIEWS or name == "from_tensor"
        return _Provenance(_present(subject.aliases) if is_view else _NOTHING, owner.sources | operands.sources)

    def _rounds_down(self, grid: ast.expr, depth: int = 3) -> bool:
        """Return whether a size of the grid may be `n // block`."""
        match grid:
            case ast.Name(id=name) if depth:
                values = (binding.value for binding in self._scope.bindings.get(name, []))
                return any(self._rounds_down(value, depth - 1) for value in values if isinstance(value, ast.expr))
            case ast.Tuple():
                return any(self._rounds_down(size, depth) for size in grid.elts)
        return (
            isinstance(grid, ast.BinOp) and isinstance(grid.op, ast.FloorDiv) and not isinstance(grid.left, ast.BinOp)
        )

    def _function(self, node: ast.expr) -> Scope | None:
        root = node
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name) or root.id in self._variables:
            return None
        resolver = self._summaries.resolver
        symbol = resolver.expression(self._scope, node, deep=True)
        if isinstance(symbol, Member) and (found := resolver.member(symbol.owner, symbol.name)):
            symbol = found[1]
        return symbol if isinstance(symbol, Scope) and symbol.is_function else None

    def _helper(self, callee: Scope, arguments: dict[str, _Provenance]) -> _Provenance:
        found, inner = self._found, self._summaries.effects(callee)
        if inner is found:
            return _UNKNOWN
        left_out = {name: default for name, default in defaults_of(callee).items() if name not in arguments}

        def passed(names: Collection[Hashable]) -> AliasSet:
            return _merged(value for name, value in arguments.items() if name in names).aliases if names else _NOTHING

        found.launches |= inner.launches
        found.kernels |= inner.kernels
        found.read_strided |= passed(inner.read_strided) - self._dense
        found.may_hold_fault |= inner.may_hold_fault or bool(inner.miscounted)
        found.may_hold_fault_in_backward |= inner.may_hold_fault_in_backward
        self._leave_unfilled(passed(inner.unfilled))
        found.edited |= passed(inner.edited)
        found.overwritten |= passed(inner.overwritten)
        found.read_as_scalar |= passed(inner.read_as_scalar)
        found.needed |= passed(inner.needed)
        self._dereference(passed(inner.dereferenced))
        for name in arguments.keys() & inner.changes.keys():
            for source in arguments[name].sources:
                found.changes[source] |= inner.changes[name]
            for alias in arguments[name].aliases:
                found.becomes[alias] |= {LauncherOption(callee, name), *inner.becomes.get(name, ())}
        found.omitted |= inner.omitted | {LauncherOption(callee, name) for name in left_out if name in inner.changes}
        nones = {name for name, node in left_out.items() if isinstance(node, ast.Constant) and node.value is None}
        items: dict[int | None, AliasSet] = {}
        for index, aliases in inner.results.items():
            items[index] = passed(aliases)
            for alias in aliases:
                if isinstance(alias, MaybeNone) and inner.launches and (passed(alias.tested) or nones & alias.tested):
                    items[index] |= {MaybeNone(_present(passed(alias.tested)), callee, alias.tested)}
        return _Provenance(items.pop(None, _NOTHING), _merged(arguments.values()).sources, items, callee)

    def _kernels(self, node: ast.expr) -> list[KernelSummary]:
        """Return the kernels that the expression before a grid may be."""
        match node:
            case ast.Call(args=[inner]) if dotted_name(self._scope, node.func) in KERNEL_WRAPPERS:
                return self._kernels(inner)
            case ast.IfExp():
                return self._kernels(node.body) + self._kernels(node.orelse)
            case ast.Name(id=name) if name in self._scope.parameters:
                # Only the interpreter can tell which kernel it is given.
                self._found.launches = self._found.may_hold_fault = True
            case ast.Name(id=name) if name in self._variables:
                held, values = self._variables.pop(name), [b.value for b in self._scope.bindings.get(name, [])]
                others = [v for v in values if isinstance(v, ast.expr) and name not in _names_in(v)]
                kernels = [kernel for value in others for kernel in self._kernels(value)]
                self._variables[name] = held
                return kernels
        scope = self._function(node)
        if not scope or not is_kernel(scope):
            return []
        self._found.kernels.add(scope)
        return [self._summaries.kernel(scope)]

    def _launch(self, kernel: KernelSummary, arguments: dict[str, _Provenance]) -> None:
        found = self._found
        found.launches = True
        found.may_hold_fault_in_backward |= bool(kernel.unbound)
        found.may_hold_fault |= any(missing_masks(kernel)) or any(
            not arguments.get(write.pointer, _UNKNOWN).aliases.isdisjoint(arguments.get(read, _UNKNOWN).aliases)
            or read == write.pointer
            for write, read in repeated_updates(kernel)
        )
        for name, argument in arguments.items():
            if argument is _UNKNOWN:
                continue
            accesses, fresh = kernel.through(name), argument.aliases - found.edited
            gap = unwritten_part(kernel, name) if fresh else None
            if gap and gap.kind != "flag":
                self._leave_unfilled(fresh)
            elif gap and all(isinstance(alias, ast.Call) for alias in fresh):
                found.may_hold_fault_in_backward = True
            if any(access.kind == "load" and not access.is_one_element for access in accesses):
                found.read_strided |= argument.aliases - self._dense
            if name in kernel.written:
                found.edited |= argument.aliases
                found.overwritten |= argument.aliases
            elif name not in kernel.escaped and all(access.is_one_element for access in accesses):
                found.read_as_scalar |= argument.aliases
            if kernel.is_changed_by(name):
                for source in argument.aliases - self._replaced if accesses else argument.sources:
                    found.changes[source].add(kernel.name)

    def _leave_unfilled(self, aliases: AliasSet) -> None:
        self._found.unfilled |= aliases - self._found.edited
        self._found.may_hold_fault |= any(isinstance(alias, ast.Call) for alias in aliases - self._found.edited)


def _names_taken(function: Scope) -> list[str]:
    """Return the names that positional arguments go to, with `*args` for the first that has no parameter."""
    assert isinstance(function.node, FunctionNode)
    rest = function.node.args.vararg
    return [*function.parameters, rest.arg] if rest else function.parameters


def _names_in(node: ast.expr) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
