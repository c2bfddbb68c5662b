"""Generates the programs of one training iteration."""

from merlinpy.traffic.collectives.call import AUTO, CollectiveCall, parse_members
from merlinpy.traffic.programs.program import Program
from merlinpy.traffic.programs.time_breakdown import BUBBLE
from merlinpy.traffic.training.layout import LayerCosts, TrainingLayout, round_duration

# Operations that block the main stream take precedence over the data stream, which overlaps with them.
_CATEGORIES = ("compute", "tensor", "expert", "pipeline", "data", "pipeline send", BUBBLE)
_MAIN_STREAM, _DATA_STREAM = 0, 1


def create_programs(layout: TrainingLayout, flop_rate: float) -> list[Program]:
    """Return a program for each rank. Ranks of one stage and one speed share their operations."""
    slowdowns, stage_size = layout.params.stragglers or {}, layout.stage_size
    builders: dict[tuple[int, float], _StageBuilder] = {}
    programs = []
    for rank in range(stage_size * layout.params.pipeline_parallel):
        key = (rank // stage_size, slowdowns.get(rank, 1.0))
        if key not in builders:
            builders[key] = _StageBuilder(layout, rank, flop_rate, key[1])
        builder = builders[key]
        peers = {peer: peer + rank - builder.rank for peer in builder.program.peers}
        groups = dict(zip(builder.call_members, layout.get_groups(rank), strict=True))
        programs.append(builder.program.rebind(peers, groups))
    return programs


class _StageBuilder:
    """Builds the program of `rank`: 1F1B over its micro-batches, then the gradient reduction and the optimizer."""

    def __init__(self, layout: TrainingLayout, rank: int, flop_rate: float, slowdown: float) -> None:
        self._layout, self._params = layout, layout.params
        self.rank = rank
        self.program = Program(_CATEGORIES)
        self._picoseconds_per_flop = 1e12 * slowdown / flop_rate
        self._groups = layout.get_groups(rank)
        self._rank_count = layout.stage_size * self._params.pipeline_parallel
        self.call_members = [parse_members(self._rank_count, group) for group in self._groups]
        self._calls: dict[tuple[str, int, range], CollectiveCall] = {}
        self._stage = rank // layout.stage_size
        self._layers = [layout.compute_layer_costs(layer) for layer in layout.get_layers(self._stage)]
        self._last_main_operation = self.program.add_compute(0)
        self._last_data_operation = self._last_main_operation
        self._add_pipeline_schedule()
        self._add_update(round_duration(self._params.optimizer_time * slowdown))

    def _add_pipeline_schedule(self) -> None:
        batch_count = self._params.micro_batches
        warmup_count = min(self._params.pipeline_parallel - 1 - self._stage, batch_count)
        for step in range(batch_count + warmup_count):
            if step < batch_count:
                self._add_pass(step, is_forward=True)
            if step >= warmup_count:
                self._add_pass(step - warmup_count, is_forward=False)

    def _add_pass(self, batch: int, is_forward: bool) -> None:
        params, program = self._params, self.program
        name = f"{'forward' if is_forward else 'backward'} {batch}"
        stride = self._layout.stage_size if is_forward else -self._layout.stage_size
        if 0 <= self.rank - stride < self._rank_count:
            self._append_main(program.add_receive(self.rank - stride, batch, _MAIN_STREAM, name, "pipeline"))
        layers = self._layers if is_forward else self._layers[::-1]
        is_sharded = params.sharding == "full"
        if is_sharded:
            self._add_data_collectives("allgather", layers[0])
        gather_operation = self._last_data_operation
        for index, layer in enumerate(layers):
            if is_sharded:  # wait for this layer's parameters, and prefetch those of the next
                self._wait_for_operation(gather_operation)
                if index + 1 < len(layers):
                    self._add_data_collectives("allgather", layers[index + 1])
                    gather_operation = self._last_data_operation
            if is_forward or params.recompute:
                self._add_layer(layer, name if is_forward else f"recompute {batch}", is_forward=True)
            if not is_forward:
                self._add_layer(layer, name, is_forward=False)
                if is_sharded or (params.overlap_gradients and batch == params.micro_batches - 1):
                    self._reduce_gradients(layer)
                if is_sharded and not params.overlap_gradients:
                    self._wait_for_operation(self._last_data_operation)
        if 0 <= self.rank + stride < self._rank_count:
            send = program.add_send(
                self.rank + stride, self._layout.stage_message_bytes, batch, name=name, category="pipeline send"
            )
            program.add_dependency(send, self._last_main_operation)

    def _add_layer(self, layer: LayerCosts, name: str, is_forward: bool) -> None:
        """Add the attention and feed-forward blocks. The backward pass has twice the flops."""
        layout, groups = self._layout, self._groups
        blocks = [(layer.attention_flops, False), (layer.feed_forward_flops, layer.has_experts)]
        for flops, has_experts in blocks if is_forward else blocks[::-1]:
            duration = round_duration(flops * (1 if is_forward else 2) * self._picoseconds_per_flop)
            if has_experts:
                self._add_main_collective("alltoall", layout.dispatch_bytes, groups.expert, "expert")
            self._append_main(self.program.add_compute(duration, _MAIN_STREAM, name))
            self._add_main_collective("allreduce", layout.activation_bytes, groups.tensor, "tensor")
            if has_experts:
                self._add_main_collective("alltoall", layout.dispatch_bytes, groups.expert, "expert")

    def _add_update(self, optimizer_time: int) -> None:
        params = self._params
        if not params.overlap_gradients and params.sharding != "full":
            for layer in reversed(self._layers):
                self._reduce_gradients(layer)
        self._wait_for_operation(self._last_data_operation)
        self._append_main(self.program.add_compute(optimizer_time, _MAIN_STREAM, "optimizer"))
        for layer in self._layers if params.sharding == "optimizer" else ():
            self._add_data_collectives("allgather", layer)

    def _reduce_gradients(self, layer: LayerCosts) -> None:
        self._add_data_collectives("allreduce" if self._params.sharding == "none" else "reduce_scatter", layer)

    def _add_data_collectives(self, operation: str, layer: LayerCosts) -> None:
        """Add collectives on the layer's parameters to the data stream, after the main stream's latest operation."""
        for size, group in (
            (layer.replicated_bytes, self._groups.data),
            (layer.expert_bytes, self._groups.expert_data),
        ):
            if size and len(group) > 1:
                index = self.program.add_collective(self._get_call(operation, size, group), _DATA_STREAM, "", "data")
                self.program.add_dependency(index, self._last_main_operation)
                self.program.add_dependency(index, self._last_data_operation)
                self._last_data_operation = index

    def _add_main_collective(self, operation: str, size: int, group: range, category: str) -> None:
        if len(group) > 1:
            call = self._get_call(operation, size, group)
            self._append_main(self.program.add_collective(call, _MAIN_STREAM, "", category))

    def _get_call(self, operation: str, size: int, group: range) -> CollectiveCall:
        if (operation, size, group) not in self._calls:
            call = CollectiveCall.parse(self._rank_count, operation, size, AUTO, group, {})
            self._calls[operation, size, group] = call
        return self._calls[operation, size, group]

    def _wait_for_operation(self, prerequisite: int) -> None:
        self._append_main(self.program.add_compute(0))
        self.program.add_dependency(self._last_main_operation, prerequisite)

    def _append_main(self, operation: int) -> None:
        self.program.add_dependency(operation, self._last_main_operation)
        self._last_main_operation = operation
