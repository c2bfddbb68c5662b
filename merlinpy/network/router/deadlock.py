"""Detects cyclic buffer dependencies, also while other traffic is flowing."""

from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64

from merlinpy.engine.port import Port
from merlinpy.engine.port_table import HAS_LACKED_CREDITS
from merlinpy.network.router.router_process import RouterProcess

if TYPE_CHECKING:
    from merlinpy.engine.context import RunContext
    from merlinpy.engine.graph import LinkAttachment

type QueueId = tuple[str, int, int]  # an output queue: router name, port and VC


@final
class DeadlockDetector:
    """An output queue depends on another if its credits, those in transit included, are too few for its head and the
    downstream input queue is blocked by that other, full queue. Each has one dependency, so a cycle is permanent.

    The two ends of a link may be in different processes, so each process reports its local ends.
    """

    def __init__(self, context: RunContext) -> None:
        self._context: Final = context
        self._routers: Final[list[tuple[str, RouterProcess, list[LinkAttachment | None]]]] = []

    @staticmethod
    def get_instance(context: RunContext) -> DeadlockDetector:
        return context.get_shared(DeadlockDetector, lambda: DeadlockDetector(context))

    def add_router(self, name: str, process: RouterProcess, ends: list[LinkAttachment | None]) -> None:
        self._routers.append((name, process, ends))

    def find_cycle(self) -> list[str]:
        starved_queues: dict[QueueId, str] = {}
        for process_queues in self._context.allgather_values(self._find_starved_queues()):
            starved_queues.update(process_queues)
        if not starved_queues:
            return []
        dependencies: dict[QueueId, QueueId] = {}
        for process_dependencies in self._context.allgather_values(self._find_dependencies(starved_queues)):
            dependencies.update(process_dependencies)
        for queue_id in sorted(dependencies):
            path: dict[QueueId, int] = {}
            while queue_id in dependencies:
                path[queue_id] = len(path)
                queue_id = dependencies.pop(queue_id)
            if queue_id in path:
                return [starved_queues[cycle_member] for cycle_member in list(path)[path[queue_id] :]]
        return []

    def _find_starved_queues(self) -> dict[QueueId, str]:
        """Return the output queues that lack credits, each with its line of the deadlock report."""
        descriptions: dict[QueueId, str] = {}
        for name, process, ends in self._routers:
            for port in process.parts.ports:
                if port.is_host or not (port.has_flag(HAS_LACKED_CREDITS) and port.queued_flits):
                    continue
                for queue in port.list_queues():
                    if port.count_eventual_credits(queue.vc) < queue.head.flits:
                        peer_name, peer_port = _get_peer_port(port, ends)
                        descriptions[name, int(port.number), int(queue.vc)] = (
                            f"{name} port{port.number} channel {queue.vc} holds {queue.flits} flit(s) "
                            f"and waits for credits from {peer_name} port{peer_port}"
                        )
        return descriptions

    def _find_dependencies(self, starved_queues: dict[QueueId, str]) -> dict[QueueId, QueueId]:
        """Map each `starved` queue upstream of a local router to the full output queue that blocks it."""
        dependencies: dict[QueueId, QueueId] = {}
        for name, process, ends in self._routers:
            for head_request in process.list_heads():
                ports = process.parts.ports
                port, output_port = ports[head_request.port], ports[i64(head_request.output)]
                if not (port.is_host or output_port.has_space(head_request.vc, head_request.flits)):
                    peer_name, peer_port = _get_peer_port(port, ends)
                    upstream_queue = (peer_name, peer_port, int(head_request.pool))
                    if upstream_queue in starved_queues:
                        dependencies[upstream_queue] = (name, int(output_port.number), int(head_request.vc))
        return dependencies


def _get_peer_port(port: Port, ends: list[LinkAttachment | None]) -> tuple[str, int]:
    link_end = ends[port.number]
    assert link_end is not None and link_end.peer is not None and port.peer is not None
    return link_end.peer.node.name, int(port.peer.number)
