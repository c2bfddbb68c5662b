"""Determines what limits each offered load, or a run without loads."""

from collections.abc import Iterable
from typing import NamedTuple

from merlinpy.engine.context import RunContext
from merlinpy.engine.stall import Stall, StallKind
from merlinpy.engine.units import format_time
from merlinpy.network.fabric import FULL, HALF_FULL, NEARLY_FULL, NO_LINK, Cause, Limit, LinkRole
from merlinpy.report.results.bottlenecks import BottleneckDescriber, make_latency_advice
from merlinpy.report.results.model import Advice, Diagnosis, Flow, LoadPoint
from merlinpy.report.results.sampler import FabricSampler, MeasurementInterval
from merlinpy.traffic.critical_path import CriticalPath, HostCost
from merlinpy.traffic.endpoint import Endpoint

_SECONDARY_FRACTION = 0.25  # minimum fraction of the backlog or critical path for a second cause to be reported
_SUBJECTS = {
    Limit.INJECTION: "the endpoints' own links",
    Limit.LINK: "full links",
    Limit.CREDITS: "lack of credits",
    Limit.CROSSBAR: "the crossbars",
    Limit.RECEIVER: "slow receivers",
    Limit.TRANSPORT: "the transport",
}
_STALL_TEXTS = {
    StallKind.STALL: "The run stalled: components wait for packets or events that will never arrive.",
    StallKind.DEADLOCK: "The run stalled: queues have a cyclic buffer dependency.",
    StallKind.STARVATION: "The run stalled: a job's packets are never delivered, while the network forwards packets.",
}


class JobPath(NamedTuple):
    job_id: int
    path: CriticalPath


def find_last_critical_path(context: RunContext) -> JobPath | None:
    """Return the critical path that ends last among all jobs. This is a collective operation."""
    paths = [
        (path.end_time, -endpoint._context.component_id, JobPath(endpoint.nic.job().job_id, path))
        for endpoint in context.list_components(Endpoint)
        if (path := endpoint.get_critical_path()) is not None
    ]
    last_paths = context.allgather_values(max(paths, default=None))
    return max(filter(None, last_paths), default=(0, 0, None))[2]


def diagnose_stall(stall: Stall, loads: list[LoadPoint]) -> list[Diagnosis]:
    text, causes = _STALL_TEXTS[stall.kind], {stall.kind.value: 1.0}
    if not loads:
        return [Diagnosis(Limit.STALL.value, text, causes=causes)]
    return [Diagnosis(Limit.STALL.value, text, job=load.job, offered=load.offered, causes=causes) for load in loads]


def diagnose_load(samplers: list[FabricSampler], load: LoadPoint) -> Diagnosis:
    """Diagnose `load`, and set `load.saturated` if a port persistently drops the job's packets."""
    sampler = max(samplers, key=lambda sampler: any(endpoint.job_id == load.job for endpoint in sampler.endpoints))
    windows = {(window.start, window.end): window for window in sampler.list_measured_windows()}
    interval = windows.get((load.start_ps, load.end_ps), sampler.run_interval)
    diagnosis = _Diagnoser(sampler, interval, load.job).diagnose_load(load)
    diagnosis.job, diagnosis.offered = load.job, load.offered
    return diagnosis


def diagnose_run(
    samplers: list[FabricSampler], job_path: JobPath | None, flows: list[Flow], last_start_time: int
) -> Diagnosis:
    """Diagnose a run without loads. `last_start_time` is the latest scheduled start time of any traffic, in ps."""
    sampler = max(samplers, key=lambda sampler: sampler.last_active_time)
    interval = sampler.run_interval
    if interval.failure_drop_count > interval.drop_counts.total() and any(flow.finish_s is None for flow in flows):
        return _describe_failure(interval)
    if job_path is None or 2 * job_path.path.end_time < sampler.last_active_time:
        # An open-loop job ends the run.
        return _Diagnoser(sampler, interval, None).diagnose_schedule(last_start_time)
    return _Diagnoser(sampler, interval, job_path.job_id).diagnose_critical_path(job_path.path)


class _Diagnoser:
    """Selects the limit of one interval, for the traffic of the job `job_id`, or of all jobs if that is None."""

    def __init__(self, sampler: FabricSampler, interval: MeasurementInterval, job_id: int | None) -> None:
        self._fabric = sampler.fabric
        self._interval = interval
        self._job_id = job_id
        self._cause_weights = interval.cause_weights[job_id]
        self._describer = BottleneckDescriber(sampler.fabric, interval, self._cause_weights)
        endpoints = [endpoint for endpoint in sampler.endpoints if endpoint.job_id == job_id] or sampler.endpoints
        self._has_other_jobs = any(
            endpoint.job_id != job_id and interval.get_busy_time(endpoint.uplink) for endpoint in sampler.endpoints
        )
        self._uplinks = [endpoint.uplink for endpoint in endpoints if endpoint.uplink != NO_LINK]
        self._downlinks = [endpoint.downlink for endpoint in endpoints if endpoint.downlink != NO_LINK]

    def diagnose_load(self, load: LoadPoint) -> Diagnosis:
        uplink_utilization, delivered_fraction = self._get_mean_uplink_utilization(), self._get_delivered_fraction()
        if dropping_links := self._interval.find_dropping_links(self._job_id):
            load.saturated = True
            link = max(dropping_links, key=self._interval.drop_counts.__getitem__)
            diagnosis = self._add_causes(self._describer.describe_cause(Cause(Limit.LINK, link)))
        elif not load.saturated and uplink_utilization >= FULL:
            diagnosis = self._describe_injection()
        elif not load.saturated:
            diagnosis = self._describe_no_limit("it delivers what is offered")
        else:
            # The accepted fraction is the product of the fraction that the uplinks admit and the fraction that the
            # network delivers. The smaller factor identifies the limit.
            throughput = uplink_utilization * delivered_fraction
            is_uplink_limit = uplink_utilization >= NEARLY_FULL and load.accepted / load.offered < throughput**2
            if throughput >= FULL or is_uplink_limit:
                diagnosis = self._describe_injection()
            else:
                diagnosis = self._describe_backlog() if self._has_backlog() else self._describe_deficit()
            is_underutilized = diagnosis.limit == Limit.LINK and (diagnosis.utilization or 0) < NEARLY_FULL
            if is_underutilized and delivered_fraction < FULL:
                diagnosis.text += " The network is still filling, so a longer warmup_time may show another limit."
        return self._add_failure_drops(diagnosis)

    def diagnose_schedule(self, last_start_time: int) -> Diagnosis:
        """Diagnose traffic that has no critical path."""
        diagnosis = self._diagnose_network()
        if diagnosis is None:
            return self._describe_no_limit(
                "for most of the run no queue builds up, so latency and the endpoints' pace set its time"
            )
        is_transient = diagnosis.limit in (Limit.LINK, Limit.INJECTION) and (diagnosis.utilization or 0) < HALF_FULL
        if is_transient and 2 * last_start_time > self._interval.end:
            return self._describe_no_limit("its queues are transient, so the traffic's start times set its time")
        return diagnosis

    def diagnose_critical_path(self, path: CriticalPath) -> Diagnosis:
        end_time = max(path.end_time, 1)
        cost_fractions = {cost: time / end_time for cost, time in path.host_times.items()}
        network_fraction = path.network_time / end_time
        if cost_fractions and network_fraction < 0.5:
            return self._add_failure_drops(_describe_host_costs(cost_fractions, network_fraction, path.end_time))
        diagnosis = self._diagnose_network() or self._describe_serialization()
        if diagnosis is None:
            diagnosis = self._describe_no_limit("for most of the run no queue builds up, so latency sets its time")
            diagnosis.advice = make_latency_advice() if self._interval.sample_weight else []
        if cost_fractions and 1 - network_fraction >= _SECONDARY_FRACTION:
            largest_cost = max(cost_fractions, key=cost_fractions.__getitem__)
            diagnosis.text += f" The hosts take {1 - network_fraction:.0%} of the time, most for {largest_cost.value}."
        return diagnosis

    def _diagnose_network(self) -> Diagnosis | None:
        """Return the network limit that holds for most of the active time of a run without loads, or None."""
        if self._has_backlog():
            return self._add_failure_drops(self._describe_backlog())
        if self._interval.failure_drop_count:
            return _describe_failure(self._interval)
        if self._interval.drop_counts:
            ((link, _),) = self._interval.drop_counts.most_common(1)
            return self._describer.describe_cause(Cause(Limit.LINK, link))
        return None

    def _describe_serialization(self) -> Diagnosis | None:
        """Diagnose the job's busiest link if its utilization is at least `HALF_FULL`; otherwise return None."""
        links = self._uplinks + self._downlinks if self._has_other_jobs else self._list_job_links()
        if not links or self._interval.get_utilization(link := self._describer.find_busiest_link(links)) < HALF_FULL:
            return None
        return self._describe_link(link)

    def _describe_link(self, link: int) -> Diagnosis:
        is_uplink = self._fabric.roles[link] is LinkRole.UPLINK
        return self._describer.describe_cause(Cause(Limit.INJECTION if is_uplink else Limit.LINK, link))

    def _has_backlog(self) -> bool:
        return sum(self._cause_weights.values()) > self._interval.sample_weight / 2

    def _get_limit_fractions(self) -> dict[Limit, float]:
        """Return the fraction of the backlog that is due to each limit, in descending order."""
        total_weight = sum(self._cause_weights.values())
        limit_fractions: dict[Limit, float] = {}
        for cause, weight in self._cause_weights.items():
            limit_fractions[cause.limit] = limit_fractions.get(cause.limit, 0) + weight / total_weight
        return dict(sorted(limit_fractions.items(), key=lambda item: -item[1]))

    def _add_causes(self, diagnosis: Diagnosis) -> Diagnosis:
        diagnosis.causes = {limit.value: round(fraction, 3) for limit, fraction in self._get_limit_fractions().items()}
        return diagnosis

    def _describe_backlog(self) -> Diagnosis:
        limit_fractions = self._get_limit_fractions()
        limit, *other_limits = limit_fractions
        if limit is Limit.TRANSPORT and self._interval.failure_drop_count > self._interval.drop_counts.total():
            return _describe_failure(self._interval)
        causes = [cause for cause in self._cause_weights if cause.limit is limit]
        if limit is Limit.LINK:  # bursts also cause queues at links that have spare capacity
            causes = [cause for cause in causes if self._interval.get_utilization(cause.link) >= NEARLY_FULL] or causes
        diagnosis = self._describer.describe_cause(max(causes, key=self._cause_weights.__getitem__))
        if other_limits and (fraction := limit_fractions[other_limits[0]]) >= _SECONDARY_FRACTION:
            diagnosis.text += f" {fraction:.0%} of the backlog is due to {_SUBJECTS[other_limits[0]]} instead."
        return self._add_causes(diagnosis)

    def _describe_deficit(self) -> Diagnosis:
        """Explain a saturated load that has no backlog."""
        if self._interval.failure_drop_count:
            return _describe_failure(self._interval)
        link = self._describer.find_busiest_link(self._list_job_links())
        if self._interval.get_utilization(link) >= FULL:
            return self._describe_link(link)
        if self._get_delivered_fraction() < FULL:
            return self._describe_no_limit("packets are missing only because it is still filling, so raise warmup_time")
        return Diagnosis(
            Limit.INJECTION.value,
            "Injection limits the run: the network has no backlog, and the endpoints' links are only "
            f"{self._get_mean_uplink_utilization():.0%} busy, so the endpoints or their interfaces withhold packets.",
        )

    def _describe_injection(self) -> Diagnosis:
        return self._describe_link(self._describer.find_busiest_link(self._uplinks))

    def _add_failure_drops(self, diagnosis: Diagnosis) -> Diagnosis:
        if (drop_count := self._interval.failure_drop_count) and diagnosis.limit != Limit.FAILURE:
            subject = "But failed links" if diagnosis.limit == Limit.NONE else "Failed links also"
            diagnosis.text += f" {subject} dropped {drop_count:,} packets."
        return diagnosis

    def _describe_no_limit(self, reason: str) -> Diagnosis:
        links = self._list_job_links()
        if not any(map(self._interval.get_busy_time, links)):
            return Diagnosis(Limit.NONE.value, "Nothing limits the run: no packet crossed a link.")
        link = self._describer.find_busiest_link(links)
        utilization = self._interval.get_utilization(link)
        text = (
            f"Nothing in the network limits the run: {reason}. The busiest link, "
            f"{self._fabric.describe_link(link).label}, is {utilization:.0%} busy"
            f"{', so it has no spare capacity' if utilization >= FULL else ''}."
        )
        return self._describer.make_diagnosis(Limit.NONE, text, link)

    def _list_job_links(self) -> list[int]:
        internal_links = [link for link, role in enumerate(self._fabric.roles) if role is LinkRole.INTERNAL]
        return internal_links + self._uplinks + self._downlinks

    def _get_mean_uplink_utilization(self) -> float:
        """Return the mean uplink utilization of the endpoints that have sent packets."""
        utilizations = list(filter(None, map(self._interval.get_utilization, self._uplinks)))
        return sum(utilizations) / max(len(utilizations), 1)

    def _get_delivered_fraction(self) -> float:
        """Return the fraction of the transmitted bits that the endpoints have received."""
        sent_rate = self._get_total_rate(self._uplinks)
        return min(self._get_total_rate(self._downlinks) / sent_rate, 1) if sent_rate else 1

    def _get_total_rate(self, links: Iterable[int]) -> float:
        return sum(self._interval.get_utilization(link) * self._fabric.get_bandwidth(link) for link in links)


def _describe_failure(interval: MeasurementInterval) -> Diagnosis:
    text = f"Failed links limit the run: {interval.failure_drop_count:,} packets were dropped."
    return Diagnosis(Limit.FAILURE.value, f"{text} Add a controller that reroutes around them.")


def _describe_host_costs(fractions: dict[HostCost, float], network_fraction: float, end_time: int) -> Diagnosis:
    """Diagnose a job that host costs dominate. `fractions` holds each cost's fraction of the critical path time."""
    costs = sorted(fractions, key=fractions.__getitem__, reverse=True)
    largest_cost = costs[0]
    other_costs_text = "".join(f", {cost.value} {fractions[cost]:.0%}" for cost in costs[1:] if fractions[cost] >= 0.05)
    limit = Limit.COMPUTE if largest_cost is HostCost.COMPUTE else Limit.HOST
    text = (
        f"{'Computation limits' if limit is Limit.COMPUTE else 'Host costs limit'} the run: of the "
        f"{format_time(end_time)} on its critical path, {largest_cost.value} takes {fractions[largest_cost]:.0%}"
        f"{other_costs_text}, and the network {network_fraction:.0%}, which is the most that a faster "
        "network can save. "
        f"{largest_cost.advice}"
    )
    causes = {cost.name.lower(): round(fractions[cost], 3) for cost in costs} | {"network": round(network_fraction, 3)}
    return Diagnosis(limit.value, text, causes=causes, advice=[Advice(largest_cost.name.lower(), 0.5)])
