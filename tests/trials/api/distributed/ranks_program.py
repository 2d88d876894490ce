"""Run on each of two gloo ranks: `verify` right and wrong collectives, and print how each ended, as JSON."""

import json
import sys
from datetime import timedelta

import torch
from torch import distributed
from torch.autograd import Function

import autograd_lint

RANK, STORE = int(sys.argv[1]), sys.argv[2]
WEIGHT = torch.ones(2, requires_grad=True)


def summed(x):
    total = x.clone(memory_format=torch.contiguous_format)
    distributed.all_reduce(total)
    return total


def summed_in_place(x):
    distributed.all_reduce(x := x.contiguous())
    return x


def gathered(x):
    parts = [x.new_empty(x.shape) for _ in range(2)]
    distributed.all_gather(parts, x.contiguous())
    return torch.cat(parts)


def own_part(x):
    return x.chunk(2)[RANK].clone()


def exchanged(x):
    result = x.new_empty(x.shape)
    distributed.all_to_all_single(result, x.contiguous())
    return result


def exchanged_as_it_is(x):
    result = x.new_empty(x.shape)
    distributed.all_to_all_single(result, x)
    return result


def passed_on(x):
    received = x.new_empty(x.shape)
    sending = distributed.isend(x.contiguous(), 1 - RANK)
    distributed.recv(received, 1 - RANK)
    sending.wait()
    return received


def fails_on_one_rank(x):
    return 1 / 0 if RANK else summed(x)


def pair(forward, backward):
    methods = {"forward": lambda ctx, x: forward(x), "backward": lambda ctx, grad: backward(grad)}
    return type("Collective", (Function,), {name: staticmethod(method) for name, method in methods.items()}).apply


def outcome(forward, backward, replicated=(), seed=None, **options):
    seed = (0 if 0 in replicated else RANK) if seed is None else seed
    x = torch.randn(2, 2, generator=torch.Generator().manual_seed(seed), requires_grad=True)
    try:
        group = distributed.group.WORLD
        return autograd_lint.verify(pair(forward, backward), (x,), group=group, replicated=replicated, **options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


distributed.init_process_group("gloo", STORE, timedelta(seconds=120), 2, RANK)
outcomes = {
    "all-reduce": outcome(summed, summed),
    "all-reduce, not reduced back": outcome(summed, torch.clone),
    "all-reduce of a replicated output": outcome(summed, torch.clone, ["output"]),
    "all-reduce of a replicated output, counted twice": outcome(summed, summed, ["output"]),
    "copy of a replicated input": outcome(torch.clone, summed, [0]),
    "copy of a replicated input, not reduced": outcome(torch.clone, torch.clone, [0]),
    "copy of a replicated input, averaged": outcome(torch.clone, lambda grad: summed(grad) / 2, [0]),
    "copy of a replicated input, reduced in place": outcome(torch.clone, summed_in_place, [0]),
    "all-gather": outcome(gathered, lambda grad: own_part(summed(grad))),
    "all-gather, only sliced": outcome(gathered, own_part),
    "all-gather of a replicated output": outcome(gathered, own_part, ["output"]),
    "split": outcome(own_part, gathered, [0]),
    "split, gathered in the wrong order": outcome(own_part, lambda grad: gathered(grad).roll(1, 0), [0]),
    "all-to-all": outcome(exchanged, exchanged),
    "all-to-all, not sent back": outcome(exchanged, torch.clone),
    "all-to-all that refuses a layout": outcome(exchanged_as_it_is, exchanged),
    "strides ignored": outcome(lambda x: summed(x.as_strided(x.shape, (2, 1))), summed),
    "parts of different sizes": outcome(lambda x: gathered(x[RANK:]), own_part),
    "a trainable tensor in a closure": outcome(lambda x: summed(x * WEIGHT), summed),
    "ring": outcome(passed_on, passed_on),
    "with a reference": outcome(lambda x: summed(x).sign(), summed, reference=pair(lambda x: summed(x).sign(), summed)),
    "forward fails on one rank": outcome(fails_on_one_rank, summed),
    "backward fails on one rank": outcome(summed, fails_on_one_rank),
    "one rank skips the collective": outcome(summed, torch.clone if RANK else summed),
    "the ranks make different collectives": outcome(summed, exchanged if RANK else summed),
    "not replicated after all": outcome(torch.clone, summed, [0], seed=RANK),
    "a bad argument on one rank": outcome(summed, summed, [5] if RANK else []),
    "wrong only for another size": outcome(summed, lambda grad: summed(grad) * (len(grad) != 3), explore=True),
}
distributed.destroy_process_group()
print(json.dumps(outcomes))
