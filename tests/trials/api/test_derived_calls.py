"""`explore=True` never passes over a derived call in silence."""

import os

import torch
from trials.support import complaint, function, randn, trained

from autograd_lint.trials.api import variants
from autograd_lint.trials.api.given import GivenCall


def test_a_derived_call_whose_replays_disagree_is_no_pass():
    def backward(g, x):
        return 2 * g * (1 if len(x) != 4 else 1 + int.from_bytes(os.urandom(4), "big"))

    text = complaint(function(lambda x: 2 * x, backward), trained(randn(3)), explore=True)
    assert "in the call with x=float32[4]: two replays from the same state give different values" in text


def test_other_dimensions_make_room_for_a_long_row():
    given = GivenCall.of("verify", torch.sin, trained(randn(4, 64, 32)))
    shapes = [variants.arguments_of(given, variant)[0].shape for variant in variants.sizes(given)]
    assert (4, 3, 1025) in shapes


def test_keywords_are_explored_and_written_out():
    def scale(x, factor=3.0, *, fast):
        return function(lambda x: factor * x, lambda g, x: g if fast else factor * g).apply(x)

    text = complaint(scale, trained(randn(2)), kwargs={"fast": False}, explore=True)
    assert "inputs = (x, 3.0)\n    kwargs = {'fast': True}" in text
