"""Every fixture is run under real torch, linted, and repaired where a fix is offered."""

import shutil

import pytest
from fixture_files import DEBUG_MODE_ONLY, FIXTURES, Fixture, SearchOf, reports_legal_code
from programs import failure_of

from autograd_lint import cli, static
from autograd_lint.rules import RULES

REPAIRABLE = [
    fixture
    for fixture in FIXTURES
    if any(RULES[code].fixable and flag != "nofix" for (_, _, code), flag in fixture.expected.items())
]


def lint(fixture, codes=None):
    project = static.Project(search=SearchOf(*fixture.files))
    return [
        ((file, finding.line, finding.code), finding)
        for file in fixture.files
        for finding in project.check(str(file), file.read_text(encoding="utf-8"), codes or fixture.selected).findings
    ]


@pytest.mark.parametrize("fixture", FIXTURES, ids=str)
def test_torch_agrees_with_the_name(fixture):
    error = failure_of(fixture.script)
    if fixture.is_bad and not reports_legal_code(fixture.code):
        assert error is not None
        assert fixture.raises == type(error).__name__
    elif error is not None:
        raise error


@pytest.mark.parametrize("fixture", FIXTURES, ids=str)
def test_findings_are_the_marked_ones(fixture):
    found, expected = lint(fixture), fixture.expected
    unmarked = [
        f"{file.name}:{line} {code} {f.message}"
        for (file, line, code), f in found
        if (file, line, code) not in expected
    ]
    missed = [f"{file.name}:{line} {code}" for file, line, code in expected.keys() - dict(found).keys()]
    assert not unmarked and not missed, f"unmarked: {unmarked}, missed: {missed}"
    for place, finding in found:
        assert "\n" not in finding.message
        if expected[place]:
            assert bool(finding.fix) == (expected[place] == "fix"), f"marked {expected[place]}: {finding.message}"
        if finding.fix:
            assert RULES[finding.code].fixable


@pytest.mark.parametrize("fixture", REPAIRABLE, ids=str)
def test_a_repaired_program_passes_and_stays_as_it_is(fixture, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    copy = Fixture(tmp_path / fixture.code / fixture.path.name)
    copy.path.parent.mkdir()
    (shutil.copytree if fixture.path.is_dir() else shutil.copy)(fixture.path, copy.path)

    def contents():
        return [file.read_bytes() for file in copy.files]

    command = ["--fix", "--extend-select", fixture.code, str(copy.path)]
    original = contents()
    status = cli.main(command)
    repaired = contents()
    assert cli.main(command) == status
    assert contents() == repaired

    if "fix" in fixture.expected.values():
        assert status == 0
    if status == 0:
        assert repaired != original
        assert failure_of(copy.script) is None


@pytest.mark.parametrize("rule", RULES.values(), ids=lambda rule: rule.code)
def test_every_rule_has_fixtures(rule):
    own = [fixture for fixture in FIXTURES if fixture.code == rule.code]
    assert {fixture.is_bad for fixture in own} == {True, False}
    for fixture in own:
        marked = {code for _, _, code in fixture.expected}
        if not fixture.is_bad:
            assert not marked, fixture
        elif "S" in rule.engines and DEBUG_MODE_ONLY not in fixture.script.read_text(encoding="utf-8"):
            assert rule.code in marked, fixture
    assert any("fix" in fixture.expected.values() for fixture in own) == rule.fixable


@pytest.mark.parametrize("rule", [rule for rule in RULES.values() if "S" in rule.engines], ids=lambda rule: rule.code)
def test_a_rule_finds_the_same_when_it_is_selected_alone(rule):
    for fixture in FIXTURES:
        if fixture.code == rule.code and fixture.is_bad:
            alone = {place for place, _ in lint(fixture, frozenset({rule.code}))}
            assert alone == {place for place in fixture.expected if place[2] == rule.code}, fixture
