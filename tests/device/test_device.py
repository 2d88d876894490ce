"""The run on the simulated device."""

import threading
from pathlib import Path

import pytest
import torch
from device import build
from runtime.support import python

TESTS = Path(__file__).parent.parent


def test_the_tests_pass_on_the_simulated_device():
    if reason := build.obstacle():
        pytest.skip(reason)
    folders = [folder for name in ("device", "runtime", "adapters", "trials") for folder in TESTS.glob(name)]
    result = python(TESTS / "device" / "run.py", "-q", "-p", "no:cacheprovider", *folders, cwd=TESTS.parent)
    assert result.returncode == 0, result.stdout + result.stderr


def test_backward_runs_on_a_thread_of_its_own(sim):
    threads = []
    x = torch.ones(3, device="sim", requires_grad=True)
    x.register_hook(lambda grad: threads.append(threading.get_ident()))
    (x * x).sum().backward()
    assert threads != [threading.get_ident()]
    assert x.grad.tolist() == [2, 2, 2]
