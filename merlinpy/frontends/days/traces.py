"""Days' event traces: a row for each decision of a drop policy, scheduler, congestion control or PFC."""

import itertools
import json
from collections import Counter
from functools import partial
from typing import Any

from merlinpy.engine.component import BaseComponent
from merlinpy.engine.request import NEVER
from merlinpy.frontends.days import keys
from merlinpy.frontends.days.logs import LogDirectory
from merlinpy.network.ethernet.drop_policies import EcnThreshold, Red
from merlinpy.network.ethernet.egress import Egress, PortObserver
from merlinpy.network.ethernet.frame import Frame
from merlinpy.network.ethernet.ingress import PfcIngress
from merlinpy.network.ethernet.schedulers import DeficitRoundRobin, WeightedFairQueueing
from merlinpy.network.transports.congestion import Cubic
from merlinpy.network.transports.days_dcqcn import CNP_SIZE, DaysDcqcn
from merlinpy.network.transports.tcp import Tcp
from merlinpy.traffic.flows.source_flow import SourceFlow

_COLUMNS = {
    "aqm": """scheduler_id queue_id packet_id flow_id size_bytes action capacity capacity_unit queue_length byte_length
        ecn_before ecn_after drop_strategy ecn_threshold_ppb red_min_threshold_ppb red_max_threshold_ppb
        red_max_probability_ppb red_avg_queue_length red_rand_max_ppb red_rand_min_ppb""",
    "drr": """scheduler_id class_count batch_id packet_id flow_id class_id size_bytes quantum_bytes deficit_bytes
        rate_bps current_queue scan_steps departure_time_ns""",
    "wfq": """scheduler_id packet_id flow_id class_id size_bytes weight rate_bps vtime_ns finish_time_ns
        departure_time_ns""",
    "cubic": """endpoint_id flow_id acked_segs rtt_ns mss_bytes beta_ppb c_ppb tcp_friendly fast_convergence
        init_cwnd_bytes init_ssthresh_bytes flight_size_bytes cwnd_bytes ssthresh_bytes w_max_bytes w_last_max_bytes
        epoch_start_ns""",
    "dcqcn": """endpoint_id flow_id pkt_id pkt_flow_id trigger_ecn cnp_priority cnp_size_b cnp_ecn cnp_cwr
        cnp_last_packet cnp_interval_ns g_ppb mi_ppb init_rate_bps min_rate_bps max_rate_bps ai_rate_bps hai_rate_bps
        alpha_ppb rate_bps cnp_seen last_cnp_ns""",
    "pfc": """sender_id receiver_id priority pfc_frame_id class_enable pause_quanta queue_occupancy_bytes
        xoff_threshold_bytes xon_threshold_bytes buffer_capacity_bytes refresh_interval_ns drain_interval_ns""",
}
_MANIFEST = "traces.json"


def _to_ppb(value: float) -> int:
    return round(value * 10**9)


def _to_nanoseconds(time: Any) -> int | None:
    return None if time is None or time < 0 else round(time / 1000)


class Traces:
    def __init__(self, config: keys.Config, logs: LogDirectory) -> None:
        self._config = config
        writers = {
            name: logs.open_optional_csv(
                f"{name}_events.csv", f"time_ns event_id kind {columns}", name in config.event_traces
            )
            for name, columns in _COLUMNS.items()
        }
        self._writers = {name: writer for name, writer in writers.items() if writer}
        self._manifest = logs.open_file(_MANIFEST) if self._writers or logs.has_file(_MANIFEST) else None
        self._event_counts: Counter[str] = Counter()
        self._pause_ids = itertools.count()

    def attach_to_network(
        self,
        clock: BaseComponent,
        flows: dict[SourceFlow, int],
        ports: dict[Egress, int],
        ingresses: dict[Egress, PfcIngress],
    ) -> None:
        """Start tracing. `flows` and `ports` map each flow and port to its Days id."""
        self._clock = clock
        for port, component_id in ports.items() if self._writers else ():
            if "aqm" in self._writers and port.is_open:
                port.add_observer(_AqmTrace(self, component_id))
            if "drr" in self._writers and isinstance(port.scheduler, DeficitRoundRobin):
                port.add_observer(_DrrTrace(self, component_id, port.scheduler))
            if "wfq" in self._writers and isinstance(port.scheduler, WeightedFairQueueing):
                port.add_observer(_WfqTrace(self, component_id, port.scheduler))
            if "pfc" in self._writers and port in ingresses:
                ingresses[port].on_pause_frame = partial(self._trace_pfc, component_id)
        for flow, component_id in flows.items():
            transport = flow.transport
            if "cubic" in self._writers and isinstance(transport, Tcp) and isinstance(transport.control, Cubic):
                flow.on_event = partial(self._trace_cubic, component_id, transport, transport.control)
            if "dcqcn" in self._writers and isinstance(transport, DaysDcqcn):
                flow.on_event = partial(self._trace_dcqcn, component_id, transport)

    def write_event(self, *row: Any) -> None:
        """Write one event. `row` holds the trace name, then the cells from the `kind` column on."""
        trace_name, *cells = row
        self._writers[trace_name].write_row(self._clock.now // 1000, self._event_counts[trace_name], *cells)
        self._event_counts[trace_name] += 1

    def close(self) -> None:
        if self._manifest:
            names = [f"{name}_events.csv" for name, writer in self._writers.items() if writer.has_rows]
            self._manifest.write(json.dumps({"version": 1, "traces": names}) + "\n")

    def _trace_pfc(self, port_id: int, ingress: PfcIngress, priority: int, is_pause: bool) -> None:
        link, thresholds = self._config.link, ingress.thresholds
        pfc = (link and link.pfc) or keys.Pfc()
        quanta = thresholds.quanta[priority] * is_pause
        frame_cells = 3 * port_id + 2, 3 * port_id, priority, next(self._pause_ids), 1 << priority, quanta
        sizes = ingress.occupancy, thresholds.xoff, thresholds.xon, thresholds.buffer_sizes
        intervals = map(_to_nanoseconds, (pfc.refresh_interval, pfc.drain_interval))
        self.write_event("pfc", "pfc_sent", *frame_cells, *(values[priority] for values in sizes), *intervals)
        self.write_event("pfc", "pfc_recv", *frame_cells, *[None] * 6)

    def _trace_cubic(self, source_id: int, tcp: Tcp, cubic: Cubic, kind: str, frame: Frame | None) -> None:
        params, ack, mss = cubic.params, tcp.last_ack, tcp.params.mss
        self.write_event(
            *("cubic", kind, source_id, tcp.flow.id),
            *((-(-ack.size // mss), _to_nanoseconds(ack.rtt)) if kind == "ack" else (None, None)),
            *(mss, _to_ppb(params.beta), _to_ppb(params.c), True, params.fast_convergence),
            *(params.initial_window * mss, params.initial_ssthresh),
            tcp.last_flight if kind in ("congestion", "timeout") else None,
            *map(int, (cubic.window, cubic.ssthresh, cubic.w_max, cubic.prior_window)),
            _to_nanoseconds(cubic.epoch_start),
        )

    def _trace_dcqcn(self, source_id: int, dcqcn: DaysDcqcn, kind: str, frame: Frame | None) -> None:
        params, flow_id, is_at_sink = dcqcn.params, dcqcn.flow.id, kind == "cnp_sent"
        notification_cells: tuple[object, ...] = (None,) * 8
        if frame is not None:
            trigger = "Ce" if is_at_sink else None
            notification_cells = (frame.sequence, flow_id, trigger, frame.priority, CNP_SIZE, "NotEct", False, False)
        self.write_event(
            *("dcqcn", kind, source_id + is_at_sink, flow_id, *notification_cells),
            *(_to_nanoseconds(params.cnp_interval), _to_ppb(params.g), _to_ppb(params.mi_factor)),
            *map(round, (params.rate, params.min_rate, params.max_rate, params.ai_rate, params.hai_rate)),
            *((None,) * 3 if is_at_sink else (_to_ppb(dcqcn.alpha), round(dcqcn.current_rate), dcqcn.has_recent_cnp)),
            _to_nanoseconds(self._clock.now if is_at_sink else dcqcn.last_cnp_time),
        )


class _PortTrace(PortObserver):
    def __init__(self, traces: Traces, component_id: int) -> None:
        super().__init__()
        self._traces = traces
        self._port_id = component_id


class _AqmTrace(_PortTrace):
    def on_admission(self, port: Egress, frame: Frame, queue_length: int, action: str) -> None:
        policy = port.policy
        ecn_before = "ce" if frame.marked else "ect0" if frame.ecn_capable else "not_ect"
        policy_cells: tuple[object, ...] = ("tail_drop", *[None] * 7)
        if isinstance(policy, EcnThreshold):
            policy_cells = ("ecn_threshold", _to_ppb(policy.params.threshold), *[None] * 6)
        elif isinstance(policy, Red):
            params, sample = policy.params, _to_ppb(policy.last_sample) if policy.last_sample >= 0 else None
            limits = map(_to_ppb, (params.min_threshold, params.max_threshold, params.max_probability))
            strategy = "red_ecn" if policy.marks else "red"
            policy_cells = (strategy, None, *limits, int(policy.average_queue_length), None, sample)
        capacity = 0 if port.capacity == NEVER else port.capacity
        self._traces.write_event(
            *("aqm", "decision", self._port_id, port.scheduler.get_class(frame) if port.scheduler else 0),
            *(frame.sequence, frame.flow_id, frame.size, action, capacity, "packets"),
            *(
                queue_length,
                port.get_queued_bytes(),
                ecn_before,
                "ce" if action == "mark_ecn" else ecn_before,
                *policy_cells,
            ),
        )


class _DrrTrace(_PortTrace):
    def __init__(self, traces: Traces, component_id: int, scheduler: DeficitRoundRobin) -> None:
        super().__init__(traces, component_id)
        self._drr = scheduler
        self._decision_count = 0

    def on_enqueue(self, port: Egress, frame: Frame) -> None:
        self._write_event("enqueue", port, frame, None, 0, None)

    def on_transmission_start(self, port: Egress, frame: Frame) -> None:
        self._decision_count += 1
        self._write_event("schedule", port, frame, self._decision_count, self._drr.scan_step_count, port.due_time)

    def _write_event(
        self, kind: str, port: Egress, frame: Frame, batch_id: int | None, step_count: int, departure_time: int | None
    ) -> None:
        drr = self._drr
        class_index = drr.get_class(frame)
        self._traces.write_event(
            *(
                "drr",
                kind,
                self._port_id,
                drr.class_count,
                batch_id,
                frame.sequence,
                frame.flow_id,
                class_index,
                frame.size,
            ),
            *(drr.quanta[class_index], drr.deficits[class_index], round(port.bandwidth or 0), drr.cursor, step_count),
            _to_nanoseconds(departure_time),
        )


class _WfqTrace(_PortTrace):
    def __init__(self, traces: Traces, component_id: int, scheduler: WeightedFairQueueing) -> None:
        super().__init__(traces, component_id)
        self._wfq = scheduler

    def on_enqueue(self, port: Egress, frame: Frame) -> None:
        self._write_event("enqueue", port, frame, None)

    def on_transmission_start(self, port: Egress, frame: Frame) -> None:
        self._write_event("schedule", port, frame, port.due_time)

    def on_transmission_end(self, port: Egress, frame: Frame) -> None:
        self._write_event("depart", port, frame, port.due_time)

    def _write_event(self, kind: str, port: Egress, frame: Frame, departure_time: int | None) -> None:
        wfq = self._wfq
        class_index = wfq.get_class(frame)
        self._traces.write_event(
            *(
                "wfq",
                kind,
                self._port_id,
                frame.sequence,
                frame.flow_id,
                class_index,
                frame.size,
                wfq.params.weights[class_index],
            ),
            round(port.bandwidth or 0),
            *map(_to_nanoseconds, (wfq.virtual_time, frame.tag, departure_time)),
        )
