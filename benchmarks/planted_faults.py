"""Plant faults in correct Triton kernels, and give each to verify, to torch's gradcheck and to opcheck.

All three start from one ordinary call: 16 rows of 8 float16 values, contiguous, with the flag off. torch's gradcheck
gets float64 copies of it, as its documentation asks, and opcheck gets the kernel as an operator.
"""

import argparse
import itertools
import os
import sys
import warnings
from collections import Counter

os.environ["TRITON_INTERPRET"] = "1"

import torch
from planted_kernels import FAULTS, KERNELS, TILE

import autograd_lint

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


def count_found():
    counts = {fault: Counter() for fault in FAULTS}
    for kernel in KERNELS:
        for fault in kernel.faults:
            complaint = by_verify(kernel, fault, 0)
            gradcheck, opcheck = by_gradcheck(kernel, fault, 0), by_opcheck(kernel, fault, 0)
            # A refusal to check finds nothing.
            found = complaint is not None and "\nAGL" in complaint
            counts[fault].update(
                planted=1, verify=found, gradcheck=gradcheck, opcheck=opcheck, either=gradcheck or opcheck
            )
            print(kernel.__name__, fault, *(complaint or "missed").splitlines()[:2], sep=": ", file=sys.stderr)
    counts["all"] = sum(counts.values(), Counter())
    columns = ("planted", "verify", "gradcheck", "opcheck", "either")
    print("| Fault | Planted | `verify` | torch's gradcheck | opcheck | Either of those |\n" + "|---" * 6 + "|")
    for fault, found in counts.items():
        print(f"| {fault} | " + " | ".join(str(found[column]) for column in columns) + " |")
    total = counts["all"]
    return total["verify"] >= 0.95 * total["planted"] and total["verify"] > total["either"]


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
    parser.add_argument("--only", choices=["faults", "alarms"])
    parser.add_argument("--seeds", type=int, default=20, help="for the correct kernels")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    finds = options.only == "alarms" or count_found()
    is_quiet = options.only == "faults" or count_alarms(options.seeds)
    return int(not (finds and is_quiet))


if __name__ == "__main__":
    sys.exit(main())
