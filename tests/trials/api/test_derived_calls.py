"""`explore=True` never passes over a derived call in silence."""

import os

from trials.support import complaint, function, randn, trained


def test_a_derived_call_whose_replays_disagree_is_no_pass():
    def backward(g, x):
        return 2 * g * (1 if len(x) != 4 else 1 + int.from_bytes(os.urandom(4), "big"))

    text = complaint(function(lambda x: 2 * x, backward), trained(randn(3)), explore=True)
    assert "in the call with x=float32[4]: two replays from the same state give different values" in text


def test_keywords_are_explored_and_written_out():
    def scale(x, factor=3.0, *, halved):
        return function(lambda x: factor * x / (1 + halved), lambda g, x: factor * g).apply(x)

    text = complaint(scale, trained(randn(2)), kwargs={"halved": False}, explore=True)
    assert "inputs = (x, 3.0)\n    kwargs = {'halved': True}" in text
