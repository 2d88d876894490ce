"""Two processes of DistributedDataParallel, over gloo on loopback."""

import json
import socket

import pytest
import torch
from runtime.support import python

TRAIN = """\
import autograd_lint.torch_compat.modes, torch, torch.distributed as dist

class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bias):
        ctx.save_for_backward(x)
        return x * x + bias
    @staticmethod
    def backward(ctx, grad):
        return 2 * ctx.saved_tensors[0] * grad, None

class Model(torch.nn.Linear):
    def forward(self, x, bias):
        return Square.apply(super().forward(x), bias)

def gradients():
    torch.manual_seed(dist.get_rank())
    model = torch.nn.parallel.DistributedDataParallel(Model(3, 3))
    for _ in range(2):
        model(torch.randn(4, 3), torch.zeros(3, requires_grad=dist.get_rank() == 1)).sum().backward()
    return model.module.weight.grad

dist.init_process_group("gloo")
with autograd_lint.torch_compat.modes.suspended():
    expected = gradients()
assert torch.equal(gradients(), expected)
dist.barrier()
dist.destroy_process_group()
"""


@pytest.mark.skipif(not torch.distributed.is_available(), reason="needs torch.distributed")
def test_each_rank_keeps_its_bits_and_has_its_own_diagnosis_and_report(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    loopback = socket.if_nameindex()[0][1]
    result = python(
        *torchrun,
        "-m",
        "autograd_lint",
        "run",
        "--report",
        "found.json",
        "train.py",
        cwd=tmp_path,
        GLOO_SOCKET_IFNAME=loopback,
    )
    assert result.returncode == 0, result.stderr
    assert "autograd_lint (rank 0): Watched 1 Function in 2 calls: no findings." in result.stderr
    assert "autograd_lint (rank 1): Watched 1 Function in 2 calls: 1 warning." in result.stderr
    assert json.loads((tmp_path / "found.json").read_text()) == []
    (found,) = json.loads((tmp_path / "found.rank1.json").read_text())
    assert (found["code"], found["message"][-8:]) == ("AGL112", "(rank 1)")
