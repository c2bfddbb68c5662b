"""Converters of the TOML values in a Days config. Times are converted to picoseconds."""

from typing import Any

from merlinpy.engine import params, units
from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name
from merlinpy.engine.params import Convert, param
from merlinpy.network.graphs.graphml import MAX_NODES
from merlinpy.traffic.flows.params import DistributionSpec

_DISTRIBUTIONS = ("Uniform", "DiscreteUniform", "Exp")


def require_type(types: tuple[type, ...], description: str, convert: Convert[Any] = params.anything) -> Convert[Any]:
    def convert_checked(value: Any) -> Any:
        if type(value) not in types:
            raise ConfigError(f"{str(value)[:60]!r} is not {description}.")
        return convert(value)

    return convert_checked


def make_integer_converter(minimum: int = 0, maximum: int = 2**31 - 1) -> Convert[int]:
    return require_type((int, float), "a whole number", params.integer(minimum, maximum))


parse_number = require_type((int, float), "a number", params.number)
parse_boolean = require_type((bool,), "true or false")
parse_fraction = require_type((int, float), "a number", params.parse_fraction)
parse_id = make_integer_converter(0, 2**53)
parse_node = make_integer_converter(0, MAX_NODES - 1)


def make_range_converter(minimum: float, maximum: float) -> Convert[float]:
    def convert_checked(value: Any) -> float:
        if not minimum <= parse_number(value) <= maximum:
            raise ConfigError(f"{value!r} is out of range. It must lie between {minimum:,} and {maximum:,}.")
        return float(value)

    return convert_checked


def _make_time_converter(unit: int) -> Convert[int]:
    convert_in_range = make_range_converter(0, units.MAX_TIME // unit - 1)
    return lambda value: round(convert_in_range(value) * unit)


parse_seconds, parse_nanoseconds = _make_time_converter(10**12), _make_time_converter(1000)
parse_microseconds = _make_time_converter(10**6)
parse_gigabits = make_range_converter(0, 10**9)


def make_list_converter(convert: Convert[Any], length: int | None = None) -> Convert[list[Any]]:
    def convert_checked(values: list[Any]) -> list[Any]:
        if length is not None and len(values) != length:
            raise ConfigError(f"{str(values)[:60]} must have exactly {length} item(s).")
        return [convert(value) for value in values]

    return require_type((list,), "a list", convert_checked)


parse_ids, parse_nodes = make_list_converter(parse_id), make_list_converter(parse_node)
parse_integers = make_list_converter(make_integer_converter())
parse_host_pair = make_list_converter(make_integer_converter(), 2)


def make_table_converter(cls: type) -> Convert[Any]:
    return require_type((dict,), "a table", lambda values: params.parse_params(cls, values))


def make_entries_converter(cls: type) -> Convert[list[Any]]:
    def convert_checked(entries: list[Any]) -> list[Any]:
        tables = []
        for entry_number, entry in enumerate(entries, 1):
            with prefix_errors(f"entry {entry_number}"):
                tables.append(make_table_converter(cls)(entry))
        return tables

    return require_type((list,), "a list of tables. Put its name in double brackets", convert_checked)


def make_distribution_converter(unit: int, maximum: int) -> Convert[DistributionSpec]:
    def convert_checked(values: dict[str, Any]) -> DistributionSpec:
        distribution_type = values.get("type")
        if distribution_type not in _DISTRIBUTIONS:
            hint = suggest_name(distribution_type, _DISTRIBUTIONS)
            raise ConfigError(f"type: {distribution_type!r} is unknown. {hint}")
        names = ["lambda"] if distribution_type == "Exp" else ["low", "high"]
        for name in sorted(values.keys() ^ {"type", *names}, key=lambda name: name in names):
            problem = "must be set" if name in names else "is no key of this distribution"
            raise ConfigError(f"{distribution_type} takes {' and '.join(names)}: {name!r} {problem}.")
        if distribution_type == "Exp":
            rate = _convert_key("lambda", make_range_converter(1 / maximum, 1e18), values)
            return DistributionSpec(0, 0, mean=unit / rate)
        convert = (make_range_converter if distribution_type == "Uniform" else make_integer_converter)(0, maximum)
        lower_bound, upper_bound = (_convert_key(name, convert, values) for name in names)
        if lower_bound > upper_bound:
            raise ConfigError(f"low ({lower_bound:g}) is above high ({upper_bound:g}).")
        return DistributionSpec(lower_bound * unit, upper_bound * unit, 0 if distribution_type == "Uniform" else unit)

    return require_type((dict,), "a distribution, such as {type = 'Uniform', low = 1, high = 2}", convert_checked)


def _convert_key(name: str, convert: Convert[Any], values: dict[str, Any]) -> Any:
    with prefix_errors(name):
        return convert(values[name])


def declare_unused() -> Any:
    return param(params.anything, "Accepted, with no effect on the simulation.", None)


def declare_optional(convert: Convert[Any], help: str) -> Any:
    return param(convert, help, None)


def declare_table(cls: type, help: str) -> Any:
    return param(make_table_converter(cls), help, None)


parse_priority_sizes = make_list_converter(make_integer_converter(0, units.MAX_TIME // 8), 8)

parse_count, parse_priority = make_integer_converter(1, 2**53), make_integer_converter(0, 7)


def parse_names(value: Any) -> list[str]:
    """Convert one name, or a list of names."""
    return make_list_converter(require_type((str,), "a name"))([value] if isinstance(value, str) else value)
