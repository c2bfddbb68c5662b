"""The flows of a FlowJob that come from a flow file, or from a Poisson process with a size distribution."""

import os
import random
from collections.abc import Sequence
from typing import Any

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.io.tokens import TokenReader
from merlinpy.engine.params import integer, number
from merlinpy.network.ethernet.switch import Host
from merlinpy.network.graphs.columns import read_host_ids
from merlinpy.network.routing.any_routing import AnyRouting
from merlinpy.network.transports.params import parse_priority
from merlinpy.traffic.flows.params import FlowSpec
from merlinpy.traffic.flows.size_distribution import MAX_FLOW_BYTES, load_size_distribution

MAX_FLOWS = 2_000_000
_DEFAULT_FLOW_COUNT = 5000  # expected number of Poisson arrivals, if the job has no `duration`
_DEFAULT_LOAD = 0.3
_MAX_FILE_BYTES = 256 << 20


def list_workload_flows(params: Any, hosts: Sequence[Host], first_id: int, notes: list[str]) -> list[FlowSpec]:
    """Return the flows that `flow_file` and `flow_sizes` describe. `hosts` has the job's endpoints in order."""
    host_ids = _list_host_ids(hosts)
    flows = []
    if params.flow_file is not None:
        flows += _read_flow_file(os.fspath(params.flow_file), host_ids, notes)
    if params.flow_sizes is not None:
        flows += _draw_poisson_flows(params, hosts)
    return [
        flow._replace(id=flow_id, stream=flow_id, host_ids=(host_ids[flow.src], host_ids[flow.dst]))
        for flow_id, flow in enumerate(flows, first_id)
    ]


def _list_host_ids(hosts: Sequence[Host]) -> list[int]:
    """Return each endpoint's node id in an HPCC topology, or else its id in the job."""
    routing = hosts[0].get_switch().routing
    host_ids: dict[int, int] = {}
    if isinstance(routing, AnyRouting):
        graph = routing.params.graph
        host_ids = read_host_ids(graph.node_attributes, graph.endpoints)
    return [host_ids.get(host.address, endpoint) for endpoint, host in enumerate(hosts)]


def _parse_seconds(text: str) -> int:
    number(text)
    return units.picoseconds(f"{text}s")


def _read_flow_file(path: str, host_ids: list[int], notes: list[str]) -> list[FlowSpec]:
    """Read HPCC's format: the count, then `src dst priority dst_port bytes start_seconds` for each flow."""
    endpoint_by_id = {host_id: endpoint for endpoint, host_id in enumerate(host_ids)}
    parse_id, parse_size, parse_port = integer(0), integer(1, MAX_FLOW_BYTES), integer(0, 65_535)

    def parse_host(text: str) -> int:
        if (host_id := parse_id(text)) not in endpoint_by_id:
            raise ConfigError(f"{host_id} is not a host. The job's are from {min(host_ids)} to {max(host_ids)}.")
        return endpoint_by_id[host_id]

    reader = TokenReader(path, _MAX_FILE_BYTES)
    flow_count = reader.read_value("the number of flows", integer(0, MAX_FLOWS))
    flows = []
    for index in range(flow_count):
        label = f"flow {index + 1:,} of {flow_count:,}"
        src = reader.read_value(f"the source of {label}", parse_host)
        dst = reader.read_value(f"the destination of {label}", parse_host)
        priority = reader.read_value(f"the priority of {label}", parse_priority)
        reader.read_value(f"the port of {label}", parse_port)  # it only varies the hash, as a flow's id does
        size = reader.read_value(f"the size of {label}", parse_size)
        start_time = reader.read_value(f"the start of {label}", _parse_seconds)
        flows.append(FlowSpec(0, src, dst, size, None, start_time, priority=priority))
    notes += reader.list_notes(f"{flow_count:,} flows")
    return flows


def _draw_poisson_flows(params: Any, hosts: Sequence[Host]) -> list[FlowSpec]:
    """Each host starts flows at `load` times its bandwidth over the mean size, to a uniformly chosen other host."""
    with prefix_errors("flow_sizes"):
        distribution = load_size_distribution(params.flow_sizes)
        if len(hosts) < 2 or not all(host.bandwidth for host in hosts):
            raise ConfigError("the job needs two endpoints, and a link_bw on its EthernetNIC.")
    load = _DEFAULT_LOAD if params.load is None else params.load
    flows_per_bit = load / (8 * distribution.compute_mean())
    arrival_rates = [flows_per_bit * float(host.bandwidth or 0) / 10**12 for host in hosts]  # per picosecond
    duration = params.duration or _DEFAULT_FLOW_COUNT / sum(arrival_rates)
    if (expected_count := duration * sum(arrival_rates)) > MAX_FLOWS or duration > units.MAX_TIME:
        raise ConfigError(
            f"a load of {load:g} for {units.format_time(duration)} is about {expected_count:,.0f} flows. "
            f"The limits are {MAX_FLOWS:,} flows and {units.format_time(units.MAX_TIME)}."
        )
    rng, flows = random.Random(params.seed), []
    for src, arrival_rate in enumerate(arrival_rates):
        time = 0.0
        while (time := time + rng.expovariate(arrival_rate)) < duration:
            dst = (src + rng.randrange(1, len(hosts))) % len(hosts)
            flows.append(FlowSpec(0, src, dst, distribution.get_size(rng.random()), None, round(time)))
    return sorted(flows, key=lambda flow: flow.start)
