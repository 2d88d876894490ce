"""A tiny process beside the supervisor, in its process group. It is run as a script, and imports nothing of ours.

It blocks all signals, and so can tell the supervisor whether one was sent to the whole group, in which case the
program has had it already. If the supervisor is killed, it kills the program.
"""

import os
import signal
import sys
from contextlib import suppress


def main() -> None:
    """Answer the lines on standard input: `program PID`, with 0 once that has ended, and `signal NUMBER`."""
    program = 0
    for line in sys.stdin:
        word, number = line.split()
        if word == "program":
            program = int(number)
        elif int(number) in signal.sigpending():
            signal.sigwait([int(number)])
            print("group", flush=True)
        else:
            print("supervisor", flush=True)
    with suppress(OSError):
        if program:
            os.kill(program, getattr(signal, "SIGKILL", signal.SIGTERM))


if __name__ == "__main__":
    main()
