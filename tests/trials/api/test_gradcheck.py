"""What gradcheck takes, what it leaves alone, and when it refuses."""

import dataclasses
import random
from collections import OrderedDict, defaultdict
from types import MappingProxyType, SimpleNamespace

import pytest
import torch
from torch.autograd import Function
from torch.utils._pytree import tree_map_only

from autograd_lint import AutogradError, gradcheck, nested, unwrap, wrap


class Boxed:
    def __init__(self, payload):
        self.payload = payload

    def __getattr__(self, name):
        return getattr(self.payload, name)

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return cls(func(*[a.payload if isinstance(a, cls) else a for a in args], **(kwargs or {})))


class Tagged(torch.Tensor):
    pass


class Shell(torch.Tensor):
    """Stands for `core * scale`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, core, scale=1):
        return torch.Tensor._make_wrapper_subclass(cls, core.shape, strides=core.stride(), dtype=core.dtype)

    def __init__(self, core, scale=1):
        self.core, self.scale = core, scale

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        values, kwargs = tree_map_only(cls, lambda shell: shell.core * shell.scale, (args, kwargs or {}))
        if func is torch.ops.aten.copy_.default and isinstance(args[0], cls):
            args[0].core.copy_(values[1] / args[0].scale)
            return args[0]
        return tree_map_only(torch.Tensor, cls, func(*values, **kwargs))


@dataclasses.dataclass(frozen=True)
class Record:
    value: torch.Tensor
    label: str = "record"


class Scale(Function):
    """Doubles its input. backward is right for `claimed=2`."""

    @staticmethod
    def forward(ctx, x, claimed):
        ctx.claimed = claimed
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.claimed, None


def sample(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(0)).requires_grad_()


HOLDERS = {
    "held[1]": (lambda t: [3, t], lambda held: held[1]),
    "held['k'][0]": (lambda t: {"k": (t, None)}, lambda held: held["k"][0]),
    "held.value": (Record, lambda held: held.value),
    "held.payload": (Boxed, lambda held: held.payload),
    "held.items[0]": (lambda t: SimpleNamespace(items=[t]), lambda held: held.items[0]),
    "held.core": (Shell, lambda held: held.core),
}


@pytest.mark.parametrize("path", HOLDERS)
def test_tensors_are_found_in_inputs_and_outputs(path):
    pack, unpack = HOLDERS[path]
    assert gradcheck(lambda held: pack(Scale.apply(unpack(held), 2)), (pack(sample(3)),))
    with pytest.raises(AutogradError) as caught:
        gradcheck(lambda held: pack(Scale.apply(unpack(held), 6)), (pack(sample(3)),))
    assert f"`{path}` is off by a constant factor: it is 3 times" in str(caught.value)


@pytest.mark.parametrize(
    "make",
    [
        lambda t: t.as_subclass(Tagged),
        lambda t: torch.nn.Parameter(t),
        lambda t: wrap(Shell, t),
        lambda t: Shell(t.detach()).requires_grad_(),
        lambda t: Shell(t.detach().double(), 4).requires_grad_(),
        lambda t: t.relu().to_sparse(),
        lambda t: t.T,
        lambda t: t[:1].expand(4, 3),
    ],
)
def test_kinds_of_tensor(make):
    x = make(sample(2, 3))
    seen = set()

    def fn(x, claimed):
        seen.add((type(x), x.layout))
        return Scale.apply(x, claimed)

    assert gradcheck(fn, (x, 2))
    with pytest.raises(AutogradError, match="`x` has the wrong sign"):
        gradcheck(fn, (x, -2))
    assert seen == {(type(x), x.layout)}


def test_a_tensor_like_through_a_torch_operator():
    assert gradcheck(torch.sin, Boxed(sample(3)))


def test_wrap_unwrap_and_nested_pass():
    @nested
    class Sums(Function):
        @staticmethod
        def forward(ctx, parts):
            return {"total": parts[0] + 2 * parts[1]}

        @staticmethod
        def backward(ctx, grad):
            return [grad["total"], 2 * grad["total"]]

    assert gradcheck(lambda x: unwrap(wrap(Shell, x).sin(), "core"), sample(3))
    assert gradcheck(Sums.apply, ([sample(3), sample(3)],))


def test_a_list_that_apply_cannot_see_into():
    class Blind(Function):
        @staticmethod
        def forward(ctx, x, weights):
            return x * 2 + weights[0]

        @staticmethod
        def backward(ctx, grad):
            return grad * 2, None

    with pytest.raises(AutogradError, match=r"Blind: `weights\[0\]` gets no gradient(.|\n)*nested"):
        gradcheck(Blind.apply, (sample(3), [sample(3)]))
    with pytest.raises(AutogradError, match="no output requires grad"):
        gradcheck(Blind.apply, (torch.ones(3), [sample(3)]))


def test_a_module_as_input_is_checked_and_left_alone():
    norm = torch.nn.BatchNorm1d(2)
    assert gradcheck(lambda module, x: module(x), (norm, sample(4, 2)))
    assert norm.num_batches_tracked == 0
    with pytest.raises(AutogradError, match=r"`module\.bias` has the wrong sign"):
        gradcheck(lambda module: module.weight + Scale.apply(module.bias, -2), norm)


def test_an_input_that_is_reached_by_closure():
    weight, x = sample(2, 3, dtype=torch.float64), sample(3, dtype=torch.float64)
    address, before = weight.data_ptr(), weight.clone()
    assert gradcheck(lambda _: (weight @ x).sin(), weight)
    with pytest.raises(AutogradError, match="wrong sign"):
        gradcheck(lambda _: Scale.apply(weight, -2) @ x, weight)
    assert (weight.data_ptr(), weight.grad, x.grad) == (address, None, None)
    assert torch.equal(weight, before)


@pytest.mark.parametrize("size", [4, 3000])
@pytest.mark.parametrize(
    "rest",
    [
        lambda x: x.float().sin(),
        lambda x: x.float().sin().double(),
        lambda x: x.float().sin().double() * 0.1,
        lambda x: torch.dot(x, torch.linspace(1, 2, len(x))),
        lambda x: x.relu().relu().abs(),
        lambda x: (1e-9 * x.abs()).log(),
        lambda x: 1e9 * x.sin(),
        lambda x: x.masked_fill(torch.arange(len(x)) % 3 == 1, -torch.inf).log_softmax(0),
        lambda x: x.masked_fill(torch.arange(len(x)) % 3 == 1, -1e9),
        lambda x: torch.nn.functional.dropout(x, 0.1) * random.random(),
        lambda x: x.square().mean(),
        lambda x: x.mul_(3),
    ],
)
def test_awkward_functions(rest, size):
    torch.manual_seed(0)
    assert gradcheck(lambda x: rest(Scale.apply(x, 2)), sample(size))
    with pytest.raises(AutogradError, match="`x` has the wrong sign"):
        gradcheck(lambda x: rest(Scale.apply(x, -2)), sample(size))


def test_elements_at_a_kink_are_passed_over():
    assert gradcheck(torch.relu, torch.tensor([0.0, 1.0, -1.0], requires_grad=True))


def test_a_large_input_takes_few_calls():
    calls = []
    assert gradcheck(lambda x: calls.append(1) or x.sin(), sample(500, 500))
    assert len(calls) < 30


@pytest.mark.parametrize("claimed", [2, 3])
def test_nothing_is_disturbed(claimed):
    x, counts = sample(3), torch.zeros(3, dtype=torch.int64)
    x.grad = torch.ones(3)
    x.register_hook(lambda grad: pytest.fail("the input's own hook ran"))
    before = x.clone(), x._version, torch.get_rng_state(), random.getstate()

    def fn(x, counts):
        counts += 1
        return Scale.apply(x.mul_(2), claimed) * torch.rand(3) * random.random()

    if claimed == 2:
        assert gradcheck(fn, (x, counts))
    else:
        with pytest.raises(AutogradError):
            gradcheck(fn, (x, counts))
    assert torch.equal(x, before[0])
    assert torch.equal(torch.get_rng_state(), before[2])
    assert (x._version, random.getstate()) == (before[1], before[3])
    assert (x.grad.tolist(), counts.tolist()) == ([1, 1, 1], [0, 0, 0])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_grad_mode_does_not_matter(mode):
    x = sample(3)
    with mode():
        assert gradcheck(torch.sin, x)


@pytest.mark.parametrize(
    ("fn", "inputs", "reason"),
    [
        (torch.sin, torch.ones(3), "no input .* requires grad"),
        (torch.sin, sample(0), "no input .* with elements"),
        (lambda d: d["k"], {"k": torch.ones(2)}, "no input"),
        (torch.argmax, sample(3), "no output is or holds"),
        (lambda x: None, sample(3), "no output is or holds"),
        (lambda x: torch.ones(2), sample(3), "no output requires grad"),
        (lambda x: x.half(), sample(3), "float16, which is too coarse"),
        (lambda x: x * torch.nan, sample(3), "no output is finite"),
        (torch.abs, torch.zeros(3, requires_grad=True), "do not settle"),
        (torch.sqrt, torch.zeros(3, requires_grad=True), "do not settle"),
        (lambda x, g=torch.Generator(): x * torch.rand(3, generator=g), sample(3), "different outputs"),  # noqa: B008
        (torch.sin, torch.ones(3, device="meta", requires_grad=True), "meta"),
    ],
)
def test_it_raises_when_it_could_check_nothing(fn, inputs, reason):
    with pytest.raises(AutogradError, match=f"could not be checked: .*{reason}"):
        gradcheck(fn, inputs)


def test_exceptions():
    with pytest.raises(ZeroDivisionError):
        gradcheck(lambda x: x * (1 / 0), sample(3))
    with pytest.raises(AutogradError, match="Scale: backward raises TypeError"):
        gradcheck(Scale.apply, (sample(3), "two"))
    with pytest.raises(TypeError, match="given a Tensor first"):
        gradcheck(sample(3), torch.sin)


def test_an_iterator_gives_the_arguments():
    assert gradcheck(lambda weight, bias: weight * bias, torch.nn.Linear(2, 2).parameters())


class OwnNamespace(dict):
    def __init__(self, **entries):
        super().__init__(**entries)
        self.__dict__ = self


class Mirrored(OrderedDict):
    def __init__(self, *, weight):
        super().__init__(weight=weight)
        self.weight = weight


class Tally(defaultdict):
    def __init__(self, *, weight):
        super().__init__(int, weight=weight)


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (OwnNamespace, lambda held: held.weight),
        (Mirrored, lambda held: held.weight + next(iter(held.values()))),
        (Tally, lambda held: held["weight"] + held["absent"]),
        (lambda **entries: MappingProxyType(entries), lambda held: held["weight"]),
    ],
)
def test_mappings_with_constructors_of_their_own(make, read):
    held = make(weight=torch.linspace(1, 2, 3).requires_grad_())
    assert gradcheck(lambda held: read(held).sin(), (held,))
    with pytest.raises(AutogradError, match=r"`held\['weight'\]` gets no gradient"):
        gradcheck(lambda held: read(held).detach().sin(), (held,))


@pytest.mark.parametrize("seed", range(4))
def test_a_bias_that_a_normalisation_cancels_has_a_correct_gradient_of_zero(seed):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
        assert gradcheck(lambda model, x: model(x), (model, torch.randn(5, 3)))


@pytest.mark.skipif(torch.__version__ < "2.3", reason="needs the jagged layout")
def test_a_jagged_tensor_is_refused_by_name():
    jagged = torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(1, 3)], layout=torch.jagged, requires_grad=True)
    with pytest.raises(AutogradError, match="could not be checked: meta, nested"):
        gradcheck(torch.sin, (jagged,))


def test_the_help_tells_rounding_and_ties_from_a_wrong_formula():
    class Coarse(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, grad):
            return (grad.bfloat16() * ctx.saved_tensors[0].cos().bfloat16()).to(grad)

    with pytest.raises(AutogradError, match="half precision in backward"):
        gradcheck(Coarse.apply, torch.linspace(0, 1, 40).requires_grad_())
    with pytest.raises(AutogradError, match="a tie"):
        gradcheck(lambda x: x.median(0).values, torch.tensor([[1.0, n] for n in range(2, 7)], requires_grad=True))


@pytest.mark.parametrize("slope", [1e-9, 1e-10, 1e-11, 1e-12])
def test_a_wrong_gradient_that_is_lost_beside_a_large_output_is_no_pass(slope):
    class Faint(Function):
        @staticmethod
        def forward(ctx, x):
            return 1000 + slope * x

        @staticmethod
        def backward(ctx, grad):
            return 2 * slope * grad

    with pytest.raises(AutogradError):
        gradcheck(Faint.apply, torch.linspace(-2, 1.5, 5, dtype=torch.float64).requires_grad_())
