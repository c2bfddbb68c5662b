"""A full disk or exhausted memory gives a one-line message, and leaves existing files unchanged."""

import resource
import sys
from pathlib import Path

import networkx as nx
import pytest

APPLICATIONS = Path(__file__).parents[2] / "examples" / "applications"
TIMES = "--warmup-time 200ns --collect-time 200ns"
STATISTICS = """
make_system(make_topo()).build()
sst.setStatisticLoadLevel(1); sst.enableAllStatisticsForAllComponents({"rate": "20ns"})
sst.setStatisticOutput("sst.statOutputCSV", {"filepath": "old.csv"})
"""


def limit_file_size():
    """Limit files to 60 bytes, so that writes fail with EFBIG on the same code path as ENOSPC."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (60, 60))


@pytest.mark.parametrize(
    "command_line",
    [
        f"run ring.graphml {TIMES} --json old.json",
        "run case.py --json old.json",
        f"sweep ring.graphml {TIMES} --csv old.csv",
        "routes ring.graphml -o old.csv",
        "topo torus --shape 4 -o old.json",
        "cost allreduce --size 1MB --ranks 4 --alpha 1us --beta 1GB/s --json old.json",
        f"platform {APPLICATIONS}/cluster.xml --json old.json",
        "examples new",
    ],
    ids=lambda command_line: "-".join(Path(word).name for word in command_line.split()[:2]),
)
def test_full_disk_reports_error_and_preserves_files(run_command, write_script, tmp_path, monkeypatch, command_line):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    nx.write_graphml(nx.cycle_graph(4), tmp_path / "ring.graphml")
    write_script(STATISTICS)
    for file_name in ("old.json", "old.csv"):
        (tmp_path / file_name).write_text("old")
    original_contents = {path: path.read_text() for path in tmp_path.iterdir()}
    process = run_command(*command_line.split(), preexec_fn=limit_file_size)
    assert process.returncode == 1 and "Traceback" not in process.stderr, process.stderr
    assert "merlinpy: cannot write " in process.stderr and "File too large" in process.stderr
    assert {path: path.read_text() for path in tmp_path.glob("[!.]*")} == original_contents


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_full_device_reports_write_error(run_command):
    process = run_command("topo", "torus", "--shape", "4", "-o", "/dev/full")
    assert (process.returncode, process.stderr) == (1, "merlinpy: cannot write /dev/full: No space left on device.\n")


@pytest.mark.parametrize("command", ["run", "sweep"])
def test_out_of_memory_reports_error_and_preserves_files(run_command, write_script, tmp_path, command):
    script_text = """
        class Allocating(hr_router):
            def packet_arrived(self, request, port):
                bytearray(1 << 60)
        make_system(make_topo(router=make_router(Allocating))).build()
    """
    (tmp_path / "old.json").write_text("old")
    process = run_command(command, write_script(script_text), "--json", "old.json")
    assert process.returncode == 1 and "merlinpy: out of memory" in process.stderr and "Traceback" not in process.stderr
    assert (tmp_path / "old.json").read_text() == "old"
