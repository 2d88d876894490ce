import json
import sys

import pytest
from cli.samples import BAD, BROKEN, GOOD, commented, python, save
from lsp.editor import Editor
from lsprotocol import types

from autograd_lint import cli

USE = "from ops import Exp\n\nExp.apply(1, 2)\n"
WIDER = GOOD.replace("ctx, x", "ctx, x, y").replace("grad * result", "grad * result, None")


@pytest.fixture(scope="module")
def running():
    editor = Editor()
    yield editor
    editor.quit()


@pytest.fixture
def editor(running):
    yield running
    for file in list(running.texts):
        running.close(file)
    assert running.complaints == []


@pytest.fixture
def ops(tmp_path):
    (tmp_path / "my é").mkdir()
    return tmp_path / "my é" / "ops.py"


def codes(diagnostics):
    return [diagnostic.code for diagnostic in diagnostics]


def test_unsaved_text_is_what_is_checked(editor, ops):
    save(ops, GOOD)
    (found,) = editor.type(ops, BAD)
    assert (found.code, found.severity, str(found.range)) == ("AGL204", types.DiagnosticSeverity.Error, "12:20-12:39")
    assert "\nhelp: " in found.message
    assert editor.type(ops, GOOD) == editor.type(ops, commented("# noqa: AGL204")) == []
    editor.type(ops, BAD), editor.close(ops)
    assert editor.next_codes(ops) == []


def test_it_follows_edits_to_another_open_file(editor, ops):
    use = save(ops, GOOD).with_name("use.py")
    (found,) = editor.type(use, USE)
    assert (found.code, found.related_information[0].location.uri) == ("AGL305", ops.as_uri())
    editor.type(ops, WIDER)
    assert editor.next_codes(use) == []
    editor.close(ops)
    assert editor.next_codes(use) == ["AGL305"]


def test_it_follows_a_file_that_was_never_saved(editor, ops):
    use = ops.with_name("use.py")
    assert editor.type(use, USE) == []
    editor.type(ops, GOOD)
    assert editor.next_codes(use) == ["AGL305"]


def test_it_follows_an_alias_as_it_is_typed(editor, ops):
    use = save(ops, GOOD).with_name("use.py")
    assert editor.type(use, "from ops import exp\n\nexp(1, 2)\n") == []
    editor.type(ops, GOOD + "exp = Exp.apply\n")
    assert editor.next_codes(use) == ["AGL305"]


def test_it_follows_files_and_settings_on_disk(editor, ops):
    use = save(ops, WIDER).with_name("use.py")
    assert editor.type(use, USE) == []
    for name, content, expected in [
        ("ops.py", GOOD, ["AGL305"]),
        ("setup.cfg", "[autograd-lint]\nignore = AGL3", []),
        ("setup.cfg", "[autograd-lint]\nignor = AGL3", ["AGL001", "AGL305"]),
        ("setup.cfg", "[autograd-lint]\nexclude = use.py", []),
    ]:
        editor.saw_on_disk(save(ops.with_name(name), content))
        assert editor.next_codes(use) == expected
    assert [each.method for each in editor.registrations] == [types.WORKSPACE_DID_CHANGE_WATCHED_FILES]


SAVINGS = {
    "plain": lambda text: text,
    "crlf and a mark": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "wide": lambda text: (
        text.replace("(result,) =", "'😀'; (result,) =").replace("torch\n", "torch\n\f#\u2028\n").rstrip()
    ),
}


@pytest.mark.parametrize("saving", SAVINGS.values(), ids=SAVINGS)
def test_code_actions(editor, ops, saving):
    editor.type(ops, saving(BAD))
    repair, comment = editor.actions(ops)
    (everything,) = editor.actions(ops, only=["source.fixAll"])
    assert editor.after(repair, ops) == editor.after(everything, ops) == saving(GOOD)
    assert editor.after(comment, ops) == saving(commented("# noqa: AGL204"))


def test_a_backward_that_another_open_file_calls_is_not_repaired(editor, ops):
    editor.type(ops.with_name("use.py"), "from ops import Exp\n\nclass Other(Exp):\n    pass\n" + USE)
    editor.type(ops, BAD)
    editor.next_codes(ops.with_name("use.py"))
    assert ["noqa" in action.title for action in editor.actions(ops)] == [True]
    assert editor.actions(ops, only=["source"]) == []


def test_hover_shows_the_rules_page(editor, ops):
    editor.type(ops, BAD + "# noqa: AGL101\n")
    assert editor.hover(ops, 12, 25).startswith("# AGL204 saved-called\n")
    assert "```diff" in editor.hover(ops, 14, 10)
    assert editor.hover(ops, 12, 5) is None


def test_hints_name_the_inputs(editor, ops):
    editor.type(ops, WIDER + "'😀', Exp.apply(a, 2)\n")
    assert editor.with_hints(ops).endswith("return x: grad * result, y: None\n'😀', Exp.apply(x: a, y: 2)\n")


def test_it_survives_half_typed_code(editor, ops):
    assert codes(editor.type(ops, BROKEN)) == ["AGL001"]
    text = WIDER + "y = Exp.apply(x, 2)\n"
    for end in range(0, len(text), 7):
        assert "AGL002" not in codes(editor.type(ops, text[:end]))
        editor.actions(ops), editor.hover(ops, 99, 99), editor.with_hints(ops)
    assert codes(editor.type(ops, BAD)) == ["AGL204"]


def test_without_pygls_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pygls", None)
    assert cli.main(["--lsp"]) == 2
    assert "autograd-lint[lsp]" in capsys.readouterr().err


def test_a_backward_that_a_closed_file_calls_is_not_repaired(editor, ops):
    save(ops.with_name("setup.cfg"), "")
    save(ops.parent / "scripts" / "use.py", "from ops import Exp\n\nExp.backward(ctx, grad)\n")
    editor.type(ops, BAD)
    assert editor.actions(ops, only=["source"]) == []


@pytest.mark.parametrize(("shutdown", "status"), [([], 1), ([{"id": 2, "method": "shutdown"}], 0)])
def test_the_exit_status_says_whether_shutdown_came_first(shutdown, status):
    start = {"id": 1, "method": "initialize", "params": {"processId": None, "rootUri": None, "capabilities": {}}}
    bodies = [json.dumps({"jsonrpc": "2.0", **message}).encode() for message in (start, *shutdown, {"method": "exit"})]
    given = b"".join(b"Content-Length: %d\r\n\r\n%s" % (len(body), body) for body in bodies)
    assert python("-m", "autograd_lint", "--lsp", input=given).returncode == status
