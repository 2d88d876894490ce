"""The last lines of a run say each thing once, and what to do next."""

from autograd_lint.runtime.run_data import CheckScope, FunctionStats, RunData
from autograd_lint.verdicts import Status, Verdict


def run_of(scope, verdict):
    return RunData(functions={name: FunctionStats(name, "ops.py", 1, scope, 1, 1, verdict=verdict) for name in "AB"})


def test_the_functions_of_installed_libraries_share_one_line():
    data = run_of(CheckScope.ERRORS, Verdict(Status.NOT_CHECKED, "it belongs to an installed library"))
    assert data.closing_verdicts("--", ()) == [
        "`A` and `B`: not checked: they belong to installed libraries; --libraries checks them"
    ]
    assert "--libraries" not in data.last_line("", "--", is_verifying=True)


def test_a_verdict_that_was_told_is_not_repeated():
    data = run_of(CheckScope.ALL, Verdict(Status.VERIFIED, "(1 trial)"))
    assert data.closing_verdicts("--", {"A"}) == ["B: verified (1 trial)"]


def test_the_last_line_names_the_option_that_checks_more():
    for scope, option in ((CheckScope.ALL, "verify"), (CheckScope.ERRORS, "libraries")):
        assert f"Next: --autograd-lint-{option} " in run_of(scope, None).last_line(
            "", "--autograd-lint-", is_verifying=False
        )
