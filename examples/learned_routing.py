"""A bandit learner that finds better link costs than the even split. It needs the extra "gym"."""

import numpy as np
from common import PORT, make_ring, make_system, make_uniform_job

from merlinpy import ShiftTarget, SourceRoutingNIC
from merlinpy.gym import RoutingEnv

# Each endpoint of a ring of six sends two routers ahead. An even split sends half of that along the four-hop path.
topo = make_ring(6)
job = make_uniform_job(topo, SourceRoutingNIC(topo, **PORT), load=0.7)
job.addParams({"pattern": ShiftTarget(shift=2), "warmup_time": "4us", "collect_time": "8us"})
env = RoutingEnv(make_system(topo, job), interval="4us", path_count=2)


def run_episode(link_costs):
    env.reset()
    rewards, is_terminated = [], False
    while not is_terminated:
        _, reward, is_terminated, _, _ = env.step(link_costs)
        rewards.append(reward)
    return sum(rewards)


# An evolution strategy: try each random direction both ways, and move towards the greater return.
rng = np.random.default_rng(0)
link_costs = np.zeros(env.action_space.shape)
for _ in range(20):
    direction = rng.normal(0, 0.1, link_costs.shape)
    link_costs += 0.4 * direction * np.sign(run_episode(link_costs + direction) - run_episode(link_costs - direction))

for name, costs in (("Even split", np.zeros_like(link_costs)), ("Learned split", link_costs)):
    run_episode(costs)
    print(f"{name}: accepted {env.simulation.finish().loads[0].accepted:.2f}")
