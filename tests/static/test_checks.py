"""What every static check keeps to."""

import ast
import gc
from pathlib import Path

import pytest

from autograd_lint import static
from autograd_lint.rules import RULES
from autograd_lint.static import checks
from autograd_lint.static.checks import registry
from autograd_lint.static.syntax.nodes import Site

# The analysis itself reports these.
WITHOUT_CHECK = {"AGL001", "AGL002", "AGL302"}


def test_the_checks_declare_just_the_rules_of_the_linter():
    lists = [value for value in vars(registry).values() if isinstance(value, registry.Checks)]
    declared = {code for registered in lists for check in registered for code in check.codes}
    assert declared | WITHOUT_CHECK == {code for code, rule in RULES.items() if "S" in rule.engines}


def test_no_check_reaches_into_the_evaluator():
    for path in Path(checks.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert node.module.rpartition(".")[2] not in ("interpreter", "machine", "execution"), path.name
            elif isinstance(node, ast.Attribute):
                assert node.attr not in ("_m", "_execution"), path.name


def test_no_evaluation_is_left_to_the_garbage_collector():
    """The command seldom collects, so a cycle would keep the evaluation and its syntax trees in memory."""
    path = Path(__file__).parents[2] / "fixtures" / "AGL407" / "bad_kernel_without_strides.py"
    source = path.read_text(encoding="utf-8")

    def sites():
        return sum(type(thing) is Site for thing in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = sites()
        assert static.Project().check(str(path), source, frozenset(RULES)).findings
        assert sites() == before
    finally:
        gc.enable()


@pytest.mark.parametrize("package", ["flow", "model", "checks"])
def test_the_pass_works_on_libcst_trees_alone(package):
    imported = set()
    for path in (Path(static.__file__).parent / package).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported |= {getattr(node, "module", None), *(alias.name for alias in node.names)}
    assert "libcst" in imported
    assert "ast" not in imported
