"""The component of an Ember job: one NIC, and the cores that use it."""

from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import append
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import Request
from merlinpy.engine.statistics import Statistic
from merlinpy.traffic.ember.core import Core
from merlinpy.traffic.ember.costs import EmberCosts
from merlinpy.traffic.ember.events import TimerPool
from merlinpy.traffic.ember.mpi import MPI
from merlinpy.traffic.ember.nic import Nic
from merlinpy.traffic.ember.params import EmberParams
from merlinpy.traffic.ember.statistics import EMBER_STATISTICS, CoreStatistics, NicStatistics
from merlinpy.traffic.messages.endpoint import find_link_control
from merlinpy.traffic.source import Source

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext
    from merlinpy.traffic.critical_path import CriticalPath
    from merlinpy.traffic.ember.job_spec import EmberJobSpec

LOOPBACK_PORTS: Final = ("previous_nic", "next_nic")
"""Ports of zero-delay links that put a node's NICs on one event queue, so its cores can exchange loopback messages."""


@mypyc_attr(allow_interpreted_subclasses=True)
class EmberEndpoint(Source):
    Params: ClassVar[Any] = EmberParams
    STATISTICS: ClassVar[dict[str, Statistic]] = EMBER_STATISTICS
    _INTERFACE_SLOT: ClassVar[str] = "rtrLink"

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._spec: Final[EmberJobSpec] = self.params.spec
        self._costs: Final[EmberCosts] = self._spec.costs
        self._timer_pool: Final = TimerPool(self._event_queue, context.component_id)
        self._adapter: Final = Nic(self.nic, self._timer_pool, self._costs, self._spec.cores_per_nic, self._on_space)
        self._cores: Final[list[Core]] = []
        self._node_cores: dict[int, Core] = {}  # by rank; shared by the NICs of a node
        for port_name in LOOPBACK_PORTS:
            if port_name in context.node.links:
                self.link(port_name, id)
        if any(motif.ends_run for motif in self._spec.motifs):
            self.needs_one_process("an Ember job has the motif Stop")

    def _validate_configuration(self) -> None:
        super()._validate_configuration()
        spec, adapter = self._spec, self._adapter
        self.nic.check_traffic(0, None)
        adapter.id = self.endpoint_id
        # On a network that SST can simulate, a packet is received with its first flit, and otherwise with its last bit.
        link_control = find_link_control(self.nic)
        has_link_bandwidths = self._context.run_context.graph.has_link_bandwidths
        adapter.waits_for_tail = link_control is None or not link_control.port.is_endpoint or has_link_bandwidths
        node_index = self.nic.address_of(self.endpoint_id) // spec.nics_per_node
        node_cores: dict[int, Core] = self._context.run_context.get_shared((Core, id(spec), node_index), dict)
        self._node_cores = node_cores
        core_count: i64 = spec.cores_per_nic
        for index in range(core_count):
            core = Core(self.endpoint_id * core_count + index, adapter, self._timer_pool, self._costs, node_cores)
            node_cores[core.rank] = core
            adapter.buffers = append(adapter.buffers, core.buffers)
            self._cores.append(core)
        if self._context.has_enabled_statistics():
            adapter.statistics = NicStatistics(self._context, self.nic.bandwidth())
            for core_index, node_core in enumerate(self._cores):
                node_core.statistics = CoreStatistics(self._context, core_index)
        self.keep_running()

    def setup(self) -> None:
        nic_count = self._spec.nics_per_node
        if len(self._node_cores) != nic_count * len(self._cores):
            raise ConfigError(
                f"a node with nicsPerNode={nic_count} needs an aligned block of {nic_count} endpoints, and the job has "
                f"only part of this NIC's block. Call system.setTopology(topo, {nic_count}) before allocateNodes."
            )
        for core in self._cores:
            mpi = MPI(core, range(self._spec.rank_count), self._spec.job_id, self.print)
            core.start_program(self._spec.run_motifs(mpi, core, self._context.run_context), self._handle_core_finished)

    @final
    def _handle_core_finished(self) -> None:
        if all(core.is_finished for core in self._cores):
            self.allow_end()

    def get_critical_path(self) -> CriticalPath | None:
        return max([core.get_critical_path() for core in self._cores], key=lambda path: path.end_time)

    def finish(self) -> None:
        if self.endpoint_id == 0:
            self._spec.write_log(self._context.run_context)

    def received(self, request: Request) -> None:
        self._adapter.receive_packet(request)

    def _send_due(self) -> bool:
        return self._adapter.handle_space()

    def waiting_for(self) -> str:
        wait_descriptions = [
            f"(rank {core.rank}) waits in {self._spec.motifs[core.motif_index].name} for {core.describe_wait()}"
            for core in self._cores
            if not core.is_finished
        ]
        suffix = f"; {len(wait_descriptions) - 1} more of its ranks wait" if len(wait_descriptions) > 1 else ""
        return wait_descriptions[0] + suffix if wait_descriptions else ""
