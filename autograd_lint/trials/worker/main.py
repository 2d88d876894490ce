"""The worker's own entry point. It confines itself before it imports torch or anything of the user's."""

import logging
import os
import pickle
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path

from autograd_lint import interpreter
from autograd_lint.deferred import replaced
from autograd_lint.trials import sandbox
from autograd_lint.trials.sandbox import linux
from autograd_lint.trials.worker import watchdog

# A task may take this long to load, unless it is importing or compiling.
_LOADING_SECONDS = 60
_hooks = ExitStack()


def main() -> None:
    """Run the tasks that arrive on standard input, and write what they yield to standard output."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Also for native code, such as a compiler that prints its errors.
    void = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1):
        os.dup2(void, descriptor)
    scratch, protected, is_interpreted, ends_with_thread = pickle.load(requests)
    if ends_with_thread:
        linux.end_with_parent()
    linux.yield_memory_first()
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.dont_write_bytecode, sys.breakpointhook = True, lambda *args, **kwargs: None
    sandbox.confine(scratch, protected)
    _hooks.enter_context(replaced("pdb", "set_trace", lambda real: sys.breakpointhook))
    watchdog.start(Path(scratch))
    warnings.simplefilter("ignore")
    logging.disable()
    if is_interpreted:
        interpreter.install()

    def send(message: object) -> None:
        replies.write(pickle.dumps(message))
        replies.flush()

    while requests.peek(1):
        watchdog.allow(_LOADING_SECONDS)
        environment, task, arguments = pickle.load(requests)
        os.dup2(void, 2)
        send(True)
        environment.enter()
        task(send, *arguments)
        watchdog.allow(None)
        send(None)
    # The exit handlers are those of the user's modules.
    os._exit(0)
