"""The explanations: their examples do under torch and the linter what they claim, and the docs are current."""

import re
import runpy
from pathlib import Path

import pytest
from fixture_files import DEBUG_MODE_ONLY, reports_legal_code
from programs import failure_of

from autograd_lint import rules, static
from autograd_lint.rules import DEFAULT_CODES, RULES
from autograd_lint.rules.explanation import explain, page, summary

ROOT = Path(__file__).parents[2]


def blocks(rule, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page(rule), re.MULTILINE | re.DOTALL)


def without(diff, sign):
    return "".join(f"{line[1:]}\n" for line in diff.splitlines() if not line.startswith(sign))


MISTAKES = [
    pytest.param(rule, without(diff, "+"), id=code) for code, rule in RULES.items() for diff in blocks(rule, "diff")
]
REMEDIES = [
    pytest.param(rule, source, id=code)
    for code, rule in RULES.items()
    for source in [without(diff, "-") for diff in blocks(rule, "diff")] + blocks(rule, "python")
]


def run(source, folder):
    script = folder / "example.py"
    script.write_text(source, encoding="utf-8")
    return failure_of(script)


def codes_in(source, rule):
    return {
        finding.code for finding in static.Project().check("example.py", source, DEFAULT_CODES | {rule.code}).findings
    }


@pytest.mark.parametrize(("rule", "source"), MISTAKES)
def test_a_mistake_fails_under_torch(rule, source, tmp_path):
    error = run(source, tmp_path)
    assert (error is None) == reports_legal_code(rule.code), error
    # A slip in the example must not stand in for the mistake.
    assert type(error) not in (NameError, ImportError, ModuleNotFoundError)
    assert isinstance(error, SyntaxError) == (rule.code == "AGL001")


@pytest.mark.parametrize(("rule", "source"), [case for case in MISTAKES if "S" in case.values[0].engines])
def test_a_mistake_draws_its_own_rule(rule, source):
    assert codes_in(source, rule) == (set() if DEBUG_MODE_ONLY in source else {rule.code})


@pytest.mark.parametrize(("rule", "source"), REMEDIES)
def test_a_correct_form_passes_under_torch(rule, source, tmp_path):
    assert run(source, tmp_path) is None


@pytest.mark.parametrize(("rule", "source"), REMEDIES)
def test_a_correct_form_draws_no_finding(rule, source):
    assert codes_in(source, rule) == set()


def test_pages_and_rules_match():
    assert {path.stem for path in (Path(rules.__file__).parent / "pages").iterdir()} == set(RULES)
    # What defeats the analysis is too long to print.
    assert [code for code, rule in RULES.items() if not blocks(rule, "diff")] == ["AGL002"]
    for rule in RULES.values():
        assert set(re.findall(r"AGL\d{3}", page(rule))) <= set(RULES)


@pytest.mark.parametrize("rule", RULES.values(), ids=lambda rule: rule.code)
def test_explain_gives_the_whole_page_as_plain_text(rule):
    text = explain(rule)
    assert text.startswith(f"{rule.code} {rule.name}\n")
    assert summary(rule).endswith(".") and summary(rule) in text
    assert "```" not in text and "## " not in text
    assert ("Off unless selected" in text) != rule.default
    for line in page(rule).splitlines():
        assert line.startswith("```") or line.removeprefix("## ") in text


def test_the_docs_are_current():
    documents = runpy.run_path(str(ROOT / "scripts" / "write_rule_docs.py"))["documents"]()
    written = {path.name: path.read_text(encoding="utf-8") for path in (ROOT / "docs" / "rules").iterdir()}
    assert written == documents, "run: python scripts/write_rule_docs.py"
