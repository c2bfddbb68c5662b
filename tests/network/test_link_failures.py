"""Link failures, restorations and bandwidth changes, with and without random route updates."""

import json
import random
from collections import defaultdict
from itertools import islice
from pathlib import Path

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_router, make_system, make_topo
from probes import Packet, Probe, Scenario, list_arrivals

import merlinpy
from merlinpy import (
    ConfigError,
    Controller,
    DijkstraController,
    LinkControl,
    ShiftTarget,
    UpdateError,
    topoDragonFly,
    topoFatTree,
    topoHyperX,
    topoMesh,
    topoTorus,
)
from merlinpy.network.control.series import MAX_SAMPLES

ROOT = Path(__file__).parents[2]
US = 10**6
seeds = st.integers(0, 2**32)


class RandomUpdateController(Controller):
    """Installs random paths or next hops, and fails, restores and slows random links."""

    def __init__(self, seed, is_dest_tag=False, **attributes):
        super().__init__(**attributes)
        self.rng, self.is_dest_tag = random.Random(seed), is_dest_tag

    def on_interval(self, view):
        rng = self.rng
        if self.now > 300_000:
            return
        source, target = rng.choice(view.links.tolist())
        rng.choice([self.fail_link, self.restore_link, self.restore_link])(source, target)
        self.set_link_bw(*rng.choice(view.links.tolist()), rng.choice(["1GB/s", "8GB/s"]))
        graph = nx.Graph(view.links.tolist())
        source, target = rng.sample(sorted(graph), 2)
        if self.is_dest_tag:
            try:
                self.install(
                    next_hops={
                        (router_id, target): [rng.choice(list(graph[router_id]))]
                        for router_id in (source, rng.choice(list(graph)))
                    }
                )
            except UpdateError as error:
                assert "loop" in str(error) or "channels" in str(error)
        else:
            weighted_paths = [
                (rng.random() + 0.1, path[1:]) for path in islice(nx.all_simple_paths(graph, source, target), 3)
            ]
            self.install({(source, target): rng.choice([weighted_paths, weighted_paths, None])})

    def on_refused(self, error):
        assert "another controller" in str(error)


def make_failure_scenario(seed, layers):
    """Return a random congested `Scenario` with scheduled link failures and up to three controllers."""
    scenario, rng = Scenario(seed, layers), random.Random(seed)
    topo = scenario.system.topology
    is_dest_tag = "source" not in layers and rng.random() < 0.5
    if is_dest_tag:
        algorithm = rng.choice(["nonadaptive", "ECMP", "adaptive", "UGAL"])
        topo.addParams({"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": algorithm})
    else:
        topo.source_routing_algo = rng.choice(["weighted", "weighted", "UGAL", "UGAL_L", "valiant"])
    for _ in range(rng.randint(1, 6)):
        change_link = rng.choice([topo.fail_link, topo.restore_link])
        change_link(*rng.choice(topo.edges), at=f"{rng.randrange(200_000)}ps")
    for index in range(rng.randint(0, 3)):
        timing_params = {name: rng.choice(["0ns", "7ns", "90ns"]) for name in ("telemetry_delay", "install_delay")}
        timing_params["interval"] = rng.choice(["30ns", "110ns"])
        scenario.system.addController(
            RandomUpdateController(seed + index, is_dest_tag, **timing_params)
            if index
            else DijkstraController(**timing_params)
        )
    return scenario


stacks = st.sampled_from([["reorder"], ["source", "reorder"], ["reorder", "source"], ["relay", "reorder", "plugin"]])


@settings(max_examples=15)
@given(seeds, stacks)
def test_undropped_packets_arrive_once_and_in_order(seed, layers):
    scenario = make_failure_scenario(seed, layers)
    results = scenario.system.run()
    packet_counts, arrival_indices = results.packets, [arrival.index for arrival in list_arrivals(scenario.job)]
    assert (results.status, packet_counts.sent, packet_counts.in_flight) == ("finished", len(scenario.plan), 0)
    assert len(arrival_indices) == len(set(arrival_indices)) == packet_counts.sent - packet_counts.dropped
    assert sum(sample.dropped for sample in results.series) == sum(packet_counts.dropped_by_reason.values())
    for endpoint in scenario.job.instances:
        indices_by_flow = defaultdict(list)
        for arrival in endpoint.arrivals:
            assert scenario.plan[arrival.index].dest == endpoint.endpoint_id
            indices_by_flow[scenario.plan[arrival.index].src, arrival.vn].append(arrival.index)
        assert all(flow_indices == sorted(flow_indices) for flow_indices in indices_by_flow.values())
    for router in scenario.router.instances:
        for port in router.ports:
            if router.get_neighbour(port.number) is not None:
                assert {port.count_eventual_credits(pool_index) for pool_index in range(port.vc_count)} == {
                    scenario.router_flits
                }


@given(seeds, stacks, st.integers(1, 300))
def test_each_packet_is_delivered_dropped_or_buffered_once(seed, layers, stop):
    scenario = make_failure_scenario(seed, layers)
    packet_counts = scenario.system.run(f"{stop}ns").packets
    components = scenario.router.instances + scenario.link_control.instances
    buffered_indices = [request.payload for component in components for request in component.list_buffered_packets()]
    assert (
        len(buffered_indices)
        == len(set(buffered_indices))
        == packet_counts.sent - packet_counts.delivered - packet_counts.dropped
    )


@settings(max_examples=15)
@given(seeds, stacks)
def test_passive_controller_changes_no_result(seed, layers):
    baseline_scenario, observed_scenario = Scenario(seed, layers), Scenario(seed, layers)
    observed_scenario.system.sample_interval = "1777ps"
    observed_scenario.system.topology.vcs_per_vn = baseline_scenario.system.topology.vcs_per_vn = 14
    observed_scenario.system.addController(Controller(interval="113ns"))
    baseline_scenario.system.run()
    observed_scenario.system.run()
    assert list_arrivals(baseline_scenario.job) == list_arrivals(observed_scenario.job)


def test_drops_are_counted_by_reason():
    topo = make_topo(nx.path_graph(2), link_latency="100ns")
    topo.set_link_bw(0, 1, "1GB/s")
    topo.fail_link("1", "0", at="300ns")
    topo.restore_link(0, 1, at="1us")
    packets_to_send = [Packet(0, 1, 32, time=time_ns * 1000) for time_ns in [*range(0, 250, 10), 500, 1500]]
    job = Probe(2, packets_to_send, configure_nic(LinkControl()))
    results = make_system(topo, job).run()
    drops_by_reason = results.packets.dropped_by_reason
    assert drops_by_reason["on a link that failed"] in (3, 4)  # 110 ns of propagation, and one packet every 32 ns
    assert drops_by_reason["queued for a link that failed"] > 10
    assert drops_by_reason["routed to a failed link"] == 1
    assert list_arrivals(job)[-1].index == len(packets_to_send) - 1
    assert [(event.time_ps, event.event) for event in results.link_events] == [
        (0, "bandwidth"),
        (300_000, "failed"),
        (US, "restored"),
    ]


def test_time_series_shows_a_bandwidth_reduction():
    topo = make_topo(nx.path_graph(2))
    topo.set_link_bw(0, 1, "2GB/s", at="2us")
    series = make_system(topo, make_load(topo, offered_load=0.5, collect_time="4us")).run().series
    assert [sample.end_ps for sample in series] == [US, 2 * US, 3 * US, 4 * US, 4_300_000]
    assert (series[1].throughput, series[1].max_utilization) == pytest.approx((0.5, 0.5), abs=0.01)
    assert (series[3].throughput, series[3].max_utilization) == pytest.approx((0.25, 1), abs=0.01)


def test_time_series_is_downsampled_at_max_samples():
    topo = make_topo(nx.path_graph(2))
    system = make_system(topo)
    system.sample_interval = "100ps"
    results = system.run()
    series = results.series
    assert MAX_SAMPLES // 2 <= len(series) < MAX_SAMPLES
    assert [sample.start_ps for sample in series] == [0] + [sample.end_ps for sample in series[:-1]]
    mean_utilization = sum(sample.mean_utilization * (sample.end_ps - sample.start_ps) for sample in series) / US
    assert mean_utilization == pytest.approx(sum(link.utilization for link in results.links) / 2)


def test_disconnected_endpoints_are_reported():
    topo = make_topo(nx.cycle_graph(5), endpoints=2)
    for source, target, failure_time, restore_time in (
        (0, 1, "100ns", "900ns"),
        (2, 3, "200ns", "400ns"),
        (0, 4, "500ns", "2us"),
    ):
        topo.fail_link(source, target, at=failure_time)
        topo.restore_link(source, target, at=restore_time)
    results = make_system(topo).run()
    intervals = [(interval.start_ps, interval.end_ps, interval.endpoints) for interval in results.cut_off]
    assert intervals == [(200_000, 400_000, [2, 3, 4, 5]), (500_000, 900_000, [0, 1])]
    assert "Cut off from 500 ns to 900 ns: 2 endpoint(s), 0, 1" in repr(results)
    assert "1 change(s) of links, from 2 us on, were due after the run's end." in results.notes


@pytest.mark.parametrize("algorithm", ["adaptive", "UGAL"])
def test_adaptive_routing_returns_to_a_restored_link(algorithm):
    topo = make_topo(routing_mode="dest_tag_routing", dest_tag_routing_algo=algorithm)
    topo.fail_link(0, 1)
    topo.restore_link(0, 1, at="100ns")
    nic = configure_nic(LinkControl())
    results = make_system(topo, make_load(topo, pattern=ShiftTarget(shift=2), network_interface=nic)).run()
    packet_count_by_link = {(link.src, link.dst): link.packets for link in results.links}
    assert results.packets.dropped and packet_count_by_link["0", "1"] > 0.6 * packet_count_by_link["2", "3"]


REGULAR_SHAPES = {
    topoTorus: {"shape": "3x3", "width": "2x1", "local_ports": 1},
    topoMesh: {"shape": "3x2", "width": "1x1", "local_ports": 1},
    topoHyperX: {"shape": "3x2", "width": "1x1", "local_ports": 1},
    topoFatTree: {"shape": "2,2:4"},
    topoDragonFly: {"hosts_per_router": 1, "routers_per_group": 2, "intergroup_links": 1, "num_groups": 3},
}


@pytest.mark.parametrize("cls", REGULAR_SHAPES)
@pytest.mark.parametrize("has_controller", [False, True])
def test_links_fail_in_regular_topologies(cls, has_controller):
    topo = cls(router=make_router(), link_latency="10ns", **REGULAR_SHAPES[cls])
    peer_router = min(topo.loaded_graph[0])
    topo.fail_link(topo.getRouterNameForId(0), peer_router, at="400ns")
    system = make_system(
        topo, make_load(topo, **{} if has_controller else {"network_interface": configure_nic(LinkControl())})
    )
    system.sample_interval = "200ns"
    if has_controller:
        system.addController("dijkstra")
    drop_counts = [sample.dropped for sample in system.run().series]
    assert drop_counts[:2] == [0, 0] and (drop_counts[-1] == 0) == has_controller


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda topo: topo.fail_link(0, 2), "no link joins routers 0 and 2. The first has links to 1, 3"),
        (lambda topo: topo.fail_link(1, 1), "no link joins"),
        (lambda topo: topo.restore_link(0, 9), "there is no router 9"),
        (lambda topo: topo.fail_link("zero", 1), "there is no router 'zero'"),
        (lambda topo: topo.fail_link(0, 1, at=20), "20"),
        (lambda topo: topo.fail_link(0, 1, at="-1us"), "-1us"),
        (lambda topo: topo.set_link_bw(0, 1, "0Gb/s"), "0Gb/s"),
        (lambda topo: topo.set_link_bw(0, 1, "9GB/s", at="1s"), "Raise xbar_bw"),
    ],
)
def test_invalid_link_change_is_rejected_before_the_run(change, message):
    topo = make_topo()
    with pytest.raises(ConfigError, match=message):
        change(topo)
        make_system(topo).run()


@pytest.mark.parametrize("late_call", ["topo.fail_link(0, 1)", "system.addController(DijkstraController())"])
def test_change_after_build_raises_config_error(write_script, late_call):
    with pytest.raises(ConfigError, match=r"must come before system\.build"):
        merlinpy.run(write_script(f"topo = make_topo(); system = make_system(topo); system.build(); {late_call}"))


def test_command_line_configures_failures_and_controller(run_command, tmp_path):
    options = ["--warmup-time", "2us", "--collect-time", "2us", "--load", "0.1", "--json", "out.json"]
    control_options = ["--controller", "dijkstra", "--control-interval", "1us", "--fail-link", "0,1,1us,3us; 0,4,2us"]
    completed_process = run_command("run", ROOT / "graphs/torus-16.graphml", *options, *control_options)
    assert "DijkstraController:" in completed_process.stderr
    results = json.loads((tmp_path / "out.json").read_text())
    assert [event["event"] for event in results["link_events"]] == ["failed", "failed", "restored"]
    assert len(results["series"]) == 4 and results["series"][1]["path_changes"] > 0


def test_controller_option_loads_a_class_from_a_file(tmp_path):
    path = tmp_path / "steer.py"
    path.write_text("from merlinpy import Controller\nclass FileController(Controller):\n def setup(self): pass\n")
    options = {"load": 0.01, "warmup_time": "1us", "collect_time": "1us"}
    results = merlinpy.run(ROOT / "graphs/torus-16.graphml", controller=f"{path}:FileController", **options)
    assert [controller.name for controller in results.controllers] == ["FileController"]
    with pytest.raises(ConfigError, match="defines no class 'Other'"):
        merlinpy.run(ROOT / "graphs/torus-16.graphml", controller=f"{path}:Other", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"controller": "steer.py"}, r"as in steer\.py:CLASS"),
        ({"fail_link": "0,1"}, "write A,B,TIME"),
        ({"fail_link": "0,1,2us,1us"}, "must be after"),
        ({"fail_link": "0,5,2us"}, "no link joins"),
        ({"controller": "dijkstr"}, "merlin.DijkstraController"),
        ({"control_interval": "1us"}, "needs a controller"),
    ],
)
def test_invalid_control_options_are_rejected(options, message):
    with pytest.raises(ConfigError, match=message):
        merlinpy.run(ROOT / "graphs/torus-16.graphml", **options)


def test_yaml_configures_link_changes_and_controller():
    time_overrides = {
        f"topology.{method_name}.at": f"{i}us"
        for i, method_name in enumerate(["fail_link", "restore_link", "set_link_bw"], 1)
    }
    overrides = time_overrides | {
        "jobs.0.warmup_time": "2us",
        "jobs.0.collect_time": "2us",
        "jobs.0.offered_load": 0.05,
    }
    results = merlinpy.run(ROOT / "topologies/regular36-controller.yaml", overrides=overrides)
    assert [event.event for event in results.link_events] == ["failed", "restored", "bandwidth"]
    assert results.link_events[2].bandwidth == 50e9 and results.controllers[0].path_changes > 0


@pytest.mark.parametrize("algorithm", ["valiant", "UGAL_L", "UGAL", "UGAL_THRESHOLD", "dest_tag"])
def test_nonminimal_routing_avoids_a_disconnected_router(algorithm):
    graph = nx.cycle_graph(5)
    graph.add_edge(3, 5)
    graph.nodes[5]["endpoints"] = 0
    topo = make_topo(graph, router=make_router(oql_track_port=True), ugal_bias=0)
    job = make_load(topo, pattern=ShiftTarget(shift=2), offered_load=0.9, collect_time="300ns")
    if algorithm == "dest_tag":
        topo.addParams({"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": "UGAL"})
    else:
        topo.source_routing_algo = algorithm
    topo.fail_link(3, 5)
    system = make_system(topo, job)
    system.addController(DijkstraController(interval="1ms"))
    packet_counts = system.run().packets
    assert packet_counts.detoured > 20
    assert packet_counts.dropped == 0


@pytest.mark.parametrize("reorder", [False, True])
def test_trace_finishes_and_counts_lost_messages(tmp_path, capsys, reorder):
    path = tmp_path / "trace.csv"
    path.write_text("time_ns,src,dst,bytes,flow\n0,0,1,4096,part\n600,0,1,0,empty\n0,2,3,100,far\n900,0,1,100,late\n")
    topo = make_topo()
    topo.fail_link(0, 1, at="200ns")
    topo.restore_link(0, 1, at="800ns")
    nic = configure_nic(merlinpy.SourceRoutingNIC(topo, use_reorderLinkControl=reorder))
    results = make_system(topo, merlinpy.TraceJob(0, 4, file=path, packet_size="64B", network_interface=nic)).run()
    trace_summary = results.traces[0]
    assert (
        trace_summary.messages,
        trace_summary.delivered_messages,
        trace_summary.lost_messages,
        trace_summary.finish_s,
    ) == (4, 2, 2, None)
    assert {flow.id for flow in results.flows if flow.finish_s is None} == {"part", "empty"}
    assert trace_summary.delivered_bytes == 4296 - 64 * (results.packets.dropped - 1)
    assert "2 lost" in capsys.readouterr().out
    assert [diagnosis.limit for diagnosis in results.diagnosis] == ["failure"]


@pytest.mark.parametrize("mode", ["source_routing", "dest_tag_routing"])
def test_view_reports_the_installable_route_types(mode):
    observations = []

    class ViewRecorder(Controller):
        def setup(self):
            observations.append((type(self.view), self.view.has_paths, self.view.has_next_hops))

    system = make_system(make_topo(routing_mode=mode))
    system.addController(ViewRecorder())
    system.run("1ns")
    assert observations == [(merlinpy.View, mode == "source_routing", mode == "dest_tag_routing")]


@pytest.mark.parametrize(
    ("outages", "times"),
    [
        ("{0},100ns,200ns; {1},150ns,400ns", [100, 400]),
        ("{0},200ns,300ns;{0},100ns,200ns;", [100, 300]),
        ("{0},100ns;{0},200ns,300ns", [100]),
        ("{0},300ns;{1},100ns,200ns", [100, 200, 300]),
    ],
)
def test_a_link_is_down_during_each_of_its_outages(tmp_path, outages, times):
    path = tmp_path / "cities.graphml"
    nx.write_graphml(nx.path_graph(["Washington, DC", "a;b"]), path)
    outage_spec = outages.format('"Washington, DC","a;b"', '"a;b", "Washington, DC"')
    results = merlinpy.run(path, fail_link=outage_spec, warmup_time="100ns", collect_time="400ns")
    assert [event.time_ps // 1000 for event in results.link_events] == times
