"""A stalled or starved job is reported beside any other traffic, on each fabric, and a slow job is not."""

import networkx as nx
import pytest
from networks import BANDWIDTH, configure_nic, make_load, make_router, make_system, make_topo
from platforms import make_cluster, write_platform

import merlinpy as m

FABRICS = ["credits", "ethernet", "platform"]


class ClockedTraffic(m.Job):
    """A user-defined job that sends one packet every 200 ns indefinitely."""

    def setup(self):
        self.nic.set_notify_on_receive(lambda vn: self.nic.recv(vn) and None)
        self.clock("200ns", self.send_packet)

    def send_packet(self, cycle):
        self.nic.send(m.Request((self.endpoint_id + 1) % self.num_peers, self.endpoint_id, 256), 0)


def make_network(fabric, directory, graph=None, endpoint_count=1, **router_options):
    graph = nx.cycle_graph(6) if graph is None else graph
    if fabric == "platform":
        return m.topoPlatform(write_platform(directory, make_cluster(len(graph) * endpoint_count, bw="8GBps")))
    if fabric == "ethernet":
        return make_topo(graph, endpoint_count, router=m.EthernetSwitch(link_bw=BANDWIDTH, **router_options))
    return make_topo(graph, endpoint_count, router=make_router(**router_options))


def make_nic(fabric, **options):
    return m.EthernetNIC(link_bw=BANDWIDTH, **options) if fabric == "ethernet" else configure_nic(m.LinkControl())


def make_other_job(kind, topo, fabric, size=2, **options):
    if kind == "clock":
        return ClockedTraffic(1, size, network_interface=make_nic(fabric))
    options = {"offered_load": 0.05, "message_size": "256B", "network_interface": make_nic(fabric)} | options
    if kind == "load":
        return make_load(topo, job_id=1, size=size, **options)
    return m.BackgroundTrafficJob(1, size, **{"pattern": m.UniformTarget()} | options)


def run_until_stall(system):
    """Return the kind of the stall and the error message."""
    with pytest.raises(m.StallError) as error_info:
        system.run()
    (stall_kind,) = error_info.value.results.diagnosis[0].causes
    return stall_kind, str(error_info.value)


@pytest.mark.parametrize("other_kind", ["load", "background", "clock"])
@pytest.mark.parametrize("fabric", FABRICS)
def test_unmatched_receive_is_reported_beside_other_traffic(fabric, other_kind, tmp_path):
    def run_rank(rank):
        yield rank.compute("3us")
        yield rank.recv(1 - rank.rank)

    topo = make_network(fabric, tmp_path)
    job = m.MessageJob(0, 2, program=run_rank, network_interface=make_nic(fabric))
    stall_kind, message = run_until_stall(make_system(topo, job, make_other_job(other_kind, topo, fabric)))
    assert stall_kind == "stall" and "at 4 us" in message and "(rank 0) waits for a message from rank 1" in message


@pytest.mark.parametrize("other_kind", ["load", "background"])
@pytest.mark.parametrize("fabric", ["credits", "ethernet"])
def test_collective_that_lost_packets_is_reported_beside_other_traffic(fabric, other_kind, tmp_path):
    topo = make_network(fabric, tmp_path)
    topo.fail_link(0, 1, at="200ns")
    topo.restore_link(0, 1, at="400ns")
    job = m.CollectiveJob(0, 4, network_interface=make_nic(fabric))
    job.addCollective("allreduce", "8kB", "ring")
    stall_kind, message = run_until_stall(make_system(topo, job, make_other_job(other_kind, topo, fabric)))
    assert stall_kind == "stall" and "failed link" in message


@pytest.mark.parametrize("fabric", FABRICS)
def test_long_computation_is_not_a_stall(fabric, tmp_path):
    def run_rank(rank):
        if rank.rank == 0:
            yield rank.compute("70us")
            yield rank.send(1, 64)
        else:
            yield rank.recv(0)

    topo = make_network(fabric, tmp_path)
    job = m.MessageJob(0, 2, program=run_rank, network_interface=make_nic(fabric))
    assert make_system(topo, job, make_other_job("clock", topo, fabric)).run().status == "finished"


@pytest.mark.parametrize("link", [{"latency": "40us"}, {"link_bw": "10Mb/s"}], ids=["long", "slow"])
@pytest.mark.parametrize("fabric", ["credits", "ethernet"])
def test_long_or_slow_link_is_not_starvation(fabric, link, tmp_path):
    graph = nx.path_graph(4)
    graph.edges[0, 1].update(link)
    topo = make_network(fabric, tmp_path, graph)
    job = m.CollectiveJob(0, 2, network_interface=make_nic(fabric))
    job.addCollective("allreduce", "256B", "ring")
    results = make_system(topo, job, make_other_job("clock", topo, fabric)).run()
    assert results.status == "finished" and results.collectives[0].time_s > 80e-6


@pytest.fixture
def short_timeout(monkeypatch):
    """Divide the starvation timeout by 32, which also makes a false positive more likely."""
    monkeypatch.setattr("merlinpy.traffic.stall_detection._PACKETS_PER_CHECK", 8)


def make_shared_link_system(topo, job, other_job):
    """Put endpoint 0 of each job on router 0, and endpoint 1 on router 1."""
    system = m.System(topology=topo)
    system.allocateNodes(job, "indexed", [0, topo.getNumNodes() // 2])
    system.allocateNodes(other_job, "linear")
    return system


@pytest.mark.usefixtures("short_timeout")
def test_starvation_of_large_packets_by_small_ones_is_reported(tmp_path):
    topo = make_network("credits", tmp_path, nx.path_graph(2), 3, xbar_bw="16GB/s")
    job = m.CollectiveJob(0, 2, network_interface=make_nic("credits"), packet_size="256B")
    job.addCompute("1us")
    job.addCollective("allreduce", "4kB", "ring")
    options = {"pattern": m.ShiftTarget(shift=2), "offered_load": 0.6, "message_size": "128B"}
    load_job = make_other_job("load", topo, "credits", 4, **options)
    stall_kind, message = run_until_stall(make_shared_link_system(topo, job, load_job))
    assert stall_kind == "starvation" and "in a ring allreduce" in message


@pytest.mark.usefixtures("short_timeout")
def test_low_priority_starvation_is_reported(tmp_path):
    topo = make_network("ethernet", tmp_path, nx.path_graph(2), 3, scheduler=m.PriorityScheduler, capacity=0)
    job = m.CollectiveJob(0, 2, network_interface=make_nic("ethernet"), packet_size="64B")
    job.addCompute("1us")
    job.addCollective("allreduce", "128B", "ring")
    options = {"pattern": m.ShiftTarget(shift=2), "offered_load": 0.501}
    nic = make_nic("ethernet", priorities=[5])
    load_job = make_other_job("load", topo, "ethernet", 4, network_interface=nic, **options)
    assert run_until_stall(make_shared_link_system(topo, job, load_job))[0] == "starvation"


@pytest.mark.usefixtures("short_timeout")
@pytest.mark.parametrize("fabric", ["credits", "ethernet"])
def test_draining_queue_is_not_starvation(fabric, tmp_path):
    """The job's packet waits behind more than a thousand packets, which is twice the shortened timeout."""
    options = {"capacity": 0} if fabric == "ethernet" else {"output_buf_size": "1MB", "xbar_bw": "32GB/s"}
    topo = make_network(fabric, tmp_path, nx.path_graph(2), 3, **options)

    def run_rank(rank):
        if rank.rank == 0:
            yield rank.compute("40us")
            yield rank.send(1, 8)
        else:
            yield rank.recv(0)

    job = m.MessageJob(0, 2, program=run_rank, network_interface=make_nic(fabric))
    load_job = make_other_job("load", topo, fabric, 4, pattern=m.ShiftTarget(shift=2), offered_load=1)
    results = make_shared_link_system(topo, job, load_job).run()
    assert results.status == "finished" and results.simulated_time_ps > 75e6


@pytest.mark.usefixtures("short_timeout")
@pytest.mark.parametrize("fabric", ["credits", "platform"])
def test_receiver_that_never_reads_is_reported(fabric, tmp_path):
    class NonReceivingJob(m.Job):
        def setup(self):
            self.keep_running()
            self.nic.set_notify_on_send(self.fill_buffer)
            self.fill_buffer(0)

        def fill_buffer(self, vn):
            while self.nic.send(m.Request(1 - self.endpoint_id, self.endpoint_id, 2048), 0):
                pass

    topo = make_network(fabric, tmp_path)
    job = NonReceivingJob(0, 2, network_interface=make_nic(fabric))
    assert run_until_stall(make_system(topo, job, make_other_job("clock", topo, fabric)))[0] == "starvation"


@pytest.mark.usefixtures("short_timeout")
def test_routing_loop_is_reported():
    class LoopingRouting(m.topoAny):
        def route(self, request, port):
            return self.port_to((self.router_id + 1) % 4)

    job = m.CollectiveJob(0, 2, network_interface=make_nic("credits"))
    job.addCollective("allreduce", "16B", "ring")
    assert run_until_stall(make_system(make_topo(cls=LoopingRouting), job))[0] == "starvation"


@pytest.mark.parametrize("restore_time", [None, "300us"])
def test_tcp_on_a_failed_route_is_reported_unless_the_link_is_restored(restore_time, tmp_path):
    topo = make_network("ethernet", tmp_path)
    topo.fail_link(0, 1, at="200ns")
    if restore_time:
        topo.restore_link(0, 1, at=restore_time)
    job = m.CollectiveJob(0, 4, network_interface=make_nic("ethernet", transport=m.Tcp(min_rto="20us")))
    job.addCollective("allreduce", "8kB", "ring")
    system = make_system(topo, job, make_other_job("background", topo, "ethernet", offered_load=0.01))
    assert system.run().status == "finished" if restore_time else run_until_stall(system)[0] == "stall"


@pytest.mark.usefixtures("short_timeout")
@pytest.mark.parametrize(("offered_load", "is_starved"), [(1, True), (0.3, False)])
def test_tcp_that_backs_off_at_an_overloaded_port_is_reported(offered_load, is_starved, tmp_path):
    topo = make_network("ethernet", tmp_path, nx.path_graph(2), 3, capacity=10)
    job = m.CollectiveJob(0, 2, network_interface=make_nic("ethernet", transport=m.Tcp(min_rto="10us")))
    job.addCompute("10us")
    job.addCollective("allreduce", "100kB", "ring")
    options = {"pattern": m.ShiftTarget(shift=2), "offered_load": offered_load, "message_size": "1500B"}
    system = make_shared_link_system(topo, job, make_other_job("load", topo, "ethernet", 4, **options))
    assert run_until_stall(system)[0] == "starvation" if is_starved else system.run().status == "finished"
