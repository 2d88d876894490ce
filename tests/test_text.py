import pytest

from autograd_lint.text import listing, plural, table, with_article


@pytest.mark.parametrize("words", ["0 files", "2 entries", "2 keys", "2 passes"])
def test_plural(words):
    noun = {"files": "file", "entries": "entry", "keys": "key", "passes": "pass"}[words[2:]]
    assert (plural(int(words[0]), noun), plural(1, noun)) == (words, f"1 {noun}")


def test_listing():
    assert [listing("abc"[:count]) for count in range(4)] == ["", "`a`", "`a` and `b`", "`a`, `b` and `c`"]
    assert listing("abcdefgh").endswith("`e`, `f` and 2 more")


def test_articles():
    assert list(map(with_article, ["int", "ndarray", "UserList"])) == ["an int", "an ndarray", "a UserList"]


def test_a_table_is_aligned_on_screen():
    assert table([("名前", "a"), ("x\x1b",)], "  ") == ["  名前   a", "  x\\x1b"]
