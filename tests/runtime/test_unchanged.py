"""Each program in unchanged/ ends under `run` as it does under python: the same output, exit status and files.

A program's docstring ends with the codes that it must draw, so that a `run` which does nothing cannot pass.
"""

import ast
import re
import shutil
from pathlib import Path

import pytest
from runtime.support import python

PROGRAMS = sorted(Path(__file__).with_name("unchanged").glob("*.py"))
# The options of `run`, each compared with one plain run.
MODES = [[], ["--verify"]]


def outcome(program, folder, *launcher):
    """In the same folder each time, since programs print paths."""
    folder.mkdir()
    shutil.copy(program, folder)
    result = python("-B", *launcher, "-m", program.stem, cwd=folder)
    files = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    shutil.rmtree(folder)
    return {"status": result.returncode, "output": result.stdout, "files": files}, result.stderr


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_a_program_cannot_tell_that_it_is_watched(program, tmp_path):
    expected, errors = outcome(program, tmp_path / "work")
    assert expected["output"].endswith("done\n"), errors
    for options in MODES:
        actual, errors = outcome(program, tmp_path / "work", "-m", "autograd_lint", "run", *options)
        assert actual == expected, errors
        assert re.search("Watched [1-9]", errors)
        assert "internal fault" not in errors
        for code in re.findall(r"AGL\d+", ast.get_docstring(ast.parse(program.read_text()))):
            assert code in errors
