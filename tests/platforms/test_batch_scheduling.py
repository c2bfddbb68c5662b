"""Queueing, backfilling, moldable jobs and job logs."""

import json
import random

import pytest
from platforms import load_xml, make_cluster
from pytest import approx

from merlinpy import ConfigError
from merlinpy.applications import Application, EasyBackfilling, Job, Scheduler, load_jobs, run_jobs
from merlinpy.platforms.applications.interpreter import ProgramInterpreter

SLEEP = Application({"phases": [{"tasks": [{"type": "idle", "delay": "seconds"}]}]})


@pytest.fixture
def platform(tmp_path):
    return load_xml(tmp_path, make_cluster(8, bb_bw="1GBps"))


def make_job(node_count, seconds, **settings):
    return Job(SLEEP, node_count, arguments={"seconds": seconds}, **{"walltime": seconds} | settings)


def list_start_times(*arguments, **options):
    return [job.start_s for job in run_jobs(*arguments, **options).jobs]


def test_easy_backfills_only_what_cannot_delay_the_head(platform):
    jobs = [make_job(5, 10), make_job(7, 5), make_job(2, 11), make_job(2, 10), make_job(1, 100)]
    assert list_start_times(platform, jobs) == [0, 10, 15, 15, 15]
    assert list_start_times(platform, jobs, scheduler="easy") == [0, 10, 15, 0, 0]


@pytest.mark.parametrize("seed", range(5))
def test_easy_starts_the_head_job_by_its_reservation(platform, seed):
    generator, reservations = random.Random(seed), {}

    class RecordingScheduler(EasyBackfilling):
        def schedule(self, batch):
            super(EasyBackfilling, self).schedule(batch)
            for entry in batch.queue[:1]:
                release_times = [job.deadline for job in batch.running for _ in job.node_ids]
                reservations.setdefault(
                    entry.id, sorted(release_times)[entry.job.size - len(batch.list_free_nodes()) - 1]
                )
            super().schedule(batch)

    durations = [generator.randint(1, 20) for _ in range(40)]
    jobs = [
        make_job(generator.randint(1, 8), seconds, submit_time=index * 3, walltime=seconds * generator.randint(1, 3))
        for index, seconds in enumerate(durations)
    ]
    rows = run_jobs(platform, jobs, scheduler=RecordingScheduler).jobs
    assert reservations and all(rows[job_id].start_s <= time for job_id, time in reservations.items())
    assert [row.time_s for row in rows] == approx(durations)
    for row in rows:
        hosts = [host for other in rows if other.start_s <= row.start_s < other.finish_s for host in other.hosts]
        assert len(hosts) == len(set(hosts))


@pytest.mark.parametrize("seed", range(5))
def test_skipping_iterations_changes_no_schedule(platform, monkeypatch, seed):
    generator, jobs = random.Random(seed), []
    for index in range(6):
        exchange = {"type": "cpu", "bytes": generator.uniform(1e7, 1e9), "communication_pattern": "ring"}
        task = generator.choice([exchange, {"type": "idle", "delay": generator.random()}])
        model = {"phases": [{"iterations": generator.randint(5, 30), "tasks": [task]}]}
        jobs.append(Job(model, generator.randint(2, 6), submit_time=index * generator.random()))
    finish_times = [job.finish_s for job in run_jobs(platform, jobs).jobs]
    monkeypatch.setattr(ProgramInterpreter, "_try_fast_forward", lambda *_: False)
    assert finish_times == approx([job.finish_s for job in run_jobs(platform, jobs).jobs])


def test_moldable_job_takes_the_free_nodes(platform, tmp_path):
    (tmp_path / "model.json").write_text(
        json.dumps({"phases": [{"tasks": [{"type": "idle", "delay": "30 / num_nodes"}]}]})
    )
    entries = [{"type": "rigid", "num_nodes": 3}, {"type": "moldable", "num_nodes_min": 2, "num_nodes_max": 16}]
    (tmp_path / "jobs.json").write_text(
        json.dumps({"jobs": [{"application_model": "model.json"} | e for e in entries]})
    )
    rows = run_jobs(platform, load_jobs(tmp_path / "jobs.json")).jobs
    assert [(row.nodes, row.finish_s) for row in rows] == [(3, 10), (5, 6)]


def test_scheduler_errors_name_the_job(platform):
    class Oversubscribing(Scheduler):
        def schedule(self, batch):
            for entry in batch.queue:
                batch.start_job(entry, [0])

    with pytest.raises(ConfigError, match="cannot start job 1 at 0 s: its node ids"):
        run_jobs(platform, [make_job(1, 1), make_job(1, 1)], scheduler=Oversubscribing())
    Oversubscribing.schedule = lambda *_: None
    assert "never started job 0" in run_jobs(platform, make_job(1, 1), scheduler=Oversubscribing).notes[-1]


def test_workload_log_runs_under_a_scheduler_file(platform, tmp_path, run_command):
    rows = [(1, 0, -1, 100, 32), (2, 5, -1, 50, 16), (3, 6, -1, -1, 4), (4, 7, -1, 10, 20)]
    (tmp_path / "log.swf").write_text(
        "; Version: 2.2\n" + "".join(" ".join(map(str, row)) + " -1" * 13 + "\n" for row in rows)
    )
    (tmp_path / "policy.py").write_text("""
from merlinpy.applications import Scheduler

class ShortestFirst(Scheduler):
    def schedule(self, batch):
        for entry in sorted(batch.queue, key=lambda entry: entry.job.walltime):
            if allocation := batch.find_allocation(entry.job):
                batch.start_job(entry, *allocation)
""")
    options = (
        "--cores-per-node",
        "4",
        "--scheduler",
        f"{tmp_path}/policy.py:ShortestFirst",
        "--json",
        tmp_path / "out.json",
    )
    process = run_command("platform", platform.path, tmp_path / "log.swf", *options)
    assert "1 job(s) have no run time" in process.stderr
    assert [job["start_s"] for job in json.loads((tmp_path / "out.json").read_text())["jobs"]] == [0, 110, 100]
