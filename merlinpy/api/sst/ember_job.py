"""Script classes of an Ember job and its settings."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from merlinpy.api.script import session
from merlinpy.api.script.core import Link
from merlinpy.api.script.jobs import Job
from merlinpy.api.script.platforms import PlatformDefinition
from merlinpy.api.sst.template_base import TemplateBase
from merlinpy.engine import params
from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.traffic.ember import params as declared
from merlinpy.traffic.ember.costs import EmberCosts
from merlinpy.traffic.ember.endpoint import LOOPBACK_PORTS, EmberEndpoint
from merlinpy.traffic.ember.job_spec import EmberJobSpec
from merlinpy.traffic.ember.motifs import Init, Motif, Null, parse_motif
from merlinpy.traffic.ember.size_cost import ScaledSizeCost, Segment, SizeCost, SizeCosts

_MIN_PAYLOAD_SIZE = 32  # minimum packet payload, in bytes
_MAX_CORE_COUNT = 4096

_defaults = PlatformDefinition.BUILT_IN["firefly-defaults"] = PlatformDefinition("firefly-defaults")
for _parameter_set in declared.FIREFLY_DEFAULTS.items():
    _defaults.addParamSet(*_parameter_set)


class _Settings(TemplateBase):
    Params: ClassVar[Any]

    def _convert_values(self) -> Any:
        return params.parse_params(self.Params, self._get_component_params())


class BasicNicConfiguration(_Settings):
    Params = declared.NicParams
    _PLATFORM_SET: ClassVar[str] = "nic"

    def _convert_values(self) -> Any:
        parsed_params = super()._convert_values()
        if parsed_params.packetSize // 8 - parsed_params.packetOverhead < _MIN_PAYLOAD_SIZE:
            raise ConfigError(f"packetSize must be at least {_MIN_PAYLOAD_SIZE} bytes more than packetOverhead.")
        return parsed_params


class EngineSettings(_Settings):
    Params = declared.EngineParams


class FunctionSettings(_Settings):
    Params = declared.FunctionParams


class CallSettings(_Settings):
    Params = declared.CallParams
    _PLATFORM_SET: ClassVar[str] = "firefly.functionsm"

    def __init__(self) -> None:
        for name in declared.FUNCTION_NAMES:
            setattr(self, name, FunctionSettings())
        super().__init__()


class BufferSettings(_Settings):
    Params = declared.BufferParams


class SizeCostSettings(_Settings):
    Params = declared.SizeCostParams

    def __init__(self) -> None:
        self._declareFormattedParams("ranges", ["range.%d"])
        super().__init__()

    def _create_cost(self, model: str | None) -> SizeCost:
        parsed_params = self._convert_values()
        range_texts = [text for _, text in sorted(self._get_declared_params("ranges").items())]
        if model == declared.SCALED_LATENCY_MODEL:
            return ScaledSizeCost(range_texts)
        return SizeCost(parsed_params.base, parsed_params.op, list(map(Segment.parse, range_texts)))


class ProtocolSettings(_Settings):
    Params = declared.ProtocolParams
    _PLATFORM_SET: ClassVar[str] = "firefly.ctrl"

    def __init__(self) -> None:
        self.pqs = BufferSettings()
        for name in SizeCosts._fields:
            setattr(self, f"{name}ModParams", SizeCostSettings())
        super().__init__()

    def _create_size_costs(self) -> SizeCosts:
        costs = SizeCosts(
            *(getattr(self, f"{name}ModParams")._create_cost(getattr(self, f"{name}Mod")) for name in SizeCosts._fields)
        )
        return costs if self.rxPostMod else costs._replace(rxPost=SizeCost())


class FireflyHades(_Settings):
    """The MPI library's settings: `job.os`."""

    Params = declared.VerboseParams

    def __init__(self) -> None:
        self.functionsm = CallSettings()
        self.ctrl = ProtocolSettings()
        super().__init__()


def _check_virtual_networks(nic_params: declared.NicParams, *other_params: params.Params) -> None:
    for name, vn in (item for group in (nic_params, *other_params) for item in vars(group).items()):
        if name.endswith("VN") and vn >= nic_params.numVNs:
            raise ConfigError(f"{name} is {vn}, and must be less than the NIC's numVNs, {nic_params.numVNs}.")


def connect_loopback(nic: Any, previous_nic: Any) -> None:
    """Link the components of two NICs of one node with zero delay."""
    Link(f"loopback_{nic.name}").connect((nic, LOOPBACK_PORTS[0], "0ps"), (previous_nic, LOOPBACK_PORTS[1], "0ps"))


class EmberMPIJob(Job, EmberEndpoint, name="firefly.nic"):
    """`num_nodes` nodes of `numCores` ranks. Each of a node's `nicsPerNode` NICs takes one endpoint of the network."""

    nic: Any = None  # type: ignore[misc]  # the NIC settings; shadows the component's network interface

    def __init__(self, job_id: int, num_nodes: int, numCores: int = 1, nicsPerNode: int = 1, **attributes: Any) -> None:
        with prefix_errors("EmberMPIJob(job_id, num_nodes, numCores, nicsPerNode)"):
            self._numCores, self._nicsPerNode = map(params.integer(1, _MAX_CORE_COUNT), (numCores, nicsPerNode))
            endpoint_count = params.integer(1)(num_nodes) * self._nicsPerNode
            if self._numCores % self._nicsPerNode:
                raise ConfigError(f"numCores ({numCores}) must be a multiple of nicsPerNode ({nicsPerNode}).")
        self._motifs: tuple[Motif, ...] = ()
        self._log_path: str | None = None
        self._logged_ranks: frozenset[int] | None = None
        self.nic = BasicNicConfiguration()  # type: ignore[misc]
        self.os = FireflyHades()
        self.ember = EngineSettings()
        super().__init__(job_id, endpoint_count, **attributes)
        self._lockVariable("nic")
        self._lockVariable("os")

    def addMotif(self, motif: str) -> None:
        """Add a step to every rank's program, such as "Allreduce count=8 iterations=2"."""
        with prefix_errors("addMotif"):
            self._motifs += (parse_motif(motif, self._count_ranks(), session.get_current().emit_warning),)
        self._mark_modified()

    def enableMotifLog(self, logfilePrefix: str, nids: Iterable[int] | None = None) -> None:
        """Write when each motif starts and ends to `logfilePrefix`.log, for the ranks on the NICs `nids` or on all."""
        self._log_path = f"{logfilePrefix}.log"
        cores_per_nic = self._numCores // self._nicsPerNode
        ranks = (nid * cores_per_nic + core for nid in (() if nids is None else nids) for core in range(cores_per_nic))
        self._logged_ranks = None if nids is None else frozenset(ranks)
        self._mark_modified()

    def build(self, nID: int, extraKeys: Mapping[str, Any], link: Link | None = None) -> Any:
        if self._check_first_build():
            self._job_spec = self._create_spec()
            self._last_nic: dict[int, Any] = {}  # most recently built NIC component, keyed by node index
        build_result = super().build(nID, {**extraKeys, "spec": self._job_spec}, link)
        current_session = session.get_current()
        component = current_session.graph.components[current_session.add_name_prefix(self._get_component_name(nID))]
        for settings in (self.nic, self.os, self.os.ctrl, self.ember):
            settings._applyStatisticsSettings(component)
        node_index = nID // self._nicsPerNode
        if node_index in self._last_nic:
            connect_loopback(component, self._last_nic[node_index])
        self._last_nic[node_index] = component
        return build_result

    def _get_component_name(self, nID: int) -> str:
        return f"nic{nID}"

    def _count_ranks(self) -> int:
        return self.size // self._nicsPerNode * self._numCores

    def _create_spec(self) -> EmberJobSpec:
        protocol_settings = self.os.ctrl
        with prefix_errors(f"{self.getName()} {self.job_id}"):
            first_motif = next((motif for motif in self._motifs if not isinstance(motif, Null)), None)
            if not self._motifs or not isinstance(first_motif, Init | None):
                raise ConfigError('its first motif must be Init. Begin with job.addMotif("Init").')
            settings = (self.nic, self.os.functionsm, protocol_settings, protocol_settings.pqs)
            nic_params, call_params, protocol_params, buffer_params = (
                template._convert_values() for template in settings
            )
            _check_virtual_networks(nic_params, call_params, protocol_params)
            functions = {name: getattr(self.os.functionsm, name)._convert_values() for name in declared.FUNCTION_NAMES}
            size_costs = protocol_settings._create_size_costs()
            costs = EmberCosts(nic_params, call_params, protocol_params, buffer_params, size_costs, functions)
        job_dimensions = (self._count_ranks(), self._numCores // self._nicsPerNode, self._nicsPerNode)
        return EmberJobSpec(self.job_id, *job_dimensions, costs, self._motifs, self._log_path, self._logged_ranks)


class EmberNullJob(EmberMPIJob):
    """A job whose nodes are idle."""

    def __init__(self, job_id: int, num_nodes: int, numCores: int = 1, nicsPerNode: int = 1, **attributes: Any) -> None:
        super().__init__(job_id, num_nodes, numCores, nicsPerNode, **attributes)
        self.addMotif("Null")
