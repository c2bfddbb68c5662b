from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from merlinpy import ConfigError, units


@pytest.mark.parametrize(
    ("convert", "text", "value"),
    [
        (units.picoseconds, "20ns", 20_000),
        (units.picoseconds, " 1.5 us ", 1_500_000),
        (units.picoseconds, "2µs", 2_000_000),
        (units.picoseconds, "1e-9s", 1000),
        (units.picoseconds, "1000000s", 10**18),
        (units.bits, "4kB", 32_000),
        (units.bits, "4KB", 32_000),
        (units.bits, "4KiB", 32_768),
        (units.bits, "64b", 64),
        (units.bits_per_second, "12.5GB/s", 10**11),
        (units.bits_per_second, "100Gbps", 10**11),
        (units.bits_per_second, "1Gib/s", 2**30),
        (units.parse_period, "2.5GHz", 400),
        (units.parse_period, "3ns", 3000),
    ],
)
def test_quantities_are_exact(convert, text, value):
    assert convert(text) == value


@pytest.mark.parametrize("convert", [units.picoseconds, units.bits, units.bits_per_second])
@pytest.mark.parametrize(
    "text", ["", "20", 20, None, "ns", "-1ns", "-1B", "1,5ns", "nan s", "1e99s", "1e99B", "1e99B/s"]
)
def test_invalid_quantity_is_rejected(convert, text):
    with pytest.raises(ConfigError):
        convert(text)


@given(st.text("0123456789.eE+- nkKGisBb/Hz", max_size=10))
def test_arbitrary_text_parses_or_raises_config_error(text):
    for convert in (units.picoseconds, units.bits, units.bits_per_second, units.parse_period):
        try:
            assert convert(text) >= 0
        except ConfigError as error:
            assert repr(text) in str(error)


@given(st.integers(1, 4096), st.integers(10**6, 10**12), st.integers(1, 100), st.integers(1, 10**7))
def test_quotients_are_rounded_to_the_nearest(bits, rate, percent, buffer):
    tolerance, bandwidth = Fraction(1, 2), Fraction(rate)
    assert abs(units.count_buffer_flits(buffer, bits) - Fraction(buffer, bits)) <= tolerance
    assert abs(units.compute_flit_time(bits, bandwidth) - bits * 10**12 / bandwidth) <= tolerance
    assert (
        abs(units.compute_packet_gap(bits, bandwidth, percent / 100) - bits * 10**14 / bandwidth / percent) <= tolerance
    )


def test_mean_time_ties_round_as_in_sst():
    assert units.format_mean_time(20 * 6_011_065 // 10, 20) == "601.107 ns"
    assert units.format_mean_time(200 * 5_238_125 // 10, 200) == "523.813 ns"


@pytest.mark.parametrize(
    ("ps", "text"), [(0, "0 s"), (999, "999 ps"), (280_841, "280.841 ns"), (10_757_512, "10.7575 us"), (10**12, "1 s")]
)
def test_time_formatting_matches_sst(ps, text):
    assert units.format_time(ps) == text
