"""The programs in cases/, one to a function.

A `bad_` one marks the line to change with `# finds: CODE`, and then words that the diagnosis must hold. An `ok_` one
is a legal look-alike. Plain torch is the oracle: watching changes nothing but the text of an error.
"""

import functools
import importlib
import inspect
import re
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

import autograd_lint
from autograd_lint import AutogradError
from autograd_lint.evidence.diagnosis import render

pytestmark = pytest.mark.filterwarnings("ignore")

MODULES = [importlib.import_module(f"runtime.cases.{p.stem}") for p in sorted(Path(__file__).parent.glob("cases/*.py"))]
BAD, OK = ([f for m in MODULES for name, f in vars(m).items() if name.startswith(kind)] for kind in ("bad_", "ok_"))

# These are found by reading a value, which is not done on a device.
NEED_VALUES = {
    "bad_loss_on_an_ignored_output",
    "bad_loss_on_an_output_ignored_among_starred",
    "bad_second_derivative_of_a_backward_in_a_kernel",
}
# What is left of a diagnosis that only the source can give.
WITHOUT_SOURCE = {"bad_tuple_ends_up_in_a_slot": "AGL104"}


@pytest.fixture
def default_device(device, case):
    if device != "cpu" and re.search(
        r"\.numpy\(|autocast\(|compiled\(|operator\(\"|torch\.func\.jac", inspect.getsource(case)
    ):
        pytest.skip("it is written for the CPU")
    with nullcontext() if device == "cpu" else torch.device(device):
        yield device


def mark_of(case):
    lines, first = inspect.getsourcelines(case)
    matches = [(number, re.search(r"# finds: (AGL\d+) ?(.*)", line)) for number, line in enumerate(lines, first)]
    ((line, match),) = [(number, match) for number, match in matches if match]
    return line, match[1], match[2]


def plainly(case):
    try:
        case()
    except Exception as error:
        return error
    return None


def watched(case):
    try:
        with autograd_lint.debug() as watch:
            case()
    except Exception as error:
        return watch, error
    return watch, None


def without_source(case):
    text = inspect.getsource(inspect.getmodule(case))
    namespace = {"__name__": "sourceless"}
    exec(compiled(text), namespace)
    return namespace[case.__name__]


@functools.cache
def compiled(text):
    return compile(text, "<no source>", "exec")


@pytest.mark.parametrize("case", BAD)
def test_a_fault_is_diagnosed_at_the_line_to_change(case, default_device):
    line, code, words = mark_of(case)
    original = plainly(case)
    watch, error = watched(case)
    assert not watch.faults
    if default_device != "cpu" and case.__name__ in NEED_VALUES:
        assert (error, watch.findings) == (None, [])
        return
    assert [(found.code, found.line) for found in watch.findings] == [(code, line)], (
        error,
        *map(render, watch.findings),
    )
    assert words in re.sub("# finds:.*", "", render(watch.findings[0]))
    if original is None:
        assert error is None
    else:
        assert isinstance(error, AutogradError)
        assert isinstance(error, type(original))
        assert type(error.__cause__) is type(original)
        assert f"torch said: {str(original)[:30]}" in str(error)


@pytest.mark.parametrize("case", OK)
def test_a_look_alike_is_left_alone(case, default_device):
    watch, error = watched(case)
    assert (error, list(map(render, watch.findings)), watch.faults) == (None, [], [])


# The compiler itself needs the source.
@pytest.mark.parametrize("case", [case for case in BAD if not case.__module__.endswith("compiled")])
def test_an_error_is_diagnosed_without_the_source_too(case):
    original = plainly(case)
    watch, error = watched(without_source(case))
    assert not watch.faults
    if original is None:
        assert error is None
    else:
        assert isinstance(error, AutogradError)
        assert [found.code for found in watch.findings] == [WITHOUT_SOURCE.get(case.__name__, mark_of(case)[1])]
