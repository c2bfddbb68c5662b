"""Collects the results of the flows of FlowJobs."""

from merlinpy.engine.context import RunContext
from merlinpy.network.ethernet.path_timing import PathFinder, compute_transfer_time
from merlinpy.report.results.model import Flow
from merlinpy.traffic.flows.flow_job import FlowEndpoint
from merlinpy.traffic.flows.source_flow import SourceFlow


def collect_flow_job_results(context: RunContext) -> list[Flow]:
    """Return the flows of all jobs. With several jobs, each flow id is prefixed with the job id."""
    jobs = [endpoint for endpoint in context.prototypes if isinstance(endpoint, FlowEndpoint) and endpoint.flows]
    ideal_times = _compute_ideal_times(context, [flow for job in jobs for flow in job.flows])
    return [
        _make_flow_result(
            flow, f"{job.nic.job().job_id}:{flow.id}" if len(jobs) > 1 else flow.id, ideal_times.get(flow)
        )
        for job in jobs
        for flow in job.flows
    ]


def _compute_ideal_times(context: RunContext, flows: list[SourceFlow]) -> dict[SourceFlow, float]:
    """Return the picoseconds that each flow with a size would take in an empty network."""
    ideal_times = {}
    for flow in sorted(flows, key=lambda flow: flow.source.get_switch().first_rank):  # one search for each switch
        if size := flow.spec.size:
            max_payload, header_bytes, ack_bytes = flow.transport.get_framing()
            path = flow.list_route_ports()
            if path is None:
                path = PathFinder.get_instance(context).find_path(flow.source, flow.sink)
            payload_bytes = max_payload or flow.get_mean_write_size()
            ideal_times[flow] = compute_transfer_time(path, size, payload_bytes, header_bytes, ack_bytes)
    return ideal_times


def _make_flow_result(flow: SourceFlow, flow_id: int | str, ideal_time: float | None) -> Flow:
    mean_delay = flow.total_delay / int(flow.received_packets) / 10**12 if flow.received_packets else None
    start_time, finish_time = (None if time < 0 else time / 10**12 for time in (flow.start_time, flow.finish_time))
    slowdown = None
    if ideal_time and finish_time is not None:
        slowdown = max(round(int(flow.finish_time - flow.start_time) / ideal_time, 6), 1.0)
    spec = flow.spec
    src, dst = spec.host_ids or (spec.src, spec.dst)
    return Flow(
        *(flow_id, flow.delivered_packets, flow.delivered_bytes, mean_delay, finish_time, start_time),
        *(flow.resent_packets, src, dst, spec.size, None if ideal_time is None else ideal_time / 10**12, slowdown),
    )
