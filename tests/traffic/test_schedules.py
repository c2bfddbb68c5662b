"""Verifies every schedule by tracking which ranks' contributions each rank holds."""

import math
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from merlinpy import ConfigError
from merlinpy.traffic.collectives.algorithm_registry import EQUAL_GROUP_ALGORITHMS, get_option_names, make_schedule
from merlinpy.traffic.collectives.algorithms import ALGORITHMS, LEADER_ALGORITHMS
from merlinpy.traffic.collectives.patterns import list_divisors

ALL_ALGORITHMS = [(operation, algorithm) for operation, names in ALGORITHMS.items() for algorithm in names]


def iterate_rounds(schedule):
    """Yield each round's stage, and its messages as (src, dst, blocks)."""
    for stage in schedule.stages:
        messages_by_round = defaultdict(list)
        for stream in stage.streams:
            for message_index in range(stream.message_count):
                blocks = list(stream.get_blocks(message_index))
                assert len(set(blocks)) == len(blocks) == stream.width + message_index * stream.growth > 0
                dst = (stream.dst + message_index * stream.shift) % schedule.ranks if stream.shift else stream.dst
                assert dst != stream.src
                messages_by_round[stream.start_round + message_index * stream.period].append((stream.src, dst, blocks))
        assert min(messages_by_round) >= 0
        for round_index in sorted(messages_by_round):
            yield stage, messages_by_round[round_index]


def check_contributions(schedule):
    """Rank r contributes 2^(8r) to each element, so a missing or duplicated contribution changes the sum."""
    operation, rank_count, root_rank = schedule.operation, schedule.ranks, schedule.options.get("root")
    element_count = (
        rank_count * rank_count
        if operation == "alltoall"
        else math.lcm(rank_count, *(stage.block_count for stage in schedule.stages))
    )
    total_sum = sum(1 << 8 * rank for rank in range(rank_count))
    get_source = {
        "broadcast": lambda element: root_rank,
        "scatter": lambda element: root_rank,
        "gather": lambda element: element % rank_count,
        "allgather": lambda element: element % rank_count,
        "alltoall": lambda element: element // rank_count,
    }.get(operation)
    is_required = {
        "reduce": lambda rank, element: rank == root_rank,
        "gather": lambda rank, element: rank == root_rank,
        "scatter": lambda rank, element: element % rank_count == rank,
        "reduce_scatter": lambda rank, element: element % rank_count == rank,
        "alltoall": lambda rank, element: element % rank_count == rank,
    }.get(operation, lambda rank, element: True)
    values_by_rank = [
        {element: 1 << 8 * rank for element in range(element_count) if not get_source or get_source(element) == rank}
        for rank in range(rank_count)
    ]
    values_by_rank += [dict.fromkeys(range(element_count), 0) for _ in range(schedule.servers)]
    for stage, messages in iterate_rounds(schedule):
        stride = element_count if operation == "alltoall" else stage.block_count
        transfers = [
            (dst, element, values_by_rank[src][element])
            for src, dst, blocks in messages
            for block in blocks
            for element in range(block, element_count, stride)
        ]
        for dst, element, value in transfers:
            values_by_rank[dst][element] = value + (values_by_rank[dst][element] if stage.is_reduction else 0)
    for rank in range(rank_count):
        for element in range(element_count):
            if is_required(rank, element):
                assert values_by_rank[rank].get(element) == (
                    1 << 8 * get_source(element) if get_source else total_sum
                ), (
                    rank,
                    element,
                )


def check_barrier(schedule):
    known_masks = [1 << rank for rank in range(schedule.ranks)]
    for _, messages in iterate_rounds(schedule):
        for dst, mask in [(dst, known_masks[src]) for src, dst, _ in messages]:
            known_masks[dst] |= mask
    assert set(known_masks) == {(1 << schedule.ranks) - 1}


def check_steps(schedule):
    """Check that the ranks' steps match the schedule, and that both ends of each pair agree on the order."""
    size_bytes = 10**9 + 7
    expected_messages, sent_sizes, received_sizes = Counter(), defaultdict(list), defaultdict(list)
    for stage, messages in iterate_rounds(schedule):
        expected_messages.update(
            (src, dst, -(-size_bytes * len(blocks) // stage.block_count)) for src, dst, blocks in messages
        )
    for rank in range(schedule.ranks + schedule.servers):
        for step in schedule.steps(rank, size_bytes):
            for peer, message_size in step.sends:
                sent_sizes[rank, peer].append(message_size)
            for peer, message_size in step.receives:
                received_sizes[peer, rank].append(message_size)
    assert sent_sizes == received_sizes
    assert (
        Counter((*pair, message_size) for pair, message_sizes in sent_sizes.items() for message_size in message_sizes)
        == expected_messages
    )


def check_schedule(schedule):
    (check_barrier if schedule.operation == "barrier" else check_contributions)(schedule)
    check_steps(schedule)


@pytest.mark.parametrize(("operation", "algorithm"), ALL_ALGORITHMS)
def test_schedule_produces_expected_data_on_each_rank(operation, algorithm):
    for rank_count in (1, 2, 3, 7, 8, 12):
        check_schedule(make_schedule(operation, algorithm, rank_count))


@pytest.mark.parametrize(("operation", "algorithm"), ALL_ALGORITHMS)
@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.integers(1, 36), st.randoms(use_true_random=True))
def test_any_ranks_and_options(operation, algorithm, ranks, rng):
    group_size = rng.choice(list_divisors(ranks)) if algorithm in EQUAL_GROUP_ALGORITHMS else rng.randint(1, ranks)
    options = {
        "root": rng.randrange(ranks),
        "segments": rng.randint(1, 4),
        "group_size": group_size,
        "columns": rng.choice(list_divisors(ranks // group_size if algorithm == "hierarchical_mesh" else ranks)),
        "servers": rng.randint(1, 5),
        "leaders": rng.choice(list(LEADER_ALGORITHMS)),
        "interleave": rng.random() < 0.5,
    }
    options = {name: options[name] for name in get_option_names(operation, algorithm)}
    check_schedule(make_schedule(operation, algorithm, ranks, **options))


def test_check_detects_missing_and_duplicated_stages():
    for modify_stages in (lambda stages: stages.pop(), lambda stages: stages.insert(0, stages[0])):
        schedule = make_schedule("allreduce", "ring", 4)
        modify_stages(schedule.stages)
        with pytest.raises(AssertionError):
            check_schedule(schedule)


@pytest.mark.parametrize("operation", ["broadcast", "allreduce"])
def test_double_binary_tree_uses_each_port_once_per_round(operation):
    for rank_count in range(2, 70):
        schedule = make_schedule(operation, "double_binary_tree", rank_count, segments=3)
        assert all(stage.round_count <= stage.round_bound for stage in schedule.stages)
        for _, messages in iterate_rounds(schedule):
            assert len({src for src, _, _ in messages}) == len({dst for _, dst, _ in messages}) == len(messages)


def test_interleaved_ring_has_a_maximum_distance_of_two():
    schedule = make_schedule("allreduce", "ring", 9, interleave=True)
    assert max(abs(stream.src - stream.dst) for stage in schedule.stages for stream in stage.streams) == 2


def test_names_accept_aliases_and_separators():
    schedule = make_schedule("All-Reduce", "2D torus", 8)
    assert (schedule.operation, schedule.algorithm) == ("allreduce", "torus")
    assert make_schedule("all_to_all", "direct", 3).algorithm == "pairwise"


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("alreduce", "ring", 4), {}, "Did you mean 'allreduce'"),
        (("gather", "parameter_server", 4), {}, "gather has no algorithm"),
        (("allreduce", "torus", 12), {"group_size": 5}, "group_size must divide 12"),
        (("allreduce", "ring", 4), {"root": 1}, "no option 'root'"),
        (("broadcast", "tree", 4), {"root": 4}, "root: 4 is out of range"),
        (("allreduce", "ring", 10**9), {}, "ranks: "),
    ],
)
def test_invalid_schedule_arguments_are_rejected(arguments, options, message):
    with pytest.raises(ConfigError, match=message):
        make_schedule(*arguments, **options)
