"""Subclasses, Tensor-likes and non-leaf tensors."""

import copy

import torch
from runtime.support import leaf, needs_torch
from torch import nn
from torch.autograd import Function, gradcheck
from torch.utils._pytree import tree_map


class Boxed:
    def __init__(self, tensor):
        self.tensor = tensor

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return cls(function(*tree_map(lambda a: a.tensor if isinstance(a, cls) else a, args), **(kwargs or {})))


class Shell(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, core):
        return torch.Tensor._make_wrapper_subclass(cls, core.shape, dtype=core.dtype)

    def __init__(self, core):
        self.core = core

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        result = function(*tree_map(lambda a: a.core if isinstance(a, cls) else a, args), **(kwargs or {}))
        return tree_map(lambda a: cls(a) if isinstance(a, torch.Tensor) else a, result)


class Double(Function):
    @staticmethod
    def forward(ctx, x):
        return torch.mul(x, 2)

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def bad_tensor_like_in_and_out():
    Double.apply(Boxed(leaf()))  # finds: AGL501 `x.tensor`


def bad_tensor_like_with_slots():
    class Quantity:
        __slots__ = ("unit", "value")

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return function(args[0].value, *args[1:])

    length = Quantity()
    length.value, length.unit = leaf(), "m"
    Double.apply(length)  # finds: AGL501 `x.value`


def bad_gradcheck_of_a_dict():
    gradcheck(lambda x, extra: x * extra["w"], (leaf().double(), {"w": leaf().double()}))  # finds: AGL502 input 2


def bad_gradcheck_of_a_list():
    gradcheck(lambda terms: terms[0] * 2, ([leaf().double()],))  # finds: AGL502 input 1


def bad_gradcheck_in_float32_without_raising():
    gradcheck(Double.apply, (leaf(),), raise_exception=False)  # finds: AGL502 float32


def bad_gradgradcheck_in_float32():
    torch.autograd.gradgradcheck(torch.sin, (leaf(),))  # finds: AGL502 float32


def bad_subclass_made_by_a_factory():
    class Tagged(torch.Tensor):
        @classmethod
        def of(cls, tensor):
            return cls._make_subclass(cls, tensor, True)  # finds: AGL503 Tagged

    Tagged.of(leaf() * 2)


def bad_wrapper_around_an_activation():
    class Wrapper(Shell):
        def __new__(cls, core):
            options = {"requires_grad": core.requires_grad}
            return torch.Tensor._make_wrapper_subclass(cls, core.shape, **options)  # finds: AGL503 has a history

    Wrapper(leaf() * 2)


def bad_cached_tensor_of_a_module_returned():
    class Lookup(Function):
        @staticmethod
        def forward(ctx, x, table):
            return table.cache  # finds: AGL505 `table.cache`

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    table = nn.Module()
    table.register_buffer("cache", torch.ones(3))
    Lookup.apply(leaf(), table)


def bad_entry_of_a_dict_returned():
    class Lookup(Function):
        @staticmethod
        def forward(ctx, x, cache):
            return cache["value"]  # finds: AGL505 `cache['value']`

        @staticmethod
        def backward(ctx, grad):
            return grad, None

    Lookup.apply(leaf(), {"value": torch.ones(3)})


def bad_non_leaf_named_then_passed_through():
    hidden = leaf() * 2
    torch.autograd.backward(hidden.sum(), inputs=hidden, retain_graph=True)  # finds: AGL507 changed its .grad
    hidden.square().sum().backward()


def bad_non_leaf_named_then_its_node_is_needed():
    hidden = leaf().exp()
    hidden.sum().backward(inputs=[hidden])  # finds: AGL507 ExpBackward0
    hidden.backward(hidden.grad)


def bad_non_leaf_named_then_reached_by_autograd_grad():
    x = leaf()
    hidden = x * 2
    hidden.sum().backward(inputs=[hidden], retain_graph=True)  # finds: AGL507 changed its .grad
    torch.autograd.grad(hidden.square().sum(), x)


def bad_output_tensor_like():
    class Op(Function):
        @staticmethod
        def forward(ctx, x):
            return Boxed(x * 2)  # finds: AGL402

        @staticmethod
        def backward(ctx, grad):
            return grad * 2

    Op.apply(leaf())


def bad_gradcheck_plain_object():
    class Holder:
        pass

    o = Holder()
    o.w = leaf().double()
    torch.autograd.gradcheck(lambda x, o: x * o.w, (leaf().double(), o))  # finds: AGL502


def ok_tensor_like_around_a_constant():
    Double.apply(Boxed(torch.ones(3)))


def ok_subclass_keeps_its_history():
    class Tagged(torch.Tensor):
        pass

    Double.apply((leaf() * 2).as_subclass(Tagged)).sum().backward()


def ok_subclass_of_a_detached_tensor():
    class Tagged(torch.Tensor):
        def __new__(cls, data):
            return torch.Tensor._make_subclass(cls, data.detach(), True)

    Tagged(leaf() * 2).sum().backward()


def ok_parameters_of_a_subclass():
    class Marked(nn.Parameter):
        def __new__(cls, data):
            return torch.Tensor._make_subclass(cls, data, True)

    copy.deepcopy(nn.Parameter(leaf() * 2))
    Marked(leaf() * 2)


def ok_wrapper_made_inside_a_function():
    class Wrap(Function):
        @staticmethod
        def forward(ctx, x):
            return Shell(x.detach())

        @staticmethod
        def backward(ctx, grad):
            return grad.core if isinstance(grad, Shell) else grad

    Double.apply(Wrap.apply(leaf() * 2)).sum().backward()


def ok_gradcheck_in_float32_with_a_long_step():
    assert gradcheck(Double.apply, (leaf(),), eps=1e-2, atol=1e-2)


def ok_gradcheck_with_options_in_a_dict():
    assert gradcheck(lambda x, options: x * options["k"], (leaf().double(), {"k": torch.ones(3)}))


def ok_non_leaf_named_in_every_pass():
    hidden = leaf() * 2
    for _ in range(2):
        hidden.sum().backward(inputs=[hidden], retain_graph=True)


def ok_non_leaf_retained_on_purpose():
    hidden = leaf() * 2
    hidden.retain_grad()
    hidden.sum().backward(inputs=[hidden], retain_graph=True)
    hidden.sum().backward()


def ok_leaves_named():
    x, y = leaf(), leaf()
    (x * y).sum().backward(inputs=[x])
    (x * y).sum().backward()


def ok_non_leaf_named_again_by_its_edge():
    needs_torch("2.4")
    hidden = leaf() * 2
    for named in (hidden, torch.autograd.graph.get_gradient_edge(hidden)):
        torch.autograd.backward(hidden.sum(), inputs=[named], retain_graph=True)


def wrap_and_edit(function):
    hidden = leaf() * 4
    shell = function.apply(hidden)
    hidden.mul_(5)
    shell.sum().backward()


def bad_wrapper_on_an_input_that_is_then_edited():
    class Wrap(Function):
        @staticmethod
        def forward(ctx, x):
            return Shell(x)  # finds: AGL505 edited in place

        @staticmethod
        def backward(ctx, grad):
            return grad.core

    wrap_and_edit(Wrap)


def ok_wrapper_on_a_copy():
    class Wrap(Function):
        @staticmethod
        def forward(ctx, x):
            return Shell(x.clone())

        @staticmethod
        def backward(ctx, grad):
            return grad.core

    wrap_and_edit(Wrap)
