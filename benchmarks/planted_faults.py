"""Plant faults in correct code, and give each to the search, to torch's gradcheck and to opcheck.

All three start from one ordinary call. For the Triton kernels that is 16 rows of 8 float16 values, contiguous, with the
flag off. torch's gradcheck gets float64 copies, as its documentation asks, and opcheck gets the code as an operator.
"""

import argparse
import itertools
import os
import sys
import time
import warnings
from collections import Counter
from functools import partial

os.environ["TRITON_INTERPRET"] = "1"

import planted_branches
import torch
from planted_kernels import FAULTS, KERNELS, TILE

import autograd_lint
from autograd_lint.trials.worker import client

NUMBERS = itertools.count()


def as_function(kernel, fault):
    class Planted(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, other, flag):
            ctx.save_for_backward(x, other)
            ctx.flag = flag
            return kernel.forward(x, other, flag, fault)

        @staticmethod
        def backward(ctx, dy):
            return *kernel.backward(dy, *ctx.saved_tensors, ctx.flag, fault), None

    return Planted.apply


def as_operator(kernel, fault):
    name = f"planted::kernel{next(NUMBERS)}"

    @torch.library.custom_op(name, mutates_args=())
    def forward(x: torch.Tensor, other: torch.Tensor, flag: bool) -> torch.Tensor:
        return kernel.forward(x, other, flag, fault)

    @torch.library.custom_op(f"{name}_backward", mutates_args=())
    def backward(dy: torch.Tensor, x: torch.Tensor, other: torch.Tensor, flag: bool) -> list[torch.Tensor]:
        return list(kernel.backward(dy, x, other, flag, fault))

    def setup_context(ctx, inputs, output):
        *tensors, ctx.flag = inputs
        ctx.save_for_backward(*tensors)

    forward.register_fake(lambda x, other, flag: x.new_empty(x.shape))
    backward.register_fake(lambda dy, x, other, flag: [x.new_empty(x.shape), other.new_empty(other.shape)])
    forward.register_autograd(
        lambda ctx, dy: (*backward(dy, *ctx.saved_tensors, ctx.flag), None), setup_context=setup_context
    )
    return forward


def ordinary_call(kernel, seed, dtype=torch.float16):
    torch.manual_seed(seed)
    x = torch.randn(TILE, 8)
    return *(tensor.half().to(dtype).requires_grad_() for tensor in (x, kernel.other(x))), False


def by_verify(kernel, fault, seed):
    """Its complaint, or None."""
    try:
        autograd_lint.verify(as_function(kernel, fault), ordinary_call(kernel, seed), explore=True)
    except autograd_lint.AutogradError as error:
        return str(error)
    return None


def by_gradcheck(kernel, fault, seed):
    inputs = ordinary_call(kernel, seed, torch.float64)
    return not torch.autograd.gradcheck(as_function(kernel, fault), inputs, raise_exception=False, nondet_tol=1e-9)


def by_opcheck(kernel, fault, seed):
    results = torch.library.opcheck(as_operator(kernel, fault), ordinary_call(kernel, seed), raise_exception=False)
    return any(result != "SUCCESS" for result in results.values())


def found_by_verify(kernel, fault):
    complaint = by_verify(kernel, fault, 0)
    print(kernel.__name__, fault, *(complaint or "missed").splitlines()[:2], sep=": ", file=sys.stderr)
    # A refusal to check finds nothing.
    return complaint is not None and "\nAGL" in complaint


def branch_call(operation, dtype=torch.float32):
    torch.manual_seed(0)
    return [
        one.detach().to(dtype).requires_grad_() if getattr(one, "requires_grad", False) else one
        for one in operation.ordinary()
    ]


def branch_by_explore(operation, wrong=True):
    with autograd_lint.debug(explore=True) as watch:
        planted_branches.as_function(operation, wrong).apply(*branch_call(operation)).square().sum().backward()
    return any(finding.reproduce for finding in watch.findings)


def branch_by_gradcheck(operation):
    function = planted_branches.as_function(operation, True).apply
    return not torch.autograd.gradcheck(function, branch_call(operation, torch.float64), raise_exception=False)


def branch_by_opcheck(operation):
    operator = torch.library.custom_op(f"planted::branch{next(NUMBERS)}", operation.forward, mutates_args=())
    operator.register_fake(operation.forward)
    operator.register_autograd(
        lambda ctx, dy: planted_branches.gradients(operation, True, dy, ctx.arguments),
        setup_context=lambda ctx, inputs, output: setattr(ctx, "arguments", inputs),
    )
    results = torch.library.opcheck(operator, tuple(branch_call(operation)), raise_exception=False)
    return any(result != "SUCCESS" for result in results.values())


def cpu_seconds():
    """Of this process and of its worker, whose time is known once it has ended."""
    client.stop()
    return time.process_time() + os.times().children_user + os.times().children_system


def compare(kinds, planted, tools):
    """Print a table. `planted` has the kind of each fault, and the arguments that each of the three tools takes."""
    counts, seconds = {kind: Counter() for kind in kinds}, []
    for kind, _ in planted:
        counts[kind].update(planted=1)
    for number, tool in enumerate(tools):
        start = cpu_seconds()
        for kind, arguments in planted:
            counts[kind][number] += tool(*arguments)
        seconds.append(f"{(cpu_seconds() - start) / len(planted):.2f}")
    counts["all"] = total = sum(counts.values(), Counter())
    print("| Fault | Planted | The search | torch's gradcheck | opcheck |\n" + "|---" * 5 + "|")
    for kind, found in counts.items():
        print(f"| {kind} | " + " | ".join(str(found[column]) for column in ("planted", 0, 1, 2)) + " |")
    print(f"| CPU seconds for each | | {' | '.join(seconds)} |\n")
    return total[0] >= 0.95 * total["planted"] and total[0] > total[1] + total[2]


def count_found():
    planted = [(fault, (kernel, fault)) for kernel in KERNELS for fault in kernel.faults]
    return compare(FAULTS, planted, (found_by_verify, partial(by_gradcheck, seed=0), partial(by_opcheck, seed=0)))


def count_branches():
    operations = planted_branches.OPERATIONS
    planted = [(operation.kind, (operation,)) for operation in operations]
    finds = compare(planted_branches.KINDS, planted, (branch_by_explore, branch_by_gradcheck, branch_by_opcheck))
    alarms = sum(branch_by_explore(operation, wrong=False) for operation in operations)
    print(f"correct operations: {alarms} alarms in {len(operations)} runs")
    return finds and not alarms


def count_alarms(seeds):
    alarms = 0
    for seed, kernel in itertools.product(range(seeds), KERNELS):
        if complaint := by_verify(kernel, None, seed):
            alarms += 1
            print(kernel.__name__, f"seed {seed}", complaint, sep=": ", file=sys.stderr)
    print(f"correct kernels: {alarms} alarms in {seeds * len(KERNELS)} runs")
    return not alarms


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["branches", "faults", "alarms"])
    parser.add_argument("--seeds", type=int, default=20, help="for the correct kernels")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    parts = {"branches": count_branches, "faults": count_found, "alarms": partial(count_alarms, options.seeds)}
    passed = [run() for name, run in parts.items() if options.only in (None, name)]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
