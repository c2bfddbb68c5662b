"""Collects the results of a simulation that has run, from its jobs and from each of its fabrics."""

from array import array
from functools import lru_cache
from operator import truediv

from merlinpy.compiled import get_uncompiled_reason
from merlinpy.engine.component import GlobalComponent
from merlinpy.engine.context import RunContext
from merlinpy.engine.recorder import StatisticRow
from merlinpy.engine.simulation import Simulation
from merlinpy.network.fabric import FabricKind, PacketTotals
from merlinpy.network.fabrics import get_fabrics
from merlinpy.network.router.drops import DropCounters
from merlinpy.report.results.collectives import collect_collective_times
from merlinpy.report.results.configuration import collect_component_settings, collect_link_settings, get_router_info
from merlinpy.report.results.diagnosis import diagnose_load, diagnose_run, diagnose_stall, find_last_critical_path
from merlinpy.report.results.flow_groups import group_flows
from merlinpy.report.results.loads import collect_load_points, collect_trace_results
from merlinpy.report.results.model import (
    Flow,
    LinkUtilization,
    NetworkSize,
    PacketCounts,
    RunData,
    RunInfo,
    TracePoint,
    Window,
)
from merlinpy.report.results.packet_traces import collect_packet_traces
from merlinpy.report.results.ranks import collect_rank_results
from merlinpy.report.results.sampler import FabricSampler, get_samplers
from merlinpy.version import __version__


def collect_results[Data: RunData](
    result_type: type[Data],
    simulation: Simulation,
    status: str,
    statistics: list[StatisticRow],
    build_seconds: float,
    run_seconds: float,
) -> Data | None:
    """Return the results in the root process, and None in the others. This is a collective operation."""
    context = simulation.context
    fabrics = get_fabrics(context)
    packet_totals = count_packets(context)
    loads = collect_load_points(simulation)
    traces, flows = collect_flows(simulation)
    routers = context.allgather_sorted(
        [(switch.component_id, get_router_info(switch)) for fabric in fabrics for switch in fabric.list_switches()]
    )
    settings = collect_component_settings(context)
    collectives = collect_collective_times(simulation)
    rank_results = collect_rank_results(simulation)
    packet_traces = collect_packet_traces(context)
    job_path = find_last_critical_path(context)
    notes = context.notes + [note for fabric in fabrics for note in fabric.list_notes()]
    exchange_counts = simulation.get_exchange_counts()
    if not context.is_root_process:
        return None
    control_results = {}
    if any(issubclass(cls, GlobalComponent) for cls in set(map(type, simulation.components))):
        from merlinpy.network.control.plane import collect_control_results  # most runs have no control plane

        control_results = collect_control_results(simulation.components)
    samplers = get_samplers(context)
    for sampler in samplers:
        sampler.finish(simulation.time)
    links, windows = _collect_links(samplers, simulation.time)
    endpoint_count = sum(len(sampler.endpoints) for sampler in samplers) - context.graph.extra_port_count
    if simulation.stall is not None:
        diagnoses = diagnose_stall(simulation.stall, loads)
    elif not endpoint_count:
        diagnoses = []
    elif any(sampler.windows for sampler in samplers):
        diagnoses = [diagnose_load(samplers, load) for load in loads]
    else:
        diagnoses = [diagnose_run(samplers, job_path, flows, context.expected_end)]
    results = result_type(
        status=status,
        simulated_time_ps=simulation.time,
        network=NetworkSize(len(routers), sum(fabric.count_links() for fabric in fabrics), endpoint_count),
        packets=PacketCounts(
            sent=packet_totals.sent,
            delivered=packet_totals.delivered,
            dropped=packet_totals.dropped,
            in_flight=packet_totals.in_flight,
            hops=sum(link.packets for link in links),
            detoured=packet_totals.nonminimal,
            detoured_share=packet_totals.nonminimal / max(packet_totals.routed, 1),
            dropped_by_reason=dict(sorted(context.get_shared(DropCounters, DropCounters).by_reason.items())),
            marked=packet_totals.marked,
            pause_frames=packet_totals.pause_frames,
            trimmed=packet_totals.trimmed,
        ),
        loads=loads,
        diagnosis=diagnoses,
        windows=windows,
        routers=routers,
        configuration=settings + collect_link_settings(fabrics),
        flows=flows,
        flow_groups=group_flows(flows),
        traces=traces,
        collectives=collectives,
        packet_traces=packet_traces,
        links=links,
        statistics=statistics,
        notes=notes,
        run=RunInfo(__version__, not get_uncompiled_reason(), build_seconds, run_seconds, {}, **exchange_counts),
        **rank_results,
        **control_results,
    )
    if context.graph.is_flow_level:
        from merlinpy.report.results.flow_level import add_flow_level_results

        add_flow_level_results(results, simulation)
    return results


def count_packets(context: RunContext) -> PacketTotals:
    """Return the totals of all fabrics. This is a collective operation."""
    all_totals = context.allgather_sorted([(0, fabric.count_packets()) for fabric in get_fabrics(context)])
    return PacketTotals(*map(sum, zip(PacketTotals(0, 0, 0, 0, 0), *all_totals, strict=True)))


def collect_flows(simulation: Simulation) -> tuple[list[TracePoint], list[Flow]]:
    """Return the results of the traces, and the flows of traces and FlowJobs. This is a collective operation."""
    traces, flows = collect_trace_results(simulation)
    if FabricKind.ETHERNET in simulation.context.list_shared(FabricKind):
        from merlinpy.report.results.flows import collect_flow_job_results

        flows += collect_flow_job_results(simulation.context)
    return traces, flows


def _collect_links(samplers: list[FabricSampler], now: int) -> tuple[list[LinkUtilization], list[Window]]:
    """Return the utilization of the links over the entire run, and over each collection window."""
    # Many links have equal values, and caching lets them share one object.
    divide_time = lru_cache(4096)(truediv)
    links = []
    windows: dict[tuple[int, int], Window] = {}
    for sampler in samplers:
        duration, busy_times = max(sampler.fabric.get_measured_time(now), 1), sampler.run_interval.busy_times
        link_indexes = array("q")
        for link, src, dst, packet_count in sampler.fabric.iterate_links():
            link_indexes.append(link)
            links.append(LinkUtilization(src, dst, divide_time(busy_times[link], duration), packet_count))
        for interval in sampler.list_measured_windows():
            window = windows.setdefault((interval.start, interval.end), Window(interval.start, interval.end, []))
            window.utilization += interval.list_utilizations(link_indexes)
    return links, list(windows.values())
