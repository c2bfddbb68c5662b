"""The network files of ASTRA-sim's analytical back end: a ring, a switch or a full mesh in each dimension."""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import yaml

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name
from merlinpy.engine.io.input import read_text
from merlinpy.engine.params import integer, number, one_of, positive, several
from merlinpy.network.graphs.graphml import MAX_NODES, Attributes, Edge, GraphFile
from merlinpy.network.graphs.limits import check_size
from merlinpy.network.graphs.link_attributes import ROUTER_LATENCY

_MAX_BYTES = 1 << 16
_HOST_LINK_LATENCY = 10_000  # ps
_COLUMNS = {
    "topology": one_of("Ring", "Switch", "FullyConnected"),
    "npus_count": integer(1, MAX_NODES),
    "bandwidth": lambda value: units.bits_per_second(f"{positive(number)(value):.15g}GiB/s"),  # not GB/s
    "latency": lambda value: units.picoseconds(f"{number(value):.15g}ns"),
}


class _Dimension(NamedTuple):
    topology: str
    length: int
    bandwidth: Fraction
    latency: int


class DimensionOrderPaths(Mapping[int, Any]):
    """A path table whose paths correct one coordinate at a time, from the first. Its rows are computed on demand."""

    def __init__(self, dimensions: list[_Dimension]) -> None:
        self._dimensions = dimensions
        self.shape = tuple(dimension.length for dimension in dimensions)
        self._npu_count = self.node_count = math.prod(self.shape)
        self._first_switches = []
        for dimension in dimensions:
            self._first_switches.append(self.node_count)
            self.node_count += (
                self._npu_count // dimension.length * (dimension.topology == "Switch" and dimension.length > 1)
            )

    def get_switch(self, npu: int, axis: int) -> int:
        stride = math.prod(self.shape[:axis])
        return self._first_switches[axis] + npu // (stride * self.shape[axis]) * stride + npu % stride

    def find_hops(self, source: int, target: int) -> list[int]:
        """Return the nodes after `source` on the path between two NPUs. A ring takes the shorter direction."""
        hops, stride = [], 1
        for axis, (topology, length, _, _) in enumerate(self._dimensions):
            coordinate = source // stride % length
            distance = (target // stride - coordinate) % length
            if topology == "Ring":
                offsets = range(1, distance + 1) if 2 * distance <= length else range(-1, distance - length - 1, -1)
            else:
                offsets = range(distance, distance + bool(distance))
                hops += [self.get_switch(source, axis)] * (topology == "Switch" and distance > 0)
            hops += [source + ((coordinate + offset) % length - coordinate) * stride for offset in offsets]
            source, stride = hops[-1] if hops else source, stride * length
        return hops

    def __getitem__(self, source: int) -> Any:
        return {target: [(1, self.find_hops(source, target))] for target in self if target != source}

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._npu_count))

    def __len__(self) -> int:
        return self._npu_count


def _read_dimensions(path: str) -> list[_Dimension]:
    try:
        document = yaml.load(read_text(path, _MAX_BYTES).expandtabs(), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(document, dict):
        raise ConfigError(f"{path} must have ASTRA-sim's keys {', '.join(_COLUMNS)}.")
    for key in sorted(document.keys() - _COLUMNS.keys()):
        raise ConfigError(f"{path}: ASTRA-sim's network files have no key {key!r}. {suggest_name(key, _COLUMNS)}")
    columns: list[Any] = []
    for key, convert in _COLUMNS.items():
        with prefix_errors(f"{path}: {key}"):
            values = document.get(key) or []
            if not all(isinstance(value, str) for value in values):
                raise ConfigError("expected a list of plain values.")
            columns.append(several(convert)(values))
            if not 0 < len(columns[-1]) == len(columns[0]):
                raise ConfigError("it needs one entry for each dimension.")
    return list(map(_Dimension, *columns, strict=True))


def read_astra_network(path: str) -> GraphFile:
    """Node n is NPU n. Its links send independently. Latencies exclude the time that routers and host links add."""
    dimensions = _read_dimensions(path)
    paths = DimensionOrderPaths(dimensions)
    npu_count = len(paths)
    degrees = [dimension.length / 2 if dimension.topology == "FullyConnected" else 1 for dimension in dimensions]
    with prefix_errors(path):
        check_size(paths.node_count, npu_count * math.ceil(sum(degrees)))
    npu = {"endpoints": 1, "multi_port": True, "host_link_latency": f"{_HOST_LINK_LATENCY}ps"}
    nodes: list[Attributes] = [dict(npu) for _ in range(npu_count)]
    nodes += [{"endpoints": 0} for _ in range(npu_count, paths.node_count)]
    edges = []
    for axis, (topology, length, bandwidth, latency) in enumerate(dimensions):
        stride, hop_count = math.prod(paths.shape[:axis]), 2 if topology == "Switch" else 1
        added_latency = ROUTER_LATENCY + (ROUTER_LATENCY + 2 * _HOST_LINK_LATENCY) // hop_count
        link = {"link_bw": units.format_exact_rate(bandwidth), "latency": f"{max(latency - added_latency, 0)}ps"}
        for node in range(npu_count if length > 1 else 0):
            coordinate = node // stride % length
            if topology == "Switch":
                peers = [paths.get_switch(node, axis)]
                nodes[peers[0]]["scale_up"] = axis == 0 and len(dimensions) > 1
            elif topology == "Ring" and length > 2:
                peers = [node + ((coordinate + 1) % length - coordinate) * stride]
            else:
                peers = list(range(node + stride, node + (length - coordinate) * stride, stride))
            edges += [Edge(node, peer, False, link) for peer in peers]
    ids = [f"npu{node}" for node in range(npu_count)] + [f"switch{index}" for index in range(len(nodes) - npu_count)]
    return GraphFile(ids, nodes, edges, paths=paths)
