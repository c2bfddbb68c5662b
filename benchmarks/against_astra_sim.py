"""Replays the runs of a JSON file of ASTRA-sim's results, and prints the largest error of a rank's finish time.

python benchmarks/against_astra_sim.py EXPECTED.json [--fidelity flow packet] [--with-system]

The file has {"astra_sim": {"runs": [{"workload", "system", "network", "comm_groups", "finish_ns"}, ...]}}, with paths
relative to it.
"""

import argparse
import io
import json
from contextlib import redirect_stdout
from pathlib import Path

import merlinpy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("expected", type=Path)
    parser.add_argument("--fidelity", nargs="+", default=["flow", "packet"])
    parser.add_argument("--with-system", action="store_true", help="also read each run's system file")
    args = parser.parse_args()
    directory = args.expected.parent
    print(f"| Workload | Network | ASTRA-sim, us | {' | '.join(args.fidelity)} |")
    for run in json.loads(args.expected.read_text())["astra_sim"]["runs"]:
        options = {"comm_groups": run["comm_groups"] and directory / run["comm_groups"]}
        options["system_file"] = directory / run["system"] if args.with_system else None
        cells = []
        for fidelity in args.fidelity:
            with redirect_stdout(io.StringIO()):
                results = merlinpy.replay(
                    directory / run["workload"], directory / run["network"], fidelity=fidelity, **options
                )
            errors = [
                rank.finish_s * 1e9 / time - 1 for rank, time in zip(results.ranks, run["finish_ns"], strict=True)
            ]
            last_error = max(rank.finish_s for rank in results.ranks) * 1e9 / max(run["finish_ns"]) - 1
            cells.append(f"{last_error:+.1%} (any rank: {max(errors, key=abs):+.1%})")
        name = run["workload"].removesuffix("/t").rpartition("/")[2]
        print(
            f"| {name} | {Path(run['network']).stem} | {max(run['finish_ns']) / 1000:,.1f} | {' | '.join(cells)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
