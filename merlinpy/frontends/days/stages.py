"""The dependency graph of Days 2.0's computations and collective messages."""

from collections.abc import Callable, Iterable
from functools import partial

from merlinpy.engine.component import BaseComponent
from merlinpy.traffic.flows.source_flow import SourceFlow


class Stage:
    """A flow, which ends when it is acknowledged, or else a delay in picoseconds. It starts after `prerequisites`."""

    __slots__ = ("delay", "dependents", "finish_time", "flow_id", "pending_count")

    def __init__(self, prerequisites: Iterable[Stage], delay: int = 0, flow_id: int | None = None) -> None:
        self.delay, self.flow_id = delay, flow_id
        self.dependents: list[Stage] = []
        self.finish_time: int | None = None
        self.pending_count = 0
        for prerequisite in prerequisites:
            self.add_prerequisite(prerequisite)

    def add_prerequisite(self, stage: Stage) -> None:
        stage.dependents.append(self)
        self.pending_count += 1


class StageRunner:
    """Starts each stage that is reachable from `root` when its prerequisites have ended."""

    def __init__(
        self, root: Stage, flow_stages: Iterable[Stage], flows: dict[int, SourceFlow], clock: BaseComponent
    ) -> None:
        self._flows, self._clock = flows, clock
        for stage in flow_stages:
            assert stage.flow_id is not None
            flow = flows[stage.flow_id]
            flow.dependency_count += 1
            flow.on_stop = partial(self._handle_stop, stage, flow.on_stop)
        clock.after(0, partial(self._finish_stage, root))

    def _handle_stop(self, stage: Stage, report_stop: Callable[[SourceFlow], None] | None, flow: SourceFlow) -> None:
        if report_stop:
            report_stop(flow)
        if not flow.is_aborted:
            self._finish_stage(stage)

    def _finish_stage(self, first_stage: Stage) -> None:
        finished_stages, now = [first_stage], self._clock.now
        for finished_stage in finished_stages:
            finished_stage.finish_time = now
            for stage in finished_stage.dependents:
                stage.pending_count -= 1
                if stage.pending_count:
                    continue
                if stage.flow_id is not None:
                    self._flows[stage.flow_id].dependency_count -= 1
                    self._flows[stage.flow_id].schedule_start()
                elif stage.delay:
                    self._clock.after(stage.delay, partial(self._finish_stage, stage))
                else:
                    finished_stages.append(stage)
