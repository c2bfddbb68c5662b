"""Ranks that exchange messages."""

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import configure_nic, make_system, make_topo

from merlinpy import ConfigError, LinkControl, MessageJob, ReorderLinkControl, SourceRoutingNIC, StallError
from merlinpy.traffic.messages.matching import ANY, Matcher
from merlinpy.traffic.messages.message import Message

STACKS = {
    "plain": lambda topo: LinkControl(),
    "reordering": lambda topo: ReorderLinkControl(),
    "source": SourceRoutingNIC,
    "source and reordering": lambda topo: SourceRoutingNIC(topo, use_reorderLinkControl=True),
}


def run_program(run_rank, topo=None, stack="source", cls=MessageJob, **attributes):
    topo = topo or make_topo()
    nic = configure_nic(STACKS[stack](topo))
    return make_system(topo, cls(0, topo.getNumNodes(), program=run_rank, network_interface=nic, **attributes)).run()


def measure_one_way(size, **attributes):
    """Return the transfer time in ps of a message to a neighbour, and the packet count."""

    def run_rank(endpoint):
        if endpoint.rank == 0:
            endpoint.send(1, size)
        elif endpoint.rank == 1:
            yield endpoint.recv(0)

    results = run_program(run_rank, **attributes)
    return results.simulated_time_ps, results.packets.sent


def test_message_time_is_latency_plus_serialization():
    empty_time, packet_count = measure_one_way(0)
    assert packet_count == 1
    for packet_size, expected_count in (("64B", 125), ("200B", 40), ("256B", 32)):
        transfer_time, packet_count = measure_one_way("8kB", packet_size=packet_size)
        assert packet_count == expected_count
        assert transfer_time - empty_time == pytest.approx(1_000_000, abs=3000)
    assert measure_one_way("8kB", packet_size="64B", header_size="16B")[0] - empty_time == pytest.approx(
        1_250_000, abs=3000
    )
    assert measure_one_way(0, message_overhead="1us")[0] - empty_time == 2_000_000


@pytest.mark.parametrize("stack", STACKS)
@settings(max_examples=5, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(0, 600)), max_size=30))
def test_messages_between_two_ranks_keep_their_order_on_paths_of_any_length(stack, messages):
    received_by_rank = {rank: [] for rank in range(6)}

    def run_rank(endpoint):
        for index, (src, dest, size_bytes) in enumerate(messages):
            if src == endpoint.rank:
                endpoint.send(dest, size_bytes, data=index)
        for _ in [message for message in messages if message[1] == endpoint.rank]:
            message = yield endpoint.recv()
            received_by_rank[endpoint.rank].append((message.src, message.data, message.size))

    run_program(run_rank, make_topo(nx.cycle_graph(6), source_routing_algo="valiant"), stack)
    for rank, received_messages in received_by_rank.items():
        sent_messages = [
            (src, index, size_bytes) for index, (src, dest, size_bytes) in enumerate(messages) if dest == rank
        ]
        assert sorted(received_messages, key=lambda message: message[0]) == sorted(sent_messages)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.integers(-1, 1), st.integers(-1, 1), st.integers(0, 1))), st.integers(0, 4))
def test_matcher_is_equivalent_to_linear_search(events, linear_limit):
    def is_match(receive, message):
        src, tag, context, _ = receive
        return src in (ANY, message.src) and tag in (ANY, message.tag) and context == message.context

    matcher, posted_receives, unexpected_messages = Matcher(linear_limit), [], []
    for index, (is_receive, src, tag, context) in enumerate(events):
        if is_receive:
            queue_entry, queue, opposite_queue = (src, tag, context, index), posted_receives, unexpected_messages
            expected_match = next((message for message in unexpected_messages if is_match(queue_entry, message)), None)
            assert matcher.post_receive(src, tag, context, queue_entry) is expected_match
        else:
            queue_entry, queue, opposite_queue = (
                Message(abs(src), 0, 0, abs(tag), None, context),
                unexpected_messages,
                posted_receives,
            )
            expected_match = next((receive for receive in posted_receives if is_match(receive, queue_entry)), None)
            assert matcher.match_message(queue_entry) is expected_match
        queue.append(queue_entry) if expected_match is None else opposite_queue.remove(expected_match)
    assert matcher.list_unexpected() == unexpected_messages


def test_computation_overlaps_messages_but_not_other_computation():
    completion_times = {}

    def run_helper(endpoint):
        yield endpoint.sleep("1us")
        return "done"

    def run_rank(endpoint):
        if endpoint.rank == 0:
            first_computation, second_computation = endpoint.compute("2us"), endpoint.compute("3us")
            endpoint.send(1, 0, after=first_computation)
            assert (yield endpoint.start(run_helper(endpoint))) == "done"
            completion_times["helper"] = endpoint.now
            yield [first_computation, second_computation]
            completion_times["both"] = endpoint.now
        elif endpoint.rank == 1:
            yield endpoint.recv(0)
            completion_times["message"] = endpoint.now

    run_program(run_rank)
    assert completion_times == {"helper": 1_000_000, "both": 5_000_000, "message": 2_000_000 + measure_one_way(0)[0]}


def test_a_subclass_runs_on_each_rank():
    class TokenRingJob(MessageJob):
        def run(self):
            hop_count = (yield self.recv(self.rank - 1)).data if self.rank else 0
            self.send((self.rank + 1) % self.ranks, "64B", data=hop_count + 1)
            if self.rank == 0:
                received_messages.append((yield self.recv()).data)

    received_messages = []
    run_program(None, cls=TokenRingJob)
    assert received_messages == [4]


def test_a_long_chain_of_dependencies_does_not_recurse():
    def run_rank(endpoint):
        previous_operation = endpoint.sleep("1ns")
        for _ in range(3000 if endpoint.rank == 0 else 0):
            previous_operation = endpoint.compute(0, after=previous_operation)

    assert run_program(run_rank).simulated_time_ps == 1000


def test_unmatched_receive_reports_the_rank():
    def run_rank(endpoint):
        if endpoint.rank == 2:
            yield endpoint.recv(0, tag=7)
        elif endpoint.rank == 0:
            yield endpoint.send(2, 8, tag=8)

    with pytest.raises(StallError, match=r"rank 2\) waits for a message from rank 0 with tag 7.*rank 0 with tag 8"):
        run_program(run_rank)


def test_a_cycle_of_dependencies_names_the_ranks():
    def run_rank(endpoint):
        endpoint.send(
            (endpoint.rank + 1) % endpoint.ranks, "1kB", after=endpoint.recv((endpoint.rank - 1) % endpoint.ranks)
        )

    with pytest.raises(StallError, match=r"rank 3\) waits for a message from rank 2.*send of 1 kB to rank 0"):
        run_program(run_rank)


def test_a_cycle_within_a_rank_is_reported():
    def run_rank(endpoint):
        def wait_for_successor():
            yield endpoint.sleep("1ns")
            yield successor

        successor = endpoint.compute("1ns", after=endpoint.start(wait_for_successor()))

    with pytest.raises(StallError, match="depend on each other"):
        run_program(run_rank)


def test_unreceived_message_is_noted():
    def run_rank(endpoint):
        yield endpoint.send(1, 8, tag=3) if endpoint.rank == 0 else endpoint.sleep("1us")

    assert any("no receive has taken, the first from rank 0 with tag 3" in note for note in run_program(run_rank).notes)


def make_yielding_program(value):
    def run_rank(endpoint):
        yield value

    return run_rank


@pytest.mark.parametrize(
    ("run_rank", "message"),
    [
        (lambda endpoint: endpoint.send(4, 8), "no rank 4"),
        (lambda endpoint: endpoint.recv(-1), "no rank -1"),
        (lambda endpoint: endpoint.send(1, "8ns"), "not a size"),
        (lambda endpoint: endpoint.send(1, -8), "out of range"),
        (lambda endpoint: endpoint.send(1, 8, tag="a"), "tag: "),
        (lambda endpoint: endpoint.start(make_yielding_program), "start takes a generator"),
        (make_yielding_program("2us"), "cannot wait for '2us'"),
        (None, "program must be set"),
    ],
)
def test_program_errors_are_reported(run_rank, message):
    with pytest.raises(ConfigError, match=message):
        run_program(run_rank)


def test_oversized_packet_is_rejected():
    with pytest.raises(ConfigError, match="does not fit"):
        measure_one_way("8kB", packet_size="1kB")
