"""merlinpy's exception classes, and helpers that format their messages."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class MerlinError(Exception):
    """Base class of the errors that merlinpy raises deliberately."""


class ConfigError(MerlinError, ValueError):
    """Invalid input. The message names the value and how to fix it."""


class MissingParameterError(ConfigError):
    """The required `parameter` is unset."""

    def __init__(self, message: str, parameter: str = "") -> None:
        super().__init__(message)
        self.parameter = parameter


class UnknownAttributeError(ConfigError, AttributeError):
    """A script used an attribute that the object does not have."""


class StallError(MerlinError):
    """The run cannot make progress. The message lists the blocked components; `results` holds partial results."""

    results: Any = None


class ComponentError(MerlinError):
    """A component's code raised the exception in `__cause__`."""


class OutputError(MerlinError, OSError):
    """An output file could not be written, usually because the disk is full. An existing file is unchanged."""


class Interrupted(KeyboardInterrupt):
    """A signal ended the run. `results` holds partial results."""

    results: Any = None


@contextmanager
def prefix_errors(prefix: object) -> Iterator[None]:
    """Prepend `prefix` to the message of any ConfigError."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{prefix}: {error}") from None


def check_interrupt() -> None:
    """Let the interpreter run pending signal handlers, which compiled code never does."""


def is_disk_full(error: BaseException | None) -> bool:
    """Whether `error` or its cause is a failed write to an output, or the lack of space for another file."""
    if isinstance(error, OSError):
        return isinstance(error, OutputError) or error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return error is not None and is_disk_full(error.__cause__)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether `error` or its cause is a failed memory allocation, in Python, a system call or the dynamic loader."""
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return True
    if isinstance(error, ImportError) and "failed to map segment" in str(error):
        return True
    return error is not None and is_out_of_memory(error.__cause__)


def is_user_code(filename: str) -> bool:
    """Whether `filename` is user code, as opposed to merlinpy, click or contextlib."""
    import contextlib

    import click

    # Compiled frames have relative file names.
    directories = os.path.dirname(os.path.dirname(__file__)), "merlinpy", os.path.dirname(click.__file__)
    library_prefixes = tuple(directory + os.sep for directory in directories)
    return not filename.startswith(library_prefixes) and filename != contextlib.__file__


def find_user_line(error: BaseException) -> str:
    """Return the innermost file and line of user code in the traceback of `error`, or an empty string."""
    import traceback

    locations = [
        (frame.f_code.co_filename, line_number) for frame, line_number in traceback.walk_tb(error.__traceback__)
    ]
    user_lines = (
        f"{os.path.basename(file)}, line {line_number}"
        for file, line_number in reversed(locations)
        if is_user_code(file)
    )
    return next(user_lines, "")


def suggest_name(name: object, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `choices` to `name`, or lists them."""
    import difflib

    names = sorted(choices)
    matches = difflib.get_close_matches(str(name), names, n=1)
    if matches:
        return f"Did you mean {matches[0]!r}?"
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:40])}{', ...' if len(names) > 40 else ''}."
