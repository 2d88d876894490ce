"""Each trial finds its fault and only that, and leaves the legal look-alike alone."""

import re

import pytest
import torch
from torch import nn
from torch.autograd import Function
from trials.support import complaint, function, memory, randn, store, trained

X, Y, ROW = trained(randn(4, 3)), trained(randn(4, 3, seed=1)), trained(randn(3, seed=2))
LONG = trained(randn(400, 2).bfloat16())
WORKSPACE, LAST = torch.zeros(3), {}


def partly_written(values, make=torch.empty):
    result = make(values.shape, dtype=values.dtype)
    result[1:] = values[1:]
    return result


def padded(values):
    result = values.new_empty(len(values), 8)
    result[:, :3] = values
    return result[:, :3]


def row_by_row(grad, dtype=None):
    total = torch.zeros_like(grad[0], dtype=dtype)
    for row in grad:
        total += row
    return total.to(grad.dtype)


def remember(x):
    LAST["x"] = x.detach().clone()
    return x * x


def refuse():
    raise TypeError("not supported")


def masked(x):
    return x.masked_fill(torch.arange(3) == 1, -torch.inf)


def scratch_forward(x):
    SCRATCH[:] = [2 * x]
    return x * x


SCRATCH = []
FAULTY = {
    "AGL602 `output` depends on what an uninitialised": (
        partly_written,
        lambda g, x: partly_written(g, torch.zeros),
        X,
    ),
    "AGL602 the gradient for `x` depends on": (
        lambda x: partly_written(x, torch.zeros),
        lambda g, x: partly_written(g),
        X,
    ),
    "AGL602 the gradient for `y` depends on": (
        torch.add,
        lambda g, x, y: (g, torch.empty_like(y).maximum(-g.abs().sum(0)) * 0 + g.sum(0)),
        X,
        ROW,
    ),
    "AGL404 forward overwrites its input `x`, by a write that torch does not see": (
        lambda x: store(x, 2 * x).clone(),
        lambda g, x: 2 * g,
        X,
    ),
    "AGL405 backward overwrites the incoming gradient, by a write": (
        lambda x: 2 * x,
        lambda g, x: store(g, 2 * g) if g.is_contiguous() else 2 * g,
        X,
    ),
    "AGL209 backward overwrites the saved input `x`": (torch.square, lambda g, x: store(x, 2 * g * x).clone(), X),
    "AGL603 `output` changes when `x` is transposed": (lambda x: 2 * memory(x), lambda g, x: 2 * g, X),
    "AGL603 the gradient for `x` changes when `y` is a slice with gaps": (
        torch.mul,
        lambda g, x, y: (g * memory(y), (g * x).sum(0)),
        X,
        ROW,
    ),
    "AGL603 `output` changes with the strides of `x`": (lambda x: 2 * memory(x), lambda g, x: 2 * g, X.T),
    "AGL603 `output` changes when `y` is": (
        lambda x, y: x[memory(y)],
        lambda g, x, y: (torch.zeros_like(x).index_add(0, y, g), None),
        X,
        torch.tensor([3, 0, 1]),
    ),
    "AGL407 the gradient for `x` is wrong only for a non-contiguous incoming gradient (transposed)": (
        torch.neg,
        lambda g, x: -memory(g),
        X,
    ),
    "AGL407 the gradient for `x` is wrong only for a non-contiguous incoming gradient (a slice of wider": (
        torch.neg,
        lambda g, x: -(memory(g) if g.stride(1) == 1 else g),
        X,
    ),
    "AGL407 the gradient for `x` is wrong only for a non-contiguous incoming gradient (expanded": (
        torch.neg,
        lambda g, x: -g * (g.stride(0) > 0),
        X,
    ),
    "AGL407 backward raises only for a non-contiguous": (torch.neg, lambda g, x: -g if g.is_contiguous() else 1 / 0, X),
    "AGL604 the gradient for `y` changes when `x` does not require grad": (
        torch.mul,
        lambda g, x, y: (g * y, g * x * x.requires_grad),
        X,
        Y,
    ),
    "AGL604 backward raises when `y` does not require grad: ZeroDivisionError": (
        torch.mul,
        lambda g, x, y: (g * y * (1 / y.requires_grad), g * x),
        X,
        Y,
    ),
    "AGL604 backward raises when `x` does not require grad": (
        torch.mul,
        lambda g, x, y: (g * y * (1 / x.requires_grad), g * x),
        X.detach(),
        Y,
    ),
    "AGL604 forward raises when `x` does not require grad: AttributeError": (
        lambda x, y: (x if x.requires_grad else None).mul(y),
        lambda g, x, y: (g * y, g * x),
        X,
        Y,
    ),
    "AGL603 backward raises when `x` is transposed: RuntimeError: view size": (
        torch.square,
        lambda g, x: 2 * g * x.view(-1).view(x.shape),
        X,
    ),
    "AGL606 the gradient for `y` is overwritten by a later call": (
        torch.add,
        lambda g, x, y: (g, WORKSPACE.copy_(g.sum(0))),
        X,
        ROW,
    ),
    "AGL606 the gradient for `x` changes when another forward runs": (remember, lambda g, x: 2 * g * LAST["x"], X),
    "AGL406 the gradient for `x` is not multiplied by the incoming gradient": (
        lambda x: x.new_ones(1),
        lambda g, x: x / 2,
        X,
    ),
    "AGL113 the gradient for `x` has NaN, from finite inputs": (
        torch.abs,
        lambda g, x: g * x / x.abs(),
        trained(X.detach().relu()),
    ),
    "AGL113 `output` has NaN in float16, but is finite in float64": (
        lambda x: x.exp() / x.exp(),
        lambda g, x: g * 0,
        trained(12 + X.detach().half()),
    ),
    "AGL605 the gradient for `y` is off by": (
        torch.add,
        lambda g, x, y: (g, row_by_row(g)),
        LONG,
        trained(LONG.detach()[0]),
    ),
}
CORRECT = {
    "padding that is never read": (lambda x: padded(2 * x), lambda g, x: padded(2 * g), X),
    "a buffer among the arguments": (
        lambda x, y: (store(y, x.mean(0)), 2 * x)[1],
        lambda g, x, y: (2 * g, None),
        X,
        torch.zeros(3),
    ),
    "a layout that torch refuses": (lambda x: 2 * x.view(-1), lambda g, x: 2 * g.reshape(x.shape), X),
    "a refused layout": (lambda x: 2 * memory(x) if x.is_contiguous() else refuse(), lambda g, x: 2 * g, X),
    "a refused frozen input": (
        lambda x, y: x * y if x.requires_grad else refuse(),
        lambda g, x, y: (g * y, g * x),
        X,
        Y,
    ),
    "a workspace that is copied out": (torch.add, lambda g, x, y: (g, WORKSPACE.copy_(g.sum(0)).clone()), X, ROW),
    "a cache of the latest result": (scratch_forward, lambda g, x: 2 * g * x, X),
    "masks of minus infinity": (masked, lambda g, x: g * (torch.arange(3) != 1), X),
    "a wide accumulator": (
        torch.add,
        lambda g, x, y: (g, row_by_row(g, torch.float64)),
        LONG,
        trained(LONG.detach()[0]),
    ),
    "terms that cancel in half precision": (
        lambda x, y: (x * y).softmax(1),
        lambda g, x, y: torch.func.vjp(lambda x, y: (x * y).softmax(1), x, y)[1](g),
        LONG,
        trained(4 * LONG.detach()[0]),
    ),
    "a saturated unit in half precision": (
        torch.tanh,
        lambda g, x: g * (1 - x.tanh().float().square()).to(g),
        trained(LONG.detach()),
    ),
}


@pytest.mark.parametrize("expected", FAULTY)
def test_a_fault_is_found_once_by_its_cause(expected):
    forward, backward, *inputs = FAULTY[expected]
    text = complaint(function(forward, backward), *inputs)
    assert text.startswith(f"Op: 1 finding\n{expected}"), text


@pytest.mark.parametrize("name", CORRECT)
def test_a_look_alike_is_verified(name):
    forward, backward, *inputs = CORRECT[name]
    assert complaint(function(forward, backward), *inputs) == ""


def test_the_allocation_and_the_write_are_named_by_their_lines():
    def backward(grad, x):
        harmless = torch.empty_like(grad).copy_(grad)
        return partly_written(store(grad, harmless + 1) - 1 if grad.is_contiguous() else grad)

    text = complaint(function(lambda x: partly_written(x, torch.zeros), backward), X)
    assert re.search(r"result = make\(values.shape, dtype=values.dtype\)  <- allocated here", text)
    assert re.search(r"ctypes.memmove\(.*  <- written during this line", text)


class InPlace(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(store(x, 2 * x))
        return x

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad


def test_a_declared_write_is_fine():
    assert complaint(InPlace, X) == ""


def keeping(keep):
    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            result = x.exp().contiguous()
            keep(ctx, result)
            return result

        @staticmethod
        def backward(ctx, grad):
            return grad * (ctx.saved_tensors or [ctx.result])[0].view(grad.shape)

    return Exp


@pytest.mark.parametrize(
    ("keep", "leaks"),
    [
        (lambda ctx, result: ctx.save_for_backward(result), False),
        (lambda ctx, result: ctx.save_for_backward(result.view(-1).detach()), False),
        (lambda ctx, result: ctx.save_for_backward(result.view(-1)), True),
        (lambda ctx, result: setattr(ctx, "result", result), True),
    ],
)
def test_a_dropped_result_must_be_freed(keep, leaks):
    text = complaint(keeping(keep), X)
    assert text.startswith("Exp: 1 finding\nAGL212 `output` stays in memory") if leaks else text == ""


def test_a_private_buffer_that_a_kernel_edits_spoils_a_second_backward():
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(2 * x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            (slope,) = ctx.saved_tensors
            return store(slope, slope * grad).clone()

    assert "AGL606 the gradient for `x` changes in a second backward pass" in complaint(Square, X)


def checkpoint(*, restores_random=True, restores_autocast=True):
    class Rerun(Function):
        @staticmethod
        def forward(ctx, block, x):
            ctx.block, ctx.random, ctx.autocast = block, torch.get_rng_state(), torch.is_autocast_cpu_enabled()
            ctx.save_for_backward(x)
            return block(x)

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensors[0].detach().requires_grad_()
            with torch.random.fork_rng([]), torch.enable_grad():
                if restores_random:
                    torch.set_rng_state(ctx.random)
                with torch.autocast("cpu", enabled=ctx.autocast and restores_autocast):
                    again = ctx.block(x)
            return None, *torch.autograd.grad(again, x, grad.to(again.dtype))

    return Rerun


def linear(x):
    return x @ Y.detach().to(x.dtype).T


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
class TestRecompute:
    def test_other_random_numbers(self):
        assert complaint(checkpoint(), nn.Dropout(0.5), LONG.float()) == ""
        text = complaint(checkpoint(restores_random=False), nn.Dropout(0.5), LONG.float())
        assert text.startswith("Rerun: 1 finding\nAGL607 backward runs forward's work again with other random numbers")

    def test_another_autocast(self):
        with torch.autocast("cpu"):
            assert complaint(checkpoint(), linear, X) == ""
            text = complaint(checkpoint(restores_autocast=False), nn.Linear(3, 2).requires_grad_(False), X)
        assert "AGL607 backward runs forward's work again in float32, where forward ran under autocast in bf" in text

    def test_side_effects(self):
        norm = nn.BatchNorm1d(3, affine=False)
        assert "repeats its side effects" in complaint(checkpoint(), norm, X)
        assert norm.num_batches_tracked == 0
        assert complaint(checkpoint(), norm.eval(), X) == ""

    def test_a_mask_that_is_drawn_again_by_hand(self):
        def dropped(x, *_):
            return x * (torch.rand(x.shape) > 0.5)

        text = complaint(function(dropped, dropped), X)
        assert "AGL607 the gradient for `x` is right only if backward draws the random numbers that forward" in text


def with_rules(jvp=None, vmap=None):
    class Product(Function):
        @staticmethod
        def forward(x, y):
            return x.cumsum(0) * y

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            x, y = ctx.saved_tensors
            return (grad * y).flip(0).cumsum(0).flip(0), grad * x.cumsum(0)

    if jvp:
        Product.jvp = staticmethod(lambda ctx, dx, dy: jvp(dx, dy, *ctx.saved_tensors))
    if vmap:
        Product.vmap = staticmethod(lambda info, dims, x, y: (vmap(dims, x, y), 0))
    return Product


def in_front(dims, *tensors):
    return [one[None] if dim is None else one.movedim(dim, 0) for dim, one in zip(dims, tensors, strict=True)]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"jvp": lambda dx, dy, x, y: dx.cumsum(0) * y + x.cumsum(0) * dy}, ""),
        ({"jvp": lambda dx, dy, x, y: dx.cumsum(0) * y}, "AGL601 jvp disagrees with backward for `y`"),
        ({"jvp": lambda dx, dy, x, y: y + x.cumsum(0)}, "AGL406 jvp is not multiplied by the tangent of `x`"),
        ({"vmap": lambda *given: in_front(*given)[0].cumsum(1) * in_front(*given)[1]}, ""),
        (
            {"vmap": lambda *given: in_front(*given)[0].cumsum(0) * in_front(*given)[1]},
            "AGL601 vmap gives other values",
        ),
    ],
)
def test_other_rules(rules, expected):
    text = complaint(with_rules(**rules), X, Y)
    assert text.partition("\n")[2].startswith(expected)
    assert bool(text) == bool(expected)
