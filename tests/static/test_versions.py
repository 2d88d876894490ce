"""A test of torch's version is settled only if every supported version agrees."""

import ast

import pytest

from autograd_lint.static.source.versions import settled_tests

NAMES = "MAJOR = int(torch.__version__.split('.')[0])\nMINOR = int(torch.__version__.split('.')[1])\n"


@pytest.mark.parametrize(
    ("test", "outcome"),
    [
        ("torch.__version__ < '1.13'", False),
        ("parse(torch.__version__) >= parse('2.1.0')", True),
        ("torch.__version__ < (2, 0) and fast", False),
        ("not torch.__version__ >= '1.8'", False),
        ("lt_version(torch.__version__, '0.4.0')", False),
        ("fits(torch.__version__, '0.4.0')", None),
        ("MAJOR == 1", False),
        ("MAJOR > 1 or MINOR > 7", True),
        ("MINOR < 2", None),
        ("torch.__version__ < '2.4'", None),
        ("torch.__version__ == '2.3'", None),
        ("torch.__version__ > '2.1'", None),
        ("triton.__version__ < '2.0'", None),
    ],
)
def test_outcomes(test, outcome):
    settled = [holds for _, holds in settled_tests(ast.parse(f"{NAMES}if {test}: pass"))]
    assert settled == ([] if outcome is None else [outcome])
