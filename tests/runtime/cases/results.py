"""What backward returns."""

from collections import namedtuple

import torch
from runtime.support import leaf
from torch.autograd import Function


def bad_second_of_two_functions():
    class Good(Function):
        @staticmethod
        def forward(ctx, x):
            return x + 1

        @staticmethod
        def backward(ctx, grad):
            return grad

    class Short(Function):
        @staticmethod
        def forward(ctx, x, gain):
            return x * gain

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad  # finds: AGL101 none is returned for `gain`

    Good.apply(Short.apply(Good.apply(leaf()), 2)).sum().backward()


def bad_short_on_the_branch_taken():
    class Clip(Function):
        @staticmethod
        def forward(ctx, x, limit):
            ctx.limit = limit
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            if ctx.limit is None:
                return grad  # finds: AGL101 returns  grad  (missing)
            if ctx.limit == 0:
                return grad * 0, None
            return grad.clamp(max=ctx.limit), None

    Clip.apply(leaf(), None).sum().backward()


def bad_short_behind_a_decorator():
    def logged(method):
        def inner(*args):
            return method(*args)

        return inner

    class Scale(Function):
        @staticmethod
        @logged
        def forward(ctx, x, factor):
            return x * factor

        @staticmethod
        @logged
        def backward(ctx, grad):
            return grad * 2  # finds: AGL101 `factor`

    Scale.apply(leaf(), 2).sum().backward()


def bad_short_under_autograd_grad():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, factor):
            return x * factor

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, grad):
            return (grad * 2,)  # finds: AGL101 `factor`

    x = leaf()
    torch.autograd.grad(Scale.apply(x, 2).sum(), x)


def bad_short_inside_reentrant_checkpoint():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, factor):
            return x * factor

        @staticmethod
        def backward(ctx, grad):
            return grad * 2  # finds: AGL101 `factor`

    torch.utils.checkpoint.checkpoint(lambda x: Scale.apply(x, 2).sin(), leaf(), use_reentrant=True).sum().backward()


def bad_short_under_func_grad():
    class Scale(Function):
        @staticmethod
        def forward(x, factor):
            return x * factor

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

        @staticmethod
        def backward(ctx, grad):
            return grad * 2  # finds: AGL101 Scale.backward returns 1 gradient

    torch.func.grad(lambda x: Scale.apply(x, 2).sum())(torch.ones(3))


def bad_short_under_gradcheck():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, factor):
            return x * factor

        @staticmethod
        def backward(ctx, grad):
            return grad * 2  # finds: AGL101 `factor`

    torch.autograd.gradcheck(Scale.apply, (leaf().double(), 2))


def bad_short_in_the_backward_of_a_backward():
    class Slope(Function):
        @staticmethod
        def forward(ctx, grad, x):
            return 2 * x * grad

        @staticmethod
        def backward(ctx, outer):
            return outer  # finds: AGL101 Slope.backward

    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return Slope.apply(grad, *ctx.saved_tensors)

    x = leaf()
    torch.autograd.grad(Square.apply(x).sum(), x, create_graph=True)[0].sum().backward()


def bad_dict_of_gradients():
    class Add(Function):
        @staticmethod
        def forward(ctx, a, b):
            return a + b

        @staticmethod
        def backward(ctx, grad):
            return {"a": grad, "b": grad}  # finds: AGL103 a dict

    Add.apply(leaf(), leaf()).sum().backward()


def bad_backward_yields():
    class Add(Function):
        @staticmethod
        def forward(ctx, a, b):
            return a + b

        @staticmethod
        def backward(ctx, grad):  # finds: AGL103 a generator
            yield grad
            yield grad

    Add.apply(leaf(), leaf()).sum().backward()


def bad_max_returns_a_pair():
    class Spread(Function):
        @staticmethod
        def forward(ctx, x, rows):
            return x.expand(rows, -1).clone()

        @staticmethod
        def backward(ctx, grad):
            return grad.max(0), None  # finds: AGL104 gradient of `x`

    Spread.apply(leaf(), 2).sum().backward()


def bad_numpy_gradient():
    class Sine(Function):
        @staticmethod
        def forward(ctx, x):
            return x.sin()

        @staticmethod
        def backward(ctx, grad):
            return grad.numpy() * 2  # finds: AGL106 torch.from_numpy

    Sine.apply(leaf()).sum().backward()


def bad_method_not_called():
    class Copy(Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return grad.clone  # finds: AGL106 call it

    Copy.apply(leaf()).sum().backward()


def bad_sum_of_no_terms():
    class Gate(Function):
        @staticmethod
        def forward(ctx, x, gain):
            return x * gain

        @staticmethod
        def backward(ctx, grad):
            total = sum(grad[i] for i in range(0))
            return grad, total  # finds: AGL106 an int as the gradient of `gain`

    Gate.apply(leaf(), leaf()).sum().backward()


def bad_gradient_for_a_number():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, factor):
            return x * factor

        @staticmethod
        def backward(ctx, grad):
            return grad, grad.sum()  # finds: AGL107 `factor`, which in this call is a float

    Scale.apply(leaf(), 2.0).sum().backward()


def bad_shape_after_a_non_tensor():
    class Project(Function):
        @staticmethod
        def forward(ctx, mode, x, weight):
            ctx.save_for_backward(x, weight)
            return x @ weight

        @staticmethod
        def backward(ctx, grad):
            x, weight = ctx.saved_tensors
            return None, grad @ weight.T, grad.T @ x  # finds: AGL111 shape [4, 3] for `weight`

    Project.apply("fast", leaf(2, 3), leaf(3, 4)).sum().backward()


def bad_shape_after_an_absent_and_a_frozen_tensor():
    class Shift(Function):
        @staticmethod
        def forward(ctx, mask, bias, x):
            return x.sum()

        @staticmethod
        def backward(ctx, grad):
            return None, None, grad  # finds: AGL111 shape [] for `x`

    Shift.apply(torch.ones(3, dtype=torch.bool), None, leaf()).backward()


def bad_device():
    class Copy(Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return torch.zeros(3)  # finds: AGL111 which is on meta

    Copy.apply(torch.ones(3, device="meta", requires_grad=True)).sum().backward()


def bad_complex_for_the_real_input():
    class Mix(Function):
        @staticmethod
        def forward(ctx, z, gain):
            return z * gain

        @staticmethod
        def backward(ctx, grad):
            return grad, grad  # finds: AGL111 complex gradient for `gain`

    Mix.apply(torch.ones(3, dtype=torch.cfloat, requires_grad=True), leaf()).abs().sum().backward()


def bad_bool_gradient():
    class Relu(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x > 0)
            return x.relu()

        @staticmethod
        def backward(ctx, grad):
            (mask,) = ctx.saved_tensors
            return mask & (grad != 0)  # finds: AGL111 torch.bool

    Relu.apply(leaf()).sum().backward()


def bad_shape_with_as_many_elements():
    class Total(Function):
        @staticmethod
        def forward(ctx, x):
            return x.sum()

        @staticmethod
        def backward(ctx, grad):
            return grad.expand(2, 2)  # finds: AGL111 shape [2, 2] for `x`

    Total.apply(leaf(4)).backward()


def bad_gradient_computed_and_not_returned():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, gain):
            ctx.save_for_backward(x, gain)
            return x * gain

        @staticmethod
        def backward(ctx, grad):
            _, gain = ctx.saved_tensors
            grad_gain = None
            return grad * gain, grad_gain  # finds: AGL112 None for `gain`

    Scale.apply(leaf(), torch.nn.Parameter(torch.ones(3))).sum().backward()


def bad_dropped_under_an_elif():
    class Add(Function):
        @staticmethod
        def forward(ctx, a, b):
            return a + b

        @staticmethod
        def backward(ctx, grad):
            grad_a = grad_b = None
            if ctx.needs_input_grad[0]:
                grad_a = grad
            elif ctx.needs_input_grad[1]:
                grad_b = grad
            return grad_a, grad_b  # finds: AGL112 None for `b`

    Add.apply(leaf(), leaf()).sum().backward()


def bad_dropped_among_many():
    class Total(Function):
        @staticmethod
        def forward(ctx, *terms):
            return sum(terms)

        @staticmethod
        def backward(ctx, grad):
            return grad, grad, None  # finds: AGL112 `terms[2]`

    Total.apply(leaf(), leaf(), leaf()).sum().backward()


def bad_guard_of_another_input():
    class Add(Function):
        @staticmethod
        def forward(ctx, x, mode, bias):
            return x + bias

        @staticmethod
        def backward(ctx, grad):
            grad_bias = grad if ctx.needs_input_grad[1] else None  # finds: AGL215
            return grad, None, grad_bias

    Add.apply(leaf(), "fast", leaf()).sum().backward()


def bad_gradient_in_the_slot_of_a_frozen_input():
    class Scale(Function):
        @staticmethod
        def forward(ctx, mask, x):
            return x * mask

        @staticmethod
        def backward(ctx, grad):
            return grad, None  # finds: AGL112 check the order

    Scale.apply(torch.ones(3), leaf()).sum().backward()


def bad_return_inside_a_loop_that_never_runs():
    class Total(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.steps = 0
            return x.clone()

        @staticmethod  # noqa: RET503
        def backward(ctx, grad):
            for _ in range(ctx.steps):  # finds: AGL105
                return grad

    Total.apply(leaf()).sum().backward()


def bad_unbound_in_a_try():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, bias):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            if ctx.needs_input_grad[1]:
                grad_bias = grad
            try:
                return grad, grad_bias  # finds: AGL109 `grad_bias`
            finally:
                del grad

    Scale.apply(leaf(), None).sum().backward()


def bad_none_kept_on_ctx():
    class Shift(Function):
        @staticmethod
        def forward(ctx, x, bias):
            ctx.bias = bias
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return grad, grad.to(ctx.bias.dtype)  # finds: AGL110 `ctx.bias`

    Shift.apply(leaf(), None).sum().backward()


def bad_none_given_to_a_helper():
    def kernel(first, second):
        return first.contiguous() + second.contiguous()

    class Fork(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return x * 1, x * 1

        @staticmethod
        def backward(ctx, grad, grad_state):
            return kernel(grad, grad_state)  # finds: AGL110 `grad_state`

    Fork.apply(leaf())[0].sum().backward()


def bad_none_among_starred_gradients():
    class Split(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return tuple(part.clone() for part in x.chunk(3))

        @staticmethod
        def backward(ctx, *grads):
            return torch.cat(grads)  # finds: AGL110 `grads[1]`

    Split.apply(leaf())[0].sum().backward()


def bad_none_in_a_comprehension():
    class Split(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return tuple(part.clone() for part in x.chunk(3))

        @staticmethod
        def backward(ctx, *grads):
            return torch.cat([grad.contiguous() for grad in grads])  # finds: AGL110 set_materialize_grads

    Split.apply(leaf())[0].sum().backward()


def bad_saved_none_in_a_torch_call():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(weight)
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            (weight,) = ctx.saved_tensors
            spare = torch.empty_like(weight)  # finds: AGL110 `weight`
            return grad, spare

    Scale.apply(leaf(), None).sum().backward()


def bad_tangent_of_a_number_is_none():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, factor):
            return x * factor

        @staticmethod
        def jvp(ctx, x_tangent, factor_tangent):
            return x_tangent * factor_tangent  # finds: AGL110 `factor_tangent`

    with torch.autograd.forward_ad.dual_level():
        Scale.apply(torch.autograd.forward_ad.make_dual(torch.ones(3), torch.ones(3)), 2.0)


def bad_jvp_returns_one_for_each_input():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, factor):
            return x * factor

        @staticmethod
        def jvp(ctx, tangent, _):
            return tangent * 2, None  # finds: AGL102 2 tangents

    with torch.autograd.forward_ad.dual_level():
        Scale.apply(torch.autograd.forward_ad.make_dual(torch.ones(3), torch.ones(3)), 2.0)


def bad_jvp_returns_nothing():
    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def jvp(ctx, tangent):
            tangent * 2  # finds: AGL105 Double.jvp

    with torch.autograd.forward_ad.dual_level():
        Double.apply(torch.autograd.forward_ad.make_dual(torch.ones(3), torch.ones(3)))


def bad_jvp_returns_a_number():
    class Floor(Function):
        @staticmethod
        def forward(ctx, x):
            return x.floor()

        @staticmethod
        def jvp(ctx, tangent):
            return 0  # finds: AGL106 Floor.jvp

    with torch.autograd.forward_ad.dual_level():
        Floor.apply(torch.autograd.forward_ad.make_dual(torch.ones(3), torch.ones(3)))


def bad_dropped_where_the_other_input_is_data():
    class Op(Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return x * w

        @staticmethod
        def backward(ctx, grad):
            _, w = ctx.saved_tensors
            grad_x = grad * w if ctx.needs_input_grad[0] else None
            return grad_x, None  # finds: AGL112

    Op.apply(torch.ones(3), leaf()).sum().backward()


def bad_dropped_with_unmaterialized():
    class Op(Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.set_materialize_grads(False)
            order = x.argsort()
            return x * w, order

        @staticmethod
        def backward(ctx, grad, _):
            return grad, None  # finds: AGL112

    Op.apply(leaf(), leaf())[0].sum().backward()


def ok_named_tuple_of_gradients():
    Gradients = namedtuple("Gradients", "a b")

    class Add(Function):
        @staticmethod
        def forward(ctx, a, b):
            return a + b

        @staticmethod
        def backward(ctx, grad):
            return Gradients(grad, grad)

    Add.apply(leaf(), leaf()).sum().backward()


def ok_input_that_lends_its_shape():
    class ExpandAs(Function):
        @staticmethod
        def forward(ctx, x, other):
            return x.expand(other.shape).clone()

        @staticmethod
        def backward(ctx, grad):
            return grad.sum(0), None

    ExpandAs.apply(leaf(), leaf(2, 3)).sum().backward()


def ok_input_that_is_only_a_template():
    class CastLike(Function):
        @staticmethod
        def forward(ctx, x, like):
            return x.type_as(like).view_as(like) + torch.zeros_like(like) + like.new_zeros(3)

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    CastLike.apply(leaf(), leaf().double()).sum().backward()


def ok_straight_through_takes_the_other_value():
    class Replace(Function):
        @staticmethod
        def forward(ctx, hard, soft):
            return hard.clone()

        @staticmethod
        def backward(ctx, grad):
            return None, grad

    x = leaf()
    Replace.apply(x.round(), x).sum().backward()


def ok_threshold_is_only_compared():
    class Keep(Function):
        @staticmethod
        def forward(ctx, x, threshold):
            mask = x > threshold
            ctx.save_for_backward(mask)
            return x * mask

        @staticmethod
        def backward(ctx, grad):
            (mask,) = ctx.saved_tensors
            return grad * mask, None

    x = leaf()
    Keep.apply(x, x.mean()).sum().backward()


def ok_same_tensor_twice():
    class Mul(Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a)
            return a * b

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * ctx.saved_tensors[0], None

    x = leaf()
    Mul.apply(x, x).sum().backward()


def ok_gradient_written_by_hand():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return x * weight

        @staticmethod
        def backward(ctx, grad):
            x, weight = ctx.saved_tensors
            weight.grad.add_(grad * x)
            return grad * weight, None

    weight = leaf()
    weight.grad = torch.zeros(3)
    Scale.apply(leaf(), weight).sum().backward()


def ok_unused_branch_gets_none():
    class Pick(Function):
        @staticmethod
        def forward(ctx, a, b, first):
            ctx.first = first
            return (a if first else b).clone()

        @staticmethod
        def backward(ctx, grad):
            return (grad, None, None) if ctx.first else (None, grad, None)

    Pick.apply(leaf(), leaf(), True).sum().backward()


def ok_unused_branch_gets_none_by_name():
    class Shift(Function):
        @staticmethod
        def forward(ctx, x, bias, use_bias):
            ctx.use_bias = use_bias
            return x + bias if use_bias else x.clone()

        @staticmethod
        def backward(ctx, grad):
            grad_bias = grad if ctx.use_bias else None
            return grad, grad_bias, None

    Shift.apply(leaf(), leaf(), False).sum().backward()


def ok_error_handled_inside_backward():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            try:
                return grad * ctx.factor
            except AttributeError:
                return grad * 2

    Scale.apply(leaf()).sum().backward()


def bad_entry_missing_in_the_middle():
    class Product(Function):
        @staticmethod
        def forward(ctx, x, alpha, weight):
            return alpha * x * weight

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad, 3 * grad  # finds: AGL101 insert `None` in the place of `alpha`

    Product.apply(leaf(), 2.0, leaf()).sum().backward()


def bad_last_entry_missing_after_a_gradient_for_a_number():
    class Product(Function):
        @staticmethod
        def forward(ctx, x, gain, exact):
            return x * gain

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad, 3 * grad  # finds: AGL101 none is returned for `exact`

    Product.apply(leaf(), 2.0, True).sum().backward()


def bad_gradient_of_a_sum_not_expanded():
    class Total(Function):
        @staticmethod
        def forward(ctx, x):
            return x.sum()

        @staticmethod
        def backward(ctx, grad):
            return grad  # finds: AGL111 expand over what forward reduced

    Total.apply(leaf()).backward()
