"""Behavior of Merlin's built-in endpoints that conformance/ does not cover."""

import itertools
import statistics
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_router, make_system

import merlinpy as m


def make_switch(size):
    return m.topoSingle(num_ports=size, link_latency="10ns", router=make_router())


def make_job(cls, size, job_id=0, **attributes):
    return cls(job_id, size, network_interface=configure_nic(m.LinkControl()), **attributes)


def run_job(cls, size, stop_at=None, **attributes):
    return make_system(make_switch(size), make_job(cls, size, **attributes)).run(stop_at)


def record_trafficgen(size=4, **attributes):
    """Return the time, source, destination and size in bits of each packet of a trafficgen job."""
    packets = []

    class RecordingJob(m.TrafficGenJob):
        def make_request(self, dest, bits):
            packets.append((self.now, self.endpoint_id, dest, bits))
            return super().make_request(dest, bits)

    run_job(RecordingJob, size, **{"PacketDest": {"pattern": "Uniform"}, "packets_to_send": 200} | attributes)
    return packets


@given(st.integers(3, 6), st.integers(1, 2), st.integers(1, 12))
def test_short_incast_sends_the_configured_packet_count(size, targets, packets):
    results = run_job(m.IncastJob, size, target_nids=range(targets), packets_to_send=packets, packet_size="16B")
    assert results.packets.sent == results.packets.delivered == (size - targets) * targets * packets


@given(st.integers(1, 6), st.integers(-7, 7), st.integers(1, 20))
def test_shift_and_bisection_deliver_all_packets(size, shift, packets):
    for results in (
        run_job(m.ShiftJob, size, shift=shift, packets_to_send=packets),
        run_job(m.BisectionJob, size, packets_to_send=packets),
    ):
        assert (results.status, results.packets.delivered) == ("finished", size * packets)


def test_point_to_point_ends_with_its_last_packet_and_reports_each_bit_once(capsys):
    results = run_job(m.PointToPointJob, 4, src=[0], dest=[1], packet_size="56B", report_interval="100ns")
    assert results.simulated_time_ps < 800_000
    rates = [float(line.split(",")[2]) for line in capsys.readouterr().out.splitlines() if line.startswith("1, ")]
    assert rates[1:] == [64] * 6


def wire_manually(kind, size, **params):
    router = m.Component("router", make_router())
    router.addParams({"id": 0, "num_ports": size})
    router.setSubComponent("topology", "merlin.singlerouter")
    for index in range(size):
        node = m.Component(f"node{index}", kind)
        node.addParams({"id": index, "num_peers": size, **params})
        m.Link(f"link{index}", "10ns").connect((node, "rtr"), (router, f"port{index}"))


@pytest.mark.parametrize(
    ("kind", "params", "packets"),
    [
        ("merlin.shift_nic", {"shift": 1, "remap": 1}, 30),
        (
            "merlin.pt2pt_test",
            {"src": "[0]", "dest": "[2]", "packet_size": "256B", "buffer_size": "2kB", "linkcontrol": "x"},
            100,
        ),
    ],
)
def test_endpoints_create_a_default_interface(kind, params, packets, write_script):
    results = m.run(write_script(f"from test_endpoints import wire_manually; wire_manually({kind!r}, 3, **{params})"))
    assert results.packets.delivered == packets
    assert any("has no effect" in note for note in results.notes)


def test_background_traffic_loads_the_network_as_offered_load_does():
    load_options = {"offered_load": 0.4, "message_size": "32B", "pattern": m.ShiftTarget(shift=1)}
    background_results = run_job(m.BackgroundTrafficJob, 4, "1us", **load_options)
    topo = make_switch(4)
    job = make_load(topo, network_interface=configure_nic(m.LinkControl()), collect_time="5us", **load_options)
    assert background_results.packets == make_system(topo, job).run("1us").packets
    assert background_results.packets.sent == 400


def test_background_traffic_terminates_with_other_jobs():
    background_job = make_job(m.BackgroundTrafficJob, 2, 1, offered_load=0.5, pattern=m.UniformTarget())
    combined_results = make_system(make_switch(4), make_job(m.BisectionJob, 2), background_job).run()
    assert combined_results.simulated_time_ps == run_job(m.BisectionJob, 2).simulated_time_ps
    assert combined_results.packets.sent > 64


def test_uniform_destinations_start_at_range_min():
    packets = record_trafficgen(6, PacketDest={"pattern": "Uniform", "RangeMin": 3}, packets_to_send=30)
    assert {dest for _, _, dest, _ in packets} == {3, 4, 5}


def test_uniform_sizes_and_delays_lie_in_their_ranges():
    packets = record_trafficgen(
        2,
        PacketSize={"pattern": "Uniform", "RangeMin": "1.0B", "RangeMax": "2B"},
        PacketDelay={"pattern": "Uniform", "RangeMin": "6ns", "RangeMax": 5},
        message_rate="500MHz",
    )
    assert {bits for *_, bits in packets} == set(range(8, 16))
    send_times = [send_time for send_time, source, *_ in packets if source == 0]
    assert {later - earlier for earlier, later in itertools.pairwise(send_times)} == {8000, 10_000}


@pytest.mark.parametrize("stop_at", [None, "1ms"])
@pytest.mark.parametrize("has_background", [False, True])
def test_trafficgen_delivers_all_packets(stop_at, has_background):
    jobs = [make_job(m.TrafficGenJob, 4, PacketDest={"pattern": "Uniform"}, packet_size="64B", packets_to_send=300)]
    if has_background:
        jobs.append(make_job(m.BackgroundTrafficJob, 2, 1, offered_load=0.1, pattern=m.UniformTarget()))
    results = make_system(make_switch(6), *jobs).run(stop_at)
    assert sum(endpoint.packets_received for endpoint in jobs[0].instances) == 4 * 300
    assert 300 * 8000 < results.simulated_time_ps < 2 * 300 * 8000


def test_the_hot_spot_is_the_target():
    packets = record_trafficgen(
        PacketDest={"pattern": "HotSpot", "HotSpot.target": 2, "HotSpot.targetProbability": 0.7}
    )
    count_by_destination = Counter(dest for _, source, dest, _ in packets if source != 2)
    assert count_by_destination[2] / count_by_destination.total() == pytest.approx(0.7 / 0.9, abs=0.05)


@pytest.mark.parametrize(
    ("settings", "mean"),
    [
        ({"pattern": "Normal", "Normal.Mean": 40, "Normal.Sigma": 5}, 39.5),
        ({"pattern": "Exponential", "Exponential.Lambda": 0.1}, 17.5),
        ({"pattern": "Binomial", "Binomial.Mean": 20, "Binomial.Sigma": 0.25}, 13),
    ],
)
def test_other_distributions_are_repeatable(settings, mean):
    size_distribution = settings | {"RangeMin": 8, "RangeMax": 200}
    packets = record_trafficgen(2, PacketSize=size_distribution, message_rate="100MHz")
    assert statistics.mean(size_in_bits for *_, size_in_bits in packets) == pytest.approx(mean, rel=0.1)
    assert packets == record_trafficgen(2, PacketSize=size_distribution, message_rate="100MHz")
    assert packets != record_trafficgen(2, PacketSize=size_distribution, message_rate="100MHz", seed=1)


@pytest.mark.parametrize(("delay", "gap"), [("0s", 1000), ("10ns", 11_000), ("3s", 4000)])
def test_delay_between_packets_is_a_time(delay, gap):
    packets = record_trafficgen(2, packets_to_send=3, delay_between_packets=delay)
    assert [send_time for send_time, source, *_ in packets if source == 0] == [1000, 1000 + gap, 1000 + 2 * gap]


def test_empty_packet_occupies_one_flit():
    job_options = {"PacketDest": {"pattern": m.TornadoTarget()}, "message_rate": "4GHz", "packets_to_send": 100}
    empty_results, one_flit_results = (
        run_job(m.TrafficGenJob, 4, packet_size=size, **job_options) for size in ("0B", "8B")
    )
    assert empty_results.simulated_time_ps == one_flit_results.simulated_time_ps > 30_000


@pytest.mark.parametrize(
    ("cls", "attributes", "message"),
    [
        (m.IncastJob, {"target_nids": 4}, "target_nids names endpoint 4"),
        (m.IncastJob, {"target_nids": []}, "at least one endpoint"),
        (m.IncastJob, {"target_nids": 0, "packets_to_send": -1}, "nothing ends the run"),
        (m.BackgroundTrafficJob, {"offered_load": 0.1, "pattern": m.UniformTarget()}, "nothing ends the run"),
        (m.PointToPointJob, {"src": [0, 0], "dest": [1, 2]}, "src names an endpoint twice"),
        (m.PointToPointJob, {"src": [0], "dest": [1, 2]}, "one entry for each stream"),
        (m.PointToPointJob, {"src": [0], "dest": [9]}, "no endpoint 9"),
        (m.BisectionJob, {"packet_size": "1MB"}, "does not fit"),
        (m.TrafficGenJob, {}, "PacketDest.pattern must be set"),
        (m.TrafficGenJob, {"PacketDest": {"pattern": "uniform"}}, "Uniform"),
        (m.TrafficGenJob, {"PacketDest": {"pattern": "HotSpot"}}, "PacketDest.HotSpot.target must be set"),
        (m.TrafficGenJob, {"PacketDest": {"pattern": "Uniform", "RangeMax": 5}}, "at most 4"),
        (m.TrafficGenJob, {"PacketDest": {"pattern": "Uniform", "RangeMax": 1}}, "no target but itself"),
    ],
)
def test_invalid_endpoint_is_rejected(cls, attributes, message):
    with pytest.raises(m.ConfigError, match=message):
        run_job(cls, 4, **attributes)
