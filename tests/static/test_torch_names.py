"""The evaluator's lists of torch names say what torch's own schemas say."""

import pytest
import torch

from autograd_lint.static.flow import torch_api as api


def overloads(name):
    """Without those for `out=`, and those that TorchScript adds for Python's own types."""
    schemas = torch._C._jit_get_schemas_for_operator(f"aten::{name}")
    return [
        schema
        for schema in schemas
        if torch._C._dispatch_has_kernel(f"aten::{name}.{schema.overload_name}".rstrip("."))
        and not any(argument.is_out for argument in schema.arguments)
    ]


def results(name):
    return {tuple(str(result.type) for result in schema.returns) for schema in overloads(name)}


def test_operations_give_one_tensor():
    namespaces = (torch, torch.Tensor, torch.nn.functional, torch.linalg, torch.special)
    assert [name for name in api.OPERATIONS if not any(hasattr(space, name) for space in namespaces)] == []
    assert {name: results(name) for name in api.OPERATIONS if results(name) - {("Tensor",)}} == {}


@pytest.mark.parametrize("name", sorted(api.PAIRS))
def test_pairs_give_two_tensors(name):
    assert results(name) == {("Tensor", "Tensor")}


@pytest.mark.parametrize("name", sorted(api.PAIR_WITH_DIMENSION))
def test_a_dimension_makes_a_pair(name):
    reduce = getattr(torch.ones(2, 2), name)
    assert isinstance(reduce(), torch.Tensor)
    assert isinstance(reduce(0), tuple)
    assert len(reduce(0)) == 2


@pytest.mark.parametrize("name", sorted(api.TENSOR_TUPLES))
def test_splits_give_a_sequence(name):
    assert results(name) == {("List[Tensor]",)}


@pytest.mark.parametrize("name", sorted(api.TAKE_NO_SEQUENCE))
def test_no_overload_takes_a_list_of_tensors(name):
    types = {str(argument.type) for schema in overloads(name) for argument in schema.arguments}
    assert "Tensor" in types
    assert not any(kind.startswith("List[") and "Tensor" in kind for kind in types)
