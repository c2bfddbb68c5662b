"""trafficgen: an endpoint with random destinations, packet sizes and inter-packet delays."""

import math
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from merlinpy.engine import params, units
from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.traffic.endpoint import DrainingEndpoints
from merlinpy.traffic.merlin import distributions
from merlinpy.traffic.merlin.params import DistributionParams, TrafficGenParams
from merlinpy.traffic.merlin.sender import ClockedSender
from merlinpy.traffic.pattern_loader import load_pattern
from merlinpy.traffic.patterns import Pattern, Uniform
from merlinpy.traffic.seeds import derive_seed

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext

_MAX_REDRAWS: Final = 100_000
_MAX_VALUE: Final = 2**31 - 1
_SECOND_PS: Final = 10**12


@mypyc_attr(allow_interpreted_subclasses=True)
class TrafficGen(ClockedSender):
    """The job ends when all its packets have been delivered or dropped."""

    Params: ClassVar[Any] = TrafficGenParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        self._period = self.params.message_rate
        self._delay_cycles: Final[i64] = self._compute_delay_cycles()
        self._neighbours = vec[i64]()
        self._torus_shape: tuple[int, ...] = ()
        target_pattern = self._load_distribution("PacketDest", int(self.num_peers))
        if target_pattern is None:
            raise ConfigError("PacketDest.pattern must be set, such as to 'Uniform'.")
        self._targets: Final[Pattern] = target_pattern
        self._sizes: Final[Pattern | None] = self._load_distribution("PacketSize", _MAX_VALUE)
        self._delays: Final[Pattern | None] = self._load_distribution("PacketDelay", _MAX_VALUE)
        context.register_primary()

    @final
    def _compute_delay_cycles(self) -> int:
        """Return delay_between_packets in cycles. SST interprets the number of whole seconds as cycles."""
        delay_ps: int = self.params.delay_between_packets
        if delay_ps >= _SECOND_PS:
            self._context.run_context.add_note("As in SST, each second of delay_between_packets counts as one cycle.")
            return round(delay_ps / _SECOND_PS)
        if delay_ps:
            self._context.run_context.add_note(
                "SST rounds delay_between_packets to whole seconds, so its numbers differ."
            )
        return self._count_cycles(delay_ps)

    @final
    def _load_distribution(self, param_name: str, range_limit: int) -> Pattern | None:
        run_context, settings = self._context.run_context, self.params.get_settings(param_name)
        distribution = params.parse_params(DistributionParams, settings)
        range_min = self._convert_bound(param_name, "RangeMin", distribution.RangeMin)
        range_max = range_limit
        if distribution.RangeMax is not None:
            range_max = self._convert_bound(param_name, "RangeMax", distribution.RangeMax)
        if not isinstance(distribution.pattern, str):
            return load_pattern(self, param_name, distribution.pattern, {})
        if not distribution.pattern:
            return None
        if distribution.Seed is not None:
            run_context.add_note(f"{param_name}.Seed has no effect, as in SST. Set seed.")
        if distribution.pattern == "NearestNeighbor":
            self._torus_shape = distribution.NearestNeighbor_Size or ()
            if param_name != "PacketDest" or not self._torus_shape or math.prod(self._torus_shape) != self.num_peers:
                raise ConfigError(f"NearestNeighbor is for PacketDest, and needs a Size of {self.num_peers} endpoints.")
            return self._load_uniform(param_name, 0, 6)
        if range_max > range_limit or range_min > range_max:
            raise ConfigError(f"{param_name}.RangeMin and RangeMax must be in order, and at most {range_limit}.")
        range_max = max(range_max, range_min + 1)
        if distribution.pattern != "Uniform":
            distribution_class = distributions.DISTRIBUTIONS[distribution.pattern]
            return load_pattern(
                self, param_name, distribution_class, {**settings, "RangeMin": range_min, "RangeMax": range_max}
            )
        return self._load_uniform(param_name, range_min, range_max)

    @final
    def _convert_bound(self, param_name: str, key: str, bound: int | str) -> int:
        """Return `bound` in bits for PacketSize, or in cycles for PacketDelay, if it has a unit."""
        if isinstance(bound, int):
            return bound
        with prefix_errors(f"{param_name}.{key}"):
            if param_name == "PacketDest":
                raise ConfigError(f"{bound!r} must have no unit.")
            return units.bits(bound) if param_name == "PacketSize" else self._count_cycles(units.picoseconds(bound))

    @final
    def _count_cycles(self, duration_ps: int) -> int:
        return -(-duration_ps // int(self._period))

    @final
    def _load_uniform(self, param_name: str, range_min: int, range_max: int) -> Pattern:
        seed = self.params.seed and derive_seed(self.params.seed, param_name)
        bounds = {"min": range_min, "max": range_max - 1}
        return self._context.load_anonymous(
            param_name, Pattern, Uniform, bounds, num_peers=range_max, seed=seed, job=self.nic.job()
        )

    def _validate_configuration(self) -> None:
        super()._validate_configuration()
        self._set_sending(True)
        for pattern in (self._targets, self._sizes, self._delays):
            if pattern is not None:
                pattern.endpoint_id = self.endpoint_id
                pattern.start()
        self._neighbours = distributions.list_torus_neighbours(self.endpoint_id, self._torus_shape)
        if self._targets.rate() == 0:
            self.send_limit = 0
        targets = list(self._neighbours) if self._torus_shape else self._targets.targets()
        self.nic.check_traffic(self._packet_bits if self._sizes is None else i64(0), targets)

    @final
    def _set_sending(self, is_sending: bool) -> None:
        self._context.run_context.get_shared(DrainingEndpoints, DrainingEndpoints).is_sending[self] = is_sending

    def next_target(self) -> i64:
        for _draw in range(i64(_MAX_REDRAWS)):
            target = self._targets.next_target()
            if len(self._neighbours):
                target = self._neighbours[target]
            if target != self.endpoint_id:
                return target
        raise ConfigError(f"PacketDest gives endpoint {self.endpoint_id} no target but itself. Widen its range.")

    def next_size(self) -> i64:
        """Return the next packet's size in bits. Called again after a send fails for lack of buffer space."""
        size_pattern = self._sizes
        return self._packet_bits if size_pattern is None else size_pattern.next_target()

    def next_pause(self) -> i64:
        """Return the number of idle cycles after a packet."""
        delay_pattern = self._delays
        return self._delay_cycles if delay_pattern is None else delay_pattern.next_target()

    def _run_cycle(self) -> bool:
        if self.packets_sent >= self.send_limit:
            self._set_sending(False)
        elif self._try_to_send(self.next_size()):
            self._schedule_cycle(1 + self.next_pause() if self.packets_sent < self.send_limit else i64(1))
        else:
            return False
        return True
