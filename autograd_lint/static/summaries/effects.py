"""This module defines the effect summary of a helper, which includes the effects of the helpers that it calls.

The abstract interpreter is too slow to read every launcher. A summary errs on the side of too much, and proves nothing
by itself.
"""

import ast
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from autograd_lint.static.source.scopes import FunctionNode, Scope

# These give the kernel that they are given.
KERNEL_WRAPPERS = {"torch.library.wrap_triton", "torch._library.capture_triton", "torch._library.triton.wrap_triton"}
# What a variable may hold: the name of a parameter, an Absent, or the `ast.Call` that made an uninitialised tensor.
AliasSet = frozenset[Hashable]


class MaybeNone(NamedTuple):
    """A MaybeNone is None, for some values of the parameters that were tested."""

    tested: AliasSet = frozenset()
    # The launcher that returned it, and which of that one's parameters were tested.
    launcher: Scope | None = None
    tested_there: AliasSet = frozenset()


class LauncherOption(NamedTuple):
    """A LauncherOption is one parameter of a launcher."""

    launcher: Scope
    name: str


@dataclass
class EffectSummary:
    """An EffectSummary lists what a helper may do. Its sets hold names of the helper's parameters."""

    launches: bool = False
    # Those that it launches, itself or through other helpers.
    kernels: set[Scope] = field(default_factory=set)
    # In place, in any way; and by a kernel.
    edited: set[Hashable] = field(default_factory=set)
    overwritten: set[Hashable] = field(default_factory=set)
    # A kernel reads one element of it, or none.
    read_as_scalar: set[Hashable] = field(default_factory=set)
    # A kernel may leave part of it as it was.
    unfilled: set[Hashable] = field(default_factory=set)
    # A kernel reads it with the layout that it came with.
    read_strided: set[Hashable] = field(default_factory=set)
    dereferenced: set[Hashable] = field(default_factory=set)
    # If it is None or off, a launcher may return a None that is then used. And the same for each such launcher.
    needed: set[Hashable] = field(default_factory=set)
    needed_by: dict[Scope, set[Hashable]] = field(default_factory=lambda: defaultdict(set))
    # The helpers whose results it unpacks to another length than their longest.
    miscounted: set[Scope] = field(default_factory=set)
    # It may hold a fault whatever it is given: in any method, or in backward.
    may_hold_fault: bool = False
    may_hold_fault_in_backward: bool = False
    # For each parameter, the kernels whose results it changes, and the options of other launchers that it becomes.
    changes: dict[Hashable, set[str]] = field(default_factory=lambda: defaultdict(set))
    becomes: dict[Hashable, set[LauncherOption]] = field(default_factory=lambda: defaultdict(set))
    # Options that change a result, and that a call in it leaves at their default.
    omitted: set[LauncherOption] = field(default_factory=set)
    # What each item of its result may be. A result that is no tuple has the index None.
    results: dict[int | None, AliasSet] = field(default_factory=dict)


def defaults_of(scope: Scope) -> dict[str, ast.expr]:
    assert isinstance(scope.node, FunctionNode)
    given = scope.node.args
    keyword_only = {p.arg: default for p, default in zip(given.kwonlyargs, given.kw_defaults, strict=True) if default}
    return dict(zip(reversed(scope.parameters), reversed(given.defaults), strict=False)) | keyword_only
