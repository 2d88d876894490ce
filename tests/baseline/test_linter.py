"""The baseline under the command, flake8 and the editor."""

import json
import subprocess
from pathlib import Path

import pytest
from cli.samples import BAD, BROKEN, GOOD, UNFIXABLE, save

from autograd_lint.baseline.entries import scope_and_source
from autograd_lint.linting.documents import Document
from autograd_lint.lsp.buffers import Buffer, Buffers

SETTING = '[tool.autograd-lint]\nbaseline = "known.json"\n'
VERSION_1 = (Path(__file__).parent / "data" / "version-1.json").read_text()


def entries():
    return [(one["path"], one["code"]) for one in json.loads(Path("known.json").read_text())["findings"]]


def test_known_findings_pass_and_a_new_one_fails(command, codes):
    save("ops.py", UNFIXABLE)
    written = command("--write-baseline", "known.json")
    assert (written.status, entries()) == (0, [("ops.py", "AGL202")])
    passed = command("--baseline", "known.json")
    assert (passed.status, passed.out) == (0, "Checked 1 Function in 1 file: no new findings, 1 in the baseline.\n")
    save("more.py", UNFIXABLE)
    assert command("--baseline", "known.json").status == 1
    assert codes("--baseline", "known.json") == ["AGL202"]


def test_it_survives_moved_and_reformatted_lines_but_not_a_copy(command, findings):
    save("ops.py", UNFIXABLE)
    command("--write-baseline", "known.json")
    moved = "# A licence.\n\n" + UNFIXABLE.replace(
        "result, other = ctx.saved_tensors", "result,other=ctx.saved_tensors  # old"
    )
    save("ops.py", moved.replace("\n", "\r\n"))
    assert command("--baseline", "known.json").status == 0
    save("ops.py", UNFIXABLE.replace("Exp", "Other") + moved)
    assert [found["line"] for found in findings("--baseline", "known.json")] == [13]


def test_an_entry_passes_only_one_finding(command, codes):
    save("ops.py", UNFIXABLE)
    command("--write-baseline", "known.json")
    save("ops.py", UNFIXABLE * 2)
    assert codes("--baseline", "known.json") == ["AGL202"]


def test_the_setting_serves_from_any_folder_and_a_flag_takes_it_back(command, flake8, monkeypatch):
    save("pyproject.toml", SETTING)
    save("src/ops.py", UNFIXABLE)
    assert command("--write-baseline", "known.json").status == 0
    monkeypatch.chdir("src")
    assert command().status == flake8("--select=AGL").status == 0
    assert command("--baseline=").status == 1
    save("more.py", BAD)
    assert flake8("--select=AGL").out.startswith("./more.py:13:21: AGL204")


def test_the_editor_follows_the_file_as_it_changes(command):
    save("pyproject.toml", SETTING)
    buffers, path = Buffers(), save("ops.py", UNFIXABLE).absolute()
    buffer = buffers["ops"] = Buffer("ops", str(path), 1, Document(UNFIXABLE))
    buffers.refresh(buffer, buffers.project())
    assert [found.code for found in buffer.report.findings] == ["AGL001", "AGL202"]
    command("--write-baseline", "known.json")
    assert buffers.refresh(buffer, buffers.project())
    assert buffer.report.findings == []


def test_gone_entries_are_listed_and_dropped_only_where_they_were_looked_for(command):
    for name in "abcd":
        save(f"{name}.py", UNFIXABLE)
    command("--write-baseline", "known.json")
    save("a.py", GOOD)
    Path("b.py").unlink()
    save("c.py", BROKEN)
    result = command("--baseline", "known.json", "a.py")
    assert result.status == 0
    assert "2 entries of the baseline are gone" in result.out
    assert "  a.py: AGL202 in Exp.backward: result, other = ctx.saved_tensors\n" in result.out
    command("--write-baseline", "known.json", "--ignore=AGL001")
    assert entries() == [("c.py", "AGL202"), ("d.py", "AGL202")]
    command("--write-baseline", "known.json", "--ignore=AGL001,AGL202")
    assert len(entries()) == 2


def test_a_stored_file_of_version_1_opens_and_keeps_the_entries_of_other_engines(command):
    save("ops.py", UNFIXABLE)
    save("known.json", VERSION_1)
    assert command("--baseline", "known.json").status == command("--write-baseline", "known.json").status == 0
    assert Path("known.json").read_text() == VERSION_1
    save("ops.py", GOOD)
    command("--write-baseline", "known.json")
    assert entries() == [("ops.py", "AGL601")]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (GOOD, "is not a baseline"),
        ('{"findings": []}', "is not a baseline"),
        (VERSION_1.replace('"version": 1', '"version": 2'), "has format version 2"),
        (VERSION_1.replace("\n  {", "\n<<<<<<< HEAD\n  {"), "is damaged, perhaps by a merge"),
        (VERSION_1.replace('"ops.py"', "3"), "is damaged"),
    ],
)
def test_an_unfit_file_is_named_and_never_replaced(command, content, reason):
    save("ops.py", UNFIXABLE)
    save("known.json", content)
    for flag in ("--baseline", "--write-baseline"):
        result = command(flag, "known.json")
        assert (result.status, reason in result.err) == (2, True)
    assert Path("known.json").read_text() == content


def test_a_missing_baseline_is_an_error(command):
    save("ops.py", GOOD)
    assert "does not exist; --write-baseline makes it" in command("--baseline", "known.json").err


def test_the_changes_of_two_branches_merge(command):
    for name, files in {"base": "bdf", "ours": "abdf", "theirs": "bdef"}.items():
        command("--write-baseline", name, *(save(f"{file}.py", UNFIXABLE) for file in reversed(files)))
    subprocess.run(["git", "merge-file", "ours", "base", "theirs"], check=True)
    assert "5 in the baseline" in command("--baseline", "ours").out


def test_the_scope_of_a_line():
    lines = ["class A:", "    def f(", "        x,", "    ):", "# note", "        y = '#'  # z", "if x:", "    w"]
    assert scope_and_source(lines, 6) == ("A.f", "y = '#'")
    assert scope_and_source(lines, 8) == ("", "w")
    assert scope_and_source(lines, 9) == ("", "")


@pytest.mark.parametrize(("style", "newline"), [([], b"\n"), (["--diff3"], b"\r\n")])
def test_writing_it_again_resolves_a_conflict(command, style, newline):
    save("base.json", VERSION_1)
    for name, module in (("known.json", "y.py"), ("theirs.json", "z.py")):
        save(name, VERSION_1)
        save(module, UNFIXABLE)
        save("ops.py", UNFIXABLE)
        command("--write-baseline", name, module)
    before = entries()
    merge = subprocess.run(
        ["git", "merge-file", "-p", *style, "known.json", "base.json", "theirs.json"], capture_output=True
    )
    Path("known.json").write_bytes(merge.stdout.replace(b"\n", newline))
    result = command("--baseline", "known.json")
    assert (result.status, "has a conflict from a merge" in result.err) == (2, True)
    assert command("--write-baseline", "known.json", "y.py").status == 0
    assert entries() == [*before, ("z.py", "AGL202")]
