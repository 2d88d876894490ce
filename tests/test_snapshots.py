"""What users read: the findings of each rule's fixtures, as each engine shows them.

`UPDATE_SNAPSHOTS=1 pytest tests/test_snapshots.py` writes the snapshots anew. Read the diff as a user would.
"""

import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from fixture_files import FIXTURES, ROOT, Fixture
from programs import failure_of

import autograd_lint
from autograd_lint import cli
from autograd_lint.evidence.diagnosis import render
from autograd_lint.rules import RULES

SNAPSHOTS = Path(__file__).parent / "snapshots"


@pytest.fixture(params=RULES)
def code(request, tmp_path, monkeypatch):
    """A rule's code. The working directory is a copy of its fixtures, in which it is selected."""
    shutil.copytree(ROOT / request.param, tmp_path, dirs_exist_ok=True)
    (tmp_path / "setup.cfg").write_text(f"[autograd-lint]\nextend-select = {request.param}\n")
    monkeypatch.chdir(tmp_path)
    return request.param


def assert_snapshot(name, blocks):
    text = "\n\n".join(blocks).replace(str(Path.cwd()) + os.sep, "")
    text = re.sub(r"\S*site-packages/(\S+?):\d+", r"\1", re.sub(r"0x[0-9a-f]{6,}", "0x...", text))
    text = re.sub(r"-[0-9a-f]{8}\.py", "-....py", text)
    assert "bug in autograd_lint" not in text
    file = SNAPSHOTS / f"{name}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        file.unlink(missing_ok=True)
        if text:
            file.write_text(text + "\n", encoding="utf-8")
    stored = file.read_text(encoding="utf-8") if file.exists() else ""
    assert text == stored.removesuffix("\n"), "if this is meant: UPDATE_SNAPSHOTS=1 pytest tests/test_snapshots.py"


def test_the_linter(code, capsys):
    cli.main(["--format=json"])
    severities = [finding["severity"] for finding in json.loads(capsys.readouterr().out)]
    cli.main([])
    *blocks, _summary = capsys.readouterr().out.split("\n\n")
    assert_snapshot(f"{code}-linter", map(": ".join, zip(severities, blocks, strict=True)))


@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="findings quote torch, whose words change")
def test_the_debug_mode(code):
    blocks = []
    for original in FIXTURES:
        if original.code != code or not original.is_bad:
            continue
        torch.manual_seed(0)
        verify = "V" in RULES[code].engines
        with suppress(Exception), autograd_lint.debug(verify) as watch:
            if error := failure_of(Fixture(Path.cwd() / original.path.name).script):
                raise error
        assert not watch.faults
        for finding in watch.findings:
            # The last digits of a finite difference depend on the processor.
            shown = re.sub(r"\d\.\d+(e-?\d+)?", "#", render(finding)) if verify else render(finding)
            blocks.append(f"{finding.severity}: {shown}")
    assert_snapshot(f"{code}-debug-mode", blocks)


def test_every_snapshot_has_its_rule():
    assert {file.name.partition("-")[0] for file in SNAPSHOTS.iterdir()} <= set(RULES)
