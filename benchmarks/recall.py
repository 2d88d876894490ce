"""Measure recall on real code: plant one fault in each Function of a corpus and count those the linter reports."""

import argparse
import ast
import re
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from corpus_download import PINS, corpus
from linting import lint

Edit = Callable[[], object]
BASES = {"torch.autograd.Function", "autograd.Function", "Function"}
RELATED_COUNTED = 3
SCOPES = (ast.FunctionDef, ast.Lambda, ast.ClassDef)


def own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(scope):
        yield child
        if not isinstance(child, SCOPES):
            yield from own_nodes(child)


def texts(nodes: list[ast.expr]) -> list[str]:
    return [ast.unparse(node) for node in nodes]


def plain_items(node: ast.AST | None) -> list[ast.expr]:
    """The items of a tuple display that has no star; else none."""
    plain = isinstance(node, ast.Tuple) and not any(isinstance(item, ast.Starred) for item in node.elts)
    return node.elts if plain else []  # type: ignore[union-attr]


def swap(items: list[ast.expr], index: int) -> Edit:
    return lambda: items.insert(index, items.pop(index + 1))


@dataclass
class Target:
    """A Function in the plain style. Each public method offers one fault, where it fits."""

    forward: ast.FunctionDef
    backward: ast.FunctionDef
    calls: list[ast.Call]

    def __post_init__(self) -> None:
        self.inputs = [parameter.arg for parameter in self.forward.args.args[1:]]
        last = self.backward.body[-1]
        self.result = last if isinstance(last, ast.Return) else ast.Return()
        self.gradients = plain_items(self.result.value)
        self.exact = not self.forward.args.vararg and len(self.gradients) == len(self.inputs) > 1
        in_forward = [node for node in own_nodes(self.forward) if isinstance(node, ast.Call)]
        saves = [call for call in in_forward if ast.unparse(call.func) == "ctx.save_for_backward"]
        self.saved = plain_items(ast.Tuple(saves[0].args)) if len(saves) == 1 else []
        self.reads = [
            n for n in self.backward.body if isinstance(n, ast.Assign) and "ctx.saved_tensors" in ast.unparse(n)
        ]
        whole = [read for read in self.reads if ast.unparse(read.value) == "ctx.saved_tensors"]
        self.unpacked = plain_items(whole[0].targets[0]) if len(whole) == 1 else []

    def drop_gradient(self) -> Edit | None:
        all_passed = not self.forward.args.defaults or any(len(c.args) == len(self.inputs) for c in self.calls)
        return self.gradients.pop if self.exact and all_passed else None

    def add_parameter(self) -> Edit | None:
        fits = self.exact and not self.forward.args.defaults
        return (lambda: self.forward.args.args.append(ast.arg("added"))) if fits else None

    def return_list(self) -> Edit | None:
        return (lambda: setattr(self.result, "value", ast.List(self.gradients))) if self.exact else None

    def swap_gradients(self) -> Edit | None:
        pairs = zip(texts(self.gradients[:2]), self.inputs, strict=False)
        named = all(re.fullmatch(rf"(d_?|grad_){name}|{name}_grad", text) for text, name in pairs)
        return swap(self.gradients, 0) if self.exact and named else None

    def forget_unpack(self) -> Edit | None:
        if len(self.saved) != 1 or len(self.reads) != 1:
            return None
        read = self.reads[0]
        indexed = ast.unparse(read.value) == "ctx.saved_tensors[0]"
        if len(self.unpacked) != 1 and not indexed:
            return None
        name = read.targets[0] if indexed else self.unpacked[0]
        return lambda: vars(read).update(targets=[name], value=ast.parse("ctx.saved_tensors", mode="eval").body)

    def drop_saved(self) -> Edit | None:
        return self.saved.pop if len(self.saved) == len(self.unpacked) > 1 else None

    def swap_saved(self) -> Edit | None:
        same = len(self.saved) > 1 and texts(self.saved) == texts(self.unpacked)
        return swap(self.unpacked, 0) if same else None

    def rename_ctx_attribute(self) -> Edit | None:
        if re.search(r"\bctx\b(?!\.)", "\n".join(map(ast.unparse, self.forward.body + self.backward.body))):
            return None
        nodes = [
            n for method in (self.forward, self.backward) for n in ast.walk(method) if isinstance(n, ast.Attribute)
        ]
        stores = [n for n in nodes if isinstance(n.ctx, ast.Store) and ast.unparse(n.value) == "ctx"]
        loaded = {ast.unparse(n) for n in own_nodes(self.backward) if isinstance(n, ast.Attribute)}
        for store in stores:
            if ast.unparse(store) in loaded and texts(stores).count(ast.unparse(store)) == 1:  # type: ignore[arg-type]
                return lambda: setattr(store, "attr", store.attr + "_")
        return None

    def add_backward_parameter(self) -> Edit | None:
        parameters = self.backward.args
        outputs = {len(plain_items(n.value)) for n in own_nodes(self.forward) if isinstance(n, ast.Return)}
        fits = outputs == {len(parameters.args) - 1} and not parameters.vararg and not parameters.defaults
        fits = fits and self.result.value is not None
        return (lambda: parameters.args.append(ast.arg("added"))) if fits else None

    def swap_arguments(self) -> Edit | None:
        for call in self.calls:
            for index in range(len(call.args) - 1):
                if texts(call.args[index : index + 2]) == self.inputs[index : index + 2]:
                    return swap(call.args, index)
        return None


FAULTS = [name for name in vars(Target) if not name.startswith("_")]


def functions(tree: ast.Module) -> dict[str, tuple[ast.ClassDef, list[ast.Call]]]:
    """Each Function whose name is unique in the file, with its unstarred apply calls."""
    classes, calls = [], defaultdict(list)
    for node in ast.walk(tree):
        match node:
            case ast.ClassDef():
                classes.append(node)
            case ast.Call(ast.Attribute(ast.Name(owner), "apply")) if plain_items(ast.Tuple(node.args)):
                calls[owner].append(node)
    counts = Counter(node.name for node in classes)
    return {c.name: (c, calls[c.name]) for c in classes if counts[c.name] == 1 and BASES & set(texts(c.bases))}


def plant(tree: ast.Module, used: Counter[str]) -> dict[str, str]:
    """Give each Function the least used fault that fits it."""
    planted = {}
    for name, (node, calls) in functions(tree).items():
        methods = {item.name: item for item in node.body if isinstance(item, ast.FunctionDef)}
        pair = [methods[key] for key in ("forward", "backward") if key in methods]
        if [[p.arg for p in method.args.args[:1]] for method in pair] != [["ctx"], ["ctx"]]:
            continue
        target = Target(pair[0], pair[1], calls)
        for fault in sorted(FAULTS, key=used.__getitem__):
            if edit := getattr(target, fault)():
                edit()
                used[fault] += 1
                planted[name] = fault
                break
    return planted


def codes_by_function(folder: Path, files: set[Path]) -> dict[tuple[Path, str], Counter[str]]:
    """Lint the files, and count the codes that touch each Function or a call of it."""
    at = defaultdict(list)
    for finding in lint(folder, *sorted(files)):
        if not finding["code"].startswith("AGL0"):
            for place in (finding, *finding["related"][:RELATED_COUNTED]):
                at[(folder / place["path"]).resolve()].append((place["line"], finding["code"]))
    codes: dict[tuple[Path, str], Counter[str]] = defaultdict(Counter)
    for path, found in at.items():
        for name, (node, calls) in functions(ast.parse(path.read_bytes())).items():
            spans = [range(part.lineno, (part.end_lineno or 0) + 1) for part in (node, *calls)]
            codes[path.relative_to(folder), name].update(code for n, code in found if any(n in s for s in spans))
    return codes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pins", type=Path, default=PINS)
    parser.add_argument("--least", type=float, default=95, help="percent that must be reported")
    parser.add_argument("--keep", type=Path, help="write the files here, in before/ and after/")
    args = parser.parse_args()
    source, used, caught = corpus(args.pins), Counter[str](), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        root = (args.keep or Path(scratch)).resolve()
        before, after, mutants = root / "before", root / "after", []
        for folder in (before, after):
            shutil.copytree(source, folder, dirs_exist_ok=True)
        for path in sorted(source.rglob("*.py")):
            if b"def backward(" not in (data := path.read_bytes()) or b"Function" not in data:
                continue
            tree, relative = ast.parse(data), path.relative_to(source)
            original = ast.unparse(tree)
            mutants += [(relative, name, fault) for name, fault in plant(tree, used).items()]
            for folder, text in ((before, original), (after, ast.unparse(tree))):
                (folder / relative).write_text(text + "\n", encoding="utf-8")
        files = {relative for relative, _, _ in mutants}
        old, new = codes_by_function(before, files), codes_by_function(after, files)
        for relative, name, fault in mutants:
            if new[relative, name] - old[relative, name]:
                caught[fault] += 1
            else:
                print("missed", fault, relative, name)
    for fault in FAULTS:
        print(f"{fault:24} {caught[fault]}/{used[fault]}")
    percent = 100 * caught.total() / used.total()
    print(f"planted faults reported: {caught.total()}/{used.total()} ({percent:.1f}%)")
    return int(percent < args.least)


if __name__ == "__main__":
    sys.exit(main())
