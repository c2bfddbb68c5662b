"""Formats the summary that `merlinpy run` prints after a run."""

import heapq

from merlinpy.engine.io.table import Table
from merlinpy.engine.units import format_time
from merlinpy.report.results.collectives import format_collectives
from merlinpy.report.results.flow_groups import format_flow_groups
from merlinpy.report.results.model import Diagnosis, LinkUtilization, LoadPoint, RunData
from merlinpy.report.results.packet_traces import format_trace
from merlinpy.report.results.ranks import format_rank_times

_MAX_DIAGNOSES = 6
_MAX_SLOWEST_SOURCES = 2
_MAX_PARTITION_ITEMS = 5  # partition intervals listed, and endpoints listed per interval


def format_summary(results: RunData, has_load_table: bool = True) -> str:
    network, packets, run_info = results.network, results.packets, results.run
    engine_name = "compiled" if run_info.compiled else "uncompiled"
    process_text = f" in {run_info.processes} processes" if run_info.processes > 1 else ""
    lines = [
        f"{results.status.capitalize()} at {format_time(results.simulated_time_ps)} after "
        f"{run_info.build_seconds + run_info.run_seconds:.2f} s on the {engine_name} engine{process_text}: "
        f"{network.routers:,} routers, {network.links:,} links, {network.endpoints:,} endpoints",
        f"Packets: {packets.sent:,} sent, {packets.delivered:,} delivered, {packets.in_flight:,} in flight"
        + (f", {packets.dropped:,} dropped" if packets.dropped else "")
        + (f"; {packets.detoured_share:.1%} detoured" if packets.detoured else ""),
    ]
    if run_info.flow_level_ranks:
        lines[0] = f"{lines[0].rpartition(': ')[0]}: {network.endpoints:,} endpoints"
        lines[1] = f"Flow level: {run_info.flow_level_ranks:,} rank(s) simulated, each for all equivalent ranks"
    if results.loads and has_load_table:
        has_multiple_jobs = len({load.job for load in results.loads}) > 1
        job_heading = "Job" if has_multiple_jobs else None
        lines.append(_format_row(job_heading, "Offered", "Accepted", "Mean ns", "p50", "p99", "Max"))
        for load in results.loads:
            latency = load.latency_ns
            latency_cells = [
                "-" if time is None else f"{time:,.1f}"
                for time in (latency.mean, latency.p50, latency.p99, latency.max)
            ]
            job_cell = str(load.job) if has_multiple_jobs else None
            row = _format_row(job_cell, f"{load.offered:.3f}", f"{load.accepted:.3f}", *latency_cells)
            lines.append(row + ("  saturated" if load.saturated else ""))
    lines += _format_slowest_sources(results)
    lines += _format_links(results)
    for label, diagnosis in select_diagnoses(results):
        lines.append(f"{label}: {diagnosis.text}" if label else diagnosis.text)
    lines += _format_flows(results)
    lines += format_flow_groups(results.flow_groups, results.flows)
    lines += format_collectives(results.collectives)
    lines += format_rank_times(results.ranks, results.iterations)
    lines += _format_control(results)
    lines += [line for trace in results.packet_traces for line in format_trace(trace)]
    lines += [f"Note: {note}" for note in results.notes]
    return "\n".join(lines)


def format_load_label(results: RunData, load: LoadPoint) -> str:
    has_multiple_jobs = any(other_load.job != load.job for other_load in results.loads)
    return f"job {load.job}, load {load.offered:g}" if has_multiple_jobs else f"load {load.offered:g}"


def find_busiest_links(results: RunData, load: LoadPoint | None, count: int) -> list[tuple[LinkUtilization, float]]:
    """Return `count` links with their utilization at `load`. Ties go to the links that a diagnosis names."""
    diagnoses = [diagnosis for diagnosis in results.diagnosis if not load or diagnosis.offered == load.offered]
    diagnosed_links = {(diagnosis.src, diagnosis.dst) for diagnosis in diagnoses}
    link_utilizations = zip(results.links, results.utilization(load), strict=True)
    return heapq.nlargest(
        count, link_utilizations, lambda pair: (pair[1], (pair[0].src, pair[0].dst) in diagnosed_links)
    )


def _format_slowest_sources(results: RunData) -> list[str]:
    load = results.find_saturation_load()
    if not (load and load.slowest_sources):
        return []
    descriptions = [
        f"endpoint {source.endpoint}, {source.accepted:.3g} of {source.offered:.3g} accepted"
        + ("" if source.mean_latency_ns is None else f" after {source.mean_latency_ns:,.0f} ns")
        for source in load.slowest_sources[:_MAX_SLOWEST_SOURCES]
    ]
    load_text = f" at {format_load_label(results, load)}" if len(results.loads) > 1 else ""
    return [f"Slowest sources{load_text}: {'; '.join(descriptions)}"]


def _format_links(results: RunData) -> list[str]:
    if not results.links:
        return []
    load = results.find_saturation_load()
    mean_utilization = sum(results.utilization(load)) / len(results.links)
    ((link, utilization),) = find_busiest_links(results, load, 1)
    load_text = f" at {format_load_label(results, load)}" if load and len(results.loads) > 1 else ""
    link_label = f"{link.src!r} to {link.dst!r}" if link.dst else repr(link.src)
    return [f"Links{load_text}: {mean_utilization:.0%} busy on average; the busiest, {link_label}, {utilization:.0%}"]


def _format_flows(results: RunData) -> list[str]:
    flows = results.flows
    if not flows:
        return []
    finish_times = [flow.finish_s for flow in flows if flow.finish_s is not None]
    packets = sum(flow.delivered_packets for flow in flows)
    mean_delay = sum((flow.mean_delay_s or 0) * flow.delivered_packets for flow in flows) / max(packets, 1)
    finish_text = f", the last at {format_time(max(finish_times) * 1e12)}" if finish_times else ""
    delay_text = f", after {format_time(mean_delay * 1e12)} on average" if packets else ""
    return [
        f"Flows: {len(finish_times):,} of {len(flows):,} finished{finish_text}; {packets:,} packets arrived{delay_text}"
    ]


def _format_control(results: RunData) -> list[str]:
    lines = []
    if drop_counts := results.packets.dropped_by_reason:
        lines.append("Dropped: " + ", ".join(f"{drop_count:,} {reason}" for reason, drop_count in drop_counts.items()))
    for interval in results.cut_off[:_MAX_PARTITION_ITEMS]:
        addresses = ", ".join(map(str, interval.endpoints[:_MAX_PARTITION_ITEMS]))
        addresses += ", ..." if len(interval.endpoints) > _MAX_PARTITION_ITEMS else ""
        start_text = format_time(interval.start_ps)
        end_text = "the end" if interval.end_ps is None else format_time(interval.end_ps)
        lines.append(f"Cut off from {start_text} to {end_text}: {len(interval.endpoints):,} endpoint(s), {addresses}")
    if len(results.cut_off) > _MAX_PARTITION_ITEMS:
        lines.append(f"Cut off: {len(results.cut_off) - _MAX_PARTITION_ITEMS:,} more interval(s)")
    for controller in results.controllers:
        count_text = f"{controller.updates:,} update(s) with {controller.path_changes:,} path change(s)"
        refusal_text = f", {controller.refused:,} refused" if controller.refused else ""
        lines.append(f"{controller.name}: {count_text}{refusal_text}")
    return lines


def select_diagnoses(results: RunData) -> list[tuple[str, Diagnosis]]:
    """Return (label, diagnosis) pairs to display: the diagnosis of the lowest load for each job and limit."""
    if len(results.loads) < 2:
        return [("", diagnosis) for diagnosis in results.diagnosis]
    limited_job_ids = {diagnosis.job for diagnosis in results.diagnosis if diagnosis.limit != "none"}
    selected_diagnoses: dict[tuple[int, str], tuple[str, Diagnosis]] = {}
    load_diagnosis_pairs = zip(results.loads, results.diagnosis, strict=False)
    for load, diagnosis in sorted(load_diagnosis_pairs, key=lambda pair: pair[0].offered):
        key = (load.job, diagnosis.limit)
        if load.job not in limited_job_ids or (diagnosis.limit != "none" and key not in selected_diagnoses):
            selected_diagnoses[key] = (f"At {format_load_label(results, load)}", diagnosis)
    return sorted(selected_diagnoses.values(), key=lambda pair: pair[1].limit == "none")[:_MAX_DIAGNOSES]


def make_load_rows(results: RunData) -> Table[dict[str, object]]:
    """Return the loads as table rows with display names."""
    limits = [diagnosis.limit for diagnosis in results.diagnosis] or ["-"] * len(results.loads)
    return Table(
        {"job": load.job, "offered": load.offered, "accepted": load.accepted, "packets": load.packets}
        | {f"{name} (ns)": getattr(load.latency_ns, name) for name in ("mean", "p50", "p99", "max")}
        | {"saturated": load.saturated, "limit": limit}
        for load, limit in zip(results.loads, limits, strict=False)
    )


def format_summary_html(results: RunData) -> str:
    """Return the summary as HTML for a notebook."""
    import html

    lines = format_summary(results, False).split("\n")
    headline, packet_line, *details = (f"<div>{html.escape(line)}</div>" for line in lines)
    table_html = make_load_rows(results)._repr_html_() if results.loads else ""
    style = 'class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap"'
    return f"<div {style}><b>{headline}</b>{packet_line}</div>{table_html}<div {style}>{''.join(details)}</div>"


def _format_row(*cells: str | None) -> str:
    return " ".join(f"{cell:>9}" for cell in cells if cell is not None)
