"""This module holds the wrappers that stand between torch and the program.

`warnings` and `logging` pass over a frame when they count a `stacklevel` only if its path holds the words in this
file's name.
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial, wraps
from types import FrameType, SimpleNamespace
from typing import Any, NamedTuple
from weakref import ref

import torch
from torch.autograd.function import BackwardCFunction

from autograd_lint.evidence.method import MethodCode, method_of
from autograd_lint.evidence.paths import is_framework, is_ours, users_site
from autograd_lint.findings import Location
from autograd_lint.rules.torch_names import CTX_FIELDS
from autograd_lint.runtime.capture.call import RECORDS, keep_record
from autograd_lint.runtime.capture.events import (
    BackwardPass,
    ForwardEvent,
    GradcheckRun,
    HookEvent,
    HookRegistered,
    KernelLaunched,
    SubclassConstructed,
    TensorPacked,
    TensorUnpacked,
)
from autograd_lint.runtime.capture.recording import Capture
from autograd_lint.tensors.weak_refs import WeakTensorRef
from autograd_lint.torch_compat.compiler import noting_inlined
from autograd_lint.torch_compat.modes import hide_from_dynamo, set_compiler, suspension, without_torch_function
from autograd_lint.torch_compat.patch_table import PatchTarget
from autograd_lint.torch_compat.patches import (
    HOOK_REGISTRARS,
    POST_ACCUMULATE_REGISTRAR,
    Patches,
    class_attribute,
    thread,
)

# pytest leaves these frames out of tracebacks.
__tracebackhide__ = True

# Under a mode, or for a subclass, these stand between the user and a method of Tensor.
_OVERRIDING = ("__torch_function__", "handle_torch_function")


_CTX_METHODS = (
    PatchTarget.SAVE_FOR_BACKWARD,
    PatchTarget.SAVE_FOR_FORWARD,
    PatchTarget.MARK_DIRTY,
    PatchTarget.MARK_NON_DIFFERENTIABLE,
)


class _Noted(NamedTuple):
    """The result of a pack hook, together with the note that a check has attached to it."""

    result: Any
    note: Any


def is_in_forward(frame: FrameType) -> bool:
    """Return whether a frame is that of the wrapper around some Function's forward."""
    return frame.f_code is Hooks._forward.__code__


class Hooks:
    """The wrappers around torch's steps, which tell a `Capture` what happens.

    A wrapper passes on arguments, results and exceptions unchanged, and runs all other code through `guarded`.
    """

    def __init__(
        self, capture: Capture, on_inlined: Callable[[Any, Any, Any], None], on_missing: Callable[[PatchTarget], None]
    ) -> None:
        self._capture = capture
        self._on_inlined = on_inlined
        self._patches = Patches(capture.forget_functions, on_missing)
        # How to install each patch that only some rules need, until one of those is selected.
        self._optional: dict[PatchTarget, Callable[[PatchTarget], None]] = {}
        hide_from_dynamo(Hooks, BackwardPass, _Noted, keep_record, users_site, is_ours, is_framework.__wrapped__)

    def install(self) -> None:
        """Install the patches that all rules need."""
        patches = self._patches
        patches.wrap_forward(self._forward, on_suspended=keep_record)
        patches.wrap(PatchTarget.BACKWARD, partial(self._derivative, "before_backward", False))
        patches.wrap(PatchTarget.BOXED_BACKWARD, partial(self._derivative, "before_backward", True))
        patches.wrap(PatchTarget.JVP, partial(self._derivative, "before_jvp", False))
        for target in (PatchTarget.SAVED_VARIABLES, PatchTarget.SAVED_TENSORS):
            patches.wrap(target, partial(self._saved_tensors, BackwardCFunction.saved_tensors))
        for target in _CTX_METHODS:
            patches.wrap(target, self._ctx_method)
        patches.wrap_passes(self._pass)
        patches.hide_from_swap_tensors(WeakTensorRef)
        patches.wrap(PatchTarget.DYNAMO_APPLY, partial(noting_inlined, partial(self.guarded, self._on_inlined)))
        constructor = partial(patches.wrap_constructor, wrap=self._constructor, is_torchs=is_framework)
        self._optional = {
            PatchTarget.GRADCHECK: partial(patches.wrap, wrap=self._gradcheck),
            PatchTarget.MAKE_SUBCLASS: constructor,
            PatchTarget.MAKE_WRAPPER_SUBCLASS: constructor,
            PatchTarget.HOOK_HANDLE: partial(patches.wrap, wrap=self._handle),
            PatchTarget.SAVED_TENSORS_HOOKS: partial(patches.wrap, wrap=self._saving_hooks),
            PatchTarget.KERNEL_LAUNCH: partial(patches.wrap, wrap=self._kernel_indexing),
        }

    def install_for(self, codes: frozenset[str]) -> None:
        """Install the further patches that these rules need."""
        with self._patches.lock:
            for target in [target for target in self._optional if target.is_needed_for(codes)]:
                self._optional.pop(target)(target)

    def remove(self) -> None:
        with self._patches.lock:
            self._optional = {}
            self._patches.remove()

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

    def _raised(self, event: HookEvent | None, error: BaseException) -> None:
        if event is not None and (replacement := self.guarded(self._capture.end, event, error)):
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

    def _setup(self, forward: ForwardEvent, *given: Any) -> Any:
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

    def _ctx_method(self, real: Any) -> Any:
        name = real.__name__
        field = next(field for field, method in CTX_FIELDS.items() if method == name)

        @wraps(real)
        def method(ctx: Any, *tensors: Any) -> Any:
            if (call := RECORDS.get(ref(ctx))) is not None and (site := users_site(sys._getframe(1))) is not None:
                if name in call.ctx_calls:
                    self.guarded(self._capture.ctx_called_again, call, name, getattr(ctx, field), tensors, site)
                call.ctx_calls[name] = site
            return real(ctx, *tensors)

        return method

    def _pass(self, real: Any) -> Any:
        """Wrap a run of the engine, which is where torch rejects what backward has returned."""
        is_python = hasattr(real, "__code__")

        def run_backward(*args: Any, **kwargs: Any) -> Any:
            run = (
                None
                if suspension.active
                else self.guarded(self._capture.begin, BackwardPass(args, kwargs, sys._getframe(1)))
            )
            self._capture.passes += 1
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
        """Wrap the helper that gradcheck and gradgradcheck both call, whatever name they were imported by."""

        def helper(**given: Any) -> Any:
            site = users_site(sys._getframe(1))
            run = None if suspension.active else self.guarded(GradcheckRun, given["inputs"], given["eps"], site)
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
                self.guarded(
                    lambda: self._capture.end(SubclassConstructed(name, made, (*args, *kwargs.values()), caller))
                )
            return made

        return construct

    def _handle(self, real: Any) -> Any:
        """Wrap the constructor of `RemovableHandle`, which every hook on a tensor or a node goes through."""

        def init(handle: Any, hooks: Any, *args: Any, **kwargs: Any) -> None:
            real(handle, hooks, *args, **kwargs)
            if not suspension.active:
                self.guarded(self._hooked, hooks, handle.id, sys._getframe(1))

        return init

    def _hooked(self, hooks: Any, number: int, registrar: FrameType) -> None:
        caller = registrar.f_back
        while caller and (caller.f_code in HOOK_REGISTRARS or caller.f_code.co_name in _OVERRIDING):
            caller = caller.f_back
        if registrar.f_code in HOOK_REGISTRARS and caller and not is_framework(caller.f_code.co_filename):
            place, given = Location(caller.f_code.co_filename, caller.f_lineno), registrar.f_locals
            is_post_accumulate = registrar.f_code is POST_ACCUMULATE_REGISTRAR
            step, tensor, hook = self._capture.passes, given.get("self"), given.get("hook")
            self._capture.end(HookRegistered(hooks, number, place, caller, step, tensor, hook, is_post_accumulate))

    def _kernel_indexing(self, real: Any) -> Any:
        """Wrap `kernel[grid]`, which every launch goes through, compiled or interpreted, autotuned or not."""

        def index(kernel: Any, grid: Any) -> Any:
            launcher = real(kernel, grid)
            if not torch.is_grad_enabled() or suspension.active:
                return launcher

            def launch(*args: Any, **kwargs: Any) -> Any:
                try:
                    result = launcher(*args, **kwargs)
                except BaseException as error:
                    self._raised(None, error)
                    raise
                if torch.is_grad_enabled():
                    self.guarded(
                        lambda caller: self._capture.end(KernelLaunched(kernel, args, kwargs, caller)), sys._getframe(1)
                    )
                return result

            return launch

        return index

    def _saving_hooks(self, real: Any) -> Any:
        def enter(hooks: Any) -> Any:
            # torch's own hooks are left alone, and the compiler must find those that it knows.
            pack = None if suspension.active else self.guarded(method_of, hooks.pack_hook)
            unpack = pack and self.guarded(method_of, hooks.unpack_hook)
            if not pack or not unpack or not pack.defined:
                return real(hooks)
            return real(self._watched_pair(hooks.pack_hook, hooks.unpack_hook, pack, unpack, sys._getframe(1)))

        return enter

    def _watched_pair(
        self, real_pack: Any, real_unpack: Any, pack: MethodCode, unpack: MethodCode, caller: FrameType
    ) -> Any:
        entered, verifying = users_site(caller), self._capture.verifying

        def pack_hook(tensor: Any) -> Any:
            result = real_pack(tensor)
            packed = self.guarded(TensorPacked, pack, entered, tensor, result, sys._getframe(1))
            self.guarded(self._capture.end, packed)
            return _Noted(result, packed.note) if verifying and packed and packed.note else result

        def unpack_hook(kept: Any) -> Any:
            if type(kept) is not _Noted:
                return real_unpack(kept)
            tensor = real_unpack(kept.result)
            self.guarded(lambda: self._capture.end(TensorUnpacked(pack, unpack, kept.note, tensor)))
            return tensor

        return SimpleNamespace(pack_hook=pack_hook, unpack_hook=unpack_hook if verifying else real_unpack)
