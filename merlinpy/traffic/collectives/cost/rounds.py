"""Converts a stage's rounds to numpy arrays for the analytical cost model."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from merlinpy.traffic.collectives.schedule import Stage


class Round(NamedTuple):
    """The messages of a round as parallel arrays, in send order per sender. `width` is in blocks."""

    src: Any
    dst: Any
    width: Any


class RoundCycle(NamedTuple):
    """`round_count` consecutive rounds that repeat `rounds` cyclically. A round may be empty."""

    rounds: list[Round]
    round_count: int


def iterate_round_cycles(stage: Stage, rank_count: int) -> Iterator[RoundCycle]:
    """Yield the cycles in time order."""
    columns = np.array([(*stream[:3], *stream[4:]) for stream in stage.streams], dtype=np.int64).T
    src, dst, width, start_rounds, message_counts, periods, shift, growth = columns
    period = int(periods.max())
    if period == 0:
        message_indices = np.concatenate(list(map(np.arange, message_counts)))
        destinations = (dst.repeat(message_counts) + message_indices * shift.repeat(message_counts)) % rank_count
        yield RoundCycle([Round(src.repeat(message_counts), destinations, width.repeat(message_counts))], 1)
        return
    last_rounds = start_rounds + (message_counts - 1) * period
    has_shift = bool(shift.any())

    def get_round(round_index: int) -> Round:
        message_indices, phase = np.divmod(round_index - start_rounds, period)
        is_active = (message_indices >= 0) & (round_index <= last_rounds) & (phase == 0)
        destinations = (dst + message_indices * shift) % rank_count if has_shift else dst
        return Round(src[is_active], destinations[is_active], (width + message_indices * growth)[is_active])

    if has_shift or growth.any():
        for round_index in range(stage.round_count):
            yield RoundCycle([get_round(round_index)], 1)
    else:
        for first_round, end_round in pairwise(np.union1d(start_rounds, last_rounds + 1).tolist()):
            cycle = range(first_round, min(first_round + period, end_round))
            yield RoundCycle(list(map(get_round, cycle)), end_round - first_round)
