"""Platforms, allocation, the pymerlin API, manual wiring and SST's subclass methods. See also conformance/api."""

import json
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import merlinpy
from merlinpy import (
    ConfigError,
    EmptyJob,
    LockedWriteError,
    PlatformDefinition,
    System,
    TemplateBase,
    routes,
    topoSingle,
)
from merlinpy.api.sst.unit_algebra import UnitAlgebra
from merlinpy.engine import units
from merlinpy.engine.statistics import HistogramBins

CASES = Path(__file__).parents[1] / "conformance" / "api"


@pytest.fixture
def run_edited(tmp_path, monkeypatch):
    """Return a function that runs a conformance case with `old_text` replaced by `new_text`, or with it appended."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(CASES)

    def run_case(case, old_text="", new_text=""):
        text = (CASES / f"{case}.py").read_text()
        assert old_text in text
        path = tmp_path / "case.py"
        path.write_text(text.replace(old_text, new_text) if old_text else f"{text}\n{new_text}")
        return merlinpy.run(path)

    return run_case


def test_platform_registration_is_per_run(run_edited):
    first_results, second_results = run_edited("blocks"), run_edited("blocks")
    assert first_results.statistics == second_results.statistics
    assert PlatformDefinition.getCurrentPlatform() is None
    with pytest.raises(ConfigError, match="no platform 'small'"):
        run_edited("blocks", 'PlatformDefinition.loadPlatformFile("_platform")', "")


def test_built_in_platform_is_copied_per_run(monkeypatch):
    platform = PlatformDefinition("stock")
    platform.addParamSet("router", {"link_bw": "3GB/s"})
    platform.addClassType("topology", "sst.merlin.topology.topoSingle")
    monkeypatch.setitem(PlatformDefinition.BUILT_IN, "stock", platform)
    PlatformDefinition.setCurrentPlatform("stock")
    PlatformDefinition.getCurrentPlatform().addParamSet("router", {"link_bw": "5GB/s"})
    assert System().topology.router.link_bw == "5GB/s"
    assert platform.getParamSet("router") == {"link_bw": "3GB/s"}


@pytest.mark.parametrize(
    ("case", "old_text", "new_text", "expected_text"),
    [
        ("wired_single", '"debug": 0', '"xbar_bww": "1GB/s"', "Did you mean 'xbar_bw'"),
        ("wired_single", "record()", 'record({"resetOnRead": 1})', "resetOnRead"),
        ("wired_single", "", 'sst.setStatisticOutputOption("seperator", ";")', "seperator"),
        ("wired_single", "", 'sst.enableAllStatisticsForComponentType("memHierarchy.Cache")', "memHierarchy.Cache"),
        ("wired_single", "", 'sst.setProgramOption("output-dot", "x.dot")', "output-dot"),
        ("wired_single", "", 'sst.enableStatisticForComponentType("merlin.linkcontrol", "recv_bit_count")', "recv_bit"),
        ("older_fat_tree", '"num_messages": 3', '"fattree.routing_alg": "adaptive"', "fattree.routing_alg"),
        ("blocks", '{"allocation_block_size": 3}', '{"block": 3}', "platform 'small', set 'system': 'block'"),
        ("blocks", "job.num_messages = 2", 'job.addParam("messages", 2)', "'messages' is ignored"),
    ],
)
def test_ignored_key_warns_once(run_edited, capsys, case, old_text, new_text, expected_text):
    assert run_edited(case, old_text, new_text).packets.delivered
    assert sum("warning" in line and expected_text in line for line in capsys.readouterr().err.splitlines()) == 1


@pytest.mark.parametrize("case", ["older_hyperx", "older_dragonfly", "own_templates", "wired_any", "allocation"])
def test_valid_script_has_no_warning(run_edited, capsys, case):
    run_edited(case)
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("case", "old_text", "new_text", "message"),
    [
        ("wired_single", "merlin.test_nic", "miranda.BaseCPU", "line 10.*'miranda.BaseCPU'.*library 'miranda'"),
        ("wired_single", "merlin.test_nic", "merlin.testnic", "Did you mean 'merlin.test_nic'"),
        ("wired_single", '"debug": 0', '"network_inspectors": "merlin.test_network_inspector"', "network_inspectors"),
        ("wired_single", "", 'router.addPortModule("port0", "sst.portmodules.random_drop")', "port modules"),
        ("wired_single", "", 'sst.setProgramOption("checkpoint-sim-period", "1us")', "checkpoint-sim-period"),
        ("wired_single", "", 'sst.setStatisticOutput("sst.statOutputHDF5")', "statOutputHDF5"),
        ("wired_single", "", 'sst.setStatisticOutputOption("compressed", True)', "compress"),
        ("wired_single", "record()", 'record({"type": "sst.UniqueCountStatistic"})', "UniqueCountStatistic"),
        ("wired_single", "", 'router.enableStatistics(["packet_latency"])', "no statistic 'packet_latency'"),
        ("wired_any", "{r: first},", "{r: 0},", "router0:topology: endpoint_to_port_map"),
        ("wired_any", 'f"{far},{port}"', 'f"{far},x"', "connectivity: 'x' is not a whole number"),
        ("wired_any", '["paths"]', '["routes"]', "plugin_names has 'routes'"),
        ("older_hyperx", "hyperx.shape", "hyperx:shape", "'hyperx.shape'.*'hyperx:shape'"),
        ("older_hyperx", "topo.prepParams()", "", r"prepParams\(\) first"),
        ("older_hyperx", "topo.setEndPoint(endpoint)", "", "setEndPoint"),
        ("allocation", '"_platform"', '"nowhere"', "no platform file 'nowhere'"),
        ("allocation", '("interval", 1, 5, 2)', '("interval",)', "'interval'.*start"),
        ("allocation", "sorted(free)[-count:]", "[0] * count", "3 different nodes"),
        ("blocks", '"allocation_block_size": 3', '"allocation_block_size": 0', "allocation_block_size"),
        ("deferred", "system.deferred_build()", "", r"deferred_build\(\) first"),
        ("deferred", "for node in range(6)", "for node in range(5)", "east.nic_5_0"),
        ("group", "", 'sst.setStatisticOutput("sst.statOutputCSV", {"filepath": "stats.csv"})', "two statistics"),
    ],
)
def test_unsupported_input_is_rejected_by_name(run_edited, case, old_text, new_text, message):
    with pytest.raises(ConfigError, match=message):
        run_edited(case, old_text, new_text)


def test_pymerlin_resets_params_and_accepts_custom_endpoints(run_edited):
    custom_code = """
assert "dragonfly.num_groups" not in sst.merlin._params
class SlowLinkEndPoint(TestEndPoint):
    def build(self, nID, extraKeys):
        return (*super().build(nID, extraKeys)[:2], "1us")
topo.setEndPointFunc(lambda nID: SlowLinkEndPoint() if nID == 0 else endpoint)
"""
    run_edited("older_dragonfly")
    assert run_edited("older_hyperx", "topo.setEndPoint(endpoint)", custom_code).simulated_time_ps > 10**6
    assert run_edited("older_hyperx").simulated_time_ps < 10**6


def test_pymerlin_single_router_delivers_packets(run_edited):
    replacement_code = 'topo, endpoint = topoSimple(), TestEndPoint(); sst.merlin._params["router_radix"] = 3'
    assert (
        run_edited("older_hyperx", "topo, endpoint = topoHyperX(), TestEndPoint()", replacement_code).packets.delivered
        == 90
    )


@pytest.mark.parametrize(
    ("endpoint_class", "settings", "packet_count"),
    [
        ("ShiftEndPoint", {"shift": 1}, 6 * 4),
        ("BisectionEndPoint", {"buffer_size": "1kB"}, 6 * 4),
        ("Pt2ptEndPoint", {"buffer_size": "1kB", "src": [0], "dest": [5]}, 4),
        ("TrafficGenEndPoint", {"PacketDest.pattern": "Uniform", "message_rate": "1MHz"}, 6 * 4),
    ],
)
def test_each_pymerlin_endpoint_delivers_its_packets(run_edited, endpoint_class, settings, packet_count):
    settings = {"packets_to_send": 4, "packet_size": "16B", **settings}
    results = run_edited("older_hyperx", "TestEndPoint()", f"{endpoint_class}(); sst.merlin._params.update({settings})")
    assert results.packets.sent == packet_count


def test_pymerlin_fat_tree_has_the_attribute_names_of_sst(run_edited, capsys):
    run_edited("older_fat_tree", "", "print('shape', len(topo.downs) - len(topo.ups), topo.total_hosts > 0)")
    assert "shape 1 True" in capsys.readouterr().out


def test_clone_bandwidth_change_preserves_original_routes():
    graph = nx.cycle_graph(4)
    graph.edges[0, 1]["link_bw"] = "10Gb/s"
    topo = merlinpy.topoAny(router=merlinpy.hr_router(link_bw="100Gb/s"))
    topo.import_graph(graph)
    expected = routes.report(topo, routing="ecmp").to_json()
    clone = topo.clone()
    clone.router.link_bw = "1Gb/s"
    assert routes.report(clone, routing="ecmp").to_json() != expected
    assert routes.report(topo, routing="ecmp").to_json() == expected


def test_pymerlin_topology_can_rename_routers(run_edited):
    custom_code = (
        "type('Custom', (topoHyperX,), {'getRouterNameForLocation': lambda self, xy: 'at%d_%d' % tuple(xy)})()"
    )
    assert "at2_1" in {link.src for link in run_edited("older_hyperx", "topoHyperX()", custom_code).links}


def test_pymerlin_and_unit_algebra_are_imported_lazily(tmp_path):
    assertion_code = "assert not {'pymerlin_api', 'unit_algebra'} & {name.rpartition('.')[2] for name in sys.modules}"
    code = f"import sys, merlinpy; merlinpy.run(sys.argv[1]); {assertion_code}"
    subprocess.run([sys.executable, "-c", code, CASES / "runs_dry.py"], cwd=tmp_path, check=True, capture_output=True)


def test_anonymous_link_control_statistics_use_parent_name(run_edited):
    enable_statement = 'sst.enableStatisticForComponentName("nic3:networkIF", "packet_latency")'
    rows = run_edited("wired_single", "record()", enable_statement).statistics
    assert [(row.component, row.samples) for row in rows if row.statistic == "packet_latency"] == [("nic3", 20)]


def test_json_statistics_include_report_timestamps(run_edited, tmp_path):
    (tmp_path / "out").mkdir()
    output_code = 'sst.setStatisticOutput("sst.statOutputJSON", {}); sst.setProgramOption("output-directory", "out")'
    run_edited("histogram", "", output_code)
    components = json.loads((tmp_path / "out/StatisticOutput.json").read_text())["components"]
    reports = {
        (component["name"], component["simtime"], statistic["stat"], statistic["values"][0])
        for component in components
        for statistic in component["statistics"]
    }
    rows = [line.split(",") for line in (CASES / "histogram.csv").read_text().splitlines()[1:]]
    assert reports == {(row[0], int(row[4]), row[1], 40 if row[3] == "Histogram" else int(row[6])) for row in rows}


@given(st.lists(st.integers(0, 200)), st.integers(0, 50), st.integers(1, 30), st.integers(1, 8))
def test_histogram_bins_start_at_min_value(values, min_value, width, bin_count):
    bins = HistogramBins(min_value, width, bin_count)
    for value in values:
        bins.add(value)
    for bin_index in range(bin_count):
        assert bins.counts.get(bin_index, 0) == sum(
            0 <= value - min_value - bin_index * width < width for value in values
        )
    assert bins.underflow_count + bins.in_range.count + bins.overflow_count == len(values)


@given(
    st.integers(1, 4), st.lists(st.tuples(st.sampled_from(["linear", "random", "random-linear"]), st.integers(1, 9)))
)
def test_jobs_are_allocated_disjoint_blocks_of_requested_size(block_size, requests):
    system = System()
    system.setTopology(topoSingle(num_ports=50), block_size)
    job_ids_by_block = {}
    for job_id, (method, node_count) in enumerate(requests[:4]):
        job = EmptyJob(job_id, node_count)
        system.allocateNodes(job, method, *[job_id] * (method != "linear"))
        assert sorted(job._nid_map.values()) == list(range(node_count))
        assert all(job_ids_by_block.setdefault(node // block_size, job_id) == job_id for node in job._nid_map)


def test_built_in_attributes_can_be_reassigned():
    system = System()
    system.setTopology(topoSingle(num_ports=2))
    system.setTopology(topoSingle(num_ports=3))
    assert system.topology.getNumNodes() == 3


def test_run_without_primary_components_ends_at_last_event(run_edited):
    assert run_edited("runs_dry", 'sst.setProgramOption("stop-at", "1us")', "").simulated_time_ps < 300_000


class Counter(TemplateBase):
    def __init__(self):
        TemplateBase.__init__(self)
        self._declareClassVariables(["last_write"])
        self._declareParams("main", ["size"], "counter.")
        self._declareFormattedParamsWithUserPrefix("slots", "slot", ["n%d"], callback=self._record_write)
        self._setCallbackOnWrite("size", self._record_write)

    def _record_write(self, name, value):
        self.last_write = name, value
        self._lockVariable(name)


def test_callbacks_and_locks_are_per_clone():
    original_counter = Counter()
    clone = original_counter.clone()
    clone.size = 3
    assert (original_counter.last_write, clone.last_write) == (None, ("size", 3))
    with pytest.raises(LockedWriteError, match="size"):
        clone.size = 4
    original_counter.size = 5
    assert original_counter._getGroupParams("main") == {"counter.size": 5}
    assert original_counter._instance_name != clone._instance_name


def test_numbered_attributes_are_declared_on_assignment():
    counter = Counter()
    counter.slot.n12 = "x"
    assert (counter._getGroupParams("slots"), counter.last_write) == ({"n12": "x"}, ("slot.n12", "x"))
    with pytest.raises(ConfigError, match=r"slot\.m1"):
        counter.slot.m1 = "y"


def test_job_can_declare_component_attribute_names():
    job = EmptyJob(0, 4)
    job._declareParams("main", ["num_peers", "name"])
    job.num_peers, job.name = 3, "x"
    assert job._getGroupParams("main") == {"num_peers": 3, "name": "x"}


@pytest.mark.parametrize(
    ("text", "plain_text", "best_si", "rounded"),
    [
        ("4GB/s", "4000000000 B/s", "4 GB/s", "4e+09 B/s"),
        ("1.5 KiB", "1536 B", "1.536 KB", "1.54e+03 B"),
        ("20ns", "2e-08 s", "20 ns", "2e-08 s"),
        ("0.00012345s", "0.00012345 s", "123.45 us", "0.000123 s"),
        ("1GHz", "1000000000 Hz", "1 GHz", "1e+09 Hz"),
        ("2.5e3 b-s/B", "2500 s-b/B", "2.5 Ks-b/B", "2.5e+03 s-b/B"),
    ],
)
def test_unit_algebra_formatting_matches_sst(text, plain_text, best_si, rounded):
    quantity = UnitAlgebra(text)
    assert (str(quantity), quantity.bestSI(), quantity.precision(3)) == (plain_text, best_si, rounded)


@given(st.integers(1, 10**6), st.integers(1, 999))
def test_unit_algebra_values_are_valid_parameters(size, rate):
    transfer_time = UnitAlgebra(f"{size}B") * UnitAlgebra("8b/B") / UnitAlgebra(f"{rate}Gb/s")
    assert transfer_time.hasUnits("s")
    assert units.picoseconds(transfer_time) == round(Fraction(size * 8000, rate))
    assert transfer_time + transfer_time > transfer_time == transfer_time.invert().invert()
    with pytest.raises(ConfigError, match="different units"):
        transfer_time + UnitAlgebra("1B")
