"""Matches messages with receives by source and tag, following MPI's ordering rules."""

from collections import OrderedDict
from typing import Any, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.traffic.messages.message import Message

ANY: Final = -1
"""Wildcard for the source or tag of a receive."""

_LINEAR_SEARCH_LIMIT: Final = 32  # entry count above which a hash index is faster than a linear search

type MatchKey = tuple[int, int, int]  # context, source, tag


@final
@mypyc_attr(free_list_len=1)
class _Entry:
    def __init__(self, src: i64, tag: i64, context: i64, item: Any, sequence: i64) -> None:
        self.src: Final = src
        self.tag: Final = tag
        self.context: Final = context
        self.item: Final = item
        self.sequence: Final = sequence  # insertion order
        self.next: _Entry | None = None

    def matches(self, src: i64, tag: i64, context: i64) -> bool:
        return (
            (self.src == src or min(self.src, src) == ANY)
            and (self.tag == tag or min(self.tag, tag) == ANY)
            and self.context == context
        )


@final
class MatchQueue:
    """A queue of unexpected messages or of posted receives.

    The oldest `linear_limit` entries are searched linearly, as in an MPI library. The others use a hash index.
    """

    def __init__(self, holds_receives: bool, linear_limit: i64 = _LINEAR_SEARCH_LIMIT) -> None:
        self.count: i64 = 0
        self._holds_receives: Final = holds_receives
        self._linear_limit: Final = linear_limit
        self._next_sequence: i64 = 0
        self._head: _Entry | None = None
        self._tail: _Entry | None = None
        self._indexed_entries: Final[dict[_Entry, None]] = {}
        self._index: Final[dict[MatchKey, OrderedDict[_Entry, None]]] = {}
        self._has_wildcards = False  # the index has only exact keys until the first wildcard is used

    def add(self, src: i64, tag: i64, context: i64, item: Any) -> None:
        entry = _Entry(src, tag, context, item, self._next_sequence)
        self._next_sequence += 1
        self.count += 1
        if self._indexed_entries or self.count > self._linear_limit:
            self._check_wildcards(src, tag)
            self._indexed_entries[entry] = None
            self._index_entry(entry)
            return
        if self._tail is None:
            self._head = entry
        else:
            self._tail.next = entry
        self._tail = entry

    def pop_match(self, src: i64, tag: i64, context: i64) -> Any:
        """Remove and return the oldest matching item, or None."""
        previous_entry: _Entry | None = None
        entry = self._head
        while entry is not None:
            if entry.matches(src, tag, context):
                if previous_entry is None:
                    self._head = entry.next
                else:
                    previous_entry.next = entry.next
                if entry is self._tail:
                    self._tail = previous_entry
                self.count -= 1
                return entry.item
            previous_entry = entry
            entry = entry.next
        return self._pop_indexed_match(src, tag, context) if self._indexed_entries else None

    def list_entries(self) -> list[_Entry]:
        """Return all entries, oldest first."""
        entries = []
        entry = self._head
        while entry is not None:
            entries.append(entry)
            entry = entry.next
        return entries + list(self._indexed_entries)

    def _pop_indexed_match(self, src: i64, tag: i64, context: i64) -> Any:
        self._check_wildcards(src, tag)
        oldest_entry: _Entry | None = None
        for key in self._get_keys(src, tag, context, self._holds_receives):
            if key in self._index:
                entry = next(iter(self._index[key]))
                if oldest_entry is None or entry.sequence < oldest_entry.sequence:
                    oldest_entry = entry
        if oldest_entry is None:
            return None
        del self._indexed_entries[oldest_entry]
        for key in self._get_keys(oldest_entry.src, oldest_entry.tag, oldest_entry.context, not self._holds_receives):
            del self._index[key][oldest_entry]
            if not self._index[key]:
                del self._index[key]
        self.count -= 1
        return oldest_entry.item

    def _check_wildcards(self, src: i64, tag: i64) -> None:
        if not self._has_wildcards and min(src, tag) == ANY:
            self._has_wildcards = True
            for entry in self._indexed_entries:
                self._index_entry(entry)

    def _index_entry(self, entry: _Entry) -> None:
        for key in self._get_keys(entry.src, entry.tag, entry.context, not self._holds_receives):
            if key not in self._index:
                self._index[key] = OrderedDict()
            self._index[key][entry] = None

    def _get_keys(self, src: int, tag: int, context: int, is_message: bool) -> list[MatchKey]:
        """Return the keys of all receives that match a message if `is_message`, or else the receive's own key."""
        if is_message and self._has_wildcards:
            return [(context, src, tag), (context, ANY, tag), (context, src, ANY), (context, ANY, ANY)]
        return [(context, src, tag)]


@final
class Matcher:
    """A message matches the oldest compatible receive, and a receive the oldest compatible message."""

    def __init__(self, linear_limit: i64 = _LINEAR_SEARCH_LIMIT) -> None:
        self._posted: Final = MatchQueue(True, linear_limit)
        self._unexpected: Final = MatchQueue(False, linear_limit)

    def post_receive(self, src: i64, tag: i64, context: i64, receive: Any) -> Message | None:
        """Pop a matching unexpected message. If there is none, queue `receive` (not None) for `match_message`."""
        message: Message | None = self._unexpected.pop_match(src, tag, context)
        if message is None:
            self._posted.add(src, tag, context, receive)
        return message

    def match_message(self, message: Message) -> Any:
        """Pop the receive that matches `message`. If there is none, queue `message` and return None."""
        receive = self._posted.pop_match(message.src, message.tag, message.context)
        if receive is None:
            self._unexpected.add(message.src, message.tag, message.context, message)
        return receive

    def list_unexpected(self) -> list[Message]:
        return [entry.item for entry in self._unexpected.list_entries()]

    def list_awaited_sources(self, receive: Any) -> list[int]:
        """Return the sources for which `receive` is posted."""
        return [int(entry.src) for entry in self._posted.list_entries() if entry.item is receive]
