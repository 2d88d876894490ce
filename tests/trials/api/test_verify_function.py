"""`autograd_lint.verify`: its arguments, its reference, and exploring."""

import ctypes
import textwrap
import threading
from enum import Enum
from typing import Literal

import pytest
import torch
from torch.autograd import Function
from trials.support import complaint, function, memory, randn, trained

import autograd_lint

X, ROW = trained(randn(4, 3)), trained(randn(3, seed=2))
Sine = function(torch.sin, lambda g, x: g * x.cos())
needs_operators = pytest.mark.skipif(not hasattr(torch.library, "custom_op"), reason="needs torch.library.custom_op")
needs_tracing = pytest.mark.skipif(torch.__version__ < "2.4", reason="older compilers trace less")


def only(dtype, compute):
    def kernel(*tensors):
        assert all(tensor.dtype == dtype for tensor in tensors)
        return compute(*(tensor.float() for tensor in tensors)).to(dtype)

    return kernel


def test_it_takes_a_class_its_apply_a_wrapper_or_a_module():
    for fn in (Sine, Sine.apply, lambda x: Sine.apply(2 * x), torch.nn.Linear(3, 2)):
        assert autograd_lint.verify(fn, (X,)) is True


def test_every_finding_is_given():
    text = complaint(function(lambda x: memory(x).sin(), lambda g, x: -memory(g) * x.cos()), X)
    assert [line[:6] for line in text.splitlines() if line.startswith("AGL")] == ["AGL603", "AGL407", "AGL601"]
    assert "in the call with x=float32[4, 3]" in text


@pytest.mark.parametrize(
    ("arguments", "options", "error", "text"),
    [
        ((X, (X,)), {}, TypeError, "verify takes a function and its inputs, but was given a Tensor first"),
        ((Sine, (X,)), {"reference": X}, TypeError, "reference must be a function"),
        ((Sine, (X,)), {"explore": 5}, TypeError, "explore must be True or False"),
        ((Sine, (X,)), {"replicated": [0]}, ValueError, "needs a group"),
        ((lambda x: 1 / 0, (X,)), {}, ZeroDivisionError, "division by zero"),
        ((lambda x: x, (X, X)), {}, TypeError, "takes 1 positional argument"),
    ],
)
def test_wrong_arguments(arguments, options, error, text):
    with pytest.raises(error, match=text):
        autograd_lint.verify(*arguments, **options)


@pytest.mark.parametrize(
    ("fn", "x", "options", "reason"),
    [
        (Sine, X.detach(), {}, "no input is or holds a floating-point tensor"),
        (lambda x: x.detach(), X, {}, "none of its outputs is differentiable"),
        (function(torch.round, lambda g, x: g), X, {}, "deliberate surrogate: give verify() a reference"),
        (only(torch.bfloat16, torch.sin), X.bfloat16(), {}, "it computes in bfloat16"),
        (function(lambda x: (2 * x, x.mean()), lambda g, _, x: 2 * g), X, {}, "ignores the gradient of `output[1]`"),
        (Sine, X, {"reference": lambda x: x.no_such_method()}, "the reference's forward raised AttributeError"),
        (lambda x: (x.sin(), x.cos()), X, {"reference": torch.sin}, "returns 2 tensors, but the reference returns 1"),
    ],
)
def test_it_is_never_true_for_what_it_did_not_check(fn, x, options, reason):
    assert reason in complaint(fn, x, **options).partition("could not be checked")[2]


def test_the_callers_tensors_and_state_are_left_alone():
    norm, x = torch.nn.BatchNorm1d(3), trained(randn(5, 3))
    before = torch.get_rng_state()
    assert autograd_lint.verify(lambda x: norm(x) * torch.rand(3), x)
    assert (x.grad, norm.weight.grad, int(norm.num_batches_tracked)) == (None, None, 0)
    assert not norm.running_mean.any()
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
class TestReference:
    def check(self, dtype, forward, backward, seed=0):
        op = function(only(dtype, forward), only(dtype, backward))
        return complaint(op, trained(randn(32, 16, seed=seed).to(dtype)), reference=lambda x: x.softmax(1))

    @staticmethod
    def backward(g, x):
        return x.softmax(1) * (g - (g * x.softmax(1)).sum(1, keepdim=True))

    @pytest.mark.parametrize("seed", range(3))
    def test_rounding_is_allowed(self, dtype, seed):
        assert self.check(dtype, lambda x: x.softmax(1), self.backward, seed) == ""

    def test_a_wrong_factor(self, dtype):
        text = self.check(dtype, lambda x: x.softmax(1), lambda g, x: 1.25 * self.backward(g, x))
        assert "AGL601 the gradient for `x` is off by a constant factor: it is 1.25" in text

    def test_a_wrong_forward(self, dtype):
        assert "AGL601 `output` differs from the reference" in self.check(dtype, lambda x: x.softmax(0), self.backward)

    def test_a_dropped_tail(self, dtype):
        text = self.check(dtype, lambda x: x.softmax(1), lambda g, x: self.backward(g, x) * (torch.arange(16) < 14))
        assert "only the end of dimension 1, from index 14, differs" in text


def test_a_reference_serves_a_surrogate():
    def reference(x):
        return x.tanh() + (x.sign() - x.tanh()).detach()

    assert complaint(function(torch.sign, lambda g, x: g / x.cosh().square()), X, reference=reference) == ""
    assert "AGL601" in complaint(function(torch.sign, lambda g, x: g / x.cosh()), X, reference=reference)


def pasted(text):
    namespace = {"torch": torch}
    exec(textwrap.dedent(text.partition("smallest call:\n")[2]), namespace)
    return namespace["inputs"]


def whole_blocks(values, block):
    return values * (torch.arange(values.shape[1]) < max(values.shape[1] // block, 1) * block)


class Mode(Enum):
    SUM = 1
    MEAN = 2


def reduce(x: torch.Tensor, how: Literal["sum", "mean"]):
    return function(lambda x: getattr(x, how)(1), lambda g, x: g[:, None].expand(x.shape)).apply(x)


def shifted(x, bias, twice=False):
    def backward(g, x, bias):
        return g * (2 + twice) * (bias is not None), None if bias is None else g.sum(0)

    return function(lambda x, bias: x * (2 + twice) + (0 if bias is None else bias), backward).apply(x, bias)


EXPLORED = {
    "x=float32[1, 9]": (function(torch.neg, lambda g, x: -whole_blocks(g, 8)), trained(randn(2, 8))),
    "x=float32[1, 33]": (function(torch.neg, lambda g, x: -g * (torch.arange(x.shape[1]) < 32)), X),
    "x=float32[1, 1], y=True": (function(lambda x, y: -x if y else 1 * x, lambda g, x, y: (g, None)), X, False),
    "x=float32[1, 2], how='mean'": (reduce, X, "sum"),
    "x=float32[1, 1], y=<Mode>": (function(lambda x, y: x * y.value, lambda g, x, y: (g, None)), X, Mode.SUM),
    "x=float32[1, 1], bias=None, twice=False": (shifted, X, ROW),
}


@pytest.mark.parametrize("call", EXPLORED)
def test_exploring_finds_the_smallest_call_that_fails(call):
    fn, *inputs = EXPLORED[call]
    assert complaint(fn, *inputs) == ""
    text = complaint(fn, *inputs, explore=True)
    assert f"in the call with {call}\n" in text
    if "Mode" not in call:
        assert "AGL601" in complaint(fn, *pasted(text))


def test_an_option_that_cannot_be_checked_is_no_pass():
    op = function(lambda x, y: x.round() if y else 1 * x, lambda g, x, y: (g, None))
    assert "could not be checked: in the call with x=float32[3], y=True: no result for the derivative" in complaint(
        op, ROW, False, explore=True
    )


def test_exploring_is_deterministic():
    fn, x = EXPLORED["x=float32[1, 9]"][0], trained(randn(8, 8))
    assert complaint(fn, x, explore=True) == complaint(fn, x, explore=True)


def test_indices_stay_in_range_and_a_refused_size_is_fine():
    def forward(x, y):
        if len(x) == 1:
            raise ValueError("needs two rows")
        if y.max() >= x.shape[1]:
            ctypes.string_at(0)
        return x.gather(1, y[:, None])

    op = function(forward, lambda g, x, y: (torch.zeros_like(x).scatter(1, y[:, None], g), None))
    assert (
        complaint(lambda x, y: torch.compiler.disable(op.apply)(x, y), X, torch.tensor([2, 0, 1, 2]), explore=True)
        == ""
    )


@pytest.mark.parametrize("indices", [[2, 0, 3, 1], [3, 0]])
def test_indices_that_must_be_distinct_stay_so(indices):
    op = function(lambda x, y: x[y], lambda g, x, y: (torch.zeros_like(x).index_put((y,), g), None))
    assert complaint(torch.compiler.disable(op.apply), trained(randn(4)), torch.tensor(indices), explore=True) == ""


def test_a_crash_or_a_hang_on_a_derived_call_is_reported_and_survived():
    def forward(x):
        if len(x) == 1:
            threading.Event().wait()
        return -x

    text = complaint(torch.compiler.disable(function(forward, lambda g, x: -g).apply), ROW, explore=True)
    assert "float32[1], a replay was still waiting after" in text


class Shy(Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
        return grad * (3 if torch.compiler.is_compiling() else 2)


@needs_tracing
def test_a_function_that_changes_under_the_compiler():
    assert "AGL608 the gradient for `x` changes under torch.compile" in complaint(Shy, ROW, explore=True)


@needs_tracing
def test_earlier_trials_do_not_wear_out_the_compiler():
    def after_a_break(x):
        torch._dynamo.graph_break()
        return Shy.apply(x)

    with torch._dynamo.config.patch(cache_size_limit=1):
        assert autograd_lint.verify(torch.compiler.disable(Sine.apply), (ROW,), explore=True)
        for fn, x in ((Shy, ROW), (after_a_break, ROW), (after_a_break, X)):
            assert "AGL608" in complaint(fn, x, explore=True)
        assert torch._dynamo.config.cache_size_limit == 1


@needs_operators
@pytest.mark.parametrize("is_right", [True, False])
def test_an_operator_is_given_to_opcheck(is_right):
    @torch.library.custom_op(f"verified::double_{is_right}", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    double.register_fake(lambda x: torch.empty_like(x) if is_right else x.new_empty(7))
    double.register_autograd(lambda ctx, grad: 2 * grad)
    text = complaint(double, ROW, explore=True)
    assert text == "" if is_right else "AGL608 it fails test_faketensor of torch.library.opcheck" in text


@needs_operators
def test_allocations_inside_an_operator_are_poisoned():
    @torch.library.custom_op("verified::accumulate", mutates_args=())
    def accumulate(x: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(x).add_(x)

    text = complaint(function(torch.clone, lambda g, x: accumulate(g)), X)
    assert "return torch.empty_like(x).add_(x)  <- allocated here" in text


def test_gradcheck_takes_torchs_keywords():
    slight = function(torch.sin, lambda g, x: 1.01 * g * x.cos())
    assert autograd_lint.gradcheck(func=Sine.apply, inputs=(X,), eps=1e-6, atol=1e-4, fast_mode=True)
    assert autograd_lint.gradcheck(slight.apply, X, raise_exception=False) is False
    assert autograd_lint.gradcheck(slight.apply, X, rtol=0.05)
    with pytest.raises(torch.autograd.gradcheck.__globals__["GradcheckError"], match=r"1\.01 times"):
        autograd_lint.gradcheck(slight.apply, X, rtol=1e-3)
    # A step that is long beside the stairs sees the slope that backward claims.
    stairs = function(lambda x: (x * 4096).round() / 4096, lambda g, x: g)
    assert autograd_lint.gradcheck(stairs.apply, X, eps=0.5)
    with pytest.raises(TypeError, match="unexpected keyword argument 'epsilon'"):
        autograd_lint.gradcheck(Sine.apply, X, epsilon=1)


def test_gradcheck_makes_torchs_further_checks_when_asked():
    wrong_jvp = function(torch.neg, lambda g, x: -g, jvp=lambda ctx, tangent: tangent)
    assert autograd_lint.gradcheck(wrong_jvp.apply, X)
    with pytest.raises(autograd_lint.AutogradError, match="forward mode"):
        autograd_lint.gradcheck(wrong_jvp.apply, X, check_forward_ad=True)
    assert autograd_lint.gradcheck(
        lambda held: held["x"].sin(), ({"x": X},), check_forward_ad=True, check_batched_grad=True
    )


def test_gradcheck_keeps_an_inputs_real_strides():
    dense = function(lambda x: 2 * x, lambda g, x: 2 * g * x.is_contiguous())
    assert autograd_lint.gradcheck(dense.apply, X)
    for strided in (X[:, :2], X[:, 0], X[:1].expand(2, 3)):
        assert not autograd_lint.gradcheck(dense.apply, strided, raise_exception=False)


def test_gradcheck_leaves_running_statistics_and_the_devices_generator_alone(device):
    norm = torch.nn.BatchNorm1d(3).to(device)
    x = trained(randn(5, 3).to(device))
    torch.manual_seed(0)
    assert autograd_lint.gradcheck(lambda x: norm(x) * torch.rand(3, device=device), x)
    drawn = torch.rand(3, device=device).cpu()
    torch.manual_seed(0)
    assert torch.equal(drawn, torch.rand(3, device=device).cpu())
    assert (int(norm.num_batches_tracked), bool(norm.running_mean.any())) == (0, False)
