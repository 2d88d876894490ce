import os

import pytest

# Triton reads it once, when it or torch's compiler is first imported.
os.environ["TRITON_INTERPRET"] = "1"

pytest_plugins = ["device.fixtures"]


@pytest.fixture
def forks():
    """For a test of what only a forked replay can do."""
    from autograd_lint.trials.isolation.child import NoChild, from_child

    try:
        list(from_child(lambda send: None, 60, 60))
    except NoChild:
        pytest.skip("autograd cannot run in a fork here, as after any backward on a machine with an accelerator")


@pytest.fixture
def in_process(monkeypatch):
    """Replays run as on a machine with an accelerator."""
    from autograd_lint.trials import schedule

    def refuse_to_fork(*arguments):
        raise schedule.NoChild

    monkeypatch.setattr(schedule, "from_child", refuse_to_fork)
