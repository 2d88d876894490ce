"""The commands of "Adopting it in a library" lead to a green gate, which a planted fault turns red."""

import linecache
import re
import shlex
import sys
import textwrap
from pathlib import Path

import pytest
from runtime.support import python

from autograd_lint import cli

GUIDE = (Path(__file__).parents[1] / "docs" / "guides" / "adopting.md").read_text(encoding="utf-8")
OPS = """\
import torch

class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, beta):
        ctx.save_for_backward(x)
        ctx.beta = beta
        return x * (beta * x).sigmoid()
    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        share = (ctx.beta * x).sigmoid()
        return grad * share * (1 + x * (1 - share)), None

class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        ctx.step = (x > 0).to(x.dtype)
        return ctx.step
    @staticmethod
    def backward(ctx, grad):
        smooth = (4 * ctx.saved_tensors[0]).sigmoid()
        return grad * 4 * smooth * (1 - smooth)
"""


def forget_the_library():
    linecache.clearcache()
    for name in [name for name in sys.modules if name.startswith(("mylib", "test_autograd", "conftest"))]:
        del sys.modules[name]


def status_of(command):
    program, *arguments = shlex.split(command)
    if program == "python":
        try:
            return pytest.main([*arguments[2:], "--capture=sys", "-p", "no:cacheprovider"])
        finally:
            forget_the_library()
    if arguments[:1] == ["run"]:
        return python("-m", "autograd_lint", *arguments, cwd=".").returncode
    return cli.main(arguments)


def test_the_guide(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    Path("mylib").mkdir()
    Path("mylib/__init__.py").touch()
    Path("mylib/ops.py").write_text(OPS)
    for language, block in re.findall(r"```(\w+)\n(.*?)```", GUIDE, re.DOTALL):
        if language == "sh":
            gate = block.splitlines()
            assert list(map(status_of, gate)) == [0] * len(gate), capsys.readouterr().out
        elif block.startswith("# "):
            Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
        else:
            assert textwrap.dedent(block) in Path("tests/test_autograd.py").read_text()
    assert '"code": "AGL601"' in Path("autograd-baseline.json").read_text()
    assert "Heat map" in Path("autograd-report.html").read_text("utf-8")
    Path("mylib/ops.py").write_text(OPS.replace("grad * 4", "grad * 2"))
    assert status_of(f"{gate[-1]} -k spike") == 1
    assert "0.5 times the reference's" in capsys.readouterr().out
