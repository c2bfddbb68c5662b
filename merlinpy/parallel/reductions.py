"""Reduces each job's accumulators across processes, so that every process has the totals when the run ends."""

from typing import TYPE_CHECKING

from merlinpy.traffic.accumulator import JobAccumulator

if TYPE_CHECKING:
    from merlinpy.engine.context import RunContext


def reduce_accumulators(context: RunContext) -> None:
    accumulators = {accumulator.job_key: accumulator for accumulator in context.list_shared(JobAccumulator)}
    local_states = {job_key: accumulator.export_state() for job_key, accumulator in accumulators.items()}
    for peer_states in context.allgather_values(local_states):
        for job_key in peer_states.keys() & accumulators.keys() if peer_states is not local_states else ():
            accumulators[job_key].merge_state(peer_states[job_key])
