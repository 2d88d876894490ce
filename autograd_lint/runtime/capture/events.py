"""This module defines the events that observers receive.

An event lasts no longer than the step of torch's that it describes, and so may hold tensors. An observer must not keep
one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType, MappingProxyType
from typing import Any, NamedTuple

from torch import Tensor

from autograd_lint.evidence.bytecode import CodeSite
from autograd_lint.evidence.method import MethodCode
from autograd_lint.evidence.paths import users_site
from autograd_lint.findings import Location
from autograd_lint.runtime.capture.call import Call
from autograd_lint.runtime.capture.function import FunctionInfo
from autograd_lint.tensors.predicates import is_inexact, is_tensor
from autograd_lint.tensors.weak_refs import WeakTensorRef
from autograd_lint.torch_compat.functions import class_of, marked_non_differentiable


class HookEvent:
    """The base class of the events that observers receive."""


class Observer:
    """The interface through which the checker and the verifier receive events.

    Its methods run on any thread, unseen by dynamo and `__torch_function__`. If one crashes, the program goes on.
    """

    def before(self, event: HookEvent) -> None:
        """Receive a forward, a backward, a jvp or a backward pass that is about to run. `after` or `raised` follows."""

    def after(self, event: HookEvent) -> Exception | None:
        """Receive a finished step. After a forward, it may return an exception to raise in place of torch's own."""
        return None

    def raised(self, event: HookEvent, error: BaseException) -> Exception | None:
        """Receive a step that has raised, and return the exception to raise in place of that one, if any."""
        return None


class ContainedTensor(NamedTuple):
    """A tensor inside an argument, as it was before forward."""

    position: int
    path: str
    identity: int
    trainable: bool


class CallEvent(HookEvent):
    """The base class of the events in which one method of a Function runs. `given` holds the method's arguments."""

    # The defaults live on the class, since most calls leave them as they are.

    # The version of each argument or incoming gradient beforehand, and the positions of those that were then edited.
    versions: Sequence[int | None] = ()
    edited: Sequence[int] = ()

    def __init__(self, call: Call, ctx: Any, given: Sequence[Any]) -> None:
        self.call = call
        self.ctx = ctx
        self.given = given


class ForwardEvent(CallEvent):
    """forward runs, and then setup_context if there is one. `given` holds the arguments of apply."""

    # Whether the caller has gradients on.
    grad_mode = False
    # Whether an argument, or an output, is something that may hold tensors.
    takes_objects = False
    returns_objects = False
    held: Sequence[ContainedTensor] = ()
    in_setup = False
    # Whether forward has filled torch's own fields of ctx with anything but saved tensors.
    fills_more = False
    output: Any = None
    outputs: tuple[Any, ...] = ()
    # The tensors on ctx afterwards, by path.
    kept: Mapping[str, Tensor] = MappingProxyType({})

    @property
    def cls(self) -> Any:
        return class_of(self.ctx)

    @property
    def args(self) -> tuple[Any, ...]:
        return tuple(self.given)

    @property
    def differentiable(self) -> list[Tensor]:
        """Return the outputs that are about to be given a grad_fn."""
        constant = set(map(id, marked_non_differentiable(self.ctx) or ()))
        return [output for output in self.outputs if is_inexact(output) and id(output) not in constant]


class DerivativeEvent(CallEvent):
    """The base class of the events of backward and jvp. `given` holds the grad_outputs or the tangents.

    A boxed backward frees its gradients as it goes, so for that one `given` holds weak references.
    """

    # Of a boxed one: whether each gradient had a history.
    boxed: Sequence[bool | None] | None = None
    # The saved tensors that it has read, by position, and those that were on ctx, by path.
    saved_refs: Sequence[tuple[int | str, WeakTensorRef]] = ()
    reads: tuple[CodeSite, ...] = ()
    # The method's own, if it has read saved_tensors. It holds only what the method has not let go of.
    frame: FrameType | None = None
    result: Any = None
    # The entries of the result, without torch.library's own.
    results: tuple[Any, ...] = ()

    @property
    def grads(self) -> Sequence[Any]:
        """Return the grad_outputs or tangents. Those that a boxed backward has freed are None."""
        return (
            self.given
            if self.boxed is None
            else [None if reference is None else reference.get() for reference in self.given]
        )

    @property
    def histories(self) -> Sequence[bool | None]:
        """Return whether each gradient requires grad, with None for what is no tensor."""
        return self.boxed or [grad.requires_grad if is_tensor(grad) else None for grad in self.given]


class JvpEvent(DerivativeEvent):
    """jvp runs."""


class BackwardEvent(DerivativeEvent):
    """backward runs."""

    has_edited_saved = False
    # Whether it ran with gradients on.
    grad_mode = False
    # The entry for each input that requires a gradient. Empty if torch is about to reject the number or the types.
    wanted: Mapping[int, Tensor | None] = MappingProxyType({})
    # Those of them that are None, and those of integers.
    absent: tuple[int, ...] = ()
    integral: tuple[int, ...] = ()


def _argument(position: int, name: str) -> Any:
    return property(lambda run: (run._args[position] if position < len(run._args) else run._kwargs.get(name)) or ())


class BackwardPass(HookEvent):
    """The autograd engine runs once, for `backward()` or `autograd.grad()`."""

    result: Any = None
    # What a check saw beforehand.
    notes: Any = None
    # To be called as if by the program, outside the guard.
    afterwards: Callable[[], None] | None = None

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], caller: FrameType) -> None:
        self._args, self._kwargs, self.caller = args, kwargs, caller

    roots = _argument(0, "tensors")
    keeps_graph = _argument(2, "keep_graph")
    creates_graph = _argument(3, "create_graph")
    # Empty: every leaf.
    targets = _argument(4, "inputs")
    # `backward` adds to `.grad`; `autograd.grad` returns.
    accumulates = _argument(6, "accumulate_grad")

    @property
    def site(self) -> CodeSite | None:
        return users_site(self.caller)


@dataclass
class FunctionSeen(HookEvent):
    """A Function is met for the first time, or has changed."""

    cls: Any
    function: FunctionInfo


@dataclass
class CallerSeen(HookEvent):
    """A file is about to call apply for the first time."""

    path: str


@dataclass
class GradcheckRun(HookEvent):
    """torch's own gradcheck or gradgradcheck runs."""

    inputs: Any
    step: float
    site: CodeSite | None


@dataclass
class SubclassConstructed(HookEvent):
    """`_make_subclass` or `_make_wrapper_subclass` has made a tensor, with gradients on."""

    constructor: str
    made: Any
    arguments: Sequence[Any]
    frame: FrameType


@dataclass
class FunctionInlined(HookEvent):
    """torch.compile has put a call of apply into a graph."""

    cls: Any
    function: FunctionInfo
    place: Location
    # The methods that a transform would have called.
    bypassed: Sequence[str]


@dataclass
class HookRegistered(HookEvent):
    """A line of the user's is adding a hook to a tensor or a node."""

    hooks: dict[int, Any]
    # Its key among them.
    number: int
    place: Location
    caller: FrameType
    # How many passes have begun.
    step: int
    # It is None for a hook on a node.
    tensor: Any
    hook: Any
    is_post_accumulate: bool


@dataclass
class KernelLaunched(HookEvent):
    """A Triton kernel has been launched with gradients on."""

    kernel: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    caller: FrameType


@dataclass
class TensorPacked(HookEvent):
    """A pack hook of the user's has returned."""

    pack: MethodCode
    # Where its `saved_tensors_hooks` were entered.
    entered: CodeSite | None
    tensor: Tensor
    result: Any
    caller: FrameType
    # If a check sets this, it is kept beside the result, and is told of when that is unpacked.
    note: Any = None


@dataclass
class TensorUnpacked(HookEvent):
    """An unpack hook of the user's has returned. `note` is what a check attached when the tensor was packed."""

    pack: MethodCode
    unpack: MethodCode
    note: Any
    tensor: Any
