import dataclasses
import gc
import weakref
from collections import OrderedDict, UserList, defaultdict, namedtuple
from types import SimpleNamespace

import pytest
import torch
from torch.autograd import Function
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

from autograd_lint import AutogradError, nested

Pair = namedtuple("Pair", "a b")
# In forward mode, old torch fails on any Function with an output that is no tensor.
LABELS = ["label"] if torch.__version__ >= "2.13" else []


@dataclasses.dataclass(frozen=True, slots=True)
class Affine:
    weight: torch.Tensor
    bias: torch.Tensor
    gain: float = 2.0


def leaf(*values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


@nested
class Products(Function):
    @staticmethod
    def forward(ctx, x, weights):
        ctx.save_for_backward(x, *weights)
        return [x * weight for weight in weights]

    @staticmethod
    def backward(ctx, grads):
        x, *weights = ctx.saved_tensors
        return sum(g * w for g, w in zip(grads, weights, strict=True)), [g * x for g in grads]


@nested
class Polar(Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(point, scale=1.0):
        return {"x": scale * point["r"] * point["t"].cos(), "rest": [point["r"] ** 2, *LABELS]}

    @staticmethod
    def setup_context(ctx, inputs, output):
        point, ctx.scale = inputs
        ctx.save_for_backward(point["r"], point["t"])
        ctx.save_for_forward(point["r"], point["t"])

    @staticmethod
    def backward(ctx, grad):
        r, t = ctx.saved_tensors
        gx = grad["x"] * ctx.scale
        return {"t": -gx * r * t.sin(), "r": gx * t.cos() + 2 * r * grad["rest"][0]}, None

    @staticmethod
    def jvp(ctx, tangent, _):
        r, t = ctx.saved_tensors
        dx = ctx.scale * (tangent["r"] * t.cos() - r * t.sin() * tangent["t"])
        return {"x": dx, "rest": [2 * r * tangent["r"], *(None for _ in LABELS)]}


def polar(r, t):
    result = Polar.apply({"r": r, "t": t}, scale=3.0)
    return result["x"] + result["rest"][0]


def plain_polar(r, t):
    return 3 * r * t.cos() + r**2


def returning(gradients):
    @nested
    class Total(Function):
        @staticmethod
        def forward(ctx, x, group):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return gradients(grad)

    return Total


def test_a_list_of_weights_gets_its_gradient():
    @nested
    class Bag(Function):
        @staticmethod
        def forward(ctx, indices, offsets, weights):
            ctx.save_for_backward(indices)
            return weights[0][indices]

        @staticmethod
        def backward(ctx, grad):
            return None, None, [grad.new_zeros(3).index_add(0, ctx.saved_tensors[0], grad)]

    weights = [leaf(1, 2, 3)]
    Bag.apply(torch.tensor([0, 2, 2]), torch.tensor([0]), weights).sum().backward()
    assert weights[0].grad.tolist() == [1, 0, 2]


def test_first_and_second_derivatives_in_both_styles():
    inputs = leaf(1, 2), leaf(3, 4), leaf(5, 6)
    assert torch.autograd.gradcheck(lambda x, a, b: tuple(Products.apply(x, [a, b])), inputs)
    assert torch.autograd.gradgradcheck(lambda x, a, b: tuple(Products.apply(x, [a, b])), inputs)
    assert torch.autograd.gradcheck(polar, inputs[:2], check_forward_ad=True)
    assert torch.autograd.gradgradcheck(polar, inputs[:2])


@pytest.mark.parametrize(
    "transform",
    [
        torch.func.vmap,
        torch.func.jacrev,
        torch.func.jacfwd,
        lambda f: torch.func.vmap(torch.func.jacrev(f, argnums=1)),
        lambda f: torch.func.jacrev(torch.func.vmap(f)),
        lambda f: torch.func.jacrev(torch.func.jacrev(f)),
    ],
)
def test_transforms(transform):
    r, t = torch.rand(2, 3, 2, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(transform(polar)(r, t), transform(plain_polar)(r, t))


def test_a_vmap_rule_sees_and_returns_structures():
    seen = []

    @nested
    class Doubles(Function):
        @staticmethod
        def forward(parts):
            return [2 * part for part in parts]

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

        @staticmethod
        def vmap(info, in_dims, parts):
            seen.append(in_dims)
            return Doubles.apply(parts), in_dims[0]

    x, y = torch.arange(6.0).view(2, 3), torch.ones(2)
    first, second = torch.func.vmap(lambda column: Doubles.apply([column, y]), in_dims=1)(x)
    assert seen == [([1, None],)]
    assert torch.equal(first, 2 * x.T)
    assert torch.equal(second, torch.full((3, 2), 2.0))


@pytest.mark.parametrize(
    ("build", "gradient"),
    [
        (lambda a, b: (a, b), lambda a, b: [a, b]),
        (Pair, Pair),
        (lambda a, b: {"a": a, "b": b, "note": "text"}, lambda a, b: {"b": b, "a": a}),
        (lambda a, b: OrderedDict(a=a, b=b), lambda a, b: {"b": b, "a": a}),
        (lambda a, b: defaultdict(list, a=[a], b=[b]), lambda a, b: {"a": [a], "b": (b,)}),
        (Affine, Affine),
        (Affine, lambda a, b: {"bias": b, "weight": a}),
        (lambda a, b: [[a, None], {"k": (3, b)}, []], lambda a, b: [[a, None], {"k": (None, b)}, []]),
        (lambda a, b: torch.nn.ParameterList([a, b]), lambda a, b: [a, b]),
        (lambda a, b: torch.nn.ParameterDict({"a": a, "b": b}), lambda a, b: {"b": b, "a": a}),
    ],
)
def test_kinds_of_container(build, gradient):
    a, b = torch.nn.Parameter(leaf(1)), torch.nn.Parameter(leaf(1))
    returning(lambda g: (None, gradient(2 * g, 3 * g))).apply(leaf(1), build(a, b)).backward()
    assert (a.grad.item(), b.grad.item()) == (2, 3)


def test_outputs_keep_their_types_and_backward_gets_the_same():
    @nested
    class Split(Function):
        @staticmethod
        def forward(ctx, x):
            return Pair(Affine(2 * x, 3 * x, 7.0), [])

        @staticmethod
        def backward(ctx, affine, empty):
            assert (affine.gain, empty) == (None, [])
            return 2 * affine.weight + 3 * affine.bias

    x = leaf(1)
    result = Split.apply(x)
    assert result.a.gain == 7.0
    result.a.bias.backward()
    assert x.grad.item() == 3


def test_one_none_covers_a_container_and_surplus_nones_are_legal():
    x, a = leaf(1), leaf(1)
    returning(lambda g: (g, None, None)).apply(x, {"k": [a, a]}).backward()
    assert x.grad.item() == 1
    assert a.grad is None


@pytest.mark.parametrize(
    ("group", "gradients", "message"),
    [
        (lambda t: [t, t], lambda g: (g, [g]), "a list of 1 for `group`, which is a list of 2"),
        (lambda t: [t, t], lambda g: (g, g), "a tensor for `group`, which is a list of 2"),
        (lambda t: [t, t], lambda g: (g, g, g), "3 values, but must return 2, .*`x`, `group`"),
        (lambda t: [t], lambda g: [g, [g]], r"1 value \(a list of 2\), but must return 2"),
        (lambda t: [t], lambda g: None, r"1 value \(None\)"),
        (lambda t: [t], lambda g: (g, [[g]]), r"a list of 1 for `group\[0\]`, which is a tensor"),
        (lambda t: [t], lambda g: (g, [0]), r"type int for `group\[0\]`"),
        (lambda t: [t, 3], lambda g: (g, [g, g]), r"for `group\[1\]`, which holds no tensor"),
        (lambda t: {"a": t}, lambda g: (g, {"b": g}), "an entry 'b' for `group`, which has only 'a'"),
        (lambda t: {"a": t}, lambda g: (g, [g]), "a list of 1 for `group`, which is a dict"),
        (lambda t: Affine(t, t), lambda g: (g, {"weight": g}), "no entry for `group.bias`"),
        (lambda t: 3, lambda g: (g, g), "for `group`, which is no tensor"),
    ],
)
def test_a_wrong_structure_is_explained(group, gradients, message):
    with pytest.raises(AutogradError, match=f"Total.backward returns .*{message}"):
        returning(gradients).apply(leaf(1), group(leaf(2))).backward()


def test_ctx_works_as_usual_and_needs_input_grad_is_nested():
    log = []

    @nested
    class Ranked(Function):
        @staticmethod
        def forward(ctx, parts, sizes, log):
            log.append(ctx.needs_input_grad)
            ctx.set_materialize_grads(False)
            ctx.scratch = 5
            outputs = [parts[0] * 2, parts[0] * 3, parts[1].clone()]
            ctx.mark_non_differentiable(outputs[2])
            return outputs

        @staticmethod
        def backward(ctx, grads):
            del ctx.scratch
            log.append((grads[1], hasattr(ctx, "scratch")))
            return [2 * grads[0], None], None, None

    outputs = Ranked.apply([leaf(1), torch.ones(1)], [4], log)
    outputs[0].backward()
    assert log == [([True, False], [False], []), (None, False)]
    assert not outputs[2].requires_grad


def test_inheritance_and_an_apply_of_ones_own():
    class Negated(Products):
        @staticmethod
        def backward(ctx, grads):
            return Products.backward(ctx, [-g for g in grads])

    class Base(Function):
        forward, vjp = staticmethod(Products.forward), staticmethod(Products.backward)

    @nested
    class Starred(Base):
        @classmethod
        def apply(cls, x, *weights):
            return super().apply(x, weights=list(weights))

    a, b = leaf(3), leaf(3)
    Negated.apply(leaf(2), [a])[0].backward()
    Starred.apply(leaf(2), b)[0].backward()
    assert (a.grad.item(), b.grad.item()) == (-2, 2)
    assert not Base.apply(leaf(2), [b])[0].requires_grad


def test_once_differentiable():
    class Once(Products):
        backward = staticmethod(once_differentiable(Products.backward))

    weight = leaf(3)
    (gradient,) = torch.autograd.grad(Once.apply(leaf(2), [weight])[0] ** 2, weight, create_graph=True)
    assert gradient.item() == 24
    with pytest.raises(RuntimeError, match="differentiate twice"):
        gradient.backward()


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing(reentrant):
    weight = leaf(3)
    checkpoint(lambda w: Products.apply(leaf(2), [w, w])[1], weight, use_reentrant=reentrant).backward()
    assert weight.grad.item() == 2


def test_compiled_callers_keep_the_gradient():
    alias = Products.apply
    for call in (lambda x, w: Products.apply(x, [w, w]), lambda x, w: alias(x, [w, w])):
        x, weight = leaf(2), leaf(3)
        sum(torch.compile(call, backend="eager")(x, weight)).backward()
        assert (x.grad.item(), weight.grad.item()) == (6, 4)


def test_the_graph_keeps_no_unsaved_tensor_alive():
    function = returning(lambda g: (g, None))
    gc.disable()
    try:
        activation = leaf(1) * 2
        output = function.apply(leaf(1), [Affine(activation, activation)])
        references = weakref.ref(activation), weakref.ref(output)
        del activation
        assert references[0]() is None
        del output
        assert references[1]() is None
    finally:
        gc.enable()


def test_misuse_is_explained():
    with pytest.raises(TypeError, match="decorates a subclass"):
        nested(polar)
    with pytest.raises(TypeError, match=r"Products\.apply: .*'weights'"):
        Products.apply(x=leaf(1))


def test_a_user_list_and_a_namespace_are_opened():
    x, a, b = leaf(1), leaf(2), leaf(3)
    total = returning(lambda grad: (grad, SimpleNamespace(first=grad * 2, rest=UserList([grad * 3]))))
    total.apply(x, SimpleNamespace(first=a, rest=UserList([b]))).sum().backward()
    assert (a.grad.item(), b.grad.item()) == (2, 3)
