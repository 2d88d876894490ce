from argparse import Namespace

import pytest
from cli.samples import commented, save
from flake8.processor import FileProcessor
from flake8.violation import Violation
from hypothesis import given, settings
from hypothesis import strategies as st

from autograd_lint.linting.documents import Document
from autograd_lint.noqa import Noqa

COMMENTS = {
    "# noqa": True,
    "# NOQA:AGL204": True,
    "# noqa: E501, AGL204 on purpose": True,
    "# noqa: AGL2": True,
    "# type: ignore  # noqa: AGL204": True,
    "# noqa: on purpose": True,
    "# noqa:  E501": True,
    "# noqa: AGL201": False,
    "# noqa: agl204": False,
    "#noqa": False,
    "# noqa: E501  # noqa: AGL204": False,
    "# flake8: noqa": False,
    "\n# flake8: noqa": True,
    "\n# noqa": False,
}


@pytest.mark.parametrize(("comment", "silenced"), COMMENTS.items())
def test_command_and_flake8_read_a_comment_alike(command, flake8, comment, silenced):
    save("ops.py", commented(comment))
    ours = command("--format=concise", "ops.py")
    assert ours.status == (0 if silenced else 1)
    assert ours[:2] == flake8("--select=AGL", "ops.py")[:2]


STATEMENTS = [
    "x = 1  {0}\n",
    "x = (1,  {0}\n     2)  {1}\n",
    "x = 1 + \\\n    2  {0}\n",
    'x = """a {0}\nb\n"""  {1}\n',
    "if x:  {0}\n    if y:\n        x = 1 + \\\n    1  {1}\n",
    "\f\n{0}\n",
]
comments = st.sampled_from(["", "", "", *(comment for comment in COMMENTS if "\n" not in comment)])
statements = st.builds(str.format, st.sampled_from(STATEMENTS), comments, comments)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(statements, min_size=1, max_size=4), st.sampled_from(["\n", "\r\n", "\r"]), st.booleans())
def test_every_line_is_silenced_as_flake8_would(parts, ending, final_newline):
    source = "".join(parts) if final_newline else "".join(parts)[:-1]
    lines = [line + "\n" for line in "".join(parts).split("\n")[:-1]]
    options = Namespace(
        **dict.fromkeys(["hang_closing", "indent_size", "max_line_length", "max_doc_length", "verbose", "disable_noqa"])
    )
    processor, noqa = FileProcessor("ops.py", options, lines), Noqa(source.replace("\n", ending))
    for number in range(1, len(lines) + 1):
        violation = Violation("AGL204", "ops.py", number, 1, "", processor.noqa_line_for(number))
        assert noqa.silences("AGL204", number) == (processor.should_ignore_file() or violation.is_inline_ignored(False))


def test_a_file_that_does_not_tokenize_keeps_its_comments():
    noqa = Noqa('x = 1  # noqa: AGL001\n"""')
    assert [noqa.silences("AGL001", line) for line in (1, 2, 3)] == [True, False, False]


@pytest.mark.parametrize(
    ("codes_listed", "silenced"),
    [(": E501", False), (":E501,F401", False), (": AGL201", False), (": E501, AGL2", True), (": generated", True)],
)
def test_a_comment_for_the_file_keeps_to_its_codes(codes, codes_listed, silenced):
    save("ops.py", commented(f"\n# flake8: noqa{codes_listed}"))
    assert codes() == ([] if silenced else ["AGL204"])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x = 1", "x = 1  # noqa: AGL204"),
        ("x = 1  # noqa: E501 long", "x = 1  # noqa: AGL204, E501 long"),
        ("x = 1  # type: ignore", "x = 1  # type: ignore  # noqa: AGL204"),
        ("x = 1 + \\\n  2\n", "x = 1 + \\\n  2  # noqa: AGL204\n"),
        ("x = '''a\nb'''\n", "x = '''a\nb'''  # noqa: AGL204\n"),
        ("x = '# noqa: E501'", None),
    ],
)
def test_the_edit_that_silences_a_line(before, after):
    edit = Noqa(before).edit_to_silence("AGL204", 1)
    assert (edit and Document(before).edited([edit]).decode()) == after
