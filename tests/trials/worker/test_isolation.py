"""A replay cannot touch the program, its files or other processes, and a crash or a hang costs one trial."""

import csv
import ctypes
import logging
import os
import socket
import sqlite3
import subprocess
import sys
import threading
import time

import numpy
import psutil
import pytest
import torch
from trials.support import complaint, function, randn, store, trained, watched

from autograd_lint.trials.worker import client

X = trained(randn(4, 3))
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux confines native code")


def with_effect(effect):
    """The verdict on a correct Function whose backward also does this."""

    def backward(grad, x):
        effect(grad)
        return 2 * grad

    op = function(lambda x: 2 * x, backward)
    return watched(lambda: op.apply(X).sum().backward()).verdicts()[0].removeprefix("Op: ")


def in_replays(effect):
    program = os.getpid()
    return lambda grad: os.getpid() == program or effect(grad)


def test_it_prints_and_logs_nothing(capfd, caplog):
    found = with_effect(lambda grad: (print("step"), os.write(2, b"native"), logging.warning("step")))
    assert found.startswith("verified")
    assert (*capfd.readouterr(), len(caplog.records)) == ("step\n", "native", 1)


@pytest.mark.parametrize("how", ["text", "caught", "remove", "save"])
def test_it_names_the_file_that_it_may_not_write(how, tmp_path):
    (file := tmp_path / "gradient").write_text("kept")

    def write(grad):
        try:
            if how == "save":
                torch.save(grad, str(file))
            file.unlink() if how == "remove" else file.write_text("replayed")
        except Exception:
            if how != "caught":
                raise

    assert with_effect(in_replays(write)) == f"not checked: it writes to the file {file}"
    assert file.read_text() == "kept"


def native_write(path):
    libc = ctypes.CDLL(None)
    libc.write(libc.open(os.fsencode(path), os.O_WRONLY | os.O_TRUNC), b"replayed", 8)
    libc.truncate(os.fsencode(path), 0)
    libc.chmod(os.fsencode(path), 0)
    libc.unlink(os.fsencode(path))


@on_linux
@pytest.mark.parametrize(
    "write",
    [native_write, lambda path: torch.save(X, str(path)), lambda path: subprocess.run(["rm", path], check=False)],
)
def test_neither_native_code_nor_a_child_process_changes_a_file(write, tmp_path):
    (file := tmp_path / "checkpoint").write_text("kept")
    before = file.stat()
    with_effect(in_replays(lambda grad: write(file)))
    assert (file.read_text(), file.stat().st_mode, file.stat().st_mtime_ns) == (
        "kept",
        before.st_mode,
        before.st_mtime_ns,
    )


@on_linux
def test_native_code_reaches_no_other_process(tmp_path):
    """The replay's gradient is right only if the system refuses both the signal and the connection."""
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(address := f"\0autograd-lint-test-{os.getpid()}")
        server.listen()
        program = os.getpid()

        def reach(grad):
            libc, name = ctypes.CDLL(None), socket.AF_UNIX.to_bytes(2, sys.byteorder) + address.encode()
            with socket.socket(socket.AF_UNIX) as own:
                assert libc.connect(own.fileno(), name, len(name)) == -1
            assert libc.kill(program, 0) == libc.socket(socket.AF_INET, socket.SOCK_STREAM, 0) == -1

        assert with_effect(in_replays(reach)).startswith("verified")


def test_it_adds_nothing_to_a_file_that_is_open(tmp_path):
    with (tmp_path / "log").open("w") as log:
        assert with_effect(lambda grad: print("step", file=log, flush=True)).startswith("verified")
        table = csv.writer(log)
        assert with_effect(lambda grad: table.writerow([1])).startswith("not checked: it uses `table`, a csv.writer")
    assert (tmp_path / "log").read_text() == "step\n1\n"


def test_a_database_is_named_and_stops_only_the_calls_that_use_it(tmp_path):
    database = sqlite3.connect(tmp_path / "runs.db")
    op = function(
        lambda x, logs: 2 * x if not logs or database.execute("select 1") else x, lambda g, x, y: (2 * g, None)
    )
    (found,) = watched(lambda: [op.apply(X, logs).sum().backward() for logs in (False, True)]).verdicts()
    database.close()
    assert "1 of 2 distinct calls were tried, since it uses `database`, a sqlite3.Connection, which cannot" in found


def test_a_socket_is_not_sent():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert with_effect(lambda grad: ours.send(b"x")).startswith("not checked: it uses `ours`, a socket.socket")
        assert theirs.recv(9) == b"x"


def test_the_programs_objects_are_kept(tmp_path):
    steps, numbers, array, total = {"count": 0}, iter(range(9999)), numpy.zeros(1), torch.zeros(1)
    shared, mapped = torch.zeros(1).share_memory_(), numpy.memmap(tmp_path / "offloaded", "f", "w+", shape=(1,))

    def count(grad):
        steps["count"] += 1
        next(numbers)
        store(total, total + 1)
        shared.add_(1)
        for each in (array, mapped):
            each += 1

    assert with_effect(count).startswith("verified")
    assert (steps["count"], next(numbers), array[0], total, shared, mapped[0]) == (1,) * 6


def test_the_random_state_is_kept():
    torch.manual_seed(0)
    assert with_effect(lambda grad: torch.rand(1)).startswith("verified")
    after = torch.rand(1)
    torch.manual_seed(0)
    assert after == torch.rand(1) * 0 + torch.rand(1)


def test_a_breakpoint_is_passed_over():
    assert with_effect(in_replays(lambda grad: (breakpoint(), __import__("pdb").set_trace()))).startswith("verified")


def test_any_compiler_may_fill_its_cache():
    def compile_kernel(grad):
        os.makedirs(folder := os.path.expanduser("~/.cache/some_compiler"), exist_ok=True)
        with open(f"{folder}/{grad.dtype}.cubin", "w") as file:
            file.write("kernel")

    assert with_effect(in_replays(compile_kernel)).startswith("verified")


def test_a_kernel_in_a_dict_is_compiled_once():
    kernels = {}

    def launch(grad):
        marker = os.path.expanduser(f"~/compiled-{id(kernels)}-{grad.dtype}")
        if grad.dtype not in kernels:
            open(marker, "x").close()
            kernels[grad.dtype] = torch.neg

    assert with_effect(in_replays(launch)).startswith("verified")


def test_a_crash_costs_only_its_trial():
    def crash_in_float64(grad):
        if grad.dtype is torch.float64:
            ctypes.string_at(0)

    found = with_effect(crash_in_float64)
    assert found.startswith("partly checked")
    assert "the derivative" in found and "since a replay crashed with SIGSEGV" in found


def test_a_crash_that_a_layout_causes_is_that_trials_finding():
    def forward(x):
        if not x.is_contiguous():
            ctypes.string_at(0)  # the crash
        return 2 * x

    crash, wrong = watched(lambda: function(forward, lambda g, x: 3 * g).apply(X).sum().backward()).findings
    assert (crash.code, wrong.code) == ("AGL603", "AGL601")
    assert "a replay with a non-contiguous input crashed with SIGSEGV" in crash.message
    assert crash.line == forward.__code__.co_firstlineno + 2


def test_a_lost_device_costs_one_trial_and_no_other_function():
    """Like CUDA after a misaligned load: the launch returns, and every later synchronisation raises."""

    def poison():
        def fail(*args, **kwargs):
            raise RuntimeError("CUDA error: misaligned address")

        torch.Tensor.cpu = fail

    class Innocent(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: -x)
        backward = staticmethod(lambda ctx, grad: -grad)

    op = function(lambda x: (x.stride(0) == 1 and poison()) or 2 * x, lambda g, x: 2 * g)
    watch = watched(lambda: [each.apply(X).sum().backward() for each in (op, Innocent)])
    assert [found.code for found in watch.findings] == ["AGL603"], watch.verdicts()
    assert watch.verdicts()[1].startswith("Innocent: verified")


def test_a_replay_that_spins_is_stopped():
    def spin_if_frozen(x, y):
        while not y.requires_grad:
            pass
        return x * y

    op = function(spin_if_frozen, lambda g, x, y: (g * y, g * x))
    (found,) = watched(lambda: op.apply(X, X + 1).sum().backward()).verdicts()
    assert "no result for freezing an input, since a replay was still running after" in found


def test_the_worker_ends_with_its_parent(tmp_path):
    script = (
        "import os, psutil, torch, autograd_lint\n"
        "autograd_lint.verify(torch.sin, torch.ones(2, requires_grad=True))\n"
        "print(psutil.Process().children()[0].pid, flush=True)\nos._exit(0)\n"
    )
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    pid = int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, env=environment).stdout)
    workers = [psutil.Process(pid)] if psutil.pid_exists(pid) else []
    assert all(one.status() == psutil.STATUS_ZOMBIE for one in psutil.wait_procs(workers, timeout=5)[1])
    for _ in range(200):
        if list(tmp_path.glob("autograd-lint-*")):
            time.sleep(0.05)
    assert not list(tmp_path.glob("autograd-lint-*"))


def test_a_worker_that_cannot_start_checks_nothing_and_verify_runs_in_the_caller(monkeypatch):
    client.stop()
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    assert with_effect(lambda grad: None).startswith("not checked: the worker process could not be started")
    assert "2 times the true gradient" in complaint(function(torch.neg, lambda g, x: -2 * g), X)


def test_verify_falls_back_to_the_caller_where_the_worker_lacks_something():
    ready = threading.Event()
    numbers = (2 for _ in iter(ready.is_set, True))
    op = function(lambda x: x * next(numbers), lambda g, x: 2 * g)
    assert complaint(op, X) == ""


def test_verify_leaves_python_state_to_the_worker():
    calls = []
    assert complaint(function(lambda x: calls.append(1) or -x, lambda g, x: -g), X) == ""
    assert len(calls) < 6
