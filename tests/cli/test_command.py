import os
import pty
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from cli.samples import BAD, BROKEN, GOOD, SURPLUS, notebook, python, save

from autograd_lint import __version__, static
from autograd_lint.cli import terminal
from autograd_lint.linting import documents
from autograd_lint.rules import RULES


@pytest.mark.parametrize(
    ("source", "flags", "status"),
    [(GOOD, [], 0), (BAD, [], 1), (BROKEN, [], 1), (SURPLUS, ["--select=AGL9"], 1), (BAD, ["--exit-zero"], 0)],
)
def test_exit_status(command, source, flags, status):
    save("ops.py", source)
    assert command(*flags).status == status


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["ops.py", "missing.py", "--exit-zero"], "missing.py"),
        (["--frmat=json"], "--frmat"),
        (["--format=xml"], "xml"),
        (["--select=AGL999"], "AGL999"),
        (["--stdin-filename=a.py", "ops.py"], "--stdin-filename"),
        (["--fix", "-", "ops.py"], "--fix"),
        (["--diff", "--format=json"], "--diff"),
        (["explain", "saved-not-unpackd"], "did you mean `saved-not-unpacked`"),
    ],
)
def test_a_wrong_call_names_its_cause(command, arguments, named):
    save("ops.py")
    outcome = command(*arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert named in outcome.err


def test_version(command):
    assert command("--version")[:2] == (0, f"autograd-lint {__version__}\n".encode())


def test_flags_and_paths_mix(flagged):
    save("a.py"), save("b.py"), save("-c.py")
    assert flagged("a.py", "--ignore=AGL1", "b.py", "--", "-c.py") == ["-c.py", "a.py", "b.py"]


def test_the_summary_counts_what_was_checked(command):
    assert command().out == "Checked 0 Functions in 0 files: no Function was found.\n"
    save("good.py", GOOD)
    assert command().out == "Checked 1 Function in 1 file: no findings.\n"
    save("bad.py"), save("plain.py", "x = 1\n")
    summary = "Checked 2 Functions in 2 of 3 files: 1 error, 1 fixable.\n"
    assert command().out.endswith("\n\n" + summary)
    assert command("--format=json").err == summary


def test_explain_lists_and_explains(command):
    assert [line.split()[:2] for line in command("explain").out.splitlines()] == [
        [rule.code, rule.name] for rule in RULES.values()
    ]
    by_code = command("explain", "agl201")
    assert by_code.out.startswith("AGL201 saved-not-unpacked\n")
    assert by_code == command("explain", "saved-not-unpacked")
    assert {line[:4] for line in command("explain", "AGL9").out.splitlines()} == {"AGL9"}


def test_standard_input_stands_for_the_named_file(findings):
    save("pkg/ops.py", GOOD)
    assert [finding["path"] for finding in findings("-", stdin=BAD)] == ["stdin"]
    assert [finding["path"] for finding in findings("--stdin-filename=pkg/ops.py", "-", stdin=BAD)] == ["pkg/ops.py"]
    save("pkg/setup.cfg", "[autograd-lint]\nper-file-ignores = ops.py:AGL204\n")
    assert findings("--stdin-filename=pkg/ops.py", stdin=BAD) == []


ACCENTED = BAD.replace("result", "résultat")


@pytest.mark.parametrize(
    "data",
    [
        ACCENTED.encode("utf-8-sig"),
        ACCENTED.replace("\n", "\r\n").encode(),
        ACCENTED.replace("\n", "\r").encode(),
        ACCENTED.rstrip().encode(),
        ACCENTED.replace("import torch\n\n", "# coding: latin-1\nimport torch\n").encode("latin-1"),
        ACCENTED.replace("import torch\n\n", "import torch  # \u2028\n\f\n").encode(),
    ],
    ids=["bom", "crlf", "cr", "no final newline", "coding line", "form feed"],
)
def test_a_file_as_people_save_it(command, data):
    path = save("my ops/modèle.py", ACCENTED)
    clean = command()
    assert "AGL204" in clean.out
    save(path, data)
    assert command() == clean


def test_tabs_change_only_the_column(findings):
    (clean,) = findings(save("ops.py"))
    assert findings(save("ops.py", BAD.replace("    ", "\t"))) == [{**clean, "column": clean["column"] - 6}]


@pytest.mark.parametrize(
    ("data", "line", "cause"),
    [
        (ACCENTED.encode("latin-1"), 7, "byte 0xe9 is not utf-8"),
        (BAD.encode("utf-16"), 1, "save the file as UTF-8"),
        (b"# coding: klingon\n" + BAD.encode(), 1, "klingon"),
        (b"# coding: hex\n" + BAD.encode(), 1, "hex"),
        (BROKEN.encode(), 7, "never closed"),
    ],
)
def test_an_unreadable_file_costs_no_other_finding(findings, data, line, cause):
    save("a.py", data), save("b.py")
    unreadable, other = findings()
    assert (unreadable["code"], unreadable["line"], other["code"]) == ("AGL001", line, "AGL204")
    assert cause in unreadable["message"]


def test_files_without_autograd_code_are_not_judged(codes):
    save("binary.py", b"\xff\x00\xe9"), save("old.py", "print 'hello'\n"), save("empty.py", "")
    assert codes() == []


def test_a_file_that_cannot_be_opened_is_reported(findings, codes, monkeypatch):
    Path("gone.py").symlink_to("nowhere")
    assert "No such file" in findings()[0]["message"]
    assert codes("--ignore=AGL001") == []
    monkeypatch.setattr(documents, "MOST_BYTES", 10)
    assert "larger than the limit" in findings(save("big.py"))[0]["message"]


def test_overlong_code_is_refused_and_other_overlong_files_are_passed_over(findings, monkeypatch):
    monkeypatch.setattr(documents, "MOST_CHARACTERS", len(BAD))
    save("a.py", BAD + "\n"), save("b.ipynb", notebook(BAD, "x")), save("data.py", "x = 1\n" * len(BAD))
    save("c.ipynb", notebook(BAD, ("markdown", BAD)))
    found = [(finding["path"], "longer than the limit" in finding["message"]) for finding in findings()]
    assert found == [("a.py", True), ("b.ipynb", True), ("c.ipynb", False)]


def test_linting_never_runs_the_projects_code():
    for module in ("json", "argparse", "libcst", "torch"):
        save(f"{module}.py", "open('ran', 'w')")
    save("ops.py")
    assert b"AGL204" in python("-m", "autograd_lint", "--format=json").stdout
    assert not Path("ran").exists()


def test_a_closed_pipe_is_no_error():
    save("ops.py")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "autograd_lint"], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


def test_an_output_that_cannot_spell_a_name_gets_escapes():
    save("名.py")
    done = python("-m", "autograd_lint", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert (done.stdout[:10], done.stderr) == (rb"\u540d.py:", b"")


def test_ctrl_c_leaves_no_traceback(command, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    save("ops.py")
    monkeypatch.setattr(static.Project, "check", interrupt)
    assert command() == (130, b"", "")


@pytest.fixture
def on_terminal(command, monkeypatch):
    """What a run sends to a terminal that stands for one of its streams."""

    def run(stream):
        screen, line = pty.openpty()
        with open(line, "w") as file, monkeypatch.context() as patch:
            patch.setattr(sys, stream, file)
            command()
            print("end", file=file, flush=True)
            shown = b""
            while not shown.endswith(b"end\r\n"):
                shown += os.read(screen, 4096)
        os.close(screen)
        return shown.decode().removesuffix("end\r\n")

    save("ops.py")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    return run


def test_colour_only_on_a_terminal(command, on_terminal, monkeypatch):
    assert "\x1b" not in command().out
    assert "\x1b[1;31mAGL204" in on_terminal("stdout")
    monkeypatch.setenv("NO_COLOR", "1")
    assert on_terminal("stdout").replace("\r\n", "\n") == command().out


def test_progress_only_on_a_terminal_once_the_run_is_long(command, on_terminal, monkeypatch):
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 1000)
    assert on_terminal("stderr") == ""
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 0)
    assert on_terminal("stderr") == "\rChecking file 1 of 1\r" + " " * 20 + "\r"
    assert command().err == ""


def test_a_file_whose_name_starts_with_a_dash_needs_no_separator(command, flagged):
    save("-x.py"), save("-old/a.py"), save("--fix")
    assert flagged("--force-exclude", "-x.py", "-old/a.py") == ["-old/a.py", "-x.py"]
    assert "1 fixed" in command("--fix", "-x.py").out


@pytest.mark.parametrize(
    ("name", "content", "flags", "omission"),
    [
        ("a.py", BROKEN, ["--ignore=AGL001"], "1 file that could not be read"),
        ("a.py", BAD.encode("utf-16"), ["--ignore=AGL001"], "1 file that could not be read"),
        ("a.py", "# flake8: noqa\n" + BAD, [], "1 file with every rule silenced"),
        ("a.py", "# flake8: noqa: AGL\n" + BAD, [], "1 file with every rule silenced"),
        ("a.py", BAD, ["--per-file-ignores=a.py:AGL"], "1 file with every rule silenced"),
        ("old/a.py", BAD, ["--exclude=old"], "1 path that the settings exclude"),
        ("a.ipynb", notebook(BAD, language="julia"), [], "1 notebook in another language"),
    ],
    ids=range(7),
)
def test_what_was_not_checked_is_counted_as_such(command, name, content, flags, omission):
    save("good.py", GOOD), save(name, content)
    assert command(*flags).out == f"Checked 1 Function in 1 file: no findings. Not checked: {omission}.\n"


@pytest.mark.parametrize("arguments", [["--exit-zero"], ["--help"]])
def test_output_that_is_cut_short_is_a_failure(arguments):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    save("ops.py")
    with open("log", "wb") as log:
        command = [sys.executable, "-uBm", "autograd_lint", *arguments]
        assert subprocess.run(command, stdout=log, stderr=log, preexec_fn=limit).returncode == 2


def test_a_crash_is_shown_as_ours(command, monkeypatch):
    save("ops.py")
    monkeypatch.setattr(static.Project, "check", lambda *arguments: 1 / 0)
    outcome = command("--exit-zero")
    assert (outcome.status, "a bug in autograd-lint" in outcome.err) == (2, True)


def test_a_function_that_was_not_analysed_is_not_counted_as_checked(command):
    save("ops.py", GOOD.replace("x.exp()", "x" + " + x" * 200))
    summary = command("--ignore=AGL002").out
    assert summary.startswith("Checked 0 Functions in 1 file: no findings.")
    assert summary.endswith(" Not checked: 1 Function that could not be analysed in full.\n")
