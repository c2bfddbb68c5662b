"""The Gymnasium environment in which an agent routes the traffic of a system."""

import copy
from itertools import pairwise
from typing import Any

import numpy as np

from merlinpy.api.script.stepping import SteppedSimulation
from merlinpy.api.script.system import System
from merlinpy.engine import params, units
from merlinpy.engine.errors import ConfigError, StallError, prefix_errors
from merlinpy.engine.extras import require_extra
from merlinpy.network.control.view import View

with require_extra("gym", "merlinpy.gym"):
    import gymnasium

_WEIGHT_SCALE = 2.0  # one unit of link cost divides a path's weight by e**2
_UTILIZATION_PENALTY = 0.1
_MAX_FLOWS = 4096  # endpoint pairs that one action routes, on a network without path tables


class RoutingEnv(gymnasium.Env[Any, Any]):
    """One episode is one run of a copy of `system`, and one step is `interval` of simulated time.

    Override `create_observation_space` and `get_observation`, `create_action_space` and `apply_action`, or
    `compute_reward`. They can use `self.simulation`, the paused run.
    """

    def __init__(self, system: System, interval: str = "2us", path_count: int = 4, stop_at: str | None = None) -> None:
        """The default action divides each pair's traffic among its `path_count` shortest paths."""
        if not isinstance(system, System):
            raise ConfigError(f"RoutingEnv takes a System, not a {type(system).__name__}.")
        with prefix_errors("RoutingEnv: interval"):
            self.interval = params.positive(units.picoseconds)(interval)
        with prefix_errors("RoutingEnv: path_count"):
            self.path_count = params.integer(1, 128)(path_count)
        self.system = copy.deepcopy(system)
        self._stop_at = stop_at
        self._is_seeded = False
        self._needs_reset = True
        self._routed_pairs: dict[tuple[int, int], None] = {}  # an ordered set of router pairs or endpoint pairs
        self.simulation: SteppedSimulation = self.system.start(stop_at, quiet=True)
        self.view = self.simulation.get_view()
        self.observation_space = self.create_observation_space(self.view)
        self.action_space = self.create_action_space(self.view)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start a run, and observe its first interval. After a `seed`, each episode's jobs get new random seeds."""
        super().reset(seed=seed)
        self._is_seeded |= seed is not None
        for job in self.system._jobs if self._is_seeded else ():
            if "seed" in job._list_attribute_names():
                job.seed = int(self.np_random.integers(1, 2**31))
        self.simulation.close()
        self.simulation = self.system.start(self._stop_at, quiet=True)
        self._routed_pairs.clear()
        self.view = self.simulation.run_for(self.interval).get_view()
        if self.simulation.is_finished:
            raise ConfigError(
                f"the run ends at {units.format_time(self.simulation.now)}, before the first action. "
                "Give RoutingEnv a shorter interval."
            )
        self._needs_reset = False
        return self.get_observation(self.view), self._get_info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """The end of the run or a stall terminates the episode, and `stop_at` truncates it."""
        if self._needs_reset:
            raise gymnasium.error.ResetNeeded("no episode is running. Call reset() first.")
        self.apply_action(action, self.view)
        stall_info = {}
        try:
            self.simulation.run_for(self.interval)
        except StallError as error:
            stall_info["stall"] = str(error)
        view = self.view = self.simulation.get_view()
        self._needs_reset = self.simulation.is_finished
        is_truncated = self.simulation.status == "stopped"
        is_terminated = self.simulation.is_finished and not is_truncated
        reward = float(self.compute_reward(view))
        return self.get_observation(view), reward, is_terminated, is_truncated, self._get_info() | stall_info

    def close(self) -> None:
        self.simulation.close()
        self._needs_reset = True

    def _get_info(self) -> dict[str, Any]:
        return {"time_ps": self.simulation.now, "throughput": _get_relative_throughput(self.view)}

    def create_observation_space(self, view: View) -> gymnasium.Space[Any]:
        return gymnasium.spaces.Box(0, 1, (3 * len(view.links),), np.float32)

    def get_observation(self, view: View) -> Any:
        """Return the links' utilizations, their queues' drain times t as t / (t + interval), and their `up` flags."""
        queue_levels = view.queued / (view.queued + view.bandwidth * self.interval / 1e12)
        return np.concatenate([view.utilization, queue_levels, view.up]).clip(0, 1).astype(np.float32)

    def create_action_space(self, view: View) -> gymnasium.Space[Any]:
        if not len(view.links):
            raise ConfigError("the default action of RoutingEnv needs links between routers, and there are none.")
        return gymnasium.spaces.Box(-1, 1, (len(view.links),), np.float32)

    def apply_action(self, action: Any, view: View) -> None:
        """Give each pair's paths weights that fall exponentially with their cost. `action` is each link's cost.

        All zeros is the even split. The pairs are those that have sent traffic in this episode.
        """
        costs = np.asarray(action, float)
        if costs.shape != (len(view.links),) or not np.isfinite(costs).all():
            raise ConfigError(f"the action must be {len(view.links)} finite numbers, one for each of view.links.")
        link_costs = {
            (a, b): cost for (a, b), cost in zip(view.links.tolist(), costs.clip(-1, 1).tolist(), strict=True)
        }
        if view.has_paths:
            self._routed_pairs.update(dict.fromkeys((a, b) for a, b in np.argwhere(view.demand).tolist()))
            router_pairs = {pair: pair for pair in self._routed_pairs}
        else:
            for flow in view.get_top_flows(_MAX_FLOWS):
                if len(self._routed_pairs) < _MAX_FLOWS:
                    self._routed_pairs[flow.src, flow.dst] = None
            router_pairs = {(src, dst): (view.get_router(src), view.get_router(dst)) for src, dst in self._routed_pairs}
        max_hops = view.max_hops if view.has_paths else view.max_flow_hops
        update = {}
        for key, (source, destination) in router_pairs.items():
            if source != destination:
                candidates = view.find_shortest_paths(source, destination, self.path_count)
                update[key] = _weight_paths(
                    [[source, *hops] for hops in candidates if len(hops) <= max_hops], link_costs
                )
        self.simulation.install(**{"paths" if view.has_paths else "flow_paths": update})

    def compute_reward(self, view: View) -> float:
        """Return the throughput as a fraction of the endpoints' bandwidth, less a tenth of the peak utilization."""
        return _get_relative_throughput(view) - _UTILIZATION_PENALTY * float(view.utilization.max(initial=0))


def _get_relative_throughput(view: View) -> float:
    return view.throughput / float(view.host_bandwidth.sum())


def _weight_paths(paths: list[list[int]], link_costs: dict[Any, float]) -> list[tuple[float, list[int]]] | None:
    """Return `paths` in the form of `install`, or None, which means the routing's own paths, if there are none."""
    costs = [sum(link_costs[link] for link in pairwise(path)) for path in paths]
    weights = np.exp(_WEIGHT_SCALE * (min(costs, default=0) - np.array(costs))).tolist()
    return [(weight, path[1:]) for weight, path in zip(weights, paths, strict=True)] or None
