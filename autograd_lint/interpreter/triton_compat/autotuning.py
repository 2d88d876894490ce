"""Decide for Triton's autotuner: without a timer when kernels are interpreted, and as a trial asks on any device."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import errors
from triton.runtime.autotuner import Autotuner

from autograd_lint.interpreter.errors import StaticAssertionFailed
from autograd_lint.interpreter.patching import around
from autograd_lint.interpreter.trace import KernelLine

# The autotuner passes over a configuration that raises one of these.
_UNUSABLE = (
    StaticAssertionFailed,
    CompileTimeAssertionFailure,
    errors.OutOfResources,
    getattr(errors, "PTXASError", errors.OutOfResources),
)
_BENCHMARK_RUNS = 2


@dataclass(eq=False)
class TunedKernel:
    """An autotuned kernel that was launched, with the configurations that were left after pruning."""

    tuner: Any
    configs: list[Any]
    # The configuration of its last launch.
    used: Any = None

    @property
    def name(self) -> str:
        return str(self.tuner.base_fn.__name__)

    @property
    def decorator(self) -> KernelLine:
        """Return the line of its first decorator."""
        code = inspect.unwrap(self.tuner.base_fn).__code__
        return KernelLine(code.co_filename, code.co_firstlineno)

    @property
    def protected(self) -> set[str]:
        """Return the arguments that the autotuner resets or restores between its runs."""
        return {*self.tuner.reset_to_zero, *self.tuner.restore_value}

    def settings(self, config: Any) -> dict[str, Any]:
        """Return what a configuration sets that can matter. The interpreter ignores warps and stages."""
        kernel = self.tuner
        while not inspect.isfunction(kernel.fn):
            kernel = kernel.fn
        is_interpreted = type(kernel).__name__ == "InterpretedFunction"
        return {
            name: value for name, value in config.all_kwargs().items() if not is_interpreted or name in kernel.arg_names
        }


@dataclass
class Tuning:
    """How autotuned kernels are launched in a block of code, and which ones were."""

    # The configuration for a tuner. Any other gets its first usable one.
    chosen: dict[Any, Any] = field(default_factory=dict)
    # The tuners that first run as on a cache miss: several times, with their hooks, on the real arguments.
    benchmarked: set[Any] = field(default_factory=set)
    launched: dict[Any, TunedKernel] = field(default_factory=dict)


_active: list[Tuning] = []
_is_hooked, _has_timer = False, True


@contextmanager
def imposed(tuning: Tuning) -> Iterator[None]:
    """Launch autotuned kernels as `tuning` says. Their caches are neither read nor changed."""
    hook()
    _active.append(tuning)
    try:
        yield
    finally:
        _active.pop()


def hook(*, has_timer: bool = True) -> None:
    """Patch the autotuner. Without a timer, the first usable configuration wins and nothing is benchmarked."""
    global _is_hooked, _has_timer
    _has_timer &= has_timer
    if _is_hooked:
        return
    _is_hooked = True

    @around(Autotuner, "run")
    def run(original: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if len(tuner.configs) < 2 or (_has_timer and not _active):
            return original(tuner, *args, **kwargs)
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        try:
            return _launch(tuner, _active[-1] if _active else Tuning(), args, kwargs)
        finally:
            tuner.nargs = None


def _launch(tuner: Any, tuning: Tuning, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    configs = list(tuner.prune_configs(kwargs))
    kernel = tuning.launched.setdefault(tuner, TunedKernel(tuner, configs))
    # With one configuration left, Triton has nothing to benchmark.
    runs = _BENCHMARK_RUNS if tuner in tuning.benchmarked and len(configs) > 1 else 0
    chosen = tuning.chosen.get(tuner)
    configs = sorted(configs, key=lambda config: chosen is None or config.all_kwargs() != chosen.all_kwargs())
    for config in configs:
        try:
            result = _launch_with(tuner, config, runs, args, kwargs)
        except _UNUSABLE:
            if config is configs[-1]:
                raise
        else:
            kernel.used = config
            return result
    raise ValueError(f"no configuration of {kernel.name} is left after pruning")


def _launch_with(tuner: Any, config: Any, benchmark_runs: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    named = {**tuner.nargs, **kwargs, **config.all_kwargs()}
    for _ in range(benchmark_runs):
        if config.pre_hook:
            config.pre_hook(named)
        tuner.pre_hook(named)
        tuner.fn.run(*args, **kwargs, **config.all_kwargs())
        tuner.post_hook(named, exception=None)
    if benchmark_runs:
        tuner.pre_hook(named, reset_only=True)
    # Launchers read this to learn the shape of a scratch buffer.
    tuner.best_config = config
    if config.pre_hook:
        config.pre_hook(named)
    return tuner.fn.run(*args, **kwargs, **config.all_kwargs())
