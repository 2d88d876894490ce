"""The programs in fixtures/, under the debug mode."""

import pytest
import torch
from fixture_files import FIXTURES, reports_legal_code
from programs import failure_of
from runtime.support import codes

from autograd_lint.rules import RULES
from autograd_lint.runtime.selection import Selection
from autograd_lint.runtime.session import diagnose, watching
from autograd_lint.runtime.watch import Watch

WATCHED = [fixture for fixture in FIXTURES if "\n# linter only\n" not in fixture.script.read_text(encoding="utf-8")]
RUNTIME_RULES = [code for code, rule in RULES.items() if "R" in rule.engines]
BAD = [fixture for fixture in WATCHED if fixture.is_bad and fixture.code in RUNTIME_RULES]
BAD = [fixture for fixture in BAD if not fixture.needs_verify]
# The debug mode names AGL408 only as the cause of a fault that it has seen, and a wrong value is none.
BAD = [fixture for fixture in BAD if (fixture.code, fixture.raises) != ("AGL408", "AssertionError")]
LEGAL = [fixture for fixture in WATCHED if not fixture.is_bad or reports_legal_code(fixture.code)]


def watched(fixture):
    with watching(Watch(voice="silent"), Selection(flags={"select": list(fixture.selected)})) as watch:
        if error := failure_of(fixture.script):
            diagnose(error)
    return watch, error


@pytest.mark.parametrize("fixture", LEGAL, ids=str)
def test_a_legal_program_is_left_alone(fixture):
    watch, error = watched(fixture)
    if error and failure_of(fixture.script):
        pytest.skip(f"it does not run on torch {torch.__version__}")
    assert (error, codes(watch)) == (None, [])


@pytest.mark.skipif(torch.__version__ < "2.13", reason="on older torch, some of them fail in another way")
@pytest.mark.parametrize("fixture", BAD, ids=str)
def test_a_fault_is_found_under_its_rule(fixture):
    watch, error = watched(fixture)
    if error is None and torch.__version__ >= "2.14":
        pytest.skip(f"torch {torch.__version__} gets it right")
    assert fixture.code in codes(watch)


def test_every_runtime_rule_has_a_faulty_program():
    assert sorted({fixture.code for fixture in BAD}) == RUNTIME_RULES
