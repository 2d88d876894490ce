"""These checks explain exceptions that come from a method's signature, or from a missing method."""

from difflib import get_close_matches
from itertools import pairwise

from autograd_lint.evidence import bytecode, locations
from autograd_lint.evidence.bytecode import Op
from autograd_lint.evidence.diagnosis import finding, worded
from autograd_lint.evidence.method import MethodCode
from autograd_lint.evidence.tracebacks import TracebackEntry
from autograd_lint.findings import Finding, Location
from autograd_lint.rules import wording
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.function import FunctionInfo
from autograd_lint.runtime.checks.raised import MethodError
from autograd_lint.runtime.checks.registry import DERIVATIVES, error_in
from autograd_lint.runtime.checks.saved_errors import TUPLE_FOR_TENSOR, WRONG_LENGTH
from autograd_lint.text import plural
from autograd_lint.torch_compat import functions
from autograd_lint.torch_compat.frames import TorchLocal
from autograd_lint.torch_compat.functions import Origin

_CTX_NAMES = frozenset({"self", "_", "context", "c", "cls", "state"})


def _first_is_ctx(forward: MethodCode) -> bool:
    """Guess from its name whether forward's first parameter is meant to be ctx."""
    bound = forward.skipped - (forward.ctx_index is not None)
    first = forward.code.co_varnames[: forward.code.co_argcount][bound : bound + 1]
    return bool(first) and ("ctx" in first[0].lower() or first[0] in _CTX_NAMES)


def _takes(method: MethodCode, noun: str) -> str:
    most = len(method.parameters)
    return wording.capacity(max(most - method.defaults, 0), None if method.rest else most, noun)


def ctx_beside_setup(function: FunctionInfo, called: list[Location]) -> Finding | None:
    forward = function.forward
    if not function.has_setup or not _first_is_ctx(forward):
        return None
    places = [*locations.definition(forward), *locations.definition(function.setup, "setup_context"), *called]
    return worded(wording.ctx_beside_setup(forward.title, forward.parameters[0]), places)


def argument_count(function: FunctionInfo, count: int | None, called: list[Location]) -> Finding:
    forward = function.forward
    given = "another number of arguments" if count is None else plural(count, "argument")
    absent = () if count is None else forward.parameters[count : len(forward.parameters) - forward.defaults]
    words = wording.argument_count(function.name, given, _takes(forward, "argument"), absent)
    return worded(words, [*called, *locations.definition(forward, "the parameters")])


def keyword_only(function: FunctionInfo, called: list[Location]) -> Finding | None:
    code = function.forward.code
    if not code.co_kwonlyargcount:
        return None
    name = code.co_varnames[code.co_argcount]
    words = wording.keyword_only_beside_setup(function.forward.title, name)
    if not function.has_setup:
        words = wording.refused_keyword(function.name, name, "apply cannot pass on a keyword-only one", words.help)
    return worded(words, [*locations.definition(function.forward), *called])


@error_in(["forward"], "AGL302", "AGL305", "AGL307")
def forward_parameters(raised: MethodError) -> Finding | None:
    call, function, forward = raised.call, raised.call.function, raised.method
    if function.is_operator:
        return None
    unbindable, failure = raised.unbindable(forward), raised.failure
    confused = failure is not None and forward.parameters and raised.says("has no attribute", AttributeError)
    misread = unbindable or (confused and failure and failure.mentions(forward.parameters[0]))
    if misread and (found := ctx_beside_setup(function, call.called())):
        return found
    if forward.parameters[:1] == ("ctx",) and not function.has_setup and (unbindable or confused):
        return call.finding(_self_and_ctx(forward), *locations.definition(forward))
    count = len(call.layout.inputs) if call.layout else len(raised.given)
    fits_without = unbindable and count == len(forward.parameters) + 1
    ctx_as_input = fits_without or (failure and raised.says(type(raised.ctx).__name__))
    if ctx_as_input and not function.has_setup and _takes_no_ctx(forward):
        words = wording.no_ctx(forward.title, forward.ctx_name)
        if near := _misspelt(functions.class_of(raised.ctx), "setup_context"):
            words = words._replace(help=f"rename `{near}` to `setup_context`")
        return call.finding(words, *locations.definition(forward))
    if unbindable and raised.says("keyword-only"):
        return keyword_only(function, call.called())
    if unbindable:
        return argument_count(function, count, call.called())
    if raised.says("must implement the forward function", NotImplementedError) and not forward.defined:
        places = [*call.called(), *locations.definition(function.backward)]
        return finding("AGL302", f"{function.name} has no forward", places, "define `forward`, and check its spelling")
    return None


def _self_and_ctx(method: MethodCode) -> Wording:
    return wording.self_and_ctx(
        method.title, method.ctx_name, is_static=bool(locations.decorator(method, "staticmethod"))
    )


def _misspelt(cls: type, name: str) -> str | None:
    """Return a member of the class that was probably meant to have this name."""
    own = [key for base in cls.__mro__ if not base.__module__.startswith("torch.") for key in vars(base)]
    near = get_close_matches(name, own, cutoff=0.7)
    return next((key for key in near if key not in ("forward", "_backward_cls", "vjp")), None)


def _takes_no_ctx(forward: MethodCode) -> bool:
    """Return whether its first parameter is neither named nor treated as a ctx."""
    treated = any(
        instruction[:2] == (Op.LOAD, forward.ctx_name)
        and (following.kind == Op.STORE_ATTR or following.value in ("save_for_backward", "needs_input_grad"))
        for instruction, following in pairwise(bytecode.instructions(forward.code))
    )
    return bool(forward.code.co_argcount) and not _first_is_ctx(forward) and not treated


# An operator's forward is torch's, and calls setup_context itself.
@error_in(["setup", "forward"], "AGL303")
def setup_parameters(raised: MethodError) -> Finding | None:
    call, function, setup = raised.call, raised.call.function, raised.call.function.setup
    if raised.method is not setup and not function.is_operator:
        return None
    if raised.unbindable(setup):
        passed = ["ctx", "inputs", "output"]
        if function.is_operator and raised.torch_local(TorchLocal.HAS_KEYWORD_ONLY_ARGUMENTS):
            passed.insert(2, "keyword_only_inputs")
        names = setup.code.co_varnames[: setup.code.co_argcount]
        words = wording.setup_parameters(setup.title, names, passed, by_name=function.is_operator)
        advice = f"write `def {setup.code.co_name}({', '.join(passed)})`"
        return call.finding(words._replace(help=advice), *locations.definition(setup))
    failure = raised.within(setup.code)
    if failure is None or failure != raised.deepest or not setup.parameters:
        return None
    return _outputs_misread(raised, failure) or _inputs_misread(raised, failure)


def _inputs_misread(raised: MethodError, failure: TracebackEntry) -> Finding | None:
    function, setup = raised.call.function, raised.call.function.setup
    inputs = failure.frame.f_locals.get("inputs" if function.is_operator else setup.parameters[0])
    names = [named for named in failure.values() if named.value is inputs]
    if not names or not isinstance(inputs, tuple):
        return None
    if raised.says(f"{WRONG_LENGTH}|tuple index out of range", (ValueError, IndexError)):
        problem, binding = f"expects another length of `{names[0].name}`", []
    elif raised.says(TUPLE_FOR_TENSOR) and not names[0].indexed:
        problem, binding = f"uses `{names[0].name}` as a tensor", locations.bound(setup, names[0].name)
    else:
        return None
    words = wording.inputs_misread(setup.title, problem, [function.parameter(index) for index in range(len(inputs))])
    places = [*binding, *locations.at(failure.site, "used here"), *locations.definition(function.forward, "the inputs")]
    return raised.call.finding(words, *places)


def _outputs_misread(raised: MethodError, failure: TracebackEntry) -> Finding | None:
    setup, forward = raised.call.function.setup, raised.call.function.forward
    for name, value, indexed in failure.values():
        if name != setup.parameters[-1] or not isinstance(value, tuple):
            continue
        wrong_length = raised.says(WRONG_LENGTH, ValueError) and bytecode.subscripted(failure.site) == (name,)
        if wrong_length or (not indexed and raised.says(TUPLE_FOR_TENSOR)):
            problem = f"expects another length of `{name}`" if wrong_length else f"uses `{name}` as a tensor"
            words = wording.outputs_misread(setup.title, problem, plural(len(value), "output"))
            return raised.call.finding(
                words, *locations.at(failure.site), *locations.returns(forward, "the outputs")[:1]
            )
    return None


@error_in(DERIVATIVES, "AGL301")
def gradient_parameters(raised: MethodError) -> Finding | None:
    call, method, function = raised.call, raised.method, raised.call.function
    if not raised.unbindable(method):
        return None
    if match := raised.says(r"required keyword-only arguments?: '(\w+)'"):
        message = f"{method.title} requires `{match[1]}` by keyword, but torch passes every argument by position"
        advice = f"move `{match[1]}` before the `*`, or give it a default"
        return call.finding(Wording("AGL301", message, advice), *locations.definition(method))
    if method is function.jvp:
        count = len(call.layout.inputs) if call.layout else len(raised.given)
        words = wording.tangent_parameters(method.title, _takes(method, "tangent"), count)
        return call.finding(words, *locations.definition(method), *locations.definition(function.forward, "the inputs"))
    if functions.is_boxed(functions.class_of(raised.ctx)):
        words = wording.boxed_parameters(method.title, _takes(method, "gradient"))
        return call.finding(words, *locations.definition(method))
    count = len(call.layout.outputs) if call.layout else len(raised.given) - (function.origin is Origin.VMAPPED)
    words = wording.gradient_parameters(method.title, _takes(method, "gradient"), f"returned {plural(count, 'output')}")
    if len(method.parameters) == count - 1 and not _first_is_ctx(method):
        words = words._replace(help="add `ctx` as the first parameter")
    elif method.parameters[:1] == ("ctx",):
        words = words._replace(help=_self_and_ctx(method).help)
    return call.finding(words, *locations.definition(method), *locations.returns(function.forward, "the outputs")[:2])


@error_in(DERIVATIVES, "AGL304")
def missing_method(raised: MethodError) -> Finding | None:
    call, function, cls = raised.call, raised.call.function, functions.class_of(raised.ctx)
    if raised.failure and raised.method.defined:
        return None
    if raised.says("Implementing both 'backward' and 'vjp'"):
        places = [*locations.class_member(cls, "vjp"), *locations.definition(function.backward, "backward")]
        return call.finding(wording.backward_and_vjp(function.name), *places)
    if raised.says("no autograd formula was registered"):
        message = f"a gradient is needed through {function.name}, which has no backward"
        words = Wording("AGL304", message, "give it one with `register_autograd`")
        return call.finding(words, *locations.definition(function.forward))
    if not (match := raised.says(r"must implement (?:either )?the (backward|jvp)", NotImplementedError)):
        return None
    name, needed = match[1], "a gradient" if match[1] == "backward" else "a tangent"
    words = Wording("AGL304", f"{needed} is needed through {function.name}, which has no {name}", f"define `{name}`")
    if near := _misspelt(cls, name):
        words, places = wording.misspelt_method(function.name, name, near), locations.class_member(cls, near)
    elif name == "backward" and function.backward.code.co_name == "vjp":
        words = words._replace(help="rename `vjp` to `backward`: torch.func knows no other name")
        places = locations.definition(function.backward)
    elif places := locations.in_class(function.forward, name):
        words = wording.indented_method(function.name, name)
    places += [*locations.class_line(function.forward, "the class"), *locations.definition(function.forward, "forward")]
    return call.finding(words, *places)
