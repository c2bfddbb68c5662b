"""A short list of packets, sorted by rank, for the arbitration of one crossbar tick."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.intrinsics import store_unchecked

_SLOT_BITS: Final = 31
_SLOT_MASK: Final = (1 << _SLOT_BITS) - 1
MIN_RANK: Final = -(1 << 32)


@final
class RankedList:
    """A key has a rank of at least MIN_RANK in its high bits, and a slot in its low bits."""

    def __init__(self) -> None:
        self.count: i64 = 0
        self._keys: Final = vec[i64]([0])

    def reserve_entries(self, entry_count: i64) -> None:
        if entry_count > len(self._keys):
            self._keys = vec[i64]([0] * entry_count)  # type: ignore[misc]

    def add_slot(self, slot: i64) -> None:
        """Add `slot` at the end, without a rank."""
        store_unchecked(self._keys, self.count, slot)
        self.count += 1

    def add_ranked_slot(self, slot: i64, rank: i64) -> None:
        self._insert_key(self.count, rank << _SLOT_BITS | slot)
        self.count += 1

    def get_slot(self, position: i64) -> i64:
        return self._keys[position] & _SLOT_MASK

    def set_rank(self, position: i64, rank: i64) -> None:
        """Move the slot at `position` to its rank among the earlier ones, which must have theirs."""
        self._insert_key(position, rank << _SLOT_BITS | self.get_slot(position))

    def _insert_key(self, key_count: i64, key: i64) -> None:
        """The insertion is branch-free, which is faster for few keys."""
        for position in range(key_count):
            other_key = self._keys[position]
            store_unchecked(self._keys, position, min(other_key, key))
            key = max(other_key, key)
        store_unchecked(self._keys, key_count, key)

    def set_ranking(self, slots: list[int]) -> None:
        """Give these of the slots the first positions, in this order."""
        ranks = {slot: rank for rank, slot in enumerate(slots)}
        for position in range(self.count):
            self.set_rank(position, ranks.get(self.get_slot(position), len(ranks)))
