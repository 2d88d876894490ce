"""How the files of a project are found and read for the check of one of them."""

import subprocess
import sys

import pytest

from autograd_lint import static
from autograd_lint.rules import DEFAULT_CODES
from autograd_lint.static.source import loader
from autograd_lint.static.source.modules import SourceFile
from autograd_lint.static.source.scopes import Scope

SCALE = """
import torch

class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        return x * factor

    @staticmethod
    def backward(ctx, grad):
        return grad, None

scale = Scale.apply
"""
CALL = "\ndef use(x):\n    return {}.apply(x)\n"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


def check(path, project=None, text=None):
    return (project or static.Project()).check(str(path), text or path.read_text("utf-8"), DEFAULT_CODES).findings


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ("from lib.ops import Scale", "Scale"),
        ("from lib.ops import Scale as Renamed", "Renamed"),
        ("from lib import Scale", "Scale"),
        ("from lib.everything import *", "Scale"),
        ("import lib.ops", "lib.ops.Scale"),
        ("from lib import ops as kernels", "kernels.Scale"),
        ("from ..ops import Scale", "Scale"),
        ("try:\n    from lib.ops import Scale\nexcept ImportError:\n    Scale = None", "Scale"),
    ],
)
def test_a_call_is_matched_with_a_function_of_another_file(tmp_path, header, name):
    files = {
        "src/lib/__init__.py": "from .ops import Scale\n",
        "src/lib/ops.py": SCALE,
        "src/lib/everything.py": "from .ops import *\n",
        "src/lib/nn/__init__.py": "",
        "src/lib/nn/layer.py": header + CALL.format(name),
    }
    write(tmp_path, files)
    (finding,) = check(tmp_path / "src/lib/nn/layer.py")
    assert finding.code == "AGL305"
    assert [(place.path, place.line) for place in finding.related] == [(str(tmp_path / "src/lib/ops.py"), 6)]


@pytest.mark.parametrize("other", ["from main import Scale\n", "class Scale(Function:\n", "\0"], ids=repr)
def test_a_circular_or_broken_import_costs_no_finding(tmp_path, other):
    main = "from other import Scale as Other\n" + SCALE + CALL.format("Other") + CALL.format("Scale")
    write(tmp_path, {"other.py": other, "main.py": main})
    found = check(tmp_path / "main.py")
    assert {finding.code for finding in found} == {"AGL305"}
    assert found[-1].line == main.count("\n")


def test_unsaved_text_neither_yields_to_the_file_nor_stands_in_for_it(tmp_path):
    write(tmp_path, {"ops.py": SCALE, "main.py": "from ops import Scale" + CALL.format("Scale")})
    project, unsaved = static.Project(), SCALE.replace("x, factor):", "x, factor, shift):")
    assert [finding.code for finding in check(tmp_path / "ops.py", project, unsaved)] == ["AGL101"]
    (finding,) = check(tmp_path / "main.py", project)
    assert "forward takes 2" in finding.message


def test_findings_do_not_depend_on_which_trees_are_still_in_memory(tmp_path, monkeypatch):
    write(
        tmp_path, {"ops.py": SCALE} | {f"use{n}.py": "from ops import Scale" + CALL.format("Scale") for n in range(4)}
    )
    paths = sorted(tmp_path.glob("*.py")) * 2
    alone = [check(path) for path in paths]
    monkeypatch.setattr(loader, "_TREES_KEPT", 1)
    project = static.Project()
    assert [check(path, project) for path in paths] == alone
    assert sum(map(len, alone)) == 8


def test_columns_count_characters(tmp_path):
    (finding,) = check(tmp_path / "ops.py", text=SCALE + "größe = '語'; Scale.apply(größe)\n")
    assert (finding.column, finding.end[1]) == (14, 32)


def test_neither_torch_nor_the_checked_code_is_imported(tmp_path):
    trap = "open('ran', 'w')\n"
    write(tmp_path, {"ops.py": trap + SCALE, "main.py": trap + "from ops import Scale" + CALL.format("Scale")})
    script = "import sys; from autograd_lint import cli; print(cli.main(['main.py']), 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "1 False"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ("from lib.ops import scale", "scale"),
        ("from lib import resized as op", "op"),
        ("from lib import ops", "ops.scale"),
        ("import lib", "lib.resized"),
        ("from lib.ops import *", "scale"),
    ],
)
def test_an_imported_alias_is_the_only_sign(tmp_path, header, name):
    files = {"lib/__init__.py": "from .ops import scale as resized\n", "lib/ops.py": SCALE}
    write(tmp_path, files | {"main.py": f"{header}\n\ndef use(x):\n    return {name}(x)\n"})
    assert [finding.code for finding in check(tmp_path / "main.py")] == ["AGL305"]


def test_an_import_that_may_mean_either_of_two_files_is_not_guessed(tmp_path):
    files = {"ops.py": SCALE.replace("x, factor):", "x, factor=2):"), "sub/ops.py": SCALE}
    write(tmp_path, files | {"sub/main.py": "from ops import Scale" + CALL.format("Scale")})
    assert check(tmp_path / "sub/main.py") == []
    (tmp_path / "ops.py").unlink()
    assert [finding.code for finding in check(tmp_path / "sub/main.py")] == ["AGL305"]


def test_an_inherited_fault_is_reported_at_its_base_alone(tmp_path):
    child = "import torch.autograd.function\nfrom ops import Scale\nclass Child(Scale): ...\n"
    write(tmp_path, {"ops.py": SCALE.replace("grad, None", "grad"), "child.py": child})
    assert [finding.code for finding in check(tmp_path / "ops.py")] == ["AGL101"]
    assert check(tmp_path / "child.py") == []


def test_calls_that_show_the_same_fault_draw_one_finding(tmp_path):
    ops = SCALE.replace("x, factor):", "x, factor=2):").replace("grad, None", "grad")
    write(tmp_path, {"ops.py": ops, "main.py": "from ops import Scale\nScale.apply(x, 3)\nScale.apply(x, 4)\n"})
    assert [(finding.code, finding.line) for finding in check(tmp_path / "main.py")] == [("AGL101", 2)]


def test_a_name_is_found_alike_by_search_and_by_index(tmp_path):
    text = "".join(f"@wrap(f{n - 1})\ndef f{n}(): return (\n    g{n})\nk{n} = 1; f{n}()\n" for n in range(150))
    module = SourceFile(tmp_path / "a.py", text)
    root = Scope(module.parse(), module, None)
    for n in range(149):
        assert sorted(node.lineno for _, node in root.uses(f"f{n}")) == [4 * n + 4, 4 * n + 5]
        assert [(scope.name, node.lineno) for scope, node in root.uses(f"g{n}")] == [(f"f{n}", 4 * n + 3)]
