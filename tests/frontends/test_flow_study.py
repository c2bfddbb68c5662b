"""HPCC's topology, flow and size-distribution files, and the completion-time study."""

import re
import statistics
from itertools import pairwise

import pytest
from ethernet_networks import BANDWIDTH, make_flow_job, make_network, run_job

import merlinpy
from merlinpy import ConfigError, graphs
from merlinpy.report.results.flow_groups import group_flows
from merlinpy.report.results.model import Flow
from merlinpy.traffic.flows.size_distribution import load_size_distribution

# Hosts 1 and 4 are on switch 0, and hosts 2 and 5 on switch 3.
TOPOLOGY = """6 2 5
0 3
0 1 8Gbps 0.001ms 0
2 3 8Gbps 1000ns 0
0 4 8000Mbps 1us 0.000000
5 3 4Gbps 2us 0
0 3 16Gbps 500ns 0
"""
FLOWS = "2\n1 4 3 100 1000 2\n4 5 3 100 1000 2.001\n"
SIZES = "0 0\n1000 50\n9000 100\n"


@pytest.fixture
def write_file(tmp_path):
    def write_text(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return str(tmp_path / name)

    return write_text


@pytest.mark.parametrize("convert", [str, lambda text: "\ufeff" + text.replace("\n", " \r\n").replace(" ", "\t")])
def test_flow_file_runs_between_the_hosts_of_a_topology_file(write_file, convert):
    results = merlinpy.run(write_file("net.txt", convert(TOPOLOGY)), flows=write_file("flows.txt", convert(FLOWS)))
    assert (results.network.routers, results.network.links, results.network.endpoints) == (2, 1, 4)
    assert [(flow.src, flow.dst, flow.start_s, flow.slowdown) for flow in results.flows] == [
        (1, 4, 2, 1),
        (4, 5, 2.001, 1),
    ]
    # Data and ACK have 1,128 B together, the links 3.5 ns per byte, and each switch takes 40 ns.
    assert results.flows[1].ideal_time_s == pytest.approx((1128 * 3.5 + 2 * (3500 + 80)) * 1e-9)


def test_records_beyond_the_count_are_not_read(write_file):
    flows = write_file("flows.txt", FLOWS.replace("2\n", "1\n", 1) + "Free text\n")
    results = merlinpy.run(write_file("net.txt", TOPOLOGY + "Free text"), flows=flows, fabric="tcp")
    assert len(results.flows) == 1 and any("not read from line 3 on" in note for note in results.notes)


@pytest.mark.parametrize("header", ["4 2 4\n2 3", "4 2 1 1 4 H100\n2 3"])
def test_hosts_with_several_links_are_nodes_that_do_not_forward(write_file, header):
    links = "".join(f"\n{host} {switch} 100Gbps 1us 0" for host in (0, 1) for switch in (2, 3))
    description = graphs.describe(write_file("net.txt", header + links))
    assert (description.routers, description.switches, description.endpoints, description.cables) == (4, 2, 2, 4)


@pytest.mark.parametrize("values", ["100Gb/s 1us", "100Gbps 1us 3", "3 100Gb/s 1us"])
def test_edge_list_with_bandwidths_and_latencies_is_not_an_hpcc_topology(write_file, values):
    description = graphs.describe(write_file("ring.txt", "".join(f"{i} {(i + 1) % 3} {values}\n" for i in range(3))))
    assert (description.routers, description.cables) == (3, 3)


@pytest.mark.parametrize(("fabric", "expected_capacity"), [("dcqcn", 16), ("tcp", 44), ("pfc", 65)])
def test_buffer_size_counts_the_segments_of_flows(write_file, fabric, expected_capacity):
    options = {"flows": write_file("flows.txt", FLOWS), "fabric": fabric, "buffer_size": "64KiB"}
    results = merlinpy.run(write_file("net.txt", TOPOLOGY), **options)
    assert set(re.findall(r'"capacity": (\d+)', results.to_json())) == {str(expected_capacity)}


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("net.txt", "6 2 5", "6 2 6", "net.txt, line 7: the file ends before a node of link 6 of 6"),
        ("net.txt", "5 3 4G", "6 3 4G", "net.txt, line 6: a node of link 4 of 5: '6' is out of range"),
        ("net.txt", "500ns 0", "500ns 0.01", "line 7: the error rate of link 5 of 5: links do not corrupt"),
        ("net.txt", "0 3\n0 1", "0 0\n0 1", "line 2: node 0 is listed twice"),
        ("net.txt", "0 3\n0 1", "0 x\n0 1", "line 2: switch 2 of 2: 'x' is not a whole number"),
        ("net.txt", "0 1 8Gbps", "0 1 fast", "line 3: the rate of link 1 of 5: 'fast' is not a bandwidth"),
        ("flows.txt", "2.001", "9" * 101, "line 3: the start of flow 2 of 2 has more than 100 characters"),
        ("sizes.txt", "1000 50", "1000 " + "9" * 100_000 + "x", "sizes.txt, line 2: .* is not a number"),
        ("flows.txt", "2\n1", "3\n1", "flows.txt, line 3: the file ends before the source of flow 3 of 3"),
        ("flows.txt", "4 5", "4 3", "flows.txt, line 3: the destination of flow 2 of 2: 3 is not a host"),
        ("flows.txt", "2.001", "-1", "flows.txt, line 3: the start of flow 2"),
        ("sizes.txt", "9000", "900", "sizes.txt, line 3: the size 900 must lie between 1000"),
        ("sizes.txt", "9000 100", "9000 90", "sizes.txt, line 3: the distribution must end"),
        ("sizes.txt", "1000 50", "1000 x", "sizes.txt, line 2: 'x' is not a number"),
    ],
    ids=lambda value: value[:40],
)
def test_invalid_file_is_refused_with_its_line(write_file, name, old, new, message):
    texts = {"net.txt": TOPOLOGY, "flows.txt": FLOWS, "sizes.txt": SIZES}
    texts[name] = texts[name].replace(old, new)
    topology, flows, sizes = (write_file(*item) for item in texts.items())
    with pytest.raises(ConfigError, match=message):
        merlinpy.run(topology, flows=flows, flow_sizes=sizes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fabric": "credits"}, "need an Ethernet --fabric"),
        ({"traffic": "shift"}, "--traffic is for packet traffic"),
        ({"load": "0.1,0.2"}, "one value"),
        ({"duration": "100s"}, "The limits are 2,000,000 flows"),
    ],
)
def test_options_that_do_not_suit_flows_are_refused(write_file, options, message):
    with pytest.raises(ConfigError, match=message):
        merlinpy.run(write_file("net.txt", TOPOLOGY), flow_sizes=write_file("sizes.txt", SIZES), **options)


@pytest.mark.parametrize("text", [SIZES, "bytes,cdf\n0,0\n1000,0.5\n9000,1\n"])
def test_sizes_are_linear_between_the_points_of_the_cdf(write_file, text):
    distribution = load_size_distribution(write_file("sizes.txt", text))
    assert distribution.compute_mean() == 2750
    assert [distribution.get_size(quantile) for quantile in (0, 0.25, 0.5, 0.75)] == [1, 500, 1000, 5000]


def test_poisson_flows_offer_the_load():
    topo = make_network(endpoints=2)
    job = make_flow_job(topo, BANDWIDTH, flow_sizes=[(0, 0), (1000, 100)], load=0.25, duration="500us")
    flows = run_job(topo, job).flows
    assert sum(flow.size_bytes for flow in flows) == pytest.approx(0.25 * 4 * 500_000, rel=0.1)
    assert len({(flow.src, flow.dst) for flow in flows if flow.src != flow.dst}) == 12
    gaps = [second.start_s - first.start_s for first, second in pairwise(flows)]
    assert statistics.stdev(gaps) == pytest.approx(statistics.mean(gaps), rel=0.15)  # as for any exponential variable


def test_groups_have_percentiles_of_their_finished_flows():
    flows = [Flow(size, 1, size, None, size, 0, 0, 0, 1, size, 1, size) for size in range(1, 2001)]
    flows[-1].finish_s = flows[-1].slowdown = None
    first_group, *_, last_group = groups = group_flows(flows)
    assert [group.max_size_bytes for group in groups] == list(range(100, 2001, 100))
    assert first_group.slowdown == first_group.completion_time_s == type(first_group.slowdown)(50.5, 50, 95, 99)
    assert (last_group.flows, last_group.unfinished, last_group.slowdown.p99) == (100, 1, 1999)


def test_study_is_stored_and_plotted(write_file, tmp_path):
    results = merlinpy.run(write_file("net.txt", TOPOLOGY), flow_sizes=write_file("sizes.txt", SIZES), duration="150us")
    assert sum(group.flows for group in results.flow_groups) == len(results.flows) > 30
    assert "Slowdown p50" in str(results)
    assert merlinpy.load_results(write_file("results.json", results.to_json())).flow_groups == results.flow_groups
    slowdowns = results.figure("slowdown").axes[0].lines[0].get_ydata()
    assert list(slowdowns) == [group.slowdown.p99 for group in results.flow_groups]
