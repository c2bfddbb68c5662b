"""A sweep under mpiexec or srun: rank 0 distributes points, and every other rank runs one at a time."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from merlinpy.engine.errors import ConfigError
from merlinpy.frontends.sweeps import process
from merlinpy.parallel.installation import load_mpi


@contextmanager
def open_cluster_executor() -> Iterator[Any]:
    """Only rank 0 enters the block. The other ranks serve its executor and exit when the block ends."""
    load_mpi()
    from mpi4py.futures import MPICommExecutor

    from merlinpy.parallel.communicator import Communicator

    communicator = Communicator.join_world("-j")
    if len(set(communicator.allgather_values(tuple(sys.argv[1:])))) > 1:
        if not communicator.is_root:
            sys.exit(0)
        raise ConfigError("the processes were given different sweeps. To run each alone, give -j.")
    if not communicator.is_root:
        signal.signal(signal.SIGINT, lambda *_: process.stop_all_points())  # SIGTERM is forwarded to this handler
    with MPICommExecutor() as executor:
        if executor is not None:
            yield executor
    if not communicator.is_root:
        sys.exit(0)
