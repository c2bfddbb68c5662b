"""Entropy selectors, which choose the value that switches hash to route each packet."""

from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr, u8

from merlinpy.engine.component import SubComponent
from merlinpy.network.routing.hashing import mix_hash, scale_hash
from merlinpy.network.transports.uet.params import EntropyParams, RepsParams

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_MAX_PENALTY: Final = 15
_TRIM_PENALTY: Final = 4
_EXPLORATION_COUNT: Final = 16


@mypyc_attr(allow_interpreted_subclasses=True)
class EntropySelector(SubComponent):
    """Selects the entropy of each packet of one flow. This base class draws it at random, below `path_count`."""

    Params: ClassVar[Any] = EntropyParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self.path_count: Final[i64] = self.params.paths
        self.seed: i64 = 0  # set before `start`
        self._draw_count: i64 = 0

    def start(self) -> None:
        """Called before the first packet."""
        self._draw_count = 0

    def select_entropy(self, window_packets: float) -> i64:
        """Return the entropy of the next packet, below 65,536. The congestion window is `window_packets` long."""
        return self.draw_entropy()

    def on_delivery(self, entropy: i64, is_marked: bool) -> None:
        """Called when a packet with `entropy` has reached the receiver, or was trimmed by the last switch."""

    def on_trim(self, entropy: i64) -> None:
        """Called when a packet with `entropy` was trimmed before the last switch."""

    def on_timeout(self, entropy: i64) -> None:
        """Called when a packet with `entropy` has timed out."""

    @final
    def draw_entropy(self) -> i64:
        """Return a uniform sample below `path_count` from the flow's random stream."""
        self._draw_count += 1
        return scale_hash(mix_hash(self.seed, self._draw_count), self.path_count)


@mypyc_attr(allow_interpreted_subclasses=True)
class ObliviousEntropy(EntropySelector):
    """Uses every value once per round, in an order that changes with each round, and ignores feedback."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._index: i64 = 0
        self._round_mask: i64 = 0

    def start(self) -> None:
        super().start()
        self._index = 0

    def select_entropy(self, window_packets: float) -> i64:
        return self._advance_round()

    @final
    def _advance_round(self) -> i64:
        index = self._index
        if index == 0:
            self._round_mask = self.draw_entropy()
        self._index = (index + 1) & (self.path_count - 1)
        return index ^ self._round_mask


@mypyc_attr(allow_interpreted_subclasses=True)
class BitmapEntropy(ObliviousEntropy):
    """Skips the values that have a penalty from a mark (1), a trim (4) or a timeout (15)."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._penalties = vec[u8]()  # allocated with the first penalty

    def select_entropy(self, window_packets: float) -> i64:
        return self._select_unpenalized()

    @final
    def _select_unpenalized(self) -> i64:
        entropy = self._advance_round()
        if len(self._penalties) == 0 or self._penalties[entropy] == 0:
            return entropy
        self._penalties[entropy] -= 1  # only the first skipped value recovers
        for _attempt in range(self.path_count):
            entropy = self._advance_round()
            if self._penalties[entropy] == 0:
                break
        return entropy

    def on_delivery(self, entropy: i64, is_marked: bool) -> None:
        if is_marked:
            self._add_penalty(entropy, 1)

    def on_trim(self, entropy: i64) -> None:
        self._add_penalty(entropy, _TRIM_PENALTY)

    def on_timeout(self, entropy: i64) -> None:
        self._add_penalty(entropy, _MAX_PENALTY)

    @final
    def _add_penalty(self, entropy: i64, penalty: i64) -> None:
        if len(self._penalties) == 0:
            self._penalties = vec[u8]([0] * self.path_count)
        index = entropy & (self.path_count - 1)
        self._penalties[index] = u8(min(i64(self._penalties[index]) + penalty, i64(_MAX_PENALTY)))


@final
class _EntropyFifo:
    def __init__(self) -> None:
        self.length: i64 = 0
        self._head_index: i64 = 0
        self._values = vec[i64]()  # a ring whose size is a power of 2

    def push_entropy(self, entropy: i64) -> None:
        if self.length == len(self._values):
            values = vec[i64]([0] * max(2 * self.length, i64(4)))
            for index in range(self.length):
                values[index] = self._values[(self._head_index + index) & (self.length - 1)]
            self._values = values
            self._head_index = 0
        index = (self._head_index + self.length) & (len(self._values) - 1)
        self._values[index] = entropy
        self.length += 1

    def pop_entropy(self) -> i64:
        index = self._head_index
        self._head_index = (index + 1) & (len(self._values) - 1)
        self.length -= 1
        return self._values[index]


@mypyc_attr(allow_interpreted_subclasses=True)
class MixedEntropy(BitmapEntropy):
    """Reuses the values of unmarked packets, oldest first, and otherwise selects as BitmapEntropy does."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._good_entropies: Final = _EntropyFifo()

    def start(self) -> None:
        super().start()
        self._good_entropies.length = 0

    def select_entropy(self, window_packets: float) -> i64:
        return self._good_entropies.pop_entropy() if self._good_entropies.length else self._select_unpenalized()

    def on_delivery(self, entropy: i64, is_marked: bool) -> None:
        if is_marked:
            self._add_penalty(entropy, 1)
        else:
            self._good_entropies.push_entropy(entropy)


@mypyc_attr(allow_interpreted_subclasses=True)
class LegacyRepsEntropy(EntropySelector):
    """Uses consecutive values for the first window. Then it reuses those of unmarked packets, or draws at random."""

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._good_entropies: Final = _EntropyFifo()
        self._packet_count: i64 = 0

    def start(self) -> None:
        super().start()
        self._good_entropies.length = self._packet_count = 0

    def select_entropy(self, window_packets: float) -> i64:
        self._packet_count += 1
        if self._packet_count <= self.path_count and float(self._packet_count) <= window_packets:
            return self._packet_count & (self.path_count - 1)
        return self._good_entropies.pop_entropy() if self._good_entropies.length else self.draw_entropy()

    def on_delivery(self, entropy: i64, is_marked: bool) -> None:
        if not is_marked:
            self._good_entropies.push_entropy(entropy)


@mypyc_attr(allow_interpreted_subclasses=True)
class RepsEntropy(EntropySelector):
    """Recycled entropy packet spraying: reuses the latest values of unmarked packets once, or else draws at random.

    A timeout suggests a failed link, so for `freeze_time` it draws no new values and cycles through the known ones.
    """

    Params: ClassVar[Any] = RepsParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._ring_size: Final[i64] = self.params.ring_size
        self._freeze_time: Final[i64] = self.params.freeze_time
        self._ring = vec[i64]()
        self._write_index: i64 = 0
        self._unused_count: i64 = 0  # the unused values precede `_write_index`
        self._frozen_index: i64 = 0
        self._unfreeze_time: i64 = -1  # -1 unless frozen
        self._exploration_count: i64 = 0  # random values still to send after a freeze

    def start(self) -> None:
        super().start()
        self._clear_ring()

    @final
    def _clear_ring(self) -> None:
        self._ring = vec[i64]()
        self._write_index = self._unused_count = self._frozen_index = 0

    def select_entropy(self, window_packets: float) -> i64:
        if self._exploration_count:
            self._exploration_count -= 1
        elif self._unfreeze_time >= 0 and len(self._ring):
            self._frozen_index = (self._frozen_index + 1) % len(self._ring)
            return self._ring[self._frozen_index]
        elif self._unused_count:
            index = self._write_index - self._unused_count
            self._unused_count -= 1
            return self._ring[index if index >= 0 else index + self._ring_size]
        return self.draw_entropy()

    def on_delivery(self, entropy: i64, is_marked: bool) -> None:
        self._unfreeze_if_due()
        if is_marked:
            return
        if len(self._ring) < self._ring_size:
            self._ring = append(self._ring, entropy)
        else:
            self._ring[self._write_index] = entropy
        self._write_index = self._write_index + 1 if self._write_index + 1 < self._ring_size else i64(0)
        self._unused_count = min(self._unused_count + 1, self._ring_size)

    def on_trim(self, entropy: i64) -> None:
        self._unfreeze_if_due()

    def on_timeout(self, entropy: i64) -> None:
        if self._unfreeze_time < 0 and self._exploration_count == 0:
            self._unfreeze_time = self._event_queue.now + self._freeze_time
        self._unfreeze_if_due()

    @final
    def _unfreeze_if_due(self) -> None:
        if 0 <= self._unfreeze_time < self._event_queue.now:
            self._unfreeze_time = -1
            self._exploration_count = _EXPLORATION_COUNT
            self._clear_ring()


BUILT_IN_SELECTORS: Final = (
    EntropySelector,
    ObliviousEntropy,
    BitmapEntropy,
    MixedEntropy,
    LegacyRepsEntropy,
    RepsEntropy,
)
