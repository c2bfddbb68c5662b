"""Days' reports: sources.csv, sinks.csv, switches.csv, pfc.csv and tcp_metrics.csv."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from merlinpy.engine.component import BaseComponent
from merlinpy.frontends.days import keys
from merlinpy.frontends.days.logs import LogDirectory
from merlinpy.network.ethernet.egress import Egress
from merlinpy.network.ethernet.ingress import PfcIngress
from merlinpy.network.transports.tcp import Tcp
from merlinpy.traffic.flows.source_flow import SourceFlow

_SECOND = 10**12
_SOURCE_COLUMNS = "id flow_id start_time end_time sent_packets packet_sizes ack_bytes"
_SINK_COLUMNS = "id flow_id start_time end_time received_packets received_sizes queueing_delay_mean one_way_delay_mean"
_SWITCH_COLUMNS = """id start_time end_time received_packets dropped_packets forwarded_packets queue_length
    received_sizes forwarded_sizes throughput_mean queueing_delay_mean"""
_PFC_COLUMNS = "id start_time end_time pause_frames resume_frames dropped_packets max_occupancy current_occupancy"
_TCP_COLUMNS = """flow_id original_packets original_bytes final_original_segment_bytes retransmissions
    retransmitted_bytes acked_bytes completed completion_time_ns outstanding_bytes pending_timeouts
    timer_ticks timer_cancelled"""
_IDLE_PORT_CELLS = "0,0,0,0,0,0,0.0,0.0\n"


class Reports:
    """Each row covers the events since the previous row, including those at its `end_time`."""

    def __init__(self, config: keys.Config, logs: LogDirectory) -> None:
        self._interval = config.report_interval
        self._end_time = config.duration
        self._sources = logs.open_csv("sources.csv", _SOURCE_COLUMNS)
        self._sinks = logs.open_csv("sinks.csv", _SINK_COLUMNS)
        self._switches = logs.open_csv("switches.csv", _SWITCH_COLUMNS)
        self._pfc = logs.open_csv("pfc.csv", _PFC_COLUMNS)
        self._tcp = logs.open_optional_csv("tcp_metrics.csv", _TCP_COLUMNS, config.legacy_e5_metrics)
        self._has_pfc = config.link is not None and config.link.mode == "Pfc"
        self._last_report_time = -1
        # The totals at the last row of each source, sink, port and ingress.
        self._source_totals: dict[SourceFlow, tuple[int, int, int]] = {}  # (time, packets, bytes)
        self._totals: dict[object, tuple[Any, ...]] = {}

    def attach_to_network(
        self,
        clock: BaseComponent,
        flows: dict[SourceFlow, int],
        ports: dict[Egress, int],
        ingresses: dict[Egress, PfcIngress],
    ) -> None:
        """Start reporting. `flows` and `ports` map each flow and port to its Days id."""
        self._clock = clock
        self._flows = flows
        self._ports = ports
        self._ingresses = ingresses
        for flow in flows:
            flow.on_start = self._on_source_start
            flow.on_stop = self._on_source_stop
        self._schedule_report(0, self._report_network)

    def _schedule_report(self, last_time: int, report: Callable[[int], None]) -> None:
        """Call `report` for each interval after `last_time`, as the first event 1 ps after the interval's end."""
        if self._interval is not None and last_time + self._interval < self._end_time:
            due_time = last_time + self._interval

            def write_report() -> None:
                report(due_time)
                self._schedule_report(due_time, report)

            self._clock.after(due_time + 1 - self._clock.now, write_report)

    def close(self) -> None:
        now = self._clock.now
        if now > self._last_report_time:
            self._report_network(now)
        for flow, (start_time, _, _) in list(self._source_totals.items()):
            elapsed_time = now - flow.start_time
            is_at_interval = self._interval is not None and now > start_time and elapsed_time % self._interval == 0
            if flow.on_stop is not None or is_at_interval:
                self._report_source(flow, now)
            if flow.on_stop is not None:
                self._report_tcp(flow)

    def _on_source_start(self, flow: SourceFlow) -> None:
        self._source_totals[flow] = (flow.start_time, 0, 0)
        self._schedule_report(flow.start_time, partial(self._report_source, flow))

    def _on_source_stop(self, flow: SourceFlow) -> None:
        self._report_source(flow, self._clock.now)
        self._report_tcp(flow)

    def _report_source(self, flow: SourceFlow, now: int) -> None:
        start_time, packet_count, byte_count = self._source_totals[flow]
        self._source_totals[flow] = (now, flow.sent_packets, flow.sent_bytes)
        self._sources.write_lines(
            f"{self._flows[flow]},{flow.id},{start_time / _SECOND},{now / _SECOND},{flow.sent_packets - packet_count},"
            f"{flow.sent_bytes - byte_count},{flow.acknowledged_bytes}\n"
        )

    def _report_tcp(self, flow: SourceFlow) -> None:
        tcp = flow.transport
        if self._tcp is not None and isinstance(tcp, Tcp):
            is_finished, outstanding_bytes = flow.finish_time >= 0, tcp.highest_sequence - flow.acknowledged_bytes
            self._tcp.write_row(
                *(flow.id, flow.sent_packets, flow.sent_bytes, tcp.last_segment_size),
                *(flow.resent_packets, flow.resent_bytes, flow.acknowledged_bytes, is_finished),
                *(flow.finish_time // 1000 if is_finished else None, outstanding_bytes, int(outstanding_bytes > 0)),
                *((self._clock.now - flow.start_time) // tcp.params.timer_tick, is_finished),
            )

    def _report_network(self, now: int) -> None:
        start_time, self._last_report_time = max(self._last_report_time, 0), now
        time_cells = f"{start_time / _SECOND},{now / _SECOND}"
        lines = [f"{index + 1},{flow.id},{time_cells},{self._format_sink(flow)}" for flow, index in self._flows.items()]
        self._sinks.write_lines("".join(lines))
        lines = [
            f"{port_id},{time_cells},{self._format_port(port, start_time) if port.is_open else _IDLE_PORT_CELLS}"
            for port, port_id in self._ports.items()
        ]
        self._switches.write_lines("".join(lines))
        if self._has_pfc:
            lines = [f"{3 * i + 2},{time_cells},{self._format_ingress(port)}" for port, i in self._ports.items()]
            self._pfc.write_lines("".join(lines))

    def _compute_deltas(self, key: object, *totals: Any) -> list[Any]:
        """Return the increase of `totals` since the last call with the same `key`."""
        previous_totals = self._totals.get(key)
        self._totals[key] = totals
        return list(map(operator.sub, totals, previous_totals, strict=True) if previous_totals else totals)

    def _format_sink(self, flow: SourceFlow) -> str:
        packet_count, byte_count, queueing_delay, delay = self._compute_deltas(
            flow, flow.received_packets, flow.received_bytes, flow.total_queueing_delay, flow.total_delay
        )
        divisor = max(packet_count, 1) * _SECOND
        return f"{packet_count},{byte_count},{queueing_delay / divisor},{delay / divisor}\n"

    def _format_port(self, port: Egress, start_time: int) -> str:
        counts = port.accepted_count, port.dropped_count, port.forwarded_count
        deltas = self._compute_deltas(
            port, *counts, port.accepted_bytes, port.forwarded_bytes, port.total_queueing_delay
        )
        accepted_count, dropped_count, sent_count, accepted_bytes, forwarded_bytes, queueing_delay = deltas
        throughput = forwarded_bytes * _SECOND / (port.last_departure - start_time) if sent_count else 0.0
        delay, buffered_bytes = queueing_delay / max(sent_count, 1) / _SECOND, port.get_buffered_bytes()
        return (
            f"{accepted_count},{dropped_count},{sent_count},{buffered_bytes},"
            f"{accepted_bytes},{forwarded_bytes},{throughput},{delay}\n"
        )

    def _format_ingress(self, port: Egress) -> str:
        ingress = self._ingresses.get(port)
        if ingress is None:
            return "0,0,0,0,0\n"
        pause_count, resume_count, dropped_count = self._compute_deltas(
            ingress, ingress.pause_count, ingress.resume_count, ingress.dropped_count
        )
        peak_occupancy = ingress.peak_occupancy
        ingress.peak_occupancy = ingress.total_occupancy
        return f"{pause_count},{resume_count},{dropped_count},{peak_occupancy},{ingress.total_occupancy}\n"
