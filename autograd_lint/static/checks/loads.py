"""This module finds the loads through which kernels read a Function's inputs and gradients, for several checks."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from autograd_lint.static.flow.conditions import Cond
from autograd_lint.static.flow.events import Launched, MethodTrace, Used
from autograd_lint.static.flow.values import AbstractValue, Symbolic, entries_of
from autograd_lint.static.kernels.conditions import all_of
from autograd_lint.static.kernels.summary import Access
from autograd_lint.static.model.model import Model


@dataclass(frozen=True)
class KernelLoad:
    """A KernelLoad is one load of a launched kernel from a tensor that the Function was given, or from a view of it."""

    launch: Launched
    access: Access
    tensor: Symbolic
    when: Cond
    # Nothing that may make a contiguous copy came between.
    keeps_layout: bool

    @property
    def name(self) -> str:
        return self.tensor.parameter.name if self.tensor.parameter else ""


def kernel_loads(model: Model, trace: MethodTrace, tensors: Collection[AbstractValue]) -> Iterator[KernelLoad]:
    for launch in trace.of(Launched):
        for pointer, argument in launch.arguments.items():
            for when, tensor, keeps_layout in viewed_in(model, argument, launch.when, tensors):
                for access in launch.kernel.through(pointer):
                    here = model.conds.both(when, model.holds_when(launch, all_of((access.when, access.mask))))
                    if access.kind == "load" and model.paths.feasible(here):
                        yield KernelLoad(launch, access, tensor, here, keeps_layout and not launch.may_get_copies)


def viewed_in(
    model: Model, value: AbstractValue, when: Cond, tensors: Collection[AbstractValue]
) -> Iterator[tuple[Cond, Symbolic, bool]]:
    """Yield each of the tensors that the value may be a view of, and whether the view surely keeps its layout."""
    for cond, option in model.paths.alternatives(value, when):
        if isinstance(option, Symbolic) and option in tensors:
            yield cond, option, True
        elif isinstance(option, Symbolic) and option.base is not None:
            for inner, tensor, keeps_layout in viewed_in(model, option.base, cond, tensors):
                yield inner, tensor, keeps_layout and option.made_by not in ("contiguous", "descriptor", "as_strided")


def questions_about(model: Model, trace: MethodTrace, tensor: Symbolic, topics: tuple[str, ...]) -> list[Used]:
    """Return the uses of those attributes of the tensor, or of a view of it."""
    uses = (use for use in trace.of(Used) if use.how in topics)
    return [use for use in uses if any(viewed is tensor for _, viewed in model.storages(use.value, use.when))]


def outputs_for(model: Model, read: KernelLoad) -> Iterator[tuple[Cond, Symbolic]]:
    """Return what the output may be whose gradient the kernel loads."""
    return outputs_at(model, read.tensor.parameter.index if read.tensor.parameter else None, read.when)


def outputs_at(model: Model, index: int | None, among: Cond) -> Iterator[tuple[Cond, Symbolic]]:
    for when, outputs in model.paths.alternatives(model.outputs, among):
        entries = entries_of(outputs)
        if entries and index is not None and index < len(entries.head):
            for cond, output in model.paths.alternatives(entries.head[index], when):
                if isinstance(output, Symbolic):
                    yield cond, output
