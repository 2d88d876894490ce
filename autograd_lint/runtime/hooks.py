"""The patches on torch. Each passes everything through untouched, and tells the Watcher what it saw.

For every call of apply, torch makes a ctx and then looks up `forward` on the class, and afterwards `setup_context`.
A constructor on ctx notes the call, and properties on the metaclass hand a wrapper to those lookups alone. Everyone
else, dynamo included, gets the real functions, and an alias of apply that was bound earlier is seen like any other.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import ref

import torch
from torch.autograd import Variable
from torch.autograd.function import BackwardCFunction, FunctionMeta

from autograd_lint.runtime.call import RECORDS, Call, forget, users_site
from autograd_lint.runtime.explainer import Explainer
from autograd_lint.runtime.guard import Guard, hide_from_dynamo
from autograd_lint.runtime.paths import is_library, is_ours, is_plumbing
from autograd_lint.runtime.subject import backward_entry
from autograd_lint.runtime.tensors import any_edited, revive, track_each, version, versions
from autograd_lint.runtime.watcher import Watcher

# pytest leaves these frames out of tracebacks.
__tracebackhide__ = True

_C: Any = torch._C
_ABSENT = object()
_CTX_CALLS = {
    "save_for_backward": "to_save",
    "save_for_forward": "saved_for_forward",
    "mark_dirty": "dirty_tensors",
    "mark_non_differentiable": "non_differentiable",
}


class _Thread(threading.local):
    # The ctx that torch has just made, and whether gradients were on.
    starting: tuple[Any, bool] | None = None
    # The call whose forward has just returned, and whose setup_context comes next.
    setting_up: tuple[Any, Call, object] | None = None
    suspended = False


_thread = _Thread()


@contextmanager
def suspended() -> Iterator[None]:
    """Leave unwatched what this thread applies meanwhile, and its backward on whichever thread that runs."""
    before, _thread.suspended = _thread.suspended, True
    try:
        yield
    finally:
        _thread.suspended = before


def is_suspended() -> bool:
    return _thread.suspended


class Hooks:
    def __init__(self, watcher: Watcher, explainer: Explainer, guard: Guard) -> None:
        self._watcher = watcher
        self._explainer = explainer
        self._guard = guard
        self._replaced: list[tuple[Any, str, object]] = []
        self._lock = threading.RLock()
        self._watches_setup = False

    def install(self) -> None:
        hide_from_dynamo(Hooks, Watcher, Guard, Call, _starting, _class_attribute, backward_entry, users_site)
        hide_from_dynamo(is_ours, is_plumbing.__wrapped__, is_library.__wrapped__)
        hide_from_dynamo(any_edited, revive, track_each, version, versions)
        patch = self._patch
        patch(BackwardCFunction, "__init__", _starting)
        patch(FunctionMeta, "forward", self._on_metaclass("forward", self._forward_of))
        for name in {"apply", "apply_boxed"} & vars(BackwardCFunction).keys():
            patch(BackwardCFunction, name, self._backward(getattr(BackwardCFunction, name), name == "apply_boxed"))
        patch(BackwardCFunction, "apply_jvp", self._jvp(BackwardCFunction.apply_jvp))
        for name in filter(partial(hasattr, BackwardCFunction), ("saved_tensors", "saved_variables")):
            patch(BackwardCFunction, name, self._saved_tensors(getattr(BackwardCFunction, name)))
        for name, field in _CTX_CALLS.items():
            patch(BackwardCFunction, name, self._ctx_call(getattr(BackwardCFunction, name), name, field))
        patch(Variable, "_execution_engine", self._engine(Variable._execution_engine))
        gradcheck = sys.modules["torch.autograd.gradcheck"]
        patch(gradcheck, "_gradcheck_helper", self._gradcheck(gradcheck._gradcheck_helper))
        for name in ("_make_subclass", "_make_wrapper_subclass"):
            patch(torch.Tensor, name, self._constructor(getattr(torch.Tensor, name), name))

    def remove(self) -> None:
        with self._lock:
            self._watches_setup = False
            while self._replaced:
                owner, name, original = self._replaced.pop()
                if original is _ABSENT:
                    delattr(owner, name)
                else:
                    setattr(owner, name, original)
        _thread.starting = _thread.setting_up = None

    def _watch_setup_context(self) -> None:
        """torch looks it up twice in every call, so it is left alone until a Function has one."""
        with self._lock:
            if self._replaced and "setup_context" not in vars(FunctionMeta):
                self._patch(FunctionMeta, "setup_context", self._on_metaclass("setup_context", self._setup_of))
                self._watches_setup = True

    def _patch(self, owner: Any, name: str, value: object) -> None:
        self._replaced.append((owner, name, vars(owner).get(name, _ABSENT)))
        setattr(owner, name, value)

    def _explain(self, explain: Callable[..., Exception | None], error: Exception, *args: Any) -> None:
        if (diagnosis := self._guard.run(explain, error, *args)) is not None:
            raise diagnosis from error

    def _on_metaclass(self, name: str, read: Callable[[Any], Any]) -> property:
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
            self._watcher.forget_subjects()

        return property(read, partial(change, type.__setattr__), partial(change, type.__delattr__))

    def _forward_of(self, cls: Any) -> Any:
        real = _class_attribute(cls, "forward")
        if (starting := _thread.starting) is None:
            return real
        _thread.starting = None
        return partial(self._forward, real, cls, *starting) if starting[0]._forward_cls is cls else real

    def _setup_of(self, cls: Any) -> Any:
        real = _class_attribute(cls, "setup_context")
        if (setting_up := _thread.setting_up) is None:
            return real
        _thread.setting_up = None
        return partial(self._setup, real, *setting_up[1:]) if setting_up[0] is cls else real

    def _forward(self, real: Any, cls: Any, ctx: Any, grad_mode: bool, /, *given: Any) -> Any:
        started = None
        try:
            started = self._watcher.before_forward(cls, ctx, given, grad_mode, sys._getframe().f_back)
        except Exception as fault:
            self._guard.absorb(fault)
        if started is None:
            return real(*given)
        call, args, before = started
        try:
            output = real(*given)
        except Exception as error:
            self._explain(self._explainer.forward_raised, error, call, ctx, args)
            raise
        if call.subject.has_setup:
            if not self._watches_setup:
                self._watch_setup_context()
            _thread.setting_up = (cls, call, before)
        else:
            self._forward_ended(call, ctx, args, output, before)
        return output

    def _setup(self, real: Any, call: Call, before: Any, ctx: Any, inputs: Any, output: Any) -> Any:
        try:
            result = real(ctx, inputs, output)
        except Exception as error:
            self._explain(self._explainer.setup_raised, error, call, ctx, inputs)
            raise
        self._forward_ended(call, ctx, inputs, output, before)
        return result

    def _forward_ended(self, call: Call, ctx: Any, args: Any, output: Any, before: Any) -> None:
        try:
            diagnosis = self._watcher.after_forward(call, ctx, args, output, before)
        except Exception as fault:
            self._guard.absorb(fault)
        else:
            if diagnosis is not None:
                raise diagnosis

    def _backward(self, real: Any, boxed: bool) -> Any:
        watcher, absorb = self._watcher, self._guard.absorb

        def apply(ctx: Any, *grads: Any) -> Any:
            # A boxed backward frees its gradients as it goes, so they are not held here.
            shown, started = () if boxed else grads, None
            try:
                started = watcher.before_backward(ctx, shown)
            except Exception as fault:
                absorb(fault)
            if started is None:
                return real(ctx, *grads)
            call, before = started
            try:
                result = real(ctx, *grads)
            except Exception as error:
                self._explain(self._explainer.backward_raised, error, call, ctx, grads)
                raise
            else:
                try:
                    watcher.after_backward(call, ctx, shown, result, before)
                except Exception as fault:
                    absorb(fault)
                return result
            finally:
                call.end_backward()

        return apply

    def _jvp(self, real: Any) -> Any:
        def apply_jvp(ctx: Any, *tangents: Any) -> Any:
            if (call := RECORDS.get(ref(ctx))) is None:
                return real(ctx, *tangents)
            call.reads, call.unpacked_ids = [], None
            try:
                result = real(ctx, *tangents)
                self._guard.run(self._watcher.inspector.after_jvp, call, result)
                return result
            except Exception as error:
                self._explain(self._explainer.jvp_raised, error, call, ctx, tangents)
                raise
            finally:
                call.end_backward()

        return apply_jvp

    def _saved_tensors(self, real: Any) -> property:
        watcher, absorb, unpack = self._watcher, self._guard.absorb, real.__get__

        def saved_tensors(ctx: Any) -> Any:
            if (call := RECORDS.get(ref(ctx))) is None or (reads := call.reads) is None:
                return unpack(ctx)
            # Under @nested, a proxy of ctx stands between.
            frame = sys._getframe(1 if call.layout is None else 2)
            reads.append((frame.f_code, frame.f_lasti))
            # The very tuple that torch made: pytree, for one, would not look inside a subclass of tuple.
            tensors = unpack(ctx)
            try:
                watcher.saved_read(call, tensors, frame)
            except Exception as fault:
                absorb(fault)
            return tensors

        return property(saved_tensors, real.__set__, real.__delete__)

    def _ctx_call(self, real: Any, name: str, field: str) -> Any:
        watcher, guard = self._watcher, self._guard.run

        def method(ctx: Any, *tensors: Any) -> Any:
            if (call := RECORDS.get(ref(ctx))) is not None and (site := users_site(sys._getframe(1))) is not None:
                if name in call.ctx_calls:
                    guard(watcher.inspector.repeated_call, call, name, getattr(ctx, field), tensors, site)
                call.ctx_calls[name] = site
            return real(ctx, *tensors)

        method.__name__, method.__qualname__, method.__doc__ = name, real.__qualname__, real.__doc__
        return method

    def _engine(self, real: Any) -> Any:
        """Every backward pass goes through this object, and so do torch's complaints about what backward returned."""
        hooks, explainer = self, self._explainer

        class Engine(_C._ImperativeEngine):  # type: ignore[misc]
            def run_backward(self, *args: Any, **kwargs: Any) -> Any:
                if _thread.suspended:
                    return real.run_backward(*args, **kwargs)
                run = None
                # The fourth and fifth are create_graph and inputs.
                if explainer.wary or len(args) < 5 or args[3] or (args[4] and kwargs.get("accumulate_grad", True)):
                    run = hooks._guard.run(explainer.before_pass, args, kwargs, sys._getframe(1))
                try:
                    result = real.run_backward(*args, **kwargs)
                except Exception as error:
                    hooks._explain(explainer.pass_raised, error, run)
                    raise
                if run is not None:
                    hooks._guard.run(explainer.after_pass, run, result)
                return result

        return Engine()

    def _gradcheck(self, real: Any) -> Any:
        def helper(*args: Any, **kwargs: Any) -> Any:
            if _thread.suspended:
                return real(*args, **kwargs)
            try:
                verdict = real(*args, **kwargs)
            except Exception as error:
                self._explain(self._explainer.gradcheck_ended, error, kwargs, sys._getframe(1))
                raise
            self._guard.run(self._explainer.gradcheck_ended, None, kwargs, sys._getframe(1))
            return verdict

        return helper

    def _constructor(self, real: Any, name: str) -> Any:
        hooks = self

        def construct(*args: Any, **kwargs: Any) -> Any:
            made = real(*args, **kwargs)
            if torch.is_grad_enabled() and not _thread.suspended:
                hooks._guard.run(
                    hooks._explainer.subclass_made, name, made, (*args, *kwargs.values()), sys._getframe(1)
                )
            return made

        class Constructor(staticmethod):  # type: ignore[type-arg]
            def __get__(self, instance: object, owner: object = None) -> Any:
                # torch, and dynamo above all, must find the builtin that they know by identity.
                code = sys._getframe(1).f_code
                return construct if name in code.co_names and not is_plumbing(code.co_filename) else real

        return Constructor(real)


def _starting(ctx: Any, *args: object, **kwargs: object) -> None:
    if _thread.suspended:
        RECORDS[ref(ctx, forget)] = None
    else:
        _thread.starting = (ctx, torch.is_grad_enabled())


def _class_attribute(cls: Any, name: str) -> Any:
    """What `getattr(cls, name)` gives without the property on the metaclass."""
    for base in cls.__mro__:
        if (found := base.__dict__.get(name, _ABSENT)) is not _ABSENT:
            if type(found) is staticmethod:
                return found.__func__
            bind = getattr(type(found), "__get__", None)
            return found if bind is None else bind(found, None, cls)
    raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
