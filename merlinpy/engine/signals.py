"""Requests to terminate: SIGTERM, which batch systems send at a time limit, and the exit of a parent process."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


def _forward_sigterm(_: int, frame: FrameType | None) -> None:
    # A batch system and mpiexec may each deliver a SIGTERM, and a second interrupt would discard the results.
    ignore_sigterm()
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)


def ignore_sigterm() -> None:
    """Disable the handler of `install_sigterm_handler`, if it is installed."""
    if signal.getsignal(signal.SIGTERM) is _forward_sigterm:
        signal.signal(signal.SIGTERM, lambda *_: None)  # subprocesses would inherit SIG_IGN


def install_sigterm_handler() -> None:
    """Call the current SIGINT handler on the first SIGTERM, and ignore later ones."""
    signal.signal(signal.SIGTERM, _forward_sigterm)


@contextmanager
def interrupt_on_sigterm() -> Iterator[None]:
    """Apply `install_sigterm_handler` within the block, unless the program handles SIGTERM itself."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    install_sigterm_handler()
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def call_on_eof(pipe: int, callback: Callable[[], object]) -> None:
    """Call `callback` on a daemon thread when the parent process, which holds the write end of `pipe`, exits."""

    def wait_for_eof() -> None:
        os.read(pipe, 1)
        callback()

    threading.Thread(target=wait_for_eof, daemon=True).start()
