import pytest
from cli.samples import BAD, BROKEN, FIXTURES, GOOD, SURPLUS, python, save
from flake8.api.legacy import get_style_guide
from flake8.main.options import JobsArgument

from autograd_lint import static


def test_command_and_plugin_agree_on_all_fixtures(command, flake8):
    # flake8 reports a syntax error itself, as E999, and calls no plugin.
    ours = command("--format=concise", "--extend-select=AGL9", "--ignore=AGL001", FIXTURES).out.splitlines()
    theirs = flake8("--isolated", "--select=AGL,AGL9", "--ignore=AGL001", FIXTURES).out.splitlines()
    assert len(ours) > 100
    assert sorted(ours) == sorted(theirs)


def test_unsaved_text_is_what_is_checked(flake8):
    save("ops.py", GOOD)
    assert flake8("--stdin-display-name=ops.py", "-", stdin=BAD).out.startswith("ops.py:13:21: AGL204 ")
    save("ops.py", BAD)
    assert flake8("--stdin-display-name=ops.py", "-", stdin=GOOD).status == 0


@pytest.mark.parametrize(
    ("flags", "reported"),
    [
        ([], False),
        (["--select=AGL"], False),
        (["--ignore=E501"], False),
        (["--select=A"], False),
        (["--select=AGL9"], True),
        (["--extend-select=AGL902"], True),
        (["--extend-select=AGL9", "--extend-ignore=AGL902"], False),
    ],
)
def test_strict_rules_are_off_unless_selected(flake8, flags, reported):
    save("ops.py", SURPLUS)
    assert ("AGL902" in flake8(*flags).out) == reported


def test_the_projects_settings_apply(flake8):
    save("setup.cfg", "[autograd-lint]\nextend-select = AGL9\nexclude = old\nper-file-ignores = b.py:AGL204\n")
    save("a.py", SURPLUS), save("b.py"), save("old/c.py")
    assert flake8("--format=%(code)s").out.split() == ["AGL902"]
    assert flake8("--format=%(code)s", "old/c.py").out.split() == ["AGL204"]
    assert flake8("--format=%(code)s", "old").out.split() == ["AGL204"]


def test_bad_settings_are_reported_and_cost_no_finding(flake8):
    save("pyproject.toml", "[tool.autograd-lint]\nselct = []"), save("ops.py")
    complaint, finding = flake8().out.splitlines()
    assert "AGL001" in complaint
    assert "`selct`" in complaint
    assert "AGL204" in finding


def test_a_fault_in_the_plugin_costs_no_other_plugins_findings(flake8, monkeypatch):
    save("ops.py", "import os\n" + BAD)
    monkeypatch.setattr(static.Project, "check", lambda *arguments: 1 / 0)
    assert sorted(flake8("--format=%(code)s").out.split()) == ["AGL002", "F401"]


def test_a_later_run_in_one_process_sees_changed_files(flake8):
    save("ops.py", GOOD), save("use.py", "from ops import Exp\n\nExp.apply(1, 2)\n")
    assert "AGL305" in flake8("use.py").out
    save("ops.py", GOOD.replace("ctx, x", "ctx, x, y").replace("grad * result", "grad * result, None"))
    assert "AGL305" not in flake8("use.py").out


@pytest.mark.parametrize("entry", ["flake8.main.cli", "autograd_lint.cli"])
@pytest.mark.parametrize(("source", "loaded"), [("x = 1\n", []), (BAD, ["libcst"])])
def test_heavy_imports_wait_for_autograd_code(entry, source, loaded):
    save("ops.py", source)
    script = f"import sys, {entry}; {entry}.main(['ops.py']); print(sorted({{'libcst', 'torch'}} & set(sys.modules)))"
    assert python("-c", script).stdout.decode().splitlines()[-1] == str(loaded)


def test_it_works_in_flake8s_worker_processes():
    save("a.py"), save("b.py")
    assert python("-m", "flake8", "--jobs=2", "--format=%(code)s").stdout.split() == [b"AGL204", b"AGL204"]


@pytest.mark.parametrize(
    ("flags", "reported"),
    [
        (["--select=AGL"], ["E999"]),
        (["--select=F", "--extend-select=AGL2"], ["E999"]),
        (["--select=AGL", "--extend-ignore=E9"], []),
        (["--select=AGL", "--ignore=AGL001"], []),
        (["--select=F"], []),
    ],
)
def test_selecting_our_rules_keeps_syntax_errors(flake8, flags, reported):
    save("ops.py", BROKEN)
    assert flake8("--format=%(code)s", *flags).out.split() == reported


def test_a_style_guide_can_be_used_again_and_without_paths(capsysbinary):
    def reported():
        guide.check_files()
        return capsysbinary.readouterr().out.decode().split()

    save("ops.py", GOOD), save("use.py", "from ops import Exp\n\nExp.apply(1, 2)\n")
    guide = get_style_guide(select=["AGL"], format="%(code)s", jobs=JobsArgument("1"))
    assert reported() == ["AGL305"]
    save("ops.py", GOOD.replace("ctx, x", "ctx, x, y").replace("grad * result", "grad * result, None"))
    assert "AGL305" not in reported()
