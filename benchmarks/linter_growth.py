"""How the linter's CPU time grows when a file has ten times the calls, branches or Functions."""

import gc
import sys
import time

from autograd_lint import static
from autograd_lint.rules import DEFAULT_CODES

SMALL, LARGE, MOST_RATIO = 200, 2000, 20
FUNCTION = """
class Double{}(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
{}        return 2 * grad
"""


def lines(template: str, count: int) -> str:
    return "".join(template.format(index) + "\n" for index in range(count))


def with_backward(template: str, count: int) -> str:
    return FUNCTION.format("", lines(" " * 8 + template, count))


PLAIN = FUNCTION.format("", "")
CASES = {
    "chained calls": lambda count: PLAIN + lines("x = Double.apply(x)", count),
    "calling functions": lambda count: PLAIN + lines("def use{}(x): return Double.apply(x)", count),
    "Functions": lambda count: "".join(FUNCTION.format(index, "") for index in range(count)),
    "branches": lambda count: with_backward("if grad.a{0} and grad.b{0} or grad.c{0}: grad = -grad", count),
    "early returns": lambda count: with_backward("if grad.a{0} and grad.b{0}: return grad", count),
    "a table of numbers": lambda count: FUNCTION.format("", f"        table = [{'1.234, ' * count * 20}]\n"),
    "data frames": lambda count: lines("frame{}.apply(len)", count * 50),
}


def seconds(source: str) -> float:
    gc.collect()
    start = time.process_time()
    if findings := static.Project().check("growth.py", "import torch\n" + source, DEFAULT_CODES).findings:
        sys.exit(f"a correct program drew a finding: {findings[0].message}")
    return time.process_time() - start


def main() -> int:
    # As the command does, or the collector's passes over the growing trees are what is measured.
    gc.set_threshold(1_000_000)
    seconds(PLAIN)
    ratios = {name: seconds(make(LARGE)) / seconds(make(SMALL)) for name, make in CASES.items()}
    for name, ratio in ratios.items():
        print(f"{name}: {ratio:.1f} times")
    return int(max(ratios.values()) > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
