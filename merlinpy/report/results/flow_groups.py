"""Percentiles of the completion times and slowdowns of flows, by size."""

import math
from collections.abc import Sequence
from itertools import groupby

from merlinpy.engine.io.text_table import format_text_table
from merlinpy.engine.units import format_si, format_time
from merlinpy.report.results.model import Flow, FlowGroup, Percentiles

_MAX_GROUP_COUNT = 20
_MIN_GROUP_SIZE = 10


def compute_percentiles(values: Sequence[float]) -> Percentiles:
    """Return the mean and the nearest-rank percentiles of `values`."""
    if not values:
        return Percentiles(None, None, None, None)
    sorted_values = sorted(values)
    percentiles = (sorted_values[math.ceil(percent * len(values) / 100) - 1] for percent in (50, 95, 99))
    return Percentiles(math.fsum(values) / len(values), *percentiles)


def group_flows(flows: Sequence[Flow]) -> list[FlowGroup]:
    """Divide the flows that have a size into groups of 5%, or larger ones if few. Equal sizes stay together."""
    sized_flows = sorted((flow for flow in flows if flow.ideal_time_s), key=lambda flow: flow.size_bytes or 0)
    group_count = max(min(len(sized_flows) // _MIN_GROUP_SIZE, _MAX_GROUP_COUNT), 1)
    groups: dict[int, list[Flow]] = {}
    rank = 0
    for _, equal_flows in groupby(sized_flows, key=lambda flow: flow.size_bytes):
        members = list(equal_flows)
        groups.setdefault(rank * group_count // len(sized_flows), []).extend(members)
        rank += len(members)
    return list(map(summarize_flows, groups.values()))


def summarize_flows(flows: Sequence[Flow]) -> FlowGroup:
    finished_flows = [flow for flow in flows if flow.slowdown is not None]
    return FlowGroup(
        max((flow.size_bytes or 0 for flow in flows), default=0),
        len(flows),
        len(flows) - len(finished_flows),
        compute_percentiles([(flow.finish_s or 0) - (flow.start_s or 0) for flow in finished_flows]),
        compute_percentiles([flow.slowdown or 0 for flow in finished_flows]),
    )


def format_flow_groups(groups: Sequence[FlowGroup], flows: Sequence[Flow]) -> list[str]:
    """Return a table with a row for each of `groups` and one for all `flows`, if there are several groups."""
    if len(groups) < 2:
        return []
    rows = [["Size up to", "Flows", "Unfinished", "Time p50", "p99", "Slowdown p50", "p95", "p99"]]
    total = summarize_flows([flow for flow in flows if flow.ideal_time_s])
    for group in (*groups, total):
        times, slowdowns = group.completion_time_s, group.slowdown
        rows.append(
            [
                "All" if group is total else format_si(int(float(f"{group.max_size_bytes:.3g}")), "B"),
                f"{group.flows:,}",
                f"{group.unfinished:,}",
                *("-" if time is None else format_time(float(f"{time * 1e12:.3g}")) for time in (times.p50, times.p99)),
                *("-" if value is None else f"{value:.2f}" for value in (slowdowns.p50, slowdowns.p95, slowdowns.p99)),
            ]
        )
    return [format_text_table(rows, is_numeric=True)]
