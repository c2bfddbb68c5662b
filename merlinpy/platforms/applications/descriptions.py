"""JSON records and terminal text for a platform, a route and job results."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from statistics import fmean
from typing import Any

from merlinpy.engine.flow.resource import Route
from merlinpy.engine.io.table import format_cell
from merlinpy.engine.io.text_table import format_text_table
from merlinpy.engine.units import format_si
from merlinpy.platforms.applications.nodes import Devices, Machine
from merlinpy.platforms.applications.results import JobResults
from merlinpy.platforms.clusters import Cluster
from merlinpy.platforms.netpoints import Host

_MAX_ROWS = 30
_BUSIEST_LINK_COUNT = 5


def format_quantity(value: float, unit: str) -> str:
    """Format `value` with an SI prefix, such as 12.5 GB/s. Times of 1 s or more get no prefix."""
    if unit == "s" and value >= 1:
        return f"{value:,.0f} s" if value >= 10**5 else f"{value:,.6g} s"
    return format_si(Fraction(f"{value:.6g}"), unit) if 1e-15 <= value < 1e21 else f"{value:g} {unit}"


def abbreviate_hosts(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 3 else [names[0], "...", names[-1]])


def build_platform_record(machine: Machine) -> dict[str, Any]:
    platform = machine.platform
    hosts_by_type: defaultdict[tuple[float, int, Devices], list[str]] = defaultdict(list)
    for name, (host, devices) in machine.nodes.items():
        hosts_by_type[host.speed, host.cores, devices].append(name)
    link_counts = Counter((link.bandwidth, link.latency, link.shared) for link in platform.links.values())
    return {
        "platform": platform.path,
        "hosts": len(platform.hosts),
        "compute_nodes": len(machine.nodes),
        "batch_system": machine.batch_system,
        "pfs_hosts": list(machine.pfs_hosts),
        "zones": [
            {
                "zone": zone.name,
                "within": zone.zone.name if zone.zone else None,
                "kind": f"{zone.kind.lower()} cluster" if isinstance(zone, Cluster) else f"{zone.kind} routing",
                "hosts": sum(isinstance(member, Host) for member in zone.members),
            }
            for zone in platform.zones
        ],
        "nodes": [
            {"hosts": names, "speed": speed, "cores": core_count, **devices._asdict()}
            | {"burst_buffer": devices.burst_buffer and devices.burst_buffer._asdict()}
            for (speed, core_count, devices), names in hosts_by_type.items()
        ],
        "links": [
            {"count": link_count, "bandwidth": bandwidth, "latency_s": latency, "shared": is_shared}
            for (bandwidth, latency, is_shared), link_count in link_counts.most_common()
        ],
    }


def format_platform(record: Mapping[str, Any]) -> str:
    pfs_hosts = record["pfs_hosts"]
    lines = [f"Platform: {record['platform']}", f"Hosts: {record['hosts']:,}"]
    lines.append(f"Compute nodes: {record['compute_nodes']:,}")
    for group in record["nodes"][:_MAX_ROWS]:
        lines.append(f"  {len(group['hosts']):,} ({abbreviate_hosts(group['hosts'])})")
        lines += [f"    {line}" for line in _format_devices(group, pfs_hosts)]
    lines += _format_omitted_rows(len(record["nodes"]))
    lines.append(f"PFS hosts: {len(pfs_hosts):,} ({abbreviate_hosts(pfs_hosts)})" if pfs_hosts else "PFS hosts: none")
    lines.append(f"Batch system: {format_cell(record['batch_system'])}")
    link_rows = [{"links": group["count"], **_format_link(group)} for group in record["links"]]
    return "\n\n".join(filter(None, ["\n".join(lines), _format_table(record["zones"]), _format_table(link_rows)]))


def _format_devices(group: Mapping[str, Any], pfs_hosts: Sequence[str]) -> Iterable[str]:
    yield f"CPU: {group['cores']} x {format_quantity(group['speed'], 'flop/s')}"
    if gpu_count := group["num_gpus"]:
        link_text = f", {format_quantity(group['gpu_to_gpu_bw'], 'B/s')} between each pair" * (gpu_count > 1)
        yield f"GPUs: {gpu_count} x {format_quantity(group['flops_per_gpu'], 'flop/s')}{link_text}"
    if burst_buffer := group["burst_buffer"]:
        striping_text = f", wide-striped at {burst_buffer['flops_per_byte']:g} flop/B" * burst_buffer["wide_striping"]
        read_text, write_text = (
            format_quantity(burst_buffer["read_bw"], "B/s"),
            format_quantity(burst_buffer["write_bw"], "B/s"),
        )
        yield f"Burst buffer: reads {read_text}, writes {write_text}{striping_text}"
    if list(group["pfs_targets"]) != pfs_hosts:
        yield f"PFS targets: {abbreviate_hosts(group['pfs_targets'])}"


def _format_link(link: Mapping[str, Any]) -> dict[str, str]:
    return {
        "bandwidth": format_quantity(link["bandwidth"], "B/s"),
        "latency": format_quantity(link["latency_s"], "s"),
        "sharing": "shared" if link["shared"] else "fat pipe",
    }


def build_route_record(src: str, dst: str, route: Route) -> dict[str, Any]:
    return {
        "src": src,
        "dst": dst,
        "latency_s": route.latency,
        "bandwidth": route.bandwidth if route.hops else None,
        "links": [
            {"link": link.name, "bandwidth": link.bandwidth, "latency_s": link.latency, "shared": link.shared}
            for link in route.hops
        ],
    }


def format_route(record: Mapping[str, Any]) -> str:
    heading = f"From {record['src']} to {record['dst']}: latency {format_quantity(record['latency_s'], 's')}"
    if not record["links"]:
        return f"{heading}, no links"
    rows = [{"link": link["link"], **_format_link(link)} for link in record["links"]]
    return f"{heading}, bandwidth {format_quantity(record['bandwidth'], 'B/s')}\n\n{_format_table(rows, len(rows))}"


def build_job_rows(results: JobResults) -> list[dict[str, Any]]:
    has_waits = any(job.wait_s for job in results.jobs)
    return [
        {
            "job": job.job,
            "name": job.name,
            "nodes": job.nodes,
            "hosts": abbreviate_hosts(job.hosts),
            **({"wait": format_quantity(job.wait_s, "s")} if has_waits else {}),
            "start": format_quantity(job.start_s, "s"),
            "finish": format_quantity(job.finish_s, "s"),
            "time": format_quantity(job.time_s, "s"),
            "state": job.state,
        }
        for job in results.jobs
    ]


def build_task_rows(results: JobResults) -> list[dict[str, Any]]:
    """One row per task, omitting waits of zero duration."""
    jobs = results.jobs_by_id
    return [
        {
            "job": task.job,
            "phase": task.phase or None,
            "task": task.name,
            "type": task.type,
            "runs": task.runs or None,
            "time": format_quantity(task.time_s, "s"),
            "share": f"{task.time_s / (jobs[task.job].time_s or 1):.1%}",
            "computed": format_quantity(task.flops, "flop") if task.flops else None,
            "moved": format_quantity(task.bytes, "B") if task.bytes else None,
        }
        for task in results.tasks
        if task.type != "wait" or task.time_s > 1e-9 * jobs[task.job].time_s
    ]


def build_link_rows(results: JobResults, row_count: int = _BUSIEST_LINK_COUNT) -> list[dict[str, Any]]:
    return [
        {"link": link.link, "carried": format_quantity(link.bytes, "B"), "utilisation": f"{link.utilization:.1%}"}
        for link in results.links[:row_count]
    ]


def format_results(results: JobResults) -> str:
    tables = build_job_rows(results), build_task_rows(results), build_link_rows(results)
    status_text = "Interrupted" if results.status == "interrupted" else "The last job ended"
    status_line = f"{status_text} at {format_quantity(results.time_s, 's')}."
    if any(wait_times := [job.wait_s for job in results.jobs]):
        mean_text, max_text = format_quantity(fmean(wait_times), "s"), format_quantity(max(wait_times), "s")
        status_line += f" Jobs waited {mean_text} on average, and at most {max_text}."
    return "\n\n".join([*filter(None, map(_format_table, tables)), status_line])


def _format_omitted_rows(row_count: int, shown_count: int = _MAX_ROWS) -> list[str]:
    return [f"... and {row_count - shown_count:,} more, which --json lists."] * (row_count > shown_count)


def _format_cell(value: object) -> str:
    """Format `value` on one line, with terminal control characters replaced by spaces."""
    return "".join(character if character.isprintable() else " " for character in format_cell(value))


def _format_table(rows: Sequence[Mapping[str, Any]], row_limit: int = _MAX_ROWS) -> str:
    if not rows:
        return ""
    cells = [list(rows[0]), *([_format_cell(value) for value in row.values()] for row in rows[:row_limit])]
    return "\n".join([format_text_table(cells), *_format_omitted_rows(len(rows), row_limit)])
