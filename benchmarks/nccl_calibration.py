"""Calibrates Nccl on every other row of nccl-tests tables, and prints its mean error on the remaining rows.

python benchmarks/nccl_calibration.py [--server dgx-h100] TABLE...
"""

import argparse
import re
import tempfile
from pathlib import Path
from statistics import fmean

from merlinpy import Nccl, topoCluster
from merlinpy.cost import CostModel
from merlinpy.traffic.collectives.nccl.calibration import read_nccl_tests

SIZES = range(1 << 20, (1 << 30) + 1)


def compute_error(model, table, library, sizes):
    times = dict(zip(table.sizes, table.times, strict=True))
    estimates = {
        size: model.rank(table.operation, size, library=library).best.time_s for size in sizes if size in SIZES
    }
    return fmean(abs(time / times[size] - 1) for size, time in estimates.items())


def remove_rows(text, sizes):
    return re.sub(r"(?m)^ *(\d+) +\d+ .*\n", lambda row: "" if int(row[1]) in sizes else row[0], text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--server", default="dgx-h100")
    args = parser.parse_args()
    print("| Operation | GPUs | Uncalibrated | Even rows held out | Odd rows held out |\n|---|--:|--:|--:|--:|")
    for path in args.tables:
        [table] = read_nccl_tests(path)
        shape = {"servers": len(table.server_sizes), "gpus_per_server": table.server_sizes[0]}
        model = CostModel(topoCluster(server=args.server, **shape))
        errors = [compute_error(model, table, Nccl(), table.sizes)]
        for held_out_sizes in (table.sizes[::2], table.sizes[1::2]):
            with tempfile.TemporaryDirectory() as directory:
                reduced_path = Path(directory, path.name)
                reduced_path.write_text(remove_rows(path.read_text(), held_out_sizes))
                errors.append(compute_error(model, table, Nccl(calibration=reduced_path), held_out_sizes))
        print(f"| {table.operation} | {sum(table.server_sizes)} | {' | '.join(f'{error:.1%}' for error in errors)} |")


if __name__ == "__main__":
    main()
