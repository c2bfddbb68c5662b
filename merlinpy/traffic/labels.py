"""Resolves the source and destination labels of a trace or matrix to endpoints or routers."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING
from unicodedata import normalize

from merlinpy.engine.errors import ConfigError, suggest_name

if TYPE_CHECKING:
    from merlinpy.engine.io.delimited import Column
    from merlinpy.traffic.placement import JobPlacement

ENDPOINT_COLUMNS = {
    "src": ("src", "source", "from", "sender", "origin"),
    "dst": ("dst", "dest", "destination", "to", "target", "receiver"),
}


def infer_label_kind(columns: Iterable[Column]) -> str | None:
    """Return "routers" or "endpoints" as implied by a heading such as src_router or src_endpoint, or else None."""
    words = {word.lower() for column in columns for word in column.words}
    if words & {"router", "switch"}:
        return "routers"
    return "endpoints" if words & {"endpoint", "rank"} else None


def parse_index(label: str) -> int | None:
    match = re.fullmatch(r"(\d{1,18})(?:[.,]0)?", label, re.ASCII)
    return int(match[1]) if match else None


class LabelResolver:
    """Assigns indices to labels in order of appearance. Labels are resolved after the whole file is read."""

    def __init__(self, path: str, placement: JobPlacement) -> None:
        self._path = path
        self._placement = placement
        self.indices: dict[str, int] = {}
        self._line_numbers: list[int] = []
        self.notes: list[str] = []

    def is_resolvable(self, label: str) -> bool:
        finders = self._find_endpoint, self._find_router, self._find_local_endpoint
        return any(find_index(label) is not None for find_index in finders)

    def add(self, label: str, line_number: int) -> int:
        if label not in self.indices:
            self.indices[label] = len(self._line_numbers)
            self._line_numbers.append(line_number)
            if not label:
                raise self._make_error(label, "the source or destination is missing.")
            if not self.is_resolvable(label):
                hint = suggest_name(label, self._placement.routers_by_name) if parse_index(label) is None else ""
                error_text = f"{label!r} is neither an endpoint from 0 to {self._placement.size - 1} nor a node. {hint}"
                raise self._make_error(label, error_text)
        return self.indices[label]

    def infer_kind(self) -> str:
        """Return "routers" if any label is valid only as a node name, else "endpoints"."""
        if any(self._find_endpoint(label) is None and self._find_router(label) is not None for label in self.indices):
            return "routers"
        router_by_label = {label: self._find_router(label) for label in self.indices}
        local_endpoints = self._placement.endpoints_by_router
        if None not in router_by_label.values() and any(
            local_endpoints[router or 0] != [self._find_endpoint(label)] for label, router in router_by_label.items()
        ):
            self.notes.append(
                f"The numbers in {self._path} were taken as endpoints. Nodes go under src_router and dst_router."
            )
        return "endpoints"

    def resolve_groups(self, label_kind: str) -> list[list[int]]:
        """Return the job's endpoint ids for each label."""
        groups = []
        for label in self.indices:
            router = self._find_router(label) if label_kind == "routers" else None
            endpoint = self._find_endpoint(label) if label_kind == "endpoints" else None
            endpoint = self._find_local_endpoint(label) if endpoint is None else endpoint
            if router is not None:
                groups.append(self._placement.endpoints_by_router[router])
            elif endpoint is not None:
                groups.append([endpoint])
            else:
                raise self._make_error(label, f"the file names {label_kind}, and {label!r} is not one of them.")
        return groups

    def resolve_endpoints(self, label_kind: str) -> list[int]:
        """Return the single endpoint id of each label, or raise ConfigError."""
        groups = self.resolve_groups(label_kind)
        for label, group in zip(self.indices, groups, strict=True):
            if len(group) != 1:
                hint = f" Write {label + ':0'!r} for its first, or use endpoints' numbers." if group else ""
                raise self._make_error(label, f"the node {label!r} has {len(group)} endpoints of this job.{hint}")
        return [group[0] for group in groups]

    def _find_endpoint(self, label: str) -> int | None:
        label_index = parse_index(label)
        return label_index if label_index is not None and label_index < self._placement.size else None

    def _find_router(self, label: str) -> int | None:
        routers_by_name = self._placement.routers_by_name
        label_index = parse_index(label)
        numbered_router = None if label_index is None else routers_by_name.get(str(label_index))
        return routers_by_name.get(normalize("NFC", label), numbered_router)

    def _find_local_endpoint(self, label: str) -> int | None:
        """Resolve a label such as "node:2", the third endpoint of that node."""
        router_name, _, index_text = label.rpartition(":")
        router, local_index = self._find_router(router_name), parse_index(index_text)
        local_endpoints = [] if router is None else self._placement.endpoints_by_router[router]
        return local_endpoints[local_index] if local_index is not None and local_index < len(local_endpoints) else None

    def _make_error(self, label: str, error_text: str) -> ConfigError:
        return ConfigError(f"{self._path}, line {self._line_numbers[self.indices[label]]}: {error_text.strip()}")
