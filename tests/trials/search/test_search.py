"""The search finds faults that the first call does not reach, and blames no call that may be illegal."""

import inspect
import os
import runpy
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.autograd import Function
from trials.support import function, randn, trained

from autograd_lint.trials.api.given import GivenCall
from autograd_lint.trials.isolation.isolator import Isolator
from autograd_lint.trials.replaying.replayer import Replayer
from autograd_lint.trials.search import engine, sizes
from autograd_lint.trials.search.engine import Search, Task
from autograd_lint.trials.search.lookahead import Lookahead
from autograd_lint.trials.search.runner import LocalRunner
from autograd_lint.trials.search.start import starting_case
from autograd_lint.trials.search.variants import Variant, derived_case

PLANTED = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "planted_branches.py"))
X = trained(randn(4, 6))


def search(fn, *inputs, caller=None, forks=0):
    """Return the faults and the result of a search in this process, as if a program had made the call."""
    case, isolator, failures = GivenCall.of("verify", fn, inputs).case(), Isolator(), []
    place = (__file__, inspect.getsourcelines(caller or search)[1] + 1)
    with isolator.entered(case.ambient.devices):
        runner_for = partial(LocalRunner, parent=Replayer(case, isolator))
        case = starting_case(case, runner_for, may_shrink=True)
        with closing(runner := Lookahead(runner_for(case), forks)):
            result = Search(case, runner, Task(caller=place, budget=0.5), failures.append).run(runner.prepare)
    return [failure.fault for failure in failures], result


CAUSES = {
    "Reduction": "reduction='batchmean'",
    "Smoothing": "smoothing=0.3",
    "Axis": "dim=0",
    "CapAndScale": "scale=0.6 and cap=0.7",
    "RowWeights": "a tensor for `weights`",
    "InitialState": "a tensor for `state`",
    "SquareWeight": "twice the size in",
    "Chunks": "in `x.shape[",
    "Softplus": "values up to 120 in `x`",
    "Normalise": "in `x`",
    "SquaredLength": "a row of zeros in `x`",
    "RowMaximum": "ties in `x`",
    "Lookup": "a repeated index in `indices`",
    "IgnoredTarget": "the value -100 in `target`",
}


@pytest.mark.parametrize("operation", PLANTED["OPERATIONS"], ids=lambda operation: operation.__name__)
def test_a_planted_fault_is_found_and_its_mended_twin_is_not_blamed(operation):
    torch.manual_seed(0)
    arguments = operation.ordinary()
    faults, result = search(PLANTED["as_function"](operation, True), *arguments)
    assert faults, result
    assert CAUSES[operation.__name__] in faults[0].call.partition(", which the program did not make")[0]
    faults, result = search(PLANTED["as_function"](operation, False), *arguments)
    assert (faults, result.doubts) == ([], [])


class TruncatedExp(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.exp()

    @staticmethod
    def backward(ctx, dy):
        return dy * ctx.saved_tensors[0].clamp(-15, 15).exp()


class Unsupported(Function):
    @staticmethod
    def forward(ctx, x, doubles=False):
        ctx.doubles = doubles
        return x * (1 + doubles)

    @staticmethod
    def backward(ctx, dy):
        if ctx.doubles:
            raise NotImplementedError("only for inference")
        return dy, None


class Documented(Function):
    """The `rows` must be distinct."""

    @staticmethod
    def forward(ctx, x, rows):
        ctx.save_for_backward(x, rows)
        return x[rows]

    @staticmethod
    def backward(ctx, dy):
        x, rows = ctx.saved_tensors
        return torch.zeros_like(x).index_put((rows,), dy), None


Place = function(lambda x, y: x.new_zeros(9, x.shape[1]).index_put((y,), x), lambda g, x, y: (g[y], None))
# It reads three coordinates, whatever it is given.
Volume = function(lambda x: x[:, 0] * x[:, 1] * x[:, 2], lambda g, x: g[:, None] * x.prod(1, keepdim=True) / x)
W = randn(6, 5, seed=1)


class Pretransposed(Function):
    @staticmethod
    def forward(ctx, x, weight, transposed):
        ctx.save_for_backward(transposed)
        return x @ weight

    @staticmethod
    def backward(ctx, dy):
        return dy @ ctx.saved_tensors[0], None, None


def divided(x, divisor, inverse):
    return function(lambda x: x / divisor, lambda g, x: g * inverse).apply(x)


class FixedPoint(Function):
    @staticmethod
    def forward(ctx, x, count, tolerance):
        y = torch.zeros_like(x)
        for _ in range(count):
            y, last = torch.tanh(y / 2 + x), y
            if (y - last).abs().max() < tolerance:
                break
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, dy):
        slope = 1 - ctx.saved_tensors[0] ** 2
        return dy * slope / (1 - slope / 2), None, None


def slope_of_length(g, x):
    return x * (g / (x.norm(dim=1) + 1e-6))[:, None]


Length = function(lambda x: x.norm(dim=1), slope_of_length)
Divergence = function(
    lambda x, y, z: torch.nn.functional.kl_div(x.log_softmax(1), y, reduction="sum", log_target=z),
    lambda g, x, y, z: (g * (x.softmax(1) - (y.exp() if z else y)), None, None),
)


def rounded_square(x, y):
    other = x.tanh()
    if y:
        other = (4 * other).round() / 4
    return x.tanh() * other


def slope_of_square(g, x, y):
    return 2 * g * x.tanh() * (1 - x.tanh() ** 2), None


DOUBTFUL = {
    "`y` detaches or rounds": (function(rounded_square, slope_of_square), trained(randn(3, 4)), False),
    "`count` ends forward's iteration": (FixedPoint, X, 40, 1e-9),
    "`tolerance` ends forward's iteration": (FixedPoint, X, 40, 1e-9),
    "may call for logarithms in `y`": (Divergence, X, randn(4, 6, seed=1).softmax(1), False),
    "only backward adds 1e-06": (Length, X),
    "forward does not use `transposed`": (Pretransposed, X, W, W.t().contiguous()),
    "only backward uses `inverse`": (divided, X, 2.0, 0.5),
    "changes the gradient and not the output": (
        lambda x, y: function(torch.sin, lambda g, x: y * g * x.cos()).apply(x),
        X,
        1.0,
    ),
    "only backward has the bound 15": (TruncatedExp, X),
    "backward raised NotImplementedError": (Unsupported, X),
    "`rows` has conditions": (Documented, X, torch.tensor([3, 0])),
    "forward drops an element at a repeated index": (Place, X, torch.tensor([7, 1, 4, 2])),
    "forward leaves out a part of its inputs": (Volume, trained(randn(4, 3).abs() + 1)),
}


@pytest.mark.parametrize("reason", DOUBTFUL)
def test_what_may_be_meant_is_not_checked_rather_than_blamed(reason):
    faults, result = search(*DOUBTFUL[reason])
    assert faults == []
    assert reason in "\n".join(result.doubts)


def test_an_option_that_gives_forward_steps_is_not_blamed_at_another_size():
    def forward(x, y):
        other = x.tanh()
        if y:
            other = (4 * other + 0.5).floor() / 4
        return x.tanh() * other

    faults, result = search(function(forward, slope_of_square), trained(randn(3, 4, seed=8)), False)
    assert faults == []
    assert any("deliberate surrogate" in doubt for doubt in result.doubts)


def test_a_count_of_steps_that_do_not_converge_is_blamed():
    def forward(x, y):
        for _ in range(y):
            x = 2 * x
        return x

    assert search(function(forward, lambda g, x, y: (128 * g, None)), X, 7)[0]


def test_a_reduction_that_the_code_leaves_to_its_else_is_tried():
    def backward(g, x, y):
        return 2 * x * (g / x.numel() if y == "mean" else g.flatten()[0]), None

    op = function(lambda x, y: torch.nn.functional.mse_loss(x, torch.zeros_like(x), reduction=y), backward)
    assert search(op, X, "mean")[0][0].call.startswith("y='none'")


class MeanOrSum(Function):
    @staticmethod
    def forward(ctx, x, reduction):
        ctx.shape, ctx.reduction = x.shape, reduction
        return x.mean() if reduction == "mean" else x.sum()

    @staticmethod
    def backward(ctx, dy):
        return dy.expand(ctx.shape) / (1 if ctx.reduction == "sum" else ctx.shape.numel()), None


def test_a_reduction_that_the_code_does_not_have_is_not_blamed():
    faults, result = search(MeanOrSum, X, "mean")
    assert (faults, result.doubts) == ([], [])


class Counted(Function):
    @staticmethod
    def forward(ctx, x, rows):
        ctx.save_for_backward(x, rows)
        return x[rows]

    @staticmethod
    def backward(ctx, dy):
        x, rows = ctx.saved_tensors
        return torch.zeros_like(x).index_put((rows,), dy) / rows.bincount(minlength=len(x)).clamp_min(1)[:, None], None


def test_a_bound_in_backward_does_not_excuse_a_fault_at_a_repeated_index():
    assert search(Counted, X, torch.tensor([3, 0]))[0][0].call.startswith("a repeated index")


def test_indices_that_the_caller_makes_distinct_are_not_repeated():
    def caller(x):
        return x[x.sum(1).topk(2).indices]

    def take(x, y):
        return function(lambda x: x[y], lambda g, x: torch.zeros_like(x).index_put((y,), g)).apply(x)

    assert search(take, X, torch.tensor([3, 0]))[0]
    assert not search(take, X, torch.tensor([3, 0]), caller=caller)[0]


def test_sizes_that_the_caller_checks_are_not_blamed():
    def caller(x):
        assert x.shape[1] % 2 == 0

    def backward(g, x):
        return g * (torch.arange(x.shape[1]) < x.shape[1] // 2 * 2)

    assert search(function(torch.neg, lambda g, x: -backward(g, x)), X)[0]
    assert not search(function(torch.neg, lambda g, x: -backward(g, x)), X, caller=caller)[0]


def test_normalised_rows_stay_so():
    op = function(lambda x, y: -(y * x.log_softmax(1)).sum(1), lambda g, x, y: (g[:, None] * (x.softmax(1) - y), None))
    faults, result = search(op, X, randn(4, 6, seed=1).softmax(1))
    assert (faults, result.doubts) == ([], [])


class Recomputed(Function):
    @staticmethod
    def forward(ctx, x, recomputes=False):
        ctx.save_for_backward(*([x] if recomputes else [x, x.exp()]))
        return x.exp()

    @staticmethod
    def backward(ctx, dy):
        x, *kept = ctx.saved_tensors
        return dy * (kept[0] if kept else x.exp2()), None


def test_an_option_that_only_saves_memory_must_keep_the_gradient():
    (fault,), _ = search(Recomputed, X)
    assert fault.call.startswith("recomputes=True, which the program did not make: x=float32[1, 1]")


def test_a_search_that_cannot_start_is_undecided():
    faults, result = search(Unsupported, X, True)
    assert faults == []
    assert result.undecided[0].startswith("no other call was tried")


def test_a_large_call_is_searched_through_a_small_one():
    case, isolator = GivenCall.of("verify", torch.sin, trained(randn(512, 384))).case(), Isolator()
    with isolator.entered(case.ambient.devices):
        small = starting_case(case, partial(LocalRunner, parent=Replayer(case, isolator)), may_shrink=True)
    assert small.arguments[0].shape == (8, 384)


def test_other_dimensions_make_room_for_a_long_row():
    case = GivenCall.of("verify", torch.sin, trained(randn(4, 64, 32))).case()
    variants = [one for proposal in sizes.usual_sizes(case) for one in proposal.alternatives]
    assert (3, 3, 1025) in [derived_case(case, variant).arguments[0].shape for variant in variants]


def test_offsets_follow_the_length_that_they_divide():
    case = GivenCall.of("verify", torch.add, (trained(randn(11, 2)), torch.tensor([0, 2, 9, 11]))).case()
    offsets = [derived_case(case, Variant(sizes={11: size})).arguments[1].tolist() for size in (5, 40)]
    assert offsets == [[0, 2, 4, 5], [0, 2, 9, 40]]


@pytest.mark.skipif(sys.platform != "linux", reason="only a worker that Linux confines forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forks_take_steps_early_and_change_no_result(monkeypatch):
    operation, here, calls = PLANTED["Axis"], os.getpid(), []
    judge = LocalRunner.judge
    monkeypatch.setattr(LocalRunner, "judge", lambda *arguments: calls.append(here) or judge(*arguments))
    monkeypatch.setattr(engine, "_WORTH_A_FORK", 0)
    with torch.autograd.set_multithreading_enabled(False):
        alone = search(PLANTED["as_function"](operation, True), X, -1)
        count = len(calls)
        assert search(PLANTED["as_function"](operation, True), X, -1, forks=2) == alone
    assert len(calls) - count < count


class Focal(Function):
    @staticmethod
    def forward(ctx, x, weighs=False):
        weight = torch.ones_like(x)
        if weighs:
            weight = x.sigmoid().detach()
        ctx.save_for_backward(x, weight)
        return weight * x.square()

    @staticmethod
    def backward(ctx, dy):
        x, weight = ctx.saved_tensors
        return 2 * dy * weight * x, None


def test_an_option_that_detaches_is_not_blamed_although_it_changes_the_output():
    faults, result = search(Focal, X)
    assert (faults, result.undecided) == (
        [],
        ["a call with weighs=True was not checked: `weighs` detaches or rounds a value, which may be deliberate"],
    )


@pytest.mark.parametrize(
    ("given", "cause"),
    [(torch.ones(4, 6, dtype=torch.bool), "the value 0 in `y`"), (torch.tensor([6, 6, 6, 6]), "the value 3 in `y`")],
)
def test_a_mask_or_lengths_that_keep_everything_are_made_to_drop_something(given, cause):
    def masked(x, y):
        kept = y if y.dim() == 2 else torch.arange(x.shape[1]) < y[:, None]
        return function(lambda x: -x * kept, lambda g, x: -g).apply(x)

    assert search(masked, X, given)[0][0].call.startswith(cause)


def test_a_backward_that_raises_for_sizes_that_torch_accepts_in_forward_is_blamed():
    op = function(lambda x, y: x @ y, lambda g, x, y: (g.reshape(x.shape) @ y.t(), x.t() @ g))
    (fault,), _ = search(op, X, trained(randn(6, 6, seed=1)))
    assert fault.text.startswith("backward raises RuntimeError")
    assert fault.call.startswith("twice the size in")
