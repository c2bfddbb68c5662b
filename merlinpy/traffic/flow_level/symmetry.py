"""Finds the ranks and links that behave identically, so that the flow level simulates one of each class.

A rank numbers its outgoing and incoming channels, each a matching context and a peer, in the order of its program.
Two ranks are equivalent if they run the same operations, and their channels of each number lead over equivalent links
to equally numbered channels of equivalent ranks. Two links are equivalent if equivalent channels cross them. By
induction over time, equivalent ranks then do the same at the same time. A representative's message therefore goes to
the representative of its destination, and loads each link as the messages of its whole class would.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

from merlinpy.engine.flow.resource import Link, Route
from merlinpy.traffic.collectives.endpoint import CollectiveEndpoint
from merlinpy.traffic.collectives.schedule import Schedule
from merlinpy.traffic.flow_level.refinement import refine_colours
from merlinpy.traffic.programs.endpoint import ProgramEndpoint

# Below this mean number of messages per channel, simulating every rank takes less time than the analysis.
_MIN_MESSAGES_PER_CHANNEL = 4

type Channel = tuple[int, int]  # a matching context, and the peer's vertex


class _Role(NamedTuple):
    """One member's part in a schedule. `shape` is equal for members that differ only in their peers."""

    shape: int
    destinations: list[int]
    sources: list[int]


class Symmetry:
    """The classes of equivalent ranks and links."""

    def __init__(self, graph: _ChannelGraph, colours: list[int]) -> None:
        self._graph = graph
        ranks, rank_colours = graph.ranks, colours[: len(graph.ranks)]
        first_vertices: dict[int, int] = {}
        self._representative_vertices = [
            first_vertices.setdefault(colour, vertex) for vertex, colour in enumerate(rank_colours)
        ]
        self.representatives = [ranks[vertex] for vertex in first_vertices.values()]
        self.rank_counts: Counter[CollectiveEndpoint] = Counter(map(ranks.__getitem__, self._representative_vertices))
        for rank, vertex in zip(ranks, self._representative_vertices, strict=True):
            rank.representative = None if ranks[vertex] is rank else ranks[vertex]
        links_by_colour: defaultdict[int, list[Link]] = defaultdict(list)
        for link, vertex in graph.link_vertices.items():
            links_by_colour[colours[vertex]].append(link)
        self.link_classes = {link: links for links in links_by_colour.values() for link in links}

    def redirect(self, rank: CollectiveEndpoint, context: int, dest: int) -> tuple[CollectiveEndpoint, int, int]:
        """Return the representative that receives a message of `rank`, and the source and context that it expects."""
        graph = self._graph
        offset = graph.job_offsets[rank.nic.job()]
        channel_number = graph.inputs[offset + dest][context, offset + rank.rank]
        target_vertex = self._representative_vertices[offset + dest]
        target_context, source_vertex = list(graph.inputs[target_vertex])[channel_number]
        return graph.ranks[target_vertex], source_vertex - offset, target_context


def find_symmetry(
    ranks: Sequence[CollectiveEndpoint],
    get_route: Callable[[CollectiveEndpoint, int], Route],
    get_port_key: Callable[[Route], Hashable],
) -> Symmetry | None:
    """Return the symmetry of `ranks` and set their representatives, or return None if it saves too little work."""
    program_ranks = [rank for rank in ranks if isinstance(rank, ProgramEndpoint) and _is_order_independent(rank)]
    if len(program_ranks) < len(ranks) or not _has_repetition(program_ranks):
        return None
    graph = _ChannelGraph(sorted(program_ranks, key=lambda rank: (rank.nic.job().job_id, rank.rank)))
    if not graph.are_channels_paired():
        return None
    graph.add_routes(get_route, get_port_key)

    def is_too_fine(colours: list[int]) -> bool:
        return 2 * len(set(colours[: len(ranks)])) > len(ranks)

    colours = refine_colours(graph.labels, graph.neighbours, graph.get_signature, is_too_fine)
    return None if colours is None or is_too_fine(colours) else Symmetry(graph, colours)


def _is_order_independent(rank: ProgramEndpoint) -> bool:
    """Return whether the rank runs no code of the user's, and the order of simultaneous arrivals cannot affect it."""
    rank_class: type = type(rank)
    table, params = rank.get_programs().programs[rank.rank].table, rank.params
    return (
        params.symmetry
        and not _has_user_behaviour(rank_class)
        and not (params.message_overhead or params.reduce_bw or table.has_wildcards or table.has_rendezvous)
    )


@cache
def _has_user_behaviour(cls: type) -> bool:
    """Return whether a user's subclass overrides a method that could make ranks differ in more than their programs."""
    user_classes = [base for base in cls.__mro__[:-1] if base.__module__.partition(".")[0] != "merlinpy"]
    method_names = {name for name in dir(ProgramEndpoint) if not name.startswith("_")} - {"Params"}
    return any(method_names & vars(base).keys() for base in user_classes)


def _has_repetition(ranks: Sequence[ProgramEndpoint]) -> bool:
    """Return whether ranks share operations, and their channels carry enough messages to repay the analysis."""
    message_count = channel_count = table_count = 0
    schedule_counts: dict[int, tuple[int, int]] = {}
    for rank in ranks:
        programs = rank.get_programs()
        send_counts = programs.programs[rank.rank].table.send_counts
        message_count += sum(send_counts.values())
        channel_count += len(send_counts)
        if rank.rank == 0:
            table_count += len({id(program.table) for program in programs.programs})
            for call in programs.distinct_calls.values():
                schedule = rank._get_planner().get_plan(call).schedule
                if id(schedule) not in schedule_counts:
                    schedule_counts[id(schedule)] = _count_messages_and_channels(schedule)
                message_count += programs.count_calls(call) * schedule_counts[id(schedule)][0]
                channel_count += schedule_counts[id(schedule)][1]
    return 2 * table_count <= len(ranks) and message_count >= _MIN_MESSAGES_PER_CHANNEL * channel_count


def _count_messages_and_channels(schedule: Schedule) -> tuple[int, int]:
    streams = [stream for stage in schedule.stages for stream in stage.streams]
    pair_counts = {(stream.src, stream.dst): stream.message_count if stream.shift else 1 for stream in streams}
    return sum(stream.message_count for stream in streams), sum(pair_counts.values())


class _ChannelGraph:
    """A graph with a vertex for each rank, in order, followed by a vertex for each link."""

    def __init__(self, ranks: list[ProgramEndpoint]) -> None:
        self.ranks = ranks
        self.job_offsets = {rank.nic.job(): vertex for vertex, rank in enumerate(ranks) if rank.rank == 0}
        self.link_vertices: dict[Link, int] = {}
        self.labels: list[Hashable] = []
        self.neighbours: list[list[int]] = []
        self.outputs: list[dict[Channel, int]] = []  # each rank's channel numbers
        self.inputs: list[dict[Channel, int]] = []
        self._crossing_numbers: dict[int, list[int]] = {}  # by link: its position in the `neighbours` of each sender
        self._roles: dict[int, list[_Role]] = {}  # by id of the schedule
        self._shapes: dict[Hashable, int] = {}
        for vertex, rank in enumerate(ranks):
            self._add_rank(vertex, rank)

    def _add_rank(self, vertex: int, rank: ProgramEndpoint) -> None:
        rank_index, programs, planner = rank.rank, rank.get_programs(), rank._get_planner()
        program, offset = programs.programs[rank_index], vertex - rank_index
        outputs: dict[Channel, int] = {}
        inputs: dict[Channel, int] = {}
        label: list[Hashable] = [offset, id(program.table)]
        for channels, operands in ((outputs, program.table.send_counts), (inputs, program.table.receive_operands)):
            for peer in map(program.peers.__getitem__, sorted(operands)):
                label.append(-1 if peer == rank_index else channels.setdefault((0, offset + peer), len(channels)))
        for call in programs.calls[rank_index]:
            plan, context, members = planner.get_plan(call), call.context, call.members
            role = self._get_roles(plan.schedule)[call.member_indices[rank_index]]
            label += role.shape, plan.size, plan.delay
            for channels, peers in ((outputs, role.destinations), (inputs, role.sources)):
                label += [channels.setdefault((context, offset + members[peer]), len(channels)) for peer in peers]
        self.labels.append(tuple(label))
        self.outputs.append(outputs)
        self.inputs.append(inputs)

    def _get_roles(self, schedule: Schedule) -> list[_Role]:
        if id(schedule) not in self._roles:
            members = range(schedule.ranks + schedule.servers)
            self._roles[id(schedule)] = [self._create_role(schedule, member) for member in members]
        return self._roles[id(schedule)]

    def _create_role(self, schedule: Schedule, member: int) -> _Role:
        peer_numbers: tuple[dict[int, int], dict[int, int]] = ({}, {})  # of the destinations, and of the sources
        streams: tuple[list[Hashable], list[Hashable]] = ([], [])
        for stage_number, stage in enumerate(schedule.stages):
            for header in stage.index.headers_by_rank.get(member, ()):
                timing = (header.width, header.start_round, header.message_count, header.period, header.growth)
                if header.shift:
                    distances = [header.dst - member + index * header.shift for index in range(header.message_count)]
                    peers = [
                        [(member + sign * distance) % schedule.ranks for distance in distances] for sign in (1, -1)
                    ]
                else:
                    peers = [[header.dst], []] if header.src == member else [[], [header.src]]
                for direction, numbers in enumerate(peer_numbers):
                    if channel_numbers := [numbers.setdefault(peer, len(numbers)) for peer in peers[direction]]:
                        streams[direction].append((stage_number, stage.block_count, *timing, *channel_numbers))
        shape = self._shapes.setdefault(tuple(map(tuple, streams)), len(self._shapes))
        return _Role(shape, *map(list, peer_numbers))

    def are_channels_paired(self) -> bool:
        """Return whether each outgoing channel is an incoming channel of its peer, and vice versa."""
        return sum(map(len, self.outputs)) == sum(map(len, self.inputs)) and all(
            (context, vertex) in self.inputs[peer]
            for vertex, outputs in enumerate(self.outputs)
            for context, peer in outputs
        )

    def add_routes(
        self, get_route: Callable[[CollectiveEndpoint, int], Route], get_port_key: Callable[[Route], Hashable]
    ) -> None:
        """Join each rank to its peers and to the links of its channels, and add their properties to its label."""
        self.neighbours = [
            [peer for _, peer in chain(*channels)] for channels in zip(self.outputs, self.inputs, strict=True)
        ]
        for vertex, rank in enumerate(self.ranks):
            offset, neighbours = vertex - rank.rank, self.neighbours[vertex]
            label: list[Hashable] = [self.outputs[peer][context, vertex] for context, peer in self.inputs[vertex]]
            port_numbers: dict[Hashable, int] = {}
            routes: dict[int, Route] = {}
            for context, peer in self.outputs[vertex]:
                route = routes.get(peer) or routes.setdefault(peer, get_route(rank, peer - offset))
                port_number = port_numbers.setdefault(get_port_key(route), len(port_numbers))
                label += self.inputs[peer][context, vertex], port_number, round(1e12 * route.latency)
                label += len(route.hops), tuple(route.fractions)
                for link in route.hops:
                    link_vertex = self.link_vertices.get(link) or self._add_link(link)
                    self._crossing_numbers[link_vertex].append(len(neighbours))
                    self.neighbours[link_vertex].append(vertex)
                    neighbours.append(link_vertex)
            self.labels[vertex] = self._shapes.setdefault((self.labels[vertex], *label), len(self._shapes))

    def _add_link(self, link: Link) -> int:
        vertex = self.link_vertices[link] = len(self.labels)
        self.labels.append((link.capacity, link.shared, link.queue_limits))
        self.neighbours.append([])
        self._crossing_numbers[vertex] = []
        return vertex

    def get_signature(self, vertex: int, colours: list[int]) -> Hashable:
        """A rank's neighbours are ordered. A link has a multiset of senders, each with a position in its routes."""
        neighbour_colours = map(colours.__getitem__, self.neighbours[vertex])
        if vertex < len(self.ranks):
            return tuple(neighbour_colours)
        return tuple(sorted(zip(neighbour_colours, self._crossing_numbers[vertex], strict=True)))
