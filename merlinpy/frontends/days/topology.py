"""The topology of a Days config, with Days' ids for its nodes, hosts and ports."""

import itertools
from functools import cached_property

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.frontends.days import keys
from merlinpy.frontends.days.version2_keys import SpectrumX
from merlinpy.network.graphs import network
from merlinpy.network.graphs.fat_tree import list_fattree_links
from merlinpy.network.graphs.graphml import Attributes, Edge, GraphFile
from merlinpy.network.graphs.limits import check_size

type Edges = list[tuple[int, int]]


class DaysTopology:
    """`switch_by_host` maps each host to its switch, in the config's host order."""

    def __init__(self, nodes: list[Attributes], edges: Edges, switch_by_host: dict[int, int]) -> None:
        self.nodes = nodes
        self.switch_by_host = switch_by_host
        self.hosts = list(switch_by_host)
        unique_edges: dict[tuple[int, int], tuple[int, int]] = {}
        for tail, head in edges:
            unique_edges.setdefault((tail, head) if tail < head else (head, tail), (tail, head))
        self.edges = [(tail, head) for tail, head in unique_edges.values() if tail != head]
        self.edge_attributes: dict[tuple[int, int], Attributes] = {}  # `link_bw` and `latency`, where edges differ
        self.leaf_count = len(set(switch_by_host.values()))
        # Endpoints are numbered switch by switch.
        sorted_hosts = sorted(switch_by_host, key=switch_by_host.__getitem__)
        self.endpoint_by_host = {host: endpoint for endpoint, host in enumerate(sorted_hosts)}

    @cached_property
    def neighbours(self) -> list[list[int]]:
        """Each node's neighbours in Days' order: outgoing edges, then incoming edges, each in reverse config order."""
        rows: list[list[int]] = [[] for _ in self.nodes]
        for tail, head in reversed(self.edges):
            rows[tail].append(head)
        for tail, head in reversed(self.edges):
            rows[head].append(tail)
        return rows

    def create_network(self) -> network.Network:
        nodes = [{**node, "endpoints": 0} for node in self.nodes]
        for switch in self.switch_by_host.values():
            nodes[switch]["endpoints"] += 1
        graph_file = GraphFile(
            list(map(str, range(len(nodes)))),
            nodes,
            [Edge(*edge, False, self.edge_attributes.get(edge, {})) for edge in self.edges],
        )
        return network.build_network(graph_file, network.parse_import_options(), must_be_connected=False)


def create_topology(config: keys.Config, notes: list[str]) -> DaysTopology:
    topology, link = _create_graph(config, notes), config.link or keys.Link()
    if link.edge_attributes:
        if config.topology or len(link.edge_attributes) != len(config.edges or ()):
            raise ConfigError("link: edge_attributes needs one entry for each of `edges`, and no [topology].")
        for (tail, head), row in zip(config.edges or (), link.edge_attributes, strict=True):
            rate = {"link_bw": f"{row.rate_bps}b/s"} if row.rate_bps else {}
            topology.edge_attributes[tail, head] = {"latency": f"{row.propagation_ns}ps", **rate}
    if tiers := link.propagation_tiers:
        if not (config.topology and config.topology.category == "FatTree") or link.propagation_ns is not None:
            raise ConfigError("link: propagation_tiers needs a FatTree topology, and excludes propagation_ns.")
        for tail, head in topology.edges:
            is_core_link = max(topology.nodes[tail]["level"], topology.nodes[head]["level"]) == 2
            delay = tiers.aggregation_to_core_ns if is_core_link else tiers.edge_to_aggregation_ns
            topology.edge_attributes[tail, head] = {"latency": f"{delay}ps"}
    return topology


def get_rail_fabric(config: keys.Config) -> SpectrumX | None:
    return config.topology.spectrum_x if config.topology and config.topology.category == "SpectrumX" else None


def _create_graph(config: keys.Config, notes: list[str]) -> DaysTopology:
    if config.topology is None:
        return _create_custom(config.edges, config.hosts)
    if config.edges is not None or config.hosts is not None:
        notes.append("edges and hosts are not used, because there is a [topology].")
    name, table = {
        "FatTree": ("fat_tree", config.topology.fat_tree),
        "Torus": ("torus", config.topology.torus),
        "Dragonfly": ("dragonfly", config.topology.dragonfly),
        "SpectrumX": ("spectrum_x", config.topology.spectrum_x),
    }[config.topology.category]
    with prefix_errors(f"topology: {name}"):
        match table:
            case keys.FatTree() as tree:
                return _create_fat_tree(tree.k, tree.hosts_per_edge)
            case SpectrumX() as fabric:
                return _create_rail_fabric(fabric)
            case keys.Torus() as torus:
                return _create_torus(torus.dim, torus.n)
            case keys.Dragonfly() as dragonfly:
                return _create_dragonfly(
                    dragonfly.routers_per_group, dragonfly.global_ports_per_router, dragonfly.hosts_per_router
                )
    raise ConfigError(f"topology: the category {config.topology.category} needs the table [topology.{name}].")


def _create_custom(edges: list[list[int]] | None, hosts: list[int] | None) -> DaysTopology:
    if not edges or not hosts:
        raise ConfigError(f"{'hosts' if edges else 'edges'} must be a list that is not empty, or add a [topology].")
    node_count = max(map(max, edges)) + 1
    if max(hosts) >= node_count:
        raise ConfigError(f"hosts: there is no node {max(hosts)}. The edges join nodes 0 to {node_count - 1}.")
    return DaysTopology([{}] * node_count, [(tail, head) for tail, head in edges], {host: host for host in hosts})


def _assign_hosts(leaf_count: int, hosts_per_leaf: int) -> dict[int, int]:
    if leaf_count * hosts_per_leaf > network.MAX_ENDPOINTS:
        raise ConfigError(f"it would have more hosts than the limit of {network.MAX_ENDPOINTS:,}.")
    return {host: host % leaf_count for host in range(leaf_count * hosts_per_leaf)}


def _create_fat_tree(k: int, hosts_per_edge: int) -> DaysTopology:
    half_radix, level_size = k // 2, k * k // 2
    if k % 2:
        raise ConfigError(f"k: {k} is odd. Use an even number.")
    if hosts_per_edge > half_radix:
        raise ConfigError(f"hosts_per_edge: {hosts_per_edge} is more than k/2.")
    links = list_fattree_links(k, 3)
    # Days numbers core switches by aggregation switch, whereas the generator numbers them by uplink port.
    node_ids = [
        *range(2 * level_size),
        *(
            2 * level_size + core_index % half_radix * half_radix + core_index // half_radix
            for core_index in range(half_radix * half_radix)
        ),
    ]
    nodes: list[Attributes] = [{"level": node // level_size} for node in range(len(node_ids))]
    return DaysTopology(
        nodes, [(tail, node_ids[head]) for tail, head in links], _assign_hosts(level_size, hosts_per_edge)
    )


def _create_rail_fabric(fabric: SpectrumX) -> DaysTopology:
    rail_count, segment_size = fabric.gpus_per_server, fabric.gpus_per_server * fabric.nics_per_asw
    if fabric.gpus % (segment_size if fabric.gpus > segment_size else rail_count):
        raise ConfigError(
            f"gpus must fill servers of {rail_count} and, if there are several, segments of {segment_size}."
        )
    leaf_count = -(-fabric.gpus // segment_size) * rail_count
    check_size(leaf_count + fabric.psws, leaf_count * fabric.psws)
    edges = list(itertools.product(range(leaf_count), range(leaf_count, leaf_count + fabric.psws)))
    leaf_by_gpu = {gpu: gpu // segment_size * rail_count + gpu % rail_count for gpu in range(fabric.gpus)}
    topology = DaysTopology([{"level": 0}] * leaf_count + [{"level": 1}] * fabric.psws, edges, leaf_by_gpu)
    topology.edge_attributes = {edge: {"link_bw": f"{fabric.uplink_rate_bps}b/s"} for edge in edges}
    return topology


def _create_torus(dim: int, n: int) -> DaysTopology:
    node_count = n**dim
    check_size(node_count, node_count * dim)
    edges = []
    for coordinates in itertools.product(range(n), repeat=dim):
        node = sum(coordinate * n**axis for axis, coordinate in enumerate(coordinates))
        edges += [
            (node, node + ((coordinate + 1) % n - coordinate) * n**axis) for axis, coordinate in enumerate(coordinates)
        ]
    return DaysTopology([{}] * node_count, edges, _assign_hosts(node_count, 1))


def _create_dragonfly(group_size: int, global_port_count: int, hosts_per_router: int) -> DaysTopology:
    group_count = group_size * global_port_count + 1
    check_size(group_size * group_count, group_size * group_count * (group_size - 1 + global_port_count) // 2)
    edges = [
        pair
        for group in range(group_count)
        for pair in itertools.combinations(range(group * group_size, (group + 1) * group_size), 2)
    ]
    edges += [
        (
            group * group_size + port // global_port_count,
            (group + port + 1) * group_size + (group_count - 2 - port) // global_port_count,
        )
        for group in range(group_count)
        for port in range(group_count - 1 - group)
    ]
    nodes: list[Attributes] = [{"group": node // group_size} for node in range(group_size * group_count)]
    return DaysTopology(nodes, edges, _assign_hosts(group_size * group_count, hosts_per_router))
