"""Parameters of the training job."""

import re
from collections.abc import Mapping
from typing import Any

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import Convert, boolean, declare, integer, number, one_of, param, parse_fraction, positive
from merlinpy.traffic.collectives.params import declare_fidelity, require_library
from merlinpy.traffic.programs.params import TimelineParams

_MAX_SLOWDOWN = 1000


def _create_scaled_parser(unit: str, scales: Mapping[str, float], minimum: float, example: str) -> Convert[float]:
    """Return a converter of a positive number with an optional suffix from `scales`, and an optional `unit`."""

    def parse_scaled(value: Any) -> float:
        match = re.fullmatch(rf"\s*([\d.eE+]+?)\s*([{''.join(scales)}]?)(?i:{unit})?\s*", str(value))
        if match is None:
            raise ConfigError(f"{value!r} is not a quantity such as {example}.")
        scaled_value = number(match[1]) * scales.get(match[2], 1)
        if not minimum <= scaled_value <= 1e21:
            raise ConfigError(f"{value!r} must lie between {minimum:g} and 1e+21, as {example} does.")
        return scaled_value

    return parse_scaled


def _parse_stragglers(value: Any) -> dict[int, float]:
    if not isinstance(value, Mapping):
        raise ConfigError(f"{value!r} is not a mapping from ranks to slowdowns, such as {{3: 1.5}}.")
    slowdowns = {integer(0)(rank): number(slowdown) for rank, slowdown in value.items()}
    if not all(1 <= slowdown <= _MAX_SLOWDOWN for slowdown in slowdowns.values()):
        raise ConfigError(f"a slowdown multiplies the compute time, and must lie between 1 and {_MAX_SLOWDOWN:,}.")
    return slowdowns


_parse_count = _create_scaled_parser("", {"k": 1e3, "M": 1e6, "B": 1e9, "G": 1e9}, 1e3, "856M")
_parse_flop_rate = _create_scaled_parser("flop/s|flops", {"G": 1e9, "T": 1e12, "P": 1e15}, 1e9, "500Tflop/s")


@declare
class TrainingParams(TimelineParams):
    fidelity: str = declare_fidelity("auto")
    library: Any = param(require_library, "A CollectiveLibrary that plans the collectives. Default: Nccl().", None)
    layers: int = param(integer(1, 10_000), "Transformer layers.")
    hidden_size: int = param(integer(1, 2**20), "Values in a token's activation.")
    sequence_length: int = param(integer(1, 2**26), "Tokens in a sequence.")
    layer_parameters: float | None = param(
        _parse_count, "Parameters of a dense layer, such as 856M. Default: 12 x hidden_size squared.", None
    )
    bytes_per_value: float = param(positive(number), "Size of an activation, a parameter or a gradient.", 2)
    micro_batches: int = param(integer(1, 100_000), "Micro-batches of each pipeline in the iteration.", 1)
    micro_batch_size: int = param(integer(1, 2**16), "Sequences in a micro-batch.", 1)
    flops: float | None = param(
        _parse_flop_rate, "A GPU's sustained rate, such as 500Tflop/s. Default: half of its peak in a cluster.", None
    )
    attention_flops: bool = param(boolean, "Count causal attention's flops, besides 6 per parameter and token.", True)
    recompute: bool = param(boolean, "Repeat each layer's forward pass before its backward pass.", False)
    optimizer_time: int = param(units.picoseconds, "Duration of the optimizer step on a GPU.", "0s")
    tensor_parallel: int = param(integer(1), "GPUs that split each layer.", 1)
    pipeline_parallel: int = param(integer(1), "Pipeline stages, under the 1F1B schedule.", 1)
    data_parallel: int | None = param(integer(1), "Replicas of the model. Default: the remaining factor of size.", None)
    sharding: str = param(
        one_of("none", "optimizer", "full"), "What the replicas shard: optimizer is ZeRO-1, and full ZeRO-3.", "none"
    )
    overlap_gradients: bool = param(boolean, "Reduce each layer's gradients while the backward pass continues.", True)
    expert_parallel: int = param(integer(1), "Replicas that split a layer's experts. It divides data_parallel.", 1)
    experts: int | None = param(integer(1, 2**16), "Experts in an expert layer. Default: expert_parallel.", None)
    experts_per_token: int = param(integer(1), "Experts to which each token is routed.", 1)
    expert_interval: int = param(integer(1), "With several experts, every n-th layer is an expert layer.", 1)
    feed_forward_fraction: float = param(
        parse_fraction, "The feed-forward block's part of layer_parameters, which is the size of one expert.", 2 / 3
    )
    stragglers: dict[int, float] | None = param(
        _parse_stragglers, "A factor on the compute time of each slow rank, such as {3: 1.5}.", None
    )
