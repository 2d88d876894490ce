"""Word an invalid access, for the debug mode and the trials alike."""

from typing import NamedTuple

from autograd_lint.findings import Location
from autograd_lint.interpreter.trace import AccessKind, MemoryAccess, OffsetOverflow, OutOfBounds
from autograd_lint.text import plural


class KernelDiagnosis(NamedTuple):
    """The parts of a finding about a line of a kernel."""

    code: str
    text: str
    help: str
    spots: tuple[Location, ...]


def program_of(access: MemoryAccess) -> str:
    """Return the program that made an access, such as `program 3` or `program (0, 2)`."""
    return f"program {access.program[0] if len(access.program) == 1 else access.program}"


def launched_at(access: MemoryAccess) -> Location:
    """Return the line that launched the kernel which made an access."""
    return Location(*access.launch.where, f"`{access.launch.kernel}` is launched here")


def made_at(access: MemoryAccess, note: str = "") -> tuple[Location, ...]:
    """Return the line of an access, and the kernel's own line if that is in a helper, which many lines may call."""
    line = Location(*access.where, note)
    if access.called_at is None:
        return (line,)
    return line, Location(*access.called_at, f"called from here in `{access.launch.kernel}`")


def diagnose(invalid: OutOfBounds | OffsetOverflow) -> KernelDiagnosis:
    """Return what to report for an access."""
    access = invalid.access
    who, argument = f"{program_of(access)} of `{access.launch.kernel}`", access.argument
    tensor = f"`{argument.name}`, of shape {list(argument.shape)}"
    if isinstance(invalid, OffsetOverflow):
        return KernelDiagnosis(
            "AGL612",
            f"{who} needs element {invalid.element:,} of {tensor}, but computes the offset in 32 bits, where it wraps",
            "widen an operand before it is multiplied or added, as in `tl.program_id(0).to(tl.int64) * stride`",
            (
                Location(*invalid.wrapped_at, "it wraps here"),
                *made_at(access, "the address is used here"),
                launched_at(access),
            ),
        )
    side = "past the end" if invalid.excess > 0 else "before the start"
    distance = f"{plural(abs(invalid.excess), 'element')} {side} of its storage"
    if access.kind is AccessKind.LOAD:
        advice = "mask the load; `tl.where` afterwards hides the value, but a GPU can still fault on the address"
    else:
        advice = "mask it, or correct the offset or the grid; on a GPU it overwrites another tensor"
    text = f"{who} {access.kind.value} element {invalid.element:,} of {tensor}: {distance}"
    return KernelDiagnosis("AGL609", text, advice, (*made_at(access), launched_at(access)))
