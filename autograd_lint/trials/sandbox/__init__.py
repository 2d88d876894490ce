"""Keeps the worker process from writing the user's files and from reaching other processes.

`confine` must run before the process has a second thread, and so before torch is imported: nothing here imports it.
"""

import os
import tempfile
from collections.abc import Iterable
from functools import cache

from autograd_lint.processes import private_folder_name, remove_when_process_ends
from autograd_lint.trials.sandbox import audit, caches, linux


class _State:
    is_enforced = False


def confine(scratch: str, protected: Iterable[str]) -> None:
    """Let this process and its children write only under `scratch` and in the caches of kernel compilers.

    A cache that contains one of the `protected` paths is not made writable. Where the operating system cannot
    enforce this, Python's audit events do, and native code other than torch's, numpy's and Triton's is not loaded.
    """
    writable = [scratch, *caches.prepare(scratch, [*protected, os.getcwd(), os.path.expanduser("~")])]
    # Any other compiler finds its default cache through these.
    os.environ.update(dict.fromkeys(("HOME", "USERPROFILE", "XDG_CACHE_HOME", "TMPDIR", "TEMP", "TMP"), scratch))
    tempfile.tempdir = None
    _State.is_enforced = linux.restrict(writable)
    audit.install(writable, is_enforced_by_system=_State.is_enforced)


def is_enforced() -> bool:
    """Return whether the operating system confines this process, and so its children too."""
    return _State.is_enforced


@cache
def confine_script() -> None:
    """Confine a script that reproduces a finding, since importing the user's modules can write files too."""
    (scratch := private_folder_name()).mkdir(mode=0o700)
    remove_when_process_ends(scratch)
    confine(str(scratch), [])
