"""A point's private, copy-on-write view of the file system.

The workspace is a temporary directory that mirrors "/" with symbolic links. The point runs in the mirror of its working
directory, so relative paths, `..`, `~` and `__file__` find the user's files. A link is replaced by a copy before it is
written, and a write to a path outside the workspace fails.
"""

import errno
import filecmp
import os
import re
import shutil
import sys
import tempfile
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from merlinpy.frontends.sweeps.landlock import restrict_writes
from merlinpy.frontends.sweeps.point import WRITTEN_FILES

# Limits on what is copied in advance for C libraries and subprocesses, whose writes raise no audit event. The lower
# count applies until the script starts a subprocess, if the kernel protects the other files.
_MAX_COPIED_ENTRIES, _MAX_INITIAL_ENTRIES = 1000, 50
_MAX_COPIED_BYTES = 32 << 20
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Audit events that modify the contents or metadata of their first argument.
_CONTENT_EVENTS = {
    *("open", "os.chmod", "os.link", "os.rmdir", "os.truncate", "os.utime", "shutil.rmtree", "sqlite3.connect"),
}
# Audit event -> indices of the arguments whose directory entries it creates or removes.
_ENTRY_EVENTS = {"os.link": (1,), "os.mkdir": (0,), "os.remove": (0,), "os.rename": (0, 1), "os.symlink": (1,)}
# Audit event -> index of the argument that holds the command line.
_SPAWN_EVENTS = {"subprocess.Popen": 1, "os.system": 0, "os.posix_spawn": 1, "os.exec": 1}
_HANDLED_EVENTS = {*_CONTENT_EVENTS, *_ENTRY_EVENTS, *_SPAWN_EVENTS, "os.scandir"}
_COMMAND_TOKEN = re.compile(r"""[^\s=<>|;&"']+""")


class Workspace:
    def __init__(self, root: str, point_directory: str) -> None:
        """`root` is a temporary directory. The store, which contains `point_directory`, is omitted from the mirror."""
        self._root = os.path.realpath(root)
        self._mirror = os.path.join(self._root, "mirror")
        self._point_directory = os.path.realpath(point_directory)
        system_directories = ["/dev", "/proc"] if sys.platform == "linux" else ["/dev"]
        self._writable_directories = [self._root, self._point_directory, *system_directories]
        self._omitted_paths = {self._root}
        self._is_kernel_enforced = self._has_subprocess = False
        self._copied_directories: list[str] = []
        self._hook_lock = threading.RLock()
        self._is_in_hook = False  # the audit hook ignores its own file operations

    @property
    def has_unconfined_subprocess(self) -> bool:
        return self._has_subprocess and not self._is_kernel_enforced

    def confine_process(self, directory: str, file: str) -> str:
        """Confine this process and its children to the mirror of `directory`. Return the path that now names `file`."""
        if not Path(directory).is_relative_to(store_directory := os.path.dirname(self._point_directory)):
            self._omitted_paths.add(store_directory)
        working_directory, home_directory = self._mirror + directory, self._mirror + os.path.realpath(Path.home())
        file_path = self._mirror + os.path.normpath(os.path.join(directory, file))
        temporary_directory = os.path.join(self._root, "tmp")
        os.mkdir(temporary_directory)
        self._link_entries("/", self._mirror)
        self._make_private(working_directory)
        self._is_kernel_enforced = restrict_writes(self._writable_directories)
        self._copied_directories = list(dict.fromkeys([working_directory, os.path.dirname(file_path)]))
        if file.lower().endswith(".py"):
            self._make_private(file_path)
            self._copy_small_files(_MAX_INITIAL_ENTRIES if self._is_kernel_enforced else _MAX_COPIED_ENTRIES)
        os.chdir(working_directory)
        os.environ.update(PWD=working_directory, HOME=home_directory, TMPDIR=temporary_directory)
        tempfile.tempdir = None  # makes `tempfile` read TMPDIR again
        sys.addaudithook(self._handle_audit_event)
        return file_path if os.path.isabs(file) else file

    def restore_paths(self, text: str) -> str:
        """Replace each path into the mirror with the original path."""
        return text.replace(self._mirror, "")

    def delete_files(self) -> None:
        """Delete the workspace from within the point, which must then exit."""
        with self._hook_lock:
            self._is_in_hook = True
            shutil.rmtree(self._root, ignore_errors=True)

    def save_written_files(self, directory: str) -> None:
        """Move the files written in the mirror to the point's WRITTEN_FILES directory.

        They keep their paths relative to the working `directory`, with `_parent` in place of `..`.
        """
        for parent_directory, _, file_names in os.walk(self._mirror):
            for name in file_names:
                path = Path(parent_directory, name)
                original_path = str(path).removeprefix(self._mirror)
                if path.is_file(follow_symlinks=False) and not _is_same_content(path, original_path):
                    relative_names = os.path.relpath(original_path, directory).split("/")
                    escaped_names = ("_parent" if name == ".." else name for name in relative_names)
                    target_path = Path(self._point_directory, WRITTEN_FILES, *escaped_names)
                    target_path.parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(path, target_path)

    def _link_entries(self, source_path: str, target_path: str) -> None:
        """Create the directory `target_path` with a symbolic link to each entry of `source_path`."""
        os.mkdir(target_path)
        with suppress(PermissionError):  # an ancestor of the working directory may be unreadable
            for entry in os.scandir(source_path):
                if entry.path not in self._omitted_paths:
                    os.symlink(entry.path, os.path.join(target_path, entry.name))

    def _replace_link(self, path: str) -> None:
        """Replace a link to a file with a copy, or a link to a directory with a directory of links."""
        source_path = os.path.realpath(path)
        if os.path.isdir(source_path):
            os.remove(path)
            self._link_entries(source_path, path)
        elif os.path.isfile(source_path) and os.access(source_path, os.R_OK):
            os.remove(path)
            shutil.copy2(source_path, path)

    def _make_private(self, path: str) -> None:
        """Replace every component of `path` that is a link from the mirror to the user's files."""
        if not Path(path).is_relative_to(self._mirror):
            return
        path_prefix = self._mirror
        for name in Path(path).relative_to(self._mirror).parts:
            path_prefix = os.path.join(path_prefix, name)
            if os.path.islink(path_prefix) and not self._is_writable(path_prefix):
                self._replace_link(path_prefix)

    def _copy_small_files(self, max_entry_count: int) -> None:
        """Copy the working directory and the script's directory breadth first, except hidden ones and virtualenvs."""
        queue, entry_count, byte_count = deque(map(Path, self._copied_directories)), 0, 0
        while queue and entry_count < max_entry_count:
            with suppress(PermissionError, FileNotFoundError):
                directory = queue.popleft()
                self._make_private(str(directory))
                for path in sorted(directory.iterdir())[: max_entry_count - entry_count]:
                    entry_count += 1
                    if path.is_symlink() and not _is_mirror_link(path):
                        continue
                    if path.is_dir() and not (path.name.startswith(".") or (path / "pyvenv.cfg").exists()):
                        queue.append(path)
                    elif path.is_symlink() and path.is_file() and byte_count + path.stat().st_size <= _MAX_COPIED_BYTES:
                        byte_count += path.stat().st_size
                        self._replace_link(str(path))

    def _is_writable(self, path: str) -> bool:
        return any(map(Path(os.path.realpath(path)).is_relative_to, self._writable_directories))

    def _handle_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _HANDLED_EVENTS or (event == "open" and not arguments[2] & _WRITE_FLAGS):
            return
        with self._hook_lock:
            if not self._is_in_hook:
                self._is_in_hook = True
                try:
                    self._prepare_event(event, arguments)
                finally:
                    self._is_in_hook = False

    def _prepare_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _SPAWN_EVENTS:
            if not self._has_subprocess:
                self._has_subprocess = True
                self._copy_small_files(_MAX_COPIED_ENTRIES)
            self._prepare_command(arguments[_SPAWN_EVENTS[event]])
        elif isinstance(arguments[0], int):  # a file descriptor
            return
        elif event == "os.scandir":
            self._prepare_scan(_get_absolute_path(arguments[0] or "."))
        elif event in _CONTENT_EVENTS:
            self._prepare_write(_get_absolute_path(arguments[0]))
        for argument_index in _ENTRY_EVENTS.get(event, ()):
            self._prepare_write(os.path.dirname(_get_absolute_path(arguments[argument_index])))

    def _prepare_write(self, path: str) -> None:
        self._make_private(path)
        if not self._is_writable(path):
            message = "a sweep point cannot write outside its private working directory. Use a relative path"
            raise PermissionError(errno.EACCES, message, path)

    def _prepare_command(self, command: Any) -> None:
        """Make every path in a subprocess's command line private, except executables."""
        for argument in [command] if isinstance(command, str | bytes | os.PathLike) else command:
            argument_text = os.fsdecode(argument)
            for path in map(os.path.abspath, {argument_text, *_COMMAND_TOKEN.findall(argument_text)}):
                if not (os.path.isfile(path) and os.access(path, os.X_OK)):
                    self._make_private(path)

    def _prepare_scan(self, directory: str) -> None:
        """Replace the links to subdirectories, which `os.walk` and recursive globs would not follow."""
        if not directory.startswith(self._mirror) or not os.path.isdir(directory):
            return
        self._make_private(directory)
        for path in Path(directory).iterdir():
            if _is_mirror_link(path) and path.is_dir():
                self._replace_link(str(path))


def _get_absolute_path(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))


def _is_mirror_link(path: Path) -> bool:
    """Whether `path` links to a file or directory, as opposed to one of the user's own symbolic links."""
    return path.is_symlink() and not path.readlink().is_symlink()


def _is_same_content(path: Path, original_path: str) -> bool:
    return os.path.isfile(original_path) and filecmp.cmp(path, original_path)
