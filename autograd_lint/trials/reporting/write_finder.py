"""Find the line that writes to some memory, by looking at the bytes after each line. Any kernel will do."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from autograd_lint.evidence.paths import is_framework, is_library
from autograd_lint.findings import Location
from autograd_lint.torch_compat.dispatch import outside_modes
from autograd_lint.trials.tracing.settrace import traced_by

_MOST_LINES = 2000


class WriteFinder:
    """A line tracer that notes which lines were running when `is_written` first became true."""

    def __init__(self, is_written: Callable[[], bool]) -> None:
        # The lines that were running when it was written, the outermost first.
        self.spots: tuple[Location, ...] = ()
        self._is_written = is_written
        self._running: dict[FrameType, int] = {}
        self._looks = 0

    @contextmanager
    def during(self, method: str) -> Iterator[None]:
        try:
            with traced_by(self._on_call):
                yield
        finally:
            self._running.clear()

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        if self.spots or self._looks > _MOST_LINES or is_framework(code.co_filename):
            return None
        # Of a library only the frames that lead in, since a kernel's launcher has thousands of lines.
        if is_library(code.co_filename) and (len(self._running) >= 3 or self._has_users_frame()):
            return None
        return self._on_line

    def _has_users_frame(self) -> bool:
        return any(not is_library(frame.f_code.co_filename) for frame in self._running)

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        if self.spots or self._looks > _MOST_LINES:
            return None
        self._looks += 1
        with outside_modes():
            if self._running and self._is_written():
                lines = [(outer.f_code.co_filename, line) for outer, line in self._running.items()]
                self.spots = tuple(Location(path, line, "written during this line") for path, line in lines)
        if event == "return":
            self._running.pop(frame, None)
        else:
            self._running[frame] = frame.f_lineno
        return self._on_line
