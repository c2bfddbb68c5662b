"""Counters indexed by sparse non-negative integer keys."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64, u32

_COUNT_MASK: Final = 0xFFFFFFFF


@final
class SparseCounter:
    """Counts modulo 2**32, with keys below 2**31. Memory is proportional to the number of keys used.

    Uses an open-addressed hash table, and switches to a directly indexed array once the keys are dense.
    """

    def __init__(self) -> None:
        self._counts = vec[u32]([0] * 8)
        self._keys = vec[u32]()  # key + 1 per slot, 0 if free; empty in directly indexed mode
        self._key_count: i64 = 0
        self._max_key: i64 = 0

    def get_count(self, key: i64) -> i64:
        index = self._get_index(key)
        return i64(self._counts[index])

    def fetch_and_increment(self, key: i64) -> i64:
        """Return the count of `key`, then increment it."""
        index = self._get_index(key)
        count = i64(self._counts[index])
        self._counts[index] = u32((count + 1) & _COUNT_MASK)
        return count

    def increment_if_equal(self, key: i64, expected: i64) -> bool:
        index = self._get_index(key)
        if i64(self._counts[index]) != expected:
            return False
        self._counts[index] = u32((expected + 1) & _COUNT_MASK)
        return True

    def _get_index(self, key: i64) -> i64:
        if len(self._keys) == 0 and key < len(self._counts):
            return key
        return self._find_or_add(key)

    def _find_or_add(self, key: i64) -> i64:
        if len(self._keys):
            index = self._probe_table(key)
            if self._keys[index]:
                return index
            if 2 * self._key_count < len(self._keys):
                self._keys[index] = u32(key + 1)
                self._key_count += 1
                self._max_key = max(self._max_key, key)
                return index
        self._rehash_table(key)
        return self._get_index(key)

    def _probe_table(self, key: i64) -> i64:
        mask = len(self._keys) - 1
        index = key & mask
        stride: i64 = 1
        while i64(self._keys[index]) != key + 1 and self._keys[index] != 0:
            index = (index + stride) & mask
            stride += 1
        return index

    def _rehash_table(self, key: i64) -> None:
        """Resize the table so that it can hold `key`."""
        keys, counts = self._keys, self._counts
        key_count: i64 = 1
        for count in counts:
            key_count += i64(count != 0)
        max_key = max(max(key, self._max_key), i64(0) if len(keys) else len(counts) - 1)
        table_size = i64(1 << int(4 * key_count).bit_length())
        is_dense = max_key < 2 * table_size
        self._counts = vec[u32]([0] * (1 << int(max_key).bit_length() if is_dense else int(table_size)))
        self._keys = vec[u32]([0] * (0 if is_dense else int(table_size)))
        self._key_count = 0
        self._max_key = max_key
        for old_index in range(len(counts)):
            if counts[old_index]:
                index = self._get_index(i64(keys[old_index]) - 1 if len(keys) else old_index)
                self._counts[index] = counts[old_index]
