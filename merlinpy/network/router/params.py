"""Parameters of the router."""

from fractions import Fraction
from typing import Any

from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.engine.params import (
    Convert,
    Params,
    anything,
    boolean,
    convert_values,
    declare,
    get_fields,
    integer,
    one_of,
    param,
    positive,
    several,
)
from merlinpy.engine.units import bits, bits_per_second, picoseconds
from merlinpy.engine.unmodelled import declare_ignored, declare_unmodelled

BASIC = "merlin.arb.output.basic"
QOS = "merlin.arb.output.qos.multi"
ROUND_ROBIN = "merlin.arb.base.single.roundrobin"
LRU = "merlin.arb.base.single.lru"

BY_GROUP = ("link_bw", "input_latency", "output_latency", "input_buf_size", "output_buf_size", "dlink_thresh")
ARBITRATION = ("qos_settings", "arb", "arb_vns", "arb_vcs")
_CONGESTION = (
    "enable_congestion_management",
    "cm_outstanding_threshold",
    "cm_incast_threshold",
    "cm_pktsize_threshold",
    "mtu",
)
PORT_CONTROL = {f"portcontrol.{name}": name for name in ("output_arb", *_CONGESTION)}
"""Maps the scoped parameter names of a manually wired router to field names."""
PORT_CONTROL |= {f"portcontrol.arbitration.{name}": name for name in ARBITRATION}

_parse_service_order = one_of(ROUND_ROBIN, LRU)
_QOS_HELP = "Percentage of each link's bandwidth for each virtual network. Those with -1 divide the remainder."


def _parse_percentages(value: Any) -> tuple[int, ...]:
    return several(integer(-1, 100))(value)


def _parse_port_groups(value: Any) -> dict[str, dict[str, Any]]:
    groups = {str(group): dict(settings) for group, settings in dict(value).items()}
    for name in (name for settings in groups.values() for name in settings if name not in BY_GROUP):
        raise ConfigError(f"{name!r} cannot be set by group. {suggest_name(name, BY_GROUP)}")
    return {group: convert_values(RouterParams, settings) for group, settings in groups.items()}


@declare
class BasicOutputParams(Params):
    arb: str = param(_parse_service_order, "The order of the channels.", ROUND_ROBIN)


@declare
class QosParams(Params):
    qos_settings: tuple[int, ...] = param(_parse_percentages, _QOS_HELP)
    arb_vns: str = param(_parse_service_order, "The order of the virtual networks.", LRU)
    arb_vcs: str = param(_parse_service_order, "The order of each virtual network's channels.", ROUND_ROBIN)


@declare
class PortParams(Params):
    """The ports of a router or of an Ethernet switch."""

    id: int = param(integer(0), "The number of the router or switch.", internal=True)
    num_ports: int = param(integer(0, 65_535), "Number of ports.", internal=True)
    link_bw: Fraction = param(bits_per_second, "Bandwidth of each port. A link runs at the lower of its two ends.")
    port_bw: dict[int, Fraction] | None = param(
        anything, "Bandwidths that replace link_bw, by port.", None, internal=True
    )


@declare
class RouterParams(PortParams):
    xbar_bw: Fraction = param(bits_per_second, "Bandwidth of each crossbar port. At least link_bw.")
    flit_size: int = param(positive(bits), "The unit of credits and of transmission time.")
    input_latency: int = param(picoseconds, "Delay of everything that enters a port.", "0ns")
    output_latency: int = param(picoseconds, "Delay of everything that leaves a port.", "0ns")
    input_buf_size: int = param(positive(bits), "Input buffer of each virtual channel of each port.", None)
    output_buf_size: int = param(positive(bits), "Output buffer of each virtual channel of each port.", None)
    xbar_arb: Any = param(anything, "The crossbar's arbiter: a name, class or object.", "merlin.xbar_arb_lru")
    num_vns: int = param(integer(1, 256), "Number of virtual networks.", 2)
    oql_track_port: bool = param(boolean, "Adaptive routing sees a port's whole queue, not one channel's.", False)
    oql_track_remote: bool = param(boolean, "Adaptive routing counts flits until their credits are back.", False)
    vn_remap: tuple[int, ...] = param(
        several(integer(-1)), "For each endpoint and each of the network's VNs, the endpoint's VN that uses it.", ()
    )
    vn_remap_shm: str = param(str, "Any name turns vn_remap on.", "")
    port_groups: dict[str, dict[str, Any]] = param(
        _parse_port_groups, "Settings by group of ports, such as {'global': {'link_bw': '50Gb/s'}}.", ()
    )
    output_arb: Any = param(anything, "Each port's arbiter: a name, class or object. Unset, it is round robin.", None)
    qos_settings: tuple[int, ...] | None = param(_parse_percentages, _QOS_HELP, None)
    arb: str | None = param(_parse_service_order, "The basic output arbiter's order of channels.", None)
    arb_vns: str | None = param(_parse_service_order, "The QoS arbiter's order of virtual networks.", None)
    arb_vcs: str | None = param(
        _parse_service_order, "The QoS arbiter's order of each virtual network's channels.", None
    )
    enable_congestion_management: bool = param(boolean, "Slow down the senders of an incast.", False)
    cm_outstanding_threshold: int | None = param(
        bits, "Data in the router for one endpoint that makes an incast. Unset, it is twice output_buf_size.", None
    )
    cm_incast_threshold: int = param(integer(0), "Senders to one endpoint that make an incast.", 6)
    cm_pktsize_threshold: int = param(bits, "Smaller packets do not count towards an incast.", "128B")
    mtu: int = param(positive(bits), "Sets how long congestion management remembers a silent sender.", "2kB")
    network_inspectors: None = declare_unmodelled("SST's network inspectors", "", "[]")
    dlink_thresh: None = declare_unmodelled("links that change their width", "-1", "-1.0")
    debug: str | None = declare_ignored(internal=True)

    @classmethod
    def get_scoped_converter(cls, name: str) -> Convert[Any] | None:
        field, colon, _ = name.partition(":")
        if name in PORT_CONTROL:
            field = PORT_CONTROL[name]
        elif name == "portcontrol.network_inspectors":
            field = "network_inspectors"
        elif name.startswith("portcontrol."):
            return str  # SST overwrites or ignores the other keys, so they produce a note
        elif not colon or field not in BY_GROUP:
            return None
        convert: Convert[Any] = get_fields(RouterParams)[field].metadata["convert"]
        return convert
