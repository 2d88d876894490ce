"""The files of `--report` and its kin."""

import json
import os
import stat

import pytest

from autograd_lint.json_file import JsonFile

ENTRIES = [{"code": "AGL101", "line": 3}]


def report(path):
    return JsonFile(path, "a report", ENTRIES[0])


@pytest.mark.parametrize(
    "content",
    [
        b"[project]\nname = 'net'\n",
        b"[0.91, 0.93]",
        b'[{"code": "E501"}]',
        b'{"runs": []}',
        b'[{"code": "AGL101", "line": 3, "my note": "keep"}]',
        b"\x80\x02[\xff",
        b" " * 100 + b"x",
        b"[" * 100_000,
    ],
    ids=range(8),
)
def test_another_file_is_never_replaced(tmp_path, content):
    (path := tmp_path / "theirs").write_bytes(content)
    with pytest.raises(FileExistsError, match="theirs is not a report"):
        report(path).write(ENTRIES)
    assert path.read_bytes() == content


@pytest.mark.parametrize("content", [b"", b"[]\n", json.dumps(ENTRIES * 2).encode("utf-8-sig")])
def test_an_earlier_one_is_replaced_behind_its_link_and_keeps_its_mode(tmp_path, content):
    (path := tmp_path / "found.json").write_bytes(content)
    path.chmod(0o640)
    (link := tmp_path / "latest.json").symlink_to(path)
    report(link).write(ENTRIES)
    assert (json.loads(path.read_text()), stat.S_IMODE(path.stat().st_mode), link.is_symlink()) == (
        ENTRIES,
        0o640,
        True,
    )


def test_what_the_program_has_put_there_since_is_kept(tmp_path):
    file = report(tmp_path / "results.json")
    file.write([])
    file.path.write_text("[0.9]")
    with pytest.raises(FileExistsError):
        file.write(ENTRIES)
    assert file.path.read_text() == "[0.9]"


def test_a_failed_write_leaves_the_old_content_and_nothing_else(tmp_path, monkeypatch):
    def full(*paths):
        raise OSError("no space left")

    file = report(tmp_path / "found.json")
    file.write(ENTRIES)
    monkeypatch.setattr(os, "replace", full)
    with pytest.raises(OSError, match="no space"):
        file.write([])
    assert (json.loads(file.path.read_text()), list(tmp_path.iterdir())) == (ENTRIES, [file.path])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        report(path).write(ENTRIES)
        assert (json.load(reader), path.is_fifo()) == (ENTRIES, True)
