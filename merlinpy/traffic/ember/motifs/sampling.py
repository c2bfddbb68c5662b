"""The pseudo-random sequences that SST's motifs draw from."""

import math
from collections import deque
from collections.abc import Iterator

_WORD_MODULUS = 2**32
RAND_MAX = 2**31 - 1


def _generate_uniform(z: int, w: int) -> Iterator[float]:
    """Yield samples from [0, 1) of Marsaglia's multiply-with-carry generator with the seeds `z` and `w`."""
    while True:
        z = 36969 * (z & 0xFFFF) + (z >> 16)
        w = 18000 * (w & 0xFFFF) + (w >> 16)
        yield ((z << 16) + w + 1) % _WORD_MODULUS / (_WORD_MODULUS + 2)


def generate_normal(mean: float, deviation: float, first_seed: int, second_seed: int) -> Iterator[float]:
    """Yield normal samples by the polar method, from a point in one quadrant and two random signs."""
    uniform = _generate_uniform(first_seed, second_seed % _WORD_MODULUS)
    for point in zip(uniform, uniform, strict=True):
        if 0 < (squared_radius := point[0] ** 2 + point[1] ** 2) < 1:
            scale = deviation * math.sqrt(-2 * math.log(squared_radius) / squared_radius)
            for coordinate in point:
                yield mean + math.copysign(scale * coordinate, next(uniform) - 0.5)


def generate_c_rand() -> Iterator[int]:
    """Yield the values of glibc's `rand()` after `srand(1)`, an additive generator with the lags 3 and 31."""
    state = deque((pow(16807, (index + 3) % 31, RAND_MAX) for index in range(31)), maxlen=31)
    warm_up_count = 310
    while True:
        state.append((state[0] + state[-3]) % _WORD_MODULUS)
        if (warm_up_count := warm_up_count - 1) < 0:
            yield state[-1] >> 1
