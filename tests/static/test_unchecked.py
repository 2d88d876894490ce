"""What was not read is not counted as checked, and a crash of ours costs only the check that crashed."""

import pytest
from fixture_files import SearchOf

from autograd_lint import static
from autograd_lint.rules import DEFAULT_CODES
from autograd_lint.static import outline
from autograd_lint.static.checks import registry

SHORT = """
import torch

class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, on: bool):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad
"""


def check(source, codes=DEFAULT_CODES, path="ops.py"):
    return static.Project(search=SearchOf()).check(str(path), source, frozenset(codes))


def crash(*arguments):
    raise KeyError("planted")


@pytest.fixture
def crashing_check(monkeypatch):
    monkeypatch.setattr(registry, "of_model", [registry.Check(("AGL405",), crash), *registry.of_model])


def test_a_registration_that_is_not_read():
    checked = check("import torch\ndef add(name, holder):\n    torch.library.register_autograd(name, holder.backward)")
    assert (checked.functions, [entry.reason for entry in checked.unchecked]) == (0, ["its backward cannot be read"])


@pytest.mark.parametrize("codes", [DEFAULT_CODES, {"AGL101"}], ids=["reported", "not selected"])
def test_a_function_past_a_limit(codes):
    checked = check(SHORT + " " * 8 + "-" * 200 + "grad\n", codes)
    assert (checked.functions, [entry.name for entry in checked.unchecked]) == (0, ["Scale"])


def test_a_crash_costs_one_check(crashing_check):
    checked = check(SHORT)
    crashed, found = checked.findings
    assert (crashed.code, found.code, checked.functions) == ("AGL002", "AGL101", 0)
    assert "not checked for AGL405: this is a bug in autograd_lint" in crashed.message


def test_a_check_that_is_not_selected_does_not_run(crashing_check):
    checked = check(SHORT, DEFAULT_CODES - {"AGL405"})
    assert ([finding.code for finding in checked.findings], checked.functions) == (["AGL101"], 1)


def test_a_crash_in_an_outline_is_not_swallowed(monkeypatch):
    monkeypatch.setattr(outline, "_outline", crash)
    with pytest.raises(KeyError):
        outline.outline_method("def backward(ctx, grad):\n    return grad\n", 1, ctx_index=0)


def test_a_decorator_of_another_library_may_add_the_nones():
    decorated = "import other\n" + SHORT.replace("    def backward", "    @other.pads\n    def backward")
    assert check(decorated).findings == []
    (finding,) = check(decorated.replace("    def forward", "    @other.pads\n    def forward")).findings
    assert (finding.code, finding.fix) == ("AGL101", ())
