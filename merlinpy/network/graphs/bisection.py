"""Minimum bisection by Fiduccia-Mattheyses refinement. The problem is NP-hard, so the result is an upper bound."""

import heapq
import random
from collections.abc import Iterator

type Capacities = list[dict[int, int]]  # per router: neighbour -> total capacity of the links to it

_ARC_BUDGET = 400_000  # the number of initial partitions is this divided by the graph's arc count
_MIN_START_COUNT, _MAX_START_COUNT = 3, 100
_MAX_MOVES_WITHOUT_GAIN = 400


def find_bisection(capacities: Capacities, weights: list[int]) -> list[bool]:
    """Return each router's side. The sides' total `weights` are balanced first, and then the cut capacity minimised."""
    arc_count = sum(map(len, capacities)) + len(capacities)
    start_count = min(_MAX_START_COUNT, max(_MIN_START_COUNT, _ARC_BUDGET // arc_count))
    partitions = (_Partition(capacities, weights, order) for order in _iterate_orders(capacities, start_count))
    return min((partition.refine() for partition in partitions), key=_Partition.get_cost).sides


def _iterate_orders(capacities: Capacities, order_count: int) -> Iterator[list[int]]:
    """Yield the file's order, which often follows the structure, and then breadth-first orders from random routers."""
    routers, generator = list(range(len(capacities))), random.Random(0)
    yield routers
    for _ in range(order_count - 1):
        order = [generator.choice(routers)]
        visited = set(order)
        for router in order:
            order += [neighbour for neighbour in capacities[router] if neighbour not in visited]
            visited.update(capacities[router])
        yield order + [router for router in routers if router not in visited]


class _Partition:
    def __init__(self, capacities: Capacities, weights: list[int], order: list[int]) -> None:
        self._capacities, self._weights = capacities, weights
        self.sides = [False] * len(weights)
        self._gains = [-sum(row.values()) for row in capacities]  # the decrease of the cut if a router changes sides
        self._cut_capacity = 0
        self._imbalance = -sum(weights)  # weight of side True less that of side False
        for router in order:
            if self._imbalance + weights[router] < 0:
                self._move_router(router)

    def get_cost(self) -> tuple[int, int]:
        return abs(self._imbalance), self._cut_capacity

    def refine(self) -> _Partition:
        while self._run_pass():
            pass
        return self

    def _move_router(self, router: int) -> None:
        sides, gains = self.sides, self._gains
        side = sides[router] = not sides[router]
        self._cut_capacity -= gains[router]
        self._imbalance += (2 if side else -2) * self._weights[router]
        gains[router] = -gains[router]
        for neighbour, capacity in self._capacities[router].items():
            gains[neighbour] += -2 * capacity if sides[neighbour] == side else 2 * capacity

    def _run_pass(self) -> bool:
        """Move each router at most once, keep the best prefix of the moves, and return whether it is non-empty."""
        heaps: list[list[tuple[int, int, int]]] = [[], [], []]  # side False, side True, and routers without weight
        moves: dict[int, None] = {}

        def push_router(router: int) -> None:
            heap = heaps[self.sides[router] if self._weights[router] else 2]
            heapq.heappush(heap, (-self._gains[router], -len(moves), router))

        for router in range(len(self.sides)):
            push_router(router)
        best_cost, best_move_count = self.get_cost(), 0
        while len(moves) < best_move_count + _MAX_MOVES_WITHOUT_GAIN:
            for heap in heaps:
                while heap and (heap[0][2] in moves or heap[0][0] != -self._gains[heap[0][2]]):
                    heapq.heappop(heap)
            eligible_heaps = [heaps[self._imbalance > 0], heaps[2]] if self._imbalance else heaps
            if not (candidates := [heap[0] for heap in eligible_heaps if heap]):
                break
            router = min(candidates)[2]
            self._move_router(router)
            moves[router] = None
            for neighbour in self._capacities[router]:
                if neighbour not in moves:
                    push_router(neighbour)
            if self.get_cost() < best_cost:
                best_cost, best_move_count = self.get_cost(), len(moves)
        for router in list(moves)[best_move_count:]:
            self._move_router(router)
        return best_move_count > 0
