"""Whether a method's values vary smoothly with some of its names, as `x * x` does and `x > 0` does not.

The debug mode asks this before it says that a second derivative has lost a term.
"""

import ast
from enum import IntEnum

# Calls and attributes whose result is constant almost everywhere, or takes only a shape from its operand.
_FLAT = frozenset(
    """sign sgn signbit heaviside gt ge lt le eq ne round floor ceil trunc argmax argmin argsort indices nonzero one_hot
    bool int long short byte char isnan isinf isfinite bernoulli bernoulli_ normal_ uniform_ zero_ logical_and
    logical_or logical_not shape size dtype device ndim dim numel nelement ndimension element_size stride len""".split()  # noqa: SIM905
)


class Varies(IntEnum):
    NO = 0
    # It has passed through code that is not in sight.
    PERHAPS = 1
    YES = 2


class Trace:
    """One method, followed from its first statement to its last."""

    def __init__(self, function: ast.FunctionDef, roots: set[str]) -> None:
        self.result = Varies.NO
        self._roots = roots
        self._names = dict.fromkeys(roots, Varies.YES)
        self._saved: list[list[Varies]] = []
        for statement in function.body:
            self._follow(statement, certain=True)

    def kept(self, ctx: str, label: int | str) -> Varies:
        """Of a saved tensor, by its position, or of one on ctx, by its path."""
        if isinstance(label, str):
            return self._names.get(f"{ctx}.{label.replace('[', '.').partition('.')[0]}", Varies.PERHAPS)
        verdicts = {saved[label] for saved in self._saved if label < len(saved)}
        return verdicts.pop() if len(verdicts) == 1 else Varies.PERHAPS

    def _follow(self, node: ast.AST, certain: bool) -> None:
        match node:
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    self._assign(target, value, certain)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._assign(target, value, certain)
            case ast.AugAssign(target=target, value=value):
                self._assign(target, value, certain=False)
            case ast.Return(value=ast.expr() as value):
                self.result = max(self.result, self._of(value))
            case ast.Expr(value=ast.Call(func=ast.Attribute(attr="save_for_backward"), args=args)):
                self._saved.append([] if any(isinstance(a, ast.Starred) for a in args) else list(map(self._of, args)))
            case ast.Expr(value=ast.Call() as call):
                self._effects(call)
            case ast.For(target=target, iter=items):
                self._assign(target, items, certain=False)
                for statement in node.body * 2:
                    self._follow(statement, certain=False)
            case ast.FunctionDef(name=name):
                self._names[name] = min(self._any(node), Varies.PERHAPS)
            case _:
                for child in ast.iter_child_nodes(node):
                    if not isinstance(child, ast.expr):
                        self._follow(child, certain and isinstance(node, ast.With))

    def _effects(self, call: ast.Call) -> None:
        """A call that is made for its effect writes to its receiver, or, like a kernel, to any of its arguments."""
        verdict = self._of(call)
        if isinstance(call.func, ast.Attribute) and (call.func.attr.endswith("_") or call.func.attr == "append"):
            self._raise(call.func.value, verdict)
        else:
            for argument in [*call.args, *(keyword.value for keyword in call.keywords)]:
                self._raise(argument, min(verdict, Varies.PERHAPS))

    def _raise(self, target: ast.expr, verdict: Varies) -> None:
        while isinstance(target, ast.Subscript | ast.Starred):
            target = target.value
        name = ast.unparse(target)
        self._names[name] = max(self._names.get(name, Varies.NO), verdict)

    def _assign(self, target: ast.expr, value: ast.expr, certain: bool) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            parts = [value] * len(target.elts)
            if isinstance(value, ast.Tuple) and len(value.elts) == len(parts):
                parts = value.elts
            elif isinstance(value, ast.Attribute) and not any(isinstance(t, ast.Starred) for t in target.elts):
                parts = [ast.Subscript(value, ast.Constant(index), ast.Load()) for index in range(len(parts))]
            for element, part in zip(target.elts, parts, strict=True):
                self._assign(element, part, certain)
        elif certain and isinstance(target, ast.Name | ast.Attribute):
            self._names[ast.unparse(target)] = self._of(value)
        else:
            self._raise(target, self._of(value))

    def _any(self, node: ast.AST) -> Varies:
        return max(map(self._of, ast.iter_child_nodes(node)), default=Varies.NO)

    def _of(self, node: ast.AST) -> Varies:
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            text = ast.unparse(node)
            if text in self._names:
                return self._names[text]
            # The whole of which a root is a part: ctx, or its saved tensors.
            if any(root.startswith((f"{text}[", f"{text}.")) for root in self._roots):
                return Varies.PERHAPS
        match node:
            case ast.Compare():
                return Varies.NO
            case ast.Attribute(value=ast.Name(id=name)) if any(root.startswith(f"{name}.") for root in self._roots):
                return Varies.NO
            case ast.Attribute(value=value, attr=name):
                return Varies.NO if name in _FLAT else self._of(value)
            case ast.Subscript(value=ast.Attribute(attr="saved_tensors"), slice=ast.Constant()):
                return Varies.NO
            case ast.Subscript(value=value):
                return self._of(value)
            case ast.IfExp(body=body, orelse=otherwise):
                return max(self._of(body), self._of(otherwise))
            case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)):
                if name in _FLAT or name.endswith("_like") or name.startswith(("new", "rand")):
                    return Varies.NO
                if name in ("to", "type_as", "view_as", "expand_as", "reshape_as"):
                    return self._of(node.func)
                is_method = isinstance(node.func, ast.Attribute) and self._of(node.func) > Varies.NO
                known = is_method or ast.unparse(node.func).startswith(("torch.", "F.", "th."))
                # A gradient's kernel may use an operand only as a mask.
                known &= not name.endswith("_backward")
                return self._any(node) if known else min(self._any(node), Varies.PERHAPS)
        return self._any(node)


def trace(source: str, first_line: int, roots: set[str]) -> Trace | None:
    """Follow the method that starts on a line. `roots` are expressions such as `x` or `ctx.saved_tensors[1]`."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            start = node.decorator_list[0] if node.decorator_list else node
            if start.lineno == first_line:
                return Trace(node, roots)
    return None
