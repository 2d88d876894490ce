"""It looks closely at every exception: in handlers, in a thread, from a loader's worker, and in its own excepthook.

Draws AGL101, AGL201, AGL206 and AGL305.
"""

import pickle
import sys
import threading
import traceback

import torch


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        if x.dim() != 1:
            raise ValueError("x must be 1-D")
        return x * factor

    @staticmethod
    def backward(ctx, grad):
        return grad


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, extra=None):
        ctx.save_for_backward(x.exp() if extra is None else extra)
        return x.exp()

    @staticmethod
    def backward(ctx, grad):
        result = ctx.saved_tensors
        return grad * result, None


def describe(error):
    print(type(error), error.args, vars(error), error.__cause__, error.__context__, pickle.dumps(error))
    # Python 3.10 raises an exception again with the traceback that it was caught with, the hooks' frames included.
    if sys.version_info >= (3, 11):
        print([(frame.name, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)])


def collate(batch):
    return Scale.apply(x)


x = torch.ones(3, requires_grad=True)
if __name__ == "__main__":
    try:
        list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=collate, timeout=120))
    except TypeError as error:
        print(type(error), error if sys.version_info >= (3, 11) else str(error).splitlines()[-1])
    for attempt in (
        lambda: Scale.apply(x[None], 2),
        lambda: Scale.apply(x, 2).sum().backward(),
        lambda: Exp.apply(x, 3),
    ):
        try:
            attempt()
        except Exception as error:
            describe(error)
    threading.excepthook = lambda args: describe(args.exc_value)
    thread = threading.Thread(target=Exp.apply(x).sum().backward)
    thread.start()
    thread.join()
    sys.excepthook = lambda kind, error, trace: (describe(error), print("done"))
    Exp.apply(x).sum().backward()
