"""Result records of link changes and controllers."""

from merlinpy.engine.records import record


@record
class Sample:
    """One point of the time series. Traffic and utilization are the fractions of time that links were busy."""

    start_ps: int
    end_ps: int
    injected: float  # mean utilization of the links from endpoints
    throughput: float  # mean utilization of the links to endpoints
    mean_utilization: float  # mean utilization of the router-to-router links
    max_utilization: float
    path_changes: int  # number of installed path sets and next-hop entries
    dropped: int


@record
class LinkRecord:
    time_ps: int
    event: str  # failed, restored or bandwidth
    a: str
    b: str
    bandwidth: float | None  # bits per second


@record
class CutOff:
    """An interval in which `endpoints` (addresses) were disconnected from the largest connected component."""

    start_ps: int
    end_ps: int | None  # None if the interval lasted until the end of the run
    endpoints: list[int]


@record
class ControllerWork:
    name: str
    updates: int
    refused: int
    path_changes: int
