"""This module installs wrappers in torch, and removes them again.

For every call of apply, torch makes a ctx and then looks up `forward` on the class, and afterwards `setup_context`.
A constructor on ctx notes the call, and properties on the metaclass hand a wrapper to those lookups alone. Everyone
else, dynamo included, gets the real functions, and an alias of apply that was bound earlier is seen like any other.
"""

import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from operator import methodcaller
from types import ModuleType
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction, FunctionMeta

from autograd_lint.deferred import when_imported
from autograd_lint.torch_compat.modes import hide_from_dynamo, suspension
from autograd_lint.torch_compat.patch_table import PatchTarget

_C: Any = torch._C
_ABSENT = object()
HOOK_REGISTRARS = tuple(
    function.__code__
    for function in (
        torch.Tensor.register_hook,
        torch.Tensor.register_post_accumulate_grad_hook,
        BackwardCFunction._register_hook,
    )
)
POST_ACCUMULATE_REGISTRAR = torch.Tensor.register_post_accumulate_grad_hook.__code__
MakeWrapper = Callable[[Any], Any]


def class_attribute(name: str, cls: Any) -> Any:
    """Return what `getattr(cls, name)` gives without the property on the metaclass."""
    for base in cls.__mro__:
        if (found := base.__dict__.get(name, _ABSENT)) is not _ABSENT:
            if type(found) is staticmethod:
                return found.__func__
            bind = getattr(type(found), "__get__", None)
            return found if bind is None else bind(found, None, cls)
    raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")


class _Thread(threading.local):
    """The state that one patch passes to the next on the same thread."""

    # The ctx that has just been made, in which frame, by which instruction, and whether gradients were on.
    starting: tuple[weakref.ref[Any], int, object, bool] | None = None
    # Whether the pass that is about to reach the engine is wrapped already.
    passing = False
    # Answers the next lookup of setup_context, and no other.
    setup_lookup: Callable[[Any], Any]

    def __init__(self) -> None:
        self.take_lookup = partial(vars(self).pop, "setup_lookup", partial(class_attribute, "setup_context"))

    # Calling this object looks up setup_context. torch crashes if the lookup after forward raises, as any Python
    # code does on Ctrl-C, so this leads to `setup_lookup` through builtins alone.
    __call__: Any = property(methodcaller("take_lookup"))


thread = _Thread()


def _locate(target: PatchTarget) -> tuple[Any, str]:
    """Return the module or class that has the target, or None if there is none, and the attribute's name."""
    holder, _, name = target.attribute.rpartition(".")
    module = sys.modules[target.module]
    return getattr(module, holder, None) if holder else module, name


class Patches:
    """The replacements that are in force. `remove` leaves torch exactly as it was.

    `on_change` is called when a Function is given another forward or setup_context. `on_missing` is called with a
    target that this release of torch should have, and lacks.
    """

    def __init__(self, on_change: Callable[[], None], on_missing: Callable[[PatchTarget], None]) -> None:
        self._on_change = on_change
        self._on_missing = on_missing
        self._replaced: list[tuple[Any, str, object, object]] = []
        self._awaited_imports = ExitStack()
        self.lock = threading.RLock()
        hide_from_dynamo(Patches, _Thread, class_attribute)

    def _put(self, target: PatchTarget, value: object) -> None:
        owner, name = _locate(target)
        self._replaced.append((owner, name, vars(owner).get(name, _ABSENT), value))
        setattr(owner, name, value)

    def wrap(self, target: PatchTarget, wrap: MakeWrapper) -> None:
        """Replace a target by what `wrap` makes of it, as soon as the program has imported its module."""

        def replace() -> None:
            owner, name = _locate(target)
            if owner is not None and hasattr(owner, name):
                self._put(target, wrap(getattr(owner, name)))
            elif target.since is not None and torch.__version__ >= target.since:
                self._on_missing(target)

        if target.module in sys.modules:
            replace()
        else:
            self._awaited_imports.enter_context(when_imported(target.module, replace))

    def remove(self) -> None:
        with self.lock:
            self._awaited_imports.close()
            while self._replaced:
                owner, name, original, value = self._replaced.pop()
                if vars(owner).get(name) is not value:
                    # What the program has put there since is the program's.
                    continue
                if original is _ABSENT:
                    delattr(owner, name)
                else:
                    setattr(owner, name, original)

    def wrap_forward(self, wrapper: Callable[..., Any], on_suspended: Callable[[Any], None]) -> None:
        """Wrap every forward.

        `wrapper` gets forward, the class, ctx, the caller's grad mode and forward's arguments.
        """

        def start(ctx: Any, *args: object, **kwargs: object) -> None:
            if suspension.active:
                on_suspended(ctx)
            else:
                caller = sys._getframe().f_back
                thread.starting = (weakref.ref(ctx), id(caller), caller and caller.f_lasti, torch.is_grad_enabled())

        def look_up(cls: Any) -> Any:
            real = class_attribute("forward", cls)
            if (starting := thread.starting) is None:
                return real
            thread.starting, caller = None, sys._getframe().f_back
            ctx, frame, instruction, grad_mode = starting
            # A program may make a ctx of its own. Only torch makes one and looks up forward in a single instruction.
            if frame != id(caller) or instruction != (caller and caller.f_lasti):
                return real
            return partial(wrapper, real, cls, ctx(), grad_mode)

        self._put(PatchTarget.CTX_INIT, start)
        self._put_on_metaclass(PatchTarget.FORWARD_LOOKUP, look_up)

    def wrap_next_setup(self, cls: Any, wrapper: Callable[..., Any]) -> None:
        """Wrap the setup_context that torch looks up next.

        This lookup is slow, so it is patched only once it is needed.
        """
        with self.lock:
            if self._replaced and "setup_context" not in vars(FunctionMeta):
                self._put_on_metaclass(PatchTarget.SETUP_CONTEXT_LOOKUP, thread)
        if self._replaced:
            thread.setup_lookup = {cls: wrapper}.get

    def _put_on_metaclass(self, target: PatchTarget, read: Callable[[Any], Any]) -> None:
        _, name = _locate(target)

        def change(action: Callable[..., None], cls: Any, *value: object) -> None:
            # While a metaclass has this property, nothing can reach the class's own attribute.
            with self.lock:
                if (present := vars(FunctionMeta).get(name)) is not None:
                    delattr(FunctionMeta, name)
                try:
                    action(cls, name, *value)
                finally:
                    if present is not None:
                        setattr(FunctionMeta, name, present)
            self._on_change()

        write, delete = partial(change, type.__setattr__), partial(change, type.__delattr__)
        self._put(target, property(read, write, delete))

    def wrap_passes(self, wrap: MakeWrapper) -> None:
        """Wrap each run of the engine, outside torch's Python function, since the engine's warnings name the nearest
        frame.
        """

        def engine(real: Any) -> object:
            wrapped = wrap(real.run_backward)

            class Engine(_C._ImperativeEngine):  # type: ignore[misc]
                @property
                def run_backward(self) -> Any:
                    passing, thread.passing = thread.passing, False
                    return real.run_backward if passing else wrapped

            return Engine()

        self.wrap(PatchTarget.ENGINE, engine)
        self.wrap(PatchTarget.RUN_BACKWARD, wrap)

    def wrap_constructor(
        self, target: PatchTarget, wrap: Callable[[str, Any], Any], is_torchs: Callable[[str], bool]
    ) -> None:
        class Constructor(staticmethod):  # type: ignore[type-arg]
            def __get__(self, instance: object, owner: object = None) -> Any:
                # torch, and dynamo above all, must find the builtin that they know by identity.
                code, real = sys._getframe(1).f_code, self.__func__
                named = real.__name__ in code.co_names and not is_torchs(code.co_filename)
                return wrap(real.__name__, real) if named else real

        self.wrap(target, Constructor)

    def hide_from_swap_tensors(self, kind: type) -> None:
        """Make `swap_tensors`, which refuses a tensor with a weak reference, overlook the references of one type."""

        class Weakref(ModuleType):
            def __getattr__(self, name: str) -> Any:
                return getattr(weakref, name)

            def getweakrefs(self, value: object) -> list[Any]:
                return [reference for reference in weakref.getweakrefs(value) if not isinstance(reference, kind)]

        self.wrap(PatchTarget.SWAP_TENSORS_WEAKREF, lambda real: Weakref("weakref"))
