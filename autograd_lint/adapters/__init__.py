"""Ways to keep the gradient of what autograd cannot see: tensors inside containers and inside wrapper subclasses."""

from autograd_lint.adapters.containers import nested
from autograd_lint.adapters.subclasses import unwrap, wrap

__all__ = ["nested", "unwrap", "wrap"]
