"""CUDA's libdevice, computed with numpy and torch.

Triton's own wrappers still choose the symbol for the argument types, so a type that a GPU refuses is refused here.
"""

import functools
import math
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from triton.language.extra import libdevice as portable

from autograd_lint.interpreter.monitor import Array, not_interpretable
from autograd_lint.interpreter.triton_compat.internals import Builder, Handle, numpy_dtype


def _special(name: str) -> Callable[[Array], Any]:
    def compute(values: Array) -> Any:
        import torch

        from autograd_lint.torch_compat.dispatch import outside_modes

        with outside_modes():
            return getattr(torch.special, name)(torch.from_numpy(values.copy())).numpy()

    return compute


def _of_bits(function: Callable[[int, int], int]) -> Callable[[Array], Any]:
    """Apply a function of an unsigned value and its width in bits."""
    return lambda x: np.vectorize(function, [np.uint64])(x.view(f"u{x.itemsize}").astype(object), 8 * x.itemsize)


def _norm(*values: Array) -> Any:
    return functools.reduce(np.hypot, values)


def _round(x: Array) -> Any:
    return np.trunc(x + np.copysign(0.5, x))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "fabs", "floor", "ceil", "trunc", "rint", "sqrt", "cbrt", "hypot")},
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "ldexp")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "fmod", "fmin", "fmax")},
    **{name: getattr(np, name) for name in ("copysign", "signbit", "isnan", "isinf", "isfinite")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: _special(name) for name in ("erf", "erfc", "erfcx", "erfinv")},
    **{name: _special(f"bessel_{name}") for name in ("j0", "j1", "y0", "y1")},
    **dict.fromkeys(("norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *values: 1 / _norm(*values)),
    **dict.fromkeys(("nearbyint", "llrint"), np.rint),
    **dict.fromkeys(("round", "llround"), _round),
    **dict.fromkeys(("div", "fdivide"), np.divide),
    **dict.fromkeys(("pow", "powi"), np.power),
    **dict.fromkeys(("logb", "ilogb"), lambda x: np.floor(np.log2(np.abs(x)))),
    "llabs": np.abs,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "scalbn": np.ldexp,
    "finite": np.isfinite,
    "rcp": np.reciprocal,
    "fma": lambda x, y, z: x * y + z,
    "fdim": lambda x, y: np.maximum(x - y, 0),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "exp10": lambda x: 10.0**x,
    "sinpi": lambda x: np.sin(math.pi * x),
    "cospi": lambda x: np.cos(math.pi * x),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "remainder": lambda x, y: x - y * np.rint(x / y),
    "normcdf": _special("ndtr"),
    "normcdfinv": _special("ndtri"),
    "erfcinv": lambda x: -_special("ndtri")(x / 2) / math.sqrt(2),
    "lgamma": _special("gammaln"),
    "tgamma": lambda x: np.exp(_special("gammaln")(x)) * np.where((x < 0) & (np.floor(x) % 2 == 1), -1, 1),
    "cyl_bessel_i0": _special("i0"),
    "cyl_bessel_i1": _special("i1"),
    "popc": _of_bits(lambda value, bits: value.bit_count()),
    "clz": _of_bits(lambda value, bits: bits - value.bit_length()),
    "ffs": _of_bits(lambda value, bits: (value & -value).bit_length()),
    "brev": _of_bits(lambda value, bits: int(f"{value:0{bits}b}"[::-1], 2)),
}
_ROUNDINGS = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}


def patch() -> None:
    """Implement the symbols, and point the stubs of `triton.language.extra.libdevice` at CUDA's wrappers."""
    cuda = sys.modules["triton.language.extra.cuda.libdevice"]
    for name in vars(portable).keys() & vars(cuda).keys():
        if not name.startswith("_"):
            setattr(portable, name, getattr(cuda, name))
    Builder.create_extern_elementwise = _call


def _call(builder: Any, library: str, path: str, symbol: str, arguments: list[Any], result: Any, is_pure: bool) -> Any:
    dtype, operands = numpy_dtype(result.scalar), [argument.data for argument in arguments]
    name = symbol.removeprefix("__nv_")
    if "_as_" in name:
        values = operands[0].view(dtype)
    elif conversion := re.fullmatch(r"[a-z]+2(?:float|double)_(rn)|(?:float|double)2u?(?:int|ll)_(r.)", name):
        values = operands[0] if conversion[1] else _ROUNDINGS[conversion[2]](operands[0])
    elif name.startswith("nextafter"):
        values = np.nextafter(*operands)
    elif function := _function(name):
        values = function(*(data.astype(np.float64) if data.dtype.kind == "f" else data for data in operands))
    else:
        raise not_interpretable(f"the external function {symbol}")
    return Handle(np.asarray(values).astype(dtype), result.scalar)


@functools.cache
def _function(name: str) -> Callable[..., Any] | None:
    """A symbol carries its type as a prefix or a suffix: `fast_expf`, `dadd_rn`, `isnand`, `popcll`."""
    name = name.removeprefix("fast_")
    bare = name.removesuffix("_rn")
    candidates = [bare, re.sub(r"(f|d|ll)$", "", bare), *([bare[1:]] if bare != name else [])]
    return next((_FUNCTIONS[candidate] for candidate in candidates if candidate in _FUNCTIONS), None)
