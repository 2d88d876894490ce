from pathlib import Path

import pytest
from cli.samples import BAD, BROKEN, SURPLUS, save

from autograd_lint.rules import DEFAULT_CODES
from autograd_lint.settings import Settings, expand, load

UNCHECKED = {"AGL001", "AGL002"}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, DEFAULT_CODES),
        ({"select": ["AGL"]}, DEFAULT_CODES),
        ({"select": ["AGL201", "too-few-gradients"]}, {"AGL201", "AGL101"} | UNCHECKED),
        ({"select": ["AGL1"]}, expand(["AGL1"]) - {"AGL113"} | UNCHECKED),
        ({"select": ["AGL9"], "ignore": ["AGL0"]}, expand(["AGL9"])),
        ({"extend-select": ["AGL113"]}, DEFAULT_CODES | {"AGL113"}),
        ({"ignore": ["AGL2"], "extend-select": ["saved-count"]}, DEFAULT_CODES - expand(["AGL2"]) | {"AGL202"}),
        ({"select": ["AGL202"], "ignore": ["saved-count"]}, UNCHECKED),
    ],
)
def test_selection(values, expected):
    assert Settings().updated(values, ".").codes_for("ops.py") == expected


TOML = """\
[tool.autograd-lint]
extend-select = ["surplus-none"]
ignore = ["AGL001"]
exclude = ["generated", "old/*.py"]

[tool.autograd-lint.per-file-ignores]
"tests/*" = ["AGL2", "AGL902"]
"legacy.py" = ["saved-called"]
"""
CFG = """\
[autograd-lint]
extend-select = surplus-none
ignore = AGL001  # templates
exclude =
    generated,
    old/*.py
per-file-ignores =
    tests/*: AGL2, AGL902
    legacy.py:saved-called
"""
FLAGS = [
    *("--extend-select=surplus-none", "--ignore=AGL001", "--exclude=generated", "--exclude=old/*.py"),
    "--per-file-ignores=tests/*:AGL2,AGL902 legacy.py:saved-called",
]


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("pyproject.toml", TOML, []),
        ("pyproject.toml", TOML.replace("\n", "\r\n").encode("utf-8-sig"), []),
        ("setup.cfg", CFG, []),
        ("setup.cfg", CFG.replace("[", "[tool:").replace("\n", "\r\n").encode("utf-8-sig"), []),
        ("setup.cfg", "[flake8]\nignore = AGL\n", FLAGS),
    ],
)
def test_every_way_to_give_settings_agrees(flagged, name, content, flags):
    save(name, content), save("strict.py", SURPLUS), save("template.py", BROKEN), save("tests/strict.py", SURPLUS)
    for path in ("ops.py", "a/generated/b.py", "old/a.py", "new/old/a.py", "tests/unit/a.py", "pkg/legacy.py"):
        save(path)
    assert flagged(*flags) == ["new/old/a.py", "ops.py", "strict.py"]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("pyproject.toml", "[tool.autograd-lint]\nselct = []", "`selct`; did you mean `select`?"),
        ("pyproject.toml", "[tool.autograd-lint]\nignore = ['AGL10l']", "`AGL10l`"),
        ("pyproject.toml", "[tool.autograd-lint]\nignore = [101]", "`ignore` must be a list of strings"),
        ("pyproject.toml", "[tool.autograd-lint]\nper-file-ignores = {'a.py' = ['E501']}", "`E501`"),
        ("pyproject.toml", "[tool.autograd_lint]\nignore = []", "did you mean [tool.autograd-lint]?"),
        ("pyproject.toml", "[tool]\nautograd-lint = 1", "must be a table"),
        ("pyproject.toml", "[tool.autograd-lint]\nignore = AGL1\n", "line 2"),
        ("pyproject.toml", TOML.encode("utf-16"), "UTF-8"),
        ("setup.cfg", "[autograd-lint]\nextend_select = AGL9", "did you mean `extend-select`?"),
        ("setup.cfg", "[autograd-lint]\nper-file-ignores = AGL9", "PATTERN:RULE"),
        ("setup.cfg", "[autograd-lint]\nper-file-ignores = ops.py:", "names no rule"),
        ("setup.cfg", "[autograd-lint]\nignore", "line 2"),
        ("setup.cfg", '[autograd-lint]\nexclude = "gen"', "without quotes"),
        ("setup.cfg", "[autograd-lint]\nexclude = ['gen', 'old']", "without quotes"),
    ],
)
def test_a_mistake_is_an_error_that_names_it(command, name, content, said):
    save(name, content), save("ops.py")
    outcome = command()
    assert outcome.status == 2
    assert name in outcome.err
    assert said in outcome.err


def test_flags_are_laid_over_the_file(codes):
    save("pyproject.toml", "[tool.autograd-lint]\nselect = ['AGL9']\nignore = ['AGL204']")
    save("a.py"), save("b.py", SURPLUS)
    assert codes() == ["AGL902"]
    assert codes("--select=AGL2") == ["AGL204"]
    assert codes("--extend-select=AGL2") == ["AGL204", "AGL902"]
    assert codes("--ignore=AGL9") == []


def test_the_nearest_file_with_a_section_rules(flagged, monkeypatch):
    save("pyproject.toml", "[tool.autograd-lint]\nignore = ['AGL204']")
    save("setup.cfg", "[autograd-lint]\n")
    save("own/setup.cfg", "[autograd-lint]\n"), save("other/pyproject.toml", "{{ a template }}")
    save("a.py"), save("own/a.py"), save("other/a.py")
    assert flagged() == flagged("a.py", "own/a.py", "other/a.py") == ["own/a.py"]
    monkeypatch.chdir("own")
    assert flagged("../other") == []


def test_a_file_outside_any_project_gets_the_working_directorys_settings(monkeypatch):
    save("project/setup.cfg", "[autograd-lint]\nignore = AGL204\n")
    monkeypatch.chdir("project")
    assert "AGL204" not in load(Path("../elsewhere/a.py")).codes


@pytest.mark.parametrize(
    ("pattern", "path", "excluded"),
    [
        ("*_pb2.py", "a/b_pb2.py", True),
        ("build/", "src/build/a.py", True),
        ("./build", "src/build/a.py", False),
        ("./build", "build/a.py", True),
        ("src\\old", "src/old/a.py", True),
        ("**/tests/**", "tests/a.py", True),
        ("**/tests/**", "a/b/tests/c/d.py", True),
        ("src/**/a.py", "src/a.py", True),
        ("/vendor", "vendor/a.py", True),
        ("/vendor/", "src/vendor/a.py", False),
        ("/*/project/old", "old/a.py", True),
        ("src/*.py", "src/deep/a.py", True),
        ("project", "a.py", False),
        (".*", "a.py", False),
        ("test", "tests/a.py", False),
    ],
)
def test_patterns(tmp_path, pattern, path, excluded):
    root = tmp_path / "project"
    assert Settings().updated({"exclude": [pattern]}, str(root)).excludes(str(root / path)) == excluded


def test_a_named_path_is_checked_unless_exclusion_is_forced(flagged, codes):
    save("setup.cfg", "[autograd-lint]\nexclude = old, *_gen.py\n"), save("old/a.py"), save("old/b_gen.py")
    assert flagged() == []
    assert flagged("old") == flagged("old/a.py") == ["old/a.py"]
    assert flagged("--force-exclude", "old", "old/a.py") == []
    assert codes("--force-exclude", "--stdin-filename=old/a.py", stdin=BAD) == []


@pytest.mark.parametrize("name", ["pyproject.toml", "setup.cfg"])
def test_a_template_that_only_names_the_package_is_not_ours_to_judge(codes, name):
    save(f"template/{name}", '{% if lint %}\ndependencies = [\n  "autograd-lint",\n]\n{% endif %}\n')
    save("template/ops.py")
    assert codes() == ["AGL204"]
