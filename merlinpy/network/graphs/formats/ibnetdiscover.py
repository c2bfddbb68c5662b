"""The output of ibnetdiscover: its topology file, which ibsim also reads, and its ports report (-p)."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NoReturn

from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.io.input import read_text
from merlinpy.network.graphs.columns import join_endpoint_values
from merlinpy.network.graphs.graphml import Attributes, Edge, GraphFile
from merlinpy.network.graphs.limits import MAX_TEXT_BYTES, check_size

type _Port = tuple[str, int]  # node id and port number

# Data rates in Gb/s, after line coding: 8b/10b up to QDR, and 64b/66b of 14.0625 GBd for FDR.
_LANE_RATES = {"SDR": 2, "DDR": 4, "QDR": 8, "FDR10": 10, "FDR": 14.0625 * 64 / 66}
_LANE_RATES |= {"EDR": 25, "HDR": 50, "NDR": 100, "XDR": 200}
_NODE_TYPES = {"Switch": "S", "SW": "S", "Ca": "H", "Hca": "H", "CA": "H", "Rt": "R", "RT": "R"}
_NODE_LINE = re.compile(r'(Switch|Ca|Hca|Rt)\s+\d+\s+"([^"]+)"(.*)')
_PORT_SUFFIX = r"(?:\s*(?:\[ext \d+\]|\(\w+\)))*\s*"  # a chassis' external port number, and the port's GUID
_PORT_LINE = re.compile(rf'\[(\d{{1,5}})\]{_PORT_SUFFIX}"([^"]+)"\s*\[(\d{{1,5}})\](.*)')
_REPORT_PORT = r"(SW|CA|RT)\s+\d+\s+(\d{1,5})\s+0x(\w+)"
_REPORT_LINE = re.compile(rf"{_REPORT_PORT}\s+(\S+)\s+(\S+)\s+(?:-\s+{_REPORT_PORT}\s+\(\s*'(.*?)' - '(.*)'\s*\)|'.*')")
_RECORD_START = re.compile(r"\[\d|(Switch|Ca|Hca|Rt|SW|CA|RT)\s+\d")
_LINK_RATE = re.compile(r"\b(\d{1,2})x([A-Z]DR(?:10)?)\b")


@dataclass
class _Node:
    kind: str  # "S" for a switch, "H" for a channel adapter, "R" for a router, or "" until a record gives it
    description: str
    line_number: int
    has_record: bool = False


class _FabricReader:
    def __init__(self, path: str) -> None:
        self._path = path
        self._line_number = 0
        self._nodes: dict[str, _Node] = {}
        self._switch_ids: list[str] = []  # in the order of their records
        self._peers: dict[_Port, _Port] = {}
        self._rates: dict[_Port, str] = {}

    def _raise_error(self, message: str) -> NoReturn:
        raise ConfigError(f"{self._path}, line {self._line_number}: {message}")

    def read_lines(self) -> None:
        node_id = None
        for text in read_text(self._path, MAX_TEXT_BYTES).splitlines():
            self._line_number += 1
            line = text.strip()
            if match := _PORT_LINE.match(line):
                if node_id is None:
                    self._raise_error("this port precedes the first Switch or Ca line.")
                kind = match[2][0] if re.fullmatch(r"[SHR]-[0-9a-fA-F]+", match[2]) else ""
                self._add_node(match[2], kind, _get_description(match[4]))
                self._add_link((node_id, int(match[1])), (match[2], int(match[3])), match[4].rpartition('"')[2])
            elif match := _NODE_LINE.match(line):
                node_id = match[2]
                if node_id in self._nodes and self._nodes[node_id].has_record:
                    self._raise_error(f"the node {node_id!r} has a second record. A file holds one scan of the fabric.")
                self._add_node(node_id, _NODE_TYPES[match[1]], _get_description(match[3]), is_record=True)
            elif match := _REPORT_LINE.fullmatch(line):
                self._add_report_line(*match.groups())
            elif _RECORD_START.match(line):  # other lines hold identifiers, chassis titles and warnings
                self._raise_error(f"this node or port is incomplete: {line[:80]!r}.")

    def _add_report_line(self, kind: str, port: str, guid: str, width: str, speed: str, *peer: str) -> None:
        peer_kind, peer_port, peer_guid, description, peer_description = peer
        if peer_kind:
            node_id, peer_id = f"{_NODE_TYPES[kind]}-{guid}", f"{_NODE_TYPES[peer_kind]}-{peer_guid}"
            self._add_node(node_id, node_id[0], description, is_record=True)
            self._add_node(peer_id, peer_id[0], peer_description)
            self._add_link((node_id, int(port)), (peer_id, int(peer_port)), width + speed)

    def _add_node(self, node_id: str, kind: str, description: str, is_record: bool = False) -> None:
        node = self._nodes.setdefault(node_id, _Node(kind, description, self._line_number))
        if is_record and not node.has_record:
            node.kind, node.description, node.has_record = kind, description or node.description, True
            self._switch_ids += [node_id] * (kind == "S")

    def _add_link(self, port: _Port, peer: _Port, comment: str) -> None:
        for near_end, far_end in ((port, peer), (peer, port)):
            if (previous_end := self._peers.setdefault(near_end, far_end)) != far_end:
                names = (f"{node_id}[{number}]" for node_id, number in (near_end, previous_end, far_end))
                self._raise_error("the port {} is connected to both {} and {}.".format(*names))
        if match := _LINK_RATE.search(comment):
            if match[2] not in _LANE_RATES:
                self._raise_error(f"the speed {match[2]} is unknown. These are {', '.join(_LANE_RATES)}.")
            self._rates[port] = self._rates[peer] = f"{int(match[1]) * _LANE_RATES[match[2]]:.6g}Gb/s"

    def build_graph(self) -> GraphFile:
        for node_id, node in self._nodes.items():
            if not node.has_record and node.kind in ("S", ""):
                self._line_number = node.line_number
                self._raise_error(f"the node {node_id!r} has no record of its own, so the file is incomplete.")
        if not self._switch_ids:
            raise ConfigError(f"{self._path} has no switch.")
        indices = {node_id: index for index, node_id in enumerate(self._switch_ids)}
        edges: list[Edge] = []
        host_ports: defaultdict[str, list[_Port]] = defaultdict(list)
        service_ids = set()
        for port in sorted((port for port in self._peers if port[0] in indices), key=lambda p: (indices[p[0]], p[1])):
            peer = self._peers[port]
            if peer[0] in indices:
                attributes = {"link_bw": self._rates[port]} if port in self._rates else {}
                edges += [Edge(indices[port[0]], indices[peer[0]], False, attributes)] * (port < peer)
            elif self._nodes[peer[0]].kind == "R" or "aggregation node" in self._nodes[peer[0]].description.lower():
                service_ids.add(peer[0])
            else:
                host_ports[port[0]].append(peer)
        with prefix_errors(self._path):
            check_size(len(indices), len(edges))
        adapter_ids = Counter(node_id for ports in host_ports.values() for node_id, _ in ports)
        notes = []
        if service_ids:
            notes.append(f"{len(service_ids):,} SHARP aggregation node(s) and InfiniBand router(s) are not endpoints.")
        if adapter_ids.total() > len(adapter_ids):
            notes.append(
                f"Each of the {adapter_ids.total():,} connected ports of {len(adapter_ids):,} adapters is an endpoint."
            )
        if unattached_count := len(self._nodes) - len(indices) - len(service_ids) - len(adapter_ids):
            notes.append(f"{unattached_count:,} adapter(s) have no link to a switch, and are not endpoints.")
        descriptions = [self._nodes[node_id].description for node_id in indices]
        are_names = all(descriptions) and len(set(descriptions)) == len(descriptions)
        nodes = [self._describe_switch(node_id, host_ports[node_id]) for node_id in indices]
        return GraphFile(descriptions if are_names else self._switch_ids, nodes, edges, notes=tuple(notes))

    def _describe_switch(self, node_id: str, host_ports: list[_Port]) -> Attributes:
        attributes = {"endpoints": len(host_ports), "guid": node_id, "description": self._nodes[node_id].description}
        if host_ports and all(port in self._rates for port in host_ports):
            attributes["host_link_bw"] = join_endpoint_values([self._rates[port] for port in host_ports])
        return attributes


def _get_description(comment: str) -> str:
    return comment.partition('"')[2].rpartition('"')[0].strip()


def read_ibnetdiscover(path: str) -> GraphFile:
    reader = _FabricReader(path)
    reader.read_lines()
    return reader.build_graph()
