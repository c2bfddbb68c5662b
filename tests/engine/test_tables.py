"""The kernel's tables against plain Python models, and its fallbacks at the limits of their fields."""

from collections import deque

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from librt.vecs import vec
from mypy_extensions import i64
from networks import configure_nic, make_load, make_router, make_system, make_topo

from merlinpy import ConfigError, EndpointNIC, OfferedLoadJob, Request, ShiftTarget, hr_router, topoAny
from merlinpy.engine import packed_route
from merlinpy.engine.block_pool import rewind_cursor
from merlinpy.engine.credit_rings import make_credit
from merlinpy.engine.link_layer import LinkLayer
from merlinpy.engine.port import Port
from merlinpy.engine.request import NEVER, PATH_END, PORT_BITS
from merlinpy.parallel.boundary_links import BoundaryLinks


def make_link(vc_count):
    links = LinkLayer(1)
    port, peer = Port(links, 0, 0), Port(links, 0, 1)
    for link_end, other_end in ((port, peer), (peer, port)):
        link_end.allocate_row(vc_count)
        link_end.connect(other_end, 1, 1, 1)
    port.open_channels()
    return links, port, peer


@given(st.lists(st.integers(0, 300), max_size=8), st.integers(0, 300))
def test_packed_route_holds_the_ports_of_a_path_or_is_refused(ports, exit_port):
    steps = vec[i64]([7 << PORT_BITS | port for port in ports] + [PATH_END])
    route = packed_route.add_exit(packed_route.pack_path(steps, 0), exit_port)
    if len(ports) > packed_route.MAX_HOPS or max([*ports, exit_port]) > 255:
        assert route == packed_route.NO_PACKED_ROUTE
        return
    assert packed_route.count_hops(route) == len(ports)
    unpacked_ports = []
    while packed_route.has_ports(route):
        unpacked_ports.append(packed_route.get_next_port(route))
        route = packed_route.remove_next_port(route)
    assert unpacked_ports == [*ports, exit_port]


@given(st.lists(st.none() | st.tuples(st.integers(0, 2), st.integers(1, 1000)), max_size=200))
def test_credit_ring_is_a_fifo_while_it_grows(operations):
    links, port, peer = make_link(3)
    pending_credits, credit_counts = deque(), [0, 0, 0]
    for time, operation in enumerate(operations):
        if operation is not None:
            links.send_credit(peer.row, time, make_credit(*operation))
            pending_credits.append((time, *operation))
        elif pending_credits:
            links.credits.apply_next_credit(port.row)
            _, pool, flits = pending_credits.popleft()
            credit_counts[pool] += flits
        assert links.credits.get_next_time(port.row) == (pending_credits[0][0] if pending_credits else NEVER)
        assert [links.ports.get_credits(port.row, pool) for pool in range(3)] == credit_counts
    for _, pool, flits in pending_credits:
        credit_counts[pool] += flits
    assert [port.count_eventual_credits(pool) for pool in range(3)] == credit_counts


@given(st.lists(st.none() | st.sampled_from([0, 1, 30, 60, 61, 62, 63, 64, 99]), max_size=80))
def test_output_queues_serve_any_number_of_channels_round_robin(operations):
    links, port, _ = make_link(100)
    expected_queues, last_vc = {}, -1
    for vc in operations:
        if vc is not None:
            request = Request()
            request.vc, request.flits = vc, vc + 1
            links.queues.add_packet(port.row, links.packets.add_request(request))
            expected_queues.setdefault(vc, []).append(request)
        elif expected_queues:
            links.queues.use_channel_queues(port.row)
            expected_vc = min(expected_queues, key=lambda queued_vc: (queued_vc - last_vc - 1) % 100)
            last_vc = links.queues.find_next_vc(port.row, last_vc, 100)
            assert last_vc == expected_vc
            slot = links.queues.get_head(port.row, last_vc)
            links.queues.remove_head(port.row, last_vc, slot, 100)
            assert links.packets.take_request(slot) is expected_queues[last_vc].pop(0)
            expected_queues = {vc: requests for vc, requests in expected_queues.items() if requests}
    assert port.list_packets() == [request for vc in sorted(expected_queues) for request in expected_queues[vc]]
    assert port.queued_flits == sum((vc + 1) * len(requests) for vc, requests in expected_queues.items())


class ObservingRouter(hr_router):
    """Makes every packet have a Request, and every router call its routing."""

    def packet_arrived(self, request, port):
        pass


ECMP = {"routing_mode": "dest_tag_routing", "dest_tag_routing_algo": "ECMP"}
LARGE_BUFFERS = {"input_buf_size": "256kB", "output_buf_size": "256kB"}


@pytest.mark.parametrize(
    ("graph", "endpoints", "topology_options", "job_options"),
    [
        pytest.param(nx.cycle_graph(20), 1, {}, {}, id="paths longer than a packed route"),
        pytest.param(nx.path_graph(70), 1, {}, {"collect_time": "3us"}, id="more VCs than occupancy bits"),
        pytest.param(nx.path_graph(2), 260, {}, {"offered_load": 0.02}, id="port numbers above 255"),
        pytest.param(nx.MultiGraph([(0, 1), (0, 1), (1, 2), (1, 2)]), 3, {}, {}, id="parallel links"),
        pytest.param(nx.hypercube_graph(3), 2, ECMP, {}, id="ECMP"),
        pytest.param(nx.cycle_graph(16), 1, ECMP, {}, id="ECMP on long paths"),
        pytest.param(nx.path_graph(3), 2, {}, {"message_size": "70kB", "collect_time": "200us"}, id="large packets"),
        pytest.param(nx.path_graph(4), 2, {}, {"pattern": ShiftTarget(shift=4), "offered_load": 1}, id="saturation"),
    ],
)
def test_packets_without_requests_give_the_same_results(graph, endpoints, topology_options, job_options):
    def run_with_router(router_class):
        router = make_router(router_class, **LARGE_BUFFERS)
        topo = make_topo(nx.convert_node_labels_to_integers(graph), endpoints, router=router, **topology_options)
        nic = configure_nic(EndpointNIC(use_reorderLinkControl=True, topo=topo))
        nic.addParams(LARGE_BUFFERS)
        if not topology_options:
            nic.addPlugin("sourceRoutingPlugin")
        results = make_system(topo, make_load(topo, OfferedLoadJob, network_interface=nic, **job_options)).run()
        assert results.packets.delivered > 0
        return results.packets, results.loads, results.links

    assert run_with_router(hr_router) == run_with_router(ObservingRouter)


@pytest.mark.parametrize("vc", [-1, 8, 10**9])
def test_a_channel_that_does_not_exist_is_refused(vc):
    class ReadingRouting(topoAny):
        def route(self, request, port):
            return self.queue_length(0, vc)

    class InjectingRouting(topoAny):
        def inject(self, request, port):
            request.vc = vc

    for routing_class in (ReadingRouting, InjectingRouting):
        with pytest.raises(ConfigError, match=f"channel {vc}"):
            make_system(make_topo(cls=routing_class)).run()


@pytest.mark.parametrize("algorithm", ["UGAL", "UGAL_L"])
def test_a_routing_may_run_ports_that_have_an_output_arbiter(algorithm):
    def run_with_router(router_class):
        router = make_router(router_class, arb="merlin.arb.base.single.lru")
        topo = make_topo(nx.wheel_graph(6), 2, router=router, source_routing_algo=algorithm)
        results = make_system(topo, make_load(topo, offered_load=0.9)).run()
        return results.packets, results.loads, results.links

    assert run_with_router(hr_router) == run_with_router(ObservingRouter)


def test_an_inspected_packet_keeps_its_packed_route_across_processes():
    (sender, _, _), (receiver, _, _) = make_link(2), make_link(2)
    sent_boundary, received_boundary = BoundaryLinks(1, sender), BoundaryLinks(0, receiver)
    proxy = received_boundary.add_proxy(0)
    proxy.peer = Port(receiver, 0, 0)
    receiver.mailboxes.create_mailbox(0)
    proxy.send_to_mailbox()
    ports = packed_route.add_exit(packed_route.pack_path(vec[i64]([3, PATH_END]), 0), 5)
    slot = sender.packets.add_values(1, 0, 9, 4, 64, -1, 0, ports)
    sender.packets.get_request(slot)
    sent_boundary.write_packet(0, slot)
    received_boundary.unpack_incoming(sent_boundary.writer.flush_words())
    received_slot = receiver.mailboxes.entries.get_value(rewind_cursor(receiver.mailboxes.get_end_cursor(0)))
    assert receiver.packets.get_bare_packed_route(received_slot) == ports


def test_a_plug_in_cannot_change_the_credit_pool_of_a_packet():
    class ChangingRouting(topoAny):
        def route(self, request, port):
            output = super().route(request, port)
            if output >= len(self.neighbours()):
                request.network_vn = 10**6
            return output

    assert make_system(make_topo(cls=ChangingRouting)).run().loads == make_system(make_topo()).run().loads


def test_buffered_packets_cannot_be_listed_while_a_router_runs():
    class ListingRouter(hr_router):
        def packet_arrived(self, request, port):
            self.list_buffered_packets()

    with pytest.raises(ConfigError, match="while a router runs"):
        make_system(make_topo(router=make_router(ListingRouter))).run()
