import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from cli.samples import FIXTURES, python, save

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
