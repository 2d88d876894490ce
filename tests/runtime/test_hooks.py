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
