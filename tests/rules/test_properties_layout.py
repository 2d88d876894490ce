"""Comments, docstrings, line breaks and the names of classes change no finding."""

import ast
import io
import random
import re
import tokenize
from collections import Counter

import pytest
from fixture_files import FIXTURES

from autograd_lint import static

# What a search of the text could take for code.
BAIT = (
    "abstractmethod enable_grad set_grad_enabled( _fwd_used_autocast Twice.backwards ctx.saved_tensors .forward( "
    "x.grad_fn = 1 ) .grad .backward(g) self.backward requires_grad .training global N TYPE_CHECKING setattr( "
    "save_for_backward create_graph x += y.mul_( saved custom_fwd Parameter( :)"
)
EDITS_EACH = 3
READABLE = [fixture for fixture in FIXTURES if fixture.code not in ("AGL001", "AGL002")]


def without_comments(source, rng, names):
    return ast.unparse(ast.parse(source)) + "\n"


def with_docstrings(source, rng, names):
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and not ast.get_docstring(node):
            node.body.insert(0, ast.Expr(ast.Constant(f"{BAIT}\n")))
    return ast.unparse(tree) + f"\n# {'x' * 21_000}\n"


def with_breaks(source, rng, names):
    """A comment ends every line, and lines break inside brackets."""
    source, depth, insertions = without_comments(source, rng, names), 0, []
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.NEWLINE:
            insertions.append((token.start, f"  # {BAIT}"))
        elif token.type == tokenize.OP and not re.search(r"""f['"]""", token.line):
            if depth and token.string in (".", ")") and rng.random() < 0.5:
                insertions.append((token.start, f"  # {BAIT}\n    "))
            depth += (token.string in "([{") - (token.string in ")]}")
            if depth and token.string in ("(", ",") and rng.random() < 0.5:
                insertions.append((token.end, f"  # {BAIT}\n    "))
    lines = source.split("\n")
    for (line, column), text in reversed(insertions):
        lines[line - 1] = lines[line - 1][:column] + text + lines[line - 1][column:]
    return "\n".join(lines)


def with_broken_apply(source, rng, names):
    tree = without_comments(source, rng, names)
    return re.sub(r"(?<=\w)\.apply\(", " \\\\\n    .apply(", tree)


def with_other_names(source, rng, names):
    return re.sub(r"(?<!torch\.)(?<!nn\.)(?<!autograd\.)\b[A-Z_]\w*", lambda word: names.get(word[0], word[0]), source)


def findings(files, codes):
    project = static.Project()
    checked = ((file, project.check(str(file), file.read_text(encoding="utf-8"), codes)) for file in files)
    return Counter((file.name, f.code) for file, outcome in checked for f in outcome.findings)


@pytest.mark.parametrize("code", sorted({fixture.code for fixture in READABLE}))
def test_findings_rest_on_the_code_alone(code, tmp_path):
    edits = [without_comments, with_docstrings, with_breaks, with_broken_apply, with_other_names]
    for fixture in (fixture for fixture in READABLE if fixture.code == code):
        rng, sources = random.Random(str(fixture)), {file: file.read_text(encoding="utf-8") for file in fixture.files}
        classes = {name for source in sources.values() for name in re.findall(r"class (\w+)\(", source)}
        names = {
            name: rng.choice(["{}Base", "Base{}", "Abstract{}", "_{}Op"]).format(name)
            for name in sorted(classes - {"Function"})
        }
        expected = Counter((file.name, code) for file, _, code in fixture.expected)
        for edit in edits if fixture.path.is_dir() else rng.sample(edits, EDITS_EACH):
            root = tmp_path / fixture.path.stem / edit.__name__
            copies = {root / file.relative_to(fixture.script.parent): source for file, source in sources.items()}
            for copy, source in copies.items():
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(edit(source, rng, names), encoding="utf-8")
            assert findings(copies, fixture.selected) == expected, f"{fixture} {edit.__name__}"
