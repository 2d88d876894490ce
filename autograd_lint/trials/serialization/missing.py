"""The placeholder for an object that did not reach the worker process."""

from typing import Any, NoReturn

from autograd_lint.trials.sandbox.audit import refuse

_OPERATIONS = (
    "call bool len iter next contains getitem setitem delitem enter exit index int float fspath neg lt le gt ge eq "
    "add radd iadd sub rsub mul rmul truediv rtruediv matmul rmatmul pow"
)
# Why each object that has been loaded so far is missing.
reasons: list[str] = []
# The statements at the top level of the user's modules that raised, and how.
skipped_statements: list[str] = []


class Missing:
    """An object that could not be stored or built again. Any use of it ends the replay, with the reason."""

    __slots__ = ("_reason",)
    _reason: str

    def __init__(self, reason: str) -> None:
        object.__setattr__(self, "_reason", reason)
        reasons.append(reason)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self.refuse_use()

    def __reduce__(self) -> tuple[Any, ...]:
        return Missing, (self._reason,)

    def __hash__(self) -> int:
        return id(self)

    def refuse_use(self, *args: object, **kwargs: object) -> NoReturn:
        refuse(self._reason)


for _name in ("setattr", *_OPERATIONS.split()):
    setattr(Missing, f"__{_name}__", Missing.refuse_use)


def describe(error: BaseException) -> str:
    """Return an exception on one line."""
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.200}"
