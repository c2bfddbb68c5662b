"""The traffic of a bare GraphML run."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from merlinpy import api
from merlinpy.api.script.jobs import Job
from merlinpy.engine import params
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import Params, declare, one_of, param
from merlinpy.traffic.demand import PATTERNS, demand
from merlinpy.traffic.params import OfferedLoadParams, TraceParams, parse_seed
from merlinpy.traffic.placement import JobPlacement

if TYPE_CHECKING:
    from merlinpy.network.routing.demand import Demand
    from merlinpy.network.routing.graph import RouterGraph

# Options specific to one traffic type, each mapped to (traffic type, attribute name).
_PATTERN_OPTIONS = {
    "shift": ("shift", "shift"),
    "hot_spots": ("hot_spot", "hot_spots"),
    "hot_share": ("hot_spot", "hot_share"),
    "torus_shape": ("tornado", "shape"),
    "worst_case": ("worst_case", "method"),
    "matrix": ("matrix", "file"),
    "matrix_between": ("matrix", "between"),
    "matrix_scale": ("matrix", "scale"),
    "messages": ("trace", "file"),
    "time_unit": ("trace", "time_unit"),
    "speedup": ("trace", "speedup"),
}
_ALIASES = {"hotspot": "hot_spot", "worst": "worst_case", "worstcase": "worst_case"}
_OFFERED_LOAD_OPTIONS = ("load", "arrivals", "warmup_time", "collect_time")


def _parse_traffic_type(value: Any) -> str:
    traffic_name = str(value).strip().lower().replace("-", "_")
    return one_of(*PATTERNS, "trace")(_ALIASES.get(traffic_name, traffic_name))


def _declare_option(declaration: type, name: str, help: str, *, is_list: bool = False) -> Any:
    """Declare an option that is validated like the parameter `name` of `declaration` and stored unconverted."""

    def convert_value(value: Any) -> Any:
        value = f"[{value.strip('[]')}]" if is_list and isinstance(value, str) else value
        params.get_fields(declaration)[name].metadata["convert"](value)
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    return param(convert_value, help, None)


def _declare_pattern_option(option: str, help: str, *, is_list: bool = False) -> Any:
    traffic_type, attribute_name = _PATTERN_OPTIONS[option]
    declaration = TraceParams if traffic_type == "trace" else PATTERNS[traffic_type].Params
    return _declare_option(declaration, attribute_name, help, is_list=is_list)


@declare
class PatternOptions(Params):
    traffic: str | None = param(_parse_traffic_type, f"{', '.join(PATTERNS)} or trace. [default: uniform]", None)
    seed: int = param(parse_seed, "Seed of all random number generators.", 0)
    shift: Any = _declare_pattern_option("shift", "Shift traffic's distance. [default: half of the endpoints]")
    hot_spots: Any = _declare_pattern_option("hot_spots", "The hot endpoints, such as 0,5. [default: 0]", is_list=True)
    hot_share: Any = _declare_pattern_option("hot_share", "Fraction of packets sent to the hot spots. [default: 0.1]")
    torus_shape: Any = _declare_pattern_option(
        "torus_shape", "Tornado traffic's torus, such as 8x8. [default: a ring of endpoints]"
    )
    worst_case: Any = _declare_pattern_option(
        "worst_case", "bottleneck, or longest for the most hops. [default: bottleneck]"
    )
    matrix: Any = _declare_pattern_option("matrix", "A file with a demand matrix.")
    matrix_between: Any = _declare_pattern_option(
        "matrix_between", "The matrix's indices: endpoints or routers. [default: from the file]"
    )
    matrix_scale: Any = _declare_pattern_option(
        "matrix_scale", "Matrix normalization: busiest, rows or none. [default: busiest]"
    )


@declare
class TrafficOptions(PatternOptions):
    load: Any = _declare_option(
        OfferedLoadParams,
        "offered_load",
        "Offered load as a fraction of the host link bandwidth, or a list: 0.1,0.5. [default: 0.2]",
        is_list=True,
    )
    arrivals: Any = _declare_option(
        OfferedLoadParams, "arrivals", "Arrival process: fixed or poisson. [default: fixed]"
    )
    message_size: Any = _declare_option(OfferedLoadParams, "message_size", "Size of a packet. [default: 256B]")
    warmup_time: Any = _declare_option(
        OfferedLoadParams,
        "warmup_time",
        "Time before measuring, for all loads or for each. [default: 20us, or until steady]",
        is_list=True,
    )
    collect_time: Any = _declare_option(
        OfferedLoadParams,
        "collect_time",
        "Time measured, for all loads or for each. [default: 20us, or until enough packets]",
        is_list=True,
    )
    messages: Any = _declare_pattern_option("messages", "A file with a trace of timed messages.")
    time_unit: Any = _declare_pattern_option("time_unit", "The unit of a trace's times, if the file gives none.")
    speedup: Any = _declare_pattern_option("speedup", "Divides a trace's times. [default: 1]")
    flows: Any = param(params.anything, "A file of flows in HPCC's format, in place of packet traffic.", None)
    flow_sizes: Any = param(params.anything, "A file with a size CDF, for Poisson flows at --load (0.3).", None)
    duration: Any = param(params.anything, "Time during which Poisson flows start. [default: for 5,000 flows]", None)


def has_flows(values: Mapping[str, Any]) -> bool:
    """Return whether the options in `values` select flows, which run on Ethernet, in place of packets."""
    return values.get("flows") is not None or values.get("flow_sizes") is not None


def _create_flow_job(endpoint_count: int, options: TrafficOptions) -> Job:
    for option in params.get_fields(TrafficOptions).keys() - {"flows", "flow_sizes", "duration", "load", "seed"}:
        if getattr(options, option) is not None:
            raise ConfigError(f"{_format_flag(option)} is for packet traffic, and has no meaning for flows.")
    loads = params.several(params.number)(() if options.load is None else options.load)
    if len(loads) > 1:
        raise ConfigError("--load takes one value for flows. For several, use: merlinpy sweep --vary load=0.3,0.5")
    job: Job = api.FlowJob(0, endpoint_count, flow_file=options.flows, flow_sizes=options.flow_sizes, seed=options.seed)
    job.load, job.duration = next(iter(loads), None), options.duration
    return job


def _format_flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def _select_traffic(options: PatternOptions, endpoint_count: int) -> tuple[str, dict[str, Any]]:
    """Return the traffic type and its attributes. A type-specific option implies its traffic type."""
    specified_options = {
        option_name: value
        for option_name in _PATTERN_OPTIONS
        if (value := getattr(options, option_name, None)) is not None
    }
    selected_type = options.traffic or next((_PATTERN_OPTIONS[option][0] for option in specified_options), "uniform")
    attributes: dict[str, Any] = {"shift": endpoint_count // 2} if selected_type == "shift" else {}
    if selected_type == "bit_complement":
        attributes["silent_middle"] = True
    for option, value in specified_options.items():
        traffic_type, attribute_name = _PATTERN_OPTIONS[option]
        if traffic_type != selected_type:
            raise ConfigError(
                f"{_format_flag(option)} has no meaning for {selected_type} traffic. Use --traffic {traffic_type}."
            )
        attributes[attribute_name] = value
    for option, (traffic_type, attribute_name) in _PATTERN_OPTIONS.items():
        if traffic_type == selected_type and attribute_name == "file" and option not in specified_options:
            raise ConfigError(f"{selected_type} traffic needs {_format_flag(option)} FILE.")
    return selected_type, attributes


def compute_demand(graph: RouterGraph | JobPlacement, options: PatternOptions) -> Demand:
    """Return the demand matrix of the traffic pattern that `options` select."""
    if options.traffic == "trace":
        raise ConfigError("a trace has no constant demand matrix. Choose a pattern or a matrix.")
    placement = graph if isinstance(graph, JobPlacement) else JobPlacement.from_graph(graph)
    traffic_type, attributes = _select_traffic(options, placement.size)
    return demand(placement, traffic_type, options.seed, **attributes)


def create_job(endpoint_count: int, options: TrafficOptions, link_bw: str) -> Job:
    """Return a job on `endpoint_count` endpoints, with no network interface set."""
    if has_flows(vars(options)):
        return _create_flow_job(endpoint_count, options)
    if options.duration is not None:
        raise ConfigError("--duration is for --flow-sizes. Packet traffic has --warmup-time and --collect-time.")
    traffic_type, attributes = _select_traffic(options, endpoint_count)
    message_size = options.message_size or "256B"
    if traffic_type == "trace":
        for option in _OFFERED_LOAD_OPTIONS:
            if getattr(options, option) is not None:
                raise ConfigError(f"{_format_flag(option)} has no meaning for a trace, which has its own times.")
        trace_job: Job = api.TraceJob(0, endpoint_count, packet_size=message_size, **attributes)
        return trace_job
    pattern_class = getattr(api, f"{PATTERNS[traffic_type].__name__}Target")
    job: Job = api.OfferedLoadJob(
        0, endpoint_count, link_bw=link_bw, message_size=message_size, seed=options.seed, drain_time="100us"
    )
    job.pattern = pattern_class(**attributes)
    job.offered_load = 0.2 if options.load is None else options.load
    job.arrivals = options.arrivals
    job.warmup_time = options.warmup_time or "20us"
    job.collect_time = options.collect_time or "20us"
    return job
