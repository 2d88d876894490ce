"""Decide for Triton's autotuner: without a timer when kernels are interpreted, and as a trial asks on any device."""

import inspect
import sys
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import errors
from triton.runtime.autotuner import Autotuner

from autograd_lint.interpreter.errors import StaticAssertionFailed
from autograd_lint.interpreter.patching import around
from autograd_lint.interpreter.trace import KernelLine
from autograd_lint.interpreter.tuning import TunedKernel, Tuning, active_tuning

# The autotuner passes over a configuration that raises one of these.
_UNUSABLE = (
    StaticAssertionFailed,
    CompileTimeAssertionFailure,
    errors.OutOfResources,
    getattr(errors, "PTXASError", errors.OutOfResources),
)
_BENCHMARK_RUNS = 2


_is_hooked, _has_timer = False, True


def hook(*, has_timer: bool = True) -> None:
    """Patch the autotuner. Without a timer, the first usable configuration wins and nothing is benchmarked."""
    global _is_hooked, _has_timer
    _has_timer &= has_timer
    if _is_hooked:
        return
    _is_hooked = True

    @around(Autotuner, "run")
    def run(original: Any, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        tuning = active_tuning()
        if len(tuner.configs) < 2 or (_has_timer and tuning is None):
            return original(tuner, *args, **kwargs)
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        try:
            return _launch(tuner, tuning or Tuning(), args, kwargs)
        finally:
            tuner.nargs = None


def _launch(tuner: Any, tuning: Tuning, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    configs = list(tuner.prune_configs(kwargs))
    settings = [_settings(tuner, config) for config in configs]
    if tuner not in tuning.launched:
        code = inspect.unwrap(tuner.base_fn).__code__
        protected = frozenset({*tuner.reset_to_zero, *tuner.restore_value})
        tuning.launched[tuner] = TunedKernel(code.co_name, KernelLine(code.co_filename, code.co_firstlineno), protected)
    kernel = tuning.launched[tuner]
    for one in settings:
        if one not in kernel.choices:
            kernel.choices.append(one)
    # With one configuration left, Triton has nothing to benchmark.
    runs = _BENCHMARK_RUNS if tuner in tuning.benchmarked and len(configs) > 1 else 0
    order = sorted(range(len(configs)), key=lambda place: settings[place] != tuning.chosen.get(tuner))
    for place in order:
        try:
            result = _launch_with(tuner, configs[place], runs, args, kwargs)
        except _UNUSABLE:
            if place == order[-1]:
                raise
        else:
            kernel.used = settings[place]
            return result
    raise ValueError(f"no configuration of {kernel.name} is left after pruning")


def _settings(tuner: Any, config: Any) -> dict[str, Any]:
    """Return what a configuration sets that can matter. The interpreter ignores warps and stages."""
    settings = config.all_kwargs()
    if "triton.runtime.interpreter" in sys.modules:
        return {name: value for name, value in settings.items() if name in tuner.arg_names or name in config.kwargs}
    return dict(settings)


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
