"""A Function together with the calls of it that the file under check makes."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from autograd_lint.static.call_sites import Application
from autograd_lint.static.flow.conditions import NEVER
from autograd_lint.static.flow.context import SAVING_METHODS
from autograd_lint.static.flow.signatures import Signature
from autograd_lint.static.flow.syntax import Parser
from autograd_lint.static.flow.values import Const, Opaque, Value, is_none, options
from autograd_lint.static.model import Model
from autograd_lint.static.problems import Problem
from autograd_lint.static.source.definitions import Definition
from autograd_lint.static.source.symbols import Resolver

_MOST_FORMS_OF_CALL = 16


@dataclass
class Subject:
    resolver: Resolver
    parser: Parser
    definition: Definition
    calls: list[Application]
    subclassed: bool
    _models: dict[Hashable, Model] = field(default_factory=dict)

    @cached_property
    def model(self) -> Model:
        model = Model(self.resolver, self.parser, self.definition)
        if self.calls and model.signature and self._applies_directly:
            rows = [[call.is_present(v) for v in call.arguments(model.signature) or []] for call in self.calls]
            model.always_passed = {index for index, column in enumerate(zip(*rows, strict=False)) if all(column)}
        return model

    @property
    def _applies_directly(self) -> bool:
        return self.definition.complete and "apply" not in self.definition.methods

    @property
    def is_template(self) -> bool:
        """A `forward(cls, ctx, ...)` that is no classmethod is a helper for subclasses: torch never calls it."""
        forward = self.definition.methods.get("forward")
        if not forward or not forward.scope or forward.decorator("classmethod"):
            return False
        return forward.scope.parameters[:2] == ["cls", "ctx"]

    @property
    def signature(self) -> Signature | None:
        """What apply takes, if it hands its arguments straight to a known forward."""
        return self.model.signature if self._applies_directly else None

    def model_for(self, arguments: list[Value | None]) -> Model:
        key = tuple(map(_key, arguments))
        if key not in self._models:
            self._models[key] = Model(self.resolver, self.parser, self.definition, arguments)
        return self._models[key]

    def models_of_calls(self) -> Iterator[tuple[Application, Model]]:
        """For each call that records a graph and can tell more than the definition does."""
        signature = self.signature
        for application in self.calls if signature else ():
            arguments = signature and application.arguments(signature)
            if not arguments or not application.user.records_graph(application.call):
                continue
            known = [application.knowledge(argument) for argument in arguments]
            telling = _count_may_matter(self.model, len(known)) or any(
                _argument_may_matter(self.model, index, value) for index, value in enumerate(known)
            )
            if telling and (len(self._models) < _MOST_FORMS_OF_CALL or tuple(map(_key, known)) in self._models):
                yield application, self.model_for(known)

    def with_call(self, problem: Problem, application: Application) -> Problem:
        return replace(problem, related=[(application.call.site, "apply is called here"), *problem.related])

    def at_call(self, problem: Problem, application: Application) -> Problem:
        related = [(problem.site, "this does not allow for that call"), *problem.related]
        return replace(problem, site=application.call.site, related=related, fix=None)


def _count_may_matter(model: Model, passed: int) -> bool:
    """Evaluating a Function again is costly, and most calls pass just what backward returns entries for."""
    if model.least == model.most:
        return False
    if passed < len(model.m.inputs) or model.most is None:
        return True
    return any(result.count is None or result.count < passed for result in model.results)


def _argument_may_matter(model: Model, index: int, passed: Value | None) -> bool:
    """Whether a None or a non-tensor could be saved, used as a tensor or given a gradient."""
    if passed is None or index >= len(model.m.inputs):
        return False
    value = model.m.inputs[index]
    entries = (result.entries.head[index : index + 1] for result in model.results if result.entries)
    if any(model.is_present(option) for entry in entries for item in entry for _, option in options(item)):
        return True
    if is_none(passed) or (isinstance(passed, Opaque) and passed.nullable):
        return model.dereferenced_as_none(value) != NEVER
    return any(leaf is value for method in SAVING_METHODS for _, leaf in model.marked(method))


def _key(value: Value | None) -> Hashable:
    if isinstance(value, Const):
        return repr(value.value)
    return (value.kind, value.nullable) if isinstance(value, Opaque) else None
