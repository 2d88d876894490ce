"""Generated Functions and calls: the linter reports a count or unpacking error where torch raises one, and only there.

Every branch depends on `flag`, which the source leaves open and the oracle tries both ways. So each path that the
linter can see is one that torch takes.
"""

import re

import torch
from generated import block, function_class, module, seeded, styles
from hypothesis import given, note
from hypothesis import strategies as st

from autograd_lint import static
from autograd_lint.rules import DEFAULT_CODES

ONES = "ONES = torch.ones(2)"
ARGUMENTS = {"tensor": "ONES", "number": "2.0"}


def reported(source):
    """Each error's code, with the label that ends its line."""
    note(source)
    findings = static.Project().check("generated.py", source, DEFAULT_CODES).findings
    assert "AGL002" not in {finding.code for finding in findings}
    lines = source.splitlines()
    return {(f.code, lines[f.line - 1].partition("# ")[2]) for f in findings if f.severity == "error"}


def raised(source):
    """Run each `call_*` forward and backward with both flags, and yield its name, the flag and what it raised."""
    namespace = {}
    exec(source, namespace)
    for name in [name for name in namespace if name.startswith("call_")]:
        for flag in (True, False):
            try:
                namespace[name](torch.ones(2, requires_grad=True), flag).sum().backward()
            except (RuntimeError, TypeError, ValueError, IndexError) as error:
                yield name, flag, error


def listed(items):
    return "".join(f"{item}, " for item in items)


@st.composite
def signatures(draw):
    """The kinds of the parameters after x and flag, how many of them are required, and all the parameters."""
    kinds = draw(st.lists(st.sampled_from(list(ARGUMENTS)), max_size=4))
    required = draw(st.integers(0, len(kinds)))
    extras = [f"p{i}" if i < required else f"p{i}={ARGUMENTS[kind]}" for i, kind in enumerate(kinds)]
    return kinds, required, ["x", "flag", *extras]


@st.composite
def calls(draw, name, extras):
    arguments = ["x", "flag", *extras]
    cut = draw(st.integers(0, len(arguments)))
    head, tail = listed(arguments[:cut]), listed(arguments[cut:])
    *lines, call = draw(
        st.sampled_from(
            [
                [f"Fn.apply({head}{tail})"],
                ["op = Fn.apply", f"op({head}{tail})"],
                [f"rest = ({tail})", f"Fn.apply({head}*rest)"],
                [f"args = [{head}]", f"args += [{tail}]", "Fn.apply(*args)"],
                [f"args = [{head}]", *(f"args.append({item})" for item in arguments[cut:]), "Fn.apply(*args)"],
            ]
        )
    )
    return block(f"def {name}(x, flag):", [*lines, f"return {call}  # {name}"])


@st.composite
def returns(draw, kinds, label):
    """Statements that return about the right number of entries, with a gradient only where a tensor or nothing is."""
    slots = ["tensor", "number", *kinds, "tensor", "tensor"][: draw(st.integers(1, len(kinds) + 4))]
    entries = ["grad", *("grad.clone()" if kind == "tensor" and draw(st.booleans()) else "None" for kind in slots[1:])]
    cut = draw(st.integers(1, len(entries)))
    head, tail = listed(entries[:cut]), listed(entries[cut:])
    spellings = [
        [", ".join(entries)],
        [f"({head}) + ({tail})"],
        [f"rest = [{tail}]", f"({head}*rest,)"],
        [f"result = ({head})", f"result += ({tail})", "result"],
        [f"result = [{head}]", f"result.extend([{tail}])", "tuple(result)"],
        [f"result = ({head}{tail}grad, grad)", f"result[:{len(entries)}]"],
        [f"join(({head}), ({tail}))"],
    ]
    if set(entries[cut:]) <= {"None"}:
        spellings += [[f"({head}) + (None,) * {len(entries) - cut}"], [f"{head}*[None] * {len(entries) - cut}"]]
    *lines, result = draw(st.sampled_from(spellings))
    return [*lines, f"return {result}  # {label}"]


@st.composite
def branches(draw, test, if_true, if_false):
    return draw(
        st.sampled_from(
            [
                block(f"if {test}:", if_true) + block("else:", if_false),
                block(f"if not {test}:", if_false) + block("else:", if_true),
                block(f"if {test}:", if_true) + block(f"if not {test}:", if_false),
            ]
        )
    )


@st.composite
def gradient_programs(draw):
    kinds, required, parameters = draw(signatures())
    backward = draw(branches("ctx.flag", draw(returns(kinds, True)), draw(returns(kinds, False))))
    lines = [ONES, *block("def join(first, second):", ["return first + second"])]
    lines += function_class(draw(styles), parameters, ["ctx.flag = flag"], "x.clone()", backward)
    for count in sorted(draw(st.sets(st.integers(required, len(kinds)), min_size=1, max_size=2))):
        lines += draw(calls(f"call_{count}", [ARGUMENTS[kind] for kind in kinds[:count]]))
    return module(*lines)


@seeded
@given(gradient_programs())
def test_gradient_counts(source):
    expected = set()
    for _, flag, error in raised(source):
        wanted, got = re.search(r"number of gradients \(expected (\d+), got (\d+)\)", str(error)).groups()
        expected.add(("AGL101" if int(got) < int(wanted) else "AGL102", str(flag)))
    assert reported(source) == expected


@st.composite
def call_programs(draw):
    kinds, _, parameters = draw(signatures())
    backward = [f"return grad, {listed(['None'] * (len(kinds) + 1))}"]
    lines = function_class(draw(styles), parameters, [], "x.clone()", backward)
    for count in sorted(draw(st.sets(st.integers(0, len(kinds) + 2), min_size=1, max_size=3))):
        lines += draw(calls(f"call_{count}", ["ONES"] * count))
    return module(ONES, *lines)


@seeded
@given(call_programs())
def test_argument_counts(source):
    failures = list(raised(source))
    assert all(isinstance(error, TypeError) for _, _, error in failures)
    assert reported(source) == {("AGL305", name) for name, _, _ in failures}


@st.composite
def saves(draw, count):
    items = draw(st.lists(st.sampled_from(["x", "x.sin()", "None"]), min_size=count, max_size=count))
    cut = draw(st.integers(0, count))
    head, tail = listed(items[:cut]), listed(items[cut:])
    return draw(
        st.sampled_from(
            [
                [f"ctx.save_for_backward({head}{tail})"],
                [f"rest = ({tail})", f"ctx.save_for_backward({head}*rest)"],
                [f"keep = [{head}]", f"keep.extend([{tail}])", "ctx.save_for_backward(*keep)"],
            ]
        )
    )


@st.composite
def unpackings(draw, label):
    names = listed(f"t{i}" for i in range(draw(st.integers(1, 4))))
    lines, saved = draw(st.sampled_from([([], "ctx.saved_tensors"), (["saved = ctx.saved_tensors"], "saved")]))
    use = draw(
        st.sampled_from(
            [
                f"{names}= {saved}",
                f"[{names}*rest] = {saved}",
                f"*rest, {names}= {saved}",
                f"{names}= {saved}[{draw(st.integers(0, 1))}:]",
                f"{names}= {saved}[:{draw(st.integers(1, 3))}]",
                f"t = {saved}[{draw(st.integers(-4, 4))}]",
            ]
        )
    )
    return [*lines, f"{use}  # {label}"]


def fits(unpacking, count):
    try:
        exec("\n".join(unpacking).replace("ctx.saved_tensors", repr((None,) * count)), {})
    except (ValueError, IndexError):
        return False
    return True


@seeded
@given(st.data(), styles, st.integers(1, 4), st.integers(1, 4))
def test_unpackings(data, style, first_count, second_count):
    setup = data.draw(branches("flag", data.draw(saves(first_count)), data.draw(saves(second_count))))
    reads = {flag: data.draw(unpackings(flag)) for flag in (True, False)}
    backward = [*data.draw(branches("ctx.flag", reads[True], reads[False])), "return grad, None"]
    function = function_class(style, ["x", "flag"], ["ctx.flag = flag", *setup], "x.clone()", backward)
    source = module(*function, *data.draw(calls("call_it", [])))

    failing = {flag for _, flag, _ in raised(source)}
    # The rule may stay silent on an unpacking that fits the other branch's save.
    hopeless = {flag for flag in failing if not fits(reads[flag], second_count if flag else first_count)}
    found = reported(source)
    assert found <= {("AGL202", str(flag)) for flag in failing}
    assert found >= {("AGL202", str(flag)) for flag in hopeless}
