"""Switching the debug mode on and off. The switch is global, because backward may run on any thread."""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from autograd_lint.evidence import paths
from autograd_lint.runtime.exception_notes import chain_of
from autograd_lint.runtime.selection import Selection
from autograd_lint.runtime.uncaught import diagnosing_uncaught
from autograd_lint.runtime.watch import Watch

if TYPE_CHECKING:
    from contextlib import _GeneratorContextManager

    from autograd_lint.runtime.installation import Installation

# pytest leaves these frames out of tracebacks.
__tracebackhide__ = True

_lock = threading.RLock()
_installation: "Installation | None" = None
# What disable() must undo.
_enabled: ExitStack | None = None


def debug(verify: bool = False, *, explore: bool = False, libraries: bool = False) -> "_GeneratorContextManager[Watch]":
    """Watch every custom Function within the block, on all threads. The findings are listed in `watch.findings`.

    `verify` also records the calls, and puts them through the trials, in a worker process, when the block ends.
    `explore` implies `verify`, and also searches for other calls that show a fault.
    `libraries` also warns of silent hazards in installed libraries.
    """
    if callable(verify):
        raise TypeError("as a decorator, debug needs its parentheses: write `@autograd_lint.debug()`")
    return _debugging(verify, explore, libraries)


@contextmanager
def _debugging(verify: bool, explore: bool, libraries: bool) -> Iterator[Watch]:
    with watching(Watch(verify=verify, explore=explore, libraries=libraries)) as watch:
        try:
            yield watch
        except Exception as error:
            if diagnosis := diagnose(error):
                raise diagnosis from error
            raise


def enable(verify: bool = False, *, explore: bool = False, libraries: bool = False) -> Watch:
    """Like `debug()`, until `disable()` or the program's exit. A second call replaces the first."""
    global _enabled
    with _lock, ExitStack() as stack:
        disable()
        watch = stack.enter_context(watching(Watch(verify=verify, explore=explore, libraries=libraries)))
        stack.enter_context(diagnosing_uncaught(diagnose))
        _enabled = stack.pop_all()
        if watch.verify:
            atexit.register(_disable_at_exit, os.getpid())
    return watch


def disable() -> None:
    """Undo `enable()`. torch is as it was, unless `debug()`, `run` or pytest is still watching."""
    global _enabled
    with _lock:
        if _enabled is not None:
            stack, _enabled = _enabled, None
            atexit.unregister(_disable_at_exit)
            stack.close()


def _disable_at_exit(process: int) -> None:
    if process == os.getpid():
        disable()


@contextmanager
def watching(watch: Watch, selection: Selection | None = None) -> Iterator[Watch]:
    """Watches may overlap. The first installs the hooks, with its settings, and the last removes them."""
    global _installation
    # Under `run`, this import can itself begin a watch.
    from autograd_lint.runtime.installation import Installation

    with _lock:
        if _installation is None:
            selection = selection or Selection()
            paths.work_in(selection.start, selection.working_directory)
            _installation = Installation(selection)
        installation = _installation
        installation.add(watch)
    try:
        yield watch
    finally:
        try:
            watch.update()
        finally:
            with _lock:
                if installation.remove(watch):
                    _installation = None


def diagnose(error: BaseException) -> Exception | None:
    """The exception to show in place of one that torch raised outside a Function, if it can be explained."""
    installation = _installation
    return installation.diagnose(error) if installation and isinstance(error, Exception) else None


def explain(error: BaseException) -> str:
    """What to show after an exception that has escaped unchanged. It covers those that its traceback shows with it."""
    if (installation := _installation) is None:
        return ""
    texts = []
    for link in reversed(chain_of(error)):
        diagnose(link)
        if remark := installation.remarks.on(link):
            texts.append(remark.text())
    return "\n".join(dict.fromkeys(filter(None, texts)))
