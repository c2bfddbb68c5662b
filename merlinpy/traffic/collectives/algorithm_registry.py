"""Resolves operation and algorithm names, validates options and builds schedules."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name
from merlinpy.engine.params import Convert, boolean, integer, one_of
from merlinpy.engine.signatures import get_signature
from merlinpy.traffic.collectives.algorithms import ALGORITHMS, LEADER_ALGORITHMS
from merlinpy.traffic.collectives.patterns import list_divisors
from merlinpy.traffic.collectives.schedule import Schedule

MAX_RANKS = 2**17
MAX_SEGMENTS = 2**20
_MAX_SERVER_PAIRS = 2**22

EQUAL_GROUP_ALGORITHMS = ("torus", "hierarchical_mesh")

_ALIASES = {
    "bcast": ("broadcast",),
    "chain": ("ring",),
    "binomial": ("tree",),
    "binomialtree": ("tree",),
    "hypercube": ("tree", "halving_doubling", "bruck"),
    "tree": ("bruck",),
    "bruck": ("tree",),
    "halvingdoubling": ("tree",),
    "recursivedoubling": ("tree",),
    "recursivehalving": ("tree",),
    "rabenseifner": ("halving_doubling",),
    "direct": ("star", "pairwise"),
    "star": ("pairwise",),
    "twotree": ("double_binary_tree",),
    "2dtorus": ("torus", "mesh"),
    "torus2d": ("torus", "mesh"),
    "torus": ("mesh",),
    "2dmesh": ("mesh",),
    "mesh2d": ("mesh",),
}


def _normalize_name(name: object) -> str:
    return re.sub(r"[-_\s]", "", str(name).lower())


def find_name(name: object, names: Iterable[str]) -> str | None:
    """Return the entry of `names` that matches `name` or an alias of it, ignoring case, hyphens and underscores."""
    canonical_names = {_normalize_name(canonical_name): canonical_name for canonical_name in names}
    normalized_names = map(_normalize_name, (name, *_ALIASES.get(_normalize_name(name), ())))
    return next((canonical_names[key] for key in normalized_names if key in canonical_names), None)


def resolve_operation(name: object) -> str:
    if canonical_name := find_name(name, ALGORITHMS):
        return canonical_name
    raise ConfigError(f"there is no collective operation {name!r}. {suggest_name(name, ALGORITHMS)}")


def resolve_algorithm(operation: str, name: object) -> str:
    if canonical_name := find_name(name, ALGORITHMS[operation]):
        return canonical_name
    raise ConfigError(f"{operation} has no algorithm {name!r}. Choose from: {', '.join(ALGORITHMS[operation])}.")


@cache
def get_option_names(operation: str, algorithm: str) -> tuple[str, ...]:
    parameters = get_signature(ALGORITHMS[operation][algorithm]).parameters.values()
    return tuple(parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY)


def _find_divisor_near_sqrt(dividend: int) -> int:
    return next(divisor for divisor in list_divisors(dividend) if divisor * divisor >= dividend)


def convert_options(
    operation: str, algorithms: Iterable[str], rank_count: int, explicit_options: Mapping[str, Any]
) -> dict[str, Any]:
    """Convert the options that are not None. Each must be an option of at least one of `algorithms`."""
    algorithms = list(algorithms)
    converters: dict[str, Convert[Any]] = {
        "root": integer(0, rank_count - 1),
        "segments": integer(1, MAX_SEGMENTS),
        "group_size": integer(1, rank_count),
        "columns": integer(1, rank_count),
        "servers": integer(1, _MAX_SERVER_PAIRS // rank_count),
        "leaders": one_of(*LEADER_ALGORITHMS),
        "interleave": boolean,
    }
    option_names = {name for algorithm in algorithms for name in get_option_names(operation, algorithm)}
    options = {}
    for name, value in explicit_options.items():
        if value is None:
            continue
        if name not in option_names:
            subject = f"{algorithms[0]} {operation}" if len(algorithms) == 1 else operation
            raise ConfigError(f"{subject} has no option {name!r}. {suggest_name(name, option_names)}")
        with prefix_errors(name):
            options[name] = converters[name](value)
    return options


def complete_options(
    operation: str, algorithm: str, rank_count: int, explicit_options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return all options of `algorithm`, validated, with defaults for the unspecified ones."""
    options = convert_options(operation, [algorithm], rank_count, explicit_options)
    option_names = get_option_names(operation, algorithm)
    cell_count = rank_count  # `columns` must be a divisor of this count
    if "group_size" in option_names:
        group_size = options.setdefault("group_size", _find_divisor_near_sqrt(rank_count))
        if algorithm in EQUAL_GROUP_ALGORITHMS:
            cell_count = _divide_exactly(rank_count, "group_size", group_size, algorithm)
    if "columns" in option_names:
        column_count = options.setdefault("columns", _find_divisor_near_sqrt(cell_count))
        _divide_exactly(cell_count, "columns", column_count, algorithm)
    default_options = {"root": 0, "segments": 1, "servers": 1, "leaders": "tree", "interleave": False}
    return {name: (default_options | options)[name] for name in option_names}


def _divide_exactly(dividend: int, name: str, divisor: int, algorithm: str) -> int:
    if dividend % divisor:
        choices = ", ".join(map(str, list_divisors(dividend)))
        raise ConfigError(f"{name} must divide {dividend} for {algorithm}, and is {divisor}. Choose from: {choices}.")
    return dividend // divisor


def parse_rank_count(ranks: Any) -> int:
    with prefix_errors("ranks"):
        return integer(1, MAX_RANKS)(ranks)


def make_schedule(operation: str, algorithm: str, ranks: int, **options: Any) -> Schedule:
    """Return the schedule of `algorithm` for `operation` on `ranks` ranks."""
    operation = resolve_operation(operation)
    algorithm = resolve_algorithm(operation, algorithm)
    ranks = parse_rank_count(ranks)
    options = complete_options(operation, algorithm, ranks, options)
    stages = ALGORITHMS[operation][algorithm](ranks, **options) if ranks > 1 else []
    return Schedule(operation, algorithm, ranks, [stage for stage in stages if stage.streams], options)
