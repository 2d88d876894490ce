"""What `--verify` adds to a training step once its first calls have been recorded, as a ratio of CPU time.

A second process takes the same steps under plain torch, in turns with this one.
"""

import argparse
import multiprocessing
import statistics
import sys
import time

import torch
from overhead import training_step

import autograd_lint

LIMIT = 1.1
WARM_UP = 20


def timed(step):
    start = time.process_time()
    step()
    return time.process_time() - start


def new_step():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    return training_step()


def take_plain_steps(connection):
    step = new_step()
    while connection.recv():
        connection.send(timed(step))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps
    ours, theirs = multiprocessing.Pipe()
    plain = multiprocessing.get_context("spawn").Process(target=take_plain_steps, args=(theirs,))
    plain.start()
    step, pairs = new_step(), []
    with autograd_lint.debug(verify=True) as watch:
        for _ in range(WARM_UP + steps):
            ours.send(True)
            pairs.append((ours.recv(), timed(step)))
        ours.send(False)
    plain.join()
    ratio = statistics.median(recording / alone for alone, recording in pairs[WARM_UP:])
    # Unlike the median, it includes the later calls that are sampled.
    overall = sum(recording for _, recording in pairs[WARM_UP:]) / sum(alone for alone, _ in pairs[WARM_UP:])
    print(*watch.verdicts(), sep="\n")
    print(f"training step under --verify: {ratio:.3f}x at the median, {overall:.3f}x in all (limit {LIMIT}x)")
    return int(ratio > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
