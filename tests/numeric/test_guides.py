"""The examples of a page run in order, and each prints the text that follows it."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
GUIDES = ["lists-of-tensors", "tensor-subclasses", "tensor-likes", "non-leaf-gradients"]


@pytest.mark.parametrize("page", ["gradcheck", *(f"guides/{guide}" for guide in GUIDES)])
def test_examples(page, capsys):
    path = DOCS / f"{page}.md"
    text = path.read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", text, re.DOTALL)
    assert len(examples) == text.count("```python") > 0
    namespace = {"__name__": "example"}
    for code, expected in examples:
        exec(compile(code, f"<{page}>", "exec"), namespace)
        assert capsys.readouterr().out == expected
    for link in re.findall(r"\]\(([^)#]+\.md)", text):
        assert (path.parent / link).exists(), link
