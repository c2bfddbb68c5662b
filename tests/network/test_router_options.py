"""Output arbitration, congestion management and port groups: the cases that conformance/ does not cover."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_router, make_system, make_topo

import merlinpy as m


def make_single_router(endpoint_count, **router):
    return m.topoSingle(num_ports=endpoint_count, link_latency="10ns", router=make_router(**router))


def make_dragonfly(latency="10ns", **router):
    shape_params = {"hosts_per_router": 2, "routers_per_group": 2, "num_groups": 3, "intergroup_links": 1}
    return m.topoDragonFly(**shape_params, link_latency=latency, router=make_router(**router))


def make_link_control_load(topo, **attributes):
    return make_load(topo, network_interface=configure_nic(m.LinkControl()), **attributes)


def make_incast(endpoint_count, job_id=0, cls=m.IncastJob, **attributes):
    attributes = {"target_nids": 0, "packet_size": "128B", "packets_to_send": 8} | attributes
    return cls(job_id, endpoint_count, network_interface=configure_nic(m.LinkControl()), **attributes)


def measure_first_vn_fraction(**router):
    """Two senders on separate virtual networks saturate the link to a third endpoint. Return VN 0's fraction."""
    source_ids = []

    class SaturatingJob(m.Job):
        VIRTUAL_NETWORKS = 2

        def setup(self):
            self.nic.set_notify_on_receive(lambda vn: source_ids.append(self.nic.recv(vn).src))
            if self.endpoint_id < 2:
                self.nic.set_notify_on_send(self.fill_send_buffer)
                self.fill_send_buffer(0)

        def fill_send_buffer(self, _):
            while self.nic.send(m.Request(2, self.endpoint_id, 64), self.endpoint_id):
                pass

    topo = make_single_router(3, num_vns=2, xbar_bw="32GB/s", **router)
    make_system(topo, SaturatingJob(0, 3, network_interface=configure_nic(m.LinkControl()))).run("600ns")
    return source_ids[-400:].count(0) / 400


@pytest.mark.parametrize(
    ("percentages", "expected_fraction"), [(None, 0.5), ([80, 20], 0.8), ([-1, 70], 0.3), ([30, 0], 0.65)]
)
def test_qos_settings_divide_the_bandwidth(percentages, expected_fraction):
    assert measure_first_vn_fraction(qos_settings=percentages) == pytest.approx(expected_fraction, abs=0.02)


def test_custom_output_arbiter_sets_priority():
    class PriorityArbiter(m.OutputArbiter):
        def rank(self, request):
            return -request.network_vn

    assert measure_first_vn_fraction(output_arb=PriorityArbiter) == 0


def test_equal_rank_arbiter_matches_default_results():
    send_events = []

    class RecordingArbiter(m.OutputArbiter):
        def sending(self, request):
            send_events.append((self.name, self.time))

    baseline_results, recorded_results = (
        make_system(make_topo(router=make_router(output_arb=arbiter))).run() for arbiter in (None, RecordingArbiter())
    )
    assert baseline_results == recorded_results
    assert (
        len(set(send_events)) == len(send_events) >= baseline_results.packets.hops + baseline_results.packets.delivered
    )


CONGESTION_OPTIONS = {
    "enable_congestion_management": True,
    "cm_incast_threshold": 3,
    "cm_outstanding_threshold": "256B",
}


def test_congestion_management_reduces_incast_packets_in_flight():
    def count_in_flight(**router):
        results = make_system(make_dragonfly(**router), make_incast(12, packets_to_send=-1)).run("6us")
        return results.packets.in_flight

    assert count_in_flight(**CONGESTION_OPTIONS) < count_in_flight()


@settings(max_examples=8)
@given(st.lists(st.sampled_from([8, 64, 128, 256]), min_size=1, max_size=4), st.sampled_from(["0ns", "1ns", "30ns"]))
def test_managed_incast_of_mixed_sizes_is_delivered(sizes, latency):
    class MixedSizeIncast(m.IncastJob):
        def make_request(self, dest, bits):
            return super().make_request(dest, 8 * sizes[self.packets_sent % len(sizes)])

    topo = make_dragonfly(latency, input_latency="0ns", output_latency="0ns", mtu="64B", **CONGESTION_OPTIONS)
    results = make_system(topo, make_incast(12, cls=MixedSizeIncast, packet_size="256B")).run()
    assert (results.status, results.packets.delivered) == ("finished", 88)


def test_incast_is_detected_despite_small_packets():
    class MixedSizeIncast(m.IncastJob):
        def make_request(self, dest, bits):
            return super().make_request(dest, bits if self.packets_sent % 2 else 120 * 8)

    def get_end_time(**router):
        return make_system(make_dragonfly(**router), make_incast(12, cls=MixedSizeIncast)).run().simulated_time_ps

    managed_time = get_end_time(**CONGESTION_OPTIONS)
    assert managed_time > get_end_time() == get_end_time(**CONGESTION_OPTIONS, cm_pktsize_threshold="129B")


def test_remote_tracking_counts_flits_until_credit_return():
    queue_lengths = []

    class SampledRouting(m.topoAny):
        def setup(self):
            if self.router_id == 0:
                ports = range(len(self._ports))
                self.clock("10ns", lambda _: queue_lengths.append(sum(self.queue_length(port, 0) for port in ports)))

    def sample_lengths(**router):
        queue_lengths.clear()
        topo = make_topo(cls=SampledRouting, link_latency="100ns", router=make_router(oql_track_port=True, **router))
        make_system(topo, make_load(topo, offered_load=[0.3, 0.3], collect_time="300ns")).run()
        return list(queue_lengths)

    local_lengths, remote_lengths = sample_lengths(), sample_lengths(oql_track_remote=True)
    assert max(remote_lengths) > 2 * max(local_lengths) and all(
        local_length <= remote_length for local_length, remote_length in zip(local_lengths, remote_lengths, strict=True)
    )
    assert remote_lengths[150] == 0  # the network has drained between the loads


def test_group_settings_apply_to_their_ports_only():
    def measure_latency(shift, **groups):
        topo = make_dragonfly(port_groups=groups)
        job = make_link_control_load(topo, size=8, pattern=m.ShiftTarget(shift=shift), offered_load=0.05)
        return make_system(topo, job).run().loads[0].latency_ns.mean

    assert measure_latency(4, **{"global": {"input_latency": "105ns"}}) == pytest.approx(
        measure_latency(4) + 100, abs=3
    )
    assert measure_latency(4, host={"output_latency": "25ns"}) == pytest.approx(measure_latency(4) + 20, abs=3)


@pytest.mark.parametrize(
    ("make_topology", "router", "note"),
    [
        (make_dragonfly, {"arb_vns": "merlin.arb.base.single.lru"}, "arb_vns has no effect"),
        (lambda **router: make_single_router(4, **router), CONGESTION_OPTIONS, "is no dragonfly"),
    ],
)
def test_options_that_sst_ignores_produce_a_note(make_topology, router, note):
    baseline_results, changed_results = (
        make_system(topo, make_link_control_load(topo)).run() for topo in (make_topology(), make_topology(**router))
    )
    assert changed_results.loads == baseline_results.loads
    assert any(note in note_text for note_text in changed_results.notes)


@pytest.mark.parametrize(
    ("router", "message"),
    [
        (
            {"network_inspectors": "merlin.test_network_inspector"},
            "network_inspectors.*does not model|does not model.*network_inspectors",
        ),
        ({"dlink_thresh": 0.5}, "does not model"),
        ({"qos_settings": [50, 50]}, "one for each of 1 VNs"),
        ({"qos_settings": [150]}, "out of range"),
        ({"output_arb": "merlin.arb.output.qos.multi"}, "qos_settings must be set"),
        ({"output_arb": "merlin.arb.output.qos"}, "merlin.arb.output.qos.multi"),
        ({"arb_vcs": "lru"}, "merlin.arb.base.single.lru"),
        ({"port_groups": {"local": {"link_bw": "1GB/s"}}}, "no port is in the group 'local'.*global, group, host"),
        ({"port_groups": {"host": {"xbar_bw": "1GB/s"}}}, "cannot be set by group"),
        ({"port_groups": {"host": {"input_buf_size": "8B"}}}, "does not fit"),
    ],
)
def test_invalid_router_option_is_rejected(router, message):
    with pytest.raises(m.ConfigError, match=message):
        topo = make_dragonfly(**router)
        make_system(topo, make_link_control_load(topo)).run()


def test_endpoint_on_inter_router_port_is_rejected(write_script):
    script_path = write_script(
        """
        router = sst.Component("router", make_router())
        router.addParams({"id": 0, "num_ports": 4})
        router.setSubComponent("topology", "merlin.torus").addParams({"shape": "2", "width": "1", "local_ports": 2})
        node = sst.Component("node", "merlin.bisection_test")
        node.addParam("num_peers", 1)
        sst.Link("link", "1ns").connect((node, "rtr"), (router, "port1"))
        """
    )
    with pytest.raises(m.ConfigError, match=r"port1 must lead to a router.*for endpoints: port2, port3"):
        m.run(script_path)


@pytest.mark.parametrize(
    ("params", "note"),
    [
        ({"enable_congestion_management": True}, "Write portcontrol.enable_congestion_management"),
        ({"portcontrol.link_bw": "1GB/s"}, "Write link_bw"),
        ({"portcontrol.arbitration.qos_settings": [100]}, "qos_settings has no effect"),
        ({"portcontrol.output_ab": "x"}, "portcontrol.output_arb"),
    ],
)
def test_parameters_that_sst_ignores_produce_a_note(params, note, write_script):
    script_path = write_script(
        f"""
        router = sst.Component("router", "merlin.hr_router")
        router.addParams({{"id": 0, "num_ports": 1, **make_router()._get_component_params(), **{params}}})
        router.setSubComponent("topology", "merlin.singlerouter")
        node = sst.Component("node", "merlin.bisection_test")
        node.addParam("num_peers", 1)
        sst.Link("link", "1ns").connect((node, "rtr"), (router, "port0"))
        """
    )
    assert any(note in note_text for note_text in m.run(script_path).notes)
