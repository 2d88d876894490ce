import gzip
import json
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest
from cli.samples import BAD, GOOD, commented, git, notebook, save

from autograd_lint.cli import formats, readable
from autograd_lint.findings import Edit, Finding, Location
from autograd_lint.linting.documents import Document
from autograd_lint.linting.reports import FileReport

SCHEMA = json.loads(gzip.decompress((Path(__file__).parent / "data/sarif-2.1.0-rtm.5.json.gz").read_bytes()))
PLAIN = Finding("AGL101", "too-few-gradients", "error", "ops.py", 1, 1, "too few")
FULL = replace(
    PLAIN,
    line=2,
    column=5,
    end=(2, 22),
    related=(Location("ops.py", 31, "`cap` is passed here"),),
    table=(("input", "q", "causal", "cap"), ("returns", "dq", "None", "(missing)")),
    help="add `None` for `cap`",
    fix=(Edit(2, 22, 2, 22, ", None"),),
)


def reports(finding, source="def f():\n    return (dq, None)\n"):
    return [FileReport(finding.path, [finding], 1, document=Document(source))]


def shown(*arguments):
    return readable.findings(reports(*arguments), lambda text, style: text).splitlines()


def test_readable():
    assert shown(FULL) == [
        "ops.py:2:5: AGL101 too few",
        "    2 |     return (dq, None)",
        "      |     ^^^^^^^^^^^^^^^^^",
        "      input    q   causal  cap",
        "      returns  dq  None    (missing)",
        "      ops.py:31: `cap` is passed here",
        "      help: add `None` for `cap` (--fix does this)",
        "",
    ]


@pytest.mark.parametrize(
    ("before", "offset"), [("\t\t", 8), ("名前 = ", 7), ("e\u0301 = ", 4), ("'\x1b', ", 8), ("x" * 500, 43)]
)
def test_carets_stand_under_their_code(before, offset):
    finding = replace(PLAIN, column=len(before) + 1, end=(1, len(before) + 4))
    _, code, carets, _ = shown(finding, before + "bad" + " + 1" * 100)
    assert carets == "      | " + " " * offset + "^^^"
    assert "bad" in code
    assert len(code) < 200


def test_a_long_statement_shows_its_start_and_end():
    lines = shown(replace(PLAIN, column=8, end=(42, 2)), "return (\n" + "    None,\n" * 40 + ")\n")
    assert lines[1:5] == ["    1 | return (", "      |        ^", "    2 |     None,", "      |     ^^^^^"]
    assert lines[-4:] == ["      | ...", "   42 | )", "      | ^", ""]


def test_a_wide_table_goes_on_below():
    names = [f"parameter_{number}" for number in range(20)]
    rows = shown(replace(PLAIN, table=(("input", *names), ("returns", "dx"))))[3:-1]
    assert max(map(len, rows)) <= 120
    assert [name for row in rows[::2] for name in row.split()[1:]] == names
    assert [row.split()[0] for row in rows] == ["input", "returns"] * 3


def test_json_has_the_promised_fields(command, findings):
    assert command("--format=json").out == "[]\n"
    save("pkg/ops.py", GOOD), save("pkg/use.py", "from ops import Exp\n\nExp.apply(1, 2)\n")
    (finding,) = findings()
    assert list(finding) == ["code", "name", "severity", "path", "line", "column", "message", "related"]
    assert (finding["path"], finding["related"][0]["path"]) == ("pkg/use.py", "pkg/ops.py")


def test_github():
    assert formats.RENDERERS["github"](reports(replace(FULL, path="a,b.py", message="100%"))) == (
        "::error title=AGL101 too-few-gradients,file=a%2Cb.py,line=2,endLine=2,col=5,endColumn=22"
        "::a,b.py:2:5: AGL101 100%25%0Aops.py:31: `cap` is passed here%0Ahelp: add `None` for `cap`\n"
    )
    assert "col=" not in formats.RENDERERS["github"](reports(replace(FULL, end=(3, 1))))


def test_sarif_is_valid(command):
    jsonschema.validate(json.loads(command("--format=sarif").out), SCHEMA)
    save("my ops/é.py"), save("demo.ipynb", notebook(BAD)), save("old.py", BAD.encode("utf-16"))
    save("use.py", GOOD + "Exp.apply(1, 2)\n")
    log = json.loads(command("--format=sarif").out)
    jsonschema.validate(log, SCHEMA)
    (run,) = log["runs"]
    rules = run["tool"]["driver"]["rules"]
    assert [rules[result["ruleIndex"]]["id"] for result in run["results"]] == ["AGL204", "AGL001", "AGL305", "AGL204"]
    place = run["results"][-1]["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == ("my%20ops/%C3%A9.py", 13)
    run["results"][0]["level"] = "fatal"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(log, SCHEMA)


ACTIVE = "\x1b[2J\x9b\x07\u202e##[error]"


def assert_inert(output, own_commands=0):
    assert output.replace("\n", "").isprintable()
    assert "##[" not in output
    assert sum(line.lstrip().startswith("::") for line in output.splitlines()) == own_commands


@pytest.mark.parametrize("name", ["readable", *formats.RENDERERS])
def test_every_part_of_a_finding_stays_text(name):
    text = f"::warning::{ACTIVE}\r\n::error::x"
    finding = replace(FULL, path=text, message=text, help=text, table=((text,),), related=(Location(text, 1, text),))
    source = f"\n# {ACTIVE}\n"
    output = "\n".join(shown(finding, source)) if name == "readable" else formats.RENDERERS[name](reports(finding))
    assert_inert(output, own_commands=name == "github")
    if name == "json":
        assert json.loads(output)[0]["message"] == text


def test_names_patches_and_errors_stay_text(command):
    source = commented(f"# {ACTIVE}").replace("        (result,)", '        """\n::error::x"""\n        (result,)')
    save(f"::error::{ACTIVE}\n.py", source)
    for arguments in ([], ["--diff"], [f"missing{ACTIVE}"], [f"--select={ACTIVE}"], [f"--{ACTIVE}"]):
        outcome = command(*arguments)
        assert "x1b" in outcome.out + outcome.err
        assert_inert(outcome.out + outcome.err)


def test_sarif_links_its_related_places_and_doubles_braces():
    finding = replace(FULL, message="`{0}`", help="", related=(Location("ops.py", 3, "in `d[{k}]`"),))
    (result,) = json.loads(formats.RENDERERS["sarif"](reports(finding)))["runs"][0]["results"]
    assert result["message"]["text"] == "`{{0}}`\n[in `d\\[{{k}}\\]`](1)"
    assert [(place["id"], place["message"]["text"]) for place in result["relatedLocations"]] == [(1, "in `d[{{k}}]`")]


def test_paths_for_github_start_at_the_workspace(command, monkeypatch, tmp_path):
    save("clone/pkg/ops.py"), git("init", "clone")
    monkeypatch.chdir("clone/pkg")
    assert ",file=pkg/ops.py," in command("--format=github").out
    assert '"uri": "pkg/ops.py"' in command("--format=sarif").out
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    assert ",file=clone/pkg/ops.py," in command("--format=github").out


def test_sarif_tells_the_findings_of_a_notebook_apart(command):
    save("demo.ipynb", notebook(BAD, BAD.replace("Exp", "Other")))
    results = json.loads(command("--format=sarif").out)["runs"][0]["results"]
    assert len({result["partialFingerprints"]["primaryLocationLineHash"] for result in results}) == 2
