"""YAML as a tree of values with source locations, which can be overridden by dotted key."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import yaml

from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.engine.io.input import read_bytes

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 40
MAX_VALUES = 500_000  # after alias expansion

_MERGE_KEY = "<<"
_STANDARD_TAG_PREFIX = "tag:yaml.org,2002:"
_LITERALS = {"": None, "~": None, "null": None, "true": True, "false": False}
_SYNTAX_HINTS = {
    rb"^ *\t": "Indent with spaces, not tabs.",
    rb"\xc2\xa0": "There is a no-break space on this line or the one above. Type a plain space.",
    rb"^```": "Remove the Markdown fence.",
}
_CLASS_NAME = re.compile(r"merlin\.[\w.]+|\w+")
_INTEGER = re.compile(r"[-+]?\d{1,30}(_\d{1,30}){0,9}", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\d{1,60}(\.\d{0,60})?|\.\d{1,60})([eE][-+]?\d{1,3})?", re.ASCII)


@dataclass(slots=True, eq=False)
class Node:
    """`value` is a scalar, a list of nodes or a dict of nodes. Before `expand_aliases`, an alias holds a node."""

    value: Any
    location: str  # such as "a.yaml, line 3"
    directory: str  # base directory of relative paths in this value
    key: str = ""  # dotted path from the root

    def make_error(self, text: object) -> ConfigError:
        return ConfigError(f"{self.location}: {self.key}: {text}" if self.key else f"{self.location}: {text}")

    def copy_with_value(self, value: Any) -> Node:
        return Node(value, self.location, self.directory, self.key)

    def iterate_subtree(self) -> Iterator[Node]:
        yield self
        value = self.value
        for child in value.values() if type(value) is dict else value if type(value) is list else ():
            yield from child.iterate_subtree()


def read_yaml(path: str) -> Node:
    yaml_bytes = read_bytes(path, MAX_BYTES, "Graphs and tables go in files of their own.")
    return _YamlReader(path, os.path.dirname(path), True).read_document(yaml_bytes)


def parse_value(text: str, location: str) -> Node:
    """Parse a command-line value. Relative paths in it are resolved against the working directory."""
    return _YamlReader(location, "", False).read_document(text.encode(errors="surrogateescape"))


def parse_plain_value(text: str, location: str) -> Any:
    """Like `parse_value`, but return Python lists, dicts and scalars."""

    def unwrap_node(node: Node) -> Any:
        if type(node.value) is dict:
            return {key: unwrap_node(item) for key, item in node.value.items()}
        return [unwrap_node(item) for item in node.value] if type(node.value) is list else node.value

    return unwrap_node(expand_aliases(parse_value(text, location)))


def build_tree(value: Any, location: str) -> Node:
    if type(value) is dict:
        value = {key: build_tree(item, location) for key, item in value.items()}
    elif type(value) in (list, tuple):
        value = [build_tree(item, location) for item in value]
    return Node(os.fspath(value) if isinstance(value, os.PathLike) else value, location, "")


def _parse_scalar(text: str) -> Any:
    """Parse a scalar. Numbers are decimal and only true and false are booleans: 010 is 10; 1:30 and NO are strings."""
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else _LITERALS.get(text.lower(), text)


class _YamlReader:
    """Builds nodes from parser events, so tags never construct objects and limits are enforced while parsing."""

    def __init__(self, name: str, directory: str, has_lines: bool) -> None:
        self._name = name
        self._directory = directory
        self._has_lines = has_lines
        self._anchors: dict[str, Node] = {}
        self._node_count = 0

    def _format_location(self, line_index: int) -> str:
        return f"{self._name}, line {line_index + 1}" if self._has_lines else self._name

    def read_document(self, data: bytes) -> Node:
        self._events = yaml.parse(data, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        root = Node(None, self._format_location(0), self._directory)
        try:
            for event in self._events:
                if isinstance(event, yaml.NodeEvent):
                    document = self._read_node(event, "", 0)
                    if root.value is not None and document.value is not None:
                        raise document.make_error("a second document starts here. Keep one experiment in each file.")
                    root = root if document.value is None else document
        except yaml.MarkedYAMLError as error:
            line_index = error.problem_mark.line if error.problem_mark else 0
            start_line = error.context_mark.line if error.context_mark else line_index
            context_text = f" ({error.context} from line {start_line + 1})" if start_line != line_index else ""
            nearby_lines = b"\n".join(data.splitlines()[max(line_index - 1, 0) : line_index + 1])
            hints = (text for pattern, text in _SYNTAX_HINTS.items() if re.search(pattern, nearby_lines, re.MULTILINE))
            message = f"this is not YAML: {error.problem}{context_text}. {next(hints, '')}".rstrip()
            raise ConfigError(f"{self._format_location(line_index)}: {message}") from None
        except yaml.reader.ReaderError as error:
            location = self._format_location(data.count(b"\n", 0, error.position))
            raise ConfigError(f"{location}: this is not UTF-8 text: {error.reason}. Save it as UTF-8.") from None
        return root

    def _read_node(self, event: Any, key: str, depth: int) -> Node:
        node = Node(None, self._format_location(event.start_mark.line), self._directory, key)
        self._node_count += 1
        _check_limits(node, depth, self._node_count)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise node.make_error(f"the anchor &{event.anchor} is undefined, or its value contains this alias.")
            return node.copy_with_value(self._anchors[event.anchor])
        tag = (event.tag or "").removeprefix(_STANDARD_TAG_PREFIX)
        if tag not in ("", "str", "int", "float", "bool", "null", "seq", "map", "merge"):
            raise node.make_error(f"the tag {event.tag!r} is not allowed: an experiment is plain data.")
        if isinstance(event, yaml.ScalarEvent):
            node.value = event.value if tag == "str" or (event.style and not tag) else _parse_scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            node.value = [
                self._read_node(item, _join_key(key, i), depth + 1) for i, item in enumerate(self._iterate_collection())
            ]
        else:
            node.value = self._read_mapping(key, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _iterate_collection(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            yield event

    def _read_mapping(self, key: str, depth: int) -> dict[Any, Node]:
        entries: dict[Any, Node] = {}
        for event in self._iterate_collection():
            key_node = self._read_node(event, key, depth)
            if not isinstance(key_node.value, str | int):
                raise key_node.make_error("a key must be a name or a whole number.")
            child = self._read_node(next(self._events), _join_key(key, key_node.value), depth)
            child.location = key_node.location
            if key_node.value in entries:
                raise child.make_error(
                    f"the key is given twice. It first appears at {entries[key_node.value].location}."
                )
            entries[key_node.value] = child
        return entries


def _join_key(key: str, name: object) -> str:
    return f"{key}.{name}" if key else str(name)


def _check_limits(node: Node, depth: int, node_count: int) -> None:
    if depth > MAX_DEPTH:
        raise ConfigError(f"{node.location}: values are nested deeper than the limit of {MAX_DEPTH}.")
    if node_count > MAX_VALUES:
        raise ConfigError(f"{node.location}: with aliases expanded, there are over {MAX_VALUES:,} values, the limit.")


def _resolve_alias(node: Node) -> Node:
    while isinstance(node.value, Node):
        node = node.value
    return node


def expand_aliases(root: Node) -> Node:
    """Return a copy with aliases and merge keys expanded, in which every node has its dotted key."""
    node_count = 0

    def expand_node(input_node: Node, key: str, depth: int) -> Node:
        nonlocal node_count
        node_count += 1
        _check_limits(input_node, depth, node_count)
        source_node = _resolve_alias(input_node)
        node = Node(source_node.value, source_node.location, source_node.directory, key)
        if type(source_node.value) is list:
            node.value = [expand_node(item, _join_key(key, i), depth + 1) for i, item in enumerate(source_node.value)]
        elif type(source_node.value) is dict:
            node.value = {}
            if _MERGE_KEY in source_node.value:
                merged_node = expand_node(source_node.value[_MERGE_KEY], key, depth + 1)
                for merged_mapping in reversed(merged_node.value) if type(merged_node.value) is list else [merged_node]:
                    if type(merged_mapping.value) is not dict:
                        raise merged_node.make_error("<< takes a mapping, or a list of them.")
                    for member in islice(merged_mapping.iterate_subtree(), 1, None):  # excludes the mapping itself
                        member.key = key + member.key[len(merged_mapping.key) :]
                    node.value |= merged_mapping.value
            for name, item in source_node.value.items():
                if name != _MERGE_KEY:
                    node.value[name] = expand_node(item, _join_key(key, name), depth + 1)
        return node

    return expand_node(root, "", 0)


def override_value(root: Node, key: str, replacement: Node, *, must_exist: bool = False) -> None:
    """Replace the value at `key`. As with an edit of the file, aliases of a replaced anchor see the new value.

    In a list, a numeric key component selects one item and any other component applies to every item.
    """
    names = re.sub(r"\[(\d+)\]", r".\1", key).split(".")
    if not all(names) or len(names) > MAX_DEPTH:
        raise replacement.make_error(f"{key!r} is not a dotted key such as topology.link_latency.")
    nodes = [root]
    for name in names:
        nodes = [child for node in nodes for child in _select_children(node, name, replacement, must_exist)]
    if not nodes:
        raise replacement.make_error("the list is empty, so there is nothing to change.")
    for node in nodes:
        node.value, node.location, node.directory = replacement, replacement.location, replacement.directory


def _select_children(node: Node, name: str, replacement: Node, must_exist: bool) -> list[Node]:
    if isinstance(node.value, Node):  # copy on write: overriding an alias must not modify its anchor
        value = _resolve_alias(node).value
        if type(value) is list:
            value = [item.copy_with_value(item) for item in value]
        elif type(value) is dict:
            value = {key: item.copy_with_value(item) for key, item in value.items()}
        node.value = value
    index = int(name) if re.fullmatch(r"\d{1,9}", name, re.ASCII) else None
    if type(node.value) is list:
        if index is None:
            return [child for item in node.value for child in _select_children(item, name, replacement, must_exist)]
        if index >= len(node.value):
            raise replacement.make_error(f"there is no item {index} in a list of {len(node.value)}. The first is 0.")
        return [node.value[index]]
    if node.value is None:
        node.value = {}
    elif isinstance(node.value, str) and _CLASS_NAME.fullmatch(node.value):  # short for {type: name}
        node.value = {"type": node.copy_with_value(node.value)}
    if type(node.value) is not dict:
        raise replacement.make_error(f"the value at {node.location} is no mapping, so it has no {name!r}.")
    key = index if index in node.value else name
    if key not in node.value:
        merged_entries = expand_aliases(node).value
        if key not in merged_entries and must_exist:
            suggestion = suggest_name(name, map(str, merged_entries))
            raise replacement.make_error(f"there is no {name!r} to change. {suggestion}")
        node.value[key] = replacement.copy_with_value(merged_entries.get(key))
    return [node.value[key]]
