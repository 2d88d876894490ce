"""Starting another Python process that runs a function of this package, and a private folder to share with it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

# `-c` puts the working directory first on the path, where a file of the user's could hide a module that we need.
_BOOTSTRAP = "import sys; sys.path[:] = {path!r}; from {module} import main; sys.exit(main())"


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
