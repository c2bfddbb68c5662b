"""The grid layouts: mesh, torus and HyperX."""

import itertools
import math
import operator
from collections.abc import Iterable, Iterator
from typing import ClassVar

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import declare, param
from merlinpy.network.topologies.layouts.base import Layout, PortLink, get_index_excluding
from merlinpy.network.topologies.params import (
    MAX_DIMENSIONS,
    RegularParams,
    declare_algorithm,
    parse_count,
    split_integers,
)

HYPERX_ALGORITHMS = ("DOR", "DOR-ND", "MIN-A", "valiant", "DOAL", "VDAL")


class GridLayout(Layout):
    """The first coordinate varies fastest. Ports are ordered by dimension, followed by the host ports."""

    def __init__(self, sizes: tuple[int, ...], widths: tuple[int, ...] | None, hosts_per_router: int) -> None:
        self.sizes = sizes
        self.widths = widths or (1,) * len(sizes)
        if len(self.widths) != len(sizes):
            raise ConfigError(
                f"shape has {len(sizes)} dimension(s) and width has {len(self.widths)}. Give a width for each, "
                f"such as {'x'.join('1' * len(sizes))!r}."
            )
        port_counts = [
            self._count_bundles(dimension_size) * width
            for dimension_size, width in zip(sizes, self.widths, strict=True)
        ]
        self.first_ports = (0, *itertools.accumulate(port_counts))  # by dimension, followed by the first host port
        super().__init__(math.prod(sizes), sum(port_counts) + hosts_per_router, hosts_per_router, sum(port_counts))
        self.strides = tuple(itertools.accumulate(sizes[:-1], operator.mul, initial=1))

    def _count_bundles(self, dimension_size: int) -> int:
        """Return the number of port bundles (sets of parallel links) in a dimension of `dimension_size` routers."""
        raise NotImplementedError

    def _iterate_bundles(self, coordinate: int, dimension_size: int) -> Iterator[tuple[int, int, int]]:
        """Yield (bundle, peer coordinate, peer bundle) for each connected bundle of a dimension."""
        raise NotImplementedError

    def iterate_links(self, router: int) -> Iterator[PortLink]:
        for dimension, coordinate in enumerate(self.get_location(router)):
            first_port, width = self.first_ports[dimension], self.widths[dimension]
            for bundle, peer_coordinate, peer_bundle in self._iterate_bundles(coordinate, self.sizes[dimension]):
                peer = router + (peer_coordinate - coordinate) * self.strides[dimension]
                for port in range(first_port, first_port + width):
                    yield port + bundle * width, peer, port + peer_bundle * width

    def get_location(self, router: int) -> tuple[int, ...]:
        return tuple(
            router // stride % dimension_size for stride, dimension_size in zip(self.strides, self.sizes, strict=True)
        )

    def get_position(self, router: int) -> dict[str, int]:
        return dict(zip("xy", self.get_location(router), strict=True)) if len(self.sizes) == 2 else {}

    def format_name(self, location: Iterable[int]) -> str:
        return "rtr_" + "x".join(map(str, location))


class MeshLayout(GridLayout):
    """Each dimension has a bundle in the positive direction, followed by one in the negative direction."""

    HAS_WRAPAROUND: ClassVar[bool] = False

    def _count_bundles(self, dimension_size: int) -> int:
        return 2

    def _iterate_bundles(self, coordinate: int, dimension_size: int) -> Iterator[tuple[int, int, int]]:
        for bundle, peer in enumerate((coordinate + 1, coordinate - 1)):
            if self.HAS_WRAPAROUND or 0 <= peer < dimension_size:
                yield bundle, peer % dimension_size, 1 - bundle


class TorusLayout(MeshLayout):
    HAS_WRAPAROUND: ClassVar[bool] = True


class HyperXLayout(GridLayout):
    """Each dimension has a bundle to every other router in its row."""

    def _count_bundles(self, dimension_size: int) -> int:
        return dimension_size - 1

    def _iterate_bundles(self, coordinate: int, dimension_size: int) -> Iterator[tuple[int, int, int]]:
        return (
            (get_index_excluding(peer, coordinate), peer, get_index_excluding(coordinate, peer))
            for peer in range(dimension_size)
            if peer != coordinate
        )


def _parse_dimensions(value: object) -> tuple[int, ...]:
    sizes = split_integers(value, "x", 1)
    if not 0 < len(sizes) <= MAX_DIMENSIONS:
        raise ConfigError(
            f"{value!r} is malformed. Write a positive integer for each dimension (at most {MAX_DIMENSIONS}), "
            "joined by 'x', such as '4x4x2'."
        )
    return sizes


def _parse_widths(value: object) -> tuple[int, ...] | None:
    return None if value == "" else _parse_dimensions(value)


@declare
class GridParams(RegularParams):
    shape: tuple[int, ...] = param(_parse_dimensions, "Routers in each dimension, such as '4x4x2'.")
    width: tuple[int, ...] | None = param(
        _parse_widths, "Parallel links in each dimension, such as '2x2x1'. Unset, 1.", None
    )
    local_ports: int = param(parse_count, "Endpoints on each router.", 1)


@declare
class MeshParams(GridParams):
    def get_layout(self) -> Layout:
        return MeshLayout.get_instance(self.shape, self.width, self.local_ports)


@declare
class TorusParams(GridParams):
    def get_layout(self) -> Layout:
        return TorusLayout.get_instance(self.shape, self.width, self.local_ports)


@declare
class HyperXParams(GridParams):
    algorithm: tuple[str, ...] = declare_algorithm(HYPERX_ALGORITHMS)

    def get_layout(self) -> Layout:
        return HyperXLayout.get_instance(self.shape, self.width, self.local_ports)
