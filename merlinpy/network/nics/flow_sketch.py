"""Finds the heaviest endpoint pairs in memory that is linear in the endpoint count."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

_SET_COUNT: Final = 8
_SET_LENGTH: Final = 8 * 3  # eight entries, each of: 1 plus the destination, estimated bits, counted bits


@final
class FlowSketch:
    """Space-Saving summaries of each source's destinations, which are hashed to eight sets of eight entries.

    A pair that loses its entry starts counting again, so a count is low by at most an eighth of its set's traffic.
    Counts are exact for up to 64 endpoints. They do not depend on the order in which different sources send.
    """

    def __init__(self, endpoint_count: i64) -> None:
        self._entries: Final = vec[i64]([0] * (endpoint_count * _SET_COUNT * _SET_LENGTH))

    def record_packet(self, source: i64, destination: i64, bits: i64) -> None:
        entries = self._entries
        set_index = (destination ^ destination >> 3 ^ destination >> 6 ^ destination >> 9) & (_SET_COUNT - 1)
        start_index = (source * _SET_COUNT + set_index) * _SET_LENGTH
        entry_index = start_index
        for index in range(start_index, start_index + _SET_LENGTH, 3):
            if entries[index] == destination + 1 or entries[index] == 0:
                entry_index = index
                break
            if entries[index + 1] < entries[entry_index + 1]:
                entry_index = index
        if entries[entry_index] != destination + 1:  # the new pair inherits the estimate of the evicted one
            entries[entry_index] = destination + 1
            entries[entry_index + 2] = 0
        entries[entry_index + 1] += bits
        entries[entry_index + 2] += bits

    def pop_counts(self) -> vec[i64]:
        """Return consecutive (source, destination, counted bits) triples, and clear the sketch."""
        entries, counts = self._entries, vec[i64]()
        for start_index in range(0, len(entries), _SET_LENGTH):
            for index in range(start_index, start_index + _SET_LENGTH, 3):
                if entries[index] == 0:
                    break
                counts = append(counts, start_index // (_SET_COUNT * _SET_LENGTH))
                counts = append(counts, entries[index] - 1)
                counts = append(counts, entries[index + 2])
                entries[index] = 0
                entries[index + 1] = 0
        return counts
