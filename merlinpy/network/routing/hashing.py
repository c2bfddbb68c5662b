"""The ECMP hash. Every product is below 2**63, so compiled and interpreted code give the same values."""

from mypy_extensions import i64

from merlinpy.engine.rng import WORD_MASK


def mix_hash(state: i64, value: i64) -> i64:
    """Return a 32-bit hash in which each bit depends on all of the low 32 bits of `state` and `value`."""
    x = ((state ^ value) + 0x9E3779B9) & WORD_MASK
    x = (x ^ x >> 16) * 0x21F0AAAD & WORD_MASK
    x = (x ^ x >> 15) * 0x735A2D97 & WORD_MASK
    return x ^ x >> 15


def hash_flow(seed: i64, source: i64, destination: i64, entropy: i64) -> i64:
    state = mix_hash(mix_hash(mix_hash(0, seed), source), destination)
    return mix_hash(mix_hash(state, entropy & WORD_MASK), entropy >> 32)


def scale_hash(word: i64, count: i64) -> i64:
    """Map the 32-bit `word` to the range [0, `count`) by a fixed-point multiplication."""
    return word * count >> 32


def hash_packet(source: i64, destination: i64, entropy: i64) -> i64:
    """Return the hash that a routing's `route_by_hash` gets. Each switch mixes it with a seed of its own."""
    return mix_hash(mix_hash(mix_hash(source, entropy >> 32 << 16), destination), entropy)
