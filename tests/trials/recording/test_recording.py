"""Which calls `--verify` records, what a real call proves, and what the verdict then says."""

import gc
import os
import re
import weakref
from collections import UserList
from types import SimpleNamespace

import pytest
import torch
from torch.autograd import Function
from torch.utils.flop_counter import FlopCounterMode
from trials.support import function, memory, randn, store, trained, watched

from autograd_lint.trials.recording import sampling, schedule
from autograd_lint.trials.recording import store as record_store
from autograd_lint.trials.recording.signatures import signature_of

X = trained(randn(4, 3))
needs_operators = pytest.mark.skipif(not hasattr(torch.library, "custom_op"), reason="needs torch.library.custom_op")


def line(op, *calls):
    def program():
        for arguments in calls:
            op.apply(*arguments).sum().backward()

    (found,) = watched(program).verdicts()
    return found.removeprefix("Op: ")


def wrong_if(condition):
    def backward(g, x, *rest):
        return g * (3 if condition(x, *rest) else 2), *(None for _ in rest)

    return function(lambda x, *rest: 2 * x, backward)


@pytest.mark.parametrize(
    ("condition", "usual", "other"),
    [
        (lambda x, flag: flag, (X, False), (X, True)),
        (lambda x, mode: mode == "b", (X, "a"), (X, "b")),
        (lambda x, dim: dim == 1, (X, 0), (X, 1)),
        (lambda x, rate: rate > 0, (X, 0.0), (X, 0.1)),
        (lambda x, mask: mask is None, (X, torch.ones(1, dtype=torch.bool)), (X, None)),
        (lambda x, options: options["fast"], (X, {"fast": False}), (X, {"fast": True})),
        (lambda x: len(x) % 2, (X,), (trained(randn(5, 3)),)),
        (lambda x: len(x) == 1, (X,), (trained(randn(1, 3)),)),
        (lambda x: len(x) % 16, (trained(randn(16)),), (trained(randn(18)),)),
        (lambda x: x.dim() == 3, (X,), (trained(randn(2, 2, 3)),)),
    ],
)
def test_each_new_kind_of_call_is_tried(condition, usual, other):
    assert line(wrong_if(condition), usual, usual, other).startswith("wrong: the gradient for `x` is off by a constant")


def test_later_calls_are_sampled_since_data_matter():
    calls = [(X,)] + [(trained(X.detach() + 10),)] * 60
    assert line(wrong_if(lambda x: x.mean() > 5), *calls).startswith("wrong")


@pytest.mark.parametrize("layers", [2, 3, 4, 8])
def test_no_layer_is_missed_for_ever(layers):
    sampler, signature, sampled = sampling.Sampler(1), signature_of([X], None), set()
    for call in range(1000 * layers):
        if sampler.wants(signature):
            sampler.note_record(signature)
            sampled.add(call % layers)
    assert len(sampled) >= 0.75 * layers


@pytest.mark.parametrize(
    ("condition", "usual", "other"),
    [
        (lambda x: len(x) > 1024, (trained(randn(64)),), (trained(randn(2048)),)),
        (lambda x, power: power == 3, (X, 2.0), (X, 3.0)),
    ],
)
def test_another_size_or_number_is_another_call(condition, usual, other):
    assert line(wrong_if(condition), usual, usual, other).startswith("wrong")


def test_repeated_indices_are_another_call():
    op = function(lambda x, rows: x[rows], lambda g, x, rows: (torch.zeros_like(x).index_put_((rows,), g), None))
    calls = [(X, torch.tensor([0, 2, 1]))] * 30
    assert line(op, *calls, (X, torch.tensor([0, 2, 2])), *calls).startswith("wrong")


def test_a_call_that_forward_turns_down_on_purpose_does_not_count():
    def forward(x, mode):
        if mode != "negate":
            raise ValueError(mode)
        return -x

    op = function(forward, lambda g, x, mode: (-g, None))

    def program():
        op.apply(X, "negate")
        with pytest.raises(ValueError, match="other"):
            op.apply(X, "other")

    assert watched(program).verdicts()[0].startswith("Op: verified (1 distinct call,")


def test_the_verdict_counts_the_distinct_calls():
    calls = [(X, False), (X, True), (X, True), (trained(randn(6, 3)), True)]
    assert line(wrong_if(lambda *_: False), *calls).startswith("verified (3 distinct calls, ")


def test_of_too_many_calls_the_extremes_are_tried_and_the_share_is_told(monkeypatch):
    monkeypatch.setattr(sampling, "ALL_DISTINCT", 2)
    calls = [(trained(randn(length)),) for length in (10, 30, 14, 18, 22, 26, 62, 34)]
    assert re.search("[3-7] of 8 distinct calls were tried", line(wrong_if(lambda x: False), *calls))
    assert line(wrong_if(lambda x: len(x) > 60), *calls).startswith("wrong")


def test_each_call_gets_the_cheap_trials_before_any_gets_all(monkeypatch):
    monkeypatch.setattr(schedule, "BUDGET", 250)
    calls = [(X, float(number)) for number in range(2, 10)]
    assert line(wrong_if(lambda x, number: number == 6), *calls).startswith("wrong")


def test_a_hazard_is_told_from_a_wrong_value():
    op = function(lambda x: 2 * x, lambda g, x: store(g, 2 * g))
    (found,) = watched(lambda: (op.apply(X) * X).sum().backward()).verdicts()
    assert found.endswith("[a hazard (AGL405); the derivative passed]")


def test_each_wrong_input_is_a_finding():
    op = function(lambda x, y, z: x * y * z, lambda g, x, y, z: (2 * g * y * z, g * x * z, -g * x * y))
    found = watched(lambda: op.apply(X, X + 1, X + 2).sum().backward()).findings
    assert [re.search("`(.)`", one.message)[1] for one in found if one.code == "AGL601"] == ["x", "z"]


def test_each_class_of_a_factory_is_a_kind():
    def program():
        for is_wrong in (False, False, True):
            wrong_if(lambda x, is_wrong=is_wrong: is_wrong).apply(X)

    assert watched(program).verdicts()[0].startswith("Op: wrong")


def test_a_kind_past_the_budget_is_not_called_verified(monkeypatch):
    monkeypatch.setattr(schedule, "BUDGET", 1)
    found = line(wrong_if(lambda *_: False), (X, False), (X, True))
    assert "1 of 2 distinct calls were tried, since its budget of replays was spent" in found
    assert found.startswith("partly checked")


def test_copies_stay_within_their_budget(monkeypatch):
    monkeypatch.setattr(record_store, "BUDGET", 16)
    assert line(wrong_if(lambda x: False), (X,)).startswith("not checked: its record does not fit")


def test_nan_in_a_call_that_was_not_recorded_is_found(monkeypatch):
    monkeypatch.setattr(sampling, "REPEATS", 0)
    op = function(torch.abs, lambda g, x: g * x / x.abs())
    found = line(op, (X,), (X,), (trained(X.detach().relu()),))
    assert found.startswith(
        "wrong: the gradient for `x` had NaN in a real call, where the incoming gradient was finite"
    )


def test_nan_that_came_in_is_not_blamed_and_not_verified():
    op = function(torch.sin, lambda g, x: g * x.cos())
    assert re.fullmatch(
        r"partly checked: \d+ trials passed; a real call gave NaN", line(op, (X,), (X,), (X * torch.nan,))
    )


def test_a_real_call_that_raised_rules_out_verified():
    op = function(lambda x: x * (1 / len(x[x > 9]) if x.max() > 5 else 1), lambda g, x: g)

    def program():
        op.apply(X)
        with pytest.raises(ZeroDivisionError):
            op.apply(X + 6)

    assert "trials passed; in a real call, forward raised" in watched(program).verdicts()[0]


def test_a_real_write_counts_although_the_call_cannot_be_replayed():
    gains = iter([2.0])
    op = function(lambda x: x * next(gains), lambda g, x: store(g, 2 * g))
    (found,) = watched(lambda: (op.apply(X) * X).sum().backward()).findings
    assert found.code == "AGL405"


def test_a_backward_that_is_meant_for_losses_with_a_symmetry_is_not_called_wrong():
    def root_backward(g, x):
        # Right only if the loss sees the root through root @ root.T.
        gradient = g @ torch.linalg.cholesky(x).inverse() / 2
        return (gradient + gradient.T) / 2

    op, matrix = function(torch.linalg.cholesky, root_backward), randn(5, 5)
    x = trained(matrix @ matrix.T + torch.eye(5))

    def verdict_under(loss):
        return watched(lambda: loss(op.apply(x)).backward()).verdicts()[0]

    assert "right for the real loss" in verdict_under(lambda root: (root @ root.T).sin().sum())
    assert verdict_under(lambda root: root.sin().sum()).startswith("Op: wrong")


def test_an_ignored_output_counts_once_the_real_loss_uses_it():
    op = function(lambda x: (2 * x, x.mean()), lambda g, other, x: 2 * g + 0 * other)
    assert (
        "backward ignores the gradient of `output[1]`" in watched(lambda: op.apply(X)[0].sum().backward()).verdicts()[0]
    )
    assert (
        watched(lambda: sum(op.apply(X)).sum().backward()).verdicts()[0].startswith("Op: wrong: `x` gets no gradient")
    )


@pytest.mark.parametrize(("served", "expected"), [(2, "verified"), (1, "wrong: `y.1.weight` gets no"), (0, "partly")])
def test_parameters_inside_an_argument_must_be_served_too(served, expected):
    def backward(grad, x, layers):
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            layers(x).backward(grad, inputs=[x, *layers[:served].parameters()])
        return x.grad, None

    layers = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
    assert line(function(lambda x, layers: layers(x), backward), (X, layers)).startswith(expected)


def test_a_second_derivative_is_not_called_verified():
    op = function(torch.sin, lambda g, x: g * x.cos())
    (found,) = watched(lambda: torch.autograd.grad(op.apply(X).sum(), X, create_graph=True)).verdicts()
    assert found.endswith("its backward ran with `create_graph`, and no trial takes a second derivative")


def test_state_that_is_not_recorded_is_not_checked():
    op = function(lambda x: x * os.getpid(), lambda g, x: g * os.getpid())
    assert line(op, (X,)).startswith("not checked: a replay gives other results than the real call")


def test_no_code_of_the_users_runs_twice_and_no_tensor_is_kept():
    calls, x = [], trained(randn(4, 3))
    op = function(lambda x: calls.append(1) or 2 * x, lambda g, x: 2 * g)

    def program():
        activation = x * 1
        op.apply(activation).sum().backward()
        alive = weakref.ref(activation)
        del activation
        gc.collect()
        assert (alive(), calls) == (None, [1])

    assert watched(program).verdicts()[0].startswith("Op: verified")
    assert calls == [1]


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda t: UserList([t]), lambda held: held[0]),
        (lambda t: SimpleNamespace(gain=t), lambda held: held.gain),
        (lambda t: {"a": [t]}, lambda held: held["a"][0]),
    ],
)
def test_tensors_inside_an_argument_are_recorded_as_they_were(pack, unpack):
    op = function(lambda x, y: x * unpack(y), lambda g, x, y: (g * unpack(y), None))

    def program():
        gain = randn(3)
        op.apply(X, pack(gain)).sum().backward()
        gain += 1

    assert watched(program).verdicts()[0].startswith("Op: verified")


def test_functions_of_one_name_are_told_apart():
    def program():
        function(torch.neg, lambda g, x: -g).apply(X)

        class Op(Function):
            forward = staticmethod(lambda ctx, x: -x)
            backward = staticmethod(lambda ctx, grad: -grad)

        Op.apply(X)

    first, second = watched(program).verdicts()
    assert "support.py:" in first
    assert "test_recording.py:" in second


def test_a_layout_that_the_caller_rules_out_is_not_tried():
    op = function(lambda x: 2 * memory(x), lambda g, x: 2 * g)

    def in_the_call(x):
        return op.apply(x.contiguous())

    def beforehand(x):
        if not x.is_contiguous():
            x = x.clone(memory_format=torch.contiguous_format)
        return op.apply(x)

    def dense_arguments(wrapped):
        return lambda *tensors: wrapped(*[tensor.contiguous() for tensor in tensors])

    def another_tensor(x):
        X.contiguous()
        return op.apply(x)

    for caller in (in_the_call, beforehand, dense_arguments(lambda x: op.apply(x))):
        assert watched(lambda caller=caller: caller(X)).findings == []
    assert [found.code for found in watched(lambda: another_tensor(X)).findings] == ["AGL603"]


@pytest.mark.parametrize(("settings", "codes"), [("", ["AGL113"]), ("ignore = AGL1", []), ("select = AGL6", [])])
def test_nan_is_looked_for_unless_the_settings_leave_it_out(settings, codes, tmp_path, monkeypatch):
    (tmp_path / "setup.cfg").write_text(f"[autograd-lint]\n{settings}\n")
    (tmp_path / "root.py").write_text(
        "import torch\n"
        "class Root(torch.autograd.Function):\n"
        "    forward = staticmethod(lambda ctx, x: x.abs())\n"
        "    backward = staticmethod(lambda ctx, grad: grad * torch.nan)\n"
        "Root.apply(torch.randn(3, requires_grad=True))\n"
    )
    monkeypatch.chdir(tmp_path)
    code = compile((tmp_path / "root.py").read_text(), str(tmp_path / "root.py"), "exec")
    watch = watched(lambda: exec(code, {}))
    assert [found.code for found in watch.findings if found.code != "AGL601"] == codes
    assert "verified" not in watch.verdicts()[0]


def test_a_fault_that_the_running_program_showed_is_reported_once():
    class Triple(Function):
        @staticmethod
        def forward(ctx, x):
            return 3 * x

        @staticmethod
        def backward(ctx, grad):
            grad = grad.contiguous()
            return grad.mul_(3)

    watch = watched(lambda: (Triple.apply(X) * X).sum().backward())
    assert [found.code for found in watch.findings] == ["AGL405"]
    assert watch.verdicts()[0].startswith("Triple: wrong: backward overwrites the incoming gradient `grad`")


@needs_operators
@pytest.mark.parametrize("factor", [1, 2])
def test_an_operator_with_lists_and_keywords(factor):
    @torch.library.custom_op(f"recorded::weighted{factor}", mutates_args=())
    def weighted(terms: list[torch.Tensor], *, gain: float) -> list[torch.Tensor]:
        return [gain * term for term in terms]

    def setup_context(ctx, inputs, keyword_only_inputs, output):
        ctx.gain = keyword_only_inputs["gain"]

    weighted.register_autograd(
        lambda ctx, grads: [ctx.gain * grads[0], factor * ctx.gain * grads[1]], setup_context=setup_context
    )
    (found,) = watched(lambda: sum(weighted([X, X * 2], gain=3.0)).sum().backward()).verdicts()
    assert ("verified" if factor == 1 else "the gradient for `terms[1]` from `output[1]` is off by a constant") in found


class OwnStorage(torch.Tensor):
    """It computes on its own storage, and keeps that as an attribute."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        made = torch.Tensor._make_subclass(cls, inner)
        made.inner = inner
        return made

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        result = super().__torch_dispatch__(op, types, args, kwargs)
        return cls(result) if type(result) is torch.Tensor else result


class Wrapper(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        made = torch.Tensor._make_wrapper_subclass(cls, inner.shape, strides=inner.stride(), dtype=inner.dtype)
        made.inner = inner
        return made

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        result = op(*[one.inner if isinstance(one, cls) else one for one in args], **(kwargs or {}))
        return cls(result) if type(result) is torch.Tensor else result


class Labelled(torch.Tensor):
    @property
    def inner(self):
        return self.as_subclass(torch.Tensor)


def labelled(values):
    try:
        with FlopCounterMode(display=False):
            values.as_subclass(Labelled)
    except RuntimeError:
        pytest.skip("this torch cannot make such a subclass under any dispatch mode, so it is not checked")
    return values.as_subclass(Labelled)


@pytest.mark.parametrize("make", [OwnStorage, Wrapper, labelled])
@pytest.mark.parametrize(("factor", "expected"), [(1, "Op: verified"), (2, "it is 2 times the true gradient")])
def test_a_derivative_through_a_subclass(make, factor, expected):
    op = function(lambda x: x.inner.exp(), lambda g, x: factor * g * x.inner.exp())
    assert expected in watched(lambda: op.apply(make(randn(4, 3)).requires_grad_())).verdicts()[0]
