"""The baseline under `run` and pytest."""

import json
import linecache
import sys
from pathlib import Path

import pytest
from cli.samples import save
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

class Blend(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        return 2 * x + 3 * y
    @staticmethod
    def backward(ctx, grad):
        for_y = grad * 3
        return grad, for_y

def leaf():
    return torch.rand(3, requires_grad=True)

def test_shift():
    Shift.apply(leaf(), leaf()).sum().backward()

def test_blend():
    Blend.apply(leaf(), leaf()).sum().backward()
"""
WRITE, GATE = "--autograd-lint-write-baseline=known.json", "--autograd-lint-fail"


def entries():
    return [
        (one["code"], one["engine"], one["seen_in"]) for one in json.loads(Path("known.json").read_text())["findings"]
    ]


@pytest.fixture
def session(capsys):
    def run(source, *flags):
        save("pyproject.toml", '[tool.pytest.ini_options]\n[tool.autograd-lint]\nbaseline = "known.json"\n')
        save("test_ops.py", source)
        linecache.clearcache()
        try:
            status = pytest.main(["--import-mode=importlib", "--capture=sys", "-p", "no:cacheprovider", *flags])
        finally:
            sys.modules.pop("test_ops", None)
        return status, "".join(capsys.readouterr())

    return run


def test_pytest_passes_known_findings_and_says_which_are_gone(session):
    assert session(OPS, GATE)[0] == pytest.ExitCode.USAGE_ERROR
    assert session(OPS, GATE, WRITE)[0] == 0
    assert entries() == [("AGL112", "debug mode", "test_ops.py::test_shift")]
    status, output = session("\n" + OPS, GATE)
    assert (status, "no new findings, 1 in the baseline" in output, "AGL112" in output) == (0, True, False)
    assert session(OPS + OPS.replace("Shift", "Other").replace("test_", "test_other_"), GATE)[0] == 1
    mended = OPS.replace("Shift.apply(leaf(), leaf())", "Shift.apply(leaf(), 1)")
    assert "gone" not in session(mended, GATE, "-k", "blend")[1]
    assert "1 entry of the baseline is gone" in session(mended, GATE)[1]
    session(mended, WRITE)
    assert entries() == []


def test_run_keeps_what_it_did_not_look_for_and_fails_on_another_gradient():
    def run(source, *flags):
        save("train.py", f"{source}test_shift()\ntest_blend()\n")
        return python("-m", "autograd_lint", "run", "--fail", *flags, "train.py", cwd=".")

    assert run(OPS, "--verify", "--write-baseline", "known.json").returncode == 0
    both = [("AGL601", "trials", "train.py"), ("AGL112", "debug mode", "train.py")]
    assert entries() == both
    assert run(OPS, "--write-baseline", "known.json").returncode == 0
    assert entries() == both
    result = run("\n" + OPS.replace("grad * 3", "grad * 4"), "--verify", "--baseline", "known.json")
    assert result.returncode == 1
    assert "1 warning, 2 in the baseline" in result.stderr
    assert ("`y`" in result.stderr, "`x`" in result.stderr) == (True, False)


def test_the_workers_of_xdist_send_their_entries():
    pytest.importorskip("xdist")
    save("test_ops.py", OPS)
    assert python("-m", "pytest", "-n", "1", GATE, WRITE, cwd=".").returncode == 0
    assert entries() == [("AGL112", "debug mode", "test_ops.py::test_shift")]


def test_a_worker_that_is_lost_after_its_tests_fails_the_gate():
    pytest.importorskip("xdist")
    save("test_ops.py", OPS.replace("test_shift", "shift"))
    save(
        "conftest.py",
        "import os\ndef pytest_sessionfinish():\n    'PYTEST_XDIST_WORKER' in os.environ and os._exit(1)\n",
    )
    result = python("-m", "pytest", "-n", "1", "--max-worker-restart=0", GATE, cwd=".")
    assert (result.returncode, "a worker's findings are missing" in result.stdout) == (1, True)


def test_a_known_finding_of_verify_excuses_nothing_else(session):
    source = OPS.partition("def test_shift")[0] + (
        "from autograd_lint import verify\n"
        "def test_right():\n    verify(Blend, (torch.rand(3), leaf()))\n"
        "def test_wrong():\n    pass\n    verify(Blend, (leaf(), leaf()))\n"
    )
    status, output = session(source, GATE, WRITE, "--autograd-lint-verify")
    assert (status, "Blend: wrong" in output, "Blend: verified" in output) == (0, True, False)
    status, output = session(source.replace("pass", "Shift.apply(leaf(), leaf()).sum().backward()"), GATE)
    assert (status, "AGL112" in output) == (1, True)


def test_subclasses_that_share_a_faulty_line_get_an_entry_each(session):
    source = """\
import pytest, torch
from autograd_lint import verify

class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.y = x.exp()
        return ctx.y
    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.y

class Other(Exp): ...

@pytest.mark.parametrize("function", [Exp, Other])
def test_it(function):
    verify(function, (torch.rand(3, requires_grad=True),))
"""
    session(source, WRITE)
    assert (len(entries()), session(source, GATE)[0]) == (2, 0)
