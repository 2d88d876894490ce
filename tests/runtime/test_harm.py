"""Ways in which a program could tell that it is watched, or be broken by it."""

import logging
import traceback
import warnings
from contextlib import nullcontext

import pytest
import torch
from runtime.functions import Sine, Square
from runtime.support import codes, leaf, needs_torch, python
from torch.autograd import Function
from torch.autograd.function import BackwardCFunction

import autograd_lint

INTERRUPTED = """
import itertools, sys, torch, autograd_lint
from runtime.functions import Sine

def interrupt(frame, event, argument):
    if event == "call" and next(calls) == moment:
        raise KeyboardInterrupt

x = torch.ones(3, requires_grad=True)
with autograd_lint.debug() as watch:
    Sine.apply(x).sum().backward()
    for moment in itertools.count():
        calls = itertools.count()
        try:
            sys.settrace(interrupt)
            Sine.apply(x).sum().backward()
            break
        except (KeyboardInterrupt, SystemError):
            pass
        finally:
            sys.settrace(None)
        assert torch.equal(torch.autograd.grad(Sine.apply(x).sum(), x)[0], x.cos())
print(moment > 20, watch.findings, watch.faults)
"""


def test_ctrl_c_may_land_in_any_python_call(request):
    result = python("-c", INTERRUPTED, cwd=request.path.parent.parent)
    assert (result.returncode, result.stdout) == (0, "True [] []\n"), result.stderr


def complain():
    for level in range(2, 7):
        warnings.warn(f"level {level}", stacklevel=level)


class Complains(Function):
    @staticmethod
    def forward(x):
        complain()
        return x * 2

    @staticmethod
    def setup_context(ctx, inputs, output):
        complain()
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, grad):
        complain()
        return grad * 2 + 0 * getattr(ctx, "saved_variables", [1])[0]


@pytest.mark.parametrize("create_graph", [False, True], ids=["from Python", "from the engine too"])
def test_a_warning_names_the_same_frame(create_graph):
    if create_graph:
        needs_torch("2.3")

    def places(mode):
        torch.set_warn_always(True)
        with warnings.catch_warnings(record=True) as caught, mode():
            warnings.simplefilter("always")
            Complains.apply(leaf()).sum().backward(create_graph=create_graph)
        torch.set_warn_always(False)
        return [(str(warning.message), warning.filename, warning.lineno) for warning in caught]

    plain, watched = map(places, (nullcontext, autograd_lint.debug))
    assert len(plain) >= 15 + create_graph
    assert watched == plain


@pytest.mark.skipif(not hasattr(logging, "_is_internal_frame"), reason="needs Python 3.11")
def test_a_log_record_names_the_same_frame(caplog):
    class Logs(Square):
        @staticmethod
        def forward(ctx, x):
            logging.getLogger().warning("here", stacklevel=3)
            return x * x

    for mode in (nullcontext, autograd_lint.debug):
        with mode():
            Logs.apply(leaf())
    plain, watched = ((record.pathname, record.lineno) for record in caplog.records)
    assert watched == plain


@pytest.mark.skipif(not hasattr(BaseException, "add_note"), reason="needs Python 3.11")
def test_a_traceback_has_the_same_frames():
    class Raises(Square):
        @staticmethod
        def backward(ctx, grad):
            raise KeyError

    def frames(mode):
        with mode(), pytest.raises(KeyError) as caught:
            Raises.apply(leaf()).sum().backward()
        return list(traceback.extract_tb(caught.value.__traceback__))

    assert frames(autograd_lint.debug) == frames(nullcontext)


def test_what_backward_holds_can_be_swapped():
    needs_torch("2.3")

    class Offloaded(Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.weight = weight
            return x @ weight

        @staticmethod
        def backward(ctx, grad):
            torch.utils.swap_tensors(ctx.weight, ctx.weight.clone().add_(0))
            return grad @ ctx.weight.T, None

    with autograd_lint.debug() as watch:
        Offloaded.apply(x := leaf(1, 3), torch.ones(3, 3)).sum().backward()
    assert (x.grad.tolist(), codes(watch)) == ([[3, 3, 3]], [])


@pytest.mark.parametrize("make", [BackwardCFunction, Square._backward_cls, Sine._backward_cls])
def test_a_program_may_make_a_ctx_of_its_own(make):
    forward = Square.forward
    with autograd_lint.debug() as watch:
        ctx = make()
        assert Square.forward is forward
        assert Square.forward(ctx, torch.tensor(3.0)) == 9
    assert (watch.calls, codes(watch)) == (0, [])
