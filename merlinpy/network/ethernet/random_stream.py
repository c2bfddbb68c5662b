"""Random streams for sources and RED."""

from typing import Final, final

from mypy_extensions import i64

from merlinpy.engine.rng import WORD_MASK, XorShift
from merlinpy.network.routing.hashing import hash_flow


@final
class RandomStream:
    """Streams that differ in `seed` or `stream` are independent."""

    def __init__(self, seed: i64, stream: i64) -> None:
        self._rng: Final = XorShift(max(hash_flow(seed & WORD_MASK, seed >> 32, 0, stream), i64(1)))
        for _ in range(32):  # the seed fills one of four state words, so discard the first outputs
            self._rng.next_word()

    def uniform(self) -> float:
        """Return a uniform sample from the open interval (0, 1)."""
        return (float(self._rng.next_word()) + 0.5) / 4294967296.0
