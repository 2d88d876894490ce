"""This module names the local variables of torch's own frames that diagnoses read from a traceback.

A release of torch may rename any of them. A diagnosis must then come out less precise, and never wrong.
"""

from enum import Enum


class TorchLocal(Enum):
    """One local variable in torch, by what it holds."""

    # In `Function.apply`, `Function.__call__` and torch.func's wrappers of them.
    FUNCTION_CLASS = "cls"
    INSTANCE = "self"
    ARGUMENTS = "args"
    TRANSFORMED_FUNCTION = "autograd_function"
    # In the Function that torch.library generates for an operator.
    GENERATED_FUNCTION = "Generated"
    OPERATOR_GRADIENTS = "grad_inputs"
    OPERATOR_RESULT = "result"
    HAS_KEYWORD_ONLY_ARGUMENTS = "has_kwarg_only_args"
    # The callable that was given to `vmap` or to one of the two kinds of `checkpoint`.
    TRANSFORMED_CALLABLE = "func"
    CHECKPOINTED_CALLABLE = "function"
    RECOMPUTED_CALLABLE = "fn"
