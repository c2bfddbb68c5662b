"""The single-router layout and its parameters."""

from collections.abc import Iterable, Iterator

from merlinpy.engine.errors import MissingParameterError
from merlinpy.engine.params import declare, param
from merlinpy.network.topologies.layouts.base import Layout, PortLink
from merlinpy.network.topologies.params import RegularParams, parse_count


class SingleLayout(Layout):
    """One router, with an endpoint on each port."""

    def __init__(self, port_count: int) -> None:
        super().__init__(1, port_count, port_count)

    def iterate_links(self, router: int) -> Iterator[PortLink]:
        return iter(())

    def format_name(self, location: Iterable[int]) -> str:
        return "router"


@declare
class SingleParams(RegularParams):
    num_ports: int | None = param(parse_count, "Number of endpoints. With manual wiring, the router's num_ports.", None)

    def get_layout(self) -> Layout:
        if self.num_ports is None:
            raise MissingParameterError("num_ports must be set. It is the number of endpoints.", "num_ports")
        return SingleLayout.get_instance(self.num_ports)
