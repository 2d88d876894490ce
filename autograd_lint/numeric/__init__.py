"""Finite differences and their diagnosis, for `gradcheck` and `--verify` alike."""

from autograd_lint.numeric.check import gradcheck

__all__ = ["gradcheck"]
