"""A message completes when its last bit has arrived, and in the order of sending."""

import networkx as nx
import pytest
from networks import make_system
from platforms import make_hosts, make_link, make_route, make_zone, write_platform

import merlinpy as m

PORT = {"link_bw": "500GB/s", "input_buf_size": "16MiB", "output_buf_size": "16MiB"}
MEBIBYTE_AT_400_GBPS = 2**20 * 8 / 400e9 * 1e12  # serialization time, in ps


def make_slow_link_topo(endpoint_count=1):
    router = m.hr_router(**PORT, xbar_bw="1000GB/s", flit_size="256B")
    topo = m.topoAny(router=router, link_latency="1ns", host_link_latency="10ns")
    topo.import_graph(nx.Graph([(0, 1, {"link_bw": "400Gb/s"})]), endpoint_count)
    return topo


def receive_messages(topo, sends, nic=None, **attributes):
    """Send each (src, dst, size) at time 0, and return (index, time in ps) in order of receipt."""
    receipts = []

    def run_rank(rank):
        for index, (src, dst, size_bytes) in enumerate(sends):
            if src == rank.rank:
                rank.send(dst, size_bytes, data=index)
        for _ in [send for send in sends if send[1] == rank.rank]:
            receipts.append(((yield rank.recv()).data, rank.now))

    nic = nic or m.LinkControl(**PORT)
    make_system(topo, m.MessageJob(0, topo.getNumNodes(), program=run_rank, network_interface=nic, **attributes)).run()
    return receipts


@pytest.mark.parametrize("packet_size", ["1MiB", "700KiB", "4KiB"])
@pytest.mark.parametrize("nic_class", [m.LinkControl, m.ReorderLinkControl])
def test_message_time_is_that_of_the_slowest_link_at_any_packet_size(packet_size, nic_class):
    ((_, completion_time),) = receive_messages(
        make_slow_link_topo(), [(0, 1, 2**20)], nic_class(**PORT), packet_size=packet_size
    )
    assert MEBIBYTE_AT_400_GBPS < completion_time < MEBIBYTE_AT_400_GBPS + 50_000


@pytest.mark.parametrize("packet_size", ["1MiB", "4KiB"])
def test_trace_flow_finishes_with_its_last_bit(packet_size, tmp_path):
    (path := tmp_path / "trace.csv").write_text("time_ns,src,dst,size\n0,0,1,1MiB\n")
    job = m.TraceJob(0, 2, file=path, packet_size=packet_size, network_interface=m.LinkControl(**PORT))
    system = make_system(make_slow_link_topo(), job)
    assert MEBIBYTE_AT_400_GBPS < system.run().flows[0].finish_s * 1e12 < MEBIBYTE_AT_400_GBPS + 50_000
    assert system.run("20us").flows[0].finish_s is None


@pytest.mark.parametrize("overhead", ["0ns", "1ns"])
@pytest.mark.parametrize("sizes", [(1024, 0), (0, 1024, 0, 0), (2**20, 1, 0)])
def test_short_message_preserves_send_order(sizes, overhead):
    sends = [(0, 1, size_bytes) for size_bytes in sizes]
    receipts = receive_messages(make_slow_link_topo(), sends, packet_size="1MiB", message_overhead=overhead)
    assert [index for index, _ in receipts] == list(range(len(sizes)))


def test_message_does_not_wait_for_the_tail_of_another_source():
    """Rank 3's second message arrives while the packet from rank 0 is still on the slow link."""
    sends = [(0, 2, 2**20), (3, 2, 64), (3, 2, 64)]
    receipts = receive_messages(make_slow_link_topo(2), sends, packet_size="1MiB", message_overhead="1us")
    assert [index for index, _ in receipts] == [1, 2, 0]


def test_ethernet_message_is_serialized_once_per_link():
    topo = m.topoAny(router=m.EthernetSwitch(link_bw="8Gb/s"), link_latency="1us", host_link_latency="1us")
    topo.import_graph(nx.empty_graph(1), 2)
    assert receive_messages(topo, [(0, 1, 1000)], m.EthernetNIC(link_bw="8Gb/s")) == [(0, 4_000_000)]


def test_platform_link_carries_a_large_packet_after_its_earlier_traffic(tmp_path):
    """The large packet spends 1 ms on link x while small messages keep the shared link y busy."""
    links = (make_link(name, "1GBps", "0") for name in "xy")
    zone = make_zone("Full", make_hosts("abc"), *links, make_route("a", "c", "x y"), make_route("b", "c", "y"))
    rows = ["time_us,src,dst,size", "0,a,c,1MB", *["0,b,c,10kB"] * 100]
    (trace_path := tmp_path / "trace.csv").write_text("\n".join(rows))
    flows = m.run(write_platform(tmp_path, zone), messages=trace_path, message_size="1MB").flows
    assert max(flow.finish_s for flow in flows) == pytest.approx(2e-3, rel=0.01)
