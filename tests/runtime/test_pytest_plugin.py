"""`pytest --autograd-lint`."""

import json
import re
import runpy
import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch
from runtime.support import needs_torch, python

from autograd_lint import pytest_plugin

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
        (tmp_path / "pyproject.toml").write_text(f"[tool.pytest.ini_options]\nminversion = '6'\n{settings}")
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
        "import unittest\nclass T(unittest.TestCase):\n    def test_keyword(self):\n"
        "        with self.subTest(): Shift.apply(leaf(), wrong=1)\n",
        "def test_keyword():\n    try: Shift.apply(leaf(), wrong=1)\n"
        "    except Exception as error: raise KeyError from error\n",
        "Shift.apply(leaf(), wrong=1)\n",
    ],
    ids=["test", "fixture", "unittest", "subtest", "cause", "collection"],
)
def test_an_error_is_diagnosed_as_it_leaves(session, test):
    status, output = session(test, "--autograd-lint")
    assert status == session(test)[0] != 0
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


def test_a_test_gets_the_very_exception_and_no_warning(session):
    test = """
import pytest, warnings
class Picky(Shift):
    @staticmethod
    def forward(ctx, x): raise ValueError("x must be 2-D")
def test_own_error():
    with pytest.raises(ValueError, match="^x must be 2-D$"): Picky.apply(leaf())
def test_torchs_error():
    with pytest.raises(TypeError) as caught: Shift.apply(leaf())
    assert (caught.type, vars(caught.value), caught.value.__cause__) == (TypeError, {}, None)
def test_no_warning():
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        Shift.apply(leaf(), leaf()).sum().backward()
    assert not seen
"""
    status, output = session(test, "--autograd-lint")
    assert status == 0, output
    assert "1 error, 1 warning." in output


def test_an_error_that_is_no_finding_is_traced_to_its_call(session):
    _, output = session("def test_it():\n    Shift.apply(leaf(), torch.ones(2))\n", "--autograd-lint")
    assert "autograd_lint: raised in Shift.forward; apply was called at test_ops.py:14" in output


def test_fail_fails_every_rerun(session):
    pytest.importorskip("pytest_rerunfailures")
    status, output = session(HAZARD.format("it"), "--autograd-lint-fail", "--reruns", "1")
    assert status == 1
    assert "1 failed, 1 rerun" in output


@pytest.mark.parametrize(
    ("mark", "ending", "status", "words"),
    [
        ("xfail(strict=True)", "pass", 1, "[XPASS(strict)]"),
        ("xfail", "pass", 1, "1 failed"),
        ("xfail", "assert False", 0, "1 xfailed"),
        ("filterwarnings('default')", "pytest.skip()", 1, "1 skipped"),
    ],
)
def test_fail_keeps_the_meaning_of_marks(session, mark, ending, status, words):
    test = f"import pytest\n@pytest.mark.{mark}\n{HAZARD.format('it')}    {ending}\n"
    result, output = session(test, "--autograd-lint-fail")
    assert result == status
    assert words in output


def running(path, source=OPS):
    """A test that draws the hazard from a copy of the Function in another file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source)
    return f"import runpy\nShift = runpy.run_path({str(path)!r})['Shift']\n" + HAZARD.format("it")


@pytest.mark.parametrize("layout", ["", "src", "packages/kernels/python"])
def test_the_project_is_the_users_own_even_where_it_is_installed(session, tmp_path, layout):
    site = tmp_path / ".tox/py/lib/site-packages"
    test = running(site / "kernels/ops.py")
    status, output = session(test, "--autograd-lint-fail")
    assert status == 0
    assert "Watched 1 Function (1 in installed libraries, so checked only for errors)" in output
    running(tmp_path / layout / "kernels/ops.py")
    if layout.startswith("packages"):
        (record := site / "kernels-1.dist-info/direct_url.json").parent.mkdir()
        record.write_text(json.dumps({"url": (tmp_path / "packages/kernels").as_uri()}))
    assert session(test, "--autograd-lint-fail")[0] == 1
    ignored = f"[tool.autograd-lint.per-file-ignores]\n'./{Path(layout, 'kernels').as_posix()}' = ['AGL112']\n"
    assert session(test, "--autograd-lint-fail", settings=ignored)[0] == 0


def test_each_file_gets_the_nearest_settings(session, tmp_path):
    test = running(tmp_path / "legacy/ops.py")
    (settings := tmp_path / "legacy/setup.cfg").write_text("[autograd-lint]\nignore = AGL112\n")
    assert session(test, "--autograd-lint-fail")[0] == 0
    settings.write_text("[autograd-lint]\n")
    assert session(test, "--autograd-lint-fail", settings="[tool.autograd-lint]\nignore = ['AGL112']\n")[0] == 1


@pytest.mark.parametrize(
    ("header", "settings"), [("# flake8: noqa\n", ""), ("", "[tool.autograd-lint]\nexclude = ['vendor']\n")]
)
def test_what_is_silenced_as_a_whole_is_not_called_clean(session, tmp_path, header, settings):
    _, output = session(running(tmp_path / "vendor/ops.py", header + OPS), "--autograd-lint", settings=settings)
    assert "Watched 1 Function (1 excluded or silenced, so not checked) in 1 call: no findings." in output


@pytest.mark.parametrize(("comment", "status"), [("# noqa", 1), ("# noqa: E501", 1), ("# noqa: AGL112", 0)])
def test_at_the_call_only_a_comment_that_names_the_rule_silences_it(session, comment, status):
    assert session(f"{HAZARD.format('it').rstrip()}  {comment}\n", "--autograd-lint-fail")[0] == status


def test_it_loads_on_a_pytest_that_exports_no_types(monkeypatch):
    """As pytest 6 does not."""
    (old := ModuleType("pytest")).hookimpl = pytest.hookimpl
    monkeypatch.setitem(sys.modules, "pytest", old)
    assert "pytest_addoption" in runpy.run_path(pytest_plugin.__file__)


PROJECT = """
class Base(torch.autograd.Function):
    @staticmethod
    def backward(ctx, grad): return grad * 2
class Double(Base):
    @staticmethod
    def forward(ctx, x): return x * 2
class Twin(Double): pass
class Wrong(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x): return x * x
    @staticmethod
    def backward(ctx, grad): return grad * 7
class Inference(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x): return x.round()
def test_double(): Double.apply(leaf()).sum().backward()
def test_wrong(): Wrong.apply(leaf()).sum().backward()
def test_forward_only(): Shift.apply(leaf(), 1)
"""


def rows(output):
    return {cells[0]: cells[2:] for line in output.splitlines() if len(cells := re.split("  +", line)) > 3}


def test_coverage_lists_what_ran_of_each_function(session):
    status, output = session(PROJECT, "--autograd-lint-coverage")
    assert rows(output) == {
        "Function": ["forward", "backward"],
        "Shift": ["ran", "never"],
        "Base": ["ran", "ran"],
        "Double": ["ran", "ran"],
        "Twin": ["never", "never"],
        "Wrong": ["ran", "ran"],
        "Inference": ["never", "has none"],
    }
    assert status == 0
    assert "backward ran in 3 of 5 Functions (60%)." in output


def test_the_gate_is_on_backward_or_on_the_trials(session):
    assert session(PROJECT, "--autograd-lint-fail-under", "60")[0] == 0
    status, output = session(PROJECT, "--autograd-lint-fail-under", "60.1")
    assert status == 1
    assert "FAILED --autograd-lint-fail-under: the share is below 60.1%" in output
    tests = PROJECT.replace("Shift.apply(leaf(), 1)", "Shift.apply(leaf().detach(), 1)")
    status, output = session(tests, "--autograd-lint-fail-under", "60", "--autograd-lint-verify")
    assert status == 1
    assert "2 of 5 Functions (40%) passed every trial that can apply." in output
    assert [rows(output)[name][-1] for name in ("Double", "Wrong", "Twin")] == ["verified", "wrong", "not checked"]
    assert session(PROJECT, "--autograd-lint-fail-under", "101")[0] == pytest.ExitCode.USAGE_ERROR


def test_a_project_in_which_nothing_is_found_does_not_pass_the_gate(session):
    settings = "[tool.autograd-lint]\nexclude = ['test_ops.py']\n"
    assert session(CLEAN, "--autograd-lint-fail-under", "1", settings=settings)[0] == 1


@pytest.mark.skipif(not hasattr(torch.library, "custom_op"), reason="needs custom_op")
def test_coverage_knows_an_operator_and_an_installed_copy(session, tmp_path):
    running(tmp_path / "src/kernels/ops.py")
    (tmp_path / "src/kernels/broken.py").write_text("class F(torch.autograd.Function:\n")
    test = running(tmp_path / ".tox/site-packages/kernels/ops.py") + (
        "@torch.library.custom_op('covered::twice', mutates_args=())\n"
        "def twice(x: torch.Tensor) -> torch.Tensor: return x * 2\n"
        "def twice_backward(ctx, grad): return grad * 2\n"
        "twice.register_autograd(twice_backward)\n"
        "def test_twice(): twice(leaf()).sum().backward()\n"
    )
    _, output = session(test, "--autograd-lint-coverage")
    assert re.search(r"Shift +src/kernels/ops.py:3 +ran +ran", output)
    assert rows(output)["twice"] == ["ran", "ran"]
    assert "src/kernels/broken.py could not be read, and is not counted" in output


def test_verdicts_never_replace_another_file(session, tmp_path):
    status, output = session(CLEAN, "--autograd-lint-verdicts", "pyproject.toml")
    assert status == pytest.ExitCode.USAGE_ERROR
    assert "pyproject.toml is not a file of verdicts" in output


def test_the_workers_of_xdist_add_up(tmp_path):
    pytest.importorskip("xdist")
    (tmp_path / "test_ops.py").write_text(OPS + PROJECT + HAZARD.format("first") + HAZARD.format("second"))
    flags = ["--autograd-lint-verify", "--autograd-lint-fail-under=100", "--autograd-lint-verdicts=verdicts.json"]
    result = python("-m", "pytest", "-n", "2", *flags, cwd=tmp_path)
    assert result.returncode == 1
    assert "5 passed" in result.stdout
    assert "Watched 3 Functions in 5 calls" in result.stdout
    assert {"  test: test_ops.py::test_first", "  test: test_ops.py::test_second"} <= set(result.stdout.splitlines())
    verdicts = {entry["name"]: entry for entry in json.loads((tmp_path / "verdicts.json").read_text())}
    assert (verdicts["Shift"]["forward_calls"], verdicts["Shift"]["backward_calls"]) == (3, 2)
    assert [verdicts[name]["status"] for name in ("Double", "Wrong", "Twin")] == ["verified", "wrong", "not checked"]


@pytest.mark.filterwarnings("ignore")
def test_a_compiled_function_is_named_and_eager_checks_it(session):
    # Older versions call apply from the graph.
    needs_torch("2.3")
    test = "compiled = torch.compile(lambda x, y: Shift.apply(x, y), backend='eager')\n"
    test += "def test_it(): compiled(leaf(), leaf()).sum().backward()\n"
    _, output = session(test, "--autograd-lint-coverage")
    assert "Shift: not checked: torch.compile inlined it; --autograd-lint-eager checks it" in output
    assert rows(output)["Shift"] == ["compiled", "compiled"]
    assert "Watched 1 Function in 1 call: 1 warning." in session(test, "--autograd-lint-eager")[1]
    assert "(1 inlined by torch.compile, so not checked)" in session(test, "--autograd-lint")[1]


def test_a_process_that_a_test_starts_counts(session):
    test = (
        "import multiprocessing\ndef work(): Shift.apply(leaf(), leaf())\ndef test_it():\n"
        "    (child := multiprocessing.get_context('fork').Process(target=work)).start()\n    child.join()\n"
    )
    assert rows(session(test, "--autograd-lint-coverage")[1])["Shift"] == ["ran", "never"]


def test_coverage_counts_only_what_was_seen(tmp_path):
    files = {
        "base.py": "import torch\nclass Base(torch.autograd.Function):\n"
        "    forward = staticmethod(lambda ctx, x: -x)\n"
        "    @staticmethod\n    def backward(ctx, grad):\n        return -grad\n",
        "used.py": "from base import Base\nclass Op(Base):\n    @staticmethod\n    def forward(ctx, x): return -x\n",
        "unused.py": "from base import Base\nclass Op(Base):\n    @staticmethod\n    def forward(ctx, x): return -x\n",
        "broken.py": "import torch\nclass Old(torch.autograd.Function):\n    print 'old'\n",
        "test_ops.py": "import torch, autograd_lint, used\n"
        "def test():\n    autograd_lint.verify(used.Op, torch.randn(3, requires_grad=True))\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    flags = ["--autograd-lint-verify", "--autograd-lint-fail-under=1", "--autograd-lint-verdicts=verdicts.json"]
    result = python("-m", "pytest", *flags, cwd=tmp_path)
    statuses = {Path(one["path"]).stem: one["status"] for one in json.loads((tmp_path / "verdicts.json").read_text())}
    assert statuses == {"base": "verified", "used": "verified", "unused": "not checked"}
    assert result.returncode == 1
    assert "fail-under: a file could not be read" in result.stdout
