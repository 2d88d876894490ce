"""What a function declares about its parameters: defaults, annotations and documentation."""

import inspect
import re
import types
import typing
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import torch
from torch.autograd import Function

from autograd_lint.torch_compat.dispatch import functions_of_operator
from autograd_lint.torch_compat.functions import has_setup_context
from autograd_lint.trials.case import Case

EMPTY = inspect.Parameter.empty


class Declaration(NamedTuple):
    """The default of one parameter, and the types and literal values that its annotation allows."""

    default: Any = EMPTY
    types: tuple[type, ...] = ()
    choices: tuple[Any, ...] = ()

    @property
    def is_optional(self) -> bool:
        return self.default is None or type(None) in self.types


def owner_of(function: Any) -> type[Function] | None:
    """Return the Function whose apply this is."""
    owner = getattr(function, "__self__", None)
    return owner if isinstance(owner, type) and issubclass(owner, Function) else None


def declaring_function(function: Any) -> tuple[Callable[..., Any], int]:
    """Return the Python function that declares the parameters, and how many of them come before the caller's."""
    if (owner := owner_of(function)) is not None:
        return owner.forward, int(not has_setup_context(owner))
    if isinstance(function, torch.nn.Module):
        return function.forward, 0
    kernels = functions_of_operator(function.func if isinstance(function, partial) else function)
    declaring: Any = next(iter(kernels), None) or function
    return declaring, 0


def _parameters(case: Case) -> dict[str, inspect.Parameter]:
    function, skipped = declaring_function(case.function)
    try:
        parameters = list(inspect.signature(function).parameters.values())[skipped:]
    except (TypeError, ValueError):  # It is not written in Python.
        return {}
    return {one.name: one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)}


def with_defaults(case: Case) -> Case:
    """Add the arguments that the call left out, so that they can be varied too."""
    parameters, count = _parameters(case), len(case.arguments) - len(case.keywords)
    # The search sees the keywords of a partial as parameters with defaults.
    fixed = case.function.keywords if isinstance(case.function, partial) else {}
    positional = [one for one in parameters.values() if one.kind is not one.KEYWORD_ONLY][count:]
    added = list(takewhile(lambda one: one.name not in (*case.keywords, *fixed), positional))
    named = [one for one in parameters.values() if one.kind is one.KEYWORD_ONLY or one in positional[len(added) :]]
    named = [one for one in named if one.name not in case.keywords and owner_of(case.function) is None]
    defaults = [fixed.get(one.name, one.default) for one in (*added, *named)]
    if any(default is EMPTY for default in defaults):
        return case
    return replace(
        case,
        arguments=(*case.arguments[:count], *defaults[: len(added)], *case.arguments[count:], *defaults[len(added) :]),
        names=[*case.names[:count], *(one.name for one in added), *case.names[count:], *(one.name for one in named)],
        keywords=(*case.keywords, *(one.name for one in named)),
    )


def declarations(case: Case) -> list[Declaration]:
    """Return the declaration of each argument."""
    parameters = _parameters(case)
    try:
        hints = typing.get_type_hints(declaring_function(case.function)[0])
    except Exception:  # An annotation is any expression, and may name what only a type checker knows.
        hints = {parameter.name: parameter.annotation for parameter in parameters.values()}
    found = []
    for name in case.names:
        parts = list(_alternatives(hints.get(name, EMPTY)))
        literals = [part for part in parts if typing.get_origin(part) is typing.Literal]
        found.append(
            Declaration(
                parameters[name].default if name in parameters else EMPTY,
                tuple(part for part in parts if isinstance(part, type) and part not in (EMPTY, Any)),
                tuple(choice for literal in literals for choice in typing.get_args(literal)),
            )
        )
    return found


def _alternatives(annotation: Any) -> Iterator[Any]:
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        for part in typing.get_args(annotation):
            yield from _alternatives(part)
    else:
        yield typing.get_origin(annotation) if typing.get_origin(annotation) in (tuple, list) else annotation


def documentation(case: Case) -> str:
    """Return the docstrings of the function and of its class."""
    holders = (owner_of(case.function), declaring_function(case.function)[0])
    return "\n".join(str(holder.__doc__ or "") for holder in holders if holder is not None)


def _sentences_on(case: Case, name: str) -> str:
    sentences = re.split(r"[.;]\s|\n\s*\n|\n(?=\s*\w+(?: \(.*\))?:)", documentation(case))
    return " ".join(sentence for sentence in sentences if re.search(rf"\b{re.escape(name)}\b", sentence))


def states_a_condition(case: Case, name: str) -> bool:
    """Return whether a sentence of the documentation names an argument, and restricts it."""
    return re.search(r"(?i)\b(must|only|assume[sd]?|requires?)\b", _sentences_on(case, name)) is not None


def speaks_of_detaching(case: Case, name: str) -> bool:
    """Return whether an argument's name, or what the documentation says of it, is about stopping a gradient."""
    words = r"(?i)detach|stop.?grad|no.grad|straight.through|as (a )?constant"
    return re.search(words, f"{name} {_sentences_on(case, name)}") is not None
