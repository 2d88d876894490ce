"""What observers are told of. A moment lasts no longer than its step of torch's, and so may hold tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from torch import Tensor

from autograd_lint.evidence.bytecode import Site
from autograd_lint.runtime.capture.call import Call
from autograd_lint.runtime.capture.function import FunctionInfo
from autograd_lint.tensors.holds import Hold
from autograd_lint.tensors.predicates import is_inexact


class Moment:
    pass


class Observer:
    """It is called unseen by dynamo and `__torch_function__`, on any thread. If it crashes, the program goes on."""

    def before(self, moment: Moment) -> None:
        """Of a Forward, Backward, Jvp or Pass. `after` or `raised` follows."""

    def after(self, moment: Moment) -> Exception | None:
        """It returns an exception only to raise it where torch is about to raise its own."""
        return None

    def raised(self, moment: Moment, error: BaseException) -> Exception | None:
        """It returns the exception to raise in place of this one, if any."""
        return None


@dataclass
class InCall(Moment):
    call: Call
    ctx: Any


class Held(NamedTuple):
    """A tensor inside an argument, as it was before forward."""

    position: int
    path: str
    identity: int
    trainable: bool


@dataclass
class Forward(InCall):
    """forward, and then setup_context if there is one."""

    cls: Any
    args: tuple[Any, ...]
    grad_mode: bool
    # From before forward, for a call with gradients on that is not quiet.
    versions: Sequence[int | None] = ()
    held: Sequence[Held] = ()
    in_setup: bool = False
    output: Any = None
    # The tensors on ctx afterwards, by path.
    kept: dict[str, Tensor] = field(default_factory=dict)

    @property
    def outputs(self) -> tuple[Any, ...]:
        return self.output if isinstance(self.output, tuple) else (self.output,)

    @property
    def differentiable(self) -> list[Tensor]:
        """The outputs that are about to be given a grad_fn."""
        constant = set(map(id, self.ctx.non_differentiable or ()))
        return [output for output in self.outputs if is_inexact(output) and id(output) not in constant]


@dataclass
class Derivative(InCall):
    # The gradients or tangents. For a boxed backward, which frees them as it goes, holds on them.
    given: Sequence[Any]
    boxed: bool = False
    # From before the method: of each, its version, and whether it had a history (None for no tensor).
    versions: Sequence[int | None] = ()
    histories: Sequence[bool | None] = ()
    # The saved tensors that it has read, by position, and those that were on ctx, by path.
    lent: list[tuple[int | str, Hold]] = field(default_factory=list)
    reads: list[Site] = field(default_factory=list)
    # The method's own, if it has read saved_tensors. It holds only what the method has not let go of.
    frame: FrameType | None = None
    result: Any = None
    # The entries of the result, without torch.library's own.
    results: tuple[Any, ...] = ()

    @property
    def grads(self) -> Sequence[Any]:
        """Of a boxed backward, those that are still alive."""
        return [None if hold is None else hold.get() for hold in self.given] if self.boxed else self.given


class Jvp(Derivative):
    pass


@dataclass
class Backward(Derivative):
    # The entry for each input that requires a gradient. Empty if torch is about to reject the number or the types.
    wanted: dict[int, Tensor | None] = field(default_factory=dict)


@dataclass
class Pass(Moment):
    """One run of the engine."""

    roots: Sequence[Any]
    keeps_graph: bool
    creates_graph: bool
    # Empty: every leaf.
    targets: Sequence[Any]
    # `backward` adds to `.grad`; `autograd.grad` returns.
    accumulates: bool
    site: Site | None
    result: Any = None
    # What checks saw beforehand.
    notes: dict[str, Any] = field(default_factory=dict)


@dataclass
class FirstSight(Moment):
    """A Function is met for the first time, or has changed."""

    cls: Any
    function: FunctionInfo


@dataclass
class Gradcheck(Moment):
    """A run of torch's own."""

    inputs: Any
    step: float
    site: Site | None


@dataclass
class Construction(Moment):
    """`_make_subclass` or `_make_wrapper_subclass` has made a tensor, with gradients on."""

    constructor: str
    made: Any
    arguments: Sequence[Any]
    frame: FrameType
