"""The fat tree of a topology file (.topo), or the one that htsim builds from a number of hosts."""

from fractions import Fraction
from typing import NamedTuple

from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name
from merlinpy.engine.io.tokens import iterate_token_lines
from merlinpy.frontends.htsim.tokens import MAX_FILE_BYTES, parse_integer

_HEADER_KEYS = ("Nodes", "Tiers", "Podsize")
_TIER_KEYS = (
    *("Downlink_speed_Gbps", "Downlink_Latency_ns", "Radix_Down", "Radix_Up", "Switch_Latency_ns"),
    *("Oversubscribed", "Bundle", "Queue_Up", "Queue_Down"),  # htsim_uec replaces the queue sizes with its own
)
_KEYS = {key.lower(): key for key in (*_HEADER_KEYS, "Tier", *_TIER_KEYS)}
_MAY_BE_ZERO = ("Tier", "Switch_Latency_ns", "Queue_Up", "Queue_Down")


class Tier(NamedTuple):
    """The switches of one tier and the links below them. Times are in picoseconds."""

    down_count: int  # distinct neighbours of each switch
    up_count: int
    bundle_size: int
    bandwidth: Fraction  # bits per second
    link_latency: int
    switch_latency: int


class FatTree(NamedTuple):
    node_count: int
    tiers: list[Tier]
    oversubscription: int = 1

    def compute_latency(self, top_level: int) -> int:
        """Return the one-way latency of the links and switches of a path that turns at `top_level`."""
        tiers = self.tiers[: top_level + 1]
        return 2 * sum(tier.link_latency + tier.switch_latency for tier in tiers) - tiers[-1].switch_latency

    def find_top_level(self, source: int, destination: int) -> int:
        """Return the tier at which a path between two hosts turns."""
        for level, tier in enumerate(self.tiers):
            source, destination = source // tier.down_count, destination // tier.down_count
            if source == destination:
                return level
        raise ValueError("the hosts are not in the tree")


def create_default_tree(
    node_count: int, tier_count: int, bandwidth: Fraction, latency: int, switch_latency: int
) -> FatTree:
    """Return the tree of k-port switches that has `node_count` hosts."""
    half_radix = 1
    while 2 * half_radix**tier_count < node_count:
        half_radix += 1
    if 2 * half_radix**tier_count != node_count:
        raise ConfigError(
            f"no fat tree of {tier_count} tiers and equal switches has {node_count:,} hosts; the next has "
            f"{2 * half_radix**tier_count:,}. Change the matrix's Nodes, or give a -topo file."
        )
    shape = [(half_radix, half_radix)] * (tier_count - 1) + [(2 * half_radix, 0)]
    return FatTree(node_count, [Tier(*counts, 1, bandwidth, latency, switch_latency) for counts in shape])


def read_topology(path: str) -> FatTree:
    header: dict[str, int] = {}
    tier_values: dict[int, dict[str, int]] = {}
    values = header
    for line_number, tokens in iterate_token_lines(path, MAX_FILE_BYTES):
        with prefix_errors(f"{path}, line {line_number}"):
            key = _KEYS.get(tokens[0].lower())
            if key is None:
                raise ConfigError(f"there is no key {tokens[0][:40]!r}. {suggest_name(tokens[0], _KEYS.values())}")
            if len(tokens) != 2:
                raise ConfigError(f"{key} takes one number.")
            value = parse_integer(key, tokens[1], 0 if key in _MAY_BE_ZERO else 1)
            if key == "Tier":
                values = tier_values.setdefault(value, {})
            elif (key in _HEADER_KEYS) != (values is header):
                raise ConfigError(
                    f"{key} belongs {'before the first' if key in _HEADER_KEYS else 'after a'} Tier line."
                )
            elif values.setdefault(key, value) != value:
                raise ConfigError(f"{key} is already {values[key]}.")
    with prefix_errors(path):
        return _create_tree(header, tier_values)


def _require_keys(values: dict[str, int], keys: tuple[str, ...], location: str) -> None:
    if missing_keys := [key for key in keys if key not in values]:
        raise ConfigError(f"{location} has no {missing_keys[0]}.")


def _divide_exactly(dividend: int, dividend_name: str, divisor: int, divisor_name: str) -> int:
    if dividend % divisor:
        raise ConfigError(f"{dividend_name} ({dividend:,}) is not a multiple of {divisor_name} ({divisor:,}).")
    return dividend // divisor


def _create_tree(header: dict[str, int], tier_values: dict[int, dict[str, int]]) -> FatTree:
    _require_keys(header, _HEADER_KEYS, "the header")
    node_count, tier_count, pod_size = (header[key] for key in _HEADER_KEYS)
    if tier_count not in (2, 3):
        raise ConfigError(f"Tiers is {tier_count}. It must be 2 or 3.")
    if sorted(tier_values) != list(range(tier_count)):
        raise ConfigError(f"Tiers is {tier_count}, and there are blocks for the tiers {sorted(tier_values)}.")
    blocks = [{"Bundle": 1, "Oversubscribed": 1, "Switch_Latency_ns": 0} | tier_values[i] for i in range(tier_count)]
    for level, block in enumerate(blocks):
        _require_keys(block, _TIER_KEYS[: 3 if level == tier_count - 1 else 4], f"tier {level}")
    if blocks[0]["Bundle"] != 1:
        raise ConfigError("the Bundle of tier 0 must be 1: a host has one link.")
    pod_count = _divide_exactly(node_count, "Nodes", pod_size, "Podsize")
    if tier_count == 2 and pod_count != 1:
        raise ConfigError(f"with two tiers, Podsize ({pod_size:,}) must equal Nodes ({node_count:,}).")
    hosts_per_rack = blocks[0]["Radix_Down"]
    rack_count = _divide_exactly(pod_size, "Podsize", hosts_per_rack, "the Radix_Down of tier 0")
    down_counts = (hosts_per_rack, rack_count, pod_count)
    tiers = [_create_tier(blocks, level, down_counts[level]) for level in range(tier_count)]
    return FatTree(
        node_count, tiers, blocks[0]["Oversubscribed"] * (blocks[1]["Oversubscribed"] if tier_count == 3 else 1)
    )


def _create_tier(blocks: list[dict[str, int]], level: int, down_count: int) -> Tier:
    block, up_count = blocks[level], 0
    if block["Radix_Down"] != down_count * block["Bundle"]:
        neighbours = "racks in a pod" if level == 1 else "pods"
        raise ConfigError(
            f"the Radix_Down of tier {level} is {block['Radix_Down']}, but {down_count} {neighbours} with a Bundle of "
            f"{block['Bundle']} need {down_count * block['Bundle']}."
        )
    if level + 1 < len(blocks):
        above = blocks[level + 1]
        up_count = _divide_exactly(
            block["Radix_Up"], f"the Radix_Up of tier {level}", above["Bundle"], f"the Bundle of tier {level + 1}"
        )
        down_gbps = block["Radix_Down"] * block["Downlink_speed_Gbps"]
        up_gbps = block["Radix_Up"] * above["Downlink_speed_Gbps"]
        if down_gbps != up_gbps * block["Oversubscribed"]:
            raise ConfigError(
                f"tier {level} has Oversubscribed {block['Oversubscribed']}, but its Radix_Down gives "
                f"{down_gbps:,} Gb/s and its Radix_Up {up_gbps:,} Gb/s."
            )
    bandwidth = Fraction(block["Downlink_speed_Gbps"] * 10**9)
    link_latency, switch_latency = 1000 * block["Downlink_Latency_ns"], 1000 * block["Switch_Latency_ns"]
    return Tier(down_count, up_count, block["Bundle"], bandwidth, link_latency, switch_latency)
