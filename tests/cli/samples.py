"""Small programs, and ways to save and run them, for the tests of the front ends."""

import json
import subprocess
import sys
from pathlib import Path

FIXTURES = Path(__file__).parents[2] / "fixtures"

GOOD = """\
import torch


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        result = x.exp()
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx, grad):
        (result,) = ctx.saved_tensors
        return grad * result
"""
# AGL204 on line 13, whose repair gives GOOD.
BAD = GOOD.replace("ctx.saved_tensors", "ctx.saved_tensors()")
# AGL202 on line 13, which has no repair.
UNFIXABLE = GOOD.replace("(result,) =", "result, other =")
# Only the strict rule AGL902 objects.
SURPLUS = GOOD.replace("grad * result", "grad * result, None")
BROKEN = GOOD.replace("x.exp()", "x.exp(")


def save(path, content=BAD):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def commented(comment, source=BAD):
    return source.replace("saved_tensors()", f"saved_tensors()  {comment}")


def notebook(*cells, language="python", **layout):
    """A notebook's text. A cell is code, or a pair of its kind and its text."""
    pairs = [("code", cell) if isinstance(cell, str) else cell for cell in cells]
    content = {
        "cells": [{"cell_type": kind, "metadata": {}, "source": text.splitlines(True)} for kind, text in pairs],
        "metadata": {"language_info": {"name": language}},
        "nbformat": 4,
        "nbformat_minor": 4,
    }
    return json.dumps(content, **{"indent": 1, "ensure_ascii": False, **layout}) + "\n"


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *arguments], capture_output=True, check=True)


def python(*arguments, **options):
    """Run a new interpreter."""
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, check=False, **options)
