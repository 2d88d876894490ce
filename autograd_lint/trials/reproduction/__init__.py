"""The script that shows a finding of the trials again. Only the user ever runs one, or loads its record."""

from autograd_lint.trials.reproduction.running import load_call

__all__ = ["load_call"]
