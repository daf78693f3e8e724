"""When the SVD has run for long enough."""

from dataclasses import dataclass

from msgspec import Struct

MOST_PASSES = 30
USUAL_TOLERANCE, _FINE_TOLERANCE = 1e-2, 1e-6
#: By default, only the fine tolerance ends a run before this many passes, since early gains
#: mislead, or while its passes have cost next to nothing.
FEWEST_PASSES = 5
#: By default, a run also goes on while a pass adds this share to what V explains of the target.
#: One that is still going after some passes converges slowly, so smaller gains then add up.
_MOST_LEARNING, _MOST_SLOW_LEARNING, _SLOW_PASSES = 0.04, 0.01, 7


class Progress(Struct, frozen=True):
    """Where an iteration stands after a pass."""

    passes: int = 0
    #: The sum of the wanted squared singular values, and the smallest of all those found.
    energy: float = 0.0
    floor: float = 0.0
    #: The squared length of the target's part in the span of the wanted directions.
    explained: float = 0.0

    def change_since(self, before: "Progress") -> float:
        return abs(self.energy - before.energy) / self.energy if self.energy else 1.0


@dataclass(frozen=True)
class Stopping:
    #: None asks for the default rule.
    tolerance: float | None
    most_passes: int
    fewest_passes: float = FEWEST_PASSES

    def is_settled(self, now: Progress, before: Progress) -> bool:
        """Among many weak tastes the energy settles long before V has found them."""
        change = now.change_since(before)
        if self.tolerance:
            return change <= self.tolerance
        most = _MOST_SLOW_LEARNING if now.passes > _SLOW_PASSES else _MOST_LEARNING
        learning = now.explained > before.explained * (1 + most) > 0
        return change <= _FINE_TOLERANCE or (change <= USUAL_TOLERANCE and not learning)

    def is_done(self, now: Progress, before: Progress) -> bool:
        exact = now.change_since(before) <= _FINE_TOLERANCE
        long_enough = exact or now.passes >= self.fewest_passes
        return (long_enough and self.is_settled(now, before)) or now.passes >= self.most_passes
