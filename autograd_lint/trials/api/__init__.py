"""The two functions that a test calls: `verify` and `gradcheck`."""

from autograd_lint.trials.api.gradcheck import gradcheck
from autograd_lint.trials.api.verify import verify

__all__ = ["gradcheck", "verify"]
