"""The processes that execute a session's runs. This base class is one process; `merlinpy.parallel` extends it."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

from merlinpy.engine.simulation import Simulation

if TYPE_CHECKING:
    from merlinpy.engine.graph import ComponentGraph
    from merlinpy.report.run_results import Results


class RunOutcome(NamedTuple):
    results: Results
    stall_report: str


class ProcessGroup:
    interrupt_timeout = 0.4  # seconds from SIGINT until KeyboardInterrupt is raised in user code

    def simulation_scope(self) -> AbstractContextManager[object]:
        """Return a context manager that encloses the construction and execution of the components."""
        return nullcontext()

    def build_simulation(self, graph: ComponentGraph) -> Simulation | None:
        """Construct the simulation of `graph`. Return None if this process owns no partition."""
        return Simulation(graph)

    def share_outcome(
        self, simulation: Simulation | None, run_outcome: RunOutcome | None, is_script_running: bool
    ) -> RunOutcome:
        """Return the run's outcome in every process. Only the root process passes a `run_outcome`."""
        assert run_outcome is not None
        return run_outcome
