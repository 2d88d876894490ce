"""The examples in the pages about the command are run."""

import json
import re
import shlex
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
        *re.findall(r"(?:^|run: |\"command\": \")autograd-lint (-[^#>\"\n]*)", page("integrations"), re.MULTILINE),
        blocks("settings", "sh")[0].removeprefix("autograd-lint"),
        re.search(r"entry: autograd-lint(.*)", (ROOT / ".pre-commit-hooks.yaml").read_text())[1],
    ],
)
def test_commands_are_accepted(command, line):
    assert command(*shlex.split(line)).status == 0


def test_the_editor_task_reads_concise_output(command):
    (task,) = json.loads(blocks("integrations", "json")[1])["tasks"]
    pattern = task["problemMatcher"]["pattern"]
    save("my ops.py")
    match = re.match(pattern["regexp"], command(*task["command"].split()[1:]).out)
    assert [match[pattern[part]] for part in ("file", "line", "column", "code")] == ["my ops.py", "13", "21", "AGL204"]
