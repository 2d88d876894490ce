"""The debug mode: a running program -> findings. Importing it does not import torch."""

from autograd_lint.runtime.session import debug, disable, enable

__all__ = ["debug", "disable", "enable"]
