"""This module defines the code that one analysis can see, in each of the forms in which the abstract interpreter needs
it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import libcst as cst

from autograd_lint.static.flow.conditions import Budget
from autograd_lint.static.source.scopes import Excerpt, Scope
from autograd_lint.static.source.symbols import Resolver
from autograd_lint.static.summaries.builder import SummaryCache
from autograd_lint.static.syntax.nodes import Site
from autograd_lint.static.syntax.slices import ParsedSlice, parse_function


@dataclass(frozen=True)
class Codebase:
    """A Codebase holds the name resolver, the summaries and the step budget that all evaluations for one file share."""

    resolver: Resolver
    summaries: SummaryCache
    budget: Budget
    # Of these functions, only the given statements are evaluated.
    excerpts: Mapping[Scope, Excerpt] = field(default_factory=dict)

    @classmethod
    def of(cls, resolver: Resolver, budget: int = 1) -> "Codebase":
        return cls(resolver, SummaryCache(resolver), Budget(budget))

    def function(self, scope: Scope) -> tuple[ParsedSlice, cst.FunctionDef]:
        return parse_function(scope, self.excerpts.get(scope))

    def site_of(self, scope: Scope) -> Site:
        parsed, function = self.function(scope)
        return Site(function, parsed)
