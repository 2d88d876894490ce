"""Following a program into the processes that it starts with multiprocessing, and so with torch's."""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Protocol

from autograd_lint.deferred import replaced
from autograd_lint.runtime.session import explain

# A child that is another Python, without this package, must start all the same.
_ARRIVAL = """\
import importlib.util, pickle
if importlib.util.find_spec("autograd_lint"):
    pickle.loads(arrive)()
"""
# A worker's exception never escapes. It is put in one of these, which takes only its traceback's text to the parent.
_ENVELOPES = (
    ("torch._utils", "ExceptionWrapper"),
    ("multiprocessing.pool", "ExceptionWithTraceback"),
    ("concurrent.futures.process", "_ExceptionWithTraceback"),
)


class Follower(Protocol):
    """What a child process tells when it begins and ends."""

    def child_begins(self) -> None: ...

    def child_ends(self, error: BaseException | None) -> None:
        """Take note that the target and its threads are over, with the exception that ended the target."""


@contextmanager
def following_children(follower: Follower, arrive: Callable[[], None]) -> Iterator[None]:
    """Watch children too. A new interpreter calls `arrive`, which must enter this again, before the program."""
    with (
        replaced("multiprocessing.spawn", "get_preparation_data", partial(_preparation, arrive)),
        replaced("multiprocessing.process", "BaseProcess._bootstrap", partial(_bootstrap, follower)),
    ):
        yield


def _preparation(arrive: Callable[[], None], real: Any) -> Any:
    class OnUnpickling:
        def __reduce__(self) -> tuple[Any, ...]:
            return exec, (_ARRIVAL, {"arrive": pickle.dumps(arrive)})

    def get_preparation_data(name: str) -> Any:
        return {**real(name), f"autograd_lint {id(arrive)}": OnUnpickling()}

    return get_preparation_data


def _bootstrap(follower: Follower, real: Any) -> Any:
    def bootstrap(process: Any, *args: Any, **kwargs: Any) -> Any:
        run, errors = process.run, list[BaseException]()

        def run_and_keep_error() -> None:
            try:
                run()
            except BaseException as error:
                errors.append(error)
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise

        follower.child_begins()
        process.run = run_and_keep_error
        with ExitStack() as stack:
            stack.callback(lambda: follower.child_ends(errors.pop() if errors else None))
            for module, name in _ENVELOPES:
                stack.enter_context(replaced(module, f"{name}.__init__", _diagnosing))
            return real(process, *args, **kwargs)

    return bootstrap


def _diagnosing(real: Any) -> Any:
    def __init__(*args: Any, **kwargs: Any) -> None:
        if (error := sys.exc_info()[1]) is not None:
            explain(error)
        real(*args, **kwargs)

    return __init__
