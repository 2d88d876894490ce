"""What a call depends on besides its arguments: the global random generators, autocast and the default dtype."""

import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

import torch

from autograd_lint.torch_compat.autocast import autocast_dtype
from autograd_lint.torch_compat.backends import default_device


class RandomState:
    """A copy of the state of the random generators of Python, numpy, the CPU and some devices."""

    def __init__(self, devices: Iterable[torch.device]) -> None:
        self.devices = set(devices)
        self._python = random.getstate()
        self._numpy: Any = sys.modules["numpy.random"].get_state() if "numpy.random" in sys.modules else None
        self._torch = torch.get_rng_state()
        self._accelerators = {
            device: getattr(torch, device.type).get_rng_state(device)
            for device in self.devices
            if _has_generator(device)
        }

    def restore(self) -> None:
        random.setstate(self._python)
        if self._numpy is not None:
            import_module("numpy.random").set_state(self._numpy)
        torch.set_rng_state(self._torch)
        for device, state in self._accelerators.items():
            if _has_generator(device):
                getattr(torch, device.type).set_rng_state(state, device)

    def equals(self, other: "RandomState") -> bool:
        states = [(self._torch, other._torch)]
        shared = self._accelerators.keys() & other._accelerators.keys()
        states += [(self._accelerators[device], other._accelerators[device]) for device in shared]
        if self._numpy is not None and other._numpy is not None:
            (_, keys, *place), (_, other_keys, *other_place) = self._numpy, other._numpy
            if place != other_place or (keys != other_keys).any():
                return False
        return self._python == other._python and all(torch.equal(*pair) for pair in states)


def _has_generator(device: torch.device) -> bool:
    """Return whether this process has the device's generator. A worker may not see all of the program's devices."""
    module: Any = getattr(torch, device.type, None)
    return device.type != "cpu" and hasattr(module, "get_rng_state") and bool(module.is_available())


def autocast_state(devices: Iterable[torch.device]) -> dict[str, torch.dtype]:
    """Return the dtype for each type of device on which autocast is on."""
    dtypes = {kind: autocast_dtype(kind) for kind in {"cpu", *(device.type for device in devices)}}
    return {kind: dtype for kind, dtype in dtypes.items() if dtype is not None}


class AmbientState:
    """The random state, autocast, default dtype and devices that the present thread has when this is made."""

    def __init__(self, devices: Iterable[torch.device]) -> None:
        self.devices = set(devices)
        # Triton launches on the current device, wherever the tensors are.
        self.current_cuda_device = torch.cuda.current_device() if torch.cuda.is_initialized() else None
        if self.current_cuda_device is not None:
            self.devices.add(torch.device("cuda", self.current_cuda_device))
        self.default_device = default_device()
        self.random = RandomState(self.devices)
        self.autocast = autocast_state(self.devices)
        self.is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        self.default_dtype = torch.get_default_dtype()

    @property
    def on_accelerator(self) -> bool:
        return any(device.type not in ("cpu", "meta") for device in self.devices)

    @contextmanager
    def imposed(self, *, autocast: bool) -> Iterator[None]:
        """Set this state within the block, apart from the random state, which each replay chooses."""
        wanted = self.autocast if autocast else {}
        with ExitStack() as stack:
            for kind in {*wanted, *autocast_state(self.devices)}:
                stack.enter_context(torch.autocast(kind, wanted.get(kind), kind in wanted, cache_enabled=False))
            if (present := torch.get_default_dtype()) != self.default_dtype:
                stack.callback(torch.set_default_dtype, present)
                torch.set_default_dtype(self.default_dtype)
            if self.current_cuda_device is not None and torch.cuda.is_initialized():
                stack.enter_context(torch.cuda.device(self.current_cuda_device))
            if self.default_device is not None:
                stack.enter_context(self.default_device)
            yield
