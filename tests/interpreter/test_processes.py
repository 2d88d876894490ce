"""What needs a process of its own: the interpreter patches torch for good, and Triton either interprets or compiles."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

HERE = Path(__file__).parent
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is built only for Linux")


def python(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"} | variables
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


@needs_triton
def test_cuda_programs_under_the_interpreter(tmp_path):
    for name in ("cuda_torch.py", "cuda_kernels.py", "without_a_gpu.py"):
        shutil.copy(HERE / name, tmp_path / f"test_{name}")
    (tmp_path / "conftest.py").write_text("import torch, triton\nassert torch.cuda.is_available()\n", encoding="utf-8")
    done = python("-m", "pytest", "-q", "--autograd-lint-interpret", "--rootdir", str(tmp_path), str(tmp_path))
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


@needs_triton
def test_offsets_of_a_compiled_kernel(tmp_path):
    done = python(str(HERE / "compiled_program.py"), TRITON_CACHE_DIR=str(tmp_path))
    assert done.returncode == 0, done.stderr
    found = {name: findings for name, findings in json.loads(done.stdout).items() if findings}
    assert found == {"narrow": [["AGL612", "return row * stride"]]}


def test_installing_imports_neither_torch_nor_triton():
    code = "import sys, autograd_lint.interpreter as i; i.install(); print({'torch', 'triton'} & set(sys.modules))"
    assert python("-c", code).stdout == "set()\n"


@needs_triton
def test_installing_after_triton_is_imported_says_why_it_cannot():
    done = python("-c", "import triton, autograd_lint.interpreter as i; i.install()")
    assert "Triton was imported before the interpreter was switched on" in done.stderr
