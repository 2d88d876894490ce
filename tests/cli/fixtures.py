"""Fixtures that run the command and flake8 in this process, in an empty folder."""

import io
import json
import os
import sys
from typing import NamedTuple

import pytest
from flake8 import utils
from flake8.main.cli import main as flake8_main

from autograd_lint.cli import main


class Outcome(NamedTuple):
    status: int
    raw: bytes
    err: str

    @property
    def out(self):
        return self.raw.decode()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)


def _in_process(entry, capsysbinary, monkeypatch):
    def call(*arguments, stdin=b""):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        utils.stdin_get_value.cache_clear()
        try:
            status = entry(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        out, err = capsysbinary.readouterr()
        return Outcome(status, out, err.decode())

    return call


@pytest.fixture
def command(capsysbinary, monkeypatch):
    return _in_process(main, capsysbinary, monkeypatch)


@pytest.fixture
def flake8(capsysbinary, monkeypatch):
    return _in_process(lambda arguments: flake8_main(["--jobs=1", *arguments]), capsysbinary, monkeypatch)


@pytest.fixture
def findings(command):
    return lambda *arguments, **options: json.loads(command("--format=json", *arguments, **options).out)


@pytest.fixture
def codes(findings):
    return lambda *arguments, **options: [finding["code"] for finding in findings(*arguments, **options)]


@pytest.fixture
def flagged(findings):
    """The files with findings."""
    return lambda *arguments: sorted({finding["path"].replace("\\", "/") for finding in findings(*arguments)})
