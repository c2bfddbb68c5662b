"""Node and edge attribute lookup that tolerates differences in spelling and type."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name
from merlinpy.engine.params import integer
from merlinpy.network.graphs.graphml import Attributes

_MISSING_VALUES = ("", "nan", "na", "none", "null")  # missing-value markers of pandas, R and Python
_NUMBER = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?")


def normalize_name(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name)).lower()


def list_attribute_names(rows: Iterable[Attributes]) -> list[str]:
    return sorted(name for name in set().union(*rows) if isinstance(name, str))


def join_endpoint_values(values: list[str]) -> str:
    """Return the node attribute for one value per endpoint: a comma-separated list, or their common value."""
    return values[0] if len(set(values)) == 1 else ",".join(values)


class Column:
    """One attribute of the nodes or of the edges. `keys` are the spellings of its name that the graph uses."""

    def __init__(self, name: str, attribute_names: list[str]) -> None:
        spellings = (key for key in attribute_names if normalize_name(key) == normalize_name(name))
        self.keys = sorted(spellings, key=lambda key: key != name)

    def find_key(self, row: Attributes) -> str | None:
        """Return the first of `keys` with a value in `row`. Spellings of one name must not have different values."""
        keys = [key for key in self.keys if str(row.get(key)).strip().lower() not in _MISSING_VALUES]
        for key in keys[1:]:
            if normalize_name(key) == normalize_name(keys[0]) and str(row[key]) != str(row[keys[0]]):
                raise ConfigError(f"{keys[0]!r} is {row[keys[0]]!r} and {key!r} is {row[key]!r}. Remove one of them.")
        return keys[0] if keys else None

    def get_raw_value(self, row: Attributes) -> Any:
        """Return the attribute's unparsed value in `row`, or None if it is missing."""
        key = self.find_key(row)
        return None if key is None else row[key]


def read_node_values[T](
    nodes: list[Attributes], node_names: list[str], name: str, convert: Callable[[Any], T]
) -> Iterator[tuple[int, T]]:
    """Yield the index and the converted attribute `name` of each node that has one."""
    column = Column(name, list_attribute_names(nodes))
    for index, node in enumerate(nodes if column.keys else ()):
        with prefix_errors(f"{name!r} of the node {node_names[index]!r}"):
            raw_value = column.get_raw_value(node)
            if raw_value is None:
                continue
            value = convert(raw_value)
        yield index, value


def read_host_ids(nodes: list[Attributes], endpoints: list[list[int]]) -> dict[int, int]:
    """Return, by address, the node id that each endpoint has in an HPCC topology. Other graphs have none."""
    host_ids: dict[int, int] = {}
    for addresses, attributes in zip(endpoints, nodes, strict=False):
        if "host_ids" in attributes:
            with prefix_errors("host_ids"):
                host_ids.update(zip(addresses, map(integer(0), str(attributes["host_ids"]).split(",")), strict=False))
    return host_ids


class QuantitySpec(NamedTuple):
    """The names of an edge attribute with a unit. The patterns match normalized names."""

    name: str
    title: str
    convert: Callable[[Any], Any]
    synonyms: str
    ambiguous_synonyms: str  # these denote the quantity only if a unit confirms it
    unit_suffixes: dict[str, str]
    related_words: str


BANDWIDTH = QuantitySpec(
    "link_bw",
    "bandwidth",
    units.bits_per_second,
    "(link)?(bw|bandwidth)",
    "(link|data)?(speed|capacity|rate)",
    {"bps": "b/s", "kbps": "kb/s", "mbps": "Mb/s", "gbps": "Gb/s", "tbps": "Tb/s"},
    "speed|bandwidth|capacity|bw$",
)
LATENCY = QuantitySpec(
    "latency",
    "latency",
    units.picoseconds,
    "(link|propagation)?(latency|delay)",
    "lat",
    {unit: unit for unit in ("ps", "ns", "us", "ms", "s")},
    "latency|delay",
)


class Quantity(Column):
    """An edge attribute with a unit. `option_value` is NAME or NAME:UNIT, or "" to disable the attribute."""

    def __init__(self, spec: QuantitySpec, option_value: str | None, attribute_names: list[str]) -> None:
        name, unit = spec.name if option_value is None else option_value, ""
        if ":" in name and name not in attribute_names:
            name, _, unit = name.rpartition(":")
        super().__init__(name, attribute_names if name else [])
        self._spec = spec
        self._units = dict.fromkeys(self.keys, unit)  # unit of unitless numbers, by attribute key
        self.flag = f"--{spec.name.replace('_', '-')}-from"
        if option_value and not self.keys:
            suggestion = suggest_name(name, attribute_names)
            raise ConfigError(f"{spec.name}_from: no edge has the attribute {name!r}. {suggestion}")

    def add_synonyms(self, rows: list[Attributes], attribute_names: list[str]) -> None:
        """Also read attributes such as `bandwidth` or `delay_ms`, on edges that lack the standard one."""
        spec = self._spec
        pattern = f"((?P<synonym>{spec.synonyms})|{spec.ambiguous_synonyms})(?P<unit>{'|'.join(spec.unit_suffixes)})?"
        for key in attribute_names:
            match = re.fullmatch(pattern, normalize_name(key))
            if match and key not in self.keys and (match["synonym"] or match["unit"] or self._has_units(rows, key)):
                self.keys.append(key)
                self._units[key] = spec.unit_suffixes.get(match["unit"], "")

    def _has_units(self, rows: list[Attributes], key: str) -> bool:
        for text in {str(row[key]).strip() for row in rows if key in row}:
            with suppress(ConfigError):
                if not _NUMBER.fullmatch(text) and self._spec.convert(text):
                    return True
        return False

    def parse_value(self, row: Attributes, node_names: tuple[str, str]) -> Any:
        """Return the converted value for the edge between `node_names`, or None if it is missing."""
        key = text = None
        try:
            if (key := self.find_key(row)) is None:
                return None
            text = str(row[key]).strip()
            return self._spec.convert(text + self._units[key] if _NUMBER.fullmatch(text) else text)
        except ConfigError as error:
            location = f"the edge from {node_names[0]!r} to {node_names[1]!r}"
            if text is None:
                raise ConfigError(f"{location}: {error}") from None
            suggestion = f"specify the unit with {self.flag} {key}:UNIT, or " if _NUMBER.fullmatch(text) else ""
            raise ConfigError(
                f"{key!r} of {location}: {error} Otherwise {suggestion}ignore the attribute with {self.flag} '' "
                f"({self._spec.name}_from= in import_graph)."
            ) from None

    def copy_value(self, source: Attributes, target: Attributes) -> None:
        for key in self.keys:
            target[key] = source.get(key)
