"""Runs many files in one set of processes, because MPI startup takes longer than most cases.

    [mpiexec -n N] python many_runs.py DIRECTORY 'FILE ARGS'...

Each run uses DIRECTORY/INDEX as its working directory, and writes its results, stdout and stall report there.
"""

import contextlib
import json
import os
import sys
from pathlib import Path

import merlinpy
from merlinpy.api.script import session
from merlinpy.parallel.installation import get_launched_size

output_directory, lines = Path(sys.argv[1]).resolve(), [line.split() for line in sys.argv[2:]]
runs = [(Path(file).resolve(), args) for file, *args in lines]
is_root = True
if get_launched_size() > 1:
    from merlinpy.parallel.communicator import Communicator
    from merlinpy.parallel.mpi_processes import MpiProcesses

    communicator = Communicator()
    session.get_current().processes, is_root = MpiProcesses(communicator, lines[0][0]), communicator.is_root

for run_index, (file, args) in enumerate(runs):
    (run_directory := output_directory / str(run_index)).mkdir(parents=True, exist_ok=True)
    os.chdir(run_directory)
    with open("printed" if is_root else os.devnull, "w") as stdout_file, contextlib.redirect_stdout(stdout_file):
        try:
            results = merlinpy.run(file, args)
        except merlinpy.StallError as stall:
            results = stall.results
            print(stall)
        except SystemExit:  # only the root process gets the results
            continue
    if is_root:
        Path("results.json").write_text(json.dumps(results.to_dict()))
