"""Measures the processor time that a step of a paused run adds to its simulation, on a 50-router Slim Fly."""

import time
from pathlib import Path

from merlinpy.api.presets.bare_graph import create_graph_preset

GRAPH_PATH = Path(__file__).parent.parent / "graphs/slimfly-50.graphml"
STEP_COUNT = 1000


def measure_seconds(step_time: int, step_count: int, reads_view: bool = False) -> float:
    simulation = create_graph_preset(str(GRAPH_PATH), {"load": 0.1}).system.start(quiet=True).run_until("1us")
    start_time = time.process_time()
    for _ in range(step_count):
        simulation.run_for(step_time)
        if reads_view:
            simulation.get_view()
    return time.process_time() - start_time


if __name__ == "__main__":
    print("| Step | Its simulation | Stepping adds | With get_view() |\n|---|---|---|---|")
    for step_time in (1, 10_000):
        base, stepped, viewed = (
            min(measure_seconds(*arguments) for _ in range(3)) * 1e6 / STEP_COUNT
            for arguments in ((step_time * STEP_COUNT, 1), (step_time, STEP_COUNT), (step_time, STEP_COUNT, True))
        )
        print(f"| {step_time:,} ps | {base:.0f} us | {stepped - base:.0f} us | {viewed - base:.0f} us |")
