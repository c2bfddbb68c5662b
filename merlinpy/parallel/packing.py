"""Serializes packets and credits as sequences of 64-bit words.

A packet's steps are either its path, which is sent with it, or a forwarding-table column, which is sent only once.
"""

from typing import Any, Final, final

from librt.vecs import extend, vec
from mypy_extensions import i64

from merlinpy.engine.request import PATH_END, Request

_FIELD_COUNT: Final = 17
_HAS_ATTACHMENTS: Final = 1
_HAS_EXPLICIT_PATH: Final = 2
_HAS_COLUMN: Final = 4
_HAS_RESOLVED_ROUTE: Final = 8
_IS_TRACED: Final = 16
_FLAG_BITS: Final = 5
_MAX_CACHED_COLUMNS: Final = 1 << 16  # bounded, since a controller keeps creating columns


@final
class PacketWriter:
    """Writes the integer fields. The caller serializes the payloads of `packets_with_attachments`."""

    def __init__(self) -> None:
        self.words = vec[i64]([0] * 64)
        self._columns: Final[set[int]] = set()  # checksums of the columns that the reader has
        self.size: i64 = 0
        self.packets_with_attachments: list[Request] = []

    def reserve_words(self, word_count: i64) -> i64:
        offset = self.size
        self.size += word_count
        while self.size > len(self.words):
            self.words = extend(self.words, self.words[:])
        return offset

    def write_word(self, value: i64) -> None:
        offset = self.reserve_words(1)
        self.words[offset] = value

    def write_request(self, request: Request) -> None:
        steps = request.steps
        start_index = request.path_start
        step_count: i64 = 0
        flags = i64(_HAS_EXPLICIT_PATH) if request.has_explicit_path else i64(0)
        flags |= _IS_TRACED * i64(request.is_traced)
        if start_index == 0 and len(steps) > 1 and steps[0] == PATH_END:
            flags |= _HAS_COLUMN
            step_count = len(steps) if self._register_column(steps[len(steps) - 1]) else i64(1)
            start_index = len(steps) - step_count
        elif len(steps):
            if 0 < start_index == len(steps) - 1:  # a route that a DestTagRouter follows; only its rest is sent
                flags |= _HAS_RESOLVED_ROUTE
                start_index = request.cursor
            while steps[start_index + step_count] != PATH_END:
                step_count += 1
            step_count += 1
        if request.payload is not None or request._metadata is not None or request.is_traced:
            flags |= _HAS_ATTACHMENTS
            self.packets_with_attachments.append(request)
        offset = self.reserve_words(_FIELD_COUNT + step_count)
        words = self.words
        words[offset] = step_count << _FLAG_BITS | flags
        words[offset + 1] = request.time
        words[offset + 2] = request.flits
        words[offset + 3] = request.vc << 32 | request.network_vn
        words[offset + 4] = max(request.cursor - request.path_start, i64(0))
        words[offset + 5] = request.address
        words[offset + 6] = request.waypoint
        words[offset + 7] = request.stage
        words[offset + 8] = request.entropy
        words[offset + 9] = request.injected
        words[offset + 10] = request.dest
        words[offset + 11] = request.src
        words[offset + 12] = request.size_in_bits
        words[offset + 13] = request.vn
        words[offset + 14] = request.created
        words[offset + 15] = request.sequence
        words[offset + 16] = request.tail_time
        offset += _FIELD_COUNT
        for i in range(step_count):
            words[offset + i] = steps[start_index + i]

    def _register_column(self, checksum: int) -> bool:
        if checksum in self._columns:
            return False
        if len(self._columns) == _MAX_CACHED_COLUMNS:
            self._columns.clear()
        self._columns.add(checksum)
        return True

    def flush_words(self) -> Any:
        """Return a memoryview of the words, valid until the next write, and reset the writer."""
        word_count = int(self.size)
        self.size = 0
        return memoryview(self.words)[:word_count]


@final
class PacketReader:
    """Reads the integer fields. The caller restores the payloads of `packets_with_attachments`, in order."""

    def __init__(self, words: Any) -> None:
        self.words = vec[i64](words)
        self._offset: i64 = 0
        self._columns: Final[dict[int, vec[i64]]] = {}
        self.packets_with_attachments: list[Request] = []

    def load_words(self, words: Any) -> None:
        """Load the next buffer from the same writer."""
        self.words = vec[i64](words)
        self._offset = 0
        self.packets_with_attachments = []

    def has_more(self) -> bool:
        return self._offset < len(self.words)

    def skip_words(self, word_count: i64) -> i64:
        """Return the offset in `words` of the next `word_count` words, and move past them."""
        self._offset += word_count
        return self._offset - word_count

    def read_word(self) -> i64:
        offset = self.skip_words(1)
        return self.words[offset]

    def read_request(self) -> Request:
        words = self.words
        offset = self._offset
        request = Request(words[offset + 10], words[offset + 11], words[offset + 12])
        request.time = words[offset + 1]
        request.flits = words[offset + 2]
        request.vc = words[offset + 3] >> 32
        request.network_vn = words[offset + 3] & 0xFFFFFFFF
        request.cursor = words[offset + 4]
        request.address = words[offset + 5]
        request.waypoint = words[offset + 6]
        request.stage = words[offset + 7]
        request.entropy = words[offset + 8]
        request.injected = words[offset + 9]
        request.vn = words[offset + 13]
        request.created = words[offset + 14]
        request.sequence = words[offset + 15]
        request.tail_time = words[offset + 16]
        flags = words[offset]
        request.is_traced = flags & _IS_TRACED != 0
        offset += _FIELD_COUNT
        self._offset = offset + (flags >> _FLAG_BITS)
        if flags & _HAS_COLUMN:
            request.steps = self._read_column(offset)
        elif self._offset > offset:
            request.steps = words[offset : self._offset]
            request.has_explicit_path = flags & _HAS_EXPLICIT_PATH != 0
            if flags & _HAS_RESOLVED_ROUTE:
                request.path_start = len(request.steps) - 1
        if flags & _HAS_ATTACHMENTS:
            self.packets_with_attachments.append(request)
        return request

    def _read_column(self, start_index: i64) -> vec[i64]:
        checksum = int(self.words[self._offset - 1])
        if self._offset - start_index > 1:
            if len(self._columns) == _MAX_CACHED_COLUMNS:
                self._columns.clear()
            self._columns[checksum] = self.words[start_index : self._offset]
        return self._columns[checksum]
