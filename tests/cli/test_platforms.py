"""What differs on Windows, against stand-ins for it."""

import errno
import io
import os
import sys
from pathlib import Path

import pytest
from cli.samples import save

from autograd_lint.cli import fixing, terminal
from autograd_lint.linting import git


class Closed(io.FileIO):
    def write(self, data):
        raise OSError(errno.EINVAL, "Invalid argument")


def test_einval_is_a_closed_pipe_on_windows_alone(monkeypatch):
    with io.TextIOWrapper(Closed(os.devnull, "w"), "utf-8") as stream:
        monkeypatch.setattr(sys, "platform", "linux")
        with pytest.raises(OSError, match="Invalid argument"):
            terminal.write(stream, "a finding")
        monkeypatch.setattr(sys, "platform", "win32")
        terminal.write(stream, "a finding")


def test_a_patch_names_its_file_with_slashes(monkeypatch):
    with monkeypatch.context() as windows:
        windows.setattr(os, "sep", "\\")
        patch = fixing.patch("pkg\\ops.py", b"a\n", b"b\n")
    assert patch.startswith(b"--- pkg/ops.py\n")


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for git is a shell script")
def test_a_git_in_the_working_folder_is_not_run(monkeypatch):
    save("git", f"#!/bin/sh\ntouch {Path('ran').resolve()}\n").chmod(0o755)
    Path(".git").mkdir()
    monkeypatch.setenv("PATH", os.pathsep.join([".", os.environ["PATH"]]))
    git.ignored_in(".")
    assert not Path("ran").exists()
