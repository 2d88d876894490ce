"""No repair changes what other code gets from a backward, whichever files are being checked."""

import pytest
from cli.samples import BAD, GOOD, git, notebook, save

from autograd_lint.linting import workspace

REUSES = {
    "call": "from lib.ops import Exp\nExp.backward(ctx, grad)",
    "subclass": "from lib.ops import Exp\nclass Other(Exp): ...",
    "attribute": "from lib import ops\nclass Layer:\n    def __init__(self):\n        self.op = ops.Exp",
    "getattr of the class": "from lib.ops import Exp\ngetattr(Exp, 'back' + 'ward')(ctx, grad)",
    "getattr of the module": "import lib.ops\ngetattr(lib.ops, 'Exp').backward(ctx, grad)",
    "argument": "from lib.ops import *\nrun(Exp)",
    "other name": "from lib import Renamed\nRenamed.backward(ctx, grad)",
    "hidden search path": "from ops import Exp\nExp.backward(ctx, grad)",
    "computed name": "from lib import ops\ngetattr(ops, name).backward(ctx, grad)",
    "classes of the package": "import lib\nfor op in vars(lib).values():\n    op.backward(ctx, grad)",
    "owner of apply": "from lib.ops import Exp\nExp.apply.__self__.backward(ctx, grad)",
    "import path": "resolve_name('lib.ops:Exp.backward')(ctx, grad)",
    "graph node": "y.grad_fn.apply(grad)",
    "unreadable": "from lib.ops import Exp\ndef (",
}
HARMLESS = {
    "apply": "from lib import Renamed\nfrom lib.ops import Exp\nexp = Exp.apply\nRenamed.apply(x).backward()",
    "namesake": "class Exp: ...\nExp.backward(ctx, grad)",
    "torch": "from torch.distributions import Exp\nrun(Exp)",
    "a tensor's backward": "import lib.ops\nlib.ops.exp(x).backward(ones(2, 3))\nprint(y.grad_fn)",
    "unrelated backward": "optimizer.backward(loss, grad)",
    "namesake beside an unknown backward": "class Exp: ...\nop.backward(ctx, grad)",
    "prose": "# Exp.backward(ctx, grad)\n__all__ = ['Exp']",
}


@pytest.fixture
def ops():
    save("lib/__init__.py", "from .ops import Exp as Renamed\n")
    return save("lib/ops.py")


@pytest.mark.parametrize("paths", [["lib/ops.py"], ["."]], ids=["one file", "all"])
@pytest.mark.parametrize("use", [*REUSES, *HARMLESS])
def test_the_whole_project_is_consulted(command, ops, use, paths):
    save("scripts/train.py", (REUSES | HARMLESS)[use])
    command("--fix", *paths)
    assert ops.read_text() == (BAD if use in REUSES else GOOD)


def test_a_class_that_its_own_file_hands_on_is_not_repaired(command):
    source = BAD + "\nOPERATIONS = {'exp': Exp}\n"
    ops = save("ops.py", source)
    command("--fix")
    assert ops.read_text() == source


@pytest.mark.parametrize(("use", "is_repaired"), [("from ops import backward", False), ("ops.op(x).backward()", True)])
def test_the_backward_of_an_operator_may_be_imported_too(command, use, is_repaired):
    source = (
        "import torch\ndef backward(ctx, grad):\n    return grad * ctx.saved_tensors()[0]\n"
        "torch.library.register_autograd('lib::op', backward, setup_context=setup)\n"
    )
    ops = save("ops.py", source)
    save("tests/use.py", f"import ops\n{use}\n" + ("" if is_repaired else "backward(ctx, grad)\n"))
    command("--fix", "ops.py")
    assert (ops.read_text() != source) == is_repaired


@pytest.mark.parametrize("searches", [100, 0], ids=["searched", "indexed"])
def test_excluded_files_and_notebooks_are_callers_too(command, ops, searches, monkeypatch):
    monkeypatch.setattr(workspace, "_MOST_SEARCHES", searches)
    save("old/demo.ipynb", notebook(REUSES["call"]))
    command("--fix", "--exclude=old")
    assert ops.read_text() == BAD


def test_the_repository_is_searched_from_any_working_folder(command, ops, monkeypatch):
    git("init"), save("train.py", REUSES["call"])
    ops = ops.resolve()
    monkeypatch.chdir("lib")
    command("--fix", "ops.py")
    assert ops.read_text() == BAD


def test_a_cached_repair_is_withdrawn_when_a_caller_appears(command, ops):
    assert "1 fixable" in command("lib/ops.py").out
    save("train.py", REUSES["call"])
    command("--fix", "lib/ops.py")
    assert ops.read_text() == BAD


def test_a_project_that_is_too_large_to_search_gets_no_repairs(command, ops, monkeypatch):
    monkeypatch.setattr(workspace, "_MOST_ENTRIES", 2)
    command("--fix", "lib/ops.py")
    assert ops.read_text() == BAD
