"""A file is checked alike whichever Python runs the linter."""

import pytest
from fixture_files import SearchOf

from autograd_lint import static
from autograd_lint.rules import DEFAULT_CODES
from autograd_lint.static.source.modules import parse_quietly
from autograd_lint.static.source.newer_syntax import with_older_syntax

FUNCTION = """
import torch
class Scale{parameters}(torch.autograd.Function):
    @staticmethod
    def forward{parameters}(ctx, x, twice: bool):
        return x * 2
    @staticmethod
    def backward(ctx, grad):
        {first}; return grad * 2
"""
STATEMENTS = [
    "type Pair[T] = tuple[T, T]",
    "type Größe = tuple[\n    int,\n]",
    'print(f"größe {grad["a"]!r:>{ctx["b"]}} {f"{grad}"}")',
    'print("a" f"{\n    grad  # why\n}" "b")',
    'print(t"{grad} and {(ctx)}")',
    "parts = [*part for part in grad]",
    "parts = {**part for part in grad}",
    "grad[*ctx]",
]
BLOCKS = [
    "try: ...\nexcept KeyError, ValueError: ...",
    "try: ...\nexcept* KeyError: ...",
    "lazy import json\nlazy from os import path",
    "class Bare[T]: ...",
    "def spread[*Ts](*rest: *Ts): ...",
]


def check(before="", parameters="", first="pass"):
    source = before + FUNCTION.format(parameters=parameters, first=first)
    return source, static.Project(search=SearchOf()).check("ops.py", source, DEFAULT_CODES).findings


@pytest.mark.parametrize(
    "parts",
    [{"first": statement} for statement in STATEMENTS]
    + [{"before": block} for block in BLOCKS]
    + [{"parameters": text} for text in ("[T]", "[É: (int, str) = int]", "[\n    T,\n]")],
    ids=str,
)
def test_a_fault_beside_newer_syntax_is_found_and_placed(parts):
    source, (finding,) = check(**parts)
    lines = source.split("\n")
    assert (finding.code, lines[finding.line - 1][finding.column - 1 :]) == ("AGL101", "return grad * 2")
    assert finding.fix
    older = with_older_syntax(source)
    parse_quietly(older)
    assert [len(line.encode()) for line in older.split("\n")] == [len(line.encode()) for line in lines]


def test_a_comprehension_that_spreads_has_an_unknown_length():
    assert check(first="return tuple([*part for part in [(grad, None)]])")[1] == []


@pytest.mark.parametrize("first", ["x = = 1", "type X = ", "1 = x", "x = " + "-" * 50_000 + "1"], ids=lambda s: s[:9])
def test_a_real_syntax_error_is_still_reported(first):
    _, (finding,) = check(before="type Pair = int", first=first)
    assert finding.code == "AGL001"


@pytest.mark.parametrize("first", ["x = = 1", "1 = x", "f(a=1, 2)"])
def test_a_real_syntax_error_is_not_blamed_on_newer_syntax_above_it(first):
    source, (finding,) = check(before="type Pair = int", first=first)
    assert source.split("\n")[finding.line - 1].strip().startswith(first)


def test_a_keyword_may_touch_its_parenthesis():
    source, (finding,) = check(first="assert(1 if grad else 2); return(grad if ctx else -grad)")
    line = source.split("\n")[finding.line - 1]
    assert line[finding.column - 1 : finding.end[1] - 1].rstrip("; ") == "return(grad if ctx else -grad)"
