"""Finds cyclic buffer dependencies under PFC."""

from collections.abc import Mapping, Sequence


def find_wait_cycle[Queue](waits: Mapping[Queue, Sequence[Queue]]) -> list[Queue]:
    """Return a cycle of queues that can never send, or [].

    `waits` maps each paused queue to the queues of which one must send before it is resumed.
    """
    waiters: dict[Queue, list[Queue]] = {}
    for queue, blocking_queues in waits.items():
        for blocking_queue in blocking_queues:
            waiters.setdefault(blocking_queue, []).append(queue)
    blocked_queues = {queue: blocking_queues for queue, blocking_queues in waits.items() if blocking_queues}
    live_queues = [queue for queue in waiters if queue not in blocked_queues]
    for live_queue in live_queues:
        live_queues += [queue for queue in waiters.get(live_queue, ()) if blocked_queues.pop(queue, None)]
    if not blocked_queues:
        return []
    positions: dict[Queue, int] = {}
    queue = next(iter(blocked_queues))
    while queue not in positions:
        positions[queue] = len(positions)
        queue = blocked_queues[queue][0]
    return list(positions)[positions[queue] :]
