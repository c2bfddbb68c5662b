"""Runs the `merlinpy` command in a new process, forked from a server that has imported the slow libraries."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
PRELOADED_MODULES = [
    "click",
    "matplotlib.figure",
    "networkx",
    "pytest",
    "scipy.sparse",
    "yaml",
    "merlinpy.cli._running",
]
TIMEOUT_SECONDS = 300


def call_main(arguments, directory, output_paths):
    from merlinpy.cli import main

    for descriptor, path in enumerate(output_paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    os.chdir(directory)
    sys.argv = ["merlinpy", *arguments]
    main()


def run_forked(arguments, directory):
    CONTEXT.set_forkserver_preload(PRELOADED_MODULES)
    with tempfile.NamedTemporaryFile() as stdout, tempfile.NamedTemporaryFile() as stderr:
        output_paths = stdout.name, stderr.name
        process = CONTEXT.Process(target=call_main, args=(arguments, directory, output_paths))
        process.start()
        process.join(TIMEOUT_SECONDS)
        process.kill()
        outputs = [Path(path).read_text() for path in output_paths]
    return subprocess.CompletedProcess(arguments, process.exitcode, *outputs)
