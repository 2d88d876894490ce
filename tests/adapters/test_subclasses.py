import pytest
import torch
from torch.utils._pytree import tree_map_only

from autograd_lint import unwrap, wrap


class Shell(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, core):
        return torch.Tensor._make_wrapper_subclass(cls, core.shape, strides=core.stride(), dtype=core.dtype)

    def __init__(self, core):
        self.core = core
        self.label = "shell"

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda shell: shell.core, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, cls, func(*args, **kwargs))


class Tagged(torch.Tensor):
    @staticmethod
    def __new__(cls, data):
        return torch.Tensor._make_subclass(cls, data)


def model(x):
    return unwrap(wrap(Shell, x * 2).sin() * x, "core") ** 2


def plain_model(x):
    return ((x * 2).sin() * x) ** 2


@pytest.fixture
def x():
    return torch.tensor([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]], dtype=torch.float64, requires_grad=True)


def test_first_and_second_derivatives(x):
    assert torch.autograd.gradcheck(model, (x,), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(model, (x,))


@pytest.mark.parametrize(
    "transform",
    [
        torch.func.vmap,
        lambda f: torch.func.vmap(f, in_dims=1),
        torch.func.jacrev,
        torch.func.jacfwd,
        torch.func.hessian,
        lambda f: torch.func.vmap(torch.func.jacrev(f)),
        lambda f: torch.func.jacrev(torch.func.vmap(f)),
    ],
)
def test_transforms(transform, x):
    result = transform(model)(x)
    torch.testing.assert_close(result, transform(plain_model)(x))


@pytest.mark.parametrize("make", [Shell, lambda t: Shell(t.clone()), lambda t: Shell(t.float()), Tagged])
def test_the_gradient_of_a_plain_tensor_is_plain(make, x):
    wrapper = wrap(make, x)
    assert type(wrapper) in (Shell, Tagged)
    (wrapper * wrapper).sum().backward()
    assert type(x.grad) is torch.Tensor
    torch.testing.assert_close(x.grad, 2 * x, atol=1e-6, rtol=0)


def test_unwrap_leaves_the_stored_tensor_alone():
    data = torch.tensor([1.0, 2.0])
    shell = Shell(data).requires_grad_()
    (unwrap(shell, "core") * data + unwrap(shell, "core")).sum().backward()
    assert shell.grad.tolist() == [2.0, 3.0]
    assert not data.requires_grad


def test_a_plain_tensor_unwraps_to_itself(x):
    unwrap(x, "core").sum().backward()
    assert torch.equal(x.grad, torch.ones_like(x))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: wrap(x, Shell), TypeError, "a constructor and a tensor"),
        (lambda x: wrap(lambda t: [t], x), TypeError, "returns a tensor"),
        (lambda x: wrap(lambda t: Shell(t * 2), x), ValueError, "in none of its attributes"),
        (lambda x: wrap(lambda t: Tagged(t * 2), x), ValueError, "in none of its attributes"),
        (lambda x: wrap(lambda t: Shell(t[0]), x), ValueError, r"shape \[3\]"),
        (lambda x: unwrap([x], "core"), TypeError, "a tensor and the name"),
        (lambda x: unwrap(wrap(Shell, x), "kernel"), AttributeError, "kernel"),
        (lambda x: unwrap(wrap(Shell, x), "label"), TypeError, "Shell.label is a str"),
    ],
)
def test_misuse_is_explained(call, error, message, x):
    with pytest.raises(error, match=message):
        call(x)


def test_a_vector_times_a_matrix(x):
    """matmul squeezes its result in place, which reaches only the inner tensor."""
    vector = x[:, 0].detach().clone().requires_grad_()
    assert torch.equal(unwrap(wrap(Shell, vector) @ x, "core"), vector @ x)
    assert torch.autograd.gradcheck(lambda vector: unwrap(wrap(Shell, vector) @ x.detach(), "core"), (vector,))
