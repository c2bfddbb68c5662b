"""The examples, the manual's code blocks and the benchmark run and print the expected results."""

import csv
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import merlinpy

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

EXPECTED_OUTPUT = {
    "custom_table": r"75% of all hops went clockwise",
    "degraded_fat_tree": r"DCQCN: +mean +[3-9]\d\d us.*NSCC: +mean +2\d\d us.*controller: +mean +2\d\d us",
    "fabrics": r"credits: +\d+\.\d us, 0 dropped.*DCQCN with PFC: .* 0 dropped.*TCP: +\d+\.\d us",
    "failure_study": r"105 of 1053 links are down, and 0 packets dropped",
    "incast": r"TCP: .* [1-9][\d,]* dropped.*DCQCN: .* [1-9][\d,]* dropped.*DCQCN with PFC: .* 0 dropped",
    "learned_routing": r"Even split: accepted 0\.[45]\d\nLearned split: accepted 0\.(5[5-9]|[67])",
    "link_failure": r"6 us: throughput 0\.\d+, dropped [1-9].*8 us: throughput 0\.\d+, dropped 0.*\[1\] .* 8 to 10 us",
    "own_arbiter": r"LruArbiter: the slowest packet took (\d+) ns.*OldestFirst: the slowest packet took (?!\1)\d+ ns",
    "own_controller": r"Without the controller: accepted 0\.[23][0-3].*With the controller: accepted 0\.(39|4)",
    "own_job": r"1 answered in 179 ns\n.*2 answered in 266 ns\n.*3 answered in 179 ns",
    "own_model": r"right\.replies : .*Sum\.u64 = 2;.*simulated time: 100 ns",
    "own_nic": r"\b(9|10)% of the packets took the longer path",
    "own_pattern": r"1\.5 hops",  # the mean of the hop counts 1 and 2
    "own_routing": r"2\.3 hops",  # 16/7, the mean distance on a ring of eight
    "port_statistics": r"(received 1\d\d packets after 10\d ns on average\n.*){4}",
    "python_api": r"accepted 0\.20.*accepted 0\.40.*saturated at 0\.6",
    "sst_script": r"0\.10 +192\.446 ns\s+0\.40 +202\.054 ns",  # the values that SST prints
    "training_step": r"reduce_after_compute: 71 us.*reduce_during_compute: 49 us",
}


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", sorted({path.stem for path in ROOT.glob("examples/*.py")} - {"common"}))
def test_example(name, capsys):
    merlinpy.run(ROOT / f"examples/{name}.py")
    assert re.search(EXPECTED_OUTPUT[name], capsys.readouterr().out, re.DOTALL)


def test_the_statistics_example_counts_every_hop():
    results = merlinpy.run(ROOT / "examples/port_statistics.py")
    with open("stats.csv", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["StatisticSubId"] in ("port0", "port1")]
    assert sum(int(row["Sum.u64"]) for row in rows) == results.packets.hops


def test_an_example_runs_under_plain_python():
    process = subprocess.run([sys.executable, ROOT / "examples/own_job.py"], capture_output=True, text=True, check=True)
    assert re.search(EXPECTED_OUTPUT["own_job"], process.stdout, re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        "collectives.md",
        "control.md",
        "cost-model.md",
        "ethernet.md",
        "extending.md",
        "graphs.md",
        "platforms.md",
        "rdma.md",
        "results.md",
        "running.md",
        "training.md",
        "tutorial.md",
    ],
)
def test_code_blocks_of_a_page_run_in_order(page):
    code_blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.M | re.S)
    assert any("assert " in block for block in code_blocks)
    for directory in ("examples", "graphs", "topologies"):
        Path(directory).symlink_to(ROOT / directory)
    Path("page.py").write_text("\n".join(code_blocks), encoding="utf-8")
    runpy.run_path("page.py")


def test_tests_referenced_in_manual_exist():
    test_source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/*.py"))
    test_names = {name for page in PAGES for name in re.findall(r"`(test_\w+)`", page.read_text(encoding="utf-8"))}
    assert test_names and not {name for name in test_names if f"def {name}(" not in test_source}


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark pins itself to a core")
def test_the_benchmark_times_only_runs_that_agree(tmp_path):
    script_path = ROOT / "tests/conformance/any/light.py"
    sst_path = tmp_path / "sst"
    sst_path.touch(0o700)

    def run_benchmark(output_path):
        sst_path.write_text(f"#!/bin/sh\ncat {shlex.quote(str(output_path))}\n")
        command = [sys.executable, ROOT / "benchmarks/against_sst.py", sst_path, script_path, "--no-large"]
        return subprocess.run(command, capture_output=True, text=True)

    assert "| Geometric mean |" in run_benchmark(script_path.with_suffix(".out")).stdout
    assert "does not print what SST prints" in run_benchmark(script_path).stderr


def test_random_benchmark_platforms_load(tmp_path):
    script_globals = runpy.run_path(ROOT / "benchmarks/random_platforms.py")
    for seed in range(12):
        zone = script_globals["PlatformGenerator"](seed).generate_zone(2)
        (tmp_path / "platform.xml").write_text(script_globals["format_platform"](zone.xml))
        assert sorted(merlinpy.load_platform(tmp_path / "platform.xml").hosts) == sorted(zone.hosts)


def test_examples_are_copied_only_to_a_new_directory(run_command):
    assert "cd 'my copy' && merlinpy run graphs/" in run_command("examples", "my copy").stdout
    script_path = Path("my copy/examples/sst_script.py")
    assert script_path.read_bytes() == (ROOT / "examples/sst_script.py").read_bytes()
    script_path.write_text("edited")
    second_process = run_command("examples", "my copy")
    assert (second_process.returncode, script_path.read_text()) == (
        2,
        "edited",
    ) and "Name a new directory" in second_process.stderr


def test_wheel_includes_every_example():
    data_files = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["data-files"]
    packaged_paths = {path for patterns in data_files.values() for pattern in patterns for path in ROOT.glob(pattern)}
    source_paths = {path for name in ("examples", "graphs", "topologies") for path in (ROOT / name).rglob("[!.]*.*")}
    assert packaged_paths == {path for path in source_paths if path.suffix != ".pyc"}
