"""Each test constructs one bottleneck, on several graphs, and asserts that the diagnosis names it."""

import re

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import BANDWIDTH, configure_nic, make_load, make_router, make_system, make_topo
from platforms import make_cluster, write_platform

import merlinpy as m
from merlinpy import ember
from merlinpy.report.results.sampler import FabricSampler

GRAPHS = {
    "complete": nx.complete_graph(4),
    "petersen": nx.petersen_graph(),
    "bipartite": nx.complete_bipartite_graph(3, 3),
}
parametrize_graphs = pytest.mark.parametrize("name", GRAPHS)


def make_load_system(graph, endpoints=1, load=0.9, latency="10ns", nic=None, job=None, **router):
    """Build a system in which, by default, only link bandwidth can limit throughput."""
    router_defaults = {"xbar_bw": "32GB/s", "input_buf_size": "1kB"}
    topo = make_topo(graph, endpoints, router=make_router(**router_defaults | router), link_latency=latency)
    timing_options = {"warmup_time": "1us", "collect_time": "1500ns", "message_size": "64B"}
    interface = configure_nic(m.SourceRoutingNIC(topo, topo.calculate_routing_table()), **nic or {})
    return make_system(
        topo, make_load(topo, offered_load=load, network_interface=interface, **timing_options | (job or {}))
    )


def diagnose_load(*args, **options):
    (diagnosis,) = make_load_system(*args, **options).run().diagnosis
    return diagnosis


def make_graph_with_edge(name, **attributes):
    """Return the graph with `attributes` set on one link, and the names of that link's ends."""
    graph = GRAPHS[name].copy()
    src_router, dst_router = list(graph.edges)[2]
    graph.edges[src_router, dst_router].update(attributes)
    return graph, {str(src_router), str(dst_router)}


@parametrize_graphs
def test_light_load_has_no_limit(name):
    assert diagnose_load(GRAPHS[name], load=0.3).limit == "none"


@parametrize_graphs
@pytest.mark.parametrize("options", [{"load": 1.4}, {"load": 0.8, "nic": {"link_bw": "4GB/s"}}])
def test_injection(name, options):
    diagnosis = diagnose_load(GRAPHS[name], **options)
    assert diagnosis.limit == "injection" and diagnosis.src.startswith("endpoint") and diagnosis.utilization > 0.97


@parametrize_graphs
@pytest.mark.parametrize("xbar_bw", ["8GB/s", "32GB/s"])
def test_slow_link_is_diagnosed(name, xbar_bw):
    graph, link_ends = make_graph_with_edge(name, link_bw="500MB/s")
    diagnosis = diagnose_load(graph, load=0.6, xbar_bw=xbar_bw)
    assert (diagnosis.limit, {diagnosis.src, diagnosis.dst}) == ("link", link_ends)
    assert f"from router '{diagnosis.src}' to router '{diagnosis.dst}'" in diagnosis.text and "4 Gb/s" in diagnosis.text


def test_bridge_is_named_instead_of_the_backpressured_links():
    diagnosis = diagnose_load(nx.barbell_graph(4, 0), input_buf_size="512B")
    assert (diagnosis.limit, {diagnosis.src, diagnosis.dst}) == ("link", {"3", "4"})


def test_hotspot_downlink_is_diagnosed():
    class SingleTargetPattern(m.UniformTarget):
        def next_target(self):
            return int(self.endpoint_id == 0)

    diagnosis = diagnose_load(GRAPHS["complete"], load=0.6, job={"pattern": SingleTargetPattern()})
    assert (diagnosis.limit, diagnosis.src, diagnosis.dst) == ("link", "0", "endpoint 0")


@parametrize_graphs
def test_credits_of_one_long_link(name):
    graph, link_ends = make_graph_with_edge(name, latency="400ns")
    diagnosis = diagnose_load(graph, input_buf_size="512B", job={"warmup_time": "2us"})
    assert (diagnosis.limit, {diagnosis.src, diagnosis.dst}) == ("credits", link_ends)


@parametrize_graphs
def test_advised_buffer_size_removes_the_credit_limit(name):
    diagnosis = diagnose_load(GRAPHS[name], load=0.7, latency="100ns", input_buf_size="256B")
    assert diagnosis.limit == "credits" and diagnosis.utilization < 0.5
    advised_size = re.search(r"at least (.*)\.$", diagnosis.text)[1]
    assert diagnose_load(GRAPHS[name], load=0.7, latency="100ns", input_buf_size=advised_size).limit == "none"


def test_credits_of_a_nic():
    diagnosis = diagnose_load(GRAPHS["complete"], nic={"input_buf_size": "64B"})
    assert diagnosis.limit == "credits" and diagnosis.dst.startswith("endpoint")
    assert "NIC's input_buf_size" in diagnosis.text


@pytest.mark.parametrize(
    ("graph", "endpoints"), [(nx.empty_graph(1), 8), (nx.complete_graph(4), 2), (nx.complete_graph(5), 3)]
)
def test_crossbar_limit_is_removed_by_higher_xbar_bw(graph, endpoints):
    assert diagnose_load(graph, endpoints, 0.88, xbar_bw="8GB/s").limit == "crossbar"
    assert diagnose_load(graph, endpoints, 0.88, xbar_bw="32GB/s").limit == "none"


def test_each_load_is_diagnosed_and_the_summary_reports_the_first_limit():
    results = make_load_system(nx.barbell_graph(3, 0), load=[0.1, 0.8, 0.9], job={"drain_time": "5us"}).run()
    assert [(diagnosis.offered, diagnosis.limit) for diagnosis in results.diagnosis] == [
        (0.1, "none"),
        (0.8, "link"),
        (0.9, "link"),
    ]
    assert f"At load 0.8: {results.diagnosis[1].text}" in repr(results) and "At load 0.9" not in repr(results)
    assert max(results.utilization(results.loads[1])) > 0.99 > 0.6 > max(results.utilization())
    assert max(results.utilization(results.loads[0])) == pytest.approx(0.1 * 3 * 3 / 5, rel=0.4)


def test_each_job_has_its_own_diagnosis():
    graph = nx.path_graph(4)
    graph.edges[0, 1]["link_bw"] = "1GB/s"
    graph.edges[2, 3]["latency"] = "200ns"
    topo = make_topo(graph)
    jobs = [make_load(topo, job_id=job_id, size=2, offered_load=0.8, warmup_time="1us") for job_id in (0, 1)]
    assert [(diagnosis.job, diagnosis.limit) for diagnosis in make_system(topo, *jobs).run().diagnosis] == [
        (0, "link"),
        (1, "credits"),
    ]


def test_run_that_is_stopped_inside_a_window():
    results = make_load_system(nx.barbell_graph(3, 0)).run(stop_at="1600ns")
    assert (results.windows[0].end_ps, results.diagnosis[0].limit) == (1_600_000, "link")


def test_failed_link():
    system = make_load_system(nx.cycle_graph(4), load=0.3)
    system.topology.fail_link(0, 1, at="500ns")
    assert system.run().diagnosis[0].limit == "failure"


def test_packet_loss_below_saturation_is_reported():
    system = make_load_system(nx.cycle_graph(4), load=0.3)
    system.topology.fail_link(0, 1, at="1200ns")
    system.topology.restore_link(0, 1, at="1230ns")
    results = system.run()
    assert results.diagnosis[0].limit == "none"
    assert f"But failed links dropped {results.packets.dropped} packets" in results.diagnosis[0].text


@pytest.mark.parametrize(
    ("size", "edge", "limit"),
    [
        ("32kB", {}, "injection"),
        ("32kB", {"link_bw": "1GB/s"}, "link"),
        ("32kB", {"latency": "300ns"}, "credits"),
        ("32B", {}, "none"),
    ],
)
def test_collective(size, edge, limit):
    graph = nx.cycle_graph(4)
    graph.edges[1, 2].update(edge)
    topo = make_topo(graph, router=make_router(xbar_bw="16GB/s", input_buf_size="1kB"))
    nic = configure_nic(m.SourceRoutingNIC(topo, topo.calculate_routing_table()))  # these paths ignore bandwidth
    job = m.CollectiveJob(0, 4, network_interface=nic, packet_size="64B")
    job.addCollective("allreduce", size=size, algorithm="ring")
    (diagnosis,) = make_system(topo, job).run().diagnosis
    assert diagnosis.limit == limit
    assert not edge or {diagnosis.src, diagnosis.dst} == {"1", "2"}


@settings(max_examples=6)
@given(
    st.sampled_from(list(GRAPHS)), st.sampled_from([0.4, 1.2]), st.sampled_from(["128B", "1kB"]), st.integers(0, 700)
)
def test_sampling_does_not_change_results(name, load, buffer, warmup):
    def run_load():
        timing_options = {"warmup_time": f"{warmup}ns", "collect_time": "400ns"}
        results = make_load_system(
            GRAPHS[name], load=load, input_buf_size=buffer, xbar_bw="8GB/s", job=timing_options
        ).run()
        return results.loads, results.links, results.packets, results.simulated_time_ps

    sampled_results = run_load()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(FabricSampler, "_schedule_call", lambda *_: None)
        assert run_load() == sampled_results


def test_slow_receiver():
    class SlowReceiverJob(m.OfferedLoadJob):
        def setup(self):
            super().setup()
            if self.endpoint_id == 2:
                self.nic.set_notify_on_receive(None)
                self.clock("100ns", lambda _: self.nic.recv(0) and False)

    diagnosis = diagnose_load(
        GRAPHS["complete"], load=0.6, nic={"input_buf_size": "512B"}, job={"cls": SlowReceiverJob}
    )
    assert (diagnosis.limit, diagnosis.dst) == ("receiver", "endpoint 2")


def test_ramp_up_is_not_diagnosed_as_a_limit():
    timing_options = {"warmup_time": "0ns", "collect_time": "400ns"}
    diagnosis = diagnose_load(GRAPHS["complete"], load=0.5, latency="300ns", input_buf_size="8kB", job=timing_options)
    assert diagnosis.limit == "none"


def make_nic(fabric):
    return m.EthernetNIC(link_bw=BANDWIDTH) if fabric == "ethernet" else configure_nic(m.LinkControl())


def make_star(fabric, directory, leaf_count):
    if fabric == "platform":
        return m.topoPlatform(write_platform(directory, make_cluster(leaf_count, bw="4GBps", lat="10ns")))
    router = m.EthernetSwitch(link_bw=BANDWIDTH, capacity=0) if fabric == "ethernet" else make_router(xbar_bw="32GB/s")
    return make_topo(nx.empty_graph(1), leaf_count, router=router)


def diagnose_trace(fabric, directory, messages):
    """Replay `messages`, given as (time in ns, source, destination, bytes), among eight endpoints."""
    path = directory / "trace.csv"
    path.write_text("time_ns,src,dst,bytes\n" + "".join(",".join(map(str, row)) + "\n" for row in messages))
    job = m.TraceJob(0, 8, file=path, packet_size="256B", network_interface=make_nic(fabric))
    (diagnosis,) = make_system(make_star(fabric, directory, 8), job).run().diagnosis
    return diagnosis


parametrize_fabrics = pytest.mark.parametrize("fabric", ["credits", "ethernet", "platform"])


@parametrize_fabrics
@pytest.mark.parametrize("start_times", [[0], [2 * 10**9], [450_000], [10**6, 10**9]], ids=str)
@pytest.mark.parametrize("heartbeat_count", [0, 30])
def test_incast_is_diagnosed_despite_idle_time(fabric, start_times, heartbeat_count, tmp_path, monkeypatch):
    monkeypatch.setattr("merlinpy.report.results.sampler._MAX_TRACKED_GAPS", 10)
    heartbeats = [(20_000 * index, 1, 2, 8) for index in range(heartbeat_count)]
    incast_messages = [
        (start_time, src, 7, 32768 if heartbeat_count else 8192) for start_time in start_times for src in range(4)
    ]
    diagnosis = diagnose_trace(fabric, tmp_path, sorted(heartbeats + incast_messages))
    assert (diagnosis.limit, diagnosis.link_count) == ("link", 1) and diagnosis.utilization > 0.75
    assert diagnosis.src == "c_link_7_DOWN" if fabric == "platform" else diagnosis.dst == "endpoint 7"


@parametrize_fabrics
def test_sparse_trace_is_not_limited_by_links(fabric, tmp_path):
    messages = [(700 * index, index % 8, (index + 1) % 8, 4096) for index in range(40)]
    assert diagnose_trace(fabric, tmp_path, messages).limit == "none"


@parametrize_fabrics
def test_limit_that_moves_between_links_is_reported_as_spread(fabric, tmp_path):
    def relay_message(rank):
        if rank.rank:
            yield rank.recv()
        if rank.rank < 7:
            yield rank.send(rank.rank + 1, "16kB")

    job = m.MessageJob(0, 8, program=relay_message, packet_size="256B", network_interface=make_nic(fabric))
    (diagnosis,) = make_system(make_star(fabric, tmp_path, 8), job).run().diagnosis
    assert diagnosis.link_count >= 7 and diagnosis.utilization < 0.2 and "spread over" in diagnosis.text


@parametrize_fabrics
@pytest.mark.parametrize(("compute_ns", "overhead_ns", "limit"), [(5000, 0, "compute"), (0, 2500, "host")])
def test_host_time_on_a_pipeline_is_named(fabric, compute_ns, overhead_ns, limit, tmp_path):
    """Each rank is busy for only an eighth of the time, and waits for the others' host time."""

    def run_stage(rank):
        if rank.rank:
            yield rank.recv()
        yield rank.compute(f"{compute_ns}ns")
        if rank.rank < 7:
            yield rank.send(rank.rank + 1, "2kB")

    options = {"message_overhead": f"{overhead_ns}ns", "network_interface": make_nic(fabric)}
    results = make_system(make_star(fabric, tmp_path, 8), m.MessageJob(0, 8, program=run_stage, **options)).run()
    (diagnosis,) = results.diagnosis
    host_fraction = 1000 * (8 * compute_ns + 14 * overhead_ns) / results.simulated_time_ps
    assert diagnosis.limit == limit and diagnosis.causes["network"] == pytest.approx(1 - host_fraction, abs=0.001)


def test_persistent_packet_drops_mark_load_as_saturated(tmp_path):
    """The drops are too few to lower the accepted load noticeably."""
    topo = make_topo(nx.empty_graph(1), 8, router=m.EthernetSwitch(link_bw=BANDWIDTH, capacity=3))
    options = {"arrivals": "poisson", "collect_time": "30us", "message_size": "256B", "offered_load": 0.6}
    results = make_system(topo, make_load(topo, network_interface=make_nic("ethernet"), **options)).run()
    assert 0 < results.packets.dropped < 0.02 * results.packets.sent
    assert results.loads[0].saturated and results.diagnosis[0].limit == "buffer"


@pytest.mark.parametrize("fabric", ["credits", "pfc"])
def test_late_incast_on_a_bare_graph_is_named(fabric, tmp_path):
    nx.write_graphml(nx.star_graph(8), tmp_path / "star.graphml")
    (tmp_path / "trace.csv").write_text("time_s,src,dst,bytes\n" + "".join(f"2,{src},8,50000\n" for src in range(8)))
    (diagnosis,) = m.run(tmp_path / "star.graphml", messages=tmp_path / "trace.csv", fabric=fabric).diagnosis
    assert (diagnosis.limit, diagnosis.src, diagnosis.dst) == ("link", "0", "8")


def test_dropping_hotspot_on_a_bare_graph_is_saturated(tmp_path):
    m.graphs.save(m.graphs.slimfly(5), tmp_path / "graph.graphml")
    options = {"hot_share": 0.02, "buffer_size": "16KiB", "warmup_time": "10us", "collect_time": "20us"}
    results = m.run(tmp_path / "graph.graphml", fabric="ethernet", load=0.4, **options)
    assert results.packets.dropped and results.loads[0].saturated and results.diagnosis[0].limit == "link"


@pytest.mark.parametrize("fabric", ["credits", "ethernet"])
def test_small_messages_behind_another_jobs_backlog_are_limited_by_its_link(fabric):
    def run_rank(rank):
        for _ in range(3):
            yield [rank.send(1 - rank.rank, 8), rank.recv()]

    router = m.EthernetSwitch(link_bw=BANDWIDTH, capacity=0) if fabric == "ethernet" else make_router(xbar_bw="32GB/s")
    graph = nx.Graph([(0, 1, {"link_bw": "1GB/s"})])
    system = m.System(topology=make_topo(graph, 2, router=router))
    system.allocateNodes(m.MessageJob(0, 2, program=run_rank, network_interface=make_nic(fabric)), "indexed", [0, 2])
    options = {"pattern": m.ShiftTarget(shift=1), "offered_load": 0.5, "message_size": "8B"}
    system.allocateNodes(m.BackgroundTrafficJob(1, 2, network_interface=make_nic(fabric), **options), "linear")
    (diagnosis,) = system.run().diagnosis
    assert (diagnosis.limit, {diagnosis.src, diagnosis.dst}) == ("link", {"0", "1"})


@pytest.mark.parametrize(
    ("transport", "size", "limit"),
    [
        (m.Tcp, "100B", "none"),
        (m.Tcp, "200kB", "transport"),
        (m.Dcqcn(max_rate="1Gb/s"), "200kB", "transport"),
        (m.Datagrams, "2MB", "injection"),
    ],
)
def test_transport_is_diagnosed_only_if_it_throttles_sending(transport, size, limit):
    topo = make_topo(nx.path_graph(2), router=m.EthernetSwitch(link_bw=BANDWIDTH), link_latency="20us")
    job = m.FlowJob(0, 2, network_interface=m.EthernetNIC(link_bw=BANDWIDTH, transport=transport))
    job.addFlow(0, 1, size=size)
    assert make_system(topo, job).run().diagnosis[0].limit == limit


def test_retransmission_timeouts_of_an_incast_are_named():
    topo = make_topo(nx.empty_graph(1), 9, router=m.EthernetSwitch(link_bw=BANDWIDTH, capacity=4))
    job = m.FlowJob(0, 9, network_interface=m.EthernetNIC(link_bw=BANDWIDTH, transport=m.Tcp))
    for src in range(8):
        job.addFlow(src, 8, size="10kB")
    (diagnosis,) = make_system(topo, job).run().diagnosis
    assert (diagnosis.limit, diagnosis.dst, diagnosis.advice[0].parameter) == ("transport", "endpoint 8", "capacity")


def run_ember(motif, rank_count, core_count=1, link_bw="4GB/s", **options):
    m.PlatformDefinition.setCurrentPlatform("firefly-defaults")
    port_parameters = {"link_bw": link_bw, "input_buf_size": "256kB", "output_buf_size": "256kB"}
    router = m.hr_router(**port_parameters, xbar_bw=link_bw, flit_size="16B", num_vns=1)
    job = ember.EmberMPIJob(0, rank_count, core_count)
    job.addParams(options)
    job.network_interface = m.LinkControl(**port_parameters)
    for motif_text in ("Init", motif, "Fini"):
        job.addMotif(motif_text)
    return make_system(m.topoSingle(num_ports=rank_count, link_latency="50ns", router=router), job).run()


def test_host_bound_wavefront_is_not_diagnosed_as_link_limited():
    motif = "Sweep3D pex=8 pey=8 nx=8 ny=8 nz=60 kba=10 fields_per_cell=8 computetime=293"
    results, faster_results = run_ember(motif, 16, 4), run_ember(motif, 16, 4, "400GB/s")
    (diagnosis,) = results.diagnosis
    saved_fraction = 1 - faster_results.simulated_time_ps / results.simulated_time_ps
    assert diagnosis.limit in ("compute", "host") and 0 < saved_fraction <= diagnosis.causes["network"]


def test_page_pinning_is_diagnosed_and_advice_reduces_run_time():
    motif = "PingPong messageSize=4000000 iterations=2"
    results = run_ember(motif, 2, link_bw="256GB/s")
    (diagnosis,) = results.diagnosis
    assert diagnosis.limit == "host" and "page pinning takes 9" in diagnosis.text
    assert "regRegionPerPageDelay_ns" in diagnosis.text
    advised_results = run_ember(motif, 2, link_bw="256GB/s", **{"os.ctrl.regRegionPerPageDelay_ns": 0})
    assert advised_results.simulated_time_ps < 0.2 * results.simulated_time_ps
