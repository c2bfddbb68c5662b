"""Each component passes the `merlinpy.testing` check of its slot and has its documented effect."""

from collections import Counter

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from merlinpy_components.demand_recorder import DemandRecorder
from merlinpy_components.entropy import EntropyNIC, EntropySprayer
from merlinpy_components.fair_arbiter import SourceFairArbiter
from merlinpy_components.fast_reroute import FastReroute
from merlinpy_components.up_down import UpDownRouting
from merlinpy_components.window import EndToEndWindow

import merlinpy as m
from merlinpy import testing

PORT = {"link_bw": "100Gb/s", "input_buf_size": "4kB", "output_buf_size": "4kB"}
ECMP = {"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": "ECMP"}
QUICK_SETTINGS = settings(derandomize=True, database=None, deadline=None, max_examples=5)


def make_topology(graph, endpoints=1, cls=m.topoAny, **attributes):
    topo = cls(link_latency="20ns", host_link_latency="10ns", **attributes)
    topo.router = m.hr_router(**PORT, xbar_bw="400Gb/s", flit_size="32B", num_vns=1)
    topo.import_graph(graph, endpoints)
    return topo


class FixedTargets(m.TargetGenerator):
    """Each source in `flows` sends to its one destination. Other endpoints are idle."""

    def __init__(self, flows):
        super().__init__()
        self.flows = flows

    def rate(self):
        return float(self.endpoint_id in self.flows)

    def next_target(self):
        return self.flows[self.endpoint_id]


class CountingJob(m.OfferedLoadJob):
    def prepare(self):
        self.source_counts = Counter()

    def received(self, request):
        self.source_counts[request.src] += self.now > self.params.warmup_time
        super().received(request)


def make_system(topo, nic, pattern, load, duration="5us"):
    job = CountingJob(0, topo.getNumNodes(), pattern=pattern, offered_load=load, network_interface=nic)
    job.addParams({"link_bw": "100Gb/s", "message_size": "256B", "warmup_time": duration, "collect_time": duration})
    system = m.System(topology=topo)
    system.allocateNodes(job, "linear")
    return system, job


def get_source_rates(job):
    """Return each source's throughput over 5 us, as a fraction of the link bandwidth."""
    return {
        src: packet_count * 2048 / 500_000
        for endpoint in job.instances
        for src, packet_count in endpoint.source_counts.items()
    }


def make_nic(topo, plugin):
    nic = m.SourceRoutingNIC(topo, **PORT)
    if plugin is not None:
        nic.addPlugin(plugin)
    return nic


@pytest.mark.parametrize(
    ("component", "options"),
    [
        (DemandRecorder, {}),
        (EndToEndWindow(window="48B"), {}),
        (EntropyNIC, {"topology": ECMP}),
        (EntropySprayer(mode="oblivious"), {"topology": ECMP}),
        (FastReroute(telemetry_delay="1us", install_delay="1us"), {"reroutes": True}),
        (SourceFairArbiter, {}),
        (UpDownRouting, {}),
    ],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
def test_component_passes_its_slot_check(component, options):
    testing.check(component, **options)


def make_leaf_spine():
    """Return a topology with 4 endpoints on each of the leaf routers 0 and 1, and 4 spine routers."""
    graph = nx.complete_bipartite_graph(2, 4)
    nx.set_node_attributes(graph, {router: 4 * (router < 2) for router in graph}, "endpoints")
    return make_topology(graph, **ECMP)


CROSS_LEAF_FLOWS = {0: 4, 1: 5, 2: 6, 3: 7}


def test_spraying_removes_ecmp_collisions():
    min_throughputs = []
    for nic in (m.LinkControl(**PORT), EntropyNIC("oblivious", **PORT)):
        system, job = make_system(make_leaf_spine(), nic, FixedTargets(CROSS_LEAF_FLOWS), 0.8)
        system.run()
        min_throughputs.append(min(get_source_rates(job).values()))
    assert min_throughputs[0] < 0.55 and min_throughputs[1] > 0.75


def test_recycling_avoids_a_failed_link():
    drop_counts = {}
    for mode in ("oblivious", "recycle"):
        topo = make_leaf_spine()
        topo.fail_link(2, 1, "1ns")
        system, _ = make_system(topo, EntropyNIC(mode, **PORT), FixedTargets(CROSS_LEAF_FLOWS), 0.4, "10us")
        drop_counts[mode] = system.run().packets.dropped
    assert drop_counts["oblivious"] > 300 and drop_counts["recycle"] < drop_counts["oblivious"] / 4


def test_recycling_avoids_a_slow_link():
    throughput_by_mode = {}
    for mode in ("oblivious", "recycle"):
        topo = make_leaf_spine()
        topo.set_link_bw(0, 2, "10Gb/s")
        system, job = make_system(topo, EntropyNIC(mode, **PORT), FixedTargets(CROSS_LEAF_FLOWS), 0.5)
        system.run()
        throughput_by_mode[mode] = sum(get_source_rates(job).values())
    assert throughput_by_mode["oblivious"] < 0.8 and throughput_by_mode["recycle"] > 1.5


def test_window_protects_victim_flow_from_incast():
    # Endpoints 0 to 2 and 5 to 7 congest endpoint 4. Endpoint 3 shares the inter-router link with endpoints 0 to 2.
    victim_rates = []
    for window_plugin in (None, EndToEndWindow(window="1kB")):
        graph = nx.path_graph(2)
        nx.set_node_attributes(graph, {0: 4, 1: 5}, "endpoints")
        topo = make_topology(graph)
        system, job = make_system(
            topo, make_nic(topo, window_plugin), FixedTargets(dict.fromkeys([0, 1, 2, 5, 6, 7], 4) | {3: 8}), 0.4
        )
        system.run()
        victim_rates.append(get_source_rates(job)[3])
    assert victim_rates[0] < 0.2 and victim_rates[1] > 0.38


def test_throughput_equals_window_size_per_round_trip():
    topo = make_topology(nx.path_graph(2))
    window_plugin = EndToEndWindow(window="512B")
    window_plugin.enableStatistics(["round_trip"])
    system, job = make_system(topo, make_nic(topo, window_plugin), FixedTargets({0: 1}), 1)
    round_trip_row = next(row for row in system.run().statistics if row.samples)
    assert get_source_rates(job)[0] == pytest.approx(
        4096 / (round_trip_row.sum / round_trip_row.samples) * 10, rel=0.05
    )


def test_window_recovers_after_packet_loss():
    topo = make_topology(nx.path_graph(2))
    topo.fail_link(0, 1, "1us")
    topo.restore_link(0, 1, "2us")
    system, job = make_system(
        topo, make_nic(topo, EndToEndWindow(window="4kB", timeout="2us")), FixedTargets({0: 1}), 0.5
    )
    assert system.run().packets.dropped and get_source_rates(job)[0] > 0.49


def test_recorded_matrix_can_be_replayed(tmp_path):
    flows = {0: 2, 1: 2, 3: 0}
    matrices = []
    for pattern, output_path in (
        (FixedTargets(flows), tmp_path / "d.csv"),
        (m.MatrixTarget(file=tmp_path / "d.csv"), None),
    ):
        topo = make_topology(nx.cycle_graph(4))
        recorder = DemandRecorder(file=output_path)
        sent_count = make_system(topo, make_nic(topo, recorder), pattern, 0.2, "2us")[0].run().packets.sent
        matrices.append(recorder.matrix())
        assert matrices[-1].sum() == 2048 * sent_count
    assert dict(zip(*matrices[0].nonzero(), strict=True)) == flows
    assert (matrices[0] == matrices[1]).all()


def test_recorder_rejects_non_csv_path():
    with pytest.raises(m.ConfigError, match=r"must be a \.csv file"):
        DemandRecorder(file="script.py")


def test_arbiter_equalizes_remote_and_local_sources():
    rates_by_arbiter = {}
    for arbiter in (m.LruArbiter, SourceFairArbiter):
        graph = nx.path_graph(2)
        nx.set_node_attributes(graph, {0: 4, 1: 2}, "endpoints")
        topo = make_topology(graph)
        topo.router.addParams({"xbar_arb": arbiter, "xbar_bw": "100Gb/s"})  # so that the crossbar is the bottleneck
        system, job = make_system(topo, m.LinkControl(**PORT), FixedTargets(dict.fromkeys(range(5), 5)), 1)
        system.run()
        rates_by_arbiter[arbiter] = [get_source_rates(job)[source] for source in range(5)]
    assert rates_by_arbiter[m.LruArbiter] == pytest.approx([0.125] * 4 + [0.5], abs=0.02)
    assert rates_by_arbiter[SourceFairArbiter] == pytest.approx([0.2] * 5, abs=0.02)


def test_up_down_is_deadlock_free_with_one_virtual_channel():
    class SingleVcRouting(m.topoAny):
        def route(self, request, port):
            virtual_channel, output_port = request.vc, super().route(request, port)
            request.vc = virtual_channel
            return output_port

    def run_ring(cls):
        topo = make_topology(nx.cycle_graph(7), cls=cls, vcs_per_vn=1)
        return make_system(topo, m.LinkControl(**PORT), m.ShiftTarget(shift=3), 1)[0].run()

    with pytest.raises(m.StallError, match="Deadlock"):
        run_ring(SingleVcRouting)
    assert run_ring(UpDownRouting).loads[0].accepted > 0.15


@QUICK_SETTINGS
@given(st.integers(0, 1000))
def test_up_down_delivers_on_any_graph(seed):
    testing.check_routing(UpDownRouting, graphs=[nx.connected_watts_strogatz_graph(7, 4, 0.5, seed=seed)], seed=seed)


def test_fast_reroute_limits_drops_and_reverts():
    drop_counts = []
    for controller in (None, FastReroute(telemetry_delay="100ns", install_delay="100ns")):
        topo = make_topology(nx.cycle_graph(6))
        topo.fail_link(1, 2, "2us")
        topo.restore_link(1, 2, "6us")
        system, _ = make_system(topo, make_nic(topo, None), FixedTargets({0: 2}), 0.5)
        if controller is not None:
            system.addController(controller)
        results = system.run()
        drop_counts.append(results.packets.dropped)
    packet_counts = {(link.src, link.dst): link.packets for link in results.links}
    assert drop_counts[0] > 90 and drop_counts[1] < 12
    # 98 packets are 4 us of traffic, the duration of the failure. The routers repair 6 more.
    assert packet_counts["0", "5"] == pytest.approx(104, abs=2)


@QUICK_SETTINGS
@given(st.permutations(list(nx.petersen_graph().edges)))
def test_fast_reroute_paths_exclude_failed_links(edges):
    class CheckedReroute(FastReroute):
        def on_link_event(self, event, view):
            super().on_link_event(event, view)
            for source in view.hosts:
                for destination in nx.descendants(view.graph, source):
                    assert all(nx.is_path(view.graph, [source, *hops]) for _, hops in view.paths(source, destination))

    topo = make_topology(nx.petersen_graph())
    for edge_index, edge in enumerate(edges[:7]):
        topo.fail_link(*edge, f"{10 + 20 * edge_index}ns")
        topo.restore_link(*edge, f"{115 + 20 * edge_index}ns")
    system, _ = make_system(topo, make_nic(topo, None), m.UniformTarget(), 0.1, "200ns")
    controller = system.addController(CheckedReroute)
    assert len(system.run().link_events) == 14
    assert not any(controller.instances[0].backup_paths.values())
