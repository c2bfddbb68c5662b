"""The points of a sweep, and the meaning of each parameter for each file type."""

import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from merlinpy.api.presets.bare_graph import GraphOptions
from merlinpy.engine import params, units
from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name
from merlinpy.frontends import check_graph_format
from merlinpy.frontends.experiment.attributes import SHORT_NAMES
from merlinpy.frontends.htsim.flags import format_flag, parse_flags
from merlinpy.frontends.sweeps.point import PointJob
from merlinpy.frontends.sweeps.table import is_measure
from merlinpy.traffic.params import parse_seed

MAX_POINTS = 100_000
_PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")
_FILE_TYPES = {".py": "script", ".cm": "matrix", **dict.fromkeys((".yaml", ".yml", ".toml"), "experiment")}

type Values = dict[str, Any]


class SweepPlan:
    """A curve is one case with one value of each varied parameter except load and seed. None keeps the file's value."""

    def __init__(
        self,
        file: str,
        args: Sequence[str],
        vary: Mapping[str, Any],
        cases: Mapping[str, Mapping[str, Any]],
        fixed_values: Mapping[str, Any],
        seeds: int | Iterable[int] | None,
    ) -> None:
        self.file, self.args = file, [str(arg) for arg in args]
        self._directory = os.getcwd()
        self._placeholders = {name for arg in self.args for name in _PLACEHOLDER.findall(arg)}
        self.fixed_values = self._normalize_values(fixed_values)
        if _get_file_type(file) == "graph":
            check_graph_format(file, self.fixed_values)
        self.cases = {str(name): self._normalize_values(values) for name, values in cases.items()}
        self.vary = self._normalize_values({key: _convert_to_list(key, values) for key, values in vary.items()})
        for key in self.vary:
            if key in self.fixed_values or any(key in values for values in self.cases.values()):
                raise ConfigError(f"{key} is both varied and set. Give it once.")
            if key == "case" or is_measure(key):
                raise ConfigError(f"{key} is the name of a column of the results. Give the parameter another name.")
        axes = {key: list({json.dumps(value): value for value in values}.values()) for key, values in self.vary.items()}
        self.seeds = self._resolve_seeds(seeds, axes.pop("seed", None))
        load_keys = [key for key in axes if key.endswith(".offered_load")]
        self.load_key = load_keys[0] if len(load_keys) == 1 and "load" not in axes else "load"
        self.loads: list[Any] = axes.pop(self.load_key, [])
        if self.cases:
            axes = {"case": list(self.cases), **axes}
        self.varied = list(axes)
        point_count = math.prod(map(len, axes.values())) * len(self.seeds) * (len(self.loads) or 1)
        if point_count > MAX_POINTS:
            raise ConfigError(f"the sweep has {point_count:,} points, and the limit is {MAX_POINTS:,}. Split it.")
        self.curves = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]

    def _normalize_values(self, values: Mapping[str, Any]) -> Values:
        """Return `values` with keys in Python spelling and values converted to JSON types."""
        normalized_values = {}
        for key, value in values.items():
            normalized_key = key if key in self._placeholders or "." in key else key.replace("-", "_")
            try:
                normalized_values[normalized_key] = json.loads(
                    json.dumps(value, default=_convert_to_json, allow_nan=False)
                )
            except (TypeError, ValueError) as error:
                raise ConfigError(
                    f"{key}: {error}. A sweep takes numbers, text, lists and dicts, such as "
                    "{'type': 'ShiftTarget', 'shift': 3} for an object."
                ) from None
        return normalized_values

    def _resolve_seeds(self, seeds: int | Iterable[int] | None, varied_seeds: list[Any] | None) -> list[int | None]:
        if seeds is not None and varied_seeds is not None:
            raise ConfigError("give either a number of seeds or the seeds to vary, not both.")
        if seeds is None and varied_seeds is None:
            return [None]
        if any("seed" in values for values in self.cases.values()):
            raise ConfigError("a case sets the seed, and the seeds are varied too. Do one or the other.")
        with prefix_errors("seeds"):
            if isinstance(seeds, int):
                first_seed = parse_seed(self.fixed_values.pop("seed", None) or 0)
                seeds = range(first_seed, first_seed + params.integer(1, MAX_POINTS)(seeds))
            return list(dict.fromkeys(map(parse_seed, varied_seeds or _convert_to_list("the list", seeds))))

    def get_parameters(self, curve: Values, load: Any, seed: int | None) -> Values:
        """Return the parameters that identify a point."""
        return curve | {key: value for key, value in {self.load_key: load, "seed": seed}.items() if value is not None}

    def create_job(self, parameters: Values) -> PointJob:
        """Create the job of a point. Raises ConfigError for every error that is detectable without running it."""
        parameter_values = self.fixed_values | self.cases.get(parameters.get("case", ""), {}) | parameters
        parameter_values.pop("case", None)
        parameter_values = {key: value for key, value in parameter_values.items() if value is not None}
        file_path = str(parameter_values.pop("file", self.file))
        if _get_file_type(file_path) == "graph":
            file_path = str(parameter_values.pop("graph", file_path))
        file_type = _get_file_type(file_path)
        if not os.path.isfile(file_path):
            raise ConfigError(f"there is no file {file_path}.")
        if self.args and file_type not in ("script", "matrix"):
            raise ConfigError(f"only a script takes arguments, and {file_path} was given {' '.join(self.args)!r}.")
        if unset_names := sorted(self._placeholders & {*SHORT_NAMES, *self.get_keys()} - parameter_values.keys()):
            raise ConfigError(
                f"the script's arguments have {{{unset_names[0]}}}, so {unset_names[0]} needs a value at every point."
            )
        args = [_PLACEHOLDER.sub(lambda match: str(parameter_values.get(match[1], match[0])), arg) for arg in self.args]
        job = PointJob(file_path, self._directory, args)
        for key, value in parameter_values.items():
            if key == "seed":
                job.seed = parse_seed(value)
            if key not in self._placeholders:
                _apply_parameter(job, file_type, key, value)
        if file_type == "matrix":
            parse_flags(job.args)
        return job

    def get_keys(self) -> set[str]:
        return {*self.fixed_values, *self.vary, *(key for values in self.cases.values() for key in values)}


def _apply_parameter(job: PointJob, file_type: str, key: str, value: Any) -> None:
    if key == "stop_at":
        with prefix_errors("stop_at"):
            units.picoseconds(value)
        job.stop_at = value
    elif file_type == "matrix" and "." not in key:
        job.args += format_flag(key, value)
    elif file_type == "graph" and "." not in key:
        params.convert_value(GraphOptions, key, value)
        job.options[key] = value
    elif "." in key or key in SHORT_NAMES or file_type == "experiment":
        if key == "load":
            params.convert_value(GraphOptions, key, value)
        job.overrides[key] = value
    else:
        raise ConfigError(
            f"{key} is not a parameter of {job.file}. Name an attribute with its role or class, as in router.link_bw, "
            f"or put {{{key}}} in the script's arguments. Or use a short name. {suggest_name(key, SHORT_NAMES)}"
        )


def _get_file_type(path: str) -> str:
    return _FILE_TYPES.get(os.path.splitext(path)[1].lower(), "graph")


def _convert_to_list(key: str, values: Any) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        return [values]
    value_list = list(itertools.islice(values, MAX_POINTS + 1))
    if not value_list:
        raise ConfigError(f"{key} has an empty list of values.")
    return value_list


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    import numpy as np

    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be sent to a worker")
