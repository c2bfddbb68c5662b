"""The NIC interface: timing, virtual networks, untimed messages and limits."""

from collections import Counter

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_router, make_system, make_topo
from probes import ARBITERS, Packet, Probe, TwoVnProbe, deliver_packets, list_arrivals

import merlinpy as m

HOUR = 3600 * 10**12
delays = st.integers(0, 30_000) | st.sampled_from([0, 1000, 10**7, 10**12])


@given(delays, delays, delays, delays, st.integers(0, 5 * HOUR), st.integers(0, 3), st.sampled_from(ARBITERS))
def test_single_packet_latency_is_the_sum_of_delays(link_ps, host_ps, input_ps, output_ps, start, hops, arbiter):
    router = make_router(input_latency=f"{input_ps}ps", output_latency=f"{output_ps}ps", xbar_arb=arbiter)
    latencies = {"link_latency": f"{link_ps}ps", "host_link_latency": f"{host_ps}ps"}
    topo = make_topo(nx.path_graph(hops + 1), 2, router=router, **latencies)
    expected_time = start + 1000 + host_ps  # an idle port starts to transmit after one flit time
    for link_delay in [link_ps] * hops + [host_ps]:
        tick_time = ((expected_time + input_ps) // 1000 + 1) * 1000
        expected_time = tick_time + 1000 + output_ps + link_delay
    assert deliver_packets(topo, [Packet(0, 2 * hops + 1, 32, time=start)])[0].time == expected_time


def test_offered_load_runs_for_hours_of_simulated_time():
    topo = make_topo()
    job = make_load(topo, link_bw="8b/s", offered_load=0.5, warmup_time="3600s", collect_time="36000s")
    results = make_system(topo, job).run()
    assert (results.status, results.simulated_time_ps) == ("finished", 11 * HOUR)
    assert results.loads[0].accepted == pytest.approx(0.5, rel=0.01) and 50 < results.loads[0].latency_ns.mean < 100


def test_time_above_the_limit_is_rejected():
    topo = make_topo()
    with pytest.raises(m.ConfigError, match="limit"):
        make_system(topo, make_load(topo, warmup_time="600000s", collect_time="600000s")).run()


@pytest.mark.parametrize("arbiter", ARBITERS)
def test_high_radix_router_forwards_all_packets(arbiter):
    topo = make_topo(nx.star_graph(300), router=make_router(xbar_arb=arbiter))
    arrivals = deliver_packets(topo, [Packet(leaf, 301 - leaf) for leaf in range(1, 301)])
    assert [arrival.path for arrival in arrivals] == [[0, 301 - leaf] for leaf in range(1, 301)]
    assert len({arrival.time for arrival in arrivals}) == 1


def test_link_bandwidth_is_the_minimum_of_both_ends():
    topo = make_topo()
    first_arrival, second_arrival = deliver_packets(
        topo, [Packet(0, 1, 64)] * 2, configure_nic(m.LinkControl(), link_bw="2GB/s")
    )
    assert second_arrival.time - first_arrival.time == 32_000


def test_send_to_full_buffer_has_no_effect():
    class BurstJob(m.Job):
        def setup(self):
            self.accepted = [self.nic.send(m.Request(0, self.endpoint_id, 256), 0) for _ in range(3)]

    topo = make_topo()
    job = BurstJob(0, 1, network_interface=configure_nic(m.ReorderLinkControl(), output_buf_size="64B"))
    assert make_system(topo, job).run().packets.sent == 2
    assert job.instances[0].accepted == [True, True, False]


@pytest.mark.parametrize(
    ("packet", "message"),
    [
        (Packet(0, 4), "no endpoint 4"),
        (Packet(0, -2), "no endpoint -2"),
        (Packet(0, 1, vn=1), "VN 1"),
        (Packet(0, 1, vn=-1), "VN -1"),
        (Packet(0, 2, path=(2,)), "link"),
        (Packet(0, 2, path=(1,)), "must end at"),
        (Packet(0, 2, path=(9, 2)), "9"),
        (Packet(0, 2, path=(1, 0) * 4 + (1, 2)), "vcs_per_vn"),
    ],
)
def test_invalid_packet_is_rejected(packet, message):
    with pytest.raises(m.ConfigError, match=message):
        deliver_packets(make_topo(), [packet])


def test_resending_in_flight_packet_is_rejected():
    class DuplicateSendJob(m.Job):
        def setup(self):
            request = m.Request(1, 0, 64)
            self.nic.send(request, 0)
            self.nic.send(request, 0)

    with pytest.raises(m.ConfigError, match="already in the network"):
        make_system(make_topo(), DuplicateSendJob(0, 2, network_interface=configure_nic(m.LinkControl()))).run()


@pytest.mark.parametrize("reorder", [False, True])
@pytest.mark.parametrize("explicit_path", [[], [1]])
def test_received_packet_can_be_echoed(reorder, explicit_path):
    class EchoJob(m.Job):
        def setup(self):
            self.paths = []
            self.nic.set_notify_on_receive(self.echo_packet)
            if self.endpoint_id == 0:
                request = m.Request(1, 0, 64)
                request.set_path(explicit_path)
                self.nic.send(request, 0)

        def echo_packet(self, vn):
            request = self.nic.recv(vn)
            self.paths.append(request.get_path())
            if self.endpoint_id == 1:
                request.src, request.dest = 1, 0
                self.nic.send(request, 0)

    topo = make_topo()
    for nic in (m.SourceRoutingNIC(topo, None, reorder), m.EndpointNIC(reorder)):
        job = EchoJob(0, 2, network_interface=configure_nic(nic))
        make_system(topo, job).run()
        assert [endpoint.paths for endpoint in job.instances] == [[[0]], [[1]]]


class VnCountingRouter(m.hr_router):
    def prepare(self):
        self.packet_counts = Counter()

    def packet_arrived(self, request, port):
        self.packet_counts[request.payload, request.network_vn] += 1


def get_network_vns(router_attributes, nic_attributes):
    """Return the network VN that carried each of the endpoint's two VNs."""
    topo = make_topo(nx.path_graph(2), router=make_router(VnCountingRouter, num_vns=3, **router_attributes))
    packets = [Packet(0, 1, vn=0), Packet(0, 1, vn=1)]
    arrivals = deliver_packets(topo, packets, configure_nic(m.LinkControl(), **nic_attributes), TwoVnProbe)
    assert [arrival.vn for arrival in arrivals] == [0, 1]
    return [vn for _, vn in sorted(topo.router.instances[1].packet_counts)]


def test_vn_remap():
    assert get_network_vns({}, {}) == [0, 1]
    assert get_network_vns({}, {"vn_remap": [2, 0]}) == [2, 0]
    assert get_network_vns({}, {"vn_remap": "[1, 1]"}) == [1, 1]
    assert get_network_vns({"vn_remap": [1, -1, 0] * 2, "vn_remap_shm": "on"}, {}) == [2, 0]


@pytest.mark.parametrize(
    ("router", "nic", "message"),
    [
        ({}, {"vn_remap": [0]}, "has 1 entries"),
        ({}, {"vn_remap": [0, 3]}, "Raise num_vns"),
        ({"vn_remap": [0, 1, 2], "vn_remap_shm": "on"}, {}, "for each endpoint"),
        ({"vn_remap": [0, -1, -1] * 2, "vn_remap_shm": "on"}, {}, "no virtual network for VN 1"),
    ],
)
def test_invalid_vn_remap_is_rejected(router, nic, message):
    with pytest.raises(m.ConfigError, match=message):
        get_network_vns(router, nic)


class BroadcastJob(m.Job):
    """Endpoint 0 broadcasts an untimed message, and every other endpoint replies."""

    def prepare(self):
        self.untimed_log = []

    def exchange_untimed(self, stage, phase):
        if phase == 0 and self.endpoint_id == 0:
            self.nic.send_untimed(m.Request(m.BROADCAST, 0, payload=f"{stage}?"))
        while (message := self.nic.recv_untimed()) is not None:
            self.untimed_log.append((phase, message.src, message.payload))
            if message.dest == m.BROADCAST:
                self.nic.send_untimed(m.Request(0, self.endpoint_id, payload=f"{stage}!"))

    def init(self, phase):
        self.exchange_untimed("init", phase)

    def complete(self, phase):
        self.exchange_untimed("complete", phase)


def test_untimed_messages_and_broadcasts_are_isolated_per_job():
    topo = make_topo(nx.path_graph(6))
    first_job = BroadcastJob(0, 2, network_interface=configure_nic(m.LinkControl()))
    second_job = BroadcastJob(
        1, 3, network_interface=configure_nic(m.SourceRoutingNIC(topo, use_reorderLinkControl=True))
    )
    results = make_system(topo, first_job, second_job).run()
    for job in (first_job, second_job):
        root_endpoint, *peers = job.instances
        assert root_endpoint.untimed_log == [
            (2, src, payload) for payload in ("init!", "complete!") for src in range(1, job.size)
        ]
        assert all(peer.untimed_log == [(1, 0, "init?"), (1, 0, "complete?")] for peer in peers)
    assert (results.simulated_time_ps, results.packets.sent) == (0, 0)


def test_jobs_have_independent_endpoint_ids():
    topo = make_topo()
    jobs = [Probe(2, [Packet(0, 1)], configure_nic(m.SourceRoutingNIC(topo)), job_id) for job_id in range(2)]
    make_system(topo, *jobs).run()
    assert [list_arrivals(job)[0].path for job in jobs] == [[1], [3]]


@pytest.mark.parametrize("hops", [None, "12", 3, ["Paris"], [None], [1.0], [-1]])
def test_non_integer_path_is_rejected(hops):
    class InvalidPathPlugin(m.NICplugin):
        def process_outgoing(self, request, vn):
            request.set_path(hops)

    topo = make_topo()
    nic = configure_nic(m.SourceRoutingNIC(topo))
    nic.addPlugin(InvalidPathPlugin)
    with pytest.raises(m.ConfigError, match=r"test_interfaces.py, line .* set_path.* routers?'s? number"):
        make_system(topo, make_load(topo, network_interface=nic)).run()


@pytest.mark.parametrize(("metric", "per_packet"), [("bytes", 3), ("bits", 17), ("packets", 1)])
def test_demand_matrix_counts_each_pair(metric, per_packet):
    topo = make_topo()
    nic = configure_nic(m.SourceRoutingNIC(topo))
    nic.addPlugin("demandMatrixPlugin", metric=metric).enableStatistics(["demand_matrix"])
    job = make_load(topo, size=3, network_interface=nic, pattern=m.ShiftTarget(shift=1), message_size="17b")
    statistic_rows = make_system(topo, job).run().statistics
    assert len(statistic_rows) == 9 and all(row.sum == per_packet * row.samples for row in statistic_rows)
    assert {(row.component[-1], row.sub_id[-1]) for row in statistic_rows if row.samples} == {
        ("0", "1"),
        ("1", "2"),
        ("2", "0"),
    }
