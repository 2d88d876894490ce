"""The page of `--html`, as text and in a browser."""

import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pytest
import torch

from autograd_lint.html_report.page import HtmlFile
from autograd_lint.trials.drawing.heat_maps import _sampled

TESTS = """\
import torch
from torch.autograd import Function

class Tail(Function):
    @staticmethod
    def forward(ctx, x, note):
        return x.cumsum(1)  # </table><script>alert(1)</script>
    @staticmethod
    def backward(ctx, grad):
        right = grad.flip(1).cumsum(1).flip(1)
        return right * (torch.arange(6) < 4), None

class Square(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x
    @staticmethod
    def backward(ctx, grad):
        if grad.dim() == 7:
            return None
        return 2 * grad * ctx.saved_tensors[0]

class Idle(Square):
    pass

def test_all():
    Tail.apply(torch.randn(3, 6, requires_grad=True), "<img src=x>").sum().backward()
    Square.apply(torch.randn(300, 300, requires_grad=True)).sum().backward()
"""


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.names, self.attributes = set(), set()
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.names.add(tag)
        self.attributes.update(attributes)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    (folder / "pytest.ini").write_text("[pytest]")
    (folder / "test_page_ops.py").write_text(TESTS)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert pytest.main(["--import-mode=importlib", "--capture=sys", "--autograd-lint-html=page.html"]) == 0
    sys.modules.pop("test_page_ops", None)
    return folder / "page.html"


def sections(page):
    found = re.findall(r"<section id=.*?<h2>(\w+) (.*?)</section>", page.read_text("utf-8"), re.DOTALL)
    return dict(found)


def test_each_function_has_its_verdict_pictures_and_source(page):
    found = sections(page)
    assert list(found) == ["Tail", "Idle", "Square"]
    assert found["Tail"].count('aria-label="Heat map') == 3
    assert '<tr class="flagged"><td>11<td>' in found["Tail"]
    assert "Plot:" not in found["Tail"]
    assert "it never ran" in found["Idle"]
    assert '<tr class="unchecked"><td>21<td>' in found["Square"]
    own, claimed = re.findall(r'class="curve (?:own|backward)" d="(.*?)"', found["Square"])
    assert own == claimed


def test_the_difference_is_drawn_where_the_error_is(page):
    difference = sections(page)["Tail"].partition("Heat map: difference")[2]
    assert set(re.findall(r"M(\d) \dh1v1", difference)) == {"4", "5"}


def test_it_is_small_loads_nothing_and_keeps_user_text_as_text(page):
    text = page.read_text("utf-8")
    tags = Tags(text)
    assert tags.names.isdisjoint({"script", "img", "link", "iframe"})
    assert all(value.startswith("#") for name, value in tags.attributes if name in ("href", "src"))
    assert ("&lt;script&gt;" in text, "&lt;img src=x&gt;" in text, "url(" in text) == (True, True, False)
    assert len(text) < 50_000


def test_one_wrong_element_of_a_large_result_stays_visible():
    expected = torch.zeros(4, 500, 777)
    got = expected.clone()
    got[3, 499, 776] = 1
    *_, shown, _ = _sampled(got, expected)
    assert (shown.shape, shown.sum(), shown[-1, -1]) == ((32, 39), 1, 1)


def test_only_an_earlier_report_is_replaced(page, tmp_path):
    HtmlFile(page).check()
    (theirs := tmp_path / "index.html").write_text("<!DOCTYPE html>\n<html>")
    with pytest.raises(FileExistsError, match="will not be overwritten"):
        HtmlFile(theirs).check()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize(("scheme", "background"), [(1, "rgb(255, 255, 255)"), (0, "rgb(18, 22, 27)")])
def test_a_browser_lays_it_out_in_light_and_dark(page, tmp_path, scheme, background):
    probe = """<script>document.body.textContent = ["probe", getComputedStyle(document.body).backgroundColor,
        document.documentElement.scrollWidth <= innerWidth,
        [...document.querySelectorAll("svg")].filter(one => one.clientHeight > 80).length].join("|")</script>"""
    # The page's own policy forbids scripts.
    text = page.read_text("utf-8").replace("Content-Security-Policy", "none")
    (copy := tmp_path / "page.html").write_text(text + probe, "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += f" disable-sync dump-dom window-size=520,800 blink-settings=preferredColorScheme={scheme}"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}", copy.as_uri()]
    assert f"probe|{background}|true|5" in subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
