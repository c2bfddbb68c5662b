"""Parses a platform file into elements with line numbers, validated against SimGrid's schema."""

from collections.abc import Callable, Collection, Sequence
from typing import NoReturn

from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.engine.io.xml_file import XmlReader

MAX_BYTES = 256 << 20
MAX_ELEMENTS = 5_000_000
MAX_DEPTH = 64


_REFERENCE_TAGS = "route zoneRoute bypassRoute bypassZoneRoute trace trace_connect"
_HOST_PROFILES = "speed_file availability_file state_file"
_CLUSTER_OPTIONS = "core sharing_policy topology topo_parameters bb_bw bb_lat bb_sharing_policy router_id limiter_link"
# Tag -> (required attributes, optional attributes, child tags).
_SCHEMA = {
    "": ("", "", "platform"),
    "platform": ("version", "", "config zone cluster actor random trace trace_connect"),
    "config": ("", "id", "prop"),
    "zone": ("id routing", "", f"prop zone cluster host router link backbone host_link cabinet peer {_REFERENCE_TAGS}"),
    "cluster": ("id prefix suffix radical speed bw lat", f"{_CLUSTER_OPTIONS} loopback_bw loopback_lat", "prop"),
    "cabinet": ("id prefix suffix radical speed bw lat", "", ""),
    "host": ("id speed", f"core pstate coordinates {_HOST_PROFILES}", "prop disk"),
    "peer": ("id speed bw_in bw_out", f"lat coordinates {_HOST_PROFILES}", ""),
    "disk": ("read_bw write_bw", "id", "prop"),
    "router": ("id", "coordinates", ""),
    "link": ("id bandwidth", "latency sharing_policy bandwidth_file latency_file state_file", "prop"),
    "backbone": ("id bandwidth latency", "", ""),
    "host_link": ("id up down", "", ""),
    "route": ("src dst", "symmetrical", "link_ctn"),
    "zoneRoute": ("src dst gw_src gw_dst", "symmetrical", "link_ctn"),
    "bypassRoute": ("src dst", "", "link_ctn"),
    "bypassZoneRoute": ("src dst gw_src gw_dst", "", "link_ctn"),
    "link_ctn": ("id", "direction", ""),
    "prop": ("id value", "", ""),
    "trace": ("id", "file periodicity", ""),
    "trace_connect": ("trace element", "kind", ""),
    # Deployment elements, which do not describe the platform.
    "actor": ("host function", "start_time kill_time on_failure", "argument prop"),
    "argument": ("value", "", ""),
    "random": ("id", "min max mean std_deviation seed radical generator", ""),
}
_REQUIRED_ATTRIBUTES = {tag: frozenset(required_names.split()) for tag, (required_names, _, _) in _SCHEMA.items()}
_ALLOWED_ATTRIBUTES = {
    tag: frozenset(f"{required_names} {optional_names}".split())
    for tag, (required_names, optional_names, _) in _SCHEMA.items()
}
_ALLOWED_CHILDREN = {tag: frozenset(children.split()) for tag, (_, _, children) in _SCHEMA.items()}
_LEGACY_TAGS = {"AS": "zone", "ASroute": "zoneRoute", "bypassASroute": "bypassZoneRoute", "process": "actor"}
_UNSUPPORTED_TAGS = dict.fromkeys(("storage", "storage_type", "mount"), "SimGrid has replaced it with <disk>")
_UNSUPPORTED_TAGS["include"] = "SimGrid has dropped it. Paste the other file's elements in its place"


class Element:
    __slots__ = ("attributes", "children", "line", "path", "tag", "text")

    def __init__(self, tag: str, attributes: dict[str, str], path: str, line: int) -> None:
        self.tag = tag
        self.attributes = attributes
        self.path = path
        self.line = line
        self.children: list[Element] = []
        self.text: Sequence[str] = ()  # chunks of a <trace>

    @property
    def location(self) -> str:
        return f"{self.path}, line {self.line}"

    def raise_error(self, message: str) -> NoReturn:
        identifiers = "".join(
            f' {name}="{self.attributes[name]}"' for name in ("id", "src", "dst") if name in self.attributes
        )
        raise ConfigError(f"{self.location}: <{self.tag}{identifiers}>: {message}") from None

    def parse_attribute[T](self, name: str, parse: Callable[[str], T], default: str = "") -> T:
        """Return the attribute `name` converted by `parse`. An empty attribute is treated as absent."""
        try:
            return parse(self.attributes.get(name) or default)
        except ConfigError as error:
            self.raise_error(f"{name}: {error}")

    def parse_choice(self, name: str, choices: Collection[str], default: str = "") -> str:
        """Return the member of `choices` that matches the attribute `name`, ignoring case."""
        text = self.attributes.get(name, default)
        if text in choices:
            return text
        for choice in choices:
            if choice.lower() == text.lower():
                return choice
        self.raise_error(f"{name} cannot be {text!r}. {suggest_name(text, choices)}")

    def get_properties(self) -> dict[str, str]:
        return {child.attributes["id"]: child.attributes["value"] for child in self.children if child.tag == "prop"}


class _PlatformReader(XmlReader):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.open_elements = [Element("", {}, path, 0)]
        self._element_count = 0
        self.expat.StartElementHandler = self._start_element
        self.expat.EndElementHandler = self._end_element

    def _start_element(self, tag: str, attributes: dict[str, str]) -> None:
        tag = _LEGACY_TAGS.get(tag, tag)
        element = Element(tag, attributes, self.path, self.expat.CurrentLineNumber)
        parent = self.open_elements[-1]
        if tag not in _ALLOWED_CHILDREN[parent.tag]:
            _reject_element(element, parent)
        if tag == "platform":
            _check_version(element)
        if not _REQUIRED_ATTRIBUTES[tag] <= attributes.keys() <= _ALLOWED_ATTRIBUTES[tag]:
            _check_attributes(element)
        self._element_count += 1
        if self._element_count > MAX_ELEMENTS:
            self.raise_error(f"the file has more elements than the limit of {MAX_ELEMENTS:,}.")
        if len(self.open_elements) > MAX_DEPTH:
            self.raise_error(f"elements are nested deeper than the limit of {MAX_DEPTH}.")
        if tag == "trace":
            element.text = chunks = list[str]()
            self.expat.CharacterDataHandler = chunks.append
        parent.children.append(element)
        self.open_elements.append(element)

    def _end_element(self, _: str) -> None:
        if self.open_elements.pop().tag == "trace":
            self.expat.CharacterDataHandler = None


def _reject_element(element: Element, parent: Element) -> NoReturn:
    if not parent.tag:
        element.raise_error("this is not a SimGrid platform, which starts with <platform>.")
    if element.tag in _UNSUPPORTED_TAGS:
        element.raise_error(f"this element is refused: {_UNSUPPORTED_TAGS[element.tag]}.")
    hint = "" if element.tag in _SCHEMA else " " + suggest_name(element.tag, _ALLOWED_CHILDREN[parent.tag])
    element.raise_error(f"<{parent.tag}> cannot hold this element.{hint}")


def _check_version(element: Element) -> None:
    version = element.attributes.get("version", "")
    if version not in ("4", "4.0", "4.1"):
        element.raise_error(
            f"version must be 4 or 4.1, not {version!r}. SimGrid's simgrid_update_xml converts older files."
        )


def _check_attributes(element: Element) -> None:
    for name in element.attributes:
        if name not in _ALLOWED_ATTRIBUTES[element.tag]:
            element.raise_error(f"it has no attribute {name!r}. {suggest_name(name, _ALLOWED_ATTRIBUTES[element.tag])}")
    if missing_names := sorted(_REQUIRED_ATTRIBUTES[element.tag] - element.attributes.keys()):
        element.raise_error(f"it needs the attribute {' and '.join(map(repr, missing_names))}.")


def read_elements(path: str) -> Element:
    """Return the file's <platform> element."""
    reader = _PlatformReader(path)
    reader.read_file("platform", MAX_BYTES)
    return reader.open_elements[0].children[0]
