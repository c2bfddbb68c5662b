"""The failures of a topology: those that its script schedules, and those that a failure study draws."""

from typing import TYPE_CHECKING, Any, NamedTuple

from merlinpy.engine import units
from merlinpy.engine.errors import ConfigError
from merlinpy.engine.params import Params, declare, param, parse_fraction
from merlinpy.traffic.params import parse_seed

if TYPE_CHECKING:
    from merlinpy.network.control.links import LinkChange
    from merlinpy.network.routing.graph import RouterGraph


@declare
class FailureOptions(Params):
    fail_links: float | None = param(
        parse_fraction, "Fraction of the links that fails, drawn by the seed. The graph stays connected.", None
    )
    fail_routers: float | None = param(
        parse_fraction, "Fraction of the routers that fails, drawn by the seed. The others stay connected.", None
    )
    fail_at: int | None = param(units.picoseconds, "Time of those failures. [default: from the start]", None)


@declare
class FailureParams(FailureOptions):
    fail_seed: int = param(parse_seed, "Seed of fail_links and fail_routers.", 0)


class FailurePlan(NamedTuple):
    link_changes: tuple[LinkChange, ...] = ()
    down_links: frozenset[tuple[int, int]] = frozenset()  # down from the start and never restored; both directions
    failed_addresses: frozenset[int] = frozenset()  # the endpoints of the routers that are down from the start
    notes: tuple[str, ...] = ()


def plan_failures(
    graph: RouterGraph, params: FailureParams, link_changes: tuple[LinkChange, ...], routers: tuple[Any, ...]
) -> FailurePlan:
    """Add the random failures of `params` to the script's `link_changes` and its (router, time) failures `routers`."""
    from merlinpy.network.control import random_failures
    from merlinpy.network.control.links import LinkChange, get_link_ends, get_router_id

    if params.fail_at is not None and params.fail_links is None and params.fail_routers is None:
        raise ConfigError("fail_at is the time of fail_links or fail_routers, and neither is set.")
    changes, notes, fail_time = list(link_changes), [], params.fail_at or 0
    failed_addresses: set[int] = set()
    time_text = f"fail at {units.format_time(fail_time)}" if fail_time else "are down from the start"

    def fail_router(router: int, time: int) -> None:
        peers = sorted(set(graph.neighbours[router]) - {router})
        changes.extend(LinkChange("failed", router, peer, time) for peer in peers)
        failed_addresses.update(() if time else graph.endpoints[router])

    def find_links(kind: str, max_time: float) -> set[tuple[int, int]]:
        selected_changes = (change for change in changes if change.kind == kind and change.time <= max_time)
        pairs = [get_link_ends(graph, change.a, change.b) for change in selected_changes]
        return {*pairs, *((second_id, first_id) for first_id, second_id in pairs)}

    for node, time in routers:
        fail_router(get_router_id(graph, node), time)
    if params.fail_routers:
        drawn_routers = random_failures.draw_routers(
            graph, params.fail_routers, params.fail_seed, find_links("failed", fail_time)
        )
        for router in drawn_routers:
            fail_router(router, fail_time)
        notes.append(f"{len(drawn_routers):,} of {graph.size:,} routers {time_text} (fail_routers).")
    if params.fail_links:
        links = random_failures.draw_links(graph, params.fail_links, params.fail_seed, find_links("failed", fail_time))
        changes += (LinkChange("failed", *link, fail_time) for link in links)
        link_count = len(random_failures.list_links(graph))
        unit = "links" if graph.is_simple else "links, parallel ones counted once,"
        notes.append(f"{len(links):,} of {link_count:,} {unit} {time_text} (fail_links).")
    down_links = find_links("failed", 0) - find_links("restored", units.MAX_TIME)
    return FailurePlan(tuple(changes), frozenset(down_links), frozenset(failed_addresses), tuple(notes))
