"""Chooses the warm-up and collection times of a bare run, and extends them until each load is in a steady state."""

import io
import math
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from merlinpy.api.script import session
from merlinpy.engine import params, units
from merlinpy.engine.errors import ConfigError, Interrupted, StallError
from merlinpy.traffic.params import LoadTimes, OfferedLoadParams

if TYPE_CHECKING:
    from merlinpy.api.presets.graph_traffic import TrafficOptions
    from merlinpy.api.script.system import System
    from merlinpy.report.results.model import LoadPoint
    from merlinpy.report.run_results import Results

# Minimum packet count per collection window. A count of 10,000 Poisson arrivals has a standard deviation of 1%.
_MIN_PACKET_COUNTS = {"fixed": 1000, "poisson": 10_000}
_MIN_PACKETS_PER_SOURCE = 50
_MIN_HOST_LINK_PACKETS = 900  # minimum capacity of a host link over the window
_MIN_SLOW_LINK_PACKETS = 200  # minimum capacity of the slowest link over the window
_MAX_SAMPLE_PACKETS = 2_000_000  # limit on the packets offered to reach _MIN_SLOW_LINK_PACKETS
# Slow start doubles the congestion window per round trip, so 20 round trips reach any practical window size.
_SLOW_START_ROUND_TRIPS = 20
_COLLECT_ROUND_TRIPS = 5

_GROWTH_FACTOR = 4  # multiplies a load's times from one attempt to the next
_MAX_ATTEMPTS = 6
_CONVERGENCE_TOLERANCE = 0.03  # relative difference in accepted load between two attempts
_MIN_TIMEOUT_WINDOW = 2 * 10**9  # ps; twice TCP's minimum retransmission timeout
_ATTEMPT_PACKET_LIMIT = 20_000_000  # a run that already exceeds this packet count is extended at most once

# Limits on a run whose times were extended automatically.
_MAX_PACKETS = 200_000_000
_MAX_IN_FLIGHT = 10_000_000


class LinkTiming(Protocol):
    """The link properties that determine a run's measurement times. Rates are in bits per second."""

    host_rate: Fraction
    min_rate: Fraction

    def estimate_path_latency(self, packet_bits: int, latency_threshold: int) -> int: ...


class Dynamics(NamedTuple):
    """The sources of transient behaviour other than link latency and bandwidth."""

    convergence_time: int = 0  # the controller's convergence time, in ps
    has_slow_start: bool = False
    has_congestion_control: bool = False
    has_timed_failures: bool = False


class MeasurementPlan:
    """The warm-up, collection and drain times of each load of `job`. Times that `options` sets are never changed."""

    def __init__(self, job: Any, options: TrafficOptions, timing: LinkTiming, dynamics: Dynamics) -> None:
        self._job = job
        self._dynamics = dynamics
        self._is_warmup_automatic = options.warmup_time is None
        self._is_collect_automatic = options.collect_time is None
        parameter_names = ("offered_load", "link_bw", "message_size", "arrivals", *LoadTimes._fields)
        parameter_values = {name: getattr(job, name) for name in parameter_names} | {
            "num_peers": job.size,
            "pattern": job.pattern,
        }
        self._params: OfferedLoadParams = params.parse_params(OfferedLoadParams, parameter_values)
        self._timing = timing
        self._packet_time = float(self._params.message_size * 10**12 / timing.host_rate)
        self._default_times = self._params.list_load_times()
        self._times = self._default_times
        if self._times:
            self._choose_initial_times()

    def _choose_initial_times(self) -> None:
        loads, endpoint_count, dynamics = self._params.offered_load, self._params.num_peers, self._dynamics
        # A non-minimal path or a round trip can take twice the latency of a shortest path.
        warmup_crossing_count = 2 * _SLOW_START_ROUND_TRIPS if dynamics.has_slow_start else 2
        latency_threshold = self._times[0].warmup_time // warmup_crossing_count
        path_latency = self._timing.estimate_path_latency(self._params.message_size, latency_threshold)
        slow_link_time = min(
            float(_MIN_SLOW_LINK_PACKETS * self._params.message_size * 10**12 / self._timing.min_rate),
            _MAX_SAMPLE_PACKETS * self._packet_time / (endpoint_count * max(loads)),
        )
        sample_time = max(_MIN_HOST_LINK_PACKETS * self._packet_time, slow_link_time)
        min_warmup_time = _round_up(
            max(warmup_crossing_count * path_latency, sample_time, dynamics.convergence_time), 10**6
        )
        min_collect_time = max(sample_time, 2 * _COLLECT_ROUND_TRIPS * path_latency if dynamics.has_slow_start else 0)
        # The margin keeps a Poisson count above the minimum.
        min_packet_count = 1.05 * _MIN_PACKET_COUNTS[self._params.arrivals]
        round_count = max(_MIN_PACKETS_PER_SOURCE, math.ceil(min_packet_count / endpoint_count))
        load_times = []
        for load, (warmup_time, collect_time, _) in zip(loads, self._times, strict=True):
            if self._is_warmup_automatic:
                warmup_time = max(warmup_time, min_warmup_time)
            if self._is_collect_automatic:
                # Sources with fixed intervals send in lockstep, so a window of whole intervals counts them exactly.
                packet_gap = units.compute_packet_gap(self._params.message_size, self._params.link_bw, load)
                collect_time = max(
                    collect_time, _round_up(min_collect_time, 10**6), _round_up(round_count * packet_gap, 1000)
                )
            load_times.append((warmup_time, collect_time))
        self._set_times(load_times)
        packet_count = self._count_offered_packets(load_times)
        in_flight_count = endpoint_count * max(loads) * path_latency / self._packet_time
        if (flags := self._format_flags()) and (packet_count > _MAX_PACKETS or in_flight_count > _MAX_IN_FLIGHT):
            raise ConfigError(
                f"links this long or slow need {flags}, which is about {packet_count:,.0f} packets with "
                f"{in_flight_count:,.0f} in flight; the limits are {_MAX_PACKETS:,} and {_MAX_IN_FLIGHT:,}. Lower "
                "--host-link-bw or --load, raise --message-size, or set both times yourself."
            )

    def _set_times(self, times: Sequence[tuple[int, int]]) -> None:
        """Assign a warm-up and collection time to each load, and a drain time in which the slowest link empties."""
        self._times = []
        loads = self._params.offered_load
        for load, default_times, (warmup_time, collect_time) in zip(loads, self._default_times, times, strict=True):
            oversubscription = max(1, load * self._timing.host_rate / self._timing.min_rate)
            drain_time = min(math.ceil((warmup_time + collect_time) * 5 / 2 * oversubscription), units.MAX_TIME // 1000)
            self._times.append(LoadTimes(warmup_time, collect_time, max(default_times.drain_time, drain_time)))
        for field_name, field_values in zip(LoadTimes._fields, zip(*self._times, strict=True), strict=True):
            time_strings = [f"{time_ps}ps" for time_ps in field_values]
            setattr(self._job, field_name, time_strings if len(set(time_strings)) > 1 else time_strings[0])

    def _count_offered_packets(self, times: Sequence[Sequence[int]]) -> float:
        load_time_pairs = zip(self._params.offered_load, times, strict=True)
        return (
            self._params.num_peers
            * sum(load * sum(durations[:2]) for load, durations in load_time_pairs)
            / self._packet_time
        )

    def _format_flags(self) -> str:
        """Return the command-line options that reproduce the times that differ from the defaults."""
        flags = []
        for index, flag in enumerate(("--warmup-time", "--collect-time")):
            times_ps = [load_times[index] for load_times in self._times]
            if times_ps != [load_times[index] for load_times in self._default_times]:
                time_strings = [
                    f"{time_ps // 1000}ns" if time_ps % 10**6 else f"{time_ps // 10**6}us" for time_ps in times_ps
                ]
                flags.append(f"{flag} {','.join(time_strings) if len(set(time_strings)) > 1 else time_strings[0]}")
        return " ".join(flags)

    def list_notes(self) -> list[str]:
        flags = self._format_flags()
        return [f"To measure a steady state with enough packets, the run took {flags}."] if flags else []

    def is_extensible(self) -> bool:
        """Return whether the times may be extended. Timed failures and a stop time would shift relative to them."""
        is_automatic = self._is_warmup_automatic or self._is_collect_automatic
        return is_automatic and not (self._dynamics.has_timed_failures or session.get_current().stop_at)

    def extend_times(self, attempts: Sequence[Results]) -> bool:
        """Extend the times of loads whose last measurement in `attempts` was too short. Return whether to run again."""
        results = attempts[-1]
        collect_times = [load.end_ps - load.start_ps for load in results.loads]
        is_overridden = collect_times != [load_times.collect_time for load_times in self._times]
        if is_overridden or results.loads[0].start_ps != self._times[0].warmup_time or len(attempts) == _MAX_ATTEMPTS:
            return False
        load_times = []
        for index, (warmup_time, collect_time, _) in enumerate(self._times):
            load_history = [attempt.loads[index] for attempt in attempts]
            is_transient = self._is_warmup_automatic and not self._has_converged(load_history)
            if is_transient:
                warmup_time *= _GROWTH_FACTOR
            # The throughput of a saturated network does not depend on the arrival process.
            arrival_process = "fixed" if load_history[-1].saturated else self._params.arrivals
            is_small_sample = load_history[-1].packets < _MIN_PACKET_COUNTS[arrival_process]
            if self._is_collect_automatic and (is_transient or is_small_sample):
                collect_time *= _GROWTH_FACTOR
            load_times.append((warmup_time, collect_time))
        growth_factor = self._count_offered_packets(load_times) / self._count_offered_packets(self._times)
        packet_limit = min(max(_ATTEMPT_PACKET_LIMIT, (_GROWTH_FACTOR + 1) * attempts[0].packets.sent), _MAX_PACKETS)
        if (
            growth_factor == 1
            or growth_factor * results.packets.sent > packet_limit
            or sum(map(sum, load_times)) > units.MAX_TIME // 10
        ):
            return False
        self._set_times(load_times)
        return True

    def _has_converged(self, history: list[LoadPoint]) -> bool:
        """Return whether the last attempt in `history` is steady. Congestion control can plateau temporarily."""
        last_load = history[-1]
        if not (last_load.steady and last_load.saturated and self._dynamics.has_congestion_control):
            return bool(last_load.steady)
        # A TCP sender that waits for its retransmission timeout can be silent throughout two short attempts.
        is_short = self._dynamics.has_slow_start and last_load.end_ps - last_load.start_ps < _MIN_TIMEOUT_WINDOW
        if is_short and any(source.packets == 0 for source in last_load.slowest_sources):
            return False
        return any(
            previous_load.saturated
            and math.isclose(previous_load.accepted, last_load.accepted, rel_tol=_CONVERGENCE_TOLERANCE)
            for previous_load in history[-2:-1]
        )


class Preset(NamedTuple):
    """A preconfigured system, with a MeasurementPlan if its job is an OfferedLoadJob."""

    system: System
    plan: MeasurementPlan | None
    notes: Sequence[str] = ()

    def run(self) -> Results:
        """Run the system, repeatedly if its times must be extended. Only the last attempt's output is printed."""
        current_session = session.get_current()
        plan = self.plan if self.plan and self.plan.is_extensible() else None
        current_session.may_run_again = plan is not None
        attempts: list[Results] = []
        try:
            while not attempts or (plan and plan.extend_times(attempts)):
                output_buffer = io.StringIO()
                with redirect_stdout(output_buffer if plan else sys.stdout):
                    attempts.append(self.system.run())
        except (StallError, Interrupted) as error:
            attempts += filter(None, [error.results])
            raise
        finally:
            sys.stdout.write(output_buffer.getvalue())
            if attempts:
                self._annotate_results(attempts)
        return attempts[-1]

    def _annotate_results(self, attempts: list[Results]) -> None:
        results = attempts[-1]
        results.notes[:0] = [*(self.plan.list_notes() if self.plan else ()), *self.notes]
        results.run.build_seconds = sum(attempt.run.build_seconds for attempt in attempts)
        results.run.run_seconds = sum(attempt.run.run_seconds for attempt in attempts)


def _round_up(time: float, resolution: int) -> int:
    return math.ceil(time / resolution) * resolution
