import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from cli.samples import BAD, BROKEN, FIXTURES, GOOD, UNFIXABLE, commented, git, notebook, python, save
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from autograd_lint import static
from autograd_lint.cache_folder import CACHE_FOLDER
from autograd_lint.linting import cache, screening

FOLDER = Path(CACHE_FOLDER)
WIDER = GOOD.replace("ctx, x", "ctx, x, y").replace("grad * result", "grad * result, None")
USE = "from ops import Exp\n\nExp.apply(1, 2)\n"
ALIAS_USE = "from ops import exp\n\nexp(1, 2)\n"


def entries():
    return [file for file in FOLDER.iterdir() if len(file.name) == 32]


@pytest.fixture
def analysed(monkeypatch):
    """The files that reach the engine."""
    paths, usual = [], static.Project.check
    monkeypatch.setattr(
        static.Project, "check", lambda self, path, *rest: paths.append(path) or usual(self, path, *rest)
    )
    return paths


def test_only_what_an_edit_can_affect_is_checked_again(command, analysed):
    save("ops.py", GOOD), save("use.py", USE), save("other.ipynb", notebook(UNFIXABLE))
    first = command()
    analysed.clear()
    os.utime("ops.py", (0, 0))
    assert (command(), analysed) == (first, [])
    save("ops.py", WIDER)
    assert "AGL305" in first.out and "AGL305" not in command().out
    assert (analysed, len(entries())) == (["ops.py", "use.py"], 3)


def test_a_file_that_was_passed_over_is_checked_once_it_imports_an_alias(codes, monkeypatch):
    screened, usual = [], screening.may_hold_autograd
    monkeypatch.setattr(screening, "may_hold_autograd", lambda path, data: screened.append(path) or usual(path, data))
    monkeypatch.setattr(screening, "_FEWEST_FILES", 1)
    save("use.py", ALIAS_USE)
    assert codes() == codes() == []
    save("ops.py", GOOD)
    assert codes() == []
    save("ops.py", GOOD + "exp = Exp.apply\n")
    assert codes() == codes() == ["AGL305"]
    assert screened == ["use.py", "ops.py", "ops.py"]


def test_every_part_of_every_finding_comes_back(command, analysed):
    flags = ["--extend-select=AGL9", "--diff", *sorted(FIXTURES.glob("AGL[19]0[1-4]"))]
    patch, shown = command(*flags), command("--no-cache", flags[0], *flags[2:])
    analysed.clear()
    assert (command(flags[0], *flags[2:]), analysed) == (shown, [])
    assert command(*flags) == patch


def test_a_change_to_our_own_code_empties_it(command, analysed, monkeypatch, tmp_path):
    save("ops.py"), save("package/rules.py", "")
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "package/linting/cache.py"))
    monkeypatch.setattr(cache, "_our_code", cache._our_code.__wrapped__)
    command(), command(), save("package/rules.py", "changed = True"), command()
    assert analysed == ["ops.py"] * 2


def test_it_is_made_only_when_wanted_and_git_does_not_see_it(command):
    command(), save("ops.py"), command("--no-cache"), command("-", stdin=BAD)
    assert not FOLDER.exists()
    git("init"), command()
    assert entries()
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b"?? ops.py\n"


def _link_to_source(entry):
    entry.unlink(), entry.symlink_to("../ops.py")


DAMAGE = {
    "emptied": lambda entry: entry.write_bytes(b""),
    "cut short": lambda entry: entry.write_bytes(entry.read_bytes()[:-9]),
    "altered": lambda entry: entry.write_bytes(entry.read_bytes().replace(b"AGL204", b"AGL201")),
    "binary": lambda entry: entry.write_bytes(b"\xff\x00\n\x80"),
    "a folder": lambda entry: (entry.unlink(), entry.mkdir()),
    "a pipe": lambda entry: (entry.unlink(), os.mkfifo(entry)),
    "a link": _link_to_source,
    "a file for the folder": lambda entry: (shutil.rmtree(FOLDER), FOLDER.touch()),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damage_changes_nothing(command, damage):
    source = save("ops.py")
    expected = command()
    damage(*entries())
    assert (command(), command(), source.read_text()) == (expected, expected, BAD)


def test_a_read_only_cache_changes_nothing(command, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(30, "Read-only file system")

    save("ops.py"), command(), save("ops.py", GOOD)
    # Permissions do not bind root.
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", refuse), patch.setattr(cache, "_create", refuse)
        assert command() == command("--no-cache")


def test_runs_at_once_agree(command):
    for number in range(10):
        save(f"ops{number}.py")
    choices = [[], ["--ignore=AGL204"], []]
    runs = [subprocess.Popen([sys.executable, "-m", "autograd_lint", *c], stdout=subprocess.PIPE) for c in choices]
    outputs = [run.communicate()[0] for run in runs]
    assert outputs == [command("--no-cache", *c).raw for c in choices] == [command(*c).raw for c in choices]


def test_a_warm_run_needs_no_evaluator():
    save("ops.py")
    heavy = {"libcst", "autograd_lint.static.analysis"}
    script = f"import sys; from autograd_lint import cli; cli.main([]); print(len({heavy} & set(sys.modules)))"
    assert [python("-c", script).stdout.split()[-1] for _ in range(2)] == [b"2", b"0"]


HELPED = "from helpers import finish\n" + GOOD.replace("grad * result", "finish(grad * result)")
MODULES = [None, GOOD, BAD, WIDER, HELPED, BROKEN, commented("# noqa"), "from impl import *", "from impl import Exp"]
MODULES += [GOOD + "exp = Exp.apply\n", "from impl import exp"]
CONTENTS = {
    **dict.fromkeys(["ops.py", "ops/__init__.py", "pkg/ops.py", "src/ops.py", "impl.py"], MODULES),
    "helpers.py": [None, "def finish(g):\n    return g\n", "def finish(g):\n    return g, g\n"],
    "pkg/__init__.py": [None, ""],
    "pkg/use.py": [USE, USE.replace("ops", ".ops"), USE.replace(", 2", "")],
    "pkg/setup.cfg": [None, "[autograd-lint]\nignore = AGL305", "[autograd-lint]\nextend-select = AGL9"],
}
edits = st.sampled_from(list(CONTENTS)).flatmap(lambda path: st.tuples(st.just(path), st.sampled_from(CONTENTS[path])))


@settings(derandomize=True, database=None, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck))
@given(steps=st.lists(edits, min_size=3, max_size=6))
def test_a_cached_run_is_as_an_uncached_one_after_any_edits(command, tmp_path, monkeypatch, steps):
    monkeypatch.setattr(screening, "_FEWEST_FILES", 1)
    os.chdir(tempfile.mkdtemp(dir=tmp_path))
    save("ops.py", HELPED), save("impl.py", GOOD), save("pkg/use.py", USE), save("demo.ipynb", notebook(USE))
    save("pkg/alias.py", ALIAS_USE)
    command()
    for path, content in steps:
        if content is None:
            Path(path).unlink(missing_ok=True)
        else:
            # Nothing may rest on times of change.
            os.utime(save(path, content), (0, 0))
        assert command() == command("--no-cache")


def test_a_file_that_was_passed_over_is_checked_once_its_import_becomes_an_alias(codes):
    save("model.py", "from ops import exp\n# a wrapper of Exp.apply\nexp(1, 2)\n")
    save("ops.py", GOOD + "def exp(x, y):\n    return Exp.apply(x)\n")
    assert codes() == []
    save("ops.py", GOOD + "exp = Exp.apply\n")
    assert codes() == ["AGL305"]
