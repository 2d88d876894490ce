"""What each parameter of a forward might take, from its annotation, its default, its uses and its callers.

These are only guesses, in order of likelihood. The search runs them, and keeps what forward accepts.
"""

import ast
import inspect
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

import torch

from autograd_lint.testwriter.expressions import Unwritable, expression


class ArgumentKind(Enum):
    """A kind of argument. With no evidence, they are tried in this order."""

    FLOAT = auto()
    TENSOR = auto()
    INT = auto()
    BOOL = auto()
    NONE = auto()
    INDICES = auto()
    MASK = auto()
    SIZES = auto()
    DTYPE = auto()
    CALLABLE = auto()


class Guess(NamedTuple):
    """One parameter: the values that the source gives for it, and then the kinds to try."""

    name: str
    literals: list[str]
    kinds: list[ArgumentKind]


class TensorStyle(NamedTuple):
    """What all the tensors of a call have in common."""

    shape: tuple[int, ...]
    options: str = ""


_ANNOTATIONS = {
    "Tensor": ArgumentKind.TENSOR,
    "LongTensor": ArgumentKind.INDICES,
    "BoolTensor": ArgumentKind.MASK,
    "float": ArgumentKind.FLOAT,
    "int": ArgumentKind.INT,
    "bool": ArgumentKind.BOOL,
    "dtype": ArgumentKind.DTYPE,
    "Callable": ArgumentKind.CALLABLE,
} | dict.fromkeys(("Size", "tuple", "Tuple", "list", "List", "Sequence"), ArgumentKind.SIZES)
_VARIADIC_COUNT = 2


def guesses_for(methods: Sequence[Callable[..., Any]], skipped: int, name: str, path: str) -> list[Guess]:
    """Return a guess for each parameter that needs a value. `methods` are forward and, if any, setup_context."""
    parameters = list(inspect.signature(methods[0]).parameters.values())[skipped:]
    positional = [one for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    trees = list(filter(None, map(tree_of, methods)))
    passed = _passed_by_callers(name, path)
    guesses = []
    for position, parameter in enumerate(positional):
        votes = Counter({ArgumentKind.TENSOR: 2 * (position == 0)})
        literals = list(passed.get(position, ()))
        if parameter.default is not parameter.empty:
            try:
                literals.insert(0, expression(parameter.default))
            except Unwritable:
                break
        votes.update(dict.fromkeys(_annotated(parameter.annotation)[:1], 10))
        for use in (use for tree in trees for use in _uses(tree, parameter.name)):
            if isinstance(use, str):
                literals.append(use)
            else:
                votes[use] += 1 if use is ArgumentKind.BOOL else 3
        kinds = sorted(ArgumentKind, key=lambda kind: (-votes[kind], kind.value))
        if parameter.default is not parameter.empty and parameter.default is not None:
            kinds = []
        elif kinds[0] in (ArgumentKind.TENSOR, ArgumentKind.INDICES, ArgumentKind.MASK):
            # An optional tensor has a gradient to check, so None comes later.
            literals = []
        guesses.append(Guess(parameter.name, list(dict.fromkeys(literals)), kinds))
    if variadic := next((one for one in parameters if one.kind is one.VAR_POSITIONAL), None):
        guesses += [Guess(f"{variadic.name}_{number}", [], [ArgumentKind.TENSOR]) for number in range(_VARIADIC_COUNT)]
    return guesses


def values_for(guess: Guess, position: int, style: TensorStyle) -> list[str]:
    """Return the expressions to try for a parameter, the likeliest first. Every style has as many."""
    shape, options = style
    first, last, other = shape[0], shape[-1], 6 if len(set(shape)) > 1 or len(shape) == 1 else shape[0]
    device = options.partition(", dtype")[0]

    def sizes(extents: Sequence[int]) -> str:
        return ", ".join(map(str, extents)) or "()"

    related = [
        shape,
        (last,),
        (other, last),
        (last, other),
        (),
        (other,),
        (first,),
        shape[1:2],
        shape[:-1],
        (last, last),
    ]
    related += [(other, *shape[1:2], *(3 for _ in shape[2:])), (1,)]
    # Filters along one dimension.
    related += [(*(1 for _ in shape[2:]), 3, 1), (*(1 for _ in shape[1:]), 3)]
    by_kind = {
        ArgumentKind.TENSOR: [
            f"torch.randn({sizes(shape)}{options})",
            f"torch.rand({sizes(shape)}{options}) * 0.8 + 0.1",
            *(f"torch.randn({sizes(extents)}{options})" for extents in related[1:]),
            f"torch.rand({sizes(shape)}{options}).round()",
            f"torch.tensor(4.0{options})",
            f"(lambda a: a @ a.mT + torch.eye({last}{options}))(torch.randn({last}, {last}{options}))",
        ],
        # They grow with the position, since a lower bound comes before an upper one.
        ArgumentKind.FLOAT: [repr(position / 2 or 0.5), "0.25"],
        ArgumentKind.INT: ["2", "-1", "1", "0", str(last), "8"],
        ArgumentKind.BOOL: ["False", "True"],
        ArgumentKind.NONE: ["None"],
        ArgumentKind.INDICES: [
            f"torch.randint({min(shape)}, {extents}{device})" for extents in (shape[:-1] or shape, shape, (first,))
        ],
        ArgumentKind.MASK: [f"torch.rand({sizes(shape)}{device}) < 0.5"],
        ArgumentKind.SIZES: [f"({last},)", "(2, 2)", str(shape)],
        ArgumentKind.DTYPE: ["torch.float32"],
        # A product is linear in each argument, as a function must be in a gradient.
        ArgumentKind.CALLABLE: ["lambda *factors: torch.stack(factors).prod(0)", "torch.tanh"],
    }
    return [*guess.literals, *(value for kind in guess.kinds for value in by_kind[kind])]


def tree_of(function: Callable[..., Any]) -> ast.AST | None:
    """Return the syntax tree of a function, if it has source."""
    with suppress(OSError, TypeError, SyntaxError):
        return ast.parse(textwrap.dedent(inspect.getsource(function)))
    return None


def _annotated(annotation: object) -> list[ArgumentKind]:
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    words = "".join(character if character.isalnum() else " " for character in text).split()
    return [_ANNOTATIONS[word] for word in words if word in _ANNOTATIONS]


def _uses(tree: ast.AST, name: str) -> Iterator[ArgumentKind | str]:
    """Yield the kind that each use of a name suggests, and the constants that it is compared with."""

    def is_it(node: ast.AST | None) -> bool:
        return isinstance(node, ast.Name) and node.id == name

    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value, attribute) if is_it(value) and hasattr(torch.Tensor, attribute):
                yield ArgumentKind.TENSOR
            case ast.Call(function) if is_it(function):
                yield ArgumentKind.CALLABLE
            case ast.Call(ast.Attribute(attr="save_for_backward"), arguments) if any(map(is_it, arguments)):
                yield ArgumentKind.TENSOR
            case ast.Call(ast.Name("range"), arguments) if any(map(is_it, arguments)):
                yield ArgumentKind.INT
            case ast.keyword("dim" | "axis", value) if is_it(value):
                yield "-1"
            case ast.keyword("dtype", value) if is_it(value):
                yield ArgumentKind.DTYPE
            case ast.If(test) | ast.IfExp(test) | ast.UnaryOp(ast.Not(), test) if is_it(test):
                yield ArgumentKind.BOOL
            case ast.Compare(left, _, [right]) if is_it(left):
                constants = (one.value for one in ast.walk(right) if isinstance(one, ast.Constant))
                yield from (expression(constant) for constant in constants if isinstance(constant, str))


def _passed_by_callers(name: str, path: str) -> dict[int, list[str]]:
    """Return the constants that the file passes to the Function, by position, also through a default of a wrapper."""
    passed: dict[int, list[str]] = {}

    def visit(node: ast.AST, defaults: dict[str, ast.expr]) -> None:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            # A Module takes its options in `__init__`, and passes them on in another method.
            signatures = [one.args for one in (node, *node.body) if isinstance(one, ast.FunctionDef)]
            pairs = (zip(reversed(one.args), reversed(one.defaults), strict=False) for one in signatures)
            defaults = defaults | {argument.arg: default for pair in pairs for argument, default in pair}
        match node:
            case ast.Call(ast.Attribute(ast.Name(called) | ast.Attribute(attr=called), "apply"), arguments):
                for position, argument in enumerate(arguments if called == name else ()):
                    variable = getattr(argument, "id", None) or getattr(argument, "attr", "")
                    with suppress(ValueError, TypeError, Unwritable):
                        text = expression(ast.literal_eval(defaults.get(variable, argument)))
                        passed.setdefault(position, []).append(text)
        for child in ast.iter_child_nodes(node):
            visit(child, defaults)

    with suppress(OSError, SyntaxError, RecursionError):
        visit(ast.parse(Path(path).read_bytes()), {})
    return passed
