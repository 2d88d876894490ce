"""The programs of the experiments: `python experiments.py NAME [ARGUMENT...]`."""

import sys

import torch
import torch.distributed as distributed
import triton
import triton.language as tl
from kernels import Attention, Norm, norm_inputs, scaled

import autograd_lint


def norm(fault="", dtype="float32", rows="8", n="64"):
    Norm.apply(*norm_inputs(int(rows), int(n), getattr(torch, dtype)), fault).square().mean().backward()


def liger():
    from liger_kernel.transformers.functional import liger_rms_norm, liger_swiglu

    x, weight = norm_inputs(4096, 4096, torch.bfloat16)
    gate, up = (torch.nn.Linear(4096, 14336, False, "cuda", torch.bfloat16) for _ in range(2))
    normed = liger_rms_norm(x, weight, 1e-6)
    liger_swiglu(gate(normed), up(normed)).float().square().mean().backward()


def operator(factor):
    @torch.library.triton_op("experiment::triple", mutates_args=())
    def triple(x: torch.Tensor) -> torch.Tensor:
        return scaled(x, 3.0)

    triple.register_autograd(lambda ctx, grad: scaled(grad, float(factor)))
    triple(norm_inputs()[0]).square().sum().backward()


def misaligned_then_correct():
    norm("strides")
    attention("", "float32")


def attention(fault, dtype):
    inputs = [torch.randn(16, 16, device="cuda", dtype=getattr(torch, dtype), requires_grad=True) for _ in range(3)]
    Attention.apply(*inputs, fault).square().sum().backward()


def convolution():
    inputs = [torch.randn(shape, device="cuda", requires_grad=True) for shape in ((2, 16, 8, 8), (16, 16, 3, 3))]
    assert autograd_lint.verify(torch.nn.functional.conv2d, inputs)


def neighbours_stay_as_they_are():
    inputs = norm_inputs()
    neighbours = [torch.ones(512, device="cuda") for _ in range(64)][::2]
    try:
        autograd_lint.verify(Norm.apply, (*inputs, "strides"))
    except autograd_lint.AutogradError as error:
        print(error)
    assert all(bool((tensor == 1).all()) for tensor in neighbours)


def graph(hooks):
    inputs, side, captured = norm_inputs(rows=1), torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def step():
        if hooks == "hooks":
            with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda tensor: tensor):
                return torch.autograd.grad(Norm.apply(*inputs, "").square().sum(), inputs)
        return torch.autograd.grad(Norm.apply(*inputs, "").square().sum(), inputs)

    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(captured):
        gradients = step()
    captured.replay()
    print([gradient.tolist() for gradient in gradients])


def never_synchronises():
    norm()  # The autotuner does.
    torch.cuda.set_sync_debug_mode("error")
    norm()
    torch.cuda.set_sync_debug_mode("default")


def second_device():
    with torch.cuda.device(1):
        torch.nn.functional.dropout(Norm.apply(*norm_inputs(device="cuda:1"), "")).square().sum().backward()


def exchanged(tensor):
    received, other = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device), 1 - distributed.get_rank()
    operations = [(distributed.isend, tensor.contiguous()), (distributed.irecv, received)]
    for work in distributed.batch_isend_irecv([distributed.P2POp(*operation, other) for operation in operations]):
        work.wait()
    return received


class Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return exchanged(x)

    @staticmethod
    def backward(ctx, grad):
        return exchanged(grad)


def ring():
    distributed.init_process_group("nccl")
    torch.cuda.set_device(distributed.get_rank())
    x = torch.randn(4, device="cuda", requires_grad=True)
    assert autograd_lint.verify(Exchange.apply, (x,), group=distributed.group.WORLD)
    distributed.destroy_process_group()


@triton.jit
def first_column(X, Y, stride):
    tl.store(Y + tl.program_id(0), tl.load(X + tl.program_id(0) * stride))


def huge_tensor():
    # The view starts in the middle, so that the wrapped offset stays in the allocation.
    x = torch.empty(2**32 + 1, dtype=torch.int8, device="cuda").as_strided((3, 1), (2**30, 1), 2**31)
    first_column[(3,)](x, x.new_empty(3), x.stride(0))


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]](*sys.argv[2:])
