"""This module defines what a check reports, and turns that into a Finding of the file under check."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import libcst as cst

from autograd_lint.findings import Edit, Finding, Location, Severity
from autograd_lint.rules import RULES
from autograd_lint.rules.wording import Wording
from autograd_lint.static.kernels.summary import SourceLine
from autograd_lint.static.source.modules import SourceFile
from autograd_lint.static.syntax.nodes import Site

Related = Sequence[tuple[Site | SourceLine | None, str]]
Table = tuple[tuple[str, ...], ...]
# Positions are slow to work out, so a fix is made only for a finding that is reported.
DeferredFix = Callable[[], Sequence[Edit]]


@dataclass(frozen=True)
class NodeFinding:
    """A NodeFinding is a finding at a libcst node, in any file.

    Its lines and its repair are worked out only if it is reported.
    """

    code: str
    site: Site
    message: str
    help: str
    related: Related = ()
    table: Table = ()
    fix: DeferredFix | None = None
    severity: Severity | None = None
    # These come from its `Check`, which describes them.
    needs_backward: bool = True
    subclass_may_mend: bool = False
    yields_to: str = ""

    @classmethod
    def of(
        cls, words: Wording, site: Site, related: Related = (), table: Table = (), fix: DeferredFix | None = None
    ) -> "NodeFinding":
        """Make a finding from a wording that the debug mode shares."""
        return cls(words.code, site, words.message, words.help, related, table, fix, words.severity)

    def for_call(self, call: Site) -> "NodeFinding":
        return replace(self, related=[(call, "apply is called here"), *self.related])

    def moved_to(self, call: Site) -> "NodeFinding":
        return replace(
            self, site=call, related=[(self.site, "the code that fails for this call"), *self.related], fix=None
        )


class Locator:
    """A Locator gives each NodeFinding a position in the file under check."""

    def __init__(self, path: str, module: SourceFile) -> None:
        self._path, self._module = path, module

    def is_own(self, site: Site) -> bool:
        return site.parsed.module.original is self._module

    def finding(self, found: NodeFinding, fallback: tuple[int, int]) -> Finding:
        """Return the Finding that the user sees.

        A fault in another file is reported at the call that leads there, or else at `fallback`.
        """
        own = next(filter(self.is_own, found.site.chain()), None)
        related = list(found.related)
        if own is not found.site:
            related.insert(0, (found.site, "the code in question"))
        elif own.caller:
            related.append((own.caller, "reached through this call"))
        (line, column), end = _span(own) if own else (fallback, None)
        places = dict.fromkeys(self._place(site, message) for site, message in related if site)
        rule = RULES[found.code]
        fixable = found.fix is not None and found.site.parsed.module is self._module and not found.site.caller
        return Finding(
            rule.code,
            rule.name,
            found.severity or rule.severity,
            self._path,
            line,
            column,
            found.message,
            tuple(place for place in places if (place.path, place.line) != (self._path, line)),
            found.help,
            end,
            found.table,
            tuple(found.fix()) if fixable and found.fix else (),
        )

    def _place(self, site: Site | SourceLine, message: str) -> Location:
        module, line = site if isinstance(site, SourceLine) else (site.parsed.module, site.start[0])
        return Location(self._path if module is self._module else str(module.path), line, message)


def _span(site: Site) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the span of a node. For a compound statement that is only its first line."""
    if isinstance(site.node, cst.FunctionDef):
        return site.start, site.at(site.node.name).end
    line, column = site.start
    if isinstance(site.node, cst.BaseCompoundStatement):
        return site.start, (line, max(column, len(site.parsed.module.lines[line - 1].rstrip()) + 1))
    return site.start, site.end
