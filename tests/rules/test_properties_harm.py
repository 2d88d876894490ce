"""Generated programs, run before and after --fix: what worked gives the same gradients, and what is repaired is right.

Every backward has the right formulas, and a fault only in their form. The callers stand for another file, which the
linter never sees: they pass a trainable tensor wherever forward can compute with one.
"""

import torch
from generated import block, function_class, module, seeded, styles
from hypothesis import given, note, settings
from hypothesis import strategies as st

from autograd_lint import cli

# forward's output, the gradients of x and p, and what callers pass for p.
USES = {
    "operand": ("x.sin() * p", "grad * x.cos() * ctx.p", "grad * x.sin()", "trainable"),
    "tested operand": ("x.sin() + p if p is not None else x.sin()", "grad * x.cos()", "grad", "trainable"),
    "through a helper": ("scaled(x.sin(), p)", "grad * x.cos() * ctx.p", "grad * x.sin()", "trainable"),
    "flag": ("x.sin() * (2 if p else 1)", "grad * x.cos() * (2 if ctx.p else 1)", "None", "flag"),
    "dimension": ("x.sin().flip(p)", "grad.flip(ctx.p) * x.cos()", "None", "dimension"),
}
ARGUMENTS = {"flag": [True, False], "dimension": [0]}
DECLARATIONS = ["p", "p: float", "p: int", "p=1", "p=0.5"]
READS = [
    ["(x,) = ctx.saved_tensors"],
    ["x = ctx.saved_tensors"],
    ["(x,) = ctx.saved_tensors()"],
    ["saved = ctx.saved_tensors", "if ctx.on: saved.shape", "x = FIRST(saved)"],
    ["assert ctx.saved_tensors", "x = ctx.saved_tensors[0]"],
]
RESULTS = [
    ["return dx, None, DP"],
    ["return dx, None"],
    ["return dx"],
    ["return [dx, None, DP]"],
    ["return dx, None, DP, None"],
    ["return dx, 0, DP"],
    ["return (dx, None, DP) if ctx.on else dx"],
    ["if ctx.on: return dx, None", "return dx, None, DP"],
    ["grads = (dx,)", "return grads, None, DP"],
    ["grads = (dx,)", "if ctx.on: return grads, None, DP", "return grads + (None, DP)"],
    ["rest = [None, DP]", "return dx, rest"],
    ["return [dx], None, DP"],
]
BORROWERS = [
    [],
    block(
        "class Child(Fn):",
        ["@staticmethod", *block("def backward(ctx, grad):", ["return pad(Fn.backward(ctx, grad))"])],
    ),
]
HELPERS = [
    "FIRST = eval('lambda items: items[0]')",
    *block("def scaled(value, factor):", ["return value * factor"]),
    *block("def pad(result):", ["return (*result, None) if isinstance(result, tuple) else (result, None, None)"]),
]


@st.composite
def programs(draw):
    output, dx, dp, argument = USES[draw(st.sampled_from(list(USES)))]
    declared = draw(st.sampled_from(DECLARATIONS))
    read = draw(st.sampled_from([READS[0]] * 4 + READS))
    result = [line.replace("DP", dp) for line in draw(st.sampled_from(RESULTS))]
    setup = ["ctx.save_for_backward(x)", "ctx.p, ctx.on = p, on"]
    function = function_class(draw(styles), ["x", "on: bool", declared], setup, output, [*read, f"dx = {dx}", *result])
    borrower = draw(st.sampled_from([BORROWERS[0]] * 4 + BORROWERS))
    literal_call = draw(st.sampled_from([[], block("def use(x):", ["return Fn.apply(x, True, 0)"])]))
    return module(*HELPERS, *function, *borrower, *literal_call), argument


def calls(source, argument):
    namespace = {}
    exec(source, namespace)
    for function in filter(None, map(namespace.get, ("Fn", "Child"))):
        for on in (True, False):
            for p in ARGUMENTS.get(argument) or [torch.tensor([0.5, 1.5], dtype=torch.double, requires_grad=True)]:
                yield function.apply, (torch.tensor([0.3, 0.7], dtype=torch.double, requires_grad=True), on, p)


def gradients(apply, arguments):
    tensors = [argument for argument in arguments if torch.is_tensor(argument)]
    try:
        found = torch.autograd.grad(apply(*arguments).sum(), tensors, allow_unused=True)
    except (RuntimeError, TypeError, AttributeError, ValueError):
        return None
    return [None if gradient is None else gradient.tolist() for gradient in found]


def repair(file, source):
    file.write_text(source, encoding="utf-8")
    status = cli.main(["--fix", "--extend-select", "AGL9", str(file)])
    assert status in (0, 1)
    return file.read_text(encoding="utf-8")


@settings(seeded, max_examples=250)
@given(program=programs())
def test_a_repair_harms_no_caller(tmp_path, monkeypatch, program):
    monkeypatch.chdir(tmp_path)
    source, argument = program
    repaired = repair(tmp_path / "generated.py", source)
    note(repaired)
    if repaired == source:
        return
    for old, new in zip(calls(source, argument), calls(repaired, argument), strict=True):
        before, after = gradients(*old), gradients(*new)
        assert before in (None, after)
        if before is None and after is not None:
            assert torch.autograd.gradcheck(*new)


def test_a_plain_flag_is_padded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output, dx, _, argument = USES["flag"]
    setup, backward = ["ctx.save_for_backward(x)", "ctx.p = p"], [*READS[0], f"return {dx}"]
    source = module(*function_class("ctx", ["x", "on: bool", "p"], setup, output, backward))
    for call in calls(repair(tmp_path / "generated.py", source), argument):
        assert torch.autograd.gradcheck(*call)
