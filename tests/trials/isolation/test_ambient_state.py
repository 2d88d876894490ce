"""A replay gets the ambient state of the real call."""

import pickle
from contextlib import contextmanager

import torch

from autograd_lint.trials.isolation.ambient_state import AmbientState


def test_the_current_cuda_device_is_that_of_the_call(monkeypatch):
    current = [1]

    @contextmanager
    def device(index):
        current.append(index)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current[-1])
    monkeypatch.setattr(torch.cuda, "device", device)
    recorded = pickle.dumps(AmbientState([]))
    current[0] = 0
    with pickle.loads(recorded).imposed(autocast=True):
        assert torch.cuda.current_device() == 1
    assert torch.cuda.current_device() == 0
