"""The results of a run. Attributes have the names of the JSON keys."""

from collections.abc import Iterator
from typing import Any

from merlinpy.engine.errors import ConfigError, suggest_name
from merlinpy.engine.io.table import Table, encode_json_lines, to_json_value
from merlinpy.engine.recorder import StatisticRow
from merlinpy.engine.records import field, get_field_names, record
from merlinpy.network.control.records import ControllerWork, CutOff, LinkRecord, Sample
from merlinpy.report.results.collectives import CollectiveTime
from merlinpy.report.results.packet_traces import PacketTrace
from merlinpy.report.results.ranks import Iteration, RankTime, RankTimeline

FORMAT = 1


@record
class NetworkSize:
    routers: int
    links: int  # router-to-router links
    endpoints: int


@record
class PacketCounts:
    sent: int
    delivered: int
    dropped: int
    in_flight: int
    hops: int  # traversals of router-to-router links
    detoured: int
    detoured_share: float  # `detoured` as a fraction of the packets that reached their first router
    dropped_by_reason: dict[str, int]
    marked: int = 0  # ECN marks, counted at each marking port
    pause_frames: int = 0
    trimmed: int = 0  # packets that a port cut to their header, which then counts as delivered or dropped


@record
class Latency:
    """Latency statistics in nanoseconds. Each field is None if no packet arrived."""

    mean: float | None
    p50: float | None
    p99: float | None
    max: float | None


@record
class Distribution:
    """`percent[i]` of the latencies are at most `latency_ns[i]`."""

    percent: list[float] = field(default_factory=list)
    latency_ns: list[float] = field(default_factory=list)


@record
class SourceLoad:
    """The traffic from one endpoint that arrived in a collection window. Loads are fractions of `link_bw`."""

    endpoint: int
    offered: float
    accepted: float
    packets: int
    mean_latency_ns: float | None


@record
class LoadPoint:
    """One offered load of one job, over its collection window."""

    job: int
    offered: float
    accepted: float
    saturated: bool
    packets: int
    latency_ns: Latency
    start_ps: int = 0
    end_ps: int = 0
    distribution: Distribution = field(default_factory=Distribution, repr=False)
    steady: bool | None = None  # whether the window shows no transient; None in results of 0.2.0 and earlier
    slowest_sources: list[SourceLoad] = field(default_factory=list, repr=False)  # slowest first


@record
class Window:
    """The fraction of a collection window that each link spent transmitting."""

    start_ps: int
    end_ps: int
    utilization: list[float] = field(repr=False)  # in the order of `links`


@record
class Flow:
    id: str | int
    delivered_packets: int
    delivered_bytes: int
    mean_delay_s: float | None  # mean packet delay, measured from the message's creation
    finish_s: float | None  # None if unfinished
    start_s: float | None = None  # start time of a FlowJob's flow; None for other flows and before the start
    resent_packets: int = 0
    # The remaining fields are set for the flows of a FlowJob.
    src: int | None = None
    dst: int | None = None
    size_bytes: int | None = None  # None for a flow with a duration
    ideal_time_s: float | None = None  # completion time of the flow alone, at the full rate of its path
    slowdown: float | None = None  # completion time divided by `ideal_time_s`, and at least 1


@record
class Percentiles:
    """Each field is None if there is no sample."""

    mean: float | None
    p50: float | None
    p95: float | None
    p99: float | None


@record
class FlowGroup:
    """The flows that are larger than those of the previous group. The percentiles cover the finished ones."""

    max_size_bytes: int
    flows: int
    unfinished: int
    completion_time_s: Percentiles
    slowdown: Percentiles


@record
class TracePoint:
    """The results of one job's trace. Latency is measured per message, not per packet."""

    job: int
    messages: int
    delivered_messages: int
    delivered_bytes: int
    finish_s: float | None
    latency_ns: Latency
    distribution: Distribution = field(default_factory=Distribution, repr=False)
    lost_messages: int = 0  # messages with at least one dropped packet


@record
class Advice:
    """A change that relieves a limit: multiply `parameter` by `factor`."""

    parameter: str
    factor: float
    links: list[list[str]] = field(default_factory=list)  # the ends of the links to change; empty for all


@record
class Diagnosis:
    """The bottleneck of one load, or of a run without loads."""

    limit: str  # a value of Limit
    text: str
    src: str | None = None  # the ends of the link that the text names, or the router of a crossbar
    dst: str | None = None
    utilization: float | None = None  # utilization of the link from `src` to `dst`, or of the router's busiest output
    job: int | None = None
    offered: float | None = None
    causes: dict[str, float] = field(default_factory=dict)  # fraction of the backlog attributed to each limit
    link_count: int = 0  # directed links over which a bandwidth or credit limit is spread
    advice: list[Advice] = field(default_factory=list)  # changes to apply together


@record
class RouterInfo:
    name: str
    endpoints: int
    place: dict[str, Any]  # x and y, Longitude and Latitude, level or group, where they are known


@record
class ComponentSettings:
    """The parameters of `count` components that one script object created."""

    part: str
    count: int
    parameters: dict[str, Any]


@record
class LinkUtilization:
    """One direction of one link, over the entire run. A platform's link has its name in `src`, and no `dst`."""

    src: str
    dst: str
    utilization: float
    packets: int


@record
class RunInfo:
    """Metadata that may differ between two runs of the same input."""

    version: str
    compiled: bool
    build_seconds: float
    run_seconds: float
    # The input file path, its arguments and the command-line options.
    input: dict[str, Any] = field(default_factory=dict)
    processes: int = 1  # processes that simulated a partition
    windows: int = 0  # number of synchronization windows
    exchanged_packets: int = 0
    flow_level_ranks: int = 0  # ranks simulated at the flow level, each for all ranks that are equivalent to it


@record
class RunData:
    """The measurements of a run. The subclass `Results` adds saving and plotting."""

    status: str  # finished, stopped, stalled or interrupted
    simulated_time_ps: int
    network: NetworkSize
    packets: PacketCounts
    loads: list[LoadPoint]
    links: list[LinkUtilization]
    statistics: list[StatisticRow]  # the enabled statistics at the end of the run
    notes: list[str]
    run: RunInfo = field(compare=False)
    # One entry per entry of `loads`, or one for a run without loads.
    diagnosis: list[Diagnosis] = field(default_factory=list)
    windows: list[Window] = field(default_factory=list)
    routers: list[RouterInfo] = field(default_factory=list, compare=False)
    configuration: list[ComponentSettings] = field(default_factory=list, compare=False)
    flows: list[Flow] = field(default_factory=list)
    flow_groups: list[FlowGroup] = field(default_factory=list)  # by ascending size
    traces: list[TracePoint] = field(default_factory=list)
    packet_traces: list[PacketTrace] = field(default_factory=list)
    collectives: list[CollectiveTime] = field(default_factory=list)
    ranks: list[RankTime] = field(default_factory=list)
    iterations: list[Iteration] = field(default_factory=list)
    rank_timelines: list[RankTimeline] = field(default_factory=list)
    series: list[Sample] = field(default_factory=list)
    link_events: list[LinkRecord] = field(default_factory=list)
    cut_off: list[CutOff] = field(default_factory=list)
    controllers: list[ControllerWork] = field(default_factory=list)
    format: int = FORMAT

    def __post_init__(self) -> None:
        for name, rows in self._get_values().items():
            if isinstance(rows, list) and name != "notes":
                setattr(self, name, Table(rows))

    def _get_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in get_field_names(type(self)) or ()}

    def tables(self) -> dict[str, Table[Any]]:
        return {name: rows for name, rows in self._get_values().items() if isinstance(rows, Table)}

    def to_pandas(self, table: str = "loads") -> Any:
        """One of `tables()` as a `pandas.DataFrame`."""
        tables = self.tables()
        if table not in tables:
            raise ConfigError(f"there is no table {table!r}. {suggest_name(table, tables)}")
        return tables[table].to_pandas()

    def utilization(self, load: LoadPoint | None = None) -> list[float]:
        """Return the utilization of each of `links` over the collection window of `load`, or over the entire run."""
        for window in self.windows if load else ():
            if load and (window.start_ps, window.end_ps) == (load.start_ps, load.end_ps):
                return window.utilization
        return [link.utilization for link in self.links]

    def find_saturation_load(self) -> LoadPoint | None:
        """Return the lowest saturated load, or the highest load if none is saturated."""
        return min(
            self.loads,
            key=lambda load: (not load.saturated, load.offered if load.saturated else -load.offered),
            default=None,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the data that `--json` writes."""
        return {"format": self.format, **to_json_value(self)}

    def to_json(self) -> str:
        return "".join(self.iterate_json())

    def iterate_json(self) -> Iterator[str]:
        """Yield the fragments of `to_json()`, which a large run writes without holding them all."""
        return encode_json_lines({"format": self.format} | self._get_values())
