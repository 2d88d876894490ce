"""The CPU time that a baseline, a reference, `--html` and `--write-tests` add to a run, on a small and a large call."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """\
import sys
import torch
import autograd_lint

class Elu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.nn.functional.elu(x)
    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * torch.where(x > 0, 1, x.expm1())

class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(y := x.softmax(-1))
        return y
    @staticmethod
    def backward(ctx, grad):
        (y,) = ctx.saved_tensors
        return y * (grad - (grad * y)[:, :-1].sum(-1, keepdim=True))

if __name__ == "__main__":
    if "reference" in sys.argv:
        autograd_lint.register_reference(Elu, torch.nn.functional.elu)
    torch.manual_seed(0)
    x = torch.randn(int(sys.argv[1]), int(sys.argv[2]), requires_grad=True)
    Softmax.apply(Elu.apply(x)).square().sum().backward()
"""
VARIANTS = {
    "--verify": "--verify train.py {}",
    "with a baseline": "--verify --baseline known.json train.py {}",
    "with a reference": "--verify train.py {} reference",
    "with --html": "--html page.html train.py {}",
    "with --write-tests": "--verify --write-tests test_ops.py train.py {}",
}
REPEATS = 2


def seconds(folder: str, arguments: str) -> float:
    Path(folder, "test_ops.py").unlink(missing_ok=True)
    before = os.times()
    command = [sys.executable, "-m", "autograd_lint", "run", *arguments.split()]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(PROGRAM)
        seconds(folder, "--verify --write-baseline known.json train.py 8 32")
        for size in ("8 32", "2048 1024"):
            times = {
                name: min(seconds(folder, line.format(size)) for _ in range(REPEATS)) for name, line in VARIANTS.items()
            }
            for name, time in times.items():
                print(
                    f"{size.replace(' ', ' x '):12} {name:20} {time:6.1f} s  {time / times['--verify']:.2f}", flush=True
                )


if __name__ == "__main__":
    main()
