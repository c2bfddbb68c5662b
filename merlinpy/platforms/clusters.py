"""Zones that a <cluster> generates. Their links are made when a route first needs them, under SimGrid's names."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from merlinpy.errors import ConfigError
from merlinpy.flows.resource import Link
from merlinpy.platforms.places import Leg, Place, Zone

type Pair = tuple[Link, Link]  # up and down; the same link twice unless the cable is split


class OnDemand[K: Hashable, V](dict[K, V]):
    """Makes each value when its key is first looked up."""

    def __init__(self, make: Callable[[K], V]) -> None:
        self._make = make

    def __missing__(self, key: K) -> V:
        value = self[key] = self._make(key)
        return value


class Wiring(NamedTuple):
    """What all kinds of cluster take from the element. A bandwidth of 0 means that there is no such link."""

    radicals: Sequence[int]
    bandwidth: float
    latency: float
    split: bool
    limiter_bandwidth: float
    loopback_bandwidth: float
    loopback_latency: float


class Cluster(Zone):
    """Its first `size` members are its hosts. Nodes are numbered: hosts by position, then any switches."""

    size = 0
    switches = 0
    cable_count = 0

    def __init__(self, name: str, line: int, kind: str, wiring: Wiring) -> None:
        super().__init__(name, line, kind)
        self.wiring = wiring
        self._loopbacks = OnDemand(self._loopback)
        self._limiters: Mapping[int, tuple[Link, ...]]  # by node: one, or none
        self._limiters = OnDemand(self._limiter) if wiring.limiter_bandwidth else defaultdict(tuple)
        self._cables = OnDemand(self._cable)

    def _describe(self, cable: int) -> tuple[str, int, int, int]:
        """A cable's name, the nodes that it goes up from and up to, and its bandwidth as a multiple of `bw`."""
        raise NotImplementedError

    def _links(self, src: int, dst: int) -> list[Link]:
        raise NotImplementedError

    def _label(self, node: int) -> int:
        """A node's number in the names of links. Switches count down from twice the number of hosts."""
        return node if node < self.size else 3 * self.size - 1 - node

    def _cable(self, cable: int) -> Pair:
        name, _, _, width = self._describe(cable)
        bandwidth, latency = self.wiring.bandwidth * width, self.wiring.latency
        if self.wiring.split:
            return Link(name + "_UP", bandwidth, latency), Link(name + "_DOWN", bandwidth, latency)
        link = Link(name, bandwidth, latency)
        return link, link

    def _loopback(self, position: int) -> Link:
        name = f"{self.name}_link_{self.wiring.radicals[position]}_loopback"
        return Link(name, self.wiring.loopback_bandwidth, self.wiring.loopback_latency, shared=False)

    def _limiter(self, node: int) -> tuple[Link, ...]:
        return (Link(f"{self.name}_link_{self._label(node)}_limiter", self.wiring.limiter_bandwidth),)

    def legs(self, src: Place, dst: Place) -> Sequence[Leg]:
        if src is dst and self.wiring.loopback_bandwidth and src.position < self.size:
            return (Leg(src, (self._loopbacks[src.position],), dst),)
        return (Leg(src, self._links(src.position, dst.position), dst),)

    def generated_links(self) -> Iterator[Link]:
        for cable in range(self.cable_count):
            yield from dict.fromkeys(self._cables[cable])
        if self.wiring.loopback_bandwidth:
            yield from (self._loopbacks[position] for position in range(self.size))
        if self.wiring.limiter_bandwidth:
            yield from (self._limiters[node][0] for node in range(self.size + self.switches))

    def cables(self) -> Iterator[tuple[Place | str, Place | str, Link, Link]]:
        """The two ends of each, and its links up and down. A switch is given by a name."""
        for cable in range(self.cable_count):
            _, low, high, _ = self._describe(cable)
            yield self._node(low), self._node(high), *self._cables[cable]

    def _node(self, node: int) -> Place | str:
        return self.members[node] if node < len(self.members) else f"{self.name}_switch_{node - self.size}"


class FlatCluster(Cluster):
    """Every host has a cable to the middle, which is a backbone or an ideal crossbar. The router sits there too."""

    def __init__(self, name: str, line: int, wiring: Wiring, backbone: Link | None) -> None:
        super().__init__(name, line, "FLAT", wiring)
        self.size = self.cable_count = len(wiring.radicals)
        self.backbone = backbone
        self._middle = [backbone] if backbone else []

    def _label(self, node: int) -> int:
        return self.wiring.radicals[node]

    def _describe(self, cable: int) -> tuple[str, int, int, int]:
        return f"{self.name}_link_{self.wiring.radicals[cable]}", cable, self.size, 1

    def _links(self, src: int, dst: int) -> list[Link]:
        up = [*self._limiters[src], self._cables[src][0]] if src < self.size else []
        down = [self._cables[dst][1], *self._limiters[dst]] if dst < self.size else []
        links = up + self._middle + down
        return links if src != dst else list(dict.fromkeys(links if up else ()))

    def generated_links(self) -> Iterator[Link]:
        yield from self._middle
        yield from super().generated_links()


class TorusCluster(Cluster):
    """Hosts forward packets themselves. Each has a cable up to its next neighbour in every dimension."""

    def __init__(self, name: str, line: int, wiring: Wiring, parameters: str) -> None:
        super().__init__(name, line, "TORUS", wiring)
        (self.lengths,) = parse_shape(parameters, "the length of each dimension, as in '4,4,2'", lambda _: [None])
        if self.lengths.count(1) > 1:
            raise ConfigError("at most one dimension can have the length 1.")
        self._strides = [math.prod(self.lengths[:axis]) for axis in range(len(self.lengths))]
        self.size = math.prod(self.lengths)
        self.cable_count = self.size * len(self.lengths)

    def _neighbour(self, node: int, axis: int, step: int) -> int:
        stride, length = self._strides[axis], self.lengths[axis]
        at = node // stride % length
        return node + ((at + step) % length - at) * stride

    def _describe(self, cable: int) -> tuple[str, int, int, int]:
        node, axis = divmod(cable, len(self.lengths))
        other = self._neighbour(node, axis, 1)
        return f"{self.name}_link_from_{node}_to_{other}", node, other, 1

    def _links(self, src: int, dst: int) -> list[Link]:
        links: list[Link] = []
        node, axes = src, len(self.lengths)
        for axis, (stride, length) in enumerate(zip(self._strides, self.lengths, strict=True)):
            at = node // stride % length
            ahead = (dst // stride - at) % length
            forwards = 2 * ahead < length or (2 * ahead == length and 2 * at != length)
            for _ in range(ahead if forwards else length - ahead):
                links += self._limiters[node]
                after = self._neighbour(node, axis, 1 if forwards else -1)
                links.append(self._cables[node * axes + axis][0] if forwards else self._cables[after * axes + axis][1])
                node = after
        links += self._limiters[dst]
        return links


def parse_shape(text: str, form: str, lengths: Callable[[int], Sequence[int | None]]) -> list[list[int]]:
    """Lists of positive numbers between semicolons. `lengths` says how long each must be, given the first number."""
    try:
        rows = [[int(word) for word in row.split(",")] for row in text[:1000].split(";")]
    except ValueError:
        rows = [[0]]
    wanted = lengths(rows[0][0])
    if (
        len(text) > 1000
        or len(rows) != len(wanted)
        or any(min(row) < 1 or length not in (None, len(row)) for row, length in zip(rows, wanted, strict=True))
    ):
        raise ConfigError(f"{text!r} must give {form}.")
    return rows
