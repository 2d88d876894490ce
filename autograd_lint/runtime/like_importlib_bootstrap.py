"""The patches on torch. Each passes everything through untouched, and tells the Watcher what it saw.

For every call of apply, torch makes a ctx and then looks up `forward` on the class, and afterwards `setup_context`.
A constructor on ctx notes the call, and properties on the metaclass hand a wrapper to those lookups alone. Everyone
else, dynamo included, gets the real functions, and an alias of apply that was bound earlier is seen like any other.

These functions stand between the program's frames. `warnings` and `logging` pass over a frame when they count a
`stacklevel` only if its path holds the words in this file's name.
"""

import sys
import threading
import warnings
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any
from weakref import ref

import torch
from torch.autograd import Variable
from torch.autograd.function import BackwardCFunction, FunctionMeta

from autograd_lint.runtime.call import RECORDS, Call, forget, users_site
from autograd_lint.runtime.explainer import Explainer
from autograd_lint.runtime.guard import Guard, hide_from_dynamo
from autograd_lint.runtime.hooks import ABSENT, class_attribute, thread
from autograd_lint.runtime.paths import is_library, is_ours, is_plumbing
from autograd_lint.runtime.subject import backward_entry
from autograd_lint.runtime.tensors import (
    Hold,
    WeakrefWithoutHolds,
    any_edited,
    histories,
    holds,
    is_tensor,
    placements,
    revive,
    revived,
    track_each,
    version,
    versions,
)
from autograd_lint.runtime.watcher import Watcher

# pytest leaves these frames out of tracebacks.
__tracebackhide__ = True

_C: Any = torch._C
_CTX_CALLS = {
    "save_for_backward": "to_save",
    "save_for_forward": "saved_for_forward",
    "mark_dirty": "dirty_tensors",
    "mark_non_differentiable": "non_differentiable",
}


class Hooks:
    def __init__(self, watcher: Watcher, explainer: Explainer, guard: Guard) -> None:
        self._watcher = watcher
        self._explainer = explainer
        self._guard = guard
        self._replaced: list[tuple[Any, str, object]] = []
        self._lock = threading.RLock()
        self._watches_setup = False

    def install(self) -> None:
        hide_from_dynamo(
            Hooks,
            Watcher,
            Guard,
            Call,
            _starting,
            _instruction,
            class_attribute,
            type(thread),
            backward_entry,
            users_site,
        )
        hide_from_dynamo(is_ours, is_plumbing.__wrapped__, is_library.__wrapped__)
        hide_from_dynamo(histories, holds, is_tensor, revived, placements)
        hide_from_dynamo(Hold, any_edited, revive, track_each, version, versions)
        patch = self._patch
        patch(BackwardCFunction, "__init__", _starting)
        patch(FunctionMeta, "forward", self._on_metaclass("forward", self._forward_of))
        for name in {"apply", "apply_boxed"} & vars(BackwardCFunction).keys():
            patch(BackwardCFunction, name, self._backward(getattr(BackwardCFunction, name), name == "apply_boxed"))
        patch(BackwardCFunction, "apply_jvp", self._jvp(BackwardCFunction.apply_jvp))
        for name in filter(partial(hasattr, BackwardCFunction), ("saved_tensors", "saved_variables")):
            patch(BackwardCFunction, name, self._saved_tensors(name))
        for name, field in _CTX_CALLS.items():
            patch(BackwardCFunction, name, self._ctx_call(getattr(BackwardCFunction, name), name, field))
        patch(Variable, "_execution_engine", self._engine(Variable._execution_engine))
        if hasattr(torch.autograd, "_engine_run_backward"):
            patch(torch.autograd, "_engine_run_backward", self._pass(torch.autograd._engine_run_backward, direct=False))
        if hasattr(torch.utils, "swap_tensors"):
            patch(torch.utils, "weakref", WeakrefWithoutHolds("weakref"))
        gradcheck = sys.modules["torch.autograd.gradcheck"]
        patch(gradcheck, "_gradcheck_helper", self._gradcheck(gradcheck._gradcheck_helper))
        for name in ("_make_subclass", "_make_wrapper_subclass"):
            patch(torch.Tensor, name, self._constructor(getattr(torch.Tensor, name), name))

    def remove(self) -> None:
        with self._lock:
            self._watches_setup = False
            while self._replaced:
                owner, name, original = self._replaced.pop()
                if original is ABSENT:
                    delattr(owner, name)
                else:
                    setattr(owner, name, original)
        thread.starting = None

    def _watch_setup_context(self) -> None:
        """torch looks it up twice in every call, so it is left alone until a Function has one."""
        with self._lock:
            if self._replaced and "setup_context" not in vars(FunctionMeta):
                self._patch(FunctionMeta, "setup_context", self._on_metaclass("setup_context", thread))
                self._watches_setup = True

    def _patch(self, owner: Any, name: str, value: object) -> None:
        self._replaced.append((owner, name, vars(owner).get(name, ABSENT)))
        setattr(owner, name, value)

    def _explain(self, explain: Callable[..., Exception | None], error: Exception, *args: Any) -> None:
        if (diagnosis := self._guard.run(explain, error, *args)) is not None:
            raise diagnosis from error
        # A handler that prints the traceback is not to see the wrapper's frame.
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next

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
        real = class_attribute("forward", cls)
        if (starting := thread.starting) is None:
            return real
        thread.starting = None
        ctx, instruction, grad_mode = starting
        # A program may make a ctx of its own. Only torch makes one and looks up forward within a single instruction.
        if instruction != _instruction(sys._getframe().f_back):
            return real
        return partial(self._forward, real, cls, ctx(), grad_mode)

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
        if given and given[0] is ctx:
            self._forward_ended(call, ctx, args, output, before)
        else:
            if not self._watches_setup:
                self._watch_setup_context()
            thread.setup_lookup = {cls: partial(self._setup, cls, call, before)}.get
        return output

    def _setup(self, cls: Any, call: Call, before: Any, ctx: Any, inputs: Any, output: Any) -> Any:
        real = class_attribute("setup_context", cls)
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
            held, started = [], None
            try:
                held = holds(grads[0]) if boxed else []
                started = watcher.before_backward(ctx, tuple(grads[0]) if boxed else grads)
            except Exception as fault:
                absorb(fault)
            if started is None:
                return real(ctx, *grads)
            call, before = started
            try:
                result = real(ctx, *grads)
            except Exception as error:
                self._explain(self._explainer.backward_raised, error, call, ctx, revived(held) if boxed else grads)
                raise
            else:
                try:
                    watcher.after_backward(call, ctx, revived(held) if boxed else grads, result, before)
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

    def _saved_tensors(self, name: str) -> property:
        real = _C._FunctionBase.saved_tensors
        watcher, absorb, unpack = self._watcher, self._guard.absorb, real.__get__

        def saved_tensors(ctx: Any) -> Any:
            if name == "saved_variables":
                # torch's own warning would name this frame.
                warnings.warn("'saved_variables' is deprecated; use 'saved_tensors'", DeprecationWarning, stacklevel=2)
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

        own = getattr(_C._FunctionBase, name)
        return property(saved_tensors, own.__set__, own.__delete__)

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

    def _pass(self, real: Any, direct: bool) -> Any:
        """Every backward pass goes through this, and so do torch's complaints about what backward returned."""
        explainer = self._explainer

        def run_backward(*args: Any, **kwargs: Any) -> Any:
            if thread.suspended:
                return real(*args, **kwargs)
            run = None
            # The fourth and fifth are create_graph and inputs.
            if explainer.wary or len(args) < 5 or args[3] or (args[4] and kwargs.get("accumulate_grad", True)):
                run = self._guard.run(explainer.before_pass, args, kwargs, sys._getframe(1))
            try:
                thread.passing = not direct
                result = real(*args, **kwargs)
            except Exception as error:
                self._explain(explainer.pass_raised, error, run)
                raise
            finally:
                thread.passing = False
            explainer.pass_ended()
            if run is not None:
                self._guard.run(explainer.after_pass, run, result)
            return result

        return run_backward

    def _engine(self, real: Any) -> Any:
        """For those who call the engine themselves. torch's own call is left as it is: its warnings name the caller."""
        watched = self._pass(real.run_backward, direct=True)

        class Engine(_C._ImperativeEngine):  # type: ignore[misc]
            @property
            def run_backward(self) -> Any:
                passing, thread.passing = thread.passing, False
                return real.run_backward if passing else watched

        return Engine()

    def _gradcheck(self, real: Any) -> Any:
        def helper(*args: Any, **kwargs: Any) -> Any:
            if thread.suspended:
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
            if torch.is_grad_enabled() and not thread.suspended:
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
    if thread.suspended:
        RECORDS[ref(ctx, forget)] = None
    else:
        thread.starting = (ref(ctx), _instruction(sys._getframe().f_back), torch.is_grad_enabled())


def _instruction(frame: FrameType | None) -> object:
    return frame and (id(frame), frame.f_lasti)
