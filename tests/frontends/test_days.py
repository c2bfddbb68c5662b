"""Days configs: analytically derived cases, ids, endpoints, reports, traces and invalid input."""

import csv
import json
import tomllib
from collections import Counter
from pathlib import Path

import networkx as nx
import pytest
from days_configs import (
    format_config,
    make_collective,
    make_flow,
    make_traffic,
    run_config,
)
from hypothesis import given
from hypothesis import strategies as st

import merlinpy
from merlinpy import ConfigError
from merlinpy.compiled import get_uncompiled_reason
from merlinpy.frontends.days import keys
from merlinpy.frontends.days.converters import make_table_converter
from merlinpy.frontends.days.search import ShortestPaths
from merlinpy.frontends.days.topology import create_topology
from merlinpy.frontends.days.workload import Workload

ROOT = Path(__file__).parents[2]
DAYS_CONFIGS = sorted((ROOT.parent / "shared/data/days").glob("*.toml"))
DCQCN = {"rate_gbps": 10, "min_rate_gbps": 1, "max_rate_gbps": 10, "g": 0.5, "mi_factor": 0.5}
DCQCN |= {"ai_rate_gbps": 0.5, "hai_rate_gbps": 1}


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan_flows(**config):
    parsed_config = make_table_converter(keys.Config)(tomllib.loads(format_config(**config)))
    return sorted(Workload(parsed_config, create_topology(parsed_config, []), []).flows, key=lambda flow: flow.id)


def read_rows(name):
    return list(csv.DictReader(Path(f"output/{name}.csv").read_text().splitlines()))


def read_numbers(name):
    return [[float(cell) for cell in row.values()] for row in read_rows(name)]


def test_two_hop_flow_matches_analytical_times():
    results = run_config(edges=[(0, 1), (1, 2)], flow=[make_flow(0, 2, gap=0.5, initial_delay=1)])
    assert read_numbers("sources") == [[3, 0, 1, 2, 3, 3000, 0]]
    assert read_numbers("sinks") == [[4, 0, 0, 10, 3, 3000, 0.5, 2.5]]
    assert results.to_dict()["flows"] == [
        {"id": 0, "delivered_packets": 3, "delivered_bytes": 3000, "mean_delay_s": 2.5, "finish_s": 5}
        | {"start_s": 1, "resent_packets": 0, "src": 0, "dst": 2, "size_bytes": 3000, "ideal_time_s": 4, "slowdown": 1}
    ]
    assert (results.status, results.simulated_time_ps, results.packets.hops) == ("finished", 10**13, 6)
    assert Path("output/pfc.csv").read_text() == ""


def test_full_port_drops_packets():
    results = run_config(switch={"capacity": 2}, report_interval=10, flow=[make_flow(size=5000)])
    assert read_numbers("switches") == [[0, 0, 10] + [0] * 8, [1, 0, 10, 3, 2, 3, 0, 3000, 3000, 1000, 0.875]]
    assert (results.flows[0].mean_delay_s, results.flows[0].finish_s) == (1.875, None)
    assert "never finished, because they lost data that their transport does not retransmit: 0." in results.notes[0]
    ecn_switch = {"capacity": 2, "drop": "ECN_THRESHOLD", "ecn_threshold": 0.5}
    assert run_config(switch=ecn_switch, flow=[make_flow(size=5000)]).packets.delivered == 2


@pytest.mark.parametrize(
    ("switch", "order"),
    [
        ({}, "ABABAB"),
        ({"discipline": "SP", "priorities": [1, 2]}, "ABBBAA"),
        ({"discipline": "WRR", "weights": [1, 2]}, "ABBABA"),
        ({"discipline": "DRR", "weights": [1, 2]}, "AAABBB"),
        ({"discipline": "WFQ", "weights": [1, 2]}, "ABBBAA"),
        ({"discipline": "VirtualClock", "vticks": [0.0005, 0.001]}, "AABABB"),
    ],
)
def test_scheduler_determines_departure_order(switch, order):
    run_config(switch=switch, report_interval=1, flow=[make_flow(), make_flow(initial_delay=0.0625)])
    assert "".join("AB"[int(row["flow_id"])] for row in read_rows("sinks") if row["received_packets"] == "1") == order


def test_departure_precedes_a_simultaneous_arrival():
    flows = [make_flow(size=4000, gap=0.3), make_flow(size=3000, gap=2, initial_delay=1)]
    results = run_config(switch={"discipline": "SP", "priorities": [1, 2]}, flow=flows)
    assert [flow.mean_delay_s for flow in results.flows] == pytest.approx([2.8, 2])
    flows = [make_flow(size=2000), make_flow(size=1000, initial_delay=1)]
    assert run_config(switch={"capacity": 1}, flow=flows).packets.dropped == 0


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        pytest.param(
            {"flow": [make_flow(size=2000, gap=1, initial_delay=2), make_flow(size=2000, gap=2)]},
            [(2, 1.5), (2, 1.5)],
            id="sources go by id",
        ),
        pytest.param(
            {
                "edges": [(0, 1), (1, 2)],
                "flow": [make_flow(1, 0, size=1000, initial_delay=1), make_flow(2, 0, size=1000)],
            },
            [(1, 2), (1, 2)],
            id="ports go before sources",
        ),
        pytest.param(
            {
                "edges": [(0, 1), (0, 2), (2, 3), (1, 4)],
                "switch": {"capacity": 2},
                "flow": [
                    make_flow(1, 0, size=5000, gap=2, initial_delay=1),
                    make_flow(4, 0, size=6000, gap=0.5, initial_delay=2),
                ],
            },
            [(4, 2), (5, 4.2)],
            id="a port frees a slot for a later port",
        ),
        pytest.param(
            {
                "switch": {"discipline": "VirtualClock", "vticks": [0.000125, 0.0000625]},
                "flow": [make_flow(size=4000, gap=0.15625), make_flow(size=4000, gap=0.1875, initial_delay=0.5)],
            },
            [(4, 5.015625), (4, 2.96875)],
            id="equal tags",
        ),
    ],
)
def test_tie_order_matches_daytone(config, expected):
    """The counts and mean delays are those of daytone 0.3.4."""
    flows = run_config(duration=20, **config).flows
    assert [(flow.delivered_packets, round(flow.mean_delay_s, 6)) for flow in flows] == expected


def test_thousands_of_simultaneous_sources_fire_in_id_order():
    flows = [make_flow(size=2, packet=1, gap=3 + index % 2, initial_delay=1 - index % 2) for index in range(1100)]
    finish_times = [flow.finish_s for flow in run_config(switch={"capacity": 0}, flow=flows).flows]
    assert finish_times == pytest.approx([4.001 + index / 1000 for index in range(1100)])


def test_tcp_jitter_depends_on_the_seed_unless_disabled():
    def run_flows(seed, **tcp):
        flows = [make_flow(n, 3, "TCP", size=100_000, tcp={"cc_algorithm": "Reno", **tcp}) for n in (1, 2)]
        config = {"edges": [(0, 1), (0, 2), (0, 3)], "switch": {"port_rate": 1e7, "capacity": 5}, "flow": flows}
        return run_config(seed=seed, **config).flows

    assert run_flows(1) != run_flows(2) and run_flows(1, jitter=0) == run_flows(2, jitter=0)


def test_ring_allreduce_matches_analytical_times():
    triangle_edges, gather_collective = [(0, 1), (1, 2), (2, 0)], make_collective("Gather", 1, 0)
    results = run_config(
        edges=triangle_edges, collective=[make_collective("RingAllReduce", 3, 3001), gather_collective]
    )
    assert [(flow.start_s, flow.finish_s) for flow in results.flows[:12]] == [
        *[(0, 1), (2, 4), (0, 1), (1, 2), (0, 2), (2, 3)],
        *[(4, 5), (5, 6), (4, 6), (6, 7), (3, 4), (6, 8)],
    ]
    assert (results.packets.delivered, results.flows[12].id, results.collectives[0].time_s) == (16, 12, 8)
    results = run_config(edges=triangle_edges, collective=[make_collective("RingAllReduce", 3)])
    assert (results.packets.delivered, results.collectives[0].time_s) == (12, 4)


def test_reno_matches_analytical_times():
    tcp_flow = make_flow(kind="TCP", size=2048, packet=512, tcp={"cc_algorithm": "TCPReno"})
    (flow_result,) = run_config(switch={"port_rate": 409_600}, legacy_e5_metrics=True, flow=[tcp_flow]).flows
    assert (flow_result.mean_delay_s, flow_result.finish_s) == (0.019609375, 0.04078125)
    assert read_numbers("sources") == [[2, 0, 0, 0.04078125, 4, 2048, 2048]]
    assert ",".join(read_rows("tcp_metrics")[0].values()) == "0,4,2048,512,0,0,2048,true,40781250,0,0,0,true"


def test_dcqcn_rate_recovers_after_one_notification():
    """A packet that is not ECN-capable occupies the port once, so that exactly one packet is marked."""
    switch = {"port_rate": 1e10, "capacity": 100, "drop": "ECN_THRESHOLD", "ecn_threshold": 0.01}
    dcqcn_flow = make_flow(kind="DCQCN", size=None, duration=0.00055, dcqcn=DCQCN)
    run_config(
        switch=switch,
        event_traces=["dcqcn"],
        flow=[dcqcn_flow, make_flow(size=2500, packet=2500, initial_delay=1.05e-5)],
    )
    events = [row for row in read_rows("dcqcn_events") if row["kind"] != "cnp_sent"]
    assert [row["kind"] for row in events] == ["cnp_recv"] + ["timer_tick"] * 5
    assert [int(row["rate_bps"]) / 1e9 for row in events] == [7.5, 7.5, 8, 8.5, 9.5, 10]
    assert [int(row["alpha_ppb"]) / 1e9 for row in events] == [0.5, 0.5, 0.25, 0.125, 0.0625, 0.03125]


def test_tcp_uses_512_byte_segments_for_variable_packet_sizes():
    tcp_flow = make_flow(
        kind="TCP", tcp={"cc_algorithm": "bbr"}, pkt_size_dist={"type": "Uniform", "low": 2000, "high": 2500}
    )
    (flow_result,) = run_config(switch={"port_rate": 1e6}, flow=[tcp_flow]).flows
    assert (flow_result.delivered_packets, flow_result.delivered_bytes) == (6, 3000)


@pytest.mark.parametrize("kind", ["PacketDistribution", "DCQCN"])
def test_dependent_flow_starts_when_all_data_has_arrived(kind):
    flows = [make_flow(kind=kind, dcqcn=DCQCN), make_flow(1, 0, size=1000, keys={"starts_after": [0]})]
    assert [(flow.start_s, flow.finish_s) for flow in run_config(flow=flows).flows] == [(0, 3), (3, 4)]


def test_flow_with_packet_loss_has_no_finish_time():
    flows = [make_flow(size=2000), make_flow(size=2000, gap=3, initial_delay=0.5)]
    _, flow = run_config(switch={"capacity": 1}, flow=flows).flows
    assert (flow.delivered_bytes, flow.finish_s) == (1000, None)


def test_reno_window_is_not_capped():
    flow = make_flow(kind="TCP", size=3_000_000, packet=10_000, tcp={"cc_algorithm": "Reno"})
    (flow_result,) = run_config(switch={"port_rate": 1e11}, link={"propagation_ns": 5000}, flow=[flow]).flows
    assert flow_result.finish_s < 0.6 * 3_000_000 / 65_535 * 30e-6  # a capped window sends 65,535 B per round trip


def test_names_are_accepted_and_pfc_works_with_propagation():
    link_config = {"mode": "Pfc", "propagation_ns": 1000, "pfc": {"xoff": [2000] * 8, "xon": [1000] * 8}}
    gather_collective = make_collective("Gather", 2, 9000, sources=[0, 1], sinks=[2, 2], name="gradients")
    config = {"name": "chain", "nodes": [{"id": 0, "name": "New York"}], "edges": [(0, 1), (1, 2)], "duration": 30}
    results = run_config(**config, switch={"capacity": 1}, link=link_config, collective=[gather_collective])
    assert results.packets.pause_frames and results.collectives[0].time_s == pytest.approx(20.000003)


def test_sized_tcp_flow_uses_non_placeholder_arr_dist():
    flow = make_flow(kind="TCP", gap=2, tcp={"cc_algorithm": "Reno"})
    assert run_config(switch={"port_rate": 8e6}, flow=[flow]).flows[0].finish_s == pytest.approx(4.00104)


@pytest.mark.parametrize(("start", "first_write"), [(0, 0.1), (0.1, 0.1), (0.15, 0.6)])
def test_app_source_delays_tcp_data_to_its_next_tick(start, first_write):
    traffic = make_traffic(1000, tcp={"cc_algorithm": "Reno"}, initial_delay=start)
    broadcast_collective = make_collective("Broadcast", 1, flow_type="TCP", traffic=traffic)
    app_source = {"initial_delay": 100_000, "run_interval": 500_000}
    (flow,) = run_config(switch={"port_rate": 8e6}, app_source=app_source, collective=[broadcast_collective]).flows
    assert flow.finish_s == pytest.approx(first_write + 0.00104)


@pytest.mark.parametrize(("pfc", "finish_time"), [({}, 3), ({"drain_interval": 2.5}, 3.5)])
def test_blocked_ingress_retries_at_the_drain_interval(pfc, finish_time):
    results = run_config(switch={"capacity": 1}, link={"mode": "Pfc", "pfc": pfc}, flow=[make_flow()])
    assert results.flows[0].finish_s == finish_time


def test_log_interval_is_alias_of_report_interval():
    run_config(log_interval=2, flow=[make_flow()])
    assert len(read_rows("sinks")) == 5


def test_times_are_rounded_up_and_host_links_add_two_hops():
    single_packet_flows = [make_flow(size=512, packet=512)]
    assert run_config(switch={"port_rate": 1e11}, flow=single_packet_flows).flows[0].finish_s == 41e-9
    assert (
        run_config(switch={"port_rate": 1e11}, time_quantum_ns=25, flow=single_packet_flows).flows[0].finish_s == 50e-9
    )
    assert run_config(model_host_attachment=True, flow=[make_flow(size=1000)]).flows[0].finish_s == 3
    assert run_config(link={"propagation_ns": 1000}, flow=[make_flow(size=1000)]).flows[0].finish_s == 3.000003


def test_flow_end_time_is_exclusive_and_run_end_time_inclusive():
    (flow_result,) = run_config(flow=[make_flow(size=None, duration=10, gap=1)]).flows
    assert (flow_result.delivered_packets, flow_result.finish_s) == (10, 10)


def test_starts_before_mirrors_starts_after_and_replaces_the_initial_delay():
    flows = [
        make_flow(initial_delay=9),
        make_flow(size=1000, keys={"starts_before": [0]}),
        make_flow(keys={"starts_after": [0, 1]}),
    ]
    assert [(flow.start_s, flow.finish_s) for flow in run_config(flow=flows).flows] == [(1, 4), (0, 1), (4, 7)]


def test_ids_are_consecutive_across_flows_sets_and_collectives():
    flow_set = {"flow_type": "PacketDistribution", "flow_count": 2, "traffic": make_traffic()}
    ring_collectives = make_collective("RingAllReduce", 2, collective_count=2, first_flow_id=20)
    config = {
        "collective_set": [ring_collectives],
        "collective": [make_collective("Broadcast", 3)],
        "flow_set": [flow_set],
    }
    flows = plan_flows(**config, flow=[make_flow(), make_flow(keys={"flow_id": 5})])
    assert [flow.id for flow in flows] == [0, 5, 6, 7, 8, 9, 10, *range(20, 28)]


def test_collectives_draw_independent_endpoints():
    entries = [make_collective(kind, 3, collective_count=8) for kind in ("Broadcast", "Gather", "AllReduce")]
    flows = plan_flows(edges=nx.path_graph(9).edges, collective_set=entries)
    for index in range(3):
        groups = [flows[24 * index + 3 * i :][:3] for i in range(8)]
        roots = [{flow.sink if index else flow.source for flow in group} for group in groups]
        assert all(len(root) == 1 for root in roots) and len(set().union(*roots)) > 2
    assert all(flow.source != flow.sink for flow in flows)


def test_broadcast_flows_share_a_random_stream_and_gather_flows_do_not():
    random_traffic = {"traffic": make_traffic(1, pkt_size_dist={"type": "DiscreteUniform", "low": 1, "high": 1000})}
    results = run_config(collective=[make_collective(kind, 4) | random_traffic for kind in ("Broadcast", "Gather")])
    delivered_sizes = [flow.delivered_bytes for flow in results.flows]
    assert (len(set(delivered_sizes[:4])), len(set(delivered_sizes[4:]))) == (1, 4)


@pytest.mark.parametrize(
    ("pairing", "pairs"),
    [("SwitchOffsetHalf", [(0, 4), (7, 3), (8, 12)]), ("SameSwitchNext", [(0, 8), (7, 15), (8, 0)])],
)
def test_pairing_selects_expected_hosts(pairing, pairs):
    tcp_traffic = make_traffic(tcp={"cc_algorithm": "CUBIC"})
    config = {
        "topology": {"category": "FatTree", "fat_tree": {"k": 4, "hosts_per_edge": 2}},
        "flow_set": [{"flow_type": "TCP", "flow_count": 9, "traffic": tcp_traffic, "pairing": pairing}],
    }
    flows = plan_flows(**config)
    assert [(flows[i].source, flows[i].sink) for i in (0, 7, 8)] == pairs
    assert all(flow.finish_s is not None for flow in run_config(switch={"port_rate": 1e9}, **config).flows)


def make_topology(category, name, **values):
    config = tomllib.loads(format_config(topology={"category": category, name: values}))
    return create_topology(make_table_converter(keys.Config)(config), [])


def test_topologies_use_days_node_ids():
    fat_tree = make_topology("FatTree", "fat_tree", k=4)
    assert (len(fat_tree.nodes), len(fat_tree.edges), fat_tree.hosts) == (20, 32, list(range(8)))
    assert [sorted(fat_tree.neighbours[node]) for node in (0, 8, 9)] == [[8, 9], [0, 1, 16, 17], [0, 1, 18, 19]]
    assert sorted(make_topology("Torus", "torus", dim=3, n=4).neighbours[0]) == [1, 3, 4, 12, 16, 48]
    assert len(make_topology("Torus", "torus", dim=2, n=2).edges) == 4
    dragonfly = make_topology("Dragonfly", "dragonfly", routers_per_group=2, global_ports_per_router=2)
    assert [sorted(dragonfly.neighbours[node]) for node in (0, 1, 9)] == [[1, 3, 5], [0, 6, 8], [4, 6, 8]]


def test_shortest_path_ties_match_daytone():
    shortest_paths = ShortestPaths(make_topology("FatTree", "fat_tree", k=4).neighbours)
    assert [shortest_paths.find_path(*pair) for pair in ((0, 1), (0, 7), (6, 2))] == [
        [0, 9, 1],
        [0, 8, 16, 14, 7],
        [6, 15, 18, 11, 2],
    ]


@given(st.integers(2, 30), st.integers(0, 1000))
def test_path_lengths_match_networkx(nodes, seed):
    graph = nx.gnm_random_graph(nodes, 2 * nodes - 3, seed)
    shortest_paths = ShortestPaths([list(graph[node]) for node in range(nodes)])
    for source in (0, nodes - 1):
        path_lengths = nx.shortest_path_length(graph, source)
        for sink in graph:
            path = shortest_paths.find_path(source, sink)
            assert len(path) == path_lengths.get(sink, -1) + 1 and nx.is_path(graph, path)


def test_ecmp_is_independent_of_the_seed_and_an_explicit_path_overrides_it():
    square_edges, packet_counts = [(0, 1), (1, 3), (0, 2), (2, 3)], []
    for seed in (1, 2):
        results = run_config(
            seed=seed, edges=square_edges, flow=[make_flow(0, 3, keys={"routing": "ECMP"}, size=1, packet=1)] * 100
        )
        packet_counts.append({link.dst: link.packets for link in results.links if link.src == "0"})
    assert packet_counts[0] == packet_counts[1] and 35 < packet_counts[0]["1"] < 65
    results = run_config(edges=square_edges, flow=[make_flow(0, 1, keys={"routing": "ECMP", "path": [0, 2, 3, 1]})])
    assert results.packets.hops == 9


@given(st.integers(1, 1000), st.sampled_from([None, 0.7, 2]), st.sampled_from(["None", "Pfc"]))
def test_report_rows_sum_to_the_results(seed, interval, mode):
    random_traffic = {"arr_dist": {"type": "Exp", "lambda": 2}, "initial_delay": 0.3}
    entries = [
        {
            "flow_type": "PacketDistribution",
            "flow_count": 4,
            "traffic": make_traffic(None, duration=12, **random_traffic),
        },
        {"flow_type": "PacketDistribution", "flow_count": 2, "traffic": make_traffic(4000, **random_traffic)},
    ]
    config = {"seed": seed, "report_interval": interval, "link": {"mode": mode}, "switch": {"capacity": 2}}
    results = run_config(**config, edges=[(0, 1), (1, 2)], flow_set=entries)
    packet_totals = results.packets

    def sum_column(name, column):
        return sum(int(row[column]) for row in read_rows(name))

    assert sum_column("sources", "sent_packets") == packet_totals.sent
    assert sum_column("sinks", "received_packets") == packet_totals.delivered
    assert sum_column("switches", "dropped_packets") == packet_totals.dropped
    assert sum_column("switches", "forwarded_packets") == packet_totals.hops
    assert mode == "None" or packet_totals.dropped == 0


def test_traces_fill_every_column_and_are_truncated_when_disabled():
    link_config = {"mode": "Pfc", "pfc": {"xoff": [2000] * 8, "xon": [1000] * 8, "refresh_interval": 0.001}}
    tcp_flow = make_flow(0, 2, "TCP", size=60_000, tcp={"cc_algorithm": "CUBIC", "ecn": True})
    flows = [tcp_flow, make_flow(1, 2, "DCQCN", size=100_000, dcqcn=DCQCN), make_flow(0, 2, size=30_000, gap=1e-4)]
    config = {"edges": [(0, 1), (1, 2)], "link": link_config, "flow": flows, "duration": 1}
    for discipline in ("DRR", "WFQ"):
        switch = {"port_rate": 1e7, "capacity": 4, "drop": "ECN_THRESHOLD", "discipline": discipline, "weights": [1, 2]}
        results = run_config(**config, switch=switch, event_traces=True)
        trace_names = [f"{name}_events" for name in ("aqm", discipline.lower(), "cubic", "dcqcn", "pfc")]
        assert json.loads(Path("output/traces.json").read_text()) == {
            "version": 1,
            "traces": [f"{trace_name}.csv" for trace_name in trace_names],
        }
        for name in trace_names:
            rows = read_rows(name)
            assert all(None not in row and None not in row.values() for row in rows)
            assert [int(row["event_id"]) for row in rows] == list(range(len(rows)))
        assert Counter(row["action"] for row in read_rows("aqm_events"))["mark_ecn"] == results.packets.marked > 0
        pause_count = sum(row["kind"] == "pfc_sent" and row["pause_quanta"] != "0" for row in read_rows("pfc_events"))
        assert (
            pause_count == results.packets.pause_frames == sum(int(row["pause_frames"]) for row in read_rows("pfc")) > 0
        )
        assert run_config(**config, switch=switch).flows == results.flows
    assert read_rows("aqm_events") == []


def test_zero_pause_quanta_drops_on_full_input_buffer():
    pfc_config = {"pause_quanta": [0] * 8, "buffer_capacity": [2000] * 8}
    flows = [make_flow(0, 2, size=8000), make_flow(1, 2, size=8000)]
    results = run_config(
        edges=[(0, 1), (1, 2)], switch={"capacity": 1}, link={"mode": "Pfc", "pfc": pfc_config}, flow=flows
    )
    assert results.packets.dropped_by_reason == {
        "the input was full": sum(int(row["dropped_packets"]) for row in read_rows("pfc"))
    }


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"sead": 1}, "'sead'. Did you mean 'seed'"),
        ({"seed": None}, "seed must be set"),
        ({"duration": "10"}, "duration: '10' is not a number"),
        ({"duration": 1e7}, "duration: .* out of range"),
        ({"report_interval": 1e-9}, "more rows than the limit"),
        ({"switch": {"discipline": "fifo"}}, "switch: discipline: 'fifo' is unknown"),
        ({"switch": {"discipline": "DRR"}}, "switch: weights: the list is empty"),
        ({"switch": {"discipline": "WFQ", "weights": [1, 0]}}, "switch: weights: 0 is out of range"),
        ({"hosts": [0, 7]}, "hosts: there is no node 7"),
        ({"topology": {"category": "Torus"}}, r"needs the table \[topology.torus\]"),
        ({"topology": {"category": "FatTree", "fat_tree": {"k": 10_000}}}, "than the limit"),
        ({"link": {"pfc": {"xoff": [1]}}}, "link: pfc: xoff: .* exactly 8"),
        ({"flow": make_flow()}, "double brackets"),
        ({"flow": [make_flow(), make_flow(sise=1)]}, "flow: entry 2: traffic: .* Did you mean 'size'"),
        ({"flow": [make_flow(0, 5)]}, "5 is not a host"),
        ({"flow": [make_flow(gap=0)]}, "arr_dist: gaps must be more than zero"),
        ({"flow": [make_flow(size=None)]}, "size or duration"),
        ({"flow": [make_flow(kind="TCP")]}, "needs the table tcp"),
        ({"flow": [make_flow(arr_dist={"type": "Exp", "rate": 1})]}, "arr_dist: .*'rate' is no key"),
        ({"flow": [make_flow(), make_flow(keys={"flow_id": 0})]}, "flow_id: 0 is too low"),
        ({"edges": [(0, 1), (1, 2)], "flow": [make_flow(0, 2, keys={"path": [0, 2]})]}, r"no edge \[0, 2\]"),
        ({"edges": [(0, 1), (2, 3)], "flow": [make_flow(0, 3)]}, "no path leads from host 0 to host 3"),
        ({"edges": [(0, 1), (2, 3)], "flow": [make_flow(0, 3, keys={"routing": "ECMP"})]}, "no path leads"),
        ({"flow": [make_flow(keys={"starts_after": [4]})]}, "starts_after.* flow 4, which does not exist"),
        (
            {"flow": [make_flow(keys={"starts_after": [1], "starts_before": [1]}), make_flow()]},
            "cycle.*0 before 1 before 0",
        ),
        ({"collective": [make_collective("Gather", 2, sources=[0, 1], sinks=[1, 0])]}, "sinks of a Gather"),
        ({"collective": [make_collective("Gather", 2, sources=[0, 1])]}, "both sources and sinks"),
        ({"collective": [make_collective("RingAllReduce", 3)]}, "all 2 hosts"),
        ({"collective": [make_collective("RingAllReduce", 1000)]}, "more flows than the limit"),
    ],
)
def test_invalid_config_raises_and_preserves_existing_reports(config, message):
    Path("output").mkdir()
    Path("output/sinks.csv").write_text("old")
    with pytest.raises(ConfigError, match=f"^case.toml: .*{message}"):
        run_config(**config)
    assert [path.read_text() for path in Path("output").iterdir()] == ["old"]


def test_command_accepts_bom_crlf_and_overrides_and_writes_a_report(run_command):
    config_text = (ROOT / "topologies/fattree-days.toml").read_text()
    Path("case.toml").write_text(config_text, encoding="utf-8-sig", newline="\r\n")
    overrides = ["--set", "flow_set.traffic.size=5000", "--set", "switch.discipline=WFQ"]
    process = run_command("run", "case.toml", *overrides, "--json", "out.json", "--report", "out.html")
    assert process.returncode == 0 and "Flows: 128 of 128 finished" in process.stderr
    assert merlinpy.load_results("out.json").flows[15].delivered_bytes == 5000
    assert "The distribution of flow completion times" in Path("out.html").read_text()
    assert run_command("run", "case.toml", "--set", "switch.rate=1").returncode == 2


def test_sweep_varies_keys_and_writes_separate_reports_per_point():
    Path("case.toml").write_text(format_config(flow=[make_flow(size=5000)]))
    table = merlinpy.sweep("case.toml", vary={"switch.capacity": [1, 3]}, store="points")
    assert [row["dropped"] for row in table.rows] == [3, 1]
    assert len(list(Path("points").rglob("sinks.csv"))) == 2 and not Path("output").exists()


@pytest.mark.skipif(bool(get_uncompiled_reason()), reason="too slow for the uncompiled engine")
@pytest.mark.parametrize("path", DAYS_CONFIGS, ids=lambda path: path.stem)
def test_upstream_days_configs_run(path):
    duration = tomllib.loads(path.read_text()).get("duration", 1500)
    results = merlinpy.run(path, overrides={"duration": duration / 100} if "fattree" in path.stem else {})
    assert results.status == "finished" and results.packets.delivered
