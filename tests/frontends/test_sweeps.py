"""Sweeps: parameters, failures and result tables."""

import csv
import io
import json
import os
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from pathlib import Path

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import merlinpy
from merlinpy import ConfigError
from merlinpy.frontends.sweeps import table, values
from merlinpy.frontends.sweeps.saturation import Bracket

SHORT_TIMES = {"warmup_time": "500ns", "collect_time": "1us"}
RING = "topo = make_topo(); job = make_load(topo); make_system(topo, job).build()\n"
EXPERIMENT = """
define:
  port: &port {link_bw: 100Gb/s, input_buf_size: 4kB, output_buf_size: 4kB}
topology:
  import_graph: ring.graphml
  link_latency: 20ns
  host_link_latency: 10ns
  router: {<<: *port, xbar_bw: 200Gb/s, flit_size: 32B, input_latency: 5ns, output_latency: 5ns}
jobs:
  - {pattern: UniformTarget, offered_load: 0.1, link_bw: 100Gb/s, message_size: 256B, warmup_time: 500ns,
     collect_time: 1us, network_interface: {type: SourceRoutingNIC, <<: *port}}
"""


@pytest.fixture(autouse=True)
def _enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nx.write_graphml(nx.cycle_graph(4), "ring.graphml")
    Path("x.yaml").write_text(EXPERIMENT)


def run_sweep(*args, **options):
    return merlinpy.sweep(*args, **({} if "executor" in options else {"workers": 2}) | options)


def get_latency(results):
    return results.loads[0].latency_ns.mean


def get_column(results, name):
    return [row[name] for row in results.rows]


def test_rows_are_the_means_of_single_runs():
    results = run_sweep("ring.graphml", {"load": [0.2, 0.4]}, seeds=2, arrivals="poisson", **SHORT_TIMES)
    assert get_column(results, "offered") == [0.2, 0.4]
    for row in results.rows:
        options = {"load": row["offered"], "arrivals": "poisson", **SHORT_TIMES}
        first_latency, second_latency = (
            get_latency(merlinpy.run("ring.graphml", seed=seed, **options)) for seed in (0, 1)
        )
        assert first_latency != second_latency
        assert row["latency_mean_ns"] == pytest.approx((first_latency + second_latency) / 2)
        assert row["latency_mean_ns_ci"] == pytest.approx(
            12.7062 * abs(first_latency - second_latency) / 2, rel=1e-4
        )  # Student's t, 1 degree


def test_override_is_equivalent_to_script_edit(write_script):
    script_template = """
        topo = make_topo(link_latency={!r}); topo.host_link_latency = topo.link_latency
        job = make_load(topo, offered_load={}, seed={}, pattern={}); job.network_interface.input_buf_size = {!r}
        topo.router.input_latency = {!r}
        make_system(topo, job).build()
    """
    overrides = {"topology.link_latency": "30ns", "load": 0.2, "seed": 3, "job.pattern": "ShiftTarget"}
    overrides |= {"pattern.shift": 2, "nic.input_buf_size": "64B", "hr_router.input_latency": "9ns"}
    original_script = write_script(script_template.format("10ns", 0.3, 0, "UniformTarget()", "4kB", "5ns"))
    edited_script = write_script(
        script_template.format("30ns", 0.2, 3, "ShiftTarget(shift=2)", "64B", "9ns"), "edited.py"
    )
    assert run_sweep(original_script, overrides=overrides).points[0].results() == merlinpy.run(edited_script)
    assert (
        merlinpy.run(original_script, overrides=overrides)
        == merlinpy.run(edited_script)
        != merlinpy.run(original_script)
    )


def test_script_sweep_varies_arguments_graphs_and_routings(write_script):
    nx.write_graphml(nx.cycle_graph(6), "six.graphml")
    path = write_script("print(sys.argv[1:])\n" + RING)
    sweep_axes = {"n": ["a b"], "graph": ["six.graphml"], "routing": ["source", "valiant", "ecmp"]}
    results = run_sweep(path, sweep_axes, args=["--n={n}", "{other}"])
    assert not results.failed
    assert "['--n=a b', '{other}']" in Path(results.points[0].folder, "output.txt").read_text()
    point_results = [point.results() for point in results.points]
    assert [(run_results.network.routers, run_results.packets.detoured > 0) for run_results in point_results] == [
        (6, False),
        (6, True),
        (6, False),
    ]


def test_override_selects_job_by_id(write_script):
    path = write_script(
        "topo = make_topo(); make_system(topo, *(make_load(topo, job_id=i, size=2) for i in (0, 1))).build()"
    )
    rows = run_sweep(path, {"job.1.offered_load": [0.1]}).rows
    assert [(row["job"], row["offered"], row["job.1.offered_load"]) for row in rows] == [(0, 0.3, 0.1), (1, 0.1, 0.1)]


def test_manually_wired_components_are_overridden():
    path = Path(__file__).parents[1] / "conformance/classic/single_incast.py"
    slow_results = merlinpy.run(path, overrides={"merlin.hr_router.input_latency": "2us"})
    assert slow_results == merlinpy.run(path, overrides=["router.input_latency=2us"])
    assert slow_results.simulated_time_ps > merlinpy.run(path).simulated_time_ps


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("router.link_bww", "Did you mean 'link_bw'"),
        ("ruoter.link_bw", "Did you mean 'router'"),
        ("job.7.offered_load", "no job with the id 7"),
        ("laod", "Did you mean 'load'"),
    ],
)
def test_unmatched_key_is_rejected(write_script, key, message):
    with pytest.raises(ConfigError, match=message):
        merlinpy.run(write_script(RING), overrides={key: 1})


def test_experiment_sweep_accepts_dotted_keys_and_aliases():
    results = run_sweep("x.yaml", {"define.port.input_buf_size": ["256B"], "load": [0.3]}, seeds=[5])
    overrides = {"define.port.input_buf_size": "256B", "jobs.offered_load": 0.3, "jobs.seed": 5}
    assert results.points[0].results() == merlinpy.run("x.yaml", overrides=overrides)


def test_points_write_separate_statistics_files(write_script):
    statistics_code = (
        'sst.setStatisticLoadLevel(5); sst.setStatisticOutput("sst.statOutputCSV", {"filepath": "s.csv"})\n'
    )
    path = write_script(RING + statistics_code + "sst.enableAllStatisticsForAllComponents()")
    first_csv, second_csv = (
        Path(point.folder, "statistics.csv").read_text() for point in run_sweep(path, {"load": [0.1, 0.2]}).points
    )
    assert first_csv != second_csv
    assert not Path("s.csv").exists()


def test_saturation_load_matches_shared_link_capacity(write_script):
    """Three endpoints share one link, so they saturate at a load of 1/3."""
    path = write_script("""
        topo = make_topo(nx.path_graph(2), 3)
        job = make_load(topo, pattern=ShiftTarget(shift=3), message_size="128B", collect_time="5us")
        make_system(topo, job).build()
    """)
    results = run_sweep(path, {"load": [0.25, 0.45]}, saturation=True, precision=0.1)
    (row,) = results.saturation
    assert row["saturation_load"] == pytest.approx(1 / 3, rel=0.1)
    assert row["high"] - row["low"] <= 0.1 * row["high"]
    assert get_column(results, "saturated") == [False, True]
    assert get_column(results, "saturation_load") == [row["saturation_load"]] * 2


@given(st.floats(0.001, 1.5), st.floats(0.001, 0.5), st.lists(st.floats(0.01, 1), max_size=3))
def test_bisection_brackets_any_threshold(threshold, precision, loads):
    saturation_by_load = {load: load > threshold for load in loads}
    while (load := Bracket.from_results(saturation_by_load).choose_next_load(precision)) is not None:
        assert load not in saturation_by_load
        saturation_by_load[load] = load > threshold
    assert len(saturation_by_load) < 26
    assert Bracket.from_results(saturation_by_load).estimate_load() == pytest.approx(
        min(threshold, 1), rel=precision, abs=0
    )


def test_search_aborts_on_failure(write_script):
    path = write_script(
        "assert float(sys.argv[1]) > 0.4\n" + RING.replace("make_load(topo)", "make_load(topo, size=2)")
    )
    results = run_sweep(path, args=["{load}"], saturation=True, overrides={"router.link_bw": "1GB/s"})
    assert results.saturation[0]["saturation_load"] is None
    assert "AssertionError" in results.saturation[0]["error"]


def test_failures_are_isolated_to_their_point(write_script):
    path = write_script(
        """
        import os, signal
        mode = sys.argv[1]
        if mode == "raise": raise ValueError("=no good")
        if mode == "kill": os.kill(os.getpid(), signal.SIGKILL)
        if mode == "exit": os._exit(0)
        if mode == "refuse": hr_router().link_bw = "fast"
        class NonReceivingJob(Job):
            def setup(self): self.keep_running()
        topo = make_topo(); job = make_load(topo)
        if mode == "stall": job = NonReceivingJob(0, 4, network_interface=job.network_interface)
        make_system(topo, job).build()
        """
    )
    sweep_axes = {"mode": ["raise", "kill", "exit", "refuse", "stall", "succeed"]}
    results = run_sweep(path, sweep_axes, args=["{mode}"])
    statuses = [point.outcome.status for point in results.points]
    assert statuses == ["failed", "crashed", "crashed", "refused", "stalled", "finished"]
    assert get_column(results, "failed") == [1, 1, 1, 1, 1, 0]
    assert results.rows[0]["error"] == "case.py, line 4: ValueError: =no good"
    assert results.rows[-1]["accepted"] > 0
    assert "Crashed at mode=kill" in repr(results)
    second_results = run_sweep(path, sweep_axes, args=["{mode}"], resume=True)
    assert [point.reused for point in second_results.points] == [False] * 4 + [True] * 2


def test_point_that_hangs_times_out(write_script):
    assert run_sweep(write_script("while True: pass"), timeout=0.3).points[0].outcome.status == "timed out"


def test_sweep_runs_on_custom_executors():
    class FailingExecutor(Executor):
        def submit(self, function, job, *args):
            if job.options["load"] == 0.1:
                raise RuntimeError("broken")
            future = Future()
            future.set_result(function(job, *args))
            return future

    sweep_axes = {"load": [0.1, 0.2]}
    with ProcessPoolExecutor(2) as pool:
        pool_results = run_sweep("ring.graphml", sweep_axes, executor=pool, **SHORT_TIMES)
    custom_results = run_sweep("ring.graphml", sweep_axes, executor=FailingExecutor(), fresh=True, **SHORT_TIMES)
    assert (get_column(pool_results, "failed"), get_column(custom_results, "failed")) == ([0, 0], [1, 0])
    assert custom_results.rows[1] == pool_results.rows[1]


def test_command_writes_one_table_and_a_report(run_command):
    case_options = ("--case", "+minimal: routing=nonadaptive", "--case", "<b>: routing=ugal router.input_latency=9ns")
    time_options = ("--warmup-time", "500ns", "--collect-time", "1us")
    output_options = ("--csv", "t.csv", "--json", "t.json", "--report", "r.html", "--plot", "f.svg")
    process = run_command(
        "sweep", "ring.graphml", *case_options, "--load", "0.1..0.2:0.1", "-j", 2, *time_options, *output_options
    )
    assert process.returncode == 0, process.stderr
    record = json.loads(Path("t.json").read_text())
    rows = list(csv.DictReader(Path("t.csv").read_text().splitlines()))
    assert (record["format"], rows[0]["format"]) == (1, "1")
    assert [row["case"] for row in rows] == ["'+minimal", "'+minimal", "<b>", "<b>"]
    assert [float(row["accepted"]) for row in rows] == [row["accepted"] for row in record["rows"]]
    assert "&lt;b&gt;" in Path("r.html").read_text()
    assert "<svg" in Path("f.svg").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--csv", "nowhere/t.csv"], "cannot write"),
        (["--report", "nowhere/r.html"], "cannot write"),
        (["--json", "ring.graphml"], "ring.graphml"),
        (["--csv", "t", "--json", "t"], "overwritten"),
        (["--vary", "ruoting=ugal"], "Did you mean 'routing'"),
        (["--load", "0.1,-1"], "more than zero"),
        (["--vary", "graph=ring.graphml,none.graphml"], "no file none.graphml"),
        (["--seeds", "90000", "--load", "0.1,0.2"], "limit"),
        (["--store", "ring.graphml"], "cannot keep points"),
    ],
)
def test_invalid_input_is_rejected_before_any_run(run_command, options, message):
    process = run_command("sweep", "ring.graphml", *options)
    assert (process.returncode, message in process.stderr) == (2, True), process.stderr
    assert sorted(os.listdir()) == ["ring.graphml", "x.yaml"]


def test_output_does_not_overwrite_referenced_input(run_command):
    original_bytes = Path("ring.graphml").read_bytes()
    assert run_command("sweep", "x.yaml", "--csv", "ring.graphml").returncode == 2
    assert Path("ring.graphml").read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("k=0.1..0.3:0.1,0.9", [0.1, 0.2, 0.3, 0.9]),
        ("k = 1..3", [1, 2, 3]),
        ("k=[1, 2]", [1, 2]),
        ("k=[0,5],[1,2]", [[0, 5], [1, 2]]),
        ("k=4x4,'4,4:8',../g.graphml,null", ["4x4", "4,4:8", "../g.graphml", None]),
        ("k={type: ShiftTarget, shift: 2}", [{"type": "ShiftTarget", "shift": 2}]),
    ],
)
def test_command_line_values_are_parsed(text, expected):
    assert values.parse_axis(text) == ("k", expected)


@pytest.mark.parametrize("text", ["k", "k=", "k=0.1..0.9", "k=3..1", "k=1..2:0", "k=1..9999999", "k=[1"])
def test_invalid_values_are_rejected(text):
    with pytest.raises(ConfigError):
        values.parse_axis(text)


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1))
def test_csv_escapes_names(name):
    heading, row = csv.reader(io.StringIO(table.format_csv([{f"={name}": name, "n": -1}]), newline=""))
    assert (heading[0], row[1]) == (f"'={name}", "-1")
    assert row[0] in (name, f"'{name}")
    assert not row[0].startswith(("=", "+", "-", "@"))


def test_trace_row_includes_diagnosis(tmp_path):
    nx.write_graphml(nx.star_graph(2), graph_path := tmp_path / "star.graphml")
    (trace_path := tmp_path / "trace.csv").write_text("time_us,src,dst,bytes\n0,1,0,20000\n0,2,0,20000\n")
    (row,) = merlinpy.sweep(graph_path, messages=str(trace_path), store=tmp_path / "store").rows
    assert row["limit"] == "link"
