"""Jobs, created in Python or read from an ElastiSim jobs file or a log in the Standard Workload Format."""

import copy
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.io.input import read_json, read_text
from merlinpy.engine.params import integer, number
from merlinpy.platforms.applications.json_document import (
    JsonObject,
    make_choice_parser,
    parse_object,
    parse_quantity,
    parse_string,
)
from merlinpy.platforms.applications.model import Application

MAX_LOG_BYTES = 256 << 20
_RESIZING_TYPES = ("malleable", "evolving", "adaptive")
_JOB_KEYS = (
    *("type", "submit_time", "application_model", "arguments", "attributes", "walltime", "num_nodes"),
    *("num_gpus_per_node", "num_nodes_min", "num_nodes_max", "num_gpus_per_node_min", "num_gpus_per_node_max"),
)


class Job:
    """An application on `nodes`: a node count, or host names in rank order.

    `arguments` are the variables of its formulas. The job joins the queue at `submit_time` (seconds) and, if
    `walltime` is nonzero, is killed `walltime` seconds after its start. With `max_nodes` or `max_gpus_per_node` it is
    moldable: `nodes` and `gpus_per_node` are then minima, and the scheduler chooses the size.
    """

    def __init__(
        self,
        application: Application | str | os.PathLike[str] | Mapping[str, Any],
        nodes: int | Sequence[str],
        *,
        gpus_per_node: int = 0,
        arguments: Mapping[str, float | str] | None = None,
        submit_time: float = 0,
        walltime: float = 0,
        name: str = "",
        max_nodes: int | None = None,
        max_gpus_per_node: int | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        self.application = application if isinstance(application, Application) else Application(application)
        self.name = name or self.application.name
        self.hosts = [str(host) for host in nodes] if isinstance(nodes, Sequence) and not isinstance(nodes, str) else []
        self.attributes = dict(attributes or {})  # for schedulers
        maxima = {"max_nodes": max_nodes, "max_gpus_per_node": max_gpus_per_node}
        settings = JsonObject({"nodes": nodes, "gpus_per_node": gpus_per_node} | maxima, self.name)
        settings.values |= {"submit_time": submit_time, "walltime": walltime}
        self.size = len(self.hosts) or settings.get_required("nodes", integer(1))
        self.gpus_per_node = settings.get_required("gpus_per_node", integer(0))
        self.max_nodes = settings.get_optional("max_nodes", integer(self.size), self.size)
        self.max_gpus_per_node = settings.get_optional(
            "max_gpus_per_node", integer(self.gpus_per_node), self.gpus_per_node
        )
        if self.hosts and (self.max_nodes, self.max_gpus_per_node) != (self.size, self.gpus_per_node):
            raise settings.make_error("a job that names its hosts cannot be moldable.")
        self.submit_time = settings.get_required("submit_time", parse_quantity)
        self.walltime = settings.get_required("walltime", parse_quantity)
        if len(set(self.hosts)) < len(self.hosts):
            raise settings.make_error(f"the host {Counter(self.hosts).most_common(1)[0][0]!r} is named twice.")
        self.notes = list(self.application.notes)  # one note for each key that has no effect
        self.arguments = dict(arguments or {})
        # Formula variables, keyed in lower case because formulas are case-insensitive.
        self.variables: dict[str, float | str] = {}
        self._set_size_variables()
        if max_nodes is not None:
            self.variables |= {"num_nodes_min": self.size, "num_nodes_max": self.max_nodes}
        for key, value in self.arguments.items():
            with prefix_errors(f"{self.name}: the argument {key!r}"):
                if key.lower() in self.variables:
                    raise ConfigError("the name duplicates a built-in variable or another argument (case is ignored).")
                self.variables[key.lower()] = self.arguments[key] = value if isinstance(value, str) else number(value)

    def _set_size_variables(self) -> None:
        gpu_counts = {"num_gpus_per_node": self.gpus_per_node, "num_gpus": self.size * self.gpus_per_node}
        self.variables = {**self.variables, "num_nodes": self.size, **gpu_counts}

    def copy_with_size(self, node_count: int, gpus_per_node: int) -> Job:
        job = copy.copy(self)
        job.size, job.gpus_per_node = node_count, gpus_per_node
        job._set_size_variables()
        return job


def load_jobs(path: str | os.PathLike[str], contents: object = None, cores_per_node: int = 1) -> list[Job]:
    """Read an ElastiSim jobs file, or a .swf log, whose processor counts are divided by `cores_per_node`."""
    if is_workload_log(path):
        return _load_workload_log(path, integer(1)(cores_per_node))
    root = JsonObject(read_json(path) if contents is None else contents, os.fspath(path))
    models: dict[str, Application] = {}
    jobs = []
    for entry in root.get_children("jobs"):
        notes = entry.check_keys(_JOB_KEYS)
        job_type = entry.get_optional("type", make_choice_parser("rigid", "moldable", *_RESIZING_TYPES), "rigid")
        if job_type in _RESIZING_TYPES:
            raise entry.make_error(
                f"the job is {job_type}, but resizing a running job is out of scope. Make its type moldable or rigid."
            )
        model_path = entry.get_required("application_model", parse_string)
        if model_path not in models:
            model_file = entry.get_required("application_model", lambda name: _find_model_file(name, path))
            models[model_path] = Application(model_file)
        suffix = "_min" * (job_type == "moldable")
        node_count = entry.get_required(f"num_nodes{suffix}", integer(1))
        fixed_gpu_count = entry.get_optional("num_gpus_per_node", integer(0), 0)
        gpu_count = entry.get_optional(f"num_gpus_per_node{suffix}", integer(0), fixed_gpu_count)
        attributes = dict(entry.get_optional("attributes", parse_object, ()))
        settings: dict[str, Any] = {
            "gpus_per_node": gpu_count,
            "arguments": entry.get_optional("arguments", parse_object, {}),
            "submit_time": entry.get_optional("submit_time", parse_quantity, 0.0),
            "walltime": entry.get_optional("walltime", parse_quantity, 0.0),
            "name": str(attributes.get("name", "")),
            "attributes": attributes,
        }
        if job_type == "moldable":
            settings["max_nodes"] = entry.get_required("num_nodes_max", integer(node_count))
            settings["max_gpus_per_node"] = entry.get_optional("num_gpus_per_node_max", integer(gpu_count), gpu_count)
        with prefix_errors(entry.location):
            jobs.append(Job(models[model_path], node_count, **settings))
        jobs[-1].notes += notes
    return jobs


def is_workload_log(path: str | os.PathLike[str]) -> bool:
    return ".swf" in Path(path).suffixes


def _load_workload_log(path: str | os.PathLike[str], cores_per_node: int) -> list[Job]:
    """Each job holds its nodes for its recorded run time. In the log, -1 marks an unknown value."""
    application = Application({"phases": [{"tasks": [{"type": "idle", "name": "run", "delay": "run_time"}]}]})
    jobs, skipped_count = [], 0
    for line_number, line in enumerate(read_text(path, MAX_LOG_BYTES).splitlines(), 1):
        if not (fields := line.partition(";")[0].split()):
            continue
        with prefix_errors(f"{path}, line {line_number}"):
            if len(fields) < 18:
                raise ConfigError(f"a job has 18 fields, and this line has {len(fields)}.")
            _, submit_time, _, run_time, allocated_count, _, _, requested_count, walltime = map(number, fields[:9])
            processor_count = allocated_count if allocated_count > 0 else requested_count
            if min(submit_time, run_time) < 0 or processor_count <= 0:
                skipped_count += 1
                continue
            job = Job(
                application,
                math.ceil(processor_count / cores_per_node),
                arguments={"run_time": run_time},
                submit_time=submit_time,
                walltime=max(walltime, run_time),
                name=fields[0],
                attributes={"user": fields[11], "group": fields[12], "queue": fields[14]},
            )
        jobs.append(job)
    if jobs and skipped_count:
        jobs[0].notes.append(f"{path}: {skipped_count:,} job(s) have no run time or processor count, and are omitted.")
    return jobs


def _find_model_file(name: str, jobs_file: str | os.PathLike[str]) -> str:
    """Resolve a model path against the working directory, then against each ancestor directory of `jobs_file`.

    ElastiSim's container runs in the root directory, so paths such as /data/input/model.json are also tried there.
    """
    for path in (Path(name), *(directory / name.lstrip("/") for directory in Path(jobs_file).absolute().parents)):
        if os.path.isfile(path):
            return os.path.normpath(path)
    raise ConfigError(f"there is no file {name} in the working directory, nor in or above the jobs file's directory.")
