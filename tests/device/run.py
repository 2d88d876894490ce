"""Run the tests that ask for `device` or `sim` on the simulated device. The arguments go to pytest."""

import importlib
import os
import sys
from pathlib import Path

import pytest

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parent.parent)
    importlib.import_module("device.sim")
    status = pytest.main(sys.argv[1:])
    sys.stdout.flush()
    # The device's thread can abort Python's shutdown.
    os._exit(status)
