"""Starting another Python process that runs a function of this package, and a private folder to share with it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

# `-c` puts the working directory first on the path, where a file of the user's could hide a module that we need.
_BOOTSTRAP = "import sys; sys.path[:] = {path!r}; from {module} import main; sys.exit(main())"
# It forks, so as not to be a child of the user's program, whose tests may look for children that were left behind.
_CLEANER = """\
import os, sys
if not (hasattr(os, "fork") and os.fork()):
    folders = sys.stdin.buffer.read().split(b"\\0")[:-1]
    import shutil
    for folder in folders:
        shutil.rmtree(os.fsdecode(folder), ignore_errors=True)
"""


def python_command(module: str, flags: Sequence[str] = ()) -> list[str]:
    """Return the command that calls `main()` of a module, with this interpreter, its options and its search path."""
    options = vars(subprocess)["_args_from_interpreter_flags"]()
    path = [*map(os.fspath, sys.path), str(Path(__file__).parent.parent)]
    return [sys.executable, *options, *flags, "-c", _BOOTSTRAP.format(path=path, module=module)]


def private_folder_name() -> Path:
    """Return the name of a new temporary folder, which its user makes with mode 0o700 once there is a need."""
    # tempfile remembers its answer, and the program may yet set TMPDIR.
    remembered = tempfile.tempdir
    try:
        parent = tempfile.gettempdir()
    except FileNotFoundError:  # Nothing is writable, which a run that stores nothing must not feel.
        parent = os.getcwd()
    tempfile.tempdir = remembered
    return Path(parent, f"autograd-lint-{os.urandom(12).hex()}")


def remove_when_process_ends(folder: Path) -> None:
    """Have a folder removed once this process and its forks are gone, even if they are killed or call `os._exit`."""
    with suppress(OSError):
        os.write(_pipe_to_cleaner(), os.fsencode(folder) + b"\0")


@cache
def _pipe_to_cleaner() -> int:
    reading, writing = os.pipe()
    command = [sys.executable, "-I", "-S", "-c", _CLEANER]
    void = subprocess.DEVNULL
    cleaner = subprocess.Popen(command, stdin=reading, cwd=os.sep, start_new_session=True, stdout=void, stderr=void)
    os.close(reading)
    # Where it cannot fork, it is left running on purpose, which Popen must not warn of.
    cleaner.returncode = cleaner.wait() if hasattr(os, "fork") else 0
    return writing
