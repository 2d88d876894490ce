"""Experiments for a real GPU, each in a process of its own, since one may kill its CUDA context: `make test-gpu`.

Without a GPU, `pytest tests/gpu --autograd-lint-interpret` rehearses those that the interpreter can run.
"""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

from autograd_lint.interpreter import is_installed

TESTS = Path(__file__).parent.parent
EXPERIMENTS = TESTS / "gpu" / "programs" / "experiments.py"
pytestmark = pytest.mark.skipif(not (torch.cuda.is_available() and find_spec("triton")), reason="needs a CUDA GPU")
real_gpu = pytest.mark.skipif(is_installed(), reason="needs a real GPU")
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


class Ran(NamedTuple):
    codes: set[str]
    stdout: str
    stderr: str

    def is_verified(self, name):
        return any(name in line and ": verified" in line for line in self.stderr.splitlines())


def execute(*command, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"} | variables
    done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "internal fault" not in done.stderr, done.stdout + done.stderr
    return done


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(options, *experiment, **variables):
        options = [*options.split(), *["--interpret"] * is_installed(), "--report", "report.json"]
        done = execute(sys.executable, "-m", "autograd_lint", "run", *options, EXPERIMENTS, *experiment, **variables)
        findings = json.loads(Path("report.json").read_text(encoding="utf-8"))
        return Ran({finding["code"] for finding in findings}, done.stdout, done.stderr)

    return run


@real_gpu
def test_a_gpu_does_what_the_interpreter_imitates():
    files = [TESTS / "interpreter" / name for name in ("cuda_torch.py", "cuda_kernels.py")]
    execute(sys.executable, "-m", "pytest", "-q", "--noconftest", *files)


@real_gpu
def test_the_tests_that_take_a_device():
    folders = [TESTS / name for name in ("runtime", "adapters", "trials")]
    execute(sys.executable, "-m", "pytest", "-q", "-p", "on_cuda", *folders, PYTHONPATH=str(EXPERIMENTS.parent))


@real_gpu
def test_replays_fill_the_kernel_cache_once(run, tmp_path):
    cache, kernels = tmp_path / "cache", []
    for _ in range(2):
        assert run("--verify", "norm", TRITON_CACHE_DIR=str(cache)).is_verified("Norm")
        kernels.append(set(cache.rglob("*.cubin")))
    assert kernels[0] and kernels[0] == kernels[1]


@real_gpu
def test_a_call_of_real_size(run):
    assert run("--verify", "norm", "", "bfloat16", "4096", "4096").is_verified("Norm")


@real_gpu
@pytest.mark.skipif(not find_spec("liger_kernel"), reason="needs liger-kernel")
def test_liger_kernel_at_real_size(run):
    ran = run("--verify --libraries", "liger")
    # It overwrites grad_output and saved tensors on purpose.
    assert ran.codes <= {"AGL209", "AGL404", "AGL405"} and "not checked" not in ran.stderr


@pytest.mark.parametrize(("factor", "codes"), [("3", set()), ("6", {"AGL601"})])
def test_an_operator_made_of_kernels(run, factor, codes):
    ran = run("--verify", "operator", factor)
    assert ran.codes == codes and ran.is_verified("triple") != bool(codes)


def test_a_dead_context_costs_one_trial(run):
    ran = run("--verify", "misaligned_then_correct")
    assert "AGL603" in ran.codes and ran.is_verified("Attention")


@pytest.mark.parametrize(("fault", "dtype"), [("", "float32"), ("doubled", "float32"), ("doubled", "bfloat16")])
def test_products_in_tf32(run, fault, dtype):
    ran = run("--verify", "attention", fault, dtype)
    assert ran.codes == ({"AGL601"} if fault else set()) and ran.is_verified("Attention") != bool(fault)


def test_a_cudnn_convolution(run):
    assert not run("", "convolution").codes


@pytest.mark.parametrize(
    ("fault", "code"), [("", None), ("doubled", "AGL601"), ("unwritten", "AGL602"), ("autotuner", "AGL611")]
)
def test_planted_faults_in_bfloat16(run, fault, code):
    ran = run("--verify" if fault else "--explore", "norm", fault, "bfloat16")
    assert ran.codes == ({code} if code else set()) and ran.is_verified("Norm") != bool(code)


def test_the_layout_trials_spare_other_tensors(run):
    assert "AGL603" in run("", "neighbours_stay_as_they_are").stdout


@real_gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
def test_the_trials_of_a_correct_kernel_stay_inside_their_allocations(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-m", "autograd_lint", "run", "--verify", EXPERIMENTS, "norm"]
    checker = ["compute-sanitizer", "--error-exitcode", "1", "--target-processes", "all"]
    assert ": verified" in execute(*checker, *command, PYTORCH_NO_CUDA_MEMORY_CACHING="1").stderr


@real_gpu
@pytest.mark.parametrize("hooks", ["plain", "hooks"])
def test_graph_capture_gives_the_same_bits(run, hooks):
    ran = run("--verify", "graph", hooks)
    assert not ran.codes and ran.stdout == execute(sys.executable, EXPERIMENTS, "graph", hooks).stdout


def test_watching_never_synchronises(run):
    assert not run("", "never_synchronises").codes


def test_an_offset_that_wraps(run):
    assert run("", "huge_tensor").codes == {"AGL612"}


@two_gpus
def test_a_call_on_the_second_device(run):
    assert run("--verify", "second_device").is_verified("Norm")


@two_gpus
def test_a_ring_over_nccl():
    execute(sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2", EXPERIMENTS, "ring")
