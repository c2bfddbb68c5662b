"""Untimed messages between processes."""

import pickle
from operator import attrgetter
from typing import TYPE_CHECKING, cast

from merlinpy.network.nics.address_map import UntimedMessage
from merlinpy.network.routing.path_registry import PathRegistry
from merlinpy.network.topologies.polar import PolarRouting, RemoteHops
from merlinpy.parallel import serialization

if TYPE_CHECKING:
    from merlinpy.engine.context import RunContext
    from merlinpy.parallel.communicator import Communicator
    from merlinpy.parallel.process_directory import ProcessDirectory


def forward_messages(context: RunContext, communicator: Communicator, directory: ProcessDirectory) -> None:
    """Route the pending untimed messages to their destination processes, ordered by sender."""
    messages: list[UntimedMessage] = []
    buffers: list[list[object]] = [[] for _ in range(communicator.size)]
    for message in cast(list[UntimedMessage], context.untimed_messages):
        rank = directory.get_rank(message.address_map.get_address(message.endpoint))
        if rank == communicator.rank:
            messages.append(message)
        else:
            buffers[rank].append((message.address_map.key, message.endpoint, message.request, message.sender))
    for buffer in communicator.exchange_buffers(list(map(serialization.dumps, buffers))):
        messages += [UntimedMessage(directory.jobs[job_key], *fields) for job_key, *fields in pickle.loads(buffer)]
    context.untimed_messages[:] = sorted(messages, key=attrgetter("sender"))
    _replay_random_draws(context, communicator)
    _count_hops(context, directory)


def _replay_random_draws(context: RunContext, communicator: Communicator) -> None:
    """Replay remote random draws: on topoAny, an untimed message draws from the stream of each router on its path."""
    for path_registry in context.list_shared(PathRegistry):
        if path_registry.uses_rng:
            for rank, draw_counts in enumerate(communicator.allgather_values(list(path_registry.untimed_draws))):
                for router_id, draw_count in enumerate(draw_counts):
                    path_registry.untimed_draws[router_id] = 0
                    for _ in range(draw_count if rank != communicator.rank else 0):
                        path_registry.rngs[router_id].next_word()


def _count_hops(context: RunContext, directory: ProcessDirectory) -> None:
    """Add each untimed message on a polar topology to the hop statistics of its last router."""
    local_hops = context.get_shared(RemoteHops, RemoteHops).messages
    routings = (router.routing for router in directory.routers)
    routing_by_id = {routing.router_id: routing for routing in routings if isinstance(routing, PolarRouting)}
    for peer_hops in context.allgather_values(local_hops):
        for router_id, hop_count in peer_hops:
            if router_id in routing_by_id:
                routing_by_id[router_id].record_hops(hop_count)
    local_hops.clear()
