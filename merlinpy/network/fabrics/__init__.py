"""The implementations of `Fabric`. Those of Ethernet and platforms are imported only by runs that have them."""

from merlinpy.engine.context import RunContext
from merlinpy.network.fabric import Fabric, FabricKind
from merlinpy.network.fabrics.routers import RouterFabric
from merlinpy.network.router.router import Router


def get_fabrics(context: RunContext) -> list[Fabric]:
    """Return one fabric for each kind of network in the run. Every process makes its first call before the run."""
    return context.get_shared(Fabric, lambda: _create_fabrics(context))


def _create_fabrics(context: RunContext) -> list[Fabric]:
    fabrics: list[Fabric] = []
    kinds = context.list_shared(FabricKind)
    if any(isinstance(component, Router) for component in context.prototypes):
        fabrics.append(RouterFabric(context))
    if FabricKind.ETHERNET in kinds:
        from merlinpy.network.fabrics.ethernet import EthernetFabric

        fabrics.append(EthernetFabric(context))
    if FabricKind.PLATFORM in kinds:
        from merlinpy.network.fabrics.platform import PlatformFabric

        fabrics.append(PlatformFabric(context))
    return fabrics
