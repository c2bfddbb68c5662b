"""Combines the replicas of a job's flows after a distributed run."""

from typing import Any

from merlinpy.traffic.accumulator import JobAccumulator
from merlinpy.traffic.flows.source_flow import SourceFlow

_SENDER_FIELDS = (
    *("start_time", "sender_done_time", "closed", "is_aborted"),
    *("written_bytes", "sent_bytes", "sent_packets", "resent_packets"),
)
_RECEIVER_FIELDS = ("last_delivery_time", "delivered_packets", "delivered_bytes", "received_packets", "total_delay")


class FlowTotals(JobAccumulator):
    """A flow's sender and its receiver are each in one process. Its frames may have been in any."""

    def __init__(self, job_key: object, flows: list[SourceFlow]) -> None:
        super().__init__(job_key)
        self._flows = flows

    def export_state(self) -> Any:
        return [
            (flow.has_ended, {name: getattr(flow, name) for name in _list_local_fields(flow)}) for flow in self._flows
        ]

    def merge_state(self, state: Any) -> None:
        for flow, (has_ended, values) in zip(self._flows, state, strict=True):
            flow.has_ended &= has_ended
            for name, value in values.items():
                setattr(flow, name, value)
            is_finished = flow.sender_done_time >= 0 and flow.is_delivered()
            flow.finish_time = max(flow.sender_done_time, flow.last_delivery_time) if is_finished else -1


def _list_local_fields(flow: SourceFlow) -> list[str]:
    return [*(() if flow.source.is_remote else _SENDER_FIELDS), *(() if flow.sink.is_remote else _RECEIVER_FIELDS)]
