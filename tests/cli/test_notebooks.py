import json

import pytest
from cli.samples import BAD, BROKEN, GOOD, commented, notebook, save

from autograd_lint.cli import notebooks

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
        "%%time",
        "%%capture output",
        "await ready()",
    ],
)
def test_magics_are_tolerated(findings, magic):
    save("demo.ipynb", notebook(f"{magic}\n{BAD}"))
    assert [(finding["code"], finding["line"]) for finding in findings()] == [("AGL204", 14 + magic.count("\n"))]


@pytest.mark.parametrize(("cell", "column"), [("%time y = Exp.apply(1, 2)", 11), ("  y = Exp.apply(1, 2)", 7)])
def test_timed_and_indented_code_is_checked(findings, cell, column):
    save("demo.ipynb", notebook(GOOD, cell))
    assert [(finding["code"], finding["cell"], finding["column"]) for finding in findings()] == [("AGL305", 2, column)]


@pytest.mark.parametrize(("magics", "code"), [(3, "AGL204"), (5, "AGL001")])
def test_a_cell_of_endless_magics_is_reported(codes, monkeypatch, magics, code):
    monkeypatch.setattr(notebooks, "_MOST_MAGICS", 3)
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
        (notebook(("Code", BAD)), "cell 1 has the unknown type"),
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
        lambda *cells: notebook(*cells).replace("<", "\\u003c"),
    ],
)
def test_a_fix_changes_nothing_else_in_a_notebook(command, write):
    def cells(source):
        return ("markdown", BAD), "%load_ext é\n1 < 2", f"%time 1 < 2\n{source}".replace("result", "é").rstrip()

    path = save("demo.ipynb", write(*cells(BAD)))
    assert command("--fix").status == 0
    assert path.read_bytes() == save("expected", write(*cells(GOOD))).read_bytes()
