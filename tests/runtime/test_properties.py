"""Neither the layout of the source nor a shortcut of the debug mode changes a finding."""

import random
from dataclasses import replace
from functools import cache

import pytest
from programs import failure_of
from rules.test_properties_layout import with_breaks, with_broken_apply, with_docstrings, without_comments
from runtime.support import codes
from runtime.test_fixtures import BAD, LEGAL

from autograd_lint.runtime.checks import registry
from autograd_lint.runtime.selection import Selection
from autograd_lint.runtime.session import diagnose, watching
from autograd_lint.runtime.watch import Watch

pytestmark = pytest.mark.filterwarnings("ignore")

# Kernels and the compiler are slow, and would add nothing here.
PROGRAMS = [
    fixture
    for fixture in dict.fromkeys([*BAD, *LEGAL[::3]])
    if fixture.path.is_file() and not any(word in fixture.script.read_text("utf-8") for word in ("triton", "compile"))
]


@cache
def codes_of(script, selected):
    with watching(Watch(voice="silent"), Selection(flags={"select": list(selected)})) as watch:
        if error := failure_of(script):
            diagnose(error)
    return set(codes(watch))


@pytest.mark.parametrize("code", sorted({fixture.code for fixture in PROGRAMS}))
def test_findings_do_not_depend_on_layout(code, tmp_path):
    for fixture in (fixture for fixture in PROGRAMS if fixture.code == code):
        rng = random.Random(str(fixture))
        edit = rng.choice([without_comments, with_docstrings, with_breaks, with_breaks, with_broken_apply])
        copy = tmp_path / fixture.path.name
        copy.write_text(edit(fixture.script.read_text("utf-8"), rng, {}), "utf-8")
        assert codes_of(copy, fixture.selected) == codes_of(fixture.script, fixture.selected), (fixture, edit)


def test_findings_do_not_depend_on_what_checks_say_they_need(monkeypatch):
    expected = {str(fixture): codes_of(fixture.script, fixture.selected) for fixture in PROGRAMS}
    assert any(check.needs for check in registry.CHECKS)
    monkeypatch.setattr(registry, "CHECKS", [replace(check, needs=None) for check in registry.CHECKS])
    assert {str(fixture): codes_of.__wrapped__(fixture.script, fixture.selected) for fixture in PROGRAMS} == expected
