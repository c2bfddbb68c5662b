"""Random number generators that reproduce SST's sequences. Each component has an independent stream."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64, u32

from merlinpy.engine.intrinsics import modulo

WORD_MASK: Final = 0xFFFFFFFF
_STATE_SIZE: Final = 624
_TWIST_OFFSET: Final = 397
_STATELESS_COUNT: Final = _STATE_SIZE - _TWIST_OFFSET  # words that depend only on the seeding sequence


@final
class Mersenne:
    """MT19937 (Matsumoto and Nishimura, 1998).

    The first 227 words are computed from two cursors into the seeding sequence, so a generator that is seldom used
    never allocates the 2.5 kB of state.
    """

    def __init__(self, seed: i64) -> None:
        self._state = vec[u32]()
        self._index: i64 = 0
        self._seed: Final = seed & WORD_MASK
        self._seed_word: i64 = seed & WORD_MASK  # element `_index` of the seeding sequence
        self._offset_word: i64 = seed & WORD_MASK  # element `_index + _TWIST_OFFSET`, from the first draw on

    def next_word(self) -> i64:
        """Return 32 random bits."""
        y = i64(self._state[self._index]) if self._index < len(self._state) else self._compute_word()
        self._index += 1
        y ^= y >> 11  # MT19937's tempering transform
        y ^= (y << 7) & 0x9D2C5680
        y ^= (y << 15) & 0xEFC60000
        return y ^ (y >> 18)

    def next_numerator(self) -> i64:
        """Return the numerator, over WORD_MASK, of a uniform sample from [0, 1)."""
        random_word = self.next_word()
        while random_word == WORD_MASK:
            random_word = self.next_word()
        return random_word

    def next_uniform(self) -> float:
        return float(self.next_numerator()) / 4294967295.0

    def _compute_word(self) -> i64:
        """Return the untempered word at `_index`, which is past the end of `_state`."""
        index = self._index
        if index < _STATELESS_COUNT:
            if index == 0:
                for i in range(i64(_TWIST_OFFSET)):
                    self._offset_word = _advance_seed(self._offset_word, i)
            next_word = _advance_seed(self._seed_word, index)
            word = _twist_words(self._seed_word, next_word, self._offset_word)
            self._seed_word = next_word
            self._offset_word = _advance_seed(self._offset_word, index + _TWIST_OFFSET)
            return word
        if index == _STATELESS_COUNT:
            self._state = _create_state(self._seed)
        else:
            self._index = 0
        _twist_state(self._state)
        return i64(self._state[self._index])


def _advance_seed(word: i64, index: i64) -> i64:
    """Return the element of the seeding sequence after `word`, which is the element at `index`."""
    return (1812433253 * (word ^ (word >> 30)) + index + 1) & WORD_MASK


def _twist_words(word: i64, next_word: i64, offset_word: i64) -> i64:
    y = (word & 0x80000000) | (next_word & 0x7FFFFFFF)
    return (offset_word ^ (y >> 1) ^ (-(y & 1) & 0x9908B0DF)) & WORD_MASK  # -(y & 1) is all ones if y is odd


def _twist_state(state: vec[u32]) -> None:
    """The three ranges of i are those in which no index wraps around."""
    for i in range(i64(_STATELESS_COUNT)):
        state[i] = u32(_twist_words(i64(state[i]), i64(state[i + 1]), i64(state[i + _TWIST_OFFSET])))
    for i in range(i64(_STATELESS_COUNT), i64(_STATE_SIZE - 1)):
        state[i] = u32(_twist_words(i64(state[i]), i64(state[i + 1]), i64(state[i - _STATELESS_COUNT])))
    i = _STATE_SIZE - 1
    state[i] = u32(_twist_words(i64(state[i]), i64(state[0]), i64(state[_TWIST_OFFSET - 1])))


def _create_state(word: i64) -> vec[u32]:
    state = vec[u32]([0] * _STATE_SIZE)
    for i in range(i64(_STATE_SIZE)):
        state[i] = u32(word)
        word = _advance_seed(word, i)
    return state


@final
class XorShift:
    """Marsaglia's xorshift128. The seed must not be zero."""

    def __init__(self, seed: i64) -> None:
        self._x: i64 = seed & WORD_MASK
        self._y: i64 = 0
        self._z: i64 = 0
        self._w: i64 = 0

    def next_word(self) -> i64:
        """Return 32 random bits."""
        t = (self._x ^ (self._x << 11)) & WORD_MASK
        w = self._w
        self._x = self._y
        self._y = self._z
        self._z = w
        self._w = w ^ (w >> 19) ^ t ^ (t >> 8)
        return self._w

    def next_below(self, bound: i64) -> i64:
        """Return one 32-bit word modulo `bound`."""
        word = self.next_word()
        return modulo(word, bound) if bound > 1 else i64(0)

    def next_below_64(self, bound: i64) -> i64:
        """Return a 64-bit value, low word first, modulo `bound`."""
        low_word = self.next_word()
        return _compute_modulo_64(self.next_word(), low_word, bound)

    def next_below_signed(self, bound: i64) -> i64:
        """Return one word, sign-extended to 64 bits, modulo `bound`."""
        low_word = self.next_word()
        return _compute_modulo_64(-(low_word >> 31) & WORD_MASK, low_word, bound) if bound > 1 else i64(0)


def _compute_modulo_64(high_word: i64, low_word: i64, bound: i64) -> i64:
    if bound >> 16:
        return ((modulo(high_word, bound) << 32) + low_word) % bound
    # Long division by digits of 16 bits, since a 64-bit division can take as long as four of 32 bits.
    return modulo(modulo(modulo(high_word, bound) << 16 | low_word >> 16, bound) << 16 | low_word & 0xFFFF, bound)
