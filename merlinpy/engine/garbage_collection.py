"""Suspends cyclic garbage collection while networks are built and run, and collects those of earlier runs."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

YOUNG_GENERATION_THRESHOLD = 100_000
"""Allocations between collections. Nearly every object of a run is either long-lived or freed by reference count."""
_HEAP_GROWTH_FACTOR = 1.5  # heap growth that triggers a full collection before the next run


class _HeapState:
    is_in_run = False
    is_frozen = False  # True if this module, not the user, called gc.freeze()
    block_count = 0  # allocated blocks after the last full collection, or before the first run


@contextmanager
def pause_collection() -> Iterator[None]:
    """Disable collection while imports or construction allocate many long-lived objects, then freeze them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if _HeapState.is_frozen or not gc.get_freeze_count():  # objects that the user has frozen must stay so
                gc.freeze()
                _HeapState.is_frozen = True
                if not _HeapState.is_in_run:
                    _unfreeze_heap()
            gc.enable()


@contextmanager
def defer_collection() -> Iterator[None]:
    """Keep the objects of one run frozen until it ends, since traversing a large network takes seconds.

    Frozen objects do not count towards Python's collection threshold, so heap growth triggers the collection here.
    """
    block_count = sys.getallocatedblocks()
    if not _HeapState.block_count:
        _HeapState.block_count = block_count
    elif block_count > _HEAP_GROWTH_FACTOR * _HeapState.block_count and gc.isenabled():
        gc.collect()
        _HeapState.block_count = sys.getallocatedblocks()
    was_in_run, _HeapState.is_in_run = _HeapState.is_in_run, True
    try:
        with raise_collection_threshold():
            yield
    finally:
        _HeapState.is_in_run = was_in_run
        _unfreeze_heap()


@contextmanager
def raise_collection_threshold() -> Iterator[None]:
    young_threshold = gc.get_threshold()[0]
    gc.set_threshold(young_threshold and max(young_threshold, YOUNG_GENERATION_THRESHOLD))
    try:
        yield
    finally:
        gc.set_threshold(young_threshold)


def _unfreeze_heap() -> None:
    """Move the frozen objects to the oldest generation."""
    if _HeapState.is_frozen:
        _HeapState.is_frozen = False
        gc.unfreeze()
