"""Compile sim.cpp, once for each version of it and of torch. It takes about 15 seconds."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import torch

SOURCE = Path(__file__).with_name("sim.cpp")


def obstacle():
    """Why the device cannot be had here, or None."""
    if torch.__version__ < "2.13":
        return "the simulated device needs torch 2.13"
    if shutil.which("g++") is None:
        return "the simulated device needs g++"
    return None


def library():
    home = Path(torch.__file__).parent
    digest = hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:12]
    built = Path.home() / ".cache" / f"autograd-lint-sim-{torch.__version__}-{digest}.so"
    if not built.exists():
        built.parent.mkdir(exist_ok=True)
        partial = built.with_suffix(f".{os.getpid()}")
        flags = [f"-I{home}/include", f"-L{home}/lib", "-lc10", "-ltorch_cpu"]
        subprocess.run(["g++", "-std=c++20", "-w", "-shared", "-fPIC", SOURCE, *flags, "-o", partial], check=True)
        partial.replace(built)
    return built
