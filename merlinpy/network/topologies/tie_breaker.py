"""Random tie-breaking among minimum-weight candidates."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from merlinpy.engine.intrinsics import store_integer
from merlinpy.engine.request import NEVER
from merlinpy.engine.rng import XorShift


@final
class RandomTieBreaker:
    """Call `add_candidate` for each candidate, then `select_candidate`, which also resets the state."""

    def __init__(self) -> None:
        self._min_weight: i64 = NEVER
        self._count: i64 = 0
        self._candidates: Final = vec[i64]()

    def add_candidate(self, candidate: i64, weight: i64) -> None:
        if weight > self._min_weight:
            return
        if weight < self._min_weight:
            self._min_weight = weight
            self._count = 0
        if self._count == len(self._candidates):
            self._candidates = append(self._candidates, candidate)  # type: ignore[misc]
        store_integer(self._candidates, self._count, candidate)
        self._count += 1

    def select_candidate(self, rng: XorShift) -> i64:
        """Return a random minimum-weight candidate. This consumes one draw from `rng` even without a tie."""
        self._min_weight = NEVER
        return self._candidates[rng.next_below(self._count)]
