"""Time four kernels under Triton's own interpreter and under `--interpret`. Exit 1 if ours is the slower on any."""

import json
import os
import subprocess
import sys
import time

MODES = ("stock", "bounds", "bounds and races")


def measure(mode):
    """Return the least CPU time of each launch, in this process."""
    os.environ["TRITON_INTERPRET"] = "1"
    from autograd_lint import interpreter
    from autograd_lint.interpreter.trace import Trace, activated

    if mode != "stock":
        interpreter.install()
    import torch
    import triton
    import triton.language as tl

    globals()["tl"] = tl  # Triton's own interpreter looks for it there.

    @triton.jit
    def add(X, Y, OUT, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(OUT + at, tl.load(X + at, at < n) + tl.load(Y + at, at < n), at < n)

    @triton.jit
    def softmax(X, OUT, n, BLOCK: tl.constexpr):
        at, inside = tl.program_id(0) * n + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < n
        x = tl.load(X + at, inside, float("-inf"))
        weights = tl.exp(x - tl.max(x, 0))
        tl.store(OUT + at, weights / tl.sum(weights, 0), inside)

    @triton.jit
    def matmul(A, B, OUT, N: tl.constexpr, BLOCK: tl.constexpr):
        rows = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
        cols = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[None, :]
        total = tl.zeros((BLOCK, BLOCK), tl.float32)
        for start in range(0, N, BLOCK):
            inner = start + tl.arange(0, BLOCK)
            total += tl.dot(tl.load(A + rows * N + inner[None, :]), tl.load(B + inner[:, None] * N + cols))
        tl.store(OUT + rows * N + cols, total)

    x, out = torch.randn(2**20), torch.empty(2**20)
    launches = {
        "add, blocks of 1,024": lambda: add[(256,)](x, x, out, 2**18, 1024),
        "add, blocks of 16,384": lambda: add[(64,)](x, x, out, 2**20, 16384),
        "softmax": lambda: softmax[(64,)](x, out, 1000, 1024),
        "matmul": lambda: matmul[(4, 4)](x, x, out, 256, 64),
    }

    def once(launch):
        with activated(Trace(finds_conflicts=mode == "bounds and races")):
            start = time.process_time()
            launch()
            return time.process_time() - start

    return {name: min(once(launch) for _ in range(5)) for name, launch in launches.items()}


def main():
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1])))
        return 0
    stock, *ours = (json.loads(subprocess.check_output([sys.executable, __file__, mode])) for mode in MODES)
    for name, seconds in stock.items():
        ratios = ", ".join(f"{mode} {times[name] / seconds:.2f}" for mode, times in zip(MODES[1:], ours, strict=True))
        print(f"{name}: stock {seconds * 1000:.0f} ms; {ratios}")
    return int(any(times[name] > seconds for times in ours for name, seconds in stock.items()))


if __name__ == "__main__":
    sys.exit(main())
