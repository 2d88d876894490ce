"""Set a trace function for one block of code."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


@contextmanager
def traced_by(on_call: Callable[[FrameType, str, Any], Any]) -> Iterator[None]:
    """Trace with `on_call`, then restore the earlier trace function, such as a debugger's."""
    earlier = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(earlier)
