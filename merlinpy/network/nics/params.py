"""Parameters of the network interfaces."""

from fractions import Fraction
from typing import Any

from merlinpy.engine.params import Params, anything, boolean, declare, integer, one_of, param, positive, several
from merlinpy.engine.units import bits, bits_per_second


@declare
class LinkControlParams(Params):
    link_bw: Fraction = param(bits_per_second, "Bandwidth of the port. The link uses the minimum of its two ports.")
    input_buf_size: int = param(positive(bits), "Input buffer of each virtual network.", "1kB")
    output_buf_size: int = param(positive(bits), "Output buffer of each virtual network.", "1kB")
    vn_remap: tuple[int, ...] = param(several(integer(0)), "The network's VN for each of the endpoint's VNs.", ())
    job_id: int = param(integer(), "The endpoint's job.", -1, internal=True)
    job_size: int = param(integer(0), "Endpoints in the job.", 0, internal=True)
    logical_nid: int = param(integer(0), "The endpoint's id within the job.", 0, internal=True)
    use_nid_remap: bool = param(boolean, "Packets are addressed by id within the job.", False, internal=True)
    port_name: str = param(str, "The port connected to the router.", "rtr_port", internal=True)


def _parse_selector(value: Any) -> Any:
    return f"merlin.{value}" if value in ("random_weighted", "weighted_round_robin") else value


@declare
class SourceRoutingParams(Params):
    topology: Any = param(anything, "The topoAny that the endpoint is attached to.", internal=True)
    routing_table: Any = param(anything, "The path table. Default: the topology's default paths.", None)
    path_selection_algorithm: Any = param(
        _parse_selector, "random_weighted, weighted_round_robin, or a PathSelector subclass.", "random_weighted"
    )
    verbose_level: int = param(integer(0), "Accepted for SST's scripts. merlinpy prints no routing log.", 0)


@declare
class DemandMatrixParams(Params):
    metric: str = param(one_of("bytes", "bits", "packets"), "What is counted: bytes, bits or packets.", "bytes")
