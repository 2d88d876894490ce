"""One name for each idea: no public class or type alias is defined in two modules."""

import ast
from collections import defaultdict
from pathlib import Path

import autograd_lint

PACKAGE = Path(autograd_lint.__file__).parent


def type_names(module):
    for statement in ast.parse(module.read_bytes()).body:
        if isinstance(statement, ast.ClassDef):
            yield statement.name
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            # An alias is written in CamelCase, a constant in capitals, and a TypeVar is local to its module.
            is_variable = isinstance(statement.value, ast.Call) and ast.unparse(statement.value.func) == "TypeVar"
            names = [target.id for target in targets if isinstance(target, ast.Name) and not is_variable]
            yield from (name for name in names if name[0].isupper() and not name.isupper())


def test_no_public_type_name_is_defined_twice():
    homes = defaultdict(list)
    for module in sorted(PACKAGE.rglob("*.py")):
        for name in type_names(module):
            if not name.startswith("_"):
                homes[name].append(str(module.relative_to(PACKAGE)))
    assert "Finding" in homes
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}
