"""The text of the test file. Whatever comes from the user's code is a checked name or a string literal."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from autograd_lint.testwriter.search import FoundCall
from autograd_lint.testwriter.subjects import LOADER, Subject, is_name, quoted, relative_path

_HEADER = '''\
"""Tests of custom autograd Functions, first written by `autograd-lint run --write-tests`. They are yours to edit.

`verify` checks the derivative, memory layouts, frozen inputs and more. `explore` also tries other sizes and options.
"""
'''
_UNJUDGED = '''\
@contextmanager
def until_it_can_be_checked():
    """Expect that the derivative cannot be checked. A finding fails the test all the same.

    The reason (`pytest -rx`) says whether it needs other inputs or a reference.
    Finite differences cannot judge a surrogate gradient. Declare what it stands for, and the test passes:
    `autograd_lint.register_reference(Spike, lambda x: x.sigmoid() + ((x > 0).float() - x.sigmoid()).detach())`.
    """
    try:
        yield
    except AutogradError as error:
        if error.findings:
            raise
        pytest.xfail(str(error))
'''
_OUR_NAMES = {"torch", "pytest", "verify", "load", "until_it_can_be_checked"}


def render_tests(tests: Sequence[tuple[Subject, FoundCall]], folder: Path, roots: Collection[str]) -> str:
    """Return the file. `roots` are the folders that it must add to `sys.path`."""
    running = [(subject, call) for subject, call in tests if not call.skip_reason]
    uses_loader = any(subject.uses_loader for subject, _ in running)
    is_unjudged = any(call.is_unjudged for _, call in running)
    standard = {
        "import ast": uses_loader,
        "import sys": roots,
        "from contextlib import contextmanager": is_unjudged,
        "from pathlib import Path": uses_loader or roots,
    }
    others = {"import pytest": is_unjudged or len(running) < len(tests), "import torch": running}
    ours = {f"from autograd_lint import {'AutogradError, ' * is_unjudged}verify": running}
    paths = {
        f"sys.path.insert(0, str(Path(__file__).parent / {quoted(relative_path(root, folder))}))": True
        for root in roots
    }
    groups = [
        "".join(f"{line}\n" for line, is_used in group.items() if is_used) for group in (standard, others, ours, paths)
    ]
    parts = [
        "\n".join([_HEADER, *filter(None, groups)]),
        *[LOADER] * uses_loader,
        *[_UNJUDGED] * is_unjudged,
    ]
    names = _test_names([subject for subject, _ in tests])
    return "\n\n".join([*parts, *(_test(name, *test) for name, test in zip(names, tests, strict=True))])


def _snake_case(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()).strip("_") or "function"


def _test_names(subjects: Sequence[Subject]) -> list[str]:
    short = [_snake_case(subject.name) for subject in subjects]
    names, seen = [], Counter[str]()
    for name, subject in zip(short, subjects, strict=True):
        if short.count(name) > 1:
            name = f"{name}_in_{_snake_case(subject.module.name.rpartition('.')[2])}"
        seen[name] += 1
        names.append(f"test_{name}" + (f"__{seen[name]}" if seen[name] > 1 else ""))
    return names


def _test(name: str, subject: Subject, call: FoundCall) -> str:
    if call.skip_reason:
        reason = quoted(f"{subject.module.name}.{subject.name}: {call.skip_reason}")
        return f"def {name}():\n    pytest.skip({reason})\n"
    origin = "like those of a real call, but smaller" if call.is_like_a_real_call else "guessed from the code"
    lines = [subject.opening, "", f"# The inputs are {origin}.", "torch.manual_seed(0)"]
    taken, variables = {*_OUR_NAMES, subject.qualified_name.partition(".")[0]}, []
    for parameter, text in zip(call.names, call.arguments, strict=True):
        variable = re.sub(r"\W+", "_", parameter).rstrip("_") + "_" * parameter.endswith("_")
        variable = variable if is_name(variable) else "argument"
        while variable in taken:
            variable += "_"
        taken.add(variable)
        variables.append(variable)
        lines.append(f"{variable} = {text}")
    inputs = f"({', '.join(variables)}{',' * (len(variables) == 1)})"
    keywords = ", ".join(f"{quoted(key)}: {text}" for key, text in call.keywords)
    check = f"verify({call.function}, {inputs}, {f'kwargs={{{keywords}}}, ' if keywords else ''}explore=True)"
    lines += ["with until_it_can_be_checked():", f"    {check}"] if call.is_unjudged else [check]
    return f"def {name}():\n" + "".join(f"    {line}\n" if line else "\n" for line in lines)
