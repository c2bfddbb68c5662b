"""RoCE's framing and recovery, DCQCN, ECN by queued bytes and the shared buffer."""

import random
from itertools import pairwise

import networkx as nx
import pytest
from ethernet_networks import BANDWIDTH, SequenceDropPolicy, make_flow_job, make_network, requires_compiled, run_job
from hypothesis import given, settings
from hypothesis import strategies as st

import merlinpy as m
from merlinpy.api import exports

LOSSLESS = {"pfc": True, "shared_buffer": "auto"}
RELIABLE_TRANSPORTS = [
    *(
        transport
        for name, row in exports.EXTENSIONS.items()
        if isinstance(row, exports.ScriptClass) and getattr(transport := getattr(m, name), "RELIABLE", False)
    ),
    m.Dcqcn(recovery="selective"),
]


def run_incast(sender_count, size, transport=m.Roce, latency="1us", run_for=None, link_bw=BANDWIDTH, **switch):
    topo = m.topoAny(router=m.EthernetSwitch(link_bw=link_bw, **switch), host_link_latency=latency)
    topo.import_graph(nx.empty_graph(1), endpoints=sender_count + 1)
    job = make_flow_job(topo, link_bw, run_for=run_for)
    for sender in range(sender_count):
        job.addFlow(sender, sender_count, size=size, transport=transport)
    return run_job(topo, job)


def test_lone_flow_takes_the_time_of_its_packets_with_headers():
    (flow,) = run_incast(1, 10_000, m.Dcqcn, **LOSSLESS).flows
    nanoseconds = (10_000 + 3 * 62) + (4096 + 62) + 2 * 66 + 4 * 1000
    assert flow.finish_s == pytest.approx(nanoseconds * 1e-9) == flow.ideal_time_s
    assert (flow.src, flow.dst, flow.size_bytes, flow.delivered_bytes, flow.delivered_packets) == (
        0,
        1,
        10_000,
        10_000,
        3,
    )


@given(st.integers(0, 2**32))
def test_ideal_time_is_that_of_a_lone_flow(seed):
    rng = random.Random(seed)
    graph = nx.path_graph(rng.randint(1, 4))
    for *_, attributes in graph.edges(data=True):
        attributes |= {"link_bw": f"{rng.choice([2, 4, 8, 16])}Gb/s", "latency": f"{rng.randrange(3000)}ns"}
    topo = make_network(graph, endpoints=2)
    job = make_flow_job(topo, BANDWIDTH)
    transport = rng.choice([m.Datagrams, m.Tcp, m.Roce(mtu="1kB")])
    size = 1460 * rng.randint(0, 8) + rng.randint(100, 1460)  # within TCP's first window, and no ACK waits for another
    job.addFlow(0, 2 * len(graph) - 1, size=size, transport=transport, path=rng.choice([None, list(graph)]))
    (flow,) = run_job(topo, job).flows
    assert flow.finish_s == pytest.approx(flow.ideal_time_s, rel=1e-2) and flow.finish_s >= flow.ideal_time_s - 1e-12


@pytest.mark.parametrize(
    ("recovery", "lost_packets", "resent_count", "timeout_count"),
    [
        ("go_back_n", (3,), 12, 0),
        ("selective", (3, 5, 6), 3, 0),
        ("go_back_n", (29,), 1, 1),
        ("selective", (29,), 1, 1),
    ],
)
def test_recovery_resends_the_flight_or_only_the_lost_packets(recovery, lost_packets, resent_count, timeout_count):
    drop_policy = SequenceDropPolicy()
    drop_policy.starts = lost_packets
    transport = m.Roce(mtu="938B", recovery=recovery)
    # The NACK for packet 4 returns 2 + 4 * 2.25 + 2 * 0.066 us after that packet's start, during packet 15.
    (flow,) = run_incast(1, 30 * 938, transport, "2.1us", drop_policy=drop_policy).flows
    assert (flow.delivered_bytes, flow.resent_packets) == (30 * 938, resent_count)
    assert transport.instances[0].timeouts == timeout_count


def test_window_limits_the_data_in_flight():
    (flow,) = run_incast(1, "10kB", m.Roce(mtu="1kB", window="1kB")).flows
    assert flow.finish_s == pytest.approx(10 * (2 * 1062 + 2 * 66 + 4000) * 1e-9)


@pytest.mark.parametrize("transport", RELIABLE_TRANSPORTS)
@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_each_byte_is_delivered_exactly_once_under_loss_and_link_failures(transport, seed):
    rng = random.Random(seed)
    loss_probability = rng.choice([0.0, 0.02, 0.08])

    class RandomLoss(m.DropPolicy):
        def picks(self, frame, waiting):
            return rng.random() < loss_probability

    buffer = rng.choice([{"capacity": 4}, {"shared_buffer": "100kB"}, LOSSLESS])
    topo = make_network(nx.cycle_graph(4), latency="1us", drop_policy=RandomLoss, **buffer)
    topo.routing_mode, topo.dest_tag_routing_algo = "dest_tag_routing", rng.choice(["ECMP", "adaptive"])
    for router in rng.sample(range(4), 2):
        failure_time = rng.randrange(60)
        topo.fail_link(router, (router + 1) % 4, at=f"{failure_time}us")
        topo.restore_link(router, (router + 1) % 4, at=f"{failure_time + rng.randint(1, 300)}us")
    messages = [(*rng.sample(range(4), 2), rng.choice([1, 4096, rng.randint(1, 30_000)])) for _ in range(8)]
    received_indices = []

    def run_rank(rank):
        for index, (src, dst, size) in enumerate(messages):
            if src == rank.rank:
                rank.send(dst, size, data=index)
        for index, (src, dst, _) in enumerate(messages):
            if dst == rank.rank:
                received_indices.append((index, (yield rank.recv(src)).data))

    nic = m.EthernetNIC(link_bw=BANDWIDTH, transport=transport)
    if seed % 2:
        run_job(topo, m.MessageJob(0, 4, program=run_rank, network_interface=nic))
        assert sorted(received_indices) == [(index, index) for index in range(len(messages))]
    else:
        job = m.FlowJob(0, 4, network_interface=nic)
        for message in messages:
            job.addFlow(*message)
        flows = run_job(topo, job).flows
        assert [flow.delivered_bytes for flow in flows if flow.finish_s] == [size for *_, size in messages]


class MarkOnce(m.DropPolicy):
    def marks_departure(self, frame, queued_bytes):
        return frame.sequence == 0


class RateLog(m.Dcqcn):
    def prepare(self):
        self.rates = []

    def on_notification(self):
        super().on_notification()
        self.rates.append(self.current_rate / 1e9)

    def on_quiet_period(self):
        super().on_quiet_period()
        self.rates.append(self.current_rate / 1e9)


def test_dcqcn_halves_its_rate_then_recovers_fast_then_increases_additively():
    transport = RateLog(rate="4Gb/s", ai_rate="1Gb/s")
    run_incast(1, "300kB", transport, drop_policy=MarkOnce)
    assert transport.instances[0].rates[:8] == [2, 3, 3.5, 3.75, 3.875, 3.9375, 4.46875, 5.234375]


def test_dcqcn_hyper_increase_needs_both_the_timer_and_the_byte_counter():
    transport = RateLog(rate="1Gb/s", ai_rate=0, hai_rate="1Gb/s", fast_recovery_stages=1, byte_counter="40kB")
    run_incast(1, "60kB", transport, drop_policy=MarkOnce)
    rates = transport.instances[0].rates
    first_increase = next(index for index, rate in enumerate(rates) if rate > 1)
    assert first_increase > 5 and rates[first_increase] == pytest.approx(1.5, abs=0.01)


@requires_compiled
@pytest.mark.parametrize(("gigabits", "flow_count"), [(10, 2), (10, 32), (25, 8)])
def test_default_dcqcn_fills_the_port_and_shares_it_fairly(gigabits, flow_count):
    early, late = (
        run_incast(flow_count, "10GB", m.Dcqcn, "1us", time, f"{gigabits}Gb/s", drop_policy=m.Ecn, **LOSSLESS)
        for time in ("10ms", "20ms")
    )
    sizes = [last.delivered_bytes - first.delivered_bytes for first, last in zip(early.flows, late.flows, strict=True)]
    assert 8 * sum(sizes) > 0.95 * gigabits * 1e7 and late.packets.dropped == 0
    assert sum(sizes) ** 2 / (flow_count * sum(size**2 for size in sizes)) > 0.95  # Jain's index


def test_ecn_probability_rises_linearly_from_kmin_to_kmax():
    class Probe(m.Ecn):
        def marks_departure(self, frame, queued_bytes):
            marks = super().marks_departure
            self.fractions = [sum(marks(frame, size) for _ in range(2000)) / 2000 for size in (1000, 2000, 3000, 3001)]
            return False

    policy = Probe(kmin="1kB", kmax="3kB", pmax=0.5)
    run_incast(1, 1, drop_policy=policy)
    assert policy.instances[1].fractions == pytest.approx([0, 0.25, 0.5, 1], abs=0.03)


class QueueLog(m.EthernetSwitch):
    max_queued_bytes = 0

    def packet_sent(self, frame, port):
        self.max_queued_bytes = max(self.max_queued_bytes, self.get_port_counters(port)[1])


@pytest.mark.parametrize("sender_count", [2, 6])
def test_dynamic_threshold_limits_the_queue_to_a_fraction_of_the_pool(sender_count):
    pool_bytes = 100_000
    buffer_size = f"{pool_bytes + (sender_count + 1) * (4096 + 3000)}B"
    switch = QueueLog(link_bw=BANDWIDTH, pfc=True, shared_buffer=buffer_size, buffer_alpha=0.5, headroom="3kB")
    topo = m.topoAny(router=switch, host_link_latency="100ns")
    topo.import_graph(nx.empty_graph(1), endpoints=sender_count + 1)
    job = make_flow_job(topo, BANDWIDTH)
    for sender in range(sender_count):
        job.addFlow(sender, sender_count, size="100kB")
    results = run_job(topo, job)
    threshold_bytes = 0.5 * pool_bytes / (1 + 0.5 * sender_count)  # solves T = alpha * (pool - N * T)
    queued_bytes = switch.instances[0].max_queued_bytes
    assert queued_bytes / sender_count - 4096 == pytest.approx(threshold_bytes, abs=2000)
    assert results.packets.pause_frames and not results.packets.dropped
    assert max(flow.finish_s for flow in results.flows) == pytest.approx(sender_count * 100e-6 + 1.2e-6)


@pytest.mark.parametrize(("headroom", "has_drops"), [(None, False), ("5kB", True)])
def test_headroom_must_cover_the_round_trip_of_a_pause(headroom, has_drops):
    results = run_incast(3, "150kB", latency="10us", pfc=True, shared_buffer="250kB", headroom=headroom)
    assert list(results.packets.dropped_by_reason) == ["the PFC headroom was full"] * has_drops
    assert all(flow.finish_s for flow in results.flows)


def test_acknowledgements_overtake_the_data_in_a_shared_buffer():
    topo = make_network(nx.empty_graph(1), 4, **LOSSLESS)
    job = make_flow_job(topo, BANDWIDTH)
    job.addFlow(0, 3, size="1kB", start="50us", transport=m.Roce)
    for sender in (1, 2):
        job.addFlow(sender, 0, size="100kB")
    assert run_job(topo, job).flows[0].slowdown < 1.5


def test_cyclic_dependency_of_shared_buffers_is_a_deadlock():
    topo = make_network(nx.cycle_graph(5), latency="100ns", pfc=True, shared_buffer="120kB")
    job = make_flow_job(topo, BANDWIDTH)
    for src in range(5):
        path = [(src + hop) % 5 for hop in range(4)]
        job.addFlow(src, path[-1], size="1MB", path=path)
    with pytest.raises(m.StallError, match="PFC has paused its priority 0"):
        run_job(topo, job)


def test_simultaneous_arrivals_are_queued_in_the_order_of_their_ports():
    for senders in ((1, 2, 3), (3, 1, 2)):
        topo = make_network(nx.star_graph(3), latency="1us")
        job = make_flow_job(topo, BANDWIDTH)
        for sender in senders:
            job.addFlow(sender, 0, size="1kB")
        flows = sorted(run_job(topo, job).flows, key=lambda flow: flow.src)
        assert all(first.finish_s < second.finish_s for first, second in pairwise(flows))


@pytest.mark.parametrize(
    ("switch", "message"),
    [
        ({"shared_buffer": "1MB", "capacity": 10}, "capacity has no effect with a shared_buffer"),
        ({"headroom": "1kB"}, "headroom has no effect without a shared_buffer"),
        ({"shared_buffer": "10kB", "pfc": True}, "must exceed the headroom"),
        ({"drop_policy": m.Ecn(kmin="2kB", kmax="1kB")}, "must not be above kmax"),
    ],
)
def test_inconsistent_buffer_parameters_are_refused(switch, message):
    with pytest.raises(m.ConfigError, match=message):
        run_incast(1, 1, **switch)


def test_routing_seed_varies_the_path_of_a_source_routed_connection():
    paths = set()
    for seed in range(8):
        topo = make_network(nx.cycle_graph(4))
        topo.routing_seed = seed
        nic = m.SourceRoutingNIC(topo, network_interface=m.EthernetNIC(link_bw=BANDWIDTH, transport=m.Roce))
        job = m.FlowJob(0, 4, network_interface=nic)
        job.addFlow(0, 2, size="10kB")
        paths.add(
            tuple((link.dst, link.packets) for link in run_job(topo, job).links if link.src == "0" and link.packets)
        )
    assert paths == {(("1", 3),), (("3", 3),)}
