"""What holds only under the interpreter: what it refuses, whom it tells the truth, and what tools can see."""

import inspect
import sys

import pytest
import torch
import triton
import triton.language as tl

import autograd_lint
from autograd_lint import interpreter
from autograd_lint.interpreter.diagnoses import diagnose
from autograd_lint.interpreter.trace import Trace, activated
from autograd_lint.interpreter.triton_compat import libdevice


@triton.jit
def assembled(X):
    tl.store(X, tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [tl.load(X)], tl.float32, True, 1))


def test_installing_twice_changes_nothing():
    patched = torch.empty
    interpreter.install()
    assert interpreter.is_installed() and torch.empty is patched


def test_inline_assembly_gets_one_line():
    with pytest.raises(autograd_lint.AutogradError) as raised:
        assembled[(1,)](torch.ones(1, device="cuda"))
    line = inspect.getsourcelines(assembled.fn)[1] + 2
    reason = interpreter.why_not_interpretable(raised.value)
    assert reason.startswith("inline assembly cannot be interpreted (") and reason.endswith(f"a_gpu.py:{line})")


def test_a_backward_that_cannot_be_interpreted_is_not_blamed():
    class Op(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            assembled[(1,)](grad)
            return grad

    with pytest.raises(autograd_lint.AutogradError, match="inline assembly cannot be interpreted") as raised:
        autograd_lint.verify(Op.apply, [torch.ones(1, device="cuda", requires_grad=True)])
    assert not raised.value.findings


def test_native_cuda_code_gets_one_line():
    x = torch.ones(1, 1, 8, 8, device="cuda", dtype=torch.half)
    with pytest.raises(NotImplementedError) as raised:
        torch.ops.aten._scaled_dot_product_flash_attention(x, x, x)
    assert interpreter.why_not_interpretable(raised.value).startswith("native CUDA code cannot be interpreted (Could")
    assert interpreter.why_not_interpretable(RuntimeError("Expected x.is_cuda() to be true, but got false."))
    assert interpreter.why_not_interpretable(RuntimeError("shapes cannot be multiplied")) is None
    with pytest.raises(autograd_lint.AutogradError, match="CUDA graphs cannot be interpreted"):
        torch.cuda.CUDAGraph()


def test_torch_is_told_the_truth():
    assert repr(torch.ones(1, device="cuda")) == "tensor([1.])"


def test_a_kernel_shows_its_lines_to_a_tracer():
    @triton.jit
    def kernel(X, flag):
        if flag:
            tl.store(X, 1.0)
        else:
            tl.store(X, 2.0)

    x, lines = torch.zeros(1, device="cuda"), []

    def trace(frame, event, argument):
        if event == "line":
            lines.append(frame.f_lineno - kernel.fn.__code__.co_firstlineno)
        return trace if (frame.f_code.co_filename, frame.f_code.co_name) == (__file__, "kernel") else None

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        kernel[(1,)](x, False)
    finally:
        sys.settrace(earlier)
    assert x.item() == 2 and lines == [2, 5]


def test_a_symbol_of_libdevice_is_never_taken_for_another():
    for symbol in ("erf", "erff", "isinf", "isinff", "isinfd", "normcdff", "fmod", "fmodf", "dadd_rn", "frcp_rn"):
        assert libdevice._function(symbol), symbol
    # Directed rounding is not emulated.
    assert libdevice._function("fadd_rz") is None


@pytest.mark.parametrize(("count", "codes"), [(6, []), (7, ["AGL609"])])
def test_a_pointer_from_a_table_is_kept_inside_its_tensor(count, codes):
    @triton.jit
    def fill(TABLE, count):
        at = tl.arange(0, 8)
        tl.store(tl.load(TABLE).to(tl.pointer_type(tl.float32)) + at, 1.0, mask=at < count)

    pool = torch.zeros(8).numpy()
    x, found = torch.from_numpy(pool[:6]), Trace()
    with activated(found):
        fill[(1,)](torch.tensor([x.data_ptr()], device="cuda"), count)
    assert [diagnose(one).code for one in found.invalid.values()] == codes and pool.tolist() == [1] * 6 + [0] * 2
