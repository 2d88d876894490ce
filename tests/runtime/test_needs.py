"""Tests of when a check runs."""

import pytest
import torch
from runtime.functions import Square
from runtime.support import codes, leaf, load

import autograd_lint
from autograd_lint.runtime.capture.events import BackwardEvent, ForwardEvent
from autograd_lint.runtime.capture.function import describe
from autograd_lint.runtime.checks import registry


def steps(count=3):
    for _ in range(count):
        Square.apply(leaf()).sum().backward()


def test_a_check_is_skipped_where_it_lacks_what_it_needs(monkeypatch):
    monkeypatch.setattr(registry, "CHECKS", list(registry.CHECKS))
    ran = []
    registry.after(BackwardEvent, "AGL405", needs=lambda backward: backward.edited)(lambda event: ran.append(event))
    with autograd_lint.debug() as watch:
        steps()
    assert (ran, codes(watch), watch.calls) == ([], [], 3)


@pytest.mark.parametrize(
    "declare",
    [
        lambda: registry.before(ForwardEvent, "AGL405"),
        lambda: registry.before(BackwardEvent, "AGL405"),
        lambda: registry.after(ForwardEvent, "AGL405"),
        lambda: registry.after(BackwardEvent, "AGL405"),
        lambda: registry.after(BackwardEvent, "AGL405", needs=lambda backward: backward.wanted),
    ],
)
def test_a_new_check_runs_on_every_call(monkeypatch, declare):
    monkeypatch.setattr(registry, "CHECKS", list(registry.CHECKS))
    ran = []
    declare()(lambda moment: ran.append(True))
    with autograd_lint.debug() as watch:
        steps()
    assert (len(ran), codes(watch)) == (3, [])


@pytest.mark.filterwarnings("ignore")
def test_a_fault_that_shows_only_in_a_late_call_is_found():
    class Late(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad.mul_(2) if grad.sum() > 20 else grad * 2

    with autograd_lint.debug() as watch:
        for scale in range(10):
            assert codes(watch) == (["AGL405"] if scale > 7 else [])
            Late.apply(leaf()).backward(torch.full((3,), float(scale)))


@pytest.mark.filterwarnings("ignore")
def test_a_check_that_a_later_file_selects_also_runs_on_graphs_built_before(monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "CHECKS", list(registry.CHECKS))
    ran = []
    registry.after(BackwardEvent, "AGL113")(lambda moment: ran.append(True))
    (tmp_path / "pyproject.toml").write_text('[tool.autograd-lint]\nextend-select = ["AGL113"]\n')
    caller = load(tmp_path / "caller.py", "def call(function, x):\n    return function.apply(x)\n")
    with autograd_lint.debug():
        steps()
        earlier = Square.apply(leaf())
        assert not ran
        (earlier + caller.call(Square, leaf())).sum().backward()
    assert len(ran) == 2


@pytest.mark.filterwarnings("ignore")
def test_the_file_that_switches_it_on_has_its_own_settings_too(monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "CHECKS", list(registry.CHECKS))
    ran = []
    registry.after(ForwardEvent, "AGL113")(lambda moment: ran.append(True))
    (tmp_path / "pyproject.toml").write_text('[tool.autograd-lint]\nextend-select = ["AGL113"]\n')
    source = "def call(debug, function, x):\n    with debug():\n        function.apply(x)\n"
    load(tmp_path / "caller.py", source).call(autograd_lint.debug, Square, leaf())
    assert ran == [True]


def test_a_backward_counts_for_the_watches_that_are_open_when_it_runs():
    with autograd_lint.debug() as outer:
        with autograd_lint.debug() as first:
            output = Square.apply(leaf())
        with autograd_lint.debug() as second:
            output.sum().backward()
    counts = [[(one.calls, one.backward_calls) for one in watch.functions.values()] for watch in (outer, first, second)]
    assert counts == [[(1, 1)], [(1, 0)], [(0, 1)]]


PASSES_ON = """
    import torch

    {binding}

    class Through(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, given):
            return {result}

        @staticmethod
        def backward(ctx, grad):
            return grad, None
"""
TORCHS = "import torch.nn.functional as F"


class Foreign:
    def __call__(self, x):
        return torch.from_numpy(x.detach().numpy())

    F = nn = __call__


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("binding", "result", "leaves_torch"),
    [
        (TORCHS, "F.relu(x)", False),
        ("from torch import nn", "nn.functional.relu(x)", False),
        ("class F: relu = lambda x: torch.from_numpy(x.numpy())", "F.relu(x)", True),
        (TORCHS, "given(F.relu(x) if x.ndim > 1 else x)", True),
        (TORCHS, "given.F(x)", True),
        (TORCHS, "given.nn(x)", True),
    ],
)
def test_a_name_is_taken_for_torchs_own_by_what_it_means(tmp_path, binding, result, leaves_torch):
    through = load(tmp_path / "model.py", PASSES_ON.format(binding=binding, result=result)).Through
    assert describe(through).forward.leaves_torch == leaves_torch
    with autograd_lint.debug() as watch:
        hidden = leaf() * 1
        wave, passed = hidden.sin(), through.apply(hidden, Foreign())
        (wave + passed.neg_()).sum().backward()
    assert codes(watch) == (["AGL505"] if leaves_torch else [])
