"""The places in torch where a wrapper can stand, and putting them back.

For every call of apply, torch makes a ctx and then looks up `forward` on the class, and afterwards `setup_context`.
A constructor on ctx notes the call, and properties on the metaclass hand a wrapper to those lookups alone. Everyone
else, dynamo included, gets the real functions, and an alias of apply that was bound earlier is seen like any other.
"""

import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from types import ModuleType
from typing import Any

import torch
from torch.autograd import Variable
from torch.autograd.function import BackwardCFunction, FunctionMeta

from autograd_lint.torch_compat.modes import hide_from_dynamo, suspension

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
Wrap = Callable[[Any], Any]


def class_attribute(name: str, cls: Any) -> Any:
    """What `getattr(cls, name)` gives without the property on the metaclass."""
    for base in cls.__mro__:
        if (found := base.__dict__.get(name, _ABSENT)) is not _ABSENT:
            if type(found) is staticmethod:
                return found.__func__
            bind = getattr(type(found), "__get__", None)
            return found if bind is None else bind(found, None, cls)
    raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")


class _Thread(threading.local):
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


class Patches:
    """`on_change` is called when a Function is given another forward or setup_context."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._replaced: list[tuple[Any, str, object]] = []
        self._lock = threading.RLock()
        hide_from_dynamo(Patches, _Thread, class_attribute)

    def put(self, owner: Any, name: str, value: object) -> None:
        self._replaced.append((owner, name, vars(owner).get(name, _ABSENT)))
        setattr(owner, name, value)

    def wrap(self, owner: Any, name: str, wrap: Wrap) -> None:
        """Unless this version of torch has no such thing."""
        if hasattr(owner, name):
            self.put(owner, name, wrap(getattr(owner, name)))

    def remove(self) -> None:
        with self._lock:
            while self._replaced:
                owner, name, original = self._replaced.pop()
                if original is _ABSENT:
                    delattr(owner, name)
                else:
                    setattr(owner, name, original)

    def wrap_forward(self, wrapper: Callable[..., Any], on_suspended: Callable[[Any], None]) -> None:
        """`wrapper` is given forward, the class, ctx and the caller's grad mode, and then forward's arguments."""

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

        self.put(BackwardCFunction, "__init__", start)
        self._put_on_metaclass("forward", look_up)

    def wrap_next_setup(self, cls: Any, wrapper: Callable[..., Any]) -> None:
        """For the last step of a wrapper of forward. The lookup is slow, so it is left alone until it is needed."""
        with self._lock:
            if self._replaced and "setup_context" not in vars(FunctionMeta):
                self._put_on_metaclass("setup_context", thread)
        if self._replaced:
            thread.setup_lookup = {cls: wrapper}.get

    def _put_on_metaclass(self, name: str, read: Callable[[Any], Any]) -> None:
        def change(action: Callable[..., None], cls: Any, *value: object) -> None:
            # While a metaclass has this property, nothing can reach the class's own attribute.
            with self._lock:
                if (present := vars(FunctionMeta).get(name)) is not None:
                    delattr(FunctionMeta, name)
                try:
                    action(cls, name, *value)
                finally:
                    if present is not None:
                        setattr(FunctionMeta, name, present)
            self._on_change()

        write, delete = partial(change, type.__setattr__), partial(change, type.__delattr__)
        self.put(FunctionMeta, name, property(read, write, delete))

    def wrap_passes(self, wrap: Wrap) -> None:
        """Outside torch's Python function where there is one, since the engine's warnings name the nearest frame."""
        real = Variable._execution_engine
        wrapped = wrap(real.run_backward)

        class Engine(_C._ImperativeEngine):  # type: ignore[misc]
            @property
            def run_backward(self) -> Any:
                passing, thread.passing = thread.passing, False
                return real.run_backward if passing else wrapped

        self.put(Variable, "_execution_engine", Engine())
        self.wrap(torch.autograd, "_engine_run_backward", wrap)

    def wrap_gradcheck(self, wrap: Wrap) -> None:
        """Both gradcheck and gradgradcheck go through this helper, by keyword, whatever name they were imported by."""
        self.wrap(sys.modules["torch.autograd.gradcheck"], "_gradcheck_helper", wrap)

    def wrap_constructors(self, wrap: Callable[[str, Any], Any], is_torchs: Callable[[str], bool]) -> None:
        class Constructor(staticmethod):  # type: ignore[type-arg]
            def __get__(self, instance: object, owner: object = None) -> Any:
                # torch, and dynamo above all, must find the builtin that they know by identity.
                code, real = sys._getframe(1).f_code, self.__func__
                named = real.__name__ in code.co_names and not is_torchs(code.co_filename)
                return wrap(real.__name__, real) if named else real

        for name in ("_make_subclass", "_make_wrapper_subclass"):
            self.wrap(torch.Tensor, name, Constructor)

    def hide_from_swap_tensors(self, kind: type) -> None:
        """It refuses a tensor that has a weak reference. Let it overlook those of one type."""

        class Weakref(ModuleType):
            def __getattr__(self, name: str) -> Any:
                return getattr(weakref, name)

            def getweakrefs(self, value: object) -> list[Any]:
                return [reference for reference in weakref.getweakrefs(value) if not isinstance(reference, kind)]

        self.wrap(torch.utils, "weakref", lambda real: Weakref("weakref"))
