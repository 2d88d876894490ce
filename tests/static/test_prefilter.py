"""The gate lets through every file that can draw a finding, and keeps out common look-alikes."""

import pytest

from autograd_lint.static import may_hold_autograd
from autograd_lint.static.prefilter import code_may_hold_autograd


@pytest.mark.parametrize(
    "text",
    [
        "class Child(Parent):\n    def backward(ctx, grad): ...",
        "class Child(Parent):\n    def forward(\n        ctx, x): ...",
        "class Child(Parent):\n    def setup_context(ctx, inputs, output): ...",
        "from torch.autograd import (\n    Variable,\n    Function,\n)",
        "op.register_autograd(backward)",
        "Scale.apply(x)",
        "ops.Scale.apply(x)",
        "from ops import (\n    scale,\n)\nscale.apply(x)",
        "import ops\nops.scale.apply(x)",
        "self.op = Scale\nself.op.apply(x)",
        "op = Scale if exact else Rough\nop.apply(x)",
        "Scale()(x)",
        "Scale.forward(None, x)",
        "x = 2 * torch.ones(3, requires_grad=True)\nx.grad",
        "x = torch.ones(3, requires_grad=True).cuda()\nx.grad",
        "torch.Tensor._make_subclass(cls, data)\nx.requires_grad_()",
    ],
)
def test_signs_of_autograd_code(text):
    assert may_hold_autograd(text.encode())
    assert code_may_hold_autograd(text.encode())


@pytest.mark.parametrize(
    "text",
    [
        "self.apply(init_weights)",
        "model = Net()\nmodel.apply(init_weights)",
        "frame['x'].apply(len)",
        "def forward(self, x): ...\nloss.backward()",
        "from torch.autograd import grad\n\nclass Function: ...",
        "nn.ReLU()(x)",
        "x = torch.ones(3, requires_grad=True)\nx.grad",
    ],
)
def test_other_code(text):
    assert not may_hold_autograd(text.encode())


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("# Scale.apply(x)", False),
        ('"""See `Scale.forward(x)`."""', False),
        ("mark = '#'; Scale.apply(x)", True),
        ('print(f"{Scale.apply(x)}")', True),
        ('"""A \\""" in it."""\nScale.apply(x)\n"""More."""', True),
        ("# It's here:\nScale.apply(x)  # isn't it", True),
        ("(Scale  # the Function\n    .apply(x))", True),
    ],
)
def test_a_weak_sign_counts_only_in_code(text, passes):
    assert code_may_hold_autograd(text.encode()) == passes
