"""The global random generators: torch's, Python's and numpy's."""

import random
import sys
from typing import Any

import torch


class RandomState:
    """Their state when this is made."""

    def __init__(self) -> None:
        self._python = random.getstate()
        self._torch = torch.get_rng_state()
        self._numpy: Any = sys.modules["numpy.random"].get_state() if "numpy.random" in sys.modules else None
        self._cuda = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None  # type: ignore[no-untyped-call]

    def restore(self) -> None:
        random.setstate(self._python)
        torch.set_rng_state(self._torch)
        if self._numpy is not None:
            sys.modules["numpy.random"].set_state(self._numpy)
        if self._cuda is not None:
            torch.cuda.set_rng_state(self._cuda)
