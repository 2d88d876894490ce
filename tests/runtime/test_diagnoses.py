"""The exception, the warning, and who hears of them."""

import linecache
import pickle
import runpy
import traceback
import warnings

import pytest
import torch
from runtime.functions import Shift, Short
from runtime.support import codes, leaf, load
from torch.autograd import Function

import autograd_lint
from autograd_lint import AutogradError, AutogradWarning

EXP = """\
import torch

class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(result := x.exp())
        return result
    @staticmethod
    def backward(ctx, grad):
        result = ctx.saved_tensors
        return grad * result

def train():
    x = torch.ones(3, requires_grad=True)
    Exp.apply(x).sum().backward()
"""

SHIFT = """\
import torch

class Shift(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bias):
        return x + bias
    @staticmethod
    def backward(ctx, grad):
        return grad, None{on_return}

def train():
    x, bias = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
    Shift.apply(x, bias).sum().backward(){on_call}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shift(path, on_return="", on_call=""):
    return load(path, SHIFT.format(on_return=on_return, on_call=on_call)).train


def raised(program):
    with pytest.raises(Exception) as caught, autograd_lint.debug() as watch:
        program()
    return caught.value, watch


def findings(program, **options):
    with warnings.catch_warnings(record=True) as caught, autograd_lint.debug(**options) as watch:
        warnings.simplefilter("always")
        program()
    assert [str(w.message)[:6] for w in caught if w.category is AutogradWarning] == codes(watch)
    return codes(watch)


def test_the_whole_text(tmp_path):
    error, _ = raised(load(tmp_path / "model.py", EXP).train)
    assert traceback.format_exception_only(error)[0].replace("Exp.apply(x)", "Exp.apply").splitlines() == [
        "autograd_lint.AutogradError: AGL201 Exp.backward uses `result` as a tensor, "
        "but it is ctx.saved_tensors, a tuple of 1 tensor",
        "  model.py:10  result = ctx.saved_tensors",
        "  model.py:11  return grad * result  <- used here",
        "  model.py:15  Exp.apply was called here",
        "  help: write `(result,) = ctx.saved_tensors`",
        "  torch said: only integer tensors of a single element can be converted to an index",
    ]


def test_a_finding_has_the_fields_of_the_report(tmp_path):
    _, watch = raised(load(path := tmp_path / "model.py", EXP).train)
    (found,) = watch.findings
    assert (found.code, found.name, found.severity) == ("AGL201", "saved-not-unpacked", "error")
    assert (found.path, found.line, found.column) == (str(path), 10, 9)
    assert [place.line for place in found.related] == [11, 15]


def test_existing_handlers_keep_working(tmp_path):
    train = load(tmp_path / "model.py", EXP).train
    with autograd_lint.debug(), pytest.raises(TypeError, match="only integer tensors") as caught:
        train()
    assert isinstance(caught.value, AutogradError)
    assert type(caught.value.__cause__) is TypeError


def test_it_survives_the_trip_to_another_process():
    error, _ = raised(lambda: Short.apply(leaf(), 2).sum().backward())
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy)) == (type(error), str(error))


def test_another_exception_passes_unchanged_with_a_note():
    original = KeyError("mine")

    class Lookup(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            raise original

    def program():
        Lookup.apply(leaf()).sum().backward()

    error, watch = raised(program)
    assert (error, error.args, codes(watch)) == (original, ("mine",), [])
    where = f"{__file__}:{program.__code__.co_firstlineno + 1}"
    assert error.__notes__ == [f"autograd_lint: raised in Lookup.backward; apply was called at {where}"]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda ctx, grad: grad @ torch.ones(5, 5),
        lambda ctx, grad: grad * (1, 2)[2],
        lambda ctx, grad: ctx.saved_tensors[0].no_such_method(),
        lambda ctx, grad: ctx.saved_tensors[0].shape[4],
        lambda ctx, grad: [rows * columns for rows, columns in [ctx.saved_tensors[0].shape]],
        lambda ctx, grad: grad.view(7),
        lambda ctx, grad: grad * [1.5],
        lambda ctx, grad: (lambda a, b: a)(*grad.shape),
        lambda ctx, grad: {}.get("scale").item(),
        lambda ctx, grad: torch.cat(ctx.saved_tensors, axes=0),
    ],
)
def test_an_ordinary_bug_in_backward_is_no_finding(mistake):
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        backward = staticmethod(mistake)

    error, watch = raised(lambda: Square.apply(leaf()).sum().backward())
    assert (isinstance(error, AutogradError), codes(watch)) == (False, [])


def test_a_shape_of_another_length_is_not_blamed_on_what_was_saved():
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            rows, columns = ctx.saved_tensors[0].shape
            return grad.view(rows, columns)

    error, watch = raised(lambda: Square.apply(leaf()).sum().backward())
    assert (type(error), codes(watch)) == (ValueError, [])


def test_an_error_of_a_builtin_operation_is_no_finding():
    def program():
        y = Shift.apply(leaf(), 1).exp()
        y.add_(1).sum().backward()

    error, watch = raised(program)
    assert (type(error), codes(watch)) == (RuntimeError, [])


def test_a_hazard_warns_once_at_its_line(tmp_path):
    train = shift(path := tmp_path / "model.py")
    with pytest.warns(AutogradWarning, match=r"AGL112 Shift\.backward") as caught, autograd_lint.debug():
        train()
        train()
    assert [(warning.filename, warning.lineno) for warning in caught] == [(str(path), 9)]


def test_a_warning_can_be_made_an_error(tmp_path):
    with warnings.catch_warnings(), pytest.raises(AutogradWarning, match="AGL112"), autograd_lint.debug():
        warnings.simplefilter("error", AutogradWarning)
        shift(tmp_path / "model.py")()


@pytest.mark.parametrize(
    ("comments", "expected"),
    [
        ({"on_return": "  # noqa: AGL112"}, []),
        ({"on_call": "  # noqa: AGL112"}, []),
        ({"on_return": "  # noqa: E501,AGL1"}, []),
        ({"on_return": "  # noqa: AGL101"}, ["AGL112"]),
    ],
)
def test_noqa_on_any_line_that_it_names(tmp_path, comments, expected):
    assert findings(shift(tmp_path / "model.py", **comments)) == expected


def test_a_silenced_error_is_torchs_own(tmp_path):
    error, watch = raised(load(tmp_path / "model.py", EXP.replace("* result", "* result  # noqa: AGL201")).train)
    assert (type(error), codes(watch)) == (TypeError, [])


def test_a_file_that_is_edited_and_loaded_again_is_read_again(tmp_path):
    path = tmp_path / "model.py"
    assert findings(shift(path)) == ["AGL112"]
    path.write_text(SHIFT.format(on_return="  # noqa: AGL112", on_call=""))
    assert findings(runpy.run_path(str(path))["train"]) == []


@pytest.mark.parametrize("setting", ['ignore = ["AGL112"]', 'per-file-ignores = {"model.py" = ["dropped-gradient"]}'])
def test_the_projects_settings_apply(tmp_path, setting):
    (tmp_path / "pyproject.toml").write_text(f"[tool.autograd-lint]\n{setting}\n")
    assert findings(shift(tmp_path / "model.py")) == []


def test_nan_is_looked_for_only_when_selected(tmp_path):
    class Norm(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.norm()

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            return grad * x / x.norm()

    def program(upstream=1.0):
        Norm.apply(torch.zeros(3, requires_grad=True)).backward(torch.tensor(upstream))

    assert findings(program) == []
    (tmp_path / "pyproject.toml").write_text('[tool.autograd-lint]\nextend-select = ["AGL113"]\n')
    assert findings(program) == ["AGL113"]
    assert findings(lambda: program(torch.nan)) == []


def test_an_installed_library_is_quiet_unless_asked_for_or_it_raises(tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    train = shift(folder / "library.py")
    assert findings(train) == []
    assert findings(train, libraries=True) == ["AGL112"]
    assert codes(raised(load(folder / "broken.py", EXP).train)[1]) == ["AGL201"]


def test_the_users_own_call_of_a_library_function_is_checked(tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    library = load(folder / "library.py", SHIFT.replace("x + bias", "x + bias[0]").format(on_return="", on_call=""))
    assert findings(lambda: library.Shift.apply(leaf(), [leaf()])) == ["AGL401"]


def defined(name):
    namespace = {}
    exec(compile(EXP, name, "exec"), namespace)
    return namespace["train"]


def test_a_notebook_cell_is_quoted(monkeypatch):
    name = "<ipython-input-3-9f2c>"
    monkeypatch.setitem(linecache.cache, name, (len(EXP), None, EXP.splitlines(keepends=True), name))
    assert f"{name}:10  result = ctx.saved_tensors" in str(raised(defined(name))[0])


def test_without_source_it_still_names_the_function_the_lines_and_the_call():
    lines = str(raised(defined("<stdin>"))[0]).splitlines()
    assert lines[0].startswith("AGL201 Exp.backward uses `result`")
    assert lines[1:4] == ["  <stdin>:10", "  <stdin>:11  used here", "  <stdin>:15  Exp.apply was called here"]


def test_a_file_as_people_save_it(tmp_path):
    (path := tmp_path / "modèle un.py").write_bytes(EXP.replace("    ", "\t").replace("\n", "\r\n").encode("utf-8-sig"))
    error, _ = raised(runpy.run_path(str(path))["train"])
    assert "modèle un.py:10  result = ctx.saved_tensors\n" in str(error)


def test_source_cannot_drive_the_terminal(tmp_path):
    error, _ = raised(load(tmp_path / "model.py", EXP.replace("* result", "* result  # \x1b[2J")).train)
    assert "[2J" in str(error)
    assert "\x1b" not in str(error)


def test_under_nested_the_names_are_the_users():
    @autograd_lint.nested
    class Affine(Function):
        @staticmethod
        def forward(ctx, x, weights):
            return x * 2 + weights["bias"]

        @staticmethod
        def backward(ctx, grad):
            return grad * 2, {"bias": grad.sum()}

    error, _ = raised(lambda: Affine.apply(leaf(), {"bias": leaf()}).sum().backward())
    assert "AGL111 Affine.backward returns a gradient of shape [] for `weights['bias']`" in str(error)


def test_each_line_of_a_silent_tuple_says_what_happens_there():
    class Relu(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x > 0)
            return x.relu()

        @staticmethod
        def backward(ctx, grad):
            mask = ctx.saved_tensors
            grad = grad.clone()
            grad[mask == 0] = 0
            return grad

    with pytest.warns(AutogradWarning, match="AGL201") as caught, autograd_lint.debug():
        Relu.apply(leaf()).sum().backward()
    assert "ctx.save_for_backward(x > 0)  <- saved here" in str(caught[0].message)
    assert "grad[mask == 0] = 0  <- used as a tensor in `mask == 0`" in str(caught[0].message)


@pytest.mark.filterwarnings("ignore")
def test_a_true_failure_of_gradcheck_with_a_long_step_stays_torchs_own():
    class Wrong(Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * 3

    error, watch = raised(lambda: torch.autograd.gradcheck(Wrong.apply, (leaf(),), eps=1e-2, atol=1e-2))
    assert (isinstance(error, AutogradError), codes(watch)) == (False, [])


def test_naming_a_non_leaf_again_and_again_leaves_one_note():
    hidden = leaf() + 1
    with autograd_lint.debug():
        for _ in range(3):
            (hidden + 1).sum().backward(inputs=[hidden])
    assert list(map(len, hidden.grad_fn.metadata.values())) == [1]


def test_an_error_in_backward_that_no_rule_explains_is_listed_once():
    class Broken(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            raise KeyError(len(grad))

    with autograd_lint.debug() as watch:
        for _ in range(2):
            with pytest.raises(KeyError):
                Broken.apply(leaf()).sum().backward()
    (sentence,) = watch.unexplained
    assert sentence.startswith("Broken.backward (") and sentence.endswith(") raised KeyError")
    assert watch.findings == []
