"""What a name refers to, through assignments, classes, imports and re-exports. None always means unknown."""

import ast
import builtins
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autograd_lint.static.source.loader import Loader
from autograd_lint.static.source.modules import Module
from autograd_lint.static.source.scopes import Binding, Import, Scope

_NEVER_READ = {"torch", "autograd_lint", "triton", "numpy", *sys.stdlib_module_names}
_WRAPPERS = {"builtins.staticmethod", "builtins.classmethod"}


@dataclass(frozen=True)
class External:
    """Something outside the project, by its dotted name."""

    name: str


@dataclass(frozen=True)
class Package:
    """A module of the project, which is parsed only once a name in it is asked for."""

    path: Path


@dataclass(frozen=True)
class Member:
    """An attribute of a class, which may be inherited or not exist at all."""

    owner: Scope
    name: str


@dataclass(frozen=True)
class Instance:
    """The result of calling something."""

    of: "Symbol"


@dataclass(frozen=True)
class Literal:
    value: Any


Symbol = Scope | External | Package | Member | Instance | Literal


def external_name(symbol: Symbol | None) -> str:
    return symbol.name if isinstance(symbol, External) else ""


def _may_freeze(parameter: ast.Call) -> bool:
    switches = [*parameter.args[1:], *(keyword.value for keyword in parameter.keywords if keyword.arg != "data")]
    return not all(isinstance(switch, ast.Constant) and switch.value for switch in switches)


class Resolver:
    """Resolves names for the check of one file.

    A shallow look-up parses another file only if the name may be a Function or an alias there, or is re-exported.
    A deep one also reaches ordinary helpers.
    """

    def __init__(self, loader: Loader, root: Scope) -> None:
        self._loader = loader
        self.root = root
        self._roots: dict[Path, Scope | None] = {root.module.path: root}
        self._values: dict[tuple[Binding, bool], Symbol | None] = {}
        self._lineages: dict[Scope, list[Symbol | None]] = {}
        self._seen_from_inside: dict[tuple[Scope, str, bool], Symbol | None] = {}
        self._starred: dict[tuple[Scope, str, bool], Symbol | None] = {}

    def expression(self, scope: Scope, node: ast.AST, *, deep: bool = False) -> Symbol | None:
        match node:
            case ast.Name():
                return self.name(scope, node.id, node.lineno, deep=deep)
            case ast.Attribute():
                return self.attribute(self.expression(scope, node.value, deep=deep), node.attr, deep=deep)
            case ast.Constant():
                return Literal(node.value)
            case ast.Tuple() if all(isinstance(item, ast.Constant) and item.value is None for item in node.elts):
                return Literal((None,) * len(node.elts))
            case ast.BinOp(left=ast.Tuple(), op=ast.Mult(), right=ast.Constant(value=int() as times)) if times < 100:
                padding = self.expression(scope, node.left)
                return Literal(padding.value * times) if isinstance(padding, Literal) else None
            case ast.Call():
                callee = self.expression(scope, node.func, deep=deep)
                if external_name(callee) in _WRAPPERS and node.args:
                    return self.expression(scope, node.args[0], deep=deep)
                if external_name(callee) == "functools.partial" and len(node.args) == 1:
                    wrapped = self.expression(scope, node.args[0], deep=deep)
                    return wrapped if isinstance(wrapped, External) else None
                if external_name(callee).endswith(".Parameter") and _may_freeze(node):
                    return None
                return callee and Instance(callee)
        return None

    def name(self, scope: Scope, name: str, line: int | None = None, *, deep: bool = False) -> Symbol | None:
        """`line` says where in `scope` the name is read. Code in nested functions runs after all of an outer scope."""
        if scope.is_function and name not in scope.bindings and scope.parent:
            outer = next(outer for outer in scope.parent.enclosing() if not outer.is_class)
            if (outer, name, deep) not in self._seen_from_inside:
                self._seen_from_inside[outer, name, deep] = self.name(outer, name, deep=deep)
            return self._seen_from_inside[outer, name, deep]
        for outer in scope.enclosing():
            if outer is scope or not outer.is_class:
                bindings = outer.bindings.get(name, [])
                if line is not None:
                    bindings = [binding for binding in bindings if binding.line < line] or (
                        bindings if outer.is_function else []
                    )
                if bindings and name not in outer.outer_names:
                    return self._only(outer, name, bindings, deep)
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
        """The class in the lineage that defines `name`, with its value; None if no known class does."""
        lineage = self.lineage(cls)
        for owner in lineage[lineage.index(after) + 1 if after in lineage else 0 :]:
            if isinstance(owner, Scope):
                if owner.parent and f"{owner.name}.{name}" in owner.parent.bindings:
                    return owner, None
                if bindings := owner.bindings.get(name):
                    return owner, self._only(owner, name, bindings, True)
        return None

    def lineage(self, cls: Scope) -> list[Symbol | None]:
        """The class and its bases, in the order of attribute look-up."""
        if cls not in self._lineages and isinstance(cls.node, ast.ClassDef) and cls.parent:
            self._lineages[cls] = [cls]
            found: list[Symbol | None] = [cls]
            for node in cls.node.bases:
                base = self.expression(cls.parent, node.value if isinstance(node, ast.Subscript) else node)
                found += self.lineage(base) if isinstance(base, Scope) and base.is_class else [base]
            self._lineages[cls] = list(dict.fromkeys(reversed(found)))[::-1]
        return self._lineages.get(cls, [cls])

    def _only(self, scope: Scope, name: str, bindings: list[Binding], deep: bool) -> Symbol | None:
        """The one thing that the bindings can leave, apart from fallbacks such as `except ImportError: x = None`."""
        last = max((index for index, binding in enumerate(bindings) if not binding.conditional), default=0)
        # A function may be called between two assignments of its own, or of the function around it.
        live = bindings if scope.is_function else bindings[last:]
        values = {self.bound(scope, binding, deep=deep) for binding in live}
        if len(values) > 1:
            values -= {Literal(None), External("builtins.object")}
            if all(map(external_name, values)) and len({external_name(v).rpartition(".")[2] for v in values}) == 1:
                return max(values, key=external_name)
        value = values.pop() if len(values) == 1 else None
        if isinstance(value, Literal) and (len(bindings) > 1 or f"global {name}" in scope.module.text):
            return None
        return value

    def bound(self, scope: Scope, binding: Binding, *, deep: bool) -> Symbol | None:
        key, value = (binding, deep), binding.value
        if value is None or isinstance(value, Scope):
            return value
        if key not in self._values:
            self._values[key] = None
            if isinstance(value, Import):
                self._values[key] = self._imported(scope, value, deep)
            else:
                self._values[key] = self.expression(scope, value, deep=deep)
        return self._values[key]

    def _imported(self, scope: Scope, imported: Import, deep: bool) -> Symbol | None:
        path = None
        if imported.level or imported.module.partition(".")[0] not in _NEVER_READ:
            path = self._loader.locate(scope.module.path.parent, imported.module, imported.level)
        module = Package(path) if path else None if imported.level else External(imported.module)
        return module if imported.name in (None, "*") else self.attribute(module, imported.name or "", deep=deep)

    def _export(self, path: Path, name: str, deep: bool) -> Symbol | None:
        module = self.root.module if path == self.root.module.path else self._loader.read(path)
        if module is None or not (deep or module.may_export_autograd(name)):
            return None
        found = None
        if (name in module.text or "import *" in module.text) and (root := self._root_of(module)):
            bindings = root.bindings.get(name)
            found = self._only(root, name, bindings, deep) if bindings else self._from_star(root, name, deep)
        if found is None and (path.name == "__init__.py" or path.suffix != ".py"):
            inner = self._loader.locate(path.parent if path.suffix == ".py" else path, name, 1)
            return Package(inner) if inner else None
        return found

    def _root_of(self, module: Module) -> Scope | None:
        if module.path not in self._roots:
            self._roots[module.path] = self._loader.scope(module)
        return self._roots[module.path]

    def _from_star(self, root: Scope, name: str, deep: bool) -> Symbol | None:
        key = (root, name, deep)
        if key not in self._starred:
            self._starred[key] = None
            for binding in reversed(root.bindings.get("*", [])):
                # A lazy package lists all that it has under TYPE_CHECKING, which can be thousands of files.
                if binding.conditional and "TYPE_CHECKING" in root.module.text:
                    continue
                source = self.bound(root, binding, deep=deep)
                known = isinstance(source, Package) or (name, source) == ("Function", External("torch.autograd"))
                if known and (found := self.attribute(source, name, deep=deep)):
                    self._starred[key] = found
                    break
        return self._starred[key]

    def _instance_attribute(self, cls: Scope, name: str, deep: bool) -> Symbol | None:
        """What the methods assign to `self.name`, if they agree; else the class's attribute."""
        values = {
            self.bound(method, binding, deep=deep)
            for owner in self.lineage(cls)
            if isinstance(owner, Scope) and f".{name}" in owner.text
            for method in owner.children
            if method.parameters
            for binding in method.bindings.get(f"{method.parameters[0]}.{name}", [])
        }
        if not values:
            return Member(cls, name)
        value = values.pop() if len(values) == 1 else None
        return None if isinstance(value, Literal) or f".{name}.requires_grad" in cls.text else value
