"""Hooks that pile up, that keep their own graph alive, or that give back another tensor than they were given."""

import random
import traceback
import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from types import CodeType, MethodType
from typing import Any

import torch
from torch import Tensor

from autograd_lint.evidence import source, spots
from autograd_lint.evidence.bytecode import Site
from autograd_lint.evidence.diagnosis import Spot, finding, worded
from autograd_lint.evidence.method import Method
from autograd_lint.evidence.paths import users_site
from autograd_lint.findings import Finding
from autograd_lint.rules import wording
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.moments import Hooked, Packed, Unpacked
from autograd_lint.runtime.checks.registry import Suspicion, after, memory
from autograd_lint.tensors.containers import members, tensors_inside
from autograd_lint.tensors.predicates import PLAIN
from autograd_lint.torch_compat import checkpoints, dispatch, functions, internals, modes

# In this many steps, so that a few deliberate repeats stay quiet.
_STEPS = 5
# How many saved tensors of one pack hook are compared, and by how many of their elements.
_COMPARED, _SAMPLES = 2000, 64

# For each dict of hooks, by its identity: the hooks that each line has added, by the step in which it did.
_added: dict[int, tuple[weakref.ref[Any], dict[Spot, dict[int, int]]]] = memory({})
# For each line, a hook of each step that holds its own tensor.
_cyclic: dict[Spot, dict[int, tuple[weakref.ref[Any], int]]] = memory({})
_compared: Counter[CodeType] = memory(Counter())


@after(Hooked, "AGL703")
def piled_up(hooked: Hooked) -> Iterator[Suspicion]:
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
        yield Suspicion(partial(finding, "AGL703", message, [hooked.place], advice), hooked.place)


@after(Hooked, "AGL702", needs=lambda hooked: hooked.hook)
def hook_holds_its_tensor(hooked: Hooked) -> Iterator[Suspicion]:
    if (tensor := hooked.tensor) is None:
        return
    hook = hooked.hook
    held: dict[Any, Any] = dict(enumerate(getattr(hook, "__defaults__", None) or ()))
    held |= functions.closure_of(hook)
    if type(hook) is partial:
        held = {**dict(enumerate(hook.args)), **hook.keywords}
    elif type(hook) is MethodType:
        held = dict(members(hook.__self__, "self"))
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
    yield Suspicion(partial(_cycle, words, [hooked.place], seen), (hooked.place, seen))


def _cycle(words: Wording, places: list[Spot], seen: bool) -> Finding | None:
    proven = {found.line for found in source.static_findings(places[0].path, "AGL702")} if not seen else set()
    return worded(words, places) if seen or not proven.isdisjoint(place.line for place in places) else None


@after(Packed, "AGL702")
def pack_hook_keeps_an_output(packed: Packed) -> Iterator[Suspicion]:
    tensor, result = packed.tensor, packed.result
    if not internals.is_newest(tensor.grad_fn):
        return
    if result is tensor or any(kept is tensor for _, kept in tensors_inside(result)):
        # A backward through the node ends the cycle, and none goes through a checkpoint's recomputation.
        frames = traceback.walk_stack(packed.caller) if modes.is_in_pass() else ()
        seen = any(checkpoints.discards_its_graph(frame) for frame, _ in frames)
        yield Suspicion(partial(_pack_hook_cycle, packed.pack, packed.entered, seen), (packed.entered, seen))


def _pack_hook_cycle(pack: Method, entered: Site | None, seen: bool) -> Finding | None:
    places = [*spots.definition(pack), *spots.at(entered, "it is in force from here")]
    return _cycle(wording.pack_hook_cycle(pack.title), places, seen)


@dataclass
class _Sample:
    shape: torch.Size
    address: int
    values: Tensor
    saved_at: Site | None


def _sample(tensor: Tensor) -> Tensor:
    """The same elements of any tensor of its shape. It draws nothing from the program's generators."""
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


@after(Packed, "AGL701", verifying=True)
def sample_what_is_packed(packed: Packed) -> None:
    tensor = packed.tensor
    _compared[packed.pack.code] += 1
    if _compared[packed.pack.code] <= _COMPARED and _can_be_sampled(tensor):
        with modes.without_dispatch_modes():
            packed.note = _Sample(tensor.shape, tensor.data_ptr(), _sample(tensor), users_site(packed.caller))


@after(Unpacked, "AGL701", verifying=True)
def unpacked_differs(unpacked: Unpacked) -> Iterator[Suspicion]:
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
    places = [*spots.definition(unpacked.pack), *spots.definition(unpacked.unpack, "the unpack hook")]
    places += spots.at(before.saved_at, "saved here")
    yield Suspicion(partial(finding, "AGL701", message, places, advice), unpacked.pack.code)


def _resembles(saved: Tensor, unpacked: Tensor) -> bool:
    """Compression, down to one bit an element, keeps the size of the values and goes up and down with them."""
    first, second = (torch.view_as_real(t) if t.is_complex() else t for t in (saved.cpu(), unpacked.cpu()))
    pair = torch.stack([first.flatten().double(), second.flatten().double()]) if first.shape == second.shape else None
    if pair is None or not pair[0].isfinite().all():
        return True
    size, other_size = pair.norm(dim=1).tolist()
    if (pair[0] - pair[1]).norm() <= size / 2 or len(set(pair[0].tolist())) < 8:
        return True
    return size / 10 < other_size < size * 10 and float(torch.corrcoef(pair)[0, 1]) > 0.5
