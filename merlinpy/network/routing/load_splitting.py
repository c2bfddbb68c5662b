"""Rules for splitting traffic over alternatives of unequal capacity: next hops, or parallel links."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

_NEGLIGIBLE_FRACTION: Final = 1 / 8
TOLERANCE: Final = 1e-9
"""Two capacities count as equal if their relative difference is below `TOLERANCE`."""


def prune_for_packets(capacities: vec[float], count: i64) -> float:
    """Select among `capacities[:count]` for a proportional per-packet split. Zero the others and return the total.

    Alternatives that are slow and add little capacity are excluded, since they would dominate the tail latency.
    """
    total_capacity = 0.0
    max_capacity = 0.0
    for i in range(count):
        total_capacity += capacities[i]
        max_capacity = max(max_capacity, capacities[i])
    threshold = max_capacity * _NEGLIGIBLE_FRACTION
    slow_capacity = 0.0
    for i in range(count):
        slow_capacity += capacities[i] if capacities[i] < threshold else 0.0
    if slow_capacity > total_capacity * _NEGLIGIBLE_FRACTION:
        return total_capacity
    for i in range(count):
        if capacities[i] < threshold:
            capacities[i] = 0.0
    return total_capacity - slow_capacity


def prune_for_flows(capacities: vec[float], slot_counts: vec[float], count: i64) -> float:
    """Select among `capacities[:count]` for an equal split by hash. Zero the others and return the throughput.

    Alternative i occupies `slot_counts[i]` hash slots. The slowest selected slot limits every slot, so this selects
    the fastest slots up to the number that maximizes throughput, and fewer on a tie.
    """
    best_throughput = 0.0
    best_rate = 0.0
    previous_rate = -1.0
    for i in range(count):
        rate = capacities[i] / slot_counts[i]
        if rate != previous_rate:
            previous_rate = rate
            throughput = 0.0
            for j in range(count):
                if capacities[j] >= rate * slot_counts[j] * (1 - TOLERANCE):
                    throughput += rate * slot_counts[j]
            if throughput > best_throughput * (1 - TOLERANCE if rate > best_rate else 1 + TOLERANCE):
                best_throughput = throughput
                best_rate = rate
    for i in range(count):
        if capacities[i] < best_rate * slot_counts[i] * (1 - TOLERANCE):
            capacities[i] = 0.0
    return best_throughput
