"""The packet path's arithmetic and random numbers, against Python's own."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from merlinpy.engine.intrinsics import count_trailing_zeros, divide, modulo
from merlinpy.engine.rng import Mersenne

magnitudes = st.integers(1, 2**61) | st.integers(2**32 - 2, 2**32 + 2) | st.integers(1, 5000)


@given(magnitudes, st.sampled_from([-1, 0, 1]), magnitudes)
def test_division_matches_floor_division(magnitude, sign, divisor):
    dividend = sign * magnitude
    assert (divide(dividend, divisor), modulo(dividend, divisor)) == divmod(dividend, divisor)


def test_trailing_zeros_are_counted():
    assert [count_trailing_zeros(5 << shift) for shift in range(58)] == list(range(58))


@pytest.mark.parametrize("seed", [0, 5489, 2**32 - 1])
def test_mersenne_matches_python_before_and_after_it_allocates_its_state(seed):
    state = [seed]
    for index in range(1, 624):
        state.append((1812433253 * (state[-1] ^ state[-1] >> 30) + index) & 0xFFFFFFFF)
    expected_generator, generator = random.Random(), Mersenne(seed)
    expected_generator.setstate((3, (*state, 624), None))
    assert [generator.next_word() for _ in range(1400)] == [expected_generator.getrandbits(32) for _ in range(1400)]
