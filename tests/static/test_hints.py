import pytest

from autograd_lint import static

FUNCTION = """\
import torch

class Op(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, *rest):
        return x * w

    @staticmethod
    def backward(ctx, g):
"""


def shown(text, folder):
    lines = text.split("\n")
    for line, column, name in reversed(static.Project().hints(str(folder / "main.py"), text)):
        lines[line - 1] = f"{lines[line - 1][: column - 1]}<{name}>{lines[line - 1][column - 1 :]}"
    return "\n".join(lines)


def plain(text):
    for name in ("x", "w", "rest[0]", "ctx"):
        text = text.replace(f"<{name}>", "")
    return text


@pytest.mark.parametrize(
    "ending",
    [
        "return <x>g, <w>None, <rest[0]>None",
        "return (<x>'é', <w>None) if ctx.on else (<x>None, *others, None)",
        "return (<x>g,) + (None,) * 2",
        "result = <x>g, <w>None\n        return result",
        "return helper(g)",
        "return <x>g * ctx.w",
        "return (None,) * 2",
        "pass\n\nop = Op.apply\n\ndef use(a):\n    return op(<x>a, <w>Op.apply(<x>a, w=2)), frame.apply(a)",
        "pass\n\nclass Layer:\n    def __init__(self):\n        self.op = Op.apply\n"
        "    def run(self, a):\n        return self.op(<x>a, *a, a)",
        "pass\n\n    @classmethod\n    def apply(cls, w, x):\n        return super().apply(x, w)\n\nOp.apply(1, 2)",
    ],
)
def test_hints(ending, tmp_path):
    text = f"{FUNCTION}        {ending}\n"
    assert shown(plain(text), tmp_path) == text


def test_forward_takes_no_ctx_beside_setup_context(tmp_path):
    ending = (
        "        return <x>g, <w>None\n\n    @staticmethod\n    def setup_context(ctx, inputs, output):\n        pass\n"
    )
    text = FUNCTION.replace("ctx, x, w, *rest", "x, w") + ending
    assert shown(plain(text), tmp_path) == text


def test_a_function_of_another_file(tmp_path):
    (tmp_path / "ops.py").write_text(FUNCTION + "        return g, None\n")
    text = "import ops\n\nops.Op.apply(<x>1, <w>2)\n"
    assert shown(plain(text), tmp_path) == text


def test_an_operator(tmp_path):
    text = """\
import torch

@torch.library.custom_op("my::scale", mutates_args=())
def scale(x: torch.Tensor, w: float) -> torch.Tensor:
    return x * w

def backward(ctx, g):
    return <x>g, <w>None

scale.register_autograd(backward)
"""
    assert shown(plain(text), tmp_path) == text


def test_the_only_input(tmp_path):
    text = FUNCTION.replace("x, w, *rest", "x") + "        return <x>g.clone()\n"
    assert shown(plain(text), tmp_path) == text
