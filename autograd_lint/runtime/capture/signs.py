"""Facts that ordinary calls lack, so that a check which needs one costs those calls nothing."""

from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Sign(Generic[T]):
    """A field of a call, or of one of its moments, that is false until it is set. Setting it makes the call notable."""

    def __init__(self, default: T) -> None:
        assert not default
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, holder: object, owner: type) -> T:
        value: T = getattr(holder, "__dict__", {}).get(self._name, self._default)
        return value

    def __set__(self, holder: Any, value: T) -> None:
        vars(holder)[self._name] = value
        getattr(holder, "call", holder).is_notable = True
