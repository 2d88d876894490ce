"""debug(), enable() and disable(), and faults in the debug mode itself."""

import abc
import contextlib
import inspect
import multiprocessing
import pickle
import sys
import threading
import weakref

import pytest
import torch
from runtime.functions import Dropout, Shift, Short, Sine, Square, square
from runtime.support import codes, leaf, load
from torch.autograd import Function, Variable
from torch.autograd.function import BackwardCFunction, FunctionMeta
from torch.utils.data import DataLoader

import autograd_lint
from autograd_lint import AutogradError, AutogradWarning
from autograd_lint.errors import autograd_error
from autograd_lint.runtime import session
from autograd_lint.runtime.capture.events import BackwardEvent, ForwardEvent, Observer
from autograd_lint.runtime.capture.hooks_importlib_bootstrap import Hooks
from autograd_lint.runtime.capture.recording import Capture
from autograd_lint.runtime.checks import edits, returns
from autograd_lint.runtime.session import watching
from autograd_lint.runtime.watch import Watch
from autograd_lint.torch_compat.patches import Patches


@pytest.fixture(autouse=True)
def switched_off():
    yield
    autograd_lint.disable()


def state():
    gradcheck = sys.modules["torch.autograd.gradcheck"]
    owners = (*Function.__mro__, *BackwardCFunction.__mro__, FunctionMeta, Variable, torch.Tensor, Square, Sine)
    found = [dict(vars(owner)) for owner in (*owners, torch.autograd, torch.utils, gradcheck)]
    return found, sys.excepthook, threading.excepthook, sys.getprofile(), list(sys.meta_path)


def test_disable_restores_torch_exactly():
    before = state()
    autograd_lint.enable()
    Sine.apply(square(leaf())).sum().backward()
    assert state() != before
    autograd_lint.disable()
    assert state() == before


def test_a_block_that_raises_restores_torch_too():
    before = state()
    with pytest.raises(KeyboardInterrupt), autograd_lint.debug():
        raise KeyboardInterrupt
    assert state() == before


def test_once_it_is_off_none_of_its_code_runs():
    with autograd_lint.debug():
        begun = Sine.apply(square(leaf()))
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        (begun + square(leaf())).sum().backward()
    finally:
        sys.setprofile(None)
    assert square.__self__.forward.__code__.co_filename in files
    assert not [file for file in files if file.startswith(autograd_lint.__path__[0])]


def test_enable_twice_and_disable_twice():
    before = state()
    autograd_lint.enable()
    watch = autograd_lint.enable()
    square(leaf())
    autograd_lint.disable()
    autograd_lint.disable()
    assert (watch.calls, state()) == (1, before)


@pytest.mark.filterwarnings("ignore")
def test_blocks_nest_and_each_lists_what_it_saw():
    with autograd_lint.debug() as outer:
        with autograd_lint.debug() as inner:
            Shift.apply(leaf(), leaf()).sum().backward()
        with pytest.raises(AutogradError):
            Short.apply(leaf(), 2).sum().backward()
    assert (codes(inner), codes(outer)) == (["AGL112"], ["AGL112", "AGL101"])


def test_a_graph_built_beforehand_is_diagnosed():
    loss = Short.apply(leaf(), 2).sum()
    with pytest.raises(AutogradError, match="none is returned for `factor`"), autograd_lint.debug():
        loss.backward()


def test_an_alias_bound_beforehand_is_seen_and_counted():
    with autograd_lint.debug() as watch:
        Sine.apply(square(square(leaf())))
    assert watch.summary() == "Watched 2 Functions in 3 calls: no findings."


def test_it_can_be_switched_on_in_any_grad_mode():
    for mode in (torch.no_grad, torch.inference_mode):
        with mode(), autograd_lint.debug() as watch:
            square(leaf())
        assert watch.calls == 1


def test_each_thread_gets_the_diagnosis_of_its_own_call():
    class Long(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad, grad

    seen = {"AGL101": [], "AGL102": []}

    def work(code, function):
        for _ in range(30):
            try:
                function(leaf()).sum().backward()
            except RuntimeError as error:
                seen[code].append(str(error)[:6])

    jobs = [("AGL101", lambda x: Short.apply(x, 2)), ("AGL102", Long.apply)] * 2
    with autograd_lint.debug() as watch:
        threads = [threading.Thread(target=work, args=job) for job in jobs]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert seen == {code: [code] * 60 for code in seen}
    assert sorted(codes(watch)) == ["AGL101", "AGL102"]


def fail_past_sixty_nested_passes():
    threads = set()

    class Descend(Function):
        @staticmethod
        def forward(ctx, x, depth):
            ctx.depth = depth
            return x * 1

        @staticmethod
        def backward(ctx, grad):
            threads.add(threading.get_ident())
            if not ctx.depth:
                return grad
            with torch.enable_grad():
                Descend.apply(leaf(), ctx.depth - 1).sum().backward()
            return grad, None

    with pytest.raises(AutogradError, match=r"AGL101 Descend\.backward"), autograd_lint.debug():
        Descend.apply(leaf(), 61).sum().backward()
    assert len(threads) == 2


def test_a_backward_on_one_of_the_engines_own_threads_is_diagnosed():
    """As on a GPU. On the CPU, the engine moves to a thread of its own past 60 nested passes."""
    # Once it has such a thread, autograd refuses to run in any fork, and later tests need it to.
    process = multiprocessing.get_context("spawn").Process(target=fail_past_sixty_nested_passes)
    process.start()
    process.join()
    assert process.exitcode == 0


def test_under_enable_an_uncaught_error_is_diagnosed(monkeypatch):
    shown = []
    monkeypatch.setattr(threading, "excepthook", lambda args: shown.append(args.exc_value))
    autograd_lint.enable()
    thread = threading.Thread(target=lambda: Short.apply(leaf(), wrong=2))
    thread.start()
    thread.join()
    autograd_lint.disable()
    assert str(shown[0]).startswith("AGL307 Short.apply")


@pytest.mark.parametrize(("owner", "name"), [(Patches, "wrap_forward"), (Hooks, "_derivative")])
def test_enable_refuses_a_torch_on_which_it_would_see_nothing(monkeypatch, owner, name):
    before = state()
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: args[-1])
    with pytest.raises(AutogradError, match=r"cannot watch torch \d.* went unseen"):
        autograd_lint.enable()
    assert state() == before


def broken(*args, **kwargs):
    raise ZeroDivisionError("planted")


@pytest.mark.parametrize(
    "name",
    [
        "before_forward",
        "after_forward",
        "before_backward",
        "saved_read",
        "after_derivative",
    ],
)
def test_a_fault_in_the_capture_is_owned_up_to_once_and_changes_nothing(monkeypatch, name):
    def gradient():
        torch.manual_seed(0)
        return torch.autograd.grad(Dropout.apply(square(x := leaf()), {"rate": 0.3})[0].sum(), x)[0]

    expected = gradient()
    with autograd_lint.debug() as watch, pytest.warns(AutogradWarning, match="not in your code.*planted") as caught:
        monkeypatch.setattr(Capture, name, broken)
        assert torch.equal(gradient(), expected)
        assert torch.equal(gradient(), expected)
    assert (len(caught), watch.findings) == (1, [])
    assert watch.summary().endswith("1 internal fault.")


@pytest.mark.filterwarnings("error")
def test_a_fault_in_a_diagnosis_leaves_torchs_own_error_even_if_warnings_are_errors(monkeypatch, capsys):
    monkeypatch.setattr(returns, "_malformed", broken)
    with pytest.raises(RuntimeError, match="incorrect number") as caught, autograd_lint.debug():
        Short.apply(leaf(), 2).sum().backward()
    assert type(caught.value) is RuntimeError
    assert "internal fault in autograd_lint" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore")
def test_a_check_that_crashes_costs_no_other(monkeypatch):
    monkeypatch.setattr(edits, "aliases", broken)
    with autograd_lint.debug() as watch:
        Dropout.apply(Shift.apply(leaf(), leaf()), {"rate": 0.3})[0].sum().backward()
    assert ([found.code for found in watch.findings], len(watch.faults)) == (["AGL112"], 1)


@pytest.mark.filterwarnings("ignore")
def test_a_crash_of_the_evaluator_is_shown_and_the_diagnosis_is_still_made(monkeypatch, tmp_path):
    monkeypatch.setattr("autograd_lint.static.outline.outline_method", broken)
    functions = load(tmp_path / "model.py", inspect.getsource(inspect.getmodule(Short)) + f"# {tmp_path}")
    with pytest.raises(AutogradError, match="AGL101"), autograd_lint.debug() as watch:
        functions.Short.apply(leaf(), 2).sum().backward()
    assert ["planted" in fault for fault in watch.faults] == [True]


def test_only_selected_checks_run(monkeypatch, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.autograd-lint]\nignore = ["AGL404", "AGL405"]\n')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(edits, "aliases", broken)
    with autograd_lint.debug() as watch:
        Dropout.apply(leaf() * 1, {"rate": 0.3})
    assert codes(watch) == []


def test_an_observer_is_told_of_each_step_of_a_call():
    told = []

    class Listener(Observer):
        def before(self, moment):
            told.append(("before", type(moment)))

        def after(self, moment):
            told.append(("after", type(moment)))

        def raised(self, moment, error):
            told.append((type(error), type(moment)))

    with autograd_lint.debug():
        session._installation._capture.observers += (Listener(),)
        output = Sine.apply(leaf()).sum()
        output.backward()
        with pytest.raises(RuntimeError):
            output.backward()
    assert [(when, kind) for when, kind in told if kind in (ForwardEvent, BackwardEvent)] == [
        *[("before", ForwardEvent), ("after", ForwardEvent), ("before", BackwardEvent), ("after", BackwardEvent)],
        *[("before", BackwardEvent), (RuntimeError, BackwardEvent)],
    ]


def test_debug_as_a_decorator_needs_its_parentheses():
    with pytest.raises(TypeError, match=r"write `@autograd_lint.debug\(\)`"):
        autograd_lint.debug(print)
    train = autograd_lint.debug()(lambda: Short.apply(leaf(), 2).sum().backward())
    with pytest.raises(AutogradError, match="AGL101"):
        train()


class Abstract(ValueError, metaclass=abc.ABCMeta):
    pass


@pytest.mark.parametrize("kind", [RuntimeError, Abstract])
def test_the_class_of_a_diagnosed_error_pickles_as_a_loaders_worker_needs(kind):
    error = autograd_error(kind, "text")
    assert pickle.loads(pickle.dumps(type(error))) is type(error)
    again = type(error)("again")
    assert isinstance(again, kind) and isinstance(again, AutogradError)


def test_an_error_in_a_loaders_worker_arrives_diagnosed():
    def collate(batch):
        Shift.apply()

    context = multiprocessing.get_context("fork")
    loader = DataLoader([0], num_workers=1, collate_fn=collate, multiprocessing_context=context, timeout=60)
    with pytest.raises(TypeError, match="AGL305") as caught, autograd_lint.debug():
        list(loader)
    assert isinstance(caught.value, AutogradError)


@pytest.mark.filterwarnings("ignore")
def test_a_watch_shows_what_it_saw_as_a_notebooks_result():
    with autograd_lint.debug() as watch:
        Shift.apply(leaf(), leaf()).sum().backward()
    assert repr(watch).startswith("AGL112 Shift.backward")
    assert repr(watch).endswith("\nWatched 1 Function in 1 call: 1 warning.")


def test_a_caught_error_keeps_no_tensor_alive():
    with watching(Watch(voice="silent")) as watch:
        gone = weakref.ref(x := leaf())
        with contextlib.suppress(TypeError):
            Shift.apply(x, x, x, x)
        del x
        assert (codes(watch), gone()) == (["AGL305"], None)


def test_dir_lists_the_interface():
    assert dir(autograd_lint) == sorted([*autograd_lint.__all__, "__version__"])
