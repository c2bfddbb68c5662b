"""An indexed binary min-heap with mutable keys, and an event queue that is built on it."""

import math
from typing import Final, cast, final

from librt.vecs import append, pop, vec
from mypy_extensions import i64


@final
class IndexedHeap:
    def __init__(self) -> None:
        self.size: i64 = 0
        self._items = vec[i64]()
        self._keys = vec[float]()
        self._positions = vec[i64]()  # heap position of each item, or -1 if the item is not queued

    def add_slot(self) -> None:
        """Extend the range of valid items by one."""
        self._items = append(self._items, 0)
        self._keys = append(self._keys, 0.0)
        self._positions = append(self._positions, -1)

    def peek_item(self) -> i64:
        return self._items[0]

    def peek_key(self) -> float:
        return self._keys[0] if self.size else math.inf

    def set_key(self, item: i64, key: float) -> None:
        position = self._positions[item]
        if position < 0:
            position = self.size
            self.size += 1
        self._sift_item(position, item, key)

    def discard_item(self, item: i64) -> None:
        position = self._positions[item]
        if position >= 0:
            self._positions[item] = -1
            self.size -= 1
            last_position = self.size
            if position != last_position:
                self._sift_item(position, self._items[last_position], self._keys[last_position])

    def clear(self) -> None:
        for position in range(self.size):
            item = self._items[position]
            self._positions[item] = -1
        self.size = 0

    def _sift_item(self, position: i64, item: i64, key: float) -> None:
        """Sift the hole at `position` up or down to the position for `key`, and store `item` there."""
        items, keys, positions = self._items, self._keys, self._positions
        while True:
            next_position = (position - 1) >> 1
            if position == 0 or keys[next_position] <= key:
                next_position = 2 * position + 1
                if next_position + 1 < self.size and keys[next_position + 1] < keys[next_position]:
                    next_position += 1
                if next_position >= self.size or keys[next_position] >= key:
                    break
            items[position] = items[next_position]
            keys[position] = keys[next_position]
            positions[items[position]] = position
            position = next_position
        items[position] = item
        keys[position] = key
        positions[item] = position


@final
class EventHeap[T]:
    """Items ordered by a floating-point time. The order of items with equal times is deterministic but arbitrary."""

    def __init__(self) -> None:
        self._heap: Final = IndexedHeap()
        self._items: Final[list[T | None]] = []  # items indexed by handle
        self._free_handles = vec[i64]()

    def push(self, time: float, item: T) -> i64:
        """Add `item`, and return a handle that is valid until the item is popped or removed."""
        if len(self._free_handles):
            self._free_handles, handle = pop(self._free_handles)
            self._items[handle] = item
        else:
            handle = len(self._items)
            self._items.append(item)
            self._heap.add_slot()
        self._heap.set_key(handle, time)
        return handle

    @property
    def size(self) -> i64:
        return self._heap.size

    def get_min_time(self) -> float:
        """Return the earliest time, or infinity if the heap is empty."""
        return self._heap.peek_key()

    def pop(self) -> T:
        return self.remove(self._heap.peek_item())

    def remove(self, handle: i64) -> T:
        item = self._items[handle]
        self._items[handle] = None
        self._heap.discard_item(handle)
        self._free_handles = append(self._free_handles, handle)
        return cast(T, item)
