"""`python -m autograd_lint run`, as a process of its own."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from runtime.support import python

FUNCTIONS = """\
import torch

class Shift(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bias=0):
        return x + bias
    @staticmethod
    def backward(ctx, grad):
        return grad, None

x = torch.ones(3, requires_grad=True)
"""
FACTS = """\
import sys, __main__
print(sys.argv, __name__, __file__, sys.path[0], __main__.__dict__ is globals(), __spec__ and __spec__.name)
print("torch" in sys.modules, sys.path[1:], sorted(globals()), type(__loader__), __package__, sys.orig_argv[1:])
print(sys.excepthook is sys.__excepthook__)
"""


def run(folder, *arguments, **variables):
    return python("-m", "autograd_lint", "run", *arguments, cwd=folder, **variables)


def reported(path):
    return [(found["code"], found["line"]) for found in json.loads(path.read_text())]


@pytest.mark.parametrize("program", [["tools/facts.py"], ["-m", "tools.facts"], ["-m", "tools"], ["tools"]])
def test_a_program_sees_what_it_would_under_python(tmp_path, program):
    (tmp_path / "tools").mkdir()
    for name in ("facts.py", "__main__.py"):
        (tmp_path / "tools" / name).write_text(FACTS)
    command = [*program, "--report", "two words", "-m", "--", "-h"]
    result = run(tmp_path, *command)
    assert result.stdout == python(*command, cwd=tmp_path).stdout != ""
    assert result.stderr == "autograd_lint: Watched 0 Functions in 0 calls: no findings.\n"


@pytest.mark.parametrize("ending", ["pass", "sys.exit(7)", "sys.exit('no data')", "raise KeyboardInterrupt", "def ("])
def test_the_exit_status_and_the_traceback_are_kept(tmp_path, ending):
    (tmp_path / "train.py").write_text(f"import sys\n{ending}\n")
    plain, result = python("train.py", cwd=tmp_path), run(tmp_path, "--report", "out/found.json", "train.py")
    assert result.returncode == plain.returncode
    assert result.stderr.splitlines()[:-1] == plain.stderr.splitlines()
    assert reported(tmp_path / "out/found.json") == []


@pytest.mark.parametrize("program", [["train.py"], ["-m", "train"]])
def test_a_crash_looks_the_same_to_exit_handlers_and_in_the_terminal(tmp_path, program):
    (tmp_path / "train.py").write_text(
        "import atexit, pickle, sys, traceback\nclass Net: pass\n"
        "@atexit.register\ndef save():\n"
        "    print(pickle.dumps(Net()), repr(sys.last_value), traceback.format_tb(sys.last_traceback))\n"
        "raise KeyError(3)\n"
    )
    plain, result = python(*program, cwd=tmp_path), run(tmp_path, *program)
    assert "KeyError(3)" in plain.stdout
    assert (result.stdout, result.returncode) == (plain.stdout, plain.returncode)
    assert result.stderr.splitlines()[:-1] == plain.stderr.splitlines()


def test_errors_that_do_not_end_the_program_are_diagnosed_too(tmp_path):
    (tmp_path / "train.py").write_text(
        FUNCTIONS + "import threading, warnings, autograd_lint\n"
        "try: Shift.apply()\nexcept TypeError: pass\n"
        "(thread := threading.Thread(target=lambda: Shift.apply(x, wrong=1))).start(); thread.join()\n"
        "warnings.simplefilter('error', autograd_lint.AutogradWarning)\n"
        "try: Shift.apply(x, x * 2).sum().backward()\nexcept autograd_lint.AutogradWarning: print('as asked')\n"
    )
    result = run(tmp_path, "train.py")
    assert (result.returncode, result.stdout) == (0, "as asked\n")
    assert "autograd_lint: an error that was caught, or raised in a worker: AGL305 Shift.apply" in result.stderr
    assert "\nautograd_lint.AutogradError: AGL307 Shift.apply" in result.stderr
    assert "autograd_lint: train.py:15: AGL307 Shift.apply" in result.stderr


def test_a_crash_is_diagnosed_reported_and_counted(tmp_path):
    ending = "import os\nos.chdir('..')\nShift.apply(x, x * 2).sum().backward()\nShift.apply(x, wrong=1)\n"
    (tmp_path / "train.py").write_text(FUNCTIONS + ending)
    result = run(tmp_path, "--report", "found.json", "train.py")
    assert result.returncode == 1
    assert "AutogradWarning: AGL112 Shift.backward" in result.stderr
    assert "AutogradError: AGL307 Shift.apply" in result.stderr
    assert result.stderr.splitlines()[-1].startswith(
        "autograd_lint: Watched 1 Function in 1 call: 1 error, 1 warning. Next: start with"
    )
    assert reported(tmp_path / "found.json") == [("AGL112", 9), ("AGL307", 15)]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_the_report_outlives_a_kill(tmp_path):
    ending = "Shift.apply(x, x * 2).sum().backward()\nimport os\nos.kill(os.getpid(), 9)\n"
    (tmp_path / "train.py").write_text(FUNCTIONS + ending)
    assert run(tmp_path, "--report", "found.json", "train.py").returncode == -signal.SIGKILL
    assert reported(tmp_path / "found.json") == [("AGL112", 9)]


def test_a_warning_keeps_the_status_and_a_late_thread_is_watched(tmp_path):
    # Here it is this package that first imports torch.
    beginning = "from autograd_lint import nested\n"
    ending = "import threading\nthreading.Timer(0.2, lambda: Shift.apply(x, x * 2).sum().backward()).start()\n"
    (tmp_path / "train.py").write_text(beginning + FUNCTIONS + ending)
    result = run(tmp_path, "train.py")
    assert result.returncode == 0
    assert result.stderr.endswith(
        "Watched 1 Function in 1 call: 1 warning. Next: `autograd-lint explain AGL112` tells more.\n"
    )


def test_a_spawned_process_finds_the_scripts_functions(tmp_path):
    (tmp_path / "train.py").write_text(
        "import multiprocessing\ndef work(): print('worked')\nif __name__ == '__main__':\n"
        "    multiprocessing.get_context('spawn').Process(target=work).start()\n"
    )
    assert run(tmp_path, "train.py").stdout == "worked\n"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "name a script"),
        (["absent.py"], "absent.py: no such file"),
        (["-m", "absent"], "No module named absent"),
        (["--steps", "0", "train.py"], "--steps takes a number from 1"),
        (["--select", "AGL999", "train.py"], "unknown rule `AGL999`"),
        (["--verdicts", "train.py", "train.py"], "train.py is not a file of verdicts"),
        (["--verdicts", "a.json", "--report", "a.json", "train.py"], "need a file each"),
        (["--steps", "1", "-m", "torch.distributed.run", "train.py"], "ranks would not be watched"),
        (["--verfy", "train.py"], "--verfy"),
        (["--report", "train.py/found.json", "train.py"], "train.py"),
        (["--report", "train.py", "train.py"], "train.py is not a report"),
    ],
)
def test_a_wrong_command_says_why_and_runs_nothing(tmp_path, arguments, complaint):
    (script := tmp_path / "train.py").write_text("print('ran')")
    result = run(tmp_path, *arguments)
    assert (result.returncode != 0, result.stdout, script.read_text()) == (True, "", "print('ran')")
    assert complaint in result.stderr
    assert "Traceback" not in result.stderr


WARNING = "Shift.apply(x, x * 2).sum().backward()\n"


@pytest.mark.parametrize(
    ("options", "ending", "status"),
    [
        ([], "import atexit\natexit.register(lambda: Shift.apply(x, x * 2).sum().backward())\n", 1),
        ([], WARNING + "raise SystemExit(7)\n", 7),
        (["--ignore", "AGL1", "--extend-select=AGL113"], WARNING, 0),
    ],
    ids=["late finding", "own status", "ignored"],
)
def test_fail_changes_only_the_status_of_a_program_that_succeeds(tmp_path, options, ending, status):
    (tmp_path / "train.py").write_text(FUNCTIONS + "log = open('log', 'w')\nlog.write('never closed')\n" + ending)
    result = run(tmp_path, "--fail", *options, "train.py")
    assert (result.returncode, (tmp_path / "log").read_text()) == (status, "never closed")
    assert result.stderr.count("Watched 1 Function") == 1


def test_steps_run_none_of_the_programs_code_after_the_last(tmp_path):
    (tmp_path / "train.py").write_text(
        FUNCTIONS + "import atexit, subprocess, sys, threading\natexit.register(print, 'saved at exit')\n"
        "threading.Thread(target=threading.Event().wait).start()\n"
        "helper = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(999)'])\n"
        "try:\n    while True:\n        Shift.apply(x, 1).sum().backward()\n        print('step')\n"
        "finally:\n    print('saved')\n"
    )
    # The helper has the same pipes, so that this returns only once it has been ended too.
    result = run(tmp_path, "--verify", "--steps", "3", "--verdicts", "verdicts.json", "train.py")
    assert (result.returncode, result.stdout) == (0, "step\nstep\n")
    assert "Traceback" not in result.stderr
    assert "autograd_lint: Stopped after 3 backward passes.\n" in result.stderr
    (entry,) = json.loads((tmp_path / "verdicts.json").read_text())
    del entry["detail"]
    place = {"name": "Shift", "path": str(tmp_path / "train.py"), "line": 7}
    verdict = {"status": "verified", "complete": True, "derivative": "passed", "wrong_values": [], "hazards": []}
    assert entry.items() >= {**place, "forward_calls": 3, "backward_calls": 3, **verdict}.items()


WRONG = FUNCTIONS.replace("return grad,", "return 2 * grad,") + "import os\nShift.apply(x, 1).sum().backward()\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize(("ending", "status"), [("os._exit(0)", 1), ("os.kill(os.getpid(), 9)", -9)])
def test_the_trials_follow_any_end_of_the_program(tmp_path, ending, status):
    (tmp_path / "train.py").write_text(WRONG + ending)
    (temporary := tmp_path / "tmp").mkdir()
    result = run(tmp_path, "--verify", "--fail", "train.py", TMPDIR=str(temporary))
    assert result.returncode == status
    assert result.stderr.count("it is 2 times the true gradient") == 1
    assert not list(temporary.glob("autograd-lint*"))


def started(folder, *arguments):
    """`run` in a process group of its own, once the program has printed a line."""
    command = [sys.executable, "-m", "autograd_lint", "run", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen(command, cwd=folder, text=True, start_new_session=True, **pipes)
    process.stdout.readline()
    return process


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("send", ["kill", "killpg"])
def test_a_signal_reaches_the_program_once(tmp_path, send):
    (tmp_path / "train.py").write_text(
        "import signal, time\nheard = []\nsignal.signal(signal.SIGTERM, lambda *_: heard.append(1))\n"
        "print(flush=True)\nwhile not heard:\n    time.sleep(0.01)\ntime.sleep(0.5)\nprint(len(heard))\n"
    )
    process = started(tmp_path, "--fail", "train.py")
    getattr(os, send)(process.pid, signal.SIGTERM)
    assert (process.communicate(timeout=60)[0], process.returncode) == ("1\n", 0)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_the_program_does_not_outlive_a_killed_command(tmp_path):
    (tmp_path / "train.py").write_text("import time\nprint(flush=True)\ntime.sleep(999)\n")
    process = started(tmp_path, "--fail", "train.py")
    process.kill()
    assert process.communicate(timeout=60)[0] == ""


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_replays_that_are_interrupted_never_pass(tmp_path):
    slow = "import os\nprogram = os.getpid()\n" + FUNCTIONS.replace(
        "return x +", "while os.getpid() != program: pass\n        return x +"
    )
    (tmp_path / "train.py").write_text(slow + "Shift.apply(x, 1)\nprint(program)\n")
    process = started(tmp_path, "--verify", "--fail", "train.py")
    while not any(
        "trials.worker" in " ".join(child.cmdline())
        for child in psutil.Process(process.pid).children()
        if child.status() != "zombie"
    ):
        time.sleep(0.05)
    process.terminate()
    errors = process.communicate(timeout=60)[1]
    assert process.returncode == -signal.SIGTERM
    assert "Shift: not checked: the replays were interrupted" in errors


def test_a_gate_that_checked_nothing_does_not_pass(tmp_path):
    (tmp_path / "train.py").write_text("import subprocess\n")
    result = run(tmp_path, "--verify", "--fail", "train.py")
    assert result.returncode == 1
    assert "no Function could be checked" in result.stderr


def test_enable_reports_at_exit(tmp_path):
    (tmp_path / "train.py").write_text("import autograd_lint\nautograd_lint.enable(verify=True)\n" + WRONG)
    assert "AGL601" in python("train.py", cwd=tmp_path).stderr


def test_the_ranks_of_torchs_spawn_come_into_one_summary_and_take_their_steps(tmp_path):
    (tmp_path / "train.py").write_text(
        FUNCTIONS + "def work(rank, rendezvous):\n"
        "    rendezvous.wait()\n"
        "    for _ in torch.utils.data.DataLoader(range(99), num_workers=1, multiprocessing_context='fork'):\n"
        "        Shift.apply(x, x * 2).sum().backward()\n"
        "if __name__ == '__main__':\n    Shift.apply(x, 1)\n"
        "    torch.multiprocessing.spawn(work, (torch.multiprocessing.get_context('spawn').Barrier(2),), nprocs=2)\n"
        "    print('evaluating')\n"
    )
    (temporary := tmp_path / "tmp").mkdir()
    result = run(tmp_path, "--steps", "3", "--fail", "--report", "found.json", "./train.py", TMPDIR=str(temporary))
    assert (result.returncode, result.stdout) == (1, "")
    assert "Traceback" not in result.stderr
    assert result.stderr.count("AutogradWarning: AGL112") == 1
    assert result.stderr.endswith(
        "Watched 1 Function in at least 7 calls: 1 warning. Next: `autograd-lint explain AGL112` tells more.\n"
    )
    assert reported(tmp_path / "found.json") == [("AGL112", 9)]
    assert not list(temporary.glob("autograd-lint*"))
