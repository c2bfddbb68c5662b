"""ReplayJob, whose ranks run a recorded workload."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from merlinpy.api.exports import load_export
from merlinpy.api.script import session
from merlinpy.api.script.core import Component
from merlinpy.engine import params
from merlinpy.engine.errors import ConfigError
from merlinpy.traffic.programs.job_programs import TIMELINE_RANK_COUNT
from merlinpy.traffic.replay.params import ReplayParams, WorkloadOptions

if TYPE_CHECKING:
    from merlinpy.api.script.jobs import Job as ProgramJob
else:
    ProgramJob = load_export("ProgramJob")


class ReplayJob(ProgramJob):
    """Replays Chakra traces, a GOAL schedule or a SimAI workload, and reports each rank's time."""

    Params: ClassVar[Any] = ReplayParams

    _replay_values: dict[str, Any] | None = None
    _replay_revision = -1
    _notes: tuple[str, ...] = ()

    def _get_component_params(self) -> dict[str, Any]:
        values = super()._get_component_params()
        if self._replay_values is None or self._replay_revision != self._revision:
            self._replay_values, self._replay_revision = values | self._read_workload(values), self._revision
        return self._replay_values

    def _create_node(self, nID: int, extraKeys: Mapping[str, Any]) -> Component:
        node, notes = super()._create_node(nID, extraKeys), session.get_current().graph.notes
        notes += [note for note in self._notes if note not in notes]
        return node

    def _read_workload(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return the programs, and the parameters that the workload's files imply."""
        from merlinpy.traffic.collectives.nccl.planner import create_ideal_library
        from merlinpy.traffic.replay.astra_system import AstraSystem, read_logical_dimensions
        from merlinpy.traffic.replay.chakra import ChakraWorkload
        from merlinpy.traffic.replay.formats import open_workload

        options = params.parse_params(ReplayParams, values | {"num_peers": self.size})
        workload = open_workload(options.workload)
        for name in sorted(values.keys() & params.get_fields(WorkloadOptions).keys() - {*workload.OPTION_NAMES}):
            raise ConfigError(f"{name} has no meaning for {workload.path}, which is a {workload.TITLE} workload.")
        library, reduce_bw = options.library, values.get("reduce_bw")
        if options.system_file and (library or options.algorithm):
            raise ConfigError("a system file selects the algorithms. Leave out the algorithm and the library.")
        is_ring = (options.algorithm or "ring").lower() == "ring"
        if isinstance(workload, ChakraWorkload):
            dimensions = read_logical_dimensions(options.logical_dims) if options.logical_dims else options.dimensions
            if dimensions and math.prod(dimensions) != self.size:
                raise ConfigError(
                    f"{options.logical_dims or 'dimensions'}: the dimensions {list(dimensions)} do not multiply to "
                    f"the job's {self.size:,} ranks."
                )
            workload.system = AstraSystem(options.system_file, dimensions)
            if options.system_file or (dimensions and is_ring and library is None):
                library, reduce_bw = workload.system, reduce_bw or workload.system.reduce_bw
        if library is None and is_ring:
            library = create_ideal_library()
        programs = workload.read_programs(self.size, options)
        self._notes = tuple(workload.notes)
        timeline_ranks = values.get("timeline_ranks", list(range(0, self.size, -(-self.size // TIMELINE_RANK_COUNT))))
        return {"programs": programs, "library": library, "reduce_bw": reduce_bw, "timeline_ranks": timeline_ranks}
