"""The results that a run at the flow level has in place of those of a fabric."""

from merlinpy.engine.simulation import Simulation
from merlinpy.report.results.model import LinkUtilization, RunData
from merlinpy.traffic.flow_level.network import FlowNetwork


def add_flow_level_results(results: RunData, simulation: Simulation) -> None:
    (network,) = simulation.context.list_components(FlowNetwork)
    results.network.endpoints = network.params.node_count
    results.run.flow_level_ranks = network.simulated_rank_count
    results.links.extend(
        LinkUtilization(name, "", busy_time / max(simulation.time, 1), 0)
        for name, busy_time in network.list_busy_times()
    )
    results.configuration[:] = [settings for settings in results.configuration if settings.parameters]
