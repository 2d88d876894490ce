"""Let the CPU's generators stand in for the GPU's, with the offsets from which kernels draw their own numbers."""

import ctypes
import gc
import struct
import zlib
from typing import Any

import torch

from autograd_lint.interpreter.cuda.callers import CPU, GPU, answer, is_program, real_device

_Generator = torch.Generator
# A state begins with its seed. The 32-bit words of the Mersenne Twister start at byte 24, in 8 bytes each.
_SEED_BYTES, _OFFSET_AT = 8, 32
_OFFSET = struct.Struct("=QQ")


def patch() -> None:
    """Patch `torch.Generator`, and the random state of `torch.cuda`."""
    _patch_class()
    cuda: Any = torch.cuda
    generator = torch.default_generator
    for name in ("manual_seed", "manual_seed_all"):
        answer(cuda, name, generator.manual_seed)
    cuda.default_generators = (generator,)
    answer(cuda, "initial_seed", generator.initial_seed)
    # `torch.random.fork_rng` calls these for the devices that the program names.
    cuda.get_rng_state = lambda device="cuda": generator.get_state()
    cuda.set_rng_state = lambda new_state, device="cuda": generator.set_state(new_state)
    cuda._get_rng_state_offset = lambda device="cuda": _get_offset(generator)
    cuda._set_rng_state_offset = lambda offset, device="cuda": _set_offset(generator, offset)
    answer(cuda, "get_rng_state_all", lambda: [generator.get_state()])
    answer(cuda, "set_rng_state_all", lambda new_states: generator.set_state(new_states[0]))


def _patch_class() -> None:
    class MatchesReal(type(_Generator)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, _Generator)

        def __call__(cls, device: Any = "cpu") -> Any:
            return _Generator.__new__(cls, real_device(device))  # type: ignore[call-arg]

    # The default generator cannot be given a subclass, and its own class refuses `setattr`.
    (methods,) = gc.get_referents(vars(_Generator))
    methods.update(get_offset=_get_offset, set_offset=_set_offset)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(_Generator))
    members = {"__module__": "torch", "device": property(lambda generator: GPU if is_program() else CPU)}
    torch.Generator = MatchesReal("Generator", (_Generator,), members)  # type: ignore[misc]


def _get_offset(generator: torch.Generator) -> int:
    """Return an offset to which `set_offset` can return. It is kept in the state, which replays save and restore."""
    state = _state_of(generator)
    high, low = _OFFSET.unpack_from(state, _OFFSET_AT)
    for offset in (0, high << 32 | low):
        if state == _state_at(generator.initial_seed(), offset):
            return offset
    # torch has drawn from the generator since, so it moves on to an offset that depends on those draws.
    offset = 4 + 4 * (zlib.crc32(state) >> 6)
    _set_offset(generator, offset)
    return offset


def _set_offset(generator: torch.Generator, offset: int) -> torch.Generator:
    if offset % 4:
        raise RuntimeError("offset must be a multiple of 4")
    return generator.set_state(torch.frombuffer(_state_at(generator.initial_seed(), offset), dtype=torch.uint8))


def _state_at(seed: int, offset: int) -> bytearray:
    state = _state_of(_Generator().manual_seed(seed))
    if offset:
        mixed = _state_of(_Generator().manual_seed(zlib.crc32(_OFFSET.pack(seed, offset))))
        state[_SEED_BYTES:] = mixed[_SEED_BYTES:]
        _OFFSET.pack_into(state, _OFFSET_AT, *divmod(offset, 2**32))
    return state


def _state_of(generator: torch.Generator) -> bytearray:
    state = generator.get_state()
    return bytearray(ctypes.string_at(state.data_ptr(), state.numel()))
