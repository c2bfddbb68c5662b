"""Distributed simulation in several MPI processes, without mocking MPI."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from librt.vecs import vec
from networks import make_system, make_topo

from merlinpy import Request
from merlinpy.api.script import session
from merlinpy.compiled import get_uncompiled_reason
from merlinpy.network.ethernet.frame import Frame, FrameListener, FrameReceiver
from merlinpy.parallel import launch
from merlinpy.parallel.ethernet.frames import read_frame, write_frame
from merlinpy.parallel.packing import PacketReader, PacketWriter

pytest.importorskip("mpi4py")
pytest.importorskip("kahip")

from merlinpy.parallel.partition import partition_graph

TEST_DIRECTORY = Path(__file__).parents[1]
MPIEXEC = str(Path(sys.executable).with_name("mpiexec"))
MERLINPY = [sys.executable, "-m", "merlinpy"]
SHARED_STATE_CASES = ["saturated", "jobs", "failures", "user_controller", "collectives", "messages", "ember", "trace"]
SHARED_STATE_CASES += ["plugins", "stall", "no_delay", "zero_delay_hosts"]


def list_conformance_cases(*patterns):
    paths = [path for pattern in patterns for path in sorted(TEST_DIRECTORY.glob(f"conformance/{pattern}.out"))]
    return [str(path.relative_to(TEST_DIRECTORY).with_suffix(".py")) for path in paths]


# Three processes oversubscribe a small machine, so they run only the cases with state that all processes share.
THREE_PROCESS_CASES = [f"parallel_cases.py {name} 0" for name in SHARED_STATE_CASES]
THREE_PROCESS_CASES += [
    f"parallel_cases.py {name} {seed}" for name in ("controller", "deadlock", "background") for seed in (0, 1)
]
THREE_PROCESS_CASES += list_conformance_cases(
    "api/*", "classic/polarfly_test_job_linear", "classic/dragonfly_failed_links"
)
# Ember's motifs take thousands of windows each, and their messages use the same few protocol phases.
CASES = list(
    dict.fromkeys(THREE_PROCESS_CASES + list_conformance_cases("any/*", "classic/*", "ember/bcast", "ember/scatter"))
)

BUILD = "system.build()"
FAULTY_SCRIPT = """
    import contextlib, os
    from mpi4py import MPI

    class Faulty(hr_router):
        def packet_arrived(self, request, port):
            if self.params.id == 2 and self.now > 200_000:
                {fault}

    topo = make_topo(router=make_router(Faulty))
    topo.router.enableAllStatistics({{"rate": "50ns"}})
    sst.setStatisticOutput("sst.statOutputCSV", {{"filepath": "stats.csv"}})
    system = make_system(topo, make_load(topo, collect_time="10s"))
    {ending}
"""


def format_faulty_script(statement, last_line=BUILD):
    return FAULTY_SCRIPT.format(fault=statement, ending=last_line)


def run_cases(directory, process_count, cases):
    launcher_command = [MPIEXEC, "-n", str(process_count), sys.executable, "-m", "mpi4py"]
    command_line = [*(launcher_command if process_count > 1 else [sys.executable]), "many_runs.py"]
    command_line += [directory / str(process_count), *cases]
    subprocess_options = {"cwd": TEST_DIRECTORY, "env": launch.LOCAL_MPI_VARIABLES | os.environ, "timeout": 500}
    completed_process = subprocess.run(command_line, capture_output=True, text=True, **subprocess_options)
    assert completed_process.returncode == 0, completed_process.stderr


def read_outputs(directory):
    text_by_file_name = {file.name: file.read_text() for file in directory.iterdir()}
    results = json.loads(text_by_file_name.pop("results.json"))
    return results.pop("run"), results, text_by_file_name


@pytest.mark.skipif(bool(get_uncompiled_reason()), reason="it needs the compiled engine")
def test_results_do_not_depend_on_the_number_of_processes(tmp_path):
    run_cases(tmp_path, 1, CASES)
    distributed_cases = set()
    for process_count, cases in ((2, CASES), (3, THREE_PROCESS_CASES)):
        run_cases(tmp_path, process_count, cases)
        for index, case in enumerate(cases):
            _, *serial_output = read_outputs(tmp_path / "1" / str(index))
            run_metadata, *distributed_output = read_outputs(tmp_path / str(process_count) / str(index))
            assert distributed_output == serial_output, f"{case} on {process_count}"
            if run_metadata["exchanged_packets"]:
                distributed_cases.add(case)
    assert distributed_cases >= {
        case for case in CASES if case.startswith(("parallel", "conformance/any", "conformance/ember"))
    }


@pytest.mark.skipif(bool(get_uncompiled_reason()), reason="it needs the compiled engine")
def test_ethernet_results_do_not_depend_on_the_number_of_processes(tmp_path):
    seeds_by_name = {"flows": (2, 5), "flow_failures": (1,), "load": (6,), "controller": (0,)}
    seeds_by_name |= {"collectives": (4,), "deadlock": (3,), "disconnection": (1,), "clos": (5,)}
    cases = [f"ethernet_cases.py {name} {seed}" for name, seeds in seeds_by_name.items() for seed in seeds]
    for process_count in (1, 2):
        run_cases(tmp_path, process_count, cases)
    for index, case in enumerate(cases):
        (_, *serial_output), (run_metadata, *distributed_output) = (
            read_outputs(tmp_path / process_count / str(index)) for process_count in "12"
        )
        for results, _ in (serial_output, distributed_output):
            del results["configuration"]  # it counts transports, and only one process reuses them
        assert distributed_output == serial_output and run_metadata["exchanged_packets"], case


def test_frame_is_serialized_with_all_its_fields():
    local_fields = {"due_time", "order", "queue_index", "tie_rank", "bucket", "arrival_order", "ingress_port"}
    listener = FrameListener()
    frame = Frame(listener, 1 << 40, 3, 100, vec[FrameReceiver](), 5)
    names = [name for name in dir(frame) if type(getattr(frame, name)) in (int, bool) and name not in local_fields]
    names = [name for name in names if not name.startswith("__")]
    for index, name in enumerate(set(names) - {"flow_id", "priority"}):
        setattr(frame, name, True if type(getattr(frame, name)) is bool else 1000 + index)
    write_frame(writer := PacketWriter(), frame)
    copy = read_frame(PacketReader(writer.flush_words()), listener)
    assert {name: getattr(copy, name) for name in names} == {name: getattr(frame, name) for name in names}


def make_foreign_mpi_environment(directory):
    """Return an environment with an unusable launcher and MPI libraries, inside a single-process job."""
    for file_name in ("mpiexec", "libmpi.so", "libucp.so.0", "libfabric.so.1"):
        (directory / file_name).touch(0o755)
    path_variables = {"PATH": str(directory), "LD_LIBRARY_PATH": f"{directory}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
    job_variables = {"OMPI_COMM_WORLD_SIZE": "1", "PMIX_RANK": "0", "PMIX_NAMESPACE": "job"}
    return os.environ | path_variables | job_variables | {"MPI4PY_LIBMPI": "libmpi.so", "MPI4PY_MPIABI": "openmpi"}


def test_bundled_mpi_writes_one_report_and_one_output(run_command, write_script, tmp_path):
    script_path = write_script('print("described"); make_system(make_topo()).build()')
    serial_output = run_command("run", script_path, "--json", "1.json")
    distributed_output = run_command(
        "run",
        "-n",
        2,
        script_path,
        "--json",
        "2.json",
        "--report",
        "2.html",
        env=make_foreign_mpi_environment(tmp_path),
    )
    assert (distributed_output.returncode, distributed_output.stdout) == (0, serial_output.stdout)
    assert distributed_output.stderr.count("Finished at") == 1 and "in 2 processes" in distributed_output.stderr
    serial_results, distributed_results = (json.loads((tmp_path / name).read_text()) for name in ("1.json", "2.json"))
    assert (serial_results.pop("run")["processes"], distributed_results.pop("run")["processes"]) == (1, 2)
    assert serial_results == distributed_results
    assert (tmp_path / "2.html").stat().st_size


@pytest.mark.parametrize(
    ("statement", "last_line", "status", "message"),
    [
        ("1 / 0", BUILD, 1, "error in router2 at"),
        ("os.kill(os.getpid(), 9)", BUILD, 1, "one of the processes was ended by a signal"),
        ("request.metadata['f'] = lambda: 0", BUILD, 2, "cannot be pickled"),
        ("1 / 0", "with contextlib.suppress(Exception): system.run()", 1, "cannot go on after a failed run: error in"),
        ("pass", "system.build() if MPI.COMM_WORLD.rank else sys.exit()", 2, "has ended in some processes"),
        ("sys.exit()", BUILD, 0, None),
    ],
)
def test_failure_aborts_all_processes_with_one_message_and_no_files(
    run_command, write_script, tmp_path, statement, last_line, status, message
):
    script_path = write_script(format_faulty_script(statement, last_line))
    completed_process = run_command("run", script_path, "-n", 2, "--json", "out.json")
    error_lines = [line for line in completed_process.stderr.splitlines() if line.startswith("merlinpy:")]
    assert completed_process.returncode == status
    assert [message in line for line in error_lines if "not compiled" not in line] == ([True] if message else [])
    assert [file.name for file in tmp_path.iterdir()] == ["case.py"]


def test_failure_is_reported_once_without_a_size_variable(write_script, tmp_path):
    command_line = [MPIEXEC, "-pmi-port", "-n", "2", *MERLINPY, "run", write_script(format_faulty_script("1 / 0"))]
    completed_process = subprocess.run(command_line, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert (completed_process.returncode, completed_process.stderr.count("error in router2 at")) == (1, 1)


@pytest.mark.skipif(not shutil.which("mpiexec.openmpi"), reason="it needs Debian's Open MPI")
def test_open_mpi_launcher_selects_its_library(write_script, tmp_path):
    launcher_command = ["mpiexec.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    command_line = [*launcher_command, *MERLINPY, "run", write_script("make_system(make_topo()).build()")]
    completed_process = subprocess.run(command_line, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert (completed_process.returncode, completed_process.stderr.count("in 2 processes")) == (0, 1)


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        ("run --json", {"SLURM_STEP_NUM_TASKS": "2"}, "has not joined them"),
        ("sweep --csv", {"PMIX_RANK": "1", "MPI4PY_LIBMPI": "absent"}, "no MPI library suits the launcher"),
    ],
)
def test_incompatible_launcher_is_rejected(run_command, write_script, tmp_path, arguments, variables, message):
    completed_process = run_command(
        *arguments.split(), "out", write_script(""), env=launch.LOCAL_MPI_VARIABLES | os.environ | variables
    )
    assert completed_process.returncode == 2 and message in completed_process.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["case.py"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_keeps_partial_results(write_script, tmp_path, signal_number):
    script_path = write_script(format_faulty_script("open('running', 'w').close()"))
    command_line = [*MERLINPY, "run", script_path, "-n", "2", "--json", "o.json"]
    with subprocess.Popen(command_line, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while not (tmp_path / "running").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal_number)
        assert process.wait(60) == 130
    results = json.loads((tmp_path / "o.json").read_text())
    assert results["status"] == "interrupted" and results["packets"]["sent"]


def test_sigint_before_mpi_init_terminates_the_processes(write_script, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, time\nif os.environ.get('PMI_RANK') == '1': open('starting', 'w').close(); time.sleep(1)"
    )
    command_line = [*MERLINPY, "run", write_script("open('ran', 'w').close()"), "-n", "2"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    with subprocess.Popen(command_line, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True) as process:
        while not (tmp_path / "starting").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.communicate(timeout=60)[1] and process.returncode == 130
    assert not (tmp_path / "ran").exists()


def test_zero_latency_network_falls_back_to_one_process(run_command, write_script):
    completed_process = run_command("run", write_script('make_system(make_topo(link_latency="0ns")).build()'), "-n", 2)
    assert completed_process.returncode == 0
    assert completed_process.stderr.count("runs in one process: its routers are joined by links with no delay") == 1


def test_component_can_require_one_process(run_command, write_script):
    script_text = """
        class Sharing(hr_router):
            def prepare(self):
                if self.params.id == 2:
                    self.needs_one_process("it shares a queue")

        make_system(make_topo(router=make_router(Sharing))).build()
    """
    completed_process = run_command("run", write_script(script_text), "-n", 2)
    assert (
        completed_process.returncode == 0
        and completed_process.stderr.count("runs in one process: it shares a queue") == 1
    )


def test_surplus_processes_idle_and_script_writes_are_serialized(run_command, write_script):
    script_text = """
        import os, time, networkx
        with open("count", "w") as file:
            time.sleep(0.1)
            file.write(str(os.getpid()))
        time.sleep(0.1)
        assert open("count").read() == str(os.getpid())
        topo = make_topo(networkx.path_graph(2))
        assert make_system(topo).run().run.processes == len(topo.router.instances) == 2
    """
    completed_process = run_command("run", write_script(script_text), "-n", 3)
    assert completed_process.returncode == 0 and "this run uses 2 processes" in completed_process.stderr


def test_network_mismatch_between_processes_is_rejected(run_command, write_script):
    completed_process = run_command(
        "run", write_script('import os; make_system(make_topo(link_latency=f"{os.getpid()}ps")).build()'), "-n", 2
    )
    assert completed_process.returncode == 2 and completed_process.stderr.count("built different networks") == 1


@pytest.mark.parametrize("count", ["0", "two", "1.5", "99999"])
def test_invalid_process_count_is_rejected(run_command, count):
    completed_process = run_command("run", "case.py", "-n", count)
    assert completed_process.returncode == 2 and "-n takes a number" in completed_process.stderr


def test_missing_mpi_extra_error_names_the_install_command():
    program = "import sys; sys.path[:] = [sys.argv.pop(1), *sys.path]; from merlinpy.cli import main; main()"
    command_line = [sys.executable, "-ISc", program, TEST_DIRECTORY.parent, "run", "case.py", "-n", "2"]
    completed_process = subprocess.run(command_line, capture_output=True, text=True)
    assert completed_process.returncode == 2 and "merlinpy[mpi]" in completed_process.stderr


def test_sweep_under_mpiexec_matches_serial_output(run_command, write_script, tmp_path):
    arguments = ["sweep", str(write_script("make_system(make_topo()).build()")), "--load", "0.1,0.2"]
    run_command(*arguments, "--csv", "alone.csv", "--store", "a")
    command_line = [MPIEXEC, "-n", "3", *MERLINPY, *arguments, "--csv", "shared.csv", "--store", "b"]
    subprocess.run(command_line, cwd=tmp_path, check=True, timeout=200, env=launch.LOCAL_MPI_VARIABLES | os.environ)
    assert (tmp_path / "shared.csv").read_text() == (tmp_path / "alone.csv").read_text()
    assert len(list((tmp_path / "b").glob("*/results.json"))) == 2


@given(st.integers(2, 30), st.integers(2, 9), st.integers(0, 1000))
def test_partition_uses_all_ranks_and_colocates_endpoints_with_routers(router_count, process_count, seed):
    with session.enter_session(session.Session()) as current_session:
        make_system(make_topo(nx.random_labeled_tree(router_count, seed=seed), 2)).build()
    partition = partition_graph(current_session.graph, process_count)
    assert set(partition.ranks.values()) == set(range(min(router_count, process_count)))
    assert next(iter(partition.ranks.values())) == 0
    component_by_node = {node: component for component in partition.ranks for node in component.list_subtree()}
    boundary_ends = {
        link_end
        for node in component_by_node
        for link_end in node.links.values()
        if partition.ranks[component_by_node[node]] != partition.ranks[component_by_node[link_end.peer.node]]
    }
    assert boundary_ends == set(partition.boundary_ends)
    assert all("topology" in link_end.node.slots for link_end in boundary_ends)


FIELDS = "time flits address waypoint stage entropy injected dest src size_in_bits vn created sequence".split()  # noqa: SIM905


@given(st.lists(st.tuples(st.integers(-(2**62), 2**62), st.lists(st.integers(0, 2**30), max_size=40)), max_size=9))
def test_packets_round_trip_through_packing(packets):
    writer, sent_requests = PacketWriter(), []
    for base_value, path in packets:
        sent_requests.append(request := Request())
        for index, field_name in enumerate(FIELDS):
            setattr(request, field_name, base_value + index)
        request.set_path(path)
        writer.write_request(request)
    reader = PacketReader(writer.flush_words())
    for request in sent_requests:
        decoded_request = reader.read_request()
        assert [getattr(decoded_request, field_name) for field_name in FIELDS] == [
            getattr(request, field_name) for field_name in FIELDS
        ]
        assert (decoded_request.get_path(), decoded_request.has_explicit_path) == (
            request.get_path(),
            request.has_explicit_path,
        )
    assert not reader.has_more()
