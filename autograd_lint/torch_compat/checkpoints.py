"""This module recognises the frames of torch.utils.checkpoint."""

from types import CodeType, FrameType
from typing import Any

from autograd_lint.torch_compat.functions import closure_of


def _is_its_own(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "torch.utils.checkpoint"


def discards_its_graph(frame: FrameType) -> bool:
    """Return whether a frame is the recomputation of a non-reentrant checkpoint, which keeps only the saved tensors."""
    return frame.f_code.co_name == "recompute_fn" and _is_its_own(frame)


def recomputes(frame: FrameType) -> bool:
    return frame.f_code.co_name in ("recompute_fn", "backward") and _is_its_own(frame)


def compared_block(frame: FrameType) -> CodeType | None:
    """Return the code that a checkpoint has run twice, if the frame is the one that compares the two runs."""
    if frame.f_code.co_name != "check_recomputed_tensors_match" or not _is_its_own(frame):
        return None
    block: Any = closure_of(frame.f_locals["self"].recompute_fn).get("fn")
    block = getattr(block, "func", block)
    # For a Module and its `__call__`, and for `Function.apply`.
    owner = block if hasattr(block, "forward") else getattr(block, "__self__", None)
    is_entry = owner is block or getattr(block, "__name__", "") in ("apply", "_wrapped_call_impl", "_call_impl")
    return getattr(getattr(owner, "forward", block) if is_entry else block, "__code__", None)
