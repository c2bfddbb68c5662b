"""The processes that a launcher has started, each of which runs the user's file."""

import fcntl
import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import TYPE_CHECKING, Any

from merlinpy.api.script.processes import ProcessGroup, RunOutcome
from merlinpy.api.script.template import InstanceList
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.simulation import Simulation
from merlinpy.parallel.communicator import Communicator, PeerFailure
from merlinpy.parallel.instances import RemoteInstances
from merlinpy.parallel.partition import PartitionError, partition_graph
from merlinpy.parallel.simulation import DistributedSimulation

if TYPE_CHECKING:
    from merlinpy.engine.graph import ComponentGraph

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR


class MpiProcesses(ProcessGroup):
    interrupt_timeout = 3.0  # seconds; includes the time for peer processes to finish their window

    def __init__(self, communicator: Communicator, file: str) -> None:
        """Must be called before standard output and standard error are redirected."""
        self._communicator = communicator
        self._streams = sys.stdout, sys.stderr
        self._is_in_script = True
        self._failure: BaseException | None = None  # an exception that left the peers in the middle of a run
        # An unseeded script must generate the same network in each process.
        random.seed(communicator.broadcast_value(random.getrandbits(64)))
        self._lock_descriptor: int | None = None
        if file.lower().endswith(".py") and os.path.isfile(file):
            self._lock_descriptor = os.open(file, os.O_RDONLY)
            sys.addaudithook(self._serialize_writes)

    def _serialize_writes(self, event: str, args: tuple[Any, ...]) -> None:
        """Lock the script at its first write until it has built its graph, since it may read the file back."""
        if event == "open" and self._is_in_script and args[2] & _WRITE_FLAGS and "__pycache__" not in str(args[0]):
            self._apply_lock(fcntl.LOCK_EX)

    def _apply_lock(self, lock_operation: int) -> None:
        if self._lock_descriptor is not None:
            with suppress(OSError):  # the file system may have no locks
                fcntl.flock(self._lock_descriptor, lock_operation)

    def leave_script(self) -> None:
        """Release the lock on the script file. Must be called before any collective operation."""
        self._is_in_script = False
        self._apply_lock(fcntl.LOCK_UN)

    @contextmanager
    def simulation_scope(self) -> Iterator[None]:
        """Restore this process's streams during a run: components print from every process, the script from one."""
        self.leave_script()
        self._check_no_failure()
        try:
            if self._communicator.is_root:
                yield
            else:
                with redirect_stdout(self._streams[0]), redirect_stderr(self._streams[1]):
                    yield
        except BaseException as failure:
            self._failure = failure
            raise
        self._is_in_script = True

    def _check_no_failure(self) -> None:
        """If the script caught a failure of a run, end all processes with an exception that is no `Exception`."""
        failure = self._failure
        if isinstance(failure, SystemExit) and not failure.code:
            raise PeerFailure(0, "")
        if isinstance(failure, PeerFailure | KeyboardInterrupt):
            raise failure
        if failure is not None:
            raise PeerFailure(
                1, f"merlinpy: on several processes, a script cannot go on after a failed run: {failure}\n"
            )

    def finish(self) -> None:
        """Wait until every process has finished the script successfully."""
        self.leave_script()
        self._check_no_failure()
        self._check_same_graph(None)

    def build_simulation(self, graph: ComponentGraph) -> Simulation | None:
        communicator, self._graph = self._communicator, graph
        InstanceList.get_remote_instances = None
        try:
            partition = partition_graph(graph, communicator.size)
            self._check_same_graph(partition.checksum)
        except PartitionError as partition_error:
            self._check_same_graph(0)
            return self._build_single_process(graph, str(partition_error))
        subcommunicator = communicator.split_first(partition.process_count)
        if partition.process_count < communicator.size:
            self._print_notice(f"this run uses {partition.process_count} processes, one for each partition.")
        if communicator.rank >= partition.process_count:
            return None
        try:
            if partition.is_ethernet:
                from merlinpy.parallel.ethernet.simulation import EthernetSimulation

                return EthernetSimulation(graph, subcommunicator, partition)
            return DistributedSimulation(graph, subcommunicator, partition)
        except PartitionError as partition_error:
            return self._build_single_process(graph, str(partition_error))

    def _check_same_graph(self, checksum: int | None) -> None:
        """Compare the graph's `checksum` across processes. None means that this process has finished the script."""
        checksums = set(self._communicator.allgather_values(checksum))
        if len(checksums) > 1 and None in checksums:
            raise ConfigError("the script has ended in some processes and starts a run in others. All must run alike.")
        if len(checksums) > 1:
            raise ConfigError(
                "the processes have built different networks. Each runs the script, so seed whatever it draws at "
                "random. To run a different simulation in each process, give -n 1."
            )

    def _build_single_process(self, graph: ComponentGraph, reason: str) -> Simulation | None:
        self._print_notice(f"the network cannot be cut, so it runs in one process: {reason}.")
        return Simulation(graph) if self._communicator.is_root else None

    def _print_notice(self, text: str) -> None:
        if self._communicator.is_root:
            print(f"merlinpy: {text}", file=sys.stderr)

    def share_outcome(
        self, simulation: Simulation | None, ending: RunOutcome | None, script_continues: bool
    ) -> RunOutcome:
        self.leave_script()
        if script_continues:
            RemoteInstances(self._graph, simulation.context if simulation else None, self._communicator)
            ending = self._communicator.broadcast_value(ending)
            self._is_in_script = True
        if ending is None:
            sys.exit(0)
        return ending
