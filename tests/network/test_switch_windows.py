"""Switches that run one after the other, in windows, must give the results of one shared event queue."""

import math
from pathlib import Path

import pytest

import merlinpy
from merlinpy.network.ethernet import windows

CASES = Path(__file__).parents[1] / "ethernet_cases.py"
SEEDS_BY_NAME = {
    "flows": (0, 3, 5, 6),
    "flow_failures": (1, 2, 10),
    "dependent_flows": (7, 12),
    "controlled_flows": (2,),
    "load": (1,),
    "controller": (3,),
    "collectives": (4,),
    "disconnection": (0,),
    "clos": (5, 6),
}


def run_case(monkeypatch, name, seed, min_window_bytes):
    """Return the results, and whether the run used windows."""
    networks, find_window = [], windows._find_window
    with monkeypatch.context() as patch:
        patch.setattr(windows, "MIN_WINDOW_BYTES", min_window_bytes)
        patch.setattr(windows, "_find_window", lambda *args: networks.append(args[0]) or find_window(*args))
        results = merlinpy.run(CASES, [name, str(seed)]).to_dict()
    del results["run"]
    return results, any(network.events.window for network in networks)


@pytest.mark.parametrize(("name", "seed"), [(name, seed) for name, seeds in SEEDS_BY_NAME.items() for seed in seeds])
def test_windows_do_not_change_results(monkeypatch, tmp_path, name, seed):
    monkeypatch.chdir(tmp_path)
    assert run_case(monkeypatch, name, seed, 0) == (run_case(monkeypatch, name, seed, math.inf)[0], True)
