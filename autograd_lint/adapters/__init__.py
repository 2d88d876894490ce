"""This package keeps the gradient of what autograd cannot see: tensors inside containers and wrapper subclasses."""

from autograd_lint.adapters.containers import nested
from autograd_lint.adapters.subclasses import unwrap, wrap

__all__ = ["nested", "unwrap", "wrap"]
