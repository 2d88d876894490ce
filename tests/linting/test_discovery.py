import os
import subprocess
from pathlib import Path

import pytest
from cli.samples import git, save

from autograd_lint.linting.discovery import Discovery


def found(*paths):
    return [target.path.replace("\\", "/") for target in Discovery({}, False).targets(list(paths) or ["."])]


def test_sources_are_found_in_order_and_once():
    for path in ("b.py", "a.ipynb", "notes.txt", "pkg/z.py", "pkg/sub.py/a.py", "build/a.py", ".tools/a.py"):
        save(path)
    assert found() == ["a.ipynb", "b.py", ".tools/a.py", "build/a.py", "pkg/z.py", "pkg/sub.py/a.py"]
    assert found("pkg", "notes.txt", "./pkg/z.py") == ["pkg/z.py", "pkg/sub.py/a.py", "notes.txt"]


def test_environments_are_skipped_unless_named():
    save("py311/pyvenv.cfg"), save("conda/conda-meta/history")
    folders = ["py311", "conda", ".venv", ".tox", ".git", "node_modules", ".ipynb_checkpoints", "lib/site-packages"]
    files = [save(f"{folder}/a.py").as_posix() for folder in folders]
    assert found() == []
    assert found(*folders) == found(*files) == files


def test_links_and_pipes_neither_loop_nor_block():
    save("a.py")
    Path("loop").symlink_to(".")
    Path("link.py").symlink_to("a.py")
    Path(".#a.py").symlink_to("user@host.1234")
    os.mkfifo("pipe.py")
    assert found() == ["a.py", "link.py"]


def test_a_folder_that_cannot_be_listed_is_reported(findings, monkeypatch):
    def scandir(path, usual=os.scandir):
        if path == "locked":
            raise PermissionError(13, "Permission denied")
        return usual(path)

    save("locked/a.py"), save("open/a.py")
    monkeypatch.setattr(os, "scandir", scandir)
    assert {finding["path"]: finding["code"] for finding in findings()} == {"locked": "AGL001", "open/a.py": "AGL204"}


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        ("build/\n*_gen.py\n!keep_gen.py\n/top.py\n", "!a_gen.py\n/sub\n"),
        ("*\n!*/\n!*.py\n", "a*\n"),
        ("src/**/top.py\nbuild/*\n!build/top.py\n", ""),
        ("build\n!build/top.py\n", "*\n"),
        ("\ufefftop.py\r\n# note\r\nsub/  \r\n", "!\nbad\\\n[z-a]\n"),
        ("src/*\n!src/sub\n", "!top.py\n"),
        ("*_gen.py\n!src/\n", "top.py\n!sub\n"),
        ("build/**\n!build/top.py\n", "sub/**\n!sub/a*\n"),
        ("src/*/\n[[:alpha:]]op.py\n", "{top,local}.py\n"),
        ("top.py/\n**/sub\n", "!/sub/\n"),
    ],
)
def test_gitignore_is_read_as_git_reads_it(outer, inner, monkeypatch):
    for folder in ("", "build/", "src/", "src/sub/", "src/build/", "sub/"):
        for name in ("top.py", "a_gen.py", "keep_gen.py", "local.py"):
            save(folder + name, "")
    subprocess.run(["git", "init", "--quiet"], check=True)
    save(".gitignore", outer), save("src/.gitignore", inner), save(".git/info/exclude", "local.py\n")
    listing = ["git", "-c", f"core.excludesFile={os.devnull}", "ls-files", "--others", "--exclude-standard", "*.py"]
    for folder in (".", "src"):
        monkeypatch.chdir(folder)
        assert sorted(found()) == sorted(subprocess.check_output(listing, text=True).split())


def test_a_named_path_is_checked_although_ignored():
    save(".gitignore", "build/\n*_gen.py\n"), save("build/a.py"), save("src/a_gen.py")
    assert found() == found("src") == []
    assert found("build", "src/a_gen.py") == ["build/a.py", "src/a_gen.py"]


def test_an_inner_repository_has_its_own_patterns():
    save(".gitignore", "a.py\n"), git("init", "inner"), save("inner/a.py"), save("a.py")
    assert found() == ["inner/a.py"]


def test_a_tracked_file_is_checked_whatever_gitignore_says(command):
    save(".gitignore", "lib/\n*_gen.py\n"), save("lib/kept.py"), save("lib/built.py"), save("a_gen.py")
    git("init"), git("add", "--force", "lib/kept.py", "a_gen.py")
    assert found() == ["a_gen.py", "lib/kept.py"]
    assert found("lib") == ["lib/built.py", "lib/kept.py"]
    assert command().out.endswith(" Not checked: 1 path that git ignores.\n")


def test_a_worktree_shares_its_repositorys_patterns(monkeypatch):
    git("init", "main"), git("-C", "main", "commit", "--allow-empty", "-m", "Start")
    git("-C", "main", "worktree", "add", "../other")
    save("main/.git/info/exclude", "local.py\n"), save("other/local.py"), save("other/sub/a.py")
    # As inside a hook.
    monkeypatch.setenv("GIT_DIR", "elsewhere")
    assert found("other") == found() == ["other/sub/a.py"]


def test_without_git_nothing_is_ignored(monkeypatch):
    save(".gitignore", "a.py\n"), save("a.py")
    monkeypatch.setenv("PATH", "")
    assert found() == ["a.py"]


def test_asking_git_runs_nothing_of_the_projects():
    save("a.py"), git("init"), git("add", "a.py"), git("config", "core.fsmonitor", "touch ran")
    assert (found(), Path("ran").exists()) == (["a.py"], False)
