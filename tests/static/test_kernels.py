"""The summary of a Triton kernel."""

from textwrap import dedent, indent

import pytest

from autograd_lint.static.kernels.conditions import ArgumentTest as Is
from autograd_lint.static.kernels.conditions import KernelConstant, LaunchArgument, negate
from autograd_lint.static.kernels.decorators import is_kernel
from autograd_lint.static.kernels.reader import summarise
from autograd_lint.static.kernels.summary import parameters_in
from autograd_lint.static.kernels.unwritten import unwritten_part
from autograd_lint.static.source.loader import Loader
from autograd_lint.static.source.symbols import Resolver

IMPORTS = "import triton\nimport triton.language as tl\n"
HELPERS = """
@triton.jit
def put(pointer, value, ON: tl.constexpr = True):
    if not ON:
        return
    tl.store(pointer, value)

@triton.jit
def row_of(pointer, stride):
    return pointer + tl.program_id(0) * stride, 0
"""
ON = Is("true", LaunchArgument("ON"))


def read(path, source):
    loader = Loader()
    resolver = Resolver(loader, loader.under_check(path, source))
    scope = resolver.root.children[-1]
    assert is_kernel(scope)
    return summarise(resolver, scope)


@pytest.fixture
def kernel(tmp_path):
    def make(body, decorators="", above=HELPERS):
        head = f"{decorators}\n@triton.jit\ndef kernel(X, Y, stride, n, ON: tl.constexpr, BLOCK: tl.constexpr):\n"
        text = "row, lanes = tl.program_id(0), tl.arange(0, BLOCK)\n" + dedent(body)
        return read(tmp_path / "ops.py", IMPORTS + above + head + indent(text, "    "))

    return make


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("tl.store(Y + lanes, tl.load(X + lanes))", "store"),
        ("tl.store(pointer=row * n + Y, value=tl.load(X))", "store"),
        ("Y += row * n\np = Y[:, None]\ntl.store(tl.multiple_of(p, 16), tl.load(X))", "store"),
        ("p = tl.make_block_ptr(Y, (n,), (1,), (0,), (BLOCK,), (0,))\ntl.store(tl.advance(p, (n,)), 0)", "store"),
        ("d = tl.make_tensor_descriptor(Y, [n], [1], [BLOCK])\nd.store([0], X.load([0]))", "store"),
        ("Y.atomic_add([0], tl.load(X))", "add"),
        ("tl.atomic_max(Y, tl.load(X))", "add"),
        ("put(Y + lanes, tl.load(X))", "store"),
        ("p, _ = row_of(Y, stride)\nput(value=1, pointer=p)", "store"),
    ],
)
def test_a_write_is_traced_to_its_parameter(kernel, body, kind):
    summary = kernel(body)
    assert summary.written == {"Y"}
    assert [access.kind for access in summary.through("Y")] == [kind]


@pytest.mark.parametrize(
    ("body", "when"),
    [
        ("if ON:\n    tl.store(Y, 0)", ON),
        ("if ON:\n    return\ntl.store(Y, 0)", negate(ON)),
        ("put(Y, 0, ON)", ON),
        ("p = Y if ON else X\ntl.store(p, 0)", ON),
        ("if ON:\n    p = X\nelse:\n    p = Y + n\ntl.store(p, 0)", negate(ON)),
        ("if Y is not None:\n    tl.store(Y, 0)", Is("equal", LaunchArgument("Y"), KernelConstant(None), holds=False)),
    ],
)
def test_a_write_knows_its_flags(kernel, body, when):
    assert [access.when for access in kernel(body).through("Y")] == [when]


def test_a_heuristic_stands_for_the_test_that_it_makes(kernel):
    summary = kernel("if ON:\n    tl.store(Y, 0)", "@triton.heuristics({'ON': lambda a: a['X'] is None})")
    assert summary.through("Y")[0].when == Is("equal", LaunchArgument("X"), KernelConstant(None))


def test_a_helper_that_is_switched_off_writes_nothing(kernel):
    assert kernel("put(Y, 0, ON=False)").written == set()


def test_a_helper_in_another_file_is_read_anew_by_each_project(kernel, tmp_path):
    for helpers, written in (
        (HELPERS, {"Y"}),
        (HELPERS.replace("tl.store(pointer, value)", "tl.load(pointer)"), set()),
    ):
        (tmp_path / "helpers.py").write_text(IMPORTS + helpers)
        summary = kernel("put(Y, 0)", above="from helpers import put\n")
        assert summary.written == written
        assert summary.through("Y")[0].line.module.path.name == "helpers.py"


@pytest.mark.parametrize(
    "body",
    [
        "unknown(Y + lanes)",
        "tl.inline_asm_elementwise('st', '=r,l', [Y], tl.int32, False, 1)",
        "tl.store(n + Y, 0)",
    ],
)
def test_a_pointer_that_is_lost_from_sight_is_said_to_be(kernel, body):
    assert "Y" in kernel(body).escaped


@pytest.mark.parametrize(
    ("body", "numbers", "one_element", "steps_by_one"),
    [
        ("tl.load(X)", set(), True, False),
        ("tl.load(X + n - 1)", {"n"}, True, False),
        ("tl.load(X + row)", set(), False, False),
        ("tl.load(X + row * stride + lanes)", {"stride"}, False, True),
        ("tl.load(X + (row * BLOCK + lanes) * stride)", {"stride", "BLOCK"}, False, False),
        ("tl.load(X + (lanes if ON else lanes * stride))", {"stride", "ON"}, False, False),
        ("for _ in range(4):\n    tl.load(X)\n    X += stride", {"stride"}, False, False),
        ("tl.load(X + elsewhere())", set(), False, False),
        ("tl.load(tl.make_block_ptr(X, (4, 4), (stride, 1), (0, 0), (4, 4), (1, 0)))", {"stride"}, False, True),
    ],
)
def test_what_a_load_assumes(kernel, body, numbers, one_element, steps_by_one):
    (load,) = kernel(body, above="from somewhere import elsewhere\n").through("X")
    assert (parameters_in(load.offset), load.is_one_element, load.steps_by_one) == (numbers, one_element, steps_by_one)


@pytest.mark.parametrize(
    ("body", "is_unbound"),
    [
        ("if ON:\n    a = 1\nb = a", True),
        ("if ON:\n    a = 1\nif X is None:\n    b = a", True),
        ("if ON:\n    a = 1\nif n > 0 and ON:\n    b = a", False),
        ("if ON:\n    a = 1\nb = a if ON else 0", False),
        ("if ON:\n    a = 1\nif not ON:\n    a = 2\nb = a", False),
        ("if ON:\n    a = 1\nelif X is None:\n    a = 2\nb = a", False),
        ("if ON:\n    a = 1\nelse:\n    return\nb = a", False),
        ("tl.static_assert(ON)\nif ON:\n    a = 1\nb = a", False),
        ("if BLOCK > 0:\n    a = 1\nb = a", False),
    ],
)
def test_a_local_that_only_a_flag_sets(kernel, body, is_unbound):
    assert [local.name for local in kernel(body).unbound] == (["a"] if is_unbound else [])


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("tl.store(Y + lanes, 0)", None),
        ("tl.atomic_add(Y + lanes, 1)", "read"),
        ("tl.store(Y + lanes, tl.load(Y + lanes) + 1)", "read"),
        ("tl.store(Y + lanes, 0)\ntl.atomic_add(Y + lanes, 1)", None),
        ("a = 1\nif tl.load(X) > 0:\n    a += tl.load(Y + lanes)\ntl.store(Y + lanes, a)", None),
        ("for i in range(n):\n    tl.store(Y + i, tl.load(Y + i - 1, mask=i > 0) + 1)", None),
        ("tl.store(Y + row * n + tl.load(X + row), 1)", "sparse"),
        ("tl.store(Y + tl.load(X + row), 1)", None),
        ("tl.store(Y + row * n + tl.load(X + tl.program_id(1)), 1)", None),
        ("if row * stride >= n:\n    return\ntl.store(Y + row, 1)", "exit"),
        ("if row >= n:\n    return\ntl.store(Y + row, 1)", None),
        ("if tl.load(X + row) < 0:\n    tl.store(Y + row, 0)\n    return\ntl.store(Y + row, 1)", None),
        ("if ON:\n    tl.store(Y, 1)", "flag"),
        ("if ON:\n    tl.store(Y, 1)\nelse:\n    tl.store(Y, 2)", None),
    ],
)
def test_what_a_kernel_may_leave_unwritten(kernel, body, kind):
    gap = unwritten_part(kernel(body), "Y")
    assert (gap and gap.kind) == kind


@pytest.mark.parametrize(
    ("tuner", "may_have_hook"),
    [
        ("@triton.autotune([triton.Config({'BLOCK': 4})], key=[])", False),
        ("@triton.autotune(configs=plain(), key=[])", False),
        ("@triton.autotune([triton.Config({}, pre_hook=clear)], key=[])", True),
        ("@triton.autotune(imported, key=[])", True),
        ("@imported", True),
    ],
)
def test_a_tuner_may_clear_a_buffer(kernel, tuner, may_have_hook):
    above = "from somewhere import imported\ndef plain():\n    return [triton.Config({})]\n"
    assert (unwritten_part(kernel("tl.atomic_add(Y, 1)", tuner, above), "Y") is None) == may_have_hook
