"""RoutingEnv follows Gymnasium's API on every kind of network, and its parts can be replaced."""

import gymnasium
import networkx as nx
import numpy as np
import pytest
from ethernet_networks import make_flow_job, make_network
from gymnasium.utils.env_checker import check_env
from networks import configure_nic, make_load, make_router, make_system, make_topo

import merlinpy as m
from merlinpy.gym import RoutingEnv


def make_ring(**attributes):
    topo = make_topo(nx.cycle_graph(5), **attributes)
    return make_system(topo, make_load(topo, pattern=m.ShiftTarget(shift=1), offered_load=0.2, arrivals="poisson"))


def make_torus():
    topo = m.topoTorus(shape="5", width="1", local_ports=1, router=make_router(), link_latency="10ns")
    interface = configure_nic(m.LinkControl())
    return make_system(topo, make_load(topo, pattern=m.ShiftTarget(shift=1), network_interface=interface))


def make_ethernet():
    topo = make_network(nx.cycle_graph(5))
    job = make_flow_job(topo, "8Gb/s")
    job.addFlow(0, 1, size="5kB")
    return make_system(topo, job)


ROUTER_SYSTEMS = [make_ring, lambda: make_ring(dest_tag_routing_algo="ECMP"), make_torus]


@pytest.mark.parametrize("create_system", [*ROUTER_SYSTEMS, make_ethernet])
def test_the_environment_passes_check_env(create_system):
    check_env(RoutingEnv(create_system(), interval="200ns"), skip_render_check=True)


@pytest.mark.parametrize("create_system", ROUTER_SYSTEMS)
def test_link_costs_divide_the_traffic(create_system):
    env = RoutingEnv(create_system(), interval="200ns")
    is_forward = (env.view.links[:, 0] + 1) % 5 == env.view.links[:, 1]
    for costs, reverse_to_forward in ((np.zeros(10), 4), (np.where(is_forward, -1, 1), 0)):
        env.reset()
        env.step(costs)
        utilization = sum(env.step(costs)[0][:10] for _ in range(2))
        ratio = utilization[~is_forward].sum() / utilization[is_forward].sum()
        assert ratio == pytest.approx(reverse_to_forward, rel=0.35, abs=0.01)  # the reverse path has four hops


def run_episode(env, **arguments):
    env.reset(**arguments)
    steps = [env.step(np.zeros(10))]
    while not any(steps[-1][2:4]):
        steps.append(env.step(np.zeros(10)))
    return [reward for _, reward, *_ in steps], steps[-1][2:4]


def test_the_seed_selects_the_traffic_and_the_system_is_unchanged():
    system = make_ring()
    expected = system.run()
    env = RoutingEnv(system, interval="300ns")
    rewards, ending = run_episode(env, seed=1)
    assert len(rewards) == 3 and ending == (True, False)
    assert run_episode(env)[0] != rewards == run_episode(env, seed=1)[0]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.zeros(10))
    assert system.run() == expected
    assert run_episode(RoutingEnv(system, interval="300ns", stop_at="700ns"))[1] == (False, True)


def test_the_observation_action_and_reward_can_be_replaced():
    class LinkFailureEnv(RoutingEnv):
        def create_observation_space(self, view):
            return gymnasium.spaces.MultiBinary(len(view.links))

        def get_observation(self, view):
            return view.up.astype(np.int8)

        def create_action_space(self, view):
            return gymnasium.spaces.Discrete(5)

        def apply_action(self, action, view):
            self.simulation.fail_link(int(action), int(action + 1) % 5)

        def compute_reward(self, view):
            return self.simulation.get_packet_counts().dropped

    env = LinkFailureEnv(make_ring(), interval="200ns")
    check_env(env, skip_render_check=True)
    env.reset()
    observation, reward, *_ = env.step(2)
    assert observation.sum() == 8 and reward > 0


def test_invalid_arguments_are_refused():
    with pytest.raises(m.ConfigError, match="shorter interval"):
        RoutingEnv(make_ring()).reset()
    env = RoutingEnv(make_ring(), interval="200ns")
    env.reset()
    for action in (np.zeros(3), np.full(10, np.nan)):
        with pytest.raises(m.ConfigError, match="10 finite numbers"):
            env.step(action)
    assert env.step(np.zeros(10))[4]["time_ps"] == 400_000
