"""Runs one point in a subprocess. A sweep submits `run_point` to its executor.

Process isolation keeps points independent, and keeps a crash or hang from affecting the executor's workers.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress

from merlinpy.engine.errors import OutputError
from merlinpy.engine.io.output import convert_write_errors, write_atomically
from merlinpy.frontends.sweeps import point
from merlinpy.frontends.sweeps.point import PointJob, PointOutcome
from merlinpy.frontends.sweeps.workspace import Workspace

_WORKER_PROGRAM = """
import json, sys
sys.path[:] = json.loads(sys.argv[1])
from merlinpy.frontends.sweeps.worker import main
main(*sys.argv[2:])
"""
_lock = threading.Lock()
_running_processes: dict[subprocess.Popen[bytes], str] = {}  # values are invocation ids
_stopped_invocations: set[str] = set()


def run_point(job: PointJob, prefix: str, timeout: float | None, invocation_id: str) -> tuple[PointOutcome, str]:
    """Run `job` and return its outcome and its new directory, whose path starts with `prefix`.

    `invocation_id` identifies the call of `sweep`. Raises OutputError if the point's files cannot be written.
    """
    store_directory, name_prefix = os.path.split(prefix)
    with convert_write_errors(store_directory), tempfile.TemporaryDirectory(prefix="merlinpy-") as workspace_root:
        directory = tempfile.mkdtemp(prefix=name_prefix, dir=store_directory)
        with write_atomically(os.path.join(directory, point.JOB_FILE)) as job_file:
            job_file.write(job.to_json())
        exit_code = _run_worker(directory, workspace_root, timeout, invocation_id)
        if exit_code == os.EX_IOERR:
            raise OutputError(f"cannot write a point's results to {directory}. Check that the disk has free space.")
        Workspace(workspace_root, directory).save_written_files(job.directory)
    with suppress(FileNotFoundError):
        return point.read_outcome(directory), directory
    if exit_code is None:
        outcome = PointOutcome("timed out", f"it took longer than the timeout of {timeout:g} s.")
    elif invocation_id in _stopped_invocations or -exit_code in (signal.SIGINT, signal.SIGTERM):
        outcome = PointOutcome("interrupted", "its process was terminated by a signal.")
    elif exit_code == -signal.SIGKILL:
        outcome = PointOutcome("crashed", "its process was killed, perhaps for lack of memory. Try fewer workers.")
    else:
        exit_cause = f"the signal {signal.strsignal(-exit_code)!r}" if exit_code < 0 else f"status {exit_code}"
        outcome = PointOutcome("crashed", f"its process ended with {exit_cause} and left no results.")
    return outcome, directory


def _run_worker(directory: str, workspace_root: str, timeout: float | None, invocation_id: str) -> int | None:
    """Return the exit code of the worker process, or None on a timeout."""
    search_path = json.dumps(list(map(os.path.abspath, sys.path)))
    command = [sys.executable, "-P", "-c", _WORKER_PROGRAM, search_path, directory, workspace_root]
    with open(os.path.join(directory, point.OUTPUT_FILE), "wb") as output_file, _lock:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output_file, stderr=output_file, env=os.environ, process_group=0
        )
        _running_processes[process] = invocation_id
        if invocation_id in _stopped_invocations:
            _kill_process_group(process)
    with process:
        try:
            return process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            _kill_process_group(process)
            process.wait()
            with _lock:
                del _running_processes[process]


def _kill_process_group(process: subprocess.Popen[bytes]) -> None:
    """Kill a worker and the subprocesses that its script started."""
    with suppress(ProcessLookupError, PermissionError):  # macOS reports EPERM for a group of zombies
        os.killpg(process.pid, signal.SIGKILL)


def stop_all_points() -> None:
    """Kill every point subprocess of this process. Takes no lock, so it is safe in a signal handler."""
    for process, invocation_id in list(_running_processes.items()):
        _stopped_invocations.add(invocation_id)
        _kill_process_group(process)


def stop_invocation(invocation_id: str) -> None:
    """Kill the point subprocesses of `invocation_id`, including those that are starting."""
    with _lock:
        _stopped_invocations.add(invocation_id)
        for process, owner_id in _running_processes.items():
            if owner_id == invocation_id:
                _kill_process_group(process)
