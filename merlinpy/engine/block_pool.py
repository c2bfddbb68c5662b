"""Storage for the many small arrays of (time, value) entries that grow during a run: credit rings and mailboxes."""

from collections import defaultdict
from typing import Final, final

from librt.vecs import extend, vec
from mypy_extensions import i64

from merlinpy.engine.intrinsics import FIRST_ALIGNED_INDEX, prefetch_element, store_unchecked
from merlinpy.engine.request import NEVER

ENTRY_SIZE: Final = 2
_MASK_SHIFT: Final = 32
_INDEX_MASK: Final = (1 << _MASK_SHIFT) - 1


@final
class BlockPool:
    """A block's size is a power of two, and it is aligned to its size.

    So one word, a cursor, identifies both a block and an entry in it: (block size - 1) << 32 | index of the entry.
    """

    def __init__(self) -> None:
        self._words: Final = vec[i64]([NEVER] * FIRST_ALIGNED_INDEX)
        self._free_blocks: Final[defaultdict[int, list[int]]] = defaultdict(list)  # indexes, by block size
        self._size: i64 = 0  # words in blocks, free or not

    def get_time(self, cursor: i64) -> i64:
        return self._words[(cursor & _INDEX_MASK) + FIRST_ALIGNED_INDEX]

    def set_time(self, cursor: i64, time: i64) -> None:
        store_unchecked(self._words, (cursor & _INDEX_MASK) + FIRST_ALIGNED_INDEX, time)

    def get_value(self, cursor: i64) -> i64:
        return self._words[(cursor & _INDEX_MASK) + FIRST_ALIGNED_INDEX + 1]

    def set_entry(self, cursor: i64, time: i64, value: i64) -> None:
        self.set_time(cursor, time)
        store_unchecked(self._words, (cursor & _INDEX_MASK) + FIRST_ALIGNED_INDEX + 1, value)

    def prefetch_entry(self, cursor: i64) -> None:
        prefetch_element(self._words, (cursor & _INDEX_MASK) + FIRST_ALIGNED_INDEX)

    def allocate_block(self, size: i64) -> i64:
        """Return the cursor of the first entry of a new block of `size` words. The time of each entry is NEVER."""
        free_blocks = self._free_blocks[size]
        if not free_blocks:
            while self._size & size - 1:
                self._add_free_block(self._size & -self._size)
            self._add_free_block(size)
        first_cursor: i64 = (size - 1) << _MASK_SHIFT | i64(free_blocks.pop())
        for cursor in range(first_cursor, first_cursor + size, ENTRY_SIZE):
            self.set_time(cursor, NEVER)
        return first_cursor

    def _add_free_block(self, size: i64) -> None:
        self._free_blocks[size].append(self._size)
        self._size += size
        while len(self._words) < FIRST_ALIGNED_INDEX + self._size:
            self._words = extend(self._words, self._words[: len(self._words) // 4 + size])  # type: ignore[misc]

    def grow_block(self, cursor: i64) -> i64:
        """Copy a full block, in cyclic order from `cursor`, to one of twice the size. Return the cursor after it."""
        size = (cursor >> _MASK_SHIFT) + 1
        end_cursor = self.allocate_block(2 * size)
        for _word in range(0, size, ENTRY_SIZE):
            self.set_entry(end_cursor, self.get_time(cursor), self.get_value(cursor))
            end_cursor += ENTRY_SIZE
            cursor = advance_cursor(cursor)
        self._free_blocks[size].append(rewind_cursor(cursor) & _INDEX_MASK)
        return end_cursor


def advance_cursor(cursor: i64) -> i64:
    """Return the cursor of the next entry of the block. The first follows the last."""
    return cursor ^ (cursor ^ cursor + ENTRY_SIZE) & cursor >> _MASK_SHIFT


def rewind_cursor(cursor: i64) -> i64:
    """Return the cursor of the first entry of the block."""
    return cursor & ~(cursor >> _MASK_SHIFT)


def is_first_entry(cursor: i64) -> bool:
    return cursor & cursor >> _MASK_SHIFT == 0
