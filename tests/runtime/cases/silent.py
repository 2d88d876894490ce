"""Gradients that are lost without an error."""

from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from types import MappingProxyType

import torch
from runtime.support import leaf, needs_boxing
from torch import nn
from torch.autograd import Function
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint


def second_derivative(function):
    x = leaf()
    (slope,) = torch.autograd.grad(function(x).sum(), x, create_graph=True)
    (slope + x).sum().backward()


def bad_named_tuple_of_weights():
    Weights = namedtuple("Weights", "gain bias")

    class Affine(Function):
        @staticmethod
        def forward(ctx, x, weights):
            return x * weights.gain + weights.bias

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    Affine.apply(leaf(), Weights(leaf(), leaf()))  # finds: AGL401 `weights.gain` and `weights.bias`


def bad_dict_within_a_list():
    class Shift(Function):
        @staticmethod
        def forward(ctx, x, layers):
            return x + layers[0]["bias"]

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    Shift.apply(leaf(), [OrderedDict(bias=leaf())])  # finds: AGL401 `layers[0]['bias']`


def bad_parameter_list():
    class Shift(Function):
        @staticmethod
        def forward(ctx, x, biases):
            return x + biases[0]

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    Shift.apply(leaf(), nn.ParameterList([leaf()]))  # finds: AGL401 ParameterList


def bad_slotted_dataclass():
    @dataclass(slots=True, frozen=True)
    class State:
        bias: torch.Tensor

    class Shift(Function):
        @staticmethod
        def forward(ctx, x, state):
            return x + state.bias

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    Shift.apply(leaf(), State(leaf()))  # finds: AGL401 `state.bias`


def bad_values_of_a_dict():
    class Total(Function):
        @staticmethod
        def forward(ctx, x, terms):
            return x + sum(terms)

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    Total.apply(leaf(), {"bias": leaf()}.values())  # finds: AGL401 inside `terms`


def bad_plain_object_of_activations():
    class State:
        def __init__(self, hidden):
            self.hidden = hidden

    class Step(Function):
        @staticmethod
        def forward(ctx, x, state):
            return x + state.hidden

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    Step.apply(leaf(), State(leaf() * 2))  # finds: AGL401 `state.hidden`


def bad_tuple_of_a_tensor_and_a_number():
    class Total(Function):
        @staticmethod
        def forward(ctx, x, terms):
            return x + sum(terms)

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    Total.apply(leaf(), (leaf(), 2.0))  # finds: AGL401 `terms[0]`


def bad_dataclass_output():
    @dataclass
    class Result:
        value: torch.Tensor

    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            return Result(x * 2)  # finds: AGL402 a Result

        @staticmethod
        def backward(ctx, grad):
            return grad * 2

    Double.apply(leaf())


def bad_state_in_a_nested_tuple():
    class Cell(Function):
        @staticmethod
        def forward(ctx, x):
            hidden, memory = x * 2, x * 3
            return x + 1, (hidden, memory)  # finds: AGL402 output 2

        @staticmethod
        def backward(ctx, grad, grad_state):
            return grad + grad_state[0] * 2

    Cell.apply(leaf())


def bad_modules_in_a_list():
    class Run(Function):
        @staticmethod
        def forward(ctx, x, layers):
            return layers[0](x)

        @staticmethod
        def backward(ctx, grad):
            return None, None

    Run.apply(torch.ones(3), [nn.Linear(3, 3)])  # finds: AGL403 `layers[0]`


def bad_bound_method_of_a_module():
    class Run(Function):
        @staticmethod
        def forward(ctx, function, x):
            return function(x)

        @staticmethod
        def backward(ctx, grad):
            return None, None

    Run.apply(nn.Linear(3, 3).forward, torch.ones(3))  # finds: AGL403


def bad_edited_through_a_view():
    class ZeroFirst(Function):
        @staticmethod
        def forward(ctx, x):
            flat = x.view(-1)
            flat[0] = 0  # finds: AGL404 `x`
            return x

    ZeroFirst.apply(leaf() * 1)


def bad_edited_by_an_inplace_flag():
    class Relu(Function):
        @staticmethod
        def forward(ctx, x):
            return nn.functional.relu(x, inplace=True)  # finds: AGL404 `x`

    Relu.apply(leaf() * 1)


def bad_edited_by_augmented_assignment():
    class Shift(Function):
        @staticmethod
        def forward(ctx, x, bias):
            x += bias  # finds: AGL404 `ctx.mark_dirty(x)`
            return x

    Shift.apply(leaf() * 1, leaf())


def bad_edited_beside_setup_context():
    class Shift(Function):
        @staticmethod
        def forward(x, bias):
            return x.add_(bias)  # finds: AGL404 `x`

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

    Shift.apply(leaf() * 1, leaf())


def bad_gradient_edited_after_contiguous():
    class Halve(Function):
        @staticmethod
        def forward(ctx, x):
            return x / 2

        @staticmethod
        def backward(ctx, grad):
            result = grad.contiguous()
            result /= 2  # finds: AGL405 `grad`
            return result

    Halve.apply(leaf()).backward(torch.ones(3))


def bad_gradient_edited_by_a_kernel():
    def kernel(values):
        values.neg_()  # finds: AGL405 `grad`

    class Reverse(Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            kernel(grad)
            return grad

    Reverse.apply(leaf()).backward(torch.ones(3))


def bad_second_gradient_edited():
    class Fork(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1, x * 1

        @staticmethod
        def backward(ctx, *grads):
            grads[1].add_(grads[0])  # finds: AGL405 `grads[1]`
            return grads[1]

    torch.autograd.backward(Fork.apply(leaf()), [torch.ones(3), torch.ones(3)])


def bad_one_of_two_gradients_that_are_one_tensor():
    class Fork(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1, x * 2

        @staticmethod
        def backward(ctx, first, second):
            total = first.clone()
            total += second.mul_(2)  # finds: AGL405 `second`
            return total

    once, twice = Fork.apply(leaf())
    (once + twice).backward(torch.ones(3))


def bad_gradient_edited_through_data():
    class Clip(Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            grad.data.clamp_(-0.5, 0.5)  # finds: AGL405 `grad`
            return grad

    Clip.apply(leaf()).backward(torch.ones(3))


def bad_expanded_gradient_edited():
    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            grad *= 2  # finds: AGL405 `grad`
            return grad

    Double.apply(leaf()).sum().backward()


def bad_precomputed_gradient_not_scaled():
    class Loss(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(2 * x)
            return x.square().sum()

        @staticmethod
        def backward(ctx, grad):
            (slope,) = ctx.saved_tensors
            return slope.to(grad.dtype)  # finds: AGL406 do not depend on `grad`

    (Loss.apply(leaf()) / 4).backward()


def bad_gradient_used_only_as_a_template():
    class Total(Function):
        @staticmethod
        def forward(ctx, x):
            return x + 1

        @staticmethod
        def backward(ctx, grad):
            return torch.ones_like(grad)  # finds: AGL406 do not depend on `grad`

    (Total.apply(leaf()) * 4).sum().backward()


def bad_gradient_shadowed():
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            grad = 2 * x
            return grad  # noqa: RET504  # finds: AGL406 do not depend on `grad`

    (Square.apply(leaf()) * 4).sum().backward()


def bad_loss_on_an_ignored_output():
    class Attend(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2, x.logsumexp(0)

        @staticmethod
        def backward(ctx, grad, _):  # finds: AGL406 output 2
            return grad * 2

    output, normaliser = Attend.apply(leaf())
    (output.sum() + normaliser).backward()


def bad_loss_on_an_output_ignored_among_starred():
    class Attend(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2, x.logsumexp(0)

        @staticmethod
        def backward(ctx, *grads):  # finds: AGL406 output 2
            return grads[0] * 2

    output, normaliser = Attend.apply(leaf())
    (output.sum() + normaliser).backward()


def bad_kernel_asserts_contiguity():
    def kernel(values):
        assert values.is_contiguous()
        return values * 2

    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return kernel(grad)  # finds: AGL407 `grad = grad.contiguous()`

    Double.apply(leaf()).sum().backward()


def bad_inner_backward_without_a_graph():
    class Recompute(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensors[0].detach().requires_grad_()
            x.sin().backward(grad)  # finds: AGL409 enable_grad
            return x.grad

    Recompute.apply(leaf()).sum().backward()


def bad_intermediate_in_a_second_derivative():
    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x.exp())  # finds: AGL410 has no history
            return x.exp()

        @staticmethod
        def backward(ctx, grad):
            (slope,) = ctx.saved_tensors
            return grad * slope

    second_derivative(Exp.apply)


def bad_gradient_penalty_through_an_intermediate_on_ctx():
    class Sigmoid(Function):
        @staticmethod
        def forward(ctx, x):
            y = x.sigmoid()
            ctx.slope = y * (1 - y)  # finds: AGL410 `ctx.slope`
            return y

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.slope

    x, layer = leaf(), nn.Linear(3, 3)
    (slope,) = torch.autograd.grad(Sigmoid.apply(layer(x)).sum(), x, create_graph=True)
    slope.square().sum().backward()


def bad_hessian_through_once_differentiable():
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        @once_differentiable  # finds: AGL410 once_differentiable
        def backward(ctx, grad):
            return 2 * ctx.saved_tensors[0] * grad

    torch.autograd.functional.hessian(lambda x: (Square.apply(x) + x**3).sum(), leaf())


def bad_once_differentiable_added_to_the_loss():
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        @once_differentiable  # finds: AGL410 once_differentiable
        def backward(ctx, grad):
            return 2 * ctx.saved_tensors[0] * grad

    second_derivative(Square.apply)


def bad_view_output_edited_by_a_module():
    class Reverse(Function):
        @staticmethod
        def forward(ctx, x):
            return x.view_as(x)

        @staticmethod
        def backward(ctx, grad):
            return -grad

    nn.ReLU(inplace=True)(Reverse.apply(leaf() * 1))  # finds: AGL411 Reverse


def bad_temporary_view_output_edited():
    class Halves(Function):
        @staticmethod
        def forward(ctx, x):
            return x.chunk(2)

        @staticmethod
        def backward(ctx, *grads):
            return torch.cat(grads)

    Halves.apply(leaf(4) * 1)[1].mul_(2)  # finds: AGL411 output 2


def bad_dirty_leaf():
    class Op(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

    Op.apply(leaf())  # finds: AGL404 a trainable leaf


def bad_dirty_view_two_outputs():
    class Op(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2), x * 3

    Op.apply((leaf() * 1)[:2])  # finds: AGL404 a view


def bad_grad_masked_after_sum():
    class Op(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.relu()

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            return grad.masked_fill_(x < 0, 0)  # finds: AGL405

    Op.apply(leaf()).sum().backward()


def bad_grad_edited_with_create_graph():
    class Op(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad.mul_(2)  # finds: AGL405

    x = leaf()
    torch.autograd.grad(Op.apply(x), x, leaf(), create_graph=True)


def bad_stride_after_scaling():
    class Op(Function):
        @staticmethod
        def forward(ctx, x):
            return x.view(2, 3) * 2

        @staticmethod
        def backward(ctx, grad):
            scaled = grad * 2
            return scaled.view(-1)  # finds: AGL407

    (Op.apply(leaf(6)).t() * torch.ones(3, 2)).contiguous().view(-1).dot(torch.ones(6)).backward()


def bad_kernel_refuses_strides():
    def kernel(g):
        if not g.is_contiguous():
            raise ValueError("unsupported layout")
        return g

    class Op(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return kernel(grad)  # finds: AGL407

    Op.apply(leaf()).sum().backward()


def bad_activations_in_an_ignored_list():
    class Op(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2, [x * 3, x * 4]  # finds: AGL402

        @staticmethod
        def backward(ctx, grad, _):
            return grad * 2

    y, extra = Op.apply(leaf())
    (y + extra[0]).sum().backward()


def bad_closure_module():
    class Op(Function):
        @staticmethod
        def forward(ctx, function, x):
            return function(x)

        @staticmethod
        def backward(ctx, grad):
            return None, None

    layer = nn.Linear(3, 3)
    Op.apply(lambda x: layer(x), torch.ones(3))  # finds: AGL403 that `function` uses


def bad_params_generator():
    class Op(Function):
        @staticmethod
        def forward(ctx, x, params):
            return x * sum(p.sum() for p in params)

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    Op.apply(leaf(), nn.Linear(3, 3).parameters())  # finds: AGL401 `*params`


def bad_backward_create_graph_then_grad():
    class Op(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x.cos())  # finds: AGL410
            return x.sin()

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0]

    x = leaf()
    (Op.apply(x) * x).sum().backward(create_graph=True)
    torch.autograd.grad(x.grad.sum(), x)


def bad_saved_detached_input_second():
    class Op(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x.detach())  # finds: AGL410
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return grad * 2 * ctx.saved_tensors[0]

    x = leaf()
    (g,) = torch.autograd.grad((Op.apply(x) * x).sum(), x, create_graph=True)
    g.sum().backward()


def bad_step_differentiated_again():
    class Op(Function):
        @staticmethod
        def forward(ctx, x):
            y = x.tanh()
            ctx.save_for_backward(1 - y * y)  # finds: AGL410
            return y

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0]

    w = leaf()
    (g,) = torch.autograd.grad(Op.apply(w).square().sum(), w, create_graph=True)
    Op.apply(w - 0.1 * g).sum().backward()


def bad_view_of_intermediate_edited():
    class Op(Function):
        @staticmethod
        def forward(ctx, x):
            return (x * 2).view(3)

        @staticmethod
        def backward(ctx, grad):
            return grad * 2

    y = Op.apply(leaf())
    y[0] = 0  # finds: AGL411


def ok_tensors_passed_both_ways():
    class Total(Function):
        @staticmethod
        def forward(ctx, listed, *terms):
            return sum(listed)

        @staticmethod
        def backward(ctx, grad):
            return None, grad, grad

    terms = [leaf(), leaf()]
    Total.apply(terms, *terms).sum().backward()


def ok_container_under_no_grad():
    class Total(Function):
        @staticmethod
        def forward(ctx, terms):
            return sum(terms)

        @staticmethod
        def backward(ctx, grad):
            return None

    with torch.no_grad():
        Total.apply([leaf(), leaf()])


def ok_list_that_forward_only_appends_to():
    class Record(Function):
        @staticmethod
        def forward(ctx, x, history):
            history.append(x)
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    history = []
    Record.apply(Record.apply(leaf(), history), history).sum().backward()


def ok_container_that_forward_never_reads():
    class Double(Function):
        @staticmethod
        def forward(ctx, x, others):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * 2, None

    Double.apply(leaf(), [leaf()]).sum().backward()


def ok_dataclass_whose_trainable_field_is_not_used():
    @dataclass
    class Options:
        factor: float
        unrelated: torch.Tensor

    class Scale(Function):
        @staticmethod
        def forward(ctx, x, options):
            ctx.factor = options.factor
            return x * options.factor

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.factor, None

    Scale.apply(leaf(), Options(2.0, leaf())).sum().backward()


def ok_module_read_for_a_setting():
    class Quantise(Function):
        @staticmethod
        def forward(ctx, x, layer):
            return (x * layer.in_features).round()

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    Quantise.apply(torch.ones(3), nn.Linear(3, 3))


def ok_own_checkpoint():
    class Recompute(Function):
        @staticmethod
        def forward(ctx, layer, x):
            ctx.layer = layer
            ctx.save_for_backward(x)
            return layer(x)

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensors[0].detach().requires_grad_()
            with torch.enable_grad():
                ctx.layer(x).backward(grad)
            return None, x.grad

    Recompute.apply(nn.Linear(3, 3), leaf()).sum().backward()


def ok_statistics_beside_the_output():
    class Normalise(Function):
        @staticmethod
        def forward(ctx, x):
            return x - 1, {"mean": x.mean()}

        @staticmethod
        def backward(ctx, grad, _):
            return grad

    Normalise.apply(leaf())[0].sum().backward()


def ok_running_mean_edited_and_returned():
    class Track(Function):
        @staticmethod
        def forward(ctx, x, mean):
            mean.lerp_(x, 0.1)
            ctx.mark_non_differentiable(mean)
            return x.clone(), mean

        @staticmethod
        def backward(ctx, grad, _):
            return grad, None

    Track.apply(leaf(), torch.zeros(3))[0].sum().backward()


def ok_output_buffer_whose_result_is_used():
    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            return torch.mul(x, 2, out=torch.empty_like(x))

        @staticmethod
        def backward(ctx, grad):
            grad = grad.clone()
            grad *= 2
            return grad

    Double.apply(leaf()).sum().backward()


def ok_ignored_output_is_only_logged():
    class Attend(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2, x.logsumexp(0)

        @staticmethod
        def backward(ctx, grad, _):
            return grad * 2

    for wrap in (lambda f, x: f(x), lambda f, x: checkpoint(f, x, use_reentrant=True)):
        output, normaliser = wrap(Attend.apply, leaf())
        normaliser.item()
        output.sum().backward()


def ok_auxiliary_loss_is_injected():
    class Attach(Function):
        @staticmethod
        def forward(ctx, x, loss):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return grad, torch.ones(())

    x = leaf()
    Attach.apply(x, x.square().sum()).sum().backward()


def ok_gradient_read_by_a_nested_function():
    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            def twice():
                return grad * 2

            return twice()

    Double.apply(leaf()).sum().backward()


def ok_gradient_replaced_on_one_path():
    class Gate(Function):
        @staticmethod
        def forward(ctx, x, closed):
            ctx.closed = closed
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            if ctx.closed:
                grad = torch.zeros_like(grad)
            return grad, None

    Gate.apply(leaf(), False).sum().backward()


def ok_mask_in_a_second_derivative():
    class Leaky(Function):
        @staticmethod
        def forward(ctx, x):
            slope = torch.where(x > 0, 1.0, 0.1)
            ctx.save_for_backward(slope)
            return x * slope

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0]

    second_derivative(Leaky.apply)
    second_derivative(lambda x: Leaky.apply(x) ** 2)


def ok_intermediate_with_create_graph_and_no_second_pass():
    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x.exp())
            return x.exp()

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0]

    x = leaf()
    (slope,) = torch.autograd.grad(Exp.apply(x).sum(), x, create_graph=True)
    (slope.detach() * x).sum().backward()
    (x * x).sum().backward()


def ok_jacobian_vector_product_by_two_passes():
    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x.exp())
            return x.exp()

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0]

    torch.autograd.functional.jvp(Exp.apply, leaf(), torch.ones(3))


def ok_intermediate_returned_as_an_output():
    class Sinh(Function):
        @staticmethod
        def forward(ctx, x):
            up, down = x.exp(), (-x).exp()
            ctx.save_for_backward(up, down)
            return (up - down) / 2, up, down

        @staticmethod
        def backward(ctx, grad, grad_up, grad_down):
            up, down = ctx.saved_tensors
            return grad * (up + down) / 2 + grad_up * up - grad_down * down

    second_derivative(lambda x: Sinh.apply(x)[0])


def ok_intermediate_under_func_grad():
    class Double(Function):
        @staticmethod
        def forward(x):
            return x * 2

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(inputs[0].exp())

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0]

    torch.func.grad(lambda x: Double.apply(x).sum())(torch.ones(3))


def bad_weights_in_an_object_that_nested_does_not_open():
    class Shift(Function):
        @staticmethod
        def forward(ctx, x, weights):
            return x + weights.bias

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    class Holder:
        def __init__(self):
            self.bias = leaf()

    Shift.apply(leaf(), Holder())  # finds: AGL401 keep them in a list, dict or dataclass, and


def bad_second_derivative_of_a_backward_under_no_grad():
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            with torch.no_grad():
                return 2 * x * grad  # finds: AGL410 without history

    second_derivative(lambda x: Square.apply(x) + x**3)


def bad_second_derivative_of_a_backward_in_a_kernel():
    def kernel(source, target):
        target.copy_(2 * source.detach())

    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, grad):
            result = torch.empty_like(grad)
            kernel(grad, result)
            return result  # finds: AGL410 without history

    second_derivative(lambda x: Double.apply(x).square() + x**3)


def ok_second_derivative_of_a_flat_function():
    class Floor(Function):
        @staticmethod
        def forward(ctx, x):
            return x.floor()

        @staticmethod
        def backward(ctx, grad):
            return torch.zeros_like(grad)

    second_derivative(lambda x: Floor.apply(x) * x**2)


def ok_second_derivative_beside_a_frozen_weight():
    class Product(Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return x * weight

        @staticmethod
        def backward(ctx, grad):
            x, weight = ctx.saved_tensors
            return grad * weight, grad * x if ctx.needs_input_grad[1] else None

    second_derivative(lambda x: Product.apply(x, torch.ones(3)) + x**3)


def ok_second_derivative_of_a_mask():
    class Relu(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.relu()

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            grad = grad.clone()
            grad[x < 0] = 0
            return grad

    second_derivative(lambda x: Relu.apply(x) + x**3)


def ok_second_derivative_of_a_choice():
    class Relu(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.relu()

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            return torch.ops.aten.threshold_backward(grad, x.detach(), 0)

    second_derivative(lambda x: Relu.apply(x) + x**3)


def bad_list_that_only_backward_knows():
    class Table(Function):
        @staticmethod
        def forward(ctx, x, shards):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * 2, [grad]

    Table.apply(leaf(), [leaf()])  # finds: AGL401 `shards[0]`


def bad_only_a_list_requires_a_gradient():
    class Table(Function):
        @staticmethod
        def forward(ctx, rows, shards):
            return torch.zeros(len(rows))

        @staticmethod
        def backward(ctx, grad):
            return None, None

    Table.apply(torch.arange(3), [leaf()]).sum().backward()  # finds: AGL401 `shards[0]`


def ok_list_that_lends_only_a_shape():
    class Pad(Function):
        @staticmethod
        def forward(ctx, x, others):
            return x.expand(others[0].shape) * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * 2, None

    Pad.apply(leaf(), [leaf()]).sum().backward()


def bad_read_only_mapping():
    class Shift(Function):
        @staticmethod
        def forward(ctx, x, weights):
            return x + weights["bias"]

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    Shift.apply(leaf(), MappingProxyType({"bias": leaf()}))  # finds: AGL401 `weights['bias']`


def bad_input_edited_by_a_module_that_came_as_an_argument():
    class Activate(Function):
        @staticmethod
        def forward(ctx, x, activation):
            ctx.total = float(x.sum() + torch.norm(x))
            y = activation(x)  # finds: AGL404 edits its input `x`
            ctx.save_for_backward(y > 0)
            return y

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0], None

    Activate.apply(leaf() * 1, nn.ReLU(inplace=True))


def ok_input_that_lends_only_its_size():
    class Mean(Function):
        @staticmethod
        def forward(ctx, x, like):
            ctx.n = like.nelement() * like.ndimension() * like.stride(0)
            return x / ctx.n

        @staticmethod
        def backward(ctx, grad):
            return grad / ctx.n, None

    Mean.apply(leaf(), leaf()).sum().backward()


def ok_gradient_that_this_pass_has_no_use_for():
    class Product(Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return x * weight

        @staticmethod
        def backward(ctx, grad):
            x, weight = ctx.saved_tensors
            wanted = torch._C._will_engine_execute_node(ctx.next_functions[1][0])
            return grad * weight, grad * x if wanted else None

    x = leaf()
    Product.apply(x, leaf() * 1).sum().backward(inputs=[x])


def ok_unused_output_that_passes_through_another_function():
    class Attend(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2, x.sum()

        @staticmethod
        def backward(ctx, grad, _):
            return grad * 2

    class Both(Function):
        @staticmethod
        def forward(ctx, a, b):
            return a * 1, b * 1

        @staticmethod
        def backward(ctx, grad_a, grad_b):
            return grad_a, grad_b

    Both.apply(*Attend.apply(leaf()))[0].sum().backward()
    output, total = Attend.apply(leaf())
    (output.sum() + 0 * total).backward()


def ok_second_derivative_of_a_mask_from_a_helper():
    class Relu(Function):
        @staticmethod
        def forward(ctx, x, positive):
            ctx.save_for_backward(mask := positive(x))
            return x * mask

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0], None

    second_derivative(lambda x: Relu.apply(x, lambda t: (t > 0).float()) ** 2)


def ok_boxed_gradients_in_a_second_derivative():
    needs_boxing()

    class Square(Function):
        boxed_grads_call = True

        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grads):
            return grads.pop() * 2

    second_derivative(lambda x: Square.apply(x) + x**3)


def ok_boxed_gradient_of_an_unused_output():
    needs_boxing()

    class Pair(Function):
        boxed_grads_call = True

        @staticmethod
        def forward(ctx, a, b):
            ctx.set_materialize_grads(False)
            return a * 1, b * 1

        @staticmethod
        def backward(ctx, grads):
            first, second = grads
            grads.clear()
            return first, second

    Pair.apply(leaf(), leaf())[0].sum().backward()


def bad_boxed_gradient_edited():
    needs_boxing()

    class Double(Function):
        boxed_grads_call = True

        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grads):
            grad = grads.pop()
            return grad.mul_(2)  # finds: AGL405 `grads[0]`

    Double.apply(leaf()).backward(torch.ones(3))


def ok_frozen_input_handed_back():
    class Tap(Function):
        @staticmethod
        def forward(ctx, x, mask):
            return x * 2, mask

        @staticmethod
        def backward(ctx, grad, _):
            return grad * 2, None

    torch.mul(*Tap.apply(leaf(), torch.ones(3))).sum().backward()


def bad_edit_on_the_line_of_a_reshape():
    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            return (x * 2).unsqueeze(0)

        @staticmethod
        def backward(ctx, grad):
            return grad.mul_(2).squeeze_(0)  # finds: AGL405

    Double.apply(leaf()).backward(torch.ones(1, 3))


def ok_container_that_forward_only_keeps_for_backward():
    class Square(Function):
        @staticmethod
        def forward(ctx, x, slopes):
            ctx.slopes = slopes
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.slopes[0], None

    x = leaf()
    Square.apply(x, (2 * x,)).sum().backward()


def bad_container_that_forward_reads_back_from_ctx():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, gains):
            ctx.gains = gains
            return x * ctx.gains[0]

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.gains[0], None

    Scale.apply(leaf(), (leaf(),)).sum().backward()  # finds: AGL401


def make_token():
    return torch.zeros(1)


def ok_token_from_a_helper():
    class Send(Function):
        @staticmethod
        def forward(ctx, x, mailbox):
            ctx.mailbox = mailbox
            token = make_token()
            return token.detach()

        @staticmethod
        def backward(ctx, grad):
            return ctx.mailbox.pop(), None

    Send.apply(leaf(), [torch.ones(3)]).backward()


def bad_ignored_gradient_of_a_loss_that_other_code_fills():
    class Loss(Function):
        @staticmethod
        def forward(ctx, x, extension):
            loss, ctx.slopes = torch.zeros(1), torch.zeros_like(x)
            extension(x, loss, ctx.slopes)
            return loss

        @staticmethod
        def backward(ctx, grad):
            return ctx.slopes, None  # finds: AGL406

    Loss.apply(leaf(), lambda x, loss, slopes: (loss.copy_(x.sum()), slopes.fill_(1))).backward()
