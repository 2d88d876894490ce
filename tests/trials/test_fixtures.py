"""The programs in fixtures/, under `--verify`."""

import pytest
import torch
from fixture_files import FIXTURES
from programs import failure_of
from trials.support import watched

from autograd_lint.rules import RULES

# A fixture of another rule may break one of these in a way that is beside its point.
OWN = [fixture for fixture in FIXTURES if RULES[fixture.code].engines in ("V", "SV") or fixture.code == "AGL607"]


@pytest.mark.parametrize("fixture", OWN, ids=str)
def test_only_a_faulty_program_draws_its_rule(fixture):
    if "import triton" in fixture.script.read_text(encoding="utf-8"):
        pytest.importorskip("triton", "3")  # The interpreter of earlier ones needs a GPU.
    torch.manual_seed(0)
    codes = {finding.code for finding in watched(lambda: failure_of(fixture.script)).findings}
    assert codes == ({fixture.code} if fixture.is_bad else set())
