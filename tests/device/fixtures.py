"""A test that asks for `device` runs on the CPU, and again on the simulated device; with `sim`, only there.

test_device.py starts that second run. To run part of it by hand: `python tests/device/run.py FILE -k NAME`.
"""

import sys

import pytest


def _is_simulating():
    return "device.sim" in sys.modules


@pytest.fixture
def device():
    return "sim" if _is_simulating() else "cpu"


@pytest.fixture
def sim():
    """The module device.sim. Its limits are lifted afterwards."""
    module = sys.modules["device.sim"]
    yield module
    module.counter("limit").value = module.counter("no_double").value = 0


def pytest_collection_modifyitems(items):
    if _is_simulating():
        items[:] = [item for item in items if {"device", "sim"} & set(item.fixturenames)]
    else:
        items[:] = [item for item in items if "sim" not in item.fixturenames]
