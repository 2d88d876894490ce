"""`pytest --autograd-lint`. Without a flag it adds its options, and does nothing else, on any version of pytest."""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("autograd-lint", "diagnosing custom autograd code")
    options = {
        "--autograd-lint": "watch every custom autograd Function, and list the findings with their tests",
        "--autograd-lint-fail": "the same, and a test that draws a warning fails",
        "--autograd-lint-verify": "the same, and check each Function once against finite differences",
        "--autograd-lint-libraries": "the same, and also warn of silent hazards in installed libraries",
    }
    for flag, text in options.items():
        group.addoption(flag, action="store_true", help=text)


def pytest_configure(config: pytest.Config) -> None:
    if any(config.getoption(f"autograd_lint{suffix}") for suffix in ("", "_fail", "_verify", "_libraries")):
        from autograd_lint.pytest_plugin.session import PytestSession

        config.pluginmanager.register(PytestSession(config), "autograd-lint-session")
