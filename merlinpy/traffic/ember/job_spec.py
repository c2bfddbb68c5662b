"""The specification that all endpoints of one Ember job share."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from merlinpy.engine import units
from merlinpy.traffic.ember.statistics import MotifLog

if TYPE_CHECKING:
    from merlinpy.engine.context import RunContext
    from merlinpy.traffic.ember.core import Core, Steps
    from merlinpy.traffic.ember.costs import EmberCosts
    from merlinpy.traffic.ember.motifs import Motif
    from merlinpy.traffic.ember.mpi import MPI


@dataclass(frozen=True)
class EmberJobSpec:
    job_id: int
    rank_count: int
    cores_per_nic: int
    nics_per_node: int
    costs: EmberCosts
    motifs: Sequence[Motif]
    log_path: str | None
    logged_ranks: Container[int] | None  # None logs every rank

    def run_motifs(self, mpi: MPI, core: Core, run_context: RunContext) -> Steps:
        log = self._get_log(run_context) if self.log_path else None
        is_logged = self.logged_ranks is None or mpi.rank in self.logged_ranks
        for motif_index, motif in enumerate(self.motifs):
            start_time, core.motif_index = core.time, motif_index
            mpi._start_motif(motif_index)
            if motif.is_background:
                yield from mpi.synchronize_clock()
                core.mark_finished()
            yield from motif.run(mpi)
            yield from mpi.synchronize_clock()
            if motif.ends_run and mpi.rank == 0:
                run_context.scheduler.end_time = core.time
            if log and is_logged:
                interval = (
                    f"{units.format_time(int(start_time)) if start_time else '0 ns'} "
                    f"{units.format_time(int(core.time))}"
                )
                log.entries.append((core.time, f"{self.job_id} {mpi.rank} {motif_index} {motif.name} {interval}\n"))

    def write_log(self, run_context: RunContext) -> None:
        if self.log_path:
            from merlinpy.engine.io.output import write_atomically

            with write_atomically(self.log_path) as file:
                file.writelines(line for _, line in sorted(self._get_log(run_context).entries))

    def _get_log(self, run_context: RunContext) -> MotifLog:
        return run_context.get_shared((MotifLog, self.log_path), lambda: MotifLog(str(self.log_path)))
