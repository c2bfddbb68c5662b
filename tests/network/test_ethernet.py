"""Ethernet from scripts: queueing theory, transports, PFC, user-defined components, jobs and controllers."""

import math
import random
from collections import Counter
from pathlib import Path

import networkx as nx
import pytest
from ethernet_networks import BANDWIDTH, SequenceDropPolicy, make_flow_job, make_network, requires_compiled, run_job
from hypothesis import given
from hypothesis import strategies as st

import merlinpy
from merlinpy import (
    Bbr,
    CollectiveJob,
    ConfigError,
    CongestionControl,
    Cubic,
    Datagrams,
    DaysDcqcn,
    Dcqcn,
    DropPolicy,
    DrrScheduler,
    EcnThreshold,
    EthernetNIC,
    EthernetSwitch,
    LinkControl,
    OfferedLoadJob,
    PacketSource,
    PriorityScheduler,
    Red,
    Reno,
    Scheduler,
    SourceRoutingNIC,
    StallError,
    Tcp,
    Transport,
    UniformTarget,
    VirtualClockScheduler,
    WfqScheduler,
    WrrScheduler,
    hr_router,
)

FAT_TREE = Path(__file__).parents[2] / "graphs" / "fattree-20.graphml"


@requires_compiled
@pytest.mark.parametrize("load", [0.3, 0.6, 0.8])
def test_poisson_queueing_delay_matches_md1(load):
    topo = make_network(capacity=0)
    job = make_flow_job(topo)
    job.addFlow(0, 1, size="400MB", source=PacketSource(gap=("exponential", f"{1000 / load:.3f}ns")))
    wait_time_us = run_job(topo, job).flows[0].mean_delay_s * 1e6 - 1
    assert wait_time_us == pytest.approx(load / (2 * (1 - load)), rel=0.04)


@pytest.mark.parametrize(
    ("scheduler", "fractions"),
    [
        # Weights count packets, so classes with large packets get more bytes.
        (WrrScheduler(weights=[1, 2, 4]), [1 * 1500, 2 * 500, 4 * 1000]),
        (DrrScheduler(weights=[1, 2, 4]), [1, 2, 4]),
        (WfqScheduler(weights=[1, 2, 4]), [1, 2, 4]),
        (VirtualClockScheduler(vticks=[4e-9, 2e-9, 1e-9]), [1, 2, 4]),
        (PriorityScheduler(), [0, 0, 1]),
    ],
)
def test_backlogged_classes_get_weighted_bandwidth(scheduler, fractions):
    topo = make_network(capacity=0, scheduler=scheduler)
    job = make_flow_job(topo, run_for="1ms")
    for priority, size_bytes in enumerate((1500, 500, 1000)):
        source = PacketSource(packet_size=f"{size_bytes}B", gap=f"{size_bytes * 0.9}ns")
        job.addFlow(0, 1, duration="1ms", priority=priority, source=source)
    delivered_sizes = [flow.delivered_bytes for flow in run_job(topo, job).flows]
    assert [size_bytes / 1e6 for size_bytes in delivered_sizes] == pytest.approx(
        [fraction / sum(fractions) for fraction in fractions], abs=0.01
    )


@requires_compiled
def test_red_queue_length_converges_to_the_equilibrium_drop_rate():
    topo = make_network(capacity=100, drop_policy=Red(max_probability=0.2))
    job = make_flow_job(topo)
    job.addFlow(0, 1, size="100MB", source=PacketSource(gap="900ns"))
    results = run_job(topo, job)
    # Drop spacing is uniform from 1 to 1/p arrivals, so 10% are dropped at p = 1/19: a queue of 75.3 packets.
    assert results.flows[0].mean_delay_s * 1e6 == pytest.approx(70 + 20 / 19 / 0.2 + 1.5, abs=1.5)
    assert results.packets.dropped_by_reason["picked by the drop policy"] == pytest.approx(10_000, rel=0.02)


@requires_compiled
@pytest.mark.parametrize("control", [Reno, Cubic, Bbr])
def test_two_tcp_flows_saturate_link_fairly(control):
    topo = make_network(
        endpoints=2, latency="10us", capacity=100, drop_policy=Red(min_threshold=0.2, max_probability=0.05)
    )
    job = make_flow_job(topo, BANDWIDTH, run_for="200ms")
    for sender in (0, 1):
        job.addFlow(sender, 2 + sender, duration="1s", start=f"{sender}ms", transport=Tcp(congestion_control=control))
    first_bytes, second_bytes = (flow.delivered_bytes for flow in run_job(topo, job).flows)
    assert (first_bytes + second_bytes) ** 2 / (2 * (first_bytes**2 + second_bytes**2)) > 0.95  # Jain's index
    assert first_bytes + second_bytes > 0.9 * 200e6


def measure_tail_drop_fractions(transport, flows=2, capacity=20, link_bw=BANDWIDTH, run_for="40ms"):
    """Return each flow's fraction of the bandwidth of a shared port. Each flow alone can saturate the port.

    The flows start 0.5 ms apart.
    """
    topo = make_network(nx.star_graph(flows + 1), latency="1us", capacity=capacity)
    job = make_flow_job(topo, link_bw, run_for=run_for)
    for index in range(flows):
        job.addFlow(index + 2, 1, duration="1s", start=f"{500 * index}us", transport=transport)
    results = run_job(topo, job)
    return [flow.delivered_bytes * 1000 / results.simulated_time_ps for flow in results.flows]


@requires_compiled
@pytest.mark.parametrize("control", [Reno, Cubic])
@pytest.mark.parametrize(
    ("flows", "capacity", "link_bw"), [(2, 8, BANDWIDTH), (2, 20, BANDWIDTH), (2, 20, None), (4, 20, BANDWIDTH)]
)
def test_no_tcp_flow_starves_at_a_tail_drop_port(control, flows, capacity, link_bw):
    fractions = measure_tail_drop_fractions(Tcp(congestion_control=control), flows, capacity, link_bw)
    assert min(fractions) > 0.6 / flows and sum(fractions) > 0.95


def test_jitter_depends_on_the_seed_unless_disabled():
    def measure_fractions(**tcp):
        return measure_tail_drop_fractions(Tcp(**tcp), capacity=8, run_for="1ms")

    assert measure_fractions(seed=1) == measure_fractions(seed=1) != measure_fractions(seed=2)
    assert measure_fractions(seed=1, jitter=0) == measure_fractions(seed=2, jitter=0)


@pytest.mark.parametrize("time_resolution", ["1ps", "500ns"])
def test_jitter_preserves_per_flow_packet_order(time_resolution):
    class RecordingSwitch(EthernetSwitch):
        def prepare(self):
            self.transmission_indices = {}

        def packet_sent(self, frame, port):
            indices = self.transmission_indices.setdefault((frame.flow_id, frame.is_feedback), [])
            indices.append(frame.transmission_index)

    topo = make_network(
        endpoints=3, latency="2us", switch_class=RecordingSwitch, capacity=3, time_grain=time_resolution
    )
    job = make_flow_job(topo)
    for index in range(6):
        job.addFlow(index, 5 - index, size="100kB", transport=Tcp(mss=f"{500 * (index % 3 + 1)}B", min_rto="20us"))
    assert run_job(topo, job).packets.dropped
    assert all(
        indices == sorted(indices)
        for switch in topo.router.instances
        for indices in switch.transmission_indices.values()
    )


@pytest.mark.parametrize("pfc", [False, True])
def test_flight_size_excludes_data_queued_in_nic(pfc):
    class MarkFirstFrame(DropPolicy):
        def prepare(self):
            self.marks = True

        def picks(self, frame, waiting):
            return frame.sequence == 0 and not frame.is_feedback

    tcp = Tcp(mss="1kB", ecn=True, congestion_control=Cubic(initial_window=100))
    topo = make_network(drop_policy=MarkFirstFrame, pfc=pfc)
    job = make_flow_job(topo, BANDWIDTH)
    job.addFlow(0, 1, size="100kB", transport=tcp)
    run_job(topo, job)
    assert tcp.instances[0].last_flight == 4000  # the echo arrives after slightly more than three transmission times


@requires_compiled
def test_bbr_saturates_link_with_bounded_queueing_delay():
    mean_delays = {}
    for control_class in (Cubic, Bbr):
        topo = make_network(latency="20us", capacity=500)
        job = make_flow_job(topo, run_for="50ms")
        job.addFlow(0, 1, duration="1s", transport=Tcp(congestion_control=control_class))
        (flow,) = run_job(topo, job).flows
        assert flow.delivered_bytes > 0.9 * 50e6
        mean_delays[control_class] = flow.mean_delay_s
    assert mean_delays[Bbr] < 21.5e-6 + 42e-6 < mean_delays[Cubic] / 2  # BBR's queueing delay is at most one RTT


@given(
    control=st.sampled_from([Reno, Cubic, Bbr]),
    sizes=st.lists(st.integers(1, 60_000), min_size=1, max_size=4),
    capacity=st.integers(1, 8),
    loss=st.sampled_from([0, 7, 23]),
    ecn=st.booleans(),
)
def test_tcp_delivers_every_byte_under_loss(control, sizes, capacity, loss, ecn):
    class RandomDropPolicy(DropPolicy):
        def prepare(self):
            self.marks, self.draws = True, random.Random(self.name)

        def picks(self, frame, waiting):
            return self.draws.randrange(100) < loss  # also drops acknowledgements and retransmissions

    topo = make_network(latency="1us", capacity=capacity, drop_policy=RandomDropPolicy)
    job = make_flow_job(topo)
    for index, size in enumerate(sizes):
        job.addFlow(index % 2, 1 - index % 2, size=size, transport=Tcp(congestion_control=control, ecn=ecn))
    flows = run_job(topo, job).flows
    assert [flow.delivered_bytes for flow in flows] == sizes and all(flow.finish_s for flow in flows)


def run_with_losses(*starts, size="40kB", control=Reno):
    drop_policy = SequenceDropPolicy()
    drop_policy.starts = starts
    topo, tcp = make_network(latency="10us", drop_policy=drop_policy), Tcp(mss="1kB", congestion_control=control)
    job = make_flow_job(topo)
    job.addFlow(0, 1, size=size, transport=tcp)
    return run_job(topo, job).flows[0], tcp.instances[0]


def test_duplicate_acks_retransmit_each_lost_segment_once_and_halve_the_window_once():
    flow, tcp = run_with_losses(0, 3000)
    assert (flow.resent_packets, tcp.timeouts, tcp.control.ssthresh) == (2, 0, 5000)


def test_lost_retransmission_with_small_window_recovers_without_timeout():
    class DropFirstSegmentTwice(DropPolicy):
        def prepare(self):
            self.remaining_drop_count = 2

        def picks(self, frame, waiting):
            self.remaining_drop_count -= frame.sequence == 0 and not frame.is_feedback
            return frame.sequence == 0 and not frame.is_feedback and self.remaining_drop_count >= 0

    topo = make_network(latency="10us", drop_policy=DropFirstSegmentTwice)
    tcp = Tcp(congestion_control=Reno(initial_window=2))
    job = make_flow_job(topo)
    job.addFlow(0, 1, size="40kB", transport=tcp)
    assert run_job(topo, job).flows[0].resent_packets == 2 and tcp.instances[0].timeouts == 0


def test_tail_loss_is_recovered_by_timeout():
    flow, tcp = run_with_losses(0, size="1kB")
    drain_time = 1001 * 1.5e-6
    initial_rto = 2 * 3 * (10e-6 + drain_time) + 2 * drain_time  # 3 hops each way with full queues, plus a margin
    assert tcp.timeouts == 1 and flow.finish_s == pytest.approx(initial_rto + 21.04e-6)


def test_cubic_sets_ssthresh_and_w_max_on_loss():
    _, tcp = run_with_losses(0, size="10kB", control=Cubic)
    assert (tcp.control.ssthresh, tcp.control.w_max) == (7000, 10_000)


def test_ecn_reduces_the_tcp_window_without_loss():
    topo = make_network(latency="5us", capacity=40, drop_policy=EcnThreshold(threshold=0.3))
    job = make_flow_job(topo)
    job.addFlow(0, 1, size="1MB", transport=Tcp(ecn=True, congestion_control=Reno))
    results = run_job(topo, job)
    assert results.packets.marked and not results.packets.dropped and results.flows[0].finish_s < 1.1e-3


@pytest.mark.parametrize("pfc", [False, True])
def test_dcqcn_incast_is_lossless_only_with_pfc(pfc):
    pfc_options = {"pfc": pfc, "xoff": "8kB", "xon": "4kB", "pfc_buffer": "16kB"}
    topo = make_network(nx.star_graph(3), 3, "1us", capacity=20, drop_policy=EcnThreshold(threshold=0.5), **pfc_options)
    job = make_flow_job(topo, BANDWIDTH)
    for sender in range(6, 12):
        job.addFlow(sender, 3, size="200kB", transport=Dcqcn)
    results = run_job(topo, job)
    assert results.packets.marked and bool(results.packets.pause_frames) == pfc
    assert (results.packets.dropped == 0) == pfc and all(flow.delivered_bytes == 200_000 for flow in results.flows)
    assert not any("exceeded" in note for note in results.notes)


@pytest.mark.parametrize(("priority", "is_blocked"), [(0, True), (1, False)])
def test_pause_propagates_upstream_and_blocks_only_its_priority(priority, is_blocked):
    """Flow 0 crosses switches 1 and 2 to a slow link. Flow 1 shares only the first link with flow 0."""
    graph = nx.path_graph(4)
    graph.edges[2, 3]["link_bw"] = "800Mb/s"
    topo = make_network(graph, capacity=4, pfc=True, xoff="4kB", xon="2kB")
    job = make_flow_job(topo, run_for="1ms")
    job.addFlow(0, 3, duration="1ms", source=PacketSource(gap="2us"))
    job.addFlow(0, 1, duration="1ms", source=PacketSource(gap="4us"), priority=priority)
    results = run_job(topo, job)
    assert results.packets.dropped == 0 and results.flows[0].delivered_packets == 99
    assert (results.flows[1].delivered_packets < 150) == is_blocked


def test_pfc_sends_a_packet_once_at_each_hop():
    topo = make_network(nx.path_graph(4), pfc=True)
    job = make_flow_job(topo)
    job.addFlow(0, 3, size="1kB", source=PacketSource(gap="1us"))
    assert run_job(topo, job).flows[0].finish_s == 3e-6


def test_pfc_deadlock_is_reported():
    topo = make_network(nx.cycle_graph(4), capacity=2, pfc=True, xoff="2kB", xon="1kB")
    job = make_flow_job(topo)
    for source in range(4):
        path = [(source + hop) % 4 for hop in range(4)]
        job.addFlow(source, path[-1], size="100kB", path=path, source=PacketSource(gap="1us"))
    with pytest.raises(StallError, match=r"(?s)Deadlock.*(PFC has paused its priority 0.*){4}"):
        run_job(topo, job)


@given(st.integers(0, 10**6), st.sampled_from([None, DrrScheduler(weights=[1, 3]), WfqScheduler(weights=[2, 1])]))
def test_pfc_on_tree_is_lossless(seed, scheduler):
    rng = random.Random(seed)
    graph = nx.Graph([(node, rng.randrange(node)) for node in range(1, 6)])
    topo = make_network(
        graph, 1, rng.choice(["0ns", "2us"]), capacity=2, pfc=True, xoff="3kB", xon="1kB", scheduler=scheduler
    )
    job = make_flow_job(topo, rng.choice([None, BANDWIDTH]), seed=seed)
    source = PacketSource(packet_size=("uniform", "64B", "1500B"), gap=("exponential", "500ns"))
    for _ in range(8):
        job.addFlow(rng.randrange(6), rng.randrange(6), size="20kB", source=source, priority=rng.randrange(3))
    packet_counts = run_job(topo, job).packets
    assert packet_counts.delivered == packet_counts.sent


def test_flow_dependencies_are_honored_and_unsatisfiable_ones_reported():
    drop_policy = SequenceDropPolicy()
    drop_policy.starts = (2,)
    topo = make_network(drop_policy=drop_policy)
    job = make_flow_job(topo, BANDWIDTH)
    first_flow = job.addFlow(0, 1, size="2kB")
    second_flow = job.addFlow(1, 0, size="3kB", after=[first_flow], start="1us")
    job.addFlow(0, 1, size="1kB", after=[first_flow, second_flow])
    results = run_job(topo, job)
    assert [(flow.start_s, flow.finish_s) for flow in results.flows] == [(0, 4e-6), (4e-6, None), (None, None)]
    assert "does not retransmit: 1." in results.notes[-2] and "wait for unfinished ones: 2." in results.notes[-1]


def test_python_subclasses_replace_switch_scheduler_and_source():
    class RecordingSwitch(EthernetSwitch):
        def prepare(self):
            self.sent_sizes = []

        def packet_sent(self, frame, port):
            self.sent_sizes.append(frame.size)

    class SmallestFirst(Scheduler):
        def rank(self, frame):
            return frame.size

    class DecreasingSizeSource(PacketSource):
        def prepare(self):
            self.sizes = iter(range(500, 0, -100))

        def next_size(self):
            return next(self.sizes)

        def next_gap(self):
            return 1

    topo = make_network(switch_class=RecordingSwitch, scheduler=SmallestFirst)
    job = make_flow_job(topo)
    job.addFlow(0, 1, size=1500, source=DecreasingSizeSource)
    run_job(topo, job)
    assert topo.router.instances[0].sent_sizes == [500, 100, 200, 300, 400]


def test_user_defined_congestion_control_and_transport():
    class StopAndWait(CongestionControl):
        def prepare(self):
            self.window = self.mss

    class AcknowledgedTransport(Transport):
        def write(self, size):
            self.flow.send(self.flow.packet(size))

        def receive(self, frame):
            self.flow.deliver(frame)
            self.flow.send(self.flow.feedback(40, 0))

        def receive_feedback(self, frame):
            self.flow.finish() if self.flow.closed else self.flow.refill()

    for transport in (Tcp(mss="1kB", congestion_control=StopAndWait), AcknowledgedTransport):
        topo = make_network(latency="5us")
        job = make_flow_job(topo)
        job.addFlow(0, 1, size="10kB", transport=transport)
        assert run_job(topo, job).flows[0].finish_s == pytest.approx(10 * 11.04e-6)


def test_statistics_match_the_results():
    topo = make_network(capacity=3)
    topo.router.enableStatistics(["dropped_packets", "send_bit_count", "queueing_delay"])
    job = make_flow_job(topo)
    job.addFlow(0, 1, size="10kB", source=PacketSource(gap="1ns"))
    results, statistic_sums = run_job(topo, job), Counter()
    for row in results.statistics:
        statistic_sums[row.statistic] += row.sum
    assert statistic_sums == {"dropped_packets": 6, "send_bit_count": 32_000, "queueing_delay": 6e6 - 6000}
    assert (results.packets.dropped, results.diagnosis[0].limit) == (6, "link")


def make_load_job(topo, nic, load=0.3):
    time_options = {"warmup_time": "20us", "collect_time": "100us"}
    load_options = {"pattern": UniformTarget(), "offered_load": load, "link_bw": BANDWIDTH, "message_size": "500B"}
    return OfferedLoadJob(0, topo.getNumNodes(), network_interface=nic, **load_options, **time_options)


@pytest.mark.parametrize("transport", [Datagrams, Tcp, Dcqcn])
@pytest.mark.parametrize("routing", ["weighted", "UGAL_L", "ECMP", "adaptive"])
def test_offered_load_is_accepted_for_each_transport_and_routing(transport, routing):
    topo = make_network(nx.cycle_graph(4), latency="100ns")
    nic = EthernetNIC(link_bw=BANDWIDTH, transport=transport)
    if routing in ("ECMP", "adaptive"):
        topo.routing_mode, topo.dest_tag_routing_algo = "dest_tag_routing", routing
    else:
        topo.source_routing_algo, nic = routing, SourceRoutingNIC(topo, network_interface=nic)
    results = run_job(topo, make_load_job(topo, nic))
    assert results.loads[0].accepted == pytest.approx(0.3, abs=0.02) and results.diagnosis[0].limit == "none"
    # A packet crosses 4/3 of the 8 directed links on average, and headers and acknowledgements add traffic.
    overhead = {Datagrams: 1, Tcp: 1.08, Dcqcn: 1.256}[transport]
    assert sum(results.windows[0].utilization) / 8 == pytest.approx(0.2 * overhead, rel=0.12)


def test_regular_topologies_accept_ethernet_switches():
    topo = merlinpy.topoFatTree(
        shape="2,2:2,2:4", routing_alg="adaptive", link_latency="10ns", host_link_latency="10ns"
    )
    topo.router = EthernetSwitch(link_bw=BANDWIDTH, capacity=10)
    results = run_job(topo, make_load_job(topo, EthernetNIC(link_bw=BANDWIDTH)))
    assert results.loads[0].accepted == pytest.approx(0.3, abs=0.02) and results.network.routers == 20


@pytest.mark.parametrize("transport", [Tcp, Dcqcn])
def test_ring_allreduce_time_matches_its_serialization_time(transport):
    topo = make_network(nx.cycle_graph(4), pfc=True)
    job = CollectiveJob(0, 4, network_interface=EthernetNIC(link_bw=BANDWIDTH, transport=transport))
    job.addCollective("allreduce", size="400kB", algorithm="ring")
    job.addCollective("allreduce", size="8B")
    ring_result, small_result = run_job(topo, job).collectives
    overhead = 1 + (62 + 66) / 1024 if transport is Dcqcn else 1  # a header and an ACK for each packet
    assert 600e-6 < ring_result.time_s / overhead < 660e-6 and small_result.algorithm != "ring"


def test_collective_stalls_after_an_unrecovered_loss():
    topo = make_network(nx.star_graph(3), capacity=2)
    job = CollectiveJob(0, 4, network_interface=EthernetNIC(link_bw=BANDWIDTH))
    job.addCollective("gather", size="100kB", algorithm="star")
    with pytest.raises(StallError, match="the port was full"):
        run_job(topo, job)


def test_source_routed_connection_is_rerouted_in_both_directions():
    topo = make_network(nx.cycle_graph(4), latency="1us")
    topo.fail_link(0, 1, at="20us")
    nic = EthernetNIC(link_bw=BANDWIDTH, transport=Tcp(min_rto="50us"))
    job = CollectiveJob(0, 4, network_interface=SourceRoutingNIC(topo, network_interface=nic))
    job.addCollective("allreduce", size="200kB", algorithm="ring")
    results = run_job(topo, job, merlinpy.DijkstraController(interval="20us"))
    assert results.packets.dropped and results.collectives[0].time_s < 2e-3


@pytest.mark.parametrize("pfc", [False, True])
def test_tcp_recovers_from_a_link_failure_and_is_rerouted(pfc):
    finish_times = []
    for controller in (None, merlinpy.DijkstraController(interval="20us")):
        topo = make_network(nx.cycle_graph(4), latency="1us", pfc=pfc, capacity=5, scheduler=WfqScheduler(weights=[1]))
        topo.fail_link(0, 1, at="50us")
        topo.restore_link(0, 1, at="900us")
        job = make_flow_job(topo, BANDWIDTH)
        job.addFlow(0, 1, size="200kB", transport=Tcp(min_rto="50us"))
        results = run_job(topo, job, controller)
        assert results.flows[0].delivered_bytes == 200_000
        assert "on a link that failed" in results.packets.dropped_by_reason
        finish_times.append(results.flows[0].finish_s)
    assert finish_times[1] < 900e-6 < finish_times[0]


@pytest.mark.parametrize(
    ("routers", "is_restored", "timeouts"),
    [(nx.path_graph(2), False, 3), (nx.cycle_graph(4), False, 15), (nx.path_graph(2), True, None)],
    ids=["disconnected", "routed to the failed link", "restored"],
)
@pytest.mark.parametrize("gap", [None, "10us"])
def test_tcp_aborts_when_the_peer_is_unreachable(routers, is_restored, timeouts, gap):
    topo = make_network(routers)
    topo.fail_link(0, 1, at="1ps")
    if is_restored:
        topo.restore_link(0, 1, at="1s")
    job = make_flow_job(topo, BANDWIDTH)
    first_flow = job.addFlow(0, 1, size="500kB", transport=Tcp(initial_rto="1ms"), source=PacketSource(gap=gap))
    job.addFlow(1, 0, size="1kB", after=[first_flow])
    results = run_job(topo, job)
    if is_restored:
        assert [flow.delivered_bytes for flow in results.flows] == [500_000, 1000]
    else:
        assert results.status == "finished" and results.simulated_time_ps == (2**timeouts - 1) * 10**9
        assert all(text in " ".join(results.notes) for text in ("their transport aborted: 0.", "unfinished ones: 1."))


@pytest.mark.parametrize("controller", [None, merlinpy.DijkstraController(interval="1ms")])
def test_messages_of_an_aborted_connection_are_lost_and_the_run_ends(tmp_path, controller):
    (tmp_path / "trace.csv").write_text("time,src,dst,size\n0us,0,1,1kB\n50us,0,1,200kB\n50us,1,2,200kB\n")
    topo = make_network(nx.path_graph(3))
    topo.fail_link(0, 1, at="20us")
    nic = EthernetNIC(link_bw=BANDWIDTH, transport=Tcp)
    results = run_job(topo, merlinpy.TraceJob(0, 3, network_interface=nic, file=tmp_path / "trace.csv"), controller)
    assert results.status == "finished" and "were aborted" in " ".join(results.notes)
    assert [flow.finish_s is not None for flow in results.flows] == [False, True]


def test_tcp_considers_only_the_failures_of_its_own_network(write_script):
    script_text = """
        from merlinpy import EthernetNIC, EthernetSwitch, FlowJob, Tcp
        for job_id, name in enumerate(["restored", "broken"]):
            topo = topoMesh(router=EthernetSwitch(link_bw="8Gb/s"), link_latency="1ns", network_name=name)
            topo.addParams({"shape": "2", "width": "1", "local_ports": 1})
            topo.fail_link(0, 1, at="0ns")
            if name == "restored":
                topo.restore_link(0, 1, at="1s")
            job = FlowJob(job_id, 2, network_interface=EthernetNIC(link_bw="8Gb/s"))
            job.addFlow(0, 1, size="5kB", transport=Tcp)
            make_system(topo, job).build()
    """
    assert [flow.delivered_bytes for flow in merlinpy.run(write_script(script_text)).flows] == [5000, 0]


def test_utilization_excludes_idle_time_after_the_last_packet():
    topo = make_network()
    job = make_flow_job(topo, run_for="1s")
    job.addFlow(0, 1, size="10kB", source=PacketSource(gap="1ns"))
    results = run_job(topo, job)
    assert results.links[0].utilization == 1 and results.diagnosis[0].limit == "link"


def test_diagnosis_names_the_transport_while_the_window_grows():
    time_options = {"warmup_time": "4ms", "collect_time": "4ms"}
    options = {"link_latency": "1ms", "link_bw": "1Gb/s", "traffic": "shift", "shift": 8, "load": 0.3}
    results = merlinpy.run(FAT_TREE, fabric="tcp", **options, **time_options)
    assert results.loads[0].saturated and results.diagnosis[0].limit == "transport"


def test_buffer_size_counts_tcp_segments_for_large_messages():
    time_options = {"warmup_time": "20us", "collect_time": "100us"}
    results = merlinpy.run(FAT_TREE, fabric="tcp", message_size="64kB", buffer_size="512kB", load=0.2, **time_options)
    assert not results.packets.dropped


def test_dcqcn_runs_on_a_slow_link_and_rejects_inconsistent_rates():
    topo = make_network()
    job = make_flow_job(topo, "50Mb/s")
    job.addFlow(0, 1, size="10kB", transport=DaysDcqcn)
    assert run_job(topo, job).flows[0].finish_s == pytest.approx(10 * 8000 / 50e6 + 1e-6 + 8000 / 50e6)
    topo = make_network()
    job = make_flow_job(topo, "50Mb/s")
    job.addFlow(0, 1, size="10kB", transport=Dcqcn(min_rate="1Gb/s"))
    with pytest.raises(ConfigError, match="50 Mb/s, must lie between min_rate and max_rate, 1 Gb/s and 50 Mb/s"):
        run_job(topo, job)


def test_link_bandwidth_changes_during_the_run():
    topo = make_network()
    topo.set_link_bw(0, 1, "4Gb/s", at="5us")
    job = make_flow_job(topo)
    job.addFlow(0, 1, size="10kB", source=PacketSource(gap="1ns"))
    results = run_job(topo, job)
    assert results.flows[0].finish_s == 15e-6 and math.isclose(results.links[0].utilization, 1)


def test_unlimited_run_names_the_busiest_link_despite_drops_elsewhere():
    topo = make_network(nx.cycle_graph(4))
    topo.fail_link(0, 1, at="1us")
    topo.restore_link(0, 1, at="10us")
    results = run_job(topo, make_load_job(topo, EthernetNIC(link_bw=BANDWIDTH)))
    (diagnosis,) = results.diagnosis
    assert results.packets.dropped and diagnosis.limit == "none"
    assert diagnosis.utilization >= max(0.3, *results.windows[0].utilization)


@pytest.mark.parametrize("components", [("None", "Tcp()"), ("Red(weight=0.5)", "Tcp(jitter=0)")])
def test_seed_override_affects_jitter_and_red(tmp_path, components):
    script_path = tmp_path / "case.py"
    script_path.write_text(
        f"""import networkx as nx
from merlinpy import *
topo = topoAny(link_latency="1us", host_link_latency="1us")
topo.router = EthernetSwitch(link_bw="8Gb/s", capacity=10, drop_policy={components[0]})
topo.import_graph(nx.path_graph(2), endpoints=2)
job = FlowJob(0, 4, network_interface=EthernetNIC(link_bw="8Gb/s", transport={components[1]}))
for sender in range(3):
    job.addFlow(sender, 3, size="200kB")
system = System(topology=topo)
system.allocateNodes(job, "linear")
system.run()
"""
    )
    first_flows, repeated_flows, reseeded_flows = (
        merlinpy.run(script_path, overrides={"seed": seed}).flows for seed in (1, 1, 2)
    )
    assert first_flows == repeated_flows != reseeded_flows


def test_star_import_exports_every_ethernet_class():
    namespace = {}
    exec("from merlinpy import *", namespace)
    assert {"EthernetSwitch", "EthernetNIC", "FlowJob", "Tcp", "Red", "WfqScheduler"} <= namespace.keys()


def test_packet_of_a_days_config_is_traced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = merlinpy.run(Path(__file__).parents[2] / "topologies/fattree-days.toml", trace_packets=["0:0"])
    (trace,) = results.packet_traces
    assert trace.outcome == "received" and trace.routers and trace.latency_ps > 0


def test_yaml_experiment_configures_ethernet():
    results = merlinpy.run(Path(__file__).parents[2] / "topologies/fattree-ethernet.yaml")
    assert results.collectives[0].time_s and results.packets.dropped and results.controllers[0].path_changes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda topo, job: job.addFlow(0, 2, size=1), "addFlow: 2 is out of range"),
        (lambda topo, job: job.addFlow(0, 1), "either a size or a duration"),
        (lambda topo, job: job.addFlow(0, 1, size=1), "nothing limits the rate of flow 0"),
        (lambda topo, job: job.addFlow(0, 0, duration="1s", transport=Tcp), "flow 0: nothing limits its rate"),
        (lambda topo, job: job.addFlow(0, 1, size=1, after=[0]), "cycle"),
        (lambda topo, job: job.addFlow(0, 1, size=1, path=[0, 5, 1]), "from 0 to 5, and no link"),
        (lambda topo, job: job.addFlow(0, 1, size=1, transport="Tpc"), "Did you mean 'Tcp'"),
        (lambda topo, job: job.addFlow(0, 1, size=1, transport=Reno), "not a Transport"),
        (lambda topo, job: PacketSource(gap=("normal", "1us")), "no distribution"),
        (lambda topo, job: setattr(job, "network_interface", LinkControl(link_bw=BANDWIDTH)), "EthernetNIC"),
        (
            lambda topo, job: topo.router.addParams({"capacity": 0, "drop_policy": Red}) or job.addFlow(0, 1, 0),
            "not be 0",
        ),
        (lambda topo, job: topo.router.addParams({"pfc": True, "xoff": "1kB"}), "xon .* is above xoff"),
        (
            lambda topo, job: setattr(
                topo,
                "router",
                hr_router(
                    link_bw=BANDWIDTH, xbar_bw=BANDWIDTH, flit_size="8B", input_buf_size="1kB", output_buf_size="1kB"
                ),
            ),
            "LinkControl",
        ),
    ],
)
def test_invalid_configuration_raises_a_specific_error(change, message):
    topo = make_network()
    job = make_flow_job(topo)
    with pytest.raises(ConfigError, match=message):
        change(topo, job)
        run_job(topo, job)
