"""Tests of the search for tensors inside containers."""

import pytest
import torch

from autograd_lint.tensors import containers

TENSOR = torch.ones(1)


def test_a_long_table_of_numbers_is_not_walked(monkeypatch):
    opened, members = [], containers.members
    monkeypatch.setattr(containers, "members", lambda value, path: opened.append(path) or members(value, path))
    edges = [[(i, j) for j in range(50)] for i in range(50)]
    assert containers.tensors_in({"edges": edges, "weight": TENSOR}) == [("['weight']", TENSOR)]
    assert opened == [""]


@pytest.mark.parametrize(
    ("value", "path"),
    [
        ([None] * 3 + [TENSOR] + [None] * 20, "[3]"),
        ([(1, 2)] * 20 + [TENSOR], "[20]"),
        ([(None, None)] * 3 + [(TENSOR, None)] + [(None, None)] * 20, "[3][0]"),
        ([(1, TENSOR, 2)] * 20, "[0][1]"),
    ],
)
def test_a_tensor_among_many_other_entries_is_found(value, path):
    assert containers.tensors_in(value)[0] == (path, TENSOR)
