"""The table of graph file formats. A reader's module is imported only when a file has its format."""

import importlib
import os
import re
from typing import NamedTuple

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.input import COMPRESSION_MODULES, read_head
from merlinpy.network.graphs.graphml import GraphFile

_HEAD_BYTES = 1 << 18


class GraphFormat(NamedTuple):
    title: str
    reader: str  # "module:function", relative to merlinpy.network.graphs
    suffixes: tuple[str, ...]
    signature: str  # matches the start of a file with any other suffix, after comment lines are removed


_EDGE_LINE = r"[^\s,;{]++[ \t,;]++[^\s,;{]++(?:[ \t,;]++\d[^\s,;]*+)*+[ \t,;]*+(?:\{.*\}[ \t]*)?(?:#.*)?(?:\n\s*+|\Z)"
_EDGE_HEADER = (
    r"^(?=.*\b(source|src|from)\b)(?=.*\b(target|dst|dest|destination|to)\b)(.*[,;|\t]|\S+ +\S+$|s(ource|rc) )"
)
_HPCC_HEADER = r"\d++(?:[ \t]++\d++){2}(?:(?:[ \t]++\d++){2}[ \t]++\S++)?[ \t]*+(?:#.*+)?\n"  # SimAI's has six values
_HTSIM_TOPOLOGY = r"(?im)^[ \t]*Downlink_speed_Gbps[ \t]+\d"  # such a file would pass for an edge list
FORMATS = {
    "graphml": GraphFormat("GraphML", "graphml:read_graphml", (".graphml", ".xml"), r"\A\s*<"),
    "gml": GraphFormat("GML", "formats.networkx_files:read_gml", (".gml",), r"^[ \t]*graph\s*\["),
    "node-link": GraphFormat("node-link JSON", "formats.networkx_files:read_node_link", (".json",), r"\A\s*\{"),
    "slurm": GraphFormat(
        "Slurm's topology.conf",
        "formats.slurm:read_slurm_topology",
        (),
        r"(?i)^[ \t]*((Switch|Block|Ring)Name[ \t]*=|Include[ \t]+\S*\.conf)",
    ),
    "ibnetdiscover": GraphFormat(
        "ibnetdiscover's output",
        "formats.ibnetdiscover:read_ibnetdiscover",
        (),
        r'^[ \t]*((Switch|Ca|Hca)[ \t]+\d+[ \t]+"|(SW|CA)[ \t]+\d+[ \t]+\d+[ \t]+0x)',
    ),
    "anynet": GraphFormat(
        "BookSim's anynet",
        "formats.anynet:read_anynet",
        (".anynet",),
        r"(?i)\A\s*(router|node)\s+\d+\s+(router|node)\b",
    ),
    "astra-sim": GraphFormat(
        "ASTRA-sim's network file", "formats.astra:read_astra_network", (), r"^[ \t]*npus_count[ \t]*:"
    ),
    "hpcc": GraphFormat(
        "HPCC's topology file",
        "formats.hpcc:read_hpcc_topology",
        (),
        rf"\A\s*+{_HPCC_HEADER}(?s:.*?)\d[kKMGT]?i?[bB](ps|/s)[ \t]++\S++[ \t]++[\d.]",
    ),
    "edge-list": GraphFormat(
        "an edge list",
        "formats.edge_list:read_edge_list",
        (".edgelist", ".edges"),
        rf"(?i){_EDGE_HEADER}|\A\s*+((?:{_EDGE_LINE}){{2}}|{_EDGE_LINE}\Z)",
    ),
}


def _read_head_text(path: str | os.PathLike[str]) -> str:
    """Return the start of a file, without blank lines and comment lines."""
    lines = read_head(path, _HEAD_BYTES).decode("utf-8-sig", "replace").replace("\0", "").lstrip("\ufffd").splitlines()
    return "\n".join(line for line in lines if line.strip() and not line.lstrip().startswith(("#", "%", "//")))


def is_htsim_topology(path: str | os.PathLike[str]) -> bool:
    """Test the content, since ibnetdiscover's output may also be named .topo."""
    return bool(re.search(_HTSIM_TOPOLOGY, _read_head_text(path)))


def detect_format(path: str | os.PathLike[str]) -> str | None:
    """Return the key in FORMATS that the suffix of `path` selects, or else the first whose signature matches."""
    stem, suffix = os.path.splitext(os.fspath(path).lower())
    suffix = os.path.splitext(stem)[1] if suffix in COMPRESSION_MODULES else suffix
    if name := next((name for name, entry in FORMATS.items() if suffix in entry.suffixes), None):
        return name
    text = _read_head_text(path)
    if re.search(_HTSIM_TOPOLOGY, text):
        raise ConfigError(f"{path} is a topology of htsim. Run it with: merlinpy htsim -tm FILE.cm -topo {path}")
    return next((name for name, entry in FORMATS.items() if re.search(entry.signature, text, re.MULTILINE)), None)


def list_formats() -> str:
    return ", ".join(
        entry.title + "".join(f" ({suffix})" for suffix in entry.suffixes[:1]) for entry in FORMATS.values()
    )


def read_graph(path: str | os.PathLike[str], format_name: str | None = None) -> GraphFile:
    format_name = format_name or detect_format(path)
    if format_name is None:
        raise ConfigError(
            f"{path} is in no known graph format. These are {list_formats()}. --graph-format selects one by name."
        )
    module_name, function_name = FORMATS[format_name].reader.split(":")
    read_file = getattr(importlib.import_module(f"merlinpy.network.graphs.{module_name}"), function_name)
    graph_file: GraphFile = read_file(os.fspath(path))
    return graph_file._replace(is_sst_format=format_name == "graphml")
