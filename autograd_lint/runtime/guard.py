"""Keeping the debug mode's own code out of the program's way."""

from collections.abc import Callable
from types import CodeType
from typing import Any

import torch

from autograd_lint.errors import AutogradWarning
from autograd_lint.runtime.reporter import Reporter

# pytest leaves these frames out of tracebacks.
__tracebackhide__ = True

_C: Any = torch._C
_frames = _C._dynamo.eval_frame


class Guard:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def run(self, check: Callable[..., Any], *args: Any) -> Any:
        """Run a check unseen by dynamo and by `__torch_function__`. A fault in it costs that check and no more."""
        compiler = _frames.set_eval_frame(None)
        try:
            with _C.DisableTorchFunction():
                return check(*args)
        except Exception as error:
            return self.absorb(error)
        finally:
            _frames.set_eval_frame(compiler)

    def absorb(self, error: Exception) -> None:
        if isinstance(error, AutogradWarning):
            # The user has asked for warnings to be errors.
            raise error
        self._reporter.fault(error)


def hide_from_dynamo(*owners: Any) -> None:
    """After a graph break dynamo would compile these functions and classes. It still compiles what they call."""
    functions = [
        member for owner in owners for member in (vars(owner).values() if isinstance(owner, type) else [owner])
    ]
    waiting = [function.__code__ for function in functions if hasattr(function, "__code__")]
    while waiting:
        code = waiting.pop()
        waiting += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        if hasattr(_frames, "set_code_exec_strategy"):
            actions = _frames._FrameAction
            _frames.set_code_exec_strategy(code, _frames._FrameExecStrategy(actions.SKIP, actions.DEFAULT))
        else:
            _frames.skip_code(code)
