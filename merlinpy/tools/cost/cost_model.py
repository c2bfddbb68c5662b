"""Ranks the algorithms of a collective by their cost, from parameters or on a network."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from merlinpy.api.presets.bare_graph import declare_hosts_option, reject_hosts_option
from merlinpy.api.presets.bare_platform import create_platform_components, is_platform, reject_graph_options
from merlinpy.api.presets.graph_hardware import HardwareFactory, HardwareOptions
from merlinpy.api.presets.graph_routing import RoutingOptions, configure_routing
from merlinpy.api.script.routers import Topology
from merlinpy.api.script.topo_cluster import topoCluster
from merlinpy.engine import params, units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.output import get_image_format, write_atomically
from merlinpy.engine.params import copy_param, declare, param
from merlinpy.network.graphs import network as networks
from merlinpy.network.graphs.host_ports import find_hosts
from merlinpy.tools.cost.report import Cost, Ranking
from merlinpy.tools.cost.testbed import Testbed
from merlinpy.traffic.collectives import algorithm_registry
from merlinpy.traffic.collectives.algorithms import ALGORITHMS
from merlinpy.traffic.collectives.call import AUTO, CollectiveCall, parse_members, parse_vector_size
from merlinpy.traffic.collectives.cost import ranking
from merlinpy.traffic.collectives.cost.alpha_beta import AlphaBetaModel
from merlinpy.traffic.collectives.cost.model import CostEstimator
from merlinpy.traffic.collectives.cost.params import HostParams, MachineParams
from merlinpy.traffic.collectives.library import CollectiveLibrary
from merlinpy.traffic.collectives.schedule import Schedule

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_RANKS = 2**14
_PACKET_BITS = 8 * 1024  # packet size for which a graph's default buffers are sized, unless packet_size is set


@declare
class TopologyOptions(HostParams):
    packet_size: int | None = param(params.positive(units.bits), "Data in each packet. [default: up to 1KiB]", None)


@declare
class GraphOptions(TopologyOptions, HardwareOptions, networks.ImportOptions):
    routing: str | None = copy_param(RoutingOptions, "routing")
    table: Any = copy_param(RoutingOptions, "table")
    seed: int = copy_param(RoutingOptions, "seed")
    hosts: Any = declare_hosts_option()


class CostModel:
    """The alpha-beta-gamma model, from `parameters` alone or on a `network`.

    `network` is a graph or a SimGrid platform, loaded or as a file, set up as `merlinpy run` would; or a topology, and
    then `network_interface` is needed too, except for a topoCluster. `parameters` are the options of `merlinpy cost`.
    With `flow`, and on a platform or a cluster, schedules are timed at the flow level.
    """

    def __init__(
        self, network: Any = None, network_interface: Any = None, flow: bool = False, **parameters: Any
    ) -> None:
        self.notes: list[str] = []
        self._testbed: Testbed | None = None
        self._is_flow_level = flow
        self._idle_node_count = 0  # number of trailing nodes that participate only if `ranks` includes them
        self._models: dict[Sequence[int], CostEstimator] = {}
        if isinstance(network, Topology) != (network_interface is not None) and not isinstance(network, topoCluster):
            raise ConfigError("a topology and its endpoints' network_interface must be given together.")
        if network is None:
            if flow:
                raise ConfigError("the flow level needs a network.")
            machine_params = _create_options(MachineParams, parameters, "needs a network")
            if machine_params.group_size is None and machine_params.uplinks:
                raise ConfigError("uplinks is a count per machine, so it requires group_size.")
            self._machine_params: MachineParams = machine_params
            return
        if isinstance(network, Topology):
            options = _create_options(TopologyOptions, parameters, "follows from the topology")
        elif is_platform(network):
            options = _create_options(GraphOptions, parameters, "follows from the network")
            reject_graph_options(parameters, [*params.get_fields(TopologyOptions), "hosts", "buffer_size", "seed"])
            packet_bits = options.packet_size or _PACKET_BITS
            network, network_interface, self._idle_node_count = create_platform_components(
                network, options, packet_bits, True
            )
        else:
            options = _create_options(GraphOptions, {"keep_largest": False} | parameters, "follows from the network")
            network, network_interface = self._build_from_graph(network, options, parameters)
        packet_attributes = {"packet_size": f"{options.packet_size}b"} if options.packet_size else {}
        self._testbed = Testbed(network, network_interface, options, packet_attributes)
        self._topology = network

    def _get_model(self, members: Sequence[int]) -> CostEstimator:
        if members not in self._models:
            if self._testbed is None:
                self._models[members] = AlphaBetaModel(self._machine_params.restrict_to_ranks(members))
            else:
                self._models[members] = self._testbed.create_cost_model(members, self._is_flow_level)
        return self._models[members]

    def _build_from_graph(self, graph: Any, options: Any, parameters: dict[str, Any]) -> tuple[Any, Any]:
        reject_hosts_option(options)
        imported_network = networks.load_network(graph, options)
        if any(len(imported_network.adjacency[host]) > 1 for host in find_hosts(imported_network)):
            attributes = {
                name: value for name, value in parameters.items() if name not in params.get_fields(HostParams)
            }
            cluster = topoCluster(graph=graph, **attributes)
            self.notes += cluster._get_cluster().network.notes
            return cluster, None
        hardware_factory = HardwareFactory(imported_network, options)
        self.notes += imported_network.notes + hardware_factory.list_assumptions()
        packet_bits = options.packet_size or _PACKET_BITS
        topology = hardware_factory.create_topology(hardware_factory.create_router(packet_bits))
        return topology, configure_routing(topology, options, hardware_factory.create_link_control(packet_bits))

    def rank(
        self,
        operation: str,
        size: Any = None,
        ranks: int | Iterable[int] | None = None,
        algorithms: Iterable[str] | str = (),
        simulate: int = 0,
        library: CollectiveLibrary | None = None,
        **options: Any,
    ) -> Ranking:
        """Estimate `algorithms` (default: all feasible ones), and simulate the `simulate` fastest.

        `size` is the size of the whole vector. `ranks` lists endpoints, or counts the first ones (default: all).
        With a `library`, such as Nccl(), the ranking has only the library's plan, or its plan for each of `algorithms`.
        `options` are algorithm options such as `segments` or `servers`; the model optimizes the unspecified ones.
        """
        if params.integer(0)(simulate) and self._testbed is None:
            raise ConfigError("only a network can be simulated. Give a graph instead of alpha and beta.")
        algorithms = params.several(str)(algorithms)
        members = self._resolve_members(ranks, algorithms, options)
        if library is not None:
            return self._rank_plans(library, operation, size, members, algorithms, int(simulate), options)
        cost_ranking, schedules = self._estimate_times(operation, size, members, algorithms, options)
        for index, (cost, schedule) in enumerate(zip(cost_ranking, schedules, strict=True)):
            cost_terms = self._get_model(members).estimate_terms(schedule, cost_ranking.size_bytes)
            cost.alpha_s, cost.beta_s, cost.gamma_s, cost.hidden_s = cost_terms
            if self._testbed is not None and index < int(simulate):
                cost.simulated_s = self._testbed.simulate_schedule(schedule, cost_ranking.size_bytes, members)
        return cost_ranking

    def _rank_plans(
        self,
        library: CollectiveLibrary,
        operation: str,
        size: Any,
        members: Sequence[int],
        algorithms: Iterable[str] | str,
        simulated_count: int,
        options: dict[str, Any],
    ) -> Ranking:
        if self._testbed is None:
            raise ConfigError("a collective library needs a network. Give a cluster's graph instead of alpha and beta.")
        root = None if options.get("root") is None else members[params.integer(0, len(members) - 1)(options["root"])]
        costs_and_calls = []
        for algorithm in params.several(str)(algorithms) or [AUTO]:
            call = CollectiveCall.parse(
                self._testbed.node_count, operation, size, algorithm, members, options | {"root": root}
            )
            schedule, plan_size, delay = library.plan_collective(call, self._testbed.routes)
            terms = self._testbed.create_cost_model(members, True).estimate_terms(schedule, plan_size)
            terms = terms._replace(alpha=terms.alpha + delay / 1e12)
            costs_and_calls.append(
                (Cost(schedule.algorithm, schedule.options, terms.total, *terms, schedule.rounds), call)
            )
        costs_and_calls.sort(key=lambda pair: pair[0].time_s)
        self._testbed.check_static_until(costs_and_calls[-1][0].time_s)
        for cost, call in costs_and_calls[:simulated_count]:
            cost.simulated_s = self._testbed.simulate_call(call, library)
        return Ranking(call.operation, len(members), call.size, [cost for cost, _ in costs_and_calls])

    def _estimate_times(
        self,
        operation: str,
        size: Any,
        members: Sequence[int],
        algorithms: Iterable[str] | str,
        options: dict[str, Any],
    ) -> tuple[Ranking, list[Schedule]]:
        """Return a ranking with total times only, and the schedule of each entry."""
        operation = algorithm_registry.resolve_operation(operation)
        size = parse_vector_size(operation, size)
        requested_names = params.several(str)(algorithms)
        algorithm_names = list(
            dict.fromkeys(algorithm_registry.resolve_algorithm(operation, name) for name in requested_names)
        )
        server_count = _count_servers(algorithm_names, options)
        options = options | {"servers": server_count} if server_count else options
        rank_count = len(members) - server_count
        explicit_options = algorithm_registry.convert_options(
            operation, algorithm_names or ALGORITHMS[operation], rank_count, options
        )
        estimates = ranking.rank_algorithms(
            self._get_model(members), operation, rank_count, size, explicit_options, algorithm_names
        )
        if self._testbed is not None:
            self._testbed.check_static_until(estimates[-1].time)
        costs = [
            Cost(schedule.algorithm, schedule.options, time, 0, 0, 0, 0, schedule.rounds)
            for time, schedule in estimates
        ]
        return Ranking(operation, rank_count, size, costs), [estimate.schedule for estimate in estimates]

    def price(
        self, operation: str, algorithm: str, size: Any = None, ranks: int | Iterable[int] | None = None, **options: Any
    ) -> Cost:
        """Return the cost of one algorithm."""
        return self.rank(operation, size, ranks, [algorithm], **options).best

    def _resolve_members(
        self, ranks: Any, algorithms: Iterable[str] | str, options: Mapping[str, Any]
    ) -> Sequence[int]:
        """Return the endpoints of the collective, with any parameter servers last."""
        server_count = _count_servers(params.several(str)(algorithms), options)
        if isinstance(ranks, str) or not isinstance(ranks, Iterable):
            return range(self._resolve_rank_count(ranks, server_count) + server_count)
        members = parse_members(
            algorithm_registry.MAX_RANKS if self._testbed is None else self._testbed.node_count, ranks
        )
        self._resolve_rank_count(len(members) - server_count, server_count)
        return members

    def _resolve_rank_count(self, rank_count: Any, server_count: int) -> int:
        if self._testbed is not None:
            available_count = self._testbed.node_count - server_count
            rank_count = max(available_count - self._idle_node_count, 1) if rank_count is None else rank_count
            if algorithm_registry.parse_rank_count(rank_count) > available_count:
                job_text = f"{rank_count} rank(s)" + (f" and {server_count:,} server(s)" if server_count else "")
                raise ConfigError(f"the network has {self._testbed.node_count:,} endpoints, too few for {job_text}.")
        if rank_count is None:
            raise ConfigError("give the number of ranks, or a network.")
        if algorithm_registry.parse_rank_count(rank_count) > MAX_RANKS:
            raise ConfigError(f"{rank_count} ranks are past the cost model's limit of {MAX_RANKS:,}.")
        return algorithm_registry.parse_rank_count(rank_count)

    def plot(
        self,
        operation: str,
        size: Any = None,
        ranks: int | Iterable[int] | None = None,
        algorithms: Iterable[str] | str = (),
        path: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> Figure:
        """Plot cost against size for `ranks` ranks, and against rank count for `size`. Save the figure to `path`."""
        from merlinpy.tools.cost.plot import create_figure

        image_format = None if path is None else get_image_format(path)
        algorithms = params.several(str)(algorithms)
        members = self._resolve_members(ranks, algorithms, options)
        requested_ranking = self._estimate_times(operation, size, members, algorithms, options)[0]
        size_bytes, ranks = requested_ranking.size_bytes, requested_ranking.ranks
        vector_sizes = sorted({size_bytes, *(10**exponent for exponent in range(2, 10))}) if size_bytes else []
        size_rankings = [
            self._estimate_times(operation, vector_size, members, algorithms, options)[0]
            for vector_size in vector_sizes
        ]
        rank_count_rankings = [requested_ranking]
        for rank_count in (1 << exponent for exponent in reversed(range(1, (ranks - 1).bit_length()))):
            with suppress(ConfigError):  # the explicit options are invalid for this rank count
                rank_count_rankings.insert(
                    0,
                    self._estimate_times(
                        operation, size, members[: rank_count + len(members) - ranks], algorithms, options
                    )[0],
                )
        figure = create_figure(size_rankings, rank_count_rankings)
        if path is not None:
            with write_atomically(path) as output_file:
                figure.savefig(output_file.buffer, format=image_format, dpi=150)
        return figure


def _count_servers(algorithms: Iterable[str], options: Mapping[str, Any]) -> int:
    """Return the number of parameter servers, which is 1 if that algorithm is named without the option."""
    if options.get("servers") is not None:
        return params.integer(0)(options["servers"])
    return int(any(algorithm_registry.find_name(name, ["parameter_server"]) for name in algorithms))


def _create_options(params_class: type, values: Mapping[str, Any], refusal_reason: str) -> Any:
    inapplicable_names = {*params.get_fields(MachineParams), *params.get_fields(GraphOptions)}
    inapplicable_names -= params.get_fields(params_class).keys()
    for name, value in values.items():
        if name in inapplicable_names and value is not None:
            raise ConfigError(f"{name} {refusal_reason}. Leave it out.")
    return params.parse_params(params_class, values)
