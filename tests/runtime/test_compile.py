"""torch.compile gives the same graphs and the same bits."""

import pytest
import torch
from runtime.functions import Short, Sine, Square, square
from runtime.support import codes, leaf, needs_torch
from torch._dynamo.backends.registry import lookup_backend

import autograd_lint
from autograd_lint import AutogradError

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()


def by_class(x):
    return Square.apply(x.cos()) + 1


def by_alias(x):
    return square(x.cos()) + 1


def with_breaks(x):
    x = x.cos()
    torch._dynamo.graph_break()
    # dynamo does not follow a Function that has a jvp.
    return Square.apply(Sine.apply(x) + 1)


def compiled(function, fullgraph, backend):
    torch._dynamo.reset()
    graphs = []

    def record(module, inputs):
        graphs.append([node.op for node in module.graph.nodes])
        return lookup_backend(backend)(module, inputs)

    run, results = torch.compile(function, backend=record, fullgraph=fullgraph), []
    for _ in range(2):
        output = run(x := leaf())
        output.sum().backward()
        results += [output.tolist(), x.grad.tolist()]
    return graphs, results


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize(("function", "fullgraph"), [(by_class, True), (by_alias, True), (with_breaks, False)])
def test_the_graphs_and_the_results_are_the_same(function, fullgraph, backend):
    if function is by_alias:
        needs_torch("2.2")
    expected = compiled(function, fullgraph, backend)
    with autograd_lint.debug() as watch:
        assert compiled(function, fullgraph, backend) == expected
    assert codes(watch) == []


def test_switching_it_on_does_not_recompile():
    graphs = []
    run = torch.compile(by_class, backend=lambda module, _: graphs.append(module) or module, fullgraph=True)
    run(leaf())
    with autograd_lint.debug():
        run(leaf()).sum().backward()
    run(leaf())
    assert len(graphs) == 1


def test_a_pass_inside_a_compiled_step_gives_the_same_bits():
    def train(x):
        by_class(x).sum().backward()
        return x.grad

    with autograd_lint.debug() as watch:
        gradient = torch.compile(train, backend="aot_eager")(leaf())
    assert torch.equal(gradient, train(leaf()))
    assert codes(watch) == []


def test_compiled_autograd_gives_the_same_bits():
    needs_torch("2.6")

    def gradient():
        torch._dynamo.reset()
        loss = by_class(x := leaf()).sum()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager", fullgraph=True)):
            loss.backward()
        return x.grad

    expected = gradient()
    with autograd_lint.debug() as watch:
        assert torch.equal(gradient(), expected)
    assert codes(watch) == []


def test_a_function_that_runs_eagerly_within_compiled_code_is_diagnosed():
    eager = torch._dynamo.disable(lambda x: Short.apply(x, 2))
    with pytest.raises(AutogradError, match=r"AGL101 Short\.backward"), autograd_lint.debug():
        torch.compile(lambda x: eager(x.sin()).cos(), backend="aot_eager")(leaf()).sum().backward()


def test_a_subclass_constructor_still_compiles():
    needs_torch("2.13")

    class Tagged(torch.Tensor):
        pass

    with autograd_lint.debug():
        run = torch.compile(lambda x: torch.Tensor._make_subclass(Tagged, x) * 2, backend="eager", fullgraph=True)
        assert run(torch.ones(1)).item() == 2


def test_export_is_the_same():
    needs_torch("2.4")

    class Layer(torch.nn.Module):
        def forward(self, x):
            return by_class(x)

    def exported():
        return [str(node.target) for node in torch.export.export(Layer(), (torch.ones(3),)).graph.nodes]

    expected = exported()
    with autograd_lint.debug() as watch:
        assert exported() == expected
    assert codes(watch) == []
