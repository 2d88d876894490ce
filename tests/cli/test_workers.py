import os
import signal
import subprocess
import sys
import threading
import time
from mmap import mmap
from pathlib import Path

import pytest
from cli.samples import FIXTURES, python, save

from autograd_lint.cli import workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems use one process")

# Each worker does `in_worker` before its first file.
SCRIPT = """
import os, signal, sys, time
from autograd_lint import cli
from autograd_lint.cli import workers

def start(*arguments, usual=workers._start_worker):
    usual(*arguments)
    open(f"worker{{os.getpid()}}", "w").close()
    {in_worker}

workers._BYTES_FOR_A_PROCESS, workers._start_worker, os.sched_getaffinity = 1, start, lambda process: {{0, 1}}
# A job in the background inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(cli.main())
"""


@pytest.mark.parametrize("in_worker", ["pass", "os._exit(9)"], ids=["working", "killed"])
def test_several_processes_give_what_one_does(command, in_worker):
    folders = sorted(FIXTURES.glob("AGL[03]0[15]"))
    done = python("-c", SCRIPT.format(in_worker=in_worker), *folders)
    assert list(Path().glob("worker*"))
    assert (done.returncode, done.stdout, done.stderr.decode()) == command("--no-cache", *folders) == command(*folders)


def test_each_job_is_taken_once_and_a_worker_keeps_to_neighbours():
    taken, lock = mmap(-1, 12), threading.Lock()
    slow, fast = (workers._Worker([None] * 12, None, None, taken, lock) for _ in range(2))
    assert [slow.take(), slow.take()] == [0, 1]
    assert [fast.take() for _ in range(6)] == [7, 8, 9, 10, 11, 4]
    assert list(iter(slow.take, None)) == [2, 3, 6, 5]
    assert fast.take() is None


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)])
def test_no_worker_outlives_the_command(number, status):
    save("a.py"), save("b.py")
    run = subprocess.Popen([sys.executable, "-c", SCRIPT.format(in_worker="time.sleep(120)")], stdout=subprocess.PIPE)
    while len([name for name in os.listdir() if name.startswith("worker")]) < 2:
        assert run.poll() is None
        time.sleep(0.05)
    run.send_signal(number)
    # The pipe closes once every process that inherited it has ended.
    assert (run.communicate(timeout=60)[0], run.returncode) == (b"", status)
