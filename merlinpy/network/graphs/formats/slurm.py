"""Slurm's topology.conf for the topology/tree plug-in."""

import itertools
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator

from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name
from merlinpy.engine.io.input import read_text
from merlinpy.network.graphs.graphml import MAX_EDGES, Attributes, Edge, GraphFile
from merlinpy.network.graphs.limits import MAX_TEXT_BYTES, check_size

_MAX_INCLUDED_FILES = 1000
_MAX_NAME_LENGTH = 256
_KEYS = {key.lower(): key for key in ("SwitchName", "Switches", "Nodes", "LinkSpeed")}
_SETTING = re.compile(r'\s*(\w+)\s*=\s*(?:"([^"]*)"|(?!\w+\s*=)((?:,\s+(?!\w+\s*=)|\S)*))')
_HOST_PATTERN = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*")
_TREE_NOTE = (
    "topology.conf lists no parallel links, so each switch has one link to each child. Set their total with --link-bw."
)


def read_slurm_topology(path: str) -> GraphFile:
    locations: dict[str, str] = {}
    child_switches: list[tuple[str, str, Attributes]] = []
    switches_by_host: defaultdict[str, list[str]] = defaultdict(list)
    name_budget = MAX_EDGES
    for location, line in _iterate_lines(path, []):
        with prefix_errors(location):
            settings = _parse_settings(line)
            switch = settings["SwitchName"]
            if locations.setdefault(switch, location) != location:
                raise ConfigError(f"the switch {switch!r} is already defined at {locations[switch]}.")
            attributes = {"LinkSpeed": settings["LinkSpeed"]} if "LinkSpeed" in settings else {}
            children = expand_hostlist(settings.get("Switches", ""), name_budget)
            hosts = expand_hostlist(settings.get("Nodes", ""), name_budget - len(children))
            name_budget -= len(children) + len(hosts)
            child_switches += [(switch, child, attributes) for child in children]
            for host in hosts:
                switches_by_host[host].append(switch)
    for switch, child, _ in child_switches:
        if child == switch:
            raise ConfigError(f"{locations[switch]}: the switch {switch!r} is its own child.")
        if child not in locations:
            suggestion = suggest_name(child, itertools.islice(locations, 5000))
            raise ConfigError(f"{locations[switch]}: no SwitchName defines the switch {child!r}. {suggestion}")
    ids = list(locations)
    nodes: list[Attributes] = [{"endpoints": 0} for _ in ids]
    indices = {switch: index for index, switch in enumerate(ids)}
    edges = [Edge(indices[switch], indices[child], False, dict(values)) for switch, child, values in child_switches]
    for host, switches in switches_by_host.items():
        if len(switches) == 1:
            nodes[indices[switches[0]]]["endpoints"] += 1
        else:
            edges += [Edge(indices[switch], len(ids), False, {}) for switch in switches]
            ids.append(f"{host}#host" if host in indices else host)
            nodes.append({"endpoints": 1, "forwards": False})
    with prefix_errors(path):
        check_size(len(ids), len(edges))
    notes = [_TREE_NOTE] if child_switches else []
    if multihomed_count := len(ids) - len(locations):
        notes.append(f"{multihomed_count:,} host(s) are on several switches. Each is a node that does not forward.")
    return GraphFile(ids, nodes, edges, notes=tuple(notes))


def _iterate_lines(path: str, included_paths: list[str]) -> Iterator[tuple[str, str]]:
    """Yield the location and text of each logical line, without comments and with includes expanded."""
    included_paths.append(os.path.realpath(path))
    parts: list[str] = []
    for line_number, line in enumerate([*read_text(path, MAX_TEXT_BYTES).splitlines(), ""], 1):
        parts.append(line.partition("#")[0].rstrip())
        if parts[-1].endswith("\\"):
            parts[-1] = parts[-1][:-1]
            continue
        location, text, parts = f"{path}, line {line_number - len(parts) + 1}", "".join(parts).strip(), []
        if include := re.fullmatch(r"(?i)include\s+(\S+)", text):
            included_path = os.path.join(os.path.dirname(path), include[1])
            if os.path.realpath(included_path) in included_paths or len(included_paths) > _MAX_INCLUDED_FILES:
                raise ConfigError(f"{location}: a file can be included once, and {_MAX_INCLUDED_FILES:,} files in all.")
            with prefix_errors(location):
                yield from _iterate_lines(included_path, included_paths)
        elif text:
            yield location, text


def _parse_settings(line: str) -> dict[str, str]:
    settings: dict[str, str] = {}
    position = 0
    while position < len(line):
        match = _SETTING.match(line, position)
        if match is None:
            raise ConfigError(f"expected KEY=VALUE, not {line[position:].strip()[:60]!r}.")
        key, position = match[1].lower(), match.end()
        if key in ("blockname", "blocksizes", "ringname"):
            raise ConfigError(
                f"{match[1]} groups nodes for scheduling, and describes no links between the groups. "
                "Only topology/tree, with SwitchName lines, describes a network."
            )
        if key not in _KEYS:
            raise ConfigError(f"there is no key {match[1]!r}. {suggest_name(match[1], _KEYS.values())}")
        if _KEYS[key] in settings:
            raise ConfigError(f"{_KEYS[key]} is given twice.")
        settings[_KEYS[key]] = match[2] or match[3] or ""
    if not settings.get("SwitchName"):
        raise ConfigError("the line has no SwitchName.")
    if "=" in settings["SwitchName"]:
        raise ConfigError(f"the SwitchName {settings['SwitchName'][:60]!r} contains another key. Check the quotes.")
    return settings


def expand_hostlist(text: str, max_count: int) -> list[str]:
    """Return the distinct names of an expression such as rack[1-2]n[01-04,07],login1, in order."""
    if _HOST_PATTERN.sub("", text).strip(", \t"):
        raise ConfigError(f"the brackets of {text[:60]!r} do not match.")
    names: list[str] = []
    for pattern in _HOST_PATTERN.findall(text):
        parts = re.split(r"[\[\]]", pattern)  # literal text and bracket contents alternate
        range_lists = [[_parse_range(item) for item in part.split(",")] for part in parts[1::2]]
        name_count = math.prod(sum(len(numbers) for numbers, _ in ranges) for ranges in range_lists)
        if len(names) + name_count > max_count:
            raise ConfigError(f"the file lists more nodes and switches than the limit of {MAX_EDGES:,}.")
        if sum(map(len, parts[::2])) + len(range_lists) > _MAX_NAME_LENGTH:
            raise ConfigError(f"a name is longer than the limit of {_MAX_NAME_LENGTH} characters.")
        choices = [[part] for part in parts]
        choices[1::2] = [[f"{n:0{width}}" for numbers, width in ranges for n in numbers] for ranges in range_lists]
        names += map("".join, itertools.product(*choices))
    return list(dict.fromkeys(names))


def _parse_range(text: str) -> tuple[range, int]:
    """Return the numbers of a range such as 08-12, and their minimum width."""
    match = _RANGE.fullmatch(text)
    if not match or int(match[1]) > int(match[2] or match[1]):
        raise ConfigError(f"{text[:40]!r} is not a number or an ascending range.")
    return range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])
