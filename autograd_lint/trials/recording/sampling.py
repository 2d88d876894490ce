"""Choosing which calls of a Function to record."""

import random
from collections import Counter
from collections.abc import Hashable

from autograd_lint.trials.recording.signatures import CallSignature

# Of one Function, before the setting `replay-budget` scales them: the distinct calls that are all recorded, the
# further ones that are recorded for a new kind or a new extreme, and the repeats of calls that have a record.
ALL_DISTINCT, FURTHER_DISTINCT, REPEATS = 64, 128, 64
# Beyond this, distinct calls are no longer counted.
MOST_COUNTED = 20_000
# Once half of the further records are taken, an extreme must be this much beyond the last, as when a number grows
# with every step.
_GROWTH = 1.5


class Sampler:
    """Records every distinct call while there are few, and then the extremes and a random spread.

    Its choices are the same in every run, but follow no stride, which could miss one layer of a model for ever.
    """

    def __init__(self, budget: float) -> None:
        self.counts: Counter[CallSignature] = Counter()
        self._budget = budget
        self._random = random.Random(0)
        self._recorded: set[CallSignature] = set()
        self._repeats = 0
        self._layers: set[Hashable] = set()
        # By kind of call, the least and the greatest recorded value of each number.
        self._ranges: dict[Hashable, list[tuple[float, float]]] = {}

    def is_recorded(self, signature: CallSignature) -> bool:
        return signature in self._recorded

    def wants(self, signature: CallSignature, layer: Hashable = ()) -> bool:
        """Count a call, and return whether to record it. `layer` tells whose parameters it has."""
        if signature in self.counts or len(self.counts) < MOST_COUNTED:
            self.counts[signature] += 1
        count = self.counts[signature]
        is_new_layer = layer not in self._layers and len(self._layers) < REPEATS * self._budget / 2
        if is_new_layer:
            self._layers.add(layer)
        if signature in self._recorded:
            # Values matter too: a weight that starts at zero says little about its gradient.
            return self._repeats < REPEATS * self._budget and (is_new_layer or self._random.random() < 5 / count)
        if count > 1:
            return False
        further = len(self._recorded) - ALL_DISTINCT * self._budget
        if further < 0 or further >= FURTHER_DISTINCT * self._budget:
            return further < 0
        is_in_spread = self._random.random() < ALL_DISTINCT * self._budget / 8 / len(self.counts)
        return is_in_spread or self._is_extreme(
            signature, 1 if further < FURTHER_DISTINCT * self._budget / 2 else _GROWTH
        )

    def forget(self, signature: CallSignature) -> bool:
        """Take back the count of a call, and return whether no other has its signature."""
        self.counts[signature] -= 1
        if self.counts[signature] <= 0:
            del self.counts[signature]
        return signature not in self.counts

    def note_record(self, signature: CallSignature) -> None:
        self._repeats += signature in self._recorded
        self._recorded.add(signature)
        ranges = self._ranges.get(signature.kind) or [(number, number) for number in signature.numbers]
        pairs = zip(ranges, signature.numbers, strict=True)
        self._ranges[signature.kind] = [(min(low, number), max(high, number)) for (low, high), number in pairs]

    def _is_extreme(self, signature: CallSignature, growth: float) -> bool:
        if (ranges := self._ranges.get(signature.kind)) is None:
            return True
        return any(
            number > high + abs(high) * (growth - 1) or number < low - abs(low) * (1 - 1 / growth)
            for (low, high), number in zip(ranges, signature.numbers, strict=True)
        )
