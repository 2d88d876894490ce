"""These checks find hooks that pile up, that keep their own graph alive, or that unpack another tensor than they
packed.
"""

import random
import traceback
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node

from autograd_lint.evidence import bytecode, locations, source
from autograd_lint.evidence.bytecode import CodeSite
from autograd_lint.evidence.diagnosis import finding, worded
from autograd_lint.evidence.method import MethodCode
from autograd_lint.evidence.paths import users_site
from autograd_lint.evidence.tracebacks import TracebackEntry
from autograd_lint.findings import Finding, Location
from autograd_lint.rules import wording
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.events import HookRegistered, TensorPacked, TensorUnpacked
from autograd_lint.runtime.checks.registry import DeferredFinding, after, check_state
from autograd_lint.tensors import graph
from autograd_lint.tensors.containers import members, tensors_inside
from autograd_lint.tensors.predicates import PLAIN, is_tensor
from autograd_lint.torch_compat import checkpoints, dispatch, functions, internals, modes

# In this many steps, so that a few deliberate repeats stay quiet.
_STEPS = 5
# How many saved tensors of one pack hook are compared, and by how many of their elements.
_COMPARED, _SAMPLES = 2000, 64


@dataclass
class _Registration:
    """A hook that some line has registered, known without keeping it alive."""

    hooks: weakref.ref[Any]
    number: int
    # The sequence number of its node, where known.
    node: int | None

    def hook(self) -> Any:
        return (self.hooks() or {}).get(self.number)

    def tensor_in_cycle(self) -> str:
        """Return the name of a tensor that the hook holds and whose graph holds the hook, or an empty string."""
        for key, value in _held_by(self.hook()).items():
            name = key if isinstance(key, str) else "tensor"
            for path, tensor in [("", value)] if is_tensor(value) else tensors_inside(value):
                if self.node in map(internals.sequence_number, graph.behind([tensor])):
                    return name + path
        return ""


# For each line, the first hook that it has registered in each of the last steps.
_registered: dict[Location, dict[int, _Registration]] = check_state({})
# For each dict of hooks, by its identity: the hooks that each line has added, by the step in which it did.
_added: dict[int, tuple[weakref.ref[Any], dict[Location, dict[int, int]]]] = check_state({})
# For each line, a hook of each step that holds its own tensor.
_cyclic: dict[Location, dict[int, tuple[weakref.ref[Any], int]]] = check_state({})
_compared: Counter[CodeType] = check_state(Counter())


@after(HookRegistered, "AGL703")
def piled_up(hooked: HookRegistered) -> Iterator[DeferredFinding]:
    hooks, key = hooked.hooks, id(hooked.hooks)
    if key not in _added:
        _added[key] = weakref.ref(hooks, partial(_added.pop, key)), {}
    by_line = _added[key][1]
    earlier = {step: number for step, number in by_line.get(hooked.place, {}).items() if number in hooks}
    by_line[hooked.place] = dict(list(earlier.items())[-_STEPS:]) | {hooked.step: hooked.number}
    if len(by_line[hooked.place]) >= _STEPS:
        message = (
            "this line adds a hook to the same tensor or node in every step, and none is removed: "
            "all of them run in each backward, which grows slower and repeats their effect"
        )
        advice = "register it once; or keep the handle, and call `handle.remove()` when the step is over"
        yield DeferredFinding(partial(finding, "AGL703", message, [hooked.place], advice), hooked.place)


@after(HookRegistered, "AGL702")
def hook_holds_its_tensor(hooked: HookRegistered) -> Iterator[DeferredFinding]:
    if (tensor := hooked.tensor) is None:
        return
    hook = hooked.hook
    held = _held_by(hook)
    name = next((key for key, value in held.items() if value is tensor), None)
    if name is None or tensor.grad_fn is None:
        return
    # It may yet be removed. Either the source shows that it is not, or the hooks of earlier steps do.
    earlier = _cyclic.get(hooked.place, {}).items()
    alive = {step: (hooks, number) for step, (hooks, number) in earlier if number in (hooks() or ())}
    _cyclic[hooked.place] = dict(list(alive.items())[-_STEPS:]) | {
        hooked.step: (weakref.ref(hooked.hooks), hooked.number)
    }
    seen, words = len(_cyclic[hooked.place]) >= _STEPS, wording.hook_cycle(name if isinstance(name, str) else "tensor")
    yield DeferredFinding(partial(_cycle, words, [hooked.place], seen), (hooked.place, seen))


def _held_by(hook: Any) -> dict[Any, Any]:
    """Return the objects that a callable keeps alive, by name or position."""
    if type(hook) is partial:
        return {**dict(enumerate(hook.args)), **hook.keywords}
    if type(hook) is MethodType:
        return dict(members(hook.__self__, "self"))
    defaults = hook.__defaults__ if type(hook) is FunctionType else None
    return {**dict(enumerate(defaults or ())), **functions.closure_of(hook)}


@after(HookRegistered, "AGL702")
def hook_holds_its_graph(hooked: HookRegistered) -> Iterator[DeferredFinding]:
    """Look at the hooks of earlier steps: only now is it known what they went on to hold, and that they stayed."""
    by_step = _registered.setdefault(hooked.place, {})
    if hooked.step in by_step:
        return
    earlier = {step: one for step, one in list(by_step.items())[1 - _STEPS :] if one.hook() is not None}
    # Reading the caller's variables keeps them alive for longer, so it waits until a hook has outlived its step.
    is_new = earlier and all(one.hooks() is not hooked.hooks for one in earlier.values())
    present = _Registration(weakref.ref(hooked.hooks), hooked.number, _hooked_node(hooked) if is_new else None)
    _registered[hooked.place] = earlier | {hooked.step: present}
    known = [one for one in earlier.values() if one.node is not None]
    if len(earlier) >= _STEPS - 1 and known and all(names := [one.tensor_in_cycle() for one in known]):
        yield DeferredFinding(partial(worded, wording.hook_cycle(names[0]), [hooked.place]), hooked.place)


def _hooked_node(hooked: HookRegistered) -> int | None:
    """Return the sequence number of the node that is given a hook. torch does not say which, so the call must."""
    receiver = hooked.tensor
    if receiver is None:
        call = TracebackEntry(hooked.caller, hooked.caller.f_lasti)
        chain = next((one.chain for one in bytecode.operands(call.site) if one.chain[-1].startswith("register_")), ())
        name = ".".join(chain[:-1]).removesuffix(".grad_fn")
        receiver = next((named.value for named in call.values() if named.name == name), None)
    node = receiver.grad_fn if is_tensor(receiver) else receiver
    return internals.sequence_number(node) if isinstance(node, Node) and node.next_functions else None


def _cycle(words: Wording, places: list[Location], seen: bool) -> Finding | None:
    proven = {found.line for found in source.static_findings(places[0].path, "AGL702")} if not seen else set()
    return worded(words, places) if seen or not proven.isdisjoint(place.line for place in places) else None


@after(TensorPacked, "AGL702")
def pack_hook_keeps_an_output(packed: TensorPacked) -> Iterator[DeferredFinding]:
    tensor, result = packed.tensor, packed.result
    if not internals.is_newest(tensor.grad_fn):
        return
    if result is tensor or any(kept is tensor for _, kept in tensors_inside(result)):
        # A backward through the node ends the cycle, and none goes through a checkpoint's recomputation.
        frames = traceback.walk_stack(packed.caller) if modes.is_in_pass() else ()
        seen = any(checkpoints.discards_its_graph(frame) for frame, _ in frames)
        yield DeferredFinding(partial(_pack_hook_cycle, packed.pack, packed.entered, seen), (packed.entered, seen))


def _pack_hook_cycle(pack: MethodCode, entered: CodeSite | None, seen: bool) -> Finding | None:
    places = [*locations.definition(pack), *locations.at(entered, "it is in force from here")]
    return _cycle(wording.pack_hook_cycle(pack.title), places, seen)


@dataclass
class _Sample:
    """A few elements of a tensor that is being packed, for comparison with what is later unpacked."""

    shape: torch.Size
    address: int
    values: Tensor
    saved_at: CodeSite | None


def _sample(tensor: Tensor) -> Tensor:
    """Copy some elements, the same ones for any tensor of this shape, without using the program's generators."""
    choose = random.Random(0).randrange
    indices = [[choose(size) for _ in range(_SAMPLES)] for size in tensor.shape]
    values = tensor.detach()[tuple(torch.tensor(index, device="cpu") for index in indices)]
    return values.clone().reshape(-1)


def _can_be_sampled(tensor: Any) -> bool:
    # Sampling copies to and from the host, which is an error while a CUDA graph is being captured.
    if dispatch.is_traced():
        return False
    plain = type(tensor) in PLAIN and tensor.layout is torch.strided and not tensor.is_nested and not tensor.is_meta
    return plain and not internals.is_transformed(tensor) and tensor.numel() > 0 and tensor.data_ptr() != 0


@after(TensorPacked, "AGL701", verifying=True)
def sample_what_is_packed(packed: TensorPacked) -> None:
    tensor = packed.tensor
    _compared[packed.pack.code] += 1
    if _compared[packed.pack.code] <= _COMPARED and _can_be_sampled(tensor):
        with modes.without_dispatch_modes():
            packed.note = _Sample(tensor.shape, tensor.data_ptr(), _sample(tensor), users_site(packed.caller))


@after(TensorUnpacked, "AGL701", verifying=True)
def unpacked_differs(unpacked: TensorUnpacked) -> Iterator[DeferredFinding]:
    before, tensor = unpacked.note, unpacked.tensor
    if not _can_be_sampled(tensor):
        return
    if tensor.shape != before.shape:
        difference = f"a tensor of shape {list(tensor.shape)} for one of shape {list(before.shape)}"
    elif tensor.data_ptr() == before.address and tensor.is_contiguous():
        # The memory itself, which an operator may rightly have gone on to write, as batch_norm does its statistics.
        return
    else:
        with modes.without_dispatch_modes():
            if _resembles(before.values, _sample(tensor)):
                return
        difference = f"a tensor of shape {list(tensor.shape)} whose values are nothing like those that were saved"
    message = f"the hook `{unpacked.unpack.title}` gives backward {difference}"
    advice = (
        "if copies are shared, tell tensors apart by shape, strides and offset as well as by address, which is used "
        "again once a tensor is freed; if they are asynchronous, wait for them before the buffer is read or reused"
    )
    places = [*locations.definition(unpacked.pack), *locations.definition(unpacked.unpack, "the unpack hook")]
    places += locations.at(before.saved_at, "saved here")
    yield DeferredFinding(partial(finding, "AGL701", message, places, advice), unpacked.pack.code)


def _resembles(saved: Tensor, unpacked: Tensor) -> bool:
    """Return whether two samples may be of one tensor.

    Compression keeps the scale of the values, and their correlation.
    """
    first, second = (torch.view_as_real(t) if t.is_complex() else t for t in (saved.cpu(), unpacked.cpu()))
    pair = torch.stack([first.flatten().double(), second.flatten().double()]) if first.shape == second.shape else None
    if pair is None or not pair[0].isfinite().all():
        return True
    size, other_size = pair.norm(dim=1).tolist()
    if (pair[0] - pair[1]).norm() <= size / 2 or len(set(pair[0].tolist())) < 8:
        return True
    return size / 10 < other_size < size * 10 and float(torch.corrcoef(pair)[0, 1]) > 0.5
