"""Seeds for the random streams of traffic."""


def derive_seed(seed: int, purpose: str, *indices: int) -> int:
    """Return a 32-bit hash of the arguments, so that distinct arguments give independent streams."""
    from hashlib import blake2s

    return int.from_bytes(blake2s(repr((seed, purpose, indices)).encode(), digest_size=4).digest(), "little")
