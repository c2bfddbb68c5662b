"""Flow completion, the NIC's arbiter and connection reuse, and TCP's defaults."""

import random
from itertools import pairwise

import networkx as nx
import pytest
from ethernet_networks import BANDWIDTH, SequenceDropPolicy, make_flow_job, make_network, requires_compiled, run_job
from hypothesis import given
from hypothesis import strategies as st

from merlinpy import (
    Cubic,
    Datagrams,
    DaysDcqcn,
    Dcqcn,
    DropPolicy,
    EcnThreshold,
    EthernetNIC,
    MessageJob,
    PacketSource,
    Red,
    Reno,
    Tcp,
    Transport,
    TransportReceiver,
)

TRANSPORTS = [Datagrams, DaysDcqcn, Dcqcn, Tcp]


class WindowLog:
    """Records the time, the window in segments and the `new_round` flag after each acknowledgement."""

    def prepare(self):
        self.samples = []

    def on_ack(self, ack):
        super().on_ack(ack)
        self.samples.append((self.now, self.window / self.mss, ack.new_round))


class LoggingCubic(WindowLog, Cubic):
    pass


class LoggingReno(WindowLog, Reno):
    pass


class ScriptedSource(PacketSource):
    """Writes the (size, gap) pairs of `writes`."""

    writes = ()

    def prepare(self):
        self.remaining_writes = iter(self.writes)

    def next_gap(self):
        self.size, gap = next(self.remaining_writes)
        return gap

    def next_size(self):
        return self.size


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_incast_completion_time_is_bounded_by_bottleneck_bandwidth(transport):
    topo = make_network(nx.empty_graph(1), 13, capacity=50, pfc=True, drop_policy=EcnThreshold(threshold=0.1))
    job = make_flow_job(topo, BANDWIDTH)
    job.addFlow(12, 0, size="1kB", after=[job.addFlow(src, 12, size="20kB", transport=transport) for src in range(12)])
    *incast_flows, reply_flow = run_job(topo, job).flows
    assert 240e-6 < max(flow.finish_s for flow in incast_flows) == reply_flow.start_s


@pytest.mark.parametrize("transport", [Datagrams, DaysDcqcn])
def test_flow_that_lost_data_is_unfinished_and_its_dependent_never_starts(transport):
    topo = make_network(latency="1us", pfc=True)
    topo.fail_link(0, 1, at="20us")
    topo.restore_link(0, 1, at="21us")
    job = make_flow_job(topo, BANDWIDTH)
    job.addFlow(1, 0, size="1kB", after=[job.addFlow(0, 1, size="50kB", transport=transport)])
    flow, dependent_flow = run_job(topo, job).flows
    assert 45_000 < flow.delivered_bytes < 50_000 and (flow.finish_s, dependent_flow.start_s) == (None, None)


def test_flow_finishes_on_arrival_even_if_its_transport_reports_earlier():
    class EagerTransport(Transport):
        def write(self, size):
            self.flow.send(self.flow.packet(size))
            self.flow.finish()

    topo = make_network(latency="5us")
    job = make_flow_job(topo)
    job.addFlow(0, 1, size="1kB", transport=EagerTransport)
    assert run_job(topo, job).flows[0].finish_s == 6e-6


def test_dependent_flow_also_waits_for_its_start_time():
    topo = make_network(latency="1us")
    job = make_flow_job(topo, BANDWIDTH)
    job.addFlow(1, 0, size="1kB", start="1ms", after=[job.addFlow(0, 1, size="1kB")])
    assert run_job(topo, job).flows[1].start_s == 1e-3


@given(st.integers(0, 2**32))
def test_random_flows_obey_physical_bounds(seed):
    rng = random.Random(seed)
    graph = nx.empty_graph(4)
    graph.add_edges_from((node, rng.randrange(node)) for node in range(1, 4))
    has_pfc = rng.random() < 0.5
    drop_policy = rng.choice([None, EcnThreshold(threshold=0.5), Red(ecn=True, weight=0.3)])
    switch_params = {
        "capacity": rng.choice([2, 8]),
        "pfc": has_pfc,
        "xoff": "3kB",
        "xon": "1kB",
        "drop_policy": drop_policy,
    }
    topo = make_network(graph, latency="1us", **switch_params)
    has_failure = rng.random() < 0.3
    if has_failure:
        topo.fail_link(0, 1, at=f"{rng.randrange(15)}us")
        topo.restore_link(0, 1, at="15us")
    job = make_flow_job(topo, BANDWIDTH)
    flow_specs = [(*rng.sample(range(4), 2), rng.randint(1, 15_000), rng.choice(TRANSPORTS)) for _ in range(6)]
    for src, dst, size_bytes, transport in flow_specs:
        job.addFlow(src, dst, size=size_bytes, transport=transport, priority=rng.randrange(2))
    flows = run_job(topo, job).flows
    for (src, dst, size_bytes, transport), flow in zip(flow_specs, flows, strict=True):
        assert (flow.finish_s is not None) == (
            flow.delivered_bytes == size_bytes
        ) and flow.delivered_bytes <= size_bytes
        if flow.finish_s is None:
            assert not transport.RELIABLE and (has_failure or not has_pfc)
        else:
            assert flow.finish_s >= size_bytes * 1e-9 + nx.shortest_path_length(graph, src, dst) * 1e-6


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_message_order_is_preserved_with_empty_messages(transport):
    message_sizes, received_data = [5000, 0, 1, 0, 0, 3000, 0], []

    def run_rank(rank):
        for index, size in enumerate(message_sizes):
            if rank.rank == 0:
                rank.send(2, size, data=index)
            elif rank.rank == 2:
                received_data.append((yield rank.recv(0)).data)

    topo = make_network(nx.cycle_graph(4), latency="1us")
    topo.routing_mode, topo.dest_tag_routing_algo = "dest_tag_routing", "adaptive"
    nic = EthernetNIC(link_bw=BANDWIDTH, transport=transport)
    run_job(topo, MessageJob(0, 4, program=run_rank, network_interface=nic))
    assert received_data == list(range(len(message_sizes)))


@pytest.mark.parametrize("transport", [Datagrams, DaysDcqcn, Tcp])
def test_short_flow_waits_for_one_packet_of_each_other_flow(transport):
    topo = make_network(nx.empty_graph(1), 4)
    job = make_flow_job(topo, BANDWIDTH)
    job.addFlow(0, 3, size="1kB", start="100.5us")
    for dst in (1, 2):
        job.addFlow(0, dst, size="100kB", transport=transport)
    short_flow, *long_flows = run_job(topo, job).flows
    assert short_flow.mean_delay_s <= 2 * 1.46e-6 + 2e-6
    assert [flow.finish_s for flow in long_flows] == pytest.approx([201e-6] * 2, abs=3e-6)


def test_feedback_precedes_the_data_of_all_flows():
    topo = make_network(nx.empty_graph(1), 3)
    job = make_flow_job(topo, BANDWIDTH)
    job.addFlow(1, 0, size="1kB", start="500ns", transport=Tcp)
    for _ in range(10):
        job.addFlow(0, 2, size="5kB")
    assert run_job(topo, job).flows[0].finish_s == pytest.approx(3.08e-6)  # the ACK waits from 2.5 us to 3 us


def test_nic_serves_other_priorities_while_one_is_paused():
    graph = nx.star_graph(2)
    graph.edges[0, 1]["link_bw"] = "800Mb/s"
    topo = make_network(graph, capacity=2, pfc=True, xoff="2kB", xon="1kB")
    job = make_flow_job(topo, BANDWIDTH)
    job.addFlow(0, 1, size="30kB")
    job.addFlow(0, 2, size="100kB", priority=1)
    slow_flow, fast_flow = run_job(topo, job).flows
    assert fast_flow.finish_s < 125e-6 and slow_flow.finish_s == pytest.approx(302e-6)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_idle_connections_are_reused_for_other_peers(transport):
    peer_count, received_data = 40, []

    def run_rank(rank):
        if rank.rank == 0:
            for index in range(2 * peer_count):
                yield rank.send(1 + index % peer_count, 2000, data=index)
        else:
            for _ in range(2):
                received_data.append((rank.rank, (yield rank.recv(0)).data))

    topo, transport_template = make_network(nx.empty_graph(1), peer_count + 1), transport()
    nic = EthernetNIC(link_bw=BANDWIDTH, transport=transport_template, output_buf_size="4kB")
    run_job(topo, MessageJob(0, peer_count + 1, program=run_rank, network_interface=nic))
    assert received_data == [(1 + index % peer_count, index) for index in range(2 * peer_count)]
    assert len(transport_template.instances) == 16


def test_reused_dcqcn_connection_keeps_the_rate_of_each_peer():
    class MarkOnePort(DropPolicy):
        def picks(self, frame, waiting):
            self.marks = True
            return self.port == 1 and frame.ecn_capable

    latencies = {}

    def run_rank(rank):
        if rank.rank == 0:
            for dst in [*range(1, 30), 1]:
                yield rank.send(dst, 3072)
                yield rank.compute("20us")
        else:
            for round_index in range(2 if rank.rank == 1 else 1):
                message = yield rank.recv(0)
                latencies[rank.rank, round_index] = rank.now - message.sent_at

    topo, transport_template = make_network(nx.empty_graph(1), 30, drop_policy=MarkOnePort), Dcqcn(period="1s")
    nic = EthernetNIC(link_bw=BANDWIDTH, transport=transport_template)
    run_job(topo, MessageJob(0, 30, program=run_rank, network_interface=nic))
    assert len(transport_template.instances) == 16
    assert latencies[1, 1] > latencies[2, 0] == max(latencies[dst, 0] for dst in range(2, 30))


def test_user_defined_transport_is_pulled_and_has_its_own_receiver():
    class AcknowledgingReceiver(TransportReceiver):
        def receive(self, frame):
            self.flow.deliver(frame)
            self.flow.send(self.flow.feedback(40, 0))

    class StopAndWait(Transport):
        RELIABLE = True

        def prepare(self):
            self.unsent_bytes, self.is_waiting = 0, False

        def create_receiver(self):
            return AcknowledgingReceiver(self.flow)

        def write(self, size):
            self.unsent_bytes += size
            self.flow.request_send()

        def send_next(self):
            if self.unsent_bytes and not self.is_waiting:
                self.unsent_bytes, self.is_waiting = self.unsent_bytes - 1000, True
                self.flow.send(self.flow.packet(1000))

        def receive_feedback(self, frame):
            self.is_waiting = False
            self.flow.request_send() if self.unsent_bytes else self.flow.finish()

    topo = make_network(latency="5us")
    job = make_flow_job(topo, BANDWIDTH)
    job.addFlow(0, 1, size="10kB", transport=StopAndWait)
    assert run_job(topo, job).flows[0].finish_s == pytest.approx(10 * 13.12e-6)


@pytest.mark.parametrize("transport", [Datagrams, DaysDcqcn])
def test_no_constant_rate_flow_starves_at_a_tail_drop_port(transport):
    topo = make_network(nx.empty_graph(1), 3, capacity=4)
    job = make_flow_job(topo, BANDWIDTH)
    for src in (0, 1):
        job.addFlow(src, 2, duration="400us", start=f"{100 + 200 * src}ns", transport=transport)
    assert min(flow.delivered_packets for flow in run_job(topo, job).flows) > 120


def test_red_average_decays_while_the_port_is_idle():
    topo = make_network(capacity=10, drop_policy=Red(weight=0.1, min_threshold=0.1, max_threshold=0.2))
    job = make_flow_job(topo)
    job.addFlow(0, 1, size="30kB", source=PacketSource(gap="1ns"))
    job.addFlow(0, 1, size="1kB", source=PacketSource(gap="1ns"), start="1ms")
    burst_flow, later_flow = run_job(topo, job).flows
    assert burst_flow.finish_s is None and later_flow.finish_s == pytest.approx(1.001e-3)


def test_full_pfc_buffer_drops_if_the_headroom_is_too_small():
    graph = nx.path_graph(3)
    graph.edges[1, 2]["link_bw"] = "800Mb/s"
    drop_counts = []
    for buffer_size in ("5kB", "15kB"):  # 10 kB arrive during the round trip of a pause frame
        topo = make_network(graph, latency="5us", capacity=1, pfc=True, xoff="4kB", xon="2kB", pfc_buffer=buffer_size)
        job = make_flow_job(topo, BANDWIDTH)
        job.addFlow(0, 2, size="40kB")
        drop_counts.append(run_job(topo, job).packets.dropped)
    assert drop_counts[0] > 0 == drop_counts[1]


@pytest.mark.parametrize("control", [Reno, Cubic])
def test_slow_start_reaches_the_bandwidth_delay_product(control):
    topo = make_network(latency="250us")
    job = make_flow_job(topo, BANDWIDTH)
    job.addFlow(0, 1, size="1.5MB", transport=Tcp(congestion_control=control))
    # The window exceeds the 500 kB bandwidth-delay product after six doublings, during which 920 kB are sent.
    assert run_job(topo, job).flows[0].finish_s < 7.1 * 505e-6 + 580e-6


@pytest.mark.parametrize(
    ("latency", "link_bw", "sender_count", "switch"),
    [
        ("10ms", BANDWIDTH, 1, {}),
        ("1us", "1Mb/s", 1, {}),
        ("1us", "100Mb/s", 20, {}),
        ("1us", "100Mb/s", 20, {"pfc": True}),
    ],
)
def test_first_timeout_is_not_spurious(latency, link_bw, sender_count, switch):
    topo = make_network(endpoints=sender_count, latency=latency, **switch)
    job = make_flow_job(topo, link_bw)
    for src in range(sender_count):
        job.addFlow(src, sender_count, size="4kB", transport=Tcp)
    assert [flow.resent_packets for flow in run_job(topo, job).flows] == [0] * sender_count


def run_logged_flow(control, size, latency="100us", source=None, **switch):
    topo = make_network(latency=latency, **switch)
    job = make_flow_job(topo, BANDWIDTH)
    job.addFlow(0, 1, size=size, source=source, transport=Tcp(mss="1kB", congestion_control=control))
    run_job(topo, job)
    return control.instances[0].samples


def test_cubic_grows_like_reno_after_slow_start():
    samples = run_logged_flow(LoggingCubic(initial_ssthresh="20kB"), "400kB")
    window_sizes = [window for _, window, is_new_round in samples if is_new_round]
    assert window_sizes[12] - window_sizes[2] == pytest.approx(10, abs=0.5)  # RFC 9438, section 4.3


@requires_compiled
def test_cubic_returns_to_w_max_after_k_seconds():
    drop_policy = SequenceDropPolicy()
    drop_policy.starts = (400_000,)
    congestion_control = LoggingCubic(initial_window=100, initial_ssthresh="100kB")
    samples = run_logged_flow(congestion_control, "4MB", "100ms", drop_policy=drop_policy)
    w_max, epoch_start = congestion_control.instances[0].w_max / 1000, congestion_control.instances[0].epoch_start
    plateau_time = next(
        sample_time for sample_time, window, _ in samples if sample_time > epoch_start and window > w_max - 0.4
    )
    assert (plateau_time - epoch_start) / 1e12 == pytest.approx((0.3 * w_max / 0.4) ** (1 / 3) - 1, abs=0.3)


@pytest.mark.parametrize("control", [LoggingReno, LoggingCubic])
def test_window_does_not_grow_while_the_application_limits_the_flow(control):
    samples = run_logged_flow(control(), "100kB", source=PacketSource(gap="50us"))
    assert {window for _, window, _ in samples} == {10}


@pytest.mark.parametrize("control", [LoggingReno, LoggingCubic])
def test_window_restarts_after_an_idle_period(control):
    source = ScriptedSource()
    source.writes = [(100_000, 10**12), (100_000, 1)]
    samples = run_logged_flow(control(), "200kB", source=source)
    assert samples[99][1] > 40 and samples[100][1] == 11


def test_cubic_epoch_excludes_idle_time():
    source = ScriptedSource()
    source.writes = [(50_000, 100 * 10**12), (50_000, 1)]
    samples = run_logged_flow(LoggingCubic(initial_window=20, initial_ssthresh="10kB"), "100kB", source=source)
    assert max(next_sample[1] - sample[1] for sample, next_sample in pairwise(samples)) < 0.1
