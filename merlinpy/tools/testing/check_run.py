"""Runs a plug-in on one network and validates the outcome."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from merlinpy.api.script import session
from merlinpy.api.script.core import Component
from merlinpy.api.script.system import System
from merlinpy.engine.errors import ComponentError, ConfigError, StallError
from merlinpy.engine.stall import StallKind
from merlinpy.engine.units import format_time
from merlinpy.tools.testing.probes import Deadline, DeliveryLog, Packet, TimeLimitError


class CheckFailed(AssertionError):
    """A plug-in violated a requirement. The message names the requirement, the network and the usual fix."""


class RunOutcome(NamedTuple):
    time: int
    in_flight_count: int
    stall: str  # the stall report, or an empty string
    has_timed_out: bool
    links: list[Any]


@dataclass(frozen=True)
class CheckRun:
    subject: str
    time_limit: int
    scenario: str = ""

    def with_scenario(self, scenario: str) -> CheckRun:
        return replace(self, scenario=f"{self.scenario}, {scenario}" if self.scenario else scenario)

    def make_failure(self, violation: str, details: str) -> CheckFailed:
        return CheckFailed(f"{self.subject} {violation} ({self.scenario}): {details}")

    def run_system(self, build_system: Callable[[], System]) -> RunOutcome:
        try:
            with session.isolate_session():
                system = build_system()
                system.build()
                Component("deadline", Deadline).addParam("limit", self.time_limit)
                results, stall_report = system.run(), ""
        except StallError as error:
            results, stall_report = error.results, str(error)
        except (ConfigError, ComponentError) as error:
            if isinstance(error.__cause__, TimeLimitError):
                return RunOutcome(self.time_limit, error.__cause__.args[0], "", True, [])
            raise self.make_failure("ends the run with an error", str(error)) from error
        if any(StallKind.DEADLOCK in diagnosis.causes for diagnosis in results.diagnosis):
            hint = "Move packets to a higher VC wherever they could form a cyclic buffer dependency."
            raise self.make_failure("deadlocks", f"{stall_report}\n{hint}")
        return RunOutcome(
            results.simulated_time_ps, results.packets.in_flight, stall_report, False, list(results.links)
        )

    def check_determinism(self, run_once: Callable[[], Any]) -> None:
        """Call `run_once` twice and compare the records that it returns."""
        if run_once() != run_once():
            raise self.make_failure(
                "is not deterministic",
                "two runs of the same input differ. Seed a random.Random per component in prepare(), and keep no "
                "state in the class or the module.",
            )

    def check_delivery(
        self, build_system: Callable[[DeliveryLog], System], packets: list[Packet], receive_delay: int = 0
    ) -> DeliveryLog:
        """In two identical runs, each of `packets` must arrive once and unmodified, or be reported as lost."""
        delivery_logs = []

        def run_once() -> object:
            delivery_log = DeliveryLog(packets, receive_delay)
            delivery_logs.append(delivery_log)
            outcome = self.run_system(lambda: build_system(delivery_log))
            self._check_arrivals(delivery_log)
            self._check_complete(delivery_log, outcome)
            return delivery_log, outcome.links

        self.check_determinism(run_once)
        return delivery_logs[0]

    def _check_arrivals(self, delivery_log: DeliveryLog) -> None:
        arrival_counts: Counter[int] = Counter()
        for index, received_packet, _ in delivery_log.arrivals:
            if not (isinstance(index, int) and 0 <= index < len(delivery_log.packets)):
                raise self.make_failure(
                    "delivers a packet that the job did not send",
                    f"one {received_packet} has the payload {index!r}. Do not modify payloads, and do not pass the "
                    "plug-in's own packets to the job; send_control sends those.",
                )
            sent_packet = delivery_log.packets[index]
            arrival_counts[index] += 1
            if received_packet.dest != sent_packet.dest:
                details = f"the packet {sent_packet} reached endpoint {received_packet.dest}."
                raise self.make_failure("misdelivers", details)
            if received_packet._replace(time=0) != sent_packet._replace(time=0):
                details = f"the packet {sent_packet} arrived as {received_packet}. Undo changes on receipt."
                raise self.make_failure("alters a packet", details)
            if arrival_counts[index] > 1:
                hint = "A send that returns False must keep nothing, as the job sends the packet again."
                raise self.make_failure("duplicates a packet", f"the packet {sent_packet} arrived twice. {hint}")

    def _check_complete(self, delivery_log: DeliveryLog, outcome: RunOutcome) -> None:
        packets = delivery_log.packets
        completed_ids = {arrival.index for arrival in delivery_log.arrivals} | delivery_log.lost
        unsent_ids = sorted(set(range(len(packets))) - delivery_log.sent)
        missing_ids = sorted(delivery_log.sent - completed_ids)
        if not (unsent_ids or missing_ids):
            return
        end_time = format_time(outcome.time)
        timeout_hint = " If it is only slow, raise time_limit." if outcome.has_timed_out else ""
        if outcome.in_flight_count:
            details = f"{outcome.in_flight_count} packet(s) were still in the network at {end_time}.{timeout_hint}"
            raise self.make_failure("leaves packets stuck", f"{details}\n{outcome.stall}".strip())
        if missing_ids:
            count_text = f"{len(missing_ids)} of the {len(delivery_log.sent)} that were sent"
            details = f"{count_text} had not arrived at {end_time}, such as one {packets[missing_ids[0]]}."
            hint = "A send that returns True must queue or forward its packet."
            raise self.make_failure("loses packets", f"{details} {hint}{timeout_hint}")
        unsent_packet = packets[unsent_ids[0]]
        details = f"{len(unsent_ids)} packet(s) had not been accepted at {end_time}, such as one {unsent_packet}."
        hint = "After a refusal, a plug-in calls resume(vn), and a layer calls the handler of set_notify_on_send."
        raise self.make_failure("blocks the job", f"{details} {hint}{timeout_hint}")

    def check_order(self, delivery_log: DeliveryLog) -> None:
        last_indices: dict[tuple[int, int, int], int] = {}
        for packet_index, received_packet, _ in delivery_log.arrivals:
            stream_key = received_packet.src, received_packet.dest, received_packet.vn
            if last_indices.get(stream_key, -1) > packet_index:
                details = f"a packet {received_packet} arrived after one that was sent later."
                raise self.make_failure("delivers out of order", details)
            last_indices[stream_key] = packet_index
