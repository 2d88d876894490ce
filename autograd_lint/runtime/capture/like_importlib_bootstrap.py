"""The wrappers that stand between torch and the program. Each passes everything through untouched.

`warnings` and `logging` pass over a frame when they count a `stacklevel` only if its path holds the words in this
file's name.
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial, wraps
from typing import Any
from weakref import ref

import torch
from torch.autograd.function import BackwardCFunction

from autograd_lint.evidence.paths import is_ours, is_plumbing, users_site
from autograd_lint.rules.torch_names import CTX_FIELDS
from autograd_lint.runtime.capture.call import RECORDS, keep_record
from autograd_lint.runtime.capture.moments import Construction, Forward, Gradcheck, Moment, Pass
from autograd_lint.runtime.capture.recording import Capture
from autograd_lint.tensors.holds import Hold
from autograd_lint.torch_compat.modes import hide_from_dynamo, set_compiler, suspension, without_torch_function
from autograd_lint.torch_compat.patches import Patches, class_attribute, thread

# pytest leaves these frames out of tracebacks.
__tracebackhide__ = True


class Hooks:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._patches = Patches(capture.forget_functions)
        self.remove = self._patches.remove
        hide_from_dynamo(Hooks, Pass, keep_record, users_site, is_ours, is_plumbing.__wrapped__)

    def install(self) -> None:
        patches = self._patches
        patches.wrap_forward(self._forward, on_suspended=keep_record)
        patches.wrap(BackwardCFunction, "apply", partial(self._derivative, "before_backward", False))
        patches.wrap(BackwardCFunction, "apply_boxed", partial(self._derivative, "before_backward", True))
        patches.wrap(BackwardCFunction, "apply_jvp", partial(self._derivative, "before_jvp", False))
        for name in ("saved_variables", "saved_tensors"):
            patches.wrap(BackwardCFunction, name, partial(self._saved_tensors, BackwardCFunction.saved_tensors))
        for field, name in CTX_FIELDS.items():
            if name != "set_materialize_grads":
                patches.wrap(BackwardCFunction, name, partial(self._ctx_method, field))
        patches.wrap_passes(self._pass)
        patches.wrap_gradcheck(self._gradcheck)
        patches.wrap_constructors(self._constructor, is_plumbing)
        patches.hide_from_swap_tensors(Hold)

    def guarded(self, work: Callable[..., Any], *args: Any) -> Any:
        """Run code of ours unseen by dynamo and by `__torch_function__`. If it crashes, the program goes on."""
        compiler = set_compiler(None)
        try:
            with without_torch_function():
                return work(*args)
        except Exception as fault:
            return self._capture.absorb(fault)
        finally:
            set_compiler(compiler)

    def _raised(self, moment: Moment | None, error: BaseException) -> None:
        if moment is not None and (replacement := self.guarded(self._capture.end, moment, error)):
            raise replacement from error
        # A handler that prints the traceback is not to see the wrapper's frame.
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next

    def _forward(self, real: Any, cls: Any, ctx: Any, grad_mode: bool, /, *given: Any) -> Any:
        takes_ctx = bool(given) and given[0] is ctx
        args = given[1:] if takes_ctx else given
        forward = self.guarded(self._capture.before_forward, cls, ctx, args, grad_mode, sys._getframe().f_back)
        try:
            output = real(*given)
        except BaseException as error:
            self._raised(forward, error)
            raise
        if forward is not None:
            forward.output = output
            if not takes_ctx:
                self._patches.wrap_next_setup(cls, partial(self._setup, forward))
            elif replacement := self.guarded(self._capture.after_forward, forward):
                raise replacement
        return output

    def _setup(self, forward: Forward, *given: Any) -> Any:
        forward.in_setup = True
        try:
            result = class_attribute("setup_context", forward.cls)(*given)
        except BaseException as error:
            self._raised(forward, error)
            raise
        if replacement := self.guarded(self._capture.after_forward, forward):
            raise replacement
        return result

    def _derivative(self, begin: str, boxed: bool, real: Any) -> Any:
        def apply(ctx: Any, *given: Any) -> Any:
            running = self.guarded(getattr(self._capture, begin), ctx, given[0] if boxed else given, boxed)
            try:
                result = real(ctx, *given)
            except BaseException as error:
                self._raised(running, error)
                raise
            else:
                if running is not None:
                    running.result = result
                    self.guarded(self._capture.after_derivative, running)
                return result
            finally:
                if running is not None:
                    # That frame leads back to this one, and a cycle would keep its tensors.
                    running.call.running = running.frame = None

        return apply

    def _saved_tensors(self, unpacker: Any, real: Any) -> property:
        def saved_tensors(ctx: Any) -> Any:
            if real is not unpacker:
                # torch's own warning would name this frame.
                warnings.warn("'saved_variables' is deprecated; use 'saved_tensors'", DeprecationWarning, stacklevel=2)
            if (call := RECORDS.get(ref(ctx))) is None or (running := call.running) is None:
                return unpacker.__get__(ctx)
            # Under @nested, a proxy of ctx stands between.
            frame = sys._getframe(1 if call.layout is None else 2)
            running.reads += ((frame.f_code, frame.f_lasti),)
            # The very tuple that torch made: pytree, for one, would not look inside a subclass of tuple.
            tensors = unpacker.__get__(ctx)
            self.guarded(self._capture.saved_read, running, tensors, frame)
            return tensors

        return property(saved_tensors, real.__set__, real.__delete__)

    def _ctx_method(self, field: str, real: Any) -> Any:
        name = real.__name__

        @wraps(real)
        def method(ctx: Any, *tensors: Any) -> Any:
            if (call := RECORDS.get(ref(ctx))) is not None and (site := users_site(sys._getframe(1))) is not None:
                if name in call.ctx_calls:
                    self.guarded(self._capture.ctx_called_again, call, name, getattr(ctx, field), tensors, site)
                call.ctx_calls[name] = site
            return real(ctx, *tensors)

        return method

    def _pass(self, real: Any) -> Any:
        """torch's complaints about what backward returned come out here."""
        is_python = hasattr(real, "__code__")

        def run_backward(*args: Any, **kwargs: Any) -> Any:
            run = None if suspension.active else self.guarded(self._capture.begin, Pass(args, kwargs, sys._getframe(1)))
            try:
                thread.passing = is_python
                result = real(*args, **kwargs)
            except BaseException as error:
                self._raised(run, error)
                raise
            finally:
                thread.passing = False
            if run is not None:
                run.result = result
                self.guarded(self._capture.end, run)
                if run.afterwards is not None:
                    run.afterwards()
            return result

        return run_backward

    def _gradcheck(self, real: Any) -> Any:
        def helper(**given: Any) -> Any:
            site = users_site(sys._getframe(1))
            run = None if suspension.active else self.guarded(Gradcheck, given["inputs"], given["eps"], site)
            try:
                verdict = real(**given)
            except BaseException as error:
                self._raised(run, error)
                raise
            if run is not None:
                self.guarded(self._capture.end, run)
            return verdict

        return helper

    def _constructor(self, name: str, real: Any) -> Any:
        def construct(*args: Any, **kwargs: Any) -> Any:
            made = real(*args, **kwargs)
            if torch.is_grad_enabled() and not suspension.active:
                caller = sys._getframe(1)
                self.guarded(lambda: self._capture.end(Construction(name, made, (*args, *kwargs.values()), caller)))
            return made

        return construct
