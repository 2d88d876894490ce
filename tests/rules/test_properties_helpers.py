"""No shortcut of the analysis decides a finding: neither which helpers are inlined, nor which files are parsed."""

import ast
from collections import Counter

import pytest
from fixture_files import FIXTURES

from autograd_lint import static
from autograd_lint.static.flow import inlining_policy
from autograd_lint.static.source import locate
from autograd_lint.static.source.modules import SourceFile

READABLE = [fixture for fixture in FIXTURES if fixture.code not in ("AGL001", "AGL002")]
CODES = sorted({fixture.code for fixture in READABLE if fixture.expected})


def findings(fixture, file, source):
    return static.Project().check(str(file), source, fixture.selected).findings


def names(node, context):
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, context)}


def in_helper(source, line):
    """Move the simple statement on a line of a Function's method into a helper. None if there is no such statement."""
    tree = ast.parse(source)
    for method in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        if method.name not in ("forward", "setup_context", "backward", "jvp") or _is_of_module(method):
            continue
        for statement in ast.walk(method):
            is_simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr | ast.Return)
            if is_simple and statement.value and statement.lineno <= line <= statement.end_lineno:
                return _extracted(source, method, statement)
    return None


def _is_of_module(method):
    return [parameter.arg for parameter in method.args.args[:1]] == ["self"]


def _extracted(source, method, statement):
    local = names(method, ast.Store) | {node.arg for node in ast.walk(method.args) if isinstance(node, ast.arg)}
    local |= {node.name for node in method.body if isinstance(node, ast.FunctionDef)}
    inner = {n for part in ast.walk(statement) if isinstance(part, ast.comprehension) for n in names(part, ast.Store)}
    written = names(statement, ast.Store) - inner
    read = (names(statement, ast.Load) | (written if isinstance(statement, ast.AugAssign) else set())) - inner
    given, results = ", ".join(sorted(read & local)), ", ".join(sorted(written))
    target = "return " if isinstance(statement, ast.Return) else f"{results} = " if results else ""
    lines = source.split("\n")
    start = lines[statement.lineno - 1][: statement.col_offset]
    lines[statement.lineno - 1 : statement.end_lineno] = [f"{start}{target}extracted({given})"]
    lines += [f"def extracted({given}):", f"    {ast.unparse(statement)}", f"    return {results}" if results else ""]
    return "\n".join(lines)


@pytest.mark.parametrize("code", CODES)
def test_a_fault_is_found_inside_a_short_helper_too(code):
    lost = []
    for fixture in (fixture for fixture in READABLE if fixture.code == code):
        for file, line, expected in fixture.expected:
            moved = in_helper(file.read_text(encoding="utf-8"), line)
            if moved and expected not in {finding.code for finding in findings(fixture, file, moved)}:
                lost.append(f"{fixture}:{line}")
    assert lost == []


@pytest.mark.parametrize("code", CODES)
def test_without_any_shortcut_the_findings_are_the_same(code, monkeypatch):
    monkeypatch.setattr(inlining_policy, "_REASONS", [lambda *arguments: True])
    monkeypatch.setattr(static.Project, "_may_concern", lambda *arguments: True)
    monkeypatch.setattr(SourceFile, "may_export_autograd", lambda *arguments: True)
    monkeypatch.setattr(SourceFile, "may_bind", lambda *arguments: True)
    monkeypatch.setattr(locate, "_may_bind_one", lambda *arguments: True)
    for fixture in (fixture for fixture in READABLE if fixture.code == code):
        found = Counter(
            (file, finding.line, finding.code)
            for file in fixture.files
            for finding in findings(fixture, file, file.read_text(encoding="utf-8"))
        )
        assert found == Counter(fixture.expected.keys()), fixture
