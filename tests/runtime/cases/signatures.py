"""Signatures, calls, autocast and transforms."""

from functools import partial

import torch
from runtime.support import leaf, needs_torch
from torch.autograd import Function


def bad_max_has_two_outputs():
    class Max(Function):
        @staticmethod
        def forward(ctx, x):
            return x.max(0)

        @staticmethod
        def backward(ctx, grad):  # finds: AGL301 forward returned 2 outputs
            return grad.expand(3)

    Max.apply(leaf())[0].backward()


def bad_backward_without_ctx():
    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(grad):  # finds: AGL301 add `ctx`
            return grad * 2

    Double.apply(leaf()).sum().backward()


def bad_self_before_ctx():
    class Double(Function):
        def forward(self, ctx, x):  # finds: AGL302 remove `self`
            return x * 2

    Double.apply(leaf())


def bad_self_before_ctx_in_backward():
    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        def backward(self, ctx, grad):  # finds: AGL301 remove `self`
            return grad * 2

    Double.apply(leaf()).sum().backward()


def bad_no_ctx_and_a_default():
    class Scale(Function):
        @staticmethod
        def forward(x, factor=2.0):  # finds: AGL302 takes no ctx
            return x * factor

    Scale.apply(leaf())


def bad_ctx_beside_setup_and_a_default():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, factor=2.0):  # finds: AGL302 remove `ctx`
            ctx.save_for_backward(x)
            return x * factor

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

    Scale.apply(leaf(), 3.0)


def bad_setup_context_misspelt():
    class Double(Function):
        @staticmethod
        def forward(x):  # finds: AGL302 rename `setup_ctx`
            return x * 2

        @staticmethod
        def setup_ctx(ctx, inputs, output):
            pass

    Double.apply(leaf())


def bad_setup_context_spreads_its_inputs():
    class Mul(Function):
        @staticmethod
        def forward(a, b):
            return a * b

        @staticmethod
        def setup_context(ctx, a, b, output):  # finds: AGL303 def setup_context(ctx, inputs, output)
            ctx.save_for_backward(a, b)

    Mul.apply(leaf(), leaf())


def bad_inputs_saved_whole():
    class Square(Function):
        @staticmethod
        def forward(x):
            return x * x

        @staticmethod
        def setup_context(ctx, inputs, output):
            x = inputs
            ctx.save_for_backward(x)  # finds: AGL206 x = inputs  <- assigned here

    Square.apply(leaf())


def bad_inputs_kept_whole():
    class Total(Function):
        @staticmethod
        def forward(x):
            return x.sum()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.shape = inputs.shape  # finds: AGL303 as a tensor

    Total.apply(leaf())


def bad_pair_of_outputs_used_as_a_tensor():
    class Sort(Function):
        @staticmethod
        def forward(x):
            return x * 2, x * 3

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.shape = output.shape  # finds: AGL303 `output`

    Sort.apply(leaf())


def bad_no_backward():
    class Double(Function):  # finds: AGL304 define `backward`
        @staticmethod
        def forward(ctx, x):
            return x * 2

    Double.apply(leaf()).sum().backward()


def bad_backward_indented_into_forward():
    class Double(Function):
        @staticmethod  # noqa: RET503
        def forward(ctx, x):
            return x * 2

            def backward(ctx, grad):  # finds: AGL304 indented
                return grad * 2

    Double.apply(leaf()).sum().backward()


def bad_no_jvp():
    class Double(Function):  # finds: AGL304 no jvp
        @staticmethod
        def forward(x):
            return x * 2

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

    torch.func.jvp(Double.apply, (torch.ones(3),), (torch.ones(3),))


def bad_ctx_passed_to_apply():
    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

    Double.apply(None, leaf())  # finds: AGL305 is given 2 arguments


def bad_count_through_partial():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, factor):
            return x * factor

    partial(Scale.apply, leaf())()  # finds: AGL305 pass `factor`


def bad_count_with_setup_context_through_a_table():
    class Scale(Function):
        @staticmethod
        def forward(x, factor):
            return x * factor

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

    table = {"scale": Scale.apply}
    table["scale"](leaf())  # finds: AGL305 Scale.apply


def bad_keyword_through_an_attribute():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, low=0, high=1):
            return x.clamp(low, high)

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.op = Scale.apply

        def forward(self, x):
            return self.op(x, high=2)  # finds: AGL307 Scale.apply

    Layer()(leaf())


def bad_unknown_keyword():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, factor):
            return x * factor

    Scale.apply(leaf(), facter=2)  # finds: AGL307


def bad_instance_in_a_module():
    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.op = Double()

        def forward(self, x):
            return self.op(x)  # finds: AGL308 `Double.apply(...)`

    Layer()(leaf())


def bad_class_called_in_place_of_apply():
    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

    y = Double(leaf())  # finds: AGL308 `Double.apply(...)`
    y.sum().backward()


def bad_convolution_under_autocast():
    class Convolve(Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(weight)
            return torch.conv1d(x, weight)

        @staticmethod
        def backward(ctx, grad):
            (weight,) = ctx.saved_tensors
            return torch.conv_transpose1d(grad, weight), None  # finds: AGL311 autocast

    with torch.autocast("cpu", torch.bfloat16):
        y = Convolve.apply(leaf(1, 1, 3), torch.ones(1, 1, 1))
    y.sum().backward()


def bad_einsum_under_autocast():
    class Project(Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(weight)
            return x @ weight

        @staticmethod
        def backward(ctx, grad):
            (weight,) = ctx.saved_tensors
            return torch.einsum("ik,jk->ij", grad, weight), None  # finds: AGL311 autocast

    with torch.autocast("cpu", torch.bfloat16):
        y = Project.apply(leaf(2, 3), torch.ones(3, 3))
    y.sum().backward()


def bad_jacrev_through_a_model():
    class Double(Function):
        @staticmethod
        def forward(ctx, x):  # finds: AGL312 needs a setup_context
            return x * 2

    class Layer(torch.nn.Module):
        def forward(self, x):
            return Double.apply(x)

    torch.func.jacrev(torch.nn.Sequential(Layer()))(torch.ones(3))


def bad_vmap_without_a_rule():
    class Double(Function):  # finds: AGL312 no rule
        @staticmethod
        def forward(x):
            return x * 2

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

    torch.vmap(lambda x: Double.apply(x))(torch.ones(2, 3))


def bad_generated_rule_over_numpy():
    class Double(Function):
        generate_vmap_rule = True  # finds: AGL312 cannot work

        @staticmethod
        def forward(x):
            return torch.from_numpy(x.numpy() * 2)

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

    torch.vmap(Double.apply)(torch.ones(2, 3))


def bad_generated_rule_over_item():
    class Normalise(Function):
        generate_vmap_rule = True  # finds: AGL312 cannot work

        @staticmethod
        def forward(x):
            return x / x.max().item()

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

    torch.vmap(Normalise.apply)(torch.ones(2, 3))


def bad_vmap_rule_returns_no_dimensions():
    class Double(Function):
        @staticmethod
        def forward(x):
            return x * 2

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

        @staticmethod
        def vmap(info, in_dims, x):  # finds: AGL312 `(output, out_dims)`
            return x * 2

    torch.vmap(Double.apply)(torch.ones(2, 3))


def bad_jacrev_batches_a_backward_in_numpy():
    class Double(Function):
        @staticmethod
        def forward(x):
            return x * 2

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

        @staticmethod
        def backward(ctx, grad):
            return torch.from_numpy(grad.detach().numpy() * 2)  # finds: AGL312 Function of its own

    torch.func.jacrev(Double.apply)(torch.ones(3))


def bad_operator_returns_too_few():
    needs_torch("2.4")

    @torch.library.custom_op("signatures::scale", mutates_args=())
    def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
        return x * factor

    def backward(ctx, grad):
        return grad * 2  # finds: AGL101 `factor`

    scale.register_autograd(backward)
    scale(leaf(), 2.0).sum().backward()


def bad_operator_drops_a_gradient():
    needs_torch("2.4")

    @torch.library.custom_op("signatures::add", mutates_args=())
    def add(x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return x + bias

    def backward(ctx, grad):
        return grad, None  # finds: AGL112 `bias`

    add.register_autograd(backward)
    add(leaf(), leaf()).sum().backward()


def bad_operator_saves_a_number():
    needs_torch("2.4")

    @torch.library.custom_op("signatures::power", mutates_args=())
    def power(x: torch.Tensor, exponent: int) -> torch.Tensor:
        return x**exponent

    def setup(ctx, inputs, output):
        ctx.save_for_backward(*inputs)  # finds: AGL206 an int

    power.register_autograd(lambda ctx, grad: (grad, None), setup_context=setup)
    power(leaf(), 2)


def bad_operator_keeps_its_output():
    needs_torch("2.4")

    @torch.library.custom_op("signatures::exp", mutates_args=())
    def exp(x: torch.Tensor) -> torch.Tensor:
        return x.exp()

    def setup(ctx, inputs, output):
        ctx.result = output  # finds: AGL212

    exp.register_autograd(lambda ctx, grad: grad * ctx.result, setup_context=setup)
    exp(leaf()).sum().backward()


def bad_operator_edits_its_gradient():
    needs_torch("2.4")

    @torch.library.custom_op("signatures::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    def backward(ctx, grad):
        return grad.mul_(2)  # finds: AGL405

    double.register_autograd(backward)
    double(leaf()).backward(torch.ones(3))


def bad_operator_spreads_a_list():
    needs_torch("2.4")

    @torch.library.custom_op("signatures::total", mutates_args=())
    def total(terms: list[torch.Tensor]) -> torch.Tensor:
        return terms[0] + terms[1]

    def backward(ctx, grad):
        return grad, grad  # finds: AGL102

    total.register_autograd(backward)
    total([leaf(), leaf()]).sum().backward()


def bad_operator_gradient_shape():
    needs_torch("2.4")

    @torch.library.custom_op("signatures::sum", mutates_args=())
    def total(scale: float, x: torch.Tensor) -> torch.Tensor:
        return x.sum() * scale

    def backward(ctx, grad):
        return None, grad  # finds: AGL111 `x`

    total.register_autograd(backward)
    total(2.0, leaf()).backward()


def bad_operator_without_backward():
    needs_torch("2.4")

    @torch.library.custom_op("signatures::bare", mutates_args=())
    def bare(x: torch.Tensor) -> torch.Tensor:  # finds: AGL304 register_autograd
        return x * 2

    bare(leaf()).sum().backward()


def bad_custom_bwd_on_forward():
    needs_torch("2.4")

    class Op(Function):
        @staticmethod
        @torch.amp.custom_bwd(device_type="cpu")  # finds: AGL311
        def forward(ctx, x):
            return x * 2

    Op.apply(leaf())


def bad_vjp_under_func():
    class Op(Function):
        @staticmethod
        def forward(x):
            return x * 2

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

        @staticmethod
        def vjp(ctx, grad):  # finds: AGL304 rename
            return grad * 2

    torch.func.grad(Op.apply)(torch.tensor(1.0))


def bad_vmap_rule_signature():
    class Op(Function):
        @staticmethod
        def forward(x):
            return x * 2

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

        @staticmethod
        def vmap(in_dims, x):  # finds: AGL312 `def vmap(info, in_dims, x)`
            return x * 2, 0

    torch.vmap(Op.apply)(torch.ones(2, 3))


def bad_jacfwd_no_vmap():
    class Op(Function):  # finds: AGL312
        @staticmethod
        def forward(x):
            return x * 2

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

        @staticmethod
        def jvp(ctx, t):
            return t * 2

    torch.func.jacfwd(Op.apply)(torch.ones(3))


def bad_generated_vmap_if():
    class Op(Function):
        generate_vmap_rule = True  # finds: AGL312

        @staticmethod
        def forward(x):
            return x * 2 if x.sum() > 0 else x * 3

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

    torch.vmap(Op.apply)(torch.ones(2, 3))


def ok_operator_with_defaults_and_keywords():
    needs_torch("2.4")

    @torch.library.custom_op("signatures::shift", mutates_args=())
    def shift(x: torch.Tensor, offset: float = 0.0, *, gain: float = 1.0) -> tuple[torch.Tensor, torch.Tensor]:
        return x * gain + offset, x.argmax()

    def setup(ctx, inputs, keyword_only_inputs, output):
        ctx.gain = keyword_only_inputs["gain"]

    def backward(ctx, grad, _):
        return grad * ctx.gain, None

    shift.register_autograd(backward, setup_context=setup)
    shift(leaf(), gain=2.0)[0].sum().backward()


def ok_error_of_another_call_on_the_same_line():
    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

    def helper(x):
        return x

    try:
        Double.apply(helper(leaf(), factor=2))
    except TypeError as error:
        assert type(error) is TypeError


def ok_forward_replaced_while_watching():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad

    Scale.apply(leaf())
    Scale.forward = staticmethod(lambda ctx, x: x * 3)
    assert Scale.apply(torch.ones(1)).item() == 3


def ok_class_made_from_closures():
    def make(forward, backward):
        return type("Made", (Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)})

    make(lambda ctx, x: x * 2, lambda ctx, grad: grad * 2).apply(leaf()).sum().backward()
    make(partial(lambda k, ctx, x: x * k, 2), partial(lambda k, ctx, g: g * k, 2)).apply(leaf()).sum().backward()


def bad_self_left_under_staticmethod():
    class Double(Function):
        @staticmethod
        def forward(self, ctx, x):  # finds: AGL302 remove `self` from forward and backward
            return x * 2

    Double.apply(leaf())


def shift_operator(name, backward):
    needs_torch("2.4")

    @torch.library.custom_op(f"cases::{name}", mutates_args=())
    def shift(x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        return x + 1

    shift.register_autograd(backward, setup_context=lambda ctx, inputs, output: None)
    return shift


def bad_gradient_for_a_dropped_default():
    def backward(ctx, grad):
        return grad, grad  # finds: AGL102 the dispatcher has dropped `bias`

    shift_operator("surplus", backward)(leaf(), None).sum().backward()


def bad_flag_of_a_dropped_default():
    def backward(ctx, grad):
        return grad, grad if ctx.needs_input_grad[1] else None  # finds: AGL215 the dispatcher has dropped `bias`

    shift_operator("flag", backward)(leaf(), None).sum().backward()


def bad_operator_under_a_transform():
    shift = shift_operator("transformed", lambda ctx, grad: grad)
    torch.func.grad(lambda x: shift(x).sum())(leaf())  # finds: AGL312 call the operator from the forward
