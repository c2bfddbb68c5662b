"""The controller and link failures of a bare GraphML run."""

import csv
import math
import re
from typing import Any, NamedTuple

from merlinpy.api.script.control import create_controller
from merlinpy.api.script.failures import FailureOptions
from merlinpy.api.script.system import System
from merlinpy.engine import params, units
from merlinpy.engine.class_file import resolve_class
from merlinpy.engine.errors import ConfigError, prefix_errors
from merlinpy.engine.params import declare, param, positive

_CONVERGENCE_INTERVALS = 10  # the default warm-up, at the default control interval


class _Outage(NamedTuple):
    start: int
    end: float  # restore time in ps; infinite if the link is never restored
    a: str
    b: str


def _parse_outages(value: Any) -> list[_Outage]:
    """Parse outages, sorted by start time. Overlapping or adjacent outages of one link are merged."""
    rows = csv.reader(re.findall(r'(?:"[^"]*"|[^;\r\n])+', str(value)), skipinitialspace=True)
    outages_by_link: dict[frozenset[str], list[_Outage]] = {}
    for outage in sorted(_parse_outage([field.strip() for field in row]) for row in rows if "".join(row).strip()):
        link_outages = outages_by_link.setdefault(frozenset((outage.a, outage.b)), [])
        if link_outages and outage.start <= link_outages[-1].end:
            link_outages[-1] = link_outages[-1]._replace(end=max(link_outages[-1].end, outage.end))
        else:
            link_outages.append(outage)
    return sorted(outage for link_outages in outages_by_link.values() for outage in link_outages)


def _parse_outage(fields: list[str]) -> _Outage:
    if len(fields) not in (3, 4):
        raise ConfigError(f"write A,B,TIME or A,B,TIME,UNTIL, such as 3,7,20us, and not {','.join(fields)!r}.")
    start_time = units.picoseconds(fields[2])
    end_time = units.picoseconds(fields[3]) if len(fields) == 4 else math.inf
    if end_time <= start_time:
        raise ConfigError(f"UNTIL ({fields[3]}) must be after the failure's TIME ({fields[2]}).")
    return _Outage(start_time, end_time, fields[0], fields[1])


@declare
class ControlOptions(FailureOptions):
    controller: Any = param(
        resolve_class, "The controller that updates paths: dijkstra, a registered name, or FILE.py:CLASS.", None
    )
    control_interval: int | None = param(
        positive(units.picoseconds), "Time between the controller's measurements. [default: 2us]", None
    )
    fail_link: list[_Outage] | None = param(
        _parse_outages, "A,B,TIME[,UNTIL]: take down the link between the nodes A and B. Put ; between several.", None
    )
    sample_interval: int | None = param(
        positive(units.picoseconds), "Record a time series of utilisation and throughput, with this step.", None
    )


def _create_controller(options: ControlOptions) -> Any:
    if options.controller is None:
        if options.control_interval is not None:
            raise ConfigError("--control-interval needs a controller. Add --controller dijkstra.")
        return None
    interval_attributes = {"interval": f"{options.control_interval}ps"} if options.control_interval else {}
    return create_controller(options.controller, interval_attributes)


def get_convergence_time(options: ControlOptions) -> int:
    """Return the warm-up time in picoseconds that the controller needs to converge, or 0 without one."""
    controller = _create_controller(options)
    if controller is None:
        return 0
    interval = controller.interval or params.get_fields(controller.Params)["interval"].metadata["default"]
    return _CONVERGENCE_INTERVALS * units.picoseconds(interval)


def configure_failures(topo: Any, options: ControlOptions, seed: int) -> None:
    topo.addParams({"fail_links": options.fail_links, "fail_routers": options.fail_routers, "fail_seed": seed})
    topo.fail_at = None if options.fail_at is None else f"{options.fail_at}ps"
    for start_time, end_time, first_router, second_router in options.fail_link or ():
        with prefix_errors("--fail-link"):
            topo.fail_link(first_router, second_router, f"{start_time}ps")
        if end_time < math.inf:
            topo.restore_link(first_router, second_router, f"{end_time}ps")


def configure_control_plane(system: System, options: ControlOptions) -> None:
    if (controller := _create_controller(options)) is not None:
        system.addController(controller)
    if options.sample_interval is not None:
        system.sample_interval = f"{options.sample_interval}ps"
