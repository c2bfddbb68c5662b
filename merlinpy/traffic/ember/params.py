"""Parameters of the NIC and of the MPI library, and their values on the platform "firefly-defaults"."""

from typing import Any

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import Params, anything, declare, integer, number, one_of, param, positive
from merlinpy.engine.unmodelled import declare_unmodelled
from merlinpy.traffic.ember.size_cost import parse_seconds
from merlinpy.traffic.params import EndpointParams

FIREFLY_DEFAULTS: dict[str, dict[str, Any]] = {
    "nic": {
        "packetSize": "2048B",
        "packetOverhead": 0,
        "nic2host_lat": "150ns",
        "txDelay_ns": 50,
        "rxMatchDelay_ns": 100,
        "hostReadDelay_ns": 200,
        "maxSendMachineQsize": 100,
        "maxRecvMachineQsize": 100,
    },
    "firefly": {},
    "firefly.functionsm": {"defaultEnterLatency": 30_000, "defaultReturnLatency": 30_000},
    "firefly.ctrl": {
        "shortMsgLength": 12_000,
        "matchDelay_ns": 150,
        "regRegionBaseDelay_ns": 3000,
        "regRegionPerPageDelay_ns": 100,
        "regRegionXoverLength": 4096,
        "txSetupModParams.base": "130ns",
        "rxSetupModParams.base": "100ns",
        "txMemcpyModParams.base": "344ps",
        "txMemcpyModParams.op": "Mult",
        "rxMemcpyModParams.base": "344ps",
    },
}

# The functions of the MPI library, whose latencies can be set individually.
FUNCTION_NAMES = (
    *("Init", "Fini", "Rank", "Size", "MakeProgress", "Send", "Recv", "Cancel", "Test", "Testany"),
    *("Wait", "WaitAny", "WaitAll", "Barrier", "Allreduce", "Allgather", "Gatherv", "Scatterv", "Alltoallv"),
    *("CommSplit", "CommCreate", "CommDestroy"),
)
SCALED_LATENCY_MODEL = "firefly.ScaleLatMod"

_parse_count = integer(0)


def parse_non_negative(value: Any) -> float:
    if number(value) < 0:
        raise ConfigError(f"{value!r} must not be negative.")
    return number(value)


def _parse_dma_bandwidth(value: Any) -> float:
    if 0 < parse_non_negative(value) < 1e-3:
        raise ConfigError(f"{value!r} must be 0 or at least 0.001.")
    return number(value)


def declare_inert_param() -> Any:
    return param(anything, "Has no effect on any time, as in SST.", None)


def _declare_vn_param(traffic: str) -> Any:
    return param(_parse_count, f"The virtual network of {traffic}.", 0)


def _declare_receive_limit(sst_default: int) -> Any:
    """Declare a receive limit of at least `sst_default`. The NIC model, which has no limit, requires that minimum."""

    def parse_limit(value: Any) -> int:
        if (receive_limit := integer(1)(value)) < sst_default:
            raise ConfigError(f"merlinpy does not model a receive limit below SST's default of {sst_default}.")
        return receive_limit

    return param(parse_limit, f"At least {sst_default}. The NIC accepts every packet on arrival.", None)


def _declare_latency_model(purpose: str) -> Any:
    return param(one_of("firefly.LatencyMod", SCALED_LATENCY_MODEL), f"The model of the time {purpose}.", None)


@declare
class EmberParams(EndpointParams):
    spec: Any = param(anything, "The job's motifs and costs.", internal=True)

    def get_vn_count(self, default: int) -> int:
        return int(self.spec.costs.vn_count)


@declare
class EngineParams(Params):
    verbose: Any = declare_inert_param()


@declare
class VerboseParams(Params):
    verboseLevel: Any = declare_inert_param()
    verboseMask: Any = declare_inert_param()


@declare
class NicParams(VerboseParams):
    packetSize: int = param(
        positive(units.bits),
        'The largest packet. PlatformDefinition.setCurrentPlatform("firefly-defaults"), before the job is made, '
        "sets this and the other costs.",
    )
    packetOverhead: int = param(_parse_count, "Header bytes in each packet.", 0)
    nic2host_lat: int = param(units.picoseconds, "One-way latency between a core and the NIC.", "150ns")
    txDelay_ns: int = param(_parse_count, "Delay before the first packet of each message.", 50)
    rxMatchDelay_ns: int = param(_parse_count, "Delay to match an arriving message to a buffer.", 100)
    hostReadDelay_ns: int = param(_parse_count, "Delay to read the data of a rendezvous message from the host.", 200)
    maxSendMachineQsize: int = param(integer(1), "Maximum number of queued packets ahead of an RDMA get.", 1)
    maxActiveRecvStreams: int | None = _declare_receive_limit(16)
    maxPendingRecvPkts: int | None = _declare_receive_limit(64)
    maxRecvMachineQsize: Any = declare_inert_param()
    numRecvNicUnits: Any = declare_inert_param()
    nicAllocationPolicy: Any = declare_inert_param()
    tracedPkt: Any = declare_inert_param()
    tracedNode: Any = declare_inert_param()
    numVNs: int = param(integer(1, 64), "Number of virtual networks.", 1)
    getHdrVN: int = _declare_vn_param("RDMA gets")
    getRespSize: int = param(_parse_count, "Maximum size in bytes of rendezvous data on getRespSmallVN.", 1500)
    getRespLargeVN: int = _declare_vn_param("rendezvous data larger than getRespSize")
    getRespSmallVN: int = _declare_vn_param("other rendezvous data")
    dmaBW_GBs: float = param(_parse_dma_bandwidth, "DMA bandwidth in each direction, in GB/s. 0 is unlimited.", 0)
    dmaContentionMult: float = param(parse_non_negative, "Bytes that each DMA byte costs the opposite direction.", 0)
    numSendMachines: None = declare_unmodelled("a NIC that sends several messages at once", "1")
    messageSendAlignment: None = declare_unmodelled("the alignment of packets' contents", "1")
    useSimpleMemoryModel: None = declare_unmodelled("the host's memory system", "0")


@declare
class CallParams(VerboseParams):
    defaultEnterLatency: int = param(_parse_count, "Picoseconds to enter an MPI call.", 0)
    defaultReturnLatency: int = param(_parse_count, "Picoseconds to return from an MPI call.", 0)
    defaultModule: str = param(one_of("firefly"), "The MPI library.", "firefly")
    smallCollectiveSize: int = param(_parse_count, "Maximum size in bytes of a message on smallCollectiveVN.", 0)
    smallCollectiveVN: int = _declare_vn_param("the small messages of collectives")


@declare
class FunctionParams(Params):
    enterLatency: int | None = param(_parse_count, "Picoseconds to enter. Unset: defaultEnterLatency.", None)
    returnLatency: int | None = param(_parse_count, "Picoseconds to return. Unset: defaultReturnLatency.", None)

    def get_latencies(self, defaults: CallParams) -> tuple[int, int]:
        return (
            defaults.defaultEnterLatency if self.enterLatency is None else self.enterLatency,
            defaults.defaultReturnLatency if self.returnLatency is None else self.returnLatency,
        )


@declare
class ProtocolParams(VerboseParams):
    shortMsgLength: int = param(_parse_count, "Maximum size in bytes of an eager message.", 4096)
    matchDelay_ns: int = param(_parse_count, "Delay per comparison of a message with a receive.", 1)
    regRegionBaseDelay_ns: int = param(_parse_count, "Delay to pin or unpin the buffer of a rendezvous message.", 0)
    regRegionPerPageDelay_ns: int = param(_parse_count, "Additional pinning delay per 4,096-byte page.", 0)
    regRegionXoverLength: int = param(_parse_count, "Maximum buffer size in bytes without the per-page delay.", 4096)
    sendAckDelay_ns: int = param(_parse_count, "Delay to acknowledge a rendezvous message.", 0)
    sendStateDelay_ps: int = param(_parse_count, "Delay after each send of a collective, in ns as in SST.", 0)
    recvStateDelay_ps: int = param(_parse_count, "Delay after each receive of a collective, in ns as in SST.", 0)
    waitallStateDelay_ps: int = param(_parse_count, "Delay after each wait of a collective, in ns as in SST.", 0)
    waitanyStateDelay_ps: Any = declare_inert_param()
    sendReqFiniDelay_ns: Any = declare_inert_param()
    recvReqFiniDelay_ns: Any = declare_inert_param()
    txSetupMod: str | None = _declare_latency_model("to start a send")
    rxSetupMod: str | None = _declare_latency_model("to accept a matched message")
    txMemcpyMod: str | None = _declare_latency_model("to copy a header or a short message out")
    rxMemcpyMod: str | None = _declare_latency_model("to copy a short message in")
    txFiniMod: str | None = _declare_latency_model("to complete a send")
    rxFiniMod: str | None = _declare_latency_model("to complete a receive")
    rxPostMod: str | None = _declare_latency_model("to post a receive, which is 0 unless this is set")
    rendezvousVN: int = _declare_vn_param("ready-to-send messages")
    ackVN: int = _declare_vn_param("acknowledgements")


@declare
class BufferParams(VerboseParams):
    minPostedShortBuffers: int = param(_parse_count, "Receive buffers that Init posts to the NIC.", 5)
    maxPostedShortBuffers: int = param(_parse_count, "Maximum number of posted buffers. Each receive posts one.", 512)
    maxUnexpectedMsg: int = param(_parse_count, "Additional buffers that the NIC may request.", 32)


@declare
class SizeCostParams(Params):
    base: float = param(parse_seconds, "Time that is added at every message size.", "0s")
    op: str = param(one_of("None", "Mult", "Linear"), "Whether a range's time is per message or per byte.", "None")
