"""What `run` and the pytest plugin share: steps, and the adding up of processes."""

import itertools
import multiprocessing
import signal
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from runtime.functions import Square
from runtime.support import leaf, needs_torch
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from autograd_lint.runtime.jobs.job import Job, Plan
from autograd_lint.runtime.jobs.replays import judge_run
from autograd_lint.runtime.run_data import FunctionStats, RunData, merged
from autograd_lint.runtime.selection import Selection
from autograd_lint.runtime.session import watching
from autograd_lint.runtime.watch import Voice, Watch
from autograd_lint.verdicts import Status, Verdict

pytestmark = pytest.mark.filterwarnings("ignore")


@contextmanager
def job_of(**options):
    job = Job(Plan(Selection(), Voice.SILENT, **options))
    job.begin()
    try:
        yield job
    finally:
        job.close()


class Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        with torch.enable_grad():
            leaf().sum().backward()
        return x * 1

    @staticmethod
    def backward(ctx, grad):
        return grad


def with_penalty(x):
    (slope,) = torch.autograd.grad(Square.apply(x).sum(), x, create_graph=True)
    slope.square().sum().backward()


STEPS = {
    "backward": lambda x: Square.apply(x).sum().backward(),
    "grad": lambda x: torch.autograd.grad(Square.apply(x).sum(), x),
    "torch.func": lambda x: torch.func.grad(lambda y: y.sin().sum())(x),
    "penalty": with_penalty,
    "checkpoint": lambda x: checkpoint(Square.apply, x, use_reentrant=True).sum().backward(),
    "pass in forward": lambda x: Solve.apply(x).sum().backward(),
    "compiled": lambda x: torch.compile(lambda y: y.sin(), backend="aot_eager")(x).sum().backward(),
}


@pytest.mark.parametrize("kind", STEPS)
def test_only_the_programs_own_passes_are_steps(kind):
    steps, watch = [], Watch(voice=Voice.SILENT)
    watch.on_step = lambda: steps.append(call)
    with watching(watch):
        for call in range(3):  # noqa: B007
            STEPS[kind](leaf())
    assert steps == [0, 1, 2]


def test_eager_keeps_the_wrapper_of_a_compiled_module():
    needs_torch("2.2")

    class Layer(torch.nn.Linear):
        def forward(self, x):
            return Square.apply(super().forward(x))

    with job_of(eager=True) as job:
        model = torch.compile(Layer(3, 3), fullgraph=True)
        model(leaf()).sum().backward()
    assert list(model.state_dict()) == ["_orig_mod.weight", "_orig_mod.bias"]
    assert job.watch.summary() == "Watched 1 Function in 1 call: no findings."


def apply_thrice_and_wait(ready):
    for _ in range(3):
        Square.apply(leaf())
    ready.set()
    signal.pause()


def test_a_child_that_is_terminated_still_counts_and_gets_its_trials():
    context = multiprocessing.get_context("fork")
    with job_of(verify=True) as job:
        child = context.Process(target=apply_thrice_and_wait, args=(ready := context.Event(),))
        child.start()
        assert ready.wait(60)
        child.terminate()
        child.join()
        judge_run(job.plan, data := job.end(), lambda identity: None)
    assert data.summary() == "Watched 1 Function in at least 2 calls: no findings."
    assert data.functions.popitem()[1].verdict.status is Status.VERIFIED


def test_closing_puts_multiprocessing_back():
    before = multiprocessing.process.BaseProcess._bootstrap
    with job_of():
        assert multiprocessing.process.BaseProcess._bootstrap is not before
    assert multiprocessing.process.BaseProcess._bootstrap is before


@pytest.mark.parametrize(
    ("parts", "status"),
    [
        ([("verified", 1), ("verified", 1)], "verified"),
        ([("verified", 1), ("wrong", 0)], "wrong"),
        ([("verified", 1), ("partly checked", 0)], "partly checked"),
        ([("verified", 1), ("not checked", 1)], "partly checked"),
        ([("verified", 1), ("not checked", 0)], "verified"),
    ],
)
def test_a_verdict_is_no_better_than_in_any_process_that_had_something_to_check(parts, status):
    for order in itertools.permutations(parts):
        runs = []
        for given, backward_calls in order:
            verdict = Verdict(Status(given), "", complete=given == "verified")
            function = FunctionStats("F", "f.py", 1, calls=1, backward_calls=backward_calls, verdict=verdict)
            runs.append(RunData.from_json(RunData(functions={"F": function}).as_json()))
        verdict = merged(runs).functions["F"].verdict
        assert (verdict.status, verdict.complete) == (status, status == "verified")


def misapply(*_):
    Square.apply(leaf(), wrong=1)


def in_loader(context):
    list(DataLoader([0], num_workers=1, collate_fn=misapply, multiprocessing_context=context, timeout=60))


def in_pool(context):
    with context.Pool(1) as pool:
        pool.apply(misapply)


def in_executor(context):
    with ProcessPoolExecutor(1, context) as executor:
        executor.submit(misapply).result()


@pytest.mark.parametrize("work", [in_loader, in_pool, in_executor])
def test_an_error_that_a_worker_passes_on_is_diagnosed(work):
    with job_of() as job:
        with pytest.raises(TypeError):
            work(multiprocessing.get_context("fork"))
        assert [listed.json["code"] for listed in job.end().findings.values()] == ["AGL307"]
