"""What happens at each moment of every call: record it, and hand whatever is out of the ordinary to the Inspector.

These methods are the cost of the debug mode, so they use plain loops and few calls: measure any change with
benchmarks/overhead.py. They run outside the guard, and so must do nothing that `__torch_function__` would see.
"""

from collections.abc import Callable
from functools import partial
from threading import get_ident
from types import FrameType
from typing import Any
from weakref import ref

import torch
from torch import is_grad_enabled

from autograd_lint.runtime.call import RECORDS, Call, forget, users_site
from autograd_lint.runtime.guard import Guard
from autograd_lint.runtime.inspector import BeforeBackward, BeforeForward, Inspector
from autograd_lint.runtime.paths import is_library
from autograd_lint.runtime.reporter import Reporter
from autograd_lint.runtime.subject import Subject, backward_entry, subject_of
from autograd_lint.runtime.tensors import (
    ATOMS,
    PLAIN,
    PLAIN_OR_ATOM,
    any_edited,
    histories,
    placements,
    track_each,
    versions,
)

# pytest leaves these frames out of tracebacks.
__tracebackhide__ = True

_autocasting: Callable[[], bool] = torch._C._is_any_autocast_enabled
_HAS_MPS_AUTOCAST = torch.__version__ >= "2.5"
_mode_is_active: Callable[[], bool] = torch._C._is_torch_function_mode_enabled


def _autocasting_on_mps() -> bool:
    """torch's own test leaves this device out."""
    return _HAS_MPS_AUTOCAST and torch.is_autocast_enabled("mps")


class Watcher:
    def __init__(self, reporter: Reporter, guard: Guard) -> None:
        self.reporter = reporter
        self.inspector = Inspector(reporter, guard)
        # On each thread, the call whose backward returned last: the one that torch is about to judge.
        self.returning: dict[int, Call] = {}
        # Given the class, the record and forward's arguments before each call, when --verify is on.
        self.verify: Callable[[Any, Call, tuple[Any, ...]], None] | None = None
        self.libraries = False
        self._guarded = guard.run
        self._subjects: dict[int, tuple[Subject | None, ref[Any]]] = {}

    def forget_subjects(self) -> None:
        self._subjects.clear()

    def _subject(self, cls: Any) -> Subject | None:
        """As the class is now: it may have been given another backward."""
        subject, known = self._subjects.get(id(cls), (None, None))
        if known is not None and (subject is None or subject.backward_entry is backward_entry(cls, subject.kind)):
            return subject
        subject = subject_of(cls)
        self._subjects[id(cls)] = subject, ref(cls, partial(self._subjects.pop, id(cls)))
        if subject is not None:
            if subject.counts:
                self.reporter.count(subject.identity, {subject.forward.path, subject.backward.path})
            self.inspector.first_sight(cls, subject)
        return subject

    def before_forward(
        self, cls: Any, ctx: Any, given: tuple[Any, ...], grad_mode: bool, caller: FrameType | None
    ) -> tuple[Call, tuple[Any, ...], BeforeForward | None] | None:
        known = self._subjects.get(id(cls))
        subject = self._guarded(self._subject, cls) if known is None else known[0]
        if subject is None:
            return None
        args = given if subject.has_setup else given[1:]
        call = RECORDS[ref(ctx, forget)] = Call(subject)
        call.site = site = users_site(caller)
        if subject.in_library:
            call.quiet = not self.libraries and (site is None or is_library(site[0].co_filename))
        if subject.nested:
            call.layout = args[-1].layout
        if subject.counts:
            for watch in self.reporter.watches:
                watch.calls += 1
        call.argument_types, call.argument_ids = types, ids = [], []
        plain = True
        for argument in args:
            types.append(kind := type(argument))
            ids.append(id(argument))
            if kind not in PLAIN_OR_ATOM:
                plain = False
        before = None
        if grad_mode:
            if True in ctx.needs_input_grad:
                call.argument_placements = placements(args)
                call.recording, call.autocast = True, _autocasting() or _autocasting_on_mps()
            if not (call.quiet or (plain and subject.forward.only_computes)):
                before = versions(args), None if plain else self._guarded(self.inspector.held, call, args)
        if self.verify is not None:
            self._guarded(self.verify, cls, call, args)
        return call, args, before

    def after_forward(
        self, call: Call, ctx: Any, args: tuple[Any, ...], output: Any, before: BeforeForward | None
    ) -> Exception | None:
        """After setup_context, if there is one. It returns the exception to raise, if torch is about to raise one."""
        usual = not call.subject.always_inspected and ctx.dirty_tensors is None and ctx.non_differentiable is None
        call.output_types, call.output_ids = types, ids = [], []
        for entry in output if isinstance(output, tuple) else (output,):
            types.append(kind := type(entry))
            ids.append(id(entry))
            if kind not in PLAIN_OR_ATOM:
                usual = False
        if type(saved := ctx.to_save) is tuple:
            call.saved_ids = ids = []
            for entry in saved:
                ids.append(id(entry))
                if entry is not None and (type(entry) not in PLAIN or entry.__dict__):
                    usual = False
        elif saved is not None:
            usual = False
        if attributes := ctx.__dict__:
            call.ctx_attributes = tuple(attributes)
            call.keeps_objects = not ATOMS.issuperset(map(type, attributes.values()))
            usual = usual and not call.keeps_objects and "apply" not in attributes
        if usual and (before is None or before == (versions(args), None)):
            return None
        diagnosis: Exception | None = self._guarded(
            self.inspector.after_forward, call, ctx, args, output, before, usual
        )
        return diagnosis

    def before_backward(self, ctx: Any, grads: tuple[Any, ...]) -> tuple[Call, BeforeBackward | None] | None:
        cls = ctx._forward_cls
        if (call := RECORDS.get(ref(ctx))) is None:
            if ref(ctx) in RECORDS or (subject := self._guarded(self._subject, cls)) is None:
                return None
            # Its graph was built before the debug mode was on.
            call = RECORDS[ref(ctx, forget)] = Call(subject)
            call.layout = vars(ctx).get("_nested_layout")
            call.quiet = subject.in_library and not self.libraries
        elif call.subject.backward_entry is not backward_entry(cls, call.subject.kind):
            call.subject = self._guarded(self._subject, cls) or call.subject
        call.reads, call.unpacked_ids = [], None
        call.incoming = histories(grads)
        if call.quiet or (call.subject.backward.only_computes and not call.keeps_objects and not is_grad_enabled()):
            return call, None
        call.unpacked = []
        return call, (versions(grads), (call.keeps_objects and self._guarded(self.inspector.kept, ctx)) or ())

    def saved_read(self, call: Call, tensors: tuple[Any, ...], frame: FrameType) -> None:
        # The frame holds only what backward has not let go of, and afterwards tells which `return` it took.
        if frame.f_code is call.subject.backward.code:
            call.frame = frame
        call.unpacked_ids = ids = []
        for tensor in tensors:
            ids.append(id(tensor))
        if call.unpacked is not None:
            track_each(tensors, call.unpacked)

    def after_backward(
        self, call: Call, ctx: Any, grads: tuple[Any, ...], result: Any, before: BeforeBackward | None
    ) -> None:
        subject, flags = call.subject, ctx.needs_input_grad
        results = call.note_result(result, subject.kind == "operator")
        call.input_count = count = len(flags)
        call.result_placements = placements(results)
        # The latest goes last.
        self.returning.pop(get_ident(), None)
        self.returning[get_ident()] = call
        usual = not (subject.always_inspected or subject.finds_nan or _mode_is_active())
        index = 0
        for entry in results:
            if usual and index < count and flags[index]:
                usual = type(entry) in PLAIN and entry.dtype.is_floating_point
            index += 1  # noqa: SIM113
        if usual and before is not None and not (call.kept_inputs or is_grad_enabled()):
            unedited = versions(grads) == before[0] and not any_edited((*(call.unpacked or ()), *before[1]))
            before = None if unedited else before
        if not usual or before is not None:
            self._guarded(self.inspector.after_backward, call, ctx, grads, results, before, usual)
