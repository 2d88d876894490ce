"""Drop the results with no backward: their graph must be freed."""

import gc
import weakref
from collections.abc import Callable
from typing import Any

from autograd_lint.tensors.structure import flatten
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.replayer import PLAIN


class _Token:
    """An object that lives as long as the node in whose metadata it lies."""


def try_release(baseline: Baseline) -> Fault | None:
    earlier, on_ctx = _drop_results(baseline)
    # A cache of the latest result lets go of it at the next call.
    _drop_results(baseline)
    held = [number for number, is_alive in earlier.items() if is_alive()]
    if on_ctx:
        held = held or list(earlier)
    elif held:
        # A cycle through a frame is harmless.
        gc.collect()
        held = [number for number in held if earlier[number]()]
    if not held:
        return None
    name = baseline.warmup.names[held[0]]
    text = f"`{name}` stays in memory when it is dropped without a backward: its own node holds it"
    advice = "give the output itself to `save_for_backward`, or else a `detach()` of it or of its view"
    return Fault("AGL212", text, advice, "forward", involves_saving=True)


def _drop_results(baseline: Baseline) -> tuple[dict[int, Callable[[], object]], bool]:
    """Run forward and drop its results. Return whether each output's node lives on, and whether one is kept on ctx."""
    tokens: dict[int, Callable[[], object]] = {}
    on_ctx = False
    with baseline.replayer.replay() as replay:
        forward = replay.forward(PLAIN)
        for number in baseline.grad_outputs:
            node: Any = forward.outputs[number].grad_fn
            if node is not None:
                tokens[number] = weakref.ref(node.metadata.setdefault(_Token, _Token()))
                kept = flatten(list(getattr(node, "__dict__", {}).values()))[0]
                on_ctx |= any(tensor is forward.outputs[number] for tensor in kept)
    return tokens, on_ctx
