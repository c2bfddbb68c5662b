"""`merlinpy run` as one of several processes."""

import io
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from typing import NoReturn

from merlinpy.api.script import session
from merlinpy.cli._errors import INTERRUPTED, USER_ERROR, report_errors
from merlinpy.engine.signals import call_on_eof, ignore_sigterm, install_sigterm_handler
from merlinpy.parallel.installation import require_mpi
from merlinpy.parallel.launch import LAUNCHER_VARIABLE

_DRAIN_SECONDS = 0.1  # time for mpiexec or srun to forward buffered output before MPI_Abort


def run_as_mpi_rank(file: str, run: Callable[[bool], int]) -> NoReturn:
    """Call `run(is_root)`, which returns an exit status. If any rank fails, rank 0 reports the error and aborts all."""
    require_mpi()
    # Only rank 0 handles SIGINT and SIGTERM, after MPI initialization.
    interrupt_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    ignore_sigterm()
    status_pipe = _attach_to_launcher()
    from merlinpy.parallel.communicator import Communicator, PeerFailure
    from merlinpy.parallel.mpi_processes import MpiProcesses

    communicator = Communicator.join_world("-n 1")
    error_buffer = io.StringIO()
    with ExitStack() as stack:
        processes = session.get_current().processes = MpiProcesses(communicator, file)
        if not communicator.is_root:
            sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
            stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
            stack.enter_context(redirect_stderr(error_buffer))
        try:
            if communicator.is_root:
                signal.signal(signal.SIGINT, interrupt_handler)
                install_sigterm_handler()
                if status_pipe is not None:
                    os.write(status_pipe, b"+")
            exit_status, is_clean_exit = _run_and_finish(
                lambda: run(communicator.is_root), processes.finish, error_buffer
            )
        except PeerFailure as failure:
            sys.stderr.write(failure.message)
            exit_status, is_clean_exit = failure.status, False
        except KeyboardInterrupt:
            exit_status, is_clean_exit = INTERRUPTED, False
        if not is_clean_exit and not communicator.is_root:
            processes.leave_script()
            communicator.report_failure(exit_status, error_buffer.getvalue())
    if communicator.is_root and status_pipe is not None:
        os.write(status_pipe, bytes([exit_status & 255]))
    if is_clean_exit:
        sys.exit(exit_status if communicator.is_root else 0)
    with suppress(OSError):
        sys.stdout.flush()
    time.sleep(_DRAIN_SECONDS if status_pipe is None else 0)
    communicator.abort(exit_status)


def _run_and_finish(run: Callable[[], int], finish: Callable[[], None], error_buffer: io.StringIO) -> tuple[int, bool]:
    """Return the exit status and whether the other ranks terminate normally."""
    try:
        with report_errors():
            try:
                exit_status = _get_exit_status(run)
                finish()
                return exit_status, True
            except BaseException:
                error_buffer.seek(error_buffer.truncate(0))  # discard earlier output, which duplicates that of rank 0
                raise
    except SystemExit as exit_request:
        if isinstance(exit_request.code, int):
            return exit_request.code, False
        print(exit_request.code, file=sys.stderr)
        return USER_ERROR, False


def _get_exit_status(run: Callable[[], int]) -> int:
    try:
        return run()
    except SystemExit as exit_request:
        if exit_request.code:
            raise
        return 0


def _attach_to_launcher() -> int | None:
    """Adopt the launcher's stdout and stderr, and exit when it exits. Return the pipe for the exit status."""
    if LAUNCHER_VARIABLE not in os.environ:
        return None
    stdout_fd, stderr_fd, status_pipe, parent_pipe = map(int, os.environ.pop(LAUNCHER_VARIABLE).split())
    os.dup2(stdout_fd, 1)
    os.dup2(stderr_fd, 2)
    sys.stdout.reconfigure(line_buffering=os.isatty(1))  # type: ignore[union-attr]
    call_on_eof(parent_pipe, lambda: os._exit(USER_ERROR))
    return status_pipe
