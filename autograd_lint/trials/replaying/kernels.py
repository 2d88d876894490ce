"""Run the Triton kernels of a replay under a memory trace, and with the autotuner's decisions made for it."""

from collections.abc import Iterator
from contextlib import contextmanager

from autograd_lint.interpreter.trace import Trace, activated
from autograd_lint.interpreter.triton_compat import hook_launches
from autograd_lint.interpreter.tuning import Tuning, imposed


class KernelWatch:
    """Surrounds forward and backward, each with a trace of its own. Only interpreted launches are traced.

    No replay leaves it to the autotuner's benchmark to choose, which is slow and would differ from replay to replay.
    """

    def __init__(self, tuning: Tuning | None = None, *, finds_conflicts: bool = False, logs: bool = False) -> None:
        self.tuning = tuning or Tuning()
        self.traces = {method: Trace(finds_conflicts, logs) for method in ("forward", "backward")}

    @property
    def is_interpreted(self) -> bool:
        """Whether an interpreted kernel has been launched."""
        return any(trace.launches for trace in self.traces.values())

    @contextmanager
    def during(self, method: str) -> Iterator[None]:
        hook_launches()
        with activated(self.traces[method]), imposed(self.tuning):
            yield
