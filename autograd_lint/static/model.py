"""A Function as torch runs it: forward, setup_context and then backward, evaluated one after the other on one ctx."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import libcst as cst

from autograd_lint.static.flow import context
from autograd_lint.static.flow.conditions import ALWAYS, NEVER, Cond
from autograd_lint.static.flow.events import CtxCalled, Returned, Used
from autograd_lint.static.flow.inlining import default_of, is_stub
from autograd_lint.static.flow.interpreter import Interpreter, Trace
from autograd_lint.static.flow.machine import Frame
from autograd_lint.static.flow.predicates import flag, needs_grad_when, none_when
from autograd_lint.static.flow.signatures import Signature, annotation_of, kind_of, unknown_argument
from autograd_lint.static.flow.syntax import Parser, Site
from autograd_lint.static.flow.values import (
    Const,
    Ctx,
    Kind,
    Opaque,
    Parameter,
    Ref,
    Run,
    Seq,
    Value,
    is_none,
    is_single,
    leaves,
    non_tensor_label,
    options,
)
from autograd_lint.static.paths import Paths
from autograd_lint.static.source.definitions import Definition, Method
from autograd_lint.static.source.symbols import Resolver

_LEARNED = re.compile(r"weight|bias|scale|gamma|beta|param|kernel|embed|^w\d?$", re.IGNORECASE)


@dataclass(frozen=True)
class Result:
    """One form that a `return` can give."""

    event: Returned
    when: Cond
    value: Value
    # What torch spreads it into; None if it may or may not be a tuple.
    entries: Seq | None

    @property
    def count(self) -> int | None:
        return self.entries.least if self.entries and self.entries.closed else None


class Model:
    """`arguments` are those of one call, where a value of None stands for any; without them it covers every call."""

    def __init__(
        self,
        resolver: Resolver,
        parser: Parser,
        definition: Definition,
        arguments: Sequence[Value | None] | None = None,
    ) -> None:
        self.definition, self.name = definition, definition.name
        self.m = m = Interpreter(resolver, parser)
        self.conds, self.ctx = m.conds, Ctx()
        self.split_style = definition.library or "setup_context" in definition.methods
        self.signature = self.signature_of("forward", with_ctx=not self.split_style)
        self.forward = self.setup = self.backward = self.jvp = Trace([])
        self.outputs: Value = Opaque()
        self.rest: list[Value | Run] = []
        self.gradients: list[Opaque] = []
        self.least, self.most = 0, None if self.signature is None or self.signature.rest else len(self.signature.names)
        self.for_call = m.for_call = arguments is not None
        self._bind_inputs(arguments)
        self._run_forward()
        self.recorded = self._graph_is_recorded()
        self._run_derivatives()
        # Inputs for which every known call passes something. Set it before asking about paths.
        self.always_passed: set[int] = set()

    @cached_property
    def paths(self) -> Paths:
        return Paths(self.m, self._assumptions())

    def method(self, name: str) -> Method | None:
        return self.definition.backward if name == "backward" else self.definition.methods.get(name)

    def title(self, name: str) -> str:
        method = self.method(name)
        if self.definition.library:
            return f"{method.scope.name} (the {name} of {self.name})" if method and method.scope else self.name
        return f"{self.name}.{method.name if method else name}"

    def node_of(self, name: str) -> Site | None:
        """The `def` of a method."""
        method = self.method(name)
        if not method or not method.scope:
            return None
        unit, function = self.m.parser.function(method.scope)
        return Site(function, unit)

    def signature_of(self, name: str, *, with_ctx: bool = True) -> Signature | None:
        """Without `cls`, and without ctx if it takes one."""
        site, method = self.node_of(name), self.method(name)
        if not site or not method or not isinstance(site.node, cst.FunctionDef):
            return None
        return Signature.of(site.node, bool(method.decorator("classmethod")) + with_ctx)

    def input_name(self, index: int) -> str:
        names = self.signature.names if self.signature else []
        if index < len(names):
            return names[index]
        rest = self.signature and self.signature.rest
        return f"{rest.name.value}[{index - len(names)}]" if rest else f"argument {index + 1}"

    @property
    def traces(self) -> list[tuple[str, Trace]]:
        return [
            ("forward", self.forward),
            ("setup_context", self.setup),
            ("backward", self.backward),
            ("jvp", self.jvp),
        ]

    @cached_property
    def results(self) -> list[Result]:
        """What backward returns."""
        return list(self.results_of(self.backward))

    def results_of(self, trace: Trace) -> Iterator[Result]:
        for event in trace.of(Returned):
            for when, value in self.paths.alternatives(event.value, event.when):
                yield Result(event, when, value, entries_of(value))

    def completes(self, trace: Trace) -> Cond:
        return self.conds.any(event.when for event in trace.of(Returned))

    def gets_gradient(self, index: int) -> bool:
        """Whether some path may return a gradient for the input."""
        for event in self.backward.of(Returned):
            for _, value in options(event.value):
                entries = entries_of(value)
                if entries is None or (index >= len(entries.head) and not all(map(is_none, entries.members[index:]))):
                    return True
                if index < len(entries.head) and not all(is_none(o) for _, o in options(entries.head[index])):
                    return True
        return False

    def is_present(self, value: Value) -> bool:
        """Whether it is certainly not None."""
        if isinstance(value, Opaque):
            return not value.nullable or (value.kind is Kind.TENSOR and [value] == self.gradients)
        return isinstance(value, Const | Seq) and not is_none(value)

    def dereferenced_as_none(self, value: Value) -> Cond:
        """Where the value is None and is used in a way that then raises."""
        used = self.conds.any(self.conds.both(when, cond) for when, cond in self._uses.get(value, ()))
        return used and self.conds.both(used, none_when(self.m, value))

    @cached_property
    def _uses(self) -> dict[Value, list[tuple[Cond, Cond]]]:
        uses = defaultdict(list)
        for event in (event for _, trace in self.traces for event in trace.of(Used) if event.how != "equality"):
            for cond, option in options(event.value):
                uses[option].append((event.when, cond))
        return uses

    def output_is_none_when(self, gradient: Opaque) -> Cond:
        """For the output that the gradient belongs to."""
        index = gradient.parameter.index if gradient.parameter and gradient.kind is Kind.TENSOR else None
        return self.conds.any(
            self.conds.both(cond, inner)
            for cond, output in options(self.outputs)
            if isinstance(output, Seq) and output.kind == "tuple" and index is not None and index < len(output.head)
            for inner, option in options(output.head[index])
            if is_none(option)
        )

    def looks_learned(self, index: int) -> bool:
        value = self.m.inputs[index]
        tensor = isinstance(value, Opaque) and (value.kind is Kind.TENSOR or value in self.m.tensor_evidence)
        return tensor and bool(_LEARNED.search(self.input_name(index)))

    def marked(self, method: str) -> list[tuple[Cond, Value]]:
        """What was given to a method of ctx, and when."""
        events = [e for trace in (self.forward, self.setup) for e in trace.of(CtxCalled) if e.method == method]
        return [(event.when, leaf) for event in events for leaf in leaves(event.arguments)]

    def _bind_inputs(self, arguments: Sequence[Value | None] | None) -> None:
        m, signature = self.m, self.signature
        site = self.node_of("forward")
        if signature is None or site is None:
            self.rest = [Run(Opaque())]
            m.needs_input_grad = Seq("tuple", (Run(Opaque(Kind.NUMBER)),), None, "needs")
            return
        fills_defaults = self.split_style and not self.definition.library
        self.least = len(signature.names) if fills_defaults else signature.required
        m.frames.append(Frame(self.definition.scope, site.unit))
        for index, parameter in enumerate(signature.positional):
            value: Value = unknown_argument(parameter, "input", index)
            if arguments is not None:
                value = (
                    _as_input(value, arguments[index], parameter)
                    if index < len(arguments)
                    else default_of(m, parameter)
                )
            m.inputs.append(value)
        if signature.rest:
            extra = range(len(signature.names), len(arguments or ()))
            m.inputs += [unknown_argument(signature.rest, "input", index) for index in extra]
            self.rest = [Run(unknown_argument(signature.rest, "input", None))] if arguments is None else []
        if arguments is not None:
            self.least = self.most = len(m.inputs) if fills_defaults else len(arguments)
        flags = [flag(m, needs_grad_when(m, value, i), site.node) for i, value in enumerate(m.inputs[: self.least])]
        more = [] if self.least == self.most else [Run(Opaque(Kind.NUMBER, nullable=False))]
        m.needs_input_grad = Seq("tuple", (*flags, *more), None, "needs")
        m.frames.pop()

    def _run(self, name: str, arguments: Sequence[Value | Run]) -> tuple[Trace, Value] | None:
        method = self.method(name)
        if method is None or method.scope is None:
            return None
        self.m.phase = name
        if any(decorator.may_fill_ctx for decorator in method.decorators):
            context.escape(self.m, self.ctx)
        cls = [Ref(self.definition.scope)] if method.decorator("classmethod") else []
        return self.m.run_function(method.scope, [*cls, *arguments])

    def _run_forward(self) -> None:
        m, site, ran = self.m, self.node_of("forward"), None
        inputs = (*m.inputs, *self.rest)
        if site and isinstance(site.node, cst.FunctionDef):
            if self.definition.library:
                self.outputs = _declared_outputs(annotation_of(site.node))
            elif not is_stub(site.node):
                if self.definition.is_legacy:
                    context.escape(m, self.ctx)
                ran = self._run("forward", inputs if self.split_style else (self.ctx, *inputs))
        if ran and m.pc:
            self.forward, self.outputs = ran[0], m.freeze(ran[1])
        m.pc, m.phase = m.pc or ALWAYS, "forward"
        readable = bool(self.forward.events)
        if self.split_style:
            ran = self._run("setup_context", self._setup_arguments(Seq("tuple", inputs, None, "inputs")))
            self.setup = ran[0] if ran and m.pc else self.setup
            site = self.node_of("setup_context")
            readable = bool(self.setup.events) or (site is None and "setup_context" not in self.definition.methods)
        m.pc = m.pc or ALWAYS
        returned = any(leaf is self.ctx for leaf in leaves(self.outputs))
        if not readable or not self.definition.complete or returned:
            context.escape(m, self.ctx)

    def _setup_arguments(self, inputs: Seq) -> list[Value]:
        signature = self.signature_of("setup_context", with_ctx=False)
        if not self.definition.library or signature is None:
            return [self.ctx, inputs, self.outputs]
        # torch.library passes them by name.
        named: dict[str, Value] = {"ctx": self.ctx, "inputs": inputs, "output": self.outputs}
        if "ctx" not in signature.names:
            context.escape(self.m, self.ctx)
        return [named.get(name, Opaque()) for name in signature.names]

    def _graph_is_recorded(self) -> Cond:
        """Where forward finishes with an output through which backward can be reached."""
        conds, constant = self.conds, self.marked("mark_non_differentiable")
        recorded = conds.without(self.m.pc, conds.known("inference") or NEVER)

        def carries_gradient(value: Value) -> Cond:
            if is_none(value) or (isinstance(value, Opaque) and value.integral):
                return NEVER
            if non_tensor_label(value) and not (
                self.definition.nested or self.definition.library or isinstance(value, Opaque)
            ):
                return NEVER
            marked = conds.any(when for when, leaf in constant if leaf is value)
            # A test that no input decides, such as one for another framework, is taken to lead to the mark.
            return conds.negate(conds.forget(marked, lambda number: not conds.atoms[number].depends_on))

        differentiable = NEVER
        for cond, output in options(self.outputs):
            for member in output.members if isinstance(output, Seq) and output.kind == "tuple" else [output]:
                carries = conds.any(conds.both(inner, carries_gradient(option)) for inner, option in options(member))
                differentiable = conds.either(differentiable, conds.both(cond, carries))
        return conds.both(recorded, differentiable)

    def _run_derivatives(self) -> None:
        m, after_forward = self.m, dict(self.m.store)
        escaped = self.ctx.escaped
        for name in ("backward", "jvp"):
            site, signature = self.node_of(name), self.signature_of(name)
            if site is None or signature is None or is_stub(cst.ensure_type(site.node, cst.FunctionDef)):
                continue
            m.pc, m.store, self.ctx.escaped = self.recorded, dict(after_forward), escaped
            incoming = self._incoming(signature, name)
            ran = self._run(name, (self.ctx, *incoming)) if self.recorded else None
            setattr(self, name, ran[0] if ran else Trace([]))
        m.store = after_forward

    def _incoming(self, signature: Signature, name: str) -> list[Value | Run]:
        plain = self.definition.boxed is False and not self.definition.nested
        plain = plain and not (self.definition.library and self.has_tensor_lists is not False)
        gradients = [unknown_argument(p, "gradient", i) for i, p in enumerate(signature.positional)]
        rest = [unknown_argument(signature.rest, "gradient", None)] if signature.rest else []
        outputs = [entries_of(output) for _, output in options(self.outputs)]
        materialized = not self.ctx.escaped and all(
            isinstance(value, Const) and value.value for _, value in self.marked("set_materialize_grads")
        )
        for index, gradient in enumerate([*gradients, *rest]):
            gradient.kind = Kind.TENSOR if plain else Kind.UNKNOWN
            for_tensor = all(
                entries
                and index < len(entries.head)
                and all(_is_present_tensor(o) for _, o in options(entries.head[index]))
                for entries in outputs
            )
            alone = len(gradients) == 1 and not rest
            gradient.nullable = not (name == "backward" and materialized and (for_tensor or alone))
        if name == "backward":
            self.gradients = [*gradients, *rest]
        return [*gradients, *map(Run, rest)]

    @cached_property
    def has_tensor_lists(self) -> bool | None:
        """Whether an operator takes or gives a list of tensors, which changes what its backward returns."""
        site = self.node_of("forward")
        if site is None or self.signature is None or not isinstance(site.node, cst.FunctionDef):
            return None
        annotations = [annotation_of(site.node), *map(annotation_of, self.signature.positional)]
        return any(re.search(r"(?:[lL]ist|Sequence)\[[^\]]*Tensor", annotation) for annotation in annotations)

    def _assumptions(self) -> Cond:
        """backward runs only if some input needs a gradient, and an input is None only if the code allows for it."""
        m, conds = self.m, self.conds
        assumed = ALWAYS
        for value in m.inputs:
            if isinstance(value, Opaque) and value.parameter and not allows_none(self, value.parameter):
                assumed = conds.without(assumed, none_when(m, value))
        for gradient in self.gradients:
            if no_output := self.output_is_none_when(gradient):
                assumed = conds.both(assumed, conds.either(conds.negate(no_output), none_when(m, gradient)))
        # Code that tests one of several gradients may count on another being there.
        if len(self.gradients) > 1 and any(gradient.parameter in m.none_tested for gradient in self.gradients):
            assumed = conds.without(assumed, conds.all(none_when(m, gradient) for gradient in self.gradients))
        if self.rest or not self.backward.events:
            return assumed
        indices = range(len(m.inputs))
        trainable = [index for index in indices if self.gets_gradient(index) or self.looks_learned(index)] or indices
        return conds.both(assumed, conds.any(needs_grad_when(m, m.inputs[index], index) for index in trainable))


def allows_none(model: Model, parameter: Parameter) -> bool:
    return (parameter.optional or parameter in model.m.none_tested) and parameter.index not in model.always_passed


def entries_of(value: Value) -> Seq | None:
    if isinstance(value, Seq) and value.kind == "tuple":
        return value
    return Seq("tuple", (value,)) if is_single(value) else None


def _is_present_tensor(value: Value) -> bool:
    return isinstance(value, Opaque) and value.kind in (Kind.TENSOR, Kind.SINGLE) and not value.nullable


def _as_input(unknown: Value, passed: Value | None, parameter: cst.Param) -> Value:
    """`passed` is a constant, an Opaque that tells the kind and whether it can be None, or None for no knowledge."""
    assert isinstance(unknown, Opaque) and unknown.parameter
    if isinstance(passed, Const):
        return passed
    may_be_none = isinstance(passed, Opaque) and passed.nullable
    own = Parameter("input", unknown.parameter.index, parameter.name.value, may_be_none, unknown.parameter.annotated)
    kind = passed.kind if isinstance(passed, Opaque) else Kind.UNKNOWN
    kind = Kind.TENSOR if kind is Kind.UNKNOWN and unknown.kind is Kind.TENSOR else kind
    return Opaque(kind, None, frozenset([own]), passed is None or may_be_none, parameter=own)


def _declared_outputs(annotation: str) -> Value:
    fixed = re.fullmatch(r"(?:typing\.)?[tT]uple\[([\w.,]*)\]", annotation)
    kinds = [kind_of(part) for part in (fixed[1].strip(",").split(",") if fixed else [annotation])]
    if Kind.UNKNOWN in kinds or Kind.SEQUENCE in kinds:
        return Opaque()
    outputs = tuple(Opaque(kind, nullable=False, phase="forward") for kind in kinds)
    return Seq("tuple", outputs) if fixed else outputs[0]
