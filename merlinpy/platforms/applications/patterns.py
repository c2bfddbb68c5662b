"""Distribution of a task's amount over ranks and over pairs of ranks."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from merlinpy.engine.errors import ConfigError

type Floats = NDArray[np.float64]
type Ranks = NDArray[np.intp]

# The ranks among which each pattern divides the amount.
_RANK_SLICES = {
    "all_ranks": slice(None),
    "total": slice(None),
    "root_only": slice(1),
    "even_ranks": slice(0, None, 2),
    "odd_ranks": slice(1, None, 2),
}
_RING_STEPS = {"ring": (1, -1), "ring_clockwise": (1,), "ring_counter_clockwise": (-1,)}
RANK_PATTERNS = (*_RANK_SLICES, "uniform", "vector")
PAIR_PATTERNS = ("all_to_all", "gather", "scatter", "master_worker", *_RING_STEPS, "matrix")


class TrafficMatrix(NamedTuple):
    """Bytes by (sender, receiver). An all-to-all has no `pairs`: every pair exchanges `all_to_all_bytes`."""

    pairs: dict[tuple[int, int], float]
    all_to_all_bytes: float = 0.0

    def get_total_bytes(self, rank_count: int) -> float:
        return sum(self.pairs.values()) + self.all_to_all_bytes * rank_count * (rank_count - 1)

    def get_max_pair_bytes(self) -> float:
        """The maximum bytes between two ranks, summed over both directions."""
        bidirectional_bytes = (
            byte_count + self.pairs.get((dst, src), 0) for (src, dst), byte_count in self.pairs.items()
        )
        return max(bidirectional_bytes, default=2 * self.all_to_all_bytes)


def distribute_amount(amount: float | Sequence[float], pattern: str, rank_count: int) -> Floats:
    if isinstance(amount, Sequence):
        return np.array(_check_length(amount, rank_count, rank_count), float)
    if pattern == "uniform":
        return np.full(rank_count, amount, float)
    rank_amounts = np.zeros(rank_count)
    selected_amounts = rank_amounts[_RANK_SLICES[pattern]]
    selected_amounts[:] = amount / max(1, len(selected_amounts))
    return rank_amounts


def build_matrix(amount: float | Sequence[float], pattern: str, rank_count: int) -> TrafficMatrix:
    if isinstance(amount, Sequence):
        byte_counts = _check_length(amount, rank_count**2, rank_count)
        return TrafficMatrix(
            {divmod(index, rank_count): byte_count for index, byte_count in enumerate(byte_counts) if byte_count}
        )
    if rank_count == 1 or not amount:
        return TrafficMatrix({})
    if pattern == "all_to_all":
        return TrafficMatrix({}, amount / (rank_count * (rank_count - 1)))
    if pattern in _RING_STEPS:
        ring_steps = _RING_STEPS[pattern]
        pair_counts = Counter((rank, (rank + step) % rank_count) for rank in range(rank_count) for step in ring_steps)
        return TrafficMatrix(
            {pair: multiplicity * amount / pair_counts.total() for pair, multiplicity in pair_counts.items()}
        )
    pairs_from_root, pairs_to_root = (
        [(0, rank) for rank in range(1, rank_count)],
        [(rank, 0) for rank in range(1, rank_count)],
    )
    if pattern == "master_worker":  # the total is four times `amount`, as in ElastiSim
        return TrafficMatrix(dict.fromkeys(pairs_from_root + pairs_to_root, 2 * amount / (rank_count - 1)))
    return TrafficMatrix(dict.fromkeys(pairs_to_root if pattern == "gather" else pairs_from_root, amount / rank_count))


def build_gpu_matrices(
    amount: float, pattern: str, node_count: int, gpu_count: int
) -> tuple[TrafficMatrix, TrafficMatrix]:
    """Return the traffic matrices among the GPUs of one node and among the nodes."""
    total_gpu_count = node_count * gpu_count
    if gpu_count == 1:
        intra_node_bytes = 0.0
    elif pattern == "all_to_all":
        intra_node_bytes = amount * (gpu_count - 1) / (total_gpu_count - 1)
    elif pattern in _RING_STEPS:
        intra_node_bytes = amount * (gpu_count - 1) / gpu_count if node_count > 1 else amount
    else:
        raise ConfigError(f"the pattern {pattern} is undefined for several GPUs per node. Use all_to_all or a ring.")
    intra_node_matrix = build_matrix(intra_node_bytes / node_count, pattern, gpu_count)
    return intra_node_matrix, build_matrix(amount - intra_node_bytes, pattern, node_count)


def _check_length(values: Sequence[float], expected_length: int, rank_count: int) -> Sequence[float]:
    if len(values) != expected_length:
        raise ConfigError(
            f"the list has {len(values):,} values, and a job on {rank_count:,} nodes needs {expected_length:,}."
        )
    return values
