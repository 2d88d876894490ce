"""The script of a finding fails while the fault exists, and passes once the user's files are mended."""

import json
import os
from pathlib import Path

import pytest
from runtime.support import python
from trials.support import function, randn, trained, watched

import autograd_lint
from autograd_lint.trials.reproduction import saving

OPS = """\
import torch
SLOPE = 3
class {name}(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x
    @staticmethod
    def backward(ctx, grad):
        return SLOPE * grad * ctx.saved_tensors[0]
"""
TRAINING = """\
import ops
open("log", "a").write("trained")
ops.Imported.apply(Local.apply(torch.randn(4, requires_grad=True))).sum().backward()
"""


def test_scripts_for_a_module_and_for_the_program_itself(tmp_path):
    (ops := tmp_path / "ops.py").write_text(OPS.format(name="Imported") + "open('log', 'w').close()\n")
    (train := tmp_path / "train.py").write_text(OPS.format(name="Local") + TRAINING)
    python("-m", "autograd_lint", "run", "--verify", "--report", "found.json", train, cwd=tmp_path, MY_TOKEN="s3cr3t")
    local, imported = (Path(found["reproduce"]) for found in json.loads((tmp_path / "found.json").read_text()))
    assert local.parent == tmp_path / ".autograd_lint_cache" / "reproduce"
    assert not any(b"s3cr3t" in path.read_bytes() for path in local.parent.iterdir())
    for script in (local, imported):
        result = python(script, cwd=tmp_path.parent)
        assert result.returncode == 1
        assert "AGL601 the gradient for `x` is off by a constant factor" in result.stderr
    ops.write_text(ops.read_text().replace("SLOPE = 3", "SLOPE = 2"))
    train.write_text("import math\n" + train.read_text().replace("SLOPE * grad", "math.sqrt(4) * grad"))
    assert [python(script, cwd=tmp_path).returncode for script in (local, imported)] == [0, 0]
    assert (tmp_path / "log").read_text() == "trained"


def test_verify_names_its_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(autograd_lint.AutogradError, match=r"reproduce: python \.autograd_lint_cache") as raised:
        autograd_lint.verify(function(lambda x: -x, lambda g, x: g), trained(randn(3)))
    assert os.path.isfile(raised.value.findings[0].reproduce)


def test_large_inputs_are_replaced_by_like_ones_and_old_scripts_go(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(saving, "MOST_BYTES", 2**17)
    monkeypatch.setattr(saving, "MOST_SCRIPTS", 1)
    op = function(lambda x: -x, lambda g, x: g)
    for rows in (1, 300):
        (found,) = watched(lambda rows=rows: op.apply(trained(randn(rows, 300))).sum().backward()).findings
    script = Path(found.reproduce)
    assert sorted(script.parent.iterdir()) == [script, script.with_suffix(".record")]
    assert script.with_suffix(".record").stat().st_size < 2**18
