"""A link between two routers that can fail, be restored and change bandwidth."""

from fractions import Fraction

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.network.router.router import Router


class DuplexLink:
    """Both directions of the link on `port` of `router`. Only a GlobalComponent may modify it."""

    def __init__(self, router: Router, port: int) -> None:
        peer_router, local_port = router.get_neighbour(port), router.ports[port]
        if peer_router is None or local_port.peer is None:
            raise ConfigError(f"port{port} of {router.name} does not lead to a router.")
        self.port = local_port
        self.ends = ((router, local_port), (peer_router, local_port.peer))

    def fail(self, now: int) -> None:
        """Drop the packets in transit and those queued for the link, and any routed to it until `restore`."""
        for router, port in self.ends:
            router.fail_port(port, now)

    def restore(self) -> None:
        for router, port in self.ends:
            router.restore_port(port)

    def check_bandwidth(self, bandwidth: Fraction) -> None:
        for router, _ in self.ends:
            units.compute_flit_time(router.params.flit_size, bandwidth)
            if bandwidth > router.params.xbar_bw:
                raise ConfigError(
                    f"a link of {units.format_si(bandwidth, 'b/s')} would be faster than the crossbar of "
                    f"{router.name}. Raise xbar_bw."
                )

    def set_bandwidth(self, bandwidth: Fraction) -> None:
        """Set `bandwidth` in b/s. A transmission in progress completes at the previous bandwidth."""
        self.check_bandwidth(bandwidth)
        for router, port in self.ends:
            router.set_port_speed(port, units.compute_flit_time(router.params.flit_size, bandwidth))
