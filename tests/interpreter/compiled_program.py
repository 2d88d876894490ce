"""Launch compiled kernels under the debug mode, through a driver that launches nothing, and print the findings."""

import json
import linecache
import warnings
from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

import autograd_lint

triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 80, 32),
        launcher_cls=lambda source, metadata: lambda *arguments: None,
        utils=SimpleNamespace(
            load_binary=lambda *given: (1, 1, 0, 0, 1024),
            unload_module=lambda module: None,
            get_device_properties=lambda device: {"max_shared_mem": 166912},
        ),
    )
)


@triton.jit
def offset_of(row, stride):
    return row * stride


@triton.jit
def clear_rows(X, rows, stride, n, is_narrow, limit, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    if row >= rows:
        return
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        if is_narrow:
            tl.store(X + offset_of(row, stride) + at, 0, mask=(at < n) & (row < limit))
        else:
            tl.store(X + row.to(tl.int64) * stride + at, 1, mask=at < n)


def findings(x, rows=3, is_narrow=True, limit=3):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with autograd_lint.debug() as watch:
            clear_rows[(3,)](x, rows, 2**30, 40, is_narrow, limit, BLOCK=16)
    assert not watch.faults, watch.faults
    return [[one.code, linecache.getline(one.path, one.line).strip()] for one in watch.findings]


huge = torch.empty(2**31 + 40, dtype=torch.int8)
results = {
    "narrow": findings(huge),
    "wide": findings(huge, is_narrow=False),
    "returns early": findings(huge, rows=2),
    "masked": findings(huge, limit=2),
    "small view": findings(huge[:100]),
}
print(json.dumps(results))
