"""torch.compile."""

import pytest
import torch
from runtime.support import leaf, needs_torch
from torch.autograd import Function


def compiled(function, fullgraph=True):
    needs_torch("2.13")
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=fullgraph)


def operator(name, fake, backward=lambda ctx, grad: grad * 2):
    needs_torch("2.13")

    @torch.library.custom_op(f"compiled::{name}", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    double.register_fake(fake)
    double.register_autograd(backward)
    return compiled(lambda x: double(x))


class Round(Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x.round()

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, grad):
        return grad


def bad_backward_skipped_under_a_transform():
    def loss(x):
        return Round.apply(x).sum()  # finds: AGL608 Round.backward is skipped

    if compiled(torch.func.grad(loss))(torch.ones(3)).any():
        pytest.skip("this torch calls backward")


def ok_transform_that_falls_back_to_eager():
    def loss(x):
        rounded = Round.apply(x)
        torch._dynamo.graph_break()
        return rounded.sum()

    assert compiled(lambda x: torch.func.grad(loss)(x), fullgraph=False)(torch.ones(3)).all()


def ok_generated_rule_and_a_constant():
    compiled(torch.func.vmap(lambda x: Round.apply(x)))(torch.ones(2, 3))
    constant = torch.ones(3)
    compiled(torch.func.grad(lambda x: (x * Round.apply(constant)).sum()))(torch.ones(3))


def bad_unused_jvp():
    class Rotate(Round):
        @staticmethod
        def jvp(ctx, tangent):  # finds: AGL608 because it defines jvp
            return tangent.clone()

    compiled(lambda x: Rotate.apply(x))(leaf())


def bad_branch_on_a_value_in_backward():
    class Clip(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, grad):
            if grad.norm() > 1:  # finds: AGL608 cannot trace Clip.backward
                return grad / grad.norm()
            return grad

    compiled(lambda x: Clip.apply(x))(leaf())


def bad_operator_whose_backward_leaves_torch():
    @staticmethod
    def backward(ctx, grad):
        return torch.from_numpy(grad.numpy() * 2)  # finds: AGL608 custom_op

    operator("numpy", lambda x: torch.empty_like(x), backward)(leaf())


def bad_fake_that_reads_values():
    def fake(x):
        return torch.from_numpy(x.numpy())  # finds: AGL608 tensors without data

    operator("reads", fake)(leaf())


def bad_fake_with_another_parameter():
    def fake(x, factor):  # finds: AGL315 takes (x, factor)
        return torch.empty_like(x)

    operator("surplus", fake)(leaf())


def bad_fake_of_a_defined_operator():
    def fake(x):  # finds: AGL315 (x, count)
        return torch.empty_like(x)

    needs_torch("2.13")
    if not hasattr(torch.ops.compiled, "repeat"):
        torch.library.define("compiled::repeat", "(Tensor x, int count) -> Tensor")
        torch.library.impl("compiled::repeat", "cpu", lambda x, count: x * count)
        torch.library.register_fake("compiled::repeat", fake)
    compiled(lambda x: torch.ops.compiled.repeat(x, 2))(torch.ones(3))


def bad_same_tensor_twice():
    class Product(Function):
        @staticmethod
        def forward(ctx, a, b):
            return a * b

        @staticmethod
        def backward(ctx, grad):
            return grad, grad

    compiled(lambda x: Product.apply(x, x))(leaf())  # finds: AGL608 duplicate tensor input


def bad_operator_without_a_fake():
    needs_torch("2.13")

    @torch.library.custom_op("compiled::bare", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:  # finds: AGL608 has no fake
        return x * 2

    compiled(lambda x: double(x))(torch.ones(3))
