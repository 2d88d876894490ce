"""The examples of a page run in order, and each prints the text that follows it."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

DOCS = Path(__file__).parents[3] / "docs"
GUIDES = ["lists-of-tensors", "tensor-subclasses", "tensor-likes", "non-leaf-gradients", "testing-a-kernel"]


@pytest.mark.parametrize("page", ["gradcheck", *(f"guides/{guide}" for guide in GUIDES)])
def test_examples(page, capsys, tmp_path, monkeypatch):
    path = DOCS / f"{page}.md"
    text = path.read_text(encoding="utf-8")
    if "import triton" in text:
        pytest.importorskip("triton", "3")  # The interpreter of earlier ones needs a GPU.
    examples = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", text, re.DOTALL)
    assert len(examples) == text.count("```python") > 0
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))
    for number, (code, expected) in enumerate(examples):
        # Triton reads a kernel's source.
        file = tmp_path / f"example{number}.py"
        file.write_text(code, encoding="utf-8")
        exec(compile(code, str(file), "exec"), vars(module))
        assert capsys.readouterr().out == expected
    for link in re.findall(r"\]\(([^)#]+\.md)", text):
        assert (path.parent / link).exists(), link
