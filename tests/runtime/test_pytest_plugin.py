"""`pytest --autograd-lint`."""

import sys

import pytest
from runtime.support import python

OPS = """\
import torch

class Shift(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bias):
        return x + bias
    @staticmethod
    def backward(ctx, grad):
        return grad, None

def leaf():
    return torch.ones(3, requires_grad=True)
"""
HAZARD = "def test_{}():\n    Shift.apply(leaf(), leaf()).sum().backward()\n"
CLEAN = "def test_clean():\n    Shift.apply(leaf(), 1).sum().backward()\n"


@pytest.fixture
def session(tmp_path, monkeypatch, capsys):
    """Run pytest on some tests, in this process so that torch is not imported again."""
    monkeypatch.chdir(tmp_path)

    def run(tests, *flags, settings=""):
        (tmp_path / "pyproject.toml").write_text(f"[tool.pytest.ini_options]\nminversion = '7'\n{settings}")
        (tmp_path / "test_ops.py").write_text(OPS + tests)
        try:
            status = pytest.main(["--import-mode=importlib", "--capture=sys", "-p", "no:cacheprovider", *flags])
        finally:
            sys.modules.pop("test_ops", None)
        return status, "".join(capsys.readouterr())

    return run


def test_without_the_flag_nothing_is_loaded_or_said(tmp_path):
    (tmp_path / "test_inert.py").write_text(
        "import sys\ndef test_inert():\n    assert 'autograd_lint.pytest_plugin' in sys.modules\n"
        "    assert not {'torch', 'libcst', 'autograd_lint.runtime'} & set(sys.modules)\n"
    )
    result = python("-m", "pytest", "-q", cwd=tmp_path)
    assert result.returncode == 0, result.stdout
    assert "Watched" not in result.stdout


def test_torch_that_a_test_module_imports_is_watched(tmp_path):
    (tmp_path / "test_ops.py").write_text(OPS + CLEAN)
    result = python("-m", "pytest", "--autograd-lint", cwd=tmp_path)
    assert "Watched 1 Function in 1 call: no findings." in result.stdout


def test_a_hazard_is_listed_once_with_its_tests_and_fails_none(session):
    tests = HAZARD.format("first") + CLEAN + HAZARD.format("second")
    status, output = session(tests, "--autograd-lint", "-W", "error::autograd_lint.AutogradWarning")
    assert status == 0
    assert output.count("AGL112 Shift.backward returns None for `bias`") == 1
    assert "  test: test_ops.py::test_first\n  test: test_ops.py::test_second\n" in output
    assert "Watched 1 Function in 3 calls: 1 warning." in output


def test_fail_fails_just_the_tests_that_draw_one(session):
    status, output = session(HAZARD.format("first") + CLEAN + HAZARD.format("second"), "--autograd-lint-fail")
    assert status == 1
    assert "2 failed, 1 passed" in output


def test_fail_counts_a_hazard_outside_any_test(session):
    status, output = session("Shift.apply(leaf(), leaf()).sum().backward()\n" + CLEAN, "--autograd-lint-fail")
    assert status == 1
    assert "test: outside any test" in output


@pytest.mark.parametrize(
    "test",
    [
        "def test_keyword():\n    Shift.apply(leaf(), wrong=1)\n",
        "import pytest\n@pytest.fixture\ndef y():\n    Shift.apply(leaf(), wrong=1)\ndef test_keyword(y): pass\n",
        "import unittest\nclass T(unittest.TestCase):\n    def test_keyword(self): Shift.apply(leaf(), wrong=1)\n",
    ],
    ids=["test", "fixture", "unittest"],
)
def test_an_error_is_diagnosed_as_it_leaves(session, test):
    status, output = session(test, "--autograd-lint")
    assert status == 1
    assert "AutogradError: AGL307 Shift.apply" in output


def test_an_expected_error_fails_nothing(session):
    test = (
        "import pytest\ndef test_count():\n    with pytest.raises(TypeError, match='missing 1'): Shift.apply(leaf())\n"
    )
    status, output = session(test, "--autograd-lint-fail")
    assert status == 0
    assert "AGL305" in output


def test_verify_gives_a_verdict(session):
    _, output = session(CLEAN, "--autograd-lint-verify")
    assert "\nShift: " in output


def test_libraries_are_heard_only_with_their_flag(session, tmp_path):
    (library := tmp_path / "site-packages" / "library.py").parent.mkdir()
    library.write_text(OPS + HAZARD.format("it"))
    test = f"import runpy\ndef test_library():\n    runpy.run_path({str(library)!r})['test_it']()\n"
    assert "AGL112" not in session(test, "--autograd-lint")[1]
    assert "AGL112" in session(test, "--autograd-lint-libraries")[1]


def test_a_wrong_setting_is_a_usage_error(session):
    status, output = session(CLEAN, "--autograd-lint", settings="[tool.autograd-lint]\nignore = ['AGL999']\n")
    assert status == pytest.ExitCode.USAGE_ERROR
    assert "unknown rule `AGL999`" in output
