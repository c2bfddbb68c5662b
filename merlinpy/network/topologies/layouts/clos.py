"""The layout of a folded Clos network: a fat tree whose links may be bundles."""

from collections.abc import Iterator
from fractions import Fraction

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import declare, one_of, param, several
from merlinpy.engine.units import bits, bits_per_second, picoseconds
from merlinpy.network.routing.params import fold_seed
from merlinpy.network.topologies.layouts.base import Layout, PortLink
from merlinpy.network.topologies.layouts.fat_tree import FatTreeLayout, parse_levels
from merlinpy.network.topologies.params import RegularParams, parse_count

CLOS_ALGORITHMS = ("ecmp", "adaptive", "round_robin")


class ClosLayout(FatTreeLayout):
    """The inherited port counts are those of distinct neighbours. The links of a bundle have adjacent ports."""

    def __init__(self, levels: tuple[tuple[int, int], ...], bundles: tuple[int, ...]) -> None:
        self.bundle_sizes = (1, *bundles, 0)  # of the links below each level
        super().__init__(levels)
        max_radix = max(map(self.get_radix, self._first_routers[:-1]))
        Layout(self.router_count, max_radix, 0)  # checks the limits

    def count_down_ports(self, level: int) -> int:
        return self.down_port_counts[level] * self.bundle_sizes[level]

    def get_radix(self, router: int) -> int:
        level = self.get_location(router)[0]
        return self.count_down_ports(level) + self.up_port_counts[level] * self.bundle_sizes[level + 1]

    def iterate_links(self, router: int) -> Iterator[PortLink]:
        level = self.get_location(router)[0]
        for port, peer, peer_port in super().iterate_links(router):
            lower_level = level - 1 if peer < router else level
            down_port, up_port = (port, peer_port) if peer < router else (peer_port, port)
            bundle_size = self.bundle_sizes[lower_level + 1]
            down_port *= bundle_size
            up_port = self.count_down_ports(lower_level) + (up_port - self.down_port_counts[lower_level]) * bundle_size
            for index in range(bundle_size):
                if peer < router:
                    yield down_port + index, peer, up_port + index
                else:
                    yield up_port + index, peer, down_port + index


@declare
class ClosParams(RegularParams):
    shape: tuple[tuple[int, int], ...] = param(
        parse_levels, "Neighbours below and above the switches of each level, such as '4,4:4,4:8'."
    )
    bundles: tuple[int, ...] | None = param(
        several(parse_count), "Parallel links between each level and the next. Default: 1.", None
    )
    level_link_bw: tuple[Fraction, ...] | None = param(
        several(bits_per_second), "Bandwidth between each level and the next. Default: the router's link_bw.", None
    )
    level_latency: tuple[int, ...] | None = param(
        several(picoseconds), "Latency between each level and the next. Default: link_latency.", None
    )
    routing_alg: str = param(
        one_of(*CLOS_ALGORITHMS),
        "ecmp hashes the addresses and the entropy. adaptive takes the shortest queue, and round_robin each in turn.",
        "ecmp",
    )
    adaptive_thresholds: tuple[int, ...] | None = param(
        several(bits), "Queues that reach the same number of these lengths count as equally long.", None
    )
    min_spray_size: int = param(bits, "Smaller packets are hashed under every routing_alg.", "0B")
    routing_seed: int = param(fold_seed, "The seed of the hash and of random choices.", 0)

    def get_layout(self) -> Layout:
        stage_count = len(self.shape) - 1
        for name in ("bundles", "level_link_bw", "level_latency"):
            if (values := getattr(self, name)) is not None and len(values) != stage_count:
                raise ConfigError(f"{name} has {len(values)} value(s). This shape needs {stage_count}.")
        return ClosLayout.get_instance(self.shape, self.bundles or (1,) * stage_count)
