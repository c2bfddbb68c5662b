"""Builds and runs Days configs."""

import json
from pathlib import Path

import merlinpy

SWITCH = {"port_rate": 8000, "capacity": 100, "discipline": "FIFO", "drop": "TailDrop"}


def make_constant(value):
    return {"type": "Uniform", "low": value, "high": value}


def make_traffic(size=3000, gap=None, packet=1000, **overrides):
    if gap is None:
        gap = 1 if "tcp" in overrides else 0.125  # a gap of 1 marks TCP data as ready at the start
    return {"size": size, "arr_dist": make_constant(gap), "pkt_size_dist": make_constant(packet), **overrides}


def make_flow(source=0, sink=1, kind="PacketDistribution", keys=(), **overrides):
    return {"flow_type": kind, "graph": [[source, sink]], "traffic": make_traffic(**overrides), **dict(keys)}


def make_collective(kind, count, size=3000, **overrides):
    return {"collective_type": kind, "flow_type": "PacketDistribution", "flow_count": count} | {
        "traffic": make_traffic(size, 0.25),
        **overrides,
    }


def format_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {format_toml(item)}" for key, item in value.items() if item is not None) + "}"
    return f"[{', '.join(map(format_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def format_config(switch=(), edges=((0, 1),), **top_level):
    values = {"seed": 1, "duration": 10, "switch": SWITCH | dict(switch)}
    if "topology" not in top_level:
        values |= {"edges": list(map(list, edges)), "hosts": list(range(max(map(max, edges)) + 1))}
    return "".join(
        f"{key} = {format_toml(value)}\n" for key, value in (values | top_level).items() if value is not None
    )


def run_config(**config):
    Path("case.toml").write_text(format_config(**config))
    return merlinpy.run("case.toml")
