"""This module lists every place in torch and Triton that the debug mode patches, with its versions and its rules.

`Patches` accepts only members of this table, so nothing else in the debug mode can replace a part of torch.
"""

from collections.abc import Set
from enum import Enum

_FUNCTION = "torch.autograd.function"


class PatchTarget(Enum):
    """One attribute of torch or Triton that the debug mode replaces.

    `rules` lists the rules that need it: it is patched only while one of them is selected. A target that lists none
    serves all rules, and is always patched. `since` is the first release of torch that must have it. Where `since`
    is None, torch has no need of the patch if it lacks the target.
    """

    # These three are added rather than replaced. A self-test proves that torch goes through them.
    CTX_INIT = _FUNCTION, "BackwardCFunction.__init__"
    FORWARD_LOOKUP = _FUNCTION, "FunctionMeta.forward"
    SETUP_CONTEXT_LOOKUP = _FUNCTION, "FunctionMeta.setup_context"

    BACKWARD = _FUNCTION, "BackwardCFunction.apply"
    BOXED_BACKWARD = _FUNCTION, "BackwardCFunction.apply_boxed", "", "2.13"
    JVP = _FUNCTION, "BackwardCFunction.apply_jvp"
    SAVED_TENSORS = _FUNCTION, "BackwardCFunction.saved_tensors"
    SAVED_VARIABLES = _FUNCTION, "BackwardCFunction.saved_variables", "", None
    SAVE_FOR_BACKWARD = _FUNCTION, "BackwardCFunction.save_for_backward"
    SAVE_FOR_FORWARD = _FUNCTION, "BackwardCFunction.save_for_forward"
    MARK_DIRTY = _FUNCTION, "BackwardCFunction.mark_dirty"
    MARK_NON_DIFFERENTIABLE = _FUNCTION, "BackwardCFunction.mark_non_differentiable"
    ENGINE = "torch.autograd", "Variable._execution_engine"
    # It is patched only so that the engine's warnings name the same frame as without the debug mode.
    RUN_BACKWARD = "torch.autograd", "_engine_run_backward", "", None
    # It is patched only so that `swap_tensors` overlooks the debug mode's weak references.
    SWAP_TENSORS_WEAKREF = "torch.utils", "weakref", "", None
    # It counts the Functions that torch.compile inlines, and serves AGL608.
    DYNAMO_APPLY = "torch._dynamo.variables.misc", "AutogradFunctionVariable.call_apply"

    GRADCHECK = "torch.autograd.gradcheck", "_gradcheck_helper", "AGL502"
    MAKE_SUBCLASS = "torch", "Tensor._make_subclass", "AGL503"
    MAKE_WRAPPER_SUBCLASS = "torch", "Tensor._make_wrapper_subclass", "AGL503"
    HOOK_HANDLE = "torch.utils.hooks", "RemovableHandle.__init__", "AGL702 AGL703 AGL704"
    SAVED_TENSORS_HOOKS = "torch.autograd.graph", "saved_tensors_hooks.__enter__", "AGL701 AGL702"
    KERNEL_LAUNCH = "triton.runtime.jit", "KernelInterface.__getitem__", "AGL413"

    def __init__(self, module: str, attribute: str, rules: str = "", since: str | None = "2.1") -> None:
        self.module = module
        self.attribute = attribute
        self.rules = frozenset(rules.split())
        self.since = since

    def is_needed_for(self, codes: Set[str]) -> bool:
        """Return whether it must be patched when these rules are selected."""
        return not self.rules or not self.rules.isdisjoint(codes)
