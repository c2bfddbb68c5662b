"""The tables of a generated workload of Days 2.0."""

from typing import Any

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import Params, declare, one_of, param, parse_params
from merlinpy.frontends.days.converters import (
    declare_optional,
    declare_table,
    declare_unused,
    make_entries_converter,
    make_integer_converter,
    make_table_converter,
    parse_count,
    parse_nanoseconds,
    require_type,
)
from merlinpy.frontends.days.version2_keys import declare_refused

_parse_size = make_integer_converter(0, 2**53)
_parse_layer_count = make_integer_converter(1, 10_000)


@declare
class Layers(Params):
    first: Any = declare_unused()
    count: int = param(_parse_layer_count, "The number of layers.")
    kind: str = param(one_of("dense", "moe"), "dense or moe.")
    repeat: int = param(_parse_layer_count, "How often the range runs.", 1)


@declare
class Parallelism(Params):
    tp: int = param(parse_count, "The tensor-parallel degree.")
    ep: int = param(parse_count, "The expert-parallel degree.")
    pp: int = param(make_integer_converter(1, 1), "The pipeline degree, which must be 1.", 1)
    dp: int | None = declare_optional(parse_count, "The data-parallel degree.")


@declare
class Imbalance(Params):
    seed: int = param(make_integer_converter(0, 2**64 - 1), "The random seed.")
    zipf: int = param(make_integer_converter(0, 1), "1 makes some experts popular.")


@declare
class Template(Params):
    kind: str = param(one_of("moe_training", "moe_inference"), "moe_training or moe_inference.")
    layers: list[Layers] = param(make_entries_converter(Layers), "The ranges of layers.")
    hidden: int = param(parse_count, "The hidden size.")
    experts: int = param(make_integer_converter(1, 65_536), "Experts in a layer.")
    top_k: int = param(parse_count, "Experts per token.")
    activation_bytes: int = param(parse_count, "Bytes per activation.")
    parallelism: Parallelism = param(make_table_converter(Parallelism), "The degrees of parallelism.")
    expert_routing: str = param(one_of("uniform", "imbalanced"), "uniform or imbalanced.", "uniform")
    imbalanced: Imbalance | None = declare_table(Imbalance, "The draw of imbalanced experts.")
    transport: dict[str, Any] = param(require_type((dict,), "a table"), "flow_type, priority and traffic.")


@declare
class PassTimes(Params):
    fwd: int = param(parse_nanoseconds, "The forward pass.", 0)
    ig: int = param(parse_nanoseconds, "The input gradient.", 0)
    wg: int = param(parse_nanoseconds, "The weight gradient.", 0)


@declare
class TrainingTimes(Params):
    dense: PassTimes = param(make_table_converter(PassTimes), "A dense layer.", {})
    moe: PassTimes = param(make_table_converter(PassTimes), "A layer with experts.", {})


def _parse_training_times(value: Any) -> TrainingTimes:
    pass_times = dict.fromkeys(("fwd", "ig", "wg"), value)
    times: TrainingTimes = parse_params(
        TrainingTimes, value if isinstance(value, dict) else {"dense": pass_times, "moe": pass_times}
    )
    return times


def _parse_schedule(value: Any) -> str:
    if value == "overlap":
        raise ConfigError("overlap is not modelled. A TrainingJob overlaps communication and compute.")
    return one_of("serial")(value)


@declare
class Replicas(Params):
    sum: int = param(_parse_size, "Replicated parameters whose gradients are summed.")
    average: int = param(_parse_size, "Those whose gradients are averaged.")
    other: int = param(_parse_size, "Those whose gradients are not exchanged.")


@declare
class TrainingTemplate(Template):
    distinct_parameters: int = param(parse_count, "Parameters of the model.")
    routed_expert_parameters: int = param(_parse_size, "Those that belong to experts.")
    tp_replicas: Replicas = param(make_table_converter(Replicas), "Parameters that each tensor-parallel rank has.")
    sequence_length: int = param(parse_count, "Tokens in a sequence.")
    micro_batch: int = param(parse_count, "Sequences in a micro-batch.")
    global_batch: int = param(parse_count, "Sequences in the step.")
    parameter_bytes: int = param(parse_count, "Bytes per parameter.")
    gradient_bytes: int = param(parse_count, "Bytes per gradient.")
    compute_ns: TrainingTimes = param(_parse_training_times, "One time, or the times of each kind of layer.", 1)
    schedule: str = param(_parse_schedule, "serial.", "serial")
    vocab: Any = declare_unused()
    optimizer: Any = declare_unused()  # each of its keys has only one valid value, as has each of `loss`
    loss: Any = declare_unused()


@declare
class PhaseTimes(Params):
    attention_router: int = param(parse_nanoseconds, "Before the tokens leave.", 0)
    expert: int = param(parse_nanoseconds, "Between the two exchanges.", 0)
    combine: int = param(parse_nanoseconds, "After the second exchange.", 0)
    dense: int = param(parse_nanoseconds, "A dense layer.", 0)
    final: int = param(parse_nanoseconds, "Once per step.", 0)


@declare
class InferenceTimes(Params):
    prefill: PhaseTimes = param(make_table_converter(PhaseTimes), "The times of the prefill.")
    decode: PhaseTimes = param(make_table_converter(PhaseTimes), "The times of a decode step.", {})


@declare
class InferenceTemplate(Template):
    batch: int = param(parse_count, "The number of requests.")
    prompt_length: int = param(parse_count, "Tokens in a prompt.")
    decode_steps: int = param(make_integer_converter(0, 100_000), "Steps after the prefill.")
    compute_ns: InferenceTimes = param(make_table_converter(InferenceTimes), "The compute times of a layer.")


def _parse_template(values: dict[str, Any]) -> Any:
    return parse_params(InferenceTemplate if values.get("kind") == "moe_inference" else TrainingTemplate, values)


@declare
class Aicb(Params):
    trace: str = param(require_type((str,), "a file name"), "A SimAI workload, relative to the config.")
    fidelity: str = param(one_of("simai"), "simai. Days' megatron is not modelled.")
    expert_routing: str = param(one_of("uniform"), "uniform. Days' imbalanced is not modelled.")
    trace_sha256: Any = declare_unused()
    simai: Any = declare_unused()  # the settings of switches and NICs, which the flow level does not have


@declare
class Workload(Params):
    aicb: Aicb | None = declare_table(Aicb, "A step from a trace.")
    chakra: Any = declare_refused("a trace in a Days config, which `merlinpy replay` runs,")
    template: Template | None = declare_optional(require_type((dict,), "a table", _parse_template), "A generated step.")
    fidelity: str | None = declare_optional(one_of("packet", "flow"), "packet or flow. Days has no such key.")
