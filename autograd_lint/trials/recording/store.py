"""The private temporary folder that holds the records of a run, and the histories that list them."""

import copyreg
import marshal
import os
import pickle
import shutil
import time
from collections import defaultdict
from contextlib import suppress
from itertools import count
from pathlib import Path
from types import CodeType
from typing import Any

from autograd_lint.trials.recording.history import FunctionHistory, combined

# The bytes for all records, before the setting `replay-budget` scales them.
BUDGET = 2**32
_HISTORY_SUFFIX = ".history"
# The program's own files come first: records leave this much of the disk free, or half of what is left.
_SPARE_DISK = 2**32


class RecordStore:
    """One process's access to the folder. Several processes may write there at once."""

    def __init__(self, folder: Path, budget: float = 1.0) -> None:
        self.folder, self.budget = folder, int(BUDGET * budget)
        self.is_closed = False
        # It sorts by the time at which the process began to record.
        self._writer = f"{time.time_ns()}-{os.getpid()}"
        self._numbers = count()
        self._history_numbers: dict[str, int] = {}

    def new_path(self) -> Path:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        return self.folder / f"{self._writer}-{next(self._numbers)}.record"

    def room(self, share: float = 1.0) -> int:
        """Return how many more bytes may be written before the records take this share of the budget."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        used = 0
        for entry in os.scandir(self.folder):
            with suppress(FileNotFoundError):  # Another process has just replaced it.
                used += entry.stat().st_size if entry.name.endswith(".record") else 0
        free = shutil.disk_usage(self.folder).free
        return min(int(self.budget * share) - used, max(free - _SPARE_DISK, (free - used) // 2))

    def save(self, history: FunctionHistory) -> None:
        """Replace this process's account of a Function in one step, since the process may be killed at any time."""
        if self.is_closed:
            return
        self.folder.mkdir(mode=0o700, exist_ok=True)
        number = self._history_numbers.setdefault(history.identity, len(self._history_numbers))
        draft = self.folder / f"{self._writer}-{number:06}.draft"
        with draft.open("wb") as file:
            _Pickler(file).dump(history)
        draft.replace(draft.with_suffix(_HISTORY_SUFFIX))

    def histories(self, *, of_all_processes: bool = True) -> list[FunctionHistory]:
        """Return one history for each Function, in the order of their first calls."""
        parts = defaultdict(list)
        for path in sorted(self.folder.glob(f"{'' if of_all_processes else self._writer}*{_HISTORY_SUFFIX}")):
            history = pickle.loads(path.read_bytes())
            parts[history.identity].append(history)
        return [combined(histories) for histories in parts.values()]


def _reduce_code(code: CodeType) -> tuple[Any, ...]:
    return marshal.loads, (marshal.dumps(code),)


class _Pickler(pickle.Pickler):
    dispatch_table = copyreg.dispatch_table | {CodeType: _reduce_code}
