"""The sender's record of its unacknowledged packets."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from merlinpy.engine.request import NEVER

ACKNOWLEDGED: Final = 0
OUTSTANDING: Final = 1
LOST: Final = 2
_STATE_MASK: Final = 3
_MAX_TRANSMISSION_COUNT: Final = 3
_INITIAL_CAPACITY: Final = 4


@final
class Scoreboard:
    """A ring with two words for each packet from `first_sequence` up to `next_sequence`.

    The first is size << 32 | entropy << 8 | transmission count << 2 | state, and the second the last send time.
    """

    def __init__(self) -> None:
        self.first_sequence: i64 = 0
        self.next_sequence: i64 = 0
        # Bytes sent, less those lost and those that the receiver has reported, which may not have been SACKed yet.
        self.flight_bytes: i64 = 0
        self.lost_bytes: i64 = 0
        self._words = vec[i64]([0] * (2 * _INITIAL_CAPACITY))
        self._mask: i64 = _INITIAL_CAPACITY - 1
        self._first_lost_sequence: i64 = 0  # a lower bound

    def _get_word(self, sequence: i64) -> i64:
        index = (sequence & self._mask) << 1
        return self._words[index]

    def _set_word(self, sequence: i64, word: i64) -> None:
        index = (sequence & self._mask) << 1
        self._words[index] = word

    def get_state(self, sequence: i64) -> i64:
        if sequence < self.first_sequence or sequence >= self.next_sequence:
            return ACKNOWLEDGED
        return self._get_word(sequence) & _STATE_MASK

    def get_size(self, sequence: i64) -> i64:
        return self._get_word(sequence) >> 32

    def get_entropy(self, sequence: i64) -> i64:
        return self._get_word(sequence) >> 8 & 0xFFFFFF

    def get_transmission_count(self, sequence: i64) -> i64:
        """Return how often the packet was sent, up to 3."""
        return self._get_word(sequence) >> 2 & _MAX_TRANSMISSION_COUNT

    def get_send_time(self, sequence: i64) -> i64:
        index = (sequence & self._mask) << 1 | 1
        return self._words[index]

    def record_transmission(self, sequence: i64, size: i64, entropy: i64, now: i64) -> None:
        """Record that the packet `sequence` was sent. It is either lost, or new and equal to `next_sequence`."""
        transmission_count: i64 = 1
        if sequence == self.next_sequence:
            if sequence - self.first_sequence > self._mask:
                self._grow_ring()
            self.next_sequence = sequence + 1
        else:
            transmission_count = min(self.get_transmission_count(sequence) + 1, i64(_MAX_TRANSMISSION_COUNT))
            self.lost_bytes -= size
        self.flight_bytes += size
        self._set_word(sequence, size << 32 | entropy << 8 | transmission_count << 2 | OUTSTANDING)
        index = (sequence & self._mask) << 1 | 1
        self._words[index] = now

    def _grow_ring(self) -> None:
        mask = 4 * self._mask + 3
        words = vec[i64]([0] * (2 * mask + 2))
        for sequence in range(self.first_sequence, self.next_sequence):
            words[(sequence & mask) << 1] = self._get_word(sequence)
            words[(sequence & mask) << 1 | 1] = self.get_send_time(sequence)
        self._words = words
        self._mask = mask

    def release_ring(self) -> None:
        """Shrink the ring, which must be empty."""
        if self._mask:
            self._words = vec[i64]([0, 0])
            self._mask = 0

    def mark_lost(self, sequence: i64) -> None:
        """Queue the outstanding packet `sequence` for retransmission."""
        word = self._get_word(sequence)
        if self.lost_bytes == 0 or sequence < self._first_lost_sequence:
            self._first_lost_sequence = sequence
        self.flight_bytes -= word >> 32
        self.lost_bytes += word >> 32
        self._set_word(sequence, word & ~_STATE_MASK | LOST)

    def find_first_lost(self) -> i64:
        """Return the lowest lost packet number. `lost_bytes` must not be 0."""
        sequence = max(self._first_lost_sequence, self.first_sequence)
        while self._get_word(sequence) & _STATE_MASK != LOST:
            sequence += 1
        self._first_lost_sequence = sequence
        return sequence

    def find_oldest_outstanding(self) -> i64:
        """Return the number of the outstanding packet that was sent first, or -1."""
        oldest_sequence: i64 = -1
        oldest_time: i64 = NEVER
        for sequence in range(self.first_sequence, self.next_sequence):
            word = self._get_word(sequence)
            if word & _STATE_MASK == OUTSTANDING:
                if self.get_send_time(sequence) < oldest_time:
                    oldest_sequence = sequence
                    oldest_time = self.get_send_time(sequence)
                if word >> 2 & _MAX_TRANSMISSION_COUNT == 1:  # every higher number was sent later
                    break
        return oldest_sequence

    def acknowledge_packets(self, cumulative_sequence: i64, sack_base: i64, sack_bitmap: i64) -> None:
        if self.lost_bytes:
            for sequence in range(self.first_sequence, cumulative_sequence):
                self._acknowledge_packet(sequence)
        self.first_sequence = max(self.first_sequence, cumulative_sequence)
        while sack_bitmap:
            if sack_bitmap & 1 and sack_base >= self.first_sequence:
                self._acknowledge_packet(sack_base)
            sack_bitmap >>= 1
            sack_base += 1

    def _acknowledge_packet(self, sequence: i64) -> None:
        word = self._get_word(sequence)
        if word & _STATE_MASK == LOST:  # the packet left the flight twice: as lost, and in the receiver's total
            self.lost_bytes -= word >> 32
            self.flight_bytes += word >> 32
        self._set_word(sequence, word & ~_STATE_MASK)
