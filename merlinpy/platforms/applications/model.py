"""ElastiSim's application model: phases of tasks, with formulas not yet evaluated."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.input import read_json
from merlinpy.platforms.applications import patterns
from merlinpy.platforms.applications.json_document import (
    JsonObject,
    make_choice_parser,
    parse_boolean,
    parse_quantity,
    parse_string,
)

MAX_NESTING = 12

# Task type -> amount key -> key of that amount's pattern.
_COMPUTE_AMOUNTS = {"flops": "computation_pattern", "bytes": "communication_pattern"}
_STORAGE_TYPES = ("pfs_read", "pfs_write", "bb_read", "bb_write")
_AMOUNT_KEYS: dict[str, dict[str, str]] = {
    **dict.fromkeys(("cpu", "gpu"), _COMPUTE_AMOUNTS),
    **{task_type: {"bytes": "pattern"} for task_type in _STORAGE_TYPES},
    **{task_type: {"delay": "pattern"} for task_type in ("idle", "busy_wait")},
    "sequence": {},
}
_TYPE_SPECIFIC_KEYS = {
    "cpu": ("coupled",),
    "sequence": ("tasks",),
    **dict.fromkeys(_STORAGE_TYPES, ("async", "bandwidth")),
}
_RESIZE_KEYS = ("on_reconfiguration", "on_expansion")
_PHASE_KEYS = ("tasks", "name", "iterations", "barrier", "scheduling_point", "evolving_request")
_TASK_KEYS = ("type", "name", "iterations", "synchronized")


class Amount(NamedTuple):
    value: float | str | list[float]
    pattern: str


class Task(NamedTuple):
    location: str
    type: str
    name: str
    iterations: float | str
    is_synchronized: bool
    amounts: dict[str, Amount]  # by key: flops, bytes, delay or bandwidth
    is_coupled: bool
    is_async: bool
    tasks: list[Task]


class Phase(NamedTuple):
    location: str
    name: str
    iterations: float | str
    has_barrier: bool
    tasks: list[Task]


class Application:
    """An application model from a JSON file or the equivalent dicts and lists. `notes` lists the ignored keys."""

    def __init__(self, source: str | os.PathLike[str] | Mapping[str, Any], contents: object = None) -> None:
        self.path = None if isinstance(source, Mapping) else os.fspath(source)
        self.name = "application" if self.path is None else os.path.splitext(os.path.basename(self.path))[0]
        if contents is None:
            contents = source if self.path is None else read_json(self.path)
        root = JsonObject(contents, self.path or self.name)
        self.notes = root.check_keys(("phases", "on_init", *_RESIZE_KEYS))
        if "phases" not in root.values and root.values.keys() & {"jobs", "jobs_file"}:
            file_type = "a list of jobs" if "jobs" in root.values else "ElastiSim's configuration of batch scheduling"
            raise root.make_error(f"this is {file_type}, not an application model.")
        phases = root.get_children("phases")
        if not phases:
            raise root.make_error("'phases' is empty.")
        self.on_init = self._parse_on_init(root.get_child("on_init")) if "on_init" in root.values else None
        self.phases = [
            self._parse_phase(entry, f"phase {phase_number}") for phase_number, entry in enumerate(phases, 1)
        ]
        resize_keys = [key for key in _RESIZE_KEYS if key in root.values]
        resize_keys += ["evolving_request"] * any("evolving_request" in phase.values for phase in phases)
        if resize_keys:
            self.notes.append(
                f"{root.location}: resizing jobs is out of scope, so these are ignored: {', '.join(resize_keys)}."
            )

    def _parse_on_init(self, entry: JsonObject) -> Phase:
        self.notes += entry.check_keys(("tasks", "iterations"))
        iterations = entry.get_optional("iterations", _parse_scalar, 1.0)
        if isinstance(iterations, str):
            raise entry.make_error(
                "'iterations' must be a number here. ElastiSim ignores a formula and runs on_init once."
            )
        return Phase(entry.location, "on_init", iterations, False, self._parse_tasks(entry, 0))

    def _parse_phase(self, entry: JsonObject, name: str) -> Phase:
        self.notes += entry.check_keys(_PHASE_KEYS)
        iterations = entry.get_optional("iterations", _parse_scalar, 1.0)
        has_barrier = entry.get_optional("barrier", parse_boolean, True)
        name = entry.get_optional("name", parse_string, name)
        return Phase(entry.location, name, iterations, has_barrier, self._parse_tasks(entry, 0))

    def _parse_tasks(self, parent: JsonObject, depth: int) -> list[Task]:
        if depth > MAX_NESTING:
            raise parent.make_error(f"sequences are nested deeper than the limit of {MAX_NESTING}.")
        return [self._parse_task(entry, depth) for entry in parent.get_children("tasks")]

    def _parse_task(self, entry: JsonObject, depth: int) -> Task:
        task_type = entry.get_required("type", make_choice_parser(*_AMOUNT_KEYS))
        amount_keys, specific_keys = _AMOUNT_KEYS[task_type], _TYPE_SPECIFIC_KEYS.get(task_type, ())
        self.notes += entry.check_keys((*_TASK_KEYS, *specific_keys, *amount_keys, *amount_keys.values()))
        if amount_keys and not amount_keys.keys() & entry.values.keys():
            raise entry.make_error(f"a task of type {task_type} needs {' or '.join(map(repr, amount_keys))}.")
        amounts = {
            key: _parse_amount(entry, key, pattern) for key, pattern in amount_keys.items() if key in entry.values
        }
        if task_type == "gpu" and "bytes" in amounts and amounts["bytes"].pattern == "matrix":
            raise entry.make_error("a gpu task cannot have the pattern matrix. Send those bytes in a cpu task.")
        if task_type in _STORAGE_TYPES and entry.values.get("bandwidth", 0) not in (0, "0"):
            if task_type.startswith("bb_"):
                raise entry.make_error(
                    "'bandwidth' limits only PFS tasks. Remove it, or lower the host's bb_read_bw or bb_write_bw."
                )
            amounts["bandwidth"] = _parse_amount(entry, "bandwidth", "pattern")
        return Task(
            location=entry.location,
            type=task_type,
            name=entry.get_optional("name", parse_string, ""),
            iterations=entry.get_optional("iterations", _parse_scalar, 1.0),
            is_synchronized=entry.get_optional("synchronized", parse_boolean, False),
            amounts=amounts,
            is_coupled=task_type == "cpu" and entry.get_optional("coupled", parse_boolean, False) and len(amounts) == 2,
            is_async=task_type in _STORAGE_TYPES and entry.get_optional("async", parse_boolean, False),
            tasks=self._parse_tasks(entry, depth + 1) if task_type == "sequence" else [],
        )


def _parse_scalar(value: Any) -> float | str:
    return value if isinstance(value, str) else parse_quantity(value)


def _parse_amount(entry: JsonObject, key: str, pattern_key: str) -> Amount:
    choices = patterns.PAIR_PATTERNS if pattern_key == "communication_pattern" else patterns.RANK_PATTERNS
    if key == "delay" and pattern_key not in entry.values:
        pattern = "uniform"
    else:
        pattern = entry.get_required(pattern_key, make_choice_parser(*choices))

    def convert_amount(value: Any) -> float | str | list[float]:
        if isinstance(value, list) != (pattern in ("vector", "matrix")):
            expected_type = "a number or a formula" if isinstance(value, list) else "a list of numbers"
            raise ConfigError(f"the pattern {pattern} needs {expected_type}.")
        return [parse_quantity(item) for item in value] if isinstance(value, list) else _parse_scalar(value)

    return Amount(entry.get_required(key, convert_amount), pattern)
