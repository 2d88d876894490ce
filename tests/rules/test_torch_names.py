"""Each list of torch's names says what torch itself does."""

import collections
import inspect

import pytest
import torch

from autograd_lint.rules import torch_names as api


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


def every(*lists):
    return pytest.mark.parametrize("name", sorted(frozenset().union(*lists)))


def member(name):
    spaces = (torch.Tensor, torch, torch.nn, torch.nn.functional, torch.linalg)
    return next(getattr(space, name) for space in spaces if hasattr(space, name))


def call(name, x):
    """With the first of some usual arguments that it takes."""
    other = torch.ones_like(x)
    usual = [(), (other,), (0,), (0, 1), (x.shape,), (x.shape, 1), (0, 0, 1), (0, (1, -1)), ((1, 2), (2, 1)), (1, 0)]
    usual += [(other.bool(), 1), (0, other.long(), 1), (0, 1, 2)]
    for arguments in usual:
        try:
            return member(name)(x, *arguments)
        except (TypeError, RuntimeError, IndexError):
            continue
    raise AssertionError(f"{name} takes none of the usual arguments")


def sample():
    return torch.tensor([[0.25, 1.75], [-2.25, 3.25]])


@every(api.CASTS, api.DISTINCTIVE, api.CAST_LIKE, api.OVERWRITES, api.CUT_THE_GRAPH, api.MAY_COPY)
def test_a_tensor_has_it(name):
    assert hasattr(torch.Tensor, name)


@every(api.CONSTRUCTORS, api.AMBIGUOUS, api.TAKE_SEQUENCES, api.ZEROS)
def test_torch_has_it(name):
    assert callable(member(name))


@every(api.DISTINCTIVE)
def test_no_container_has_a_distinctive_method(name):
    assert not any(hasattr(kind, name) for kind in (list, tuple, dict, set, str, collections.deque))


@every(api.VIEWS)
def test_a_view_shares_memory(name):
    x = sample()
    assert call(name, x).untyped_storage().data_ptr() == x.untyped_storage().data_ptr()


@every(api.VIEW_ATTRIBUTES)
def test_a_view_attribute_shares_memory(name):
    x = sample().cfloat()
    assert getattr(x, name).untyped_storage().data_ptr() == x.untyped_storage().data_ptr()


@pytest.mark.filterwarnings("ignore:To copy construct")
@every(api.SHAPED_LIKE)
def test_a_template_lends_no_history(name):
    assert not call(name, sample().requires_grad_()).requires_grad


@every(api.CAST_LIKE)
def test_the_second_argument_lends_no_history(name):
    assert not getattr(sample(), name)(sample().requires_grad_()).requires_grad


@every(api.INTEGRAL - {"randint", "randperm"})
def test_an_integral_result(name):
    assert not call(name, sample()).is_floating_point()


@every(api.STEPS)
def test_a_step_is_flat(name):
    assert torch.equal(call(name, sample()), call(name, sample() + 0.01))


@every(api.RESHAPES)
def test_a_reshape_keeps_the_values(name):
    x = sample()
    whole = x.view(-1)
    call(name, x)
    assert torch.equal(whole, sample().view(-1))


@every(api.OVERWRITES)
def test_an_overwrite_gives_the_same_twice(name):
    x = sample()
    once = call(name, x).clone()
    assert name == "set_" or torch.equal(call(name, x), once)


@every(api.METADATA)
def test_metadata_needs_no_values(name):
    found = getattr(sample().to("meta"), name)
    assert callable(found) == (name in api.METADATA_METHODS)
    assert isinstance(found, int) == (name in api.METADATA_NUMBERS)
    assert not torch.is_tensor(found() if callable(found) else found)


@every(api.ONE_OPERAND)
def test_only_the_first_argument_can_be_trained(name):
    later = {str(argument.type) for schema in overloads(name) for argument in schema.arguments[1:]}
    assert overloads(name) and not any(word in kind for kind in later for word in ("Tensor", "float", "number"))


@every(api.DTYPES)
def test_a_type(name):
    assert isinstance(getattr(torch, name), torch.dtype | torch.layout)


@every(api.CTX_RESERVED, api.CTX_METHODS)
def test_ctx_has_it(name):
    assert name in dir(torch.autograd.function.BackwardCFunction)


@every(api.INTEGER_DTYPES, api.INTEGER_TENSORS)
def test_an_integer_type(name):
    found = getattr(torch, name)
    assert not getattr(found, "dtype", found).is_floating_point


def test_an_operation_and_its_derivative_take_no_list_of_tensors():
    names = [name + suffix for name in api.OPERATIONS - api.TAKE_SEQUENCES for suffix in ("", "_backward")]
    types = {
        (name, str(argument.type)) for name in names for schema in overloads(name) for argument in schema.arguments
    }
    assert {name for name, kind in types if kind.startswith("List[") and "Tensor" in kind} == set()


@every(api.TWO_OPERANDS)
def test_the_second_operand_is_required(name):
    with pytest.raises(TypeError):
        getattr(torch.nn.functional, name, getattr(torch, name, None))(torch.ones(2, 2), None)


@pytest.mark.parametrize(("name", "first"), api.COLLECTIVES.items())
def test_collectives_name_the_tensor_that_they_write(name, first):
    assert next(iter(inspect.signature(getattr(torch.distributed, name)).parameters)) == first
