"""What the tests of the debug mode share."""

import linecache
import math
import os
import runpy
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest
import torch


def leaf(*shape):
    """A trainable tensor of distinct values on both sides of zero."""
    shape = shape or (3,)
    return torch.linspace(-0.7, 1.3, math.prod(shape)).reshape(shape).requires_grad_()


def needs_torch(version):
    if torch.__version__ < version:
        pytest.skip(f"needs torch {version}")


def python(*arguments, cwd, **variables):
    """Run this interpreter as a user would."""
    environment = {**os.environ, "OMP_NUM_THREADS": "1", **variables}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=240)


def load(path, source):
    """Save a module and run it. It returns what the module defined."""
    path.write_text(textwrap.dedent(source), encoding="utf-8")
    linecache.checkcache(str(path))
    return SimpleNamespace(**runpy.run_path(str(path)))


def codes(watch):
    assert not watch.faults
    return [found.code for found in watch.findings]


def needs_boxing():
    if not hasattr(torch.autograd.Function, "boxed_grads_call"):
        pytest.skip("needs boxed_grads_call")
