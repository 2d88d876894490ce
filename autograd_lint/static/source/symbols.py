"""This module works out what a name refers to, through assignments, classes, imports and re-exports.

None always means unknown.
"""

import ast
import builtins
import operator
import re
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from autograd_lint.static.source.loader import NEVER_READ, Loader
from autograd_lint.static.source.modules import SourceFile
from autograd_lint.static.source.scopes import Binding, Import, Scope, name_of

_WRAPPERS = {"builtins.staticmethod", "builtins.classmethod"}


@dataclass(frozen=True)
class External:
    """An External is something outside the project, by its dotted name."""

    name: str


@dataclass(frozen=True)
class Package:
    """A Package is a module of the project, which is parsed only once a name in it is asked for."""

    path: Path


@dataclass(frozen=True)
class Member:
    """A Member is an attribute of a class, which may be inherited or not exist at all."""

    owner: Scope
    name: str


@dataclass(frozen=True)
class Instance:
    """An Instance is the result of calling something."""

    of: "Symbol"


@dataclass(frozen=True)
class ConstantSymbol:
    """A ConstantSymbol is a name's value where that is a literal which nothing assigns again."""

    value: Any


@dataclass(frozen=True)
class Partial:
    """A Partial is a Function's apply, with so many arguments and these keywords given in advance."""

    of: Member
    given: int
    keywords: tuple[str, ...]


@dataclass(frozen=True)
class NamedTupleClass:
    """A NamedTupleClass is a class made by `namedtuple`."""

    fields: int


Symbol = Scope | External | Package | Member | Instance | ConstantSymbol | Partial | NamedTupleClass
_FOLDED: dict[type, Callable[[Any, Any], Any]] = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_LARGEST_FOLDED = 512


def external_name(symbol: Symbol | None) -> str:
    return symbol.name if isinstance(symbol, External) else ""


def _folded(left: Symbol | None, sign: ast.operator, right: Symbol | None) -> ConstantSymbol | None:
    """Fold arithmetic on small counts and on tuples of None."""
    operands = [symbol.value for symbol in (left, right) if isinstance(symbol, ConstantSymbol)]
    sizes = [len(value) if isinstance(value, tuple) else value for value in operands if isinstance(value, int | tuple)]
    if len(sizes) < 2 or max(map(abs, sizes)) > _LARGEST_FOLDED:
        return None
    try:
        return ConstantSymbol(_FOLDED[type(sign)](*operands))
    except TypeError:
        return None


def _is_redefined_after(scope: Scope, name: str, line: int) -> bool:
    """Return whether a class is defined again below a line, as in an edited notebook.

    Code there may run with either.
    """
    bindings = scope.bindings.get(name, [])
    if len(bindings) < 2 or not bindings[0].line < line < bindings[-1].line:
        return False
    return isinstance(bindings[0].value, Scope) and bindings[0].value.is_class


def _is_set_elsewhere(scope: Scope, name: str) -> bool:
    """Return whether other code assigns the name as a global or as an attribute."""
    for holder, node in scope.root.uses(name):
        is_shared = name in holder.outer_names or (isinstance(node, ast.Attribute) and scope.is_class)
        if is_shared and isinstance(getattr(node, "ctx", None), ast.Store):
            return True
    return False


def _may_freeze(parameter: ast.Call) -> bool:
    switches = [*parameter.args[1:], *(keyword.value for keyword in parameter.keywords if keyword.arg != "data")]
    return not all(isinstance(switch, ast.Constant) and switch.value for switch in switches)


class Resolver:
    """A Resolver finds what names refer to, for the check of one file.

    A shallow look-up parses another file only if the name may be a Function or an alias there, or is re-exported. A
    deep one also reaches ordinary helpers.
    """

    def __init__(self, loader: Loader, root: Scope) -> None:
        self._loader = loader
        self.root = root
        self._roots: dict[Path, Scope | None] = {root.module.path: root}
        self._values: dict[tuple[Binding, bool], Symbol | None] = {}
        self._mros: dict[Scope, list[Symbol | None]] = {}
        self._seen_from_inside: dict[tuple[Scope, str, bool], Symbol | None] = {}
        self._starred: dict[tuple[Scope, str, bool], Symbol | None] = {}

    @cached_property
    def _applied(self) -> set[Binding]:
        """Return the imports whose `apply` this file uses."""
        owners = (node.value for _, node in self.root.uses("apply") if isinstance(node, ast.Attribute))
        return {binding for owner in owners for binding in self.root.bindings.get(name_of(owner), [])}

    def expression(self, scope: Scope, node: ast.AST, *, deep: bool = False) -> Symbol | None:
        match node:
            case ast.Name():
                return self.name(scope, node.id, node.lineno, deep=deep)
            case ast.Attribute():
                return self.attribute(self.expression(scope, node.value, deep=deep), node.attr, deep=deep)
            case ast.Constant():
                return ConstantSymbol(node.value)
            case ast.Tuple() if all(isinstance(item, ast.Constant) and item.value is None for item in node.elts):
                return ConstantSymbol((None,) * len(node.elts))
            case ast.BinOp() if type(node.op) in _FOLDED and (right := self.expression(scope, node.right, deep=deep)):
                return (
                    _folded(self.expression(scope, node.left, deep=deep), node.op, right)
                    if isinstance(right, ConstantSymbol)
                    else None
                )
            case ast.Call():
                return self._result(scope, node, deep)
        return None

    def _result(self, scope: Scope, call: ast.Call, deep: bool) -> Symbol | None:
        callee = self.expression(scope, call.func, deep=deep)
        name, keywords = external_name(callee), tuple(keyword.arg or "" for keyword in call.keywords)
        if name in _WRAPPERS and call.args:
            return self.expression(scope, call.args[0], deep=deep)
        if name == "functools.partial" and call.args:
            wrapped = self.expression(scope, call.args[0], deep=deep)
            if isinstance(wrapped, Member) and wrapped.name == "apply":
                is_whole = all(keywords) and not any(isinstance(argument, ast.Starred) for argument in call.args)
                return Partial(wrapped, len(call.args) - 1, keywords) if is_whole else None
            return wrapped if isinstance(wrapped, External) and len(call.args) == 1 else None
        if name == "collections.namedtuple":
            match call.args[1:]:
                case [ast.Constant(value=str() as fields)]:
                    return NamedTupleClass(len(fields.replace(",", " ").split()))
                case [ast.List(elts=items) | ast.Tuple(elts=items)] if all(isinstance(i, ast.Constant) for i in items):
                    return NamedTupleClass(len(items))
        if name.endswith(".Parameter") and _may_freeze(call):
            return None
        return callee and Instance(callee)

    def name(self, scope: Scope, name: str, line: int | None = None, *, deep: bool = False) -> Symbol | None:
        """Return what a name refers to.

        `line` says where in `scope` the name is read. Code in nested functions runs after all of an outer scope.
        """
        if scope.is_function and name not in scope.bindings and scope.parent:
            outer = scope.parent
            while outer.is_class and outer.parent:
                outer = outer.parent
            if _is_redefined_after(outer, name, scope.line):
                return None
            if (outer, name, deep) not in self._seen_from_inside:
                self._seen_from_inside[outer, name, deep] = self.name(outer, name, deep=deep)
            return self._seen_from_inside[outer, name, deep]
        for outer in scope.enclosing():
            if outer is scope or not outer.is_class:
                bindings = outer.bindings.get(name, [])
                if line is not None:
                    earlier = bindings[: bisect_left(bindings, line, key=lambda binding: binding.line)]
                    bindings = earlier or (bindings if outer.is_function else [])
                if bindings and name not in outer.outer_names:
                    return self._latest(outer, name, bindings, line, deep)
            line = None if outer.is_function or line is None else outer.line
        if hasattr(builtins, name):
            return External(f"builtins.{name}")
        return self._from_star(outer, name, deep)

    def attribute(self, owner: Symbol | None, name: str, *, deep: bool = False) -> Symbol | None:
        match owner:
            case External():
                return External(f"{owner.name}.{name}")
            case Package():
                return self._export(owner.path, name, deep)
            case Scope(is_class=True):
                return Member(owner, name)
            case Instance(of=Scope(is_class=True) as cls):
                return self._instance_attribute(cls, name, deep)
        return None

    def member(self, cls: Scope, name: str, *, after: Scope | None = None) -> tuple[Scope, Symbol | None] | None:
        """Return the first class in the MRO that defines `name`, with its value, or None if no known class does."""
        mro = self.mro(cls)
        for owner in mro[mro.index(after) + 1 if after in mro else 0 :]:
            if isinstance(owner, Scope):
                if owner.parent and f"{owner.name}.{name}" in owner.parent.bindings:
                    return owner, None
                if bindings := owner.bindings.get(name):
                    return owner, self._only(owner, name, bindings, True)
        return None

    def mro(self, cls: Scope) -> list[Symbol | None]:
        """Return the class and its bases, in the order of attribute look-up."""
        if cls not in self._mros and isinstance(cls.node, ast.ClassDef) and cls.parent:
            self._mros[cls] = [cls]
            found: list[Symbol | None] = [cls]
            # Its name says nothing, so a base is read wherever the class may be a Function.
            deep = cls.root is not self.root or any(name in cls.bindings for name in ("backward", "setup_context"))
            for node in cls.node.bases:
                base = self.expression(cls.parent, node.value if isinstance(node, ast.Subscript) else node, deep=deep)
                found += self.mro(base) if isinstance(base, Scope) and base.is_class else [base]
            self._mros[cls] = list(dict.fromkeys(reversed(found)))[::-1]
        return self._mros.get(cls, [cls])

    def neighbours_with(self, cls: Scope) -> list[Scope]:
        """Return the other files in the folder of a class that may name it."""
        if cls.module.path.suffix == ".ipynb":
            return []
        paths = (path for path in self._loader.neighbours(cls.module.path.parent) if path != cls.module.path)
        roots = (self._root_with(Package(path), cls.name) for path in paths)
        return [root for root in roots if root]

    @property
    def can_search_project(self) -> bool:
        return self._loader.can_search_project

    def files_naming(self, name: str, having: re.Pattern[str] | None = None) -> list[Scope] | None:
        """Return the project's other files whose text holds the name, or None if some cannot be searched or parsed.

        With `having`, only files that match it count.
        """
        modules = self._loader.search_project(self.root.module.path, name)
        if modules and having:
            modules = [module for module in modules if having.search(module.text)]
        roots = [root for module in modules or () if (root := self._loader.scope(module))]
        return roots if modules is not None and len(roots) == len(modules) else None

    def _latest(self, scope: Scope, name: str, bindings: list[Binding], line: int | None, deep: bool) -> Symbol | None:
        # A later star import replaces what it exports.
        for star in reversed(scope.bindings.get("*", [])):
            if bindings[-1].line < star.line and (line is None or star.line < line):
                source = self.bound(scope, star, deep=deep)
                if isinstance(source, Package) and self._is_public(source, name) and self._may_bind(source, name):
                    return None if star.conditional else self.attribute(source, name, deep=deep)
        return self._only(scope, name, bindings, deep)

    def _may_bind(self, source: Package, name: str) -> bool:
        root = self._root_with(source, name, "import *")
        return root is not None and (name in root.bindings or self._from_star(root, name, True) is not None)

    def _is_public(self, source: Package, name: str) -> bool:
        """Return whether a star import takes the name. An `__all__` that is computed may hold any."""
        root = self._root_with(source, "__all__")
        if root is None or "__all__" not in root.bindings:
            return not name.startswith("_")
        match root.bindings["__all__"]:
            case [Binding(value=ast.List(elts=items) | ast.Tuple(elts=items))] if not root.reads_of("__all__"):
                return any(not isinstance(item, ast.Constant) or item.value == name for item in items)
        return True

    def _root_with(self, source: Package, *words: str) -> Scope | None:
        """Return the scope of a module, which is parsed only if it holds one of the words."""
        module = self.root.module if source.path == self.root.module.path else self._loader.read(source.path)
        return self._root_of(module) if module and any(word in module.text for word in words) else None

    def _only(self, scope: Scope, name: str, bindings: list[Binding], deep: bool) -> Symbol | None:
        """Return the one thing that the bindings can leave, apart from fallbacks such as `except ImportError: x =
        None`.
        """
        if len(bindings) == 1 and not isinstance(value := self.bound(scope, bindings[0], deep=deep), ConstantSymbol):
            return value
        last = max((index for index, binding in enumerate(bindings) if not binding.conditional), default=0)
        # A function may be called between two assignments of its own, or of the function around it.
        live = bindings if scope.is_function else bindings[last:]
        values = {self.bound(scope, binding, deep=deep) for binding in live}
        if len(values) > 1:
            values -= {ConstantSymbol(None), External("builtins.object")}
            if all(map(external_name, values)) and len({external_name(v).rpartition(".")[2] for v in values}) == 1:
                return max(values, key=external_name)
        value = values.pop() if len(values) == 1 else None
        if isinstance(value, ConstantSymbol) and (len(bindings) > 1 or _is_set_elsewhere(scope, name)):
            return None
        return value

    def bound(self, scope: Scope, binding: Binding, *, deep: bool) -> Symbol | None:
        key, value = (binding, deep), binding.value
        if value is None or isinstance(value, Scope):
            return value
        if key not in self._values:
            self._values[key] = None
            if isinstance(value, Import):
                self._values[key] = self._imported(scope, value, deep or binding in self._applied)
            else:
                self._values[key] = self.expression(scope, value, deep=deep)
        return self._values[key]

    def _imported(self, scope: Scope, imported: Import, deep: bool) -> Symbol | None:
        path = None
        if imported.level or imported.module.partition(".")[0] not in NEVER_READ:
            path = self._loader.locate(scope.module.folder, imported.module, imported.level)
        module = Package(path) if path else None if imported.level else External(imported.module)
        return module if imported.name in (None, "*") else self.attribute(module, imported.name or "", deep=deep)

    def _export(self, path: Path, name: str, deep: bool) -> Symbol | None:
        module = self.root.module if path == self.root.module.path else self._loader.read(path)
        if module is None or not (deep or module.may_export_autograd(name)):
            return None
        found = None
        if module.may_bind(name) and (root := self._root_of(module)):
            bindings = root.bindings.get(name)
            found = self._latest(root, name, bindings, None, deep) if bindings else self._from_star(root, name, deep)
        if found is None and (path.name == "__init__.py" or path.suffix != ".py"):
            inner = self._loader.locate(path.parent if path.suffix == ".py" else path, name, 1)
            return Package(inner) if inner else None
        return found

    def _root_of(self, module: SourceFile) -> Scope | None:
        if module.path not in self._roots:
            self._roots[module.path] = self._loader.scope(module)
        return self._roots[module.path]

    def _from_star(self, root: Scope, name: str, deep: bool) -> Symbol | None:
        key = (root, name, deep)
        if key not in self._starred:
            self._starred[key] = None
            for binding in reversed(root.bindings.get("*", [])):
                # A lazy package lists all that it has under TYPE_CHECKING, which can be thousands of files.
                if binding.conditional and root.mentions("TYPE_CHECKING"):
                    continue
                source = self.bound(root, binding, deep=deep)
                known = isinstance(source, Package) or (name, source) == ("Function", External("torch.autograd"))
                found = self.attribute(source, name, deep=deep) if known else None
                if found and (not isinstance(source, Package) or self._is_public(source, name)):
                    self._starred[key] = found
                    break
        return self._starred[key]

    def _instance_attribute(self, cls: Scope, name: str, deep: bool) -> Symbol | None:
        """Return what the methods assign to `self.name`, if they agree; else the class's attribute."""
        values = {
            self.bound(method, binding, deep=deep)
            for owner in self.mro(cls)
            if isinstance(owner, Scope) and name in owner.text
            for method in owner.children
            if method.parameters
            for binding in method.bindings.get(f"{method.parameters[0]}.{name}", [])
        }
        if not values:
            return Member(cls, name)
        value = values.pop() if len(values) == 1 else None
        flags = (node for _, node in cls.uses("requires_grad", "requires_grad_") if isinstance(node, ast.Attribute))
        return (
            None if isinstance(value, ConstantSymbol) or any(name_of(flag.value) == name for flag in flags) else value
        )
