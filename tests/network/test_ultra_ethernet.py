"""The Ultra Ethernet transport, the trimming port, entropy selectors, topoClos, and NIC plug-ins under a FlowJob."""

import random
from collections import Counter

import networkx as nx
import pytest
from ethernet_networks import BANDWIDTH, make_flow_job, make_network, run_job
from hypothesis import given, settings
from hypothesis import strategies as st

import merlinpy as m

SELECTORS = [m.ObliviousEntropy, m.BitmapEntropy, m.RepsEntropy, m.LegacyRepsEntropy, m.MixedEntropy]


def make_clos(shape="2,4:2", policy=m.Trimming, **attributes):
    switch = m.EthernetSwitch(link_bw=BANDWIDTH, drop_policy=policy)
    return m.topoClos(shape=shape, link_latency="5us", router=switch, **attributes)


def make_nic(transport=m.Uet, *plugins):
    nic = m.EndpointNIC(network_interface=m.EthernetNIC(link_bw=BANDWIDTH, transport=transport))
    for plugin in plugins:
        nic.addPlugin(plugin)
    return nic


def run_flows(topo, nic, *flows, controller=None):
    job = m.FlowJob(0, topo.getNumNodes(), network_interface=nic)
    for flow in flows:
        job.addFlow(*flow)
    return run_job(topo, job, controller)


def list_uplink_counts(results, router="rtr_l0_g0_r0"):
    return sorted(link.packets for link in results.links if link.src == router)


@settings(max_examples=25)
@given(st.integers(0, 2**32))
def test_each_packet_is_delivered_once_and_in_order_under_loss_and_link_failures(seed):
    rng = random.Random(seed)
    loss_probability = rng.choice([0.0, 0.01, 0.05])

    class LossyTrimming(m.Trimming):
        def picks(self, frame, waiting):
            return rng.random() < loss_probability

    policy = LossyTrimming(buffer_size=rng.choice(["3kB", "20kB"]), trim=rng.random() < 0.7)
    topo = make_network(nx.complete_bipartite_graph(2, 3), latency="1us", drop_policy=policy)
    topo.routing_mode, topo.dest_tag_routing_algo = "dest_tag_routing", rng.choice(["ECMP", "adaptive"])
    for leaf in (0, 1):
        spine, failure_time = rng.randrange(2, 5), rng.randrange(40)
        topo.fail_link(leaf, spine, at=f"{failure_time}us")
        topo.restore_link(leaf, spine, at=f"{failure_time + rng.choice([5, 100, 20_000])}us")
    transport = m.Uet(
        mode=rng.choice(["sender", "receiver", "both"]),
        congestion_control=rng.choice([m.Nscc, m.UetDctcp]),
        entropy=rng.choice(SELECTORS)(paths=rng.choice([1, 16])),
        fast_recovery=rng.random() < 0.3,
        min_credit_rate=rng.choice([0.1, 1]),
        mtu="1064B",
    )
    nic = m.EthernetNIC(link_bw=BANDWIDTH, transport=transport)
    messages = [(*rng.sample(range(5), 2), rng.choice([1, 1000, rng.randint(1, 30_000)])) for _ in range(8)]
    received_indices = []

    def run_rank(rank):
        for index, (src, dst, size) in enumerate(messages):
            if src == rank.rank:
                yield rank.send(dst, size, data=index)
        for index, (src, dst, _) in enumerate(messages):
            if dst == rank.rank:
                received_indices.append((index, (yield rank.recv(src)).data))

    if seed % 2:
        run_job(topo, m.MessageJob(0, 5, program=run_rank, network_interface=nic))
        assert sorted(received_indices) == [(index, index) for index in range(len(messages))]
    else:
        flows = run_flows(topo, nic, *messages).flows
        expected_counts = [(size, -(-size // 1000)) for *_, size in messages]
        assert [(flow.delivered_bytes, flow.delivered_packets) for flow in flows if flow.finish_s] == expected_counts


@pytest.mark.parametrize("mode", ["sender", "receiver", "both"])
def test_incast_keeps_the_link_busy_and_resends_only_trimmed_packets(mode):
    results = run_flows(make_clos("4,4:2"), make_nic(m.Uet(mode=mode)), *[(host, 7, 30 * 4086) for host in range(7)])
    assert results.packets.dropped == 0 < results.packets.trimmed == sum(flow.resent_packets for flow in results.flows)
    assert 1 < max(flow.finish_s for flow in results.flows) / (7 * 30 * 4150e-9) < 1.2


def test_defaults_follow_from_the_longest_path():
    transport = m.Uet()
    (flow,) = run_flows(make_clos("2,2:2,2:2"), make_nic(transport), (0, 1, "20kB")).flows
    assert transport.instances[0].control.network_rtt == 2 * 6 * 5_000_000 + 6 * (4150 + 64) * 1000
    assert flow.finish_s == pytest.approx(flow.ideal_time_s)


def test_oblivious_entropy_uses_each_value_once_per_round():
    entropies = []

    class Recorder(m.ObliviousEntropy):
        def select_entropy(self, window_packets):
            entropies.append(super().select_entropy(window_packets))
            return entropies[-1]

    run_flows(make_clos(), make_nic(m.Uet(entropy=Recorder(paths=8))), (0, 3, 24 * 4086))
    assert [sorted(entropies[start : start + 8]) for start in (0, 8, 16)] == [list(range(8))] * 3


@pytest.mark.parametrize("selector", [m.BitmapEntropy, m.RepsEntropy, m.MixedEntropy])
def test_feedback_moves_packets_off_a_slow_link(selector):
    def count_slow_packets(selector):
        topo = make_clos("1,2:2", m.Trimming(kmin="1kB", kmax="2kB", buffer_size="100kB"))
        topo.set_link_bw(0, 2, "1Gb/s", at="1ns")
        transport = m.Uet(entropy=selector, mtu="1kB", sack_threshold="0B", congestion_control=m.UetCongestionControl)
        return list_uplink_counts(run_flows(topo, make_nic(transport), (0, 1, "400kB")))[0]

    assert count_slow_packets(selector) < 0.85 * count_slow_packets(m.ObliviousEntropy)


def test_flow_to_a_disconnected_host_aborts():
    topo = make_network(latency="1us", drop_policy=m.Trimming)
    topo.fail_link(0, 1, at="10us")
    results = run_flows(topo, make_nic(), (0, 1, "100kB"))
    assert results.flows[0].finish_s is None and any("transport aborted" in note for note in results.notes)


def test_nic_reuses_connections_that_have_seen_no_congestion():
    def run_rank(rank):
        for peer in range(1, 40) if rank.rank == 0 else ():
            yield rank.send(peer, 100)
            yield rank.recv(peer)
        if rank.rank:
            yield rank.recv(0)
            yield rank.send(0, 100)

    transport = m.Uet()
    run_job(make_clos("20,1:2"), m.MessageJob(0, 40, program=run_rank, network_interface=make_nic(transport)))
    assert len(transport.instances) == 39 + 16


@pytest.mark.parametrize(("algorithm", "max_spread"), [("round_robin", 1), ("adaptive", 16), ("ecmp", 24)])
def test_clos_spreads_a_flow_over_all_uplinks(algorithm, max_spread):
    topo = make_clos("1,2:2,2:2", routing_alg=algorithm, bundles=[2, 3])
    counts = list_uplink_counts(run_flows(topo, make_nic(m.Uet(entropy=m.ObliviousEntropy)), (0, 3, 64 * 4086)))
    assert sum(counts) == 64 and len(counts) == 4 and 0 < counts[0] >= counts[-1] - max_spread


def test_clos_routes_routers_too():
    buffers = {"link_bw": BANDWIDTH, "input_buf_size": "1kB", "output_buf_size": "1kB"}
    router = m.hr_router(**buffers, xbar_bw=BANDWIDTH, flit_size="8B")
    topo = m.topoClos(shape="2,2:2,2:2", bundles=[2, 1], link_latency="10ns", router=router)
    job = m.CollectiveJob(0, 8, network_interface=m.LinkControl(**buffers))
    job.addCollective("alltoall", size="800B", algorithm="pairwise")
    assert run_job(topo, job).packets.hops == 8 * (2 * 2 + 4 * 4)


def test_trimming_is_refused_with_pfc():
    with pytest.raises(m.ConfigError, match="must not have pfc"):
        run_flows(make_network(pfc=True, drop_policy=m.Trimming), make_nic(), (0, 1, 1))


# NIC plug-ins under a FlowJob.


@pytest.mark.parametrize("transport", [m.Datagrams, m.Uet])
def test_entropy_plugin_sets_the_number_of_paths(transport):
    for path_count, expected_link_count in ((1, 1), (64, 4)):
        nic = make_nic(transport, m.EntropyPlugin(selector=m.ObliviousEntropy(paths=path_count)))
        counts = list_uplink_counts(run_flows(make_clos(), nic, (0, 3, "200kB")))
        assert len(list(filter(None, counts))) == expected_link_count


@pytest.mark.parametrize(("transport", "link_count"), [(m.Datagrams, 2), (m.Uet, 2), (m.Tcp, 1)])
def test_flows_take_the_paths_of_a_source_routing_nic(transport, link_count):
    topo = make_network(nx.complete_graph(4), latency="1us")
    table = {src: {dst: [(1.0, [dst])] for dst in range(4) if dst != src} for src in range(4)}
    table[0][1] = [(0.5, [2, 1]), (0.5, [3, 1])]
    nic = m.SourceRoutingNIC(topo, table, network_interface=m.EthernetNIC(link_bw=BANDWIDTH, transport=transport))
    results = run_flows(topo, nic, (0, 1, "80kB"))
    neighbours = {link.dst for link in results.links if link.src == "0" and link.packets}
    assert results.flows[0].finish_s and len(neighbours) == link_count and "1" not in neighbours


def test_plugin_sees_delays_and_enlarges_the_packets_of_flows():
    calls = Counter()

    class Pacer(m.NICplugin):
        next_time = 0

        def process_outgoing(self, request, vn):
            if self.now < self.next_time:
                self.resume(vn, self.next_time - self.now)
                return None
            request.size_in_bits += 8 * 24
            request.metadata["tag"] = request.dest
            return request

        def packet_sent(self, request, vn):
            self.next_time = self.now + 50_000_000

        def process_incoming(self, request, vn):
            calls[request.metadata["tag"]] += 1
            return request

    (flow,) = run_flows(make_clos(), make_nic(m.Datagrams, Pacer), (0, 1, "3kB")).flows
    assert calls == {1: 3} and flow.delivered_bytes == 3000
    assert flow.finish_s == pytest.approx(100e-6 + 2 * (1024e-9 + 5e-6))


def test_plugin_that_changes_nothing_changes_no_time():
    class Passive(m.NICplugin):
        def process_incoming(self, request, vn):
            return request

    flows = [(0, 2, "100kB"), (1, 3, "100kB"), (3, 2, "50kB")]
    assert (
        run_flows(make_clos(), make_nic(m.Uet, Passive), *flows).flows
        == run_flows(make_clos(), make_nic(), *flows).flows
    )


def test_layer_that_flows_would_bypass_is_refused():
    class Counting(m.EndpointNIC):
        def send(self, request, vn):
            return super().send(request, vn)

    with pytest.raises(m.ConfigError, match="Write it as a NICplugin"):
        run_flows(make_clos(), Counting(network_interface=m.EthernetNIC(link_bw=BANDWIDTH)), (0, 1, 1))


def test_fewer_samples_of_a_large_network_find_the_same_bottleneck(monkeypatch):
    diagnoses = []
    for large_link_count in (2000, 0):
        monkeypatch.setattr("merlinpy.report.results.sampler._LARGE_LINK_COUNT", large_link_count)
        switch = m.EthernetSwitch(link_bw=BANDWIDTH, drop_policy=m.Trimming)
        topo = m.topoClos(shape="4,2:2", link_latency="1us", router=switch)
        job = make_flow_job(topo, BANDWIDTH)
        for sender in (0, 4, 5):
            job.addFlow(sender, 1, size="200kB", transport=m.Uet)
        diagnoses.append(run_job(topo, job).diagnosis[0])
    assert diagnoses[0].advice == diagnoses[1].advice and "to endpoint 1 limits the run" in diagnoses[1].text
