"""This module words each fault that both the linter and the debug mode report.

`method` is a title such as `Scale.backward`, `function` a name such as `Scale`, and `kind` a type with its article. An
engine that knows more than the other may replace the help.
"""

from collections.abc import Sequence
from typing import NamedTuple

from autograd_lint.findings import Severity
from autograd_lint.text import listing, plural

_NESTED = "or decorate the Function with `@autograd_lint.nested`"


class Wording(NamedTuple):
    """A Wording is the code, message and advice of one fault, before it has a position."""

    code: str
    message: str
    help: str
    # Where it is not the rule's own.
    severity: Severity | None = None


def arguments_given(count: int, *, operator: bool = False, at_least: bool = False) -> str:
    receiver = "the operator takes" if operator else "apply is given"
    return f"{receiver} {'at least ' if at_least else ''}{plural(count, 'argument')}"


def capacity(least: int, most: int | None, noun: str) -> str:
    """Describe how many positional arguments a method takes."""
    if most is None:
        return f"at least {plural(least, noun)}"
    return plural(most, noun) if least == most else f"{least} to {plural(most, noun)}"


def slot_table(inputs: Sequence[str], entries: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    surplus = len(entries) - len(inputs)
    cells = [text if len(text) <= 24 else text[:21] + "..." for text in entries]
    return ("input", *inputs, *["(no input)"] * surplus), ("returns", *cells, *["(missing)"] * -surplus)


def too_few_gradients(method: str, count: int, given: str, missing: Sequence[str]) -> Wording:
    """Describe a backward that returns too few gradients.

    `given` is from `arguments_given`. `missing` is empty where it cannot be told which are.
    """
    message = f"{method} returns {plural(count, 'gradient')}, but {given}"
    if not missing:
        advice = "return one entry for each argument, in their order, with `None` where there is no gradient"
        return Wording("AGL101", message, advice)
    advice = f"return a gradient for {listing(missing)}, or `None` where none is needed"
    return Wording("AGL101", f"{message}; none is returned for {listing(missing)}", advice)


def too_many_gradients(method: str, entry: str, index: int, given: str) -> Wording:
    message = f"{method} returns {entry} in position {index + 1}, but {given}"
    return Wording("AGL102", message, "return one entry for each argument, in their order; ctx does not count")


def surplus_nones(method: str, count: int, given: str, severity: Severity) -> Wording:
    advice = "remove the surplus: torch rejects it from 2.14 on; keyword-only arguments get no entry"
    return Wording("AGL102", f"{method} returns {plural(count, 'surplus None')}, but {given}", advice, severity)


def tangent_count(method: str, count: int, outputs: int) -> Wording:
    message = f"{method} returns {plural(count, 'tangent')}, but forward returns {plural(outputs, 'output')}"
    advice = "return exactly one tangent for each output; `torch.zeros_like(...)` where it is zero"
    return Wording("AGL102" if count > outputs else "AGL101", message, advice)


def not_a_tuple(method: str, kind: str, noun: str = "gradient") -> Wording:
    return Wording("AGL103", f"{method} returns {kind}, which torch counts as one {noun}", "return a tuple")


def nested_gradient(method: str, entry: str, slot: str, advice: str) -> Wording:
    """Describe a sequence that stands in the place of one gradient. `slot` is such as "the gradient of `x`"."""
    return Wording("AGL104", f"{method} returns {entry} as {slot}", advice)


def missing_return(method: str, inputs: int | None) -> Wording:
    effect = "so its input silently gets no gradient" if inputs == 1 else "which torch rejects"
    advice = "return one gradient for each argument of apply; write `None` where there is to be none"
    return Wording("AGL105", f"{method} can end without returning a value, {effect}", advice)


def apply_returns_nothing(function: str) -> Wording:
    message = f"{function}.apply overrides torch's, and can end without returning the outputs"
    return Wording("AGL105", message, "write `return super().apply(...)`")


def non_tensor_gradient(method: str, entry: str, slot: str) -> Wording:
    return Wording("AGL106", f"{method} returns {entry} as {slot}", "return a tensor, or `None` for no gradient")


def gradient_for_non_tensor(method: str, name: str, index: int, state: str) -> Wording:
    """Describe a gradient for an input that is no tensor. `state` is such as "is a number" or "can be None"."""
    message = f"{method} returns a gradient for `{name}`, which {state}"
    return Wording("AGL107", message, f"return `None` there unless `ctx.needs_input_grad[{index}]`")


def unbound(method: str, name: str) -> Wording:
    advice = f"set `{name} = None` before the branch, and use it only where it is not None"
    return Wording("AGL109", f"{method} uses `{name}`, which has no value on some paths", advice)


def none_used(method: str, name: str, reason: str = "it is None on some paths") -> Wording:
    return Wording("AGL110", f"{method} uses `{name}`, but {reason}", f"test `{name} is not None` first")


# In a message of AGL002, these words tell a crash of the linter from one of its limits.
OUR_BUG = "this is a bug in autograd_lint"
UNMATERIALIZED = "it is None when its output is unused, since gradients are not materialized"


def saved_as_tensor(method: str, name: str, count: int | None, source: str = "ctx.saved_tensors") -> Wording:
    """Describe a use of the saved tuple as a tensor.

    `name` is bound to the tuple; empty if the tuple is used where it is read.
    """
    misuse = f"`{name}` as a tensor, but it is {source}," if name else f"{source} as a tensor, but it is"
    what = "a tuple" if count is None else f"a tuple of {plural(count, 'tensor')}"
    advice = "unpack it into one name for each saved tensor"
    if count == 1:
        advice = f"write `({name},) = {source}`" if name else f"take the tensor out: `{source}[0]`"
    return Wording("AGL201", f"{method} uses {misuse} {what}", advice)


def saved_count(method: str, demand: str, supply: str) -> Wording:
    """Describe an unpacking that fits no save. The two parts are such as "unpacks 2 values" and "forward saves 3"."""
    advice = "unpack exactly what was saved, in the same order; a saved None keeps its place"
    return Wording("AGL202", f"{method} {demand} of the saved tensors, but {supply}", advice)


def tuple_called(method: str, source: str, index: str = "") -> Wording:
    return Wording("AGL204", f"{method} calls {source}, which is a tuple and not a method", f"write `{source}{index}`")


def never_saved(method: str, filler: str, saving: str, *, on_some_paths: bool = False) -> Wording:
    """Describe a read of tensors that were never saved.

    `filler` is forward or setup_context, and `saving` the method of ctx that it should call.
    """
    message = f"{method} reads the saved tensors, but {filler} does not call {saving}"
    if on_some_paths:
        message += " on every path that leads here"
    return Wording("AGL205", message, f"call `ctx.{saving}(...)` in {filler}")


def save_assigned(function: str, saving: str) -> Wording:
    message = f"{function} assigns to `ctx.{saving}` instead of calling it, so nothing is saved"
    return Wording("AGL205", message, f"call it: `ctx.{saving}(...)`")


def saved_read_too_early(method: str) -> Wording:
    message = f"{method} reads the saved tensors, but there are none until forward has returned"
    return Wording("AGL205", message, "use the tensors themselves")


def not_a_tensor(method: str, called: str, text: str, kind: str, *, holds_tensors: bool) -> Wording:
    """Describe an argument of a method of ctx that is no tensor. `text` is the argument's source, if it is known."""
    passed = f"`{text}`, {kind}," if text else kind
    advice = "pass only tensors" if called.startswith("mark_") else "keep it as an attribute of ctx instead"
    if holds_tensors:
        advice = f"spread it with a star: `ctx.{called}(*{text or 'tensors'})`"
    return Wording("AGL206", f"{method} passes {passed} to {called}, which takes only tensors", advice)


def call_replaced(method: str, called: str) -> Wording:
    message = f"{method} calls {called} again, which discards what the earlier call gave"
    return Wording("AGL207", message, f"give all the tensors to one call of `ctx.{called}`")


def saved_read_twice(method: str, *, in_loop: bool, clears_saved: bool) -> Wording:
    cause = "since clear_saved_tensors_on_access is set" if clears_saved else "under non-reentrant checkpointing"
    message = f"{method} reads ctx.saved_tensors {'in a loop' if in_loop else 'twice'}, which raises {cause}"
    return Wording("AGL208", message, "read it once, into a local variable")


def saved_mutated(method: str, name: str) -> Wording:
    what = f"`{name}`, which forward kept," if name else "a tensor that forward kept"
    message = f"{method} edits {what} in place; a second backward fails or sees the edit"
    return Wording("AGL209", message, "compute a new tensor, as with `a * b` for `a.mul_(b)`, or edit a `.clone()`")


def attribute_unset(method: str, source: str, filler: str, nearest: str, *, on_some_paths: bool = False) -> Wording:
    """Describe a read of an attribute of ctx that was never set.

    `source` is such as `ctx.eps`, and `nearest` an attribute that may have been meant.
    """
    lack = "not set on every path that leads here" if on_some_paths else "never set"
    advice = f"did you mean `{nearest}`?" if nearest else f"set `{source}` in {filler}"
    return Wording("AGL210", f"{method} reads `{source}`, which is {lack}", advice)


def reserved_name(method: str, name: str) -> Wording:
    advice = f"choose another name, such as `ctx.my_{name}`"
    if name in ("saved_tensors", "saved_variables", "to_save"):
        advice = "call `ctx.save_for_backward(...)` to save tensors, or choose another name"
    return Wording("AGL211", f"{method} keeps its own data in `ctx.{name}`, a name that torch owns", advice)


def output_on_ctx(method: str, path: str) -> Wording:
    message = f"{method} keeps its output in `ctx.{path}`; the output holds ctx in turn, so its memory is not freed"
    return Wording("AGL212", message, "pass it to `ctx.save_for_backward`, or keep its `.detach()`")


def flag_count(method: str, demand: str, count: int) -> Wording:
    message = f"{method} {demand} of needs_input_grad, but {arguments_given(count)}"
    return Wording("AGL215", message, "there is one flag for each argument, tensor or not, from 0 and without ctx")


def gradient_parameters(method: str, takes: str, outputs: str) -> Wording:
    """Describe a backward whose parameters do not fit the outputs.

    `takes` is from `capacity`, and `outputs` such as "returns 2 outputs".
    """
    advice = "take one parameter for each output of forward, also for those that are not differentiable"
    return Wording("AGL301", f"{method} takes {takes}, but forward {outputs}", advice)


def tangent_parameters(method: str, takes: str, inputs: int) -> Wording:
    advice = "take one parameter for each input of forward, also for those that are no tensors"
    return Wording("AGL301", f"{method} takes {takes}, but forward has {plural(inputs, 'input')}", advice)


def boxed_parameters(method: str, takes: str) -> Wording:
    message = f"{method} takes {takes}, but boxed_grads_call passes them as one list"
    return Wording("AGL301", message, "write `def backward(ctx, grads)`, or remove boxed_grads_call")


def self_and_ctx(method: str, first: str, *, is_static: bool) -> Wording:
    advice = f"remove `{first}` from forward and backward"
    if not is_static:
        advice += ", and make them `@staticmethod`"
    return Wording("AGL302", f"{method} takes both `{first}` and `ctx`, but torch passes no instance", advice)


def ctx_beside_setup(method: str, first: str) -> Wording:
    message = f"{method} takes `{first}`, but with setup_context torch passes it only the inputs"
    return Wording("AGL302", message, f"remove `{first}` from forward, and fill ctx in setup_context")


def keyword_only_beside_setup(method: str, name: str) -> Wording:
    message = f"{method} has the keyword-only parameter `{name}`, which fails with setup_context"
    return Wording("AGL302", message, f"make `{name}` a positional parameter, with an entry in backward's result")


def no_ctx(method: str, first: str) -> Wording:
    message = f"{method} takes no ctx and there is no setup_context"
    if first:
        message += f", so torch passes ctx as `{first}`"
    return Wording(
        "AGL302", message, "add `ctx` as the first parameter, or define `setup_context(ctx, inputs, output)`"
    )


def setup_parameters(method: str, names: Sequence[str], passed: Sequence[str], *, by_name: bool) -> Wording:
    message = f"{method} takes ({', '.join(names)}), but torch passes ({', '.join(passed)})"
    return Wording("AGL303", f"{message} by name" if by_name else message, f"give it just those {len(passed)}")


def inputs_misread(method: str, problem: str, names: Sequence[str]) -> Wording:
    """Describe a setup_context that misreads its inputs.

    `problem` is such as "uses `x` as a tensor". `names` are forward's parameters, if their number is fixed.
    """
    if not names:
        return Wording("AGL303", f"{method} {problem}, but its inputs are a tuple", "unpack one value for each input")
    targets = ", ".join(names) if len(names) > 1 else f"({names[0]},)"
    message = f"{method} {problem}, but its inputs are a tuple of {len(names)}, defaults included"
    return Wording("AGL303", message, f"write `{targets} = inputs`")


def outputs_misread(method: str, problem: str, size: str) -> Wording:
    message = f"{method} {problem}, but forward returns a tuple of {size}"
    return Wording("AGL303", message, "unpack one value for each output")


def returned_input_saved(method: str, name: str) -> Wording:
    message = (
        f"{method} saves {f'`{name}`' if name else 'an input'}, which forward returns unchanged; torch rejects that"
    )
    return Wording("AGL303", message, f"return a view from forward, as in `{name or 'x'}.view_as({name or 'x'})`")


def backward_and_vjp(function: str) -> Wording:
    return Wording("AGL304", f"{function} defines both backward and vjp, which torch rejects", "keep one of them")


def misspelt_method(function: str, wanted: str, found: str) -> Wording:
    message = f"{function} has no {wanted}; `{found}` is never called by torch"
    return Wording("AGL304", message, f"rename `{found}` to `{wanted}`")


def indented_method(function: str, wanted: str) -> Wording:
    message = f"{function} has no {wanted}: this one is indented inside another method"
    return Wording("AGL304", message, "indent it like forward")


def argument_count(function: str, given: str, takes: str, missing: Sequence[str]) -> Wording:
    """Describe a call of apply with the wrong number of arguments.

    `given` is such as "3 arguments", and `takes` is from `capacity`.
    """
    advice = "remove the surplus, or add it to forward and to backward's result"
    if missing:
        advice = f"pass {listing(missing)} too"
    return Wording("AGL305", f"{function}.apply is given {given}, but forward takes {takes}", advice)


def refused_keyword(function: str, keyword: str, reason: str, advice: str) -> Wording:
    what = f"`{keyword}`" if keyword else "an argument"
    return Wording("AGL307", f"{function}.apply is given {what} by keyword, but {reason}", advice)


def instance_called(function: str) -> Wording:
    advice = f"write `{function}.apply(...)`, and pass what the constructor took as arguments"
    return Wording("AGL308", f"An instance of {function} is called, but a Function is used through its class", advice)


def instance_as_result(function: str) -> Wording:
    message = f"`{function}(...)` makes an instance of the Function, and never runs forward"
    return Wording("AGL308", message, f"write `{function}.apply(...)`")


def amp_misplaced(method: str, wrong: str, right: str) -> Wording:
    return Wording("AGL311", f"{method} has `{wrong}`, which belongs on the other method", f"use `{right}` here")


def amp_without_device(decorator: str) -> Wording:
    message = f"torch.amp.{decorator} is used without the device type that it requires"
    return Wording("AGL311", message, f'write `{decorator}(device_type="cuda")`')


def amp_beside_setup(function: str, decorator: str) -> Wording:
    message = f"{function} has `{decorator}` beside setup_context, where forward has no ctx to record autocast on"
    return Wording("AGL311", message, "let forward take ctx, or cast by hand and drop both decorators")


def amp_unpaired(method: str) -> Wording:
    message = f"{method} has `custom_bwd`, but forward has no `custom_fwd` to record the autocast state"
    return Wording("AGL311", message, "decorate forward with `torch.amp.custom_fwd(device_type=...)`")


def container_input(function: str, name: str, kind: str, held: Sequence[str] = ()) -> Wording:
    message = f"{function}.apply is given trainable tensors inside `{name}`, {kind}, where autograd does not look"
    message += f": no gradient reaches {listing(held) or 'them'}"
    return Wording("AGL401", message, f"pass each tensor as an argument of its own; {_NESTED}")


def container_output(method: str, kind: str) -> Wording:
    message = f"{method} returns tensors inside {kind}, where autograd does not look: no gradient flows through them"
    return Wording("AGL402", message, f"return every tensor at the top level of one tuple; {_NESTED}")


def not_marked_dirty(method: str, name: str) -> Wording:
    message = f"{method} edits its input `{name}` in place and returns it without mark_dirty"
    advice = f"call `ctx.mark_dirty({name})`, or edit a copy: `{name} = {name}.clone()`"
    return Wording("AGL404", f"{message}, so later uses of the caller's tensor bypass backward", advice)


def dirty_not_returned(method: str, name: str) -> Wording:
    message = f"{method} marks {f'`{name}`' if name else 'a tensor'} dirty, but forward does not return it"
    advice = "return it too, and give backward a parameter for it; a buffer that needs no gradient needs no mark"
    return Wording("AGL404", message, advice, "error")


def gradient_edited(method: str, name: str, through: str = "") -> Wording:
    alias = f" through `{through}`" if through not in ("", name) else ""
    message = f"{method} edits the incoming gradient `{name}` in place{alias}; other nodes of the graph may share it"
    return Wording("AGL405", message, f"compute a new tensor, or start with `{name} = {name}.clone()`")


def gradient_ignored(method: str, name: str) -> Wording:
    message = f"{method} returns gradients that do not depend on `{name}`, so whatever scales the output is lost"
    return Wording("AGL406", message, f"multiply each returned gradient by `{name}`")


def no_inner_graph(method: str, text: str) -> Wording:
    message = f"{method} differentiates {f'`{text}`' if text else 'a result'}, which was computed with gradients off"
    advice = "compute it under `with torch.enable_grad():`, from inputs made by `.detach().requires_grad_()`"
    return Wording("AGL409", message, advice)


def frozen_inner_input(method: str, text: str) -> Wording:
    message = f"{method} asks for the gradient of {f'`{text}`' if text else 'a tensor'}, which does not require one"
    advice = "call `.requires_grad_()` on it before it is used; leave out a frozen parameter, and return None for it"
    return Wording("AGL409", message, advice)


def history_cut(cls: str, *, is_wrapper: bool) -> Wording:
    message = f"`{cls}(...)` makes a new leaf from a tensor that has a history, so nothing before it gets a gradient"
    way = f"build it with `autograd_lint.wrap({cls}, tensor)`" if is_wrapper else "use `tensor.as_subclass(cls)`"
    return Wording("AGL503", message, f"{way}, which keeps the history; detach the tensor first if a new leaf is meant")


def output_count(function: str, count: int, misuse: str) -> Wording:
    """Describe a caller that misreads the outputs of apply. `misuse` is such as "unpacks 3 values"."""
    message = f"{function}.apply returns a tuple of {plural(count, 'output')}, but its caller {misuse}"
    return Wording("AGL314", message, "unpack it into one name for each output of forward")


def fake_signature(fake: str, operator: str, problem: str, parameters: Sequence[str]) -> Wording:
    advice = f"give it the operator's own parameters: ({', '.join(parameters)})"
    return Wording("AGL315", f"{fake}, the fake of {operator}, {problem}", advice)


def pack_hook_cycle(hook: str) -> Wording:
    message = f"The pack hook {hook} keeps the very tensor that it is given; a saved output then holds its own graph"
    return Wording("AGL702", f"{message}, and is freed only by a backward through it", "keep `tensor.detach()` instead")


def hook_cycle(name: str) -> Wording:
    message = f"A hook holds `{name}`, whose graph holds the hook, so neither is ever freed"
    return Wording("AGL702", message, f"let the hook use a copy made by `{name}.detach()`, or remove it after backward")


def hook_ignores_gradient(hook: str, name: str) -> Wording:
    message = f"The post-accumulate hook {hook} uses `{name}` as the gradient, but it is given the parameter itself"
    return Wording("AGL704", message, "read its `.grad`; only a hook from `register_hook` is given the gradient")
