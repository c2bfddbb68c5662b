"""One run of a sweep and its outcome."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from merlinpy.report.run_results import Results, load_results

type PointStatus = Literal[
    "finished", "stopped", "stalled", "interrupted", "refused", "failed", "out of memory", "crashed", "timed out"
]

# Entries of a point's directory.
JOB_FILE, OUTPUT_FILE, RESULTS_FILE, OUTCOME_FILE = "job.json", "output.txt", "results.json", "outcome.json"
WRITTEN_FILES = "files"


def compute_key(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


@dataclass(slots=True)
class PointJob:
    """The complete input of a worker process. Equal jobs with equal input files give equal results."""

    file: str
    directory: str
    args: list[str]
    stop_at: str | None = None
    options: dict[str, Any] = field(default_factory=dict)  # graph options
    overrides: dict[str, Any] = field(default_factory=dict)
    seed: int = 0  # seeds Python's `random` module

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def compute_key(self) -> str:
        return compute_key(self.to_json())


@dataclass(slots=True)
class PointOutcome:
    status: PointStatus
    error: str | None = None
    measures: list[dict[str, Any]] = field(default_factory=list)  # for each load of each job, or for the whole run
    notes: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Point:
    """One run. `folder` is the directory with its console output, statistics and results."""

    parameters: dict[str, Any]
    outcome: PointOutcome
    folder: str
    reused: bool = False

    @property
    def failed(self) -> bool:
        return self.outcome.error is not None

    def results(self) -> Results:
        return load_results(os.path.join(self.folder, RESULTS_FILE))

    def to_dict(self) -> dict[str, Any]:
        return {"parameters": self.parameters, **asdict(self.outcome), "reused": self.reused, "folder": self.folder}


def read_outcome(directory: str) -> PointOutcome:
    return PointOutcome(**json.loads(Path(directory, OUTCOME_FILE).read_bytes()))


def format_parameters(parameters: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in parameters.items()) or "the run"
