"""Runs a connection matrix as a FlowJob, and prints htsim's flow lines."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from merlinpy.api.script import session
from merlinpy.api.script.ethernet import FlowJob
from merlinpy.api.script.system import System
from merlinpy.engine.errors import ConfigError
from merlinpy.frontends.htsim.flags import parse_flags
from merlinpy.frontends.htsim.matrix import ConnectionMatrix, read_matrix
from merlinpy.frontends.htsim.network import HtsimNetwork
from merlinpy.frontends.htsim.topology import FatTree, create_default_tree, read_topology
from merlinpy.report.run_results import Results
from merlinpy.traffic.flows.flow_job import FlowEndpoint, FlowObserver
from merlinpy.traffic.flows.params import FlowSpec
from merlinpy.traffic.flows.source_flow import SourceFlow


def run_htsim(matrix_path: str, arguments: Sequence[str]) -> Results:
    """Run the connection matrix at `matrix_path` with htsim_uec's flags `arguments`."""
    flags = parse_flags(arguments)
    if flags["tm"] not in (None, matrix_path):
        raise ConfigError(f"-tm is {flags['tm']}, and the file to run is {matrix_path}.")
    matrix = read_matrix(matrix_path)
    tree = _load_tree(flags, matrix.node_count)
    network = HtsimNetwork(flags, tree)
    job = FlowJob(0, matrix.node_count, network_interface=network.create_nic())
    get_transport = cache(network.create_transport)
    for flow in matrix.connections:
        transport = (
            get_transport(tree.find_top_level(flow.src, flow.dst)) if flags["enable_accurate_base_rtt"] else None
        )
        job._flow_specs[flow.id] = FlowSpec(
            flow.id, flow.src, flow.dst, flow.size, None, flow.start, transport=transport
        )
    job._flow_observer = _FlowLog(matrix, _list_notes(flags, tree))
    system = System(topology=network.create_topology())
    system.allocateNodes(job, "linear")
    current_session = session.get_current()
    current_session.stop_at = current_session.stop_at or flags["end"] or None
    return system.run()


def _load_tree(flags: dict[str, Any], node_count: int) -> FatTree:
    if flags["nodes"] not in (0, node_count):
        raise ConfigError(f"-nodes is {flags['nodes']}, and the connection matrix has Nodes {node_count}.")
    if flags["topo"] is None:
        latencies = flags["hop_latency"], flags["switch_latency"]
        return create_default_tree(node_count, flags["tiers"], flags["linkspeed"], *latencies)
    tree = read_topology(flags["topo"])
    if tree.node_count != node_count:
        raise ConfigError(f"{flags['topo']} has Nodes {tree.node_count}, and the connection matrix {node_count}.")
    return tree


def _list_notes(flags: dict[str, Any], tree: FatTree) -> list[str]:
    notes = []
    if flags["linkspeed"] != tree.tiers[0].bandwidth:
        speeds = (f"{float(bandwidth) / 1e6:,.0f} Mb/s" for bandwidth in (flags["linkspeed"], tree.tiers[0].bandwidth))
        notes.append("As in htsim, the NICs and their windows follow -linkspeed ({}), not tier 0 ({}).".format(*speeds))
    if flags["o"]:
        notes.append("-o has no effect: htsim's binary log is not written. Use --json.")
    return notes


class _FlowLog(FlowObserver):
    """Prints the start and the end of each flow, and activates the triggers."""

    def __init__(self, matrix: ConnectionMatrix, notes: list[str]) -> None:
        self._matrix = matrix
        self._notes = notes
        self._indexes = {connection.id: index for index, connection in enumerate(matrix.connections)}
        self._activation_counts = Counter[int]()
        trigger_sources = {(flow.trigger, flow.src) for flow in matrix.connections if flow.trigger}
        trigger_sources |= {(flow.done_trigger, flow.src) for flow in matrix.connections if flow.done_trigger}
        self.couples_endpoints = len(trigger_sources) > len(dict(trigger_sources))  # a trigger joins two hosts

    def on_flows_created(self, endpoint: FlowEndpoint) -> None:
        self._endpoint = endpoint
        self._flows = {flow.id: flow for flow in endpoint.flows}
        callbacks = self._print_start, self._handle_stop
        for connection in self._matrix.connections:
            flow = self._flows[connection.id]
            flow.on_start, flow.on_stop = callbacks
            flow.dependency_count = 1 if connection.trigger else 0
        for note in self._notes:
            endpoint._context.run_context.add_note(note)

    def _print_event(self, flow: SourceFlow, event: str, time: int, details: str = "") -> None:
        name = f"Uec_{flow.spec.src}_{flow.spec.dst} flowId {flow.id} uecSrc {self._indexes[flow.id]}"
        self._endpoint.print(f"Flow {name} {event} at {time / 1e6:g}{details}")

    def _print_start(self, flow: SourceFlow) -> None:
        self._print_event(flow, "starting", flow.start_time)

    def _handle_stop(self, flow: SourceFlow) -> None:
        if flow.is_aborted:
            return
        sender: Any = flow.transport
        # htsim counts requests to send as packets, and rounds the bytes up to whole packets.
        details = (
            f" total messages 1 total packets {flow.sent_packets + sender.request_count} RTS {sender.request_count}"
            f" total bytes {flow.sent_packets * sender.get_framing()[0]}"
        )
        self._print_event(flow, "finished", flow.finish_time, details)
        if trigger_id := self._matrix.connections[self._indexes[flow.id]].done_trigger:
            self._activation_counts[trigger_id] += 1
            for connection in self._matrix.triggers[trigger_id].list_started(self._activation_counts[trigger_id]):
                self._flows[connection.id].dependency_count = 0
                self._flows[connection.id].schedule_start()

    def on_run_end(self) -> None:
        flows = self._flows.values()
        senders: list[Any] = [flow.transport for flow in flows]
        totals = {
            "New": sum(flow.sent_packets for flow in flows),
            "Rtx": sum(flow.resent_packets for flow in flows),
            "RTS": sum(sender.request_count for sender in senders),
            "Bounced": 0,
            "ACKs": sum(sender.ack_count for sender in senders),
            "NACKs": sum(sender.nack_count for sender in senders),
            "Pulls": sum(sender.pull_count for sender in senders),
            "sleek_pkts": sum(sender.inferred_loss_count for sender in senders),
        }
        self._endpoint.print(" ".join(f"{name}: {total}" for name, total in totals.items()))
