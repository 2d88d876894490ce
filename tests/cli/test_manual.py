"""The examples in the pages about the command are run."""

import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from cli.samples import save

from autograd_lint.settings import Settings, load

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def test_every_flag_is_documented(command):
    flags = set(re.findall(r"^  (--[\w-]+)", command("--help").out, re.MULTILINE))
    assert "--fix" in flags
    assert {flag for flag in flags if f"`{flag}" not in page("command-line")} == set()


def test_the_example_output_is_what_the_command_prints(command):
    save("ops.py", blocks("command-line", "python")[0])
    assert command().out == blocks("command-line", "text")[0]


def test_both_settings_examples_say_the_same():
    from_toml = load(save("pyproject.toml", blocks("settings", "toml")[0]))
    Path("pyproject.toml").unlink()
    assert from_toml == load(save("setup.cfg", blocks("settings", "ini")[0])) != Settings()


@pytest.mark.parametrize(
    "line",
    [
        *re.findall(
            r"(?:^|run: |\"command\": \")autograd-lint (-[^#>\"\n]*)",
            page("integrations") + page("editors"),
            re.MULTILINE,
        ),
        blocks("settings", "sh")[0].removeprefix("autograd-lint"),
        re.search(r"entry: autograd-lint(.*)", (ROOT / ".pre-commit-hooks.yaml").read_text())[1],
    ],
)
def test_commands_are_accepted(command, line):
    assert command(*shlex.split(line)).status == 0


def test_the_editor_task_reads_concise_output(command):
    (task,) = json.loads(blocks("editors", "json")[2])["tasks"]
    pattern = task["problemMatcher"]["pattern"]
    save("my ops.py")
    match = re.match(pattern["regexp"], command(*task["command"].split()[1:]).out)
    assert [match[pattern[part]] for part in ("file", "line", "column", "code")] == ["my ops.py", "13", "21", "AGL204"]


def test_the_readme_shows_what_the_example_gives(command, flake8, monkeypatch):
    monkeypatch.chdir(ROOT)
    shown, *_ = re.findall(r"```text\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    assert shown in command("examples").out
    assert shown.splitlines()[0] in flake8("--select", "AGL", "examples").out


def test_the_example_runs_only_once_it_is_fixed(command):
    shutil.copy(ROOT / "examples" / "faulty_ops.py", "ops.py")
    with pytest.raises(TypeError, match="only integer tensors of a single element"):
        runpy.run_path("ops.py", run_name="__main__")
    assert command("--fix").status == 0
    assert runpy.run_path("ops.py", run_name="__main__")["logits"].grad.tolist() == [1, 1, 1]
