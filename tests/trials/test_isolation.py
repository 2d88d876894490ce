"""A replay leaves no trace, in a forked child and in the program's own process."""

import ctypes
import logging
import os
import socket
import subprocess
import threading

import numpy
import pytest
import torch
from trials.support import function, randn, store, trained, watched

from autograd_lint.trials import checks, schedule
from autograd_lint.trials.recording import ledger

X = trained(randn(4, 3))


@pytest.fixture(params=["child", "process"])
def venue(request):
    request.getfixturevalue("forks" if request.param == "child" else "in_process")
    return request.param


def with_effect(effect):
    """The verdict on a correct Function whose backward also does this."""

    def backward(grad, x):
        effect(grad)
        return 2 * grad

    op = function(lambda x: 2 * x, backward)
    return watched(lambda: op.apply(X).sum().backward()).verdicts()[0].removeprefix("Op: ")


def test_it_prints_and_logs_nothing(venue, capfd, caplog):
    assert with_effect(lambda grad: (print("step"), logging.warning("step"))).startswith("verified")
    assert (capfd.readouterr().out, len(caplog.records)) == ("step\n", 1)


@pytest.mark.parametrize("how", ["text", "save", "caught"])
def test_it_writes_no_file(venue, how, tmp_path):
    file, contents = tmp_path / "gradient", []

    def write(grad):
        try:
            torch.save(grad, file) if how == "save" else file.write_text(str(grad.tolist()))
        except Exception:
            if how != "caught":
                raise
        contents.append(file.read_bytes())

    assert with_effect(write) == "not checked: it writes a file"
    assert contents == [file.read_bytes()]


def test_it_adds_nothing_to_a_file_that_is_open(venue, tmp_path):
    with (tmp_path / "log").open("w") as log:
        found = with_effect(lambda grad: print("step", file=log, flush=True))
    assert (tmp_path / "log").read_text() == "step\n"
    assert found.startswith("verified" if venue == "child" else "not checked: it can reach an open file")


def test_it_reaches_no_other_process(venue):
    assert with_effect(lambda grad: subprocess.run(["true"], check=True)) == "not checked: it reaches another process"
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert with_effect(lambda grad: ours.send(b"x")).startswith("not checked")
        assert theirs.recv(9) == b"x"


def test_python_state_is_kept(venue):
    steps = {"count": 0}
    assert with_effect(lambda grad: steps.update(count=steps["count"] + 1)).startswith("verified")
    assert steps == {"count": 1}


def test_an_iterator_is_not_used_up(venue):
    numbers = iter(range(999))
    found = with_effect(lambda grad: next(numbers))
    assert next(numbers) == 1
    assert found.startswith("verified" if venue == "child" else "not checked: it can reach an iterator")


@pytest.mark.parametrize("how", ["operator", "kernel", "data"])
def test_other_tensors_are_kept(venue, how):
    total = torch.zeros(1)
    effects = {
        "operator": lambda grad: total.add_(1),
        "kernel": lambda grad: store(total, total + 1),
        "data": lambda grad: setattr(total, "data", total + 1),
    }
    found = with_effect(effects[how])
    assert total == 1
    is_refused = (venue, how) == ("process", "operator")
    assert found.startswith("not checked: it writes to a tensor that is not among" if is_refused else "verified")


def test_shared_memory_is_kept(forks):
    total = torch.zeros(1).share_memory_()
    assert with_effect(lambda grad: total.add_(1)).startswith("not checked: it writes to memory that it shares")
    assert total == 1


def test_a_mapped_file_is_kept(venue, tmp_path):
    mapped = numpy.memmap(tmp_path / "offloaded", numpy.float32, "w+", shape=(1,))
    assert with_effect(lambda grad: numpy.add(mapped, 1, out=mapped)).startswith("not checked")
    assert mapped[0] == 1


def test_the_random_state_is_kept(venue):
    torch.manual_seed(0)
    assert with_effect(lambda grad: torch.rand(1)).startswith("verified")
    after = torch.rand(1)
    torch.manual_seed(0)
    assert after == torch.rand(1) * 0 + torch.rand(1)


def test_another_threads_work_is_not_undone(in_process):
    done = threading.Event()
    thread = threading.Thread(target=lambda: done.wait())
    thread.start()
    try:
        assert with_effect(lambda grad: None).startswith("not checked: another thread of the program is running")
    finally:
        done.set()
        thread.join()


def test_a_crash_costs_only_its_trial(forks):
    def crash_in_float64(grad):
        if grad.dtype is torch.float64:
            ctypes.string_at(0)

    found = with_effect(crash_in_float64)
    assert found.startswith(
        "partly checked: 11 trials passed; no trial of precision, since a replay crashed with SIGSEGV"
    )


def test_a_hang_is_survived(monkeypatch, forks):
    monkeypatch.setattr(schedule, "_IDLE_SECONDS", 0.5)
    process = os.getpid()
    found = with_effect(lambda grad: os.getpid() == process or threading.Event().wait())
    assert found == "not checked: a replay waited for another thread or process"


@pytest.mark.filterwarnings("ignore::autograd_lint.AutogradWarning")
def test_a_fault_of_ours_is_shown_as_ours_and_costs_only_its_trial(monkeypatch):
    import autograd_lint

    broken = [
        trial._replace(run=lambda bench: bench.nothing) if trial.code == "AGL212" else trial for trial in checks.TRIALS
    ]
    monkeypatch.setattr(ledger, "TRIALS", broken)
    with autograd_lint.debug(verify=True) as watch:
        function(torch.neg, lambda g, x: -g).apply(X)
    assert "12 trials passed; no trial of release, since internal fault in autograd_lint" in watch.verdicts()[0]
    assert len(watch.faults) == 1
