"""The queues and the rate control of the flow level, against the packet level."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import make_system

from merlinpy import CollectiveJob, Dcqcn, EthernetNIC, Program, ProgramJob, TrainingJob, graphs, topoCluster

NIC_RATE = 50e9  # bytes per second


def make_cluster(servers, **attributes):
    return topoCluster(servers=servers, gpus_per_server=1, **attributes)


def run_transfers(topology, transfers, fidelity="flow"):
    programs = [Program() for _ in range(topology.getNumNodes())]
    for src, dst, size in transfers:
        programs[src].add_send(dst, size)
        programs[dst].add_receive(src)
    results = make_system(topology, ProgramJob(0, len(programs), programs=programs, fidelity=fidelity)).run()
    return [rank.finish_s for rank in results.ranks]


def run_collective(topology, operation, size, fidelity, algorithm="ring"):
    job = CollectiveJob(0, topology.getNumNodes(), fidelity=fidelity)
    job.addCollective(operation, size, algorithm)
    return make_system(topology, job).run()


@pytest.mark.parametrize("buffer_bytes", [100_000, 400_000, 2_000_000])
def test_senders_finish_when_the_rest_fits_the_buffer(buffer_bytes):
    topology = make_cluster(3, buffer_size=f"{buffer_bytes}B")
    receiver_time, *sender_times = run_transfers(topology, [(1, 0, 10**6), (2, 0, 10**6)])
    assert sender_times == pytest.approx([max(2e6 - buffer_bytes, 1e6) / NIC_RATE] * 2)
    assert receiver_time == pytest.approx(2e6 / NIC_RATE + topology.create_routes(range(3)).get_route(1, 0).latency)


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(1, 5), st.integers(0, 4 * 10**6)), min_size=1, max_size=12),
    st.sampled_from(["credits", "uet", "dcqcn"]),
)
def test_no_link_carries_more_than_its_bandwidth(messages, fabric):
    topology = make_cluster(6, gpus_per_leaf=3, oversubscription=3, fabric=fabric)
    transfers = [(src, (src + distance) % 6, size) for src, distance, size in messages]
    finish_times = run_transfers(topology, transfers)
    for rank, finish_time in enumerate(finish_times):
        assert finish_time >= sum(size for _, dst, size in transfers if dst == rank) / NIC_RATE
    assert max(finish_times) >= sum(size for src, dst, size in transfers if src < 3 <= dst) / NIC_RATE


def test_a_buffer_lets_a_sender_go_on_to_its_next_message():
    transfers = [(1, 0, 400_000), (2, 0, 400_000), (1, 3, 400_000)]
    packet_times, flow_times = (run_transfers(make_cluster(4), transfers, level) for level in ("packet", "flow"))
    assert [flow_times[0], flow_times[3]] == pytest.approx([packet_times[0], packet_times[3]], rel=0.02)


@pytest.mark.parametrize(("oversubscription", "hidden_size", "tolerance"), [(1, 256, 0.01), (4, 384, 0.04)])
def test_rings_across_leaves_agree_with_packets(oversubscription, hidden_size, tolerance):
    shape = {"layout": "tor", "gpus_per_leaf": 8, "oversubscription": oversubscription}
    times = []
    for topology, fidelity in [
        (topoCluster(servers=2, **shape), "packet"),
        (topoCluster(servers=2, **shape), "flow"),
        (topoCluster(graph=graphs.cluster(2, **shape)), "flow"),
    ]:
        job = TrainingJob(
            0, 16, layers=1, hidden_size=hidden_size, sequence_length=8, flops="1Pflop/s", fidelity=fidelity
        )
        times.append(make_system(topology, job).run().iterations[0].time_s)
    assert times[1:] == pytest.approx([times[0]] * 2, rel=tolerance)


def test_dcqcn_recovers_as_slowly_as_with_packets():
    """With a buffer_size, marks follow a threshold and are not random."""
    transfers = [(src, 0, 10**7) for src in (1, 2)]
    packet_time, flow_time = (
        run_transfers(make_cluster(3, fabric="dcqcn", buffer_size="2MB"), transfers, level)[0]
        for level in ("packet", "flow")
    )
    assert packet_time > 1.3 * 2e7 / NIC_RATE
    assert flow_time == pytest.approx(packet_time, rel=0.05)


def test_trimming_causes_no_timeout_in_a_ring():
    """A window that shrinks below the unacknowledged bytes must not wait for a coalesced ACK."""
    topology = topoCluster(
        servers=2, layout="tor", gpus_per_leaf=8, oversubscription=8, fabric="uet", buffer_size="64kB"
    )
    job = TrainingJob(0, 16, layers=1, hidden_size=320, sequence_length=8, flops="1Pflop/s", fidelity="packet")
    results = make_system(topology, job).run()
    uplink_time = 2 * 15 / 16 * 2 * 12 * 320**2 / NIC_RATE
    assert uplink_time < results.iterations[0].time_s < 2.5 * uplink_time


@pytest.mark.parametrize(
    ("fabric", "transport", "has_packets"),
    [("dcqcn", None, False), ("uet", None, False), ("tcp", None, True), ("dcqcn", Dcqcn, True)],
)
def test_the_default_fidelity_suits_the_transport(fabric, transport, has_packets):
    job = TrainingJob(0, 2, layers=1, hidden_size=32, sequence_length=8)
    job.network_interface = transport and EthernetNIC(link_bw="400Gb/s", transport=transport(g=0.5))
    assert (make_system(make_cluster(2, fabric=fabric), job).run().packets.sent > 0) == has_packets


def test_the_flow_level_notes_that_it_omits_tcp():
    results = run_collective(make_cluster(2, fabric="tcp"), "allreduce", "1MB", "flow")
    assert any("no model of tcp" in note for note in results.notes)


def test_random_spraying_delays_only_busy_uplinks():
    shape = {"servers": 2, "layout": "tor", "gpus_per_leaf": 8, "fabric": "uet"}
    route = topoCluster(**shape).create_routes(range(16)).get_route(0, 8)
    ideal_time = 10**5 / route.bandwidth + route.latency
    lone_time, busy_time = (
        run_transfers(topoCluster(**shape), [(src, src + 8, 10**5) for src in range(sender_count)])[8]
        for sender_count in (1, 8)
    )
    assert lone_time == pytest.approx(ideal_time)
    assert 0.2e-6 < busy_time - ideal_time < 1e-6
