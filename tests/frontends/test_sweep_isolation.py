"""Sweeps: resumption, interrupts, and the isolation of points from each other and from the user's files."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import networkx as nx
import pytest

import merlinpy
from merlinpy import ConfigError
from merlinpy.frontends.sweeps import workspace

RING = "\nmake_system(make_topo()).build()\n"


@pytest.fixture(autouse=True)
def _enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def test_points_are_reused_only_when_the_same_sweep_is_resumed(write_script):
    path = write_script(RING)

    def list_reused(loads, **options):
        return [point.reused for point in merlinpy.sweep(path, {"load": loads}, **options).points]

    assert list_reused([0.1], resume=True) == list_reused([0.1]) == [False]
    assert list_reused([0.1], resume=True) == [True]
    assert list_reused([0.1, 0.2], resume=True) == [False, False]
    for outcome_file in Path().glob(".merlinpy-sweep/*/outcome.json"):
        outcome_file.write_text("{")
    assert list_reused([0.1], resume=True) == [False]


def test_resume_is_rejected_after_a_named_input_changes(write_script):
    file_names = ["helper.py", "indirect.py", "literal.txt", "argument.txt"]
    for name in file_names:
        Path(name).write_text("import indirect\n" if name == "helper.py" else "")
    path = write_script("import helper; open('literal.txt').read()" + RING)
    merlinpy.sweep(path, args=["--data=argument.txt"])
    for input_path in map(Path, [path, *file_names]):
        original_content = input_path.read_text()
        input_path.write_text(original_content + "\n")
        with pytest.raises(ConfigError, match=rf"cannot resume.*{input_path.stem}.* changed"):
            merlinpy.sweep(path, args=["--data=argument.txt"], resume=True)
        input_path.write_text(original_content)
    assert merlinpy.sweep(path, args=["--data=argument.txt"], resume=True).points[0].reused


def test_sweep_does_not_reuse_points_of_another_plugin_version(write_script, monkeypatch):
    path = write_script("from plugin import latency; make_system(make_topo(link_latency=latency)).build()")
    latencies = []
    for latency in ("20ns", "90ns"):
        Path(latency).mkdir()
        Path(latency, "plugin.py").write_text(f"latency = {latency!r}")
        monkeypatch.syspath_prepend(Path(latency).absolute())
        if latencies:
            with pytest.raises(ConfigError, match="module plugin changed"):
                merlinpy.sweep(path, resume=True)
        latencies.append(merlinpy.sweep(path).rows[0]["latency_mean_ns"])
    assert latencies[1] > latencies[0] + 50


def test_points_fail_after_referenced_input_changes(write_script, monkeypatch):
    Path("data.txt").write_text("old")
    path = write_script("open('data.txt').read()" + RING)
    run_point = merlinpy.frontends.sweeps.process.run_point

    def edit_and_run(*arguments):
        Path("data.txt").write_text("edited")
        return run_point(*arguments)

    monkeypatch.setattr("merlinpy.frontends.sweeps.process.run_point", edit_and_run)
    results = merlinpy.sweep(path, {"load": [0.1, 0.2]}, workers=1)
    assert len(results.failed) == 2 and results.changed == [str(Path("data.txt").absolute())]
    assert not list(Path().glob(".merlinpy-sweep/*/results.json"))


WRITING_SCRIPT = """
import glob, os, shutil, subprocess, tempfile
from pathlib import Path
size = sys.argv[1]
assert Path("data/input.txt").read_text() == Path("../sibling/input.txt").read_text() == "input"
assert [path.name for path in Path("../sibling").rglob("*.txt")].count("nested.txt") == 1
assert not glob.glob("*/*/files/*") and not glob.glob(".*/*/files/*")
script_directory = Path(__file__).resolve().parent
nearby_paths = "new.txt", script_directory / "beside.txt", "../parent.txt"
for path in (*nearby_paths, Path(tempfile.gettempdir(), "t"), Path.home() / "h.txt"):
    assert not os.path.exists(path), path
    Path(path).write_text(size)
for path in ("data/input.txt", "alias.txt", ".hidden/log.txt", "../sibling/input.txt"):
    with open(path, "a") as file:
        file.write(size)
    assert Path(path).read_text() == "input" + size, path
command = f"cat size.txt > old.txt; echo {size} > size.txt; echo {size} >../sibling/deep/nested.txt"
subprocess.run(command, shell=True, check=True)
assert Path("old.txt").read_text() == "input"
os.remove("obsolete.txt"); shutil.rmtree("../sibling")
make_system(make_topo(nx.cycle_graph(int(Path("size.txt").read_text())))).build()
"""


@pytest.mark.parametrize("worker_count", [1, 2])
def test_points_read_user_files_and_have_isolated_writes(write_script, tmp_path, monkeypatch, worker_count):
    file_names = [
        "work/data/input.txt",
        "work/.hidden/log.txt",
        "work/size.txt",
        "work/obsolete.txt",
        "home/target.txt",
    ]
    for path in map(Path, [*file_names, "sibling/input.txt", "sibling/deep/nested.txt"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("input")
    Path("work/alias.txt").symlink_to(tmp_path / "home/target.txt")
    script_path = write_script(WRITING_SCRIPT, "work/case.py")
    original_content = read_files(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir("work")
    results = merlinpy.sweep(script_path, {"n": [3, 5]}, args=["{n}"], workers=worker_count)
    assert not results.failed, results
    assert [point.results().network.routers for point in results.points] == [3, 5]
    assert [Path(point.folder, "files/new.txt").read_text() for point in results.points] == ["3", "5"]
    assert Path(results.points[0].folder, "files/_parent/parent.txt").exists()
    assert not Path(results.points[0].folder, "files/case.py").exists()
    assert {
        path: file_bytes for path, file_bytes in read_files(tmp_path).items() if ".merlinpy-sweep" not in path.parts
    } == original_content


def test_files_beyond_the_copy_limit_are_copied_on_write(write_script):
    with open("large.bin", "wb") as file:
        file.truncate(workspace._MAX_COPIED_BYTES + 1)
    path = write_script("import os; assert os.path.islink('large' + '.bin'); os.system('echo > large.bin')" + RING)
    [point] = merlinpy.sweep(path).points
    assert Path(point.folder, "files/large.bin").read_text() == "\n"
    assert Path("large.bin").stat().st_size > workspace._MAX_COPIED_BYTES


def test_write_to_a_shared_absolute_path_fails(write_script, tmp_path):
    script_text = f"""
        import subprocess
        if sys.argv[1] == "python": open({str(tmp_path / "python.txt")!r}, "w")
        subprocess.run("echo > {tmp_path}/shell.txt", shell=True)
        make_system(make_topo()).build()
    """
    python_point, shell_point = merlinpy.sweep(
        write_script(script_text), {"mode": ["python", "shell"]}, args=["{mode}"]
    ).points
    assert "Use a relative path" in python_point.outcome.error and not Path("python.txt").exists()
    assert Path("shell.txt").exists() == any("no Landlock" in note for note in shell_point.outcome.notes)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_interrupted_sweep_leaves_no_process_and_resumes(write_script, run_command, signal_number):
    script_text = """
        import os, subprocess
        if sys.argv[1] == "slow" and "FIFO" in os.environ:
            subprocess.run(["sleep", "100"], stdin=open(os.environ["FIFO"]))
        make_system(make_topo()).build()
    """
    os.mkfifo("fifo")
    arguments = ["sweep", str(write_script(script_text)), "--vary", "n=quick,slow", "-j", "1", "--json", "out.json"]
    with subprocess.Popen(
        [sys.executable, "-m", "merlinpy", *arguments, "--", "{n}"],
        stderr=subprocess.PIPE,
        env=os.environ | {"FIFO": "fifo"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert b"n=quick finished" in process.stderr.readline()
        with open("fifo", "wb", buffering=0) as fifo:
            process.send_signal(signal_number)
            with pytest.raises(BrokenPipeError):  # raised once the worker and its subprocess have exited
                for _ in range(3000):
                    fifo.write(b".")
                    time.sleep(0.01)
        process.wait()
    if signal_number != signal.SIGKILL:
        record = json.loads(Path("out.json").read_text())
        assert (process.returncode, record["complete"], len(record["rows"])) == (130, False, 1)
    assert "1 run, 1 reused" in run_command(*arguments, "--resume", "--", "{n}").stderr


def test_resume_checks_the_graph_of_a_graph_sweep():
    nx.write_graphml(nx.cycle_graph(3), "ring.graphml")
    options = {"warmup_time": "200ns", "collect_time": "200ns"}
    merlinpy.sweep("ring.graphml", **options)
    nx.write_graphml(nx.cycle_graph(4), "ring.graphml")
    with pytest.raises(ConfigError, match=r"ring\.graphml changed"):
        merlinpy.sweep("ring.graphml", resume=True, **options)


def test_resume_is_rejected_after_a_file_with_a_joined_path_changes(write_script):
    Path("data/graphs").mkdir(parents=True)
    Path("data/graphs/input.txt").write_text("old")
    path = write_script("import os; DATA = 'data'; open(os.path.join(DATA, 'graphs', 'input.txt')).read()" + RING)
    merlinpy.sweep(path)
    Path("data/graphs/input.txt").write_text("new")
    with pytest.raises(ConfigError, match=r"data/graphs/input\.txt changed"):
        merlinpy.sweep(path, resume=True)
