"""Exit statuses, and tracebacks that show only the user's code."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from merlinpy.engine.errors import ComponentError, ConfigError, is_disk_full, is_out_of_memory, is_user_code

USER_ERROR, BAD_INPUT, STALLED, INTERRUPTED = 1, 2, 3, 130


@contextmanager
def report_errors() -> Iterator[None]:
    """Convert an exception into an error message and an exit status."""
    try:
        yield
    except KeyboardInterrupt:
        print("merlinpy: interrupted.", file=sys.stderr)
        sys.exit(INTERRUPTED)
    except ConfigError as error:
        print(f"merlinpy: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except BrokenPipeError:  # the pipe is closed: discard buffered output
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(USER_ERROR)
    except Exception as error:
        cause = error.__cause__ or error
        if is_out_of_memory(error):
            print("merlinpy: out of memory. Use a smaller input, or raise the memory limit.", file=sys.stderr)
        elif is_disk_full(error):
            reason = cause.strerror if isinstance(cause, OSError) and cause.errno else None
            print(f"merlinpy: cannot write the output: {reason}." if reason else f"merlinpy: {cause}", file=sys.stderr)
        else:
            show_user_error(error)
        sys.exit(USER_ERROR)


def show_user_error(error: BaseException) -> None:
    """Print the traceback frames in user code, or all frames if there are none."""
    import traceback

    cause = error.__cause__ if isinstance(error, ComponentError) and error.__cause__ else error
    traceback_exception = traceback.TracebackException.from_exception(cause)
    user_frames = [frame for frame in traceback_exception.stack if is_user_code(frame.filename)]
    if user_frames or isinstance(cause, SyntaxError):
        traceback_exception.stack = traceback.StackSummary.from_list(user_frames)
    sys.stderr.writelines(traceback_exception.format())
    if cause is not error:
        print(f"merlinpy: {error}", file=sys.stderr)
