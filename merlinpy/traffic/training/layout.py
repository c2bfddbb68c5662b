"""The placement of a model on the ranks, and the time and size of each piece of its work."""

import math
from typing import NamedTuple

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.traffic.training.params import TrainingParams

_MAX_LAYER_PASSES = 10**6  # limit on layers times micro-batches


class RankGroups(NamedTuple):
    tensor: range
    expert: range
    data: range
    expert_data: range  # the ranks that hold the same experts


class LayerCosts(NamedTuple):
    """One GPU's share of a layer: the flops of one micro-batch's forward pass, and bytes of parameters."""

    attention_flops: float
    feed_forward_flops: float
    replicated_bytes: int
    expert_bytes: int
    has_experts: bool


class TrainingLayout:
    """The tensor index varies fastest in a rank's number, then the replica, then the pipeline stage."""

    def __init__(self, params: TrainingParams, rank_count: int) -> None:
        self.params = params
        tensor_degree, stage_count = params.tensor_parallel, params.pipeline_parallel
        self.data_parallel = params.data_parallel or max(rank_count // (tensor_degree * stage_count), 1)
        self.stage_size = tensor_degree * self.data_parallel
        self.experts = params.experts or params.expert_parallel
        self._validate_degrees(rank_count)
        self._token_count = params.micro_batch_size * params.sequence_length
        self.iteration_token_count = self._token_count * params.micro_batches * self.data_parallel
        self.activation_bytes = math.ceil(self._token_count * params.hidden_size * params.bytes_per_value)
        self.stage_message_bytes = math.ceil(self.activation_bytes / tensor_degree)
        self.dispatch_bytes = self.stage_message_bytes * params.experts_per_token

    def _validate_degrees(self, rank_count: int) -> None:
        params = self.params
        if (product := self.stage_size * params.pipeline_parallel) != rank_count:
            raise ConfigError(
                f"the degrees must multiply to the job's {rank_count:,} GPUs, but tensor_parallel "
                f"({params.tensor_parallel}) x pipeline_parallel ({params.pipeline_parallel}) x data_parallel "
                f"({self.data_parallel}) is {product:,}."
            )
        for name, count in (("data_parallel", self.data_parallel), ("experts", self.experts)):
            if count % params.expert_parallel:
                raise ConfigError(f"expert_parallel ({params.expert_parallel}) must divide {name} ({count}).")
        if params.experts_per_token > self.experts:
            raise ConfigError(f"experts_per_token ({params.experts_per_token}) exceeds experts ({self.experts}).")
        if params.layers < params.pipeline_parallel:
            raise ConfigError(f"pipeline_parallel ({params.pipeline_parallel}) exceeds layers ({params.layers}).")
        if params.layers * params.micro_batches > _MAX_LAYER_PASSES:
            raise ConfigError(f"layers x micro_batches exceeds the limit of {_MAX_LAYER_PASSES:,}.")
        if (last_straggler := max(params.stragglers or [0])) >= rank_count:
            raise ConfigError(f"stragglers names rank {last_straggler}, and the job's ranks are 0 to {rank_count - 1}.")

    def get_groups(self, rank: int) -> RankGroups:
        tensor_degree = self.params.tensor_parallel
        expert_span = tensor_degree * self.params.expert_parallel

        def get_group(stride: int, span: int) -> range:
            """Return the ranks `stride` apart from `rank`, within its aligned block of `span` ranks."""
            block_start = rank - rank % span
            return range(block_start + rank % stride, block_start + span, stride)

        return RankGroups(
            get_group(1, tensor_degree),
            get_group(tensor_degree, expert_span),
            get_group(tensor_degree, self.stage_size),
            get_group(expert_span, self.stage_size),
        )

    def get_layers(self, stage: int) -> range:
        layer_count, stage_count = self.params.layers, self.params.pipeline_parallel
        return range(stage * layer_count // stage_count, (stage + 1) * layer_count // stage_count)

    def compute_layer_costs(self, layer: int) -> LayerCosts:
        params = self.params
        parameter_count = (params.layer_parameters or 12 * params.hidden_size**2) / params.tensor_parallel
        feed_forward_count = parameter_count * params.feed_forward_fraction
        attention_count = parameter_count - feed_forward_count
        # Each token attends to half of the sequence on average, in two matrix products.
        score_flops = 2 * params.sequence_length * params.hidden_size / params.tensor_parallel
        has_experts = self.experts > 1 and (layer + 1) % params.expert_interval == 0
        local_expert_count = self.experts // params.expert_parallel if has_experts else 0
        return LayerCosts(
            self._token_count * (2 * attention_count + score_flops * params.attention_flops),
            self._token_count * 2 * feed_forward_count * (params.experts_per_token if has_experts else 1),
            math.ceil((attention_count if has_experts else parameter_count) * params.bytes_per_value),
            math.ceil(local_expert_count * feed_forward_count * params.bytes_per_value),
            has_experts,
        )


def round_duration(picoseconds: float) -> int:
    if picoseconds > units.MAX_TIME:
        raise ConfigError("a compute step takes longer than the limit of 1,000,000 s. Check flops.")
    return round(picoseconds)
