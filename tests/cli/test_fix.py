import ast
import errno
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from cli.samples import BAD, FIXTURES, GOOD, UNFIXABLE, commented, python, save
from hypothesis import given, settings
from hypothesis import strategies as st

from autograd_lint import static
from autograd_lint.findings import Edit, Finding
from autograd_lint.linting import repairs
from autograd_lint.linting.documents import decode

SAVINGS = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed": lambda text: text.replace(":\n", ":\r\n").encode(),
    "tabs and no final newline": lambda text: text.replace("    ", "\t").rstrip().encode(),
    "latin-1": lambda text: f"# coding: latin-1\n\f\n{text}".replace("result", "é").encode("latin-1"),
    "wide": lambda text: text.replace("result", "結果").replace("torch\n", "torch  # \u2028 \n").encode(),
}


@pytest.mark.parametrize("saving", SAVINGS.values(), ids=SAVINGS)
def test_a_fix_changes_only_its_span(command, saving):
    path = save("ops.py", saving(BAD))
    assert command("--fix")[:2] == (0, b"Checked 1 Function in 1 file: 1 fixed, no findings left.\n")
    assert path.read_bytes() == saving(GOOD)
    fixed = path.stat()
    assert command("--fix").status == 0
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (fixed.st_ino, fixed.st_mtime_ns)


def test_permissions_and_links_survive(command):
    real = save("store/real.txt")
    real.chmod(0o751)
    os.utime(real, (0, 0))
    Path("ops.py").symlink_to(real)
    command("--fix")
    assert Path("ops.py").is_symlink()
    assert (real.read_text(), real.stat().st_mode & 0o777, os.listdir("store")) == (GOOD, 0o751, ["real.txt"])
    assert real.stat().st_mtime > 0


def test_suppressed_findings_are_not_fixed(command):
    silenced, ignored = save("a.py", commented("# noqa: AGL204")), save("b.py")
    assert command("--fix", "--per-file-ignores=b.py:AGL204").status == 0
    assert (silenced.read_text(), ignored.read_text()) == (commented("# noqa: AGL204"), BAD)


def test_what_is_left_is_reported(command):
    save("a.py"), save("b.py", UNFIXABLE)
    outcome = command("--fix")
    assert (outcome.status, outcome.out[:5]) == (1, "b.py:")
    assert outcome.out.endswith(": 1 fixed, 1 error.\n")


@pytest.mark.skipif(not shutil.which("patch"), reason="patch is the oracle")
@pytest.mark.parametrize("saving", sorted(SAVINGS.keys() - {"cr"}))
def test_diff_changes_nothing_and_applies(command, saving):
    path = save("my ops/a.py", SAVINGS[saving](BAD))
    outcome = command("--diff")
    assert (outcome.status, path.read_bytes()) == (1, SAVINGS[saving](BAD))
    subprocess.run(["patch", "-p0", "--binary", "--quiet"], input=outcome.raw, check=True)
    assert path.read_bytes() == SAVINGS[saving](GOOD)
    assert command("--diff")[:2] == (0, b"")


@pytest.mark.parametrize(("source", "expected", "status"), [(BAD, GOOD, 0), (UNFIXABLE, UNFIXABLE, 1), ("x", "x", 0)])
def test_standard_input_comes_back_on_standard_output(command, source, expected, status):
    on_disk = save("ops.py")
    outcome = command("--fix", "--stdin-filename=ops.py", "-", stdin=SAVINGS["crlf"](source))
    assert (outcome.status, outcome.raw, on_disk.read_text()) == (status, SAVINGS["crlf"](expected), BAD)


@pytest.mark.parametrize(
    ("failure", "status", "cause"),
    [
        (OSError(errno.ENOSPC, "No space left"), 2, "No space left\n"),
        (MemoryError, 2, "there is not enough memory\n"),
        (KeyboardInterrupt, 130, ""),
    ],
)
def test_a_failed_write_loses_nothing(command, monkeypatch, failure, status, cause):
    def fail(descriptor):
        raise failure

    path = save("ops.py")
    monkeypatch.setattr(os, "fsync", fail)
    outcome = command("--fix", "--exit-zero", "--no-cache")
    assert (outcome.status, path.read_text(), os.listdir()) == (status, BAD, ["ops.py"])
    assert outcome.err.removeprefix("autograd-lint: error: ops.py was not fixed: ") == cause


def test_a_file_saved_meanwhile_is_not_overwritten(command, monkeypatch):
    path = save("ops.py")
    monkeypatch.setattr(os, "fsync", lambda descriptor: save(path, "newer"))
    assert "changed while" in command("--fix").err
    assert path.read_text() == "newer"


def test_a_read_only_file_is_left_alone(command):
    path = save("ops.py")
    path.chmod(0o444)
    assert "read-only" in command("--fix").err
    assert path.read_text() == BAD


@pytest.mark.parametrize(("text", "cause"), [("(", "would not parse"), (" ", "do not settle")])
def test_a_faulty_fix_is_never_written(command, monkeypatch, text, cause):
    finding = Finding("AGL204", "saved-called", "error", "ops.py", 1, 1, "", fix=(Edit(1, 13, 1, 13, text),))
    monkeypatch.setattr(static.Project, "check", lambda *arguments: static.FileResult([finding], 1))
    path = save("ops.py")
    assert cause in command("--fix").err
    assert path.read_text() == BAD


def test_overlapping_fixes_wait_for_the_next_round():
    first, overlapping = (Edit(1, 1, 1, 5, "a"), Edit(3, 1, 3, 1, "b")), (Edit(2, 1, 2, 2, ""), Edit(1, 4, 1, 8, "c"))
    same_place, apart = (Edit(3, 1, 3, 1, "d"),), (Edit(2, 1, 2, 2, "e"),)
    assert repairs.compatible([first, overlapping, same_place, apart]) == [first, apart]


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(st.sampled_from(["\n", "\r\n", "\r"]), min_size=3, max_size=3), st.integers(1, 4))
def test_a_new_line_ends_as_its_neighbour_does(endings, line):
    lines = [f"é{number}{ending}" for number, ending in enumerate([*endings, ""])]
    edited = decode("".join(lines).encode()).edited([Edit(line, 2, line, 2, "\nx")])
    lines[line - 1] = lines[line - 1].replace("é", f"é{endings[min(line, 3) - 1]}x")
    assert edited.decode() == "".join(lines)


def test_fixes_of_all_fixtures_parse_and_converge(command):
    shutil.copytree(FIXTURES, "copy")
    first = command("--fix", "--extend-select=AGL9")
    assert (first.err, " fixed" in first.out.splitlines()[-1]) == ("", True)
    assert command("--diff", "--extend-select=AGL9").out == ""
    for path in Path("copy").rglob("*.py"):
        if path.read_bytes() != (FIXTURES / path.relative_to("copy")).read_bytes():
            ast.parse(path.read_bytes())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_temporary_file(number):
    path = save("ops.py")
    interrupt = f"import os; os.fsync = lambda _: os.kill(os.getpid(), {number:d})"
    script = f"{interrupt}; from autograd_lint import cli; cli.main(['--fix', '--no-cache'])"
    assert python("-c", script).returncode == -number
    assert (os.listdir(), path.read_text()) == (["ops.py"], GOOD)
