"""Saved-tensor hooks under the debug mode."""

from contextlib import nullcontext

import pytest
import torch
from runtime.support import codes
from torch.autograd.graph import saved_tensors_hooks

import autograd_lint

pytestmark = pytest.mark.filterwarnings("ignore")


def train(device, pack, unpack):
    torch.manual_seed(0)
    x = torch.randn(8, 8).to(device).requires_grad_()
    with saved_tensors_hooks(pack, unpack):
        loss = (x.sin() @ x.cos()).exp().sum()
    return torch.autograd.grad(loss, x)[0].tolist(), torch.get_rng_state().tolist()


@pytest.mark.parametrize("verify", [False, True])
def test_each_hook_runs_as_often_and_is_given_the_same(device, verify):
    def run(mode):
        log = []

        def pack(tensor):
            log.append("pack")
            return len(log), tensor.detach().clone()

        def unpack(packed):
            log.append((type(packed), packed[0]))
            return packed[1]

        with mode:
            return train(device, pack, unpack), log

    assert run(autograd_lint.debug(verify)) == run(nullcontext())


@pytest.mark.parametrize(("verify", "expected"), [(False, []), (True, ["AGL701"])])
def test_a_buffer_that_is_used_again_is_found_only_under_verify(device, verify, expected):
    buffer = torch.empty(8, 8, device=device)
    with autograd_lint.debug(verify) as watch:
        train(device, lambda tensor: buffer.copy_(tensor.detach()), lambda kept: kept)
    assert codes(watch) == expected


def test_nothing_is_sampled_while_a_cuda_graph_is_captured(monkeypatch):
    sampled = []
    monkeypatch.setattr("autograd_lint.runtime.checks.hooks._sample", lambda tensor: sampled.append(1) or tensor)
    with autograd_lint.debug(verify=True) as watch:
        with monkeypatch.context() as cuda:
            cuda.setattr(torch.cuda, "is_initialized", lambda: True)
            cuda.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
            train("cpu", lambda tensor: tensor.detach().clone(), lambda kept: kept)
        assert not sampled
        train("cpu", lambda tensor: tensor.detach().clone(), lambda kept: kept)
    assert sampled and codes(watch) == []
