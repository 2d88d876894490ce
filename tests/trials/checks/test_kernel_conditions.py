"""What kernels meet on an accelerator, imitated on the CPU: TF32, packed dtypes, alignment and lack of memory."""

import pytest
import torch
from trials.support import function, randn, trained, tried

from autograd_lint.trials.checks import TRIALS

X, MATRIX = trained(randn(16, 32)), randn(32, 32, seed=1)


def tf32(a, b):
    return torch.matmul(*((one.contiguous().view(torch.int32) & -0x2000).view(torch.float32) for one in (a, b)))


def layer(factor):
    def forward(x):
        assert x.dtype is torch.float32
        return tf32(x, MATRIX).softmax(-1)

    def backward(g, x):
        p = forward(x)
        return factor * tf32(p * (g - (g * p).sum(-1, keepdim=True)), MATRIX.T)

    return function(forward, backward)


def test_products_in_tf32():
    assert tried(layer(1), trained(X.detach() / 4)) == ""
    assert "AGL601" in tried(layer(1.1), trained(X.detach() / 4))


def test_a_reference_allows_for_tf32_only_where_it_is_used():
    assert tried(layer(1), X, reference=lambda x: (x @ MATRIX.to(x)).softmax(-1)) == ""
    op = function(lambda x: x / 1023, lambda g, x: g / 1023)
    assert "AGL601" in tried(op, X, reference=lambda x: x / 1024)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float4_e2m1fn_x2", "uint16"])
def test_packed_arguments_and_buffers(name):
    if (dtype := getattr(torch, name, None)) is None:
        pytest.skip(f"this torch has no {name}")
    op = function(lambda x, y: (torch.empty(8, dtype=dtype), 2 * x)[1], lambda g, x, y: (2 * g, None))
    assert tried(op, X, torch.arange(32, 96, dtype=torch.uint8).view(dtype)) == ""


def test_a_copy_is_aligned_as_the_original_is():
    op = function(lambda x: 2 * (x if x.data_ptr() % 16 == 0 else x.roll(1)), lambda g, x: 2 * g)
    assert "AGL601" in tried(op, randn(33)[1:].requires_grad_(), reference=lambda x: 2 * x)


def test_every_new_tensor_has_room_for_the_strides_of_a_padded_gradient():
    def backward(g, x):
        reach = (len(g) - 1) * g.stride(0) + g.shape[1]
        assert (x * 2).untyped_storage().nbytes() >= reach * g.itemsize
        return 2 * g

    assert tried(function(lambda x: 2 * x, backward), X) == ""


def test_float32_is_tried_when_float64_does_not_fit():
    def forward(x):
        if x.dtype is torch.float64:
            raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
        return x.sin()

    assert "it is 2 times" in tried(function(forward, lambda g, x: 2 * g * x.cos()), trained(X.detach().bfloat16()))


def test_an_asynchronous_error_is_the_finding_of_the_trial_that_caused_it(monkeypatch):
    is_dead, copy_to_host = [], torch.Tensor.cpu

    def synchronizing(tensor):
        if is_dead:
            raise RuntimeError("CUDA error: misaligned address")
        return copy_to_host(tensor)

    def forward(x):
        is_dead.extend([True] * (x.stride(0) % 4))
        return 2 * x

    monkeypatch.setattr(torch.Tensor, "cpu", synchronizing)
    layouts = [trial for trial in TRIALS if trial.code == "AGL603"]
    text = tried(function(forward, lambda g, x: 2 * g), X, trials=layouts)
    assert "AGL603 forward raises when `x` is transposed: RuntimeError: CUDA error" in text
