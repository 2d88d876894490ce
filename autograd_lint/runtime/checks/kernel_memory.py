"""Report invalid accesses in the program's own Triton launches, inside a Function or not.

An interpreted launch is checked access by access. A compiled one is checked only for offsets that wrap.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from autograd_lint.deferred import replaced, when_imported
from autograd_lint.evidence.diagnosis import finding
from autograd_lint.findings import Finding
from autograd_lint.interpreter.diagnoses import diagnose
from autograd_lint.interpreter.trace import OffsetOverflow, OutOfBounds, Trace, activated
from autograd_lint.interpreter.triton_compat import hook_launches
from autograd_lint.interpreter.triton_compat.compiled_offsets import overflow_in_launch
from autograd_lint.runtime.reporter import Reporter
from autograd_lint.torch_compat.modes import suspension


@contextmanager
def watching(reporter: Reporter) -> Iterator[None]:
    """Watch launches for the length of the block, from when the program has imported Triton."""

    def report(invalid: OutOfBounds | OffsetOverflow) -> None:
        def explain() -> Finding:
            code, text, advice, spots = diagnose(invalid)
            return finding(code, text, spots, advice)

        if not suspension.active:
            reporter.suspect((isinstance(invalid, OutOfBounds), invalid.access.where), explain)

    def checked(run: Any) -> Any:
        @functools.wraps(run)
        def launch(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
            compiled = run(kernel, *args, **kwargs)
            try:
                overflow = overflow_in_launch(kernel, compiled, args, kwargs)
            except Exception as error:
                reporter.fault(error)
            else:
                if overflow:
                    report(overflow)
            return compiled

        return launch

    with (
        activated(Trace(on_invalid=report)),
        # With a Triton that is newer than we know, the hooks might break the program's own launches.
        when_imported("triton", functools.partial(hook_launches, only_if_tested=True)),
        replaced("triton.runtime.jit", "JITFunction.run", checked),
    ):
        yield
