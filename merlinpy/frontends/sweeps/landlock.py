"""Kernel enforcement of write restrictions with Landlock (Linux 5.13 and later), which subprocesses inherit."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable

# From <linux/landlock.h> and <linux/prctl.h>. The system call numbers are the same on x86-64 and AArch64.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_QUERY_VERSION = _RULE_PATH_BENEATH = 1
_SET_NO_NEW_PRIVS = 38
# The access rights that modify the file system, by ABI version: bit 1 is WRITE_FILE, bits 4 to 12 are REMOVE_* and
# MAKE_*, bit 13 is REFER (version 2) and bit 14 is TRUNCATE (version 3).
_WRITE_ACCESS = {1: 0x1FF2, 2: 0x3FF2, 3: 0x7FF2}


def restrict_writes(directories: Iterable[str]) -> bool:
    """Forbid this thread and its children to write outside `directories`. Return False if the kernel cannot."""
    if sys.platform != "linux":
        return False
    libc = ctypes.CDLL(None)
    abi_version: int = libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _QUERY_VERSION)
    if abi_version < 1:
        return False
    access_mask = _WRITE_ACCESS[min(abi_version, 3)]
    ruleset_fd = libc.syscall(_CREATE_RULESET, struct.pack("=Q", access_mask), ctypes.c_size_t(8), 0)
    for directory in directories:
        directory_fd = os.open(directory, os.O_PATH)
        libc.syscall(_ADD_RULE, ruleset_fd, _RULE_PATH_BENEATH, struct.pack("=Qi", access_mask, directory_fd), 0)
        os.close(directory_fd)
    libc.prctl(_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    is_restricted: bool = libc.syscall(_RESTRICT_SELF, ruleset_fd, 0) == 0
    os.close(ruleset_fd)
    return is_restricted
