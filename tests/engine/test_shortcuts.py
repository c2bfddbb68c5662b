"""The engine's fast paths (docs/architecture.md) must not change results."""

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import configure_nic, make_load, make_router, make_system, make_topo

from merlinpy import EndpointNIC, LinkControl, OfferedLoadJob, hr_router, topoAny, topoDragonFly, topoFatTree

delays = st.integers(1, 40).map("{}ns".format)
configurations = st.fixed_dictionaries(
    {
        "host": delays,
        "link": delays | st.just("2us"),
        "input": delays,
        "loads": st.lists(st.sampled_from([0.02, 0.3, 0.5, 0.8, 1.0]), min_size=1, max_size=3),
        "size": st.sampled_from(["8B", "32B", "128B"]),
        "xbar": st.sampled_from(["8GB/s", "20GB/s"]),
        "arbiter": st.sampled_from(["lru", "rr", "lru_infx", "age"]),
        "routing": st.sampled_from(["weighted", "UGAL", "UGAL_L"]),
        "arrivals": st.sampled_from(["fixed", "poisson"]),
        "buffer": st.sampled_from(["128B", "1kB"]),
        "reorders": st.booleans(),
        "stop": st.none() | st.integers(1, 1500).map("{}ns".format),
    }
)


class ObservingJob(OfferedLoadJob):
    """Sends and receives each packet in an event, and limits the synchronization window to 500 ps."""

    def prepare(self):
        self._context.run_context.scheduler.limit_window(500)

    def received(self, request):
        super().received(request)


class ObservingRouter(hr_router):
    def packet_arrived(self, request, port):
        pass

    def packet_forwarded(self, request, in_port, out_port):
        pass


def make_case(configuration, job_class, router_class):
    arbiter_name = f"merlin.xbar_arb_{configuration['arbiter']}"
    router = make_router(
        router_class, input_latency=configuration["input"], xbar_bw=configuration["xbar"], xbar_arb=arbiter_name
    )
    link_options = {"link_latency": configuration["link"], "host_link_latency": configuration["host"]}
    topo = make_topo(nx.wheel_graph(5), 2, router=router, source_routing_algo=configuration["routing"], **link_options)
    time_options = {"warmup_time": "100ns", "collect_time": "300ns", "drain_time": "50ns"}
    nic = configure_nic(EndpointNIC(use_reorderLinkControl=configuration["reorders"], topo=topo))
    nic.output_buf_size = configuration["buffer"]
    nic.addPlugin("sourceRoutingPlugin")
    load_options = {"offered_load": configuration["loads"], "message_size": configuration["size"]}
    job = make_load(
        topo, job_class, network_interface=nic, arrivals=configuration["arrivals"], **load_options, **time_options
    )
    return make_system(topo, job)


def run_case(configuration, job_class, router_class):
    results = make_case(configuration, job_class, router_class).run(configuration["stop"])
    return results.simulated_time_ps, results.packets, results.loads, results.links


@given(configurations)
def test_fast_paths_do_not_change_results(configuration):
    assert run_case(configuration, OfferedLoadJob, hr_router) == run_case(configuration, ObservingJob, ObservingRouter)


@pytest.mark.parametrize(
    ("topology_class", "parameters"),
    [
        (topoFatTree, {"shape": "3,3:4", "routing_alg": "adaptive", "adaptive_threshold": 1.0}),
        (
            topoDragonFly,
            {
                "hosts_per_router": 2,
                "routers_per_group": 2,
                "intergroup_links": 2,
                "num_groups": 3,
                "algorithm": "ugal",
            },
        ),
    ],
)
def test_queue_lengths_count_a_packet_until_its_certain_departure(topology_class, parameters):
    def run_with_router(router_class):
        topo = topology_class(router=make_router(router_class), link_latency="20ns", **parameters)
        nic = configure_nic(LinkControl())
        results = make_system(topo, make_load(topo, network_interface=nic, offered_load=0.6, message_size="128B")).run()
        return results.packets, results.loads, results.links

    assert run_with_router(hr_router) == run_with_router(ObservingRouter)


def test_reordering_sink_preserves_order_with_drop_notifications():
    def run_with_failure(job_class):
        topo = make_topo(nx.wheel_graph(5), 2, source_routing_algo="valiant")
        topo.fail_link(0, 1, at="400ns")
        topo.restore_link(0, 1, at="600ns")
        nic = configure_nic(EndpointNIC(use_reorderLinkControl=True, topo=topo))
        nic.addPlugin("sourceRoutingPlugin")
        job = make_load(topo, job_class, network_interface=nic, offered_load=0.2, collect_time="2us")
        results = make_system(topo, job).run()
        assert results.packets.dropped > 0
        return results.packets, results.loads

    assert run_with_failure(OfferedLoadJob) == run_with_failure(ObservingJob)


def test_timers_set_by_a_routing_fire_in_order_and_do_not_change_results():
    class TimedRouting(topoAny):
        def prepare(self):
            self.times = []

        def route(self, request, port):
            self.times.append(self.now)
            self.after("3ns", lambda: self.times.append(self.now))
            return super().route(request, port)

    timed_topology, default_topology = make_topo(cls=TimedRouting), make_topo()
    assert make_system(timed_topology).run().loads == make_system(default_topology).run().loads
    for routing in timed_topology.instances:
        assert len(routing.times) > 100 and routing.times == sorted(routing.times)


def test_packets_that_a_routing_keeps_are_distinct_objects():
    kept_packets = []

    class KeepingRouting(topoAny):
        def inject(self, request, port):
            kept_packets.append((request, request.src, request.dest, request.created))

    results = make_system(make_topo(cls=KeepingRouting)).run()
    assert results.packets.delivered > 100
    assert len({id(request) for request, *_ in kept_packets}) == len(kept_packets)
    assert all([request.src, request.dest, request.created] == fields for request, *fields in kept_packets)


@settings(max_examples=10)
@given(configurations, st.sampled_from([{}, {"rate": "170ns"}, {"startat": "90ns", "stopat": "310ns"}]))
def test_fast_paths_do_not_change_statistics(configuration, options):
    def get_statistics(job_class, router_class):
        system = make_case(configuration, job_class, router_class)
        for template in (system.topology.router, system._jobs[0].network_interface):
            template.enableAllStatistics(options)
            template.setStatisticLoadLevel(1)
        return system.run(configuration["stop"], quiet=True).statistics

    expected_rows = get_statistics(ObservingJob, ObservingRouter)
    assert {"packet_latency", "idle_time"} <= {row.statistic for row in expected_rows}
    assert get_statistics(OfferedLoadJob, hr_router) == expected_rows
