"""Saved tensors and ctx."""

from dataclasses import dataclass
from types import SimpleNamespace

import torch
from runtime.support import leaf
from torch.autograd import Function
from torch.utils.checkpoint import checkpoint


def bad_tuple_in_matmul():
    class Project(Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(weight)
            return x @ weight

        @staticmethod
        def backward(ctx, grad):
            weight = ctx.saved_tensors  # finds: AGL201 write `(weight,) = ctx.saved_tensors`
            return weight @ grad, None

    Project.apply(leaf(), torch.eye(3)).sum().backward()


def bad_tuple_given_to_a_kernel():
    def kernel(values, grad):
        rows = values.shape[0]
        return grad * rows

    class Count(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * 3

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensors  # finds: AGL201 `x`
            return kernel(x, grad)

    Count.apply(leaf()).sum().backward()


def bad_tuple_given_to_a_module():
    class Recompute(Function):
        @staticmethod
        def forward(ctx, x, layer):
            ctx.save_for_backward(x)
            ctx.layer = layer
            return layer(x)

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensors  # finds: AGL201 `x`
            return ctx.layer(x) * grad, None

    Recompute.apply(leaf(), torch.nn.Tanh()).sum().backward()


def bad_tuple_given_to_another_function():
    class Slope(Function):
        @staticmethod
        def forward(ctx, x):
            return x.cos()

    class Sine(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensors  # finds: AGL201 Sine.backward
            return Slope.apply(x) * grad

    Sine.apply(leaf()).sum().backward()


def bad_tuple_after_a_slice():
    class Mul(Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a * b

        @staticmethod
        def backward(ctx, grad):
            a, *b = ctx.saved_tensors  # finds: AGL201 `b`
            return grad * b.float(), grad * a

    Mul.apply(leaf(), leaf()).sum().backward()


def bad_tuple_repeated_then_returned():
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensors  # finds: AGL201
            slope = 2 * x
            return slope * grad

    Square.apply(leaf()).sum().backward()


def bad_tuple_as_a_mask_in_where():
    class Relu(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x > 0)
            return x.relu()

        @staticmethod
        def backward(ctx, grad):
            mask = ctx.saved_tensors  # finds: AGL201
            return torch.where(mask, grad, 0)

    Relu.apply(leaf()).sum().backward()


def bad_tuple_inverted():
    class Relu(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x > 0)
            return x.relu()

        @staticmethod
        def backward(ctx, grad):
            mask = ctx.saved_tensors  # finds: AGL201
            return grad.masked_fill(~mask, 0)

    Relu.apply(leaf()).sum().backward()


def bad_tuple_compared_silently():
    class Relu(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x.relu())
            return x.relu()

        @staticmethod
        def backward(ctx, grad):
            kept = ctx.saved_tensors  # finds: AGL201
            return grad * (kept != 0)

    Relu.apply(leaf()).sum().backward()


def bad_tuple_given_to_numpy():
    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.exp()

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensors  # finds: AGL201
            return grad * torch.from_numpy(x.detach().numpy())

    Exp.apply(leaf()).sum().backward()


def bad_tuple_is_the_gradient():
    class Dot(Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(weight)
            return x @ weight

        @staticmethod
        def backward(ctx, grad):
            weight = ctx.saved_tensors  # finds: AGL201
            return grad.item() * weight, None

    Dot.apply(leaf(), torch.ones(3)).backward()


def bad_tuple_ends_up_in_a_slot():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, mode):
            ctx.save_for_backward(2 * x)
            return x.square().sum()

        @staticmethod
        def backward(ctx, grad):
            slope = ctx.saved_tensors  # finds: AGL201 `slope`
            return slope * grad.long(), None

    Scale.apply(leaf(), "fast").backward()


def bad_one_tensor_unpacked_in_two():
    class Mul(Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.save_for_backward(x)
            ctx.factor = factor
            return x * factor

        @staticmethod
        def backward(ctx, grad):
            _, factor = ctx.saved_tensors  # finds: AGL202 was given 1 tensor
            return grad * factor, None

    Mul.apply(leaf(), 2).sum().backward()


def bad_unpacked_through_a_comprehension():
    class Mul(Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b, a * b)
            return a * b

        @staticmethod
        def backward(ctx, grad):
            a, b = [tensor.float() for tensor in ctx.saved_tensors]  # finds: AGL202 was given 3 tensors
            return grad * b, grad * a

    Mul.apply(leaf(), leaf()).sum().backward()


def bad_saved_spread_into_a_kernel():
    def kernel(grad, a, b):
        return grad * b, grad * a

    class Mul(Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b, a * b)
            return a * b

        @staticmethod
        def backward(ctx, grad):
            return kernel(grad, *ctx.saved_tensors)  # finds: AGL202 was given 3 tensors

    Mul.apply(leaf(), leaf()).sum().backward()


def bad_saved_only_when_training():
    class Square(Function):
        @staticmethod
        def forward(ctx, x, training):
            if training:
                ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * ctx.saved_tensors[0], None  # finds: AGL205 on every path

    Square.apply(leaf(), False).sum().backward()


def bad_shape_saved():
    class Flatten(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x, x.shape)  # finds: AGL206 `ctx.shape = x.shape`
            return x.flatten().clone()

    Flatten.apply(leaf())


def bad_module_saved():
    class Run(Function):
        @staticmethod
        def forward(ctx, x, layer):
            ctx.save_for_backward(x, layer)  # finds: AGL206 `ctx.layer = layer`
            return layer(x)

    Run.apply(leaf(), torch.nn.Tanh())


def bad_list_marked_non_differentiable():
    class Sort(Function):
        @staticmethod
        def forward(ctx, x):
            values, order = x.sort()
            ctx.mark_non_differentiable([order])  # finds: AGL206 mark_non_differentiable
            return values, order

    Sort.apply(leaf())


def bad_saved_in_a_loop():
    class Product(Function):
        @staticmethod
        def forward(ctx, a, b):
            for factor in (a, b):
                ctx.save_for_backward(factor)  # finds: AGL207
            return a * b

        @staticmethod
        def backward(ctx, grad):
            a, b = ctx.saved_tensors
            return grad * b, grad * a

    Product.apply(leaf(), leaf()).sum().backward()


def bad_marked_dirty_twice():
    class Swap(Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.mark_dirty(a)
            ctx.mark_dirty(b)  # finds: AGL207 mark_dirty again
            return a.neg_(), b.neg_()

    Swap.apply(leaf() * 1, leaf() * 1)


def bad_read_again_by_a_helper():
    def weight_of(ctx):
        return ctx.saved_tensors[1]  # finds: AGL208 twice

    class Mul(Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return x * weight

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensors[0]
            return grad * weight_of(ctx), grad * x

    checkpoint(Mul.apply, leaf(), leaf(), use_reentrant=False).sum().backward()


def bad_saved_input_edited():
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            return x.mul_(2) * grad  # finds: AGL209 `x`

    Square.apply(leaf() * 1).sum().backward()


def bad_saved_output_edited():
    class Softmax(Function):
        @staticmethod
        def forward(ctx, x):
            probabilities = x.softmax(0)
            ctx.save_for_backward(probabilities)
            return probabilities

        @staticmethod
        def backward(ctx, grad):
            (probabilities,) = ctx.saved_tensors
            probabilities[0] -= 1  # finds: AGL209 `probabilities`
            return probabilities * grad

    Softmax.apply(leaf()).sum().backward()


def bad_saved_tensor_edited_by_a_kernel():
    def kernel(out, grad):
        out.mul_(grad)  # finds: AGL209 `slope`

    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x.exp())
            return x.exp()

        @staticmethod
        def backward(ctx, grad):
            (slope,) = ctx.saved_tensors
            kernel(slope, grad)
            return slope

    Exp.apply(leaf()).sum().backward()


def bad_saved_tensor_is_the_out_argument():
    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x.exp())
            return x.exp()

        @staticmethod
        def backward(ctx, grad):
            (slope,) = ctx.saved_tensors
            return torch.mul(slope, grad, out=slope)  # finds: AGL209 `slope`

    Exp.apply(leaf()).sum().backward()


def bad_saved_constant_of_the_caller_edited():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, scale):
            ctx.save_for_backward(scale)
            return x / scale

        @staticmethod
        def backward(ctx, grad):
            (scale,) = ctx.saved_tensors
            scale.reciprocal_()  # finds: AGL209 `scale`
            return grad * scale, None

    Scale.apply(leaf(), torch.full((3,), 2.0)).sum().backward()


def bad_attribute_set_to_none_by_the_first_pass():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = torch.full_like(x, 2)
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            result = grad * ctx.slope
            ctx.slope = None  # finds: AGL210 earlier backward
            return result

    loss = Scale.apply(leaf()).sum()
    loss.backward(retain_graph=True)
    loss.backward()


def bad_attribute_set_on_the_class():
    class Scale(Function):
        factor = 2

        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.factor  # finds: AGL210 `Scale.factor`

    Scale.apply(leaf()).sum().backward()


def bad_attribute_set_by_a_constructor():
    class Scale(Function):
        def __init__(self, factor=2):
            self.factor = factor

        def forward(self, x):
            return x * self.factor  # finds: AGL210 __init__

    Scale.apply(leaf())


def bad_saved_tensor_misspelt():
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * ctx.saved_tensor  # finds: AGL210 did you mean `ctx.saved_tensors`

    Square.apply(leaf()).sum().backward()


def bad_metadata_assigned():
    class Tag(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.metadata = {"tag": 1}  # finds: AGL211 `ctx.metadata`
            return x.clone()

    Tag.apply(leaf())


def bad_own_list_in_to_save():
    class Tag(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.to_save = [x]  # finds: AGL211 `ctx.to_save`
            return x.clone()

    Tag.apply(leaf())


def bad_output_in_a_dataclass_on_ctx():
    @dataclass
    class State:
        result: torch.Tensor

    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            result = x.exp()
            ctx.state = State(result)  # finds: AGL212 `ctx.state.result`
            return result

    Exp.apply(leaf())


def bad_output_held_by_a_closure_on_ctx():
    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            result = x.exp()
            ctx.pull_back = lambda grad: grad * result  # finds: AGL212 `result`
            return result

        @staticmethod
        def backward(ctx, grad):
            return ctx.pull_back(grad)

    Exp.apply(leaf()).sum().backward()


def bad_output_in_a_plain_object_on_ctx():
    class Cache:
        def __init__(self, result):
            self.result = result

    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            result = x.exp()
            ctx.cache = Cache(result)  # finds: AGL212 `ctx.cache.result`
            return result

    Exp.apply(leaf())


def bad_activation_on_ctx():
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.state = SimpleNamespace(x=x)  # finds: AGL213 activation
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * ctx.state.x

    Square.apply(leaf() * 1).sum().backward()


def bad_buffer_on_ctx_reused():
    class Mask(Function):
        @staticmethod
        def forward(ctx, x, mask):
            ctx.mask = mask  # finds: AGL213 edited in place before backward
            return x * mask

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.mask, None

    mask = torch.ones(3)
    y = Mask.apply(leaf(), mask)
    mask.zero_()
    y.sum().backward()


def bad_detached_input_on_ctx_edited():
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.detach()  # finds: AGL213 edited in place before backward
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * ctx.x

    hidden = leaf() * 1
    y = Square.apply(hidden)
    hidden += 1
    y.sum().backward()


def bad_view_of_an_input_on_ctx_edited():
    class Project(Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.transposed = weight.t()  # finds: AGL213 `weight`
            return x @ weight

        @staticmethod
        def backward(ctx, grad):
            return grad @ ctx.transposed, None

    weight = torch.eye(3)
    y = Project.apply(leaf(), weight)
    weight *= 2
    y.sum().backward()


def bad_flags_unpacked_to_another_length():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, weight, eps):
            return x * weight

        @staticmethod
        def backward(ctx, grad):
            wants_x, wants_weight = ctx.needs_input_grad  # finds: AGL215 given 3 arguments
            return grad if wants_x else None, grad if wants_weight else None, None

    Scale.apply(leaf(), leaf(), 0.1).sum().backward()


def bad_attribute_lost_under_saved_tensor_hooks():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(weight)
            return x * weight

        @staticmethod
        def backward(ctx, grad):
            (weight,) = ctx.saved_tensors
            weight.main_grad += grad  # finds: AGL216 `weight.main_grad`
            return grad, None

    weight = torch.nn.Parameter(torch.ones(3))
    weight.main_grad = torch.zeros(3)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        y = Scale.apply(leaf(), weight)
    y.sum().backward()


def bad_attribute_put_on_the_output_after_saving():
    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            result = x.exp()
            ctx.save_for_backward(result)
            result.gain = 1
            return result

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0].gain  # finds: AGL216 gain

    Exp.apply(leaf()).sum().backward()


def bad_saved_tuple_assigned_into():
    class Relu(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.relu()

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensors  # finds: AGL201
            result = grad.clone()
            result[x < 0] = 0
            return result

    Relu.apply(leaf()).sum().backward()


def bad_saved_tuple_to_float():
    class Op(Function):
        @staticmethod
        def forward(ctx, x, k):
            ctx.save_for_backward(k)
            return x * k

        @staticmethod
        def backward(ctx, grad):
            k = ctx.saved_tensors  # finds: AGL201
            return grad * float(k), None

    Op.apply(leaf(), torch.tensor(2.0)).sum().backward()


def bad_saved_tuple_as_tensor():
    class Op(Function):
        @staticmethod
        def forward(ctx, x, k):
            ctx.save_for_backward(k)
            return x * k

        @staticmethod
        def backward(ctx, grad):
            k = ctx.saved_tensors  # finds: AGL201
            return grad * torch.tensor(k), None

    Op.apply(leaf(), torch.ones(3)).sum().backward()


def bad_saved_variables():
    class Op(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.exp()

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_variables  # finds: AGL201
            return x.exp() * grad

    Op.apply(leaf()).sum().backward()


def bad_saved_tuple_row_taken_for_an_element():
    class Op(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x[0] * x[1]

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensors
            return torch.stack([x[1], x[0], x[0] * 0]) * grad  # finds: AGL202 the whole tuple

    Op.apply(leaf()).sum().backward()


def bad_save_called_on_the_class():
    class Op(Function):
        @staticmethod
        def forward(ctx, x):
            Op.save_for_backward(x)  # finds: AGL205 on the class
            return x.exp()

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            return x.exp() * grad

    Op.apply(leaf()).sum().backward()


def bad_save_generator():
    class Op(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(t for t in (x,))  # finds: AGL206
            return x.exp()

    Op.apply(leaf())


def bad_non_differentiable_flag():
    class Op(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.non_differentiable = True  # finds: AGL211
            return x.exp()

    Op.apply(leaf())


def bad_materialize_flag():
    class Op(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.materialize_grads = False  # finds: AGL211
            return x.exp()

        @staticmethod
        def backward(ctx, grad):
            return grad if ctx.materialize_grads else grad * 2

    Op.apply(leaf()).sum().backward()


def ok_tuple_as_an_index():
    class Pick(Function):
        @staticmethod
        def forward(ctx, x, index):
            ctx.save_for_backward(index)
            return x[index]

        @staticmethod
        def backward(ctx, grad):
            index = ctx.saved_tensors
            return grad.new_zeros(3).index_put(index, grad), None

    Pick.apply(leaf(), torch.tensor([1])).sum().backward()


def ok_saved_again_with_more():
    class Mul(Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a)
            ctx.save_for_backward(a, b)
            return a * b

        @staticmethod
        def backward(ctx, grad):
            a, b = ctx.saved_tensors
            return grad * b, grad * a

    Mul.apply(leaf(), leaf()).sum().backward()


def ok_scratch_buffer_overwritten():
    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(torch.empty_like(x))
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            (scratch,) = ctx.saved_tensors
            torch.mul(grad, 2, out=scratch)
            return scratch.clone()

    Double.apply(leaf()).sum().backward()


def ok_counter_updated_in_backward():
    class Count(Function):
        @staticmethod
        def forward(ctx, x, counter):
            ctx.counter = counter
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            ctx.counter.add_(1)
            return grad, None

    counter = torch.zeros(())
    Count.apply(Count.apply(leaf(), counter), counter).sum().backward()


def ok_statistic_kept_for_its_shape():
    class Track(Function):
        @staticmethod
        def forward(ctx, x, total):
            ctx.total = total
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return grad.to(ctx.total.dtype), None

    total = torch.zeros(())
    y = Track.apply(leaf(), total)
    total += 1
    y.sum().backward()


def ok_activation_released_by_backward():
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x
            return x * x

        @staticmethod
        def backward(ctx, grad):
            x, ctx.x = ctx.x, None
            return 2 * grad * x

    Square.apply(leaf() * 1).sum().backward()


def ok_detached_output_and_indices_on_ctx():
    class Sort(Function):
        @staticmethod
        def forward(ctx, x):
            values, order = x.sort()
            ctx.values, ctx.order = values.detach(), order
            return values, order

        @staticmethod
        def backward(ctx, grad, _):
            return torch.zeros_like(grad).scatter(0, ctx.order, grad)

    Sort.apply(leaf())[0].sum().backward()


def ok_parameter_on_ctx_stepped_afterwards():
    class Mul(Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.weight = weight
            return x * weight

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.weight, grad

    weight = torch.nn.Parameter(torch.ones(3))
    optimizer = torch.optim.SGD([weight], lr=0.1)
    for _ in range(2):
        Mul.apply(leaf(), weight).sum().backward()
        optimizer.step()


def ok_closure_on_ctx_over_an_intermediate():
    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            slope = x.exp()
            ctx.pull_back = lambda grad: grad * slope
            return slope.clone()

        @staticmethod
        def backward(ctx, grad):
            return ctx.pull_back(grad)

    Exp.apply(leaf()).sum().backward()


def ok_graph_kept_on_ctx():
    class Inner(Function):
        @staticmethod
        def forward(ctx, x):
            with torch.enable_grad():
                ctx.x = x.detach().requires_grad_()
                ctx.y = ctx.x.sin()
            return ctx.y.detach()

        @staticmethod
        def backward(ctx, grad):
            return torch.autograd.grad(ctx.y, ctx.x, grad)

    Inner.apply(leaf() * 2).sum().backward()


def ok_ctx_is_listed_and_copied():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.factor = 2
            assert vars(ctx) == {"factor": 2}
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            assert type(ctx.saved_tensors) is tuple
            return grad * vars(ctx)["factor"]

    Scale.apply(leaf()).sum().backward()


def bad_tensor_kept_under_the_name_of_the_dirty_ones():
    class Double(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.dirty_tensors = x  # finds: AGL211 dirty_tensors
            return x * 2

    Double.apply(leaf())
