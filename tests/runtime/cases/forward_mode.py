"""Forward mode, and what callers do with outputs."""

import pytest
import torch
from runtime.support import leaf, needs_torch
from torch.autograd import Function, forward_ad


def with_tangent(function):
    with forward_ad.dual_level():
        function(forward_ad.make_dual(torch.ones(3), torch.ones(3)))


def bad_new_tangent_for_an_input_that_is_handed_back():
    class Reverse(Function):
        @staticmethod
        def forward(ctx, x):
            return x

        @staticmethod
        def jvp(ctx, tangent):
            return -tangent  # finds: AGL111 `.clone()` from forward

    with_tangent(Reverse.apply)


def bad_new_tangent_for_an_edit_in_place():
    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        @staticmethod
        def jvp(ctx, tangent):
            return tangent * 2  # finds: AGL111 in place too

    with_tangent(Double.apply)


def bad_tangent_of_the_inputs_shape():
    class Total(Function):
        @staticmethod
        def forward(ctx, x):
            return x.sum()

        @staticmethod
        def jvp(ctx, tangent):
            return tangent * 1  # finds: AGL111 shape [3] for an output of shape []

    with_tangent(Total.apply)


def bad_tangent_for_a_constant_output():
    class Pair(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_non_differentiable(sign := x.sign())
            return x * 2, sign

        @staticmethod
        def jvp(ctx, tangent):
            return tangent * 2, tangent * 0  # finds: AGL107 output 2

    with_tangent(Pair.apply)


def ok_flat_function_ignores_its_tangent():
    class Floor(Function):
        @staticmethod
        def forward(ctx, x):
            return x.floor()

        @staticmethod
        def jvp(ctx, tangent):
            return torch.zeros_like(tangent)

    with_tangent(Floor.apply)


def square_with_rules():
    class Square(Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x):
            return x * x

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            return 2 * ctx.saved_tensors[0] * grad

        @staticmethod
        def jvp(ctx, tangent):
            return 2 * ctx.saved_tensors[0] * tangent

    return Square


def bad_forward_mode_over_forward_mode():
    needs_torch("2.4")
    square, jacfwd = square_with_rules(), torch.func.jacfwd
    if jacfwd(jacfwd(square.apply))(torch.ones(())):  # finds: AGL410 forward mode over forward mode
        pytest.skip("this torch differentiates jvp")


def ok_forward_mode_over_reverse_mode():
    assert torch.func.hessian(square_with_rules().apply)(torch.ones(())) == 2


def bad_pass_of_its_own_within_a_transform():
    class Square(square_with_rules()):
        @staticmethod
        def backward(ctx, grad):
            with torch.enable_grad():
                x = ctx.saved_tensors[0].detach().requires_grad_()  # finds: AGL312 torch.func.vjp
                return torch.autograd.grad(x * x, x, grad)

    torch.func.grad(Square.apply)(torch.ones(()))


class Halves(Function):
    @staticmethod
    def forward(ctx, x):
        return x / 2, x / 2

    @staticmethod
    def backward(ctx, first, second):
        return (first + second) / 2


def bad_outputs_used_as_a_tensor():
    halves = Halves.apply(leaf())  # finds: AGL314 uses `halves` as a tensor
    torch.relu(halves)


def bad_outputs_unpacked_later():
    halves = Halves.apply(leaf())
    _, _, _ = halves  # finds: AGL314 a tuple of 2 outputs, but its caller unpacks 3 values


def ok_error_beside_the_outputs():
    halves = Halves.apply(leaf())
    with pytest.raises(ValueError):
        _, _ = halves[0].shape
