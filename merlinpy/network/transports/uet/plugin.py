"""The NIC plug-in that selects each packet's entropy."""

from typing import Any, ClassVar

from merlinpy.engine.registry import resolve_class
from merlinpy.engine.request import Request
from merlinpy.network.nics.endpoint_nic import NicPlugin
from merlinpy.network.nics.interface import get_lowest_layer
from merlinpy.network.routing.hashing import hash_flow
from merlinpy.network.transports.nic import EthernetNic
from merlinpy.network.transports.uet.entropy import EntropySelector
from merlinpy.network.transports.uet.params import EntropyPluginParams


class EntropyPlugin(NicPlugin):
    """Gives each flow or destination an EntropySelector. Only under Uet do the selectors get feedback."""

    Params: ClassVar[Any] = EntropyPluginParams

    def __init__(self, context: Any) -> None:
        super().__init__(context)
        self._selectors: dict[int, EntropySelector] = {}  # by destination
        self._is_delegated = False  # the NIC's transport calls the selectors itself
        if isinstance(nic := get_lowest_layer(self.nic), EthernetNic):
            nic.host.entropy_selector = self.params.selector
            self._is_delegated = resolve_class(nic.params.transport).SELECTS_ENTROPY

    def process_outgoing(self, request: Request, vn: int) -> Request | None:
        if not self._is_delegated:
            selector = self._selectors.get(request.dest) or self._create_selector(request.dest)
            request.entropy = selector.select_entropy(0)
        return request

    def _create_selector(self, destination: int) -> EntropySelector:
        selector = self._context.load_anonymous(f"selector[{destination}]", EntropySelector, self.params.selector, {})
        selector.seed = hash_flow(0, self.nic.address_of(self.nic.endpoint_id()), destination, 0)
        selector.start()
        self._selectors[destination] = selector
        return selector
