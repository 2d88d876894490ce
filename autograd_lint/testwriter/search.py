"""The worker's task: get hold of one Function as its test will, and find a call that it accepts."""

import ast
import heapq
import inspect
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import torch
from torch.autograd import Function

from autograd_lint import interpreter
from autograd_lint.testwriter.attempts import Attempt, Stage, attempt_call, evaluate
from autograd_lint.testwriter.expressions import Unwritable, expression, smaller_calls
from autograd_lint.testwriter.guesses import Guess, TensorStyle, guesses_for, tree_of, values_for
from autograd_lint.testwriter.subjects import LOADER, Subject
from autograd_lint.torch_compat.functions import has_setup_context
from autograd_lint.trials.api.given import GivenCall
from autograd_lint.trials.checks import TRIALS
from autograd_lint.trials.errors import Inconclusive, headline
from autograd_lint.trials.outcomes import INAPPLICABLE, Ending, Outcome, attempt, run_trials
from autograd_lint.trials.references import reference_of
from autograd_lint.trials.serialization.records import loaded_case
from autograd_lint.trials.worker import watchdog
from autograd_lint.trials.worker.client import Send
from autograd_lint.trials.worker.tasks import replayer_of

# Different sizes come first, since equal ones hide a transposition.
_SHAPES = ((3, 4), (2, 3, 4), (2, 3, 4, 5), (5,), (4, 4), (4, 4, 4), (2, 4, 6, 8), (16, 32), (2, 2, 16, 16), (2,) * 5)
_MOST_ATTEMPTS, _MOST_ALIKE, _COST_OF_A_CHANGE = 3000, 2, 10
# Once forward and backward run, this many more attempts may find a more telling call.
_POLISHING = 120
_FACTORY_ARGUMENTS = ("2", "4", "0.5", "None", "True", "torch.tanh")
_TRIAL_SECONDS = 10
_ABOVE_ALL = "torch.tensor(4.0)"


@dataclass(frozen=True)
class FoundCall:
    """What a test calls, as source, or why there is no call."""

    # The expression for the Function.
    function: str = ""
    names: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    keywords: tuple[tuple[str, str], ...] = ()
    is_like_a_real_call: bool = False
    # Whether finite differences cannot judge it: it has a surrogate gradient, or the inputs are not telling.
    is_unjudged: bool = False
    skip_reason: str = ""


class _NoCall(Exception):
    """No test can be written. The text is the reason."""


def find_call(send: Send, subject: Subject, test_path: Path, records: Sequence[Path]) -> None:
    """Send a FoundCall as soon as there is one, and again when more is known of it."""
    if subject.root not in sys.path:
        sys.path.insert(0, subject.root)
    reasons = []
    try:
        for text, target in _obtain(subject, test_path):
            try:
                _send_call(send, text, target, subject, records)
                return
            except _NoCall as reason:
                reasons.append(reason)
    except _NoCall as reason:
        reasons.append(reason)
    send(FoundCall(skip_reason=str(reasons[0])))


def _send_call(send: Send, text: str, target: Any, subject: Subject, records: Sequence[Path]) -> None:
    given = GivenCall.of("verify", target, ())
    if given.owner is not None:
        _require_methods(given.owner)
    found = _like_a_real_call(given, records) or _guessed_call(given, subject)
    names = given._replace(arguments=found.arguments).names
    send(found := replace(found, function=text, names=tuple(names)))
    ending = _derivative_ending(target, found)
    if ending is Ending.FAULT and not found.is_like_a_real_call:
        found, ending = _with_other_constants(target, found) or (found, ending)
    send(replace(found, is_unjudged=ending not in (Ending.PASSED, Ending.FAULT)))


def _with_other_constants(target: Any, found: FoundCall) -> tuple[FoundCall, Ending] | None:
    """Random tensors may make no sense together, as bounds that cross do, and then a surrogate looks wrong.

    A call that merely passes is never preferred to one that fails, since that could hide a fault.
    """
    for position, value in enumerate(evaluate(found.arguments)):
        if torch.is_tensor(value) and value.is_floating_point() and not value.requires_grad and not value.is_cuda:
            arguments = (*found.arguments[:position], _ABOVE_ALL, *found.arguments[position + 1 :])
            other = replace(found, arguments=arguments)
            is_good = attempt_call(getattr(target, "apply", target), arguments, trains_all=False).stage is Stage.GOOD
            if is_good and _derivative_ending(target, other) is Ending.IMPOSSIBLE:
                return other, Ending.IMPOSSIBLE
    return None


def _obtain(subject: Subject, test_path: Path) -> Iterator[tuple[str, Any]]:
    """Yield expressions for the Function, with their values. A factory gives one for each guess at its arguments."""
    namespace: dict[str, Any] = {"ast": ast, "Path": Path, "torch": torch, "__file__": str(test_path)}
    outer, is_local, inner = subject.qualified_name.partition(".<locals>.")
    try:
        exec(f"{LOADER}\n{subject.opening}", namespace)
        first, *attributes = outer.split(".")
        value = reduce(getattr, attributes, namespace[first])
    except (Exception, SystemExit) as error:
        raise _NoCall(f"it could not be imported: {headline(error)}") from error
    if not is_local:
        yield outer, value
        return
    if inspect.isfunction(value) and not attributes and _returns(value, inner):
        count = sum(one.default is one.empty for one in inspect.signature(value).parameters.values())
        for text in dict.fromkeys(f"{outer}({', '.join([argument] * count)})" for argument in _FACTORY_ARGUMENTS):
            made = None
            with suppress(Exception):
                made = eval(text, namespace)
            owner = getattr(made, "__self__", made)
            if isinstance(owner, type) and issubclass(owner, Function) and owner.__name__ == inner:
                yield text, made
    raise _NoCall(f"it is defined inside `{outer}`, where a test cannot import it")


def _returns(function: Callable[..., Any], name: str) -> bool:
    """Return whether a function is the factory of a class. Any other, such as a `main`, is not to be called."""
    tree = tree_of(function)
    results = [node.value for node in ast.walk(tree) if isinstance(node, ast.Return) and node.value] if tree else []
    return any(ast.unparse(result) in (name, f"{name}.apply") for result in results)


def _require_methods(cls: Any) -> None:
    if cls.forward is Function.forward:
        raise _NoCall("it has no forward")
    if cls.backward is Function.backward and cls.vjp is Function.vjp:
        raise _NoCall("it has no backward")


def _like_a_real_call(given: GivenCall, records: Sequence[Path]) -> FoundCall | None:
    for path in records:
        with suppress(Inconclusive, Unwritable, OSError):
            with path.open("rb") as file, loaded_case(file) as case:
                keywords = getattr(case.function, "keywords", {})
                calls = list(dict.fromkeys(map(tuple, smaller_calls(case))))
                written = tuple((name, expression(value)) for name, value in keywords.items())
            tried = (attempt_call(partial(given.function, **keywords), one, trains_all=False) for one in calls)
            if best := _first_good(tried):
                return FoundCall(arguments=best.arguments, keywords=written, is_like_a_real_call=True)
    return None


def _first_good(attempts: Iterator[Attempt]) -> Attempt | None:
    """Return the first call that runs well. One whose backward raises will do if all do: the test is to show that."""
    best = None
    for one in attempts:
        if one.stage >= Stage.DULL:
            return one
        if one.stage >= Stage.BACKWARD_RAISED and (best is None or one.stage > best.stage):
            best = one
    return best


def _guessed_call(given: GivenCall, subject: Subject) -> FoundCall:
    forward, skipped = given.written
    setup = [given.owner.setup_context] if given.owner and has_setup_context(given.owner) else []
    try:
        guesses = guesses_for([forward, *setup], skipped, subject.name, subject.module.path)
    except (TypeError, ValueError) as error:
        raise _NoCall(f"the signature of its forward cannot be read: {headline(error)}") from error
    best = _search(given.function, guesses)
    if best.stage is Stage.FORWARD_RAISED:
        raise _NoCall(f"no call was found that forward accepts; the one that got furthest raised {best.error}")
    if best.stage is Stage.NOT_DIFFERENTIABLE:
        raise _NoCall("no call was found whose output requires grad")
    # A gradient of None may be meant. Only the author knows which other tensors are trained.
    values = evaluate(best.arguments)
    floats = [number for number, one in enumerate(values) if torch.is_tensor(one) and one.is_floating_point()]
    trained = best.trained or floats[:1]
    arguments = [_trained(text) if number in trained else text for number, text in enumerate(best.arguments)]
    return FoundCall(arguments=tuple(arguments))


def _trained(text: str) -> str:
    call = ast.parse(text, mode="eval").body
    is_factory = isinstance(call, ast.Call) and isinstance(getattr(call.func, "value", None), ast.Name)
    return f"{text[:-1]}, requires_grad=True)" if is_factory else f"({text}).requires_grad_()"


def _search(function: Callable[..., Any], guesses: Sequence[Guess]) -> Attempt:
    """Search best first: change one argument, or the style of all, in the call that has got furthest so far."""
    devices = ["", ', device="cuda"'] if torch.cuda.is_available() or interpreter.is_installed() else [""]
    # The first choice is the style. Half precision comes last, since finite differences do best in full precision.
    options = [*reversed(devices), *(f"{device}, dtype=torch.float16" for device in devices[1:])]
    styles = [TensorStyle(shape, one) for one in options for shape in _SHAPES]
    values = [[values_for(guess, position, style) for position, guess in enumerate(guesses)] for style in styles]
    counts = [len(styles), *map(len, values[0])]
    tried: dict[tuple[str, ...], Attempt] = {}

    def run(choice: tuple[int, ...]) -> Attempt:
        arguments = tuple(texts[index] for texts, index in zip(values[choice[0]], choice[1:], strict=True))
        if arguments not in tried:
            tried[arguments] = attempt_call(function, arguments, trains_all=True)
        return tried[arguments]

    best = (0,) * len(counts)
    queue: list[tuple[tuple[int, ...], int, tuple[int, ...]]] = [((), 0, best)]
    queued, limit, failures = {best}, _MOST_ATTEMPTS, Counter[object]()
    while queue and len(tried) < limit and run(best).stage is not Stage.GOOD:
        *_, choice = heapq.heappop(queue)
        progress = _progress(run(choice))
        if progress > _progress(run(best)):
            best = choice
        if progress[0] >= Stage.NOT_FINITE:
            limit = min(limit, len(tried) + _POLISHING)
        # Many calls fail in the same way, and only the first few of them are worth going on from.
        failures[failure := (progress, re.sub(r"[\d., -]+", "", run(choice).error))] += 1
        for other in _neighbours(choice, counts, values[0]) if failures[failure] <= _MOST_ALIKE else ():
            if other not in queued:
                queued.add(other)
                # Few changes are likelier than many, and an early guess than a late one.
                cost = sum(_COST_OF_A_CHANGE + index for index in (other[0], *set(other[1:])) if index)
                heapq.heappush(queue, (tuple(-part for part in progress), cost, other))
    # A change that was made on the way may not have been needed.
    for slot in range(len(counts)):
        plainer = ((*best[:slot], index, *best[slot + 1 :]) for index in range(best[slot]))
        best = next((one for one in plainer if _progress(run(one)) >= _progress(run(best))), best)
    return run(best)


def _neighbours(
    choice: tuple[int, ...], counts: Sequence[int], values: Sequence[list[str]]
) -> Iterator[tuple[int, ...]]:
    """Yield the choices that differ in one slot, or in one argument together with the like ones that follow it."""
    for slot, count in enumerate(counts):
        later = range(slot, len(choice)) if slot else ()
        alike = [
            n
            for n in later
            if choice[n] == choice[slot] and values[n - 1][:2] == values[slot - 1][:2] and counts[n] == count
        ]
        for index in range(count):
            yield (*choice[:slot], index, *choice[slot + 1 :])
            if len(alike) > 1:
                yield tuple(index if n in alike else old for n, old in enumerate(choice))


def _progress(one: Attempt) -> tuple[int, ...]:
    # Once a call runs to its end, more lines are only another branch.
    return (one.stage, *(one.lines if one.error else (0, 0)))


def _derivative_ending(target: Any, call: FoundCall) -> Ending:
    """Return how the check of the derivative ends for a call."""
    keywords = {name: evaluate([text])[0] for name, text in call.keywords}
    given = GivenCall.of("verify", target, evaluate(call.arguments), keywords)
    outcomes: dict[str, Outcome | None] = {}
    trials = [trial for trial in TRIALS if trial.checks_derivative]

    def run() -> None:
        case = given.case(reference=reference_of(target))
        with replayer_of(case, lambda cost: watchdog.allow(_TRIAL_SECONDS)) as replayer:
            run_trials(replayer, trials, set(), outcomes.__setitem__)

    attempt(run)
    endings = [outcome.ending for outcome in outcomes.values() if outcome and outcome is not INAPPLICABLE]
    return max(endings, key=lambda ending: ending.value, default=Ending.UNCHECKED)
