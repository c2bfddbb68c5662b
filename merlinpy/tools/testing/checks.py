"""One check per plug-in slot. A plug-in is a class, a registered name, a script object or a factory function."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import networkx as nx

from merlinpy import api
from merlinpy.api.class_registry import component_class
from merlinpy.api.script.session import isolate_session
from merlinpy.engine import params, units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.signatures import get_signature
from merlinpy.tools.testing import networks
from merlinpy.tools.testing.check_run import CheckRun
from merlinpy.tools.testing.networks import FLIT_BITS, Testbed, make_system
from merlinpy.tools.testing.probes import DeliveryLog, NicLog, Packet, make_tap

_TIME_LIMIT = "100us"
_TRANSPORT_TIME_LIMIT = "1000s"  # allows for retransmission timeouts with exponential backoff
_LOSSY_CAPACITY = 4  # port capacity in packets, small enough to cause drops
_FAIRNESS_HINT = "Pass fair=False if that is intended."
_JOB_BUFFER_SIZE = "16kB"  # fits the packet sizes that jobs commonly use


def check(plugin: Any, **options: Any) -> None:
    """Run the check for the base class of `plugin`, which is a class, a registered name or a script object."""
    plugin = component_class(plugin) if isinstance(plugin, str) else plugin
    for base_class, run_check in _CHECKS.items():
        if issubclass(plugin if isinstance(plugin, type) else type(plugin), base_class):
            return run_check(plugin, **options)
    base_names = ", ".join(base_class.__name__ for base_class in _CHECKS)
    raise ConfigError(f"there is no check for {plugin!r}. It must be one of these, or a subclass: {base_names}.")


def check_routing(
    topology: Any,
    *,
    graphs: Iterable[Any] | None = None,
    fabric: str = "credits",
    time_limit: str = _TIME_LIMIT,
    seed: int = 0,
) -> None:
    """Check a topology. A topoAny without a graph runs on `graphs`, or by default on three built-in graphs."""
    check_run, make_plugin = _prepare_plugin(topology, api.Topology, time_limit)
    testbed = Testbed(fabric)
    testbed.require_routes("a topology")

    def build_topology(graph: Any) -> Any:
        topo = make_plugin()
        if graph is not None:
            topo.import_graph(graph)
        return testbed.configure_topology(topo)

    with isolate_session():
        prototype = make_plugin()
    named_graphs = {"its own network": None}
    if graphs is not None:
        named_graphs = {f"graph {index}": graph for index, graph in enumerate(graphs)}
    elif isinstance(prototype, api.topoAny) and prototype._imported_network is None:
        named_graphs = networks.make_graphs()
    for graph_name, graph in named_graphs.items():
        scenario_run = check_run.with_scenario(graph_name)
        _run_workloads(scenario_run, testbed, partial(build_topology, graph), lambda _: testbed.make_link_nic(), seed)


def check_arbiter(arbiter: Any, *, fair: bool = True, time_limit: str = _TIME_LIMIT, seed: int = 0) -> None:
    """With `fair`, each of four inputs that flood one output must get at least half of an equal share."""
    check_run, make_plugin = _prepare_plugin(arbiter, api.Arbiter, time_limit)

    def make_topology(graph: Any, endpoint_count: int, buffer_size: str) -> Any:
        return Testbed("credits", buffer_size, {"xbar_arb": make_plugin()}).make_topology(graph, endpoint_count)

    make_mesh = partial(make_topology, networks.make_mesh(), 2, "64B")
    _run_workloads(check_run.with_scenario("a 2x3 mesh"), Testbed(), make_mesh, api.SourceRoutingNIC, seed)
    if not fair:
        return
    check_run = check_run.with_scenario("four endpoints flooding a fifth on one router")
    packets = [Packet(src, 4, FLIT_BITS, 0) for _ in range(100) for src in range(4)]

    def build_system(delivery_log: DeliveryLog) -> api.System:
        return Testbed().make_probe_system(make_topology(nx.empty_graph(1), 5, "512B"), api.LinkControl(), delivery_log)

    sources = [arrival.packet.src for arrival in check_run.check_delivery(build_system, packets).arrivals[:160]]
    packet_counts = [sources.count(src) for src in range(4)]
    if min(packet_counts) < len(sources) / 8:
        details = f"of the first {len(sources)} packets, the inputs got {packet_counts}. {_FAIRNESS_HINT}"
        raise check_run.make_failure("is unfair", details)


def check_interface(
    interface: Any,
    *,
    in_order: bool = False,
    topology: Mapping[str, Any] | None = None,
    fabric: str = "credits",
    time_limit: str = _TIME_LIMIT,
    seed: int = 0,
) -> None:
    """Check a NIC. A `topo` parameter of `interface` receives a topology with the attributes in `topology`."""
    check_run, make_plugin = _prepare_plugin(interface, api.NetworkInterface, time_limit)
    testbed = Testbed(fabric, topology_options=topology)
    _check_stack(check_run, testbed, lambda topo: make_plugin(topo=topo), seed, in_order)


def check_nic_plugin(
    plugin: Any,
    *,
    topology: Mapping[str, Any] | None = None,
    fabric: str = "credits",
    time_limit: str = _TIME_LIMIT,
    seed: int = 0,
) -> None:
    """Check `plugin` after source routing, and then in front of a plug-in that refuses every third packet."""
    check_run, make_plugin = _prepare_plugin(plugin, api.NICplugin, time_limit)
    testbed = Testbed(fabric, topology_options=topology)

    def build_stack(is_refusing: bool, topo: Any) -> Any:
        nic = api.SourceRoutingNIC(topo)
        nic.addPlugin(make_plugin())
        nic.addPlugin(make_tap(NicLog(is_refusing)))
        return nic

    _check_stack(check_run, testbed, partial(build_stack, False), seed)
    scenario_run = check_run.with_scenario("before a plug-in that refuses packets")
    _check_stack(scenario_run, testbed, partial(build_stack, True), seed)


def check_selector(
    selector: Any, *, fair: bool = True, fabric: str = "credits", time_limit: str = _TIME_LIMIT, seed: int = 0
) -> None:
    """With `fair`, two paths weighted 3:1 must carry 0.75 and 0.25 of the packets, within 0.1."""
    check_run, make_plugin = _prepare_plugin(selector, api.PathSelector, time_limit)
    testbed = Testbed(fabric)
    testbed.require_routes("a path selector")
    _check_stack(
        check_run, testbed, lambda topo: api.SourceRoutingNIC(topo, path_selection_algorithm=make_plugin()), seed
    )
    if not fair:
        return
    check_run = check_run.with_scenario("a ring of 4 routers")

    def build_system(delivery_log: DeliveryLog) -> api.System:
        topo = testbed.make_topology(nx.cycle_graph(4))
        routing_table = topo.calculate_routing_table()
        routing_table[0][2] = [(0.75, [1, 2]), (0.25, [3, 2])]
        nic = api.SourceRoutingNIC(topo, routing_table, path_selection_algorithm=make_plugin())
        return testbed.make_probe_system(topo, nic, delivery_log)

    packets = [Packet(0, 2, FLIT_BITS, 0, 5_000 * index) for index in range(400)]
    arrivals = check_run.check_delivery(build_system, packets).arrivals
    path_fraction = sum(arrival.path == (1, 2) for arrival in arrivals) / len(arrivals)
    if abs(path_fraction - 0.75) > 0.1:
        details = f"a path of weight 0.75 got {path_fraction:.2f} of the packets. {_FAIRNESS_HINT}"
        raise check_run.make_failure("is unfair", details)


def check_pattern(pattern: Any, *, sizes: Iterable[int] = (4, 16), fabric: str = "credits", seed: int = 0) -> None:
    """For each job size in `sizes`, destinations must be in the job and, if `targets()` is non-empty, in it too."""
    check_run, make_plugin = _prepare_plugin(pattern, api.TargetGenerator, _TIME_LIMIT)
    load_params = {"offered_load": 0.2, "link_bw": networks.BANDWIDTH, "warmup_time": "0ns", "collect_time": "200ns"}

    def run_once(check_run: CheckRun, size: int) -> object:
        job = api.OfferedLoadJob(0, size, pattern=make_plugin(), seed=seed, **load_params)
        nic_log = _run_job(check_run, fabric, job, NicLog())
        for generator in job.pattern.instances:
            destinations = {packet.dest for packet in nic_log.sent if packet.src == generator.endpoint_id}
            if (targets := generator.targets()) and (extra_targets := destinations - set(targets)):
                details = f"endpoint {generator.endpoint_id} sent to {min(extra_targets)}, which its targets() omits."
                raise check_run.make_failure("draws a target that it has not declared", details)
        return nic_log

    for size in sizes:
        scenario_run = check_run.with_scenario(f"a job of {size} endpoints")
        scenario_run.check_determinism(partial(run_once, scenario_run, size))


def check_job(
    job: Any, *, size: int = 6, finite: bool = True, fabric: str = "credits", time_limit: str = "1ms"
) -> None:
    """The job must terminate. If `finite`, it must receive all packets and send the same ones under backpressure.

    A class or function is called with `job_id` and `size`.
    """
    check_run, make_plugin = _prepare_plugin(job, api.Job, time_limit)
    packet_counts_by_run = []

    def run_once(check_run: CheckRun, is_refusing: bool) -> object:
        nic_log = _run_job(check_run, fabric, make_plugin(job_id=0, size=size), NicLog(is_refusing))
        unread_counts = Counter(packet.dest for packet in nic_log.sent) - nic_log.received
        packet_counts_by_run.append(Counter(packet._replace(time=0) for packet in nic_log.sent))
        hint = "Pass finite=False for a job that runs for a set time."
        if finite and unread_counts:
            endpoint = min(unread_counts)
            details = f"endpoint {endpoint} never read {unread_counts[endpoint]} packet(s) with recv. {hint}"
            raise check_run.make_failure("leaves packets unread", details)
        if finite and (missing_packets := packet_counts_by_run[0] - packet_counts_by_run[-1]):
            details = f"{missing_packets.total()} packet(s) were never sent, such as one {next(iter(missing_packets))}."
            raise check_run.make_failure("loses packets", f"{details} If send returns False, send again later. {hint}")
        return nic_log

    for is_refusing, scenario_name in (
        (False, "an idle network"),
        (True, "NICs that refuse every third packet at first"),
    ):
        scenario_run = check_run.with_scenario(scenario_name)
        scenario_run.check_determinism(partial(run_once, scenario_run, is_refusing))


def check_controller(
    controller: Any,
    *,
    reroutes: bool = False,
    topology: Mapping[str, Any] | None = None,
    fabric: str = "credits",
    seed: int = 0,
) -> None:
    """Packets must arrive exactly once and in order, also across a link failure, unless the failed link drops them.

    With `reroutes`, no packet may be lost that is sent two intervals plus the controller's delays after the failure.
    """
    check_run, make_plugin = _prepare_plugin(controller, api.Controller, _TIME_LIMIT)
    testbed = Testbed(fabric, topology_options=topology)
    testbed.require_routes("a controller")
    prototype = make_plugin()
    controller_params = params.parse_params(prototype.Params, prototype._get_component_params())
    reaction_time = 2 * controller_params.interval + controller_params.telemetry_delay + controller_params.install_delay
    failure_time, restore_time, duration = 2 * reaction_time, 4 * reaction_time, 6 * reaction_time
    check_run = CheckRun(check_run.subject, check_run.time_limit + duration).with_scenario("a 2x3 mesh")
    packets = networks.make_random_packets(6, 400, duration, seed)

    def build_system(has_failure: bool, delivery_log: DeliveryLog) -> api.System:
        topo = testbed.make_topology(networks.make_mesh())
        if has_failure:
            topo.fail_link(1, 4, f"{failure_time}ps")
            topo.restore_link(1, 4, f"{restore_time}ps")
        system = testbed.make_probe_system(topo, api.SourceRoutingNIC(topo, use_reorderLinkControl=True), delivery_log)
        plugin = make_plugin()
        if reroutes:
            plugin.local_repair = False  # the routers would hide a controller that does not react
        system.addController(plugin)
        return system

    check_run.check_order(check_run.check_delivery(partial(build_system, False), packets))
    check_run = check_run.with_scenario(
        f"the link from router 1 to 4 down from {units.format_time(failure_time)} to {units.format_time(restore_time)}"
    )
    delivery_log = check_run.check_delivery(partial(build_system, True), packets)
    check_run.check_order(delivery_log)
    lost_packets = [packets[index] for index in sorted(delivery_log.lost)]
    late_losses = [packet for packet in lost_packets if packet.time > failure_time + reaction_time]
    if reroutes and late_losses:
        details = f"{len(late_losses)} packet(s) were lost after the reaction time, such as one {late_losses[0]}."
        raise check_run.make_failure("leaves traffic on a failed link", f"{details} Override on_link_event.")


def check_transport(transport: Any, *, time_limit: str = _TRANSPORT_TIME_LIMIT, seed: int = 0) -> None:
    """Check a transport on lossless switches. A RELIABLE transport must also deliver in order on lossy switches."""
    check_run, make_plugin = _prepare_plugin(transport, api.Transport, time_limit)
    _check_transport(check_run, make_plugin, seed)


def check_congestion_control(algorithm: Any, *, time_limit: str = _TRANSPORT_TIME_LIMIT, seed: int = 0) -> None:
    """Check a Tcp transport that uses `algorithm`."""
    check_run, make_plugin = _prepare_plugin(algorithm, api.CongestionControl, time_limit)
    _check_transport(check_run, lambda: api.Tcp(congestion_control=make_plugin()), seed)


def check_scheduler(scheduler: Any, *, time_limit: str = _TIME_LIMIT, seed: int = 0) -> None:
    """Ports with `scheduler` and unlimited capacity must deliver every packet."""
    check_run, make_plugin = _prepare_plugin(scheduler, api.Scheduler, time_limit)
    testbed = Testbed("ethernet", router_options={"scheduler": make_plugin()})
    _check_stack(check_run, testbed, lambda _: testbed.make_link_nic(), seed)


def check_drop_policy(policy: Any, *, time_limit: str = _TIME_LIMIT, seed: int = 0) -> None:
    """Congested ports with `policy` must deliver or drop each packet, and deliver some in each workload."""
    check_run, make_plugin = _prepare_plugin(policy, api.DropPolicy, time_limit)
    testbed = Testbed("ethernet", router_options={"drop_policy": make_plugin(), "capacity": _LOSSY_CAPACITY})
    for scenario_run, delivery_log in _check_stack(check_run, testbed, lambda _: testbed.make_link_nic(), seed):
        if not delivery_log.arrivals:
            raise scenario_run.make_failure("drops every packet", "picks() must return False for an empty queue.")


_CHECKS: dict[type, Callable[..., None]] = {
    api.Topology: check_routing,
    api.Arbiter: check_arbiter,
    api.EthernetNIC: partial(check_interface, fabric="ethernet"),
    api.NetworkInterface: check_interface,
    api.NICplugin: check_nic_plugin,
    api.PathSelector: check_selector,
    api.TargetGenerator: check_pattern,
    api.Job: check_job,
    api.Controller: check_controller,
    api.Transport: check_transport,
    api.CongestionControl: check_congestion_control,
    api.Scheduler: check_scheduler,
    api.DropPolicy: check_drop_policy,
}


def _prepare_plugin(plugin: Any, base_class: type, time_limit: str) -> tuple[CheckRun, Callable[..., Any]]:
    """Return a CheckRun for `plugin`, and a factory that passes only the arguments that `plugin` accepts."""
    plugin = component_class(plugin, base_class) if isinstance(plugin, str) else plugin

    def make_plugin(**arguments: Any) -> Any:
        instance = plugin
        if isinstance(plugin, api.Template):
            instance = plugin.clone()
            if "topo" in arguments:
                _set_topology(instance, arguments["topo"])
        elif callable(plugin):
            parameters = get_signature(plugin.__init__ if isinstance(plugin, type) else plugin).parameters  # type: ignore[misc]
            instance = plugin(**{key: value for key, value in arguments.items() if key in parameters})
        if not isinstance(instance, base_class):
            raise ConfigError(f"this check needs a subclass of {base_class.__name__}, not {type(instance).__name__}.")
        return instance

    plugin_name = plugin.__name__ if isinstance(plugin, type) else type(plugin).__name__
    if not isinstance(plugin, type | api.Template) and callable(plugin):
        plugin_name = f"the {base_class.__name__} from {getattr(plugin, '__name__', 'a function')}"
    return CheckRun(plugin_name, units.picoseconds(time_limit)), make_plugin


def _set_topology(nic: Any, topo: Any) -> None:
    """Set `topo` on every EndpointNIC in the interface stack `nic`."""
    while isinstance(nic, api.NetworkLayer):
        if isinstance(nic, api.EndpointNIC):
            nic.topology = topo
        nic = nic.network_interface


def _run_workloads(
    check_run: CheckRun, testbed: Testbed, make_topology: Callable[[], Any], make_nic: Callable[[Any], Any], seed: int
) -> list[tuple[CheckRun, DeliveryLog]]:
    """Check the delivery of each standard workload, and return the delivery logs."""

    def build_system(delivery_log: DeliveryLog) -> api.System:
        topo = make_topology()
        return testbed.make_probe_system(topo, make_nic(topo), delivery_log)

    with isolate_session():
        endpoint_count = make_topology().getNumNodes()
    delivery_logs = []
    for workload_name, packets, receive_delay in networks.make_workloads(endpoint_count, seed):
        scenario_run = check_run.with_scenario(workload_name)
        delivery_logs.append((scenario_run, scenario_run.check_delivery(build_system, packets, receive_delay)))
    return delivery_logs


def _check_stack(
    check_run: CheckRun, testbed: Testbed, make_nic: Callable[[Any], Any], seed: int, is_ordered: bool = False
) -> list[tuple[CheckRun, DeliveryLog]]:
    check_run = check_run.with_scenario("a cluster of 6 hosts" if testbed.fabric == "platform" else "a 2x3 mesh")
    make_mesh = partial(testbed.make_topology, networks.make_mesh())
    delivery_logs = _run_workloads(check_run, testbed, make_mesh, make_nic, seed)
    for scenario_run, delivery_log in delivery_logs if is_ordered else ():
        scenario_run.check_order(delivery_log)
    return delivery_logs


def _check_transport(check_run: CheckRun, make_transport: Callable[[], Any], seed: int) -> None:
    def make_nic(_: Any) -> Any:
        return api.EthernetNIC(transport=make_transport())

    is_reliable = make_transport().RELIABLE
    delivery_logs = _check_stack(check_run, Testbed("ethernet"), make_nic, seed, is_reliable)
    if is_reliable:
        scenario_run = check_run.with_scenario(f"ports of {_LOSSY_CAPACITY} packets")
        testbed = Testbed("ethernet", router_options={"capacity": _LOSSY_CAPACITY})
        delivery_logs += _check_stack(scenario_run, testbed, make_nic, seed, is_ordered=True)
    for scenario_run, delivery_log in delivery_logs:
        if delivery_log.lost:
            details = f"{len(delivery_log.lost)} packet(s) were reported as lost, although a route to each existed."
            raise scenario_run.make_failure("loses packets", details)


def _run_job(check_run: CheckRun, fabric: str, job: Any, nic_log: NicLog) -> NicLog:
    def build_system() -> api.System:
        testbed = Testbed(fabric, _JOB_BUFFER_SIZE, vn_count=max(job.VIRTUAL_NETWORKS, 2))
        topo = testbed.make_topology(nx.cycle_graph(max(job.size, 3)))
        job.network_interface = testbed.configure_nic(api.SourceRoutingNIC(topo))
        job.network_interface.addPlugin(make_tap(nic_log))
        return make_system(topo, job)

    run_outcome = check_run.run_system(build_system)
    if run_outcome.stall:
        raise check_run.make_failure("stalls", run_outcome.stall)
    if run_outcome.has_timed_out:
        details = f"it still ran at {units.format_time(check_run.time_limit)}. Call allow_end(), or raise time_limit."
        raise check_run.make_failure("does not end", details)
    if not nic_log.sent:
        raise check_run.make_failure("sends nothing", "no endpoint sent a packet.")
    if nic_log.source_mismatches:
        sender, src = nic_log.source_mismatches[0]
        raise check_run.make_failure("names the wrong sender", f"endpoint {sender} sent a packet with src {src}.")
    return nic_log
