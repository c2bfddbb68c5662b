"""An endpoint that injects packets at a constant mean rate and measures their latency."""

from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine import units
from merlinpy.engine.component import is_builtin
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.request import NEVER, Request
from merlinpy.engine.rng import Mersenne
from merlinpy.traffic.arrival_process import ArrivalProcess
from merlinpy.traffic.injector import Injector, create_injector
from merlinpy.traffic.measurement import LoadSchedule, Measurement
from merlinpy.traffic.params import OfferedLoadParams
from merlinpy.traffic.pattern_loader import load_pattern
from merlinpy.traffic.patterns import Pattern
from merlinpy.traffic.seeds import derive_seed
from merlinpy.traffic.source import Source

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


@mypyc_attr(allow_interpreted_subclasses=True)
class OfferedLoad(Source):
    """Generates packets at fixed or exponential intervals. Latency includes the queueing delay at the source."""

    Params: ClassVar[Any] = OfferedLoadParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        params = self.params
        job = self.nic.job()
        self.schedule: Final = context.run_context.get_shared(
            (LoadSchedule, job), lambda: LoadSchedule(job.key, params)
        )
        self.measurements: Final[list[Measurement]] = self.schedule.measurements
        self._measurement = self.measurements[0]
        self._packet_bits: Final[i64] = params.message_size
        self._pattern: Final[Pattern] = load_pattern(self, "pattern_gen", params.pattern, params.get_pattern_params())
        self.relative_rate = 1.0  # fraction of the offered load that this endpoint sends
        self._arrivals: Final = ArrivalProcess(self._pattern, params.arrivals == "poisson")
        self._injector: Injector | None = None
        self._stage: i64 = 0
        self._measurement.has_started = True
        context.register_primary()
        context.run_context.expected_end = max(context.run_context.expected_end, int(self.measurements[-1].end))

    def _validate_configuration(self) -> None:
        super()._validate_configuration()
        self._pattern.endpoint_id = self.endpoint_id
        self._pattern.start()
        self.relative_rate = float(self._pattern.rate())
        if self.params.scale_to_link:
            self.relative_rate *= self.nic.bandwidth() / float(self.params.link_bw)
        if not 0 <= self.relative_rate <= min([float(measurement.gap) for measurement in self.measurements]):
            raise ConfigError(
                f"the pattern's rate of {self.relative_rate} is negative, or gives under 1 ps between packets."
            )
        if self.relative_rate == 0:
            return
        self.schedule.relative_rates[self.endpoint_id] = self.relative_rate
        if self._arrivals.is_poisson or self.relative_rate != 1:
            self._arrivals.rng = Mersenne(
                derive_seed(self.params.seed, "arrivals", self.nic.job().job_id, self.endpoint_id)
            )
        targets = self._pattern.targets()
        if targets is not None and len(targets) == 1 and targets[0] == self.endpoint_id:
            raise self._arrivals.make_self_target_error()
        self.nic.check_traffic(self._packet_bits, targets)

    def setup(self) -> None:
        if type(self) is OfferedLoad:  # a subclass may override any part of the send and receive paths
            self._attach_injector()
            self.nic._register_sink(self.schedule.sink)
        self._begin_stage()
        if self._arrivals.due_time == 0:
            self._schedule_send()
        self.after(self._measurement.end, self._end_stage)

    @final
    def _attach_injector(self) -> None:
        # An injector sends after the end of a stage at the same time, as a timer that was set during the stage does.
        for measurement in self.measurements:
            packet_time = float(self._packet_bits) * 1e12 / self.nic.bandwidth()
            duration = float(measurement.end - measurement.load_start)
            if float(measurement.gap) >= duration * self.relative_rate or 2 * packet_time >= duration:
                return
        run_context = self._context.run_context
        # A user's code in any process may look at any packet.
        is_customized = run_context.get_shared(is_builtin, lambda: not all(map(is_builtin, run_context.prototypes)))
        self._event_queue.links.packets.needs_requests |= is_customized
        injector = self._injector = create_injector(self.nic, self._arrivals, self._packet_bits)
        if injector is not None:
            self._event_queue.add_process(injector)

    @final
    def _begin_stage(self) -> None:
        if self.relative_rate == 0:
            self._arrivals.due_time = NEVER
            return
        self._arrivals.start_load(self._measurement.load_start, self._measurement.gap, self.relative_rate)
        if self._arrivals.rng is not None:
            self._schedule_send()

    @final
    def _schedule_send(self) -> None:
        if self._injector is None:
            self._send_timer.set(self._arrivals.due_time)
        else:
            self._injector.schedule_send(self._event_queue.now)

    def make_request(self, dest: i64, due: i64) -> Request:
        """Create the packet for `dest` that is scheduled at time `due` (ps)."""
        request = Request(dest, self.endpoint_id, self._packet_bits)
        request.created = due
        return request

    def received(self, request: Request) -> None:
        """Record the latency and size of a received packet."""
        self._measurement.record_packet(request, self._event_queue.now)

    def _send_due(self) -> bool:
        now = self._event_queue.now
        while self._arrivals.due_time <= now:
            if not self.nic.space_to_send(0, self._packet_bits):
                return True
            target = self._arrivals.draw_target() if self._retry_target < 0 else self._retry_target
            if not self.nic.send(self.make_request(target, self._arrivals.due_time), 0):
                self._retry_target = target
                return True
            self._retry_target = -1
            self._arrivals.advance_due_time()
        self._send_timer.set(self._arrivals.due_time)
        return False

    @final
    def get_measurement(self) -> Measurement:
        """Return the measurement of the current load."""
        return self._measurement

    @final
    def change_gap(self, time: i64, gap: i64) -> None:
        """Make `gap` the job's mean interval between packets from `time` on. Call it only while the run is paused."""
        if self.relative_rate == 0:
            return
        self._arrivals.change_gap(time, gap, self.relative_rate)
        if self._arrivals.due_time >= time:  # otherwise the endpoint has a backlog, and waits for buffer space
            self._schedule_send()
            self._event_queue.next_events.schedule_wakeup(self._event_queue.queue_index, self._arrivals.due_time)

    @final
    def _end_stage(self) -> None:
        if self._arrivals.due_time < self._event_queue.now:
            self._measurement.has_backlog = True
            self._measurement.maximum_lag = max(
                self._measurement.maximum_lag, self._event_queue.now - self._arrivals.due_time
            )
        self._stage += 1
        if self._stage == len(self.measurements):
            self.allow_end()
            return
        measurement = self._measurement = self.measurements[self._stage]
        measurement.has_started = True
        self._begin_stage()
        self.after(measurement.end - self._event_queue.now, self._end_stage)

    def finish(self) -> None:
        if self.endpoint_id == 0:
            self.print(f"{'Offered':>9} {'Average':>9}\n{'Load ':>9} {'Latency':>9}")
            for measurement in self.measurements:
                if measurement.has_started:
                    total_latency = measurement.latencies.get_total() + measurement.late_total
                    mean_text = units.format_mean_time(
                        total_latency, measurement.latencies.count + measurement.late_count
                    )
                    self.print(f"{measurement.load:9.2f} {mean_text:>15}{'*' if measurement.has_backlog else ''}")
            self.print("")
