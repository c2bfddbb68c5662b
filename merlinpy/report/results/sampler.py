"""Samples a fabric's counters and queues between windows, so that the measurement adds no cost per packet."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from itertools import chain, repeat
from operator import sub

from merlinpy.engine.component import _DelayedCall
from merlinpy.engine.context import RunContext
from merlinpy.engine.event_queue import Timer
from merlinpy.engine.request import NEVER
from merlinpy.network.fabric import (
    HALF_FULL,
    NEARLY_FULL,
    NO_LINK,
    Backlogs,
    Cause,
    Fabric,
    Limit,
    LinkCounters,
    LinkRole,
)
from merlinpy.network.fabrics import get_fabrics
from merlinpy.traffic.offered_load import OfferedLoad

_WINDOW_SAMPLE_EIGHTHS = (4, 5, 6, 7, 8)  # sample times, in eighths of a collection window
_PERSISTENT_DROP_SAMPLES = 3  # minimum number of a window's samples with new drops for the drops to be persistent
_MIN_STEP = 50_000  # minimum sampling interval in a run without collection windows, in ps
_STEP_FRACTION = 0.2  # sampling interval as a fraction of the active time, so the sample count grows logarithmically
_SPARSE_STEP_FRACTION = 0.5  # the same while a large network has fewer packets than links, so that samples cost most
_LARGE_LINK_COUNT = 2000
_EXPECTED_STEP_COUNT = 32  # on a large network, the minimum interval is the expected active time divided by this
_IDLE_STEP_FRACTION = 0.1  # sampling interval as a fraction of the elapsed time, once `_MAX_TRACKED_GAPS` is exceeded
_MAX_TRACKED_GAPS = 256  # maximum number of idle gaps after which sampling resumes with a short interval
_MAX_TRACKED_LINK_READS = 100_000  # limit on idle gaps times links, which reduces the tracked gaps on large networks
_BURST_RATE_FACTOR = 10  # minimum ratio of the rate between two idle samples to the earlier rate for a burst
# Step of a low-discrepancy sequence that spreads samples over the phases of periodic traffic.
_GOLDEN_RATIO_FRACTION = 0.618034


class MeasurementInterval:
    """The counters of a fabric from `start` to `end` (ps), and the causes of its backlog at the sample times."""

    def __init__(self, start: int, end: int) -> None:
        self.start = start
        self.end = end
        self.active_time = 0  # time during which the network was not empty, in ps
        self.busy_times: Sequence[int] = []  # transmission time by link index, in ps
        self.failure_drop_count = 0
        self.drop_counts: Counter[int] = Counter()  # congestion drops by link index
        self.earlier_drop_counts: Counter[int] = Counter()  # congestion drops before `start`, by link index
        self.mark_counts: Counter[int] = Counter()
        self.dropping_sample_counts: Counter[int] = Counter()  # by link: samples that show new drops
        self.sample_weight = 0.0  # total weight of all samples, with or without a backlog
        # By job id; None means all jobs.
        self.cause_weights: defaultdict[int | None, dict[Cause, float]] = defaultdict(dict)

    def get_utilization(self, link: int) -> float:
        """Return the fraction of the active time that `link` spent transmitting."""
        return self.get_busy_time(link) / max(self.active_time, 1)

    def list_utilizations(self, links: Sequence[int]) -> list[float]:
        """Return the utilization of each of `links`, rounded. Equal values share one object."""
        busy_times = [*self.busy_times, *[0] * (max(links, default=0) + 1 - len(self.busy_times))]
        compute_utilization = cache(lambda busy_time: round(busy_time / max(self.active_time, 1), 5))
        return list(map(compute_utilization, map(busy_times.__getitem__, links)))

    def get_busy_time(self, link: int) -> int:
        return self.busy_times[link] if 0 <= link < len(self.busy_times) else 0

    def find_dropping_links(self, job_id: int | None) -> list[int]:
        """Return the links that dropped packets throughout a collection window and delayed the job `job_id`."""
        job_links = {cause.link for cause in self.cause_weights[job_id]}
        return [
            link
            for link, sample_count in self.dropping_sample_counts.items()
            if sample_count >= _PERSISTENT_DROP_SAMPLES and link in job_links
        ]

    def add_sample(
        self, backlogs: Backlogs, job_ids: Iterable[int], weight: float, delayed_job_ids: Collection[int] = ()
    ) -> None:
        """Divide `weight` among the causes of each job's backlog.

        A backlog without a job id counts for every job. A job in `delayed_job_ids` that has no backlog is assigned
        the combined backlog of all jobs.
        """
        self.sample_weight += weight
        unattributed_counts = backlogs.get(None, Counter())
        backlogs_by_job: Backlogs = {
            job_id: backlogs.get(job_id, Counter()) + unattributed_counts for job_id in job_ids
        }
        backlogs_by_job[None] = sum(backlogs.values(), Counter[Cause]())
        backlogs_by_job |= {job_id: backlogs_by_job[None] for job_id in delayed_job_ids if not backlogs_by_job[job_id]}
        for job_id, packet_counts in backlogs_by_job.items():
            cause_weights, total_count = self.cause_weights[job_id], packet_counts.total()
            for cause, packet_count in packet_counts.items():
                cause_weights[cause] = cause_weights.get(cause, 0) + weight * packet_count / total_count

    def set_counters(self, first: LinkCounters, last: LinkCounters) -> None:
        self.busy_times = array("q", _subtract_busy_times(last, first))  # a fifth of a list's memory
        self.failure_drop_count = last.failure_drop_count - first.failure_drop_count
        self.drop_counts = Counter(last.drop_counts) - Counter(first.drop_counts)
        self.earlier_drop_counts = Counter(first.drop_counts)
        self.mark_counts = Counter(last.mark_counts) - Counter(first.mark_counts)


class FabricSampler:
    """Samples each collection window, or in a run without windows the time in which the network is not empty."""

    def __init__(self, context: RunContext, fabric: Fabric) -> None:
        self.fabric = fabric
        self.endpoints = fabric.list_endpoints()
        self.run_interval = MeasurementInterval(0, 0)
        self.last_active_time = 0  # time of the last sample at which the network was not empty, in ps
        self._global_queue = context.scheduler.global_queue
        self._job_ids = sorted({endpoint.job_id for endpoint in self.endpoints})
        sources = (component for component in context.prototypes if isinstance(component, OfferedLoad))
        schedules = {id(source.measurements): source.measurements for source in sources}
        window_bounds = {(int(load.start), int(load.end)) for schedule in schedules.values() for load in schedule}
        self.windows = [MeasurementInterval(*bounds) for bounds in sorted(window_bounds)]
        # Counters at each window's start and last sample.
        self._open_windows: dict[MeasurementInterval, list[LinkCounters]] = {}
        self._counters = LinkCounters([])  # link counters at the last sample of `run_interval`
        self._step_start = 0
        self._min_step = _MIN_STEP
        if context.expected_active_time and len(fabric.roles) > _LARGE_LINK_COUNT:
            active_time = min(context.expected_active_time, context.graph.stop_at or NEVER)
            self._min_step = max(_MIN_STEP, active_time // _EXPECTED_STEP_COUNT)
        self._step_fraction = _STEP_FRACTION
        self._was_active = False
        self._gap_count = 0
        for window in self.windows:
            self._schedule_call(window.start, self._open_window, window)
            for eighth_count in _WINDOW_SAMPLE_EIGHTHS:
                sample_time = window.start + -(-(window.end - window.start) * eighth_count // 8)
                self._schedule_call(sample_time, self._sample_window, window, sample_time)
        if not self.windows:
            self._schedule_call(self._min_step, self._sample_run)

    def list_measured_windows(self) -> list[MeasurementInterval]:
        """Return the windows that the run reached."""
        return [window for window in self.windows if window.active_time]

    def finish(self, now: int) -> None:
        """Close the intervals when the run has ended at `now`, possibly inside a window."""
        for window in list(self._open_windows):
            window.end = max(now, window.start)
            self._sample_window(window, window.end)
        counters, interval = self.fabric.read_counters(now), self.run_interval
        interval.end = now
        interval.set_counters(LinkCounters([]), counters)
        self._add_unsampled_traffic(_subtract_busy_times(counters, self._counters), now - self._step_start)
        if interval.sample_weight:
            interval.active_time = min(max(interval.active_time, *interval.busy_times, 0), now)
        else:
            interval.active_time = self.fabric.get_measured_time(now)

    def _schedule_call(self, time: int, function: Callable[..., None], *args: object) -> None:
        Timer(self._global_queue, _DelayedCall(function, args)).set(time)

    def _open_window(self, window: MeasurementInterval) -> None:
        self._open_windows[window] = [self.fabric.read_counters(window.start)] * 2

    def _sample_window(self, window: MeasurementInterval, now: int) -> None:
        if window not in self._open_windows:
            return
        first_counters, previous_counters = self._open_windows[window]
        counters = self._open_windows[window][1] = self.fabric.read_counters(now)
        window.set_counters(first_counters, counters)
        window.active_time = now - window.start
        backlogs = self.fabric.find_backlogs(now, window.get_utilization)
        # Under steady load, an uplink that has a backlog and is sometimes idle is not the limit.
        _remove_causes(
            backlogs, lambda cause: cause.limit is Limit.INJECTION and window.get_utilization(cause.link) < NEARLY_FULL
        )
        window.dropping_sample_counts.update(self._add_drops(backlogs, previous_counters, counters))
        if not any(backlogs.values()) and self.fabric.has_throttled_flow():
            backlogs = self._infer_causes(window.busy_times, window.active_time)
        window.add_sample(backlogs, self._job_ids, 1)
        if now >= window.end:
            del self._open_windows[window]

    def _sample_run(self) -> None:
        """Sample the interval since the previous sample, and schedule the next sample after any idle time."""
        fabric, interval, now = self.fabric, self.run_interval, int(self._global_queue.now)
        counters, in_flight_count = fabric.read_counters(now), fabric.count_in_flight()
        busy_times, duration = _subtract_busy_times(counters, self._counters), now - self._step_start
        is_active = in_flight_count > 0 or fabric.has_throttled_flow()
        if is_active and duration <= 2 * self._get_active_step():
            backlogs = self._find_limiting_backlogs(now, busy_times, counters, in_flight_count)
            interval.add_sample(backlogs, self._job_ids, duration, self._list_delayed_jobs(backlogs, counters))
            interval.active_time += duration
        else:
            self._add_unsampled_traffic(busy_times, duration)
        if is_active:
            self._step_start = self.last_active_time = now
        else:
            self._step_start = max(now, fabric.get_next_event_time())
        self._counters, self._was_active = counters, is_active
        is_sparse = len(busy_times) > max(in_flight_count, _LARGE_LINK_COUNT)
        self._step_fraction = _SPARSE_STEP_FRACTION if is_sparse else _STEP_FRACTION
        if self._step_start < NEVER:
            self._schedule_call(self._step_start + self._select_step(now), self._sample_run)

    def _list_delayed_jobs(self, backlogs: Backlogs, counters: LinkCounters) -> Collection[int]:
        """Return the ids of jobs with packets in long queues, if only some of the sending jobs have a backlog."""
        if len(self._job_ids) == 1 or not any(backlogs.values()):
            return ()
        sending_job_ids = {job_id for job_id, uplink, _ in self.endpoints if counters.busy_times[uplink]}
        return () if all(map(backlogs.get, sending_job_ids)) else self.fabric.list_delayed_jobs()

    def _get_active_step(self) -> float:
        return max(self._min_step, self._step_fraction * self.run_interval.active_time)

    def _select_step(self, now: int) -> int:
        """Return the time from `_step_start` to the next sample."""
        step_duration = self._get_active_step()
        if self._was_active:
            return round(step_duration)
        self._gap_count += 1
        max_gap_count = min(_MAX_TRACKED_GAPS, 8 + _MAX_TRACKED_LINK_READS // max(len(self.fabric.roles), 1))
        if self._gap_count > max_gap_count:
            # The gap that is being skipped counts towards the step, so the traffic after a long gap is sampled early.
            step_duration = max(step_duration, _IDLE_STEP_FRACTION * now - (self._step_start - now))
        return round(step_duration * (0.5 + self._gap_count * _GOLDEN_RATIO_FRACTION % 1))

    def _add_unsampled_traffic(self, busy_times: list[int], duration: int) -> None:
        """Account for a step that includes idle time. The maximum of `busy_times` is added to the active time."""
        interval, busy_time = self.run_interval, max(busy_times, default=0)
        if not self._was_active and busy_time > interval.active_time > 0:
            # The earlier samples represent this traffic unless its rate is much higher than the earlier rate.
            expected_time = max(self._counters.busy_times) * duration / self._step_start
            if busy_time > _BURST_RATE_FACTOR * expected_time:
                interval.add_sample(self._infer_causes(busy_times, busy_time), self._job_ids, busy_time)
        interval.active_time += busy_time

    def _find_limiting_backlogs(
        self, now: int, busy_times: list[int], counters: LinkCounters, in_flight_count: int
    ) -> Backlogs:
        duration = now - self._step_start
        backlogs = self.fabric.find_backlogs(now, lambda link: busy_times[link] / duration)
        if 2 * sum(packet_counts.total() for packet_counts in backlogs.values()) < in_flight_count:
            # By Little's law, packets spend most of their time propagating, so queues at idle links matter little.
            _remove_causes(backlogs, lambda cause: _is_transient(cause, busy_times[cause.link] / duration))
        self._add_drops(backlogs, self._counters, counters)
        return backlogs if any(backlogs.values()) else self._infer_causes(busy_times, duration)

    def _add_drops(self, backlogs: Backlogs, previous_counters: LinkCounters, counters: LinkCounters) -> list[int]:
        """Count the packets dropped since `previous_counters` as backlog, and return the links that dropped them."""
        drop_counts = Counter(counters.drop_counts) - Counter(previous_counters.drop_counts)
        for link, drop_count in drop_counts.items():
            cause = Cause(Limit.LINK, link)
            queued_counts = [packet_counts for packet_counts in backlogs.values() if cause in packet_counts]
            for packet_counts in queued_counts or [backlogs.setdefault(None, Counter())]:
                packet_counts[cause] += drop_count
        return list(drop_counts)

    def _infer_causes(self, busy_times: Sequence[int], duration: int) -> Backlogs:
        """Infer causes without a backlog: saturated uplinks, else other saturated links, else the transport."""
        causes: Counter[Cause] = Counter()
        if max(busy_times, default=0) >= (threshold := NEARLY_FULL * duration):
            full_links = [link for link, busy_time in enumerate(busy_times) if busy_time >= threshold]
            uplinks = [link for link in full_links if self.fabric.roles[link] is LinkRole.UPLINK]
            causes.update(Cause(Limit.INJECTION if uplinks else Limit.LINK, link) for link in uplinks or full_links)
        elif self.fabric.has_throttled_flow():
            causes[Cause(Limit.TRANSPORT, NO_LINK)] = 1
        return {None: causes}


def get_samplers(context: RunContext) -> list[FabricSampler]:
    """Return the sampler of each fabric. The root process makes its first call before the run."""
    fabrics = get_fabrics(context)
    return context.get_shared(FabricSampler, lambda: [FabricSampler(context, fabric) for fabric in fabrics])


def _subtract_busy_times(end_counters: LinkCounters, start_counters: LinkCounters) -> list[int]:
    """A platform adds links on first use, so `start_counters` may have fewer."""
    return list(map(sub, end_counters.busy_times, chain(start_counters.busy_times, repeat(0)), strict=False))


def _is_transient(cause: Cause, utilization: float) -> bool:
    return cause.limit is Limit.CROSSBAR or (cause.limit in (Limit.LINK, Limit.INJECTION) and utilization < HALF_FULL)


def _remove_causes(backlogs: Backlogs, should_remove: Callable[[Cause], bool]) -> None:
    for packet_counts in backlogs.values():
        for cause in list(filter(should_remove, packet_counts)):
            del packet_counts[cause]
