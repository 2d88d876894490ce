"""A correct program runs exactly as before."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from runtime.functions import Dropout, Project, Sine, Square, square
from runtime.support import codes, leaf
from torch.autograd import Function, forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import autograd_lint


def network(x, weight):
    hidden, _ = Dropout.apply(Project.apply(x, weight), {"rate": 0.3})
    return Sine.apply(square(hidden))


def step(run=network, context=nullcontext):
    x, weight = torch.randn(4, 3, requires_grad=True), torch.randn(3, 5, requires_grad=True)
    with context():
        output = run(x, weight)
    output.sum().backward()
    return output, x.grad, weight.grad


def inference():
    with torch.inference_mode():
        return (network(torch.randn(4, 3), leaf(3, 5)),)


def inference_tensor_as_a_constant():
    with torch.inference_mode():
        constant = torch.randn(3)

    class Shift(Function):
        @staticmethod
        def forward(ctx, x, offset):
            ctx.offset = offset
            return x + offset

        @staticmethod
        def backward(ctx, grad):
            return grad + 0 * ctx.offset, None

    return torch.autograd.grad(Shift.apply(x := leaf(), constant).sum(), x)


def double_backward():
    x = leaf()
    (slope,) = torch.autograd.grad(Sine.apply(square(x)).sum(), x, create_graph=True)
    return slope, *torch.autograd.grad(slope.square().sum(), x)


def transforms():
    x, func = torch.randn(3), torch.func

    def total(x):
        return Sine.apply(Sine.apply(x)).sum()

    return func.vmap(func.grad(total))(torch.randn(2, 3)), func.jacrev(Sine.apply)(x), func.hessian(total)(x)


def forward_mode():
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(Sine.apply(forward_ad.make_dual(leaf(), torch.randn(3)))))


def batched_gradients():
    return (torch.autograd.functional.jacobian(square, leaf(), vectorize=True),)


def threads():
    def gradient(size):
        return torch.autograd.grad(Sine.apply(square(x := leaf(size))).sum(), x)[0]

    with ThreadPoolExecutor(4) as pool:
        return tuple(pool.map(gradient, range(1, 100)))


def callback_at_the_end_of_the_pass():
    x, seen = leaf(), []
    x.register_hook(lambda _: torch.autograd.Variable._execution_engine.queue_callback(lambda: seen.append(x.grad)))
    square(x).sum().backward()
    return (seen[0],)


PROGRAMS = {
    "plain": step,
    "reentrant checkpoint": partial(step, partial(checkpoint, network, use_reentrant=True)),
    "non-reentrant checkpoint": partial(step, partial(checkpoint, network, use_reentrant=False)),
    "autocast": partial(step, context=partial(torch.autocast, "cpu", torch.bfloat16)),
    "offloading": partial(step, context=torch.autograd.graph.save_on_cpu),
    "anomaly detection": partial(step, context=torch.autograd.detect_anomaly),
    **{p.__name__: p for p in (inference, inference_tensor_as_a_constant, double_backward, transforms, forward_mode)},
    **{p.__name__: p for p in (batched_gradients, threads, callback_at_the_end_of_the_pass)},
}


def outcome(program):
    torch.manual_seed(0)
    return [*program(), torch.get_rng_state()]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_the_bits_and_the_random_state_are_the_same(program):
    expected = outcome(program)
    with autograd_lint.debug() as watch:
        actual = outcome(program)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert watch.calls
    assert codes(watch) == []


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.append(function)
        return function(*args, **(kwargs or {}))


class Calls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.append(str(function))
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("mode", [Operations, Calls])
@pytest.mark.parametrize("program", [step, double_backward])
def test_torch_is_asked_to_do_nothing_more(mode, program):
    with mode() as plain:
        program()
    with autograd_lint.debug(), mode() as watched:
        program()
    assert watched.seen == plain.seen != []


def test_no_value_on_a_device_is_waited_for():
    """Reading a value of a meta tensor raises, which would show as an internal fault."""

    class Attend(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2, x.sum()

        @staticmethod
        def backward(ctx, grad, _):
            return grad * 2

    x, weight = (torch.ones(3, 3, device="meta", requires_grad=True) for _ in range(2))
    with autograd_lint.debug() as watch:
        output, total = Attend.apply(network(x, weight))
        (output.sum() + total).backward()
    assert codes(watch) == []


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("with_backward", [False, True])
def test_no_tensor_or_ctx_is_kept_alive(with_backward):
    with autograd_lint.debug():
        x = leaf(4, 3)
        hidden = x * 2
        output, upstream = network(hidden, leaf(3, 5)), torch.ones(4, 5)
        if with_backward:
            output.backward(upstream)
        held = [weakref.ref(value) for value in (x, hidden, output, output.grad_fn, upstream)]
        del x, hidden, output, upstream
        assert [reference() for reference in held] == [None] * 5


@pytest.mark.usefixtures("no_collector")
def test_what_backward_has_used_is_freed_while_the_graph_lives():
    made = []

    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(slope := x.exp())
            made.append(weakref.ref(slope))
            return slope.clone()

        @staticmethod
        def backward(ctx, grad):
            (slope,) = ctx.saved_tensors
            made.append(weakref.ref(scratch := slope * 1))
            return grad * scratch

    with autograd_lint.debug():
        loss = Exp.apply(leaf()).sum()
        loss.backward()
        assert [reference() for reference in made] == [None, None]


def test_a_gradient_is_still_adopted_without_a_copy():
    """torch copies it if anybody else has a reference."""
    addresses = []

    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            result = grad * 2 + 0 * ctx.saved_tensors[0]
            addresses.append(result.data_ptr())
            return result

    with autograd_lint.debug():
        Double.apply(x := leaf()).sum().backward()
    assert addresses == [x.grad.data_ptr()]


@pytest.mark.filterwarnings("ignore")
def test_a_finding_keeps_no_tensor_alive():
    class Exp(Function):
        @staticmethod
        def forward(ctx, x, extra):
            return x.exp() + extra[0]

        @staticmethod
        def backward(ctx, grad):
            return grad.mul_(2), None

    with autograd_lint.debug() as watch:
        x, extra, upstream = leaf(), leaf(), torch.ones(3)
        Exp.apply(x, [extra]).backward(upstream)
        held = [weakref.ref(tensor) for tensor in (x, extra, upstream)]
        del x, extra, upstream
        gc.collect()
        assert [reference() for reference in held] == [None] * 3
    assert codes(watch) == ["AGL401", "AGL405"]


def test_a_class_made_for_each_call_is_not_kept_alive():
    def once():
        class Double(Square):
            pass

        Double.apply(leaf()).sum().backward()
        return weakref.ref(Double)

    with autograd_lint.debug():
        made = once()
        gc.collect()
        assert made() is None


def test_an_arguments_own_code_is_never_run():
    touched = []

    class Lazy:
        def __getattr__(self, name):
            touched.append(name)

        def __eq__(self, other):
            touched.append("==")

        def __iter__(self):
            touched.append("iter")

    class Keep(Function):
        @staticmethod
        def forward(ctx, x, anything):
            ctx.anything = anything
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * 2, None

    cyclic = []
    cyclic.append(cyclic)
    arguments = (Lazy(), {"a": [Lazy()]}, cyclic, (touched.append("next") for _ in "a"), torch.nn.LazyLinear(2))

    def program():
        touched.clear()
        for argument in arguments:
            Keep.apply(leaf(), argument).sum().backward()
        return list(touched)

    expected = program()
    with autograd_lint.debug() as watch:
        assert program() == expected
    assert codes(watch) == []


def test_a_function_looks_the_same_from_outside():
    forward, setup_context = Square.forward, Sine.setup_context
    with autograd_lint.debug():
        Sine.apply(square(leaf()))
        assert (Square.forward, Sine.setup_context) == (forward, setup_context)
        assert pickle.loads(pickle.dumps(Square)) is copy.deepcopy(Square) is Square


def test_a_method_can_be_mocked(monkeypatch):
    with autograd_lint.debug():
        with monkeypatch.context() as patch:
            patch.setattr(Square, "forward", staticmethod(lambda ctx, x: x + 1))
            assert square(torch.zeros(1)).item() == 1
        assert square(torch.zeros(1)).item() == 0
