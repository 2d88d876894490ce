"""What a file is taken to export, where its text is searched before it is parsed."""

import pytest

from autograd_lint.static import Project

OPS = """
import torch

class {name}(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2, None

scale = {name}.apply
"""


def codes(folder, package, use, name="Scale", newline="\n"):
    (folder / "pkg").mkdir()
    for file, text in (("ops.py", OPS.format(name=name)), ("__init__.py", package)):
        (folder / "pkg" / file).write_text(text, encoding="utf-8", newline=newline)
    return [found.code for found in Project().check(str(folder / "use.py"), use, frozenset({"AGL305"})).findings]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_package_with_imports_for_type_checkers_still_has_its_other_stars(tmp_path, newline):
    package = "from typing import TYPE_CHECKING\nfrom .ops import *\nif TYPE_CHECKING:\n    from .hints import *\n"
    assert codes(tmp_path, package, "from pkg import scale\nscale(1)\n", newline=newline) == ["AGL305"]


@pytest.mark.parametrize("star", ["import *", "import*", "import  *"])
def test_a_star_is_followed_however_it_is_spaced(tmp_path, star):
    assert codes(tmp_path, f"from .ops {star}\n", "from pkg import Scale\nScale.apply(1)\n") == ["AGL305"]


def test_a_name_may_end_in_a_combining_mark(tmp_path):
    name = "Scale_x\u0302"
    assert codes(tmp_path, "", f"from pkg.ops import {name}\n{name}.apply(1)\n", name) == ["AGL305"]
