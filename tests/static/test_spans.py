"""Where a site stands and how it reads: `ast` gives the place, and libcst the parentheses."""

import ast
import sys
from pathlib import Path

import pytest

from autograd_lint.static.checks import edits
from autograd_lint.static.flow.syntax import Site
from autograd_lint.static.source.modules import Module
from autograd_lint.static.source.scopes import Scope


def site_of_sum(source):
    module = Module(Path("ops.py"), source)
    root = Scope(module.parse(), module, None)
    return Site(next(node for node in ast.walk(root.node) if isinstance(node, ast.BinOp)), root)


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("f(a + b)", "a + b"),
        ("f((a + b))", "(a + b)"),
        ("x = ((a + b))", "((a + b))"),
        ("x = (a) + (b)", "(a) + (b)"),
        ("x = f(  # (\n    a + b  # )\n)", "a + b"),
        ("x = (  # (\n    a + b  # )\n)", "(  # (\n    a + b  # )\n)"),
        ("x = (\n    a + b  # c\n\n    # d\n)", "(\n    a + b  # c\n\n    # d\n)"),
        ("x = (a + b \\\n)", "(a + b \\\n)"),
        ("x = (\n    a + b  # )\n    ,\n)", "a + b"),
        ("é = 'ü'; x = (é + b)", "(é + b)"),
        ("if x: y = (a + b)", "(a + b)"),
        ("if x:\n\tif y:\n\t\tpass\n\telif (a + b):\n\t\tpass\n\telse:\n\t\tpass", "(a + b)"),
        ("try:\n    pass\nexcept E:\n    x = (a + b)", "(a + b)"),
        ("match x:\n    case 1 if (a + b):\n        pass", "(a + b)"),
        ("class A:\n    @d\n    async def f(x=(a + b)):\n        pass", "(a + b)"),
        ("x = f'{(a + b)}'", "(a + b)"),
    ],
)
def test_an_expression_has_its_own_parentheses_and_no_others(source, code):
    site = site_of_sum(source)
    assert site.code == code
    (edit,) = edits.replace(site, "None")
    assert edit == edits.Edit(*site.start, *site.end, "None")


@pytest.mark.parametrize("source", ["a + b", "a + b  # )\nx = ()", "x = a + b", "f(x, a + b)", "f(a + b, x)"])
def test_what_is_plainly_bare_is_placed_without_the_slow_parser(source, monkeypatch):
    monkeypatch.setitem(sys.modules, "autograd_lint.static.source.concrete", None)
    site = site_of_sum(source)
    assert site.code == "a + b"
    assert edits.replace(site, "None") == [edits.Edit(*site.start, *site.end, "None")]


def test_what_libcst_cannot_parse_has_a_place_but_gets_no_repair():
    site = site_of_sum("(x): int = f(a + b)")
    assert (site.start, site.text) == ((1, 14), "a + b")
    with pytest.raises(edits.UnplacedError):
        edits.replace(site, "None")
