"""Any mix of repairable faults, in any layout: what --fix writes parses, keeps the rest, and is final."""

import ast
import re

import torch
from generated import block, function_class, module, seeded, styles
from hypothesis import given, note, settings
from hypothesis import strategies as st

from autograd_lint import cli

RESULTS = {
    "correct": ["grad_x", "grad_y", "None", "None"],
    "short": ["grad_x", "grad_y", "None"],
    "shorter": ["grad_x", "grad_y"],
    "zero": ["grad_x", "grad_y", "0", "None"],
}
READS = {
    "correct": ["(x,) = ctx.saved_tensors"],
    "whole": ["x = ctx.saved_tensors"],
    "called": ["(x,) = ctx.saved_tensors()"],
    "twice": ["assert len(ctx.saved_tensors) == 1", "x = ctx.saved_tensors[0]"],
}
PRODUCTS = {"correct": "grad * x.cos()", "comma": "grad * x.cos(),"}
GUARDS = {"correct": "ctx.needs_input_grad[1]", "called": "ctx.needs_input_grad(1)"}
BRACKETS = {"correct": "()", "list": "[]"}


@st.composite
def faulty_programs(draw):
    """The source of a Function for sin(x) + y, and the number of faults in it."""
    tables = [RESULTS, READS, PRODUCTS, GUARDS, BRACKETS]
    faulty = draw(st.sets(st.integers(0, len(tables) - 1), min_size=1, max_size=draw(st.sampled_from([1, 5]))))
    entries, read, product, guard, (left, right) = (
        table[draw(st.sampled_from(list(table)[1:])) if i in faulty else "correct"] for i, table in enumerate(tables)
    )
    layouts = [
        [f"return {left}{', '.join(entries)}{right}"],
        [*block(f"return {left}", [f"{entry}," for entry in entries]), right],
        [f"return {left}{entries[0]},", f"        {', '.join(entries[1:])}{right}"],
    ]
    if left == "(":
        layouts += [[f"return {', '.join(entries)}"], [f"é = 'é'; return {','.join(entries)},"]]
    backward = [*read, f"grad_x = {product}", f"grad_y = grad if {guard} else None", *draw(st.sampled_from(layouts))]
    backward = [f"{line}  # note {i} ✓" if draw(st.booleans()) else line for i, line in enumerate(backward)]
    parameters = ["x", "y", "size: int", "verbose: bool"]
    function = function_class(draw(styles), parameters, ["ctx.save_for_backward(x)"], "x.sin() + y", backward)
    return module(*function), len(faulty)


@st.composite
def as_saved(draw, source):
    """The bytes of the file, as one editor or another would write them."""
    if draw(st.booleans()):
        source = source.replace("    ", "\t")
    if draw(st.booleans()):
        source = source.rstrip("\n")
    source = source.replace("\n", draw(st.sampled_from(["\n", "\r\n"])))
    return source.encode(draw(st.sampled_from(["utf-8", "utf-8-sig"])))


@settings(seeded, max_examples=100)
@given(data=st.data(), program=faulty_programs())
def test_fixes_parse_and_converge(tmp_path, monkeypatch, data, program):
    monkeypatch.chdir(tmp_path)
    source, faults = program
    original = data.draw(as_saved(source))
    file = tmp_path / "generated.py"
    file.write_bytes(original)
    command = ["--fix", str(file)]

    status = cli.main(command)
    repaired = file.read_bytes()
    note(repaired.decode())
    ast.parse(repaired)
    assert cli.main(command) == status
    assert file.read_bytes() == repaired

    assert repaired.partition(b"def backward")[0] == original.partition(b"def backward")[0]
    assert re.findall(rb"# note \d+", repaired) == re.findall(rb"# note \d+", original)
    assert set(re.findall(rb"\r?\n", repaired)) == set(re.findall(rb"\r?\n", original))

    # One fault may make the repair of another uncertain. Alone, each is certain.
    assert status == 0 or faults > 1
    if status == 0:
        assert repaired != original
        namespace = {}
        exec(repaired, namespace)
        x, y = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
        namespace["Fn"].apply(x, y, 2, False).sum().backward()
        assert torch.equal(x.grad, x.cos()) and torch.equal(y.grad, torch.ones(2))
