"""Where the operating system cannot confine the worker, Python's audit hook does, and native code is declined."""

import json

from runtime.support import python

PROGRAM = """\
import ctypes, json, os, socket, sqlite3, subprocess, sys, tempfile, shutil
from autograd_lint.trials import sandbox
sandbox.linux.restrict = lambda writable: False
sandbox.confine(os.path.abspath("scratch"), [])
import torch

def in_scratch():
    os.makedirs(folder := os.path.join(tempfile.mkdtemp(), "inner"))
    torch.save(torch.ones(1), f"{folder}/kernel")
    shutil.rmtree(os.path.dirname(folder))

attempts = {
    "open": lambda: open("kept", "w"),
    "rename": lambda: os.rename("kept", "scratch/taken"),
    "tree": lambda: shutil.rmtree("data"),
    "save": lambda: torch.save(torch.ones(1), "kept"),
    "database": lambda: sqlite3.connect("kept"),
    "ctypes": lambda: ctypes.CDLL(None).unlink(b"kept"),
    "extension": lambda: __import__("yaml._yaml"),
    "process": lambda: subprocess.run(["rm", "kept"]),
    "signal": lambda: os.kill(os.getppid(), 0),
    "scratch": in_scratch,
}
allowed = []
for name, attempt in attempts.items():
    try:
        attempt()
        allowed.append(name)
    except (PermissionError, ImportError):
        pass
print(json.dumps(allowed))
"""


def test_only_the_scratch_folder_can_be_written(tmp_path):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "data").mkdir()
    for name in ("kept", "data/kept"):
        (tmp_path / name).write_text("kept")
    result = python("-c", PROGRAM, cwd=tmp_path)
    assert json.loads(result.stdout or "null") == ["scratch"], result.stderr
    assert (tmp_path / "kept").read_text() == (tmp_path / "data/kept").read_text() == "kept"
