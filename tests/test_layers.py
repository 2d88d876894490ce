"""Imports point down the layers, and never in a circle. Those inside functions and for typing alone count too."""

from graphlib import TopologicalSorter

import grimp
import pytest

# From the top. The parts of one layer do not import one another.
LAYERS = {
    "autograd_lint": [
        "__main__",
        # `--lsp` starts the server.
        "cli",
        "lsp flake8_plugin pytest_plugin",
        "testwriter html_report",
        "runtime",
        "trials",
        "interpreter",
        "adapters",
        "evidence",
        "linting",
        "static",
        "tensors",
        "torch_compat",
        "baseline",
        "settings noqa",
        "rules",
        "json_file pictures deferred verdicts errors",
        "findings output_file text digests processes cache_folder",
    ],
    "autograd_lint.runtime": [
        *("jobs", "session", "installation", "verify checker", "counting checks", "capture reporter"),
        *("watch selection exception_notes uncaught", "run_data"),
    ],
    "autograd_lint.trials": [
        *(
            "api",
            "drawing",
            "references recording",
            "reproduction search",
            "worker",
            "outcomes serialization",
            "checks",
            "differences reporting",
        ),
        *("replaying", "case faults tracing", "isolation", "data sandbox", "errors"),
    ],
    "autograd_lint.static": [
        "project",
        "analysis",
        "checks dependence",
        "model outline",
        "flow",
        "summaries",
        "hints inventory kernels syntax",
        "prefilter results source",
    ],
}
GRAPH = grimp.build_graph("autograd_lint", include_external_packages=True, cache_dir=None)
IMPORTS = {
    module: GRAPH.find_modules_directly_imported_by(module) for module in GRAPH.find_descendants("autograd_lint")
}


def depths(package):
    return {part: depth for depth, layer in enumerate(LAYERS[package]) for part in layer.split()}


def part_of(module, package):
    return module.removeprefix(f"{package}.").partition(".")[0] if module.startswith(f"{package}.") else None


@pytest.mark.parametrize("package", LAYERS)
def test_imports_point_down(package):
    depth, upward = depths(package), []
    for module, imports in IMPORTS.items():
        for imported in imports:
            start, end = part_of(module, package), part_of(imported, package)
            if start != end and start in depth and end in depth and depth[end] <= depth[start]:
                upward.append(f"{module} -> {imported}")
    assert not upward, "\n".join(sorted(upward))


@pytest.mark.parametrize("package", LAYERS)
def test_every_part_has_a_layer(package):
    assert {part_of(module, package) for module in IMPORTS} - {None} == depths(package).keys()


def test_there_is_no_cycle():
    TopologicalSorter(IMPORTS).prepare()


@pytest.mark.parametrize("part", ["linting", "static", "rules", "settings"])
def test_the_linter_never_imports_torch(part):
    modules = [module for module in IMPORTS if part_of(module, "autograd_lint") == part]
    assert modules
    assert [module for module in modules if GRAPH.chain_exists(module, "torch")] == []
