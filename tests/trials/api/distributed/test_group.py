"""`verify(..., group=...)` on two gloo ranks: the same verdict on both, and no hang when one fails."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import autograd_lint

PROGRAM = Path(__file__).with_name("ranks_program.py")
RIGHT = [
    "all-reduce",
    "all-reduce of a replicated output",
    "copy of a replicated input",
    "all-gather",
    "all-gather of a replicated output",
    "split",
    "all-to-all",
    "all-to-all that refuses a layout",
    "ring",
    "with a reference",
]
WRONG = {
    "all-reduce, not reduced back": "AGL601 `x of rank 0` gets no gradient: `output['rank 1']` depends on it",
    "all-reduce of a replicated output, counted twice": "it is 2 times the true gradient",
    "copy of a replicated input, not reduced": "the gradient for `x`, which is replicated, differs between the ranks",
    "copy of a replicated input, averaged": "it is 0.5 (1/2) times the true gradient",
    "copy of a replicated input, reduced in place": "AGL405 backward overwrites the incoming gradient",
    "all-gather, only sliced": "AGL601 `x of rank 0` gets no gradient",
    "split, gathered in the wrong order": "AGL601 the gradient for `x` from `output['rank 0']`",
    "all-to-all, not sent back": "AGL601 the gradient for `x of rank 0`",
    "parts of different sizes": "could not be checked: the ranks do not all make the same collectives",
    "strides ignored": "begin forward with `x = x.contiguous()`",
    "a trainable tensor in a closure": "which is not among its inputs",
    "forward fails on one rank": "could not be checked: on rank 1, forward raised ZeroDivisionError",
    "backward fails on one rank": "could not be checked: on rank 1, backward raised ZeroDivisionError",
    "one rank skips the collective": "could not be checked: the ranks do not all make the same collectives",
    "the ranks make different collectives": "could not be checked: the ranks do not all make the same collectives",
    "not replicated after all": "ValueError: `x` is listed as replicated, but differs between the ranks",
    "wrong only for another size": "((3, 3)).requires_grad_()",
}


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    store = (tmp_path_factory.mktemp("ranks") / "store").as_uri()
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    commands = [[sys.executable, PROGRAM, str(rank), store] for rank in range(2)]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) for command in commands]
    try:
        return [json.loads(process.communicate(timeout=600)[0]) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_collective_is_verified(ranks, name):
    assert [outcomes[name] for outcomes in ranks] == [True, True]


@pytest.mark.parametrize("name", WRONG)
def test_both_ranks_hear_the_same_of_a_wrong_one(ranks, name):
    assert ranks[0][name] == ranks[1][name]
    assert WRONG[name] in ranks[0][name]


def test_a_bad_argument_on_one_rank_raises_on_both(ranks):
    first, second = (outcomes["a bad argument on one rank"] for outcomes in ranks)
    assert second.startswith("ValueError: replicated takes positions of inputs")
    assert first == f"AutogradError: verify failed on rank 1: {second}"


def test_a_group_needs_a_distributed_job():
    with pytest.raises(ValueError, match="call init_process_group"):
        autograd_lint.verify(torch.sin, torch.ones(2, requires_grad=True), group=object())
