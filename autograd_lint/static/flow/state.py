"""This module holds the state of the abstract interpreter.

All paths are evaluated in one pass. `pc` is the condition under which the current code runs, and an assignment changes
a variable only under it. So nothing is copied at a branch, and a read sees just the values that fit the path.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence

import libcst as cst

from autograd_lint.static.flow.codebase import Codebase
from autograd_lint.static.flow.conditions import ALWAYS, Cond, DecisionDiagram
from autograd_lint.static.flow.events import Event, Facts, OptionGiven, OptionOmitted
from autograd_lint.static.flow.result_use import ResultUse
from autograd_lint.static.flow.values import (
    ESCAPED,
    UNBOUND,
    AbstractValue,
    Alternatives,
    Const,
    Ctx,
    Frame,
    MutableContainer,
    Ref,
    Repeated,
    Seq,
    SeqKind,
    Symbolic,
    ValueKind,
    is_exact,
    is_none,
    leaves,
    may_be,
    members_of,
    new_term,
    note_step,
    options,
    sources_of,
)
from autograd_lint.static.source.scopes import Scope
from autograd_lint.static.syntax.nodes import Site
from autograd_lint.static.syntax.slices import TooComplexError

MOST_OPTIONS = 32
_MOST_ATOMS_IN_PATH = 10
_HOLDERS = frozenset([MutableContainer, Seq, Alternatives])
_STATEMENT_BUDGET, _MOST_STATEMENTS = 4_000, 60_000


class AbstractState(ABC):
    """An AbstractState holds the path condition, the variables, the call stack and the events of one evaluation.

    Every write is conditional on `pc`, so one state covers all paths. Widening may only make a value less exact.
    """

    def __init__(self, codebase: Codebase) -> None:
        self.codebase, self.resolver, self.summaries = codebase, codebase.resolver, codebase.summaries
        self.conds = DecisionDiagram(codebase.budget)
        self.pc: Cond = ALWAYS
        self.frames: list[Frame] = []
        self.store: dict[Hashable, AbstractValue] = {}
        self.written: list[Hashable] = []
        self.events: list[Event] = []
        # "forward", "setup_context", "backward" or "jvp"; empty in code that only uses Functions.
        self.phase = ""
        self.statement: cst.CSTNode | None = None
        self.result_use: dict[cst.Call, ResultUse] = {}
        # Within a `return` of backward, and within so many `try` blocks.
        self.returning, self.handlers_around = False, 0
        self.grad_enabled: bool | None = None
        # In module-level code, where a name means what was last bound above.
        self.module_line: int | None = None
        self.inputs: list[AbstractValue] = []
        # What is known of the inputs comes from one call, and not from annotations.
        self.for_call = False
        self.needs_input_grad: AbstractValue = Symbolic(ValueKind.SEQUENCE)
        self.needs_tests: list[tuple[int, Site]] = []
        # Paths that exist only on paper: past an exhaustive `elif` chain, around a loop, into a handler.
        self.unlikely: list[Cond] = []
        # What argument checks have established, where that was kept out of `pc`. See `pass_check`.
        self.deferred_checks: list[Cond] = []
        # Where the code expects an exception, so that what raises there is no fault.
        self.expected_errors: set[Event] = set()
        self.facts = Facts()
        self.backward: Scope | None = None
        self.options_given: list[OptionGiven] = []
        self.options_omitted: list[OptionOmitted] = []
        self.read_parameters: set[str] = set()
        self.compared_with: dict[int, list[object]] = {}
        self._terms: dict[Hashable, int] = {}
        self._statements = 0

    @abstractmethod
    def evaluate(self, node: cst.BaseExpression) -> AbstractValue: ...

    @abstractmethod
    def execute(self, block: Sequence[cst.CSTNode]) -> None: ...

    @abstractmethod
    def assign(self, target: cst.BaseExpression, value: AbstractValue, statement: cst.CSTNode) -> None: ...

    @abstractmethod
    def escape(self, value: AbstractValue) -> None:
        """Record that the value is handed to code that cannot be read."""

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def is_repeating(self) -> bool:
        return any(frame.loops or frame.comprehension for frame in self.frames)

    def site(self, node: cst.CSTNode) -> Site:
        frame = self.frames[-1]
        return Site(node, frame.parsed, frame.caller)

    def emit(self, event: Event) -> None:
        if event.when:
            self.events.append(event)

    @property
    def is_over_budget(self) -> bool:
        """Return whether so much has been evaluated that loops must do with fewer iterations."""
        return self._statements > _STATEMENT_BUDGET

    def pass_check(self, start: Cond, passing: Cond) -> None:
        """Go on from `start` where an argument check does not raise.

        The product of many checks is exponentially large, and would be part of every later condition. So once `pc`
        is large, each further check is kept by itself, and `Paths` applies it to the questions that it bears on.
        """
        if passing and not self.handlers_around and len(self.conds.support(passing)) > _MOST_ATOMS_IN_PATH:
            self.deferred_checks.append(self.conds.either(self.conds.negate(start), passing))
            passing = start
        self.pc = passing

    def spend_statement(self) -> None:
        self._statements += 1
        self.codebase.budget.shortfalls += self.is_over_budget
        if self._statements > _MOST_STATEMENTS:
            raise TooComplexError(f"its loops and calls come to more than the limit of {_MOST_STATEMENTS:,} statements")

    def unknown(self, node: cst.CSTNode, *operands: AbstractValue, kind: ValueKind = ValueKind.UNKNOWN) -> Symbolic:
        """Return a new object computed from the operands."""
        frozen = operands if _HOLDERS.isdisjoint(map(type, operands)) else tuple(map(self.freeze, operands))
        result = Symbolic(kind, self.site(node), sources_of(*frozen), kind is ValueKind.UNKNOWN, phase=self.phase)
        if kind is not ValueKind.TENSOR:
            for operand in frozen:
                result.examined |= self._examined_in(operand)
        return result

    def _examined_in(self, operand: AbstractValue) -> frozenset[AbstractValue]:
        """Return the exactly known values that went into an operand: the constants of this call, and
        needs_input_grad.
        """
        if not self.for_call:
            if isinstance(operand, Symbolic):
                return operand.examined
            return frozenset([operand] if operand is self.needs_input_grad else [])
        parts = [operand, *leaves(operand)]
        found = {part for part in parts if part is self.needs_input_grad or (part in self.inputs and is_exact(part))}
        return frozenset(found.union(*(part.examined for part in parts if isinstance(part, Symbolic))))

    def forget(self, examined: Collection[AbstractValue]) -> None:
        """Make values unknown that have been through an unreadable test, since its branches may know more
        about them.
        """
        unknowns = {
            value: Symbolic(sources=sources_of(value)) for value in examined if value is not self.needs_input_grad
        }
        if not unknowns:
            return
        for key, held in list(self.store.items()):
            if isinstance(key, tuple) and any(option in unknowns for _, option in options(held)):
                self.escape(held)
                self.write(key, self._replaced_here(held, unknowns), outright=True)

    def _replaced_here(self, value: AbstractValue, unknowns: dict[AbstractValue, Symbolic]) -> AbstractValue:
        """Replace options on the current paths only.

        The others keep their conditions, which are costly to work out anew.
        """
        conds, pairs = self.conds, options(value)
        kept = [(conds.without(cond, self.pc) if option in unknowns else cond, option) for cond, option in pairs]
        new = [(conds.both(cond, self.pc), unknowns[option]) for cond, option in pairs if option in unknowns]
        return self.choose(kept + new)

    def lose_inner_lists(self, value: AbstractValue) -> None:
        """Let the lists inside a container escape, since its items are handed out with no way to tell which."""
        for _, content in options(self.contents_of(value)):
            for member in members_of(content):
                if any(isinstance(leaf, MutableContainer) for leaf in leaves(member)):
                    self.escape(member)

    def term(self, *parts: Hashable) -> int:
        found = self._terms.get(parts)
        if found is None:
            found = self._terms[parts] = new_term()
        return found

    def term_of(self, value: AbstractValue) -> Hashable:
        match value:
            case Symbolic():
                return value.term
            case Const():
                return (value.value,)
            case Ref():
                # A global may change between forward and backward.
                return value.symbol, self.phase
            case Alternatives():
                return tuple((cond, self.term_of(option)) for cond, option in value.options)
            case MutableContainer():
                return new_term()
        return value

    def live(self, value: AbstractValue, when: Cond | None = None) -> AbstractValue:
        """Return the value without the options that cannot occur here."""
        if not isinstance(value, Alternatives):
            return value
        when = self.pc if when is None else when
        kept = [pair for pair in value.options if self.conds.meet(pair[0], when) is not False]
        if len(kept) == len(value.options):
            return value
        return Alternatives(tuple(kept)) if len(kept) > 1 else kept[0][1] if kept else Symbolic()

    def choose(self, pairs: Iterable[tuple[Cond, AbstractValue]]) -> AbstractValue:
        merged: dict[Hashable, tuple[Cond, AbstractValue]] = {}
        for outer, value in pairs:
            for inner, option in options(value):
                if cond := self.conds.both(outer, inner):
                    key = (type(option.value), option.value) if isinstance(option, Const) else option
                    if key in merged:
                        cond, option = self.conds.either(cond, merged[key][0]), merged[key][1]
                    merged[key] = cond, option
        found = list(merged.values())
        if len(found) > MOST_OPTIONS:
            exact = [pair for pair in found if pair[1] is UNBOUND or is_none(pair[1])]
            rest = [pair for pair in found if pair not in exact]
            found = [*exact, (self.conds.any(cond for cond, _ in rest), self.widen(Alternatives(tuple(rest))))]
        return Alternatives(tuple(found)) if len(found) > 1 else found[0][1] if found else Symbolic()

    def widen(self, value: AbstractValue) -> AbstractValue:
        """Return one value that covers all the options."""
        choices = [option for _, option in options(value) if option is not UNBOUND]
        if len(choices) == 1 and isinstance(choices[0], MutableContainer | Ctx):
            return choices[0]
        sequences = [option for option in choices if isinstance(option, Seq)]
        if sequences and len(sequences) == len(choices) and len({s.kind for s in sequences}) == 1:
            return Seq(sequences[0].kind, (Repeated(Symbolic(sources=sources_of(value))),), sequences[-1].site)
        for option in choices:
            if isinstance(option, MutableContainer | Ctx):
                self.escape(option)
            elif isinstance(option, Symbolic):
                option.detached = False
                note_step(option, ESCAPED)
        kinds = {option.kind if isinstance(option, Symbolic) else ValueKind.UNKNOWN for option in choices}
        kind = kinds.pop() if len(kinds) == 1 else ValueKind.UNKNOWN
        nullable = any(not isinstance(option, Symbolic) or option.nullable for option in choices)
        return Symbolic(kind, None, sources_of(self.freeze(value)), nullable, phase=self.phase)

    def each(self, value: AbstractValue, action: Callable[[AbstractValue], AbstractValue]) -> AbstractValue:
        """Run the action for each option, on the paths where the value is that option."""
        if not isinstance(value, Alternatives):
            return action(value)
        start, results = self.pc, []
        self.frame.depth += 1
        for cond, option in value.options:
            self.pc = self.conds.both(start, cond)
            if self.pc:
                result = action(option)
                results.append((self.pc, result))
        self.frame.depth -= 1
        self.pc = self.conds.any(cond for cond, _ in results)
        return self.choose(results)

    def write(
        self, key: Hashable, value: AbstractValue, *, outright: bool = False, before: AbstractValue = UNBOUND
    ) -> None:
        """Store a value on the current paths. `outright` says that no other path can read the key."""
        if not self.pc:
            return
        self.written.append(key)
        if not outright and self.pc != ALWAYS:
            value = self.choose([(self.conds.negate(self.pc), self.store.get(key, before)), (self.pc, value)])
        self.store[key] = value

    def read(self, key: Hashable, default: AbstractValue = UNBOUND) -> AbstractValue:
        return self.live(self.store.get(key, default))

    def widen_written(self, since: int, when: Cond) -> None:
        """Forget the exact values of what was written since a point, as after an unknown number of iterations."""
        if not when:
            return
        pc, self.pc = self.pc, when
        for key in dict.fromkeys(self.written[since:]):
            value = self.read(key)
            if isinstance(key, MutableContainer):
                self.write(key, self.widen_sequence(value, key.kind))
            elif isinstance(value, Seq) or not may_be(value, Ref):
                widened = self.widen(value)
                self.write(
                    key,
                    widened if isinstance(widened, MutableContainer | Ctx) else Symbolic(sources=sources_of(widened)),
                )
        self.pc = pc

    def widen_sequence(self, content: AbstractValue, kind: SeqKind) -> Seq:
        """Return a sequence of any number of items, each of which may be anything that `content` holds, or something
        else.
        """
        item = Symbolic(sources=sources_of(self.freeze(content)))
        item.trainable = any(isinstance(leaf, Symbolic) and leaf.trainable for leaf in leaves(content))
        return Seq(kind, (Repeated(item),))

    def container(self, content: AbstractValue, kind: SeqKind, node: cst.CSTNode) -> MutableContainer:
        container = MutableContainer(kind, self.site(node))
        self.store[container] = content
        return container

    def contents_of(self, value: AbstractValue) -> AbstractValue:
        """Return the value with the content of each mutable container in place of the container."""
        if isinstance(value, MutableContainer):
            contents = options(self.read(value))
            return self.choose((c, Seq(value.kind, s.items, value.site)) for c, s in contents if isinstance(s, Seq))
        if isinstance(value, Alternatives) and may_be(value, MutableContainer):
            return self.live(self.choose((cond, self.contents_of(option)) for cond, option in value.options))
        return value

    def freeze(self, value: AbstractValue, depth: int = 3) -> AbstractValue:
        """Return a deep copy of the value as it is now, since events must not change with later edits."""
        if type(value) not in _HOLDERS:
            return value
        if isinstance(value, MutableContainer) and not depth:
            return Symbolic()
        value = self.contents_of(value)
        if isinstance(value, Alternatives) and may_be(value, Seq):
            return Alternatives(tuple((cond, self.freeze(option, depth)) for cond, option in value.options))
        if isinstance(value, Seq) and not _HOLDERS.isdisjoint(map(type, value.members)):
            items: list[AbstractValue | Repeated] = []
            for item, member in zip(value.items, value.members, strict=True):
                frozen = self.freeze(self.live(member), depth - 1) if depth else Symbolic()
                items.append(Repeated(frozen) if isinstance(item, Repeated) else frozen)
            return Seq(value.kind, tuple(items), value.site, value.role, value.saved_by, value.partial)
        return value
