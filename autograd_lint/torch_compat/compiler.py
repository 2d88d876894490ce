"""This module notices the Functions that torch.compile inlines, and can switch it off. It never imports torch."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from autograd_lint.deferred import when_imported


def noting_inlined(note: Callable[[Any, Any, Any], None], real: Any) -> Any:
    """Wrap dynamo's `call_apply`, so that `note` is given each traced class, the translator and the arguments."""

    def call_apply(variable: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        result = real(variable, tx, args, kwargs)
        note(variable.fn_cls, tx, args)
        return result

    return call_apply


@contextmanager
def running_eagerly() -> Iterator[None]:
    """Run compiled code eagerly. torch.compile still returns its wrappers, so `_orig_mod` and state dicts are
    unchanged.
    """

    def switch_off() -> None:
        dynamo = sys.modules["torch._dynamo"]
        if hasattr(dynamo, "set_stance"):
            # Making it sets the stance, and leaving it restores the earlier one.
            stack.push(dynamo.set_stance("force_eager"))
        else:
            stack.callback(setattr, dynamo.config, "disable", dynamo.config.disable)
            dynamo.config.disable = True

    with ExitStack() as stack, when_imported("torch._dynamo", switch_off):
        yield


def are_fake(tensors: Any) -> bool:
    """Return whether tensors are fake, as when torch.compile works out a backward."""
    return sys.modules["torch"]._guards.detect_fake_mode(tensors) is not None
