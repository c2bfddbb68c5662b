"""Compares with SimGrid's results for its example platforms, if that data is available."""

import json
import math
from pathlib import Path

import pytest

from merlinpy import load_platform
from merlinpy.platforms.netpoints import NoRouteError

DATA = Path(__file__).parents[3] / "shared" / "data" / "platforms"
EXPECTED = json.loads((DATA / "expected.json").read_text())["platforms"] if DATA.exists() else {}


@pytest.mark.parametrize("name", EXPECTED)
def test_routes_and_transfers_match_simgrid(name):
    platform, expected_results = load_platform(DATA / name), EXPECTED[name]
    assert (len(platform.hosts), len(platform.links)) == (
        expected_results["host_count"],
        expected_results["link_count"],
    )
    for case in expected_results["routes"]:
        if case.get("no_route"):
            with pytest.raises(NoRouteError):
                platform.route(case["src"], case["dst"])
        elif not case.get("dragonfly_defect"):
            route = platform.route(case["src"], case["dst"])
            assert route.links == case["links"]
            assert route.latency == pytest.approx(case["latency_s"], rel=1e-9)
            assert route.bandwidth == pytest.approx(case["bottleneck_Bps"] or math.inf, rel=1e-9)
    for case in expected_results["transfers"]:
        finish_times = platform.transfer_times([(flow["src"], flow["dst"], flow["bytes"]) for flow in case["flows"]])
        assert finish_times == pytest.approx([flow["finish_s"] for flow in case["flows"]], rel=1e-8), case["name"]
