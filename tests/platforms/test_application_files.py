"""Formulas, the JSON files of applications and jobs, and `merlinpy platform`."""

import itertools
import json
import re
import shlex
import sys
from pathlib import Path

import networkx as nx
import pytest
from application_fixtures import (
    GIGA,
    make_compute_task,
    make_idle_task,
    make_io_task,
    make_model,
    make_send_task,
    make_sequence,
    write_crossbar,
)
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from merlinpy import ConfigError, load_platform
from merlinpy.applications import Application, Job, load_jobs, run_jobs
from merlinpy.cli.platform import platform
from merlinpy.engine.errors import Interrupted
from merlinpy.platforms.applications.formulas import evaluate_formula
from merlinpy.platforms.applications.run import _JobRunner
from merlinpy.report.jobs import JobsReport

ROOT = Path(__file__).parents[2]
INTERRUPTED_FUNCTIONS = {"_resume_ranks", "_finish_job", "finish_job", "_record_outcome", "_add_sample"}
INTERRUPTED_FUNCTIONS |= {"_complete_activity", "_track_activity", "_record_skipped_iterations"}
VARIABLES = {"x": 3, "lambda": 0.5, "nodes": 1e-7, "num_nodes": 4, "half": "x / 2", "loop": "loop + 1"}


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        *[("2^3^2", 512), ("-x^2", -9), ("2 * x^2 + 1", 19), ("-7 % 3", -1), ("007 + .5 + 1E+1", 17.5)],
        *[("6/2x", 9), ("x(2)(3)", 18), ("[1 + 2] * {X}", 9), ("NUM_NODES * nodes", 4e-7), ("lambda + half", 2)],
        *[("x % 2 == 0 ? 1 : 2 + 3", 5), ("0 ? 1 : 0 ? 2 : 3", 3), ("1 ? 0 ? 1 : 2 : 3", 2), ("if(x = 3, 1, 1/0)", 1)],
        *[("3 > 2 > 1", 0), ("2 and 3", 1), ("0 | x <> 3", 0), ("not(0) + true", 2)],
        *[("round(2.5)", 3), ("logn(8, 2) * log2(4)", 6), ("max(1, x, 2) + clamp(1, 5, 2) + ceil(0.1)", 6)],
    ],
)
def test_formulas_match_exprtk(formula, value):
    assert evaluate_formula(formula, VARIABLES) == approx(value)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        *[("num_node", "Did you mean 'num_nodes'"), ("sqr(4)", "Did you mean 'sqrt'"), ("2**3", r"written with \^")],
        *[
            ("1/0", "divides by zero"),
            ("9^9^9^9", "no finite value"),
            ("sqrt(-1)", "no finite"),
            ("1e999", "no finite"),
        ],
        *[("x.real", "cannot have '.'"), ("'a' * 9", "cannot have"), ("open(1)", "none of the job's arguments")],
        *[("", "not well formed"), ("1,000", "not well formed"), ("min()", "not well formed"), ("1 ? 2", "not well")],
        *[
            ("loop", "defined by itself"),
            ("1+" * 1001, "longer than the limit"),
            ("-" * 1900 + "1", "too deep|not well"),
        ],
    ],
    ids=lambda value: value[:20],
)
def test_invalid_formulas(formula, message):
    with pytest.raises(ConfigError, match=message):
        evaluate_formula(formula, VARIABLES)


@given(st.lists(st.sampled_from([*"()+-*/^%?:,<=&x20 ", "if(", "max(", "1e308"]), max_size=8))
def test_any_formula_returns_float_or_raises_config_error(tokens):
    try:
        assert isinstance(evaluate_formula("".join(tokens), VARIABLES), float)
    except ConfigError as error:
        assert str(error).startswith("the formula")


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"type": "cpus"}, "type: 'cpus' is unknown. Did you mean 'cpu'"),
        ({"type": "cpu"}, "needs 'flops' or 'bytes'"),
        ({"type": "cpu", "flops": 1}, "'computation_pattern' is missing"),
        (make_compute_task(1, iteration=5), "Did you mean 'iterations'"),
        (make_compute_task(1, synchronized="yes"), "synchronized: this should be true or false"),
        (make_compute_task(-1), "flops: this should be a number of zero or more"),
        (make_compute_task("1 - num_nodes"), "flops: the formula '1 - num_nodes' gives -3"),
        (make_compute_task([1, 2]), "needs a number or a formula"),
        (make_compute_task([1, 2], "vector"), "has 2 values, and a job on 4 nodes needs 4"),
        (make_send_task([1] * 4, "matrix"), "has 4 values, and a job on 4 nodes needs 16"),
        (make_send_task([1] * 16, "matrix", "gpu"), "cannot have the pattern matrix"),
        (make_compute_task(1, type="gpu"), "the job has no GPUs"),
        (make_io_task("bb_read", 1), "host 'n0' has no burst buffer"),
        (make_sequence(make_idle_task(1, iterations=1e7), iterations=1e7), "past the limit"),
        (make_compute_task(1e308, iterations=1e12), "past the limit"),
        (3, "should be an object"),
    ],
)
def test_invalid_task_error_has_location(tmp_path, task, message):
    with pytest.raises(ConfigError, match=rf"phases\[0\]\.tasks\[1\].*{message}"):
        run_jobs(write_crossbar(tmp_path), Job(make_model(make_idle_task(1), task), 4))


def test_resizable_model_runs_rigid_with_note(tmp_path):
    resizable_model = make_model(make_idle_task(1), iterations=3, evolving_request="num_nodes + 1") | {
        "on_expansion": {"tasks": [make_idle_task(9)]}
    }
    results = run_jobs(write_crossbar(tmp_path), Job(resizable_model, 2))
    assert results.time_s == 3 and re.search("out of scope.*on_expansion, evolving_request", results.notes[0])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_model_with_bom_and_crlf(tmp_path, encoding):
    json_text = json.dumps(make_model(make_idle_task(2, name="größer")), indent=1, ensure_ascii=False).replace(
        "\n", "\r\n"
    )
    (tmp_path / "a.json").write_bytes(json_text.encode(encoding))
    assert Application(tmp_path / "a.json").phases[0].tasks[0].name == "größer"


@pytest.mark.parametrize(
    ("text", "message"),
    [("{\n,}", "not JSON.*line 2"), ('{"phases": 1, "phases": 2}', "twice"), ('{"jobs_file": ""}', "scheduling")],
)
def test_invalid_model_file(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(ConfigError, match=message):
        Application(tmp_path / "a.json")


def write_jobs(directory, *jobs):
    (directory / "input").mkdir(exist_ok=True)
    (directory / "input/model.json").write_text(json.dumps(make_model(make_idle_task("t * num_nodes"))))
    job_defaults = {"type": "Rigid", "application_model": "input/model.json", "num_nodes": 2, "arguments": {"t": 3}}
    (directory / "input/jobs.json").write_text(json.dumps({"jobs": [job_defaults | job for job in jobs]}))
    return directory / "input/jobs.json"


def test_unknown_job_key_produces_a_note(tmp_path):
    results = run_jobs(write_crossbar(tmp_path), load_jobs(write_jobs(tmp_path, {"priority": 1})))
    assert "jobs[0]: 'priority' has no meaning" in results.notes[0]


def test_load_jobs_file(tmp_path):
    jobs = load_jobs(write_jobs(tmp_path, {"submit_time": 1.5}, {"walltime": 4, "attributes": {"name": "cut"}}))
    outcomes = [(job.name, job.state, job.finish_s) for job in run_jobs(write_crossbar(tmp_path), jobs).jobs]
    assert outcomes == [("model", "finished", 7.5), ("cut", "killed", 4)]


def test_model_is_found_by_its_path_in_a_container(tmp_path):
    (job,) = load_jobs(write_jobs(tmp_path, {"application_model": "/input/model.json"}))
    assert job.application.path == str(tmp_path / "input" / "model.json")


def test_interrupt_keeps_partial_results(tmp_path, monkeypatch):
    start_job = _JobRunner._start_job

    def interrupt_last_job(run, entry):
        if entry.id == 0:
            raise KeyboardInterrupt
        start_job(run, entry)

    monkeypatch.setattr(_JobRunner, "_start_job", interrupt_last_job)
    monkeypatch.chdir(tmp_path)
    Path("steps.json").write_text(json.dumps(make_model(make_idle_task(1), make_idle_task(2), iterations="count")))
    jobs = [
        {
            "application_model": "steps.json",
            "num_nodes": 1,
            "submit_time": submit_time,
            "arguments": {"count": iteration_count},
        }
        for submit_time, iteration_count in ((100, 1), (0, 2), (0, 1000))
    ]
    Path("jobs.json").write_text(json.dumps({"jobs": jobs}))
    command_line = [str(write_crossbar(tmp_path)), "jobs.json", "--json", "out.json", "--report", "out.html"]
    cli_result = CliRunner().invoke(platform, command_line)
    assert (
        cli_result.exit_code == 130
        and "Interrupted at 99 s" in cli_result.output
        and "1 of the 3 jobs" in cli_result.output
    )
    results_json = json.loads(Path("out.json").read_text())
    assert results_json["status"] == "interrupted" and "Interrupted" in Path("out.html").read_text()
    assert [(job["job"], job["state"], job["time_s"]) for job in results_json["jobs"]] == [
        (1, "finished", 6),
        (2, "interrupted", 99),
    ]
    assert [(task["runs"], task["time_s"]) for task in results_json["tasks"] if task["job"] == 2][:2] == [
        (33, 33),
        (33, 66),
    ]


def test_interrupt_at_any_line_keeps_results_consistent(tmp_path):
    loaded_platform = load_platform(write_crossbar(tmp_path))
    jobs = [
        Job(make_model(make_idle_task(1), make_io_task("pfs_write", GIGA), iterations=iteration_count), 2)
        for iteration_count in (3, 9)
    ]

    def run_until(interrupt_index):
        line_counter = itertools.count()

        def trace_line(frame, event, _):
            if frame.f_code.co_name in INTERRUPTED_FUNCTIONS and next(line_counter) == interrupt_index:
                raise KeyboardInterrupt
            return trace_line if "applications" in frame.f_code.co_filename else None

        previous_trace = sys.gettrace()
        sys.settrace(trace_line)
        try:
            return run_jobs(loaded_platform, jobs)
        except Interrupted as interrupt:
            return interrupt.results
        finally:
            sys.settrace(previous_trace)

    for interrupt_index in itertools.count(0, 7):
        results = run_until(interrupt_index)
        for job in results.jobs:
            assert sum(task.time_s for task in results.tasks if task.job == job.job) == approx(job.time_s)
        if results.status == "finished":
            break
    assert interrupt_index > 100


@pytest.mark.parametrize("job_type", ["malleable", "evolving", "adaptive"])
def test_resizing_jobs_are_refused(tmp_path, job_type):
    with pytest.raises(ConfigError, match=rf"jobs\[1\]: the job is {job_type}, but .* out of scope"):
        load_jobs(write_jobs(tmp_path, {}, {"type": job_type}))


def test_report_escapes_names(tmp_path):
    markup_name = "<script>$\\x$"
    report_html = JobsReport(
        run_jobs(write_crossbar(tmp_path), Job(make_model(make_idle_task(1, name=markup_name)), 1, name=markup_name))
    ).render_html()
    assert (
        "<script>" not in report_html
        and 'data-figure="timeline"' in report_html
        and report_html.count("&lt;script&gt;$\\x$") >= 5
    )


def test_command_describes_a_platform_and_a_route(tmp_path, run_command):
    path = write_crossbar(tmp_path, lat="1us", num_gpus="1", flops_per_gpu="2Tf")
    completed_process = run_command("platform", path, "--json", "out.json")
    assert re.search(r"Compute nodes: 4\n.*GPUs: 1 x 2 Tflop/s\nPFS hosts: 3 ", completed_process.stdout, re.DOTALL)
    assert sum(link_type["count"] for link_type in json.loads((tmp_path / "out.json").read_text())["links"]) == 16
    completed_process = run_command("platform", path, "--route", "n1", "p2")
    assert re.search(
        r"latency 1 us, bandwidth 1 GB/s.*c_link_1_UP.*trunk_UP.*s_link_2_DOWN", completed_process.stdout, re.DOTALL
    )


def test_graphml_export_requires_graph_representable_platform(tmp_path, run_command):
    assert run_command("platform", write_crossbar(tmp_path), "--graphml", "out.graphml").returncode == 0
    assert nx.shortest_path_length(nx.read_graphml(tmp_path / "out.graphml"), "n0", "p2") == 3
    completed_process = run_command(
        "platform", write_crossbar(tmp_path, extra_attributes='bb_bw="1GBps"'), "--graphml", "no.graphml"
    )
    assert (
        completed_process.returncode == 2
        and "not a true graph" in completed_process.stderr
        and not (tmp_path / "no.graphml").exists()
    )


def test_command_runs_models_concurrently(tmp_path, run_command):
    (tmp_path / "a.json").write_text(json.dumps(make_model(make_io_task("pfs_write", "size"))))
    options = "--nodes", 1, "--nodes", 3, "--arg", f"size={3 * GIGA}", "--window", "none", "--json", "out.json"
    assert "ended at 4 s" in run_command("platform", write_crossbar(tmp_path), "a.json", "a.json", *options).stdout
    results_json = json.loads((tmp_path / "out.json").read_text())
    assert (results_json["format"], results_json["window"], [job["nodes"] for job in results_json["jobs"]]) == (
        1,
        None,
        [1, 3],
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["input/model.json"], "--nodes is required"),
        (["--nodes", "2"], "--nodes is for running jobs"),
        (["input/jobs.json", "--json", "input/model.json"], "would be overwritten"),
        (["input/model.json", "--nodes", "2", "--json", "input/jobs.json"], "uses 't'"),
    ],
)
def test_invalid_command_preserves_files(tmp_path, run_command, options, message):
    original_contents = {path: path.read_text() for path in write_jobs(tmp_path, {}).parent.iterdir()}
    completed_process = run_command("platform", write_crossbar(tmp_path), *options)
    assert completed_process.returncode == 2 and message in completed_process.stderr
    assert original_contents == {path: path.read_text() for path in (tmp_path / "input").iterdir()}


def test_documented_command_prints_documented_output(tmp_path, run_command, monkeypatch):
    markdown_text = (ROOT / "docs/platforms.md").read_text(encoding="utf-8")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    command_line = re.search(r"^merlinpy (platform .*jobs.json.*)", markdown_text, re.M)[1]
    assert (
        re.search(r"^```text\n(.*?)^```", markdown_text, re.M | re.S)[1]
        in run_command(*shlex.split(command_line, True)).stdout
    )
    assert "Checkpoint" in Path("jobs.html").read_text()
