import ast
import json

import pytest
from cli.samples import BAD, BROKEN, GOOD, commented, notebook, save
from hypothesis import given, settings
from hypothesis import strategies as st
from IPython.core.inputtransformer2 import TransformerManager

from autograd_lint.findings import Edit
from autograd_lint.linting import ipython, notebooks

IMPORT, _, CLASS = BAD.partition("\n\n\n")


def test_findings_go_by_cell_and_line(command, findings):
    save("demo.ipynb", notebook(("markdown", "# Title"), IMPORT, "", CLASS, "x = 1\nExp.apply(x, 2)"))
    inside, call = findings()
    assert (inside["cell"], inside["line"], inside["column"]) == (4, 10, 21)
    assert (call["cell"], call["line"], call["related"][0]["cell"]) == (5, 2, 4)
    output = command().out
    assert output.startswith("demo.ipynb:cell 4:10:21: AGL204")
    assert "   10 |         (result,) = ctx.saved_tensors()\n" in output
    assert "file=demo.ipynb::demo.ipynb:cell 4:10:21" in command("--format=github").out


@pytest.mark.parametrize(
    "magic",
    [
        "%matplotlib inline",
        "!echo don't (",
        "!pip install \\\n    torch \\\n    numpy",
        "files = !ls\nseconds, _ = %timeit -o f()",
        "for name in names:\n    !rm {name}",
        "torch.exp?\n??torch.exp",
        "pip install torch",
        "x = (5\n% 2)\ntext = '''\n!not a command'''",
        "d['k'] = %env X\nd[f(a=1)].b = !ls",
        "x[0].shape?\ntorch.*norm*?",
        "%%time",
        "%%capture output",
        "await ready()",
    ],
)
def test_magics_are_tolerated(findings, magic):
    if not magic.startswith("pip"):
        # IPython is the oracle. It decides on a bare `pip` only as it runs the line.
        python = TransformerManager().transform_cell(f"{magic}\n{BAD}")
        compile(python, "cell", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    save("demo.ipynb", notebook(f"{magic}\n{BAD}"))
    assert [(finding["code"], finding["line"]) for finding in findings()] == [("AGL204", 14 + magic.count("\n"))]


@pytest.mark.parametrize(("cell", "column"), [("%time y = Exp.apply(1, 2)", 11), ("  y = Exp.apply(1, 2)", 7)])
def test_timed_and_indented_code_is_checked(findings, cell, column):
    save("demo.ipynb", notebook(GOOD, cell))
    assert [(finding["code"], finding["cell"], finding["column"]) for finding in findings()] == [("AGL305", 2, column)]


@pytest.mark.parametrize(("magics", "code"), [(3, "AGL204"), (5, "AGL001")])
def test_a_cell_of_endless_magics_is_reported(codes, monkeypatch, magics, code):
    monkeypatch.setattr(ipython, "_MOST_MAGICS", 3)
    save("demo.ipynb", notebook("!ls\n" * magics + BAD))
    assert codes() == [code]


def test_only_python_is_checked(codes):
    save("a.ipynb", notebook(("markdown", BAD), ("raw", BAD), f"%%bash\n{BAD}", f"%%writefile ops.py\n{BAD}"))
    save("b.ipynb", notebook(BROKEN, language="julia"))
    save("c.ipynb", notebook(commented("# noqa: AGL204")))
    assert codes() == []


def test_a_broken_cell_costs_no_other_finding(findings):
    save("demo.ipynb", notebook("an unfinished thought (", BROKEN, BAD))
    assert [(f["code"], f["cell"], f["line"]) for f in findings()] == [("AGL001", 2, 7), ("AGL204", 3, 13)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (notebook(BAD)[:-20], "not valid JSON"),
        (json.dumps({"worksheets": [BAD]}), "format 4"),
        (json.dumps({"cells": [BAD]}), "format 4"),
        (json.dumps([BAD]), "format 4"),
    ],
)
def test_a_damaged_notebook_is_reported(findings, content, cause):
    save("demo.ipynb", content)
    (finding,) = findings()
    assert finding["code"] == "AGL001"
    assert cause in finding["message"]


def with_outputs_and_plain_sources(*cells):
    content = json.loads(notebook(*cells))
    for cell in content["cells"]:
        cell.update(source="".join(cell["source"]), metadata={"source": "elsewhere"}, outputs=[{"text": BAD}])
    return json.dumps(content)


@pytest.mark.parametrize(
    "write",
    [
        notebook,
        with_outputs_and_plain_sources,
        lambda *cells: notebook(*cells, indent=None, separators=(",", ":"), ensure_ascii=True),
        lambda *cells: notebook(*cells, indent="\t").replace("\n", "\r\n").encode("utf-8-sig"),
        lambda *cells: notebook(*cells).replace(':\\n",\n', ':\\n",\r\n'),
        lambda *cells: notebook(*cells).replace("<", "\\u003c"),
    ],
)
def test_a_fix_changes_nothing_else_in_a_notebook(command, write):
    def cells(source):
        return ("markdown", BAD), "%load_ext é\n1 < 2", f"%time 1 < 2\n{source}".replace("result", "é").rstrip()

    path = save("demo.ipynb", write(*cells(BAD)))
    assert command("--fix").status == 0
    assert path.read_bytes() == save("expected", write(*cells(GOOD))).read_bytes()


@pytest.mark.parametrize(("first", "other"), [(">>> ", "... "), ("In [12]: ", "    ...: ")])
def test_pasted_prompts_are_passed_over(findings, first, other):
    cell = first + CLASS.rstrip().replace("\n", "\n" + other)
    assert ast.dump(ast.parse(TransformerManager().transform_cell(cell))) == ast.dump(ast.parse(CLASS))
    save("demo.ipynb", notebook(IMPORT, cell))
    assert [(f["code"], f["line"], f["column"]) for f in findings()] == [("AGL204", 10, 21 + len(other))]


def test_a_python_kernel_of_another_name_is_checked(codes):
    save("demo.ipynb", notebook(BAD, language="pyspark"))
    assert codes() == ["AGL204"]


def test_cells_that_were_passed_over_are_counted(command):
    save("demo.ipynb", notebook(("widget", "?"), f"%%writefile ops.py\n{BAD}", "%%bash\nls", BAD))
    assert command().out.endswith("1 error, 1 fixable. Not checked: 2 cells that could not be read as Python.\n")


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.integers(0, 2), st.integers(0, 2), st.sampled_from(["", "x", 'é"\ny', "\n"]), st.booleans())
def test_an_edit_gives_the_notebook_that_jupyter_would_save(first, span, text, ascii_only):
    lines = ['a = "😀"\n', "b = '\\\\'\n", "c = 1\n", "d = 2\n", "e = 3"]
    expected = "".join(lines[:first]) + text + "".join(lines[first + span :])
    document = notebooks.Notebook(notebook("".join(lines), ensure_ascii=ascii_only).encode())
    edited = document.edited([Edit(first + 2, 1, first + span + 2, 1, text)])
    assert edited.decode() == notebook(expected, ensure_ascii=ascii_only)


def test_the_suffix_may_be_in_capitals(codes):
    save("DEMO.IPYNB", notebook(BAD))
    assert codes() == ["AGL204"]


def test_a_new_leaf_on_the_last_line_of_a_cell_is_seen(findings):
    save(
        "demo.ipynb", notebook("import torch\nx = torch.ones(3, requires_grad=True) * 2", "x.sum().backward()\nx.grad")
    )
    assert [finding["code"] for finding in findings()] == ["AGL506"]
