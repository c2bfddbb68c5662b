"""Each script under conformance/ prints what SST printed (NAME.out) and writes its statistics (NAME.csv)."""

import re
from pathlib import Path

import pytest

import merlinpy

CASES = sorted(Path(__file__).parents[1].glob("conformance/*/*.out"))
EMBER_TOLERANCE = 0.10


def normalize_lines(text):
    """Return the lines of `text` sorted and with whitespace normalized, as SST's test suite compares them."""
    return sorted(
        " ".join(line.split()) for line in text.splitlines() if line.strip() and not line.startswith("Loaded ")
    )


@pytest.mark.parametrize("expected", CASES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_output_matches_sst(expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    case_path, statistics_path = expected.with_suffix(".py"), expected.with_suffix(".csv")
    results = merlinpy.run(case_path)
    if "sst.ember" in case_path.read_text():
        expected_time = merlinpy.units.picoseconds(re.search(r"simulated time: (\S+ \w+)", expected.read_text())[1])
        assert results.simulated_time_ps == pytest.approx(expected_time, rel=EMBER_TOLERANCE)
        return
    assert normalize_lines(capsys.readouterr().out) == normalize_lines(expected.read_text())
    if statistics_path.exists():
        assert normalize_lines(Path("stats.csv").read_text()) == normalize_lines(statistics_path.read_text())


def test_conformance_cases_are_discovered():
    assert {"light", "ugal", "statistics_periodic"} <= {case_path.stem for case_path in CASES}
