"""The operations of Days 2.0's generated training and inference steps, which each GPU runs serially."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from merlinpy.engine.errors import ConfigError
from merlinpy.frontends.days.template_keys import InferenceTemplate, Template, TrainingTemplate
from merlinpy.frontends.days.version2_keys import ExpertDraw

MAX_OPERATIONS = 200_000
_MIN_FORWARD_BYTES = 4096  # SimAI's minimum size of a forward collective of activations
_SCALAR_BYTES = 4


class GroupShape(NamedTuple):
    """Groups of `size` GPUs whose ids are `stride` apart."""

    size: int
    stride: int

    def get_members(self, gpu: int) -> range:
        first_gpu = gpu - gpu // self.stride % self.size * self.stride
        return range(first_gpu, first_gpu + self.size * self.stride, self.stride)


class CollectiveOperation(NamedTuple):
    kind: str  # a key of COLLECTIVE_TYPES
    shape: GroupShape
    size: int
    draw: ExpertDraw | None = None


type Operation = CollectiveOperation | int  # an int is a compute time in picoseconds


def list_operations(template: Template, gpu_count: int) -> list[Operation]:
    degrees = template.parallelism
    if degrees.tp * (degrees.dp or degrees.ep) != gpu_count or (degrees.dp or degrees.ep) % degrees.ep:
        raise ConfigError(f"parallelism: tp times dp must be the {gpu_count} GPUs, and ep must divide dp.")
    if (template.expert_routing == "imbalanced") != (template.imbalanced is not None):
        raise ConfigError("the table imbalanced goes with the expert_routing 'imbalanced', and only with it.")
    generator = _OperationGenerator(template, gpu_count)
    if isinstance(template, TrainingTemplate):
        operations = generator.generate_training_step(template)
    else:
        assert isinstance(template, InferenceTemplate)
        operations = generator.generate_inference(template)
    operation_list = list(itertools.islice(operations, MAX_OPERATIONS + 1))
    if len(operation_list) > MAX_OPERATIONS:
        raise ConfigError(f"a GPU would have more operations than the limit of {MAX_OPERATIONS:,}.")
    return [item for item in operation_list if (item if isinstance(item, int) else item.shape.size > 1 and item.size)]


class _OperationGenerator:
    def __init__(self, template: Template, gpu_count: int) -> None:
        self._template, degrees = template, template.parallelism
        self._tensor, self._expert = GroupShape(degrees.tp, 1), GroupShape(degrees.ep, degrees.tp)
        self._data, self._world = GroupShape(gpu_count // degrees.tp, degrees.tp), GroupShape(gpu_count, 1)
        if sum(layers.count * layers.repeat for layers in template.layers) > MAX_OPERATIONS:
            raise ConfigError(f"the model has more layers than the limit of {MAX_OPERATIONS:,}.")
        self._layer_kinds = [layers.kind for layers in template.layers for _ in range(layers.count * layers.repeat)]

    def _exchange_tokens(self, token_count: int, copy_bytes: int, draw_index: int, is_return: bool) -> Operation:
        template, draw = self._template, None
        if template.imbalanced:
            draw = ExpertDraw(
                seed=template.imbalanced.seed,
                experts=template.experts,
                topk=template.top_k,
                tokens=token_count,
                bytes_per_copy=copy_bytes,
                skew="Zipf1" if template.imbalanced.zipf else "Uniform",
                transpose=is_return,
                matrix=draw_index,
            )
        return CollectiveOperation("AllToAll", self._expert, token_count * template.top_k * copy_bytes, draw)

    def generate_inference(self, template: InferenceTemplate) -> Iterator[Operation]:
        if template.parallelism.tp > 1 or template.batch % self._expert.size:
            raise ConfigError("inference needs tp = 1, and a batch that is a multiple of ep.")
        token_bytes, draw_indices = template.hidden * template.activation_bytes, itertools.count()
        for step in range(1 + template.decode_steps):
            times = template.compute_ns.decode if step else template.compute_ns.prefill
            token_count = template.batch // self._expert.size * (1 if step else template.prompt_length)
            for kind, draw_index in zip(self._layer_kinds, draw_indices, strict=False):
                if kind == "dense":
                    yield times.dense
                    continue
                yield from (times.attention_router, self._exchange_tokens(token_count, token_bytes, draw_index, False))
                yield from (times.expert, self._exchange_tokens(token_count, token_bytes, draw_index, True))
                yield times.combine
            yield times.final

    def generate_training_step(self, template: TrainingTemplate) -> Iterator[Operation]:
        micro_batch_count, remainder = divmod(template.global_batch, template.micro_batch * self._data.size)
        if remainder or template.sequence_length % self._tensor.size:
            raise ConfigError("global_batch must be a multiple of micro_batch times dp, and sequence_length of tp.")
        for index in range(micro_batch_count):
            yield from self._generate_micro_batch(template, index * len(self._layer_kinds))
        yield from self._generate_optimizer_step(template)

    def _generate_micro_batch(self, template: TrainingTemplate, first_draw_index: int) -> Iterator[Operation]:
        tensor, times = self._tensor, template.compute_ns
        token_count, token_bytes = (
            template.micro_batch * template.sequence_length,
            template.hidden * template.activation_bytes,
        )
        local_count, routing_group = token_count // tensor.size, GroupShape(tensor.size * self._expert.size, 1)
        activation_bytes, weight_bytes = token_count * token_bytes, 2 * token_count * template.top_k

        def shard_compute(duration: int, size: int) -> list[Operation]:
            size = max(size, _MIN_FORWARD_BYTES)
            return [
                CollectiveOperation("AllGather", tensor, size),
                duration,
                CollectiveOperation("ReduceScatter", tensor, size),
            ]

        layers = list(enumerate(self._layer_kinds, first_draw_index))
        for draw_index, kind in layers:
            yield from shard_compute(0, activation_bytes)  # attention, whose time is part of the layer's
            if kind == "dense":
                yield from shard_compute(times.dense.fwd, activation_bytes)
                continue
            yield CollectiveOperation("AllGather", routing_group, 8 * template.experts * routing_group.size)
            yield self._exchange_tokens(local_count, token_bytes, draw_index, False)
            yield self._exchange_tokens(local_count, 2, draw_index, False)
            yield CollectiveOperation("AllGather", tensor, weight_bytes)
            yield from shard_compute(times.moe.fwd, activation_bytes * template.top_k)
            yield self._exchange_tokens(local_count, token_bytes, draw_index, True)
        yield from [CollectiveOperation("RingAllReduce", tensor, _SCALAR_BYTES * token_count)] * 3  # the loss
        for draw_index, kind in reversed(layers):
            if kind == "dense":
                yield times.dense.ig + times.dense.wg
                continue
            yield self._exchange_tokens(local_count, token_bytes, draw_index, False)
            yield from shard_compute(times.moe.ig + times.moe.wg, activation_bytes * template.top_k)
            yield CollectiveOperation("ReduceScatter", tensor, weight_bytes)
            yield self._exchange_tokens(local_count, 2, draw_index, True)
            yield self._exchange_tokens(local_count, token_bytes, draw_index, True)

    def _generate_optimizer_step(self, template: TrainingTemplate) -> Iterator[Operation]:
        tensor, data, replicas = self._tensor, self._data, template.tp_replicas
        replica_count, expert_count = (
            replicas.sum + replicas.average + replicas.other,
            template.routed_expert_parameters,
        )
        if replica_count + expert_count > template.distinct_parameters:
            raise ConfigError("distinct_parameters must include routed_expert_parameters and tp_replicas.")
        if self._expert.size == 1:
            expert_count = 0  # without expert parallelism, experts are ordinary parameters
        expert_data = GroupShape(data.size // self._expert.size, tensor.size * self._expert.size)
        ordinary_count = (template.distinct_parameters - expert_count - replica_count) // tensor.size + replica_count
        shards = [(data, ordinary_count), (expert_data, expert_count // expert_data.stride)]

        def reduce_scalar(shape: GroupShape) -> Operation:
            return CollectiveOperation("RingAllReduce", shape, max(_SCALAR_BYTES, shape.size))

        yield from (
            CollectiveOperation("ReduceScatter", shape, count * template.gradient_bytes) for shape, count in shards
        )
        for count in (replicas.sum, replicas.average):
            yield CollectiveOperation("RingAllReduce", tensor, count * template.gradient_bytes)
        yield from map(reduce_scalar, [self._world] * (2 if expert_count else 1))  # the gradient norm of each optimizer
        for shape, count in shards * (2 if expert_count else 1):  # each of Megatron's optimizers gathers everything
            yield CollectiveOperation("AllGather", shape, count * template.parameter_bytes)
        yield from map(reduce_scalar, (tensor, tensor, data))  # the report of the step
