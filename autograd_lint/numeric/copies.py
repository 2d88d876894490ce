"""The tensors that one run gets in place of the user's: other values, but the same type and Python attributes."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from autograd_lint.numeric.values import Form, Unchecked, disguised, dispatches, is_inexact, is_tensor, plain


class Copies:
    """A tensor that is passed twice stays one tensor."""

    def __init__(self, *, promote: bool) -> None:
        self._promote = promote
        # By the id of the original.
        self.made: dict[int, Tensor] = {}
        self._attributes: list[tuple[str, Tensor, Tensor]] = []

    def stand_in(self, original: Tensor, values: Tensor, trainable: bool) -> Tensor:
        """Gives the leaf to differentiate for. What is passed is its clone where possible, to allow edits in place."""
        if original.layout is torch.strided and not dispatches(original) and type(original) is not Parameter:
            self._keep(original, disguised(values.requires_grad_(trainable).clone(), original))
            return values
        return self._keep(original, disguised(values, original)).requires_grad_(trainable)

    def of(self, value: Any) -> Any:
        """What to pass for any part of an argument."""
        if is_tensor(value) and id(value) not in self.made:
            if is_inexact(value):
                twin = disguised(plain(value).to(Form(value, promote=self._promote).dtype, copy=True), value)
            else:
                twin = value.clone()
            self._keep(value, twin).requires_grad_(value.requires_grad)
        return self.made.get(id(value), value)

    def refuse_written_attributes(self) -> None:
        for name, original, twin in self._attributes:
            if not (original.is_meta or torch.allclose(original, twin, rtol=0, atol=0, equal_nan=True)):
                raise Unchecked(f"it writes to `.{name}` of an argument, and a gradient that goes there is not seen")

    def _keep(self, original: Tensor, twin: Tensor) -> Tensor:
        if type(original) is Parameter:
            twin = Parameter(twin, requires_grad=False)
        # A wrapper subclass keeps its values in attributes, so `disguised` has dealt with those.
        if not dispatches(original):
            vars(twin).update({name: self._attribute(name, value) for name, value in vars(original).items()})
        self.made[id(original)] = twin
        return twin

    def _attribute(self, name: str, value: object) -> object:
        """A fused kernel may add to one such as `weight.main_grad` without torch's knowledge."""
        if type(value) is not Tensor or value.layout is not torch.strided or value.requires_grad:
            return value
        self._attributes.append((name, value, twin := value.clone()))
        return twin
