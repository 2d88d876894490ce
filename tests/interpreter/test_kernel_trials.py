"""What `verify` and the debug mode say about kernels under plain TRITON_INTERPRET=1."""

import linecache
import warnings

import pytest
import torch
from trials.support import complaint, function, randn, trained, verdict

import autograd_lint

triton = pytest.importorskip("triton", "3.4")
tl = triton.language


def findings(forward, backward, *inputs, **options):
    """Return the code, the message and the text of each line of what `verify` finds."""
    try:
        autograd_lint.verify(function(forward, backward).apply, inputs, **options)
    except autograd_lint.AutogradError as error:
        assert error.findings, error
        return [(one.code, one.message, lines_of(one)) for one in error.findings]
    return []


def lines_of(finding):
    return [linecache.getline(place.path, place.line).strip() for place in (finding, *finding.related)]


def launched(kernel, grid, x, *arguments, make=torch.zeros, shape=None):
    y = make(x.shape if shape is None else shape, dtype=x.dtype)
    kernel[grid](x.contiguous(), y, *arguments)
    return y


def watched(program):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", autograd_lint.AutogradWarning)
        with autograd_lint.debug() as watch:
            program()
    assert not watch.faults
    return watch.findings


@triton.jit
def copy(X, Y, n, shift, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at + shift, tl.load(X + at, mask=at < n), mask=at < n)


def test_a_store_past_the_end_is_reported_and_not_carried_out():
    pool = torch.zeros(8).numpy()
    (found,) = watched(lambda: copy[(2,)](torch.ones(6), torch.from_numpy(pool[:6]), 6, 1, 4))
    assert found.code == "AGL609" and "program 1 of `copy` stores element 6 of `Y`" in found.message
    assert lines_of(found)[0].startswith("tl.store(Y")
    assert pool.tolist() == [0, 1, 1, 1, 1, 1, 0, 0]


@pytest.mark.parametrize("n", [2048, 2047])
def test_long_blocks_are_loaded_right(n):
    x, y = randn(n), torch.zeros(n)
    assert not watched(lambda: copy[(2,)](x, y, n, 0, 1024))
    assert torch.equal(x, y)


def test_a_view_may_reach_into_its_storage():
    assert not watched(lambda: copy[(2,)](torch.ones(6), torch.zeros(8)[:6], 6, 1, 4))


def test_a_pointer_keeps_its_origin_through_a_cast_and_loses_it_in_a_choice():
    @triton.jit
    def kernel(X, Y, OUT, beyond):
        at = tl.arange(0, 4)
        tl.store(OUT + at, tl.load(tl.where(at < 2, X + at, Y + at)))
        tl.load(X.to(tl.pointer_type(tl.int8)) + 15 + beyond)

    x, y, out = torch.zeros(4), torch.ones(4), torch.empty(4)
    assert not watched(lambda: kernel[(1,)](x, y, out, 0))
    assert out.tolist() == [0, 0, 1, 1]
    assert [one.code for one in watched(lambda: kernel[(1,)](x, y, out, 1))] == ["AGL609"]


def test_atomics_out_of_bounds_are_not_carried_out():
    @triton.jit
    def kernel(COUNTS):
        tl.atomic_add(COUNTS + tl.arange(0, 4), 1)
        tl.atomic_cas(COUNTS + 2, 0, 5)

    pool = torch.zeros(4, dtype=torch.int32).numpy()
    assert len(watched(lambda: kernel[(1,)](torch.from_numpy(pool[:2])))) == 2
    assert pool.tolist() == [1, 1, 0, 0]


def test_verify_reports_a_store_out_of_bounds_although_the_gradient_is_right():
    @triton.jit
    def kernel(X, Y, n):
        at = tl.arange(0, 8)
        tl.store(Y + at, tl.load(X + at, mask=at < n))

    ((code, message, _),) = findings(torch.clone, lambda g, x: launched(kernel, (1,), g, len(g)), trained(randn(5)))
    assert code == "AGL609" and "3 elements past the end" in message


@triton.jit
def first_column(X, Y, stride, wide_stride: tl.int64, MODE: tl.constexpr):
    row = tl.program_id(0)
    if MODE == "narrow":
        offset = row * stride
    elif MODE == "narrowed":
        offset = (row * wide_stride).to(tl.int32)
    elif MODE == "annotated":
        offset = row * wide_stride
    elif MODE == "cancels":
        offset = row * stride - row * (stride - 1)
    else:
        offset = (row * stride * 5) & 3
    tl.store(Y + row, tl.load(X + offset))


@pytest.mark.parametrize(
    ("mode", "wraps"), [("narrow", True), ("narrowed", True), ("annotated", False), ("cancels", False), ("hash", False)]
)
def test_an_offset_that_wraps(mode, wraps):
    x = torch.empty(2**31 + 1, dtype=torch.int8)  # Its pages are never written, so it takes no memory.
    found = watched(lambda: first_column[(3,)](x, torch.empty(3, dtype=torch.int8), 2**30, 2**30, mode))
    assert [one.code for one in found] == ["AGL612"] * wraps
    if wraps:
        assert "element 2,147,483,648" in found[0].message and lines_of(found[0])[0].startswith("offset = ")


@triton.jit
def column_sums(X, TOTAL, SCRATCH, MODE: tl.constexpr):
    at = tl.arange(0, 4)
    row = tl.load(X + tl.program_id(0) * 4 + at)
    if MODE == "counted":
        tl.atomic_add(SCRATCH, 1)
    if MODE == "plain" or MODE == "counted":
        tl.store(TOTAL + at, tl.load(TOTAL + at) + row)
    elif MODE == "locked":
        while tl.atomic_cas(SCRATCH + 4, 0, 1) == 1:
            pass
        tl.store(TOTAL + at, tl.load(TOTAL + at) + row)
        tl.atomic_xchg(SCRATCH + 4, 0)
    else:
        if MODE == "cleared inside" and tl.program_id(0) == 0:
            tl.store(TOTAL + at, 0.0)
        if MODE == "scratch":
            tl.store(SCRATCH + at, tl.program_id(0))
        tl.atomic_add(TOTAL + at, row)


@pytest.mark.parametrize(
    ("mode", "order"),
    [
        ("plain", "at the same time"),
        ("counted", "at the same time"),
        ("cleared inside", "in another order"),
        ("locked", ""),
        ("scratch", ""),
    ],
)
def test_a_race_counts_only_if_it_reaches_a_result(mode, order):
    def forward(x):
        return launched(column_sums, (len(x),), x, torch.zeros(5, dtype=torch.int32), mode, shape=(4,))

    found = findings(forward, lambda g, x: g.expand_as(x).clone(), trained(randn(3, 4)))
    assert [code for code, _, _ in found] == ["AGL610"] * bool(order)
    assert all(order in message and lines[0].startswith("tl.store(TOTAL") for _, message, lines in found)


def test_a_program_that_waits_for_a_later_one_is_not_checked():
    @triton.jit
    def kernel(X, Y, ARRIVED):
        tl.atomic_add(ARRIVED, 1)
        while tl.atomic_add(ARRIVED, 0) < tl.num_programs(0):
            pass

    op = function(torch.clone, lambda g, x: launched(kernel, (2,), g, torch.zeros(1, dtype=torch.int32)))
    assert "waits for a later program cannot be interpreted" in complaint(op.apply, trained(randn(2)))


def tuned(kernel, blocks=(4, 8), **options):
    configs = [triton.Config({"BLOCK": block}) for block in blocks]
    return triton.autotune(configs, key=[], do_bench=lambda call, quantiles: [1.0] * 3, **options)(kernel)


@triton.jit
def add_into(X, Y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(Y + at, tl.load(X + at, mask=at < n), mask=at < n)


@pytest.mark.parametrize("options", [{}, {"reset_to_zero": ["Y"]}, {"restore_value": ["Y"]}], ids=str)
def test_benchmark_runs_must_leave_no_trace(options):
    kernel = tuned(add_into, **options)
    found = findings(torch.clone, lambda g, x: launched(kernel, (2,), g, len(g)), trained(randn(6)))
    assert [(code, lines[1][:13]) for code, _, lines in found] == ([] if options else [("AGL611", "tl.atomic_add")])


def test_a_configuration_that_changes_a_result_is_named():
    kernel = tuned(add_into, (8, 16, 4), reset_to_zero=["Y"])
    ((code, message, _),) = findings(torch.clone, lambda g, x: launched(kernel, (1,), g, len(g)), trained(randn(6)))
    assert code == "AGL611" and "chooses BLOCK=4 for `add_into`, in place of BLOCK=8" in message


def test_partial_sums_may_differ_between_configurations():
    @triton.jit
    def partial_sums(X, PARTS, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(PARTS + tl.program_id(0), tl.sum(tl.load(X + at, mask=at < n, other=0.0)))

    kernel = tuned(partial_sums)
    forward = lambda x: launched(kernel, (3,), x, len(x), shape=(3,)).sum()  # noqa: E731
    assert not findings(forward, lambda g, x: g.expand_as(x).clone(), trained(randn(10)))


def test_a_store_out_of_bounds_under_another_configuration():
    @triton.jit
    def unmasked(X, Y, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(Y + at, tl.load(X + at, mask=at < 12))

    kernel = tuned(unmasked)

    def backward(grad, x):
        return launched(kernel, lambda meta: (triton.cdiv(12, meta["BLOCK"]),), grad)

    ((code, message, _),) = findings(torch.clone, backward, trained(randn(12)))
    assert code == "AGL609" and "BLOCK=8" in message


def test_the_store_that_overwrites_another_is_named():
    @triton.jit
    def neighbours(G, DX):
        at = tl.arange(0, 4)
        here = tl.load(DX + at) + tl.load(G + at)
        ahead = tl.load(DX + at + 1) + tl.load(G + at)
        tl.store(DX + at, here)
        tl.store(DX + at + 1, ahead)

    ((code, message, lines),) = findings(
        lambda x: x[:-1] + x[1:], lambda g, x: launched(neighbours, (1,), g, shape=(5,)), trained(randn(5))
    )
    assert code == "AGL601" and "overwritten without being loaded" in message
    assert lines[:2] == ["tl.store(DX + at + 1, ahead)", "tl.store(DX + at, here)"]


def test_the_store_behind_a_gradient_that_torch_finishes():
    def backward(grad, x):
        return launched(copy, (1,), grad, 4, 0, 4).flip(0) * 2

    ((code, _, lines),) = findings(lambda x: x.flip(0), backward, trained(randn(4)))
    assert code == "AGL601" and lines[0].startswith("tl.store(Y")


def test_the_store_that_overwrites_grad_output():
    def backward(grad, x):
        copy[(1,)](2 * grad.contiguous(), grad, 4, 0, 4)
        return grad

    code, _, lines = findings(lambda x: 2 * x, backward, trained(randn(4)))[0]
    assert code == "AGL405" and lines[0].startswith("copy[") and lines[1].startswith("tl.store(Y")


def test_only_the_verdict_on_a_kernel_says_interpreted():
    assert verdict(lambda x: launched(copy, (1,), x, 4, 0, 4), lambda g, x: g, trained(randn(4))).endswith(
        "[interpreted]"
    )
    assert "interpreted" not in verdict(torch.clone, lambda g, x: g, trained(randn(4)))


def test_an_unwritten_element_and_the_nearest_store():
    def backward(grad, x):
        return launched(copy, (len(grad) // 4,), grad, len(grad), 0, 4, make=torch.empty)

    code, message, lines = findings(torch.clone, backward, trained(randn(9)))[0]
    assert code == "AGL602" and "no store writes element [8] of `Y`, and program 1 of `copy` comes nearest" in message
    assert lines[1].startswith("tl.store(Y")


def test_a_read_of_an_unwritten_element():
    def backward(grad, x):
        return launched(add_into, (1,), grad, len(grad), 4, make=torch.empty)

    code, message, _ = findings(torch.clone, backward, trained(randn(4)))[0]
    assert code == "AGL602" and "atomically updates element 0 of `Y` before any store" in message


@triton.jit
def put(pointers, values):
    tl.store(pointers, values)


@pytest.mark.parametrize(("last", "expected"), [(3, "AGL601"), (4, "AGL609")])
def test_a_store_in_a_helper_names_the_line_that_calls_it(last, expected):
    @triton.jit
    def kernel(G, DX, last):
        at = tl.arange(0, 4)
        put(DX + at, tl.load(G + at))
        put(DX + last, 0.0)

    ((code, _, lines),) = findings(torch.neg, lambda g, x: launched(kernel, (1,), -g, last), trained(randn(4)))
    assert code == expected and lines[:2] == ["tl.store(pointers, values)", "put(DX + last, 0.0)"]


def test_lanes_of_one_store_that_share_an_element():
    @triton.jit
    def scatter(G, DX):
        at = tl.arange(0, 4)
        tl.store(DX + at // 2, tl.load(G + at))

    ((code, message, _),) = findings(
        lambda x: x.repeat_interleave(2), lambda g, x: launched(scatter, (1,), g, shape=(2,)), trained(randn(2))
    )
    assert code == "AGL601" and "from 2 lanes at once" in message


def test_a_kernel_that_crashes_for_a_frozen_input_does_not_refuse_it():
    class Op(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            kept = torch.zeros(4) if w.requires_grad else None
            copy[(1,)](x.contiguous(), kept, 4, 0, 4)
            return x + w

        @staticmethod
        def backward(ctx, grad):
            return grad, grad

    with pytest.raises(autograd_lint.AutogradError) as raised:
        autograd_lint.verify(Op.apply, (trained(randn(4)), trained(randn(4))))
    (found,) = raised.value.findings
    assert found.code == "AGL604" and any(line.startswith("tl.store(Y") for line in lines_of(found))
