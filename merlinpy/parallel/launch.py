"""Starts and supervises the processes of `merlinpy run -n N`. It imports none of the simulator."""

import os
import signal
import sys
from typing import Any

from merlinpy.engine.errors import ConfigError
from merlinpy.parallel.installation import clear_launcher_variables, find_bundled_mpich, get_launched_size, require_mpi

LAUNCHER_VARIABLE = "MERLINPY_LAUNCHER"
"""Lists four inherited file descriptors: standard output, standard error, a pipe to which the root process writes a
ready byte and later the exit status, and a pipe that closes when the launcher exits."""

_MAX_LOCAL_PROCESSES = 1024
# Shared memory suffices on one machine. Probing network devices would double MPI's start-up time.
LOCAL_MPI_VARIABLES = {"UCX_TLS": "self,posix", "UCX_MEM_EVENTS": "no", "HWLOC_COMPONENTS": "-x86,-pci,-linuxio"}
# Open MPI 4 and 5 would refuse more processes than cores.
_OVERSUBSCRIBE_VARIABLES = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def launch_if_requested(option_value: str | None) -> int:
    """If `option_value` (of -n) exceeds 1, run this command under mpiexec and exit. Else return the process count."""
    if option_value is None:
        return max(get_launched_size(), 1)
    if not option_value.isdecimal() or not 1 <= int(option_value) <= _MAX_LOCAL_PROCESSES:
        raise ConfigError(f"-n takes a number of processes from 1 to {_MAX_LOCAL_PROCESSES:,}, not {option_value!r}.")
    process_count = int(option_value)
    if process_count == 1:
        return 1
    launched_count = get_launched_size()
    if launched_count <= 1:
        sys.exit(_launch_processes(process_count, sys.argv[1:]))
    if process_count != launched_count:
        raise ConfigError(
            f"-n is {process_count}, but {launched_count} processes have been started. Leave it out under "
            "mpiexec or srun."
        )
    return process_count


def _launch_processes(process_count: int, arguments: list[str]) -> int:
    """Run `merlinpy ARGUMENTS` on `process_count` local processes, and return its exit status."""
    require_mpi()
    clear_launcher_variables()
    command = ["-n", str(process_count), sys.executable, "-P", "-m", "merlinpy", *arguments]
    environment = {"PYTHONHASHSEED": str(int.from_bytes(os.urandom(3))), **os.environ}  # equal set iteration order
    if bundled_mpich := find_bundled_mpich():
        hydra_path, library_variables = bundled_mpich
        environment.pop("MPI4PY_MPIABI", None)
        command = [hydra_path, "-launcher", "fork", "-rmk", "user", *command]
        return _supervise_processes(command, LOCAL_MPI_VARIABLES | environment | library_variables)
    try:
        os.execvpe("mpiexec", ["mpiexec", *command], _OVERSUBSCRIBE_VARIABLES | environment)
    except FileNotFoundError:
        raise ConfigError("-n needs mpiexec. Install the extra, which has one: pip install 'merlinpy[mpi]'") from None


def _supervise_processes(command: list[str], environment: dict[str, str]) -> int:
    """Run mpiexec. The processes inherit this one's streams; mpiexec's own output is shown only after a crash."""
    from select import select  # single-process runs skip these imports
    from subprocess import DEVNULL, PIPE, STDOUT, Popen

    (status_reader, status_writer), (liveness_reader, liveness_writer) = os.pipe(), os.pipe()
    descriptors = [os.dup(1), os.dup(2), status_writer, liveness_reader]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, True)
    environment[LAUNCHER_VARIABLE] = " ".join(map(str, descriptors))
    streams: dict[str, Any] = {"stdin": DEVNULL, "stdout": PIPE, "stderr": STDOUT}
    mpiexec_process = Popen(
        command, env=environment, close_fds=False, start_new_session=True, errors="replace", **streams
    )
    for descriptor in descriptors:
        os.close(descriptor)
    received_signals: list[int] = []

    def forward_signal(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        if select([status_reader], [], [], 0)[0]:
            mpiexec_process.send_signal(signal_number)
        elif len(received_signals) == 1:  # MPI_Init would block forever on a process that the signal killed
            mpiexec_process.kill()
            os.close(liveness_writer)

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, forward_signal)
    mpiexec_output, _ = mpiexec_process.communicate()
    os.set_blocking(status_reader, False)
    with open(status_reader, "rb", buffering=0) as pipe:
        if status_bytes := (pipe.read(2) or b"")[1:]:
            return status_bytes[0]
    if received_signals:
        print("merlinpy: interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    print(f"merlinpy: {_describe_crash(mpiexec_output)}", file=sys.stderr)
    return 1


def _describe_crash(mpiexec_output: str) -> str:
    _, marker, suffix = mpiexec_output.partition("EXIT STRING: ")
    if not marker:
        return f"one of the processes ended early, so the run has no results.\n{mpiexec_output}".rstrip()
    cause = suffix.splitlines()[0]
    hint = " It may have run out of memory." if "signal 9" in cause else ""
    return f"one of the processes was ended by a signal, so the run has no results: {cause}.{hint}"
