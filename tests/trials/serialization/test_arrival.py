"""Whatever a Function is made of arrives in the worker, as it was at the call."""

import dataclasses
import enum
import functools
import gc
import importlib.util
import linecache
import sys
import textwrap
import threading
import weakref

import pytest
import torch
from trials.support import function, randn, trained, watched

X = trained(randn(4, 3))
needs_operators = pytest.mark.skipif(not hasattr(torch.library, "custom_op"), reason="needs torch.library.custom_op")
SCALED = """
import torch
{top}
class Scale(torch.autograd.Function):
    gain = 1
    @staticmethod
    def forward(ctx, x):
        return x * {factor}
    @staticmethod
    def backward(ctx, grad):
        return grad * {factor}
"""


def verdict_on(call):
    (found,) = watched(lambda: call().sum().backward()).verdicts()
    return found.partition(": ")[2]


def scaled_by(factor):
    return verdict_on(lambda: function(lambda x: x * factor(), lambda g, x: g * factor()).apply(X))


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Imports some source from a file that is not on the path, as pytest does a test module."""

    def load(source):
        (path := tmp_path / "ops.py").write_text(textwrap.dedent(source))
        spec = importlib.util.spec_from_file_location(f"unlisted.{tmp_path.name}", path)
        monkeypatch.setitem(sys.modules, spec.name, loaded := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(loaded)
        return loaded

    return load


def test_the_objects_that_pickle_refuses():
    @dataclasses.dataclass
    class Options:
        mode: object

    Mode = enum.Enum("Mode", {"TWICE": 2})
    lock, local, options = threading.Lock(), threading.local(), Options(Mode.TWICE)
    local.gain, reference, cached = 3, weakref.ref(options), functools.lru_cache(lambda: 5)
    scripted = torch.jit.trace(lambda x: 7 * x, torch.ones(()))
    layer = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(1, 1)).requires_grad_(False)

    def factor():
        with lock:
            return local.gain * reference().mode.value * cached() * scripted(torch.ones(())) * layer.weight[0, 0]

    assert scaled_by(factor).startswith("verified")


def test_an_object_arrives_whole_and_its_getstate_is_not_run():
    class Model(torch.nn.Module):
        def __getstate__(self):
            raise NotImplementedError("for checkpoints only")

    model = Model()
    model.step, model.connection = 3, (one for one in ())
    assert scaled_by(lambda: model.step).startswith("verified")


def test_forward_and_backward_share_a_nonlocal():
    slope = None

    def forward(x):
        nonlocal slope
        slope = x.cos()
        return x.sin()

    watch = watched(lambda: function(forward, lambda g, x: g * slope).apply(X).sum().backward())
    assert [found.code for found in watch.findings] == ["AGL606"]


def test_state_is_as_it_was_at_the_call():
    gain, generator = [2.0], torch.Generator().manual_seed(0)
    op = function(lambda x: x * gain[0] + torch.rand(1, generator=generator), lambda g, x: g * gain[0])

    def program():
        op.apply(X).sum().backward()
        gain.clear()

    assert watched(program).verdicts()[0].startswith("Op: verified")


def test_a_record_keeps_no_argument_alive():
    class Trainer:
        def rate(self):
            return 2.0

    op = function(lambda x, rate: x * rate(), lambda g, x, rate: (2 * g, None))

    def program():
        alive = weakref.ref(trainer := Trainer())
        op.apply(X, trainer.rate).sum().backward()
        del trainer
        gc.collect()
        assert alive() is None

    assert watched(program).verdicts()[0].startswith("Op: verified")


def test_recording_leaves_no_tensor_behind():
    def live_tensors():
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    def program():
        before = live_tensors()
        function(lambda x: -x, lambda g, x: -g).apply(trained(randn(3))).sum().backward()
        assert live_tensors() == before

    watched(program)


def test_a_modules_variables_are_those_of_the_program(module):
    top = "GAINS, FLAG, UNSET = {}, 1, object()\ndef helper(given=UNSET): return int(given is UNSET)"
    ops = module(SCALED.format(top=top, factor="GAINS['x'] * FLAG * Scale.gain * helper()"))
    ops.GAINS["x"], ops.FLAG, ops.Scale.gain = 2, 3, 5
    assert verdict_on(lambda: ops.Scale.apply(X)).startswith("verified")
    real = ops.Scale.backward
    ops.Scale.backward = staticmethod(lambda ctx, grad: 2 * real(ctx, grad))
    assert "2 times the true gradient" in verdict_on(lambda: ops.Scale.apply(X))
    ops.Scale.backward = staticmethod(real)
    assert verdict_on(lambda: ops.Scale.apply(X)).startswith("verified")


def test_an_import_writes_no_file_and_goes_on(module, tmp_path):
    log = tmp_path / "train.log"
    ops = module(SCALED.format(top=f"LOG = open({str(log)!r}, 'w')", factor="(LOG.write('step') and 2)"))
    assert verdict_on(lambda: ops.Scale.apply(X)).startswith("verified")
    ops.LOG.close()
    assert log.read_text() == "stepstep"


def test_an_edit_of_the_file_does_not_change_the_verdict(module, tmp_path):
    wrong = SCALED.format(top="", factor="2").replace("grad * 2", "grad * 4")
    ops = module(wrong)
    (tmp_path / "ops.py").write_text(SCALED.format(top="", factor="2"))
    assert "2 times the true gradient" in verdict_on(lambda: ops.Scale.apply(X))

    def program():
        ops.Scale.apply(X)
        (tmp_path / "ops.py").write_text(wrong + "\n")

    assert watched(program).verdicts()[0].endswith("ops.py has changed since the call")


def test_a_kernel_in_a_notebooks_cell(monkeypatch):
    pytest.importorskip("triton", "3")
    cell = """\
import torch, triton, triton.language as tl
@triton.jit
def twice(value):
    return 2 * value
@triton.heuristics({"BLOCK": lambda arguments: 16})
@triton.jit
def kernel(X, Y, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(Y + at, twice(tl.load(X + at, mask=at < n)), mask=at < n)
def launch(x):
    kernel[(1,)](x.contiguous(), y := torch.empty(x.shape, dtype=x.dtype), x.numel())
    return y
"""
    monkeypatch.setitem(linecache.cache, "<cell 3>", (len(cell), None, cell.splitlines(True), "<cell 3>"))
    exec(compile(cell, "<cell 3>", "exec"), namespace := {"__name__": "__main__"})
    launch = namespace["launch"]
    assert verdict_on(lambda: function(launch, lambda g, x: launch(g)).apply(X)).startswith("verified")


@needs_operators
@pytest.mark.parametrize("factor", [1, 2])
def test_an_operator_that_is_registered_piece_by_piece(factor):
    def program():
        with torch.library._scoped_library("arrival", "FRAGMENT") as library:
            library.define("sine(Tensor x) -> Tensor")
            library.impl("sine", lambda x: x.sin(), "CPU")
            torch.library.register_autograd(
                "arrival::sine",
                lambda ctx, grad: factor * grad * ctx.saved_tensors[0].cos(),
                setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
                lib=library,
            )
            torch.ops.arrival.sine(X).sum().backward()

    assert ("verified" if factor == 1 else "2 times the true gradient") in watched(program).verdicts()[0]


@needs_operators
def test_an_operator_that_a_function_calls_by_name():
    @torch.library.custom_op("arrival::thrice", mutates_args=())
    def thrice(x: torch.Tensor) -> torch.Tensor:
        return 3 * x

    op = function(lambda x: torch.ops.arrival.thrice(x), lambda g, x: thrice(g))
    assert verdict_on(lambda: op.apply(X)).startswith("verified")


def test_the_default_device_is_that_of_the_call(device):
    op = function(lambda x: x * torch.full((3,), 2, dtype=x.dtype), lambda g, x: 2 * g)
    x = trained(randn(4, 3).to(device))

    def call():
        with torch.device(device):
            return op.apply(x)

    assert verdict_on(call).startswith("verified")
