"""Decides whether a config is for Days 2.0 or for the actor engine before it, here called version 1."""

import re
from collections.abc import Iterator
from typing import Any

from merlinpy.engine.errors import ConfigError
from merlinpy.frontends.days import keys

_ENTRY = r"(flow|flow_set|collective|collective_set)"
_NEW_COLLECTIVES = "|".join(keys.COLLECTIVE_TYPES.keys() - {"RingAllReduce", "Broadcast"})
# The settings, as "dotted.key=value", that only one version accepts.
_EXCLUSIVE_SETTINGS = {
    1: re.compile(
        r"switch\.(drop=(RED|ECN).*|discipline=VirtualClock|(vticks|ecn_threshold)=.*)"
        r"|link\.pfc\.(refresh|drain)_interval=(?!0(\.0)?$).*"
        rf"|{_ENTRY}\.((flow_id|first_flow_id|routing|paths?)=.*|starts_(after|before)=\[.+\]|flow_type=DCQCN)"
        rf"|{_ENTRY}\.traffic\.(\w+_dist\.type=Exp|dcqcn\.(mi_factor|rtt_ns|cnp_\w+|pacing_interval_ns)=.*)"
        r"|collective(_set)?\.(collective_type=(Gather|AllReduce)|flow_type=PacketDistribution|graph=.*)"
    ),
    2: re.compile(
        r"(compute|workload|switch\.(ecn|ecn_by_rate|ecn_capacity_bytes|ecn_mark|trim))[.=].*"
        r"|link\.(edge_attributes|propagation_tiers|pfc\.(host_links|by_tier|headroom_by_rate))[.=].*"
        r"|topology\.category=SpectrumX|routing\.policy=(SimAiEcmp|Adaptive)"
        rf"|{_ENTRY}\.(flow_type=RoCE|traffic\.tcp\.(cc_algorithm=DCTCP|(sack|initial_rtt_ns)=.*))"
        rf"|collective(_set)?\.(collective_type=({_NEW_COLLECTIVES})"
        r"|(after|priority|root_rank|channels|chunk|stream|rendezvous)[.=].*)"
    ),
}


def _iterate_settings(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict) and value:
        for name, child in value.items():
            yield from _iterate_settings(child, f"{key}.{name}" if key else name)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for entry in value:
            yield from _iterate_settings(entry, key)
    else:
        yield f"{key}={value}"


def detect_version(config: keys.Config, values: dict[str, Any]) -> int:
    """`values` are the TOML tables of `config`. A config that suits both versions is version 1, unless that matters."""
    settings = dict.fromkeys(_iterate_settings(values))
    evidence = {
        version: next(filter(pattern.fullmatch, settings), "")[:80] for version, pattern in _EXCLUSIVE_SETTINGS.items()
    }
    if config.days_version and not evidence[config.days_version]:
        evidence[config.days_version] = f"days_version={config.days_version}"
    if evidence[1] and evidence[2]:
        raise ConfigError(f"{evidence[2]} is of Days 2.0, and {evidence[1]} of earlier versions. Use the keys of one.")
    if not (evidence[1] or evidence[2] or _has_random_traffic(config)) and (
        flow_ids := _find_reclassified_flow(config)
    ):
        raise ConfigError(
            "flow entry {} has the id {} in Days 2.0, which numbers flows by source and destination, and {} in earlier "
            "versions, so its scheduling class differs. Add --days-version 1 or 2, or the key days_version.".format(
                *flow_ids
            )
        )
    return 2 if evidence[2] else 1


def _has_random_traffic(config: keys.Config) -> bool:
    entries = (*config.flow, *config.flow_set, *config.collective, *config.collective_set)
    specs = [spec for entry in entries for spec in (entry.traffic.arr_dist, entry.traffic.pkt_size_dist)]
    return any(spec.low != spec.high for spec in specs)


def sort_flow_entries(config: keys.Config) -> list[int]:
    """Return the indices of the [[flow]] entries in the order of their ids in version 2."""
    return sorted(range(len(config.flow)), key=lambda index: config.flow[index].graph[0])


def _find_reclassified_flow(config: keys.Config) -> tuple[int, int, int] | None:
    """Return the entry number and both ids of a flow whose class depends on the version."""
    switch = config.switch
    class_count = len({"FIFO": [], "SP": switch.priorities}.get(switch.discipline, switch.weights) or [0])
    flow_ids = enumerate(sort_flow_entries(config))
    return next(((old + 1, new, old) for new, old in flow_ids if (new - old) % class_count), None)
