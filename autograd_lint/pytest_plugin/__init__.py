"""`pytest --autograd-lint`. Without a flag it adds its options, and does nothing else, on any version of pytest."""

from __future__ import annotations

from argparse import ArgumentTypeError

import pytest

_SWITCHES = {
    "--autograd-lint": "watch every custom autograd Function, and list the findings with their tests",
    "--autograd-lint-fail": "the same, and a test that draws a warning fails",
    "--autograd-lint-verify": "the same, and put each Function through the trials after the last test",
    "--autograd-lint-explore": "the same as -verify, and search for other calls that show a fault",
    "--autograd-lint-libraries": "the same, and also warn of silent hazards in installed libraries",
    "--autograd-lint-eager": "the same, and run compiled code eagerly, so that its Functions are seen",
    "--autograd-lint-interpret": "the same, and run tests for CUDA on the CPU, with Triton's interpreter",
    "--autograd-lint-coverage": "the same, and list each Function of the project with what ran of it",
}
_FILES = {
    "--autograd-lint-verdicts": "write each Function, what ran, and its verdict as JSON",
    "--autograd-lint-html": "-verify, and write a page with the verdicts and pictures of the errors",
    "--autograd-lint-baseline": "pass the findings that this file has",
    "--autograd-lint-write-baseline": "record today's findings in this file, and pass them",
}
_FAIL_UNDER = "--autograd-lint-fail-under"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("autograd-lint", "diagnosing custom autograd code")
    for flag, text in _SWITCHES.items():
        group.addoption(flag, action="store_true", help=text)
    group.addoption(
        _FAIL_UNDER,
        metavar="PERCENT",
        type=_percent,
        help="list coverage, and fail unless this share of Functions ran backward or, when verifying, passed",
    )
    for flag, text in _FILES.items():
        group.addoption(flag, metavar="FILE", help=text)


def _percent(text: str) -> float:
    try:
        if 0 <= (number := float(text.removesuffix("%"))) <= 100:
            return number
    except ValueError:
        pass
    raise ArgumentTypeError(f"it takes a percentage from 0 to 100, not {text!r}")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # A conftest.py often imports the kernels, or asks whether there is a GPU.
    if getattr(early_config.known_args_namespace, "autograd_lint_interpret", False):
        from autograd_lint import interpreter
        from autograd_lint.errors import AutogradError

        try:
            interpreter.install()
        except AutogradError as error:
            raise pytest.UsageError(f"autograd-lint: {error}") from error


def pytest_configure(config: pytest.Config) -> None:
    config.option.autograd_lint_verify |= config.option.autograd_lint_explore or bool(config.option.autograd_lint_html)
    has_value = any(config.getoption(flag) is not None for flag in (_FAIL_UNDER, *_FILES))
    if has_value or any(map(config.getoption, _SWITCHES)):
        from autograd_lint.pytest_plugin.session import PytestSession

        config.pluginmanager.register(PytestSession(config), "autograd-lint-session")
