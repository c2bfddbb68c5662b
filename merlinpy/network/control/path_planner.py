"""DijkstraController's estimates of demand and link load, which are the balancer's input."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from merlinpy.network.control.arrays import view_as_array
from merlinpy.network.control.balancer import CONGESTION_PENALTY, Balancer, PathChanges, copy_to_vec
from merlinpy.network.control.link_weights import LinkWeights

if TYPE_CHECKING:
    from merlinpy.network.control.view import View

_MIN_GAIN = 0.1  # filter weight of a new measurement under steady traffic
_NEW_DEMAND_GAIN = 0.45  # a larger filter weight means that the demand has changed
_ANNEALING_DIVISORS = (16, 8, 4, 2, 1)
_IDLE_FRACTION = 1e-6  # a pair below this fraction of a link's bandwidth counts as idle
_BACKPRESSURE_FRACTION = 0.02  # above this blocked fraction of all traffic, utilization underestimates load
_SIGNIFICANCE_SIGMAS = 3  # significance threshold, in standard deviations
_MAX_BASE_CREDIT = 20_000  # limit on the work per interval that is granted without traffic, in the balancer's units
_RESERVE_INTERVALS = 100  # unused work accumulates up to this many base credits, for a change in demand
_BACKLOG_FRACTION = 0.1  # a queue that takes this fraction of the measured time to send is a backlog
_DRAIN_INTERVALS = 4  # a backlog counts as the load that would drain it in this many intervals


class _PendingUpdate(NamedTuple):
    """An update that the measurements do not yet reflect, with the bits per second that it adds to each link."""

    due_time: int
    actual_rates: NDArray[Any]
    planned_rates: NDArray[Any]
    pairs: list[tuple[int, int]]


class PathPlanner:
    """Averages measurements while the traffic is steady, and corrects them for updates that they do not yet reflect.

    Neither noise nor delay therefore makes the controller move the same traffic twice.
    """

    def __init__(self, view: View, owner: int, params: Any, add_note: Callable[[str], None]) -> None:
        installer = self._installer = view._installer
        self._params = params
        self._add_note = add_note
        self._balancer = Balancer(installer.get_path_tables(), installer.owners, owner, view.max_hops, params)
        self._routers = list(range(len(view.names)) if installer.is_nonminimal else view.hosts)
        self._owners = view_as_array(installer.owners).reshape(view.demand.shape)
        self._owner = owner
        endpoint_counts = np.array([max(len(addresses), 1) for addresses in installer.graph.endpoints])
        self._line_rates = (view.host_bandwidth / endpoint_counts)[:, None]
        self._demand, self._blocked_demand, self._blocked_counts = np.zeros((3, *view.demand.shape))
        self._link_rates = np.zeros(len(view.links))  # bits per second after all pending updates take effect
        self._gain = np.inf
        self._base_credit = min(len(view.names) * len(view.links), _MAX_BASE_CREDIT)
        self._work_credit = _RESERVE_INTERVALS * self._base_credit
        self._pending_updates: deque[_PendingUpdate] = deque()

    def balance_paths(self, view: View, now: int) -> PathChanges:
        self._update_estimates(view)
        hop_count = view.utilization @ view.bandwidth / max(view.demand.sum(), 1) * view.packets
        interval_credit = self._base_credit + int(view.packets + hop_count) // 2
        self._work_credit = min(self._work_credit, _RESERVE_INTERVALS * self._base_credit) + interval_credit
        planned_demand, link_loads = self._estimate_demand(view, now)
        weights = self._create_weights(view, link_loads)
        is_selected = (self._owners == self._owner).any(axis=1)
        if (
            self._blocked_counts.any()
            or weights.compute_penalty(self._compute_significant_peak(view, link_loads)) > CONGESTION_PENALTY
        ):
            is_selected |= planned_demand.any(axis=1)
        if not is_selected.any():
            return {}
        for update in self._pending_updates:
            if update.due_time > now:  # the update is not installed yet
                planned_demand[tuple(np.array(update.pairs).T)] = -1
        sources = np.flatnonzero(is_selected).tolist()
        planned_rates, sent_rates = copy_to_vec(planned_demand.ravel()), copy_to_vec(self._demand.ravel())
        # A steep penalty converges slowly from a distant start, so a new overload begins with flatter ones.
        is_new_overload = self._gain > _NEW_DEMAND_GAIN and link_loads.max(initial=0) > 1
        steepnesses = [
            self._params.steepness / divisor for divisor in (_ANNEALING_DIVISORS if is_new_overload else (1,))
        ]
        changes = self._balancer.balance_paths(
            weights, steepnesses, sources, planned_rates, sent_rates, self._work_credit
        )
        self._work_credit -= self._balancer.get_work()
        return self._record_changes(changes, weights, link_loads, view, now)

    def repair_paths(self, view: View, now: int) -> PathChanges:
        planned_demand, link_loads = self._estimate_demand(view, now)
        weights = self._create_weights(view, link_loads)
        planned_rates, sent_rates = copy_to_vec(planned_demand.ravel()), copy_to_vec(self._demand.ravel())
        changes = self._balancer.repair_paths(weights, self._routers, planned_rates, sent_rates)
        if hop_count := self._balancer.rejected_hop_count:
            note = self._installer.format_channel_error("A path around a failed link", hop_count, view.max_hops)
            self._add_note(note)
        return self._record_changes(changes, weights, link_loads, view, now)

    def _compute_significant_peak(self, view: View, link_loads: NDArray[Any]) -> float:
        """Return the maximum link utilization after subtracting the sampling noise."""
        packet_utilization = view.demand.sum() / max(view.packets, 1) / view.bandwidth
        standard_deviation = np.sqrt(np.maximum(link_loads, 0) * packet_utilization * self._gain)
        return float((link_loads - _SIGNIFICANCE_SIGMAS * standard_deviation).max(initial=0))

    def _update_estimates(self, view: View) -> None:
        link_rates = view.utilization * view.bandwidth
        while self._pending_updates and self._pending_updates[0].due_time <= view.start:
            self._pending_updates.popleft()
        for update in self._pending_updates:
            link_rates += update.actual_rates * min((update.due_time - view.start) / (view.time - view.start), 1)
        demand_difference = view.demand - self._demand
        np.fill_diagonal(demand_difference, 0)
        # Packet counts have Poisson noise. Any larger difference is a change in demand, and raises the gain.
        total_demand = view.demand.sum()
        noise_variance = (
            total_demand / max(view.packets, 1) * (total_demand + self._demand.sum()) / 2 * (1 + min(self._gain, 1))
        )
        innovation_gain = 1 - noise_variance / max(float(np.square(demand_difference).sum()), 1)
        gain = self._gain = max(1 / (1 / self._gain + 1), innovation_gain, _MIN_GAIN)
        self._link_rates += gain * (link_rates - self._link_rates)
        self._demand += gain * demand_difference
        idle_rate = _IDLE_FRACTION * view.bandwidth.min(initial=np.inf)
        self._demand[self._demand < idle_rate] = 0
        if self._blocked_counts.any() or view.held.any():
            self._blocked_counts += gain * (view.held - self._blocked_counts)
            self._blocked_demand += gain * (view.held_demand - self._blocked_demand)
            is_unblocked = (self._blocked_demand < idle_rate) | (self._demand == 0)
            self._blocked_counts[is_unblocked] = self._blocked_demand[is_unblocked] = 0

    def _estimate_demand(self, view: View, now: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the demand to plan for, and the link utilization that it would cause.

        The rate of a blocked endpoint reflects congestion, not its demand. All blocked endpoints are assumed to demand
        the same fraction of their link bandwidth: the fraction that just saturates the network.
        """
        backlog_times = view.queued / view.bandwidth * 1e12 * view.up
        has_backlog = backlog_times.max(initial=0) > _BACKLOG_FRACTION * (view.time - view.start)
        if not (has_backlog or self._blocked_counts.any()):
            return self._demand.copy(), self._link_rates / view.bandwidth
        line_rate_demand = self._blocked_counts * self._line_rates
        unblocked_demand = np.maximum(self._demand - self._blocked_demand, 0)
        pending_updates = [update for update in self._pending_updates if update.due_time > now]
        if has_backlog or self._blocked_demand.sum() > _BACKPRESSURE_FRACTION * self._demand.sum():
            # Overloaded links appear just full and those that wait for credits idle, so compute loads from the demand.
            other_loads, line_rate_loads = self._compute_link_loads(unblocked_demand, line_rate_demand)
            pending_loads = sum(update.planned_rates for update in pending_updates)
        else:
            blocked_loads, line_rate_loads = self._compute_link_loads(self._blocked_demand, line_rate_demand)
            other_loads = self._link_rates - blocked_loads
            pending_loads = sum(update.planned_rates - update.actual_rates for update in pending_updates)
        is_used = (line_rate_loads > 0) & view.up
        feasible_fraction = ((view.bandwidth - other_loads)[is_used] / line_rate_loads[is_used]).min(initial=1)
        demand_fraction = min(max(feasible_fraction, self._blocked_demand.sum() / max(line_rate_demand.sum(), 1)), 1)
        link_rates = other_loads + demand_fraction * line_rate_loads + pending_loads
        drain_loads = backlog_times / (_DRAIN_INTERVALS * self._params.interval)
        return unblocked_demand + demand_fraction * line_rate_demand, link_rates / view.bandwidth + drain_loads

    def _compute_link_loads(self, first_demand: NDArray[Any], second_demand: NDArray[Any]) -> list[NDArray[Any]]:
        loads = self._balancer.compute_link_loads(copy_to_vec(first_demand.ravel()), copy_to_vec(second_demand.ravel()))
        return list(map(view_as_array, loads))

    def _create_weights(self, view: View, link_loads: NDArray[Any]) -> LinkWeights:
        bandwidths = (view.bandwidth * view.up).tolist()
        return LinkWeights(link_loads.tolist(), bandwidths, self._params.knee, self._params.steepness)

    def _record_changes(
        self, changes: PathChanges, weights: LinkWeights, link_loads: NDArray[Any], view: View, now: int
    ) -> PathChanges:
        if changes:
            actual_rates = view_as_array(weights.added_rates)
            planned_rates = (view_as_array(weights.load) - link_loads) * view.bandwidth
            self._link_rates += actual_rates
            due_time = now + self._params.install_delay
            self._pending_updates.append(_PendingUpdate(due_time, actual_rates, planned_rates, list(changes)))
        return changes
