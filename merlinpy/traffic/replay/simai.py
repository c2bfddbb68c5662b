"""SimAI's workload files: a table of layers, which every rank runs forwards and then backwards."""

import re
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError, prefix_errors, suggest_name
from merlinpy.engine.io.input import iterate_lines
from merlinpy.engine.params import integer, number
from merlinpy.traffic.collectives.algorithm_registry import MAX_RANKS
from merlinpy.traffic.programs.program import NO_STREAM, Program
from merlinpy.traffic.replay.params import WorkloadOptions
from merlinpy.traffic.replay.workload import CallFactory, Workload

POLICY = re.compile(r"(MICRO|DATA|MODEL|DISTRIBUTED_INFERENCE|HYBRID_[A-Z_]+)\b")
_COLLECTIVE = re.compile(r"(ALLREDUCE|ALLGATHER|REDUCESCATTER|ALLTOALL)(_EP|_DP_EP)?")
_DEGREE_KEYS = ("model_parallel_NPU_group", "ep", "pp", "vpp", "ga", "all_gpus")
_LIST_KEYS = ("checkpoints", "checkpoint_initiates")
_FIELD_COUNT = 12
_MIN_FORWARD_BYTES = 4096
_GRADIENT_STREAM = 1
_parse_amount = integer(0, units.MAX_TIME // 1000)


class _Phase(NamedTuple):
    compute_time: int  # in ps
    operation: str  # empty if the phase has no collective
    group: str  # "TP", "DP", "EP" or "DP_EP"
    size: int


class _Layer(NamedTuple):
    name: str
    forward: _Phase
    input_gradient: _Phase
    weight_gradient: _Phase
    update_time: int


class SimAiWorkload(Workload):
    """The ranks of a pipeline stage are consecutive. As in SimAI, stages exchange no messages."""

    TITLE: ClassVar[str] = "SimAI"
    OPTION_NAMES: ClassVar[tuple[str, ...]] = ("algorithm",)

    def __init__(self, path: str) -> None:
        self._degrees: dict[str, int] = {}
        self._row_lists: dict[str, set[int]] = {key: set() for key in _LIST_KEYS}
        line_number, (self._policy, *tokens) = next(_iterate_rows(path))
        with prefix_errors(f"{path}, line {line_number}"):
            self._read_header(iter(tokens[self._policy.startswith("HYBRID_DLRM") :]))
        super().__init__(path, self._degrees.get("all_gpus"))

    def _read_header(self, tokens: Iterator[str]) -> None:
        for token in tokens:
            key = token.removesuffix(":")
            with prefix_errors(key):
                value = next(tokens, "")
                if key in _DEGREE_KEYS:
                    self._degrees[key] = integer(1, MAX_RANKS)(value)
                elif key in _LIST_KEYS:
                    self._row_lists[key] = {integer(0)(next(tokens, "")) for _ in range(integer(0)(value))}
                elif key == "pp_comm":
                    number(value)
                else:
                    raise ConfigError(f"SimAI has no such key. {suggest_name(key, [*_DEGREE_KEYS, *_LIST_KEYS])}")

    def choose_rank_count(self, endpoint_count: int) -> int:
        """If the network is too small for the whole pipeline, return the size of one stage."""
        rank_count, stage_count = self.rank_count or endpoint_count, self._degrees.get("pp", 1)
        return rank_count if rank_count <= endpoint_count else max(rank_count // stage_count, 1)

    def read_programs(self, rank_count: int, options: WorkloadOptions) -> list[Program]:
        stage_size, tensor_degree, expert_degree = self._check_degrees(rank_count)
        layers = self._read_layers()
        ranks = range(rank_count)
        # Each kind of group has `size` ranks at intervals of `stride`.
        shapes = {
            "TP": (1, tensor_degree),
            "DP": (tensor_degree, stage_size // tensor_degree),
            "EP": (tensor_degree, expert_degree),
            "DP_EP": (tensor_degree * expert_degree, stage_size // tensor_degree // expert_degree),
        }

        def list_groups(rank: int) -> dict[str, Sequence[int]]:
            return {
                kind: ranks[rank - rank // stride % size * stride :: stride][:size]
                for kind, (stride, size) in shapes.items()
            }

        first_groups = list_groups(0)
        program = _ProgramBuilder(CallFactory(options.algorithm), first_groups).build_program(
            layers, self._policy, *self._row_lists.values()
        )
        return [
            program.rebind(groups={first_groups[kind]: group for kind, group in list_groups(rank).items()})
            for rank in ranks
        ]

    def _check_degrees(self, rank_count: int) -> tuple[int, int, int]:
        """Return the number of ranks in a pipeline stage, and the tensor and expert degrees."""
        degrees, gpu_count = self._degrees, self.rank_count or rank_count
        stage_count, expert_degree = degrees.get("pp", 1), degrees.get("ep", 1)
        tensor_degree = degrees.get(
            "model_parallel_NPU_group", gpu_count // stage_count if self._policy == "MODEL" else 1
        )
        if gpu_count % (tensor_degree * stage_count * expert_degree):
            raise ConfigError(
                f"{self.path}: the degrees model_parallel_NPU_group ({tensor_degree}), pp ({stage_count}) and ep "
                f"({expert_degree}) multiply to a number that does not divide the {gpu_count:,} GPUs."
            )
        stage_size = gpu_count // stage_count
        if rank_count % stage_size or rank_count > gpu_count:
            raise ConfigError(
                f"{self.path} has {stage_count} pipeline stage(s) of {stage_size:,} GPUs, "
                f"and the job has {rank_count:,} ranks."
            )
        if stage_count > 1:
            bubble_fraction = (stage_count - 1) / (degrees.get("ga", 1) * degrees.get("vpp", 1))
            self.notes.append(
                f"The times are those of {rank_count // stage_size} of {stage_count} pipeline stages, since "
                f"the file has no schedule. SimAI's report would add a bubble of {bubble_fraction:.1%} of the compute "
                "and blocking communication, and the transfers between stages."
            )
        return stage_size, tensor_degree, expert_degree

    def _read_layers(self) -> list[_Layer]:
        rows = _iterate_rows(self.path)
        next(rows)
        line_number, fields = next(rows, (2, []))
        with prefix_errors(f"{self.path}, line {line_number}: the number of rows"):
            declared_count = integer(1)(" ".join(fields))
        layers: list[_Layer] = []
        for line_number, fields in rows:
            if len(layers) == declared_count:
                self.notes.append(
                    f"{self.path} declares {declared_count:,} rows, so, as in SimAI, the rest are not run."
                )
                break
            with prefix_errors(f"{self.path}, line {line_number}"):
                layers.append(self._parse_layer(fields))
        if not layers:
            raise ConfigError(f"{self.path} is truncated: it has no rows.")
        if len(layers) < declared_count and "all_gpus" in self._degrees:
            raise ConfigError(
                f"{self.path} is truncated: it declares {declared_count:,} rows, and has {len(layers):,}."
            )
        if len(layers) < declared_count:  # one of the model files that AICB ships, which lack all_gpus, is like this
            self.notes.append(
                f"{self.path} may be truncated: it declares {declared_count:,} rows, and has {len(layers):,}."
            )
        return layers

    def _parse_layer(self, fields: list[str]) -> _Layer:
        expected_count = _FIELD_COUNT + (self._policy == "HYBRID_CUSTOMIZED")
        if len(fields) != expected_count:
            raise ConfigError(f"the row is truncated or malformed: it has {len(fields)} fields, not {expected_count}.")
        phases = []
        for column, default_group in ((2, "TP"), (5, "TP"), (8, "DP")):
            compute_time, name, size = fields[column : column + 3]
            match = _COLLECTIVE.fullmatch(name)
            if not match and name != "NONE":
                raise ConfigError(f"{name!r} is not NONE, ALLREDUCE, ALLGATHER, REDUCESCATTER or ALLTOALL.")
            operation = match[1].lower().replace("reducescatter", "reduce_scatter") if match else ""
            group = match[2][1:] if match and match[2] else default_group
            phases.append(_Phase(1000 * _parse_amount(compute_time), operation, group, _parse_amount(size)))
        forward, input_gradient, weight_gradient = phases
        forward = forward._replace(size=forward.size and max(forward.size, _MIN_FORWARD_BYTES))
        return _Layer(fields[0], forward, input_gradient, weight_gradient, 1000 * _parse_amount(fields[11]))


class _ProgramBuilder:
    def __init__(self, calls: CallFactory, groups: dict[str, Sequence[int]]) -> None:
        self._calls = calls
        self._groups = groups
        self._program = Program()
        self._last_index: int | None = None  # the latest blocking operation

    def build_program(self, layers: list[_Layer], policy: str, checkpoints: set[int], initiators: set[int]) -> Program:
        if policy == "MICRO":  # only the weight gradients' collectives, one after another
            for layer in layers:
                self._add_phase(layer.name, layer.weight_gradient._replace(compute_time=0))
            return self._program
        for layer in layers:
            self._add_phase(f"{layer.name} forward", layer.forward)
        for index, layer in reversed(list(enumerate(layers)) if policy != "DISTRIBUTED_INFERENCE" else []):
            if index in initiators:
                first_index = max((checkpoint for checkpoint in checkpoints if checkpoint <= index), default=index)
                for recomputed_layer in layers[first_index:index]:
                    self._add_phase(f"{recomputed_layer.name} recomputation", recomputed_layer.forward)
            self._add_phase(f"{layer.name} input gradient", layer.input_gradient)
            self._add_weight_gradient(layer)
        return self._program

    def _append_operation(self, index: int) -> None:
        if self._last_index is not None:
            self._program.add_dependency(index, self._last_index)
        self._last_index = index

    def _add_phase(self, name: str, phase: _Phase, stream: int = NO_STREAM) -> bool:
        """Add the computation and then the collective. Return whether there is a collective."""
        if phase.compute_time:
            self._append_operation(self._program.add_compute(phase.compute_time, name=name))
        group = self._groups[phase.group]
        if not (phase.operation and phase.size and len(group) > 1):
            return False
        call = self._calls.get_call(phase.operation, phase.size, group)
        self._append_operation(self._program.add_collective(call, stream, f"{name} {phase.operation}"))
        return True

    def _add_weight_gradient(self, layer: _Layer) -> None:
        """The next layer waits for the computation, but not for the collective or the update."""
        name, phase = f"{layer.name} weight gradient", layer.weight_gradient
        self._add_phase(name, phase._replace(operation=""))
        compute_index = self._last_index
        if self._add_phase(name, phase._replace(compute_time=0), _GRADIENT_STREAM):
            self._append_operation(self._program.add_compute(layer.update_time, NO_STREAM, f"{layer.name} update"))
            self._last_index = compute_index


def _iterate_rows(path: str) -> Iterator[tuple[int, list[str]]]:
    return (
        (line_number, fields) for line_number, line in enumerate(iterate_lines(path), 1) if (fields := line.split())
    )
