"""The bytes between the ranks of an all-to-all whose tokens choose their experts at random."""

import numpy as np

from merlinpy.engine.errors import ConfigError
from merlinpy.frontends.days.version2_keys import ExpertDraw

_MAX_SAMPLE_SIZE = 1 << 18  # tokens times experts, in the estimate of each rank's share


def draw_byte_matrix(draw: ExpertDraw, rank_count: int) -> list[list[int]]:
    """Return the bytes by sender and receiver. The distribution is that of Days, and the values are not."""
    if draw.experts % rank_count or draw.topk > draw.experts:
        raise ConfigError(f"the {draw.experts} experts must be a multiple of {rank_count} ranks, and at least topk.")
    generator = np.random.default_rng([draw.seed, draw.matrix, draw.group])
    shares = np.ones(rank_count)
    if draw.skew == "Zipf1":  # the k largest of the log weights plus Gumbel noise are a sample without replacement
        log_weights = -np.log(generator.permutation(draw.experts) + 1.0)
        scores = log_weights + generator.gumbel(size=(_MAX_SAMPLE_SIZE // draw.experts, draw.experts))
        experts = np.argpartition(-scores, draw.topk - 1, axis=1)[:, : draw.topk]
        shares = np.bincount(experts.ravel() // (draw.experts // rank_count), minlength=rank_count) * 1.0
    copy_counts = generator.multinomial(draw.tokens * draw.topk, shares / shares.sum(), rank_count)
    rows = (copy_counts.T if draw.transpose else copy_counts).tolist()
    return [[copy_count * draw.bytes_per_copy for copy_count in row] for row in rows]
