"""Checkpoints, autocast and hooks."""

import pytest
import torch
from runtime.support import leaf, needs_torch
from torch.autograd import Function
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint


def bad_block_that_shrinks():
    sizes = [1, 2]

    def block(x):  # finds: AGL607 another shape or dtype
        return x[: sizes.pop()].exp()

    checkpoint(block, leaf(), use_reentrant=False).sum().backward()


def bad_block_that_uses_up_a_queue():
    queue = [2.0]

    def block(x):
        return x * queue.pop()  # finds: AGL607 ran in forward

    checkpoint(block, leaf(), use_reentrant=True).sum().backward()


def bad_backward_on_a_subclass():
    class Signal(torch.Tensor):
        def power(self):
            return self * self

    loss = checkpoint(lambda x: (x + 1).power(), leaf().as_subclass(Signal), use_reentrant=False).sum()
    loss.backward()  # finds: AGL607 switches __torch_function__ off


def bad_checkpoint_of_ones_own():
    class Rerun(Function):
        @staticmethod
        def forward(ctx, block, x):
            ctx.block = block
            ctx.save_for_backward(x)
            return block(x)

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensors[0].detach().requires_grad_()
            with torch.enable_grad():
                again = ctx.block(x)
            return None, *torch.autograd.grad(again, x, grad)

    def block(x):
        return x * queue.pop()  # finds: AGL607 `ctx.block` ran in Rerun.forward

    queue = [2.0]
    Rerun.apply(block, leaf()).sum().backward()


def ok_error_of_a_backward_inside_a_checkpoint():
    def refuse(grad):
        raise KeyError

    def block(x):
        y = x * 2
        if y.requires_grad:
            y.register_hook(refuse)
        return y.exp()

    with pytest.raises(KeyError):
        checkpoint(block, leaf(), use_reentrant=True).sum().backward()


def bad_kernel_that_wants_one_dtype():
    class Gate(Function):
        @staticmethod
        def forward(ctx, x, gain):
            if x.dtype != gain.dtype:
                raise TypeError("unsupported")  # finds: AGL311 `x` arrives as torch.bfloat16
            return x * gain

    with torch.autocast("cpu", torch.bfloat16):
        Gate.apply(leaf(3, 3) @ leaf(3, 3), leaf())


def bad_decorators_for_another_device():
    needs_torch("2.4")

    class Project(Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda")
        def forward(ctx, x, weight):
            ctx.save_for_backward(weight)
            return x @ weight

        @staticmethod
        @torch.amp.custom_bwd(device_type="cuda")  # finds: AGL311 the tensors are on "cpu"
        def backward(ctx, grad):
            return grad @ ctx.saved_tensors[0].T, None

    with torch.autocast("cpu", torch.bfloat16):
        y = Project.apply(leaf(3, 3), torch.ones(3, 3))
    y.sum().backward()


def ok_wrong_shape_under_autocast():
    class Product(Function):
        @staticmethod
        def forward(ctx, x):
            return x @ torch.ones(5, 5)

    with torch.autocast("cpu", torch.bfloat16), pytest.raises(RuntimeError):
        Product.apply(leaf(3, 3) @ leaf(3, 3))


def bad_hooks_on_an_accumulator():
    weight, kept = leaf(), []
    for _ in range(5):
        kept.append(weight.view_as(weight).grad_fn.next_functions[0][0])
        kept[-1].register_hook(lambda *_: None)  # finds: AGL703 in every step
        weight.sum().backward()


def ok_many_hooks_in_one_step_and_one_on_each_activation():
    weight = leaf()
    for _ in range(8):
        weight.register_hook(lambda grad: grad)
    for _ in range(8):
        hidden = weight * 2
        hidden.register_hook(lambda grad: grad)
        hidden.sum().backward()


def bad_hook_that_holds_its_tensor_through_a_helper():
    def watch(tensor):
        tensor.register_hook(lambda grad: grad * tensor)  # finds: AGL702 holds `tensor`
        return tensor

    for _ in range(5):
        watch(leaf() * 2).sum().backward()


def bad_method_as_a_hook_of_its_objects_tensor():
    class Probe:
        def __init__(self, output):
            self.output = output
            output.register_hook(self.weigh)  # finds: AGL702 `self.output`

        def weigh(self, grad):
            return grad * self.output

    for _ in range(5):
        Probe(leaf() * 2).output.sum().backward()


def bad_block_that_edits_its_input():
    def block(x):
        return x.relu_().exp()  # finds: AGL607 inplace=False

    checkpoint(block, leaf() * 1, use_reentrant=True).sum().backward()


def ok_hook_that_holds_its_tensor_until_it_is_removed():
    def step():
        hidden = leaf() * 2
        handle = hidden.register_hook(lambda grad: grad * hidden)
        hidden.sum().backward()
        handle.remove()

    for _ in range(8):
        step()


def bad_output_kept_in_a_recomputation():
    def pack(tensor):  # finds: AGL702 keeps the very tensor
        return {"kept": tensor}

    def block(x):
        with saved_tensors_hooks(pack, lambda packed: packed["kept"]):
            x = x.exp()
        return x.sin()

    checkpoint(block, leaf(), use_reentrant=False).sum().backward()


def ok_output_on_the_memory_of_an_input_that_nobody_edits():
    class Alias(Function):
        @staticmethod
        def forward(ctx, x):
            return x.data

        @staticmethod
        def backward(ctx, grad):
            return grad

    hidden = leaf() * 1
    output = Alias.apply(hidden)
    (output + hidden.sin()).sum().backward()
