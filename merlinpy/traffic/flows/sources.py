"""The traffic source of a flow, which generates packet sizes and inter-packet gaps."""

import math
from typing import TYPE_CHECKING, Any, ClassVar, Final, final

from mypy_extensions import i64, mypyc_attr

from merlinpy.engine.component import SubComponent
from merlinpy.network.ethernet.random_stream import RandomStream
from merlinpy.traffic.flows.params import DistributionSpec, SourceParams

if TYPE_CHECKING:
    from merlinpy.engine.context import ComponentContext


@final
class _Sampler:
    def __init__(self, distribution: DistributionSpec, random_stream: RandomStream, maximum: float) -> None:
        self._low: Final = float(distribution.low)
        self._width: Final = float(distribution.high - distribution.low)
        self._step: Final = float(distribution.step)
        self._mean: Final = float(distribution.mean)
        self._random_stream: Final = random_stream
        self._maximum: Final = maximum
        self.constant: Final[i64] = i64(0) if self._width or self._mean else _round_and_clamp(self._low, maximum)

    def draw_sample(self) -> i64:
        uniform_sample = self._random_stream.uniform()
        if self._mean:
            return _round_and_clamp(-self._mean * math.log(uniform_sample), self._maximum)
        if self._step:
            step_count = float(math.floor(uniform_sample * (self._width / self._step + 1.0)))
            return _round_and_clamp(self._low + step_count * self._step, self._maximum)
        return _round_and_clamp(self._low + uniform_sample * self._width, self._maximum)


def _round_and_clamp(value: float, max_value: float) -> i64:
    """Round `value` half up, and clamp it to the range from 1 to `max_value`."""
    return max(i64(int(min(value + 0.5, max_value))), i64(1))


@mypyc_attr(allow_interpreted_subclasses=True)
class PacketSource(SubComponent):
    """The source of one flow. For each packet, `next_gap` is called first and `next_size` second."""

    Params: ClassVar[Any] = SourceParams

    def __init__(self, context: ComponentContext) -> None:
        super().__init__(context)
        gap_distribution = self.params.gap
        self.flow_id: Final[i64] = context.parent_arguments["flow_id"]
        self.draws: Final = RandomStream(context.parent_arguments["seed"], context.parent_arguments["stream"])
        self._size_sampler: Final = _Sampler(self.params.packet_size, self.draws, 1e9)
        self._gap_sampler: Final[_Sampler | None] = (
            None if gap_distribution is None else _Sampler(gap_distribution, self.draws, 1e18)
        )
        self._fixed_size: Final[i64] = self._size_sampler.constant
        self._fixed_gap: Final[i64] = i64(0) if self._gap_sampler is None else self._gap_sampler.constant

    def next_gap(self) -> i64:
        """Return the picoseconds until the next packet. 0 means as soon as the transport can send it."""
        if self._fixed_gap or self._gap_sampler is None:
            return self._fixed_gap
        return self._gap_sampler.draw_sample()

    def next_size(self) -> i64:
        """Return the packet's size in bytes."""
        return self._fixed_size if self._fixed_size else self._size_sampler.draw_sample()
