"""Every component can be replaced by a plain Python class."""

from collections import Counter

import networkx as nx
import pytest
from networks import configure_nic, make_load, make_router, make_system, make_topo
from probes import Packet, Probe, deliver_packets, list_arrivals

import merlinpy as m
from merlinpy.tools.reference.entries import list_entries


def run_network(router=m.hr_router, topo=m.topoAny, job=m.OfferedLoadJob, nic=m.SourceRoutingNIC, **load):
    topology = make_topo(nx.hypercube_graph(3), cls=topo, router=make_router(router))
    return make_system(topology, make_load(topology, job, network_interface=configure_nic(nic(topology)), **load)).run()


def create_spy_class(base, method, calls):
    """Return a subclass of `base` that appends to `calls` on each call of `method`."""

    def record_call(self, *args):
        calls.append(self.name)
        return getattr(base, method)(self, *args)

    return type("Spy", (base,), {method: record_call})


def make_nic_factory(inner_class):
    return lambda topo: m.SourceRoutingNIC(topo, network_interface=inner_class())


def make_endpoint_nic_factory(cls=m.EndpointNIC, plugin="sourceRoutingPlugin", **attributes):
    def make_nic(topo):
        nic = cls(topo=topo)
        nic.addPlugin(plugin, **attributes)
        return nic

    return make_nic


def get_arbiter_options(arbiter):
    return {"router": lambda **attributes: m.hr_router(xbar_arb=arbiter, **attributes)}


SLOTS = [
    (m.hr_router, ["packet_arrived", "packet_forwarded", "setup", "finish"], lambda cls: {"router": cls}),
    (m.topoAny, ["route", "inject"], lambda cls: {"topo": cls}),
    *(
        (arbiter, ["rank", "arbitrate"], get_arbiter_options)
        for arbiter in (m.LruArbiter, m.InfiniteLruArbiter, m.RoundRobinArbiter, m.AgeArbiter, m.RandomArbiter)
    ),
    (m.LinkControl, ["send", "recv", "space_to_send"], lambda cls: {"nic": make_nic_factory(cls)}),
    (m.ReorderLinkControl, ["send", "recv", "space_to_send"], lambda cls: {"nic": make_nic_factory(cls)}),
    (m.EndpointNIC, ["send", "recv", "space_to_send"], lambda cls: {"nic": make_endpoint_nic_factory(cls)}),
    (m.SourceRoutingNIC, ["send", "recv", "space_to_send"], lambda cls: {"nic": cls}),
    (
        m.SourceRoutingPlugin,
        ["process_outgoing", "process_incoming"],
        lambda cls: {"nic": make_endpoint_nic_factory(plugin=cls)},
    ),
    (m.RandomWeighted, ["select"], lambda cls: {"nic": make_endpoint_nic_factory(path_selection_algorithm=cls)}),
    (m.WeightedRoundRobin, ["select"], lambda cls: {"nic": make_endpoint_nic_factory(path_selection_algorithm=cls())}),
    (m.UniformTarget, ["next_target"], lambda cls: {"pattern": cls()}),
    (m.OfferedLoadJob, ["make_request", "received"], lambda cls: {"job": cls}),
]


@pytest.mark.parametrize(
    ("base", "method", "get_options"),
    [
        pytest.param(base, method, get_options, id=f"{base.__name__}.{method}")
        for base, methods, get_options in SLOTS
        for method in methods
    ],
)
def test_override_is_called_and_can_delegate_to_base(base, method, get_options):
    calls = []
    load_options = {"offered_load": 0.7, "warmup_time": "100ns", "collect_time": "200ns"}
    spy_results = run_network(**get_options(create_spy_class(base, method, calls)), **load_options)
    assert spy_results == run_network(**get_options(base), **load_options)
    assert len(set(calls)) == 8


def test_custom_routing_selects_output_ports():
    class Clockwise(m.topoAny):
        def route(self, request, port):
            if self.router_of(request.address) == self.router_id:
                return self.exit_port(request.address)
            request.vc += 1
            return self.port_to((self.router_id + 1) % 4)

    results = make_system(make_topo(cls=Clockwise)).run()
    assert {(link.src, link.dst) for link in results.links if link.packets} == {
        (f"{i}", f"{(i + 1) % 4}") for i in range(4)
    }


def test_topology_subclass_can_import_its_graph():
    class Ring(m.topoAny):
        def __init__(self, size):
            super().__init__(router=make_router(), link_latency="10ns", host_link_latency="10ns")
            self.import_graph(nx.cycle_graph(size), 1)
            self.seen = []

        def route(self, request, port):
            self.seen.append(request.payload)
            return super().route(request, port)

    topo = Ring(5)
    deliver_packets(topo, [Packet(0, 2)])
    assert [router.seen for router in topo.instances] == [[0], [0], [0], [], []]


@pytest.mark.parametrize("priority_source", [0, 1])
def test_arbiter_rank_determines_service_order(priority_source):
    class PriorityArbiter(m.Arbiter):
        def rank(self, request):
            return request.src != priority_source

    topo = make_topo(nx.empty_graph(1), 3, router=make_router(xbar_arb=PriorityArbiter))
    arrivals = deliver_packets(topo, [Packet(0, 2)] * 5 + [Packet(1, 2)] * 5)
    sources = [arrival.index // 5 for arrival in sorted(arrivals, key=lambda arrival: arrival.time)]
    assert sources == [priority_source] * 5 + [1 - priority_source] * 5


def test_custom_arbitrate_is_resolved_by_name():
    class ThrottlingArbiter(m.Arbiter, name="test.throttling"):
        def arbitrate(self, crossbar):
            if crossbar.tick % 10 == 0:
                any(crossbar.grant(request) for request in crossbar.candidates())

    router = make_router(xbar_arb="test.throttling")
    arrivals = deliver_packets(make_topo(nx.empty_graph(1), 2, router=router), [Packet(0, 1)] * 3)
    assert [arrival.time - arrivals[0].time for arrival in arrivals] == [0, 10_000, 20_000]


def test_plugins_run_in_order_on_send_and_reversed_on_receive():
    class TaggingPlugin(m.NICplugin):
        def __init__(self, tag, log):
            super().__init__()
            self.mark, self.log = tag, log

        def process_outgoing(self, request, vn):
            request.metadata.setdefault("marks", []).append(self.mark)
            return request

        def process_incoming(self, request, vn):
            self.log.append((self.mark, request.metadata["marks"]))
            return request

    log, topo = [], make_topo()
    nic = configure_nic(m.SourceRoutingNIC(topo))
    for tag in "ab":
        nic.addPlugin(TaggingPlugin(tag, log))
    deliver_packets(topo, [Packet(0, 1)], nic)
    assert log == [("b", ["a", "b"]), ("a", ["a", "b"])]


def test_nic_gets_and_sets_request_path():
    class NonminimalNIC(m.SourceRoutingNIC):
        def send(self, request, vn):
            assert isinstance(request, m.SRRequest) and request.get_path() == []
            if request.dest == 1:
                request.set_path([3, 2, 1])
            return super().send(request, vn)

    topo = make_topo()
    long_arrival, short_arrival, local_arrival = deliver_packets(
        topo, [Packet(0, 1), Packet(0, 3), Packet(0, 0)], configure_nic(NonminimalNIC(topo))
    )
    assert (long_arrival.path, short_arrival.path, local_arrival.path) == ([3, 2, 1], [3], [])


def test_plugin_after_source_routing_can_read_and_modify_path():
    class PathReversingPlugin(m.NICplugin):
        def process_outgoing(self, request, vn):
            first_hop, last_hop = request.get_path()
            request.set_path([4 - first_hop, last_hop])
            return request

    topo = make_topo()
    nic = configure_nic(m.SourceRoutingNIC(topo, topo.calculate_routing_table()))
    assert deliver_packets(topo, [Packet(0, 2)], nic)[0].path == [1, 2]
    nic.addPlugin(PathReversingPlugin)
    assert deliver_packets(topo, [Packet(0, 2)], nic)[0].path == [3, 2]


def test_custom_path_selector_determines_path():
    class HighestHopSelector(m.PathSelector):
        def select(self, destination, count):
            return max(range(count), key=lambda index: self.paths(destination)[index][1])

    topo = make_topo()
    nic = configure_nic(m.SourceRoutingNIC(topo, path_selection_algorithm=HighestHopSelector))
    assert [arrival.path for arrival in deliver_packets(topo, [Packet(0, 2)] * 4, nic)] == [[3, 2]] * 4


def test_custom_pattern_declares_a_parameter():
    class Hotspot(m.TargetGenerator):
        @m.declare
        class Params(m.Params):
            spot: int = m.param(int, "The endpoint that all others send to.", 0)

        def next_target(self):
            return self.params.spot if self.endpoint_id != self.params.spot else 0

    class CountingJob(m.OfferedLoadJob):
        def __init__(self, *args, **attributes):
            super().__init__(*args, **attributes)
            self.sources = Counter()

        def received(self, request):
            self.sources[request.src] += 1

    topo = make_topo()
    job = make_load(topo, CountingJob, pattern=Hotspot(spot=2))
    make_system(topo, job).run()
    assert [sorted(endpoint.sources) for endpoint in job.instances] == [[2], [], [0, 1, 3], []]
    with pytest.raises(m.ConfigError, match="Did you mean 'spot'"):
        job.pattern.spto = 1


def test_template_attribute_propagates_to_components():
    topo = make_topo()
    job = Probe(4, [Packet(0, 1)], configure_nic(m.SourceRoutingNIC(topo)))
    system = make_system(topo, job)
    system.run()
    [immediate_arrival] = list_arrivals(job)
    job.receive_delay = 7_000
    system.run()
    assert list_arrivals(job)[0].time == immediate_arrival.time + 7_000


def test_subclass_can_declare_a_statistic():
    class Counter(m.hr_router):
        STATISTICS = m.hr_router.STATISTICS | {"sizes": m.Statistic("bits", "Size of each arrival.")}

        def prepare(self):
            self.sizes = self.statistic("sizes")

        def packet_arrived(self, request, port):
            self.sizes.add(request.size_in_bits)

    topo = make_topo(nx.path_graph(2), router=make_router(Counter))
    topo.router.enableStatistics(["sizes"])
    job = Probe(2, [Packet(0, 1, 8), Packet(0, 1, 24)], configure_nic(m.LinkControl()))
    rows = make_system(topo, job).run().statistics
    assert [(row.component, row.sum, row.samples, row.min, row.max) for row in rows] == [
        (name, 256, 2, 64, 192) for name in ("router0", "router1")
    ]


def test_layer_and_link_control_statistics_are_enabled_by_name():
    class CountingLayer(m.NetworkLayer):
        STATISTICS = {"sends": m.Statistic("packets", "Calls of send.")}  # noqa: RUF012

        def prepare(self):
            super().prepare()
            self.sends = self.statistic("sends")

    nic = configure_nic(CountingLayer())
    nic.enableStatistics(["sends", "packet_latency"])
    rows = make_system(make_topo(nx.path_graph(2)), Probe(2, [Packet(0, 1)], nic)).run().statistics
    assert Counter(row.statistic for row in rows) == {"sends": 2, "packet_latency": 2}


def test_every_built_in_component_can_be_subclassed():
    """The allocator must be that of the most derived compiled class, which has the method table."""
    for entry in list_entries():
        if entry.is_built_in and entry.cls._COMPONENT_CLASS:
            subclass = type(entry.cls)("Subclass", (entry.cls,), {"__module__": "merlinpy"})
            assert isinstance(entry.cls._COMPONENT_CLASS.__new__(subclass), entry.cls)
